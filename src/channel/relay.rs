//! What goes from a conversation's log into the outbox. Each function runs in the transaction that logs the event.

use base::ids::{AgentId, ApprovalId, ConversationId, UserId};
use conversation::event::{Body, Channel as Origin, Event, Outcome, Seq, SharedFile};
use conversation::{News, NewsKind, State, log, reading, tasks, wake};
use rusqlite::{Connection, Result, params};
use store::{Sql, value};

use crate::chats::{self, Link, ReplyTo};
use crate::destination::{self, Destination, notified_chat};
use crate::outbox::{self, Envelope, Item};
use crate::telegram::{commands, html};

/// A part of an answer.
enum Piece {
    /// In Markdown.
    Reply(String),
    /// From Ingle, as plain text.
    Notice(String),
    File(SharedFile),
}

fn pieces_of(events: Vec<Event>) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for event in events {
        match event.body {
            Body::Reply { reply, .. } if !reply.text().trim().is_empty() => pieces.push(Piece::Reply(reply.text())),
            Body::Shown { files } => pieces.extend(files.into_iter().map(Piece::File)),
            Body::Notice { text } if text != wake::DECLARED_QUIET => pieces.push(Piece::Notice(text)),
            Body::TurnEnd { error: Some(error), .. } => {
                pieces.push(Piece::Notice(format!("This failed: {}", error.lines().next().unwrap_or_default())));
            }
            Body::TurnEnd { outcome: Outcome::Stopped, .. } => pieces.push(Piece::Notice("Stopped.".to_owned())),
            _ => {}
        }
    }
    pieces
}

/// A Telegram message for each piece, or several for a long one.
fn telegram_items(pieces: Vec<Piece>, id: &ConversationId, mut reply_to: Option<i64>) -> Vec<Item> {
    let mut items = Vec::new();
    for piece in pieces {
        let texts = match piece {
            Piece::Reply(text) => html::markdown(&text, &format!("/conversations/{id}")),
            Piece::Notice(text) => vec![html::remark(&text)],
            Piece::File(file) => {
                items.push(Item::File { file });
                continue;
            }
        };
        items.extend(texts.into_iter().map(|text| Item::Text(outbox::Text { reply_to: reply_to.take(), ..text })));
    }
    items
}

fn items_for(link: &Link, id: &ConversationId, pieces: Vec<Piece>) -> Vec<Item> {
    let (mut mail, key_is_in_subject) = match link.reply_to.clone() {
        ReplyTo::Telegram { message } => return telegram_items(pieces, id, link.chat.is_group().then_some(message)),
        ReplyTo::Mail { .. } if pieces.is_empty() => return Vec::new(),
        ReplyTo::Mail { reply, key_is_in_subject } => (reply, key_is_in_subject),
    };
    let (mut texts, mut files) = (Vec::new(), Vec::new());
    for piece in pieces {
        match piece {
            Piece::Reply(text) | Piece::Notice(text) => texts.push(text.trim().to_owned()),
            Piece::File(file) => files.push(file),
        }
    }
    mail.text = texts.join("\n\n");
    vec![Item::Mail { mail, key_is_in_subject, files }]
}

/// Queues what an event adds to the answer that a chat waits for.
pub fn logged(db: &Connection, id: &ConversationId, seq: Seq, body: &Body) -> Result<()> {
    let is_turn_end = match body {
        Body::Answer { approval, .. } => return remove_buttons(db, approval),
        Body::Message { .. } | Body::Woken(_) | Body::Rewound { .. } => return unlink_if_taken_up(db, id, body),
        Body::Reply { .. } | Body::Shown { .. } | Body::Notice { .. } => false,
        Body::TurnEnd { .. } => true,
        _ => return Ok(()),
    };
    let Some(link) = chats::link_of(db, id)? else { return Ok(()) };
    // A mail has the whole answer. A turn that nobody waits for may turn out to have nothing to say.
    if !is_turn_end && (matches!(link.reply_to, ReplyTo::Mail { .. }) || wake::may_be_quiet(db, id)?) {
        return Ok(());
    }
    chats::set_sent_seq(db, id, seq)?;
    if matches!(body, Body::TurnEnd { quiet: true, .. }) {
        return Ok(());
    }
    // A part of the answer can have failed before the turn has ended, and the app must then show that as unread.
    if is_turn_end && !has_failed_delivery(db, id, link.sent_seq)? {
        reading::mark_read(db, &link.asker, id, seq)?;
    }
    let items = items_for(&link, id, pieces_of(log::live_events(db, id, link.sent_seq, seq)?));
    outbox::add(db, &envelope_of(db, &link, id)?, items)
}

fn has_failed_delivery(db: &Connection, id: &ConversationId, after: Seq) -> Result<bool> {
    let sql = "SELECT 1 FROM events WHERE conversation_id = ? AND seq > ? AND body ->> 'kind' = 'undelivered'";
    Ok(db.first(sql, params![id, after], value::<u8>)?.is_some())
}

fn envelope_of(db: &Connection, link: &Link, id: &ConversationId) -> Result<Envelope> {
    Ok(Envelope {
        agent: log::agent_of(db, id)?,
        conversation: Some(id.clone()),
        ..Envelope::to(link.chat.id, &link.asker)
    })
}

/// A turn that begins elsewhere is answered there. One that a chat has begun is answered in the chat, whoever joins it.
fn unlink_if_taken_up(db: &Connection, id: &ConversationId, body: &Body) -> Result<()> {
    let is_from_elsewhere = match body {
        Body::Woken(woken) => woken.by != wake::Waker::Job,
        _ => body.sender().is_none_or(|sender| !matches!(sender.channel, Origin::Telegram | Origin::Mail)),
    };
    if is_from_elsewhere && matches!(log::position(db, id)?, Some((_, State::Idle))) {
        chats::unlink(db, id)?;
    }
    Ok(())
}

pub(crate) fn remove_buttons(db: &Connection, approval: &ApprovalId) -> Result<()> {
    for (chat, message) in chats::take_buttons_for(db, approval)? {
        if let Some(asked) = approval::table::get(db, approval)? {
            outbox::add(db, &Envelope::to(chat, &asked.person), [Item::Answered { approval: asked.id, message }])?;
        }
    }
    Ok(())
}

/// Sends news to Telegram, if that is where it should go. Returns whether the app should notify of it too.
pub fn hear(db: &Connection, news: &News) -> Result<bool> {
    if news.kind == NewsKind::Undelivered {
        return Ok(true);
    }
    if is_told_in_its_chat(db, news)? {
        return Ok(false);
    }
    let Some(chat) = notified_chat(db, &news.to)? else { return Ok(true) };
    let (conversation, seq) = news.event.clone().unzip();
    let items = match (&news.kind, &news.event) {
        (NewsKind::Question(approval), _) => vec![Item::Question { approval: approval.clone() }],
        (NewsKind::TurnEnded(start), Some((id, end))) => report(db, news, id, *start, *end)?,
        _ => vec![Item::Text(html::headed(news.agent.as_str(), &news.text))],
    };
    let (agent, notified_seq) = (Some(news.agent_id.clone()), Some(seq.unwrap_or(0)));
    outbox::add(db, &Envelope { agent, conversation, notified_seq, ..Envelope::to(chat, &news.to) }, items)?;
    Ok(destination::of(db, &news.to)? == Destination::Both)
}

/// Whether the news reaches its person as part of a chat that they are in the middle of. A question is put there.
fn is_told_in_its_chat(db: &Connection, news: &News) -> Result<bool> {
    let Some((id, _)) = &news.event else { return Ok(false) };
    let id = &tasks::awaiting(db, id)?.map_or(id.clone(), |(parent, _)| parent);
    let Some(link) = chats::link_of(db, id)? else { return Ok(false) };
    let is_theirs = link.asker == news.to;
    match (&news.kind, &link.reply_to) {
        (NewsKind::TurnEnded(_), _) => Ok(is_theirs),
        (NewsKind::Question(approval), reply_to) => {
            let has_buttons = matches!(reply_to, ReplyTo::Telegram { .. }) && (is_theirs || link.chat.is_group());
            let items = if has_buttons {
                vec![Item::Question { approval: approval.clone() }]
            } else {
                let name: Option<String> = db.first("SELECT name FROM users WHERE id = ?", [&news.to], value)?;
                let words = format!("Waiting for {} to answer in the app. {}", name.unwrap_or_default(), news.text);
                items_for(&link, id, vec![Piece::Notice(words)])
            };
            outbox::add(db, &envelope_of(db, &link, id)?, items)?;
            Ok(has_buttons && is_theirs)
        }
        _ => Ok(false),
    }
}

/// A turn's last reply, whole, with the files that it shows, under the agent's name.
fn report(db: &Connection, news: &News, id: &ConversationId, start: Seq, end: Seq) -> Result<Vec<Item>> {
    let sql = "SELECT seq FROM events WHERE conversation_id = ? AND seq BETWEEN ? AND ? AND body ->> 'kind' = 'reply' ORDER BY seq DESC";
    let last_reply = db.first(sql, params![id, start, end], value::<Seq>)?;
    let mut pieces = pieces_of(log::live_events(db, id, last_reply.unwrap_or(end) - 1, end)?);
    let Some(Piece::Reply(text)) = pieces.first_mut() else {
        return Ok(vec![Item::Text(html::headed(news.agent.as_str(), &news.text))]);
    };
    *text = format!("**{}**\n\n{text}", conversation::transcript::escaped(news.agent.as_str()));
    Ok(telegram_items(pieces, id, None))
}

/// Whether the user's notifications go to Telegram.
pub fn reaches(db: &Connection, user: &UserId) -> Result<bool> {
    Ok(notified_chat(db, user)?.is_some())
}

pub fn seen(db: &Connection, user: Option<&UserId>, place: &str, through: Seq) -> Result<()> {
    outbox::withdraw(db, user, place, through)
}

/// Tells each private chat that talks to the agent who can now read it.
pub fn tell_of_sharing(db: &Connection, id: &AgentId) -> Result<()> {
    let Some(agent) = agent::table::get(db, id)? else { return Ok(()) };
    let sql = "SELECT chats.id, user_id FROM chats JOIN live_pairings p ON p.id = pairing_id WHERE agent_id = ? AND topic = 0";
    for (chat, user) in db.all(sql, [id], |row: &rusqlite::Row| <(i64, UserId)>::try_from(row))? {
        let Some(chat) = chats::get(db, chat)? else { continue };
        let envelope = Envelope { agent: Some(id.clone()), ..Envelope::to(chat.id, &user) };
        outbox::add(db, &envelope, [Item::Text(html::remark(&commands::talking_to(&chat, &agent)))])?;
    }
    Ok(())
}

/// For someone who is no longer one of the agent's people.
pub fn remove_person(db: &Connection, agent: &AgentId, user: &UserId) -> Result<()> {
    for sql in [
        "DELETE FROM outbox WHERE agent_id = ?1 AND user_id = ?2",
        "DELETE FROM chat_links WHERE asker_id = ?2 AND conversation_id IN (SELECT id FROM conversations WHERE agent_id = ?1)",
        "DELETE FROM pairings WHERE user_id = ?2 AND channel_id IN (SELECT id FROM channels WHERE agent_id = ?1)",
    ] {
        db.run(sql, params![agent, user])?;
    }
    // Only a shared agent answers in a group.
    if agent::table::get(db, agent)?.is_some_and(|agent| !agent.is_shared()) {
        let is_in_a_group = "chat_id IN (SELECT id FROM chats WHERE pairing_id IS NULL)";
        let is_its_own = "conversation_id IN (SELECT id FROM conversations WHERE agent_id = ?)";
        for table in ["outbox", "chat_links"] {
            db.run(&format!("DELETE FROM {table} WHERE {is_in_a_group} AND {is_its_own}"), [agent])?;
        }
    }
    Ok(())
}
