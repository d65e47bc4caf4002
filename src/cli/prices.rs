//! `ingle price`.

use anyhow::Result;
use reqwest::Method;

use super::client::Client;
use super::output::Output;
use crate::model::{ModelRef, Price, Priced};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a model's price, for calls from now on
    Set {
        #[arg(value_name = "PROVIDER/MODEL")]
        model: ModelRef,
        #[command(flatten)]
        price: Price,
    },
    /// List prices, in US dollars for a million tokens
    List,
    /// Remove a model's price
    Remove {
        #[arg(value_name = "PROVIDER/MODEL")]
        model: ModelRef,
    },
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    match command {
        Command::Set { model, price } => {
            let priced: Priced = client.call(Method::PUT, &["prices"], &Priced { model, price }).await?;
            output.result(&priced, format_args!("{} has its price.", priced.model))
        }
        Command::List => {
            let columns = ["MODEL", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE"];
            output.table(&client.list(&["prices"]).await?, columns, |one: &Priced| {
                let [input, output, read, write] = one.price.rates().map(|rate| rate.to_string());
                [one.model.to_string(), input, output, read, write]
            })
        }
        Command::Remove { model } => {
            client.send(client.request(Method::DELETE, &["prices"]).query(&[("model", &model)])).await?;
            output.result(&serde_json::json!({"removed": model}), "Removed.")
        }
    }
}
