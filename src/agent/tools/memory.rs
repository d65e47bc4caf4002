//! The `memory_search` tool.

use serde::Deserialize;
use serde_json::Value;

use super::{Failed, parse};
use crate::agent::{Agent, Agents};
use crate::memory::Hit;

#[derive(Deserialize)]
struct Search {
    query: String,
    limit: Option<u32>,
    #[serde(default)]
    json: bool,
}

pub async fn search(agents: &Agents, agent: &Agent, arguments: Value) -> Result<String, Failed> {
    let Search { query, limit, json } = parse(arguments)?;
    // The same command may have just written a note.
    agents.collect_memory(agent, None).await;
    let hits = agents.search_memory(agent, &query, limit.unwrap_or(8)).await?;
    let entry = |Hit { path, title, snippet, conversation, .. }: Hit| match conversation {
        Some(_) => format!("Said in the conversation \"{title}\":\n  {snippet}\n"),
        None => format!("/memory/{path}\n  {snippet}\n"),
    };
    Ok(match hits[..] {
        _ if json => serde_json::to_string(&hits).unwrap_or_default(),
        [] => "Nothing in your memory matches.".to_owned(),
        _ => hits.into_iter().map(entry).collect(),
    })
}
