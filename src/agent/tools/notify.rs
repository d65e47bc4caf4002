//! The `notify` tool.

use serde::Deserialize;
use serde_json::Value;

use super::{Failed, parse};
use crate::agent::{Agent, Agents};

#[derive(Deserialize)]
struct Notify {
    text: String,
}

pub async fn send(agents: &Agents, agent: &Agent, arguments: Value) -> Result<String, Failed> {
    let Notify { text } = parse(arguments)?;
    if !(1..=400).contains(&text.trim().chars().count()) {
        return Err(Failed("Error: a notification has 1 to 400 characters.".to_owned()));
    }
    let is_pushed = agents.notify(agent, text.trim().to_owned()).await?;
    let outcome = if is_pushed {
        "It goes to the user's phone, unless they see it first. Quiet hours may hold it back."
    } else {
        "The user has not turned notifications on, so it did not go to their phone."
    };
    Ok(outcome.to_owned())
}
