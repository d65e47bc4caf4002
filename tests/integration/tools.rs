//! The four tools, in a real machine.

use serde_json::json;

use crate::support::model::{KINDS, Step, bash, call, say};
use crate::support::*;

async fn results(step: Step) -> (Server, Vec<String>) {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([step, say("Seen.")]);
    let (_, events) = server.turn("Go").await;
    assert_eq!(events.reply(), "Seen.");
    let results = events.results().into_iter().map(str::to_owned).collect();
    (server, results)
}

#[tokio::test]
async fn commands_in_one_reply_run_at_the_same_time() {
    // Each can end only when the other has begun.
    let meet =
        |mine: &str, theirs: &str| format!("touch {mine}; until test -e {theirs}; do sleep 0.01; done; echo {mine}");
    assert_eq!(results(bash(&meet("a", "b")).and("bash", json!({"command": meet("b", "a")}))).await.1, ["a\n", "b\n"]);
}

#[tokio::test]
async fn changes_to_files_in_one_reply_happen_in_order() {
    let edit = |old, new| json!({"path": "deep/run.sh", "old_text": old, "new_text": new});
    let step = call("write", json!({"path": "deep/run.sh", "content": "echo one\necho two\n"}))
        .and("edit", edit("one", "1"))
        .and("edit", edit("two", "2"))
        .and("edit", edit("echo", "x"))
        .and("bash", json!({"command": "sh deep/run.sh"}))
        .and("read", json!({"path": "deep/run.sh", "offset": 2}))
        .and("read", json!({"path": "nowhere"}));
    let (_, results) = results(step).await;
    assert_has(&results[3], "old_text is in 2 places");
    assert_eq!(results[4..], ["1\n2\n", "echo 2\n", "Error: nowhere: No such file or directory"]);
}

#[tokio::test]
async fn files_from_a_mac_or_windows_are_found_by_the_names_that_they_seem_to_have_and_read() {
    let (server, model) = Server::with_model("anthropic").await;
    let (folder, cafe, shot) = ("e\u{301}te\u{301}", "cafe\u{301}", "9.41\u{202f}AM.txt");
    server.sh(&format!(r"mkdir {folder}; cd {folder}; echo one >{cafe}; printf '\xff\xfeh\0i\0' >{shot}")).await.ok();
    model.script([
        call("edit", json!({"path": "été/café", "old_text": "one", "new_text": "two"}))
            .and("write", json!({"path": "/workspace/été/new", "content": "three"}))
            .and("read", json!({"path": "été/9.41 AM.txt"})),
        say("Seen."),
    ]);
    assert_eq!(server.turn("Go").await.1.results()[2], "hi\n[The file is UTF-16LE, not UTF-8.]");
    assert_eq!(server.sh(&format!("ls; cat {folder}/caf* {folder}/new")).await.ok(), format!("{folder}\ntwo\nthree"));
}

#[tokio::test]
async fn long_output_is_cut_in_the_middle_and_kept_whole_in_a_file() {
    let (server, results) = results(bash("seq 100000")).await;
    let text = &results[0];
    assert!(text.starts_with("1\n2\n") && text.ends_with("99999\n100000\n") && text.len() < 17_000);
    let path = text.split("The whole output is in ").nth(1).unwrap().split(']').next().unwrap();
    server.sh(&format!("seq 100000 | cmp - {path}")).await.ok();
}

#[tokio::test]
async fn a_command_that_never_ends_or_never_stops_printing_is_killed() {
    let step = call("bash", json!({"command": "echo waiting; sleep 1000", "timeout": "5"}))
        .and("bash", json!({"command": "yes"}));
    let (server, results) = results(step).await;
    assert_has(&results[0], "waiting\n[Killed after 5 s.");
    assert_has(&results[1], "[Killed after 128 MiB of output.");
    // Much of it is the program's own code.
    let peak_kib = server.memory_kib("VmHWM") - server.memory_kib("RssFile");
    assert!(peak_kib < 80_000, "the server held the output: {peak_kib} KiB");
}

#[tokio::test]
async fn output_that_is_not_text_is_made_so() {
    let (_, results) = results(
        bash(r"printf 'a\xff\0b'; echo err >&2; exit 2")
            .and("bash", json!({"command": "cat"}))
            .and("read", json!({"path": "/bin/ls"})),
    )
    .await;
    assert_eq!(results[..2], ["a\u{fffd}\u{fffd}berr\n[Exit code 2.]", "[No output.]"]);
    assert_has(&results[2], "It is binary");
}

#[tokio::test]
async fn a_background_command_returns_at_once_and_logs_to_a_file() {
    let (server, results) =
        results(call("bash", json!({"command": "echo serving; sleep 1000", "background": true}))).await;
    let log = results[0].strip_prefix("Started in the background. Its output goes to ").unwrap();
    until("it has logged", async || {
        server.sh(&format!("pgrep sleep >/dev/null && cat {log}")).await.stdout == "serving\n"
    })
    .await;
}

#[tokio::test]
async fn an_image_reaches_a_model_that_sees_and_does_not_jam_one_that_does_not() {
    for kind in KINDS {
        let (server, model) = Server::with_model(kind).await;
        server.sh(&format!("echo {PNG_IN_BASE64} | base64 -d >pixel")).await.ok();
        model.script([
            call("read", json!({"path": "pixel"})).and("bash", json!({"command": "true"})),
            say("A pixel."),
            say("I can't see."),
        ]);
        let (conversation, events) = server.turn("Look").await;
        assert_eq!(events.reply(), "A pixel.");
        assert_has(model.last_request(), PNG_IN_BASE64);

        server.set(json!({"model": "test/blind"})).await;
        assert_eq!(server.next_turn(&conversation, "Again").await.reply(), "I can't see.");
        assert_has(model.last_request(), "it can't be shown to you");
    }
}

#[tokio::test]
async fn the_system_prompt_and_tools_are_under_eight_kilobytes() {
    for kind in KINDS {
        let (server, model) = Server::with_model(kind).await;
        model.script([say("Hi.")]);
        server.turn("Hi").await;
        assert!(model.last_request().len() < 8000, "{kind}: {}", model.last_request().len());
    }
}

#[tokio::test]
async fn every_tool_that_works_on_the_host_is_in_the_help() {
    let server = Server::with_agent().await;
    let help = server.sh("tools --help").await.ok();
    let agent = server.get("/agents/ada").await;
    for name in agent["tools"].as_object().unwrap().keys() {
        match name.split_once('_') {
            _ if ["bash", "read", "write", "edit"].contains(&name.as_str()) => {}
            Some((group @ ("browser" | "desktop" | "mail" | "calendar" | "contacts" | "folder"), verb)) => {
                assert_has(server.sh(&format!("tools {group} --help")).await.ok(), &format!("  {verb} "));
            }
            _ => assert_has(&help, &format!("tools {}", name.replace('_', " "))),
        }
    }
}
