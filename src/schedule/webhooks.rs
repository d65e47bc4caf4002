//! Webhooks: addresses that anyone who knows them can wake an agent with. Only the digest of each one's secret is kept.

use agent::Agent;
use agent::access::MAY_USE;
use base::ids::{AgentId, ConversationId, Digest, Invalid, Name, UserId, WebhookId, random_text};
use conversation::Conversation;
use conversation::wake::{self, Waker, Woken};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};
use store::{Sql, Time, value};

use super::{Error, MOST_FOR_AN_AGENT, Schedules, checked};

pub const LARGEST_BODY: usize = 256 << 10;

/// The most calls that can be queued with no turn having dealt with them, as when the turn waits for the user.
const LONGEST_QUEUE: u32 = 20;

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Webhook {
    pub id: WebhookId,
    pub agent_id: AgentId,
    pub agent: Name,
    /// What the agent is to do with each call.
    pub text: String,
    /// Null until it is first called.
    pub conversation: Option<ConversationId>,
    pub called_at: Option<Time>,
}

const SELECT: &str =
    "SELECT w.id, agent_id, name, text, conversation_id, called_at FROM webhooks w JOIN agents ON agents.id = agent_id";

fn parse(row: &Row) -> rusqlite::Result<Webhook> {
    let (id, agent_id, agent, text, conversation, called_at) = row.try_into()?;
    Ok(Webhook { id, agent_id, agent, text, conversation, called_at })
}

impl Schedules {
    /// Returns the webhook and its secret, which can't be read again later.
    pub async fn add_webhook(&self, agent: &Agent, text: &str) -> Result<(Webhook, String), Error> {
        let id = WebhookId::random();
        let secret = random_text::<40>();
        let values = (
            id.clone(),
            agent.owner.clone(),
            agent.id.clone(),
            checked(text)?,
            Digest::of(&secret),
            Time::now(),
            MOST_FOR_AN_AGENT,
        );
        let sql = "INSERT INTO webhooks (id, owner_id, agent_id, text, digest, conversation_id, called_at, created_at)
            SELECT ?1, ?2, ?3, ?4, ?5, NULL, NULL, ?6 WHERE (SELECT count(*) FROM webhooks WHERE agent_id = ?3) < ?7";
        if self.0.store.write(move |db| db.run(sql, values)).await? == 0 {
            return Err(Invalid("an agent can have 100 webhooks".to_owned()).into());
        }
        Ok((self.webhook(&agent.owner, id.as_str()).await?, secret))
    }

    pub async fn webhooks(&self, agent: &Agent) -> Result<Vec<Webhook>, Error> {
        let sql = format!("{SELECT} WHERE agent_id = ? ORDER BY w.created_at");
        let values = [agent.id.clone()];
        Ok(self.0.store.read(move |db| db.all(&sql, values, parse)).await?)
    }

    pub async fn webhook(&self, owner: &UserId, id: &str) -> Result<Webhook, Error> {
        let sql = format!("{SELECT} WHERE {MAY_USE} AND w.id = ?2");
        let values = (owner.clone(), id.to_owned());
        self.0.store.read(move |db| db.first(&sql, values, parse)).await?.ok_or(Error::NoSuchWebhook)
    }

    /// Returns the webhook and its new secret. The old one no longer works.
    pub async fn renew_webhook(&self, webhook: Webhook) -> Result<(Webhook, String), Error> {
        let secret = random_text::<40>();
        let values = (Digest::of(&secret), webhook.id.clone());
        self.0.store.write(move |db| db.run("UPDATE webhooks SET digest = ? WHERE id = ?", values)).await?;
        Ok((webhook, secret))
    }

    /// Its address stays as it is.
    pub async fn change_webhook(&self, webhook: Webhook, text: &str) -> Result<Webhook, Error> {
        let text = checked(text)?;
        let values = (text.clone(), webhook.id.clone());
        self.0.store.write(move |db| db.run("UPDATE webhooks SET text = ? WHERE id = ?", values)).await?;
        Ok(Webhook { text, ..webhook })
    }

    pub async fn remove_webhook(&self, webhook: Webhook) -> Result<(), Error> {
        self.0.store.write(move |db| db.run("DELETE FROM webhooks WHERE id = ?", [webhook.id])).await?;
        Ok(())
    }

    /// The webhook that has this secret, if it may be called again so soon.
    pub async fn admit_call(&self, secret: &str) -> Result<Webhook, Error> {
        let sql =
            format!("{SELECT} WHERE digest = ? AND NOT (SELECT is_disabled FROM users WHERE users.id = w.owner_id)");
        let digest = Digest::of(secret);
        let webhook =
            self.0.store.read(move |db| db.first(&sql, [digest], parse)).await?.ok_or(Error::NoSuchWebhook)?;
        if !self.0.calls.iter().all(|limiter| limiter.admit(webhook.id.clone(), Time::now().0)) {
            return Err(Error::TooOften("a webhook can be called 10 times in a minute, and 60 in an hour"));
        }
        Ok(webhook)
    }

    /// Returns when the call is on disk. A second one with the same `key` is taken for the first.
    pub async fn call(
        &self,
        Webhook { id, agent_id, text, .. }: Webhook,
        key: Option<&str>,
        body: String,
    ) -> Result<(), Error> {
        let agent = self.0.agents.get(&agent_id).await?;
        let owner = agent.owner.clone();
        let key = key.map(|key| Digest::of(format!("{id} {key}")));
        let wake = self.0.conversations.try_write(move |db| {
            let Some(conversation) = db.first("SELECT conversation_id FROM webhooks WHERE id = ?", [&id], value)?
            else {
                return Err(Error::NoSuchWebhook);
            };
            let sql = "SELECT conversation_id FROM message_keys WHERE owner_id = ? AND key = ?";
            if db.first(sql, params![owner, key], value::<ConversationId>)?.is_some() {
                return Ok(());
            }
            if let Some(existing) = &conversation
                && wake::backlog(db, existing)? >= LONGEST_QUEUE
            {
                return Err(Error::TooOften("the agent has yet to deal with earlier calls"));
            }
            let data = Some(body).filter(|body| !body.trim().is_empty());
            let Conversation { id: conversation, last_seq: seq, .. } =
                db.start_run(&agent, conversation, Woken::new(Waker::Webhook, text, data))?;
            db.run(
                "UPDATE webhooks SET conversation_id = ?, called_at = ? WHERE id = ?",
                params![conversation, Time::now(), id],
            )?;
            if key.is_some() {
                db.run(
                    "INSERT INTO message_keys (owner_id, key, conversation_id, seq)
                    VALUES (?, ?, ?, ?)",
                    params![owner, key, conversation, seq],
                )?;
            }
            Ok(())
        });
        wake.await
    }
}
