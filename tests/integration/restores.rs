//! Who gets in after a restore, and whose backups are believed.

use std::path::Path;

use nix::sys::signal::Signal;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::internet::on_host;
use crate::support::*;

async fn cli(server: &Server, line: &str) -> Ran {
    server.cli(&line.split(' ').collect::<Vec<_>>()).await
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Sets up nightly backups with `options`, and returns what that prints.
async fn set_nightly(server: &Server, options: &str) -> Value {
    cli(server, &format!("nightly set {}/shelf --no-disks --json{options}", server.scratch().display())).await.json()
}

/// Returns its file.
async fn take_nightly(server: &Server) -> String {
    text(&cli(server, "nightly run --json").await.json()["outcome"]["place"])
}

async fn restore(server: &Server, file: &str, key: &Path, options: &str) -> Ran {
    cli(server, &format!("restore {file} --identity {}{options}", key.display())).await
}

/// One of each kind of credential, all of one user's.
struct Ways {
    cookie: String,
    token: Value,
    webhook: Value,
}

impl Ways {
    async fn make(server: &Server, user: &str) -> Self {
        Self {
            cookie: server.sign_in(user).await,
            token: cli(server, &format!("token create {user} --json")).await.json(),
            webhook: cli(server, &format!("--as {user} webhook add own Look --json")).await.json(),
        }
    }

    fn requests(&self, server: &Server) -> [RequestBuilder; 4] {
        let token = text(&self.token["token"]);
        let hook = format!("/hooks/{}", text(&self.webhook["url"]).rsplit('/').next().unwrap());
        [
            server.anonymous(Method::GET, "/account").header("cookie", &self.cookie),
            server.anonymous(Method::GET, "/api/v1/me").bearer_auth(&token),
            server.anonymous(Method::GET, "/git/own/info/refs?service=git-upload-pack").basic_auth("x", Some(&token)),
            server.anonymous(Method::POST, &hook),
        ]
    }

    async fn statuses(&self, server: &Server) -> Vec<u16> {
        let mut statuses = Vec::new();
        for request in self.requests(server) {
            statuses.push(request.send().await.unwrap().status().as_u16());
        }
        statuses
    }
}

const OPEN: [u16; 4] = [200, 200, 200, 202];
const HELD: [u16; 4] = [303, 403, 403, 403];
const REVOKED: [u16; 4] = [303, 401, 401, 404];

#[tokio::test]
async fn a_backup_lets_nobody_in_until_it_is_confirmed_and_what_was_revoked_since_stays_so() {
    let mut server = Server::start().await;
    for user in ["kept", "robbed", "disabled", "deleted"] {
        cli(&server, &format!("user add {user} --admin")).await.ok();
        cli(&server, &format!("agent create own --owner {user}")).await.ok();
    }
    let (kept, robbed) = (Ways::make(&server, "kept").await, Ways::make(&server, "robbed").await);
    let (disabled, deleted) = (Ways::make(&server, "disabled").await, Ways::make(&server, "deleted").await);
    // Only a browser can make a real one.
    let passkey = "INSERT INTO passkeys SELECT 'aaaaaaaaaaaaaaaa', id, 'x', '{}', 'A phone', 'localhost', 0, NULL
        FROM users WHERE name = 'robbed'";
    server.database().execute(passkey, []).unwrap();
    let metrics = cli(&server, "admin metrics-token").await.ok();
    let links = [cli(&server, "link kept --json").await.json(), cli(&server, "user invite guest --json").await.json()];
    let key = server.scratch().join("key.txt");
    std::fs::write(&key, text(&set_nightly(&server, "").await["secret_key"])).unwrap();
    let file = take_nightly(&server).await;

    let device = text(&cli(&server, "--as robbed device list --json").await.json()[0]["id"]);
    for line in [
        format!("--as robbed device revoke {device}"),
        format!("--as robbed token revoke {}", text(&robbed.token["id"])),
        format!("--as robbed webhook remove {}", text(&robbed.webhook["id"])),
        "--as robbed passkey remove aaaaaaaaaaaaaaaa".to_owned(),
        "user set robbed --role member".to_owned(),
        "user disable disabled".to_owned(),
        "user delete deleted --yes".to_owned(),
    ] {
        cli(&server, &line).await.ok();
    }
    server.signal(Signal::SIGKILL).await;
    assert_has(restore(&server, &file, &key, " --replace").await.ok(), "deleted had been deleted");
    server.serve().await;

    let scrape = async |server: &Server| {
        server.anonymous(Method::GET, "/metrics").bearer_auth(metrics.trim()).send().await.unwrap().status()
    };
    assert_eq!((kept.statuses(&server).await, scrape(&server).await.as_u16()), (HELD.to_vec(), 403));
    let mut refused = Vec::from(kept.requests(&server));
    refused[0] = server.anonymous(Method::GET, "/sign-in");
    for link in &links {
        refused.push(server.anonymous(Method::POST, "/sign-in").form(&json!({"code": link["code"]})));
    }
    for request in refused {
        assert_has(request.send().await.unwrap().text().await.unwrap(), "has been restored from a backup");
    }
    assert_eq!(server.call(Method::POST, "/admin/restore", json!({})).await.0, 403);
    assert_has(cli(&server, "admin status").await.ok(), "have yet to be confirmed");
    assert_has(cli(&server, "admin confirm-restore --yes --without typo").await.failure(), "nothing was confirmed");

    cli(&server, "admin confirm-restore --yes").await.ok();
    assert_eq!((kept.statuses(&server).await, scrape(&server).await.as_u16()), (OPEN.to_vec(), 200));
    for ways in [&robbed, &disabled, &deleted] {
        assert_eq!(ways.statuses(&server).await, REVOKED);
    }
    assert_eq!(cli(&server, "--as robbed passkey list --json").await.json(), json!([]));
    assert_eq!(cli(&server, "--as robbed user list").await.code, 1);
    cli(&server, "user invite guest").await.ok();

    // A fresh install knows nothing of what was revoked, so there the admin leaves it out.
    let mut new = Server::start().await;
    new.signal(Signal::SIGTERM).await;
    assert_has(restore(&new, &file, &key, " --replace").await.ok(), "not from the same box");
    new.serve().await;
    assert_eq!(robbed.statuses(&new).await, HELD);
    assert_eq!(new.redeem(&cli(&new, "link --json").await.json()).await.1, "/admin/restore");
    let mut command = "admin confirm-restore --yes".to_owned();
    for access in cli(&new, "admin review-restore --json").await.json()["access"].as_array().unwrap() {
        let is_person = access["kind"] == "person";
        if (access["user"] == "robbed" && !is_person) || (access["user"] == "disabled" && is_person) {
            command += &format!(" --without {}", text(&access["id"]));
        }
    }
    cli(&new, &command).await.ok();
    for (ways, statuses) in [(&kept, OPEN), (&robbed, REVOKED), (&disabled, REVOKED)] {
        assert_eq!(ways.statuses(&new).await, statuses);
    }
}

#[tokio::test]
async fn what_an_agent_lost_after_a_backup_stays_lost_and_a_damaged_database_stops_no_restore() {
    let mut server = Server::with_agent().await;
    let key = server.scratch().join("key.txt");
    std::fs::write(&key, text(&set_nightly(&server, "").await["secret_key"])).unwrap();
    let earlier = take_nightly(&server).await;
    for name in ["KEPT", "REMOVED"] {
        server.set_secret(name, "a long value", &["--host", "example.com"]).await.ok();
    }
    let rule = server.post("/agents/ada/egress/rules", json!({"effect": "allow", "host": "example.net"})).await;
    let webhook = server.post("/agents/ada/webhooks", json!({"text": "Look"})).await;
    server.write_note("home.md", "Lives at 12 Mill Lane.").await;
    server.write_note("health.md", "Allergic to walnuts.").await;
    let file = take_nightly(&server).await;

    server.sh("mv /memory/health.md /memory/moved.md").await.ok();
    cli(&server, "memory forget ada moved.md").await.ok();
    cli(&server, "memory forget ada --phrase 12-mill-lane").await.ok();
    cli(&server, "secret remove REMOVED --agent ada").await.ok();
    server.expect(Method::DELETE, &format!("/agents/ada/egress/rules/{}", text(&rule["id"])), Value::Null).await;
    let renewed = server.post(&format!("/webhooks/{}/renew", text(&webhook["id"])), Value::Null).await;
    let replace_with = async |server: &mut Server, file: &str| {
        server.signal(Signal::SIGTERM).await;
        let said = restore(server, file, &key, " --replace").await.ok();
        server.serve().await;
        cli(server, "admin confirm-restore --yes").await.ok();
        said
    };
    assert_has(replace_with(&mut server, &file).await, "2 forgets");
    assert_eq!(server.note("home.md").await.unwrap(), "Lives at [forgotten].");
    let history = server.git("log --patch").await;
    assert!(!history.contains("Mill") && !history.contains("walnuts"), "{history}");
    let secrets = cli(&server, "secret list --agent ada").await.ok();
    assert!(secrets.contains("KEPT") && !secrets.contains("REMOVED"), "{secrets}");
    assert!(!cli(&server, "egress list ada").await.ok().contains("example.net"));
    for (webhook, status) in [(&webhook, 404), (&renewed, 202)] {
        let path = format!("/hooks/{}", text(&webhook["url"]).rsplit('/').next().unwrap());
        assert_eq!(server.anonymous(Method::POST, &path).send().await.unwrap().status(), status);
    }

    // A database that is older than the backup never had these secrets, and so has not removed them.
    replace_with(&mut server, &earlier).await;
    replace_with(&mut server, &file).await;
    assert_has(cli(&server, "secret list --agent ada").await.ok(), "KEPT");

    cli(&server, "user add heir --admin").await.ok();
    cli(&server, "--as heir user delete admin --yes").await.ok();
    assert_has(replace_with(&mut server, &file).await, "That left no admin");
    assert_eq!(server.call(Method::GET, "/me", Value::Null).await.0, 401);
    assert_has(cli(&server, "secret list --agent ada").await.ok(), "KEPT");

    server.signal(Signal::SIGTERM).await;
    std::fs::remove_file(server.data.join("ingle.db-wal")).ok();
    std::fs::write(server.data.join("ingle.db"), "damaged ".repeat(1000)).unwrap();
    assert_has(restore(&server, &file, &key, " --replace").await.ok(), "the replaced database can't be read");
}

#[tokio::test]
async fn a_nightly_backup_that_is_made_with_only_the_public_key_does_not_restore() {
    let (server, new) = (Server::start().await, Server::new());
    let (key, forgery) = (server.scratch().join("key.txt"), format!("{}/forgery.age", server.scratch().display()));
    // The best that a forger could do: the content of a real one, encrypted anew.
    let forge = |real: &str| {
        on_host(&format!("age -d -i {0} {real} | age -r $(age-keygen -y {0}) >{forgery}", key.display()));
    };

    std::fs::write(&key, text(&set_nightly(&server, "").await["secret_key"])).unwrap();
    let real = take_nightly(&server).await;
    forge(&real);
    for options in ["", " --check"] {
        assert_has(restore(&new, &forgery, &key, options).await.failure(), "it may be a forgery");
    }
    assert!(!new.data.join("ingle.db").exists());
    assert_eq!(restore(&new, &real, &key, " --check").await.stderr, "");

    // With a key of the user's own, as with one from before there were seals, the key file needs one more line.
    let public_key = on_host(&format!("rm {0}; age-keygen -o {0} 2>/dev/null; age-keygen -y {0}", key.display()));
    let seal_line = text(&set_nightly(&server, &format!(" --recipient {}", public_key.trim())).await["seal_line"]);
    assert!(set_nightly(&server, "").await["seal_line"].is_null());
    let real = take_nightly(&server).await;
    forge(&real);
    let from_before_seals = restore(&new, &forgery, &key, "").await;
    assert_has(&from_before_seals.stderr, "no telling who wrote this backup");
    from_before_seals.ok();

    let own = std::fs::read_to_string(&key).unwrap();
    std::fs::write(&key, format!("{own}{}\r\n", &seal_line[..seal_line.len() - 1])).unwrap();
    assert_has(restore(&new, &real, &key, " --check").await.failure(), "64 hexadecimal digits");
    std::fs::write(&key, format!("{own}{seal_line}\r\n")).unwrap();
    assert_has(restore(&new, &forgery, &key, " --replace").await.failure(), "it may be a forgery");
    restore(&new, &forgery, &key, " --check --unsealed").await.ok();
    restore(&new, &real, &key, " --replace").await.ok();

    // A plan that was stored before there were seals has no seal key.
    let sql = "UPDATE facts SET value = json_remove(value, '$.seal_key') WHERE name = 'nightly'";
    server.database().execute(sql, []).unwrap();
    take_nightly(&server).await;
    assert_has(cli(&server, "admin status").await.ok(), "Nightly backups have no seal");
    assert_has(text(&set_nightly(&server, "").await["seal_line"]), "# INGLE-SEAL-KEY-");
}
