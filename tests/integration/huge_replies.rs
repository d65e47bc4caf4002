//! A reply of megabytes is searched and shown without taking many times its size.

use nix::sys::signal::Signal;
use reqwest::Method;

use crate::support::model::say;
use crate::support::*;

#[tokio::test]
async fn its_last_word_is_found_and_its_page_shows_its_start() {
    const MEGABYTES: usize = 4;
    let (mut server, model) = Server::with_model("openai-chat").await;
    let reply = format!("{}zeppelin", "*a* b c\n\n".repeat(MEGABYTES * 1_000_000 / 9));
    model.script([say(&reply)]);
    let conversation = server.begin("Go").await;
    until("it has ended", async || server.get(&conversation).await["state"] == "idle").await;
    server.restart(Signal::SIGTERM).await;
    let cookie = server.sign_in("admin").await;
    let before = server.memory_kib("VmHWM");

    let found = server.cli(&["conversation", "search", "zeppelin", "--json"]).await.json();
    assert_eq!(found[0]["seq"], 2);
    assert_has(found[0]["snippet"].as_str().unwrap(), "zeppelin");
    let read = async |path: String| {
        server.anonymous(Method::GET, &path).header("cookie", &cookie).send().await.unwrap().text().await.unwrap()
    };
    let page = read(conversation.clone()).await;
    assert!(page.contains("too long to show whole") && page.len() < 1_000_000, "{}", page.len());
    let growth = (server.memory_kib("VmHWM") - before) / 1024;
    assert!(growth < 15 * MEGABYTES, "{growth} MB");
    assert!(read(format!("{conversation}/export")).await.contains(&reply));
}
