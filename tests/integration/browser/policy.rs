//! The browser is no way around an agent's network rules.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::internet::Internet;
use crate::support::shop::browsing;
use crate::support::*;

const PAGE: &str = r#"<img src="http://images.example.com/a"><img src="http://denied.example.com/a"><img src="http://loopback.example.com/a">
    <iframe src="http://frame.example.com/"></iframe><a href="http://link.example.com/">Link</a>
    <a href="/redirect?to=http://hop.example.com/">Hop</a><a href="http://popup.example.com/" target="_blank">Pop up</a>
    <button onclick="open('http://script.example.com/', '', 'noopener')">Script</button><a href="file:///etc/passwd">File</a>"#;

#[tokio::test]
async fn every_page_is_vetted_and_its_parts_obey_the_rules() {
    let (internet, server, _model) = Internet::with_agent("ask", &[]).await;
    std::fs::write(internet.site.files.join("index.html"), PAGE).unwrap();
    server.egress("deny", &["denied.example.com"]).await;
    server
        .egress("allow", &["safe.example.com", "--to", "1.2.3.4:443", "--ca", internet.ca_file().to_str().unwrap()])
        .await;
    for host in ["a.safe.example.com", "images.example.com", "frame.example.com", "loopback.example.com"] {
        server.egress("allow", &[host]).await;
    }
    // With a secret for it, the gateway would pose as the host to the agent's own machine.
    server.set_secret("TOKEN", "canary-token", &["--host", "safe.example.com"]).await.ok();
    let reached = || {
        let mut hosts: Vec<_> =
            internet.site.requests().iter().map(|line| line.split([' ', '.']).nth(1).unwrap().to_owned()).collect();
        hosts.sort();
        hosts.dedup();
        hosts.join(" ")
    };
    let (page, question) =
        tokio::join!(server.browse("acquire\nopen http://home.example.com/files/index.html"), server.answer("once"));
    assert_has(page.ok(), "<frame http://frame.example.com>\nhello");
    assert_eq!(
        (question["summary"].clone(), reached()),
        (json!("connect to home.example.com"), "frame home images".to_owned())
    );

    for (link, host) in [("Link", "link"), ("Hop", "hop"), ("'Pop up'", "popup"), ("Script", "script")] {
        let click = format!("click {link}");
        let (clicked, _) = tokio::join!(server.browse(&click), server.answer("no"));
        let refusal = format!(
            "Page: http://home.example.com/files/index.html\n[The connection to {host}.example.com was refused: the user said no.]"
        );
        assert_has(clicked.ok(), &refusal);
    }
    assert_has(server.browse("click File").await.ok(), "Page: http://home.example.com/files/index.html");
    assert_eq!(reached(), "frame home images");
    let mut looked_up = internet.lookups();
    looked_up.retain(|name| !["home", "images", "frame", "loopback"].contains(&name.trim_end_matches(".example.com")));
    assert_eq!(looked_up, [""; 0]);

    assert_has(server.browse("open safe.example.com").await.ok(), "https://safe.example.com/\n\nhello");
    assert_has(server.browse("open https://a.safe.example.com 2>&1").await.stdout, "ERR_CERT_COMMON_NAME_INVALID");
    server.browse("open http://home.example.com").await.ok();
    server.egress("mode", &["listed"]).await;
    server.egress("allow", &["listed.example.com"]).await;
    assert_has(server.browse("read").await.failure(), "not on this agent's list");
    for host in ["images.example.com", "frame.example.com"] {
        server.egress("remove", &[host]).await;
    }
    let before = internet.site.requests().len();
    server.browse("open http://listed.example.com/files/index.html").await.ok();
    assert!(
        internet.site.requests()[before..].iter().all(|line| line.starts_with("GET listed.")),
        "{:?}",
        internet.site.requests()
    );

    server.egress("mode", &["open"]).await;
    server.cli(&["browser", "create", "narrow", "--agent", "ada", "--only", "home.example.com"]).await.ok();
    server.cli(&["browser", "grant", "narrow", "ada", "--level", "act"]).await.ok();
    let narrow = server
        .browse("release\nacquire\nopen http://www.home.example.com/files/index.html\nclick Link\nopen own.example.com")
        .await;
    assert_has(narrow.stdout, "link.example.com was refused: the user has limited this profile to home.example.com");
    server.cli(&["browser", "limit", "narrow"]).await.ok();
    assert_has(server.browse("open own.example.com").await.failure(), "only an admin can name a LAN service");
}

const BUSY_PAGE: &str = r#"<link rel="dns-prefetch" href="//dns.example.com"><link rel="preconnect" href="http://early.example.com">
    <link rel="prefetch" href="http://prefetch.example.com/"><link rel="stylesheet" href="http://style.example.com/">
    <p id="out">Broken</p><img src="http://image.example.com/"><iframe src="http://frame.example.com/"></iframe>
    <button onclick="fetch('http://pay.example.com/', {method: 'POST'})">Pay</button>
    <script>
      fetch("http://fetch.example.com/");
      navigator.sendBeacon("http://beacon.example.com/", "data");
      new WebSocket("ws://socket.example.com/socket");
      new Worker(URL.createObjectURL(new Blob(["fetch('http://worker.example.com/')"])));
    </script><script src="http://cdn.example.com/files/app.js"></script>"#;

#[tokio::test]
async fn a_page_sends_nothing_to_other_hosts_until_they_are_allowed_and_they_are_asked_about_together() {
    let (internet, server, _model) = Internet::with_agent("ask", &[]).await;
    std::fs::write(internet.site.files.join("index.html"), BUSY_PAGE).unwrap();
    std::fs::write(internet.site.files.join("app.js"), "out.textContent = 'Working'").unwrap();
    server.egress("allow", &["home.example.com"]).await;
    let looked_up = || BTreeSet::from_iter(internet.lookups().iter().map(|name| name.replace(".example.com", "")));
    let waiting = async || server.get("/approvals").await["items"].as_array().unwrap().clone();
    let id_of = |approval: &Value| approval["id"].as_str().unwrap().to_owned();
    // A worker or a socket may be too late for the first card, and is then on the next.
    let allowing_only = async |wanted: &str, script: &str| {
        let answer = async {
            loop {
                let asked = eventually("it asks", async || Some(waiting().await).filter(|all| !all.is_empty())).await;
                assert!(asked.iter().all(|one| one["question"]["site"] == "home.example.com"), "{asked:?}");
                for one in asked {
                    let verb = if one["question"]["host"] == wanted { "allow" } else { "deny" };
                    server.cli(&["approval", verb, &id_of(&one)]).await.ok();
                }
            }
        };
        tokio::select! {
            ran = server.browse(script) => ran.ok(),
            never = answer => never,
        }
    };

    let open = "open http://home.example.com/files/index.html";
    let job = server.job(&browsing(&format!("acquire\n{open}")), json!({})).await;
    let card = eventually("it asks", async || Some(waiting().await).filter(|all| !all.is_empty())).await;
    for host in ["cdn", "style", "image", "frame"] {
        assert!(
            card.iter()
                .any(|one| one["summary"] == format!("connect to {host}.example.com for a page of home.example.com")),
            "{card:?}"
        );
    }
    assert_eq!(looked_up(), ["home".to_owned()].into());
    let (cdn, others): (Vec<_>, Vec<_>) = card.iter().partition(|one| one["question"]["host"] == "cdn.example.com");
    let others: Vec<_> = others.into_iter().map(id_of).collect();
    let database = server.database();
    server.cli(&["approval", "allow", &id_of(cdn[0])]).await.ok();
    run(server.command(&["approval", "deny"]).args(&others), b"").await.ok();
    // It waits behind the first command, which may be asking again.
    allowing_only("", "wait").await;
    let page = server.output(&job, 0).await.ok();
    assert_has(&page, "Working");
    assert_has(&page, "image.example.com");
    assert_has(&page, "were held back, because the user has not allowed them");

    // What a click sends is not sent again by Ingle.
    let clicked = allowing_only("pay.example.com", "click Pay").await;
    assert_has(clicked, "The user has now allowed pay.example.com");
    assert_eq!(looked_up(), ["cdn", "home"].map(str::to_owned).into());
    allowing_only("", "click Pay").await;
    until("it has paid", async || internet.site.requests().iter().any(|line| line.starts_with("POST pay."))).await;

    // Long after the no, the site's page loads without a question.
    database.execute("UPDATE rules SET expires_at = expires_at - 3600000", []).unwrap();
    assert_has(server.browse(open).await.ok(), "Working");
    assert_eq!(waiting().await, [Value::Null; 0]);
    assert_eq!(looked_up(), ["cdn", "home", "pay"].map(str::to_owned).into());
    let log = server.egress("log", &[]).await;
    for host in ["fetch", "beacon", "socket", "worker"] {
        assert_has(&log, &format!("{host}.example.com"));
    }
}
