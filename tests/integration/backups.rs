//! Backups, and what becomes of a restore that can't be done.

use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::disk::Disk;
use crate::support::internet::on_host;
use crate::support::notes::MEMORY;
use crate::support::*;

const PASSPHRASE: &str = "a pass phrase";

/// Not started, and with an images folder that is empty.
fn empty_box() -> Server {
    let mut server = Server::new();
    server.variables.push(("INGLE_IMAGES", server.scratch().join("images").display().to_string()));
    server
}

async fn with_passphrase(server: &Server, passphrase: &str, command: &str, file: &Path, options: &[&str]) -> Ran {
    run(server.command(&[command]).arg(file).args(options).env("INGLE_BACKUP_PASSPHRASE", passphrase), b"").await
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_backup_that_is_taken_under_load_is_whole_on_an_empty_box() {
    let server = Server::with_agent().await;
    let cookie = server.sign_in("admin").await;
    let passkey =
        "INSERT INTO passkeys SELECT 'aaaaaaaaaaaaaaaa', id, 'x', '{}', 'A phone', 'localhost', 0, NULL FROM users";
    server.database().execute(passkey, []).unwrap();
    server.set_secret("TOKEN", "canary-token", &["--host", "example.com"]).await.ok();
    server
        .api(Method::POST, "/agents/ada/uploads?name=sent.txt")
        .body("An attachment")
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    let first = json!({"text": "!echo old >file; echo Remembered >/memory/note.md; touch /etc/installed", "files": ["sent.txt"]});
    let conversation = format!(
        "/conversations/{}",
        server.post("/agents/ada/conversations", first).await["conversation"].as_str().unwrap()
    );
    server.settled(&conversation).await;
    server.cli(&["checkpoint", "create", "ada", "old"]).await.ok();
    server.sh("echo new >file").await.ok();
    for agent in ["busy", "chatty"] {
        server.post("/agents", json!({"name": agent})).await;
    }
    server
        .post(
            "/agents/busy/jobs",
            json!({"command": ["sh", "-c", "echo work >thesis; sleep infinity"], "background": true}),
        )
        .await;

    let (file, mut said) = (server.scratch().join("backup.age"), 0);
    let chatter = async {
        loop {
            server.cli(&["ask", "chatty", &format!("!echo {said} >>/memory/count.md")]).await.ok();
            said += 1;
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        }
    };
    let report = tokio::select! {
        report = with_passphrase(&server, PASSPHRASE, "backup", &file, &["--json"]) => report.json(),
        never = chatter => never,
    };
    assert!(said > 0 && report["left_out"] == json!([]), "{report}");
    assert!(report["bytes"].as_u64() < Some(500_000_000), "the disks' holes were written out: {report}");
    assert_eq!(server.call(Method::POST, "/backups", Value::Null).await.0, 403);
    assert_eq!(server.get("/admin/audit").await["items"][0]["action"], "take_backup");

    let mut new = empty_box();
    with_passphrase(&new, PASSPHRASE, "restore", &file, &[]).await.ok();
    new.token = server.token.clone();
    new.serve().await;
    new.cli(&["admin", "confirm-restore", "--yes"]).await.ok();
    assert_eq!(new.get("/backups").await["items"][0]["outcome"]["bytes"], report["bytes"]);
    assert_eq!(new.get("/admin/audit").await["items"][1]["action"], "restore_backup");
    for path in
        [&conversation, "/agents/ada/secrets", "/passkeys", &format!("{MEMORY}/commits"), "/agents/ada/checkpoints"]
    {
        assert_eq!(new.get(path).await, server.get(path).await, "{path}");
    }
    let digest = new.events(&conversation).await.0[0]["files"][0]["digest"].as_str().unwrap().to_owned();
    let attachment = new.anonymous(Method::GET, &format!("{conversation}/files/{digest}")).header("cookie", cookie);
    assert_eq!(attachment.send().await.unwrap().text().await.unwrap(), "An attachment");
    assert_eq!(new.sh("cat file /memory/note.md /etc/installed").await.ok(), "new\nRemembered\n");
    // Only the vault's key could tell that this is the secret's value.
    new.sh("echo canary-token >/memory/leak.md").await.ok();
    assert!(!new.cli(&["memory", "read", "ada", "leak.md"]).await.stdout.contains("canary-token"));
    new.cli(&["checkpoint", "restore", "ada", "old"]).await.ok();
    assert_eq!(new.sh("cat file").await.ok(), "old\n");
    assert_eq!(new.cli(&["exec", "busy", "--", "cat", "thesis"]).await.ok(), "work\n");
    new.cli(&["exec", "chatty", "--", "true"]).await.ok();
    on_host(&format!(
        "for repo in {}/memory/*/repo.git; do git --git-dir $repo fsck --strict; done",
        new.data.display()
    ));
}

#[tokio::test]
async fn a_backup_that_lacks_a_machines_disks_fails_and_leaves_no_file() {
    let server = Server::with_agent().await;
    server.sh("true").await.ok();
    server.post("/agents/ada/machine/stop", Value::Null).await;
    let disk = server.disks_folder().await.join("data.ext4");
    std::fs::remove_file(&disk).unwrap();
    std::fs::create_dir(&disk).unwrap();

    let file = server.scratch().join("backup.age");
    let failure = with_passphrase(&server, PASSPHRASE, "backup", &file, &[]).await.failure();
    assert_has(failure, "the disks of admin/ada could not be backed up");
    assert!(!names(server.scratch()).iter().any(|name| name.starts_with("backup")));
}

/// Locked for `recipient`, with one entry after its heading.
fn forged(recipient: &str, name: &str, kind: tar::EntryType, to: &Path) {
    let (mut tar, heading) = (tar::Builder::new(Vec::new()), br#"{"format": 1, "version": "0"}"#);
    for (name, kind, content) in [("backup.json", tar::EntryType::Regular, &heading[..]), (name, kind, b"")] {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content).unwrap();
    }
    let mut gzip = GzEncoder::new(std::fs::File::create(to.with_extension("gz")).unwrap(), flate2::Compression::fast());
    gzip.write_all(&tar.into_inner().unwrap()).and_then(|()| gzip.finish()).unwrap();
    on_host(&format!("age -r {recipient} -o {} {}", to.display(), to.with_extension("gz").display()));
}

#[tokio::test]
async fn nightly_backups_are_kept_and_a_restore_that_can_not_be_done_changes_nothing() {
    let mut server = Server::new().at("2027-01-01T12:00:00Z");
    server.serve().await;
    server.post("/agents", json!({"name": "ada"})).await;
    let [shelf, key, bad] = ["shelf", "key.txt", "bad.age"].map(|name| server.scratch().join(name));
    let set =
        server.cli(&["nightly", "set", shelf.to_str().unwrap(), "--keep", "2", "--no-disks", "--json"]).await.json();
    let again = server.cli(&["nightly", "set", shelf.to_str().unwrap(), "--json"]).await.json();
    assert_eq!(again, json!({"nightly": set["nightly"], "secret_key": null}));
    std::fs::write(&key, format!("\u{feff}# A key\r\n{}\r\n", set["secret_key"].as_str().unwrap())).unwrap();
    std::fs::write(shelf.join("ingle-mine.tar.gz.age"), "").unwrap();
    for _ in 0..2 {
        server.cli(&["nightly", "run"]).await.ok();
    }
    // Three nights are missed, and one backup makes up for them.
    server.set_clock("2027-01-04T12:00:00Z");
    server.restart(Signal::SIGTERM).await;
    let count = async || {
        server.get("/backups").await["items"].as_array().unwrap().iter().filter(|run| !run["outcome"].is_null()).count()
    };
    until("it has been made up for", async || count().await == 3).await;
    let kept = names(&shelf);
    assert!(kept.len() == 3 && kept[1].starts_with("ingle-20270104") && kept[2] == "ingle-mine.tar.gz.age", "{kept:?}");
    let moved =
        server.cli(&["nightly", "set", shelf.to_str().unwrap(), "--at", "4am Asia/Tokyo", "--json"]).await.json();
    assert_has(moved["nightly"]["next_at"].as_str().unwrap(), "2027-01-04T19:00:00");
    let file = shelf.join(&kept[1]);
    let listing =
        on_host(&format!("echo {} | age -d -i - {} | tar tz", set["secret_key"].as_str().unwrap(), file.display()));
    assert!(listing.starts_with("backup.json\ningle.db\nvault.key\n"), "{listing}");

    let restore = async |server: &Server, file: &Path, more: &[&str]| {
        run(server.command(&["restore", "--identity"]).args([&key, file]).args(more), b"").await
    };
    let (mut new, whole) = (empty_box(), std::fs::read(&file).unwrap());
    let refuses = async |new: &Server, file: &Path, why: &str| {
        assert_has(restore(new, file, &[]).await.failure(), why);
        assert!(
            names(&new.data).iter().all(|name| name == "ingle.lock") && names(&new.scratch().join("images")).is_empty()
        );
    };
    for (content, why) in [
        (&whole[..whole.len() - 1], "cut off or damaged"),
        (&whole[..whole.len() / 2], "cut off or damaged"),
        (b"", "does not begin as"),
    ] {
        std::fs::write(&bad, content).unwrap();
        refuses(&new, &bad, why).await;
    }
    for (name, kind) in [
        ("files/../../escaped", tar::EntryType::Regular),
        ("/escaped", tar::EntryType::Regular),
        ("files/link", tar::EntryType::Symlink),
    ] {
        forged(set["nightly"]["recipient"].as_str().unwrap(), name, kind, &bad);
        refuses(&new, &bad, "it may be a forgery").await;
        let refusal = restore(&new, &bad, &["--unsealed"]).await.failure();
        assert_has(refusal, &format!("that Ingle would never write: {name}"));
    }
    let full = Disk::small(&new.data, "4k");
    refuses(&new, &file, "nothing was restored: the disk is full").await;
    assert_has(
        with_passphrase(&server, PASSPHRASE, "backup", &new.data.join("b.age"), &["--no-disks"]).await.failure(),
        "No space left",
    );
    assert_eq!(names(&new.data), ["ingle.lock"]);
    drop(full);
    std::fs::remove_file(&bad).unwrap();
    until("that backup has ended", async || count().await == 4).await;
    with_passphrase(&server, PASSPHRASE, "backup", &bad, &["--no-disks"]).await.ok();
    assert_has(with_passphrase(&new, "another", "restore", &bad, &[]).await.failure(), "that is not its passphrase");

    assert_has(restore(&server, &file, &["--replace"]).await.failure(), "another `ingle serve` is running");
    restore(&new, &file, &[]).await.ok();
    assert_has(restore(&new, &file, &[]).await.failure(), "has data in it, and nothing was changed");
    let aside = restore(&new, &file, &["--replace"]).await.ok();
    assert!(
        Path::new(aside.split("is now in ").nth(1).unwrap().split(".\n").next().unwrap()).join("ingle.db").exists()
    );
    new.variables.clear();
    new.serve().await;
    assert_eq!(new.sh("echo up").await.ok(), "up\n");

    let keys = json!({"p256dh": PUSH_KEY, "auth": "A".repeat(22)});
    let pushes = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    server.variables.push(("INGLE_PUSH_HOSTS", pushes.local_addr().unwrap().to_string()));
    server.restart(Signal::SIGTERM).await;
    server
        .post(
            "/push/subscriptions",
            json!({"endpoint": format!("http://{}/", pushes.local_addr().unwrap()), "keys": keys}),
        )
        .await;
    std::fs::remove_dir_all(&shelf).unwrap();
    assert_has(server.cli(&["nightly", "run"]).await.failure(), "can't write in");
    let status = server.cli(&["admin", "status"]).await.ok();
    assert_has(&status, "The last backup failed.");
    assert_has(&status, "the last good one was taken at 20");
    tokio::time::timeout(PATIENCE, pushes.accept()).await.expect("a push is sent").unwrap();
}

#[tokio::test]
async fn a_backup_is_not_put_in_the_data_folder() {
    let server = Server::start().await;
    let link = server.scratch().join("link");
    std::os::unix::fs::symlink(server.data.join("machines"), &link).unwrap();
    for file in [server.data.join("b.age"), link.join("b.age")] {
        assert_has(with_passphrase(&server, PASSPHRASE, "backup", &file, &[]).await.failure(), "would be lost with it");
    }
}

#[tokio::test]
async fn a_backup_stores_once_what_disks_checkpoints_and_forks_share() {
    let server = Server::with_agent().await;
    let size_of_backup = async || {
        let file = server.scratch().join("backup");
        let _ = std::fs::remove_file(&file);
        with_passphrase(&server, PASSPHRASE, "backup", &file, &[]).await.ok();
        file.metadata().unwrap().len()
    };
    server.sh("head -c 30M /dev/urandom >big").await.ok();
    let alone = size_of_backup().await;
    for name in ["one", "two"] {
        server.turn(&format!("!echo {name} >file")).await;
        server.cli(&["checkpoint", "create", "ada", name]).await.ok();
    }
    server.cli(&["agent", "fork", "ada", "fork"]).await.ok();
    let shared = size_of_backup().await;
    assert!(shared < alone + (10 << 20), "{alone} bytes became {shared}");

    let mut restored = empty_box();
    with_passphrase(&restored, PASSPHRASE, "restore", &server.scratch().join("backup"), &[]).await.ok();
    restored.serve().await;
    let look = async |server: &Server, agent| server.cli(&["exec", agent, "--", "sha256sum", "big", "file"]).await.ok();
    assert_eq!(look(&restored, "fork").await, look(&server, "ada").await);
    restored.cli(&["checkpoint", "restore", "ada", "one"]).await.ok();
    assert_eq!(restored.sh("cat file").await.ok(), "one\n");
}
