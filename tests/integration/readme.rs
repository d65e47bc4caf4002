//! The README's tour, run as it is written.

use crate::support::*;

#[tokio::test]
async fn the_tour_prints_what_the_readme_says() {
    let tour = include_str!("../../README.md").split("```console\n").nth(1).unwrap().split("```").next().unwrap();
    let server = Server::start().await;
    let path = format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let steps: Vec<_> = tour.strip_prefix("$ ").unwrap().split("\n$ ").collect();
    assert!(steps.len() >= 4);
    for step in steps {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let mut shell = tokio::process::Command::new("sh");
        let output = shell
            .args(["-c", command])
            .env("PATH", &path)
            .env("INGLE_DATA", &server.data)
            .stdin(std::process::Stdio::null())
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), expected.trim(), "{command}");
    }
}
