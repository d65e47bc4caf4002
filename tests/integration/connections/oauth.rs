//! OAuth, against oidc-provider.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Home, MAIL};
use crate::support::campaign::{Campaign, command};
use crate::support::internet::Internet;
use crate::support::*;

const CLIENT: &str = "--issuer https://login.example.com:8443 --client-id ingle --scope openid\toffline_access";
const CLIENT_SECRET: &str = "canary-client-3f9a";
const CALL: &str = "curl -fsH \"Authorization: Bearer $SHOP_TOKEN\" https://api.example.com:8444/api";

/// No OAuth server would send a browser back here.
const ON_THE_LAN: (&str, &str) = ("INGLE_PUBLIC_URL", "https://ingle.lan");

struct OauthServer {
    _process: Child,
    folder: tempfile::TempDir,
}

impl OauthServer {
    async fn start(internet: &Internet) -> Self {
        let folder = tempfile::tempdir().unwrap();
        internet.site.issue(folder.path());
        let mut node = Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/oauth-server.mjs")).current_dir(folder.path());
        let mut process = node.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        while lines.next_line().await.unwrap().expect("it starts") != "ready" {}
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
        Self { _process: process, folder }
    }

    /// The user's browser. It stops at a redirect to plain HTTP, and prints the page and then the address that it ended at.
    async fn browse(&self, arguments: &[&str]) -> String {
        let mut curl = Command::new("curl");
        curl.args([
            "-skL",
            "--noproxy",
            "*",
            "-b",
            "jar",
            "-c",
            "jar",
            "--proto-redir",
            "=https",
            "-w",
            "\n%{url_effective}",
        ]);
        run(curl.args(arguments).current_dir(self.folder.path()).stdout(Stdio::piped()), b"").await.stdout
    }

    /// Returns the address that the browser is sent back to.
    async fn consent(&self, sign_in: &Value) -> Value {
        json!({"address": self.browse(&[sign_in["url"].as_str().unwrap()]).await.lines().last().unwrap()})
    }

    async fn record(&self) -> Value {
        http().get("http://127.0.0.1:3100/record").send().await.unwrap().json().await.unwrap()
    }

    async fn assert_no_token_is_kept_by(&self, server: &mut Server) {
        server.signal(Signal::SIGTERM).await;
        let record = self.record().await;
        let tokens = record["tokens"].as_array().unwrap();
        assert!(tokens.len() >= 2);
        // The newest ones are those that the server has now.
        for secret in tokens.iter().rev().take(2).map(|token| token.as_str().unwrap()).chain([CLIENT_SECRET]) {
            assert_eq!(server.files_with(secret), [""; 0]);
        }
    }
}

fn in_hours(hours: i64) -> String {
    (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)).to_string()
}

#[tokio::test]
async fn on_a_lan_a_token_is_got_added_by_the_gateway_renewed_once_and_kept_through_a_crash() {
    let (internet, mut server, _model) = Internet::with_agent("open", &[ON_THE_LAN]).await;
    server.signal(Signal::SIGTERM).await;
    let mut server = server.at(&in_hours(0));
    server.serve().await;
    let oauth = OauthServer::start(&internet).await;
    server.connect(&format!("shop --kind oauth --host api.example.com:8444 {CLIENT}"), CLIENT_SECRET).await;
    let sign_in = server.post("/connections/shop/sign-in", json!({})).await;
    assert_eq!(sign_in["needs_pasting"], true);
    let answer = oauth.consent(&sign_in).await;
    assert_eq!(server.post("/oauth/callback", answer.clone()).await["failure"], Value::Null);
    assert_eq!(server.call(reqwest::Method::POST, "/oauth/callback", answer).await.0, 422, "it works once");

    assert_has(server.sh(&format!("{CALL} | tee kept")).await.ok(), "Hello, *****");
    server.sh(&CALL.replace("Bearer ", "")).await;
    assert_eq!(oauth.record().await["refreshes"], 0, "a token that was sent wrongly is not given up");
    let (refused, question) = server.sh_answering(&format!("{CALL} -d 'order=1'"), "no").await;
    assert!(refused.code != 0 && question.contains("order=1"), "{question}");

    let before = oauth.record().await["refreshes"].as_u64().unwrap();
    server.set_clock(&in_hours(2));
    let together = server.sh(&format!("for _ in 1 2 3 4 5 6; do {CALL} & done; wait")).await.ok();
    assert_eq!((together.matches("Hello").count(), &oauth.record().await["refreshes"]), (6, &json!(before + 1)));
    server.restart(Signal::SIGKILL).await;
    server.set_clock(&in_hours(4));
    assert_has(server.sh(CALL).await.ok(), "Hello");

    http().post("http://127.0.0.1:3100/revoke").send().await.unwrap();
    server.set_clock(&in_hours(5));
    assert_ne!(server.sh(CALL).await.code, 0);
    assert_has(server.approvals(1).await[0]["question"]["why"].as_str().unwrap(), "its sign-in has ended");
    let answer = oauth.consent(&server.post("/connections/shop/sign-in", json!({})).await).await;
    server.post("/oauth/callback", answer).await;
    server.approvals(0).await;
    assert_has(server.sh(CALL).await.ok(), "Hello");
    oauth.assert_no_token_is_kept_by(&mut server).await;
}

/// The server ends a sign-in whose refresh token is used twice. So a sign-in can end if a fault loses the answer to a
/// refresh, which no client can prevent. The user must then be asked to sign in again.
#[tokio::test]
async fn through_every_fault_a_renewed_token_is_on_disk_before_it_is_used() {
    let (internet, mut server, _model) = Internet::with_agent("open", &[ON_THE_LAN]).await;
    let oauth = OauthServer::start(&internet).await;
    server.connect(&format!("shop --kind oauth --host api.example.com:8444 {CLIENT}"), CLIENT_SECRET).await;
    let sign_in = async |server: &Server| {
        let answer = oauth.consent(&server.post("/connections/shop/sign-in", json!({})).await).await;
        server.post("/oauth/callback", answer).await;
    };
    sign_in(&server).await;
    let mut campaign = Campaign::begin(&mut server).await;
    let trust = format!("echo '{}' >>$SSL_CERT_FILE", internet.site.ca);
    for _ in Campaign::rounds() {
        server.sh(&trust).await.ok();
        campaign.move_clock(&server, 3);
        let refreshes = oauth.record().await["refreshes"].clone();
        let work = command(&server, &["exec", "ada", "--", "sh", "-c", CALL]);
        let is_acknowledged = campaign.cut_off(&mut server, work).await;
        let has_asked = oauth.record().await["refreshes"] != refreshes;
        campaign.move_clock(&server, 3);
        if server.sh(&format!("{trust}; {CALL}")).await.code != 0 {
            assert!(has_asked && !is_acknowledged);
            assert_eq!(server.approvals(1).await[0]["question"]["kind"], "mend");
            println!("the answer to a refresh was lost");
            sign_in(&server).await;
        }
    }
}

#[tokio::test]
async fn mail_is_signed_in_to_with_a_device_code_and_read_and_sent_with_the_token() {
    let Home { mut server, provider, internet, model: _model } = Home::start(&[]).await;
    let oauth = OauthServer::start(&internet).await;
    server.connect(&format!("{MAIL} {CLIENT}"), CLIENT_SECRET).await;
    let sign_in = server.post("/connections/mail/sign-in", json!({"device": true})).await;
    let form = oauth.browse(&[sign_in["url"].as_str().unwrap()]).await;
    let xsrf = form.split("name=\"xsrf\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    let fields = format!("xsrf={xsrf}&confirm=yes&user_code={}", sign_in["user_code"].as_str().unwrap());
    oauth.browse(&["-d", &fields, "https://login.example.com:8443/device"]).await;
    until("it is over", async || server.get("/connections/mail").await["sign_in"].is_null()).await;
    assert_eq!(server.get("/connections/mail").await["failure"], Value::Null);

    server.sh_answering("tools mail send --to jo@example.com --subject Hi --text Hello", "once").await.0.ok();
    assert_has(provider.only_mail("jo").await, "Subject: Hi");
    assert_has(server.sh("tools mail search in:Sent").await.ok(), "me@example.com: Hi");
    oauth.assert_no_token_is_kept_by(&mut server).await;
}

#[tokio::test]
async fn an_mcp_server_is_discovered_registered_with_and_given_a_token_that_is_for_it_alone() {
    let (internet, mut server, _model) = Internet::with_agent("open", &[]).await;
    let oauth = OauthServer::start(&internet).await;
    let add = ["mcp", "add", "ada", "pantry", "--address", "https://mcp.example.com:8444/mcp", "--permission", "allow"];
    let added = server.cli(&add).await;
    assert_has(added.stdout + &added.stderr, "ingle mcp sign-in ada pantry");

    let begun = server.post("/agents/ada/mcp/pantry/sign-in", json!({})).await;
    assert_has(begun["sign_in"]["url"].as_str().unwrap(), "resource=https%3A%2F%2Fmcp.example.com%3A8444%2Fmcp");
    server.post("/oauth/callback", oauth.consent(&begun["sign_in"]).await).await;
    assert_eq!(server.sh("tools mcp call pantry whoami").await.ok(), "You are me.\n");
    let direct = "curl -so /dev/null -w %{http_code} -d {} https://mcp.example.com:8444/mcp";
    assert_eq!(server.sh(direct).await.ok(), "401");
    oauth.assert_no_token_is_kept_by(&mut server).await;

    server.serve().await;
    server.cli(&["mcp", "remove", "ada", "pantry"]).await.ok();
    assert_eq!(server.get("/connections").await["items"], json!([]));
}
