//! Runs `assets/converter` in an agent's machine, to turn a picture or a document into what a model can take.
//!
//! The host parses none of these formats. The converter comes from this binary, so only its libraries are in the image.
//! What it prints is the guest's word, and is bounded like anything else from there.

use std::io::{Cursor, Write};
use std::time::Duration;

use agent::Agent;
use base::ids::{Digest, one_line, random_text};
use ingle_guest::protocol::Refusal;
use machine::{Guest, GuestError};
use serde::Deserialize;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::Workspaces;
use super::scripts::Script;

const SOURCES: [(&str, &str); 7] = [
    ("__main__.py", include_str!("../../../assets/converter/__main__.py")),
    ("pdf.py", include_str!("../../../assets/converter/pdf.py")),
    ("pictures.py", include_str!("../../../assets/converter/pictures.py")),
    ("source.py", include_str!("../../../assets/converter/source.py")),
    ("word.py", include_str!("../../../assets/converter/word.py")),
    ("word_lists.py", include_str!("../../../assets/converter/word_lists.py")),
    ("workbook.py", include_str!("../../../assets/converter/workbook.py")),
];

/// Most files take a second or two, but an emulated machine is tens of times slower.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Of a summary or a reason, in characters.
const LONGEST_WORDS: usize = 300;

#[derive(Debug, Deserialize)]
pub struct Converted {
    /// Finishes the sentence "The file is ...".
    pub summary: String,
    /// All of the text, if there is any.
    pub text_file: Option<String>,
    /// How many pages can be looked at: a PDF's pages, a long picture's tiles, or a Word document's pictures.
    pub page_count: u32,
    /// The page that was asked for, or else the first of those that the text does not stand for.
    pub pictures: Vec<PagePicture>,
    /// The first such page that there was no room for.
    pub next_page: Option<u32>,
}

#[derive(Debug, Deserialize)]
pub struct PagePicture {
    pub page: u32,
    pub file: String,
    /// In pixels.
    pub width: u32,
    pub height: u32,
}

#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
enum Answer {
    Converted(Converted),
    UnknownFormat,
    NotInstalled,
    Unreadable { reason: String },
}

/// Each finishes the sentence "The file could not be read: ...".
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not text, a picture, a PDF, a docx or an xlsx file")]
    UnknownFormat,
    #[error(
        "the machine lacks the programs that read it. To get them, rebuild the machine: open the agent's settings and \
        choose \"Restore points and rebuilding\", or run `ingle machine rebuild {agent}`. A rebuild keeps /workspace and the \
        home folder, and removes installed packages"
    )]
    NotInstalled { agent: String },
    #[error("{0}")]
    Unreadable(String),
    #[error(transparent)]
    Machine(#[from] machine::Error),
}

impl From<GuestError> for ReadError {
    fn from(error: GuestError) -> Self {
        Self::Machine(error.into())
    }
}

/// Whether a file that begins like this is a PDF. Many have no binary byte near their start.
pub fn is_pdf(start: &[u8], is_named_so: bool) -> bool {
    // Readers allow other bytes before the signature, but source code may well mention it.
    start.starts_with(b"%PDF-")
        || is_named_so && memchr::memmem::find(&start[..start.len().min(1024)], b"%PDF-").is_some()
}

impl Workspaces {
    /// With a `page`, only that page is converted, and it is always drawn.
    pub async fn convert(
        &self,
        agent: &Agent,
        guest: &Guest,
        path: &str,
        page: Option<u32>,
        most_pictures: usize,
    ) -> Result<Converted, ReadError> {
        let archive = archive().map_err(|error| ReadError::Unreadable(error.to_string()))?;
        // Each version has its own folder, so that it never takes up another's saved results.
        let folder = format!("/tmp/converted/{}", Digest::of(&archive).short());
        let program = format!("{folder}.pyz");
        guest.write_whole(&program, archive.into()).await?;

        let mut options = vec![format!("--output={folder}"), format!("--most-pictures={most_pictures}")];
        options.extend(page.map(|page| format!("--page={page}")));
        let path = path.strip_prefix("~/").map_or_else(|| path.to_owned(), |rest| format!("/root/{rest}"));
        // With -I, Python imports nothing from the agent's own folders.
        let mut argv = vec!["/usr/bin/python3", "-I", &program];
        argv.extend(options.iter().map(String::as_str));
        argv.extend(["--", &path]);

        let job = format!("convert-{}", random_text::<16>());
        let script = Script { job: &job, argv: &argv, time_limit: TIME_LIMIT, most_output: 64 << 10 };
        let not_installed = || ReadError::NotInstalled { agent: agent.name.to_string() };
        let result = match self.run_script(agent, guest, script).await {
            Err(machine::Error::Guest(GuestError::Refused { reason: Refusal::NoSuchProgram, .. })) => {
                return Err(not_installed());
            }
            result => result?,
        };
        if let Some(failure) = result.failure {
            return Err(ReadError::Unreadable(format!("the converter failed ({})", one_line(&failure, LONGEST_WORDS))));
        }
        match serde_json::from_slice(&result.output) {
            Ok(Answer::Converted(mut converted)) => {
                converted.summary = one_line(&converted.summary, LONGEST_WORDS);
                converted.pictures.truncate(most_pictures);
                Ok(converted)
            }
            Ok(Answer::UnknownFormat) => Err(ReadError::UnknownFormat),
            Ok(Answer::NotInstalled) => Err(not_installed()),
            Ok(Answer::Unreadable { reason }) => Err(ReadError::Unreadable(one_line(&reason, LONGEST_WORDS))),
            Err(_) => Err(ReadError::Unreadable("the converter's answer made no sense".to_owned())),
        }
    }
}

/// The sources as a zip file, which Python runs as it is.
fn archive() -> zip::result::ZipResult<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, source) in SOURCES {
        zip.start_file(name, SimpleFileOptions::default().last_modified_time(zip::DateTime::default()))?;
        zip.write_all(source.as_bytes())?;
    }
    Ok(zip.finish()?.into_inner())
}
