//! Real clients in a real machine, and what the policy lets them reach.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::internet::{Internet, OWN, PUBLIC, on_host};
use crate::support::model::{bash, say};
use crate::support::*;

async fn fetches(server: &Server, url: &str) -> bool {
    server.sh(&format!("curl -sf {url}")).await.stdout == "hello\n"
}

async fn logged(server: &Server, host: &str, decision: &str) -> Option<Value> {
    let log = server.get("/agents/ada/egress/log").await;
    log["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["host"] == host && entry["decision"] == decision)
        .cloned()
}

#[tokio::test]
async fn curl_node_and_python_work_as_they_are_with_websockets_and_large_downloads() {
    let (internet, server, _model) = Internet::with_agent("open", &[]).await;
    assert_eq!(server.sh("env | grep -ci proxy").await.stdout, "0\n");
    assert!(fetches(&server, "https://a.example.com").await && fetches(&server, "http://b.example.com").await);
    assert!(fetches(&server, PUBLIC).await);
    assert_eq!(internet.lookups(), ["a.example.com", "b.example.com"], "once each, and on the host");

    let node = r#"node --experimental-websocket -e '
        fetch("https://a.example.com", {method: "POST", body: ", node"}).then((reply) => reply.text()).then((text) => {
            process.stdout.write(text);
            for (const scheme of ["ws", "wss"]) {
                const socket = new WebSocket(scheme + "://a.example.com/socket?a=pong");
                socket.onopen = () => socket.send("ping");
                socket.onmessage = ({data}) => { console.log(data); socket.close(); };
            }
        })'"#;
    assert_eq!(server.sh(node).await.ok(), "hello, node\nping pong\nping pong\n");
    let python = "python3 -c 'import urllib.request as r; print(r.urlopen(\"https://a.example.com\").status)'";
    assert_eq!(server.sh(python).await.ok(), "200\n");
    // More than the machine has memory for.
    assert_eq!(server.sh("curl -sS https://big.example.com/zeroes/300 | wc -c").await.ok(), "300000000\n");
    assert_eq!(
        server.sh("head -c 9M /dev/zero | curl -sS -T - http://a.example.com | wc -c").await.ok(),
        format!("{}\n", (9 << 20) + 6)
    );

    let counted = async || logged(&server, "big.example.com", "allowed").await.filter(|entry| entry["received"] != 0);
    let entry = eventually("its bytes are logged", counted).await;
    assert!(
        entry["received"].as_u64() > Some(300_000_000) && entry["rule"] == "open" && entry["connections"] == 1,
        "{entry}"
    );
}

#[tokio::test]
async fn git_works_over_ssh_and_any_port_carries_a_protocol_in_which_the_server_speaks_first() {
    let (internet, server, _model) = Internet::with_agent("listed", &[]).await;
    let key = server.sh("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; echo StrictHostKeyChecking no >~/.ssh/config; cat ~/.ssh/*.pub").await.ok();
    let (_sshd, repository) = (internet.start_sshd(key.trim()).await, internet.site.files.join("repo.git"));
    on_host(&format!("git init --bare -b main {}", repository.display()));
    let push = format!(
        "git init -qb main repo; cd repo; git -c user.name=a -c user.email=a@a commit -qm First --allow-empty; git push -q root@git.example.com:{} main",
        repository.display()
    );
    server.egress("allow", &["git.example.com:443"]).await;
    assert_ne!(server.sh(&push).await.code, 0);
    server.egress("allow", &["git.example.com:22,7000"]).await;
    server.sh(&push).await.ok();
    assert_has(on_host(&format!("git -C {} log", repository.display())), "First");

    let listener = tokio::net::TcpListener::bind((PUBLIC, 7000)).await.unwrap();
    tokio::spawn(async move {
        let ((mut stream, _), mut heard) = (listener.accept().await.unwrap(), Vec::new());
        stream.write_all(b"ready ").await.unwrap();
        stream.read_to_end(&mut heard).await.unwrap();
        stream.write_all(&heard.to_ascii_uppercase()).await.unwrap();
    });
    let client =
        "python3 -c 'import socket; s = socket.create_connection((\"git.example.com\", 7000)); first = s.recv(6)
s.sendall(b\"no line end\"); s.shutdown(socket.SHUT_WR); print((first + s.makefile(\"rb\").read()).decode())'";
    assert_eq!(server.sh(client).await.ok(), "ready NO LINE END\n");
}

#[tokio::test]
async fn pip_installs_from_an_index() {
    let (internet, server, _model) = Internet::with_agent("open", &[]).await;
    let folder = internet.site.files.join("simple/tiny");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("index.html"), r#"<a href="tiny-1-py3-none-any.whl">tiny</a>"#).unwrap();
    let wheel = zips::zip_of(&[
        ("tiny.py", b"print('installed')"),
        ("tiny-1.dist-info/METADATA", b"Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"),
        ("tiny-1.dist-info/WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
        ("tiny-1.dist-info/RECORD", b""),
    ]);
    std::fs::write(folder.join("tiny-1-py3-none-any.whl"), wheel).unwrap();
    let install = "pip install -q --force-reinstall --no-cache-dir -i https://index.example.com/files/simple tiny && python3 -m tiny";
    assert_eq!(server.sh(install).await.ok(), "installed\n");
    // And again, with the gateway in the middle.
    server.set_secret("TOKEN", "some-token", &["--host", "index.example.com"]).await.ok();
    assert_eq!(server.sh(install).await.ok(), "installed\n");
}

#[tokio::test]
async fn apt_reaches_the_images_mirror_on_the_lan_from_the_start_and_only_to_download() {
    let (internet, mut server) = (Internet::enter().await, Server::new());
    let (images, mirror) = (server.with_own_images(), "http://mirror.lan/files/debian");
    // As if the image had been built from that mirror.
    let image = server.cli(&["image", "build", "--json"]).await.json()["id"].as_str().unwrap().to_owned();
    let options = ::machine::image::ImageOptions { mirror: Some(mirror.into()), packages: vec!["nodejs".into()] };
    std::fs::write(images.join(::machine::image::Recipe::Base.pointer(&options)), image).unwrap();
    server.variables.push(("INGLE_IMAGE_MIRROR", mirror.into()));
    server.serve().await;
    server.post("/agents", json!({"name": "ada", "egress": "listed"})).await;
    on_host(&format!(
        r#"cd {}; echo private >other; mkdir -p debian/tiny/DEBIAN debian/tiny/usr/share; cd debian; echo installed >tiny/usr/share/tiny
        printf 'Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\n' >tiny/DEBIAN/control
        dpkg-deb --build tiny; cp tiny/DEBIAN/control Packages
        printf 'Filename: tiny.deb\nSize: %s\nSHA256: %s\n' $(stat -c %s tiny.deb) $(sha256sum <tiny.deb | cut -c-64) >>Packages"#,
        internet.site.files.display()
    ));
    let install = format!(
        "echo 'deb [trusted=yes] {mirror} /' >/etc/apt/sources.list; apt-get update && apt-get install tiny && cat /usr/share/tiny"
    );
    assert!(server.sh(&install).await.ok().ends_with("installed\n"));

    for request in [
        format!("-d x {mirror}/Packages"),
        format!("--path-as-is {mirror}/%2e%2e/other"),
        "mirror.lan/files/other".to_owned(),
    ] {
        assert_has(server.sh(&format!("curl -s {request}")).await.ok(), "only for downloads");
    }
    server.egress("deny", &["mirror.lan"]).await;
    assert_has(server.sh(&format!("curl -s {mirror}/Packages")).await.ok(), "was refused");
}

#[tokio::test]
async fn a_deny_wins_and_a_name_that_is_not_allowed_is_never_looked_up() {
    let (internet, server, model) = Internet::with_agent("listed", &[]).await;
    model.script([bash("curl -s https://leak.example.com"), say("Refused.")]);
    let why = "[The connection to leak.example.com was refused: it is not on this agent's list of allowed hosts.]";
    assert_has(server.turn("Go").await.1.results()[0], why);

    server.egress("allow", &["*.example.com:443"]).await;
    server.egress("deny", &["Bad.Example.com."]).await;
    assert_has(server.cli(&["egress", "allow", "ada", "bad.example.com"]).await.stderr, "still wins");
    assert!(!fetches(&server, "https://bad.example.com").await && !fetches(&server, "http://good.example.com").await);
    assert_eq!(internet.lookups(), [""; 0]);
    assert!(fetches(&server, "https://good.example.com").await);

    server.egress("mode", &["open"]).await;
    assert!(!fetches(&server, "https://bad.example.com").await && fetches(&server, "http://good.example.com").await);
    assert_eq!(logged(&server, "bad.example.com", "denied").await.unwrap()["rule"], "deny bad.example.com");
    server.egress("remove", &["bad.example.com"]).await;
    assert!(fetches(&server, "https://bad.example.com").await);
    assert_eq!(server.get("/approvals").await["items"], json!([]));
}

#[tokio::test]
async fn a_policy_that_is_broken_or_missing_lets_nothing_out() {
    let (_internet, server, _model) = Internet::with_agent("open", &[]).await;
    server.egress("deny", &["other.example.com"]).await;
    let database = server.database();
    for (damage, repair) in [
        ("UPDATE rules SET target = 'not a host'", "DELETE FROM rules"),
        ("UPDATE egress SET mode = 'wide'", "UPDATE egress SET mode = 'open'"),
        ("DELETE FROM egress", "INSERT INTO egress SELECT id, 'open' FROM machines"),
    ] {
        database.execute(damage, []).unwrap();
        assert_has(server.sh("curl -s a.example.com").await.ok(), "missing or broken");
        database.execute(repair, []).unwrap();
        assert!(fetches(&server, "a.example.com").await, "after {damage}");
    }
}

#[tokio::test]
async fn the_box_and_the_lan_are_refused_until_an_admin_names_a_service() {
    let (internet, server, _model) = Internet::with_agent("open", &[]).await;
    server.egress("allow", &["*"]).await;
    for host in ["loopback.example.com", "own.example.com", OWN] {
        assert_has(server.sh(&format!("curl -s {host}")).await.ok(), "not on the public internet");
    }
    assert_eq!(internet.site.requests(), [""; 0]);
    assert_has(server.cli(&["egress", "allow", "ada", "192.168.1.1"]).await.failure(), "not on the public internet");

    server.cli(&["user", "add", "alice"]).await.ok();
    server.cli(&["agent", "create", "bob", "--owner", "alice", "--egress", "listed"]).await.ok();
    let alice = server.cli(&["token", "create", "alice"]).await.ok();
    for (rule, status) in
        [(json!({"to": "127.0.0.1:443"}), 403), (json!({"ca": internet.site.ca}), 403), (json!({}), 201)]
    {
        let mut rule = rule;
        (rule["effect"], rule["host"]) = ("allow".into(), "hub.home".into());
        let request = server.anonymous(Method::POST, "/api/v1/agents/bob/egress/rules").bearer_auth(alice.trim());
        assert_eq!(request.json(&rule).send().await.unwrap().status(), status, "{rule}");
    }
    let curl = async || server.cli(&["--as", "alice", "exec", "bob", "--", "curl", "-s", "https://hub.home"]).await;
    assert_ne!(curl().await.code, 0);
    let ca = internet.ca_file();
    server
        .cli(&[
            "--as",
            "alice",
            "egress",
            "allow",
            "bob",
            "hub.home:443",
            "--to",
            "127.0.0.1:443",
            "--ca",
            ca.to_str().unwrap(),
        ])
        .await
        .ok();
    assert_eq!(curl().await.ok(), "hello\n");
}

#[tokio::test]
async fn the_name_in_a_hello_or_a_request_must_be_the_destinations() {
    let (internet, server, _model) = Internet::with_agent("open", &[]).await;
    server.egress("deny", &["bad.example.com"]).await;
    for request in [
        "--connect-to ::good.example.com: https://bad.example.com".to_owned(),
        format!("--connect-to ::{PUBLIC}: https://bad.example.com"),
        "-H 'Host: bad.example.com' good.example.com".to_owned(),
        "-H 'Host:' good.example.com".to_owned(),
        "--request-target http://bad.example.com/ good.example.com".to_owned(),
        "-X CONNECT --request-target good.example.com:80 good.example.com".to_owned(),
        "--http2-prior-knowledge good.example.com".to_owned(),
    ] {
        assert!(!fetches(&server, &request).await, "{request}");
    }
    assert_eq!(internet.site.requests(), [""; 0]);
    assert!(fetches(&server, "--connect-to ::good.example.com: -H 'Host: GOOD.example.com:80' good.example.com").await);

    let send = async |bytes: &str| {
        server.sh(&format!("exec 3<>/dev/tcp/good.example.com/80; printf '{bytes}' >&3; cat <&3")).await.stdout
    };
    let (good, bad) =
        (r"GET / HTTP/1.1\r\nHost: good.example.com\r\n", r"GET / HTTP/1.1\r\nHost: bad.example.com\r\n\r\n");
    let second = send(&format!(r"{good}\r\n{bad}")).await;
    assert!(second.starts_with("HTTP/1.1 200") && second.contains("HTTP/1.1 403"), "{second}");
    for ambiguous in [
        r"Host: bad.example.com\r\n\r\n".to_owned(),
        format!(r"Content-Length: 0\r\nContent-Length: 41\r\n\r\n{bad}"),
        format!(r"Content-Length: 46\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n{bad}"),
        format!(r"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n{bad}"),
        format!(r"Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n{bad}"),
        format!(r"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n{bad}"),
    ] {
        assert_has(send(&format!("{good}{ambiguous}")).await, "HTTP/1.1 ");
    }
    assert!(!internet.site.requests().concat().contains("bad.example.com"), "{:#?}", internet.site.requests());
}

#[tokio::test]
async fn removing_a_rule_ends_its_connections_and_no_others() {
    let (internet, server, _model) = Internet::with_agent("listed", &[]).await;
    let mut jobs = Vec::new();
    for host in ["a.example.com", "b.example.com"] {
        server.egress("allow", &[host]).await;
        jobs.push(server.job(&format!("curl -sN https://{host}/endless"), json!({})).await);
    }
    until("both are open", async || internet.site.requests().len() == 2).await;
    server.egress("remove", &["a.example.com"]).await;
    assert_eq!(server.output(&jobs[0], 0).await.code, 56, "curl's code for a reset");
    assert_has(server.sh("pgrep -a curl").await.ok(), "b.example.com");
    server.egress("deny", &["*"]).await;
    assert_eq!(server.output(&jobs[1], 0).await.code, 56);
}

#[tokio::test]
async fn a_machine_that_floods_or_stalls_is_limited_and_another_does_not_notice() {
    let (_internet, server, _model) = Internet::with_agent("open", &[]).await;
    server.post("/agents", json!({"name": "bob", "egress": "open"})).await;
    let bob_is_served =
        async || assert_eq!(server.cli(&["exec", "bob", "--", "curl", "-s", "a.example.com"]).await.ok(), "hello\n");
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
    bob_is_served().await;
    let before = descriptors();

    let flood = "ulimit -n 4000; python3 -c 'import socket, time
held = [socket.create_connection((\"a.example.com\", 80)) for _ in range(3000)]
for one in held: one.send(b\"GET / HT\")
open(\"flooded\", \"w\"); time.sleep(1000)'";
    let job = server.job(flood, json!({})).await;
    until("it has flooded", async || server.sh("test -e flooded").await.code == 0 && descriptors() >= before + 500)
        .await;
    bob_is_served().await;
    assert!(descriptors() < before + 600, "{before} became {}", descriptors());
    server.expect(Method::DELETE, &job, Value::Null).await;

    // A guest agent that has been taken over keeps to no limit of its own.
    let socket = server.machine_folder().await.join("channel/guest_1026");
    let mut held = Vec::new();
    while held.len() < 600 {
        held.extend(base::sys::socket::connect(&socket).await);
    }
    assert_eq!(held.last_mut().unwrap().read(&mut [0]).await.unwrap(), 0, "it is dropped");
    bob_is_served().await;
    drop(held);
    until("it is served again", async || fetches(&server, "a.example.com").await).await;
    until("all is let go", async || descriptors() < before + 10).await;
}

#[tokio::test]
async fn the_log_outlasts_a_restart_but_not_its_retention() {
    let (_internet, mut server, _model) = Internet::with_agent("open", &[("INGLE_NETWORK_LOG_RETENTION", "1h")]).await;
    server.sh("curl -s old.example.com new.example.com missing.invalid").await;
    server.restart(nix::sys::signal::Signal::SIGTERM).await;
    let database = server.database();
    assert_eq!(
        database.execute("UPDATE network_log SET minute = minute - 7200000 WHERE host = 'old.example.com'", []),
        Ok(1)
    );
    let log = server.egress("log", &[]).await;
    assert!(
        log.contains("new.example.com:80") && log.contains("its name was not found") && !log.contains("old."),
        "{log}"
    );
}
