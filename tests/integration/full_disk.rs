//! The host's disk runs out of room, through a machine or through another program.

use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::internet::on_host;
use crate::support::*;

/// A server whose data folder has 600 MiB, of which 200 are its reserve, with the agents `ada` and `bob`.
async fn on_a_small_disk() -> (Server, disk::Disk) {
    let mut server = Server::new();
    let disk = disk::Disk::small(&server.data, "600m");
    server.variables.push(("INGLE_DISK_RESERVE", "200M".into()));
    server.serve().await;
    for name in ["ada", "bob"] {
        server.post("/agents", json!({"name": name, "machine": {"memory_mib": 512}})).await;
    }
    (server, disk)
}

fn free_mib(server: &Server) -> u64 {
    let space = nix::sys::statvfs::statvfs(&server.data).unwrap();
    (space.blocks_available() * space.fragment_size()) >> 20
}

/// As another program would.
fn fill(server: &Server) -> PathBuf {
    let path = server.data.join("filler");
    let full = std::io::copy(&mut std::io::repeat(1), &mut std::fs::File::create(&path).unwrap()).unwrap_err();
    assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
    path
}

#[tokio::test]
async fn a_machine_that_keeps_growing_is_held_and_harms_nobody() {
    let (server, _disk) = on_a_small_disk().await;
    let bob = async |script: &str| server.cli(&["exec", "bob", "--", "sh", "-c", script]).await;
    bob("seq 5000 >ledger; head -c 40M /dev/urandom >taxes").await.ok();
    server.cli(&["ask", "bob", "!rm taxes"]).await.ok();
    let conversation = server.turn("!true").await.0;
    // This waits for the clones that follow a start and a turn. A late one would keep a part of the big file.
    server.cli(&["checkpoint", "create", "ada"]).await.ok();

    // It tries again and again, and is given what there is until only the reserve is left.
    let mut tries = 0;
    until("the room above the reserve has gone", async || {
        tries += 1;
        assert_has(server.sh("yes | head -c 2G >>big.log").await.failure(), "No space left on device");
        // Sharing ends when each of the six disks would get 16 MiB or less above the reserve.
        free_mib(&server) < 300
    })
    .await;
    let told = eventually("its owner is told", async || {
        server.events(&conversation).await.texts("notified").pop().map(String::from)
    })
    .await;
    assert_has(&told, "The server's disk is nearly full");
    assert_has(&told, "/workspace/big.log");
    assert!(free_mib(&server) > 150, "{} MiB after {tries} tries", free_mib(&server));
    assert_eq!(bob("seq 300000 >report && sed -i 's/^/row /' ledger && echo saved").await.ok(), "saved\n");

    assert_has(server.cli(&["undo", "bob", "--list"]).await.ok(), "rm taxes");

    // What it was told had been written is all there.
    let size = server.sh("wc -c <big.log").await.ok();
    for name in ["ada", "bob"] {
        server.post(&format!("/agents/{name}/machine/stop"), Value::Null).await;
    }
    assert_eq!(server.sh("tr -d '\\0' <big.log | wc -c").await.ok(), size);
    assert_eq!(bob("wc -l <report; grep -c row ledger").await.ok(), "300000\n5000\n");

    server.sh("rm big.log").await.ok();
    until("the room is back", async || free_mib(&server) > 380).await;
    until("it is let write again", async || server.sh("yes | head -c 60M >again").await.code == 0).await;
}

#[tokio::test]
async fn on_a_disk_that_something_else_has_filled_no_write_seems_to_work_and_there_is_a_way_out() {
    let (mut server, _disk) = on_a_small_disk().await;
    server.cli(&["exec", "bob", "--", "sh", "-c", "yes | head -c 80M >big.log"]).await.ok();
    server.post("/agents/bob/machine/stop", Value::Null).await;
    server.sh("seq 5000 >ledger").await.ok();

    // Whether or not the machine has been told of it by then, the write is not reported as done.
    let filler = fill(&server);
    server.sh("yes | head -c 50M >report && sed -i 's/^/row /' ledger").await.failure();
    server.restart(Signal::SIGKILL).await;
    server.cli(&["agent", "delete", "bob", "--yes"]).await.ok();
    // The pool gives freed blocks to the host a moment after it has freed them.
    until("the deleted agent's room is back", async || free_mib(&server) >= 80).await;
    assert_eq!(server.sh("rm -f report; grep -c '[0-9]' ledger").await.ok(), "5000\n");

    std::fs::remove_file(filler).unwrap();
    until("it has room again", async || server.sh("yes | head -c 50M >report").await.code == 0).await;
}

#[tokio::test]
async fn the_room_of_a_deleted_file_comes_back_though_the_kernel_did_not_discard_it() {
    let (server, _disk) = on_a_small_disk().await;
    server.sh("seq 5000 >ledger").await.ok();
    server.post("/agents/ada/machine/stop", Value::Null).await;
    let big = server.scratch().join("big");
    std::fs::write(&big, vec![1; 320 << 20]).unwrap();
    let disk = server.disks_folder().await.join("data.ext4");
    // debugfs discards nothing. The balloon goes first, because it leaves no room for the file.
    for command in ["rm balloon", &format!("write {} big", big.display()), "rm big"] {
        on_host(&format!("debugfs -w -R '{command}' {}", disk.display()));
    }
    assert!(free_mib(&server) < 200);

    assert_eq!(server.sh("wc -l <ledger").await.ok(), "5000\n");
    until("the room is back", async || free_mib(&server) > 420).await;
    assert_has(server.sh("fallocate -l 2G more").await.failure(), "No space left on device");
    assert_eq!(server.sh("wc -l <ledger").await.ok(), "5000\n");
}

#[tokio::test]
async fn a_disk_that_has_had_a_write_error_still_has_its_room_after_a_crash() {
    const MARK_AS_HAVING_ERRORS: &str = "debugfs -w -R 'set_super_value state 3'";
    let (mut server, _disk) = on_a_small_disk().await;
    server.sh("true").await.ok();
    server.post("/agents/ada/machine/stop", Value::Null).await;
    on_host(&format!("{MARK_AS_HAVING_ERRORS} {}", server.disks_folder().await.join("data.ext4").display()));

    server.sh("yes | head -c 2G >big.log").await.failure();
    server.restart(Signal::SIGKILL).await;
    until("it has room again", async || server.sh("yes | head -c 10M >>report && test -s big.log").await.code == 0)
        .await;
}

#[tokio::test]
#[ignore = "needs Firecracker: `tests/lab` runs it"]
async fn on_firecracker_deleted_files_give_their_room_back() {
    let mut server = Server::new();
    let _disk = disk::Disk::small(&server.data, "700m");
    server.variables.push(("INGLE_DISK_RESERVE", "300M".into()));
    server.serve().await;
    server.post("/agents", json!({"name": "ada", "machine": {"memory_mib": 256, "disk_mib": 1024}})).await;
    server.sh("seq 100000 >kept; dd if=/dev/zero of=big bs=1M count=130 status=none").await.ok();
    assert_has(server.sh("fallocate -l 500M more").await.failure(), "No space left on device");
    let before = free_mib(&server);

    // Within the reserve, each write must fail or succeed by itself.
    let (disk, filler) = (server.disks_folder().await.join("data.ext4"), server.data.join("filler"));
    let is_synchronous = || on_host(&format!("lsattr -l {}", disk.display())).contains("Synchronous_Updates");
    on_host(&format!("fallocate -l {}M {}", before - 150, filler.display()));
    until("its writes are synchronous", async || is_synchronous()).await;
    std::fs::remove_file(filler).unwrap();

    server.sh("rm -f big more").await.ok();
    until("the room is back", async || free_mib(&server) > before + 100).await;
    until("its writes are cached again", async || !is_synchronous()).await;
    server.sh("cp kept copy").await.ok();
    server.post("/agents/ada/machine/stop", Value::Null).await;
    let check = format!("e2fsck -fp {0} >&2 || test $? = 1; debugfs -R 'cat workspace/kept' {0}", disk.display());
    assert!(on_host(&check).lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=100_000));
}
