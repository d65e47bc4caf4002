//! Disposable agents, services, and exporting and deleting an agent.

use std::io::Read;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::conversations::Events;
use crate::support::model::{Step, bash, say};
use crate::support::*;

async fn disposable() -> (Server, model::Model) {
    let (server, model) = Server::with_model("anthropic").await;
    server.set(json!({"machine": {"disposable": true}})).await;
    (server, model)
}

async fn let_it_sleep(server: &Server) {
    server.set(json!({"machine": {"idle_after_seconds": 1}})).await;
    until("it sleeps", async || matches!(server.machine().await["state"].as_str(), Some("off" | "suspended"))).await;
    server.set(json!({"machine": {"idle_after_seconds": 300}})).await;
}

const LEAVE_TRACES: &str = "touch file ~/file /etc/file";
const TRACES: &str = "ls file ~/file /etc/file 2>/dev/null | wc -l";

#[tokio::test]
async fn a_disposable_machine_with_no_task_is_wiped_however_it_stops_and_its_conversations_stay() {
    let (mut server, model) = disposable().await;
    model.script([bash(LEAVE_TRACES), say("Done.")]);
    let (conversation, events) = server.turn("Go").await;
    assert_has(model.requests()[0].to_string(), "disposable");
    assert_eq!(server.sh(TRACES).await.ok(), "3\n", "it is kept for as long as it runs");
    server.post("/agents/ada/machine/stop", Value::Null).await;

    assert_eq!(server.sh(&format!("{TRACES}; {LEAVE_TRACES}")).await.ok(), "0\n");
    let_it_sleep(&server).await;
    let files = std::fs::read_dir(server.machine_folder().await).unwrap().map(|entry| entry.unwrap().file_name());
    let kept: Vec<_> = files.filter(|name| !name.to_string_lossy().contains("skills")).collect();
    assert_eq!(kept, [""; 0]);

    for signal in [None, Some(Signal::SIGTERM), Some(Signal::SIGKILL)] {
        assert_eq!(server.sh(&format!("{TRACES}; {LEAVE_TRACES}")).await.ok(), "0\n", "before {signal:?}");
        match signal {
            Some(signal) => server.restart(signal).await,
            None => drop(server.post("/agents/ada/machine/stop", Value::Null).await),
        }
    }
    assert_eq!(server.sh(TRACES).await.ok(), "0\n");
    assert_eq!(server.events(&conversation).await, events);
}

#[tokio::test]
async fn a_disposable_machine_keeps_its_files_under_a_turn_a_job_or_a_checkpoint() {
    let (mut server, model) = disposable().await;
    model.script([bash(LEAVE_TRACES), Step { hold: true, ..say("Thinking") }]);
    let conversation = server.begin("Go").await;
    until("the model is asked again", async || model.requests().len() == 2).await;
    server.post("/agents/ada/machine/stop", Value::Null).await;
    model.script([bash(TRACES), say("Done.")]);
    server.restart(Signal::SIGKILL).await;
    assert_eq!(server.settled(&conversation).await.results()[1], "3\n");

    server.job("sleep 1000", json!({})).await;
    server.post("/agents/ada/machine/suspend", Value::Null).await;
    assert_eq!(server.sh(TRACES).await.ok(), "3\n");
    server.cli(&["checkpoint", "create", "ada", "start"]).await.ok();
    server.post("/agents/ada/machine/stop", Value::Null).await;
    assert_eq!(server.sh(TRACES).await.ok(), "0\n");
    server.cli(&["checkpoint", "restore", "ada", "start"]).await.ok();
    server.post("/agents/ada/machine/stop", Value::Null).await;
    server.restart(Signal::SIGTERM).await;
    assert_eq!(server.sh(TRACES).await.ok(), "3\n");
}

#[tokio::test]
async fn a_tasks_files_last_through_sleep_and_the_next_task_starts_clean() {
    let (mut server, model) = disposable().await;
    let upload = server.api(reqwest::Method::POST, "/agents/ada/uploads?name=bill.txt").body("Twelve euros\n");
    upload.send().await.unwrap().error_for_status().unwrap();
    model.script([bash(LEAVE_TRACES), say("Which account?")]);
    let begun = server.post("/agents/ada/conversations", json!({"text": "Pay this", "files": ["bill.txt"]})).await;
    let first = format!("/conversations/{}", begun["conversation"].as_str().unwrap());
    server.settled(&first).await;
    let look = format!("!{TRACES}; cat uploads/bill.txt 2>/dev/null; touch ~/file");
    let seen = |events: Events| events.results().last().unwrap().trim().to_owned();

    let_it_sleep(&server).await;
    server.restart(Signal::SIGTERM).await;
    assert_eq!(seen(server.next_turn(&first, &look).await), "3\nTwelve euros");
    assert_eq!(seen(server.turn(&look).await.1), "0", "the machine was still running");

    let events = server.next_turn(&first, &look).await;
    assert_has(events.texts("notice")[0], "The attached files have been put back.");
    assert_eq!(seen(events), "0\nTwelve euros");

    // A task that is under way keeps its files, whatever else begins.
    model.script([Step { hold: true, ..say("Thinking") }]);
    server.send(&first, "Go on").await;
    until("the model is asked again", async || model.requests().len() == 3).await;
    let (overlapping, events) = server.turn(&look).await;
    assert_eq!(seen(events), "1\nTwelve euros");
    model.release();
    server.settled(&first).await;

    let_it_sleep(&server).await;
    let disk = server.disks_folder().await.join("data.ext4");
    assert!(disk.exists());
    for conversation in [first, overlapping] {
        server.expect(reqwest::Method::DELETE, &conversation, Value::Null).await;
    }
    let_it_sleep(&server).await;
    until("it is wiped", async || !disk.exists()).await;

    // Each run of a schedule is a task, though they share a conversation.
    let schedule = json!({"every": "1d", "text": look});
    let id = server.post("/agents/ada/schedules", schedule).await["id"].as_str().unwrap().to_owned();
    for _ in 0..2 {
        let run = server.post(&format!("/schedules/{id}/run"), Value::Null).await;
        let conversation = format!("/conversations/{}", run["id"].as_str().unwrap());
        assert_eq!(seen(server.settled(&conversation).await), "0");
    }
}

#[tokio::test]
async fn no_change_of_settings_costs_a_machine_its_files() {
    let server = Server::start().await;
    server.cli(&["agent", "create", "ada", "--disposable"]).await.ok();
    server.sh(LEAVE_TRACES).await.ok();
    server.cli(&["agent", "set", "ada", "--persistent"]).await.ok();
    let (status, problem) =
        server.call(reqwest::Method::PATCH, "/agents/ada", json!({"machine": {"disposable": true}})).await;
    assert_eq!((status.as_u16(), problem["detail"].as_str().unwrap().contains("has files")), (422, true));
    assert_has(server.cli(&["agent", "set", "ada", "--disk", "1G"]).await.failure(), "not shrink");
    server.cli(&["agent", "set", "ada", "--disk", "12G"]).await.ok();
    server.cli(&["agent", "set", "ada", "--disk", "8G"]).await.ok();
    server.cli(&["machine", "stop", "ada"]).await.ok();
    assert_eq!(server.sh(TRACES).await.ok(), "3\n");
}

#[tokio::test]
async fn a_service_starts_at_each_boot_and_again_when_it_ends_and_keeps_nothing_awake() {
    let server = Server::with_agent().await;
    let starts = async |count: usize| {
        let expected = "it's /workspace/app\n".repeat(count);
        until("it has started", async || server.sh("cat app/starts").await.stdout == expected).await;
    };
    server
        .sh(r#"mkdir app; cd app; services add web sh -c "echo \"it's \$PWD\" | tee -a starts; exec sleep 1004""#)
        .await
        .ok();
    starts(1).await;
    assert_has(server.sh("services list").await.ok(), "web\trunning");
    until("it is killed", async || server.sh("pkill -xf 'sleep 1004'").await.code == 0).await;
    starts(2).await;
    assert_has(server.sh("services logs web").await.ok(), "It ended with code 143");

    server.set(json!({"machine": {"idle_after_seconds": 1}})).await;
    until("it sleeps", async || server.machine().await["state"] == "off").await;
    server.set(json!({"machine": {"idle_after_seconds": 300}})).await;
    server.cli(&["machine", "rebuild", "ada"]).await.ok();
    starts(3).await;
    server.cli(&["agent", "set", "ada", "--services", "false"]).await.ok();
    server.cli(&["machine", "stop", "ada"]).await.ok();
    assert_has(server.sh("services list").await.ok(), "web\tstopped");

    server.sh("services add loud 'head -c 20000000 /dev/zero; echo; echo end; sleep 1d'").await.ok();
    until("it has had its say", async || server.sh("tail -n1 /var/log/services/loud").await.stdout == "end\n").await;
    let kept: u32 =
        server.sh("cat /var/log/services/loud* | wc -c; services remove loud").await.ok().trim().parse().unwrap();
    assert!(kept < 9_000_000, "{kept}");

    assert_has(server.sh("services add ../x true").await.failure(), "a name is");
    assert_has(server.sh("services remove typo").await.failure(), "no service called typo");
    assert_eq!(server.sh("services remove web; services list; pgrep -cf '^sleep 1004'").await.stdout, "0\n");
}

#[tokio::test]
async fn an_export_has_everything_and_a_delete_leaves_nothing() {
    let server = Server::with_agent().await;
    let (conversation, _) = server.turn("!head -c 3000000 /dev/urandom >big; echo home >~/note; sha256sum big").await;
    let (sum, folder) = (server.sh("sha256sum big").await.ok(), server.machine_folder().await);
    server.cli(&["checkpoint", "create", "ada"]).await.ok();
    let file = server.scratch().join("ada.zip");
    let delete = async || server.cli(&["agent", "delete", "ada", "--yes", "--export", file.to_str().unwrap()]).await;

    server.sh("mv /usr/bin/gzip /usr/bin/gone").await.ok();
    assert_has(delete().await.failure(), "nothing was deleted");
    assert!(!file.exists() && !file.with_added_extension("part").exists());
    server.sh("mv /usr/bin/gone /usr/bin/gzip").await.ok();
    delete().await.ok();
    assert!(!folder.exists());
    let database = server.database();
    for table in ["agents", "machines", "conversations", "events", "timings"] {
        assert_eq!(
            database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)),
            Ok(0),
            "{table}"
        );
    }

    let mut zip = zip::ZipArchive::new(std::fs::File::open(file).unwrap()).unwrap();
    let mut read = |name: &str| {
        let mut bytes = Vec::new();
        zip.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    };
    assert_eq!(serde_json::from_slice::<Value>(&read("agent.json")).unwrap()["name"], "ada");
    assert_has(String::from_utf8(read(&format!("{}.jsonl", &conversation[1..]))).unwrap(), sum.trim());
    let mut unpack = tokio::process::Command::new("sh");
    unpack.args(["-c", "tar xz && cat root/note && cd workspace && sha256sum big"]).current_dir(server.scratch());
    assert_eq!(
        run(unpack.stdout(std::process::Stdio::piped()), &read("files.tar.gz")).await.ok(),
        format!("home\n{sum}")
    );
}
