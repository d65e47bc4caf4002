//! Devices, tokens, invitations, and the limits on signing in. The browser tests have passkeys and pushes.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::model::say;
use crate::support::*;

#[tokio::test]
async fn revoking_a_token_or_a_device_ends_its_streams_and_links_and_no_other_streams() {
    let server = Server::with_agent().await;
    let conversation = server.begin("Hello").await;
    let (lost, kept, token) =
        (server.sign_in("admin").await, server.sign_in("admin").await, server.post("/tokens", Value::Null).await);
    let page = async |cookie: &str| {
        server.anonymous(Method::GET, &format!("{conversation}/stream")).header("cookie", cookie).send().await.unwrap()
    };
    let program = server
        .anonymous(Method::GET, &format!("/api/v1{conversation}/stream"))
        .bearer_auth(token["token"].as_str().unwrap());
    let (streams, mut survivor) = ([page(&lost).await, program.send().await.unwrap()], page(&kept).await);

    let link = server.cli(&["link", "--json"]).await.json()["url"].as_str().unwrap().replace("localhost", "127.0.0.1");
    let devices = server.cli(&["device", "list", "--json"]).await.json();
    server.cli(&["device", "revoke", devices[1]["id"].as_str().unwrap()]).await.ok();
    server.cli(&["token", "revoke", token["id"].as_str().unwrap()]).await.ok();
    for stream in streams {
        assert!(stream.status() == 200 && stream.text().await.is_err_and(|error| !error.is_timeout()));
    }
    assert_eq!(page(&lost).await.status(), 303);
    assert_eq!(crate::support::http().post(link).send().await.unwrap().status(), 403);
    let audit = server.get("/admin/audit").await;
    let latest = [0, 1].map(|at| json!([audit["items"][at]["action"], audit["items"][at]["detail"]]));
    assert_eq!(latest, [json!(["revoke_token", token["id"]]), json!(["revoke_device", devices[1]["name"]])]);
    server.send(&conversation, "Still there").await;
    while !String::from_utf8_lossy(&survivor.chunk().await.unwrap().unwrap()).contains("Still there") {}
}

#[tokio::test]
async fn failed_sign_ins_are_limited_whatever_a_header_claims() {
    let server = Server::start().await;
    let mut statuses = Vec::new();
    for count in 0..32 {
        let path = if count % 2 == 0 { "/sign-in/guess" } else { "/passkeys/sign-in" };
        let request = server.anonymous(Method::POST, path).header("x-forwarded-for", format!("192.0.2.{count}"));
        statuses.push(request.json(&json!({"id": "guess", "credential": {}})).send().await.unwrap().status().as_u16());
    }
    assert_eq!(statuses, [[403; 30].as_slice(), &[429; 2]].concat());
    // Behind a proxy, those may have been a stranger's tries.
    assert_eq!(server.redeem(&server.post("/links", Value::Null).await).await.1, "/");
}

#[tokio::test]
async fn signing_in_leads_on_to_the_page_that_was_wanted_and_never_off_the_site() {
    let server = Server::start().await;
    let asked = server.anonymous(Method::GET, "/search?q=a").send().await.unwrap();
    let wanted = asked.headers()["location"].to_str().unwrap();
    for (form, leads_to) in [
        (wanted, "/search?q=a"),
        ("/sign-in?next=//example.org", "/"),
        ("/sign-in?next=/%5Cexample.org", "/"),
        ("/sign-in?next=/%09/example.org", "/"),
    ] {
        let code = server.post("/links", Value::Null).await["code"].clone();
        let response = server.anonymous(Method::POST, form).form(&json!({"code": code})).send().await.unwrap();
        assert_eq!(response.headers()["location"], leads_to);
    }
}

#[tokio::test]
async fn an_invitation_leads_to_a_working_agent_and_is_no_way_into_an_account() {
    let (server, model) = Server::with_model("anthropic").await;
    let invite = async |name| server.cli(&["user", "invite", name, "--model", "test/scripted", "--json"]).await;
    let is_refused = async |link: &Value| {
        server.anonymous(Method::POST, "/sign-in").form(&json!({"code": link["code"]})).send().await.unwrap().status()
            == 403
    };
    let (replaced, cancelled) = (invite("kim").await.json(), invite("kim").await.json());
    assert!(is_refused(&replaced).await);
    server.cli(&["user", "uninvite", "kim"]).await.ok();
    assert!(is_refused(&cancelled).await);
    let (cookie, leads_to) = server.redeem(&invite("kim").await.json()).await;
    assert_eq!(leads_to, "/agents/Assistant");
    assert_eq!(server.anonymous(Method::GET, &leads_to).header("cookie", cookie).send().await.unwrap().status(), 200);
    model.script([say("Welcome.")]);
    assert_eq!(server.cli(&["--as", "kim", "ask", "Assistant", "Hi"]).await.ok(), "Welcome.\n");

    server.cli(&["user", "add", "lee"]).await.ok();
    for name in ["kim", "lee", "ADMIN"] {
        assert_has(invite(name).await.failure(), "there is already a user");
    }
    assert_has(server.cli(&["user", "invite", "max", "--provider", "none"]).await.failure(), "no provider called none");
    assert_eq!(server.get("/users").await["items"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn the_time_zone_follows_a_device_when_that_one_moves() {
    let server = Server::start().await;
    let (phone, desktop) = (server.sign_in("admin").await, server.sign_in("admin").await);
    for (device, reported, then) in [
        (&desktop, "Europe/Lisbon", "Europe/Lisbon"),
        (&phone, "Asia/Tokyo", "Asia/Tokyo"),
        (&desktop, "Europe/Lisbon", "Asia/Tokyo"),
        (&phone, "Etc/Unknown", "Asia/Tokyo"),
        (&phone, "Asia/Calcutta", "Asia/Kolkata"),
    ] {
        let hello =
            server.anonymous(Method::POST, "/hello").header("cookie", device).json(&json!({"time_zone": reported}));
        assert_eq!(hello.send().await.unwrap().status(), 200);
        assert_eq!(server.get("/me").await["time_zone"], then);
    }
}

#[tokio::test]
async fn where_there_can_be_no_passkeys_a_link_signs_in_and_the_page_says_why() {
    for (public_url, why) in
        [("http://box.example:4645", "Passkeys need HTTPS"), ("https://192.0.2.1", "Passkeys need a host name")]
    {
        let mut server = Server::new();
        server.variables.push(("INGLE_PUBLIC_URL", public_url.to_owned()));
        server.serve().await;
        for (path, cookie) in [("/sign-in", String::new()), ("/", server.sign_in("admin").await)] {
            assert_has(
                server
                    .anonymous(Method::GET, path)
                    .header("cookie", cookie)
                    .send()
                    .await
                    .unwrap()
                    .text()
                    .await
                    .unwrap(),
                why,
            );
        }
    }
}

#[tokio::test]
async fn a_push_address_is_vetted_like_any_other_way_out() {
    let (_internet, server, _model) = internet::Internet::with_agent("open", &[]).await;
    let subscribe = async |endpoint: &str, auth: usize| {
        let keys = json!({"p256dh": PUSH_KEY, "auth": "A".repeat(auth)});
        server
            .call(Method::POST, "/push/subscriptions", json!({"endpoint": endpoint, "keys": keys}))
            .await
            .1
            .to_string()
    };
    for (endpoint, auth, complaint) in [
        ("https://127.0.0.1/x", 22, "not on the public internet"),
        ("https://0xa.0.0.1/x", 22, "not on the public internet"),
        ("https://[::ffff:192.168.1.1]/x", 22, "not on the public internet"),
        ("http://push.example/x", 22, "not an https address"),
        ("https://me@push.example/x", 22, "user name"),
        ("https://push.example/x", 4, "16 bytes"),
    ] {
        assert_has(subscribe(endpoint, auth).await, complaint);
    }
    assert_has(subscribe("https://loopback.example.com/x", 22).await, "created_at");
    assert_has(server.cli(&["push", "test"]).await.stdout, "not on the public internet");
}
