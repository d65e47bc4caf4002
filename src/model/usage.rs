//! The meter: one row for each call that a provider accepted, whether or not it then finished.

use rusqlite::params;

use super::{Error, ModelRef, Models, Usage, price};
use crate::ids::{AgentId, UserId};
use crate::store::{Sql, Time};

/// Who a call is made for.
#[derive(Debug, Clone)]
pub struct Account {
    pub owner: UserId,
    pub agent: AgentId,
}

#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct UsageTotals {
    pub calls: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub cache_read_tokens: i64,
    pub cache_write_tokens: i64,
    /// In millionths of a US dollar, of the calls whose model had a price.
    #[serde(default)]
    pub cost: Option<i64>,
}

/// Fills in what the provider did not report, at the usual four bytes for a token.
pub(super) fn settle(reported: Option<Usage>, finished: bool, sent_bytes: usize, received_bytes: usize) -> Usage {
    let tokens = |bytes: usize| u32::try_from(bytes.div_ceil(4)).unwrap_or(u32::MAX);
    match reported {
        Some(usage) if finished => usage,
        Some(usage) => {
            Usage { output_tokens: usage.output_tokens.max(tokens(received_bytes)), estimated: true, ..usage }
        }
        None => Usage {
            input_tokens: tokens(sent_bytes),
            output_tokens: tokens(received_bytes),
            estimated: true,
            ..Usage::default()
        },
    }
}

impl Models {
    /// Returns the usage with its cost.
    pub(super) async fn record(&self, account: &Account, model: &ModelRef, usage: Usage) -> Result<Usage, Error> {
        let (Account { owner, agent }, model) = (account.clone(), model.clone());
        let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, estimated, .. } = usage;
        let insert = self.0.store.write(move |db| {
            let cost = price::of(db, &model)?.map(|price| price.cost(usage));
            let values = params![
                Time::now(),
                owner,
                agent,
                model,
                input_tokens,
                output_tokens,
                cache_read_tokens,
                cache_write_tokens,
                estimated,
                cost
            ];
            db.run("INSERT INTO usage VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)?;
            Ok(Usage { cost, ..usage })
        });
        Ok(insert.await?)
    }

    pub async fn usage(&self, account: &Account) -> Result<UsageTotals, Error> {
        let values = (account.owner.clone(), account.agent.clone());
        let sql =
            "SELECT count(*), sum(input_tokens), sum(output_tokens), sum(cache_read_tokens), sum(cache_write_tokens),
            sum(cost)            FROM usage WHERE owner_id = ? AND agent_id = ? GROUP BY agent_id";
        let parse = |row: &rusqlite::Row| {
            let (calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost) = row.try_into()?;
            Ok(UsageTotals { calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost })
        };
        Ok(self.0.store.read(move |db| db.first(sql, values, parse)).await?.unwrap_or_default())
    }
}
