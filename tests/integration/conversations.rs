//! Keeping conversations, and what the user is told of them.

use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::model::{Step, bash, refuse, say};
use crate::support::*;

#[tokio::test]
async fn a_message_with_a_key_is_stored_once_however_often_it_is_sent() {
    let (mut server, model) = Server::with_model("anthropic").await;
    model.script([say("One."), say("Two.")]);
    let first = json!({"text": "First", "key": "a"});
    let copies =
        futures_util::future::join_all([(); 8].map(|()| server.post("/agents/ada/conversations", first.clone()))).await;
    assert!(copies.iter().all(|copy| *copy == copies[0]));
    let conversation = format!("/conversations/{}", copies[0]["conversation"].as_str().unwrap());
    server.settled(&conversation).await;
    let (path, second) = (format!("{conversation}/messages"), json!({"text": "Second", "key": "b"}));
    let sent = server.post(&path, second.clone()).await;
    let events = server.settled(&conversation).await;

    server.restart(Signal::SIGKILL).await;
    assert_eq!(
        (server.post(&path, second).await, server.post("/agents/ada/conversations", first).await),
        (sent, copies[0].clone())
    );
    assert_eq!(server.settled(&conversation).await, events);
    assert_eq!(events.kinds(), "message reply turn_end message reply turn_end");
}

#[tokio::test]
async fn conversations_are_found_renamed_archived_and_deleted() {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([say("The **boiler** is serviced in October."), say("晴れです。"), say("Again.")]);
    let ((heating, _), (weather, _)) = (server.turn("Heating?").await, server.turn("明日の天気").await);
    let found = async |query| {
        let all = server.cli(&["conversation", "search", query, "--json"]).await.json();
        all.as_array()
            .unwrap()
            .iter()
            .map(|one| format!("/conversations/{}", one["id"].as_str().unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [found("servicing boilers").await, found("天気").await, found("\"*(%").await],
        [vec![heating.clone()], vec![weather.clone()], vec![]]
    );

    assert_eq!(found("Octo").await, [&heating[..]]);
    server.cli(&["conversation", "rename", id_of(&heating), " Café\nplans "]).await.ok();
    assert_eq!(found("cafe pl").await, [&heating[..]]);
    assert_has(server.get("/agents/ada/memory/search?q=boiler").await.to_string(), "Café plans");
    assert_has(server.cli(&["conversation", "rename", id_of(&heating), " "]).await.failure(), "can't be empty");

    let listed = async |archived| {
        server.get(&format!("/agents/ada/conversations?archived={archived}")).await["items"].as_array().unwrap().len()
    };
    server.cli(&["conversation", "archive", id_of(&weather)]).await.ok();
    assert_eq!((listed(true).await, listed(false).await), (1, 1));
    server.next_turn(&weather, "Once more").await;
    assert_eq!((listed(true).await, listed(false).await), (0, 2));

    model.script([bash("sleep 1000")]);
    server.send(&heating, "Wait").await;
    until("it sleeps", async || server.sh("pgrep sleep").await.code == 0).await;
    let stream = server.api(Method::GET, &format!("{heating}/stream")).send().await.unwrap();
    server.cli(&["conversation", "delete", id_of(&heating)]).await.ok();
    stream.text().await.unwrap();
    assert_eq!(server.call(Method::GET, &heating, Value::Null).await.0, 404);
    assert_eq!((found("boiler").await.len(), server.sh("pgrep sleep").await.code), (0, 1));
    assert!(!server.search("boiler").await.concat().contains("/conversations/"));
}

#[tokio::test]
async fn one_search_covers_a_users_agents_outlives_a_ruined_index_and_keeps_nothing_of_a_deleted_agent() {
    let (server, model) = Server::with_model("anthropic").await;
    server.post("/agents", json!({"name": "bo", "model": "test/scripted"})).await;
    server.cli(&["user", "add", "kim"]).await.ok();
    server.cli(&["agent", "create", "cy", "--owner", "kim"]).await.ok();
    server.cli(&["--as", "kim", "ask", "cy", "!echo"]).await.ok();
    model.script([say(&format!("A ferry, and {}on it.", "a quokka ".repeat(1500))), say("Ferry, ferry.")]);
    server.cli(&["ask", "bo", "One"]).await.ok();
    server.turn("Two").await;
    let found = async |user| {
        let all = server.cli(&["--as", user, "conversation", "search", "ferry", "--json"]).await.json();
        all.as_array().unwrap().iter().map(|one| one["agent"].clone()).collect::<Value>()
    };
    assert_eq!([found("admin").await, found("kim").await], [json!(["ada", "bo"]), json!([])]);

    let indexes = || server.files_with("quokka").into_iter().filter(|file| file.contains("/conversations-"));
    let index = eventually("it has been closed", async || {
        indexes().find(|file| file.ends_with(".db") && !std::fs::exists(format!("{file}-wal")).unwrap())
    });
    let index = index.await;
    std::fs::write(index, "ruined").unwrap();
    assert_eq!(found("admin").await, json!(["ada", "bo"]));

    server.cli(&["agent", "delete", "bo", "--yes"]).await.ok();
    assert_eq!((server.files_with("quokka"), found("admin").await), (vec![], json!(["ada"])));
}

#[tokio::test]
async fn a_page_is_sent_only_the_agents_that_have_changed() {
    let server = Server::with_agent().await;
    let stream = server.anonymous(Method::GET, "/stream?roster=true").header("cookie", server.sign_in("admin").await);
    let mut messages = stream.send().await.unwrap().bytes_stream().eventsource();
    let mut next = async || loop {
        let message: Value = serde_json::from_str(&messages.next().await.unwrap().unwrap().data).unwrap();
        if message["kind"] == "roster" {
            break message["parts"].to_string();
        }
    };
    assert_has(next().await, "ada");
    server.post("/agents", json!({"name": "bo"})).await;
    assert_has(next().await, "/agents/bo");
    server.post("/agents", json!({"name": "cy"})).await;
    let change = next().await;
    assert!(change.contains("/agents/cy") && !change.contains("/agents/ada"), "{change}");
}

#[tokio::test]
async fn an_export_is_markdown_in_which_no_text_becomes_markup() {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([bash("printf '```\\n# not a heading'"), say("It is **done**.")]);
    let (conversation, _) = server.turn("# Is <b>2*3*4</b> big?").await;
    let markdown = server.cli(&["conversation", "export", id_of(&conversation)]).await.ok();
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, pulldown_cmark::Parser::new(&markdown));
    for part in [
        "<p># Is &lt;b&gt;2*3*4&lt;/b&gt; big?</p>",
        "<code>```\n# not a heading\n</code>",
        "<strong>done</strong>",
        "<h2>ada, ",
    ] {
        assert_has(&html, part);
    }
    assert_eq!((html.matches("<h1>").count(), html.matches("<h2>").count()), (1, 2));
}

#[tokio::test]
async fn the_overview_follows_an_agent_from_working_to_unread_to_asleep() {
    let (server, model) = Server::with_model("anthropic").await;
    let glance = async || {
        let one = server.get("/overview").await["items"][0].clone();
        json!([one["standing"], one["unread"], one["conversation"]["last_line"]])
    };
    assert_eq!(glance().await, json!(["asleep", false, null]));
    server.set(json!({"tools": {"bash": "ask"}})).await;
    model.script([
        Step { hold: true, ..say("First I look.").and("bash", json!({"command": "ls"})) },
        say("All *clear*."),
    ]);
    let conversation = server.begin("Check").await;
    assert_eq!(glance().await, json!(["working", false, "You: Check"]));
    model.release();
    server.settled(&conversation).await;
    assert_eq!(glance().await[0], "needs_you");
    server.answer("once").await;
    server.settled(&conversation).await;
    assert_eq!(glance().await, json!(["awake", true, "All clear."]));

    server.api(Method::POST, &format!("{conversation}/read?through=2")).send().await.unwrap();
    assert_eq!(glance().await[1], true);
    server.api(Method::POST, &format!("{conversation}/read")).send().await.unwrap();
    server.post("/agents/ada/machine/stop", Value::Null).await;
    assert_eq!(glance().await, json!(["asleep", false, "All clear."]));
}

#[tokio::test]
async fn a_turn_is_tried_again_once_and_has_its_cost_at_the_price_of_the_time() {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([
        say("Unpriced."),
        refuse(400, "No."),
        Step { hold: true, ..bash("true") },
        Step { hold: true, ..say("Priced.") },
    ]);
    let (conversation, _) = server.turn("One").await;
    server.cli(&["price", "set", "test/scripted", "--input", "3", "--output", "15", "--cache-read", "0.3"]).await.ok();
    assert_has(
        server.cli(&["price", "set", "test/scripted", "--input=-1", "--output", "1"]).await.failure(),
        "from 0 to",
    );
    assert_has(server.next_turn(&conversation, "Two").await.error(), "No.");
    for _ in 0..2 {
        server.cli(&["conversation", "retry", id_of(&conversation)]).await.ok();
    }
    (0..2).for_each(|_| model.release());
    let events = server.settled(&conversation).await;
    assert_eq!((events.reply(), events.of("resume").len()), ("Priced.", 1));
    let tallies: Vec<_> =
        events.of("turn_end").iter().map(|end| json!([end["tally"]["tokens"], end["tally"]["cost"]])).collect();
    assert_eq!(tallies, [json!([110, null]), json!([0, 0]), json!([220, 2 * (40 * 3 + 18 + 10 * 15)])]);
}
