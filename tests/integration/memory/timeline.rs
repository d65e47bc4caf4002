use nix::sys::signal::Signal;

use crate::support::model::{Step, refuse, say};
use crate::support::notes::MEMORY;
use crate::support::*;

/// Makes the timeline's chore due, and waits until it is not.
async fn catch_up(server: &mut Server) {
    let database = rusqlite::Connection::open(server.data.join("ingle.db")).unwrap();
    server.signal(Signal::SIGKILL).await;
    database
        .execute("INSERT OR REPLACE INTO memory_chores SELECT id, 'timeline', 0, NULL, 0, NULL FROM agents", [])
        .unwrap();
    server.serve().await;
    let due = "SELECT count(*) FROM memory_chores WHERE chore = 'timeline' AND due_at < unixepoch() * 1000 + 30000";
    until("it has caught up", async || database.query_row(due, [], |row| row.get::<_, u32>(0)).unwrap() == 0).await;
}

#[tokio::test]
async fn each_turn_is_recorded_in_the_users_time_zone_with_no_call_to_the_model() {
    let (server, model) = Server::with_model("anthropic").await;
    assert_has(server.cli(&["user", "set", "--time-zone", "Mars/Olympus"]).await.failure(), "no time zone");
    server.cli(&["user", "set", "--time-zone", "Pacific/Kiritimati"]).await.ok();
    model.script([say("At noon.")]);
    let (path, events) = server.turn("When is the ferry?").await;
    let conversation = path.trim_start_matches("/conversations/");
    let local = events.of("reply")[0]["at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
        + jiff::SignedDuration::from_hours(14);
    let record =
        server.note(&format!("timeline/raw/{}-{conversation}-1.md", local.strftime("%F/%H%M%S"))).await.unwrap();
    assert!(record.contains("When is the ferry?") && record.contains("At noon."), "{record}");
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn closed_periods_are_condensed_once_after_downtime_and_their_sources_retire() {
    let (mut server, model) = Server::with_model("anthropic").await;
    for (name, text) in [
        ("03-02/091000-a", "Bought paint."),
        ("03-02/094000-b", "Painted."),
        ("03-02/150000-c", "It dried."),
        ("03-11/080000-d", "Hung a shelf."),
    ] {
        server.write_note(&format!("timeline/raw/2020-{name}.md"), text).await;
    }
    model.script([refuse(400, "No.")]);
    catch_up(&mut server).await;
    assert_has(server.get(MEMORY).await["timeline_failure"].as_str().unwrap(), "No.");

    model.script(["The hour.", "The day.", "The month."].map(say));
    catch_up(&mut server).await;
    assert!(model.last_request().contains("The day.") && model.last_request().contains("Hung a shelf."));
    assert_eq!(
        server.git("ls-tree -r --name-only main timeline").await,
        "timeline/monthly/2020-03.md\ntimeline/weekly/2020-W10.md\ntimeline/weekly/2020-W11.md\n"
    );
    let month = server.get(&format!("{MEMORY}/note?path=timeline/monthly/2020-03.md")).await;
    assert!(
        month["text"].as_str().unwrap().contains("# March 2020\n\nThe month.")
            && month["links"].as_object().unwrap().len() == 2,
        "{month}"
    );

    let status = server.get(MEMORY).await;
    catch_up(&mut server).await;
    assert_eq!((server.get(MEMORY).await, model.requests().len()), (status, 6));
    let database = rusqlite::Connection::open(server.data.join("ingle.db")).unwrap();
    let count = |sql| database.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap();
    assert_eq!(
        (count("SELECT count(*) FROM usage WHERE output_tokens > 0"), count("SELECT count(*) FROM memory_chores")),
        (3, 0)
    );

    server.cli(&["memory", "set", "ada", "--raw-days", "36500"]).await.ok();
    server.write_note("timeline/raw/2020-05-05/100000-e.md", "Kept.").await;
    catch_up(&mut server).await;
    assert_has(server.note("timeline/monthly/2020-05.md").await.unwrap(), "Kept.");
    assert!(server.note("timeline/raw/2020-05-05/100000-e.md").await.is_some());
}

#[tokio::test]
async fn every_record_of_a_busy_hour_is_read_while_another_users_call_stalls() {
    let (mut server, model) = Server::with_model("anthropic").await;
    model.improvise(|heard| Step { hold: heard.last.contains("eve did"), ..say("Jobs.") });
    server.cli(&["user", "add", "bob"]).await.ok();
    server.cli(&["agent", "create", "eve", "--owner", "bob", "--model", "test/scripted"]).await.ok();
    for (user, agent, count) in [("bob", "eve", 2), ("admin", "ada", 120)] {
        let folder = server.scratch().join(agent);
        for number in 0..count {
            notes::put(
                &folder,
                &format!("timeline/raw/2020-03-02/091000-{number}.md"),
                format!("{agent} did job {number}.").as_bytes(),
            );
        }
        server.cli(&["--as", user, "memory", "import", agent, folder.to_str().unwrap()]).await.ok();
    }
    server.signal(Signal::SIGKILL).await;
    let sql = "REPLACE INTO memory_chores SELECT id, 'timeline', name = 'ada', NULL, 0, NULL FROM agents";
    rusqlite::Connection::open(server.data.join("ingle.db")).unwrap().execute(sql, []).unwrap();
    server.serve().await;

    until("the month is summed up", async || server.note("timeline/monthly/2020-03.md").await.is_some()).await;
    let read = serde_json::Value::from(model.requests()).to_string();
    assert!(read.contains("eve did") && (0..120).all(|number| read.contains(&format!("ada did job {number}."))));
}
