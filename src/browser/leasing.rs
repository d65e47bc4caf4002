//! The life of a lease, from the queue to the saved profile. One task sees each through, whoever stops waiting for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base::ids::{ConversationId, LeaseId, MachineId, Name, UserId};
use base::sys::lock;
use gateway::Lender;
use machine::Guest;
use machine::image::Recipe;
use store::Time;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::chromium::Chromium;
use super::jar::Jar;
use super::lease::{self, State};
use super::pool::{Pool, Ticket, Turn};
use super::scene::Viewport;
use super::warden::Warden;
use super::{Browsers, Driver, Ending, Error, Handback, Holder, Lease, Profile, Result, USUAL_LEASE, failed};

/// The most that a crash can lose of a profile's cookies.
const SAVE_EVERY: Duration = Duration::from_secs(10);

/// How long someone who has tapped a button waits for a seat.
const USERS_WAIT: Duration = Duration::from_secs(15);

pub(super) struct Ledger {
    pool: Pool<Chromium>,
    leases: Vec<Lease>,
    /// How each agent's last lease ended.
    endings: HashMap<MachineId, Ending>,
}

impl Ledger {
    pub fn new(size: usize) -> Self {
        Self { pool: Pool::new(size), leases: Vec::new(), endings: HashMap::new() }
    }
}

struct Wish {
    owner: UserId,
    machine: MachineId,
    profile: Option<Name>,
    holder: Option<Holder>,
    span: Duration,
    deadline: Instant,
}

enum Place {
    Seat(Option<Chromium>),
    Held(Lease),
}

impl Browsers {
    /// Of a profile that the agent has been granted, or with `None`, of a throwaway. If it has that lease already, it
    /// gets it again. `wait` is for a seat, and for the image to be built.
    pub async fn acquire(
        &self,
        owner: &UserId,
        holder: Holder,
        profile: Option<Profile>,
        span: Duration,
        wait: Duration,
    ) -> Result<Lease> {
        lease::check_span(span)?;
        let is_its_throwaway =
            |lease: &&Lease| lease.0.profile.is_none() && lease.info().conversation == holder.conversation;
        let (machine, profile) = match (profile, self.held_by(&holder.machine).iter().find(is_its_throwaway)) {
            (Some(profile), _) => (profile.machine, Some(profile.name)),
            (None, Some(lease)) => return lease.extend(span).map(|()| lease.clone()),
            (None, None) => (MachineId::random(), None),
        };
        let (owner, holder, deadline) = (owner.clone(), Some(holder), Instant::now() + wait);
        self.grant(Wish { owner, machine, profile, holder, span, deadline }).await
    }

    /// For the user alone. If the profile is leased already, it is that lease, whoever has it.
    pub async fn open_alone(&self, profile: &Profile) -> Result<Lease> {
        let Profile { owner, machine, name, .. } = profile.clone();
        let deadline = Instant::now() + USERS_WAIT;
        self.grant(Wish { owner, machine, profile: Some(name), holder: None, span: USUAL_LEASE, deadline }).await
    }

    pub fn occupancy(&self) -> super::Occupancy {
        self.0.ledger.borrow().pool.occupancy()
    }

    pub fn leases(&self, owner: &UserId) -> Vec<Lease> {
        self.live(|lease| lease.0.owner == *owner)
    }

    pub fn lease(&self, owner: &UserId, id: &str) -> Result<Lease> {
        self.leases(owner).into_iter().find(|lease| lease.is_called(id)).ok_or(Error::NoSuchLease)
    }

    pub fn held_by(&self, agent: &MachineId) -> Vec<Lease> {
        self.live(|lease| lease.is_held_by(agent))
    }

    pub(super) fn live(&self, is_wanted: impl Fn(&Lease) -> bool) -> Vec<Lease> {
        self.0.ledger.borrow().leases.iter().filter(|lease| lease.is_live() && is_wanted(lease)).cloned().collect()
    }

    /// The lease that an agent means: the one that it names, its only one, or the only one of this conversation.
    pub fn meant_by(
        &self,
        agent: &MachineId,
        conversation: Option<&ConversationId>,
        named: Option<&str>,
    ) -> Result<Lease> {
        let mut held = self.held_by(agent);
        match named {
            _ if held.is_empty() => {
                let ledger = self.0.ledger.borrow();
                let ending = ledger.leases.iter().find(|lease| lease.is_held_by(agent));
                let ending = ending
                    .and_then(|lease| lease.0.state.borrow().ending.clone())
                    .or(ledger.endings.get(agent).cloned());
                let why = ending.map(|ending| format!(" Your last one has ended: {ending}.")).unwrap_or_default();
                return failed(format!("you hold no lease.{why} Run `tools browser acquire`"));
            }
            Some(name) => held.retain(|lease| lease.is_called(name)),
            None if held.len() > 1 => held.retain(|lease| lease.info().conversation.as_ref() == conversation),
            None => {}
        }
        match <[_; 1]>::try_from(held) {
            Ok([lease]) => Ok(lease),
            Err(_) if named.is_some() => Err(Error::NoSuchLease),
            Err(_) => failed("you hold several leases. Name one with --lease, as `tools browser list` gives it"),
        }
    }

    /// For an agent that is being deleted.
    pub async fn revoke_all(&self, agent: &MachineId) {
        for lease in self.held_by(agent) {
            lease.end(Ending::Revoked).await;
        }
        self.0.ledger.send_modify(|ledger| drop(ledger.endings.remove(agent)));
    }

    pub(super) async fn until_forgotten(&self, id: &LeaseId) {
        let _ = self.0.ledger.subscribe().wait_for(|ledger| ledger.leases.iter().all(|lease| lease.id() != id)).await;
    }

    async fn grant(&self, wish: Wish) -> Result<Lease> {
        let ((reply, lease), browsers) = (oneshot::channel(), self.clone());
        self.0.tasks.spawn(async move { browsers.see_through(wish, reply).await });
        lease.await.unwrap_or(Err(Error::Ended(Ending::Closing)))
    }

    async fn see_through(&self, wish: Wish, mut reply: oneshot::Sender<Result<Lease>>) {
        let ticket = self.edit(|ledger| ledger.pool.join(&wish.owner, &wish.machine));
        let place = tokio::select! {
            place = self.await_place(&wish, ticket) => place,
            () = reply.closed() => Err(Error::Ended(Ending::Released)),
            () = self.0.closing.cancelled() => Err(Error::Ended(Ending::Closing)),
        };
        self.edit(|ledger| ledger.pool.leave(ticket));
        let warm = match place {
            Ok(Place::Seat(warm)) => warm,
            Ok(Place::Held(lease)) => return drop(reply.send(lease.extend(wish.span).map(|()| lease))),
            Err(error) => return drop(reply.send(Err(error))),
        };
        let begun = self.0.closing.run_until_cancelled(self.begin(&wish, warm)).await;
        let (lease, hold, mut jar) = match begun.unwrap_or(Err(Error::Ended(Ending::Closing))) {
            Ok(begun) => begun,
            Err(error) => {
                self.put_away(&wish.machine, None, wish.profile.is_none()).await;
                return drop(reply.send(Err(error)));
            }
        };
        self.edit(|ledger| ledger.leases.push(lease.clone()));
        // The grant may have been taken away while it waited.
        if !self.may_use(&wish.machine, wish.holder.as_ref()).await {
            let _ = lease.change(|state| state.ending = Some(Ending::Revoked));
        }
        if reply.send(lease.change(|_| {}).map(|()| lease.clone())).is_err() {
            let _ = lease.change(|state| state.ending = Some(Ending::Released));
        }

        let ending = self.outlast(&lease, &mut jar).await;
        let is_sound = self.finish(&lease, &mut jar).await && wish.profile.is_some() && ending != Ending::Closing;
        drop(hold);
        let chromium = lease.0.chromium.clone();
        if !is_sound {
            self.put_away(&wish.machine, Some(&chromium), wish.profile.is_none()).await;
        }
        self.edit(|ledger| {
            ledger.leases.retain(|other| other.id() != lease.id());
            ledger.endings.extend(wish.holder.as_ref().map(|holder| (holder.machine.clone(), ending)));
            if is_sound {
                ledger.pool.shelve(&wish.machine, ticket, chromium.clone());
            }
        });
        if let Some(Holder { machine: agent, .. }) = wish.holder {
            let _ = self.0.handbacks.send(Handback { agent, lease: lease.id().clone(), has_ended: true });
        }
        drop(lease);
        if is_sound {
            self.keep_warm(&wish.machine, ticket, &chromium).await;
        }
    }

    async fn await_place(&self, wish: &Wish, ticket: Ticket) -> Result<Place> {
        let images = self.0.machines.images_of(Recipe::Browser);
        let built = timeout_at(wish.deadline, images.current()).await.map_err(|_| {
            Error::Busy(
                "the browser's image is being built, which takes a few minutes, once. Try again shortly".to_owned(),
            )
        })?;
        built.map_err(machine::Error::from)?;
        let mut changes = self.0.ledger.subscribe();
        loop {
            changes.mark_unchanged();
            let leased = self.live(|lease| lease.0.machine == wish.machine).pop();
            if let Some(lease) = leased
                .clone()
                .filter(|lease| wish.holder.as_ref().is_none_or(|holder| lease.is_held_by(&holder.machine)))
            {
                return Ok(Place::Held(lease));
            }
            let mut turn = Turn::Wait;
            self.0.ledger.send_if_modified(|ledger| {
                turn = ledger.pool.ask(ticket);
                !matches!(turn, Turn::Wait)
            });
            match turn {
                Turn::Take(warm) => return Ok(Place::Seat(warm)),
                Turn::Close(machine, chromium) => {
                    let browsers = self.clone();
                    self.0.tasks.spawn(async move { browsers.put_away(&machine, Some(&chromium), false).await });
                }
                Turn::Wait if timeout_at(wish.deadline, changes.changed()).await.is_ok() => {}
                Turn::Wait => {
                    let why = match leased.map(|lease| lease.info().agent) {
                        Some(Some(agent)) => format!("{agent} is using that profile"),
                        Some(None) => "the user has that profile open".to_owned(),
                        None => "this server's browsers are all in use".to_owned(),
                    };
                    return Err(Error::Busy(format!("{why}. Try again later")));
                }
            }
        }
    }

    async fn begin(&self, wish: &Wish, warm: Option<Chromium>) -> Result<(Lease, Guest, Jar)> {
        let (Wish { owner, machine, profile, holder, span, .. }, shared) = (wish, &self.0);
        if profile.is_none() {
            self.insert_profile(owner, machine, None).await?;
        }
        let lender = match holder {
            Some(holder) => Lender::Agent(holder.machine.clone()),
            None => Lender::User(self.grantees(machine).await?),
        };
        let no_memory = || {
            Error::Busy("the server's memory, or your quota, is taken by other machines. Try again later".to_owned())
        };
        let latest = wish.deadline.max(Instant::now() + 4 * shared.options.patience);
        let hold = timeout_at(latest, shared.machines.start(machine)).await.map_err(|_| no_memory())??;
        let loan = shared.gateway.lend(machine, lender).await?;
        let mut jar = Jar::new(shared.store.clone(), machine.clone());
        let chromium = match warm.filter(Chromium::is_alive) {
            Some(warm) if warm.certificates == loan.certificates => warm,
            unfit => {
                if let Some(unfit) = unfit {
                    unfit.close().await;
                }
                let fresh =
                    Chromium::start(&shared.machines, machine, loan.certificates.clone(), shared.options.patience)
                        .await?;
                tokio::try_join!(jar.restore(&fresh), fresh.open_tab())?;
                fresh
            }
        };
        let driver = if holder.is_some() { Driver::Agent } else { Driver::User };
        let state = watch::Sender::new(State { driver, expires_at: Time::now().after(*span), ending: None });
        let warden = Arc::new(Warden::new(
            loan,
            self.clone(),
            machine.clone(),
            holder.as_ref().map(|holder| holder.machine.clone()),
            state.subscribe(),
        ));
        *lock(&chromium.warden) = Arc::downgrade(&warden);
        let (secrets, allowed_hosts, desk) = Default::default();
        let (browsers, owner, machine, profile, holder) =
            (self.clone(), owner.clone(), machine.clone(), profile.clone(), holder.clone());
        let lease = lease::Shared {
            id: LeaseId::random(),
            browsers,
            owner,
            machine,
            profile,
            holder,
            chromium,
            warden,
            state,
            secrets,
            allowed_hosts,
            desk,
        };
        Ok((Lease(Arc::new(lease)), hold, jar))
    }

    async fn outlast(&self, lease: &Lease, jar: &mut Jar) -> Ending {
        let saving = async {
            loop {
                sleep(SAVE_EVERY).await;
                let _ = jar.save(&lease.0.chromium).await;
            }
        };
        let ending = tokio::select! {
            ending = lease.until(|state| state.ending.clone()) => ending,
            () = lease.expiry() => Ending::Expired,
            why = lease.0.chromium.gone() => Ending::Crashed(why),
            () = self.0.closing.cancelled() => Ending::Closing,
            never = saving => never,
        };
        let _ = lease.change(|state| state.ending = Some(ending.clone()));
        ending
    }

    /// Saves the profile, and says whether its browser is fit for another lease.
    async fn finish(&self, lease: &Lease, jar: &mut Jar) -> bool {
        let chromium = &lease.0.chromium;
        *lock(&chromium.warden) = std::sync::Weak::new();
        lease.0.warden.loan.end();
        if !chromium.is_alive() || lease.0.profile.is_none() {
            return false;
        }
        let closed = chromium.close_tabs().await;
        chromium.resize(Viewport::default());
        let (saved, opened) = tokio::join!(jar.save(chromium), chromium.open_tab());
        let finished = saved.and(chromium.guest.sync().await.map_err(Error::from)).and(closed).and(opened);
        finished
            .inspect_err(
                |error| tracing::warn!(machine = %lease.0.machine, "a browser did not end its lease well: {error}"),
            )
            .is_ok()
    }

    async fn keep_warm(&self, machine: &MachineId, ticket: Ticket, chromium: &Chromium) {
        tokio::select! {
            () = sleep(self.0.options.idle) => {}
            _ = chromium.gone() => {}
            () = self.0.closing.cancelled() => {}
        }
        if let Some(chromium) = self.edit(|ledger| ledger.pool.cool(machine, Some(ticket))) {
            self.put_away(machine, Some(&chromium), false).await;
        }
    }

    /// Stops a browser's machine, and gives up its seat.
    async fn put_away(&self, machine: &MachineId, chromium: Option<&Chromium>, is_throwaway: bool) {
        if is_throwaway {
            let _ = self.discard(machine).await.inspect_err(|error| tracing::error!(%machine, "{error}"));
        } else {
            if let Some(chromium) = chromium {
                chromium.close().await;
            }
            self.0.machines.stop(machine).await;
        }
        self.edit(|ledger| ledger.pool.vacate(machine));
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut outcome = None;
        self.0.ledger.send_modify(|ledger| outcome = Some(edit(ledger)));
        outcome.expect("the edit has been made")
    }
}
