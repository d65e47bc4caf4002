//! The meter: one row for each call that a provider accepted, whether or not it then finished.
//!
//! The row is written with an estimate before the call is made, and corrected afterwards. So calls that are under way
//! count against the budget, and one that a crash cuts off stays charged.

use std::sync::{Arc, Weak};

use rusqlite::params;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Error, ModelRef, Models, Usage, budget, price};
use crate::ids::{AgentId, UserId};
use crate::store::{Sql, Time, value};
use crate::sys::lock;

/// Of calls at once. Each can cost more than its estimate, so these bound how far a budget can be overshot.
const FOR_AN_AGENT: usize = 8;
const FOR_A_USER: usize = 32;

/// Of an agent's, for programs in its machine. The rest are kept for its own turns.
const FOR_A_MACHINE: usize = 6;

/// What a reply is taken to be, before it is known.
const USUAL_REPLY: u32 = 1000;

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

/// At the usual four bytes for a token.
pub(super) fn tokens_in(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(4)).unwrap_or(u32::MAX)
}

/// A call that has been charged its estimate. If this is dropped, that stands.
pub(super) struct Reservation {
    models: Models,
    account: Account,
    model: ModelRef,
    row: i64,
    day: String,
    estimate: Usage,
    _places: Vec<OwnedSemaphorePermit>,
}

impl Reservation {
    /// Fills in what the provider did not report. Returns the usage with its cost.
    pub async fn settle(self, reported: Option<Usage>, finished: bool, received_bytes: usize) -> Result<Usage, Error> {
        // Some servers report zeros. No prompt is that short.
        let reported = reported.filter(|usage| usage.prompt_tokens() > 0);
        let usage = match reported {
            Some(usage) if finished => usage,
            _ => {
                let known = reported.unwrap_or(self.estimate);
                let output_tokens = known.output_tokens.max(tokens_in(received_bytes));
                Usage { output_tokens, estimated: true, cost: None, ..known }
            }
        };
        let Self { models, account, model, row, day, estimate, _places } = self;
        let write = models.0.store.write(move |db| {
            let usage = Usage { cost: price::cost_of(db, &model, usage)?, ..usage };
            let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, estimated, cost } = usage;
            let sql =
                "UPDATE usage SET input_tokens = ?, output_tokens = ?, cache_read_tokens = ?, cache_write_tokens = ?,
                estimated = ?, cost = ? WHERE id = ?";
            db.run(
                sql,
                params![input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, estimated, cost, row],
            )?;
            budget::charge(db, &account, &day, estimate, -1)?;
            budget::charge(db, &account, &day, usage, 1).map(|()| usage)
        });
        Ok(write.await?)
    }

    /// For a call that the provider did not accept.
    pub async fn release(self) -> Result<(), Error> {
        let Self { models, account, row, day, estimate, _places, .. } = self;
        let write = models.0.store.write(move |db| {
            db.run("DELETE FROM usage WHERE id = ?", [row])?;
            budget::charge(db, &account, &day, estimate, -1)
        });
        Ok(write.await?)
    }
}

impl Models {
    /// Waits until there are few enough calls under way.
    pub(super) async fn take_places(&self, account: &Account, is_relayed: bool) -> Vec<OwnedSemaphorePermit> {
        let machine = is_relayed.then(|| (format!("{} relayed", account.agent), FOR_A_MACHINE));
        let holders = [(account.agent.to_string(), FOR_AN_AGENT), (account.owner.to_string(), FOR_A_USER)];
        let mut taken = Vec::new();
        for (holder, most) in machine.into_iter().chain(holders) {
            let places = {
                let mut all = lock(&self.0.places);
                all.retain(|_, places| places.strong_count() > 0);
                let places = all.get(&holder).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Semaphore::new(most)));
                all.insert(holder, Arc::downgrade(&places));
                places
            };
            taken.extend(places.acquire_owned().await);
        }
        taken
    }

    /// The one way to a model: it fails unless the user is enabled, and the estimate fits every budget.
    pub(super) async fn reserve(
        &self,
        account: &Account,
        model: &ModelRef,
        input_tokens: u32,
        _places: Vec<OwnedSemaphorePermit>,
    ) -> Result<Reservation, Error> {
        let (models, account, model) = (self.clone(), account.clone(), model.clone());
        let write = self.0.store.write(move |db| {
            if db.first("SELECT is_disabled FROM users WHERE id = ?", [&account.owner], value)? == Some(true) {
                return Ok(Err(Error::Provider("no model is called for a user who has been disabled".to_owned())));
            }
            let estimate = Usage { input_tokens, output_tokens: USUAL_REPLY, estimated: true, ..Usage::default() };
            let estimate = Usage { cost: price::of(db, &model)?.map(|price| price.cost(estimate)), ..estimate };
            let day = budget::today(db, &account.owner)?;
            if let Some(shortfall) = budget::shortfall(db, &account, &day, estimate)? {
                return Ok(Err(Error::OverBudget(shortfall)));
            }
            budget::charge(db, &account, &day, estimate, 1)?;
            let values =
                params![Time::now(), account.owner, account.agent, model, input_tokens, USUAL_REPLY, estimate.cost];
            let row =
                db.first("INSERT INTO usage VALUES (NULL, ?, ?, ?, ?, ?, ?, 0, 0, 1, ?) RETURNING id", values, value)?;
            Ok(Ok(Reservation { models, account, model, row: row.unwrap_or_default(), day, estimate, _places }))
        });
        write.await?
    }

    /// All of an agent's calls that began since then, added up. It has a cost only if each has.
    pub async fn used_since(&self, account: &Account, since: Time) -> Result<Usage, Error> {
        let values = (account.owner.clone(), account.agent.clone(), since);
        let sql =
            "SELECT total(input_tokens), total(output_tokens), total(cache_read_tokens), total(cache_write_tokens),
            total(estimated) > 0, iif(count(cost) = count(*), total(cost), NULL)
            FROM usage WHERE owner_id = ? AND agent_id = ? AND at >= ?";
        let parse = |row: &rusqlite::Row| {
            let count = |column| row.get::<_, f64>(column).map(|sum| sum as u32);
            Ok(Usage {
                input_tokens: count(0)?,
                output_tokens: count(1)?,
                cache_read_tokens: count(2)?,
                cache_write_tokens: count(3)?,
                estimated: row.get(4)?,
                cost: row.get::<_, Option<f64>>(5)?.map(|sum| sum as u32),
            })
        };
        Ok(self.0.store.read(move |db| db.first(sql, values, parse)).await?.unwrap_or_default())
    }

    pub async fn usage(&self, account: &Account) -> Result<UsageTotals, Error> {
        let values = (account.owner.clone(), account.agent.clone());
        let sql =
            "SELECT count(*), sum(input_tokens), sum(output_tokens), sum(cache_read_tokens), sum(cache_write_tokens),
            sum(cost) FROM usage WHERE owner_id = ? AND agent_id = ? GROUP BY agent_id";
        let parse = |row: &rusqlite::Row| {
            let (calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost) = row.try_into()?;
            Ok(UsageTotals { calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost })
        };
        Ok(self.0.store.read(move |db| db.first(sql, values, parse)).await?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;
    use crate::vault::Vault;

    #[tokio::test]
    async fn nothing_is_spent_for_a_user_who_has_been_disabled() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("db")).unwrap();
        let models = Models::new(store.clone(), Vault::open(&folder.path().join("key")).unwrap());
        for is_disabled in [false, true] {
            let account = Account { owner: UserId::random(), agent: AgentId::random() };
            let sql = "INSERT INTO users (id, name, role, created_at, is_disabled) VALUES (?1, ?1, 'member', 0, ?2)";
            let values = (account.owner.clone(), is_disabled);
            store.write(move |db| db.run(sql, values)).await.unwrap();
            let reserved = models.reserve(&account, &"test/model".parse().unwrap(), 10, Vec::new()).await;
            assert_eq!(reserved.is_err(), is_disabled);
        }
    }
}
