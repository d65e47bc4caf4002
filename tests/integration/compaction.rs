//! Conversations that outgrow their model's window.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::model::{KINDS, SMALL_WINDOW, Step, bash, say};
use crate::support::*;

fn prose(bytes: usize) -> String {
    "Some long words. ".repeat(bytes / 17)
}

#[tokio::test]
async fn before_the_window_fills_the_agent_saves_and_sums_up_and_keeps_the_users_words() {
    for kind in KINDS {
        let (mut server, model) = Server::with_model(kind).await;
        server.set(json!({"context_window": 8192, "instructions": "Sign as Ada."})).await;
        model.script([
            bash("echo the-code-is-$((4000 + 711))"),
            say(&prose(20_000)),
            say("Agreed.").thinking("Signed"),
        ]);
        let (conversation, _) = server.turn("Tell me a story").await;
        server.set(json!({"context_window": 100_000})).await;
        server.next_turn(&conversation, "Never use the word 'nice'").await;

        server.set(json!({"context_window": 8192})).await;
        model.script([
            bash("echo 'Likes stories' >/memory/profile.md").thinking("Save"),
            Step { hold: true, ..say("Lost") },
        ]);
        server.send(&conversation, "What is the code?").await;
        until("it is summing up", async || model.requests().len() == 5).await;
        assert!(!model.last_request().contains("What is the code?"), "{kind}");
        model.script([say("I told a story."), bash("tools history search the-code-is"), say("4711.")]);
        server.restart(Signal::SIGKILL).await;

        let events = server.settled(&conversation).await;
        assert_eq!((events.reply(), &events.of("compacted")[0]["summary"]), ("4711.", &json!("I told a story.")));
        assert_has(events.results()[2], "the-code-is-4711");
        let database = server.database();
        let id = conversation.rsplit('/').next().unwrap().parse().unwrap();
        let compacted = events.of("compacted")[0]["seq"].as_u64().unwrap() as u32;
        let quotes_the_profile = |seq| {
            let beginning = ::conversation::prompt::at(&database, &id, seq).unwrap().unwrap();
            assert_has(&beginning.preamble.system, "Sign as Ada.");
            beginning.preamble.system.contains("Likes stories")
        };
        assert_eq!([2, compacted - 1, compacted].map(quotes_the_profile), [false, false, true], "each prompt is kept");
        let request = model.requests()[6].to_string();
        for kept in [
            "Sign as Ada.",
            "Likes stories",
            "Never use the word 'nice'",
            "I told a story.",
            "Agreed.",
            "What is the code?",
        ] {
            assert_has(&request, kept);
        }
        let request = model.requests()[6]["messages"].to_string() + &model.requests()[6]["input"].to_string();
        assert!(request.matches("long words").count() < 100 && !request.contains("Signed"), "{kind}: {request}");
    }
}

#[tokio::test]
async fn one_long_task_in_a_small_window_is_compacted_again_and_again_and_stays_word_for_word() {
    let (server, model) = Server::with_model("anthropic").await;
    server.set(json!({"model": "test/small"})).await;
    let mut steps = 0;
    model.improvise(move |heard| {
        assert_has(&heard.whole, "Count the  sheep, EXACTLY so.");
        steps += u32::from(!heard.asks_for_a_summary());
        match steps {
            _ if heard.asks_for_a_summary() => say("Counting."),
            ..25 => bash(&format!("seq {steps}000 {steps}200")).thinking("On"),
            _ => say("Done."),
        }
    });
    let (_, events) = server.turn("Count the  sheep, EXACTLY so.").await;
    assert_eq!(
        (events.reply(), events.results().len(), &events.0.last().unwrap()["settles"]),
        ("Done.", 24, &json!([1]))
    );
    assert!(events.of("compacted").len() > 2, "{}", events.kinds());
    let refused = model.requests().iter().filter(|request| request.to_string().len() > SMALL_WINDOW).count();
    assert!(refused <= 2, "the window is learnt, but {refused} requests were too long");
}

#[tokio::test]
async fn what_no_summary_can_help_is_trimmed_or_refused_and_the_conversation_goes_on() {
    for kind in KINDS {
        let (server, model) = Server::with_model(kind).await;
        server.set(json!({"model": "test/small"})).await;
        model.script([bash("seq 100000").thinking("Big"), say("That was long.").thinking("Phew")]);
        let (conversation, events) = server.turn("The word is apple. Print a lot").await;
        assert_eq!(events.kinds(), "message reply tool_call tool_result trim reply turn_end");

        model.script([say("A summary.")]);
        let too_long = "x".repeat(SMALL_WINDOW);
        assert_has(
            server.next_turn(&conversation, &too_long).await.error(),
            "does not fit in the model's context window",
        );
        model.script([say("Fine.")]);
        assert_eq!(server.next_turn(&conversation, "Never mind").await.reply(), "Fine.");
        assert_has(model.last_request(), "The word is apple");
    }
}

#[tokio::test]
async fn a_server_that_silently_drops_part_of_the_prompt_is_noticed_and_then_given_less() {
    let (server, model) = Server::with_model("openai-chat").await;
    model.script([
        say(&prose(40_000)),
        Step { chat_prompt_tokens: Some(4096), ..say("Huh?") },
        say("A story."),
        say("Clear."),
    ]);
    let (conversation, _) = server.turn("Tell me a story").await;
    let events = server.next_turn(&conversation, "And then?").await;
    assert_has(events.texts("notice")[0], "test read only 4096 of about");
    assert_has(events.texts("notice")[0], "OLLAMA_CONTEXT_LENGTH");
    assert_eq!(server.next_turn(&conversation, "Again").await.reply(), "Clear.");
    assert!(model.last_request().len() < 4 * 4096);
}

#[tokio::test]
async fn a_turn_never_reads_the_events_that_were_summed_up() {
    let (server, model) = Server::with_model("anthropic").await;
    model.improvise(|heard| say(if heard.asks_for_a_summary() { "Small talk." } else { "Yes." }));
    let conversation = server.begin("Hello").await;
    for _ in 0..602 {
        server.send(&conversation, "Hi").await;
    }
    server.settled(&conversation).await;
    server.next_turn(&conversation, "Hi").await;
    assert_eq!(server.next_turn(&conversation, "Hi").await.of("compacted").len(), 1);

    let database = server.database();
    database
        .execute_batch("DROP TRIGGER events_are_append_only; UPDATE events SET body = '{}' WHERE seq < 600")
        .unwrap();
    let id = conversation.rsplit('/').next().unwrap();
    assert_eq!(server.cli(&["ask", "ada", "Still there?", "--conversation", id]).await.ok(), "Yes.\n");
}

#[tokio::test]
async fn a_task_that_is_tried_again_and_a_rut_both_outlast_compactions_that_bring_no_summary() {
    let (server, model) = Server::with_model("anthropic").await;
    server.set(json!({"context_window": 8192})).await;
    model.script([crate::support::model::refuse(400, "No")]);
    let (conversation, _) = server.turn(&format!("{} Deploy to OKAPI-9.", prose(2600))).await;
    let mut saves = 0;
    model.improvise(move |heard| {
        assert_has(&heard.whole, "OKAPI-9");
        saves += 1;
        match heard.whole.contains("Your context is about to be cleared") {
            true => Step { text: "One more note.".to_owned(), ..bash(&format!("echo {saves}")) },
            false => bash("seq 3000"),
        }
    });
    server.post(&format!("{conversation}/retry"), json!({})).await;
    let events = server.settled(&conversation).await;
    assert_has(events.of("compacted")[0]["summary"].as_str().unwrap(), "seq 3000");
    assert_eq!(server.approvals(1).await[0]["summary"], "go on, after making the same call 8 times");
}

#[tokio::test]
async fn a_long_run_of_commands_is_cleared_and_what_was_said_before_it_is_kept() {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([say("The fern needs water."), say("Still thirsty.")]);
    let (conversation, _) = server.turn("Mind my plants").await;
    for _ in 0..201 {
        server.send(&conversation, "!true").await;
    }
    until("it has been cleared", async || !server.settled(&conversation).await.of("compacted").is_empty()).await;
    assert_eq!(server.next_turn(&conversation, "Well?").await.reply(), "Still thirsty.");
    assert!(model.last_request().contains("Mind my plants") && model.last_request().contains("The fern needs water."));
}
