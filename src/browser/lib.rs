//! Browsers: profiles, the leases on them, what an agent can do with one, and the user's taking over.
//!
//! Each profile is a machine that runs Chromium, which the host drives with CDP. Nothing that an agent sends reaches
//! Chromium but as an [`Action`], and nothing comes back but through [`secrets::Secrets`]. An agent is known by its
//! machine.

mod actions;
mod cdp;
mod chromium;
mod jar;
mod keys;
mod lease;
mod leasing;
pub mod logins;
mod outline;
mod page;
mod pool;
mod profiles;
mod scene;
mod secrets;
mod takeover;
mod warden;

use std::sync::Arc;
use std::time::Duration;

use base::ids::{Invalid, LeaseId, MachineId, Name};
use gateway::Gateway;
use machine::{GuestError, Machines};
use store::Store;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use vault::Vault;

pub use self::actions::Action;
pub use self::jar::Site;
pub use self::lease::{Driver, Ending, Holder, LONGEST_LEASE, Lease, LeaseInfo, USUAL_LEASE};
pub use self::logins::{Credentials, Field, Login, Origin};
pub use self::pool::Occupancy;
pub use self::profiles::{Profile, ProfileChanges, SiteName};
pub use self::scene::Viewport;
pub use self::takeover::{Focus, Input, Sight};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no browser profile called {0}")]
    NoSuchProfile(String),
    #[error("there is already a browser profile called {0}")]
    ProfileExists(Name),
    #[error("there is no such lease. It may have ended")]
    NoSuchLease,
    #[error("there is no login called {0}")]
    NoSuchLogin(String),
    /// An agent has named one that it does not have, on a page of this origin.
    #[error("there is no login called {name}")]
    LoginWanted { name: Name, origin: Origin },
    /// An agent whose grant is `ask` is about to click or type on this host for the first time in its lease.
    #[error("the user has yet to allow that on {host}")]
    SiteWanted { profile: Name, host: String },
    #[error("{0}")]
    Busy(String),
    #[error("the lease has ended: {0}")]
    Ended(Ending),
    #[error("the user has control of the browser")]
    UserDrives,
    #[error("take control of the browser first")]
    AgentDrives,
    #[error("the page is not answering. Opening an address replaces it")]
    Hung,
    #[error("the page has crashed, perhaps for want of memory. Opening an address replaces it")]
    Crashed,
    #[error(
        "the tab is still waiting for its next page. `tools browser wait` waits on, and `tools browser press Escape` stays on this one"
    )]
    Loading,
    #[error("the page has a dialog open, which must be answered first")]
    Dialog,
    /// Chromium would not do it, which mostly means that the page has changed meanwhile.
    #[error("the browser could not do that: {0}")]
    Declined(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Gateway(#[from] gateway::Error),
    #[error(transparent)]
    Machine(#[from] machine::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl From<gateway::Refused> for Error {
    fn from(refused: gateway::Refused) -> Self {
        Self::Failed(refused.0)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        store::Error::from(error).into()
    }
}

impl From<GuestError> for Error {
    fn from(error: GuestError) -> Self {
        Self::Machine(error.into())
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

fn failed<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Failed(why.into()))
}

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// How many browsers may run at once.
    pub pool: usize,
    /// How long one runs on with no lease.
    pub idle: Duration,
    /// How long a page has to answer.
    pub patience: Duration,
}

/// The user is done with an agent's lease, or can no longer be given it.
#[derive(Clone)]
pub struct Handback {
    pub agent: MachineId,
    pub lease: LeaseId,
    pub has_ended: bool,
}

#[derive(Clone)]
pub struct Browsers(Arc<Shared>);

struct Shared {
    store: Store,
    vault: Vault,
    machines: Machines,
    gateway: Gateway,
    options: Options,
    ledger: watch::Sender<leasing::Ledger>,
    handbacks: broadcast::Sender<Handback>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Browsers {
    /// Leases are kept in memory alone, so a crash leaves none. [`Self::discard_throwaways`] removes the throwaway
    /// profiles that it does leave.
    pub fn new(store: Store, vault: Vault, machines: Machines, gateway: Gateway, options: Options) -> Self {
        let (ledger, handbacks) = (watch::Sender::new(leasing::Ledger::new(options.pool)), broadcast::Sender::new(256));
        let (tasks, closing) = Default::default();
        Self(Arc::new(Shared { store, vault, machines, gateway, options, ledger, handbacks, tasks, closing }))
    }

    pub fn handbacks(&self) -> broadcast::Receiver<Handback> {
        self.0.handbacks.subscribe()
    }

    /// Ends every lease, and saves its profile.
    pub async fn close(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }
}
