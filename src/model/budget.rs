//! Budgets: what an agent, all of a user's agents together, and each person of a shared agent may spend in a day and a month.
//!
//! A model counts in dollars, or in tokens if it is a local one with no price. Days and months are the user's own.

use base::ids::{Invalid, UserId};
use rusqlite::{Connection, Result, Row, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, value};
use utoipa::ToSchema;

use super::budget_day::today;
use super::{Account, Error, Models, Usage};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Budget {
    pub daily_usd: f64,
    pub monthly_usd: f64,
    /// For models that have no price.
    pub daily_tokens: u64,
    pub monthly_tokens: u64,
}

/// The most that a budget can be set to.
const NO_LIMIT: Budget =
    Budget { daily_usd: 1e6, monthly_usd: 1e6, daily_tokens: 1_000_000_000_000, monthly_tokens: 1_000_000_000_000 };

/// What is left out stays as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::Args, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetChanges {
    /// US dollars a day [at first: 5 for an agent, 20 for a user]
    #[arg(long = "daily-budget", value_name = "USD", value_parser = usd)]
    pub daily_usd: Option<f64>,
    /// US dollars a month [at first: 50 for an agent, 200 for a user]
    #[arg(long = "monthly-budget", value_name = "USD", value_parser = usd)]
    pub monthly_usd: Option<f64>,
    /// Tokens a day, for models with no price [at first: 5 million for an agent, 20 million for a user]
    #[arg(long, value_name = "N")]
    pub daily_tokens: Option<u64>,
    /// Tokens a month, for models with no price [at first: 50 million for an agent, 200 million for a user]
    #[arg(long, value_name = "N")]
    pub monthly_tokens: Option<u64>,
}

fn usd(text: &str) -> std::result::Result<f64, &'static str> {
    text.trim()
        .trim_start_matches('$')
        .parse()
        .ok()
        .filter(|usd: &f64| usd.is_finite())
        .ok_or("it is a number of US dollars, such as 5 or 0.50")
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = BudgetHolder)]
pub enum Holder {
    Agent,
    User,
    /// One person's use of a shared agent.
    Person,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = BudgetPeriod)]
pub enum Period {
    Day,
    Month,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = BudgetUnit)]
pub enum Unit {
    /// Millionths of a US dollar.
    Microdollars,
    Tokens,
}

/// One of a budget's four limits, and how much of it has gone.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Gauge {
    pub holder: Holder,
    pub period: Period,
    pub unit: Unit,
    /// With what calls that are under way have reserved.
    pub spent: i64,
    /// With what has been allowed on top for this period.
    pub limit: i64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Spending {
    #[serde(flatten)]
    pub budget: Budget,
    pub gauges: Vec<Gauge>,
}

/// A call that does not fit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Shortfall {
    #[serde(flatten)]
    pub gauge: Gauge,
    /// The call's worst case, with a modest limit on its output.
    pub wanted: i64,
    /// What a yes allows.
    pub more: i64,
    /// Only an admin can raise a user's budget.
    pub can_raise: bool,
    /// Whose limit it is, if it is that of one of a shared agent's people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
}

impl Holder {
    fn default_budget(self) -> Budget {
        let (daily_usd, daily_tokens) = match self {
            Self::Agent => (5.0, 5_000_000),
            Self::User => (20.0, 20_000_000),
            Self::Person => return NO_LIMIT,
        };
        Budget { daily_usd, monthly_usd: daily_usd * 10.0, daily_tokens, monthly_tokens: daily_tokens * 10 }
    }

    /// Those whose budgets a call counts against.
    pub(super) fn all(account: &Account) -> impl Iterator<Item = Self> {
        [Self::User, Self::Agent].into_iter().chain(account.person.as_ref().map(|_| Self::Person))
    }

    pub fn id(self, account: &Account) -> String {
        match self {
            Self::Agent => account.agent.to_string(),
            Self::User => account.owner.to_string(),
            Self::Person => format!("{}/{}", account.agent, account.person.as_ref().unwrap_or(&account.owner)),
        }
    }
}

impl Period {
    /// What the date of each of its days starts with: `2027-01-31` for a day, and `2027-01` for a month.
    fn key(self, today: &str) -> &str {
        if self == Self::Day { today } else { today.rsplit_once('-').unwrap_or_default().0 }
    }

    pub fn words(self) -> &'static str {
        if self == Self::Day { "today" } else { "this month" }
    }
}

impl Unit {
    pub fn words(self, amount: i64) -> String {
        let amount = amount as f64;
        match self {
            Self::Microdollars if amount > 0.0 && amount < 10_000.0 => format!("${:.4}", amount / 1e6),
            Self::Microdollars => format!("${:.2}", amount / 1e6),
            Self::Tokens if amount >= 1e6 => format!("{} million tokens", (amount / 1e5).round() / 10.0),
            Self::Tokens => format!("{amount} tokens"),
        }
    }

    /// What a call counts in, and how much. Tokens that are read from a cache count a tenth.
    pub(super) fn of(usage: Usage) -> (Self, i64) {
        let tokens = usage.tokens() as i64 - i64::from(usage.cache_read_tokens - usage.cache_read_tokens / 10);
        usage.cost.map_or((Self::Tokens, tokens), |cost| (Self::Microdollars, cost.into()))
    }
}

impl Budget {
    /// Deletes the budget of the agent or user `id`, with its spending and allowances. A person's limits on a shared agent
    /// are stored under `AGENT/USER`, so those go too.
    pub fn remove(db: &Connection, id: &str) -> Result<()> {
        ["budgets", "spending", "allowances"]
            .iter()
            .try_for_each(|table| db.run(&format!("DELETE FROM {table} WHERE instr(holder, ?)"), [id]).map(drop))
    }

    /// For a person's budget: the limits that have been set.
    pub fn limits(self) -> BudgetChanges {
        BudgetChanges {
            daily_usd: Some(self.daily_usd).filter(|usd| *usd < NO_LIMIT.daily_usd),
            monthly_usd: Some(self.monthly_usd).filter(|usd| *usd < NO_LIMIT.monthly_usd),
            daily_tokens: Some(self.daily_tokens).filter(|tokens| *tokens < NO_LIMIT.daily_tokens),
            monthly_tokens: Some(self.monthly_tokens).filter(|tokens| *tokens < NO_LIMIT.monthly_tokens),
        }
    }

    /// Gives one agent the limits of another, with nothing spent.
    pub fn copy(db: &Connection, from: &str, to: &str) -> Result<()> {
        db.run("INSERT INTO budgets (holder, budget) SELECT ?, budget FROM budgets WHERE holder = ?", [to, from])
            .map(drop)
    }

    fn limit(self, period: Period, unit: Unit) -> i64 {
        match (period, unit) {
            (Period::Day, Unit::Microdollars) => (self.daily_usd * 1e6).round() as i64,
            (Period::Month, Unit::Microdollars) => (self.monthly_usd * 1e6).round() as i64,
            (Period::Day, Unit::Tokens) => self.daily_tokens as i64,
            (Period::Month, Unit::Tokens) => self.monthly_tokens as i64,
        }
    }
}

impl BudgetChanges {
    pub fn check(self) -> std::result::Result<(), Invalid> {
        if [self.daily_usd, self.monthly_usd].iter().flatten().any(|usd| !(0.0..=1e6).contains(usd)) {
            return Err(Invalid("a budget is a number of US dollars, from 0 to a million".to_owned()));
        }
        if self.daily_tokens.max(self.monthly_tokens) > Some(1_000_000_000_000) {
            return Err(Invalid("a budget can be at most a million million tokens".to_owned()));
        }
        Ok(())
    }

    pub fn words(self) -> String {
        let limits = [
            self.daily_usd.map(|usd| format!("${usd} a day")),
            self.monthly_usd.map(|usd| format!("${usd} a month")),
            self.daily_tokens.map(|tokens| format!("{tokens} tokens a day")),
            self.monthly_tokens.map(|tokens| format!("{tokens} tokens a month")),
        ];
        limits.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    /// Makes these the only limits of the account's person.
    pub fn store_for_person(self, db: &Connection, account: &Account) -> Result<()> {
        let id = Holder::Person.id(account);
        db.run("DELETE FROM budgets WHERE holder = ?", [&id])?;
        db.run("DELETE FROM allowances WHERE holder = ?", [&id])?;
        self.store(db, Holder::Person, &id)
    }

    /// `id` is the agent's or the user's.
    pub fn store(self, db: &Connection, holder: Holder, id: &str) -> Result<()> {
        if self == Self::default() {
            return Ok(());
        }
        let old = budget(db, holder, id)?;
        let new = Budget {
            daily_usd: self.daily_usd.unwrap_or(old.daily_usd),
            monthly_usd: self.monthly_usd.unwrap_or(old.monthly_usd),
            daily_tokens: self.daily_tokens.unwrap_or(old.daily_tokens),
            monthly_tokens: self.monthly_tokens.unwrap_or(old.monthly_tokens),
        };
        // A limit that is set anew means what it says.
        for (period, unit) in
            LIMITS.into_iter().filter(|(period, unit)| new.limit(*period, *unit) != old.limit(*period, *unit))
        {
            let sql = "DELETE FROM allowances WHERE holder = ? AND unit = ? AND (length(period) = 10) = ?";
            db.run(sql, params![id, Json(unit), period == Period::Day])?;
        }
        db.run("REPLACE INTO budgets (holder, budget) VALUES (?, ?)", params![id, Json(new)]).map(drop)
    }
}

/// In the order in which they are checked. The month comes first, because once it is spent, more for the day would not help.
const LIMITS: [(Period, Unit); 4] = [
    (Period::Month, Unit::Microdollars),
    (Period::Day, Unit::Microdollars),
    (Period::Month, Unit::Tokens),
    (Period::Day, Unit::Tokens),
];

fn budget(db: &Connection, holder: Holder, id: &str) -> Result<Budget> {
    let stored = db.first("SELECT budget FROM budgets WHERE holder = ?", [id], value)?;
    Ok(stored.map_or(holder.default_budget(), |Json(budget)| budget))
}

fn gauge(db: &Connection, holder: Holder, id: &str, today: &str, (period, unit): (Period, Unit)) -> Result<Gauge> {
    let sql = "SELECT coalesce(sum(iif(?3 = 'tokens', tokens, cost)), 0),
        coalesce((SELECT amount FROM allowances WHERE holder = ?1 AND period = ?2 AND unit = ?3), 0)
        FROM spending WHERE holder = ?1 AND day BETWEEN ?2 AND ?2 || '~'";
    let row = db.first(sql, params![id, period.key(today), Json(unit)], |row: &Row| <(i64, i64)>::try_from(row))?;
    let (spent, allowed) = row.unwrap_or_default();
    Ok(Gauge { holder, period, unit, spent, limit: budget(db, holder, id)?.limit(period, unit) + allowed })
}

/// The first limit that a call of this size would pass. A model that is marked free passes none.
pub(super) fn shortfall(db: &Connection, account: &Account, today: &str, estimate: Usage) -> Result<Option<Shortfall>> {
    let (unit, wanted) = Unit::of(estimate);
    for holder in Holder::all(account).filter(|_| wanted > 0) {
        for limit in LIMITS.into_iter().filter(|limit| limit.1 == unit) {
            let gauge = gauge(db, holder, &holder.id(account), today, limit)?;
            if gauge.spent + wanted > gauge.limit {
                let budget = budget(db, holder, &holder.id(account))?;
                let mut a_day = budget.limit(Period::Day, unit);
                if holder == Holder::Person && a_day == NO_LIMIT.limit(Period::Day, unit) {
                    a_day = budget.limit(Period::Month, unit) / 10;
                }
                let is_admin = db.first("SELECT role = 'admin' FROM users WHERE id = ?", [&account.owner], value)?;
                let (more, can_raise) =
                    (a_day.max(gauge.spent + wanted - gauge.limit), holder != Holder::User || is_admin == Some(true));
                let person = account.person.as_ref().filter(|_| holder == Holder::Person);
                let person = db.first("SELECT name FROM users WHERE id = ?", [person], value)?;
                return Ok(Some(Shortfall { gauge, wanted, more, can_raise, person }));
            }
        }
    }
    Ok(None)
}

/// Counts `usage` towards `day`, or with a `sign` of -1, takes it back.
pub(super) fn charge(db: &Connection, account: &Account, day: &str, usage: Usage, sign: i64) -> Result<()> {
    let (unit, amount) = Unit::of(usage);
    let (cost, tokens) = if unit == Unit::Tokens { (0, sign * amount) } else { (sign * amount, 0) };
    let sql = "INSERT INTO spending (holder, day, cost, tokens) VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT DO UPDATE SET cost = cost + ?3, tokens = tokens + ?4";
    for holder in Holder::all(account) {
        db.run(sql, params![holder.id(account), day, cost, tokens])?;
    }
    Ok(())
}

impl Shortfall {
    /// Whether the call would fit now.
    pub fn fits_now(&self, db: &Connection, account: &Account) -> Result<bool> {
        let Gauge { holder, period, unit, .. } = self.gauge;
        let now = gauge(db, holder, &holder.id(account), &today(db, &account.owner)?, (period, unit))?;
        Ok(now.spent + self.wanted <= now.limit)
    }

    /// Allows `more` for the present day or month, unless that is not the user's to do, or no longer needed. Returns
    /// whether it did.
    pub fn grant(&self, db: &Connection, account: &Account) -> Result<bool> {
        if !self.can_raise || self.fits_now(db, account)? {
            return Ok(false);
        }
        let (Gauge { holder, period, unit, .. }, today) = (self.gauge, today(db, &account.owner)?);
        let sql = "INSERT INTO allowances (holder, period, unit, amount)
            VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET amount = amount + ?4";
        db.run(sql, params![holder.id(account), period.key(&today), Json(unit), self.more])?;
        Ok(true)
    }

    /// The request in words that can follow "wants to", as in a question to the user.
    pub fn wish(&self) -> String {
        let Gauge { period, unit, .. } = self.gauge;
        let limit = self.person.as_ref().map_or("its budget".to_owned(), |person| format!("the limit for {person}"));
        format!("go on past {limit}, with {} more {}", unit.words(self.more), period.words())
    }
}

impl std::fmt::Display for Shortfall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Gauge { holder, period, unit, spent, limit } = self.gauge;
        let whose = match holder {
            Holder::Agent => "this agent",
            Holder::User => "all of your agents together",
            Holder::Person => self.person.as_deref().unwrap_or_default(),
        };
        let [spent, limit, wanted] = [spent, limit, self.wanted].map(|amount| unit.words(amount));
        let when = period.words();
        write!(f, "the budget for {whose} is {limit} {when}, with {spent} spent. The next call could cost {wanted}")
    }
}

impl Models {
    /// `id` is the user's own, or that of an agent of theirs.
    pub async fn spending(&self, owner: &UserId, holder: Holder, id: &str) -> std::result::Result<Spending, Error> {
        let (owner, id) = (owner.clone(), id.to_owned());
        let read = self.0.store.read(move |db| {
            let today = today(db, &owner)?;
            let order = [LIMITS[1], LIMITS[0], LIMITS[3], LIMITS[2]];
            let gauges = order.into_iter().map(|limit| gauge(db, holder, &id, &today, limit)).collect::<Result<_>>()?;
            Ok(Spending { budget: budget(db, holder, &id)?, gauges })
        });
        Ok(read.await?)
    }
}
