//! Pictures and documents, as the model gets them: attached, read in the machine, fetched, or sent to `/v1`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::internet::Internet;
use crate::support::model::{Model, call, say};
use crate::support::*;

const SAMPLES: &str = include_str!("../support/samples.py");

/// They are left in the machine's `/workspace`.
async fn make_samples(server: &Server) {
    run(&mut server.command(&["exec", "ada", "--", "python3"]), SAMPLES.as_bytes()).await.ok();
}

async fn sample(server: &Server, name: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(server.sh(&format!("base64 -w0 {name}")).await.ok()).unwrap()
}

/// Begins a conversation with these samples, and returns what the user is told besides the reply.
async fn attach(server: &Server, model: &Model, names: &[&str]) -> String {
    let mut command = server.command(&["ask", "ada", "Look"]);
    for name in names {
        let path = server.scratch().join(name);
        std::fs::write(&path, sample(server, name).await).unwrap();
        command.arg("--attach").arg(path);
    }
    model.script([say("Seen.")]);
    let ran = run(&mut command, b"").await;
    assert_eq!(ran.stdout, "Seen.\n", "{}", ran.stderr);
    ran.stderr
}

/// Of the users' messages in the last request, which is in the format of `openai-chat`.
fn parts(model: &Model) -> Vec<Value> {
    let request = model.requests().pop().unwrap();
    let messages = request["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "user");
    let parts = messages.flat_map(|message| match &message["content"] {
        Value::Array(parts) => parts.clone(),
        text => vec![json!({"text": text})],
    });
    parts.collect()
}

fn words(model: &Model) -> String {
    parts(model).iter().filter_map(|part| part["text"].as_str()).collect()
}

/// The size of each picture in the last request, and the colour of its top right corner.
async fn pictures(server: &Server, model: &Model) -> Vec<String> {
    const DESCRIBE: &str = "
import base64, io, sys
from PIL import Image
for url in sys.stdin:
    image = Image.open(io.BytesIO(base64.b64decode(url.split(',')[1]))).convert('RGB')
    red, _, blue = image.getpixel((image.width - 3, 3))
    print(f'{image.width}x{image.height}', 'red' if red > blue else 'blue' if blue > red else 'grey')";
    let parts = parts(model);
    let urls: Vec<_> = parts.iter().filter_map(|part| part["image_url"]["url"].as_str()).collect();
    let mut command = server.command(&["exec", "ada", "--", "python3", "-c", DESCRIBE]);
    run(&mut command, urls.join("\n").as_bytes()).await.ok().lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn pictures_reach_the_model_upright_small_and_legible_however_they_came() {
    let (server, model) = Server::with_model("openai-chat").await;
    make_samples(&server).await;

    let told = attach(&server, &model, &["photo.jpg", "small.jpg", "phone.heic", "scan.pdf", "cut.jpg"]).await;
    assert_eq!(pictures(&server, &model).await, ["1176x1568 red", "30x40 red", "64x128 red", "1109x1568 red"]);
    assert_has(told, "cut.jpg could not be read: it is damaged");

    attach(&server, &model, &["tall.png"]).await;
    let tiles = pictures(&server, &model).await;
    assert_eq!((tiles.len(), &*tiles[0], &*tiles[5]), (6, "600x1554 red", "600x1550 blue"));

    let read = |path, page| json!({"path": path, "page": page});
    let reads = call("read", json!({"path": "tall.png"})).and("read", read("tall.png", 2));
    model.script([reads.and("read", read("invoice.pdf", 2)).and("read", read("tall.png", 7)), say("Seen.")]);
    let results = server.turn("Look").await.1.results().concat();
    assert_has(&results, "Page 1 comes as a picture. Later pages are pictures too: call `read` with page 2");
    assert_has(&results, "Page 2 comes as a picture.]\nPay by 3 March.");
    assert_has(&results, "`page` must be from 1 to 6");
    assert_eq!(pictures(&server, &model).await, ["600x1554 red", "600x1554 blue", "1109x1568 grey"]);

    // The padding takes the request past the limit that other routes have.
    let photo = BASE64_STANDARD.encode([sample(&server, "photo.jpg").await, vec![0; 4 << 20]].concat());
    let invoice = BASE64_STANDARD.encode(sample(&server, "invoice.pdf").await);
    let with_picture =
        |url: String| json!({"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]});
    let first = with_picture(format!("data:image/jpeg;base64,{photo}"));
    let file = json!({"filename": "bill.pdf", "file_data": format!("data:application/pdf;base64,{invoice}")});
    let second = json!({"role": "user", "content": [{"type": "text", "text": "And?"}, {"type": "file", "file": file}]});
    let chat = async |messages: Value| {
        let request = server.anonymous(Method::POST, "/v1/chat/completions").bearer_auth(&server.token);
        request.json(&json!({"model": "ada", "messages": messages})).send().await.unwrap().text().await.unwrap()
    };
    model.script([say("A flag."), say("A bill."), say("Both.")]);
    assert_has(chat(json!([first])).await, "A flag.");
    for (reply, is_quoted) in [("A flag.", false), ("An edited reply", true)] {
        chat(json!([first, {"role": "assistant", "content": reply}, second])).await;
        assert_has(words(&model), "The total is 417.50 euros.");
        assert_eq!(words(&model).contains("Earlier, in the user's chat client"), is_quoted);
        assert_eq!(pictures(&server, &model).await, ["1176x1568 red"]);
    }
    assert_has(chat(json!([with_picture("https://example.com/a.png".into())])).await, "as a data: URL");
    assert_has(chat(json!([with_picture("data:image/png;base64,?".into())])).await, "not valid base64");
}

#[tokio::test]
async fn documents_reach_the_model_as_text_that_fits_and_a_bad_one_is_named() {
    let (internet, server, model) = Internet::with_agent("open", &[]).await;
    server.add_provider("chat", "openai-chat", &model).await;
    server.set(json!({"model": "chat/scripted"})).await;
    make_samples(&server).await;

    let told = attach(&server, &model, &["locked.pdf", "invoice.pdf", "lease.docx", "broken.pdf", "sales.xlsx"]).await;
    for problem in
        ["locked.pdf could not be read: it is protected by a password", "broken.pdf could not be read: it is damaged"]
    {
        assert_has(&told, problem);
        assert_has(words(&model), problem);
    }
    let invoice = "--- Page 1 ---\nThe total is 417.50 euros.\n--- Page 2 ---\nPay by 3 March.\n";
    let lease = "# Lease\n1. Pay on time.\n2. The rent is 900\n\
        | Room | Size | Rent |\n| --- | --- | --- |\n| A\\|B |  | 500 |\n| In all |  | 900<br>a month |\n\n\
        Signed.\n(header) Draft\n";
    let sales = "Sheets: Sales from line 2, Notes from line 6\n--- Sheet Sales ---\n\
        | Day | Amount | Share | Code | Time |\n\
        | 2024-02-01 | 1234.5 € | 7.5% | 00501 | 26:05:00 |\n\
        | 2024-02-02 09:30:00 | 2469 |  | =D2+1 (not calculated) |\n\
        --- Sheet Notes ---\n| TRUE | café |\n";
    for text in [invoice, lease, sales] {
        assert_has(words(&model), &format!("```\n{text}```"));
    }
    assert!(parts(&model).iter().all(|part| part["image_url"].is_null()));

    std::fs::write(internet.site.files.join("bill"), sample(&server, "invoice.pdf").await).unwrap();
    assert!(server.sh("tools web fetch a.example.com/files/bill").await.ok().ends_with(invoice));

    server.cli(&["agent", "set", "ada", "--context-window", "8192"]).await.ok();
    attach(&server, &model, &["long.pdf"]).await;
    let start = words(&model);
    assert!(start.len() < 9000, "{}", start.len());
    assert_has(
        start,
        "line 1 of page 7.\n```\n[That is only its start. For more, call `read` with path /workspace/uploads/long.pdf and offset 309.]",
    );
    model.script([call("read", json!({"path": "uploads/long.pdf", "offset": 309})), say("Seen.")]);
    let rest = server.turn("Read on").await.1.results().concat();
    assert_has(&rest, "]\nThis is line 2 of page 7.\n");
    assert!(rest.contains("Read on with offset") && !rest.contains("left out"), "{rest}");
}

#[tokio::test]
async fn a_machine_without_the_converters_programs_passes_plain_pictures_on_and_asks_for_a_rebuild() {
    let (server, model) = Server::with_model("openai-chat").await;
    make_samples(&server).await;
    server.sh("rm -r /usr/lib/python3/dist-packages/PIL /usr/bin/pdfinfo").await.ok();
    let picture = BASE64_STANDARD.encode(sample(&server, "small.jpg").await);

    let told = attach(&server, &model, &["small.jpg", "invoice.pdf"]).await;
    assert!(told.contains("`ingle machine rebuild ada`") && !told.contains("small.jpg could not"), "{told}");
    assert_has(model.last_request(), &picture);
    model.script([call("read", json!({"path": "small.jpg"})), say("Seen.")]);
    server.turn("Look").await;
    assert_has(model.last_request(), &picture);

    server.post("/agents/ada/machine/rebuild", Value::Null).await;
    attach(&server, &model, &["invoice.pdf"]).await;
    assert_has(words(&model), "The total is 417.50 euros.");
}
