use std::process::Stdio;

use tokio::process::Command;

use crate::support::notes::{MEMORY, put};
use crate::support::*;

/// In the server's scratch folder.
pub async fn shell(server: &Server, script: &str) -> Ran {
    let mut shell = Command::new("bash");
    shell.args(["-ec", script]).current_dir(server.scratch()).env("GIT_TERMINAL_PROMPT", "0").env("no_proxy", "*");
    shell.stdout(Stdio::piped()).stderr(Stdio::piped());
    for role in ["AUTHOR", "COMMITTER"] {
        shell.env(format!("GIT_{role}_NAME"), "user").env(format!("GIT_{role}_EMAIL"), "user@example.com");
    }
    run(shell.env("GIT_CONFIG_GLOBAL", "/dev/null"), b"").await
}

#[tokio::test]
async fn git_clones_and_pushes_with_a_token_and_only_forwards_and_only_notes() {
    let server = Server::with_agent().await;
    server.set_secret("TOKEN", "hunter2-canary", &["--host", "example.com"]).await.ok();
    server.sh("echo one >/memory/a.md").await.ok();
    server.cli(&["user", "add", "mallory"]).await.ok();
    let url = |token: &str| format!("{}/git/ada.git", server.url.replace("//", &format!("//me:{}@", token.trim())));
    for token in ["guess", &server.cli(&["token", "create", "mallory"]).await.ok()] {
        assert_ne!(shell(&server, &format!("git clone {} clone", url(token))).await.code, 0);
    }
    let large = "for n in 1 2 3 4; do head -c 600k /dev/urandom | base64 >big$n.md; done";
    shell(&server, &format!("git clone {} clone; cd clone; git fsck --strict; echo two >>a.md; {large}; git add .; git commit -m Mine; git push", url(&server.token))).await.ok();
    assert_eq!(server.sh("cat /memory/a.md").await.ok(), "one\ntwo\n");

    let head = server.git("rev-parse main").await;
    for (change, why) in [
        ("git commit --amend -m Other; git push -f", "only a fast-forward"),
        ("git push origin main:other", "one branch"),
        ("git push origin :main", "rejected"),
        (
            "ln -s /etc/passwd link; git add .; git commit -m Link; git rm link; git commit -m Gone; git push",
            "link: only plain files",
        ),
        ("echo hunter2-canary >a.md; git commit -am Oops; git push", "a.md has a secret"),
    ] {
        let pushed = shell(&server, &format!("cd clone; git reset -q --hard origin/main; {change}")).await;
        assert!(pushed.code != 0 && pushed.stderr.contains(why), "{change}: {}", pushed.stderr);
    }
    assert_eq!(server.git("rev-parse main").await, head);
    assert!(!server.git("cat-file --batch-all-objects --batch | tr -cd '[:print:]'").await.contains("hunter2"));
    server.write_note("a.md", "three\n").await;
    assert_eq!(
        shell(&server, "cd clone; git reset -q --hard origin/main; git pull -q; cat a.md").await.ok(),
        "three\n"
    );
}

#[tokio::test]
async fn a_bundle_moves_a_memory_with_its_history_and_merges_into_one_that_has_its_own() {
    let (old, new) = (Server::with_agent().await, Server::with_agent().await);
    let export = async |name: &str| {
        let file = old.scratch().join(name);
        old.cli(&["memory", "export", "ada", file.to_str().unwrap()]).await.ok();
        file
    };
    old.write_note("a.md", "one\n").await;
    let first = export("first").await;
    assert_eq!(shell(&old, "git clone -q first clone; cd clone; git fsck --strict; cat a.md").await.ok(), "one\n");
    new.import(&first).await.ok();
    assert_eq!(new.git("log").await, old.git("log").await);

    old.write_note("b.md", "old\n").await;
    new.write_note("c.md", "new\n").await;
    assert_eq!(new.import(&export("second").await).await.ok(), "Notes: 1 added.\n");
    assert_eq!(new.import(&first).await.ok(), "No note changed.\n");

    let foreign = "git init -q -b trunk foreign; cd foreign; echo x >.gitignore; echo d >d.md; cp /bin/true tool; git add .; git commit -qm Theirs; git bundle create -q ../foreign.bundle trunk";
    shell(&old, foreign).await.ok();
    assert_has(new.import(&old.scratch().join("foreign.bundle")).await.failure(), "tool was left out");
    assert_eq!(new.git("log --format= --name-only main | sort -u").await, "README.md\na.md\nb.md\nc.md\nd.md\n");

    let (head, bundle) = (new.get(MEMORY).await["head"].clone(), std::fs::read(first).unwrap());
    put(old.scratch(), "cut", &bundle[..bundle.len() - 30]);
    assert_has(new.import(&old.scratch().join("cut")).await.failure(), "can't be taken in");
    assert_eq!(new.get(MEMORY).await["head"], head);
}

#[tokio::test]
async fn a_repository_is_packed_by_itself() {
    let mut server = Server::with_agent().await;
    let folder = server.scratch().join("notes");
    (0..1500).for_each(|number| put(&folder, &format!("{number}.md"), number.to_string()));
    server.import(&folder).await.ok();
    let before = server.get(MEMORY).await["disk_bytes"].as_u64().unwrap();
    rusqlite::Connection::open(server.data.join("ingle.db"))
        .unwrap()
        .execute("UPDATE memory_chores SET due_at = 0", [])
        .unwrap();
    server.restart(nix::sys::signal::Signal::SIGTERM).await;
    until("it is packed", async || server.get(MEMORY).await["disk_bytes"].as_u64().unwrap() < before / 10).await;
    assert_eq!(server.git("ls-tree main | wc -l").await, "1501\n");
}
