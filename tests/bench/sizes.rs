//! What each kind of input costs at its usual size and at ten times that, and how soon one past its limit is refused.

use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::{Json, Router};
use reqwest::{Method, StatusCode};
use serde_json::json;

use crate::report;
use crate::support::Server;
use crate::support::internet::Internet;
use crate::support::provider::{PASSWORD, Provider};
use crate::support::zips::zip_of;

const RUNS: usize = 7;

pub async fn run() {
    let (internet, server, _model) = Internet::with_agent("ask", &[]).await;
    let provider = Provider::start(&internet).await;
    mailboxes(&server, &provider).await;
    recurrences(&server, &provider).await;
    imports(&server).await;
    recordings(&server).await;
}

/// The median, after one run to warm up.
async fn time(what: &str, work: impl AsyncFn()) -> f64 {
    work().await;
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let start = Instant::now();
        work().await;
        times.push(start.elapsed());
    }
    report(what, times)
}

fn compare(times: &[f64]) {
    println!("  {:.1} times as long", times[1] / times[0]);
}

async fn mailboxes(server: &Server, provider: &Provider) {
    server.connect("mail --kind mail --address me@example.com", PASSWORD).await;
    let inbox = provider.maildir("INBOX").join("cur");
    let (mut listings, mut searches) = (Vec::new(), Vec::new());
    for numbers in [0..2_000, 2_000..20_000] {
        let count = numbers.end;
        for number in numbers {
            let mail = format!("From: jo@example.com\nSubject: Number {number}\n\n{}\n", "Some words. ".repeat(150));
            std::fs::write(inbox.join(format!("{}.test:2,S", 1_700_000_000 + number)), mail).unwrap();
        }
        // Dovecot looks at a folder again only once its time has changed by a second.
        tokio::time::sleep(Duration::from_secs(2)).await;
        let search = async |words: &str| server.sh(&format!("tools mail search {words}")).await.ok();
        listings.push(time(&format!("listing {count} mails"), async || drop(search("").await)).await);
        searches.push(time(&format!("searching {count} mails"), async || drop(search("absent").await)).await);
    }
    compare(&listings);
    compare(&searches);
}

async fn recurrences(server: &Server, provider: &Provider) {
    provider.dav("MKCALENDAR", "home/", "").await;
    server.connect("calendar --kind calendar --server dav.example.com:5232 --username me@example.com", PASSWORD).await;
    let add = async |number: usize, rule: &str| {
        let lines = format!(
            "BEGIN:VCALENDAR VERSION:2.0 PRODID:bench BEGIN:VEVENT UID:{number} SUMMARY:Series-{number} DURATION:PT1M \
            {rule} END:VEVENT END:VCALENDAR "
        );
        provider.dav("PUT", &format!("home/{number}.ics"), &lines.replace(' ', "\r\n")).await;
    };
    let list = "tools calendar list --from 2037-03-01 --days 31 --json >/dev/null";
    let mut times = Vec::new();
    for numbers in [0..20, 20..200] {
        let count = numbers.end;
        for number in numbers {
            add(number, "DTSTART:20270301T090000Z RRULE:FREQ=WEEKLY").await;
        }
        let what = format!("a month of {count} ten-year-old series");
        times.push(time(&what, async || drop(server.sh(list).await.ok())).await);
    }
    compare(&times);
    let hours: Vec<_> = (0..24).map(|hour| hour.to_string()).collect();
    for number in 200..230 {
        add(number, &format!("DTSTART:20370301T000000Z RRULE:FREQ=DAILY;BYHOUR={}", hours.join(","))).await;
    }
    time("refusing over 20,000 events", async || assert!(server.sh(list).await.failure().contains("over 20000"))).await;
}

async fn imports(server: &Server) {
    let preview = async |files: &[(String, String)], status| {
        let mut files: Vec<_> = files.iter().map(|(path, text)| (path.as_str(), text.as_bytes())).collect();
        files.push(("openclaw.json", b"{}"));
        let upload = zip_of(&files);
        let what = format!("a preview of {} files, {status}", files.len() - 1);
        let send =
            async || server.api(Method::POST, "/imports?dry_run=true").body(upload.clone()).send().await.unwrap();
        time(&what, async || assert_eq!(send().await.status(), status)).await
    };
    let notes = |count: usize, words: usize| -> Vec<_> {
        (0..count).map(|number| (format!("workspace/memory/{number}.md"), "Some words. ".repeat(words))).collect()
    };
    compare(&[preview(&notes(500, 200), StatusCode::OK).await, preview(&notes(5_000, 200), StatusCode::OK).await]);
    preview(&notes(500_001, 0), StatusCode::UNPROCESSABLE_ENTITY).await;
}

/// The speech server answers at once, so this is Ingle's own part.
async fn recordings(server: &Server) {
    let transcribe = async |_: Bytes| Json(json!({"text": "Hello."}));
    let speech = Router::new().route("/v1/audio/transcriptions", post(transcribe)).layer(DefaultBodyLimit::disable());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base_url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, speech).into_future());
    server.post("/providers", json!({"name": "speech", "kind": "openai-chat", "base_url": base_url})).await;
    server.cli(&["voice", "set", "speech/any"]).await.ok();

    let send = async |megabytes: usize| {
        let request = server.api(Method::POST, "/agents/ada/transcriptions?name=a.webm");
        request.body(vec![1; megabytes * 1_000_000]).send().await.and_then(reqwest::Response::error_for_status)
    };
    let mut times = Vec::new();
    for megabytes in [2, 20] {
        times
            .push(time(&format!("a recording of {megabytes} MB"), async || drop(send(megabytes).await.unwrap())).await);
    }
    compare(&times);
    time("refusing one of 26 MB", async || assert!(send(26).await.is_err())).await;
}
