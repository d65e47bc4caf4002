//! `ingle serve` on a data folder of its own, and ways to talk to it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Whence, lseek};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::model::{KEY, Model};
use super::{PATIENCE, eventually};

fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| default.to_owned())
}

pub fn binary() -> PathBuf {
    setting("INGLE_TEST_BINARY", env!("CARGO_BIN_EXE_ingle")).into()
}

pub fn images() -> PathBuf {
    let images = PathBuf::from(setting("INGLE_TEST_IMAGES", concat!(env!("CARGO_TARGET_TMPDIR"), "/images")));
    assert!(images.is_dir(), "there is no image in {}: tests/run builds it", images.display());
    images
}

/// The driver under test.
pub fn isolation() -> String {
    setting("INGLE_TEST_ISOLATION", "namespace")
}

/// What agents' machines run, unless a test says.
pub fn system() -> String {
    setting("INGLE_TEST_SYSTEM", "base")
}

/// The emulated host has one CPU, and is slow to write memory out.
pub fn small_machine() -> Value {
    json!({"vcpus": 1, "memory_mib": 256})
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn failure(self) -> String {
        assert_eq!(self.code, 1, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self.stderr
    }
}

pub fn ingle(data: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.args(arguments).env("INGLE_DATA", data).env("INGLE_IMAGES", images()).env("INGLE_LISTEN", "127.0.0.1:0");
    command.env("INGLE_ISOLATION", isolation()).env("INGLE_MACHINE_TIMEOUT", setting("INGLE_TEST_TIMEOUT", "60s"));
    command
        .env("INGLE_IMAGE_PACKAGES", "nodejs")
        .env_remove("JOURNAL_STREAM")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

pub async fn run(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
    tokio::spawn(async move { stdin.write_all(&input).await });
    let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await.expect("the command ends").unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .timeout(PATIENCE)
        .build()
        .unwrap()
}

pub struct Server {
    process: Option<Child>,
    pub data: PathBuf,
    pub url: String,
    /// The first admin's.
    pub token: String,
    /// Set for each start.
    pub variables: Vec<(&'static str, String)>,
    http: reqwest::Client,
    scratch: tempfile::TempDir,
}

impl Server {
    /// Not started yet.
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let data = scratch.path().join("data");
        Self {
            process: None,
            data,
            url: String::new(),
            token: String::new(),
            variables: Vec::new(),
            http: http(),
            scratch,
        }
    }

    pub async fn start() -> Self {
        let mut server = Self::new();
        server.serve().await;
        server
    }

    /// With an agent called `ada`, which has no model.
    pub async fn with_agent() -> Self {
        let server = Self::start().await;
        server.post("/agents", json!({"name": "ada", "system": system(), "machine": small_machine()})).await;
        server
    }

    /// With an agent called `ada`, whose model is scripted and speaks the format `kind`.
    pub async fn with_model(kind: &str) -> (Self, Model) {
        Self::new().and_model(kind).await
    }

    pub async fn and_model(mut self, kind: &str) -> (Self, Model) {
        let model = self.serve_with_model(kind).await;
        (self, model)
    }

    pub async fn serve_with_model(&mut self, kind: &str) -> Model {
        let ((), model) = (self.serve().await, Model::start().await);
        self.add_provider("test", kind, &model).await;
        self.post(
            "/agents",
            json!({"name": "ada", "model": "test/scripted", "system": system(), "machine": small_machine()}),
        )
        .await;
        model
    }

    /// Before it is started, has libfaketime give it a clock of its own, in UTC, that reads `time` now.
    pub fn at(mut self, time: &str) -> Self {
        self.use_own_clock(time);
        self
    }

    pub fn use_own_clock(&mut self, time: &str) {
        let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        assert!(Path::new(&library).exists(), "libfaketime is not installed: tests/run installs it");
        let settings =
            [("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1"), ("NO_FAKE_STAT", "1"), ("TZ", "UTC")];
        self.variables.extend(settings.map(|(name, value)| (name, value.to_owned())));
        self.variables.push(("FAKETIME_TIMESTAMP_FILE", self.scratch().join("clock").display().to_string()));
        self.variables.push(("LD_PRELOAD", library));
        self.set_clock(time);
    }

    /// Before it is started, makes its `mkfs.xfs` fail.
    pub fn without_a_pool(mut self) -> Self {
        let script = b"#!/bin/sh\necho 'no XFS here' >&2; exit 1\n";
        base::sys::durable::write(&self.scratch().join("mkfs.xfs"), script, 0o755).unwrap();
        self.variables.push(("PATH", format!("{}:{}", self.scratch().display(), std::env::var("PATH").unwrap())));
        self
    }

    /// Timers that are already set go on by the real clock.
    pub fn set_clock(&self, time: &str) {
        let ahead = time.parse::<jiff::Timestamp>().unwrap().as_second() - jiff::Timestamp::now().as_second();
        base::sys::durable::write(&self.scratch().join("clock"), format!("{ahead:+}\n").as_bytes(), 0o644).unwrap();
    }

    pub async fn add_provider(&self, name: &str, kind: &str, model: &Model) {
        self.post("/providers", json!({"name": name, "kind": kind, "base_url": model.base_url(kind), "key": KEY}))
            .await;
    }

    pub async fn serve(&mut self) {
        let log = File::options().create(true).append(true).open(self.scratch.path().join("log")).unwrap();
        let mut process = self.command(&["serve"]).stderr(log).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let ready = lines.next_line().await.unwrap();
        assert!(ready.is_some_and(|line| line.starts_with("Ingle is ready")), "{}", self.log());
        self.process = Some(process);
        self.url = format!("http://{}", self.log().rsplit("listening on ").next().unwrap().split(',').next().unwrap());
        if self.token.is_empty() {
            self.token = self.cli(&["token", "create"]).await.ok().trim().to_owned();
        }
    }

    pub async fn signal(&mut self, signal: Signal) -> ExitStatus {
        kill(self.pid(), signal).unwrap();
        self.wait().await
    }

    pub async fn wait(&mut self) -> ExitStatus {
        self.process.take().unwrap().wait().await.unwrap()
    }

    pub async fn restart(&mut self, signal: Signal) {
        self.signal(signal).await;
        self.serve().await;
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.as_ref().unwrap().id().unwrap() as i32)
    }

    /// A size from the server's `/proc/PID/status`, such as `VmHWM`, which is the peak of its resident memory.
    pub fn memory_kib(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let (_, rest) = status.split_once(&format!("{field}:")).unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Every process under the server, with its name.
    pub fn descendants(&self) -> Vec<(Pid, String)> {
        descendants_of(self.pid())
    }

    /// Gives the server an images folder of its own, with the test image in it, and returns that.
    pub fn with_own_images(&mut self) -> PathBuf {
        let own = self.scratch().join("images");
        let copy = |how| std::process::Command::new("cp").args([how, "-T"]).args([&images(), &own]).output().unwrap();
        // Other tests come and go in `pins`, which can fail a copy that has all that matters.
        if !copy("-al").status.success() {
            copy("-af");
        }
        let _ = (fs::remove_dir_all(own.join("pins")), fs::remove_file(own.join("pins.lock")));
        self.variables.push(("INGLE_IMAGES", own.display().to_string()));
        own
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.data.join("ingle.db")).unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap_or_default()
    }

    /// The files that have `text` in them, of all that the server has written: its log, database, disks and snapshots.
    pub fn files_with(&self, text: &str) -> Vec<String> {
        let has_it = |path: &&str| {
            // An index's journal may go at any moment.
            let (Ok(file), mut at) = (File::open(path), 0) else { return false };
            // A disk is mostly holes.
            while let Ok(start) = lseek(&file, at, Whence::SeekData) {
                at = lseek(&file, start, Whence::SeekHole).unwrap();
                let mut bytes = vec![0; (at - start) as usize];
                std::os::unix::fs::FileExt::read_exact_at(&file, &mut bytes, start as u64).unwrap();
                if memchr::memmem::find(&bytes, text.as_bytes()).is_some() {
                    return true;
                }
            }
            false
        };
        // While the server runs, the files in the pool are searched in place of the pool's own file.
        let (root, skipped) = match &self.process {
            Some(_) => (format!("/proc/{}/root", self.pid()), "disks.img"),
            None => (String::new(), "nothing"),
        };
        let find = format!("find {root}{} -ignore_readdir_race -type f ! -name {skipped}", self.scratch().display());
        super::internet::on_host(&find).lines().filter(has_it).map(|path| path[root.len()..].to_owned()).collect()
    }

    /// The pool is mounted only where the server's processes see it.
    pub fn pool(&self) -> PathBuf {
        format!("/proc/{}/root{}/disks", self.pid(), self.data.display()).into()
    }

    /// What the pool takes of the host's disk.
    pub fn pool_bytes(&self) -> u64 {
        std::os::unix::fs::MetadataExt::blocks(&fs::metadata(self.data.join("disks.img")).unwrap()) * 512
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = ingle(&self.data, arguments);
        command.envs(self.variables.clone());
        command
    }

    pub async fn cli(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments), b"").await
    }

    pub async fn cli_as(&self, user: &str, arguments: &[&str]) -> Ran {
        self.cli(&[&["--as", user], arguments].concat()).await
    }

    /// Adds a member, and shares ada with them. Returns their token.
    pub async fn share_with(&self, user: &str) -> String {
        self.cli(&["user", "add", user]).await.ok();
        self.cli(&["agent", "share", "ada", user, "--yes"]).await.ok();
        self.cli(&["token", "create", user]).await.ok().trim().to_owned()
    }

    /// To any path on the server, with no credentials.
    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    /// Opens a sign-in link and taps its button. Returns the cookie, and where it leads.
    pub async fn redeem(&self, link: &Value) -> (String, String) {
        let path = format!("/sign-in/{}", link["url"].as_str().unwrap().rsplit('/').next().unwrap());
        let response = self.anonymous(Method::POST, &path).send().await.unwrap();
        let header = |name| response.headers()[name].to_str().unwrap().split(';').next().unwrap().to_owned();
        (header("set-cookie"), header("location"))
    }

    /// Returns the cookie.
    pub async fn sign_in(&self, user: &str) -> String {
        self.redeem(&self.cli(&["link", user, "--json"]).await.json()).await.0
    }

    pub fn api(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, &format!("/api/v1{path}")).bearer_auth(&self.token)
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> (StatusCode, Value) {
        self.call_with(&self.token, method, path, body).await
    }

    /// With another user's token.
    pub async fn call_with(&self, token: &str, method: Method, path: &str, body: Value) -> (StatusCode, Value) {
        let request = self.anonymous(method, &format!("/api/v1{path}")).bearer_auth(token);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        (response.status(), response.json().await.unwrap_or_default())
    }

    pub async fn expect(&self, method: Method, path: &str, body: Value) -> Value {
        let (status, answer) = self.call(method, path, body).await;
        assert!(status.is_success(), "{path}: {status} {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.expect(Method::GET, path, Value::Null).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.expect(Method::POST, path, body).await
    }

    pub async fn set(&self, changes: Value) {
        self.expect(Method::PATCH, "/agents/ada", changes).await;
    }

    pub async fn machine(&self) -> Value {
        self.get("/agents/ada/machine").await
    }

    pub async fn machine_folder(&self) -> PathBuf {
        self.data.join("machines").join(self.machine().await["id"].as_str().unwrap())
    }

    /// Where ada's system and data disks are, with their clones.
    pub async fn disks_folder(&self) -> PathBuf {
        self.pool().join(self.machine().await["id"].as_str().unwrap())
    }

    /// Starts a script in ada's machine, and returns its job's path. `options` are more fields for the job.
    pub async fn job(&self, script: &str, mut options: Value) -> String {
        options["command"] = json!(["bash", "-c", script]);
        format!("/agents/ada/jobs/{}", self.post("/agents/ada/jobs", options).await["id"].as_str().unwrap())
    }

    /// A job's output from `offset`, to its end. If it is lost, the code is -1 and the reason is in `stderr`.
    pub async fn output(&self, job: &str, offset: u64) -> Ran {
        let lines =
            self.api(Method::GET, &format!("{job}/output?offset={offset}")).send().await.unwrap().text().await.unwrap();
        let mut ran = Ran { code: -1, stdout: String::new(), stderr: String::new() };
        for line in lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let data = || {
                String::from_utf8_lossy(&BASE64_STANDARD.decode(line["data"].as_str().unwrap()).unwrap()).into_owned()
            };
            match line["kind"].as_str().unwrap_or_else(|| panic!("{line}")) {
                "stdout" => ran.stdout += &data(),
                "stderr" => ran.stderr += &data(),
                "exit" => ran.code = line["code"].as_i64().unwrap() as i32,
                "error" => ran.stderr += line["detail"].as_str().unwrap(),
                _ => {}
            }
        }
        ran
    }

    /// Runs a script in ada's machine.
    pub async fn sh(&self, script: &str) -> Ran {
        self.output(&self.job(script, json!({})).await, 0).await
    }

    pub async fn egress(&self, command: &str, arguments: &[&str]) -> String {
        self.cli(&[&["egress", command, "ada"], arguments].concat()).await.ok()
    }

    /// Gives ada the secret `name`.
    pub async fn set_secret(&self, name: &str, value: &str, options: &[&str]) -> Ran {
        run(&mut self.command(&[&["secret", "set", name, "--agent", "ada"], options].concat()), value.as_bytes()).await
    }

    /// Once there are so many.
    pub async fn approvals(&self, count: usize) -> Vec<Value> {
        let list = async || {
            Some(self.get("/approvals").await["items"].as_array().unwrap().clone()).filter(|all| all.len() == count)
        };
        eventually(&format!("{count} approvals wait"), list).await
    }

    /// Answers the one approval, once it is there.
    pub async fn answer(&self, answer: &str) -> Value {
        let id = self.approvals(1).await[0]["id"].as_str().unwrap().to_owned();
        self.post(&format!("/approvals/{id}/answer"), json!({"answer": answer})).await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
    }
}

/// Whether a process has ended. Nothing need have reaped it.
pub fn is_gone(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

pub fn descendants_of(ancestor: Pid) -> Vec<(Pid, String)> {
    let parse = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let (pid, rest) = stat.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        Some((Pid::from_raw(pid.parse().ok()?), name.to_owned(), Pid::from_raw(rest.split(' ').nth(1)?.parse().ok()?)))
    };
    let all: Vec<_> = fs::read_dir("/proc").unwrap().flatten().filter_map(parse).collect();
    let (mut found, mut parents) = (Vec::new(), vec![ancestor]);
    while let Some(parent) = parents.pop() {
        for (pid, name, _) in all.iter().filter(|(_, _, its_parent)| *its_parent == parent) {
            found.push((*pid, name.clone()));
            parents.push(*pid);
        }
    }
    found
}
