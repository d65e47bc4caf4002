//! A busy box: people look at pages and follow streams, while agents take their turns at working. Any error ends the run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::{Instant, interval_at, sleep};

use crate::support::model::{Model, Step, bash, say};
use crate::support::notes::put;
use crate::support::telegram::Telegram;
use crate::support::{Server, until};

const USERS: usize = 10;
const AGENTS_EACH: usize = 100;
const WORKERS_EACH: usize = 2;

/// Each user has so many home pages open, and so many on each conversation that is working. That is 200 in all.
const HOME_STREAMS: usize = 10;
const FOLLOWERS: usize = 5;

/// Before the next agent takes over. In half an hour, that gets round to them all.
const TURNS_EACH: usize = 5;

const PAPERS: &str = "What is among my papers?";

const PAGE_EVERY: Duration = Duration::from_millis(500);
const PAGES: [&str; 8] = [
    "/",
    "/conversations/{conversation}",
    "/agents/{agent}",
    "/agents/{agent}/memory",
    "/agents/{agent}/settings",
    "/agents/{agent}/budget",
    "/approvals",
    "/search?q=harbour",
];
const CONSOLE: [&str; 3] = ["/admin", "/admin/machines", "/admin/usage"];

#[derive(Default)]
struct Tally {
    pages: RefCell<BTreeMap<&'static str, Vec<Duration>>>,
    turns: Cell<usize>,
    agents: Cell<usize>,
    streamed: Cell<usize>,
}

struct Person<'a> {
    server: &'a Server,
    tally: &'a Tally,
    number: usize,
    token: String,
    cookie: String,
    /// The agent that last began to work, and its conversation.
    latest: RefCell<Option<(String, String)>>,
}

impl<'a> Person<'a> {
    async fn join(server: &'a Server, tally: &'a Tally, number: usize) -> Self {
        let name = if number == 0 { "admin".to_owned() } else { format!("member{number}") };
        if number > 0 {
            server.cli(&["user", "add", &name]).await.ok();
            server.expect(Method::PUT, &format!("/providers/test/grants/{name}"), Value::Null).await;
        }
        let (token, cookie) =
            (server.cli(&["token", "create", &name]).await.ok().trim().into(), server.sign_in(&name).await);
        let person = Self { server, tally, number, token, cookie, latest: RefCell::default() };
        for agent in 0..AGENTS_EACH {
            let machine = json!({"vcpus": 1, "memory_mib": 256, "idle_after_seconds": 5});
            person
                .post("/agents", json!({"name": format!("agent{agent}"), "model": "test/scripted", "machine": machine}))
                .await;
        }
        person
    }

    fn api(&self, method: Method, path: &str) -> RequestBuilder {
        self.server.anonymous(method, &format!("/api/v1{path}")).bearer_auth(&self.token)
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        answer(self.api(Method::POST, path).json(&body)).await.json().await.unwrap()
    }

    fn page(&self, path: &str) -> RequestBuilder {
        self.server.anonymous(Method::GET, path).header("cookie", &self.cookie).header("accept-encoding", "gzip")
    }

    async fn follow(&self, path: &str) {
        let mut stream = answer(self.page(path).timeout(Duration::from_secs(86_400))).await;
        while let Some(piece) = stream.chunk().await.unwrap() {
            assert!(memchr::memmem::find(&piece, br#"{"kind":"error""#).is_none(), "{piece:?}");
            self.tally.streamed.update(|bytes| bytes + piece.len());
        }
        panic!("{path} has ended");
    }

    async fn work(&self, first: usize) {
        sleep(Duration::from_millis(200) * (self.number * WORKERS_EACH + first) as u32).await;
        for agent in (first..AGENTS_EACH).step_by(WORKERS_EACH).cycle().map(|number| format!("agent{number}")) {
            let message = json!({"text": "What has changed at the harbour?"});
            let mut sent = self.post(&format!("/agents/{agent}/conversations"), message.clone()).await;
            let id = sent["conversation"].as_str().unwrap().to_owned();
            self.latest.replace(Some((agent, id.clone())));
            let turns = async {
                for turn in 1..=TURNS_EACH {
                    let ending = self.api(Method::GET, &format!("/conversations/{id}/messages/{}/answer", sent["seq"]));
                    crate::support::assert_has(answer(ending).await.text().await.unwrap(), r#""outcome":"done""#);
                    self.tally.turns.update(|turns| turns + 1);
                    if turn < TURNS_EACH {
                        sent = self.post(&format!("/conversations/{id}/messages"), message.clone()).await;
                    }
                }
            };
            let stream = format!("/conversations/{id}/stream?after=0");
            tokio::select! {
                () = turns => self.tally.agents.update(|agents| agents + 1),
                _ = join_all([&stream; FOLLOWERS].map(|path| self.follow(path))) => {}
            }
        }
    }

    /// A page is timed from when it was due, so a slow one counts against those that it holds up.
    async fn browse(&self) {
        until("an agent works", async || self.latest.borrow().is_some()).await;
        let mut due = interval_at(Instant::now() + PAGE_EVERY, PAGE_EVERY);
        for page in PAGES.iter().chain(CONSOLE.iter().filter(|_| self.number == 0)).cycle().skip(self.number) {
            let (start, (agent, conversation)) = (due.tick().await, self.latest.borrow().clone().unwrap());
            let path = page.replace("{agent}", &agent).replace("{conversation}", &conversation);
            answer(self.page(&path)).await.bytes().await.unwrap();
            self.tally.pages.borrow_mut().entry(page).or_default().push(start.elapsed());
        }
    }

    async fn live(&self) {
        let streams = join_all([(); HOME_STREAMS].map(|()| self.follow("/stream?roster=true&approvals=true")));
        tokio::join!(streams, join_all((0..WORKERS_EACH).map(|first| self.work(first))), self.browse());
    }
}

/// One more person, whose agent reads a connected folder whenever they write to it on Telegram.
async fn chat_on_telegram(server: &Server, telegram: &Telegram) {
    const ACCOUNT: i64 = 101;
    let (bot, papers) = (telegram.new_bot("home_bot").await, tempfile::tempdir().unwrap());
    put(papers.path(), "will.txt", "All to the harbour");
    server.cli(&["user", "add", "sam"]).await.ok();
    server.expect(Method::PUT, "/providers/test/grants/sam", Value::Null).await;
    server.cli_as("sam", &["agent", "create", "clerk", "--model", "test/scripted"]).await.ok();
    server
        .post("/connections", json!({"name": "papers", "kind": "folder", "path": papers.path(), "owner": "sam"}))
        .await;
    server.cli_as("sam", &["connection", "grant", "papers", "clerk"]).await.ok();
    crate::support::run(&mut server.command(&["--as", "sam", "channel", "add", "telegram"]), bot.token.as_bytes())
        .await
        .ok();
    let paired = server.cli_as("sam", &["channel", "pair", "home_bot", "--json"]).await.json();
    bot.say(ACCOUNT, &format!("/start {}", paired["link"]["url"].as_str().unwrap().rsplit('=').next().unwrap())).await;
    for round in 1.. {
        sleep(Duration::from_secs(5)).await;
        bot.say(ACCOUNT, PAPERS).await;
        until("it has answered", async || bot.count_with(ACCOUNT, "will.txt is there").await == round).await;
    }
}

async fn answer(request: RequestBuilder) -> reqwest::Response {
    let response = request.send().await.unwrap();
    let (status, url) = (response.status(), response.url().clone());
    assert!(status.is_success(), "{url}: {status} {}", response.text().await.unwrap());
    response
}

/// Each turn streams for about four seconds, and runs a command that writes a file and a note.
fn think(model: &Model) {
    let words = "The tide is in, and two boats have left the harbour. ".repeat(20);
    model.improvise(move |heard| {
        // The timeline is condensed after each hour.
        if heard.last.contains("The period: ") {
            return say("Boats came and went.");
        }
        if heard.last.contains(PAPERS) && !heard.asks_for_a_summary() {
            return bash("tools folder list");
        }
        if heard.has_results && heard.last.contains("will.txt") {
            return say("will.txt is there.");
        }
        let command = "seq 200 | tee -a log.txt && date +%N >>/memory/boats.md && echo Logged.";
        assert!(!heard.has_results || heard.last.contains("Logged."), "{}", heard.last);
        let step = if heard.has_results || heard.asks_for_a_summary() { say("") } else { bash(command) };
        Step { text: words.clone(), pace_ms: 100, ..step }
    });
}

fn percentiles(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, high, worst] = [50, 99, 100].map(|at| times[(times.len() - 1) * at / 100].as_secs_f64() * 1000.0);
    println!(
        "{what:<32}{median:>7.1} ms median, {high:.1} at the 99th percentile, {worst:.0} at worst, of {}",
        times.len()
    );
}

fn vitals(server: &Server) -> String {
    let count = |what| std::fs::read_dir(format!("/proc/{}/{what}", server.pid())).unwrap().count();
    let [resident, heap] = ["Rss:", "Anonymous:"].map(|field| crate::megabytes(server.pid(), field));
    format!(
        "{resident:.1} MB resident, {heap:.1} MB of it anonymous, {} descriptors, {} threads",
        count("fd"),
        count("task")
    )
}

pub async fn run(minutes: usize) {
    let (mut server, model, tally) = (Server::new(), Model::start().await, Tally::default());
    let telegram = Telegram::start().await;
    server.variables.push(("INGLE_TELEGRAM_API", telegram.url.clone()));
    server.serve().await;
    server.add_provider("test", "anthropic", &model).await;
    server.cli(&["price", "free", "test/scripted"]).await.ok();
    think(&model);
    let people = join_all((0..USERS).map(|number| Person::join(&server, &tally, number))).await;
    println!("{} agents of {USERS} users: {}", USERS * AGENTS_EACH, vitals(&server));

    let watch = async {
        for minute in 1..=minutes {
            for _ in 0..60 {
                sleep(Duration::from_secs(1)).await;
                model.take_count();
            }
            println!("minute {minute}: {} turns, {}", tally.turns.get(), vitals(&server));
        }
    };
    tokio::select! {
        () = watch => {}
        () = chat_on_telegram(&server, &telegram) => unreachable!(),
        _ = join_all(people.iter().map(Person::live)) => unreachable!(),
    }
    println!(
        "{} agents took over, and the streams carried {} MB",
        tally.agents.get(),
        tally.streamed.get() / 1_000_000
    );
    let pages = tally.pages.take();
    percentiles("every page", pages.values().flatten().copied().collect());
    pages.into_iter().for_each(|(page, times)| percentiles(page, times));

    server.cli_as("sam", &["machine", "stop", "clerk"]).await.ok();
    until("every machine is asleep", async || server.descendants().len() == 1).await;
    println!("asleep: {}", vitals(&server));
    drop(people);
    assert!(server.signal(Signal::SIGTERM).await.success());
    let log = server.log();
    let complaints: Vec<_> =
        log.lines().filter(|line| !line.contains(" INFO ") && !line.contains("weaker wall")).collect();
    assert!(complaints.is_empty(), "{complaints:#?}");
}
