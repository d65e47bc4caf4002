//! Importing agents.

mod assistants;
mod exports;

use std::path::Path;

use serde_json::Value;

use crate::support::*;

async fn import(server: &Server, path: &Path, options: &[&str]) -> Ran {
    run(server.command(&["agent", "import"]).arg(path).args(options), b"").await
}

async fn names(server: &Server) -> Vec<String> {
    let agents = server.cli(&["agent", "list", "--json"]).await.json();
    let name = |agent: &Value| agent["name"].as_str().unwrap().to_owned();
    let mut names: Vec<_> = agents.as_array().unwrap().iter().map(name).collect();
    names.sort();
    names
}
