//! What an admin sees and does.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::internet::on_host;
use crate::support::model::say;
use crate::support::*;

#[tokio::test]
async fn a_user_is_limited_metered_exported_disabled_and_deleted() {
    let (server, model) = Server::with_model("anthropic").await;
    let cli = async |line: &str| server.cli(&line.split(' ').collect::<Vec<_>>()).await;
    for line in [
        "user add alice",
        "provider grant test alice",
        "user set alice --most-agents 1",
        "price set test/scripted --input 1 --output 2",
    ] {
        cli(line).await.ok();
    }
    cli("agent create bo --owner alice --model test/scripted").await.ok();
    assert_has(cli("agent create another --owner alice").await.failure(), "at most 1 agent.");
    model.script([say("Hello.")]);
    for line in [
        "ask bo Private-words",
        "exec bo -- touch private-file",
        "schedule add bo --every 1d !true",
        "egress deny bo example.com",
        "browser create main",
    ] {
        cli(&format!("--as alice {line}")).await.ok();
    }
    run(
        &mut server.command(&["--as", "alice", "secret", "set", "KEY", "--agent", "bo", "--host", "example.org"]),
        b"canary-value",
    )
    .await
    .ok();
    let hook = cli("--as alice webhook add bo Look --json").await.json()["url"]
        .as_str()
        .unwrap()
        .replace("localhost", "127.0.0.1");
    let (token, cookie) = (cli("token create alice").await.ok(), server.sign_in("alice").await);

    let zip = server.scratch().join("alice.zip");
    cli(&format!("--as alice user export {}", zip.display())).await.ok();
    let unpacked = on_host(&format!(
        "cd {}; python3 -m zipfile -e alice.zip out; cd out; cat account.json agents/bo/*.json agents/bo/conversations/*; tar tzf agents/bo/files.tar.gz; rm -r ../out ../alice.zip",
        server.scratch().display()
    ));
    assert!(
        ["\"main\"", "example.org", "!true", "Private-words", "private-file"]
            .iter()
            .all(|part| unpacked.contains(part))
            && !unpacked.contains("canary"),
        "{unpacked}"
    );

    let machine = server.get("/admin/machines").await["items"][0].clone();
    assert!(
        machine["agent"] == "bo" && machine["state"] == "running" && machine["disk_used_bytes"].as_u64() > Some(0),
        "{machine}"
    );
    let statuses = async || {
        let me = server.anonymous(Method::GET, "/api/v1/me").bearer_auth(token.trim());
        let requests = [me, server.anonymous(Method::GET, "/").header("cookie", &cookie)];
        futures_util::future::join_all(requests.map(async |request| request.send().await.unwrap().status().as_u16()))
            .await
    };
    assert_eq!(statuses().await, [200, 200]);
    let link = cli("link alice --json").await.json();
    cli("user disable alice").await.ok();
    assert_eq!(statuses().await, [401, 303]);
    assert_eq!(
        http().post(link["url"].as_str().unwrap().replace("localhost", "127.0.0.1")).send().await.unwrap().status(),
        403
    );
    assert_eq!(
        (
            http().post(&hook).send().await.unwrap().status().as_u16(),
            server.get("/admin/status").await["machines_running"].as_u64() < Some(2)
        ),
        (404, true)
    );
    let is_metered = |row: &&Value| row["agent"] == "bo" && row["machine_ms"].as_u64() > Some(0);
    let row = eventually("its time is there", async || {
        server.get("/admin/usage").await["items"].as_array().unwrap().iter().find(is_metered).cloned()
    })
    .await;
    assert!(
        row["user"] == "alice"
            && row["cost"].as_u64() > Some(0)
            && row["tokens"].as_u64() > row["cached_tokens"].as_u64(),
        "{row}"
    );
    cli("user enable alice").await.ok();
    assert_eq!(statuses().await, [200, 303]);
    assert!(cli("--as alice schedule list bo --json").await.json()[0]["next_at"].is_null());

    let scrape =
        async |token: &str| server.anonymous(Method::GET, "/metrics").bearer_auth(token.trim()).send().await.unwrap();
    let own = cli("admin metrics-token").await.ok();
    assert_has(scrape(&own).await.text().await.unwrap(), "ingle_model_calls_total{user=\"alice\"} 1\n");
    assert_eq!(
        [
            scrape(&token).await.status(),
            server.anonymous(Method::GET, "/api/v1/me").bearer_auth(own.trim()).send().await.unwrap().status()
        ],
        [401, 401]
    );
    cli("user set alice --daily-budget 3").await.ok();
    cli(&format!("admin machine stop {}", machine["id"].as_str().unwrap())).await.ok();
    for line in ["provider withhold test alice", "provider withhold test alice", "user invite cy", "user uninvite cy"] {
        cli(line).await.ok();
    }
    let audit = cli("admin audit").await.ok();
    assert_eq!(["grant_provider", "withhold_provider"].map(|action| audit.matches(action).count()), [1, 1], "{audit}");
    for entry in [
        "bo: deny example.com",
        "bo: KEY for example.org",
        "alice: bo",
        "alice: test",
        "alice: $3 a day",
        "cancel_invitation",
        "disable_user",
        "sign_in",
    ] {
        assert_has(&audit, entry);
    }

    assert_has(cli("user set admin --role member").await.failure(), "the only admin");
    assert_has(cli("user delete admin --yes").await.failure(), "yourself");
    let id = server.get("/users").await["items"][1]["id"].as_str().unwrap().to_owned();
    cli("user delete alice --yes").await.ok();
    let audit = cli("admin audit").await.ok();
    assert_eq!(["disable_user", "delete_user"].map(|action| audit.matches(action).count()), [1, 1], "{audit}");
    let database = server.database();
    let tables: Vec<String> =
        ::store::Sql::all(&database, "SELECT name FROM sqlite_schema WHERE type = 'table'", [], ::store::value)
            .unwrap();
    for table in tables {
        let rows = ::store::Sql::all(&database, &format!("SELECT * FROM {table}"), [], |row: &rusqlite::Row| {
            Ok(format!("{row:?}"))
        })
        .unwrap();
        assert!(!rows.concat().contains(&id) && !rows.concat().contains("Private"), "{table}: {rows:?}");
    }
    assert!(!server.data.join("machines").join(machine["id"].as_str().unwrap()).exists());
}

#[tokio::test]
async fn what_deleted_users_and_agents_cost_stays_and_their_names_go() {
    let (mut server, model) = Server::with_model("anthropic").await;
    let cli = async |line: &str| server.cli(&line.split(' ').collect::<Vec<_>>()).await.ok();
    model.script([say("One."), say("Two.")]);
    for line in [
        "price set test/scripted --input 1 --output 2",
        "user invite zebedee --model test/scripted",
        "user set zebedee --daily-budget 3",
        "agent create quokka --owner zebedee --model test/scripted",
        "--as zebedee ask quokka Hello",
        "--as zebedee egress deny quokka private-clinic.example",
        "--as zebedee ask Assistant Hello",
    ] {
        cli(line).await;
    }
    let left_out = r#"INSERT INTO backups (id, at, is_nightly, outcome) VALUES (1, 0, 0, '{"left_out": ["zebedee/quokka: it was busy"]}')"#;
    server.database().execute(left_out, []).unwrap();
    let totals = async || {
        let usage = server.get("/admin/usage").await;
        let rows = usage["items"].as_array().unwrap();
        ["cost", "tokens"].map(|amount| rows.iter().map(|row| row[amount].as_u64().unwrap()).sum::<u64>())
    };
    let named_in_the_data = |name: &str| {
        let data = server.data.display().to_string();
        server.files_with(name).into_iter().filter(|file| file.starts_with(&data)).collect::<Vec<_>>()
    };
    let before = totals().await;
    assert!(before[0] > 0);

    cli("--as zebedee agent delete quokka --yes").await;
    assert_eq!(totals().await, before);
    assert_eq!([named_in_the_data("quokka"), named_in_the_data("private-clinic")].concat(), [""; 0]);
    cli("user delete zebedee --yes").await;
    assert_eq!(totals().await, before);
    assert_eq!(named_in_the_data("zebedee"), [""; 0]);
    assert_eq!(
        server.get("/backups").await["items"][0]["outcome"]["left_out"],
        json!(["a deleted agent: it was busy"])
    );

    server.restart(Signal::SIGTERM).await;
    let metrics = server.anonymous(Method::GET, "/metrics").bearer_auth(&server.token).send().await.unwrap();
    assert_has(metrics.text().await.unwrap(), "ingle_model_calls_total{user=\"Deleted users\"} 2\n");
}

#[tokio::test]
async fn a_backup_that_has_grown_old_is_a_concern() {
    let mut server = Server::new().at("2027-01-01T12:00:00Z");
    server.serve().await;
    let file = server.scratch().join("backup.age");
    run(server.command(&["backup", "--no-disks"]).arg(file), b"a pass phrase").await.ok();
    assert_eq!(server.get("/admin/status").await["concerns"], json!([]));
    server.set_clock("2027-07-20T13:00:00Z");
    assert_has(server.cli(&["admin", "status"]).await.ok(), "backups are off, and the last backup is 200 days old");
}

#[tokio::test]
async fn what_is_older_than_its_retention_is_deleted() {
    let mut server = Server::new().at("2027-01-01T12:00:00Z");
    server.serve().await;
    server.post("/agents", json!({"name": "ada"})).await;
    let (old, _) = server.turn("!true").await;
    server.cli(&["admin", "retention", "--conversations", "30", "--logs", "30"]).await.ok();
    server.set_clock("2027-01-20T12:00:00Z");
    let (newer, _) = server.turn("!true").await;
    server.set_clock("2027-02-05T12:00:00Z");
    server.restart(Signal::SIGTERM).await;
    until("it has gone", async || server.call(Method::GET, &old, Value::Null).await.0 == 404).await;
    assert_eq!(
        (
            server.call(Method::GET, &newer, Value::Null).await.0.as_u16(),
            server.get("/admin/audit").await["items"].clone()
        ),
        (200, json!([]))
    );
}

#[tokio::test]
async fn an_agent_is_deleted_whole_even_if_the_client_hangs_up() {
    let server = Server::with_agent().await;
    server.cli(&["agent", "set", "ada", "--daily-budget", "1"]).await.ok();
    server.write_note("tea.md", "Oolong.").await;
    // So that the machine takes a while to stop.
    server.sh("trap '' TERM; sleep 1000 &>/dev/null &").await.ok();
    let folders = [server.machine_folder().await, server.repository().await];
    let is_unlisted = async || server.call(Method::GET, "/agents/ada", Value::Null).await.0 == 404;
    tokio::select! {
    _ = server.api(Method::DELETE, "/agents/ada").send() => {}
    () = until("its row has gone", is_unlisted) => {}
    }
    until("its files have gone", async || !folders.iter().any(|folder| folder.exists())).await;
    let database = server.database();
    assert_eq!(database.query_row("SELECT count(*) FROM budgets", [], ::store::value::<u32>).unwrap(), 0);
}
