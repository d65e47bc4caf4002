//! No change to a good input breaks a parser.

#[path = "../support/changes.rs"]
mod changes;
#[path = "../fuzz/targets.rs"]
mod targets;

use std::fmt::Write;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use reqwest::{Method, StatusCode};

use self::changes::{changed, runner, try_changes};
use self::targets::{TARGETS, household, zip_of};
use crate::support::internet::on_host;
use crate::support::notes::{MEMORY, put};
use crate::support::*;

#[test]
fn no_change_to_a_good_input_breaks_a_parser() {
    for target in &TARGETS {
        for (number, seed) in (target.seeds)().into_iter().enumerate() {
            assert!((target.check)(&seed), "seed {number} of {} is refused", target.name);
            try_changes(&seed, |bytes| {
                (target.check)(bytes);
            });
        }
    }
}

#[derive(Debug)]
struct Entry {
    mode: &'static str,
    name: &'static str,
    content: &'static [u8],
    is_nested: bool,
}

fn entries() -> impl Strategy<Value = Vec<Entry>> {
    const MODES: &[&str] = &["100644", "100644", "100644", "100755", "120000"];
    const NAMES: &[&str] = &[
        "a.md",
        "A.md",
        "b",
        "in",
        "\u{e9}.md",
        "e\u{301}.md",
        "-x",
        "a\\b",
        "a\tb",
        ".git",
        "..",
        "GIT~1",
        ".gitmodules",
    ];
    const CONTENTS: &[&[u8]] =
        &[b"# One\n", b"# Two\r\n[[a]]", b"", b"\0\x01", b"\xff\xfeh\0i\0", b"---\n: [\n---", b"/etc/passwd"];
    let entry = (select(MODES), select(NAMES), select(CONTENTS), any::<bool>());
    prop::collection::vec(
        entry.prop_map(|(mode, name, content, is_nested)| Entry { mode, name, content, is_nested }),
        1..4,
    )
}

impl Entry {
    fn path(&self) -> String {
        format!("{}{}", if self.is_nested { "in/" } else { "" }, self.name)
    }
}

/// Its trees are made by `mktree`, which takes names that git would otherwise refuse.
fn bundle_of(server: &Server, commits: &[Vec<Entry>]) -> Vec<u8> {
    let folder = tempfile::tempdir_in(server.scratch()).unwrap();
    let mut script = format!("cd {}; git init -q --bare .\n", folder.path().display());
    for (number, commit) in commits.iter().enumerate() {
        script += ": >top; : >inner\n";
        for (place, Entry { mode, name, content, is_nested }) in commit.iter().enumerate() {
            put(folder.path(), &format!("{number}-{place}"), content);
            let list = if *is_nested { "inner" } else { "top" };
            writeln!(script, r"printf '{mode} blob %s\t%s\0' $(git hash-object -w {number}-{place}) '{name}' >>{list}")
                .unwrap();
        }
        script += r"[ ! -s inner ] || printf '040000 tree %s\tin\0' $(git mktree -z <inner) >>top
            tip=$(git -c user.name=a -c user.email=a@b commit-tree -m Edit ${tip:+-p $tip} $(git mktree -z <top))
        ";
    }
    on_host(&(script + "git update-ref refs/heads/main $tip; git bundle create -q bundle main"));
    std::fs::read(folder.path().join("bundle")).unwrap()
}

#[tokio::test]
async fn any_bundle_or_zip_file_is_taken_in_soundly_or_changes_nothing() {
    let (server, mut runner, mut taken) = (Server::with_agent().await, runner(40), [0, 0]);
    server.write_note("kept.md", "Kept").await;
    for case in 0..runner.config().cases {
        let commits = prop::collection::vec(entries(), 1..3).new_tree(&mut runner).unwrap().current();
        let paths: Vec<_> = commits[0].iter().map(|entry| (entry.path(), entry.content)).collect();
        let mut upload = match case % 2 {
            0 => bundle_of(&server, &commits),
            _ => zip_of(paths.iter().map(|(path, content)| (path.as_str(), *content))),
        };
        if case % 3 == 0 {
            upload = changed(upload).new_tree(&mut runner).unwrap().current();
        }
        let before = server.git("rev-parse main").await;
        let answer = server.api(Method::POST, &format!("{MEMORY}/import")).body(upload).send().await.unwrap();
        match answer.status() {
            StatusCode::OK => taken[case as usize % 2] += 1,
            StatusCode::UNPROCESSABLE_ENTITY => assert_eq!(server.git("rev-parse main").await, before),
            other => panic!("case {case}, {commits:?}: {other}"),
        }
        let files = server.git("ls-tree -r main").await;
        let is_plain = |line: &str| line.starts_with("100") && !line.contains("\t.") && !line.contains("/.");
        assert!(files.lines().all(is_plain) && files.contains("\tkept.md"), "case {case}, {commits:?}: {files}");
    }
    assert!(taken.iter().all(|count| *count > 0), "{taken:?}");
}

#[tokio::test]
async fn any_change_to_an_assistants_home_gives_a_preview_or_a_refusal() {
    let homes = household::some_homes();
    let (server, mut runner, mut previews) = (Server::start().await, runner(70), 0);
    for case in 0..runner.config().cases as usize {
        let home = changed(homes[case % homes.len()].clone()).new_tree(&mut runner).unwrap().current();
        let upload = household::zip_of_home(&home);
        let status = server.api(Method::POST, "/imports?dry_run=true").body(upload).send().await.unwrap().status();
        assert!(
            matches!(status, StatusCode::OK | StatusCode::UNPROCESSABLE_ENTITY),
            "{status}: {}",
            home.escape_ascii()
        );
        previews += u32::from(status == StatusCode::OK);
    }
    assert!(previews > 10);
}
