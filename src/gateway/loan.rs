//! A browser's way out. Its machine may reach nothing by itself, and borrows the policy of whoever is using it.
//!
//! A connection does not show whether it is for a page or for a part of one. So those of a browser raise no question and
//! get no secret: one that the user would have to be asked about is refused, and noted. Whoever drives the browser puts
//! each page to [`Loan::vet`] first, and what it was refused to [`Loan::ask_about_page`] afterwards.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base::ids::MachineId;
use base::sys::lock;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::admit::Attempt;
use super::{Destination, Effect, Error, Gateway, Host, Initiative, Mode, Pattern, Policy, Refused};

const MOST_HELD_BACK: usize = 200;

/// After an answer about some of a page's hosts, how long answers about the others are waited for.
const NEXT_ANSWER: Duration = Duration::from_secs(1);

/// What the connections of one loan share.
#[derive(Default)]
pub struct Browsing {
    /// What the user has allowed "once", which for a browser is until the loan ends.
    allowed: Mutex<Vec<Pattern>>,
    held_back: Mutex<Vec<Destination>>,
    is_user_driving: AtomicBool,
}

impl Browsing {
    pub(super) fn allow(&self, hosts: &Pattern) {
        lock(&self.allowed).push(hosts.clone());
    }

    /// For a destination that no rule names.
    pub(super) fn allows(&self, destination: &Destination, initiative: Initiative) -> bool {
        let is_the_users_own = initiative == Initiative::Page && self.is_user_driving.load(Ordering::SeqCst);
        is_the_users_own || lock(&self.allowed).iter().any(|hosts| hosts.matches(destination))
    }

    pub(super) fn hold_back(&self, destination: &Destination) {
        let mut held_back = lock(&self.held_back);
        let same_place = Pattern::around(destination);
        if held_back.len() < MOST_HELD_BACK && !held_back.iter().any(|other| same_place.matches(other)) {
            held_back.push(destination.clone());
        }
    }
}

pub enum Lender {
    /// An agent's machine, whose log the connections go in.
    Agent(MachineId),
    /// The user, who may reach the public internet, and the LAN services of these machines.
    User(Vec<MachineId>),
}

#[derive(Clone)]
pub(super) struct Borrowed {
    machine: MachineId,
    /// In place of that machine's own.
    policy: Option<Arc<Policy>>,
    browsing: Arc<Browsing>,
    pub ended: CancellationToken,
}

impl Borrowed {
    pub fn attempt(&self, gateway: &Gateway, destination: Destination, initiative: Initiative) -> Attempt {
        let mut attempt = Attempt::new(gateway, &self.machine, destination);
        attempt.initiative = initiative;
        attempt.policy = self.policy.clone();
        attempt.browsing = Some(self.browsing.clone());
        attempt
    }
}

pub struct Loan {
    gateway: Gateway,
    browser: MachineId,
    borrowed: Borrowed,
    /// Those of LAN services, in PEM.
    pub certificates: Vec<String>,
}

impl Gateway {
    pub async fn lend(&self, browser: &MachineId, lender: Lender) -> Result<Loan, Error> {
        let (machine, policy, rules) = match lender {
            Lender::Agent(machine) => (machine.clone(), None, self.policy(&machine).await?.rules),
            Lender::User(machines) => {
                let mut rules = Vec::new();
                for machine in &machines {
                    rules.extend(self.policy(machine).await?.rules);
                }
                rules.retain(|rule| rule.effect == Effect::Allow && rule.names_a_lan_service());
                (browser.clone(), Some(Arc::new(Policy { mode: Mode::Open, rules: rules.clone() })), rules)
            }
        };
        let borrowed = Borrowed { machine, policy, browsing: Arc::default(), ended: CancellationToken::new() };
        lock(&self.0.loans).insert(browser.clone(), borrowed.clone());
        let certificates = rules.into_iter().filter_map(|rule| rule.ca).collect();
        Ok(Loan { gateway: self.clone(), browser: browser.clone(), borrowed, certificates })
    }
}

impl Loan {
    /// Whether a page may be opened there, or else why not. If it is the agent's idea, the user may be asked.
    pub async fn vet(&self, destination: Destination, initiative: Initiative) -> Result<(), Refused> {
        let attempt = self.borrowed.attempt(&self.gateway, destination, initiative);
        let vet = async { attempt.addresses(&attempt.authorize().await?).await };
        vet.await.map(drop).map_err(|refusal| attempt.report(refusal))
    }

    /// What pages have been refused since this was last called, for want of the user's permission.
    pub fn take_held_back(&self) -> Vec<Destination> {
        std::mem::take(&mut lock(&self.borrowed.browsing.held_back))
    }

    /// Those of `hosts` that pages may now connect to.
    pub async fn allowed_among(&self, hosts: &[Destination]) -> Vec<Destination> {
        self.with_verdict(hosts, Some(true)).await
    }

    /// Those of `hosts` that are neither allowed nor denied.
    async fn undecided_among(&self, hosts: &[Destination]) -> Vec<Destination> {
        self.with_verdict(hosts, None).await
    }

    async fn with_verdict(&self, hosts: &[Destination], wanted: Option<bool>) -> Vec<Destination> {
        let mut found = Vec::new();
        for host in hosts {
            let is_allowed = match self.borrowed.attempt(&self.gateway, host.clone(), Initiative::Agent).terms().await {
                Ok(Some(_)) => Some(true),
                Ok(None) => None,
                Err(_) => Some(false),
            };
            if is_allowed == wanted {
                found.push(host.clone());
            }
        }
        found
    }

    /// Asks together about those of `hosts` that are undecided, and waits for an answer until `deadline` at the latest.
    pub async fn ask_about_page(&self, site: &Host, hosts: &[Destination], mut deadline: Instant) {
        let per_machine = self.gateway.per_machine(&self.borrowed.machine);
        let mut changes = per_machine.changes.subscribe();
        let hosts = &self.undecided_among(hosts).await;
        let questions = self.gateway.0.owner.ask_about_page(&self.borrowed.machine, site, hosts).await;
        let Some(first) = questions.first() else { return };
        deadline = deadline.min(Instant::now() + first.patience);
        let mut answered = 0;
        while answered < questions.len() && timeout_at(deadline, changes.changed()).await.is_ok() {
            let decided = hosts.len() - self.undecided_among(hosts).await.len();
            if decided > answered {
                answered = decided;
                deadline = Instant::now() + NEXT_ANSWER;
            }
        }
    }

    /// While the user drives, it is their own browsing, and they are not asked about hosts. When they stop, connections
    /// to hosts that the agent may not reach are cut.
    pub fn set_user_driving(&self, is_driving: bool) {
        self.borrowed.browsing.is_user_driving.store(is_driving, Ordering::SeqCst);
        self.take_held_back();
        self.gateway.announce(&self.borrowed.machine);
    }

    /// Cuts the browser's connections.
    pub fn end(&self) {
        if !self.borrowed.ended.is_cancelled() {
            lock(&self.gateway.0.loans).remove(&self.browser);
            self.borrowed.ended.cancel();
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.end();
    }
}
