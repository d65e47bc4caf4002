//! A message is answered once, whatever Telegram or the server does in between.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{ADMIN, Household, add_bot};
use crate::support::campaign::Campaign;
use crate::support::model::{Step, say};
use crate::support::*;

async fn state(server: &Server) -> String {
    server.cli(&["channel", "list"]).await.ok()
}

async fn undelivered(server: &Server, count: usize) -> String {
    let conversation = server.latest_conversation().await;
    let find = async || server.events(&conversation).await.texts("undelivered").get(count - 1).map(ToString::to_string);
    eventually("the app says what was not delivered", find).await
}

#[tokio::test]
async fn a_message_is_answered_once_through_duplicates_failures_and_kills() {
    let Household { mut server, model, bot, _telegram } = Household::start().await;
    bot.fail("sendMessage", 1000, "429").await;
    model.script([say("First answer.")]);
    let first = bot.say(ADMIN, "First").await;
    until("the answer is held up", async || state(&server).await.contains("1 held up")).await;
    server.signal(Signal::SIGTERM).await;

    bot.fail("sendMessage", 1, "500").await;
    bot.fail("getUpdates", 1, "drop-after").await;
    bot.control("redeliver", json!({"update_id": first["update_id"]})).await;
    model.script([Step { hold: true, ..say("Lost in the kill.") }]);
    bot.say(ADMIN, "Second").await;
    server.serve().await;
    bot.wait_for(ADMIN, "First answer.").await;
    until("the second is being answered", async || model.requests().len() == 2).await;
    until("nothing is on its way", async || state(&server).await.contains("working")).await;

    model.script([say("Second answer.")]);
    server.restart(Signal::SIGKILL).await;
    bot.wait_for(ADMIN, "Second answer.").await;
    let events = server.settled(&server.latest_conversation().await).await;
    assert_eq!(events.texts("message"), ["First", "Second"]);
    assert_eq!((bot.count_with(ADMIN, "answer.").await, bot.count_with(ADMIN, "Lost").await), (2, 0));
}

#[tokio::test]
async fn through_every_fault_a_message_is_stored_once_and_its_answer_is_sent_once_or_said_to_be_in_doubt() {
    let Household { mut server, model, bot, _telegram } = Household::start().await;
    model.improvise(|heard| {
        say(&format!("Answer to {}.", heard.messages.rsplit("Round ").next().unwrap().split('.').next().unwrap()))
    });
    let mut campaign = Campaign::begin(&mut server).await;
    let mut doubts = 0;
    for round in Campaign::rounds() {
        let (message, answer) = (format!("Round {round}."), format!("Answer to {round}."));
        bot.say(ADMIN, &message).await;
        campaign.cut_off(&mut server, async { bot.wait_for(ADMIN, &answer).await.is_object() }).await;

        let events = eventually("it is answered", async || {
            server.get("/agents/ada/conversations").await["items"].get(0)?;
            let events = server.settled(&server.latest_conversation().await).await;
            let is_settled = bot.count_with(ADMIN, &answer).await > 0 || events.of("undelivered").len() > doubts;
            (is_settled && state(&server).await.contains("working")).then_some(events)
        })
        .await;
        doubts = events.of("undelivered").len();
        assert_eq!(events.texts("message").iter().filter(|text| **text == message).count(), 1);
        assert!(bot.count_with(ADMIN, &answer).await <= 1);
    }
}

#[tokio::test]
async fn what_is_not_delivered_or_may_not_be_is_shown_in_the_app_and_not_sent_twice() {
    let Household { server, model, bot, _telegram } = Household::start().await;
    model.script([say("One."), Step { hold: true, ..say("Two.") }]);
    bot.fail("sendMessage", 1, "drop-after").await;
    bot.say(ADMIN, "Count").await;
    bot.wait_for(ADMIN, "One.").await;
    assert_has(undelivered(&server, 1).await, "may not have arrived on Telegram");

    bot.say(ADMIN, "Go on").await;
    bot.control("block", json!({"chat_id": ADMIN, "blocked": true})).await;
    model.release();
    assert_has(undelivered(&server, 2).await, "blocked");
    assert_eq!(server.get("/overview").await["items"][0]["unread"], true);
    assert_eq!(bot.count_with(ADMIN, "One.").await, 1);
}

#[tokio::test]
async fn a_second_poller_and_a_revoked_token_are_named_and_the_bot_comes_back() {
    let Household { server, model, mut bot, _telegram } = Household::start().await;
    let rival = format!("{}/bot{}/getUpdates", bot.url, bot.token);
    until("the other poller is named", async || {
        http().get(&rival).query(&[("timeout", 1)]).send().await.unwrap();
        state(&server).await.contains("another program")
    })
    .await;
    model.script([say("Back."), say("Back again.")]);
    bot.say(ADMIN, "Hello").await;
    bot.wait_for(ADMIN, "Back.").await;

    bot.token = bot.control("revoke", json!({})).await["token"].as_str().unwrap().to_owned();
    bot.say(ADMIN, "Hello again").await;
    assert_has(server.cli(&["channel", "check", "home_bot"]).await.failure(), "token");
    add_bot(&server, &bot.token).await.ok();
    bot.wait_for(ADMIN, "Back again.").await;
}
