//! Building images. The real build is run by `tests/run`; these builds meet a mirror that the test serves.

use axum::http::{StatusCode, Uri};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::*;

/// A web server with nothing on it, which reports what it is asked for. If `stalls`, it never answers.
async fn empty_mirror(stalls: bool) -> (String, mpsc::UnboundedReceiver<String>) {
    let (report, requests) = mpsc::unbounded_channel();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = async move |uri: Uri| {
        let _ = report.send(uri.to_string());
        if stalls { std::future::pending().await } else { StatusCode::NOT_FOUND }
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (url, requests)
}

fn without_an_image(mirror: &str) -> Server {
    let mut server = Server::new();
    server.variables = vec![
        ("INGLE_IMAGES", server.scratch().join("images").display().to_string()),
        ("INGLE_IMAGE_MIRROR", mirror.to_owned()),
    ];
    server
}

#[tokio::test]
async fn an_image_that_is_there_is_not_built_again() {
    assert_eq!(Server::new().cli(&["image", "build", "base", "--json"]).await.json()["built"], false);
}

#[tokio::test]
async fn a_build_that_is_killed_leaves_nothing_running_and_the_next_one_clears_up() {
    let ((stalling, mut requests), (empty, _)) = (empty_mirror(true).await, empty_mirror(false).await);
    let mut server = without_an_image(&stalling);
    server.serve().await;
    assert_has(requests.recv().await.unwrap(), "/dists/trixie/InRelease");
    until("the step is shown", async || server.get("/image").await["step"] == "Installing Debian 13").await;

    let processes = server.descendants();
    server.signal(nix::sys::signal::Signal::SIGKILL).await;
    until("the build has ended", async || processes.iter().all(|(pid, _)| is_gone(*pid))).await;
    let images = server.scratch().join("images");
    assert!(images.join("build").exists());

    let complaint = server.cli(&["image", "build", "--image-mirror", &empty]).await.failure();
    assert_has(&complaint, "Installing Debian 13\n");
    assert_has(&complaint, "does not have a Release file");
    assert_eq!(
        std::fs::read_dir(images).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(),
        ["build.lock"]
    );
}

#[tokio::test]
async fn a_build_goes_through_the_hosts_apt_proxy() {
    let ((mirror, mut direct), (proxy, mut proxied)) = (empty_mirror(false).await, empty_mirror(false).await);
    let server = without_an_image(&mirror);
    let configuration = server.scratch().join("apt.conf");
    std::fs::write(&configuration, format!("Acquire::http::Proxy::127.0.0.1 \"{proxy}\";")).unwrap();
    run(server.command(&["image", "build"]).env("APT_CONFIG", configuration), b"").await.failure();
    assert_has(proxied.try_recv().unwrap(), &mirror);
    assert!(direct.try_recv().is_err());
}

#[tokio::test]
async fn a_failed_build_is_the_reason_that_a_machine_gives() {
    let mut server = without_an_image(&empty_mirror(false).await.0);
    server.serve().await;
    until("the build fails", async || server.get("/image").await["state"] == "failed").await;
    server.post("/agents", json!({"name": "ada"})).await;
    let (status, problem) = server.call(Method::POST, "/agents/ada/machine/start", Value::Null).await;
    assert_eq!(status, 503);
    assert_has(problem["detail"].as_str().unwrap(), "the machine image could not be built");
}
