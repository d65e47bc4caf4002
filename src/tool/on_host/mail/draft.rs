//! The `mail_draft` tool.

use connection::Connections;
use machine::Machines;
use schemars::JsonSchema;
use serde::Deserialize;

use super::writing::{Content, write_new};
use crate::caller::Caller;
use crate::output::{Failed, Output};
use crate::registry::HostTool;

pub struct MailDraft {
    pub connections: Connections,
    pub machines: Machines,
}

/// Save a new mail in Drafts, for the user to send.
#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    #[serde(flatten)]
    content: Content,
}

impl HostTool for MailDraft {
    const NAME: &str = "mail_draft";
    type Arguments = Arguments;

    async fn run(&self, caller: &Caller<'_>, arguments: Arguments) -> Result<Output, Failed> {
        write_new(&self.connections, &self.machines, caller, arguments.content, true).await
    }
}
