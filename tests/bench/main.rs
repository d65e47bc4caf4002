//! The figures in `docs/performance.md`: `tests/run bench`, which can be given the names of some parts.

#![allow(dead_code, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod browser;
mod desktop;
mod endless;
mod firecracker;
mod gateway;
mod load;
mod memory;
mod peers;
mod recall;
mod sizes;
mod undo;

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use reqwest::Method;
use serde_json::{Value, json};
use support::Server;
use support::model::{Model, Step, bash, say};

const STARTS: usize = 21;
const TURNS: usize = 101;
const CYCLES: usize = 200;
const SLEEPERS: usize = 1000;

/// A number after a part's name is its size. These are the usual ones, and then ten times those.
const PARTS: [&str; 14] = [
    "main",
    "notes=10000",
    "browser",
    "desktop",
    "gateway",
    "sizes",
    "endless=5000",
    "load=60",
    "undo=500",
    "recall",
    "meaning=10000",
    "notes=100000",
    "endless=50000",
    "meaning=100000",
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if support::isolation() == "firecracker" {
        firecracker::run(&Server::with_model("anthropic").await.0).await;
        return println!("The benchmark has finished.");
    }
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for part in if named.iter().all(|name| name == "all") { PARTS.map(str::to_owned).into() } else { named } {
        let usual = PARTS.iter().find(|usual| usual.starts_with(&format!("{part}=")));
        let part = usual.map_or(part.as_str(), |usual| usual);
        println!("== {part}");
        // The gateway's part leaves its thread in a network namespace, which has a loopback like any other.
        match part.split_once('=').map_or((part, 0), |(name, size)| (name, size.parse().unwrap())) {
            ("main", _) => main_path().await,
            ("peers", _) => peers::run().await,
            ("recall", _) => recall::quality().await,
            ("locomo", _) => recall::locomo().await,
            ("meaning", notes) => recall::speed(notes).await,
            ("notes", notes) => memory::run(notes).await,
            ("browser", _) => browser::run().await,
            ("desktop", _) => desktop::run().await,
            ("gateway", _) => gateway::run().await,
            ("sizes", _) => sizes::run().await,
            ("endless", turns) => endless::run(turns).await,
            ("load", minutes) => load::run(minutes).await,
            ("undo", points) => undo::run(points).await,
            _ => panic!("the parts are {PARTS:?}"),
        }
    }
}

async fn main_path() {
    let (mut server, model) = Server::with_model("anthropic").await;
    println!("the binary: {:.1} MB", support::binary().metadata().unwrap().len() as f64 / 1e6);
    starts(&mut server).await;
    println!("idle: {}", memory(&server));
    turns(&server, &model).await;
    println!("{:<44}{:>8} bytes", "a first request, prompt and tools included", model.requests()[0].to_string().len());
    server.post("/agents/ada/machine/stop", Value::Null).await;
    println!("idle again, after those turns: {}", memory(&server));
    cycles(&server).await;
    sleepers(&server).await;
}

/// Returns the median, in milliseconds.
fn report(what: &str, mut times: Vec<Duration>) -> f64 {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    println!("{what:<44}{:>8.1} ms median, {:.1} at the 95th percentile, of {}", at(50), at(95), times.len());
    at(50)
}

fn megabytes(pid: Pid, field: &str) -> f64 {
    let sizes = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    sizes.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// The launcher is the same binary, so adding up resident sizes would count the code that they share twice. PSS does not.
fn memory(server: &Server) -> String {
    let all = server.descendants().into_iter().map(|(pid, _)| pid).chain([server.pid()]);
    format!(
        "server {:.1} MB resident, {:.1} MB of it anonymous; with the launcher {:.1} MB PSS",
        megabytes(server.pid(), "Rss:"),
        megabytes(server.pid(), "Anonymous:"),
        all.map(|pid| megabytes(pid, "Pss:")).sum::<f64>()
    )
}

async fn starts(server: &mut Server) {
    let mut times = Vec::new();
    for _ in 0..STARTS {
        server.signal(Signal::SIGTERM).await;
        // The kernel unmounts the last server's pool a moment after it has gone, which is no part of a start.
        support::internet::on_host(&format!("flock {}/disks.img true", server.data.display()));
        let start = Instant::now();
        server.serve().await;
        server.anonymous(Method::GET, "/healthz").send().await.unwrap().error_for_status().unwrap();
        times.push(start.elapsed());
    }
    report("from exec to a 200 from /healthz", times);
}

async fn turns(server: &Server, model: &Model) {
    let (mut first_text, mut whole_turn) = (Vec::new(), Vec::new());
    for _ in 0..TURNS {
        first_text.push(
            time_turn(server, model, vec![say("Hello.")], |data| {
                data["text"].as_str().is_some_and(|text| text.starts_with("Hel"))
            })
            .await,
        );
        whole_turn.push(
            time_turn(server, model, vec![bash("echo hi"), say("Done.")], |data| data["kind"] == "turn_end").await,
        );
    }
    report("from a message to its first streamed text", first_text);
    report("a whole turn with one shell call", whole_turn);
}

/// Times the second turn of a new conversation, as a page that is watching sees it.
async fn time_turn(server: &Server, model: &Model, script: Vec<Step>, is_goal: impl Fn(&Value) -> bool) -> Duration {
    model.script([bash("true"), say("Ready.")].into_iter().chain(script));
    let (conversation, before) = server.turn("Get ready").await;
    let stream =
        server.api(Method::GET, &format!("{conversation}/stream?after={}", before.0.len())).send().await.unwrap();
    let mut events = stream.bytes_stream().eventsource();

    let start = Instant::now();
    server.send(&conversation, "Go").await;
    while !is_goal(&serde_json::from_str(&events.next().await.unwrap().unwrap().data).unwrap()) {}
    let elapsed = start.elapsed();
    let events = server.settled(&conversation).await;
    assert!(!events.reply().is_empty() && events.of("tool_result").iter().all(|result| result["is_error"] == false));
    elapsed
}

async fn footprint(server: &Server) -> String {
    let processes = server.descendants().into_iter().map(|(pid, _)| pid).chain([server.pid()]);
    let descriptors: usize = processes.map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()).sum();
    let folders = [server.machine_folder().await, server.disks_folder().await];
    let files = folders.iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let disk: u64 = files.map(|file| file.unwrap().metadata().unwrap().blocks() / 2).sum();
    format!("{}; {descriptors} descriptors, {disk} KiB of disk", memory(server))
}

async fn first_output(server: &Server) -> Duration {
    let start = Instant::now();
    let job = server.job("echo hi", json!({})).await;
    let mut output = server.api(Method::GET, &format!("{job}/output")).send().await.unwrap();
    let (first, elapsed) = (output.chunk().await.unwrap().unwrap(), start.elapsed());
    support::assert_has(String::from_utf8_lossy(&first), "stdout");
    output.bytes().await.unwrap();
    elapsed
}

async fn cycles(server: &Server) {
    let (before, mut times) = (footprint(server).await, Vec::new());
    for _ in 0..CYCLES {
        times.push(first_output(server).await);
        assert_eq!(server.post("/agents/ada/machine/suspend", Value::Null).await["state"], "off");
    }
    report("from off to a command's first output", times);
    println!("before those cycles: {before}\nafter them: {}", footprint(server).await);
}

async fn sleepers(server: &Server) {
    const WATCH: Duration = Duration::from_secs(10);
    for number in 1..SLEEPERS {
        server.post("/agents", json!({"name": format!("agent-{number}")})).await;
        for request in ["start", "suspend"] {
            server.post(&format!("/agents/agent-{number}/machine/{request}"), Value::Null).await;
        }
    }
    let ticks = || -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    };
    let before = ticks();
    tokio::time::sleep(WATCH).await;
    let (used, children) = ((ticks() - before) * 10, server.descendants());
    let children: Vec<_> = children.iter().map(|(_, name)| name).collect();
    println!(
        "{SLEEPERS} agents asleep: {}; child processes {children:?}, {used} ms of CPU in {WATCH:?}",
        memory(server)
    );
}
