//! Turns across kills and power cuts.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::campaign::{dice, end, kill_count};
use crate::support::disk::Disk;
use crate::support::internet::on_host;
use crate::support::model::{Heard, Step, bash, say};
use crate::support::*;

#[tokio::test]
async fn a_turn_that_keeps_crashing_the_server_is_set_aside_and_orderly_restarts_do_not_count() {
    let (mut server, model) = Server::with_model("anthropic").await;
    model.improvise(
        |heard| if heard.last.contains("try again") { say("Fine.") } else { Step { hold: true, ..say("Never") } },
    );
    let conversation = server.begin("Poison").await;
    for signal in [[Signal::SIGTERM; 5], [Signal::SIGABRT; 5]].concat() {
        until("it asks the model", async || model.take_count() == 1).await;
        server.restart(signal).await;
    }
    let events = server.settled(&conversation).await;
    assert_has(events.error(), "set aside");
    assert_eq!((events.of("notice").len(), model.take_count()), (9, 0));
    server.post(&format!("{conversation}/retry"), Value::Null).await;
    assert_eq!(server.settled(&conversation).await.reply(), "Fine.");
}

#[tokio::test]
async fn a_turn_is_not_set_aside_for_kills_from_outside_or_for_another_turns_crashes() {
    let (mut server, model) = Server::with_model("anthropic").await;
    model.improvise(|_| Step { hold: true, ..say("Done at last.") });
    let innocent = server.begin("Take your time").await;
    for _ in 0..8 {
        until("it asks the model", async || model.take_count() == 1).await;
        server.restart(Signal::SIGKILL).await;
    }

    let guilty = server.begin("Poison").await;
    let is_the_guilty_ones = |request: &Value| request["messages"].to_string().contains("Poison");
    while server.events(&guilty).await.of("turn_end").is_empty() {
        if model.requests().iter().any(is_the_guilty_ones) {
            server.signal(Signal::SIGABRT).await;
            model.take_count();
            server.serve().await;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_has(server.settled(&guilty).await.error(), "set aside");
    until("the other has ended", async || {
        model.release();
        !server.events(&innocent).await.of("turn_end").is_empty()
    })
    .await;
    assert_eq!(server.settled(&innocent).await.reply(), "Done at last.");
}

/// The marks, `m` and a number, that follow `before` in a text.
fn marks(text: &str, before: &str) -> Vec<String> {
    let after = text.split(before).skip(1);
    after
        .map(|rest| rest.chars().take_while(char::is_ascii_alphanumeric).collect())
        .filter(|mark: &String| mark.starts_with('m'))
        .collect()
}

/// Runs one command for each message, and then answers each by its mark.
fn diligent(heard: &Heard) -> Step {
    let (new, answered) =
        (marks(&heard.last, "Please do "), HashSet::<_>::from_iter(marks(&heard.messages, "Answered ")));
    let (done, owed): (Vec<_>, _) =
        marks(&heard.messages, "Please do ").into_iter().partition(|mark| answered.contains(mark));
    let answer = |marks: Vec<String>| say(&marks.iter().map(|mark| format!("Answered {mark}. ")).collect::<String>());
    let step = match () {
        () if heard.asks_for_a_summary() => answer(done),
        () if new.is_empty() => answer(owed),
        () => bash(&format!("printf '%s\\n' {} >>ran; sync ran; sleep 0.1", new.join(" "))),
    };
    Step { pace_ms: 20, ..step.thinking("Let me see") }
}

#[tokio::test]
async fn through_kills_at_random_moments_each_message_is_answered_once_and_no_command_runs_twice() {
    campaign(&mut Server::new(), None).await;
}

#[tokio::test]
async fn through_power_cuts_at_random_moments_each_message_is_answered_once_and_no_command_runs_twice() {
    let mut server = Server::new();
    let disk = Disk::with_a_plug(&server.data);
    campaign(&mut server, Some(&disk)).await;
}

#[tokio::test]
async fn what_was_confirmed_a_moment_before_a_power_cut_is_there_afterwards() {
    let mut server = Server::new();
    let disk = Disk::with_a_plug(&server.data);
    server.serve().await;
    server.post("/agents", json!({"name": "ada", "machine": small_machine()})).await;
    let cut = async |server: &mut Server| {
        let unsynced = server.data.join("unsynced");
        std::fs::write(&unsynced, "Lost").unwrap();
        end(server, Some(&disk));
        server.wait().await;
        disk.restore_power();
        assert!(!unsynced.exists());
        server.serve().await;
    };

    server.set_secret("TOKEN", "a-secret-of-ada", &["--host", "api.example.com"]).await.ok();
    cut(&mut server).await;
    assert_has(server.sh("tools secret list").await.ok(), "TOKEN");

    server.turn("!echo Kept >file; echo The boiler is serviced in October. >/memory/boiler.md").await;
    let found = async |server: &Server| server.cli(&["memory", "search", "ada", "boiler"]).await.ok();
    assert_has(found(&server).await, "boiler.md");
    cut(&mut server).await;
    on_host(&format!("git --git-dir {}/memory/*/repo.git fsck --strict", server.data.display()));
    assert_has(found(&server).await, "boiler.md");
    assert_eq!(server.sh("cat file /memory/boiler.md").await.ok(), "Kept\nThe boiler is serviced in October.\n");
}

async fn campaign(server: &mut Server, disk: Option<&Disk>) {
    let (kills, mut random) = (kill_count(), dice());
    let model = server.serve_with_model("anthropic").await;
    server.cli(&["price", "free", "test/scripted"]).await.ok();
    model.improvise(diligent);
    let mut conversations = Vec::new();
    for _ in 0..6 {
        conversations.push(server.turn("!true").await.0);
    }

    let (mut acknowledged, mut sent, mut resumptions) = (HashMap::new(), 0, Vec::new());
    for _ in 0..kills {
        let (lifetime, is_over) = (Duration::from_millis(50 + random(900)), Cell::new(false));
        let fate = async {
            tokio::time::sleep(lifetime).await;
            end(server, disk);
            is_over.set(true);
        };
        let talk = async {
            while !is_over.get() {
                sent += 1;
                let (conversation, mark) = (&conversations[random(6) as usize], format!("m{sent}"));
                let request = server
                    .api(Method::POST, &format!("{conversation}/messages"))
                    .json(&json!({"text": format!("Please do {mark}")}));
                if request.send().await.is_ok_and(|response| response.status().is_success()) {
                    acknowledged.insert(mark, conversation.clone());
                }
                tokio::time::sleep(Duration::from_millis(random(250))).await;
            }
        };
        tokio::join!(fate, talk);
        server.wait().await;
        disk.inspect(|disk| disk.restore_power());
        let database = rusqlite::Connection::open(server.data.join("ingle.db")).unwrap();
        let mut query = database.prepare("SELECT id, last_seq FROM conversations WHERE state = 'working'").unwrap();
        let working: Vec<(String, u32)> = query.query_map([], |row| row.try_into()).unwrap().flatten().collect();
        let began = Instant::now();
        server.serve().await;
        // Half of the time the next kill is let fall in the middle of the recovery.
        if !working.is_empty() && random(2) == 0 {
            let sql = "SELECT state = 'idle' OR last_seq > ? + 1 FROM conversations WHERE id = ?";
            let has_moved = |(id, seq): &(String, u32)| database.query_row(sql, (seq, id), |row| row.get(0)).unwrap();
            // `until` looks less and less often, which would be counted in the time.
            while !working.iter().all(has_moved) {
                assert!(began.elapsed() < PATIENCE, "a turn has taken no step");
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            resumptions.push(began.elapsed());
        }
    }

    let mut answers = Vec::new();
    for conversation in &conversations {
        let events = server.settled(conversation).await;
        assert!(events.of("turn_end").iter().all(|end| end["outcome"] == "done"), "{:?}", events.of("turn_end"));
        let settled = events.of("turn_end").into_iter().flat_map(|end| end["settles"].as_array().unwrap());
        let messages = events.of("message").into_iter().map(|message| &message["seq"]);
        assert_eq!(settled.collect::<Vec<_>>(), messages.collect::<Vec<_>>());
        answers
            .extend(marks(&events.texts("reply").concat(), "Answered ").into_iter().map(|mark| (mark, conversation)));
    }
    for (mark, conversation) in &acknowledged {
        assert_eq!(
            answers.iter().filter(|answer| answer.0 == *mark).map(|answer| answer.1).collect::<Vec<_>>(),
            [conversation],
            "{mark}"
        );
    }
    let ran = server.sh("cat ran").await.ok();
    assert_eq!(ran.lines().count(), ran.lines().collect::<HashSet<_>>().len(), "{ran}");
    resumptions.sort();
    println!(
        "{kills} {}, {} messages acknowledged, {} commands' marks. From a start until every turn had logged a step: median {:?}, worst {:?}",
        if disk.is_some() { "power cuts" } else { "kills" },
        acknowledged.len(),
        ran.lines().count(),
        resumptions.get(resumptions.len() / 2),
        resumptions.last()
    );
}
