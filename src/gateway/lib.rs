//! The gateway: a machine's one way out. It decides what may be reached, carries the bytes, adds credentials on the
//! way, and keeps the log.
//!
//! It knows a machine by its [`MachineId`] alone. What it needs of the machine's owner, it asks with an [`OwnerRequest`].

mod admit;
mod belongings;
mod binding;
mod body_preview;
mod courier;
mod credentials;
mod dialer;
mod fetch;
pub mod guard;
mod host;
mod http;
mod inference;
mod inject;
pub mod lent;
mod level;
mod loan;
pub mod log;
mod outlet;
mod owner;
mod policy;
pub mod rules;
mod screen;
mod search;
pub mod secrets;
mod setup;
pub mod sniff;
mod tls;
mod tunnel;
mod websocket;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use base::ids::{Invalid, MachineId};
use base::sys::{lock, spawn};
use machine::Machines;
use model::Models;
use rusqlite::Connection;
use store::Store;
use tokio::sync::{OnceCell, Semaphore, watch};
use vault::Vault;

pub use self::admit::{Initiative, Refused, debian_archives};
pub use self::belongings::{Belongings, Choices};
pub use self::binding::Binding;
pub use self::dialer::{Credential, Dialer, Dialled, Reach, Reply, ServiceError, Socket};
pub use self::fetch::{FetchError, Fetched};
use self::guard::Network;
pub use self::host::{Destination, Host, Hosts, Pattern, WEB_PORTS};
pub use self::http::REFUSAL_HEADER;
pub use self::inference::is_too_intricate;
pub use self::level::Level;
pub use self::loan::{Lender, Loan};
pub use self::log::{Decision, Entry};
pub use self::outlet::Outlet;
use self::owner::Owner;
pub use self::owner::{Grant, OwnerRequest, OwnerRequests, RefusalListener, TokenRequest, Waiting, Wish};
pub use self::policy::{Effect, Mode, Policy, Rule, Verdict, with_body, without_query};
pub use self::search::{Engine, SearchService};
pub use self::secrets::{Secret, SecretName};
pub use self::tls::certificates_alone;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such rule")]
    NoSuchRule,
    #[error("there is no secret called {0}")]
    NoSuchSecret(String),
    #[error("web search is not set up. An admin can do that, with `ingle search set` or on the Providers page")]
    NoSearchService,
    #[error("the search service failed: {0}")]
    Search(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("the gateway's certificate can't be made: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

#[derive(Debug, Clone)]
pub struct Options {
    /// How long a connection waits for the user.
    pub approval_wait: Duration,
    pub log_retention: Duration,
    /// Where the image's packages come from, if not from Debian's own servers.
    pub mirror: Option<url::Url>,
    /// Push services that an admin has named. They alone may be private, or plain HTTP.
    pub push_hosts: Vec<Pattern>,
}

#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    store: Store,
    vault: Vault,
    models: Models,
    machines: Machines,
    network: Arc<dyn Network>,
    options: Options,
    owner: Owner,
    refusals: Arc<dyn RefusalListener>,
    authority: OnceCell<tls::Authority>,
    by_machine: Mutex<HashMap<MachineId, Weak<PerMachine>>>,
    pending: Mutex<log::Pending>,
    loans: Mutex<HashMap<MachineId, loan::Borrowed>>,
}

/// What one machine's open connections share. It goes with the last of them.
struct PerMachine {
    changes: watch::Sender<()>,
    lookups: Semaphore,
    inferences: Arc<Semaphore>,
}

pub struct Changes {
    receiver: watch::Receiver<()>,
    _per_machine: Arc<PerMachine>,
}

impl Changes {
    pub async fn next(&mut self) {
        // The sender is in `_per_machine`, so it outlives the receiver.
        let _ = self.receiver.changed().await;
    }
}

impl Gateway {
    pub fn new(
        store: Store,
        vault: Vault,
        models: Models,
        machines: Machines,
        network: Arc<dyn Network>,
        refusals: Arc<dyn RefusalListener>,
        options: Options,
    ) -> (Self, OwnerRequests) {
        let (owner, requests) = Owner::new();
        let shared = Shared {
            store,
            vault,
            models,
            machines,
            network,
            options,
            owner,
            refusals,
            authority: OnceCell::new(),
            by_machine: Mutex::default(),
            pending: Mutex::default(),
            loans: Mutex::default(),
        };
        (Self(Arc::new(shared)), requests)
    }

    pub fn approval_wait(&self) -> Duration {
        self.0.options.approval_wait
    }

    /// Has a machine's open and waiting connections look at its rules and secrets again.
    pub fn announce(&self, machine: &MachineId) {
        self.per_machine(machine).changes.send_replace(());
    }

    /// Changes whenever the machine's rules, secrets or grants may have.
    pub fn changes(&self, machine: &MachineId) -> Changes {
        let per_machine = self.per_machine(machine);
        Changes { receiver: per_machine.changes.subscribe(), _per_machine: per_machine }
    }

    fn per_machine(&self, machine: &MachineId) -> Arc<PerMachine> {
        const LOOKUPS_AT_ONCE: usize = 16;
        const INFERENCES_AT_ONCE: usize = 8;
        let mut by_machine = lock(&self.0.by_machine);
        by_machine.get(machine).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (lookups, inferences) = (Semaphore::new(LOOKUPS_AT_ONCE), Semaphore::new(INFERENCES_AT_ONCE).into());
            let per_machine = Arc::new(PerMachine { changes: watch::Sender::new(()), lookups, inferences });
            by_machine.retain(|_, per_machine| per_machine.strong_count() > 0);
            by_machine.insert(machine.clone(), Arc::downgrade(&per_machine));
            per_machine
        })
    }

    /// Makes a change of the user's, and sees that all whom it concerns hear of it, even if the caller stops waiting.
    pub async fn change<T: Send + 'static>(
        &self,
        machine: &MachineId,
        write: impl FnOnce(&Connection, &MachineId) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (gateway, machine) = (self.clone(), machine.clone());
        let task = spawn(async move {
            let id = machine.clone();
            let outcome = gateway.0.store.write(move |db| write(db, &id)).await?;
            gateway.0.machines.refresh(&machine);
            // The owner first, while it can still see which questions something is waiting on.
            gateway.0.owner.rules_changed(&machine).await;
            gateway.announce(&machine);
            Ok(outcome)
        });
        task.await.map_err(|_| store::Error::Gone)?
    }
}
