//! Checkpoints, and rebuilding.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::*;

async fn write(server: &Server, word: &str) {
    server.sh(&format!("echo {word} | tee file /etc/file")).await.ok();
}

async fn read(server: &Server) -> String {
    server.sh("cat file /etc/file").await.ok()
}

#[tokio::test]
async fn a_restore_brings_both_disks_back_and_can_itself_be_undone() {
    let server = Server::with_agent().await;
    assert_has(server.cli(&["checkpoint", "create", "ada"]).await.failure(), "has never run");
    write(&server, "old").await;
    assert_eq!(server.cli(&["checkpoint", "create", "ada", "known good"]).await.ok(), "known good\n");
    write(&server, "new").await;
    assert_has(server.cli(&["checkpoint", "create", "ada", "known good"]).await.failure(), "already a checkpoint");
    assert_has(server.cli(&["checkpoint", "restore", "ada", "typo"]).await.failure(), "no checkpoint called typo");
    assert_eq!(server.machine().await["state"], "running", "a mistake does not stop it");

    assert_has(server.cli(&["checkpoint", "restore", "ada", "known good"]).await.ok(), "before-restore-");
    assert_eq!(read(&server).await, "old\nold\n");
    server.cli(&["checkpoint", "restore", "ada"]).await.ok();
    assert_eq!(read(&server).await, "new\nnew\n");
    let disk = std::fs::metadata(server.disks_folder().await.join("data.ext4")).unwrap();
    assert!(disk.blocks() * 512 < disk.len() / 50, "a copy is sparse");

    server.cli(&["checkpoint", "delete", "ada", "known good"]).await.ok();
    let left = server.cli(&["checkpoint", "list", "ada", "--json"]).await.json();
    assert_eq!(
        left.as_array().unwrap().iter().map(|one| one["automatic"].clone()).collect::<Value>(),
        json!([true, true])
    );
}

#[tokio::test]
async fn only_the_latest_automatic_checkpoints_are_kept() {
    let server = Server::with_agent().await;
    server.sh("true").await.ok();
    for _ in 0..6 {
        server.post("/agents/ada/machine/rebuild", Value::Null).await;
    }
    assert_eq!(server.get("/agents/ada/checkpoints").await["items"].as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn a_machine_whose_image_has_gone_moves_to_the_current_one() {
    let server = Server::with_agent().await;
    write(&server, "old").await;
    let current = server.post("/agents/ada/machine/stop", Value::Null).await["image"].clone();
    server.database().execute("UPDATE machines SET image = ?", ["0".repeat(64)]).unwrap();
    assert_has(server.cli(&["exec", "ada", "--", "true"]).await.failure(), "rebuild the machine");

    server.cli(&["machine", "rebuild", "ada"]).await.ok();
    let machine = server.machine().await;
    assert_eq!((&machine["image"], &machine["state"]), (&current, &json!("off")));
    assert_eq!(server.sh("cat file; ! test -e /etc/file").await.ok(), "old\n");
    assert_has(server.cli(&["checkpoint", "restore", "ada"]).await.failure(), "image is missing");
}

#[tokio::test]
async fn a_restore_that_was_cut_off_between_its_disks_is_finished_by_the_next_start() {
    let server = Server::with_agent().await;
    write(&server, "old").await;
    server.post("/agents/ada/checkpoints", json!({})).await;
    write(&server, "new").await;
    server.post("/agents/ada/machine/stop", Value::Null).await;

    let folder = server.disks_folder().await;
    let checkpoint = std::fs::read_dir(folder.join("checkpoints")).unwrap().next().unwrap().unwrap().path();
    std::fs::rename(checkpoint.join("system.ext4"), folder.join("system.ext4")).unwrap();
    std::fs::rename(checkpoint, folder.join("replacement")).unwrap();
    assert_eq!(read(&server).await, "old\nold\n");
}

#[tokio::test]
async fn a_restore_keeps_the_data_disk_of_a_machine_that_has_lost_its_system_disk() {
    let server = Server::with_agent().await;
    write(&server, "old").await;
    server.post("/agents/ada/checkpoints", json!({})).await;
    write(&server, "new").await;
    server.post("/agents/ada/machine/stop", Value::Null).await;
    std::fs::remove_file(server.disks_folder().await.join("system.ext4")).unwrap();
    for expected in ["old\n", "new\n"] {
        server.cli(&["checkpoint", "restore", "ada"]).await.ok();
        assert_eq!(server.sh("cat file").await.ok(), expected);
    }
}

#[tokio::test]
async fn what_is_deleted_in_a_machine_goes_back_to_the_host() {
    let server = Server::with_agent().await;
    server.sh("head -c 50M /dev/urandom >big").await.ok();
    let disk = server.disks_folder().await.join("data.ext4");
    let mib = || std::fs::metadata(&disk).unwrap().blocks() / 2048;
    assert!(mib() >= 50);
    server.sh("rm big").await.ok();
    until("the file has shrunk", async || mib() < 25).await;
}
