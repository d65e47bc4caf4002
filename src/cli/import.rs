//! `ingle agent import`.

use std::fs::File;
use std::io::{IsTerminal, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base::amounts::count;
use base::ids::Name;
use import::homes::LocalHome;
use import::{LARGEST_UPLOAD, Report};
use reqwest::Method;
use tokio_util::io::ReaderStream;
use upload::Refused;

use super::client::Client;
use super::output::{self, Output};

#[derive(clap::Args)]
pub struct Options {
    /// A home folder such as ~/.openclaw or ~/.hermes, a zip file of one, or an export
    path: PathBuf,
    /// What to call it, or the main one if there are several [default: its own name]
    #[arg(long)]
    name: Option<Name>,
    /// Only show what would come, and what would be left out
    #[arg(long)]
    dry_run: bool,
    /// Bring providers' keys, the Telegram bot and MCP servers' tokens too
    #[arg(long)]
    keys: bool,
    /// On a terminal, don't show a preview and ask first
    #[arg(long)]
    yes: bool,
}

struct Upload {
    zip: File,
    /// What could not be read on this computer.
    unread: Vec<Refused>,
}

impl Upload {
    fn of(path: &Path) -> Result<Self> {
        let cant_read = || format!("can't read {}", path.display());
        if !path.is_dir() {
            return Ok(Self { zip: File::open(path).with_context(cant_read)?, unread: Vec::new() });
        }
        let home = LocalHome::find(path)?;
        let packed =
            upload::folder::pack(&home.top, LARGEST_UPLOAD, |path, _| home.choose(path)).with_context(cant_read)?;
        let is_in_the_home = |one: &Refused| !matches!(home.choose(&one.path), upload::folder::Choice::PassOver);
        Ok(Self { zip: packed.zip, unread: packed.refused.into_iter().filter(is_in_the_home).collect() })
    }

    async fn send(&self, client: &Client, name: Option<&Name>, keys: bool, dry_run: bool) -> Result<Report> {
        let mut zip = self.zip.try_clone()?;
        zip.rewind()?;
        let request = client
            .request(Method::POST, &["imports"])
            .query(&[("keys", keys), ("dry_run", dry_run)])
            .query(&[("name", name)]);
        let request = request.header("content-length", zip.metadata()?.len());
        let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(tokio::fs::File::from(zip), 64 << 10));
        let mut report: Report = client.answer(request.body(body)).await?;
        report.remarks.lost.extend(self.unread.iter().cloned());
        Ok(report)
    }
}

pub async fn run(client: Client, output: Output, options: Options) -> Result<()> {
    let Options { path, name, dry_run, mut keys, yes } = options;
    let upload = Upload::of(&path)?;
    if !dry_run && !yes && std::io::stdin().is_terminal() {
        let preview = upload.send(&client, name.as_ref(), keys, true).await?;
        output::note(words(&preview));
        ensure!(!preview.agents.iter().any(|agent| agent.name_is_taken), "give it another name with --name");
        if !keys && !preview.keys.is_empty() {
            keys = matches!(output::ask("Bring those keys too? [y/N]")?.as_str(), "y" | "yes");
        }
        output::confirm(false, "Import it?")?;
    }
    let report = upload.send(&client, name.as_ref(), keys, dry_run).await?;
    output.result(&report, words(&report))?;
    let lost = report.remarks.lost.len();
    ensure!(dry_run || lost == 0, "the rest was imported, but {} could not be", count(lost, "item"));
    Ok(())
}

fn words(report: &Report) -> String {
    let mut lines = vec![match report.imported {
        true => format!("Imported from {}:", report.origin),
        false => format!("Nothing has been changed. This would come from {}:", report.origin),
    }];
    let mut add_section = |heading: String, items: Vec<String>| {
        lines.extend([String::new(), heading]);
        lines.extend(items.into_iter().map(|item| format!("  {item}")));
    };
    for agent in &report.agents {
        let model = agent.model.as_ref().map_or("no model".to_owned(), ToString::to_string);
        let clash =
            if agent.name_is_taken { ". You have an agent of that name: choose another with --name" } else { "" };
        add_section(format!("{}, with {model}{clash}", agent.name), agent.brings.clone());
    }
    let with_reasons = |list: &[Refused]| list.iter().map(|one| format!("{}: {}", one.path, one.reason)).collect();
    let sections: [(&str, Vec<String>); 4] = [
        ("Only with --keys", if report.imported { Vec::new() } else { report.keys.clone() }),
        ("Left out", with_reasons(&report.remarks.left_out)),
        ("Could not be brought", with_reasons(&report.remarks.lost)),
        ("Good to know", report.remarks.notes.clone()),
    ];
    for (heading, items) in sections.into_iter().filter(|(_, items)| !items.is_empty()) {
        add_section(heading.to_owned(), items);
    }
    lines.join("\n")
}
