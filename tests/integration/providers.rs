//! The three formats, and every way in which a provider can let a turn down.

use reqwest::Method;
use serde_json::json;

use crate::support::model::{KEY, KINDS, Model, Step, bash, refuse, say};
use crate::support::*;

#[tokio::test]
async fn thinking_is_shown_and_sent_back_and_usage_is_recorded() {
    for (kind, proof) in KINDS.into_iter().zip([r#""signature":"#, r#""reasoning_content":"First""#, "sealed-rs_1"]) {
        let (server, model) = Server::with_model(kind).await;
        model.script([
            bash("echo 1").thinking("First"),
            bash("echo 2").thinking("Second"),
            say("Two."),
            Step { no_usage: true, ..say("Bye.") },
        ]);
        let (conversation, events) = server.turn("Count").await;
        assert_eq!(
            (events.results(), events.reply(), &events.0[1]["thinking"]),
            (vec!["1\n", "2\n"], "Two.", &json!("First"))
        );
        assert_has(model.last_request(), proof);
        let usage = json!({"calls": 3, "input_tokens": 120, "output_tokens": 30, "cache_read_tokens": 180, "cache_write_tokens": 0, "cost": null});
        assert_eq!(server.get("/agents/ada/usage").await, usage, "{kind}");

        let events = server.next_turn(&conversation, "Bye").await;
        let estimate = &events.of("reply")[3]["usage"];
        assert!(estimate["estimated"] == true && estimate["input_tokens"].as_u64() > Some(500), "{estimate}");
    }
}

#[tokio::test]
async fn anthropic_requests_mark_the_prompt_for_caching() {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([bash("true"), say("Done.")]);
    server.turn("Go").await;
    let request = model.requests().pop().unwrap();
    for block in [&request["system"][0], &request["messages"][0]["content"][0], &request["messages"][2]["content"][0]] {
        assert_eq!(block["cache_control"]["type"], "ephemeral");
    }
}

#[tokio::test]
async fn a_conversation_can_move_between_formats() {
    let (server, model) = Server::with_model("openai-chat").await;
    model.script([say("Hello.")]);
    let (conversation, _) = server.turn("Hello").await;
    for (index, kind) in KINDS.iter().cycle().take(4).enumerate() {
        server.add_provider(&format!("p{index}"), kind, &model).await;
        server.set(json!({"model": format!("p{index}/scripted")})).await;
        model.script([bash("true").thinking("Mine"), say(kind)]);
        assert_eq!(server.next_turn(&conversation, "Go").await.reply(), *kind);
    }
}

#[tokio::test]
async fn an_older_model_is_asked_again_without_what_it_refuses_and_that_is_remembered() {
    for (kind, refusals) in KINDS.into_iter().zip([2, 1, 2]) {
        let (server, model) = Server::with_model(kind).await;
        server.set(json!({"model": "test/old"})).await;
        model.script([bash("true").thinking("Hm"), say("Done.")]);
        assert_eq!(server.turn("Go").await.1.reply(), "Done.");
        assert_eq!(model.requests().len(), refusals + 2, "{kind}");
    }
}

#[tokio::test]
async fn passing_faults_are_retried_and_a_call_that_was_cut_off_never_runs() {
    for kind in KINDS {
        let (server, model) = Server::with_model(kind).await;
        let doomed = Step { text: "Lost words.".into(), ..bash("touch ran") };
        model.script([
            refuse(529, "Overloaded"),
            Step { overloaded_at_once: true, ..Step::default() },
            Step { cut: true, ..doomed.clone() },
            Step { overloaded: true, ..doomed },
            say("Through."),
        ]);
        let (_, events) = server.turn("Go").await;
        assert_eq!((events.kinds().as_str(), events.reply()), ("message reply turn_end", "Through."));
        assert_eq!(server.get("/agents/ada/usage").await["calls"], 3, "{kind}: what was accepted is metered");
    }
}

#[tokio::test]
async fn broken_calls_are_answered_with_errors_and_never_replayed_as_they_came() {
    for kind in KINDS {
        let (server, model) = Server::with_model(kind).await;
        let calls = [
            ("bash", r#"{"command": "echo hi >"#),
            ("bash", ""),
            ("bash", "[1]"),
            ("no such.tool", "{}"),
            ("read", r#"{"path": 7}"#),
        ];
        let calls = calls.map(|(name, arguments)| (name.to_owned(), arguments.to_owned())).into();
        model.script([Step { calls, out_of_tokens: true, ..Step::default() }, say("Sorry.")]);
        let (_, events) = server.turn("Go").await;
        let expected = [
            "They were cut off",
            "missing field `command`",
            "not a JSON object",
            "there is no tool no_such_tool",
            "expected a string",
        ];
        assert_eq!(events.results().len(), expected.len(), "{kind}");
        events.results().into_iter().zip(expected).for_each(|(result, part)| assert_has(result, part));
        assert_eq!(events.reply(), "Sorry.");
    }
}

#[tokio::test]
async fn a_paused_reply_is_continued_and_an_empty_one_does_not_jam_the_conversation() {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([
        Step { paused: true, ..say("One") },
        say("Two"),
        Step::default().thinking("Only this"),
        say("Back."),
    ]);
    let (conversation, events) = server.turn("Go").await;
    assert_eq!(events.kinds(), "message reply reply turn_end");
    assert_has(
        server.next_turn(&conversation, "More").await.of("notice")[0]["text"].as_str().unwrap(),
        "without a word",
    );
    assert_eq!(server.next_turn(&conversation, "Hello?").await.reply(), "Back.");
}

#[tokio::test]
async fn each_lasting_fault_is_explained_and_the_conversation_goes_on_once_it_is_mended() {
    for kind in KINDS {
        let mut server = Server::new();
        server.variables.push(("INGLE_OUTAGE_PATIENCE", "1s".to_owned()));
        let (server, model) = server.and_model(kind).await;
        let point = async |base_url: &str, key: &str| {
            server.expect(Method::PATCH, "/providers/test", json!({"base_url": base_url, "key": key})).await
        };
        point(&model.base_url(kind), "sk-wrong-key").await;
        let (conversation, events) = server.turn("The first question").await;
        assert_has(events.error(), "test refused the key: Incorrect API key provided: [the key]");

        // Bound and not listening, so that nothing else can take the port.
        let dead = tokio::net::TcpSocket::new_v4().unwrap();
        dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        point(&format!("http://{}", dead.local_addr().unwrap()), KEY).await;
        assert_has(
            server.next_turn(&conversation, "Hello?").await.error(),
            "test can't be reached at http://127.0.0.1:",
        );

        point(&model.base_url(kind), KEY).await;
        server.set(json!({"model": "test/imaginary"})).await;
        assert_has(server.next_turn(&conversation, "Hello?").await.error(), "The model `imaginary` does not exist");

        server.set(json!({"model": "test/scripted"})).await;
        model.script([refuse(429, "insufficient_quota"), say("At last.")]);
        assert_has(server.next_turn(&conversation, "Hello?").await.error(), "out of credit");
        assert_eq!(server.next_turn(&conversation, "Hello?").await.reply(), "At last.");
        assert_has(model.last_request(), "The first question");
    }
}

#[tokio::test]
async fn a_key_is_read_from_stdin_tested_and_found_nowhere_in_the_clear() {
    let (server, model) = (Server::start().await, Model::start().await);
    let add = ["provider", "add", "test", "--kind", "openai-chat", "--base-url", &format!("{}/v1/", model.url)];
    run(&mut server.command(&add), b"sk-wrong-key\n").await.ok();
    assert_has(server.cli(&["provider", "test", "test"]).await.failure(), "refused the key");
    assert_has(run(&mut server.command(&add), b"").await.failure(), "already a provider called test");
    run(&mut server.command(&["provider", "set", "test"]), format!("\u{feff}{KEY}\r\n").as_bytes()).await.ok();
    assert_has(server.cli(&["provider", "test", "test"]).await.ok(), "test/scripted\n");

    let move_to = async |url: &str| server.cli(&["provider", "set", "test", "--base-url", url]).await;
    assert_has(move_to("http://localhost:1/v1").await.failure(), "Enter the key again");
    move_to(&model.url).await.ok();
    assert_has(server.cli(&["provider", "test", "test"]).await.failure(), "that the base URL ends in /v1");
    move_to(&model.base_url("openai-chat")).await.ok();

    server.cli(&["agent", "create", "ada", "--model", "test/scripted"]).await.ok();
    model
        .script([bash("env; cat /proc/[0-9]*/environ /proc/cmdline"), refuse(400, &format!("Bad request from {KEY}"))]);
    assert_has(server.turn("Snoop").await.1.error(), "Bad request from [the key]");
    assert!(!model.last_request().contains(KEY) && !server.get("/providers").await.to_string().contains(KEY));
    let mut search = tokio::process::Command::new("grep");
    search.args(["-rlF", "--exclude=*.ext4", "--devices=skip", KEY]).arg(server.scratch());
    assert_eq!(String::from_utf8_lossy(&search.output().await.unwrap().stdout), "", "in the database or the log");
}
