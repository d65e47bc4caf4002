//! The homes of OpenClaw and Hermes. Small ones are written here. `tests/run peers` has the programs write real ones.

use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;

use super::{import, names};
use crate::support::campaign::{Campaign, command};
use crate::support::internet::on_host;
use crate::support::model::{KEY, Model, say};
use crate::support::notes::put;
use crate::support::telegram::Telegram;
use crate::support::*;

const TIDES: &str = "---\nname: tides\ndescription: Look up the tides.\n---\nRun {baseDir}/scripts/tides.sh.\n";

/// As version 2026.3 lays it out, with its settings in two files of JSON5.
fn openclaw_home(server: &Server, model_url: &str, bot_token: &str) -> PathBuf {
    let home = server.scratch().join("ana/.openclaw");
    let settings = format!(
        "// Mine.
        {{
          agents: {{defaults: {{model: {{primary: 'local/scripted'}}, workspace: '/home/ana/.openclaw/workspace'}}}},
          models: {{providers: {{local: {{baseUrl: '{model_url}/v1', api: 'openai-completions', apiKey: '${{LOCAL_KEY}}'}}}}}},
          channels: {{telegram: {{botToken: '{bot_token}'}}, whatsapp: {{}}}},
          mcp: {{$include: './mcp.json5'}},
        }}"
    );
    let servers = "{servers: {docs: {url: 'https://docs.example/mcp', headers: {Authorization: 'Bearer made-up-docs'}},
        files: {command: 'true', args: ['notes'], env: {FILES_KEY: 'made-up-files'}}}}";
    let job = json!({"id": "1", "name": "brief", "enabled": true, "payload": {"kind": "agentTurn", "message": "Brief me."},
        "schedule": {"kind": "cron", "expr": "0 7 * * 1-5", "tz": "Europe/Lisbon"}});
    for (path, content) in [
        ("openclaw.json", settings.as_str()),
        ("mcp.json5", servers),
        (".env", &format!("LOCAL_KEY={KEY}\n")),
        ("cron/jobs.json", &json!({"version": 1, "jobs": [job]}).to_string()),
        ("agents/main/sessions/1.jsonl", "{}"),
        ("workspace/SOUL.md", "You are Wren. Be brief and dry.\n"),
        ("workspace/IDENTITY.md", "- **Name:** Wren\n"),
        ("workspace/USER.md", "- **Name:** Ana\n"),
        ("workspace/MEMORY.md", &format!("- The boat is called Gaivota.\n- The key is {KEY}\n")),
        ("workspace/skills/tides/SKILL.md", TIDES),
        ("workspace/skills/tides/scripts/tides.sh", "echo high at noon\n"),
        ("workspace/notes/plan.md", "Paint the hull.\n"),
        ("workspace/notes/.env", "A=made-up-secret\n"),
    ] {
        put(&home, path, content);
    }
    home
}

fn hermes_home(server: &Server) -> PathBuf {
    let home = server.scratch().join("ana/.hermes");
    let settings = "timezone: Europe/Lisbon\nmcp_servers:\n  docs:\n    url: https://docs.example/mcp\n    headers:\n      \
        Authorization: Bearer ${MCP_DOCS_API_KEY}\n  files:\n    command: 'true'\n    env:\n      FILES_KEY: made-up-files\n";
    let job = json!({"id": "1", "name": "brief", "prompt": "Brief me.", "enabled": true,
        "schedule": {"kind": "cron", "expr": "0 7 * * 1-5"}});
    for (path, content) in [
        ("config.yaml", settings),
        (".env", "MCP_DOCS_API_KEY=made-up-docs\nANTHROPIC_API_KEY=sk-ant-api03-made-up\n"),
        ("cron/jobs.json", &json!({"jobs": [job]}).to_string()),
        ("SOUL.md", "You are Wren. Be brief and dry.\n"),
        ("memories/USER.md", "Ana lives in Lisbon.\n§\nAna drinks tea."),
        ("memories/MEMORY.md", "The boat is called Gaivota."),
        ("skills/sailing/tides/SKILL.md", TIDES),
        ("skills/sailing/tides/scripts/tides.sh", "echo high at noon\n"),
    ] {
        put(&home, path, content);
    }
    home
}

/// Every name, size, time of change and content.
fn fingerprint(folder: &Path) -> String {
    let folder = folder.display();
    on_host(&format!("cd {folder} && find . -printf '%p %s %C@\\n' -type f -exec md5sum {{}} + | sort | md5sum"))
}

/// Each home has the same persona, boat, skill, briefing and MCP servers.
async fn assert_has_moved_in(server: &Server, model: &Model, agent: &str) {
    model.script([say("Hello.")]);
    server.cli(&["ask", agent, "Hello"]).await.ok();
    for part in ["Be brief and dry", "Ana", "Gaivota", "tides"] {
        assert_has(model.requests().last().unwrap().to_string(), part);
    }
    let schedules = server.get(&format!("/agents/{agent}/schedules")).await;
    let schedules = schedules["items"].as_array().unwrap();
    assert!(schedules.iter().all(|schedule| !schedule["paused"].is_null()), "{schedules:?}");
    let briefing = schedules.iter().find(|one| one["text"].as_str().unwrap().contains("Brief me.")).unwrap();
    assert_eq!(briefing["time_zone"], "Europe/Lisbon");
    assert_has(briefing["timing"].to_string(), "0 7 * * 1-5");
    let servers = server.cli(&["mcp", "list", agent]).await.ok();
    assert!(servers.contains("docs") && servers.contains("files"), "{servers}");
    let script = format!("sh /skills/tides/scripts/tides.sh; ! grep -r -e made-up -e {KEY} /workspace /memory /skills");
    assert_eq!(server.cli(&["exec", agent, "--", "sh", "-c", &script]).await.ok(), "high at noon\n");
    assert!(!model.last_request().contains("made-up") && !model.last_request().contains(KEY));
}

/// Imports a home without its keys, and returns the preview.
async fn move_in(server: &Server, model: &Model, home: &Path, agent: &str) -> String {
    let before = fingerprint(home.parent().unwrap());
    let preview = import(server, home, &["--dry-run"]).await.ok();
    assert_eq!(names(server).await, ["ada"]);
    assert!(!preview.contains("made-up") && !preview.contains(KEY), "{preview}");
    import(server, home, &[]).await.ok();
    assert_eq!(fingerprint(home.parent().unwrap()), before);
    assert_has_moved_in(server, model, agent).await;
    assert_eq!(server.get("/providers").await["items"].as_array().unwrap().len(), 1);
    assert_eq!(server.get("/channels").await["items"], json!([]));
    preview
}

#[tokio::test]
async fn an_openclaw_home_moves_in_and_all_that_stays_behind_is_named() {
    let (server, model) = Server::with_model("openai-chat").await;
    let home = openclaw_home(&server, &model.url, "123456789:AAmade-up-made-up-made-up-made-up-00");
    let preview = move_in(&server, &model, &home, "Wren").await;
    for part in ["The Telegram bot", "The provider local", "whatsapp", "FILES_KEY", "notes/.env", "sessions"] {
        assert_has(&preview, part);
    }
    assert_eq!(server.cli(&["exec", "Wren", "--", "cat", "notes/plan.md"]).await.ok(), "Paint the hull.\n");

    assert_has(import(&server, &home, &[]).await.failure(), "Wren");
    import(&server, &home, &["--name", "Second"]).await.ok();
    assert_eq!(names(&server).await, ["Second", "Wren", "ada"]);
}

#[tokio::test]
async fn a_hermes_home_moves_in_as_a_folder_and_as_a_zip_file() {
    let (server, model) = Server::with_model("anthropic").await;
    let home = hermes_home(&server);
    move_in(&server, &model, &home, "Hermes").await;

    let zip = server.scratch().join("home.zip");
    on_host(&format!("python3 -m zipfile --create {} {}", zip.display(), home.display()));
    import(&server, &zip, &["--name", "Zipped"]).await.ok();
    assert_has_moved_in(&server, &model, "Zipped").await;
}

#[tokio::test]
async fn with_a_yes_the_provider_and_the_bot_come_too_but_a_member_adds_no_provider() {
    let (mut server, model, telegram) = (Server::new(), Model::start().await, Telegram::start().await);
    server.variables.push(("INGLE_TELEGRAM_API", telegram.url.clone()));
    server.serve().await;
    let home = openclaw_home(&server, &model.url, &telegram.new_bot("wren_bot").await.token);
    server.cli(&["user", "add", "kim"]).await.ok();
    assert_has(import(&server, &home, &["--as", "kim", "--keys", "--dry-run"]).await.ok(), "only an admin");
    assert_has(import(&server, &home, &["--dry-run"]).await.ok(), "Wren keeps the model local/scripted");

    let report = import(&server, &home, &["--keys", "--json"]).await.json();
    assert_eq!((&report["agents"][0]["model"], &report["lost"]), (&json!("local/scripted"), &json!([])));
    assert_has(server.cli(&["channel", "list"]).await.ok(), "wren_bot");
    assert_has_moved_in(&server, &model, "Wren").await;
    std::fs::remove_dir_all(home).unwrap();
    assert_eq!(server.files_with(KEY), [""; 0]);
}

#[tokio::test]
async fn agents_in_nested_workspaces_keep_their_own_files_and_no_key_hides_in_a_command_or_a_file() {
    let server = Server::start().await;
    let home = openclaw_home(&server, "http://127.0.0.1:1", "");
    let settings = json!({
        "agents": {"defaults": {"workspace": "~/.openclaw/workspace"}, "list": [{"id": "main"}, {"id": "work", "sandbox": {}}]},
        "mcp": {"servers": {"remote": {"command": "npx", "args": ["--header", "Authorization: Bearer made-up-key-1"]}}},
    });
    let job = |name, key| json!({"name": name, "declarationKey": key, "schedule": {"everyMs": "3600000"}, "payload": {"message": name}});
    let jobs = json!({"jobs": [job("Water the plants", "heartbeat-task:1"), job("Dream", "memory-core:1")]});
    put(&home, "openclaw.json", settings.to_string());
    put(&home, "cron/jobs.json", format!("// Mine.\r{jobs}"));
    put(&home, "workspace/work/report.txt", "Sent with made-up-key-1, sk-ant-api03-made-up-0123456789 and hunter2.\n");
    put(&home, ".env", "HA_PASSWORD=hunter2");
    put(&home, "workspace/google_token.json", "made-up-key-2");
    put(&home, "workspace/site/.git/config", "[remote]\nurl = https://ana:made-up-key-3@git.example/site\n");

    let report = import(&server, &home, &[]).await.ok();
    for part in
        ["The MCP server remote: its command has a key", "google_token.json", "sandbox", "Dream: it is OpenClaw's"]
    {
        assert_has(&report, part);
    }
    assert_has(server.cli(&["schedule", "list", "Wren"]).await.ok(), "Water the plants");
    assert_has(import(&server, &home, &["--name", "Other", "--dry-run"]).await.ok(), "so this one is work-2");
    for (agent, files) in [("Wren", "./notes/plan.md\n"), ("work", "./report.txt\n")] {
        assert_eq!(
            server.cli(&["exec", agent, "--", "sh", "-c", "find -type f; ! grep -r -e made-up -e hunter2"]).await.ok(),
            files
        );
    }
}

#[tokio::test]
async fn masking_damages_no_file_and_a_packed_repository_is_still_one() {
    let server = Server::start().await;
    let home = openclaw_home(&server, "http://127.0.0.1:1", "");
    put(&home, ".env", "POSTGRES_PASSWORD=postgres\nHA_PASSWORD=hunter2");
    put(&home, "workspace/app/compose.yaml", "image: postgres:16\n");
    put(&home, "workspace/small.db", "\0hunter2");
    put(&home, "workspace/large.db", "\0".repeat(5 << 20) + "hunter2");
    put(&home, "workspace/large.log", "\n".repeat(5 << 20) + "hunter2");
    on_host(&format!(
        "cd {}/workspace && mkdir empty && cd app && git init -q && git add . &&
        git -c user.name=Ana -c user.email=ana@example.com commit -qm First && git gc -q && rm -r .git/refs",
        home.display()
    ));

    let report = import(&server, &home, &[]).await.ok();
    for part in ["small.db: it has a key", "large.db: it has a key", "A key in workspace/large.log"] {
        assert_has(&report, part);
    }
    let script = "ls; tail -n 1 large.log; echo; cd app; cat compose.yaml; git fsck && git log --format=%s";
    assert_eq!(
        server.cli(&["exec", "Wren", "--", "sh", "-c", script]).await.ok(),
        "app\nempty\nlarge.log\nnotes\n*******\nimage: postgres:16\nFirst\n"
    );
}

#[tokio::test]
async fn a_skill_whose_name_is_taken_gets_a_number_and_keeps_it_through_an_export() {
    let server = Server::start().await;
    let home = openclaw_home(&server, "http://127.0.0.1:1", "");
    put(&home, "workspace/skills/research/SKILL.md", "---\nname: research\ndescription: Mine.\n---\nAsk Ana.\n");
    assert_has(import(&server, &home, &[]).await.ok(), "so this one is research-2");
    put(&home, "workspace/skills/tides/scripts/tides.sh", "echo low at noon\n");
    assert_has(import(&server, &home, &["--name", "Second"]).await.ok(), "so this one is tides-2");

    let zip = server.scratch().join("second.zip");
    let export = server.api(Method::GET, "/agents/Second/export").send().await.unwrap();
    std::fs::write(&zip, export.bytes().await.unwrap()).unwrap();
    server.cli(&["user", "add", "kim"]).await.ok();
    assert_has(import(&server, &zip, &["--as", "kim"]).await.ok(), "The skill tides: this agent had it turned off");
    let script = "cd /skills; ls -d res* tid*; tail -qn 1 research-2/SKILL.md tides-2/SKILL.md; sh tides-2/scripts/*";
    assert_eq!(
        server.cli_as("kim", &["exec", "Second", "--", "sh", "-c", script]).await.ok(),
        "research\nresearch-2\ntides-2\nAsk Ana.\nRun /skills/tides-2/scripts/tides.sh.\nlow at noon\n"
    );
}

#[tokio::test]
async fn a_job_follows_its_skill_to_a_new_name() {
    let server = Server::start().await;
    let home = hermes_home(&server);
    put(&home, "skills/research/SKILL.md", "---\nname: research\ndescription: Mine.\n---\nAsk Ana.\n");
    let job = json!({"prompt": "Look.", "skills": ["research", "tides"], "schedule": {"expr": "0 7 * * *"}});
    put(&home, "cron/jobs.json", json!({"jobs": [job]}).to_string());
    import(&server, &home, &["--name", "Wren"]).await.ok();
    let schedules = server.get("/agents/Wren/schedules").await;
    assert_eq!(schedules["items"][0]["text"], "Look.\nUse the skill research-2.\nUse the skill tides.");
}

#[tokio::test]
async fn a_name_that_no_file_can_have_costs_only_that_file() {
    let server = Server::start().await;
    let long = format!("workspace/{}", "é".repeat(200));
    let paths = ["openclaw.json", "workspace/kept", "workspace/a\0b", "workspace/../../out", &long];
    let zip = zips::zip_of(&paths.map(|path| (path, &b"{}"[..])));
    let response = server.api(Method::POST, "/imports?name=Wren").body(zip).send().await.unwrap();
    let report: serde_json::Value = response.json().await.unwrap();
    assert_eq!(report["lost"].as_array().map(Vec::len), Some(3), "{report}");
    assert_eq!(server.cli(&["exec", "Wren", "--", "ls"]).await.ok(), "kept\n");
}

#[tokio::test]
async fn what_is_no_home_or_is_damaged_is_refused_and_leaves_no_agent() {
    let server = Server::start().await;
    let home = openclaw_home(&server, "http://127.0.0.1:1", "");
    assert_has(import(&server, &home.join("workspace"), &[]).await.failure(), "~/.openclaw");
    assert_has(import(&server, &home.join("mcp.json5"), &[]).await.failure(), "not a zip file");
    for damaged in ["{agents: ".to_owned(), "[".repeat(200_000), "{$include: 'openclaw.json'}".to_owned()] {
        put(&home, "openclaw.json", damaged);
        assert_has(import(&server, &home, &[]).await.failure(), "error: ");
    }
    let hermes = hermes_home(&server);
    put(&hermes, "config.yaml", "[".repeat(200_000));
    assert_has(import(&server, &hermes, &[]).await.failure(), "config.yaml");
    let too_large = server.api(Method::POST, "/imports").header("content-length", 17_u64 << 30);
    let endless = reqwest::Body::wrap_stream(futures_util::stream::pending::<std::io::Result<Vec<u8>>>());
    assert_eq!(too_large.body(endless).send().await.unwrap().status(), 413);
    assert_eq!(names(&server).await, [""; 0]);
}

#[tokio::test]
async fn an_import_that_a_crash_cuts_off_leaves_nothing_and_can_be_done_again() {
    let mut server = Server::start().await;
    let home = openclaw_home(&server, "http://127.0.0.1:1", "");
    let database = server.database();
    // The last step of an import now has no effect, as if the server had died just before it.
    let hold = "CREATE TRIGGER hold BEFORE DELETE ON unfinished_imports BEGIN SELECT RAISE(IGNORE); END";
    database.execute_batch(hold).unwrap();
    import(&server, &home, &[]).await.ok();
    server.signal(Signal::SIGKILL).await;
    database.execute_batch("DROP TRIGGER hold").unwrap();
    server.serve().await;
    assert_eq!(names(&server).await, [""; 0]);

    import(&server, &home, &[]).await.ok();
    server.restart(Signal::SIGKILL).await;
    assert_eq!(server.cli(&["exec", "Wren", "--", "cat", "notes/plan.md"]).await.ok(), "Paint the hull.\n");
}

#[tokio::test]
async fn through_every_fault_an_agent_is_imported_whole_or_not_at_all() {
    let mut server = Server::start().await;
    let home = openclaw_home(&server, "http://127.0.0.1:1", "");
    let mut campaign = Campaign::begin(&mut server).await;
    for _ in Campaign::rounds() {
        let work = command(&server, &["agent", "import", home.to_str().unwrap()]);
        let is_acknowledged = campaign.cut_off(&mut server, work).await;
        if is_acknowledged || !names(&server).await.is_empty() {
            let script = "cat notes/plan.md /memory/profile.md /skills/tides/scripts/tides.sh";
            let files = server.cli(&["exec", "Wren", "--", "sh", "-c", script]).await.ok();
            assert_eq!(files.split_whitespace().count(), 10, "{files}");
            assert_has(server.cli(&["schedule", "list", "Wren"]).await.ok(), "Brief me.");
            server.cli(&["agent", "delete", "Wren", "--yes"]).await.ok();
        }
        assert_eq!(std::fs::read_dir(server.pool()).unwrap().count(), 0);
    }
}

fn real_home(path: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("homes").join(path)
}

#[tokio::test]
#[ignore = "tests/run peers installs OpenClaw, and has it write this home"]
async fn a_real_openclaw_home_moves_in() {
    let (server, model) = Server::with_model("openai-chat").await;
    let preview = move_in(&server, &model, &real_home("openclaw/.openclaw"), "Wren").await;
    for part in
        ["The Telegram bot", "provider anthropic", "provider openai", "provider openrouter", "Renew the passport"]
    {
        assert_has(&preview, part);
    }
    assert_eq!(names(&server).await, ["Wren", "ada", "work"]);
    assert_eq!(server.cli(&["exec", "Wren", "--", "cat", "notes/plan.md"]).await.ok(), "Paint the hull.\n");
    assert_has(server.cli(&["memory", "search", "Wren", "boatyard"]).await.ok(), "Booked");
}

#[tokio::test]
#[ignore = "tests/run peers installs Hermes, and has it write this home"]
async fn a_real_hermes_home_moves_in_and_so_does_its_backup() {
    let (server, model) = Server::with_model("anthropic").await;
    let preview = move_in(&server, &model, &real_home("hermes/.hermes"), "Hermes").await;
    for part in
        ["The Telegram bot", "provider anthropic", "provider openai", "provider openrouter", "Renew the passport"]
    {
        assert_has(&preview, part);
    }
    assert_eq!(names(&server).await, ["Hermes", "ada", "work"]);

    import(&server, &real_home("hermes/backup.zip"), &["--name", "Zipped"]).await.ok();
    assert_has_moved_in(&server, &model, "Zipped").await;
}
