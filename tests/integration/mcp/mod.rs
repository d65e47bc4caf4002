//! MCP, against the protocol's own reference servers.

mod odd;
mod pantry;

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::internet::{Internet, PUBLIC, on_host};
use crate::support::model::{bash, say};
use crate::support::*;

const PACKAGES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/node_modules");
const TOKEN: &str = "mcp-canary-81c2f07a";

/// Starts the reference server on port 3001.
async fn start_everything(transport: &str) -> tokio::process::Child {
    let mut everything = tokio::process::Command::new("node");
    everything.args([&format!("{PACKAGES}/@modelcontextprotocol/server-everything/dist/index.js"), transport]);
    let everything = everything.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    until("it listens", async || TcpStream::connect("127.0.0.1:3001").await.is_ok()).await;
    everything
}

/// Passes connections on to port 3001, and keeps what clients send.
async fn wiretap(address: &str) -> Arc<Mutex<String>> {
    let (listener, heard) = (TcpListener::bind(address).await.unwrap(), Arc::<Mutex<String>>::default());
    let log = heard.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let ((mut from_client, mut to_client), log) = (client.into_split(), log.clone());
            let (mut from_server, mut to_server) = TcpStream::connect("127.0.0.1:3001").await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
            tokio::spawn(async move {
                let mut buffer = [0; 8192];
                while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
                    log.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..length]));
                    let _ = to_server.write_all(&buffer[..length]).await;
                }
            });
        }
    });
    heard
}

#[tokio::test]
async fn a_remote_server_is_called_from_the_host_under_the_rules_with_a_token_that_the_machine_cannot_use() {
    let (_internet, server, model) = Internet::with_agent("ask", &[]).await;
    let _everything = start_everything("streamableHttp").await;
    let (heard, _public) = (wiretap("127.0.0.1:3002").await, wiretap(&format!("{PUBLIC}:3003")).await);

    server
        .cli(&["mcp", "add", "ada", "open", "--address", "http://mcp.example.com:3003/mcp", "--permission", "allow"])
        .await
        .ok();
    let call = server.job(r#"tools mcp call open get-sum '{"a": 2, "b": 3}'"#, json!({})).await;
    assert_eq!(server.answer("once").await["summary"], "connect to mcp.example.com:3003");
    assert_has(server.output(&call, 0).await.ok(), "is 5");
    server.egress("deny", &["mcp.example.com:3003"]).await;
    assert_has(server.sh("tools mcp call open get-tiny-image").await.failure(), "was refused");

    server.egress("allow", &["tools.lan:80", "--to", "127.0.0.1:3002"]).await;
    let add = ["mcp", "add", "ada", "home", "--address", "http://tools.lan/mcp", "--token"];
    assert_has(run(&mut server.command(&add), TOKEN.as_bytes()).await.ok(), "ask   echo:");
    assert_has(&*heard.lock().unwrap(), &format!("Bearer {TOKEN}"));
    server.cli(&["mcp", "set", "ada", "home", "--tool", "get-env=deny", "--tool", "get-tiny-image=allow"]).await.ok();
    assert_has(server.sh("tools mcp call home get-env").await.failure(), "turned mcp:home/get-env off");
    assert!(!server.sh("tools mcp list home").await.ok().contains("get-env"));
    assert_has(server.sh("tools mcp call home get-tiny-image; head -c4 /tmp/mcp/*.png").await.ok(), "PNG");
    assert_has(server.sh("tools mcp show home echo; tools mcp list --search sum").await.ok(), "home get-sum:");

    model.script([bash(r#"tools mcp call home echo '{"message": "hi"}'; env; tools secret list"#), say("Done.")]);
    let conversation = server.begin("Go").await;
    assert_eq!(server.answer("always").await["question"]["tool"], "mcp:home/echo");
    let events = server.settled(&conversation).await;
    assert!(
        events.results()[0].starts_with("Echo: hi") && !events.results()[0].contains("placeholder"),
        "{:?}",
        events.results()
    );
    assert!(!model.requests()[0].to_string().contains("get-sum"));
    server.expect(reqwest::Method::PATCH, "/agents/ada/mcp/home", json!({"permission": "deny"})).await;
    assert_has(server.sh(r#"tools mcp call home echo '{"message": "hi"}'"#).await.failure(), "off for you");
    assert_eq!(server.files_with(TOKEN), [""; 0]);
}

#[tokio::test]
async fn a_local_server_runs_in_the_machine_and_comes_back_after_that_has_been_down() {
    let server = Server::with_agent().await;
    let archive = server.scratch().join("packages.tar");
    on_host(&format!("tar -cf {} -C {PACKAGES}/.. --exclude='*.map' --exclude='*.ts' node_modules", archive.display()));
    run(&mut server.command(&["exec", "ada", "--", "tar", "-xC", "/opt"]), &std::fs::read(archive).unwrap()).await.ok();
    let command = "node /opt/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js /workspace";
    assert_has(
        server.cli(&["mcp", "add", "ada", "files", "--command", command, "--permission", "allow"]).await.ok(),
        "write_file",
    );

    let write = r#"tools mcp call files write_file '{"path": "/workspace/note", "content": "inside"}' >/dev/null"#;
    assert_eq!(server.sh(&format!("{write}; {write}; cat note; pgrep -c node")).await.ok(), "inside1\n");
    assert_has(server.sh(r#"tools mcp call files read_text_file '{"path": "/etc/passwd"}'"#).await.failure(), "denied");
    assert_has(server.sh("tools mcp call files write_file '{'").await.failure(), "not a JSON object");
    server.cli(&["machine", "suspend", "ada"]).await.ok();
    assert_eq!(server.sh(&format!("rm note; {write}; cat note")).await.ok(), "inside");

    // An imported agent has the list of tools, but nothing yet shows that the server works there.
    let export = server.scratch().join("ada.zip");
    server.cli(&["agent", "export", "ada", export.to_str().unwrap()]).await.ok();
    server.cli(&["agent", "import", export.to_str().unwrap(), "--name", "copy"]).await.ok();
    let cookie = server.sign_in("admin").await;
    for (agent, status) in [("ada", "Connected."), ("copy", "These tools are from an earlier list.")] {
        let page = server.anonymous(Method::GET, &format!("/agents/{agent}/mcp/files")).header("cookie", &cookie);
        assert_has(page.send().await.unwrap().text().await.unwrap(), status);
    }

    let broken = server.cli(&["mcp", "add", "ada", "files", "--command", "echo no such package >&2; exit 1"]).await;
    assert_has(broken.failure(), "Its last words:\nno such package");
    until("the old server has ended", async || server.sh("pgrep node").await.code == 1).await;
}

#[tokio::test]
async fn a_server_of_either_transport_is_called_again_after_it_has_restarted() {
    let (_internet, server, _model) = Internet::with_agent("listed", &[]).await;
    server.egress("allow", &["tools.lan:80", "--to", "127.0.0.1:3001"]).await;
    for (transport, path) in [("sse", "sse"), ("streamableHttp", "mcp")] {
        let mut everything = start_everything(transport).await;
        let address = format!("http://tools.lan/{path}");
        let add = ["mcp", "add", "ada", "home", "--address", &address, "--token", "--permission", "allow"];
        assert_has(run(&mut server.command(&add), TOKEN.as_bytes()).await.ok(), "allow echo:");
        let weather = r#"tools mcp call home get-structured-content '{"location": "Chicago"}'"#;
        assert_eq!(server.sh(weather).await.ok().matches("humidity").count(), 1);

        everything.kill().await.unwrap();
        let mut everything = start_everything(transport).await;
        assert_has(server.sh(weather).await.ok(), "humidity");

        everything.kill().await.unwrap();
        assert_has(server.sh(weather).await.failure(), "can't be reached");
        assert_has(server.cli(&["mcp", "list", "ada"]).await.ok(), "failing");
    }
}
