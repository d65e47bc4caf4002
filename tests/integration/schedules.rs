//! Schedules, on a clock that the tests move.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::internet::Internet;
use crate::support::model::{Step, bash, refuse, say};
use crate::support::*;

/// Returns its path.
async fn add(server: &Server, arguments: &[&str]) -> String {
    let added = server.cli(&[&["schedule", "add", "ada", "--json"], arguments].concat()).await.json();
    format!("/schedules/{}", added["id"].as_str().unwrap())
}

/// The kernel would wake the scheduler itself when its real clock was set.
async fn move_to(server: &Server, schedule: &str, time: &str) {
    server.set_clock(time);
    server.expect(Method::PATCH, schedule, json!({})).await;
}

async fn results(server: &Server, schedule: &str) -> String {
    eventually("it has run", async || {
        Some(format!("/conversations/{}", server.get(schedule).await["conversation"].as_str()?))
    })
    .await
}

#[tokio::test]
async fn next_runs_are_printed_without_a_server_and_bad_timings_are_explained() {
    let server = Server::new();
    let next = async |cron: &str, zone: &str| {
        server
            .cli(&["schedule", "next", "--cron", cron, "--tz", zone, "--after", "2027-03-13T12:00:00Z", "--count", "2"])
            .await
    };
    assert_eq!(
        next("30 2 * * *", "America/New_York").await.ok(),
        "2027-03-14T03:00:00-04:00\n2027-03-15T02:30:00-04:00\n"
    );
    for (cron, zone, why) in [
        ("* * * * * *", "UTC", "five fields"),
        ("61 * * * *", "UTC", "no cron"),
        ("0 0 30 2 *", "UTC", "never run"),
        ("@daily", "Mars/Base", "no time zone"),
    ] {
        assert_has(next(cron, zone).await.failure(), why);
    }
}

#[tokio::test]
async fn runs_go_to_one_conversation_stay_silent_with_nothing_to_report_and_are_made_up_once() {
    let (mut server, model) = Server::new().at("2027-01-11T05:00:00Z").and_model("anthropic").await;
    server.cli(&["user", "set", "--time-zone", "Europe/Berlin"]).await.ok();
    let schedule = add(&server, &["--cron", "0 7 * * 1-5", "Check the weather"]).await;
    let made = server.get(&schedule).await;
    assert_eq!((&made["words"], &made["next_at"]), (&json!("Every weekday at 07:00"), &json!("2027-01-11T06:00:00Z")));

    model.script([
        Step { text: "Looking.".into(), ..bash("true") },
        say("Nothing to report."),
        say("Take an umbrella."),
    ]);
    move_to(&server, &schedule, "2027-01-11T05:59:58Z").await;
    let conversation = results(&server, &schedule).await;
    let events = server.after_turns(&conversation, 1).await;
    assert_eq!((&events.0[0]["by"]["late"], &events.0.last().unwrap()["quiet"]), (&json!(false), &json!(true)));
    assert_eq!(server.get(&conversation).await["unread"], false);
    assert_has(model.last_request(), "Scheduled run, Mon 11 Jan 2027 at 07:00");

    server.signal(Signal::SIGKILL).await;
    server.set_clock("2027-01-15T09:00:00Z");
    server.serve().await;
    let events = server.after_turns(&conversation, 2).await;
    assert_eq!((events.reply(), &events.of("woken")[1]["by"]["late"]), ("Take an umbrella.", &json!(true)));
    let seen = server.get(&conversation).await;
    assert_eq!((&seen["unread"], &seen["last_line"]), (&json!(true), &json!("Take an umbrella.")));
    assert_eq!(
        (&server.get(&schedule).await["next_at"], events.of("woken").len()),
        (&json!("2027-01-18T06:00:00Z"), 2)
    );
}

#[tokio::test]
async fn runs_never_overlap_and_one_that_waits_for_the_user_gives_way_to_the_next() {
    let (server, model) = Server::new().at("2027-01-11T05:00:00Z").and_model("anthropic").await;
    server.set(json!({"tools": {"bash": "ask"}})).await;
    let schedule = add(&server, &["--every", "10m", "Look"]).await;
    model.script([Step { hold: true, ..say("Slow words") }, bash("touch ran"), say("Third.")]);
    move_to(&server, &schedule, "2027-01-11T05:10:30Z").await;
    let conversation = results(&server, &schedule).await;
    move_to(&server, &schedule, "2027-01-11T05:45:00Z").await;
    assert_eq!(server.call(Method::POST, &format!("{schedule}/run"), Value::Null).await.0, 409);
    model.release();
    server.approvals(1).await;
    assert_eq!(server.settled(&conversation).await.kinds(), "woken reply turn_end woken reply tool_call question");

    move_to(&server, &schedule, "2027-01-11T05:50:30Z").await;
    let events = server.after_turns(&conversation, 3).await;
    assert_eq!((events.reply(), &events.of("turn_end")[1]["outcome"]), ("Third.", &json!("stopped")));
    assert_has(events.texts("notice")[0], "still waiting when the next run was due");
    assert_eq!((server.approvals(0).await.len(), server.sh("test -e ran").await.code), (0, 1));
}

#[tokio::test]
async fn repeated_failure_pauses_a_schedule_and_tells_the_user() {
    let (server, model) = Server::new().at("2027-01-11T05:00:10Z").and_model("anthropic").await;
    let (schedule, command) =
        (add(&server, &["--cron", "* * * * *", "Look"]).await, add(&server, &["--in", "30s", "!echo hi"]).await);
    model.improvise(|_| refuse(402, "Pay up"));
    for run in 1..=3 {
        move_to(&server, &schedule, &format!("2027-01-11T05:0{run}:01Z")).await;
        server.after_turns(&results(&server, &schedule).await, run).await;
    }
    let paused =
        eventually("it is paused", async || Some(server.get(&schedule).await).filter(|one| one["next_at"].is_null()))
            .await;
    assert_has(
        paused["paused"].as_str().unwrap(),
        "None of its last 3 runs ended well, and the last failed: the account at test is out of credit",
    );
    assert_has(server.events(&results(&server, &schedule).await).await.texts("notified")[0], "now paused");
    let resumed = server.cli(&["schedule", "resume", &schedule["/schedules/".len()..], "--json"]).await.json();
    assert_eq!((&resumed["failures"], &resumed["next_at"]), (&json!(0), &json!("2027-01-11T05:04:00Z")));

    assert_eq!(server.after_turns(&results(&server, &command).await, 1).await.results(), ["hi\n"]);
    assert_eq!(server.get(&command).await["next_at"], Value::Null);
}

#[tokio::test]
async fn an_unattended_run_goes_on_without_a_host_and_a_run_by_hand_waits_to_be_allowed_it() {
    let (_internet, server, model) = Internet::with_agent("ask", &[("INGLE_APPROVAL_WAIT", "1h")]).await;
    let fetch =
        |host| [bash(&format!("curl -so /dev/null -w '%{{http_code}}' http://{host}/")), say("Nothing to report.")];
    model.script(fetch("a.example.com"));
    let schedule = add(&server, &["--in", "1s", "Look"]).await;
    let conversation = results(&server, &schedule).await;
    let events = server.after_turns(&conversation, 1).await;
    assert_has(events.results()[0], "403");
    assert_has(events.texts("went_without")[0], "connect to a.example.com");
    assert_eq!(
        (&events.0.last().unwrap()["quiet"], &server.answer("no").await["routine"]),
        (&json!(false), &json!(true))
    );

    model.script([fetch("b.example.com"), fetch("b.example.com")].concat());
    server.post(&format!("{schedule}/run"), Value::Null).await;
    server.answer("always").await;
    assert_eq!(server.after_turns(&conversation, 2).await.results()[1], "200");
    server.expect(Method::PATCH, &schedule, json!({"in": "1s"})).await;
    assert_eq!(server.after_turns(&conversation, 3).await.0.last().unwrap()["quiet"], true);
}

#[tokio::test]
async fn an_agent_schedules_only_what_the_user_confirms_and_a_run_can_schedule_nothing() {
    let (server, model) = Server::with_model("anthropic").await;
    let ask = |timing| [bash(&format!("tools schedule add {timing} Water the plants")), say("So.")];
    model.script([ask("--cron nonsense"), ask("--every 1h")].concat());
    assert_has(server.turn("Go").await.1.results()[0], "no cron expression");
    let refused = server.begin("Go").await;
    assert_has(server.answer("no").await["question"]["arguments"].as_str().unwrap(), "Every hour");
    server.settled(&refused).await;
    assert_eq!(server.get("/schedules").await["items"], json!([]));

    // The run can ask the model before this turn has ended, so only the turn's first step is in the script.
    model.script([bash("tools schedule add --in 1s Water the plants")]);
    model.improvise(move |heard| ask("--every 1m")[usize::from(heard.has_results)].clone());
    let conversation = server.begin("Go").await;
    server.answer("always").await;
    assert_has(server.settled(&conversation).await.results()[0], "Water the plants");
    let id = server.get("/schedules").await["items"][0]["id"].as_str().unwrap().to_owned();
    let run = server.after_turns(&results(&server, &format!("/schedules/{id}")).await, 1).await;
    assert_has(run.results()[0], "schedules change only when the user asks");
    assert_has(server.sh(&format!("tools schedule remove {id} && tools schedule list")).await.ok(), "There are none");
}

#[tokio::test]
async fn a_yes_that_comes_late_adds_the_schedule_without_the_model_asking_again() {
    let mut server = Server::new().at("2027-03-01T08:00:00Z");
    server.variables.push(("INGLE_APPROVAL_WAIT", "1s".to_owned()));
    let model = server.serve_with_model("anthropic").await;
    let ask = |timing| [bash(&format!("tools schedule add {timing} Water the plants")), say("Asked."), say("So.")];
    model.script([ask("--at '2027-03-01 09:00'"), ask("--in 1s")].concat());
    let told = async |conversation| server.after_turns(conversation, 2).await.texts("resume").concat();

    let (too_late, events) = server.turn("Go").await;
    assert_has(events.results()[0], "has not answered yet");
    server.set_clock("2027-03-01T10:00:00Z");
    let asked = server.approvals(1).await.remove(0);
    assert_has(asked["summary"].as_str().unwrap(), "add a schedule, once, Mon 1 Mar 2027 at 09:00 (");
    let refused = server.cli(&["approval", "allow", asked["id"].as_str().unwrap()]).await.failure();
    assert_has(refused, "nothing was scheduled: that time has passed");
    assert_has(told(&too_late).await, "nothing was scheduled: that time has passed");
    let events = server.events(&too_late).await;
    assert_eq!(events.of("answer")[0]["answer"], "withdrawn");
    assert_has(events.texts("notice").concat(), "Nothing was scheduled: that time has passed");

    let (in_time, _) = server.turn("Go").await;
    model.improvise(|_| say("So."));
    server.answer("once").await;
    assert_has(told(&in_time).await, "the schedule has been added");
    let schedules = server.get("/schedules").await["items"].clone();
    assert_eq!(schedules.as_array().unwrap().len(), 1);
    let run = results(&server, &format!("/schedules/{}", schedules[0]["id"].as_str().unwrap())).await;
    assert_eq!(server.after_turns(&run, 1).await.reply(), "So.");
    assert_has(server.sh("tools schedule add --in 1s Water the plants").await.failure(), "has not answered yet");
}

#[tokio::test]
async fn always_adds_no_schedule_that_the_user_has_passed_over() {
    let mut server = Server::new();
    server.variables.push(("INGLE_APPROVAL_WAIT", "1s".to_owned()));
    let _model = server.serve_with_model("anthropic").await;
    for hour in [7, 8] {
        server.turn(&format!("!tools schedule add --cron '0 {hour} * * *' Weather")).await;
    }
    let asked = server.approvals(2).await;
    server.post(&format!("/approvals/{}/answer", asked[1]["id"].as_str().unwrap()), json!({"answer": "always"})).await;
    server.cli(&["agent", "set", "ada", "--tool", "schedule_add=allow"]).await.ok();
    let schedules = server.get("/schedules").await["items"].clone();
    assert_eq!((schedules.as_array().unwrap().len(), &schedules[0]["words"]), (1, &json!("Every day at 08:00")));
    assert_eq!(server.approvals(1).await[0]["id"], asked[0]["id"]);
}

#[tokio::test]
async fn a_yes_that_is_being_stored_as_the_command_gives_up_adds_the_schedule_once() {
    let mut server = Server::new();
    server.variables.push(("INGLE_APPROVAL_WAIT", "1s".to_owned()));
    let model = server.serve_with_model("anthropic").await;
    model.script([bash("tools schedule add --every 1h Water the plants")]);
    model.improvise(|_| say("So."));
    let conversation = server.begin("Go").await;
    server.approvals(1).await;

    // A disk that stalls for longer than the command waits.
    let database = server.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    tokio::join!(server.answer("once"), async {
        tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
        drop(database);
    });
    server.after_turns(&conversation, 1).await;
    assert_eq!(server.get("/schedules").await["items"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_run_waits_for_the_last_ones_background_command_and_for_the_users_own_turn() {
    let (server, model) = Server::with_model("anthropic").await;
    let schedule = add(&server, &["--every", "1h", "Look"]).await;
    let run = async || server.call(Method::POST, &format!("{schedule}/run"), Value::Null).await.0;
    let job = json!({"command": "until test -e go; do sleep 0.1; done", "background": true});
    model.script([model::call("bash", job), say("Started."), say(""), bash("true")]);
    assert_eq!(run().await, 200);
    let conversation = results(&server, &schedule).await;
    server.after_turns(&conversation, 1).await;
    assert_eq!(run().await, 409);
    server.sh("touch go").await.ok();
    assert_eq!(server.after_turns(&conversation, 2).await.0.last().unwrap()["quiet"], true);

    server.set(json!({"tools": {"bash": "ask"}})).await;
    server.next_turn(&conversation, "One more thing").await;
    assert_eq!((run().await.as_u16(), server.approvals(1).await.len()), (409, 1));
}

#[tokio::test]
async fn a_run_can_neither_vanish_without_a_word_nor_remove_a_schedule() {
    let (server, model) = Server::with_model("anthropic").await;
    let other = add(&server, &["--every", "1d", "Look"]).await;
    model.script([say(""), bash(&format!("tools schedule remove {}", &other["/schedules/".len()..])), say("So.")]);
    let run = async || {
        server.after_turns(&results(&server, &add(&server, &["--in", "1s", "Remind me"]).await).await, 1).await
    };
    assert_eq!(run().await.error(), "the model answered with nothing");
    assert_has(run().await.results()[0], "schedules change only when the user asks");
    server.get(&other).await;
}

#[tokio::test]
async fn a_schedule_that_meets_its_budget_says_so_and_goes_on_with_the_new_day() {
    let (server, model) = Server::new().at("2027-01-11T05:00:10Z").and_model("anthropic").await;
    server.cli(&["price", "set", "test/scripted", "--input", "0", "--output", "1000"]).await.ok();
    server.set(json!({"budget": {"daily_usd": 4.1}})).await;
    model.improvise(|_| say("Done."));
    server.turn("Spend a cent").await;
    let schedule = add(&server, &["--cron", "0 * * * *", "Look"]).await;
    for hour in 6..18 {
        move_to(&server, &schedule, &format!("2027-01-11T{hour:02}:00:01Z")).await;
        let next = format!("2027-01-11T{:02}:00:00Z", hour + 1);
        let waits = |one: Value| one["waits_for_budget"] == true && one["next_at"] == next;
        until("it waits for budget", async || waits(server.get(&schedule).await)).await;
    }
    assert_has(server.cli(&["schedule", "list", "ada"]).await.ok(), "when there is budget again");
    move_to(&server, &schedule, "2027-01-12T00:00:01Z").await;
    let events = server.after_turns(&results(&server, &schedule).await, 1).await;
    assert_eq!((events.reply(), events.of("woken").len()), ("Done.", 1));
}

#[tokio::test]
async fn a_clock_that_was_ahead_silences_no_schedule() {
    let (mut server, _model) = Server::new().at("2027-01-11T05:00:10Z").and_model("anthropic").await;
    let schedule = add(&server, &["--cron", "0 * * * *", "!true"]).await;
    move_to(&server, &schedule, "2028-01-11T05:00:10Z").await;
    server.after_turns(&results(&server, &schedule).await, 1).await;
    server.signal(nix::sys::signal::Signal::SIGTERM).await;
    server.set_clock("2027-01-11T05:30:00Z");
    server.serve().await;
    until("it is due soon", async || server.get(&schedule).await["next_at"] == "2027-01-11T06:00:00Z").await;
}
