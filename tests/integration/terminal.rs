//! What a terminal may cost the host. The conformance suite has its basics, and the browser tests have vim and top.

use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::*;

#[tokio::test]
async fn a_terminal_holds_its_machine_while_it_is_watched_or_busy_and_no_longer() {
    let server = Server::with_agent().await;
    server.post("/agents", json!({"name": "clock", "machine": {"idle_after_seconds": 3}})).await;
    server.set(json!({"machine": {"idle_after_seconds": 1}})).await;
    let outlasts_the_clock = async || {
        server.post("/agents/clock/machine/start", json!(null)).await;
        until("another machine has gone idle", async || server.get("/agents/clock/machine").await["state"] == "off")
            .await;
        assert_eq!(server.machine().await["state"], "running");
    };
    let mut terminal = Terminal::open(&server).await;
    terminal.enter("kept=7; echo ready$kept\r", "ready7").await;
    outlasts_the_clock().await;
    terminal.enter("(echo busy$kept; until [ -e stop ]; do sleep 0.1; done)\r", "busy7").await;
    drop(terminal);
    outlasts_the_clock().await;
    server.sh("touch stop").await.ok();
    until("it sleeps", async || server.machine().await["state"] == "off").await;
}

#[tokio::test]
async fn a_terminal_survives_noise_floods_and_a_program_that_does_not_read() {
    let server = Server::with_agent().await;
    let mut terminal = Terminal::open(&server).await;
    let noise = r#"python3 -c "import random as r; r.seed(1); print(''.join(r.choice(['\x1b[%d;%d%s' % (r.choice([0, 1, 9, 999]), r.choice([0, 2, 65535]), r.choice('@ABCDEFGHJKLMPSTXbdrt')), '日', 'e\u0301', '\x1b[?1049h', '\x1b[?1049l', '\x1b7', '\x1b8', '\x1bM', '\n']) for _ in range(5000)))""#;
    terminal
        .enter(
            &format!("{noise}; printf '\\e]0;'; head -c 5M /dev/zero | tr '\\0' x; printf '\\a\\ec'; echo calm$?\r"),
            "calm0",
        )
        .await;

    terminal.enter("stty raw -echo; echo deaf$?; sleep 1000\r", "deaf0").await;
    let refusal = eventually("its input is full", async || {
        let (status, problem) =
            server.call(reqwest::Method::POST, "/agents/ada/terminal", json!({"text": "x".repeat(60_000)})).await;
        (status != 204).then_some(problem)
    });
    assert_has(refusal.await.to_string(), "not taking input");
    assert_eq!(server.sh("echo alive").await.ok(), "alive\n");
}
