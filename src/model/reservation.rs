//! Setting money aside for a call, so that no budget can be passed.
//!
//! Before a call is made, its worst case is charged to the budgets, on disk. When it ends, the charge is corrected to
//! what it cost. So calls that are under way count in full, and one that a crash cuts off stays charged.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use base::sys::lock;
use rusqlite::{Connection, params};
use serde_json::Value;
use store::{Sql, Time, value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::budget::{self, Holder, Shortfall, Unit};
use super::dialect::MODEST_OUTPUT;
use super::usage::{Account, tokens_in};
use super::window::IMAGE_TOKENS;
use super::{Error, ModelRef, Models, Price, Usage, budget_day, price};

/// The most calls at once.
const FOR_AN_AGENT: usize = 8;
const FOR_A_USER: usize = 32;

/// Of an agent's, for programs in its machine. The rest are kept for its own turns.
const FOR_A_MACHINE: usize = 6;

/// What a reply is taken to have been, in tokens, if the provider never says.
const USUAL_REPLY: u32 = 1000;

/// How many tokens a prompt has. Only the provider knows for certain.
#[derive(Debug, Clone, Copy)]
pub(super) struct PromptSize {
    pub usual: u32,
    pub most: u32,
}

impl PromptSize {
    /// Of a request's body, in any format.
    pub fn of(body: &str) -> Self {
        let (mut bytes, mut half_tokens) = (body.len(), half_tokens_in(body));
        let mut pictures = 0;
        if body.contains("\"image") {
            let request: Value = serde_json::from_str(body).unwrap_or_default();
            for encoded in pictures_in(&request["messages"]).into_iter().chain(pictures_in(&request["input"])) {
                bytes -= encoded.len();
                half_tokens -= half_tokens_in(encoded);
                pictures += 1;
            }
        }
        let most = u32::try_from(half_tokens / 2).unwrap_or(u32::MAX);
        Self {
            usual: tokens_in(bytes).saturating_add(IMAGE_TOKENS.saturating_mul(pictures)),
            most: most.saturating_add((3 * IMAGE_TOKENS).saturating_mul(pictures)),
        }
    }
}

/// Words share tokens. Any other byte, such as a digit or a part of an emoji, can be a token by itself.
fn half_tokens_in(text: &str) -> usize {
    text.bytes().map(|byte| if byte.is_ascii_lowercase() || b" \"".contains(&byte) { 1 } else { 2 }).sum()
}

/// The encoded pictures in a list of messages or of their parts. They are known by their place, because a provider
/// counts the same bytes anywhere else as text.
fn pictures_in(list: &Value) -> Vec<&str> {
    let mut pictures = Vec::new();
    for item in list.as_array().into_iter().flatten() {
        let encoded = match item["type"].as_str() {
            Some("image") => &item["source"]["data"],
            Some("image_url") => &item["image_url"]["url"],
            Some("input_image") => &item["image_url"],
            _ => &Value::Null,
        };
        pictures.extend(encoded.as_str());
        pictures.extend(pictures_in(&item["content"]));
        pictures.extend(pictures_in(&item["output"]));
    }
    pictures
}

/// A call that is to be made.
#[derive(Clone)]
pub(super) struct Wanted {
    pub account: Account,
    pub model: ModelRef,
    pub prompt: PromptSize,
    /// The limit on output that it would have if money were no object.
    pub output_limit: u32,
    /// It is not the agent's own turn, but a call through the proxy, a search, an embedding or a transcription. These
    /// share the lower limit [`FOR_A_MACHINE`].
    pub is_relayed: bool,
    /// What the provider charges on top of the tokens, in millionths of a dollar.
    pub fee: u32,
}

impl Wanted {
    fn worst_case(&self, price: Option<Price>, output_tokens: u32) -> Usage {
        let uncached = Usage { input_tokens: self.prompt.most, output_tokens, ..Usage::default() };
        let written = Usage { cache_write_tokens: self.prompt.most, output_tokens, ..Usage::default() };
        Usage {
            cost: price.map(|price| price.cost(uncached).max(price.cost(written)).saturating_add(self.fee)),
            ..uncached
        }
    }
}

/// A call that has been charged its worst case. If this is dropped, that stands.
pub(super) struct Reservation {
    /// The request must ask for no more.
    pub output_limit: u32,
    models: Models,
    wanted: Wanted,
    row: i64,
    day: String,
    charged: Usage,
    _under_way: UnderWay,
    _places: Vec<OwnedSemaphorePermit>,
}

impl Reservation {
    /// Fills in what the provider did not report. Returns the usage with its cost.
    pub async fn settle(self, reported: Option<Usage>, finished: bool, received_bytes: usize) -> Result<Usage, Error> {
        // Some servers report zeros. No prompt is that short.
        let usage = match reported.filter(|usage| usage.prompt_tokens() > 0) {
            Some(usage) if finished => usage,
            reported => {
                let known = reported.unwrap_or(usual_case(&self.wanted, self.output_limit));
                let output_tokens = known.output_tokens.max(tokens_in(received_bytes));
                Usage { output_tokens, estimated: true, cost: None, ..known }
            }
        };
        let store = self.models.0.store.clone();
        let write = store.write(move |db| {
            let reservation = self;
            let Self { wanted, row, day, charged, .. } = &reservation;
            // A cost that the provider reports has the fee in it.
            let fee = if usage.cost.is_some() { 0 } else { wanted.fee };
            let usage =
                Usage { cost: price::cost_of(db, &wanted.model, usage)?.map(|cost| cost.saturating_add(fee)), ..usage };
            let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, estimated, cost } = usage;
            let sql =
                "UPDATE usage SET input_tokens = ?, output_tokens = ?, cache_read_tokens = ?, cache_write_tokens = ?,
                estimated = ?, cost = ? WHERE id = ?";
            db.run(
                sql,
                params![input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, estimated, cost, row],
            )?;
            budget::charge(db, &wanted.account, day, *charged, -1)?;
            budget::charge(db, &wanted.account, day, usage, 1)?;
            Ok(usage)
        });
        Ok(write.await?)
    }

    /// For a call that the provider did not accept.
    pub async fn release(self) -> Result<(), Error> {
        let store = self.models.0.store.clone();
        let write = store.write(move |db| {
            let reservation = self;
            db.run("DELETE FROM usage WHERE id = ?", [reservation.row])?;
            budget::charge(db, &reservation.wanted.account, &reservation.day, reservation.charged, -1)
        });
        Ok(write.await?)
    }
}

fn usual_case(wanted: &Wanted, output_limit: u32) -> Usage {
    let output_tokens = USUAL_REPLY.min(output_limit);
    Usage { input_tokens: wanted.prompt.usual, output_tokens, estimated: true, ..Usage::default() }
}

/// How many calls hold a part of each budget, by the id of its agent or user.
pub(super) type CallsUnderWay = watch::Sender<HashMap<(String, Unit), u32>>;

/// Counts one call in [`CallsUnderWay`] until it is dropped.
struct UnderWay {
    all: CallsUnderWay,
    budgets: Vec<(String, Unit)>,
}

impl UnderWay {
    fn begin(all: &CallsUnderWay, account: &Account, unit: Unit) -> Self {
        let budgets: Vec<_> = Holder::all(account).map(|holder| (holder.id(account), unit)).collect();
        // Nobody who waits is helped by this, so nobody is woken.
        all.send_if_modified(|all| {
            for budget in &budgets {
                *all.entry(budget.clone()).or_default() += 1;
            }
            false
        });
        Self { all: all.clone(), budgets }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.all.send_modify(|all| {
            for budget in &self.budgets {
                all.entry(budget.clone()).and_modify(|count| *count -= 1);
            }
            all.retain(|_, count| *count > 0);
        });
    }
}

enum Verdict {
    Reserved(Box<Reservation>),
    /// It does not fit beside the calls that are under way, which will mostly give back much of what they hold.
    Wait,
    OverBudget(Shortfall),
    Disabled,
}

impl Models {
    /// The one way to a model. It waits its turn, and fails unless the user is enabled and the worst case fits every
    /// budget. `None` if `cancel` ends the wait.
    pub(super) async fn reserve(
        &self,
        wanted: Wanted,
        cancel: &CancellationToken,
    ) -> Result<Option<Reservation>, Error> {
        let Some(places) = cancel.run_until_cancelled(self.take_places(&wanted)).await else { return Ok(None) };
        let mut calls_ended = self.0.under_way.subscribe();
        loop {
            let (models, wanted) = (self.clone(), wanted.clone());
            match self.0.store.write(move |db| models.try_to_reserve(db, wanted)).await? {
                Verdict::Reserved(reservation) => return Ok(Some(Reservation { _places: places, ..*reservation })),
                Verdict::OverBudget(shortfall) => return Err(Error::OverBudget(shortfall)),
                Verdict::Disabled => {
                    return Err(Error::Provider("no model is called for a user who has been disabled".to_owned()));
                }
                Verdict::Wait => {}
            }
            if cancel.run_until_cancelled(calls_ended.changed()).await.is_none() {
                return Ok(None);
            }
        }
    }

    fn try_to_reserve(self, db: &Connection, wanted: Wanted) -> rusqlite::Result<Verdict> {
        let account = &wanted.account;
        if db.first("SELECT is_disabled FROM users WHERE id = ?", [&account.owner], value)? == Some(true) {
            return Ok(Verdict::Disabled);
        }
        let (price, day) = (price::of(db, &wanted.model)?, budget_day::today(db, &account.owner)?);
        let shortfall_at = |output| budget::shortfall(db, account, &day, wanted.worst_case(price, output));

        let mut output_limit = wanted.output_limit;
        if let Some(Shortfall { gauge, .. }) = shortfall_at(output_limit)? {
            if self.0.under_way.borrow().contains_key(&(gauge.holder.id(account), gauge.unit)) {
                return Ok(Verdict::Wait);
            }
            // With less room than this, a model that thinks may not get to its answer.
            let (mut fits, mut too_high) = (output_limit.min(MODEST_OUTPUT), output_limit);
            if let Some(shortfall) = shortfall_at(fits)? {
                return Ok(Verdict::OverBudget(shortfall));
            }
            while too_high - fits > 1 {
                let middle = fits.midpoint(too_high);
                if shortfall_at(middle)?.is_none() {
                    fits = middle;
                } else {
                    too_high = middle;
                }
            }
            output_limit = fits;
        }

        let (charged, day) = (wanted.worst_case(price, output_limit), budget_day::begin_today(db, &account.owner)?);
        budget::charge(db, account, &day, charged, 1)?;
        let usual = usual_case(&wanted, output_limit);
        let cost = price.map(|price| price.cost(usual));
        let values = params![
            Time::now(),
            account.owner,
            account.agent,
            wanted.model,
            usual.input_tokens,
            usual.output_tokens,
            cost
        ];
        let row =
            db.first("INSERT INTO usage
                (id, at, owner_id, agent_id, model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, estimated, cost)
                VALUES (NULL, ?, ?, ?, ?, ?, ?, 0, 0, 1, ?) RETURNING id", values, value)?;
        Ok(Verdict::Reserved(Box::new(Reservation {
            output_limit,
            _under_way: UnderWay::begin(&self.0.under_way, account, Unit::of(charged).0),
            _places: Vec::new(),
            models: self,
            row: row.unwrap_or_default(),
            day,
            charged,
            wanted,
        })))
    }

    /// Waits until there are few enough calls under way.
    async fn take_places(&self, Wanted { account, is_relayed, .. }: &Wanted) -> Vec<OwnedSemaphorePermit> {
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
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::BudgetChanges;
    use base::ids::{AgentId, UserId};
    use store::Store;
    use vault::Vault;

    async fn models_with_a_user(folder: &tempfile::TempDir, daily_usd: f64, is_disabled: bool) -> (Models, UserId) {
        let (store, owner) = (Store::open(&folder.path().join("db")).unwrap(), UserId::random());
        let id = owner.clone();
        let write = store.write(move |db| {
            let sql = "INSERT INTO users (id, name, role, created_at, is_disabled) VALUES (?1, ?1, 'member', 0, ?2)";
            db.run(sql, params![id, is_disabled])?;
            BudgetChanges { daily_usd: Some(daily_usd), ..BudgetChanges::default() }.store(
                db,
                Holder::User,
                id.as_str(),
            )
        });
        write.await.unwrap();
        (Models::new(store, Vault::open(&folder.path().join("key")).unwrap()), owner)
    }

    fn wanted(owner: &UserId, most: u32) -> Wanted {
        Wanted {
            account: Account { owner: owner.clone(), agent: AgentId::random(), person: None },
            model: "test/gpt-6.1-sol".parse().unwrap(),
            prompt: PromptSize { usual: most / 2, most },
            output_limit: 32_000,
            is_relayed: false,
            fee: 0,
        }
    }

    /// Makes all of the calls at once. Each has a prompt's size, and the part of its limit on output that it uses.
    async fn spend(daily_usd: f64, calls: Vec<(u32, f64)>) -> (i64, Vec<bool>) {
        let folder = tempfile::tempdir().unwrap();
        let (models, owner) = models_with_a_user(&folder, daily_usd, false).await;
        let call = async |(prompt, part): (u32, f64)| {
            let Ok(Some(reservation)) = models.reserve(wanted(&owner, prompt), &CancellationToken::new()).await else {
                return false;
            };
            let output_tokens = (f64::from(reservation.output_limit) * part) as u32;
            let usage = Usage { cache_write_tokens: prompt, output_tokens, ..Usage::default() };
            reservation.settle(Some(usage), true, 0).await.is_ok()
        };
        let were_made = futures_util::future::join_all(calls.into_iter().map(call)).await;
        (models.spending(&owner, Holder::User, owner.as_str()).await.unwrap().gauges[0].spent, were_made)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_load_passes_a_budget(
            daily_usd in 0.0..3.0,
            calls in prop::collection::vec((1..50_000u32, prop_oneof![Just(1.0), 0.0..1.0]), 1..50),
        ) {
            let (spent, _) = tokio::runtime::Runtime::new().unwrap().block_on(spend(daily_usd, calls));
            prop_assert!(spent as f64 <= (daily_usd * 1e6).round());
        }
    }

    #[tokio::test]
    async fn calls_that_fit_only_one_at_a_time_wait_their_turn_and_none_fits_a_budget_of_nothing() {
        assert_eq!(spend(0.2, vec![(1000, 0.01); 12]).await.1, [true; 12]);
        assert_eq!(spend(0.0, vec![(1, 0.0)]).await, (0, vec![false]));
    }

    #[tokio::test]
    async fn nothing_is_spent_for_a_user_who_has_been_disabled() {
        for is_disabled in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let (models, owner) = models_with_a_user(&folder, 5.0, is_disabled).await;
            assert_eq!(models.reserve(wanted(&owner, 10), &CancellationToken::new()).await.is_err(), is_disabled);
        }
    }

    #[test]
    fn the_worst_case_of_a_prompt_allows_a_token_for_each_digit_and_little_for_a_picture() {
        assert_eq!(PromptSize::of(&"1234567890".repeat(100)).most, 1000);
        assert_eq!(PromptSize::of(&"some words".repeat(100)).most, 500);
        let encoded = format!("iVBOR{}", "A".repeat(1 << 20));
        let most =
            |part: Value| PromptSize::of(&serde_json::json!({"messages": [{"content": [part]}]}).to_string()).most;
        let picture = serde_json::json!({"type": "image", "source": {"data": encoded}});
        assert!((4500..4600).contains(&most(picture.clone())));
        assert!(most(serde_json::json!({"type": "text", "text": encoded})) > 1 << 20);
        assert!(most(serde_json::json!({"type": "tool_use", "input": picture})) > 1 << 20);
    }
}
