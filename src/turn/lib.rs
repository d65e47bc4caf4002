//! Turns: the loop that takes a conversation from a message to the agent's final reply, and what the model is shown.
//!
//! `run.rs` is the loop. `step.rs` and `context.rs` are pure functions of the log, so a turn picks up after a crash like any other.

pub mod acp;
mod ask;
mod compaction;
mod context;
mod corrections;
mod end;
#[cfg(test)]
mod examples;
mod guides;
mod harness;
mod harness_start;
mod loops;
mod memory;
mod model_failures;
mod notices;
mod preamble;
mod recovery;
mod run;
mod runners;
mod step;
mod title;
mod trim;
mod write;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent::Error;
use base::sys::background::Background;
use conversation::Signal;
use gateway::Gateway;
use machine::Machines;
use model::Models;
use store::Store;
use tokio::sync::mpsc;
use tool::Tools;

use self::acp::Harnesses;
pub use self::recovery::LastEnd;
use self::run::Turn;

/// The timeouts of a turn.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// How long a turn that nobody is watching waits for a provider to come back.
    pub outage: Duration,
    /// How long a harness may say nothing.
    pub harness: Duration,
}

/// Runs every conversation's turns.
#[derive(Clone)]
pub struct Turns {
    parts: Arc<Parts>,
    runners: Arc<Mutex<runners::Runners>>,
}

pub struct Parts {
    pub store: Store,
    pub tools: Tools,
    pub harnesses: Harnesses,
    pub models: Models,
    pub machines: Machines,
    pub gateway: Gateway,
    pub patience: Timeouts,
    pub background: Background,
}

impl std::ops::Deref for Turns {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Turns {
    /// Starts to follow `signals`, and resumes the turns that were under way when the server last stopped.
    pub async fn open(
        parts: Parts,
        signals: mpsc::UnboundedReceiver<Signal>,
        last_end: LastEnd,
    ) -> Result<Self, Error> {
        let turns = Self { parts: Arc::new(parts), runners: Arc::default() };
        turns.recover(last_end).await?;
        turns.background.spawn(turns.clone().follow(signals));
        Ok(turns)
    }

    /// Drops every turn where it stands, and ends every stream.
    pub async fn close(&self) {
        self.background.close().await;
    }
}
