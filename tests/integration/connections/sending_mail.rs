//! Invariants 5 and 13 for mail: what is sent is what the user saw, and it is sent once.

use std::sync::Arc;

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use super::{Home, MAIL, history, letter};
use crate::support::campaign::{Campaign, command};
use crate::support::model::{bash, say};
use crate::support::provider::PASSWORD;
use crate::support::*;

fn send(to: &str, subject: &str) -> String {
    format!("echo Hello | tools mail send --to {to} --subject {subject}")
}

#[tokio::test]
async fn a_reply_waits_through_a_crash_is_edited_and_leaves_once_with_the_attachment_that_was_shown() {
    let mut home = Home::with_mail(&[("INGLE_APPROVAL_WAIT", "1s")]).await;
    home.provider.deliver("INBOX", letter("jo@example.com", "Dinner", "Friday?"));
    let id = home.find("Dinner").await;
    let Home { server, model, provider, .. } = &mut home;
    let reply = format!(
        "echo Shown >menu.txt; echo Yes. | tools mail reply {id} --bcc sam@example.com --attach menu.txt; echo Other >menu.txt"
    );
    model.script([bash(&reply), say("It waits for you.")]);
    let (conversation, events) = server.turn("Say yes").await;
    assert_has(events.results()[0], "has been asked");
    server.restart(Signal::SIGKILL).await;

    let listed = server.cli(&["approval", "list", "--json"]).await.json();
    let (approval, act) = (listed[0]["id"].as_str().unwrap(), &listed[0]["question"]["act"]);
    assert_eq!([&act["to"], &act["bcc"]], [&json!(["jo@example.com"]), &json!(["sam@example.com"])]);
    assert_eq!([&act["subject"], &act["text"], &act["attachments"][0]["name"]], ["Re: Dinner", "Yes.", "menu.txt"]);
    let file = server.api(Method::GET, &format!("/approvals/{approval}/files/0")).send().await.unwrap();
    assert_eq!((file.text().await.unwrap().as_str(), provider.accepted()), ("Shown\n", 0));

    model.script([say("Sent.")]);
    assert_has(
        server.cli(&["approval", "allow", approval, "--to", "jo at home"]).await.failure(),
        "not a mail address",
    );
    let allow = ["approval", "allow", approval, "--text", "Yes, at eight.\n.\nBye"];
    let (first, second) = tokio::join!(server.cli(&allow), server.cli(&allow));
    assert_eq!(first.code + second.code, 1, "{} {}", first.stderr, second.stderr);
    server.after_turns(&conversation, 2).await;
    assert_has(model.last_request(), "The user edited it first");

    let received = provider.only_mail("jo").await;
    for part in ["Yes, at eight.\n.\nBye", "In-Reply-To: <Dinner@example.com>", "Shown=0A"] {
        assert_has(&received, part);
    }
    assert!(!received.contains("sam@"), "{received}");
    provider.only_mail("sam").await;
    assert_has(provider.only_mail("me/.Gesendet").await, "Bcc: <sam@example.com>");
    assert_has(provider.only_mail("me").await, ":2,R\n");
    server.restart(Signal::SIGKILL).await;
    assert_has(server.sh(&reply.replace("; echo Other >menu.txt", "")).await.failure(), "not done again");
    assert_eq!(provider.accepted(), 1);
}

#[tokio::test]
async fn always_is_for_those_recipients_and_a_mail_that_one_recipient_refuses_goes_to_nobody() {
    let Home { server, provider, internet: _internet, model: _model } = Home::with_mail(&[]).await;
    assert_has(server.sh_answering(&send("jo@example.com", "One"), "always").await.0.ok(), "has been sent");
    server.sh(&send("JO@example.com", "Two")).await.ok();
    let (refused, question) = server.sh_answering(&send("jo@example.com --cc sam@example.com", "Three"), "no").await;
    assert_has(question, "To: jo@example.com\nCc: sam@example.com\nSubject: Three\n\nHello");
    assert_has(refused.failure(), "did not allow");

    let (failed, _) = server.sh_answering(&send("jo@example.com,jo@elsewhere.example", "Four"), "once").await;
    assert_has(failed.failure(), "The mail was not sent");
    assert_eq!((provider.accepted(), provider.mails("me/.Gesendet").len()), (2, 2));
    assert!(history(&server, "mail").await[0].starts_with("failed send \"Four\""));

    let allowance = server.get("/connections/mail").await["grants"][0]["allowances"][0].clone();
    assert_eq!(allowance["target"], "send mail to jo@example.com");
    server.cli(&["connection", "ask-again", "mail", allowance["id"].as_str().unwrap()]).await.ok();
    let job = server.job(&send("jo@example.com", "Five"), json!({})).await;
    server.approvals(1).await;
    server.cli(&["connection", "ungrant", "mail", "ada"]).await.ok();
    assert_has(server.output(&job, 0).await.failure(), "may no longer act");
    assert_eq!(provider.accepted(), 2);

    server.set_level("mail", "ask").await;
    let job = server.job(&send("jo@example.com --cc sam@example.com --bcc al@example.com", "Six"), json!({})).await;
    server.approvals(1).await;
    server.cli(&["approval", "allow", "--to", "kim@example.com"]).await.ok();
    server.output(&job, 0).await.ok();
    assert_eq!(history(&server, "mail").await[0], "done send \"Six\" to kim@example.com");
}

#[tokio::test]
async fn through_every_fault_no_mail_is_sent_twice_and_none_that_was_confirmed_is_lost() {
    let Home { mut server, provider, internet: _internet, model: _model } = Home::with_mail(&[]).await;
    server.set_level("mail", "act").await;
    let mut campaign = Campaign::begin(&mut server).await;
    let mut confirmed = Vec::new();
    for round in Campaign::rounds() {
        server.sh("true").await.ok();
        let subject = format!("Round-{round}");
        let script = send("jo@example.com", &subject);
        let work = command(&server, &["exec", "ada", "--", "sh", "-c", &script]);
        let is_acknowledged = campaign.cut_off(&mut server, work).await;
        // As an agent would, after it was told that the outcome is unknown.
        if is_acknowledged || server.sh(&script).await.code == 0 {
            confirmed.push(subject);
        }
    }

    // A connection does one act at a time, so this one comes after any that was still queued.
    server.sh(&send("jo@example.com", "Last")).await.ok();
    let subject_of = |mail: &String| mail.lines().find_map(|line| line.strip_prefix("Subject: ")).map(str::to_owned);
    let subjects = eventually("every mail has been delivered", async || {
        let subjects: Vec<_> = provider.mails("jo").iter().filter_map(subject_of).collect();
        (subjects.contains(&"Last".to_owned()) && subjects.len() == provider.accepted()).then_some(subjects)
    })
    .await;
    let mut arrived = std::collections::HashSet::new();
    for subject in &subjects {
        assert!(arrived.insert(subject), "{subject} was sent twice");
    }
    for subject in &confirmed {
        assert!(arrived.contains(subject), "{subject} is lost");
    }
    println!("{} mails were confirmed, and {} arrived", confirmed.len(), subjects.len() - 1);
}

/// Passes port 2525 on to OpenSMTPD, but for its word that it has taken a mail. It then tells `taken`, and hangs up at `cut`.
async fn lose_the_last_answer(taken: Arc<Notify>, cut: Arc<Notify>) -> tokio::task::JoinHandle<()> {
    let listener = TcpListener::bind("127.0.0.1:2525").await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (mut smtpd, taken, cut) =
                (TcpStream::connect("127.0.0.1:25").await.unwrap(), taken.clone(), cut.clone());
            tokio::spawn(async move {
                let ((mut from_client, mut to_client), (from_server, mut to_server)) = (client.split(), smtpd.split());
                let answer = async {
                    let mut lines = BufReader::new(from_server).lines();
                    while let Ok(Some(line)) = lines.next_line().await {
                        if line.contains("accepted for delivery") {
                            taken.notify_one();
                            return cut.notified().await;
                        }
                        let _ = to_client.write_all(format!("{line}\r\n").as_bytes()).await;
                    }
                };
                tokio::select! {
                    _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
                    () = answer => {}
                }
            });
        }
    })
}

#[tokio::test]
async fn a_mail_that_may_have_left_is_never_sent_again_and_one_that_has_not_can_be() {
    let Home { mut server, provider, internet: _internet, model: _model } = Home::start(&[]).await;
    let (taken, cut) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let relay = lose_the_last_answer(taken.clone(), cut.clone()).await;
    server.connect(&format!("{MAIL} --imap imap.example.com --smtp smtp://127.0.0.1:2525"), PASSWORD).await;
    server.set_level("mail", "act").await;

    let job = server.job(&send("jo@example.com", "Cut"), json!({})).await;
    taken.notified().await;
    cut.notify_one();
    assert_has(server.output(&job, 0).await.failure(), "It is not known whether the mail left");

    server.job(&send("jo@example.com", "Crash"), json!({})).await;
    taken.notified().await;
    server.restart(Signal::SIGKILL).await;
    until("it is settled", async || history(&server, "mail").await[0].starts_with("unknown send \"Crash\"")).await;
    for subject in ["Cut", "Crash"] {
        assert_has(server.sh(&send("jo@example.com", subject)).await.failure(), "not done again");
    }
    assert_eq!(provider.accepted(), 2);

    relay.abort();
    for _ in 0..2 {
        assert_has(server.sh(&send("jo@example.com", "Down")).await.failure(), "The mail was not sent");
    }
    lose_the_last_answer(taken.clone(), cut).await;
    let entries = server.cli(&["connection", "history", "mail", "--json"]).await.json();
    let retry =
        async |place: usize| server.cli(&["connection", "retry", "mail", entries[place]["id"].as_str().unwrap()]).await;
    assert_has(retry(2).await.failure(), "only an act that has failed");
    retry(1).await.ok();
    assert_has(retry(0).await.failure(), "not done twice");
    taken.notified().await;
    until("it is logged", async || provider.accepted() == 3).await;
}
