//! Files into a conversation, and out of it.

use base64::Engine;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::model::{KINDS, bash, say};
use crate::support::*;

fn png() -> Vec<u8> {
    base64::prelude::BASE64_STANDARD.decode(PNG_IN_BASE64).unwrap()
}

async fn upload(server: &Server, query: &str, content: impl Into<reqwest::Body>) -> (u16, Value) {
    let response =
        server.api(Method::POST, &format!("/agents/ada/uploads?{query}")).body(content).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

fn stored_files(server: &Server) -> usize {
    internet::on_host(&format!("find {}/files -type f", server.data.display())).lines().count()
}

#[tokio::test]
async fn files_reach_the_machine_before_the_model_and_pictures_reach_a_model_that_sees() {
    for kind in KINDS {
        let (server, model) = Server::with_model(kind).await;
        let paths = ["a photo.png", "notes.txt"].map(|name| server.scratch().join(name).display().to_string());
        paths
            .iter()
            .zip([png(), b"Some notes".into()])
            .for_each(|(path, content)| std::fs::write(path, content).unwrap());
        model.script([bash("rev uploads/notes.txt"), say("Seen."), say("Not seen.")]);
        server.cli(&["ask", "ada", "Look", "--attach", &paths[0], "--attach", &paths[1]]).await.ok();
        for part in [PNG_IN_BASE64, "/workspace/uploads/a photo.png", "Some notes", "seton emoS"] {
            assert_has(model.last_request(), part);
        }

        server.set(json!({"model": "test/blind"})).await;
        assert_eq!(server.cli(&["ask", "ada", "", "--attach", &paths[0]]).await.ok(), "Not seen.\n");
        assert_has(model.last_request(), "it can't be shown to you");
        assert_eq!(server.sh("ls uploads").await.ok(), "a photo-2.png\na photo.png\nnotes.txt\n");
    }
}

#[tokio::test]
async fn a_photo_that_the_machine_cannot_convert_goes_there_whole_and_to_the_model_as_its_preview() {
    let (server, model) = Server::with_model("anthropic").await;
    assert_eq!(
        upload(&server, "name=big.png", [&png()[..8], &vec![0; 5_000_000]].concat()).await.1["picture"],
        Value::Null
    );
    assert_eq!(upload(&server, "name=big.png&preview=true", "<svg/>").await.0, 422);
    assert_eq!(upload(&server, "name=big.png&preview=true", png()).await.0, 201);
    model.script([say("Seen.")]);
    let sent = server.post("/agents/ada/conversations", json!({"text": "", "files": ["big.png"]})).await;
    server.settled(&format!("/conversations/{}", sent["conversation"].as_str().unwrap())).await.reply();
    assert!(model.last_request().contains(PNG_IN_BASE64) && model.last_request().len() < 20_000);
    assert_eq!(server.sh("stat -c %s uploads/big.png").await.ok(), "5000008\n");
}

#[tokio::test]
async fn an_upload_streams_up_to_its_limit_and_a_bad_one_leaves_nothing() {
    let server = Server::with_agent().await;
    let megabytes = |count| {
        reqwest::Body::wrap_stream(futures_util::stream::iter(
            (0..count).map(|_| Ok::<_, std::io::Error>(vec![7; 1_000_000])),
        ))
    };
    let before = server.memory_kib("VmHWM");
    assert_eq!(upload(&server, "name=../../whole", megabytes(100)).await.1["path"], "/workspace/uploads/whole");
    assert!(server.memory_kib("VmHWM") - before < 30_000);
    // The refusal may come while the client is still sending, which it then reports instead. Its connection is spent.
    let over = http()
        .post(format!("{}/api/v1/agents/ada/uploads?name=over", server.url))
        .bearer_auth(&server.token)
        .body(megabytes(101))
        .send()
        .await;
    assert!(over.ok().is_none_or(|response| response.status() == 413));

    let (status, problem) =
        server.call(Method::POST, "/agents/ada/conversations", json!({"text": "Hi", "files": ["whole", "over"]})).await;
    assert_eq!(
        (status.as_u16(), &problem["detail"]),
        (422, &json!("nothing that waits to be sent is called over. Upload it again"))
    );
    assert_eq!(server.get("/agents/ada/conversations").await["items"], json!([]));
    until("only the whole one is kept", async || stored_files(&server) == 1).await;
    server.post("/agents/ada/conversations", json!({"text": "Hi", "files": ["whole"]})).await;
}

#[tokio::test]
async fn what_a_reply_links_to_is_kept_as_it_was_can_never_run_and_goes_with_its_conversation() {
    let (server, model) = Server::with_model("anthropic").await;
    let files = format!(
        "base64 -d <<<{PNG_IN_BASE64} >chart.png; echo '<script>mark(7041)</script>' | tee page.html >'fake 1.png'; echo '<svg onload=\"x()\"/>' >a.svg"
    );
    let reply = "![Chart](/workspace/chart.png) [page](page.html) ![x](<fake 1.png>) ![y](sandbox:/workspace/a.svg) ![none](/none) [z](/dev/zero)";
    model.script([bash(&files), say(reply)]);
    let (conversation, events) = server.turn("Show me").await;
    let shown = events.of("shown")[0]["files"].as_array().unwrap();
    let pictures: Vec<_> = shown.iter().map(|file| !file["picture"].is_null()).collect();
    assert_eq!(pictures, [true, false, false, false]);
    assert_eq!(events.of("notice")[0]["text"], "A picture could not be shown: /none: No such file or directory.");

    let cookie = server.sign_in("admin").await;
    for (file, kind) in shown.iter().zip([
        "image/png",
        "application/octet-stream",
        "application/octet-stream",
        "application/octet-stream",
    ]) {
        let (digest, path) = (file["digest"].as_str().unwrap(), file["path"].as_str().unwrap());
        for address in
            [format!("{conversation}/files/{digest}?name=a.html"), format!("/agents/ada/files/content?path={path}")]
        {
            let response = server.anonymous(Method::GET, &address).header("cookie", &cookie).send().await.unwrap();
            let header = |name| response.headers()[name].to_str().unwrap();
            assert_eq!((header("content-type"), header("x-content-type-options")), (kind, "nosniff"), "{address}");
            assert_eq!(header("content-disposition").starts_with("attachment"), kind != "image/png");
            assert!(header("content-security-policy").starts_with("sandbox;"));
        }
    }

    server.sh("rm chart.png").await.ok();
    server.post("/agents/ada/machine/stop", Value::Null).await;
    let copy = server.api(Method::GET, &format!("{conversation}/files/{}", shown[0]["digest"].as_str().unwrap()));
    assert_eq!(
        (&copy.send().await.unwrap().bytes().await.unwrap()[..], &server.machine().await["state"]),
        (&png()[..], &json!("off"))
    );
    server.expect(Method::DELETE, &conversation, Value::Null).await;
    assert_eq!(stored_files(&server), 0);
}
