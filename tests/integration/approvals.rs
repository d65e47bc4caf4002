//! Questions to the user, about hosts and about tools.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::AsyncBufReadExt;

use crate::support::internet::Internet;
use crate::support::model::{bash, call, say};
use crate::support::*;

const CURL: &str = "curl -s https://a.example.com";

#[tokio::test]
async fn a_connection_waits_for_its_answer_and_each_answer_lasts_as_it_says() {
    let (internet, server, _model) = Internet::with_agent("ask", &[]).await;
    let answered = async |script: &str, answer: &[&str]| {
        let job = server.job(script, json!({})).await;
        server.approvals(1).await;
        server.cli(&[&["approval"], answer].concat()).await.ok();
        server.output(&job, 0).await
    };
    assert_ne!(answered("curl -s https://no.example.com", &["deny"]).await.code, 0);
    assert_has(server.sh("curl -s no.example.com").await.ok(), "the user said no");
    assert_eq!(internet.lookups(), [""; 0]);
    for other in ["other.example.com", "*.example.com:80"] {
        server.egress("allow", &[other]).await;
        assert_has(server.sh("curl -s no.example.com").await.ok(), "the user said no");
    }
    server.egress("allow", &["no.example.com"]).await;
    assert_eq!(server.sh("curl -s no.example.com").await.ok(), "hello\n");

    for answer in [&["allow"][..], &["allow", "--for", "hour"]] {
        assert_eq!(answered(CURL, answer).await.ok(), "hello\n");
    }
    assert_eq!(server.sh(&format!("{CURL} http://a.example.com")).await.ok(), "hello\nhello\n");
    let database = server.database();
    let pass_an_hour = || database.execute("UPDATE rules SET expires_at = expires_at - 3600000", []).unwrap();
    pass_an_hour();
    assert_eq!(answered(CURL, &["allow", "--for", "always"]).await.ok(), "hello\n");
    pass_an_hour();
    assert_eq!(server.sh(CURL).await.ok(), "hello\n");
    assert_has(server.cli(&["approval", "allow"]).await.failure(), "no question waits");
}

#[tokio::test]
async fn a_question_outlasts_its_connection_and_a_crash_and_a_late_yes_tells_the_model_to_try_again() {
    let (_internet, mut server, model) = Internet::with_agent("ask", &[("INGLE_APPROVAL_WAIT", "1s")]).await;
    model.script([bash(CURL), say("I need your approval.")]);
    let (conversation, events) = server.turn("Go").await;
    assert_has(events.results()[0], "asked for approval to connect to a.example.com, and has not answered yet");
    assert_eq!(events.of("question")[0]["question"], json!({"kind": "connect", "host": "a.example.com", "port": 443}));

    server.restart(Signal::SIGKILL).await;
    let id = server.cli(&["approval", "list", "--json"]).await.json()[0]["id"].as_str().unwrap().to_owned();
    model.script([bash(CURL), say("Got it.")]);
    server.cli(&["approval", "allow", &id]).await.ok();
    let events = server.settled(&conversation).await;
    assert_eq!((events.results()[1], events.reply()), ("hello\n", "Got it."));
    assert_has(model.last_request(), "The user has now allowed you to connect to a.example.com. Try again.");
    assert_has(server.cli(&["approval", "deny", &id]).await.failure(), "answered already");
}

#[tokio::test]
async fn one_answer_opens_the_web_to_thirty_sites_until_the_turn_ends() {
    let (_internet, server, model) = Internet::with_agent("ask", &[]).await;
    server.egress("deny", &["bad.example.com"]).await;
    let research = "for n in {1..30}; do curl -s https://site$n.example.com & done | wc -l";
    model.script([
        bash(research),
        bash("curl -s later.example.com bad.example.com loopback.example.com"),
        say("Done."),
    ]);
    let conversation = server.begin("Go").await;
    let id = server.approvals(30).await[0]["id"].as_str().unwrap().to_owned();
    server.cli(&["approval", "allow", &id, "--for", "turn"]).await.ok();

    let events = server.settled(&conversation).await;
    assert_eq!((events.results()[0], events.of("answer").len(), events.of("resume").len()), ("30\n", 30, 0));
    assert!(
        events.results()[1].starts_with("hello\n") && events.results()[1].matches("was refused").count() == 2,
        "{events:?}"
    );
    server.job("curl -s later.example.com", json!({})).await;
    let outside_a_turn = format!("/approvals/{}/answer", server.approvals(1).await[0]["id"].as_str().unwrap());
    assert_eq!(server.call(Method::POST, &outside_a_turn, json!({"answer": "turn"})).await.0, 422);
}

#[tokio::test]
async fn a_yes_for_the_turn_allows_only_what_was_asked_when_no_turn_follows() {
    let (_internet, server, _model) = Internet::with_agent("ask", &[("INGLE_APPROVAL_WAIT", "1s")]).await;
    server.turn(&format!("!{CURL}")).await;
    server.cli(&["approval", "allow", "--for", "turn"]).await.ok();
    assert_ne!(server.sh("curl -s https://other.example.com").await.code, 0);
    assert_eq!(server.sh("tools web fetch a.example.com/redirect?to=https://a.example.com").await.ok(), "hello\n");
    assert_ne!(server.sh(CURL).await.code, 0);
}

#[tokio::test]
async fn a_rule_answers_the_question_that_it_covers_and_questions_are_limited() {
    let (_internet, server, _model) = Internet::with_agent("ask", &[]).await;
    let job = server.job("for n in {1..50}; do curl -s site$n.example.com & done | grep -c hello", json!({})).await;
    server.approvals(50).await;
    assert_has(server.sh("curl -s one-more.example.com").await.ok(), "too many questions");
    server.cli(&["agent", "set", "ada", "--tool", "web_fetch=ask"]).await.ok();
    assert_has(server.sh("tools web fetch one-more.example.com 2>&1 || true").await.ok(), "too many questions");
    server.egress("allow", &["*.example.com"]).await;
    assert_eq!(server.output(&job, 0).await.ok(), "50\n");
    assert_eq!(server.get("/approvals").await["items"], json!([]));
}

#[tokio::test]
async fn a_tool_that_asks_waits_through_a_crash_with_its_machine_asleep_and_then_runs_once() {
    let (mut server, model) = Server::with_model("anthropic").await;
    server.cli(&["agent", "set", "ada", "--tool", "bash=ask", "--idle-after", "1s"]).await.ok();
    model.script([call("write", json!({"path": "count", "content": "written\n"}))
        .and("bash", json!({"command": "echo ran >>count; cat count"}))]);
    let (conversation, events) = server.turn("Go").await;
    assert_eq!(events.kinds(), "message reply tool_call tool_call question");
    until("the machine sleeps", async || server.machine().await["state"] == "off").await;
    server.restart(Signal::SIGKILL).await;
    server.set(json!({"instructions": "Be brief."})).await;
    server.settled(&conversation).await;
    assert_eq!(server.get(&conversation).await["state"], "waiting");

    model.script([bash("echo again"), bash("echo and again"), say("Done.")]);
    assert_eq!(server.answer("once").await["summary"], "use bash: echo ran >>count; cat count");
    assert_eq!(server.settled(&conversation).await.results()[1], "written\nran\n");
    server.answer("hour").await;
    assert_eq!(server.settled(&conversation).await.results()[2..], ["again\n", "and again\n"]);
    assert_eq!(server.get("/agents/ada").await["tools"]["bash"], "ask");
}

#[tokio::test]
async fn a_call_that_is_refused_denied_stopped_or_talked_over_never_runs() {
    let (server, model) = Server::with_model("openai-chat").await;
    server.set(json!({"tools": {"bash": "ask", "write": "deny"}})).await;
    let touch = || bash("touch ran");
    model.script([call("write", json!({"path": "ran", "content": ""})), touch(), touch(), touch()]);
    let (conversation, _) = server.turn("Go").await;
    server.answer("no").await;
    server.settled(&conversation).await;
    server.next_turn(&conversation, "Do it another way").await;
    server.post(&format!("{conversation}/stop"), Value::Null).await;

    let events = server.events(&conversation).await;
    for (result, words) in
        events.results().into_iter().zip(["turned write off", "said no", "did not approve", "did not approve"])
    {
        assert_has(result, words);
    }
    assert_eq!((events.results().len(), &events.0.last().unwrap()["outcome"]), (4, &json!("stopped")));
    assert_eq!(server.get("/approvals").await["items"], json!([]));
    assert_eq!(
        server.cli(&["ask", "ada", "!ls; echo by hand"]).await.ok(),
        "by hand\n",
        "the user's own command is not asked about"
    );
    assert_has(server.cli(&["agent", "set", "ada", "--tool", "bsh=ask"]).await.failure(), "there is no tool bsh");
}

#[tokio::test]
async fn ask_says_what_it_waits_for_and_goes_on_when_that_is_allowed() {
    let (server, model) = Server::with_model("anthropic").await;
    server.set(json!({"tools": {"bash": "ask"}})).await;
    model.script([bash("true"), say("Done.")]);
    let mut ask = server.command(&["ask", "ada", "Go"]).spawn().unwrap();
    let mut progress = tokio::io::BufReader::new(ask.stderr.take().unwrap()).lines();
    while !progress.next_line().await.unwrap().unwrap().contains("ingle approval allow") {}
    server.answer("always").await;
    assert_eq!(ask.wait_with_output().await.unwrap().stdout, b"Done.\n");
    assert_eq!(server.get("/agents/ada").await["tools"]["bash"], "allow");
}

#[tokio::test]
async fn a_disposable_machine_keeps_its_files_while_a_question_is_open() {
    let (_internet, server, _model) = Internet::with_agent("ask", &[("INGLE_APPROVAL_WAIT", "1s")]).await;
    server.post("/agents", json!({"name": "temp", "machine": {"disposable": true}})).await;
    let sh = async |script| server.cli(&["exec", "temp", "--", "sh", "-c", script]).await.ok();
    sh("curl -s a.example.com >file").await;
    server.cli(&["machine", "stop", "temp"]).await.ok();
    assert_has(sh("cat file").await, "has not answered yet");
    server.cli(&["machine", "stop", "temp"]).await.ok();
    server.answer("no").await;
    assert_eq!(sh("ls").await, "");
}

#[tokio::test]
async fn a_stop_withdraws_what_the_turns_commands_have_asked_and_no_later_yes_starts_it_again() {
    let (internet, server, model) = Internet::with_agent("ask", &[]).await;
    model.script([bash(&format!("tools secret request TOKEN --host a.example.com; {CURL}"))]);
    let conversation = server.begin("Go").await;
    let host = server.approvals(2).await[1]["id"].as_str().unwrap().to_owned();
    server.post(&format!("{conversation}/stop"), Value::Null).await;
    let stopped = server.after_turns(&conversation, 1).await;
    assert!(stopped.of("answer").iter().map(|event| &event["answer"]).eq(["withdrawn"; 2].iter()), "{stopped:?}");
    assert_eq!(server.get("/approvals").await["items"], json!([]));

    assert_has(server.cli(&["approval", "allow", &host]).await.failure(), "answered already");
    server.egress("allow", &["a.example.com"]).await;
    server.set_secret("TOKEN", "canary-token", &["--host", "a.example.com"]).await.ok();
    assert_eq!(server.settled(&conversation).await.kinds(), stopped.kinds());
    assert_eq!((model.requests().len(), internet.site.requests().len()), (1, 0));
}

#[tokio::test]
async fn a_no_lasts_through_a_turn_for_which_the_web_is_then_allowed() {
    let (_internet, server, model) = Internet::with_agent("ask", &[]).await;
    let wait = "until test -e go; do sleep 0.1; done";
    model.script([
        bash(&format!("curl -s no.example.com; {CURL}; {wait}")),
        bash("curl -s no.example.com"),
        say("So."),
    ]);
    let conversation = server.begin("Go").await;
    server.answer("no").await;
    server.answer("turn").await;
    let database = server.database();
    database.execute("UPDATE rules SET expires_at = expires_at - 3600000", []).unwrap();
    server.sh("touch go").await.ok();
    assert_has(server.settled(&conversation).await.results()[1], "the user said no");
}
