//! A kill or a power cut during a point, an undo, a redo or a fork leaves the old state or the new.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::campaign::{Campaign, command, dice, end, kill_count};
use crate::support::disk::Disk;
use crate::support::*;

#[tokio::test]
async fn through_kills_files_notes_and_conversations_stay_in_step() {
    campaign(&mut Server::new(), None).await;
}

#[tokio::test]
async fn through_power_cuts_files_notes_and_conversations_stay_in_step() {
    let mut server = Server::new();
    let disk = Disk::with_a_plug(&server.data);
    campaign(&mut server, Some(&disk)).await;
}

#[tokio::test]
#[ignore = "needs Firecracker: `tests/lab` runs it"]
async fn on_firecracker_files_notes_and_conversations_stay_in_step_through_kills() {
    campaign(&mut Server::new(), None).await;
}

#[tokio::test]
async fn through_every_fault_an_undo_is_whole_or_has_not_begun() {
    let mut server = Server::with_agent().await;
    let conversation = server.turn(&write("old")).await.0;
    server.next_turn(&conversation, &write("new")).await;
    let mut campaign = Campaign::begin(&mut server).await;
    for round in Campaign::rounds() {
        // Each undo adds a point, so the turn's own would be thinned out in the end.
        if round % 25 == 24 {
            server.next_turn(&conversation, &write("old")).await;
            server.next_turn(&conversation, &write("new")).await;
        }
        let (before, rewinds) = (word(&server, "ada").await, server.events(&conversation).await.of("rewound").len());
        let work = command(&server, &[if before == "new" { "undo" } else { "redo" }, "ada", "--yes"]);
        let is_acknowledged = campaign.cut_off(&mut server, work).await;
        let has_happened = word(&server, "ada").await != before;
        assert!(has_happened || !is_acknowledged);
        assert_eq!(server.events(&conversation).await.of("rewound").len(), rewinds + usize::from(has_happened));
    }
}

#[tokio::test]
async fn through_every_fault_a_fork_is_whole_or_leaves_nothing() {
    let mut server = Server::with_agent().await;
    server.turn(&write("old")).await;
    let mut campaign = Campaign::begin(&mut server).await;
    for _ in Campaign::rounds() {
        assert_eq!(word(&server, "ada").await, "old");
        let work = command(&server, &["agent", "fork", "ada", "fork"]);
        let is_acknowledged = campaign.cut_off(&mut server, work).await;
        assert!(check_fork(&server).await || !is_acknowledged);
    }
}

fn write(word: &str) -> String {
    format!("!echo {word} | tee file /etc/file /memory/word.md")
}

/// The word that both of an agent's disks and its memory have.
async fn word(server: &Server, agent: &str) -> String {
    let text = server.cli(&["exec", agent, "--", "cat", "file", "/etc/file", "/memory/word.md"]).await.ok();
    let word = text.lines().next().unwrap();
    assert_eq!(text, format!("{word}\n").repeat(3));
    assert_eq!(server.cli(&["memory", "read", agent, "word.md"]).await.ok().trim(), word);
    word.to_owned()
}

async fn campaign(server: &mut Server, disk: Option<&Disk>) {
    let mut random = dice();
    server.serve().await;
    server.post("/agents", json!({"name": "ada", "machine": small_machine()})).await;
    let conversation = server.turn(&write("old")).await.0;
    let began = Instant::now();
    server.next_turn(&conversation, &write("new")).await;
    let turn_time = began.elapsed();
    let began = Instant::now();
    server.post("/agents/ada/undo", json!({})).await;
    let undo_time = began.elapsed();
    let (mut is_undone, mut took_effect) = (true, 0);
    let kills = if isolation() == "firecracker" { kill_count() / 4 } else { kill_count() };

    for round in 0..kills {
        let (path, body, usual_time) = match round % 3 {
            0 if is_undone => ("/agents/ada/redo".to_owned(), json!({}), undo_time),
            0 => ("/agents/ada/undo".to_owned(), json!({}), undo_time),
            1 => ("/agents/ada/forks".to_owned(), json!({"name": "fork"}), undo_time),
            _ => (format!("{conversation}/messages"), json!({"text": write("cut")}), turn_time),
        };
        let before = server.events(&conversation).await;
        let request = tokio::spawn(server.api(Method::POST, &path).json(&body).send());
        tokio::time::sleep(Duration::from_micros(random(usual_time.as_micros() as u64 * 5 / 4))).await;
        end(server, disk);
        let is_acknowledged = request.await.unwrap().is_ok_and(|response| response.status().is_success());
        server.wait().await;
        disk.inspect(|disk| disk.restore_power());
        server.serve().await;

        let events = server.settled(&conversation).await;
        let has_happened = match round % 3 {
            0 => {
                let was_undone = is_undone;
                is_undone = word(server, "ada").await == "old";
                assert_eq!(
                    events.of("rewound").len(),
                    before.of("rewound").len() + usize::from(is_undone != was_undone)
                );
                is_undone != was_undone
            }
            1 => check_fork(server).await,
            _ => {
                let is_sent = events.of("message").len() > before.of("message").len();
                if is_sent {
                    server.post("/agents/ada/undo", json!({})).await;
                    // The next round needs a turn to undo, and none to redo.
                    if is_undone {
                        assert_eq!(word(server, "ada").await, "old");
                        server.next_turn(&conversation, &write("new")).await;
                        is_undone = false;
                    }
                }
                is_sent
            }
        };
        assert!(has_happened || !is_acknowledged, "{path} was acknowledged, and lost");
        assert_eq!(word(server, "ada").await, if is_undone { "old" } else { "new" }, "after {path}");
        took_effect += u32::from(has_happened);
    }
    println!("{kills} times cut off, of which {took_effect} had taken effect");
}

/// Returns whether there is one, and deletes it. Either way, nothing of it may be left.
async fn check_fork(server: &Server) -> bool {
    let is_there = server.call(Method::GET, "/agents/fork", Value::Null).await.0.is_success();
    if is_there {
        assert_eq!(word(server, "fork").await, word(server, "ada").await);
        server.cli(&["agent", "delete", "fork", "--yes"]).await.ok();
    }
    let folders = |within| std::fs::read_dir(within).unwrap().map(|entry| entry.unwrap().path());
    let memories = folders(server.data.join("memory")).filter(|folder| folder.join("repo.git").exists());
    assert_eq!((folders(server.pool()).count(), memories.count()), (1, 1));
    is_there
}
