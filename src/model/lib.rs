//! Models: providers, their wire formats, and usage. It knows nothing of conversations or tools.
//!
//! [`Models::complete`], [`Models::relay`], [`Models::search`], [`Models::transcribe`] and [`Models::embed`] are the only
//! ways to call a model. Each is metered and budgeted.

mod budget;
mod budget_day;
mod client;
mod dialect;
mod embedding;
mod events;
mod exchange;
mod failure;
mod headers;
mod history;
mod kind;
mod listing;
mod pictures;
mod presets;
mod price;
mod prompt;
mod provider;
mod redaction;
mod relay;
mod reservation;
mod search;
mod transcription;
mod usage;
mod window;
mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use base::ids::{Invalid, Name, ProviderId};
use store::Store;
use tokio::sync::Semaphore;
use vault::{Vault, WrongKey};

pub use self::budget::{Budget, BudgetChanges, Gauge, Holder, Period, Shortfall, Spending, Unit};
pub use self::client::pump;
use self::dialect::Dialect;
pub use self::exchange::{Completion, Concessions};
pub use self::headers::ExtraHeaders;
pub use self::kind::Kind;
pub use self::listing::ListedModel;
use self::listing::Listing;
pub use self::presets::{PRESETS, Preset};
pub use self::price::{Price, Priced, SHIPPED_PRICES};
pub use self::prompt::{Call, CallResult, Delta, Image, Message, Part, Preamble, Prompt, Reply, Stop, ToolSpec, Usage};
pub use self::provider::{BaseUrl, ModelRef, NewProvider, Provider, ProviderChanges};
pub use self::relay::{Relayed, Route};
pub use self::search::{Hit, Searched};
pub use self::transcription::LARGEST_RECORDING;
pub use self::usage::{Account, UsageTotals};
pub use self::window::{SMALLEST_WINDOW, USUAL_WINDOW};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no provider called {0} that you may use. Choose another model, or have an admin add it or allow it"
    )]
    NoSuchProvider(String),
    #[error("there is already a provider called {0}")]
    ProviderExists(Name),
    #[error("that does not look like a key: a key is one line, with no spaces or accents")]
    MalformedKey,
    #[error("a stored key is never sent to another server. Enter the key again with the new address")]
    KeyNeeded,
    #[error("stored headers are never sent to another server. Enter them again with the new address, or remove them")]
    HeadersNeeded,
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("a price is a number of US dollars for a million tokens, from 0 to 10,000")]
    BadPrice,
    #[error("the key of {0} must be entered again: {1}")]
    LostKey(Name, WrongKey),
    #[error("the conversation does not fit in the model's context window: {0}")]
    Overflow(String),
    /// The provider takes other requests, and not this history. A shorter one may do.
    #[error("{0}")]
    Refused(String),
    #[error("{0} speaks the {1} format, and not this one")]
    WrongFormat(Name, Kind),
    #[error("{0}")]
    Provider(String),
    /// It may pass, and the tries so far have cost nothing.
    #[error("{0}")]
    Outage(String),
    #[error("speech can't be turned into text yet. An admin can set that up under Account, Providers, Voice")]
    NoTranscriber,
    #[error("{0}")]
    OverBudget(Shortfall),
    #[error(transparent)]
    Store(#[from] store::Error),
}

#[derive(Clone)]
pub struct Models(Arc<Shared>);

struct Shared {
    store: Store,
    vault: Vault,
    /// The dialect of each model that has answered.
    dialects: Mutex<HashMap<ModelRef, Dialect>>,
    windows: Mutex<HashMap<ModelRef, u32>>,
    listings: Mutex<HashMap<ProviderId, Listing>>,
    pictures: pictures::Verdicts,
    /// For calls at once, by the id of an agent or a user.
    places: Mutex<HashMap<String, Weak<Semaphore>>>,
    under_way: reservation::CallsUnderWay,
}

impl Models {
    pub fn new(store: Store, vault: Vault) -> Self {
        Self(Arc::new(Shared {
            store,
            vault,
            dialects: Mutex::default(),
            windows: Mutex::default(),
            listings: Mutex::default(),
            pictures: Default::default(),
            places: Mutex::default(),
            under_way: Default::default(),
        }))
    }
}
