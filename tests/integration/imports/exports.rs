//! Ingle's own exports, read back in on another box.

use std::path::Path;

use reqwest::Method;
use serde_json::{Value, json};

use super::{import, names};
use crate::support::model::{bash, say};
use crate::support::notes::MEMORY;
use crate::support::*;

async fn run_all(server: &Server, commands: &[&str]) -> Vec<String> {
    let mut outputs = Vec::new();
    for command in commands {
        outputs.push(server.cli(&command.split(' ').collect::<Vec<_>>()).await.ok());
    }
    outputs
}

/// One field of each item of a list.
async fn column(server: &Server, path: &str, field: &str) -> Vec<Value> {
    server.get(path).await["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[tokio::test]
async fn an_export_reads_back_in_whole_on_another_box() {
    let (old, model) = Server::with_model("anthropic").await;
    old.set(json!({"instructions": "Be brief.", "max_steps": 7})).await;
    old.write_note("boiler.md", "The boiler is serviced in October.").await;
    model.script([bash("echo kept > /workspace/kept.txt; echo mine > ~/.profile"), say("Written.")]);
    let (conversation, events) = old.turn("Write it down").await;
    let skill = old.api(Method::POST, "/agents/ada/skills").body("---\nname: own\ndescription: Mine.\n---\nDo it.");
    skill.send().await.unwrap().error_for_status().unwrap();
    old.expect(Method::PUT, "/agents/ada/mcp/notes", json!({"command": "true"})).await;
    let remote = json!({"url": "http://127.0.0.1:1/mcp", "token": "made-up-token", "header": "X-Api-Key"});
    old.expect(Method::PUT, "/agents/ada/mcp/remote", remote).await;
    old.set_secret("TOKEN", "a-secret-value", &["--host", "example.com"]).await.ok();
    let setup = [
        "agent set ada --daily-budget 2",
        "skill enable ada own",
        "egress deny ada example.org",
        "schedule add ada --cron @daily --tz Europe/Lisbon Tidy",
        "webhook add ada Alerts",
    ];
    run_all(&old, &setup).await;
    let zip = old.scratch().join("ada.zip");
    std::fs::write(&zip, old.api(Method::GET, "/agents/ada/export").send().await.unwrap().bytes().await.unwrap())
        .unwrap();

    let mut new = Server::new();
    new.serve().await;
    new.add_provider("test", "anthropic", &model).await;
    let report = import(&new, &zip, &[]).await.ok();
    assert_has(&report, "TOKEN");
    assert_has(&report, "with the header X-Api-Key");
    let (before, after) = (old.get("/agents/ada").await, new.get("/agents/ada").await);
    for field in ["instructions", "model", "max_steps", "tools", "machine"] {
        assert_eq!(after[field], before[field], "{field}");
    }
    let same = ["memory read ada boiler.md", "skill list ada"];
    assert_eq!(run_all(&new, &same).await, run_all(&old, &same).await);
    for (path, field) in [
        ("/agents/ada/schedules", "timing"),
        ("/agents/ada/schedules", "time_zone"),
        ("/agents/ada/mcp", "command"),
        ("/agents/ada/webhooks", "text"),
        ("/agents/ada/conversations", "title"),
    ] {
        assert_eq!(column(&new, path, field).await, column(&old, path, field).await, "{path} {field}");
    }
    let commits = format!("{MEMORY}/commits");
    let history = column(&new, &commits, "id").await;
    assert!(column(&old, &commits, "id").await.iter().all(|commit| history.contains(commit)));
    assert_has(new.cli(&["egress", "list", "ada"]).await.ok(), "example.org");
    assert_has(new.cli(&["budget", "ada"]).await.ok(), "$2");
    assert_eq!(new.sh("cat /workspace/kept.txt ~/.profile").await.ok(), "kept\nmine\n");

    assert_eq!(new.events(&conversation).await.kinds(), events.kinds());
    assert_has(new.cli(&["undo", "ada", "--yes"]).await.failure(), "from before an import");
    model.script([say("It is in kept.txt.")]);
    assert_eq!(new.next_turn(&conversation, "Where?").await.reply(), "It is in kept.txt.");
    assert_has(model.last_request(), "echo kept");
}

/// The release with that format made both, of a box with the agent `ada` and what is looked for here.
async fn assert_exports_read_in(format: u32) {
    let exports = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/exports");
    let server = Server::start().await;
    import(&server, &exports.join(format!("{format}-account.zip")), &[]).await.ok();
    import(&server, &exports.join(format!("{format}-agent.zip")), &["--name", "alone"]).await.ok();
    assert_eq!(names(&server).await, ["ada", "alone"]);
    for agent in ["ada", "alone"] {
        assert_eq!(server.get(&format!("/agents/{agent}")).await["instructions"], "Be brief.");
        assert_has(server.cli(&["memory", "read", agent, "boiler.md"]).await.ok(), "October");
        assert_eq!(server.cli(&["exec", agent, "--", "cat", "kept.txt"]).await.ok(), "kept\n");
        assert_eq!(column(&server, &format!("/agents/{agent}/conversations"), "title").await.len(), 1);
        assert_has(server.cli(&["undo", agent, "--yes"]).await.failure(), "from before an import");
    }
    assert_has(server.cli(&["schedule", "list", "ada"]).await.ok(), "Check the boiler");
    assert_has(server.cli(&["egress", "list", "ada"]).await.ok(), "example.org");
}

#[tokio::test]
async fn the_exports_of_each_release_read_in() {
    assert_exports_read_in(9).await;
    assert_exports_read_in(10).await;
}
