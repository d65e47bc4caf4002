//! What models cost.

use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};

use super::{Error, ModelRef, Models, Usage};
use crate::ids::UserId;
use crate::store::{Json, Sql, value};

/// In US dollars for a million tokens, which is millionths of a dollar for one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::Args, utoipa::ToSchema)]
pub struct Price {
    /// US dollars for a million tokens sent
    #[arg(long, value_name = "USD")]
    pub input: f64,
    /// US dollars for a million tokens received
    #[arg(long, value_name = "USD")]
    pub output: f64,
    /// For a million read from the provider's cache. The default is the price of input
    #[arg(long, value_name = "USD")]
    pub cache_read: Option<f64>,
    /// For a million written to it. The default is the price of input
    #[arg(long, value_name = "USD")]
    pub cache_write: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Priced {
    pub model: ModelRef,
    #[serde(flatten)]
    pub price: Price,
}

impl Price {
    /// Of input, output, and the cache's reads and writes.
    pub fn rates(self) -> [f64; 4] {
        [self.input, self.output, self.cache_read.unwrap_or(self.input), self.cache_write.unwrap_or(self.input)]
    }

    pub(super) fn cost(self, usage: Usage) -> u32 {
        let counts = [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens];
        counts.into_iter().zip(self.rates()).map(|(count, rate)| f64::from(count) * rate).sum::<f64>().round() as u32
    }
}

pub(super) fn of(db: &Connection, model: &ModelRef) -> rusqlite::Result<Option<Price>> {
    let sql = "SELECT price FROM prices JOIN providers ON id = provider_id WHERE name = ? AND model = ?";
    Ok(db.first(sql, [model.provider(), model.model()], value)?.map(|Json(price)| price))
}

impl Models {
    /// With `None`, the model has no price from now on.
    pub async fn set_price(&self, user: &UserId, model: ModelRef, price: Option<Price>) -> Result<(), Error> {
        if price.iter().flat_map(|price| price.rates()).any(|rate| !(0.0..=10_000.0).contains(&rate)) {
            return Err(Error::BadPrice);
        }
        let provider = self.provider(user, model.provider()).await?.id;
        let write = self.0.store.write(move |db| match price {
            Some(price) => {
                db.run("REPLACE INTO prices VALUES (?, ?, ?)", params![provider, model.model(), Json(price)])
            }
            None => db.run("DELETE FROM prices WHERE provider_id = ? AND model = ?", params![provider, model.model()]),
        });
        Ok(write.await.map(drop)?)
    }

    /// Of the providers that the user may use, by model.
    pub async fn prices(&self, user: &UserId) -> Result<Vec<Priced>, Error> {
        let usable = self.providers(user).await?;
        let sql = "SELECT name || '/' || model, price FROM prices JOIN providers ON id = provider_id ORDER BY 1";
        let parse = |row: &Row| Ok(Priced { model: row.get(0)?, price: row.get::<_, Json<_>>(1)?.0 });
        let mut all = self.0.store.read(move |db| db.all(sql, [], parse)).await?;
        all.retain(|one| usable.iter().any(|provider| provider.name.as_str() == one.model.provider()));
        Ok(all)
    }
}
