//! The `preview` tool.

use std::num::NonZeroU16;

use machine::Machines;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::caller::Caller;
use crate::output::{Failed, Output};
use crate::registry::HostTool;

pub struct Preview {
    pub machines: Machines,
    pub public_url: String,
}

/// Print a link at which your people, and nobody else, can open a web server that runs in this machine.
#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Where it listens, on localhost
    port: NonZeroU16,
}

impl HostTool for Preview {
    const NAME: &str = "preview";
    type Arguments = Arguments;

    async fn run(&self, caller: &Caller<'_>, Arguments { port }: Arguments) -> Result<Output, Failed> {
        let guest = self.machines.wake(&caller.agent.machine).await?;
        guest.await_services(Some(port.get())).await;
        guest.dial(port.get()).await?;
        let name = utf8_percent_encode(caller.agent.name.as_str(), NON_ALPHANUMERIC);
        Ok(format!("{}/agents/{name}/preview/{port}", self.public_url).into())
    }
}
