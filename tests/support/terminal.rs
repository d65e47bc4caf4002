//! A viewer of ada's terminal.

use reqwest::Method;
use serde_json::{Value, json};

use super::Server;

const PATH: &str = "/agents/ada/terminal";

pub struct Terminal<'a> {
    server: &'a Server,
    response: reqwest::Response,
    unread: Vec<u8>,
    rows: Vec<String>,
}

impl<'a> Terminal<'a> {
    /// Returns once it has a screen.
    pub async fn open(server: &'a Server) -> Self {
        let response = server.api(Method::GET, &format!("{PATH}?rows=20&columns=60")).send().await.unwrap();
        let mut terminal = Self { server, response, unread: Vec::new(), rows: Vec::new() };
        assert_eq!(terminal.next().await["is_first"], true);
        terminal
    }

    pub async fn next(&mut self) -> Value {
        while !self.unread.contains(&b'\n') {
            let piece = self.response.chunk().await.unwrap_or_else(|error| panic!("{error}, with {:#?}", self.rows));
            self.unread.extend(piece.expect("the stream goes on"));
        }
        let end = self.unread.iter().position(|byte| *byte == b'\n').unwrap();
        let update: Value = serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap();
        self.rows.resize(update["rows"].as_u64().unwrap_or(0) as usize, String::new());
        for (row, runs) in update["lines"].as_object().into_iter().flatten() {
            self.rows[row.parse::<usize>().unwrap()] =
                runs.as_array().unwrap().iter().map(|run| run["text"].as_str().unwrap()).collect();
        }
        update
    }

    pub async fn shows(&mut self, text: &str) {
        while !self.rows.iter().any(|row| row.contains(text)) {
            assert_eq!(self.next().await["kind"], "screen");
        }
    }

    /// Types, and waits for the screen to show something.
    pub async fn enter(&mut self, keys: &str, then: &str) {
        self.server.post(PATH, json!({"text": keys})).await;
        self.shows(then).await;
    }
}
