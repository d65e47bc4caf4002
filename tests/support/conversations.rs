//! Conversations with ada, and their events.

use serde_json::{Value, json};

use super::{Server, eventually};

impl Server {
    /// Begins a conversation with ada, and returns its path.
    pub async fn begin(&self, text: &str) -> String {
        format!(
            "/conversations/{}",
            self.post("/agents/ada/conversations", json!({"text": text})).await["conversation"].as_str().unwrap()
        )
    }

    /// The path of ada's latest conversation.
    pub async fn latest_conversation(&self) -> String {
        let list = self.get("/agents/ada/conversations").await;
        format!("/conversations/{}", list["items"][0]["id"].as_str().unwrap())
    }

    pub async fn send(&self, conversation: &str, text: &str) {
        self.post(&format!("{conversation}/messages"), json!({"text": text})).await;
    }

    pub async fn events(&self, conversation: &str) -> Events {
        let (mut events, mut next) = (Vec::new(), Some(0));
        while let Some(after) = next {
            let page = self.get(&format!("{conversation}/events?limit=500&after={after}")).await;
            events.extend(page["items"].as_array().unwrap().clone());
            next = page["next"].as_u64();
        }
        Events(events)
    }

    /// The events, once the conversation has stopped working.
    pub async fn settled(&self, conversation: &str) -> Events {
        eventually("the turn ends", async || (self.get(conversation).await["state"] != "working").then_some(())).await;
        self.events(conversation).await
    }

    /// The events, once so many turns have ended.
    pub async fn after_turns(&self, conversation: &str, count: usize) -> Events {
        let ended =
            async || Some(self.events(conversation).await).filter(|events| events.of("turn_end").len() >= count);
        eventually(&format!("{count} turns have ended"), ended).await
    }

    /// A whole first turn.
    pub async fn turn(&self, text: &str) -> (String, Events) {
        let conversation = self.begin(text).await;
        let events = self.settled(&conversation).await;
        (conversation, events)
    }

    pub async fn next_turn(&self, conversation: &str, text: &str) -> Events {
        self.send(conversation, text).await;
        self.settled(conversation).await
    }
}

#[derive(Debug, PartialEq)]
pub struct Events(pub Vec<Value>);

impl Events {
    pub fn kinds(&self) -> String {
        self.0.iter().map(|event| event["kind"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    pub fn of(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| event["kind"] == kind).collect()
    }

    pub fn texts(&self, kind: &str) -> Vec<&str> {
        self.of(kind).into_iter().map(|event| event["text"].as_str().unwrap()).collect()
    }

    /// The text of each tool result, in the order of the calls.
    pub fn results(&self) -> Vec<&str> {
        let mut results = self.of("tool_result");
        results.sort_by_key(|result| result["call"].as_u64());
        results.into_iter().map(|result| result["text"].as_str().unwrap()).collect()
    }

    /// The final reply of a turn that ended well.
    #[track_caller]
    pub fn reply(&self) -> &str {
        assert_eq!(self.0.last().unwrap()["outcome"], "done", "{:#?}", self.0);
        self.of("reply").last().unwrap()["text"].as_str().unwrap()
    }

    /// The error of a turn that failed.
    #[track_caller]
    pub fn error(&self) -> &str {
        assert_eq!(self.0.last().unwrap()["outcome"], "failed", "{:#?}", self.0);
        self.0.last().unwrap()["error"].as_str().unwrap()
    }
}
