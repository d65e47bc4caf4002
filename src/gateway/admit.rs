//! From a destination to a connection: the policy, perhaps the user, the address guard, and the dial, in that order. So a
//! name that is not allowed is never even looked up.

use std::sync::Arc;

use base::ids::MachineId;
use ingle_guest::line::Traffic;
use machine::image::DebianArchives;
use store::Time;
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::guard::{self, Obstacle, Vetted};
use super::host::{Destination, Host, Hosts, Pattern, WEB_PORTS};
use super::loan::Browsing;
use super::log::{Decision, Key};
use super::policy::{Policy, Rule, Verdict};
use super::secrets::{self, Sealed, SecretName};
use super::{Gateway, PerMachine, Wish, rules};

const DEBIAN: [&str; 2] = ["deb.debian.org", "security.debian.org"];

/// Where images get their packages, unless a mirror is set. Machines are allowed to reach the same hosts.
pub fn debian_archives() -> DebianArchives {
    let [main, security] = DEBIAN;
    DebianArchives { main: format!("http://{main}/debian"), security: format!("http://{security}/debian-security") }
}

#[derive(Debug, Clone)]
pub struct Refusal {
    pub decision: Decision,
    /// For the log.
    pub rule: String,
    /// For the agent. It follows "was refused:".
    pub why: String,
}

impl Refusal {
    pub fn blocked(why: impl Into<String>) -> Self {
        let why = why.into();
        Self { decision: Decision::Blocked, rule: why.clone(), why }
    }

    pub fn failed(why: impl ToString) -> Self {
        Self { decision: Decision::Failed, ..Self::blocked(why.to_string()) }
    }

    fn denied(rule: Option<&Rule>) -> Self {
        let why = match rule {
            None => "it is not on this agent's list of allowed hosts".to_owned(),
            Some(Rule { expires_at: Some(_), .. }) => "the user said no".to_owned(),
            Some(rule) => format!("the user's rule is \"{}\"", rule.words()),
        };
        Self { decision: Decision::Denied, rule: rule.map_or("not listed".to_owned(), Rule::words), why }
    }

    fn held_back() -> Self {
        let why = "a page in the browser wanted it, and the user has not allowed it".to_owned();
        Self { decision: Decision::Denied, rule: "held back from a page".to_owned(), why }
    }

    pub fn unanswered() -> Self {
        let why = "the user has been asked, and has not answered yet. You will be told if they allow it, so do not keep trying";
        Self { decision: Decision::Unanswered, rule: "waiting for the user".to_owned(), why: why.to_owned() }
    }
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Private => Self {
                why: format!("{obstacle}, and only an admin can name a LAN service"),
                ..Self::blocked("a private address")
            },
            _ => Self::failed(obstacle),
        }
    }
}

/// Whose idea a request is.
#[derive(Clone, Copy, PartialEq)]
pub enum Initiative {
    Agent,
    /// They have just typed the address, and are not asked about it.
    User,
    /// A page in a browser wants it. It waits for no answer: the user is asked afterwards, about all of the page's hosts.
    Page,
}

/// A machine's wish to reach one destination, from now on.
#[derive(Clone)]
pub struct Attempt {
    pub gateway: Gateway,
    pub machine: MachineId,
    pub destination: Destination,
    pub initiative: Initiative,
    /// In place of the machine's own.
    pub policy: Option<Arc<Policy>>,
    /// Set if it is for a browser. It then gets no secret, and has no business with the package mirror.
    pub browsing: Option<Arc<Browsing>>,
    began: Time,
    per_machine: Arc<PerMachine>,
    /// Has seen no change since `began`.
    changes: watch::Receiver<()>,
}

/// How the policy lets an attempt go.
#[derive(Clone, PartialEq)]
pub struct Terms {
    rule: Option<Rule>,
    is_mirror: bool,
    /// Nothing but its being the mirror allows it.
    is_mirror_alone: bool,
    pub secrets: Vec<Sealed>,
}

impl Terms {
    pub fn ca(&self) -> Option<&str> {
        self.rule.as_ref()?.ca.as_deref()
    }

    fn to(&self) -> Option<std::net::SocketAddr> {
        self.rule.as_ref()?.to
    }
}

impl Attempt {
    pub fn new(gateway: &Gateway, machine: &MachineId, destination: Destination) -> Self {
        let per_machine = gateway.per_machine(machine);
        let changes = per_machine.changes.subscribe();
        let (gateway, machine, initiative) = (gateway.clone(), machine.clone(), Initiative::Agent);
        Self {
            gateway,
            machine,
            destination,
            initiative,
            policy: None,
            browsing: None,
            began: Time::now(),
            per_machine,
            changes,
        }
    }

    /// The same attempt, so that a `once` for a host also does for a redirect within it.
    pub fn redirected(&self, destination: Destination) -> Self {
        Self { destination, ..self.clone() }
    }

    /// Waits for the user, if it comes to that.
    pub async fn authorize(&self) -> Result<Terms, Refusal> {
        let wish = Wish::Connect(self.destination.clone());
        self.until_decided(wish, async || {
            let Some(terms) = self.terms().await? else { return Ok(None) };
            Ok(self.spend(terms.rule.as_ref()).await.then_some(terms))
        })
        .await
    }

    /// Equal requests that wait together share a question. A `once` lets one of them go, and the others are asked about again.
    pub async fn authorize_to_write(&self, secret: &SecretName, request: &str, body: &str) -> Result<(), Refusal> {
        let wish = Wish::Write {
            destination: self.destination.clone(),
            secret: secret.clone(),
            request: request.to_owned(),
            body: body.to_owned(),
        };
        loop {
            let began = Time::now();
            let allowed = self.until_decided(wish.clone(), async || {
                match self.stored().await?.0.on_writing(&self.destination, secret.as_str(), request, body, began) {
                    Verdict::Allow(rule) => Ok(rule.cloned()),
                    Verdict::Deny(rule) => Err(Refusal::denied(rule)),
                    Verdict::Ask => Ok(None),
                }
            });
            let rule = allowed.await?;
            if !rule.once {
                return Ok(());
            }
            let spend = self.gateway.0.store.write(move |db| rules::spend_alone(db, &rule.id));
            if spend.await.map_err(Refusal::failed)? {
                return Ok(());
            }
        }
    }

    async fn until_decided<T, F>(&self, wish: Wish, decide: impl Fn() -> F) -> Result<T, Refusal>
    where
        F: Future<Output = Result<Option<T>, Refusal>>,
    {
        let mut changes = self.per_machine.changes.subscribe();
        if let Some(decided) = decide().await? {
            return Ok(decided);
        }
        let asked = self.gateway.0.owner.ask(&self.machine, wish).await;
        let waiting = asked.ok_or_else(|| Refusal::blocked("too many questions are waiting for the user already"))?;
        let deadline = tokio::time::Instant::now() + waiting.patience;
        loop {
            if let Some(decided) = decide().await? {
                return Ok(decided);
            }
            tokio::time::timeout_at(deadline, changes.changed()).await.map_err(|_| Refusal::unanswered())?.ok();
        }
    }

    /// Uses the rule up, if it is good once. Says whether it was still good. For a browser, it lasts as long as the loan.
    async fn spend(&self, rule: Option<&Rule>) -> bool {
        let Some(rule) = rule.filter(|rule| rule.once) else { return true };
        if let Some(browsing) = &self.browsing {
            browsing.allow(&rule.host);
        }
        let (id, began) = (rule.id.clone(), self.began);
        self.gateway.0.store.write(move |db| rules::spend(db, &id, began)).await.unwrap_or(false)
    }

    async fn stored(&self) -> Result<(Policy, Vec<Sealed>), Refusal> {
        if let Some(policy) = &self.policy {
            return Ok((Policy::clone(policy), Vec::new()));
        }
        let machine = self.machine.clone();
        let read = self.gateway.0.store.read(move |db| Ok((rules::policy(db, &machine)?, secrets::all(db, &machine)?)));
        read.await.map_err(|error| {
            tracing::error!(machine = %self.machine, "its egress policy can't be read, so it is let nowhere: {error}");
            Refusal { decision: Decision::Denied, ..Refusal::blocked("this agent's policy is missing or broken") }
        })
    }

    /// `None` if the user would have to be asked.
    pub(super) async fn terms(&self) -> Result<Option<Terms>, Refusal> {
        let (policy, mut secrets) = self.stored().await?;
        let is_for_a_browser = self.browsing.is_some();
        secrets.retain(|sealed| !is_for_a_browser && sealed.secret.binding.covers(&self.destination));
        let is_mirror =
            !is_for_a_browser && self.gateway.mirrors().iter().any(|mirror| mirror.matches(&self.destination));
        let is_private = matches!(self.destination.host, Host::Address(address) if !guard::is_public(address));
        let (rule, is_mirror_alone) = match policy.on_connecting(&self.destination, self.began) {
            Verdict::Deny(rule @ Some(_)) => return Err(Refusal::denied(rule)),
            Verdict::Allow(rule) => (rule.cloned(), false),
            _ if is_mirror => (None, true),
            // No answer could allow it, so nobody is asked.
            _ if is_private => return Err(Obstacle::Private.into()),
            Verdict::Deny(None) => return Err(Refusal::denied(None)),
            Verdict::Ask if self.is_allowed_for_the_browser() => (None, false),
            Verdict::Ask => match self.initiative {
                Initiative::User => (None, false),
                Initiative::Page => return Err(Refusal::held_back()),
                Initiative::Agent => return Ok(None),
            },
        };
        Ok(Some(Terms { rule, is_mirror, is_mirror_alone, secrets }))
    }

    fn is_allowed_for_the_browser(&self) -> bool {
        self.browsing.as_ref().is_some_and(|browsing| browsing.allows(&self.destination, self.initiative))
    }

    pub async fn addresses(&self, terms: &Terms) -> Result<Vec<Vetted>, Refusal> {
        if let Some(address) = terms.to() {
            return Ok(vec![Vetted::named_by_an_admin(address)]);
        }
        let _turn = self.per_machine.lookups.acquire().await;
        Ok(guard::vet(&*self.gateway.0.network, &self.destination, terms.is_mirror).await?)
    }

    pub async fn dial(&self, terms: Terms) -> Result<(Pass, TcpStream), Refusal> {
        let (stream, address) = guard::dial(&*self.gateway.0.network, &self.addresses(&terms).await?).await?;
        let rule = match &terms.rule {
            Some(rule) => rule.words(),
            None if terms.is_mirror => "the package mirror".to_owned(),
            None if self.initiative == Initiative::User => "at your request".to_owned(),
            None if self.initiative == Initiative::Page => "for a page in the browser".to_owned(),
            None => "open".to_owned(),
        };
        let key = Key::new(&self.machine, &self.destination, Decision::Allowed, rule);
        self.gateway.tally(&key, |tally| tally.connections += 1);
        Ok((Pass { attempt: self.clone(), terms, address, key, traffic: Traffic::default() }, stream))
    }

    /// Puts a refusal on record and tells the owner of it.
    pub fn report(&self, Refusal { decision, rule, why }: Refusal) -> Refused {
        self.gateway.tally(&Key::new(&self.machine, &self.destination, decision, rule), |tally| tally.connections += 1);
        let outcome = if decision == Decision::Failed { "failed" } else { "was refused" };
        let words = format!("The connection to {} {outcome}: {why}.", self.destination);
        match &self.browsing {
            Some(browsing) if decision == Decision::Denied && self.initiative == Initiative::Page => {
                browsing.hold_back(&self.destination);
            }
            // A browser reports for itself, and the owner knows which of its own questions are open.
            None if decision != Decision::Unanswered => self.gateway.0.refusals.refused(&self.machine, &words),
            _ => {}
        }
        Refused(words)
    }
}

/// A connection was refused, or failed. It reads as a whole sentence.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

/// An attempt that has been let through. Its bytes are logged when it is dropped.
pub struct Pass {
    pub attempt: Attempt,
    pub terms: Terms,
    pub address: Vetted,
    key: Key,
    /// As the machine sees it: what it has sent is `read`.
    pub traffic: Traffic,
}

impl Pass {
    /// Resolves when a change of rules or secrets means that the connection must end.
    pub async fn revoked(&self) {
        let mut changes = self.attempt.changes.clone();
        let holds = |now: Terms| {
            let route = |terms: &Terms| (terms.to(), terms.ca().map(str::to_owned), terms.is_mirror_alone);
            route(&now) == route(&self.terms) && now.secrets == self.terms.secrets
        };
        while changes.changed().await.is_ok() && self.attempt.terms().await.ok().flatten().is_some_and(holds) {}
    }

    /// The path under which it may download, if that is all that it may do.
    pub fn only_downloads(&self) -> Option<&str> {
        let by_rule = self.terms.to().is_some() || self.address.is_public && !self.terms.is_mirror_alone;
        let path = self.attempt.gateway.0.options.mirror.as_ref().map_or("/", |url| url.path());
        (!by_rule).then_some(path)
    }

    pub fn permits(&self, method: &hyper::Method, path: &str) -> Result<(), &'static str> {
        let Some(under) = self.only_downloads() else { return Ok(()) };
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let is_inside = path.starts_with(under) && !path.split(['/', '\\']).any(|part| part == "..");
        if is_inside && ["GET", "HEAD"].contains(&method.as_str()) {
            Ok(())
        } else {
            Err("the package mirror is only for downloads")
        }
    }

    /// Whether it is a service that an admin has named, where plain HTTP does not cross the internet.
    pub fn is_on_the_lan(&self) -> bool {
        self.terms.to().is_some() && !self.address.is_public
    }

    pub async fn dial_again(&self) -> Result<TcpStream, Refusal> {
        Ok(guard::dial(&*self.attempt.gateway.0.network, &[self.address]).await?.0)
    }

    pub fn note_secret(&self, name: &SecretName) {
        self.attempt.gateway.tally(&self.key, |tally| tally.secrets.extend([name.to_string()]));
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let Traffic { read: sent, written: received } = self.traffic;
        self.attempt
            .gateway
            .tally(&self.key, |tally| (tally.sent, tally.received) = (tally.sent + sent, tally.received + received));
    }
}

impl Gateway {
    /// For a destination that a grant allows, and that the host reaches for the machine. Only a rule that denies it
    /// refuses it.
    pub async fn check_granted(&self, machine: &MachineId, destination: &Destination) -> Result<(), Refused> {
        let attempt = Attempt::new(self, machine, destination.clone());
        let (policy, _) = attempt.stored().await.map_err(|refusal| attempt.report(refusal))?;
        match policy.on_connecting(destination, attempt.began) {
            Verdict::Deny(rule @ Some(_)) => Err(attempt.report(Refusal::denied(rule))),
            _ => Ok(()),
        }
    }

    /// Puts such a connection in the machine's log.
    pub fn log_granted(&self, machine: &MachineId, destination: &Destination, rule: String) {
        self.tally(&Key::new(machine, destination, Decision::Allowed, rule), |tally| tally.connections += 1);
    }

    /// Allowed unless a rule denies them, and even if they are on the LAN.
    pub fn mirrors(&self) -> Vec<Pattern> {
        match self.0.options.mirror.as_ref().and_then(Destination::of_url) {
            Some(Destination { host, port }) => vec![Pattern { hosts: Hosts::One(host), ports: vec![port] }],
            None => DEBIAN
                .map(|name| Pattern { hosts: Hosts::One(Host::Name(name.to_owned())), ports: WEB_PORTS.into() })
                .into(),
        }
    }
}
