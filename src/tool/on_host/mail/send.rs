//! The `mail_send` tool.

use connection::Connections;
use machine::Machines;
use schemars::JsonSchema;
use serde::Deserialize;

use super::writing::{Content, write_new};
use crate::caller::Caller;
use crate::output::{Failed, Output};
use crate::registry::HostTool;

pub struct MailSend {
    pub connections: Connections,
    pub machines: Machines,
}

/// Send a new mail.
#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    #[serde(flatten)]
    content: Content,
}

impl HostTool for MailSend {
    const NAME: &str = "mail_send";
    type Arguments = Arguments;

    async fn run(&self, caller: &Caller<'_>, arguments: Arguments) -> Result<Output, Failed> {
        write_new(&self.connections, &self.machines, caller, arguments.content, false).await
    }
}
