//! Sharing an agent with other users, and ending that.

mod suspension;

use agent::{Agent, Error, access, run_to_end};
use approval::Approvals;
use base::amounts::{count, size};
use base::ids::{Invalid, Name, UserId};
use browser::Browsers;
use conversation::{Conversations, log, prompt, reading};
use gateway::Gateway;
use machine::Machines;
use model::{BudgetChanges, Gauge, Holder, Models};
use recall::Recall;
use serde::{Deserialize, Serialize};
use store::{Sql, Store, value};
use utoipa::ToSchema;

pub use self::suspension::{Credential, Kind as CredentialKind};

/// How many titles a preview has.
const MOST_TITLES: u32 = 5;

#[derive(Clone)]
pub struct Sharing {
    pub store: Store,
    pub conversations: Conversations,
    pub approvals: Approvals,
    pub recall: Recall,
    pub browsers: Browsers,
    pub gateway: Gateway,
    pub machines: Machines,
    pub models: Models,
}

/// What someone would see, and what would be suspended, if the agent were shared with them now.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = SharingPreview)]
pub struct Preview {
    pub conversations: u32,
    /// Those of the latest.
    pub titles: Vec<String>,
    /// Its memory has been changed since it was made.
    pub has_notes: bool,
    pub has_instructions: bool,
    /// What its machine's disks take.
    pub disk_bytes: u64,
    pub to_suspend: Vec<Credential>,
}

impl Preview {
    /// Each thing that the others will see, as a phrase. With none, the agent has no history.
    pub fn history(&self) -> Vec<String> {
        let titles: Vec<_> = self.titles.iter().map(|title| format!("“{title}”")).collect();
        let which = if self.conversations > MOST_TITLES { ", such as " } else { ": " };
        let parts = [
            (
                self.conversations > 0,
                format!("{}{which}{}", count(self.conversations as usize, "conversation"), titles.join(", ")),
            ),
            (self.has_notes, "all of its notes, with their history, and what they say of you".to_owned()),
            (self.disk_bytes > 0, format!("every file in its machine ({})", size(self.disk_bytes))),
        ];
        let mut history: Vec<_> = parts.into_iter().filter(|(has_it, _)| *has_it).map(|(_, words)| words).collect();
        if self.has_instructions && !history.is_empty() {
            history.push("its instructions".to_owned());
        }
        history
    }

    pub fn words(&self, person: &str) -> String {
        let mut words = format!("{person} will see {}", self.history().join("; "));
        if !self.to_suspend.is_empty() {
            let names: Vec<_> =
                self.to_suspend.iter().map(|one| format!("the {} {}", one.kind.word(), one.name)).collect();
            words += &format!(". Suspended until confirmed: {}", names.join(", "));
        }
        words
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = AgentPerson)]
pub struct PersonSummary {
    pub name: Name,
    pub owner: bool,
    /// Each is null if there is no such limit.
    pub limit: BudgetChanges,
    /// What their turns have cost while the agent was shared. Empty for others than yourself, unless you are the owner.
    pub gauges: Vec<Gauge>,
}

impl Sharing {
    pub async fn people(&self, agent: &Agent) -> Result<Vec<PersonSummary>, Error> {
        let mut all = Vec::new();
        for person in &agent.people {
            let (name, owner) = (person.name.clone(), person.id == agent.owner);
            let mut summary = PersonSummary { name, owner, limit: BudgetChanges::default(), gauges: Vec::new() };
            if agent.require_owner_or(&[&person.id]).is_ok() {
                let id = Holder::Person.id(&agent.clone().acting_for(Some(&person.id)).account());
                let spending = self.models.spending(&agent.owner, Holder::Person, &id).await?;
                (summary.limit, summary.gauges) = (spending.budget.limits(), spending.gauges);
            }
            all.push(summary);
        }
        Ok(all)
    }

    pub async fn preview(&self, agent: &Agent) -> Result<Preview, Error> {
        agent.require_owner()?;
        let has_notes = self.recall.memory(agent).history(None, 0, 2).await?.len() > 1;
        let (disk_bytes, agent) = (self.machines.disk_bytes(&agent.machine), agent.clone());
        let read = self.store.read(move |db| {
            let latest = log::list(db, &agent.owner, &agent.id, None, 0, MOST_TITLES)?;
            Ok(Preview {
                conversations: db
                    .first("SELECT count(*) FROM conversations WHERE agent_id = ?", [&agent.id], value)?
                    .unwrap_or(0),
                titles: latest.into_iter().map(|conversation| conversation.title).collect(),
                has_notes,
                has_instructions: !agent.instructions.is_empty(),
                disk_bytes,
                to_suspend: suspension::list(db, &agent.machine, None, false)?,
            })
        });
        Ok(read.await?)
    }

    /// An agent that has a history is shared only if that `is_confirmed`. Sharing it with one of its people changes nothing.
    pub async fn share(&self, agent: &Agent, user: &UserId, name: &Name, is_confirmed: bool) -> Result<(), Error> {
        let preview = self.preview(agent).await?;
        if *user == agent.owner {
            return Err(Error::Invalid("this agent is yours already. Name someone else"));
        }
        if agent.person_with(user).is_some() {
            return Ok(());
        }
        let refusal = (!is_confirmed && !preview.history().is_empty()).then(|| preview.words(name.as_str()));
        let (sharing, agent, user) = (self.clone(), agent.clone(), user.clone());
        run_to_end(async move {
            let own = agent.clone();
            let write = sharing.store.try_write(move |db| {
                if !access::share(db, &own, &user)? {
                    return Ok(());
                }
                // This comes second, so that nobody confirms what would then be refused.
                if let Some(words) = refusal {
                    return Err(Error::NeedsConfirmation(words));
                }
                suspension::suspend_all(db, &own.machine)?;
                channel::relay::tell_of_sharing(db, &own.id)?;
                reading::begin_for(db, &own.id, &user)?;
                prompt::renew_all(db, &own.id)?;
                Ok(audit::record_about(db, &own.owner, "share_agent", &user, "an agent")?)
            });
            write.await?;
            sharing.browsers.revoke_all(&agent.machine).await;
            Ok(sharing.gateway.change(&agent.machine, |_, _| Ok(())).await?)
        })
        .await
    }

    /// The owner can take anyone else off, and anyone else can leave. The caller ends that user's open streams.
    pub async fn unshare(&self, agent: &Agent, user: &UserId) -> Result<(), Error> {
        agent.require_owner_or(&[user])?;
        if *user == agent.owner {
            return Err(Error::Invalid("an agent's owner can't leave it"));
        }
        let (sharing, agent, user) = (self.clone(), agent.clone(), user.clone());
        run_to_end(async move {
            // Their turns would otherwise go on as the owner's, and past their own limit.
            let (id, person) = (agent.id.clone(), user.clone());
            for conversation in sharing.store.read(move |db| log::unfinished_for(db, &id, &person)).await? {
                sharing.conversations.stop(&conversation).await;
            }
            let (own, person) = (agent.clone(), user.clone());
            let write = sharing.conversations.write(move |db| {
                access::unshare(db, &own.id, &person)?;
                suspension::remove_person(db, &own.machine, &person)?;
                approval::table::remove_person(db, &own, &person)?;
                schedule::remove_person(db, &own, &person)?;
                channel::relay::remove_person(db, &own.id, &person)?;
                log::remove_person(db, &own.id, &person)?;
                reading::end_for(db, &own.id, &person)?;
                db.withdraw_news_of(Some(&person), &own.id)?;
                prompt::renew_all(db, &own.id)?;
                audit::record_about(db, &own.person, "unshare_agent", &person, "an agent")
            });
            write.await?;
            sharing.gateway.change(&agent.machine, |_, _| Ok(())).await?;
            sharing.recall.erase_index_of(&user).await
        })
        .await
    }

    /// Makes these the person's only limits.
    pub async fn set_limit(&self, agent: &Agent, person: &str, limit: BudgetChanges) -> Result<(), Error> {
        agent.require_owner()?;
        limit.check()?;
        if !agent.is_shared() {
            return Err(Invalid::from("this agent is not shared, so its own budget is the limit").into());
        }
        let account = agent.clone().acting_for(Some(&agent.person_named(person)?.id)).account();
        self.store.write(move |db| limit.store_for_person(db, &account)).await?;
        self.approvals.settle_budgets(&agent.owner).await
    }

    /// What waits for the agent's person to confirm it.
    pub async fn suspended(&self, agent: &Agent) -> Result<Vec<Credential>, Error> {
        let agent = agent.clone();
        Ok(self.store.read(move |db| suspension::list(db, &agent.machine, Some(&agent.person), true)).await?)
    }

    /// Gives the agent one of those back, or takes it away for good.
    pub async fn settle(&self, agent: &Agent, credential: Credential, is_confirmed: bool) -> Result<(), Error> {
        let (sharing, agent) = (self.clone(), agent.clone());
        run_to_end(async move {
            let machine = agent.machine.clone();
            sharing.store.try_write(move |db| suspension::settle(db, &agent, &credential, is_confirmed)).await?;
            Ok(sharing.gateway.change(&machine, |_, _| Ok(())).await?)
        })
        .await
    }
}
