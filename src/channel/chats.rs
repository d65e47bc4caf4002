//! Chats, and which conversations are answered in each.

use agent::Agent;
use base::ids::{AgentId, ApprovalId, ChannelId, ConversationId, PairingId, UserId};
use conversation::event::{Channel as Origin, Sender, Seq};
use conversation::{Log, NewMessage, Purpose, log};
use mail::Outgoing;
use rusqlite::{Connection, Result, Row, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, value};

/// A private chat, a group, a topic in either, or all the mail from one address.
#[derive(Clone)]
pub struct Chat {
    pub id: i64,
    pub address: String,
    pub topic: i64,
    /// `None` for a group.
    pub pairing: Option<PairingId>,
    /// Where its next message goes.
    pub agent: Option<AgentId>,
    pub conversation: Option<ConversationId>,
}

impl Chat {
    pub fn is_group(&self) -> bool {
        self.pairing.is_none()
    }
}

/// A conversation whose answers go to a chat.
pub struct Link {
    pub chat: Chat,
    pub asker: UserId,
    pub sent_seq: Seq,
    pub reply_to: ReplyTo,
}

/// What an answer needs to know of the message that it answers. This is the stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ReplyTo {
    Telegram {
        message: i64,
    },
    /// `reply` has no text yet.
    Mail {
        reply: Box<Outgoing>,
        key_is_in_subject: bool,
    },
}

const COLUMNS: &str = "chats.id, chats.address, topic, pairing_id, chats.agent_id, chats.conversation_id";

fn parse(row: &Row) -> Result<Chat> {
    Ok(Chat {
        id: row.get(0)?,
        address: row.get(1)?,
        topic: row.get(2)?,
        pairing: row.get(3)?,
        agent: row.get(4)?,
        conversation: row.get(5)?,
    })
}

pub fn get(db: &Connection, id: i64) -> Result<Option<Chat>> {
    db.first(&format!("SELECT {COLUMNS} FROM chats WHERE id = ?"), [id], parse)
}

/// Makes it, if there is none yet. A topic begins with the agent of the chat that it is in.
pub fn open(
    db: &Connection,
    channel: &ChannelId,
    address: &str,
    topic: i64,
    pairing: Option<&PairingId>,
) -> Result<Chat> {
    let sql = format!(
        "INSERT INTO chats (channel_id, address, topic, pairing_id, agent_id)
        VALUES (?1, ?2, ?3, ?4, (SELECT agent_id FROM chats WHERE channel_id = ?1 AND address = ?2 AND topic = 0))
        ON CONFLICT DO UPDATE SET topic = topic RETURNING {COLUMNS}"
    );
    db.first(&sql, params![channel, address, topic, pairing], parse)?.ok_or(rusqlite::Error::QueryReturnedNoRows)
}

/// Telegram gives a group another id when it becomes a supergroup. Its messages are then numbered afresh.
pub fn move_group(db: &Connection, channel: &ChannelId, from: &str, to: i64) -> Result<()> {
    let sql = "UPDATE OR REPLACE chats SET address = ? WHERE channel_id = ? AND address = ? RETURNING id";
    for id in db.all(sql, params![to.to_string(), channel, from], value::<i64>)? {
        db.run("DELETE FROM chat_messages WHERE chat_id = ?", [id])?;
    }
    Ok(())
}

/// The chat's next message begins a conversation with `agent`.
pub fn begin_anew(db: &Connection, chat: &Chat, agent: Option<&AgentId>) -> Result<()> {
    db.run("UPDATE chats SET agent_id = ?, conversation_id = NULL WHERE id = ?", params![agent, chat.id])?;
    Ok(())
}

/// The private Telegram chat that the user has paired last.
pub fn private_chat_of(db: &Connection, user: &UserId) -> Result<Option<Chat>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM chats JOIN live_pairings p ON p.id = pairing_id JOIN channels ON channels.id = p.channel_id
        WHERE user_id = ? AND kind = 'telegram' AND topic = 0 ORDER BY chats.id DESC"
    );
    db.first(&sql, [user], parse)
}

pub fn link_of(db: &Connection, conversation: &ConversationId) -> Result<Option<Link>> {
    let sql = format!(
        "SELECT {COLUMNS}, asker_id, sent_seq, reply_to FROM chat_links JOIN chats ON chats.id = chat_id
        WHERE chat_links.conversation_id = ?"
    );
    db.first(&sql, [conversation], |row: &Row| {
        Ok(Link { chat: parse(row)?, asker: row.get(6)?, sent_seq: row.get(7)?, reply_to: row.get::<_, Json<_>>(8)?.0 })
    })
}

pub fn unlink(db: &Connection, conversation: &ConversationId) -> Result<()> {
    db.run("DELETE FROM chat_links WHERE conversation_id = ?", [conversation])?;
    Ok(())
}

pub fn set_sent_seq(db: &Connection, conversation: &ConversationId, seq: Seq) -> Result<()> {
    db.run("UPDATE chat_links SET sent_seq = ? WHERE conversation_id = ?", params![seq, conversation])?;
    Ok(())
}

/// The chat's conversations in which a turn is under way, or waits.
pub fn unfinished(db: &Connection, chat: &Chat) -> Result<Vec<ConversationId>> {
    let sql =
        "SELECT id FROM conversations JOIN chat_links ON conversation_id = id WHERE state != 'idle' AND chat_id = ?";
    db.all(sql, [chat.id], value)
}

/// The conversations in which an agent is working for one of the channel's chats.
///
/// SQLite uses the partial index of unfinished conversations only if the query repeats its `state != 'idle'`.
pub fn working(db: &Connection, channel: &ChannelId) -> Result<Vec<ConversationId>> {
    let sql = "SELECT c.id FROM conversations c JOIN chat_links l ON l.conversation_id = c.id JOIN chats ON chats.id = chat_id
        WHERE state != 'idle' AND state = 'working' AND channel_id = ?";
    db.all(sql, [channel], value)
}

/// Notes what a message in the chat is part of.
pub fn remember(
    db: &Connection,
    chat: &Chat,
    message: &str,
    conversation: Option<&ConversationId>,
    approval: Option<&ApprovalId>,
) -> Result<()> {
    // The chat or the conversation may have been deleted while the message was on its way.
    let sql = "REPLACE INTO chat_messages (chat_id, external_id, conversation_id, approval_id)
        SELECT id, ?2, (SELECT id FROM conversations WHERE id = ?3), ?4 FROM chats WHERE id = ?1";
    db.run(sql, params![chat.id, message, conversation, approval])?;
    Ok(())
}

pub fn conversation_of(db: &Connection, chat: &Chat, message: &str) -> Result<Option<ConversationId>> {
    let sql = "SELECT conversation_id FROM chat_messages WHERE chat_id = ? AND external_id = ?";
    Ok(db.first(sql, params![chat.id, message], value)?.flatten())
}

pub fn has_buttons(db: &Connection, chat: &Chat, message: &str) -> Result<bool> {
    let sql = "SELECT approval_id IS NOT NULL FROM chat_messages WHERE chat_id = ? AND external_id = ?";
    Ok(db.first(sql, params![chat.id, message], value)?.unwrap_or(false))
}

/// The chats that show buttons for a question, each with that message. They are returned only once.
pub fn take_buttons_for(db: &Connection, approval: &ApprovalId) -> Result<Vec<(i64, String)>> {
    let sql = "UPDATE chat_messages SET approval_id = NULL WHERE approval_id = ? RETURNING chat_id, external_id";
    db.all(sql, [approval], |row: &Row| row.try_into())
}

/// A message from a chat, ready to be logged.
pub struct Incoming {
    /// As it works for the message's author.
    pub agent: Agent,
    /// With none, one is begun, and is called `title`.
    pub conversation: Option<ConversationId>,
    pub title: String,
    pub message: NewMessage,
    pub reply_to: ReplyTo,
}

/// Logs the message, and has its answers sent to the chat.
pub fn hand_over(db: &Log, chat: &Chat, incoming: Incoming) -> std::result::Result<ConversationId, agent::Error> {
    let Incoming { agent, conversation, title, message, reply_to } = incoming;
    let id = match conversation {
        Some(id) if log::position(db, &id)?.is_some() => id,
        _ => log::create(db, &agent, &title, Purpose::User)?,
    };
    let origin = if matches!(reply_to, ReplyTo::Mail { .. }) { Origin::Mail } else { Origin::Telegram };
    let stored = db.store_message(Sender::new(agent.person.clone(), origin), &agent.id, message, || Ok(id))?;
    db.run(
        "INSERT INTO chat_links (conversation_id, chat_id, asker_id, sent_seq, reply_to) VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT DO UPDATE SET sent_seq = iif(chat_id = ?2, sent_seq, ?4), chat_id = ?2, asker_id = ?3, reply_to = ?5",
        params![stored.id, chat.id, agent.person, stored.last_seq, Json(reply_to)],
    )?;
    Ok(stored.id)
}
