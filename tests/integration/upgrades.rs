//! What an earlier version stored opens whole.

use serde_json::json;

use crate::support::*;

/// The server has not been started.
fn with_the_tables_of_format_9() -> (Server, rusqlite::Connection) {
    let server = Server::new();
    std::fs::create_dir_all(&server.data).unwrap();
    let database = server.database();
    database.execute_batch(include_str!("../../src/store/migrations/009_baseline.sql")).unwrap();
    (server, database)
}

/// Each was taken with `--no-disks` and the passphrase `fixture`, of a box with the agent `ada` and what is looked for here.
#[tokio::test]
async fn a_backup_of_each_released_format_restores_and_opens_whole() {
    let formats: Vec<_> =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/backups")).unwrap().collect();
    assert!(!formats.is_empty());
    for format in formats {
        let mut server = Server::new();
        run(server.command(&["restore"]).arg(format.unwrap().path()), b"fixture\n").await.ok();
        server.serve().await;
        for (command, part) in [
            ("conversation search boiler", "ada"),
            ("memory read ada boiler.md", "October"),
            ("secret list --agent ada", "example.com"),
            ("login list --agent ada", "username, password"),
            ("egress list ada", "example.org"),
            ("schedule list ada", "Check the boiler"),
            ("browser list", "main"),
            ("user list", "alice"),
        ] {
            assert_has(server.cli(&command.split(' ').collect::<Vec<_>>()).await.ok(), part);
        }
        assert_has(server.sh("cat /memory/boiler.md").await.ok(), "October");
    }
}

#[tokio::test]
async fn a_rule_that_allowed_every_write_with_a_secret_asks_again() {
    let (mut server, database) = with_the_tables_of_format_9();
    let rows = "PRAGMA user_version = 9; PRAGMA foreign_keys = OFF;
        INSERT INTO users (id, name, role, created_at) VALUES ('@', 'admin', 'admin', 0);
        INSERT INTO machines (id, owner_id, hostname, settings) VALUES ('@', '@', 'ada', '{}');
        INSERT INTO rules (id, machine_id, effect, target, secret, once, created_at) VALUES
            ('1111111111111111', '@', 'allow', 'api.example.com:80,443', 'TOKEN', 0, 0),
            ('2222222222222222', '@', 'allow', 'api.example.com:80,443', NULL, 0, 0);";
    database.execute_batch(&rows.replace('@', "0123456789abcdef")).unwrap();

    server.serve().await;
    let kept: String = database.query_row("SELECT group_concat(id) FROM rules", [], |row| row.get(0)).unwrap();
    assert_eq!(kept, "2222222222222222");
}

#[tokio::test]
async fn what_was_read_in_format_9_stays_read() {
    let (mut server, database) = with_the_tables_of_format_9();
    let rows = "PRAGMA user_version = 9;
        INSERT INTO users (id, name, role, created_at) VALUES ('@a', 'admin', 'admin', 0);
        INSERT INTO machines (id, owner_id, hostname, settings) VALUES ('@a', '@a', 'ada', '{}'), ('@b', '@a', 'bob', '{}');
        INSERT INTO agents (id, owner_id, name, instructions, machine_id, created_at, tuning) VALUES
            ('@a', '@a', 'ada', '', '@a', 0, '{}'), ('@b', '@a', 'bob', '', '@b', 0, '{}');
        INSERT INTO conversations (id, owner_id, agent_id, title, preamble, state, last_seq, updated_at, news_seq, read_seq) VALUES
            ('@a', '@a', '@a', 'Read', '{}', 'idle', 3, 2, 3, 3), ('@b', '@a', '@b', 'Unread', '{}', 'idle', 3, 1, 3, 1);";
    database.execute_batch(&rows.replace('@', "0123456789abcde")).unwrap();

    server.serve().await;
    let overview = server.get("/overview").await;
    assert_eq!([0, 1].map(|place| overview["items"][place]["unread"].clone()), [false, true]);
}

#[tokio::test]
async fn an_agents_settings_and_messages_from_format_9_keep_their_values() {
    let (mut server, database) = with_the_tables_of_format_9();
    let rows = r#"PRAGMA user_version = 9;
        INSERT INTO users (id, name, role, created_at) VALUES ('@a', 'admin', 'admin', 0);
        INSERT INTO machines (id, owner_id, hostname, settings) VALUES ('@a', '@a', 'ada', '{}'), ('@b', '@a', 'bob', '{}');
        INSERT INTO agents (id, owner_id, name, instructions, machine_id, created_at, tuning) VALUES
            ('@a', '@a', 'ada', '', '@a', 0, '{"fallback": "local/small", "window": 4096, "most_steps": 7, "harness": "codex",
                "mode": "plan", "autonomy": "edits", "repository": "https://example.com/a.git"}'),
            ('@b', '@a', 'bob', '', '@b', 0, '{}');
        INSERT INTO conversations (id, owner_id, agent_id, title, preamble, state, last_seq, updated_at)
            VALUES ('@a', '@a', '@b', 'Old', '{}', 'idle', 1, 0);
        INSERT INTO events (conversation_id, seq, at, body) VALUES ('@a', 1, 0, '{"kind": "message", "text": "Hello"}');"#;
    database.execute_batch(&rows.replace('@', "0123456789abcde")).unwrap();

    server.serve().await;
    let agents = server.cli(&["agent", "list", "--json"]).await.json();
    let names = ["fallback_model", "context_window", "max_steps", "harness", "mode", "autonomy", "repository"];
    let settings = |agent: usize| json!(names.map(|name| &agents[agent][name]));
    assert_eq!(settings(0), json!(["local/small", 4096, 7, "codex", "plan", "edits", "https://example.com/a.git"]));
    assert_eq!(settings(1), json!([null, null, 200, "builtin", null, "ask", null]));

    server.cli(&["ask", "bob", "!true", "--conversation", "0123456789abcdea", "--detach"]).await.ok();
    let events = server.cli(&["conversation", "show", "0123456789abcdea", "--json"]).await.json()["events"].take();
    let message = |seq: usize| json!(["text", "author", "channel"].map(|name| &events[seq][name]));
    assert_eq!(message(0), json!(["Hello", null, null]));
    assert_eq!(message(1), json!(["!true", "0123456789abcdea", "api"]));
}

#[tokio::test]
async fn a_turn_from_format_9_is_undone_only_if_it_called_no_tool() {
    let (mut server, database) = with_the_tables_of_format_9();
    let rows = r#"PRAGMA user_version = 9;
        INSERT INTO users (id, name, role, created_at) VALUES ('@', 'admin', 'admin', 0);
        INSERT INTO machines (id, owner_id, hostname, settings) VALUES ('@', '@', 'ada', '{}');
        INSERT INTO agents (id, owner_id, name, instructions, machine_id, created_at, tuning)
            VALUES ('@', '@', 'ada', '', '@', 0, '{}');
        INSERT INTO conversations (id, owner_id, agent_id, title, preamble, state, last_seq, updated_at)
            VALUES ('@', '@', '@', 'Old', '{}', 'idle', 6, 1);
        INSERT INTO events (conversation_id, seq, at, body) VALUES
            ('@', 1, 0, '{"kind": "message", "text": "!touch file"}'),
            ('@', 2, 0, '{"kind": "tool_call", "name": "bash", "arguments": "{}", "asked_by": {"user": 1}}'),
            ('@', 3, 0, '{"kind": "tool_result", "call": 2, "text": "", "is_error": false}'),
            ('@', 4, 0, '{"kind": "turn_end", "outcome": "done", "settles": [1]}'),
            ('@', 5, 0, '{"kind": "message", "text": "Hello"}'),
            ('@', 6, 0, '{"kind": "turn_end", "outcome": "stopped", "settles": [5]}');"#;
    database.execute_batch(&rows.replace('@', "0123456789abcdef")).unwrap();

    server.serve().await;
    server.cli(&["undo", "ada", "--yes"]).await.ok();
    assert_has(server.cli(&["undo", "ada", "--yes"]).await.failure(), "from before an import or an upgrade");
}
