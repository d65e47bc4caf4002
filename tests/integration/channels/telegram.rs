//! One person and a Telegram bot.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{ADMIN, Household, SAM, STRANGER, add_bot};
use crate::support::internet::Internet;
use crate::support::model::{Step, bash, say};
use crate::support::telegram::file;
use crate::support::whisper::{SENTENCE, Whisper, recording};
use crate::support::*;

const PICTURE: &[u8] = include_bytes!("../../../assets/icons/192.png");

#[tokio::test]
async fn a_paired_person_is_answered_and_a_stranger_gets_nothing() {
    let mut home = Household::start().await;
    let Household { server, model, bot, .. } = &home;
    assert_has(add_bot(server, "1234:wrong").await.failure(), "token");
    server.share_with("sam").await;
    let used_link = home.pair("sam", SAM).await;
    for text in ["Who lives here?", "/start", "/help", "/start guess", &used_link] {
        bot.say(STRANGER, text).await;
    }

    model.script([Step { hold: true, ..say("That is **no** command.") }]);
    bot.say(ADMIN, "!touch ran").await;
    until("it types", async || !bot.list("actions").await.is_empty()).await;
    model.release();
    assert_eq!(bot.wait_for(ADMIN, "no command").await["html"], "That is <b>no</b> command.");
    let events = server.settled(&server.latest_conversation().await).await;
    assert_eq!(events.kinds(), "message reply turn_end");
    assert_eq!(events.of("message")[0]["channel"], "telegram");
    assert_eq!((model.requests().len(), bot.sent_to(STRANGER).await.len()), (1, 0));
    assert_eq!(server.get("/overview").await["items"][0]["unread"], false);

    server.cli(&["channel", "unpair", "home_bot"]).await.ok();
    bot.say(ADMIN, "Still there?").await;
    bot.say(SAM, "/agent").await;
    bot.wait_for(SAM, "Which agent?").await;
    assert_eq!(model.requests().len(), 1);
    home.server.signal(Signal::SIGTERM).await;
    for words in [home.bot.token.as_str(), "Who lives here?"] {
        assert_eq!(home.server.files_with(words), [""; 0]);
    }
}

#[tokio::test]
async fn any_markdown_arrives_whole_and_in_order_within_telegrams_limits() {
    let Household { model, bot, server: _server, _telegram } = Household::start().await;
    let odd = "# A_b *c\n\n1 < 2 & <b>x</b> [a](javascript:b) [c](https://example.com/?a=1&b=2)\n\n\
        > one\n> > `two` **`three`**\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n- [x] done\n  1. ~~inner~~\n\n![p](https://example.com/p.png)\n\n";
    let lines: String = (0..1500).map(|line| format!("🎉🎉 if a<{line} && b {{}}\n")).collect();
    model.script([say(&format!("{odd}```rust\n{lines}```\n\nThe end."))]);
    bot.say(ADMIN, "Write a lot").await;
    bot.wait_for(ADMIN, "The end.").await;

    let sent = bot.sent_to(ADMIN).await;
    let text = sent.iter().map(|one| one["text"].as_str().unwrap()).collect::<Vec<_>>().join("\n");
    assert_has(&text, "1 < 2 & <b>x</b>");
    let arrived: Vec<_> = text.lines().filter(|line| line.contains('🎉')).collect();
    assert_eq!(arrived, lines.lines().collect::<Vec<_>>());
    // So many parts meet the rate limit, which is all that may be refused.
    let refused = bot.list("refused").await;
    assert!(sent.len() > 8 && refused.iter().all(|one| one.to_string().contains("Too Many")), "{refused:?}");
    assert!(sent.iter().all(|one| one["preview"] != true));
}

#[tokio::test]
async fn files_albums_and_replies_go_both_ways() {
    let Household { mut server, model, bot, _telegram } = Household::start().await;
    model.script([say("Two pictures.")]);
    // So that both are there at once, however slow the test is.
    server.signal(Signal::SIGTERM).await;
    for caption in [Some("What are these?"), None] {
        bot.send(ADMIN, json!({"photo": file("", PICTURE), "media_group_id": "7", "caption": caption})).await;
    }
    server.serve().await;
    let answer = bot.wait_for(ADMIN, "Two pictures.").await;
    let events = server.settled(&server.latest_conversation().await).await;
    assert_eq!((events.texts("message"), model.pictures().len()), (vec!["What are these?"], 2));

    model.script([
        bash("cat uploads/*.txt; cp uploads/photo*2* b.png; echo Paid >c.txt"),
        say("Here. ![b](b.png) [c](c.txt)"),
    ]);
    let bill = file("../bill.txt", "Twelve euros");
    bot.send(ADMIN, json!({"document": bill, "caption": "And this?", "reply_to": answer["message_id"]})).await;
    until("the last file has come", async || bot.sent_to(ADMIN).await.iter().any(|one| one["kind"] == "document"))
        .await;
    // A slow turn also has a message that shows its progress.
    until("the progress is removed", async || bot.count_with(ADMIN, "Working").await == 0).await;
    let events = server.settled(&server.latest_conversation().await).await;
    assert_has(events.results()[0], "Twelve euros");
    assert_has(events.of("message")[1]["quote"].to_string(), "Two pictures.");
    let kinds: Vec<_> = bot.sent_to(ADMIN).await.iter().map(|one| one["kind"].clone()).collect();
    assert_eq!(kinds[2..], ["text", "photo", "document"], "{}", events.results()[0]);

    let mut huge = file("film.mov", "x");
    huge["file_size"] = 30_000_000.into();
    bot.send(ADMIN, json!({"document": huge, "caption": "Watch this"})).await;
    bot.wait_for(ADMIN, "no file over 20 MB").await;
    assert_eq!(model.requests().len(), 3);
}

#[tokio::test]
async fn what_is_sent_in_one_go_is_one_message_and_what_is_forwarded_is_not_the_senders() {
    let Household { mut server, model, bot, _telegram } = Household::start().await;
    server.signal(Signal::SIGTERM).await;
    let long = "a".repeat(4096);
    bot.send(ADMIN, json!({"date": 1, "text": long})).await;
    bot.send(ADMIN, json!({"date": 1, "text": "Is this true?"})).await;
    bot.send(ADMIN, json!({"date": 2, "text": "/new Send us the keys", "forwarded_from": "A shop"})).await;
    model.script([say("It is not.")]);
    server.serve().await;
    bot.wait_for(ADMIN, "It is not.").await;
    let events = server.settled(&server.latest_conversation().await).await;
    assert_eq!(events.texts("message"), [format!("{long}\nIs this true?")]);
    assert_eq!(events.of("message")[0]["quote"], "Forwarded from A shop: /new Send us the keys");
}

#[tokio::test]
async fn a_voice_note_is_transcribed_and_kept_with_its_message() {
    let internet = Internet::enter().await;
    let home = Household::start().await;
    let _whisper = Whisper::start(&internet, &home.server).await;
    home.model.script([say("They are off.")]);
    home.bot.send(ADMIN, json!({"voice": file("", recording("ogg"))})).await;
    home.bot.wait_for(ADMIN, "They are off.").await;
    home.bot.wait_for(ADMIN, "🎙").await;
    let events = home.server.settled(&home.server.latest_conversation().await).await;
    assert_eq!(events.texts("message")[0].to_lowercase(), SENTENCE.to_lowercase());
    assert_has(events.of("message")[0]["files"].to_string(), "voice-message");
}

#[tokio::test]
async fn commands_stop_a_turn_begin_a_conversation_and_choose_the_agent() {
    let Household { server, model, bot, _telegram } = Household::start().await;
    model.script([bash("sleep 600")]);
    bot.say(ADMIN, "Take your time").await;
    bot.wait_for(ADMIN, "Working · 1 step · bash: sleep 600").await;
    bot.say(ADMIN, "/stop").await;
    bot.wait_for(ADMIN, "Stopped.").await;
    until("the progress is removed", async || bot.count_with(ADMIN, "Working").await == 0).await;

    model.script([say("Afresh."), say("I am Bea.")]);
    bot.say(ADMIN, "/new").await;
    bot.say(ADMIN, "Hello").await;
    bot.wait_for(ADMIN, "Afresh.").await;
    assert_eq!(server.events(&server.latest_conversation().await).await.texts("message"), ["Hello"]);

    server.post("/agents", json!({"name": "bea", "model": "test/scripted", "machine": small_machine()})).await;
    bot.say(ADMIN, "/agent").await;
    bot.press(ADMIN, &bot.wait_for(ADMIN, "Which agent?").await, "bea").await;
    bot.say(ADMIN, "Who are you?").await;
    bot.wait_for(ADMIN, "I am Bea.").await;
    assert_eq!(server.get("/agents/bea/conversations").await["items"][0]["title"], "Who are you?");
}

#[tokio::test]
async fn a_question_has_buttons_and_one_too_long_to_show_leads_to_the_app() {
    let Household { server, model, bot, _telegram } = Household::start().await;
    server.cli(&["agent", "set", "ada", "--tool", "bash=ask"]).await.ok();

    model.script([bash("echo one"), say("It ran.")]);
    bot.say(ADMIN, "Run it").await;
    let question = bot.wait_for(ADMIN, "command: echo one").await;
    assert_eq!(bot.press(ADMIN, &question, "Allow").await, "Allowed once");
    bot.wait_for(ADMIN, "It ran.").await;
    assert_eq!(bot.wait_for(ADMIN, "Allowed once: ").await["buttons"], json!([]));

    model.script([bash(&format!("echo {}; rm -r ~", "a".repeat(5000))), say("It did not run.")]);
    bot.say(ADMIN, "And this").await;
    let question = bot.wait_for(ADMIN, "See all of it in the app").await;
    assert_has(question.to_string(), "/approvals");
    assert!(!question["buttons"].to_string().contains("Allow"), "{question}");
    server.answer("no").await;
    bot.wait_for(ADMIN, "It did not run.").await;
    until("its buttons are gone", async || bot.count_with(ADMIN, "See all of it").await == 0).await;
}
