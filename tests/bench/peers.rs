//! Ingle beside Hermes and OpenClaw, in one run, against one model that answers at once. None has a way out.
//!
//! The other two run their commands on the host, with no sandbox. Ingle runs them in a machine, with restore points on.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::internet::on_host;
use crate::support::model::{KEY, Model, call, say};
use crate::support::notes::put;
use crate::support::{Server, assert_has, descendants_of, http};

const SETTLING: Duration = Duration::from_secs(30);
const WARM_UP_TURNS: usize = 3;
const TURNS: usize = 11;
const PEER_TOKEN: &str = "peer-token-0123456789abcdef0123456789abcdef";

struct Figures {
    ready_ms: f64,
    idle_mb: f64,
    turn_ms: f64,
    request_kb: f64,
}

/// A server that is ready.
struct Subject<'a> {
    pid: Pid,
    url: String,
    token: &'a str,
    agent: &'a str,
    shell_tool: &'static str,
}

async fn measure(subject: Subject<'_>, model: &Model, ready: Duration) -> Figures {
    model.improvise(move |heard| {
        // OpenClaw adds messages of its own after the user's, and quotes the earlier ones in it.
        let messages: Vec<Value> = serde_json::from_str(&heard.messages).unwrap();
        for message in messages.iter().rev() {
            let content = message["content"].to_string();
            if message["role"] == "tool" {
                return say(&content);
            }
            if let Some((_, rest)) = content.rsplit_once("RUN ").filter(|_| message["role"] == "user") {
                return call(subject.shell_tool, json!({"command": rest.split(';').next()}));
            }
        }
        say("Noted.")
    });
    tokio::time::sleep(SETTLING).await;
    let processes = descendants_of(subject.pid).into_iter().map(|(pid, _)| pid).chain([subject.pid]);
    let idle_mb = processes.map(|pid| crate::megabytes(pid, "Pss:")).sum();

    let (mut history, mut times) = (Vec::new(), Vec::new());
    for turn in 0..WARM_UP_TURNS + TURNS {
        history.push(json!({"role": "user", "content": format!("RUN echo $(({turn} + 7000));")}));
        let body = json!({"model": subject.agent, "stream": true, "user": "bench", "messages": history});
        let request =
            http().post(format!("{}/v1/chat/completions", subject.url)).bearer_auth(subject.token).json(&body);
        let began = Instant::now();
        let stream = request.send().await.unwrap().text().await.unwrap();
        times.push(began.elapsed());
        let chunks = stream.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
        let reply: String =
            chunks.filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str().map(String::from)).collect();
        assert_has(&reply, &(turn + 7000).to_string());
        history.push(json!({"role": "assistant", "content": reply}));
    }
    let first = model.requests().into_iter().find(|request| request["tools"].is_array()).unwrap();
    Figures {
        ready_ms: ready.as_secs_f64() * 1000.0,
        idle_mb,
        turn_ms: crate::report("  a turn", times.split_off(WARM_UP_TURNS)),
        request_kb: first.to_string().len() as f64 / 1000.0,
    }
}

async fn ingle() -> Figures {
    let (mut server, model) = Server::with_model("openai-chat").await;
    server.signal(Signal::SIGTERM).await;
    on_host(&format!("flock {}/disks.img true", server.data.display()));
    let began = Instant::now();
    server.serve().await;
    server.anonymous(Method::GET, "/healthz").send().await.unwrap().error_for_status().unwrap();
    let subject =
        Subject { pid: server.pid(), url: server.url.clone(), token: &server.token, agent: "ada", shell_tool: "bash" };
    measure(subject, &model, began.elapsed()).await
}

struct Peer {
    program: &'static str,
    settings_file: &'static str,
    settings: fn(&str) -> Value,
    port: u16,
    health: &'static str,
    agent: &'static str,
    shell_tool: &'static str,
}

const HERMES: Peer = Peer {
    program: "h/bin/hermes",
    settings_file: ".hermes/config.yaml",
    settings: |url| {
        json!({
            "model": {"provider": "custom", "base_url": url, "default": "coder", "api_key": KEY, "context_length": 128_000},
            "model_catalog": {"enabled": false},
            "security": {"tirith_enabled": false, "allow_lazy_installs": false},
        })
    },
    port: 8642,
    health: "/health",
    agent: "hermes-agent",
    shell_tool: "terminal",
};

const OPENCLAW: Peer = Peer {
    program: "oc/node_modules/.bin/openclaw",
    settings_file: ".openclaw/openclaw.json",
    settings: |url| {
        let models = json!([{"id": "coder", "name": "coder", "contextWindow": 128_000}]);
        json!({
            "update": {"checkOnStart": false},
            "discovery": {"mdns": {"mode": "off"}},
            "gateway": {"mode": "local", "auth": {"mode": "token", "token": PEER_TOKEN}, "http": {"endpoints": {"chatCompletions": {"enabled": true}}}},
            "agents": {"defaults": {"model": {"primary": "local/coder"}}},
            "models": {
                "catalogRefresh": {"enabled": false},
                "providers": {"local": {"baseUrl": url, "apiKey": KEY, "api": "openai-completions", "models": models}},
            },
        })
    },
    port: 18789,
    health: "/readyz",
    agent: "openclaw",
    shell_tool: "exec",
};

fn programs() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers")
}

async fn peer(peer: Peer) -> Figures {
    let (model, home) = (Model::start().await, tempfile::tempdir().unwrap());
    put(home.path(), peer.settings_file, (peer.settings)(&model.base_url("openai-chat")).to_string());
    let mut command = tokio::process::Command::new(programs().join(peer.program));
    command.args(["gateway", "run"]).current_dir(&home).env_clear().env("HOME", home.path());
    command.env("PATH", format!("{}/node/bin:/usr/bin:/bin", programs().display()));
    command.envs([("API_SERVER_ENABLED", "true"), ("API_SERVER_KEY", PEER_TOKEN)]);
    let (url, client, began) = (format!("http://127.0.0.1:{}", peer.port), http(), Instant::now());
    let mut process =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    while !client.get(format!("{url}{}", peer.health)).send().await.is_ok_and(|answer| answer.status() == 200) {
        assert!(process.try_wait().unwrap().is_none(), "{} has ended", peer.program);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let pid = Pid::from_raw(process.id().unwrap() as i32);
    let subject = Subject { pid, url, token: PEER_TOKEN, agent: peer.agent, shell_tool: peer.shell_tool };
    let figures = measure(subject, &model, began.elapsed()).await;
    for (child, _) in descendants_of(pid) {
        let _ = kill(child, Signal::SIGKILL);
    }
    figures
}

pub async fn run() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    on_host("ip link set lo up");
    let all = [ingle().await, peer(HERMES).await, peer(OPENCLAW).await];
    println!("{:<24}{:>10}{:>10}{:>10}   the better of those, over Ingle", "", "Ingle", "Hermes", "OpenClaw");
    let row = |what: &str, figure: fn(&Figures) -> f64| {
        let [ingle, hermes, openclaw] = all.each_ref().map(figure);
        println!("{what:<24}{ingle:>10.1}{hermes:>10.1}{openclaw:>10.1}   {:.1}", hermes.min(openclaw) / ingle);
    };
    row("start to ready, ms", |one| one.ready_ms);
    row("idle PSS, MB", |one| one.idle_mb);
    row("a shell turn, ms", |one| one.turn_ms);
    row("first request, KB", |one| one.request_kb);
}
