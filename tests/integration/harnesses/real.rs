//! The real harnesses, from their recipes, against the scripted model. Their machines may reach no host.

use serde_json::{Value, json};

use crate::support::conversations::Events;
use crate::support::model::{Heard, KEY, Model, Step, call, refuse, say};
use crate::support::*;

/// `shell` and `plan` are the harness's own calls that run a command, and that plan to boil water.
async fn put_through_its_paces(harness: &str, kind: &str, shell: fn(&str) -> Step, plan: Step) -> (Server, Model) {
    let (server, model) = (Server::start().await, Model::start().await);
    server.add_provider("test", kind, &model).await;
    server.cli(&["harness", "install", harness]).await.ok();
    server
        .cli(&["agent", "create", "ada", "--harness", harness, "--model", "test/coder", "--egress", "listed"])
        .await
        .ok();
    model.improvise(move |heard: &Heard| match heard.last.rsplit("DO:").next().unwrap().split_whitespace().next() {
        _ if heard.has_results && !heard.last.contains("DO:") => say("It is written."),
        Some("write") => Step {
            text: "Writing.".to_owned(),
            ..shell("echo hello >hello.txt; echo 'Likes tea.' >/memory/tea.md; tools --help")
        },
        Some("plan") => plan.clone(),
        Some("ramble") => Step { hold: true, ..say("Once upon a time there was a long story.") },
        Some("fail") => refuse(400, "the prompt is not to my taste"),
        _ => say(if heard.whole.contains("It is written.") { "I remember." } else { "Who are you?" }),
    });

    let (conversation, events) = server.turn("DO:write").await;
    assert_eq!(events.of("question").len(), 1, "{}", json!(events.0));
    assert_has(server.approvals(1).await[0]["summary"].as_str().unwrap(), "echo hello");
    server.answer("once").await;
    let events = server.settled(&conversation).await;
    assert_eq!((events.reply(), events.of("tool_call").len()), ("It is written.", 1), "{}", json!(events.0));
    assert_has(events.results()[0], "preview");
    assert_eq!(
        (&events.of("tool_result")[0]["is_error"], &events.of("remembered")[0]["added"]),
        (&json!(false), &json!(["tea.md"]))
    );
    assert_eq!(server.sh("cat hello.txt").await.ok(), "hello\n");
    assert_has(model.last_request(), "Your memory is the Markdown in /memory");

    server.send(&conversation, "DO:ramble").await;
    until("the model is writing", async || model.last_request().contains("DO:ramble")).await;
    let process = server.sh("pgrep -of ^/harness/").await.ok();
    server.post(&format!("{conversation}/stop"), Value::Null).await;
    let before = server.settled(&conversation).await;
    assert_eq!(before.0.last().unwrap()["outcome"], "stopped");
    assert_eq!(server.sh("pgrep -of ^/harness/").await.ok(), process, "it was killed, not cancelled");

    server.cli(&["machine", "stop", "ada"]).await.ok();
    let after = server.next_turn(&conversation, "DO:recall").await;
    assert_eq!(after.reply(), "I remember.");
    // Codex warns of a model that it does not know.
    let news = after.0[before.0.len()..]
        .iter()
        .filter(|event| !event["text"].as_str().is_some_and(|text| text.starts_with("Warning")));
    assert_eq!(Events(news.cloned().collect()).kinds(), "message reply turn_end");

    let events = server.next_turn(&conversation, "/workspace/hello.txt needs one. DO:plan").await;
    assert_eq!(
        events.of("plan").pop().map(|plan| &plan["entries"][0]["text"]),
        Some(&json!("Boil water")),
        "{}",
        json!(events.0)
    );

    // However it shows an error, the words reach the user.
    assert_has(json!(server.next_turn(&conversation, "DO:fail").await.0).to_string(), "not to my taste");
    server.cli(&["agent", "set", "ada", "--daily-tokens", "1000"]).await.ok();
    let events = server.next_turn(&conversation, "DO:recall").await;
    assert_eq!(events.of("question").pop().unwrap()["question"]["kind"], "budget");
    server.cli(&["agent", "set", "ada", "--daily-tokens", "1000000"]).await.ok();
    let events = server.after_turns(&conversation, 6).await;
    assert_eq!(events.reply(), "I remember.");
    assert!(!model.requests().iter().any(|request| request.to_string().contains("SUGGESTION MODE")));

    assert_eq!(server.get("/agents/ada/egress/log").await["items"], json!([]), "it tried to call home");
    assert!(!server.sh("cat /proc/[0-9]*/environ").await.stdout.contains(KEY));
    server.cli(&["machine", "stop", "ada"]).await.ok();
    assert_eq!(server.files_with(KEY), [""; 0]);
    (server, model)
}

#[tokio::test]
async fn opencode_writes_is_stopped_and_goes_on_after_a_cold_boot() {
    let shell = |command: &str| call("bash", json!({"command": command, "description": "Write"}));
    let plan =
        call("todowrite", json!({"todos": [{"content": "Boil water", "status": "pending", "priority": "high"}]}));
    put_through_its_paces("opencode", "openai-chat", shell, plan).await;
}

#[tokio::test]
#[ignore = "a large download: `tests/run harnesses`"]
async fn claude_code_writes_is_stopped_and_goes_on_after_a_cold_boot() {
    let shell = |command: &str| call("Bash", json!({"command": command, "description": "Write"}));
    let plan = call("TaskCreate", json!({"subject": "Boil water", "description": "For tea"}));
    let (_server, model) = put_through_its_paces("claude", "anthropic", shell, plan).await;
    let tools = model.requests().iter().map(|request| request["tools"].to_string()).collect::<String>();
    assert_eq!(
        ["ScheduleWakeup", "CronCreate", "Monitor"].iter().find(|name| tools.contains(&format!(r#""name":"{name}""#))),
        None
    );
}

#[tokio::test]
#[ignore = "a large download: `tests/run harnesses`"]
async fn codex_writes_is_stopped_and_goes_on_after_a_cold_boot() {
    let shell = |command: &str| {
        call(
            "exec_command",
            json!({"cmd": command, "sandbox_permissions": "require_escalated", "justification": "Write"}),
        )
    };
    let plan = call("update_plan", json!({"plan": [{"step": "Boil water", "status": "pending"}]}));
    let (server, model) = put_through_its_paces("codex", "openai-responses", shell, plan).await;
    model.script([call("exec_command", json!({"cmd": "tools memory search tea"}))]);
    assert_has(server.turn("From within its sandbox").await.1.results().concat(), "tea.md");
}
