use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::model::{KEY, bash, call, say};
use crate::support::notes::MEMORY;
use crate::support::*;

#[tokio::test]
async fn what_a_turn_writes_is_committed_in_its_name_and_known_to_the_next_conversation() {
    let (server, model) = Server::with_model("anthropic").await;
    let profile = call("write", json!({"path": "/memory/profile.md", "content": "Lives in Faro.\n"}));
    model.script([
        profile,
        bash("echo 'No emoji.' >/memory/knowledge/preferences/style.md; tools memory search emoji"),
        say("Noted."),
    ]);
    let (path, events) = server.turn("I live in Faro").await;
    let conversation = path.trim_start_matches("/conversations/");
    assert_has(events.results()[1], "/memory/knowledge/preferences/style.md\n  No emoji.");
    let added: Vec<_> = events.of("remembered").iter().map(|event| event["added"].clone()).collect();
    assert_eq!(added, [json!(["profile.md"]), json!(["knowledge/preferences/style.md"])]);
    assert_eq!(
        server.git("log --format='%an: %B' -- profile.md").await.trim(),
        format!("ada: Add profile.md\n\nConversation: {conversation}\nTurn: 1")
    );

    for number in 0..40 {
        server.write_note(&format!("workstreams/active/{number}.md"), &"Long. ".repeat(2000)).await;
    }
    model.script([say("Hello again.")]);
    server.turn("Hello").await;
    let system = model.requests().last().unwrap()["system"].to_string();
    for part in
        ["Lives in Faro.", "No emoji.", "workstreams/active/0.md", "more like these are left out", "I live in Faro"]
    {
        assert_has(&system, part);
    }
    assert_has(&system, "… (Read the file for the rest.)");
    assert_has(&system, r"Lives in Faro.\n");
    assert!(system.len() < 10_000, "{}", system.len());
}

#[tokio::test]
async fn a_change_by_a_process_that_nothing_waits_for_is_committed_and_reading_wakes_nothing() {
    let server = Server::with_agent().await;
    server.sh("(until [ -e go ]; do sleep .05; done; mkdir -p /memory/a/b; echo one >/memory/a/b/c.md; mv /memory/a /memory/z) >/dev/null 2>&1 &").await.ok();
    server.api(Method::PUT, "/agents/ada/file?path=go").body("").send().await.unwrap().error_for_status().unwrap();
    until("it is committed", async || server.note("z/b/c.md").await.is_some()).await;
    server.job("echo last >/memory/last.md; touch written; sleep 600", json!({"background": true})).await;
    until("it is written", async || {
        server.api(Method::GET, "/agents/ada/file?path=written").send().await.unwrap().status() == 200
    })
    .await;
    server.cli(&["machine", "stop", "ada"]).await.ok();
    assert_eq!(server.search("last").await[0], "last.md");
    server.write_note("z/b/c.md", "two\n").await;
    assert_eq!(server.machine().await["state"], "off");
    assert_eq!(server.sh("cat /memory/z/b/c.md; ls /memory/entities").await.ok(), "two\npeople\nprojects\n");
}

#[tokio::test]
async fn edits_at_once_are_merged_and_a_conflict_keeps_both_sides_and_says_so() {
    let (server, model) = Server::with_model("anthropic").await;
    for path in ["apart.md", "clash.md"] {
        server.write_note(path, "one\ntwo\nthree\nfour\n").await;
    }
    model.script([
        bash("touch ready; until [ -e go ]; do sleep .05; done; sed -i s/four/agent/ /memory/{apart,clash}.md"),
        bash("cat /memory/apart.md"),
        say("Done."),
    ]);
    let conversation = server.begin("Go").await;
    until("it runs", async || {
        server.api(Method::GET, "/agents/ada/file?path=ready").send().await.unwrap().status() == 200
    })
    .await;
    server.write_note("apart.md", "user\ntwo\nthree\nfour\n").await;
    server.write_note("clash.md", "one\ntwo\nthree\nuser\n").await;
    server.api(Method::PUT, "/agents/ada/file?path=go").body("").send().await.unwrap();
    let events = server.settled(&conversation).await;
    assert_has(events.results()[0], "/memory/clash.md was also changed by someone else");
    assert_eq!(events.results()[1], "user\ntwo\nthree\nagent\n");
    assert_has(
        server.note("clash.md").await.unwrap(),
        "<<<<<<< as it was saved meanwhile\nuser\n=======\nagent\n>>>>>>> as ada wrote it\n",
    );

    let base = server.get(&format!("{MEMORY}/note?path=apart.md")).await["base"].clone();
    server.sh("sed -i s/user/first/ /memory/apart.md").await.ok();
    server
        .expect(
            Method::PUT,
            &format!("{MEMORY}/note?path=apart.md"),
            json!({"text": "user\ntwo\nthree\nlast\n", "base": base}),
        )
        .await;
    assert_eq!(server.note("apart.md").await.unwrap(), "first\ntwo\nthree\nlast\n");
}

#[tokio::test]
async fn what_is_no_note_is_refused_and_a_secret_is_masked_and_the_agent_is_told() {
    let (server, model) = Server::with_model("anthropic").await;
    server.set_secret("TOKEN", "hunter2-canary", &["--host", "example.com"]).await.ok();
    // What is large is hidden while it is made, because a sync can come at any moment.
    let odd = format!(
        "cd /memory; ln -s /etc/passwd link.md; ln -s / up; git init -q .; head -c 2M /dev/zero | tr '\\0' a >.part; mv .part huge.md
        cp /bin/ls .part; mv .part binary.md
        mkfifo pipe; echo x >$'new\\nline.md'; echo 'It is hunter2-canary, or {KEY}.' >secret.md; echo fine >fine.md"
    );
    let flood = "mkdir /memory/.f; cd /memory/.f; seq 10100 | xargs touch; cd ..; mv .f flood; mv fine.md moved.md";
    model.script([
        bash(&odd),
        bash(flood),
        bash("mv /memory/flood /memory/.f; echo after >/memory/after.md; cat /memory/secret.md"),
        say("Done."),
    ]);
    let (_, events) = server.turn("Go").await;
    for part in [
        "link.md was not",
        "up was not",
        ".git was not",
        "huge.md was not saved: a note or an attachment can be at most 1 MiB",
        "binary.md was not saved: only text",
        "pipe was",
        "new?line.md",
        "secret.md had a secret",
    ] {
        assert_has(events.results()[0], part);
    }
    assert_has(events.results()[1], "over 10,000 new files");
    let commits = events.of("remembered");
    let the_move = commits.iter().find(|commit| commit["removed"] == json!(["fine.md"])).unwrap();
    assert!(the_move["added"].as_array().unwrap().contains(&json!("moved.md")), "a move waits as a whole");
    assert!(events.results()[2].starts_with("It is **************, or ***"));
    assert_eq!(server.git("ls-tree --name-only main").await, "README.md\nafter.md\nmoved.md\nsecret.md\ntimeline\n");
    let everything = server.git("cat-file --batch-all-objects --batch | tr -cd '[:print:]'").await;
    assert!(everything.contains("It is") && !everything.contains("hunter2") && !everything.contains(KEY));
    for path in ["../x.md", ".git/config", "a/../../x", "moved.md/inside.md"] {
        assert_eq!(
            server.call(Method::PUT, &format!("{MEMORY}/note?path={path}"), json!({"text": "x"})).await.0.as_u16()
                / 100,
            4,
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_turn_that_deletes_most_of_the_memory_bit_by_bit_is_flagged_and_can_be_undone() {
    let (server, model) = Server::with_model("anthropic").await;
    for name in ["a", "b", "c", "d", "e"] {
        server.write_note(&format!("{name}.md"), name).await;
    }
    model.script([bash("rm /memory/[ab].md"), bash("rm /memory/c.md; : >/memory/d.md"), say("Tidied.")]);
    let (_, events) = server.turn("Tidy up").await;
    let [first, second] = events.of("remembered")[..] else { panic!("{events:?}") };
    assert_eq!((&first["undo"], &second["undo"]), (&json!([]), &json!([second["commit"], first["commit"]])));
    for commit in second["undo"].as_array().unwrap() {
        server.cli(&["memory", "revert", "ada", &commit.as_str().unwrap()[..8]]).await.ok();
    }
    assert_eq!(server.sh("cat /memory/?.md").await.ok(), "abcde");
}

#[tokio::test]
async fn a_read_only_memory_is_put_back_and_an_old_disk_is_never_taken_for_news() {
    let server = Server::with_agent().await;
    // The link is no note, so the host never has it. It goes only if the machine's copy is replaced whole.
    server.sh("echo old >/memory/a.md; echo old >/memory/b.md; ln -s a.md /memory/l.md").await.ok();
    server.cli(&["checkpoint", "create", "ada", "then"]).await.ok();
    server.sh("echo new >/memory/a.md; rm /memory/b.md /memory/l.md").await.ok();
    let head = server.get(MEMORY).await["head"].clone();
    server.cli(&["checkpoint", "restore", "ada", "then"]).await.ok();
    assert_eq!(server.sh("cat /memory/?.md").await.ok(), "new\n");

    server.cli(&["memory", "set", "ada", "--read-only"]).await.ok();
    let (_, events) =
        server.turn("!echo mine >/memory/a.md; echo mine >/memory/c.md; ln -sf a.md /memory/README.md").await;
    assert_has(events.results()[0], "read-only");
    assert_eq!(server.sh("cat /memory/?.md; head -n1 /memory/README.md").await.ok(), "new\n# Memory\n");
    assert_eq!(server.get(MEMORY).await["head"], head);

    let repository = server.repository().await;
    server.cli(&["agent", "delete", "ada", "--yes"]).await.ok();
    assert!(!repository.parent().unwrap().exists());
}

/// `strace` kills the server as it makes the first such call of a commit, then the second, and so on until one gets through.
#[tokio::test]
async fn a_kill_at_each_step_of_a_commit_leaves_the_old_state_or_the_new() {
    let mut server = Server::with_agent().await;
    let (mut text, mut outcomes) = ("first".to_owned(), Vec::new());
    server.write_note("a/b.md", &text).await;
    for (kind, calls) in ["fsync", "?rename,renameat,renameat2", "?mkdir,mkdirat"].into_iter().enumerate() {
        for step in 1.. {
            let mut strace = tokio::process::Command::new("strace");
            strace.args([
                "-fo/dev/null",
                &format!("-einject={calls}:signal=KILL:when={step}"),
                &format!("-p{}", server.pid()),
            ]);
            let mut strace = strace.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
            let mut said = BufReader::new(strace.stderr.take().unwrap()).lines();
            assert_has(said.next_line().await.unwrap().unwrap(), "attached");

            let new = format!("word{kind}x{step}");
            let answer =
                server.api(Method::PUT, &format!("{MEMORY}/note?path=a/b.md")).json(&json!({"text": new})).send().await;
            strace.kill().await.unwrap();
            server.restart(nix::sys::signal::Signal::SIGKILL).await;
            let now = server.git("show main:a/b.md").await;
            assert!(now == new || now == text && answer.is_err(), "{calls} {step}: {now}");
            assert_eq!(server.search(&now).await, ["a/b.md"]);
            text = now;
            if answer.is_ok() {
                break;
            }
            outcomes.push(text == new);
        }
    }
    assert!(outcomes.len() > 10 && outcomes.contains(&true) && outcomes.contains(&false), "{outcomes:?}");
    assert_eq!(server.get(MEMORY).await["notes"], Value::from(2));
}

#[tokio::test]
async fn a_forgotten_note_is_zeroed_in_the_machine() {
    let server = Server::with_agent().await;
    server.write_note("keys/safe.md", "The code is 4711.").await;
    // A process that keeps the file open shows what its blocks hold after it has been removed.
    let holder = server.sh("setsid sleep 600 </memory/keys/safe.md >/dev/null 2>&1 & echo $!").await.ok();
    let read = format!("tr '\\0' . </proc/{}/fd/0", holder.trim());
    assert_has(server.sh(&read).await.ok(), "4711");
    server.cli(&["memory", "forget", "ada", "keys/safe.md", "--yes"]).await.ok();
    assert_eq!(server.sh(&read).await.ok().trim_matches('.'), "");
}
