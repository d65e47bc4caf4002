//! Conversations as things that the user keeps: renaming, archiving and deleting them.

use agent::{Error, run_to_end};
use base::ids::{AgentId, ConversationId, UserId, one_line};
use conversation::{Conversation, Conversations, Files, copying, files, reading};
use gateway::{Gateway, rules};
use machine::Machines;
use memory::PendingForget;
use recall::Recall;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use store::{Sql, Store, Time, value};

/// What is null stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversationChanges {
    pub title: Option<String>,
    /// Whatever is said in a conversation brings it back from the archive.
    pub archived: Option<bool>,
}

#[derive(Clone)]
pub struct Archive {
    pub store: Store,
    pub conversations: Conversations,
    pub recall: Recall,
    pub files: Files,
    pub gateway: Gateway,
    pub machines: Machines,
}

impl Archive {
    pub async fn change_conversation(
        &self,
        owner: &UserId,
        conversation: &Conversation,
        changes: ConversationChanges,
    ) -> Result<Conversation, Error> {
        let title = changes.title.map(|title| one_line(&title, 200));
        if title.as_ref().is_some_and(String::is_empty) {
            return Err(Error::Invalid("a title can't be empty"));
        }
        let is_renamed = title.is_some();
        let id = conversation.id.clone();
        let sql = "UPDATE conversations SET title = coalesce(?1, title), is_archived = coalesce(?2, is_archived) WHERE id = ?3";
        let write = self.conversations.write(move |db| {
            db.touch(&id);
            if changes.archived == Some(true) {
                reading::mark_read_by_all(db, &id)?;
            }
            db.run(sql, (title, changes.archived, id))
        });
        write.await?;
        if is_renamed {
            let id = conversation.agent_id.clone();
            let agent =
                self.store.read(move |db| agent::table::get(db, &id)).await?.ok_or(Error::NoSuchConversation)?;
            self.recall.drop_from_indexes(&agent, std::slice::from_ref(&conversation.id)).await?;
        }
        self.conversations.find(owner, conversation.id.as_str()).await
    }

    /// Deletes a conversation with its questions, the copies of its files, and its records in the timeline. The agent's notes stay, and so do the
    /// files in its machine, unless that is disposable.
    pub async fn delete_conversation(&self, user: &UserId, conversation: Conversation) -> Result<(), Error> {
        let (user, id) = (user.clone(), conversation.agent_id.clone());
        let agent = self.store.read(move |db| agent::table::get_for(db, &user, &id)).await?;
        agent.ok_or(Error::NoSuchConversation)?.require_owner()?;
        let archive = self.clone();
        run_to_end(async move {
            archive.conversations.stop(&conversation.id).await;
            archive.remove_conversations(conversation.agent_id, vec![conversation.id], None).await
        })
        .await
    }

    /// Deletes every user's idle conversations whose last event is before `oldest`. A failure for one agent does not hold up
    /// the others. The first failure is returned at the end.
    pub async fn delete_conversations_before(&self, oldest: Time) -> Result<(), Error> {
        let sql = "SELECT DISTINCT agent_id FROM conversations WHERE state = 'idle' AND updated_at < ?";
        let mut outcome = Ok(());
        for agent in self.store.read(move |db| db.all(sql, [oldest], value::<AgentId>)).await? {
            // An agent's conversations are deleted together, so that its memory's history is rewritten once.
            let sql = "SELECT id FROM conversations WHERE agent_id = ? AND state = 'idle' AND updated_at < ?";
            let values = (agent.clone(), oldest);
            let old = self.store.read(move |db| db.all(sql, values, value)).await?;
            if let Err(error) = self.remove_conversations(agent.clone(), old, Some(oldest)).await {
                tracing::warn!(agent = agent.as_str(), "deleting its old conversations failed: {error}");
                outcome = outcome.and(Err(error));
            }
        }
        outcome
    }

    /// With `idle_before`, a conversation that has been resumed since that time is kept.
    async fn remove_conversations(
        &self,
        agent: AgentId,
        ids: Vec<ConversationId>,
        idle_before: Option<Time>,
    ) -> Result<(), Error> {
        let write = self.conversations.write(move |db| {
            let Some(agent) = agent::table::get(db, &agent)? else { return Ok(None) };
            let deleted = match idle_before {
                Some(oldest) => still_idle(db, ids, oldest)?,
                None => ids,
            };
            if deleted.is_empty() {
                return Ok(None);
            }
            let mut digests = Vec::new();
            let mut in_the_timeline = deleted.clone();
            for id in &deleted {
                digests.extend(copying::digests(db, id)?);
                in_the_timeline.extend(copying::originals(db, id)?);
                db.run("DELETE FROM conversations WHERE id = ?", [id])?;
                db.withdraw_news(None, id.as_str())?;
                db.touch(id);
                rules::end_scope(db, &agent.machine, id.as_str())?;
            }
            let unused = files::unused(db, &agent.id, digests)?;
            let pending = PendingForget::of_conversations(db, &agent.id, in_the_timeline)?;
            Ok(Some((agent, unused, pending)))
        });
        let Some((agent, unused, pending)) = write.await? else { return Ok(()) };
        self.gateway.announce(&agent.machine);
        self.machines.work_ended(&agent.machine);
        self.files.remove(&agent.id, unused).await?;
        self.recall.carry_out(&agent, pending).await?;
        if let Err(error) = self.recall.update_machine(&agent).await {
            tracing::warn!(agent = %agent.name, "its machine has a deleted conversation's records until it next runs: {error}");
        }
        Ok(())
    }
}

/// Those of `ids` that are idle, and whose last event is before `oldest`.
fn still_idle(db: &Connection, ids: Vec<ConversationId>, oldest: Time) -> rusqlite::Result<Vec<ConversationId>> {
    let sql = "SELECT id FROM conversations WHERE id = ? AND state = 'idle' AND updated_at < ?";
    let mut idle = Vec::new();
    for id in ids {
        idle.extend(db.first(sql, params![id, oldest], value::<ConversationId>)?);
    }
    Ok(idle)
}
