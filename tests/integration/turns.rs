//! The turn loop: streaming, steering, stopping, restarts, and doing without a model.

use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::conversations::Events;
use crate::support::model::{KINDS, Step, bash, say};
use crate::support::*;

fn held(text: &str) -> Step {
    Step { hold: true, ..say(text) }
}

/// Reads the conversation's stream until `is_enough`, and returns the ids that came and the last data.
async fn watch(
    server: &Server,
    conversation: &str,
    last_id: &str,
    is_enough: impl Fn(&Value) -> bool,
) -> (Vec<u64>, Value) {
    let response = server
        .api(Method::GET, &format!("{conversation}/stream"))
        .header("last-event-id", last_id)
        .send()
        .await
        .unwrap();
    let (mut events, mut seqs) = (response.bytes_stream().eventsource(), Vec::new());
    loop {
        let data: Value = serde_json::from_str(&events.next().await.unwrap().unwrap().data).unwrap();
        seqs.extend(data["seq"].as_u64());
        if is_enough(&data) {
            return (seqs, data);
        }
    }
}

#[tokio::test]
async fn ask_streams_the_reply_and_a_second_ask_goes_on_from_it() {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([Step { text: "Looking.".into(), ..bash("echo 42") }, say("It is \u{1b}[2J42."), say("Still 42.")]);
    let ran = server.cli(&["ask", "ada", "What is it?"]).await;
    assert_eq!(
        (ran.code, ran.stdout.as_str(), ran.stderr.as_str()),
        (0, "Looking.\n\nIt is [2J42.\n", "· bash: echo 42\n")
    );

    let listed = server.cli(&["conversation", "list", "ada", "--json"]).await.json();
    let id = listed[0]["id"].as_str().unwrap();
    assert_eq!(server.cli(&["ask", "ada", "And now?", "--conversation", id, "--detach"]).await.ok(), format!("{id}\n"));
    server.settled(&format!("/conversations/{id}")).await;
    let shown = server.cli(&["conversation", "show", id, "--json"]).await.json();
    let events = Events(shown["events"].as_array().unwrap().clone());
    assert_eq!(events.kinds(), "message reply tool_call tool_result reply turn_end message reply turn_end");
    assert_eq!((&shown["state"], &events.0[8]["seq"]), (&json!("idle"), &json!(9)));
    assert_has(model.last_request(), "What is it?");
}

#[tokio::test]
async fn a_stream_resumes_by_sequence_number_with_the_partial_reply_whole() {
    let (server, model) = Server::with_model("openai-chat").await;
    model.script([bash("true"), held("first second")]);
    let conversation = server.begin("Go").await;
    assert_eq!(watch(&server, &conversation, "0", |data| data["text"] == "first ").await.0, [1, 2, 3, 4]);

    let (seqs, draft) = watch(&server, &conversation, "2", |data| data["fresh"] == true).await;
    assert_eq!((seqs, &draft["text"]), (vec![3, 4], &json!("first ")));
    model.release();
    assert_eq!(watch(&server, &conversation, "4", |data| data["state"] == "idle").await.0, [5, 6]);
}

#[tokio::test]
async fn a_message_sent_mid_turn_steers_it() {
    for kind in KINDS {
        let (server, model) = Server::with_model(kind).await;
        model.script([
            held("On it.").thinking("Plan").and("bash", json!({"command": "echo tool-output"})),
            say("Blue, then."),
        ]);
        let conversation = server.begin("Paint it red").await;
        until("the model is writing", async || model.requests().len() == 1).await;
        server.send(&conversation, "No, blue").await;
        model.release();

        let events = server.settled(&conversation).await;
        assert_eq!(events.kinds(), "message message reply tool_call tool_result reply turn_end");
        assert_eq!(events.0[6]["settles"], json!([1, 2]));
        let answer = server
            .api(Method::GET, &format!("{conversation}/messages/2/answer"))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        assert!(answer.contains("Blue, then.") && !answer.contains("On it."), "{answer}");
        let request = model.last_request();
        assert!(request.find("No, blue").unwrap() > request.rfind("tool-output").unwrap(), "{kind}: {request}");
    }
}

#[tokio::test]
async fn stop_keeps_the_partial_reply_and_kills_commands() {
    for kind in KINDS {
        let (server, model) = Server::with_model(kind).await;
        model.script([held("first second").thinking("Hm")]);
        let conversation = server.begin("Go").await;
        watch(&server, &conversation, "0", |data| data["text"] == "first ").await;
        server.post(&format!("{conversation}/stop"), Value::Null).await;
        let events = server.events(&conversation).await;
        assert_eq!((&events.0[1]["text"], &events.0[2]["outcome"]), (&json!("first "), &json!("stopped")));

        model.script([
            bash("echo begun; sleep 1000").and("write", json!({"path": "never", "content": ""})),
            say("Fine."),
        ]);
        server.send(&conversation, "Again").await;
        watch(&server, &conversation, "0", |data| data["text"] == "begun\n").await;
        server.post(&format!("{conversation}/stop"), Value::Null).await;
        let events = server.next_turn(&conversation, "Leave it").await;
        assert_eq!(
            events.results(),
            ["begun\n[The user stopped it.]", "The user stopped the turn before this call started."]
        );
        assert_eq!(events.reply(), "Fine.");
        server.sh("! pgrep sleep && ! test -e never").await.ok();
    }
}

#[tokio::test]
async fn a_turn_goes_on_after_a_crash_and_its_command_is_not_run_again() {
    let (mut server, model) = Server::with_model("anthropic").await;
    model.script([bash("echo ran >>count; sync count; sleep 1000").thinking("Go"), bash("cat count"), say("Once.")]);
    let conversation = server.begin("Go").await;
    until("the command runs", async || server.sh("pgrep sleep").await.code == 0).await;
    server.restart(Signal::SIGKILL).await;

    let events = server.settled(&conversation).await;
    assert_has(events.results()[0], "Ingle was restarted during this call. The outcome is unknown");
    assert_eq!((events.results()[1], events.reply()), ("ran\n", "Once."));
    assert_has(events.of("notice")[0]["text"].as_str().unwrap(), "restarted");
}

#[tokio::test]
async fn without_a_model_commands_run_and_other_messages_wait_for_one() {
    let server = Server::with_agent().await;
    assert_eq!(server.cli(&["ask", "ada", "!echo one\r\necho two"]).await.ok(), "one\ntwo\n");
    let failed = server.cli(&["ask", "ada", "!exit 3"]).await;
    assert_eq!((failed.code, failed.stdout.as_str()), (1, "[Exit code 3.]\n"));
    assert_has(server.cli(&["ask", "ada", "Abandoned"]).await.failure(), "waits for a model");
    let abandoned = server.get("/agents/ada/conversations").await["items"][0]["id"].as_str().unwrap().to_owned();
    assert_eq!(server.cli(&["conversation", "stop", &abandoned, "--json"]).await.json()["state"], "idle");

    let (conversation, _) = server.turn("What did I print?").await;
    let events = server.next_turn(&conversation, "!echo marker").await;
    assert_eq!(events.kinds(), "message notice message tool_call tool_result turn_end");
    assert_eq!(server.get(&conversation).await["state"], "waiting");

    let model = model::Model::start().await;
    model.script([say("A marker.")]);
    server.add_provider("test", "anthropic", &model).await;
    server.cli(&["agent", "set", "ada", "--model", "test/scripted"]).await.ok();
    assert_eq!(server.settled(&conversation).await.reply(), "A marker.");
    assert_has(model.last_request(), "$ echo marker\\nmarker");
}

#[tokio::test]
async fn changed_instructions_arrive_as_a_message_and_the_prefix_stays_as_it_was() {
    let (server, model) = Server::with_model("anthropic").await;
    server.set(json!({"instructions": "Speak French."})).await;
    model.script([say("Bonjour.").thinking("Signed"), say("Hallo.")]);
    let (conversation, _) = server.turn("Hello").await;
    server.set(json!({"instructions": "Speak German."})).await;
    assert_eq!(server.next_turn(&conversation, "Again").await.reply(), "Hallo.");

    let requests = model.requests();
    assert_has(requests[0]["system"].to_string(), "Speak French.");
    assert_eq!(requests[0]["system"], requests[1]["system"]);
    assert_has(requests[1]["messages"][2].to_string(), "Speak German.");
}

#[tokio::test]
async fn deleting_an_agent_in_mid_turn_leaves_nothing_of_it() {
    let (server, model) = Server::with_model("openai-chat").await;
    model.script([bash("sleep 1000")]);
    let conversation = server.begin("Go").await;
    until("the command runs", async || server.sh("pgrep sleep").await.code == 0).await;
    let folder = server.machine_folder().await;

    assert_has(server.cli(&["agent", "delete", "ada"]).await.failure(), "--yes");
    server.cli(&["agent", "delete", "ada", "--yes"]).await.ok();
    assert_eq!(server.call(Method::GET, &conversation, Value::Null).await.0, 404);
    assert_eq!(server.cli(&["agent", "list", "--json"]).await.json(), json!([]));
    assert_eq!((folder.exists(), server.descendants().len()), (false, 1));
}

#[tokio::test]
async fn the_model_has_the_users_time_and_the_notes_as_they_now_are() {
    let (server, model) = Server::new().at("2027-01-11T02:30:00Z").and_model("anthropic").await;
    model.improvise(|_| say("Yes.").thinking("The signature of this covers all before it"));
    server.cli(&["user", "set", "--time-zone", "America/Chicago"]).await.ok();
    server.write_note("profile.md", "Lives in Leeds.").await;
    let (conversation, _) = server.turn("Hello").await;
    assert_has(model.last_request(), "Sunday, 10 January 2027, at 20:3");
    assert_eq!(server.sh("date +%z -d 2027-01-11").await.ok(), "-0600\n");

    server.cli(&["user", "set", "--time-zone", "Asia/Tokyo"]).await.ok();
    server.write_note("profile.md", "Lives in York.").await;
    for text in ["Where do I live?", "And when?"] {
        assert_eq!(server.next_turn(&conversation, text).await.reply(), "Yes.");
    }
    assert_has(model.last_request(), "Monday, 11 January 2027, at 11:3");
    assert_eq!(model.last_request().matches("Lives in York").count(), 1);
}

#[tokio::test]
async fn edits_of_an_agent_at_one_moment_all_hold_and_one_that_is_kept_awake_comes_back() {
    let mut server = Server::with_agent().await;
    let edits =
        [json!({"instructions": "Be brief"}), json!({"max_steps": 7}), json!({"machine": {"keep_awake": true}})];
    futures_util::future::join_all(edits.map(|edit| server.set(edit))).await;
    let agent = server.get("/agents/ada").await;
    assert_eq!((&agent["instructions"], &agent["max_steps"]), (&json!("Be brief"), &json!(7)));

    server.sh("true").await.ok();
    server.restart(nix::sys::signal::Signal::SIGTERM).await;
    until("it runs again", async || server.machine().await["state"] == "running").await;
}
