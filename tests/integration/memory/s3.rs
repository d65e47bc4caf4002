//! Against SeaweedFS, and git-remote-s3. `tests/run` installs both, and then includes these tests.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::moving::shell;
use crate::support::internet::Internet;
use crate::support::notes::MEMORY;
use crate::support::*;

const ENDPOINT: &str = "http://127.0.0.1:8333";
const SECRET: &str = "s3-canary-0f3a9c";

/// SeaweedFS keeps its sockets at fixed paths in /tmp, so only one can run at a time.
static ONE_STORE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

fn programs() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("s3/bin")
}

async fn python(server: &Server, script: &str) -> Ran {
    let keys = format!(
        "AWS_ENDPOINT_URL={ENDPOINT} AWS_ACCESS_KEY_ID=ingle AWS_SECRET_ACCESS_KEY={SECRET} AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true"
    );
    shell(server, &format!("export PATH={}:$PATH {keys}; s3() {{ python -c \"import boto3; s3 = boto3.client('s3'); $1\"; }}; {script}", programs().display())).await
}

async fn start_store(server: &Server) -> Child {
    let (folder, identity) = (
        server.scratch().join("store"),
        json!({"name": "ingle", "credentials": [{"accessKey": "ingle", "secretKey": SECRET}], "actions": ["Admin"]}),
    );
    notes::put(&folder, "s3.json", json!({"identities": [identity]}).to_string());
    let mut weed = Command::new(programs().join("weed"));
    weed.args([
        "server",
        "-ip=127.0.0.1",
        "-dir=.",
        "-s3",
        "-s3.config=s3.json",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-volume.minFreeSpace=0",
    ]);
    let weed = weed
        .current_dir(&folder)
        .env("TMPDIR", &folder)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    until("it listens", async || http().get(ENDPOINT).send().await.is_ok()).await;
    until("it has the bucket", async || python(server, "s3 \"s3.create_bucket(Bucket='home')\"").await.code == 0).await;
    weed
}

/// As Backblaze B2 does by default.
async fn keep_versions(server: &Server) {
    let enable = "s3.put_bucket_versioning(Bucket='home', VersioningConfiguration={'Status': 'Enabled'})";
    python(server, &format!("s3 \"{enable}\"")).await.ok();
}

/// Each key that has a version or a delete marker in the bucket.
async fn all_versions(server: &Server) -> String {
    let list = "page = s3.list_object_versions(Bucket='home'); \
        print(*sorted({one['Key'] for one in page['Versions'] + page.get('DeleteMarkers', [])}))";
    python(server, &format!("s3 \"{list}\"")).await.ok()
}

async fn set_remote(server: &Server, secret: &str) -> Ran {
    let set =
        ["memory", "remote", "set", "ada", "s3://home/agents/ada", "--endpoint", ENDPOINT, "--access-key-id", "ingle"];
    run(&mut server.command(&set), secret.as_bytes()).await
}

async fn remote_when(server: &Server, holds: impl Fn(&Value) -> bool) -> Value {
    eventually("the remote is as it should be", async || {
        Some(server.get(MEMORY).await["remote"].clone()).filter(&holds)
    })
    .await
}

#[tokio::test]
#[ignore = "it needs an S3 server"]
async fn a_memory_is_replicated_through_an_outage_and_a_forget_and_restored_on_a_new_box() {
    let (_internet, server, _model) = Internet::with_agent("listed", &[("INGLE_REPLICATE_AFTER", "1s")]).await;
    let _only_store = ONE_STORE.lock().await;
    let _store = start_store(&server).await;
    assert_has(set_remote(&server, "wrong").await.failure(), "403");
    set_remote(&server, SECRET).await.ok();
    server.sh("echo one >/memory/a.md; echo quokka >/memory/b.md").await.ok();
    let is_caught_up = |remote: &Value| remote["behind_since"].is_null();
    let check = async |expected: &str| {
        remote_when(&server, is_caught_up).await;
        let head = server.get(MEMORY).await["head"].as_str().unwrap().to_owned();
        assert_eq!(all_versions(&server).await, format!("agents/ada/HEAD agents/ada/refs/heads/main/{head}.bundle\n"));
        let clone = "rm -rf clone; git clone -q s3://home/agents/ada clone; cd clone; git fsck --strict; cat ?.md";
        assert_eq!(python(&server, clone).await.ok(), expected);
    };
    check("one\nquokka\n").await;
    keep_versions(&server).await;

    shell(
        &server,
        "ip rule add pref 1 lookup local; ip rule del pref 0; ip rule add pref 0 ipproto tcp dport 8333 prohibit",
    )
    .await
    .ok();
    assert_eq!(server.turn("!echo two >>/memory/a.md; echo done").await.1.results(), ["done\n"]);
    assert!(remote_when(&server, |remote| remote["failure"].is_string()).await["behind_since"].is_string());
    shell(&server, "ip rule del pref 0").await.ok();
    check("one\ntwo\nquokka\n").await;
    server.cli(&["memory", "forget", "ada", "b.md"]).await.ok();
    check("one\ntwo\n").await;
    assert!(server.files_with(SECRET).iter().all(|file| file.contains("/store/")));

    let new = Server::with_agent().await;
    set_remote(&new, SECRET).await.ok();
    assert_has(
        remote_when(&new, |remote| remote["failure"].is_string()).await["failure"].as_str().unwrap(),
        "Restore from it",
    );
    new.cli(&["memory", "remote", "restore", "ada"]).await.ok();
    assert_eq!(new.git("log").await, server.git("log").await);
    remote_when(&new, is_caught_up).await;
}

/// SeaweedFS has no temporary credentials without an identity provider, so this only sees that the token is sent.
#[tokio::test]
async fn a_session_token_is_signed_into_each_request_and_only_an_admin_names_a_remote() {
    let (internet, server, _model) = Internet::with_agent("listed", &[]).await;
    let remote = json!({"url": "s3://home/ada", "endpoint": "http://a.example.com", "access_key_id": "id", "secret_access_key": SECRET, "session_token": "brief"});
    assert_eq!(server.call(reqwest::Method::PUT, &format!("{MEMORY}/remote"), remote.clone()).await.0, 502);
    assert!(
        internet.site.last_request().contains("X-Amz-Security-Token=brief")
            && !internet.site.last_request().contains(SECRET)
    );

    server.cli(&["user", "add", "alice"]).await.ok();
    server.cli(&["agent", "create", "ada", "--owner", "alice"]).await.ok();
    let put = server.anonymous(reqwest::Method::PUT, &format!("/api/v1{MEMORY}/remote")).json(&remote);
    assert_eq!(
        put.bearer_auth(server.cli(&["token", "create", "alice"]).await.ok().trim()).send().await.unwrap().status(),
        403
    );
}

#[tokio::test]
#[ignore = "needs SeaweedFS: tests/run installs it"]
async fn a_nightly_backup_goes_to_s3_in_parts_and_the_oldest_is_removed() {
    let (_internet, server) = (Internet::enter().await, Server::with_agent().await);
    let _only_store = ONE_STORE.lock().await;
    let _store = start_store(&server).await;
    keep_versions(&server).await;
    let set =
        ["nightly", "set", "s3://home/backups", "--keep", "1", "--endpoint", ENDPOINT, "--access-key-id", "ingle"];
    assert_has(run(&mut server.command(&set), b"wrong").await.failure(), "Check the keys");
    run(&mut server.command(&set), format!("{SECRET}\u{200b}\n").as_bytes()).await.ok();
    server.cli(&["nightly", "run"]).await.ok();
    // Its image makes the next one large.
    server.sh("true").await.ok();
    let outcome = server.cli(&["nightly", "run", "--json"]).await.json()["outcome"].take();
    let listed = python(
        &server,
        "s3 \"print(*[(o['Key'], o['Size']) for o in s3.list_objects_v2(Bucket='home')['Contents']])\"",
    )
    .await
    .ok();
    assert_eq!(
        listed,
        format!("('{}', {})\n", outcome["place"].as_str().unwrap().trim_start_matches("s3://home/"), outcome["bytes"])
    );
    assert_eq!(format!("s3://home/{}", all_versions(&server).await.trim()), outcome["place"]);
    assert!(outcome["bytes"].as_u64() > Some(64 << 20));
}
