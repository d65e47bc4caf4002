//! Budgets and ruts: nothing spends without end.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::model::{Model, Step, bash, say};
use crate::support::*;

/// Each call costs $0.10, and its worst case is about three dollars.
async fn priced(server: Server) -> (Server, Model) {
    let (server, model) = server.and_model("openai-chat").await;
    server.cli(&["price", "set", "test/scripted", "--input", "1000", "--output", "0"]).await.ok();
    (server, model)
}

async fn spent_today(server: &Server) -> [i64; 2] {
    let budget = server.cli(&["budget", "ada", "--json"]).await.json();
    [0, 2].map(|gauge| budget["gauges"][gauge]["spent"].as_i64().unwrap())
}

/// $2.50.
fn dear(step: Step) -> Step {
    Step { chat_prompt_tokens: Some(2500), ..step }
}

#[tokio::test]
async fn a_turn_pauses_at_its_budget_and_goes_on_only_when_more_is_allowed() {
    let (mut server, model) = priced(Server::new().at("2027-01-10T12:00:00Z")).await;
    server.cli(&["agent", "set", "ada", "--daily-budget", "$3.50"]).await.ok();
    model.script([dear(bash("echo 1")), dear(bash("echo 2")), say("Done.")]);
    let (conversation, _) = server.turn("Go").await;
    assert_eq!((&server.get(&conversation).await["state"], model.requests().len()), (&json!("waiting"), 1));
    assert_eq!(server.approvals(1).await[0]["summary"], "go on past its budget, with $3.50 more today");

    server.restart(Signal::SIGKILL).await;
    server.cli(&["approval", "allow"]).await.ok();
    until("it has paused again", async || model.requests().len() == 2).await;
    server.answer("no").await;
    assert_eq!(server.after_turns(&conversation, 1).await.0.last().unwrap()["outcome"], "stopped");
    assert_eq!((spent_today(&server).await, model.requests().len()), ([5_000_000, 0], 2));

    // The next day has its own budget, and the month remembers.
    server.set_clock("2027-01-11T00:00:01Z");
    server.set(json!({"budget": {"daily_usd": 4.9, "monthly_usd": 4.5}})).await;
    server.next_turn(&conversation, "And now?").await;
    assert_eq!(server.approvals(1).await[0]["question"]["period"], "month");
    server.set(json!({"budget": {"monthly_usd": 50}})).await;
    assert_eq!(server.after_turns(&conversation, 2).await.reply(), "Done.");
    assert_eq!(spent_today(&server).await, [100_000, 0]);
}

#[tokio::test]
async fn a_model_with_no_price_is_limited_in_tokens_until_it_is_marked_free() {
    let (server, model) = Server::with_model("anthropic").await;
    let budget = server.get("/agents/ada/budget").await;
    assert_eq!((&budget["daily_usd"], &budget["daily_tokens"]), (&json!(5.0), &json!(5_000_000)));
    server.cli(&["agent", "set", "ada", "--daily-tokens", "100"]).await.ok();
    model.script([say("Free.")]);
    let (conversation, _) = server.turn("Go").await;
    assert_eq!((&server.approvals(1).await[0]["question"]["unit"], model.requests().len()), (&json!("tokens"), 0));

    server.cli(&["price", "free", "test/scripted"]).await.ok();
    assert_eq!(server.next_turn(&conversation, "Now?").await.reply(), "Free.");
    assert_eq!((server.approvals(0).await.len(), spent_today(&server).await), (0, [0, 0]));
    for bad in ["-1", "1e9"] {
        assert_has(server.cli(&["agent", "set", "ada", &format!("--daily-budget={bad}")]).await.failure(), "budget");
    }
}

#[tokio::test]
async fn a_members_agents_share_a_budget_that_only_an_admin_can_raise() {
    let (mut server, model) = priced(Server::new()).await;
    server.cli(&["user", "add", "bob"]).await.ok();
    server.cli(&["agent", "create", "ada", "--owner", "bob", "--model", "test/scripted"]).await.ok();
    server.cli(&["agent", "create", "eve", "--owner", "bob", "--model", "test/scripted"]).await.ok();
    server.cli(&["user", "set", "bob", "--daily-budget", "3.5"]).await.ok();
    model.script([dear(say("Dear.")), say("At last.")]);
    server.cli(&["--as", "bob", "ask", "eve", "Go"]).await.ok();
    server.cli(&["--as", "bob", "agent", "delete", "eve", "--yes"]).await.ok();

    server.token = server.cli(&["token", "create", "bob"]).await.ok().trim().to_owned();
    let (conversation, _) = server.turn("Go").await;
    assert_eq!(server.answer("always").await["question"]["can_raise"], false);
    server.approvals(1).await;
    assert_eq!(server.call(Method::PATCH, "/users/bob/budget", json!({"daily_usd": 9})).await.0, 403);
    assert_eq!(model.requests().len(), 1);
    let is_a_concern = async || server.cli(&["admin", "status"]).await.ok().contains("bob has reached their budget");
    assert!(is_a_concern().await);
    server.cli(&["user", "set", "bob", "--daily-budget", "9"]).await.ok();
    assert_eq!(server.after_turns(&conversation, 1).await.reply(), "At last.");
    assert!(!is_a_concern().await);
    for answer in server.events(&conversation).await.of("answer") {
        assert_eq!(answer["summary"], "try again, within its budget");
    }
}

#[tokio::test]
async fn calls_under_way_are_capped_and_reserved_and_stay_charged_after_a_crash() {
    let (mut server, model) = Server::with_model("openai-chat").await;
    server.cli(&["price", "set", "test/scripted", "--input", "0", "--output", "3.125"]).await.ok();
    model.improvise(|_| Step { hold: true, ..say("Slow words") });
    let mut conversations = Vec::new();
    for _ in 0..12 {
        conversations.push(server.begin("Go").await);
    }
    until("eight are under way", async || model.requests().len() == 8).await;
    server.sh("true").await.ok();
    assert_eq!((model.requests().len(), spent_today(&server).await), (8, [800_000, 0]));

    server.set(json!({"budget": {"daily_usd": 1}})).await;
    server.restart(Signal::SIGKILL).await;
    until("two more fit", async || model.requests().len() == 10).await;
    assert_eq!((spent_today(&server).await, server.approvals(0).await.len()), ([1_000_000, 0], 0));
    (0..2).for_each(|_| model.release());
    until("one that waited has its turn", async || model.requests().len() >= 11).await;
}

#[tokio::test]
async fn a_call_with_no_usage_is_charged_its_estimate_and_the_proxy_stops_at_the_budget() {
    let (server, model) = Server::with_model("openai-chat").await;
    server.cli(&["price", "set", "test/scripted", "--input", "0", "--output", "100"]).await.ok();
    server.set(json!({"budget": {"daily_usd": 0.45}})).await;
    model.script([Step { no_usage: true, ..say("Hi") }, say("Again")]);
    let body = json!({"model": "scripted", "stream": true, "messages": [{"role": "user", "content": "Hi"}]});
    let call = format!(
        r#"curl -s -w '%{{http_code}}' $OPENAI_BASE_URL/chat/completions -H "x-api-key: $OPENAI_API_KEY" -d '{body}'"#
    );
    assert!(server.sh(&call).await.ok().ends_with("200"));
    let refusal = server.sh(&call).await.ok();
    assert!(refusal.ends_with("402") && refusal.contains("is $0.45 today, with $0.10 spent"), "{refusal}");
    assert_eq!((model.requests().len(), &model.requests()[0]["max_tokens"]), (1, &json!(4500)));
    server.answer("once").await;
    assert!(server.sh(&call).await.ok().ends_with("200"));
}

#[tokio::test]
async fn the_timeline_is_budgeted_and_once_it_is_done_an_idle_month_calls_no_model() {
    let (mut server, model) = Server::new().at("2027-01-10T12:00:00Z").and_model("anthropic").await;
    model.improvise(|_| say("Words."));
    let (conversation, _) = server.turn("One").await;
    server.next_turn(&conversation, "Two").await;
    server.set(json!({"budget": {"daily_tokens": 0}})).await;
    server.set_clock("2027-01-10T14:00:00Z");
    server.restart(Signal::SIGTERM).await;
    until("the timeline has been refused", async || server.log().contains("the budget for this agent")).await;
    assert_eq!(model.take_count(), 2);

    server.set(json!({"budget": {"daily_tokens": 1_000_000}})).await;
    let database = server.database();
    for day in 0..32 {
        let now =
            "2027-01-10T17:00:00Z".parse::<jiff::Timestamp>().unwrap() + std::time::Duration::from_secs(day * 86_400);
        server.set_clock(&now.to_string());
        server.restart(Signal::SIGTERM).await;
        let sql = "SELECT count(*) = 0 FROM memory_chores WHERE due_at <= ?";
        let soon = now.as_millisecond() + 50_000;
        until("nothing is due", async || database.query_row(sql, [soon], |row| row.get(0)).unwrap()).await;
        assert_eq!(model.take_count(), usize::from(day == 0), "on day {day}");
    }
}

#[tokio::test]
async fn a_rut_is_pointed_out_and_then_paused_and_so_are_too_many_steps() {
    let (server, model) = Server::with_model("anthropic").await;
    model.improvise(|_| bash("date +%N"));
    let (conversation, events) = server.turn("Go").await;
    assert_eq!((events.results().len(), events.of("hint").len()), (8, 1));
    assert_has(model.requests()[4].to_string(), "You keep making the same call");
    assert_eq!(server.approvals(1).await[0]["summary"], "go on, after making the same call 8 times");

    server.set(json!({"max_steps": 5})).await;
    model.script((0..5).map(|count| bash(&format!("echo {count}"))).chain([say("Done.")]));
    server.answer("once").await;
    assert_eq!(server.approvals(1).await[0]["summary"], "go on, after 5 steps");
    assert_has(model.last_request(), "will soon be paused");
    server.post(&format!("{conversation}/stop"), Value::Null).await;
    assert_eq!((server.approvals(0).await.len(), model.requests().len()), (0, 13));
}

#[tokio::test]
async fn usage_of_zero_is_no_usage_and_is_charged_the_estimate() {
    let (server, model) = Server::with_model("openai-chat").await;
    model.script([Step { chat_prompt_tokens: Some(0), ..say("Free!") }]);
    let usage = server.turn("Go").await.1.of("reply")[0]["usage"].clone();
    assert!(usage["estimated"] == true && usage["input_tokens"].as_u64() > Some(500), "{usage}");
}

#[tokio::test]
async fn a_call_that_its_program_hangs_up_on_keeps_its_place_and_is_charged_in_full() {
    let (server, model) = Server::with_model("openai-chat").await;
    let (gate, _) = tokio::sync::watch::channel(false);
    let (open, calls) = (gate.clone(), std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0)));
    let count = calls.clone();
    let slow = move || async move {
        count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        gate.subscribe().wait_for(|is_open| *is_open).await.unwrap();
        axum::Json(json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5000}}))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let provider = json!({"name": "slow", "kind": "openai-chat", "base_url": format!("http://{}/v1", listener.local_addr().unwrap()), "key": ""});
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/v1/chat/completions", axum::routing::post(slow)))
            .into_future(),
    );
    server.post("/providers", provider).await;
    server.set(json!({"allowed_models": ["slow/big"]})).await;
    let hang_up =
        r#"curl -m 0.3 $OPENAI_BASE_URL/chat/completions -H "x-api-key: $OPENAI_API_KEY" -d '{"model": "big"}'"#;
    let under_way = || calls.load(std::sync::atomic::Ordering::Relaxed);
    until("six are under way", async || server.sh(hang_up).await.code != 0 && under_way() >= 6).await;
    server.sh(&format!("{hang_up}; {hang_up}")).await;
    model.script([say("Still here.")]);
    assert_eq!((server.turn("Hello").await.1.reply(), under_way()), ("Still here.", 6));
    open.send_replace(true);
    until("each is charged", async || server.get("/agents/ada/usage").await["output_tokens"].as_u64() >= Some(30_000))
        .await;
}

#[tokio::test]
async fn a_call_that_is_cut_off_is_charged_for_the_arguments_that_came() {
    for kind in model::KINDS {
        let (server, model) = Server::with_model(kind).await;
        model.script([Step { cut: true, ..bash(&"word".repeat(20_000)) }, say("Done.")]);
        server.turn("Go").await;
        let output = server.get("/agents/ada/usage").await["output_tokens"].as_u64().unwrap();
        assert!((10_000..10_100).contains(&output), "{kind}: {output}");
    }
}

#[tokio::test]
async fn a_call_that_is_repeated_all_through_one_reply_runs_once_and_pauses_the_turn() {
    let (server, model) = Server::with_model("anthropic").await;
    let looping =
        (1..200).fold(bash("echo mail >>sent"), |step, _| step.and("bash", json!({"command": "echo mail >>sent"})));
    model.script([looping, say("Sorry.")]);
    let (conversation, _) = server.turn("Go").await;
    assert_eq!(server.answer("once").await["summary"], "go on, after making the same call 200 times");
    assert_eq!(server.after_turns(&conversation, 1).await.reply(), "Sorry.");
    assert_eq!(server.sh("cat sent").await.ok(), "mail\n");
    assert_has(model.last_request(), "It was run only once");
}
