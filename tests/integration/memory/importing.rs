use std::io::Write;

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::support::notes::{MEMORY, put};
use crate::support::*;

const PICTURE: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, content) in files {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

async fn get(server: &Server, route: &str, path: &str) -> reqwest::Response {
    let request = server.api(Method::GET, &format!("{MEMORY}/{route}")).query(&[("path", path)]);
    request.send().await.unwrap().error_for_status().unwrap()
}

async fn note(server: &Server, path: &str) -> Value {
    get(server, "note", path).await.json().await.unwrap()
}

#[tokio::test]
async fn a_notion_export_arrives_whole_with_its_links_and_a_later_one_replaces_it() {
    let server = Server::with_agent().await;
    let id = "0123456789abcdef0123456789abcdef";
    let (home, page) = (format!("Home {id}.md"), format!("Home/C# (old {id}.md"));
    let (table, picture) = (format!("Home/Plants {id}.csv"), "Home/Pictures/image.png");
    let text = format!(
        "# Home\n\n<aside>\n💡 [C#](Home/C%23%20(old%20{id}.md)\n\n</aside>\n\n[Plants](Home/Plants%20{id}.csv)\n"
    );
    let export = |run: u8| {
        let top = format!("Export-{run:08}-0000-4000-8000-0123456789ab");
        let first =
            zip(&[(&format!("{top}/{home}"), text.as_bytes()), (&format!("{top}/Pictures/image.png"), PICTURE)]);
        let second = zip(&[
            (&format!("{top}/{page}"), b"# C#\n\n![](Pictures/image.png)\n"),
            (&format!("{top}/{table}"), "\u{feff}Name,Water\r\nFern,Sundays\r\n".as_bytes()),
            (&format!("{top}/{picture}"), PICTURE),
        ]);
        let parts = zip(&[(&format!("{top}-Part-1.zip"), &first), (&format!("{top}-Part-2.zip"), &second)]);
        put(server.scratch(), "export.zip", parts);
        server.scratch().join("export.zip")
    };
    assert_eq!(server.import(&export(1)).await.ok(), "Notes: 5 added.\n");
    assert_eq!(server.import(&export(2)).await.ok(), "No note changed.\n");

    assert_eq!(
        note(&server, &home).await["links"],
        json!({format!("Home/C%23%20(old%20{id}.md"): page, format!("Home/Plants%20{id}.csv"): table})
    );
    assert_eq!(note(&server, picture).await["backlinks"][0]["path"], page);
    assert_eq!(note(&server, &table).await["title"], "Plants.csv");
    assert_eq!(server.search("fern").await, [table]);
    assert_eq!(get(&server, "file", picture).await.bytes().await.unwrap(), PICTURE);
    assert_eq!(server.sh(&format!("wc -c </memory/{picture}")).await.ok(), "16\n");
}

#[tokio::test]
async fn what_is_left_out_or_not_utf8_is_named_and_no_byte_is_lost() {
    let server = Server::with_agent().await;
    let vault = server.scratch().join("vault");
    let stray = b"Die T\xc3\xbcr, the caf\xe9 and a quokka.\n";
    put(&vault, "stray.md", stray);
    put(&vault, "Cafe\u{301}/Menu.md", "See [[Board.canvas]].");
    put(&vault, "Board.canvas", r#"{"nodes": [{"type": "file", "file": "stray.md"}]}"#);
    put(&vault, ".obsidian/app.json", "{}");
    put(&vault, ".trash/old.md", "Old");
    put(&vault, ".NET tips.md", "Mine");
    put(&vault, "film.mp4", vec![0; 2 << 20]);
    put(&vault, "tool", b"\x7fELF\0");
    std::os::unix::fs::symlink("/etc/passwd", vault.join("link.md")).unwrap();
    let imported = server.import(&vault).await;
    assert_eq!(imported.stdout, "Notes: 3 added.\n");
    let said = imported.failure();
    for name in [".NET tips.md", "film.mp4", "tool", "link.md"] {
        assert_has(&said, &format!("{name} was left out"));
    }
    for words in
        ["stray.md is not valid UTF-8", "passed over: .obsidian, .trash", "4 items left out, and 1 file not in"]
    {
        assert_has(&said, words);
    }
    assert_eq!(note(&server, "stray.md").await["text"], "Die Tür, the caf\u{fffd} and a quokka.\n");
    assert_eq!(note(&server, "stray.md").await["backlinks"][0]["path"], "Board.canvas");
    server.cli(&["memory", "forget", "ada", "--phrase", "quokka"]).await.ok();
    let kept = get(&server, "file", "stray.md").await.bytes().await.unwrap();
    assert_eq!(kept, &b"Die T\xc3\xbcr, the caf\xe9 and a [forgotten].\n"[..]);

    // Either spelling of an accent finds the other.
    assert_eq!(note(&server, "Cafe\u{301}/Menu.md").await["path"], "Caf\u{e9}/Menu.md");
    server.sh("echo one >'/memory/Zoe\u{308}.md'").await.ok();
    assert_eq!(server.write_note("Zo\u{eb}.md", "two").await["changed"], json!(["Zoe\u{308}.md"]));
    server.cli(&["memory", "forget", "ada", "Zo\u{eb}.md"]).await.ok();

    // One note, which begins as a bundle does.
    put(server.scratch(), "trip.md", "# vacation\n");
    assert_eq!(server.import(&server.scratch().join("trip.md")).await.ok(), "Notes: 1 added.\n");
    for (upload, why) in [(zip(&[("tool", b"\0"), (".trash/a.md", b"a")]), "tool was left out"), (zip(&[]), "no notes")]
    {
        let answer = server.api(Method::POST, &format!("{MEMORY}/import")).body(upload).send().await.unwrap();
        assert_eq!(answer.status(), StatusCode::UNPROCESSABLE_ENTITY);
        assert_has(answer.text().await.unwrap(), why);
    }
}
