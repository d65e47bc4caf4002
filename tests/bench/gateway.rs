//! What the gateway costs, beside the same requests made on the host.

use std::process::Stdio;

use crate::memory;
use crate::support::internet::Internet;
use crate::support::run as run_on_host;

const MEGABYTES: usize = 2000;
const DOWNLOADS: usize = 5;
const CONNECTIONS: usize = 301;

pub async fn run() {
    let (internet, server, _model) = Internet::with_agent("open", &[]).await;
    server.set(serde_json::json!({"machine": {"vcpus": 2}})).await;
    server.cli(&["machine", "stop", "ada"]).await.ok();
    server.set_secret("TOKEN", "a secret of a usual length", &["--host", "intercepted.example.com"]).await.ok();
    // Reading every public root would be most of what curl does for a connection, on either side.
    server.sh("sed -n '/Added by Ingle/,$p' $SSL_CERT_FILE >roots").await.ok();
    let median = async |is_direct: bool, host: &str, path: String, figure: &str| {
        let curl = format!(
            "curl -sS --http1.1 --no-sessionid -H \"Authorization: $TOKEN\" -H 'Connection: close' -o /dev/null -w '%{{{figure}}}\\n' '{host}.example.com{path}'"
        );
        let output = if is_direct {
            let mut shell = tokio::process::Command::new("sh");
            shell.args(["-c", &curl]).env("CURL_CA_BUNDLE", internet.ca_file()).stdout(Stdio::piped());
            run_on_host(&mut shell, b"").await.ok()
        } else {
            server.sh(&format!("CURL_CA_BUNDLE=roots {curl}")).await.ok()
        };
        let mut figures: Vec<f64> = output.lines().map(|line| line.parse().unwrap()).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };

    println!("before the downloads: {}", memory(&server));
    for (what, is_direct, host) in [
        ("TLS, direct", true, "https://a"),
        ("TLS, tunnelled", false, "https://a"),
        ("TLS, intercepted", false, "https://intercepted"),
        ("plain HTTP, direct", true, "http://a"),
        ("plain HTTP, relayed", false, "http://a"),
    ] {
        let connection = median(is_direct, host, format!("/?[1-{CONNECTIONS}]"), "time_total").await * 1e3;
        let speed =
            median(is_direct, host, format!("/zeroes/{MEGABYTES}?[1-{DOWNLOADS}]"), "speed_download").await / 1e6;
        println!("{what:<22}{speed:>6.0} MB/s, and {connection:.2} ms for a request on a new connection");
    }
    let peak = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    println!("after them: {}; {}", memory(&server), peak.lines().find(|line| line.starts_with("VmHWM")).unwrap());
}
