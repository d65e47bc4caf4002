use crate::support::model::say;
use crate::support::notes::{MEMORY, household, put};
use crate::support::*;

#[tokio::test]
async fn plain_questions_find_their_notes_and_nothing_that_is_typed_is_an_error() {
    let server = Server::with_agent().await;
    let folder = server.scratch().join("notes");
    household().iter().for_each(|(path, text, _)| put(&folder, path, text));
    server.import(&folder).await.ok();
    let (found, asked) = server.recall().await;
    assert!(found * 100 >= asked * 83, "{found} of {asked}");
    for (question, path) in [
        ("furnace", "facts/boiler.md"),
        ("CREME BRULEE?!", "facts/café.md"),
        ("朝食", "facts/東京.md"),
        ("sourdogh", "procedures/sourdough.md"),
    ] {
        assert_eq!(server.search(question).await[0], format!("knowledge/{path}"));
    }
    for question in ["", "\"", "boiler AND NOT (", "a:b* NEAR/2 ^x -y", "'; DROP TABLE terms; --", "\0", "🙂", "the"]
    {
        server.search(question).await;
    }
    let hit = &server.cli(&["memory", "search", "ada", "stopcock", "--limit", "1", "--json"]).await.json()[0];
    assert_has(hit["snippet"].as_str().unwrap(), "The stopcock is under the sink");
}

#[tokio::test]
async fn conversations_are_found_and_a_ruined_index_is_built_again() {
    let (server, model) = Server::with_model("anthropic").await;
    server.write_note("tea.md", "Oolong, with [[Green Tea|the other]] and [[missing]].").await;
    server.write_note("drinks/green-tea.md", "Sencha.").await;
    model.script([say(&format!("{}The ferry leaves at noon.", "Well. ".repeat(400)))]);
    let (conversation, _) = server.turn("When do we go?").await;
    for _ in 0..2 {
        assert_eq!(server.search("What time is the ferry?").await[0], format!("{conversation}#2"));
        assert_eq!(
            server.get(&format!("{MEMORY}/note?path=tea.md")).await["links"],
            serde_json::json!({"Green Tea": "drinks/green-tea.md"})
        );
        assert_eq!(
            server.get(&format!("{MEMORY}/note?path=drinks/green-tea.md")).await["backlinks"][0]["path"],
            "tea.md"
        );
        std::fs::write(server.repository().await.with_file_name("index.db"), "ruined".repeat(999)).unwrap();
    }
}

#[tokio::test]
async fn notes_are_imported_and_found_however_they_were_saved() {
    let server = Server::with_agent().await;
    let (folder, text) = (server.scratch().join("My vault"), "---\naliases: [zebra]\n---\n# Café\nA wombat.\n");
    let wide: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let notes = [
        ("crlf.md", text.replace('\n', "\r\n").into_bytes()),
        ("bom and spaces.md", format!("\u{feff}{text}").into_bytes()),
        ("папка/заметка.md", wide),
        ("broken.md", text.replace("[zebra]", "[zebra\nx: \"").into_bytes()),
    ];
    notes.iter().for_each(|(path, content)| put(&folder, path, content));
    let imported = server.import(&folder).await;
    assert_eq!(imported.stderr, "папка/заметка.md was UTF-16, and is now UTF-8.\n");
    assert_eq!(imported.ok(), "Notes: 4 added.\n");
    for question in ["zebra", "wombat café"] {
        assert_eq!(server.search(question).await.len(), 4);
    }
    assert_eq!(server.git("show main:папка/заметка.md").await, text);
    assert_eq!(server.import(&folder).await.ok(), "No note changed.\n");
}

#[tokio::test]
async fn a_long_conversation_is_searched_and_forgotten_to_its_end() {
    let server = Server::with_agent().await;
    let (conversation, _) = server.turn("!true").await;
    for _ in 0..55 {
        server.next_turn(&conversation, "!true").await;
    }
    server.next_turn(&conversation, "!true zeppelin").await;
    let is_found = async || server.search("zeppelin").await.iter().any(|path| path.starts_with("/conversations/"));
    assert!(is_found().await);
    server.cli(&["memory", "forget", "ada", "--phrase", "zeppelin"]).await.ok();
    assert!(!is_found().await);
}
