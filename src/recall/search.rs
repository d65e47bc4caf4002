//! Searching what was said: by an agent, along with its notes, and by a user, across all of their agents.
//!
//! The indexes are `memory`'s, and catch up with the event log before each search.

use std::collections::{HashMap, HashSet};

use agent::access::MAY_USE;
use agent::{Agent, Error};
use base::ids::{AgentId, ConversationId, UserId};
use conversation::event::{Body, Event, Seq};
use conversation::{Conversation, batches, log, wake};
use memory::{Candidate, ConversationIndex, Hit, Reading, Said, Scope};
use rusqlite::Row;
use store::{Sql, value};

use super::Recall;

const MOST_FOUND: u32 = 50;
const MOST_RERANKED: u32 = 12;

const NO_MODEL: &str = "the memory's model is not installed. An admin can run: ingle memory model install";

#[derive(Default)]
pub struct Searched {
    pub hits: Vec<Hit>,
    /// `None` if it went by meaning too.
    pub by_words_because: Option<String>,
}

pub struct Found {
    pub conversation: Conversation,
    /// The event that matched best, unless only the title did.
    pub said: Option<(Seq, Hit)>,
}

/// A conversation, as an index sees it.
struct Source {
    id: ConversationId,
    /// `None` if it comes of a message that has been forgotten.
    title: Option<String>,
    last: Seq,
    is_idle: bool,
}

/// The events of a conversation that are still to be read.
#[derive(Clone, Copy)]
struct Unread {
    after: Seq,
    through: Seq,
}

impl Recall {
    /// Searches its notes, and the turns of its conversations that have ended.
    pub async fn search_memory(&self, agent: &Agent, query: &str, limit: u32) -> Result<Searched, Error> {
        let (meaning, limit) = (self.0.memories.meaning(), limit.clamp(1, 100));
        let vector = async {
            let Some(source) = meaning.source() else { return Ok(Err(NO_MODEL.to_owned())) };
            // A provider is sent the question, and must not get what has been forgotten.
            let question = self.redactor(agent).await?.redact(&query[..query.floor_char_boundary(4096)]).into_owned();
            let vector = meaning.embed_question(&source, &agent.account(), &question).await;
            Ok::<_, Error>(vector.map(|vector| (source, vector)).map_err(|error| error.to_string()))
        };
        if query.trim().is_empty() {
            return Ok(Searched::default());
        }
        let (vector, read) = tokio::join!(vector, self.index_conversations(agent));
        read?;
        let vector = vector?;
        let by_words_because = vector.as_ref().err().cloned();
        let mut found =
            self.memory(agent).search(query, vector.ok(), Scope::Everything, limit.max(MOST_RERANKED)).await?;
        if by_words_because.is_none() && found.len() > 1 {
            let count = found.len().min(MOST_RERANKED as usize);
            let texts = found[..count].iter().map(|one| one.surroundings.clone()).collect();
            if let Some(scores) = meaning.rerank(query, texts).await {
                apply_reranking(&mut found[..count], scores);
            }
        }
        Ok(Searched { hits: found.into_iter().map(|one| one.hit).take(limit as usize).collect(), by_words_because })
    }

    /// Packs the repository, and returns when every index is complete.
    pub async fn tidy(&self, agent: &Agent) -> Result<(), Error> {
        let memory = self.memory(agent);
        memory.pack().await?;
        memory.check_index().await?;
        self.index_conversations(agent).await?;
        Ok(memory.embed_now().await?)
    }

    pub(crate) async fn index_conversations(&self, agent: &Agent) -> Result<(), Error> {
        let memory = self.memory(agent);
        let mut read = memory.conversations_read().await?;
        for source in self.sources(&agent.owner, Some(&agent.id)).await? {
            let mut unread = self.unread_part(&source, &mut read).await?;
            while let Some(reading) = self.next_reading(&source, &mut unread).await? {
                memory.add_conversation(reading).await?;
            }
        }
        // The remaining conversations have been deleted, but a crash or a concurrent search has left them in the index.
        if !read.is_empty() {
            memory.drop_conversations(read.into_keys().collect()).await?;
        }
        Ok(())
    }

    /// Those whose title has the query, and then those in which it was said, the best first.
    pub async fn find_conversations(&self, owner: &UserId, query: &str) -> Result<Vec<Found>, Error> {
        let id = owner.clone();
        let wanted = memory::fold(query.trim());
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let all = self.0.store.read(move |db| log::all_of(db, &id)).await?;
        if all.is_empty() {
            return Ok(Vec::new());
        }
        let mut index = self.0.memories.conversation_index(owner).await;
        let sources = self.sources(owner, None).await?;
        let hits = match self.catch_up_and_search(&mut index, &sources, query).await {
            // The index was damaged, and has been erased.
            Err(Error::Memory(memory::Error::Io(_))) => self.catch_up_and_search(&mut index, &sources, query).await,
            hits => hits,
        };
        let title_matches =
            |source: &&Source| source.title.as_ref().is_some_and(|title| memory::fold(title).contains(&wanted));
        let by_title: HashSet<_> = sources.iter().filter(title_matches).map(|source| &source.id).collect();
        let mut best: HashMap<_, _> =
            hits?.into_iter().filter_map(|hit| Some((hit.conversation.clone()?, hit))).collect();
        let rank = |conversation: Conversation| {
            let hit = best.remove(conversation.id.as_str());
            let score = if by_title.contains(&conversation.id) { f64::MAX } else { hit.as_ref()?.score };
            let said = hit.and_then(|hit| Some((hit.path.rsplit('#').next()?.parse().ok()?, hit)));
            Some((score, Found { conversation, said }))
        };
        let mut found: Vec<_> = all.into_iter().filter_map(rank).collect();
        found.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        Ok(found.into_iter().map(|(_, found)| found).take(MOST_FOUND as usize).collect())
    }

    async fn catch_up_and_search(
        &self,
        index: &mut ConversationIndex,
        sources: &[Source],
        query: &str,
    ) -> Result<Vec<Hit>, Error> {
        let mut read = index.read_so_far().await?;
        for source in sources {
            let mut unread = self.unread_part(source, &mut read).await?;
            while let Some(reading) = self.next_reading(source, &mut unread).await? {
                index.add(reading).await?;
            }
        }
        if !read.is_empty() {
            index.remove(read.into_keys().collect()).await?;
        }
        Ok(index.search(query, MOST_FOUND).await?)
    }

    /// What an index lacks of a conversation. `read` has how far it has got with each, and loses this one.
    async fn unread_part(&self, source: &Source, read: &mut HashMap<String, Seq>) -> Result<Unread, Error> {
        let after = read.remove(source.id.as_str()).unwrap_or(0);
        if source.is_idle {
            return Ok(Unread { after, through: source.last });
        }
        // A turn that is under way would find its own question first.
        let sql = "SELECT seq FROM events WHERE conversation_id = ? AND seq > ? AND body ->> 'kind' = 'turn_end' ORDER BY seq DESC";
        let values = (source.id.clone(), after);
        let last_end = self.0.store.read(move |db| db.first(sql, values, value)).await?;
        Ok(Unread { after, through: last_end.unwrap_or(after) })
    }

    /// The next batch of `unread`, if anything is left of that.
    async fn next_reading(&self, source: &Source, unread: &mut Unread) -> Result<Option<Reading>, Error> {
        let Some(events) = self.next_recallable(&source.id, unread).await? else { return Ok(None) };
        Ok(Some(Reading {
            conversation: source.id.to_string(),
            title: source.title.as_deref().unwrap_or("A conversation").to_owned(),
            through: unread.after,
            said: events.into_iter().filter_map(said).collect(),
        }))
    }

    /// Takes a batch off `unread`, and returns those of its events that have not been forgotten.
    async fn next_recallable(&self, id: &ConversationId, unread: &mut Unread) -> Result<Option<Vec<Event>>, Error> {
        let id = id.clone();
        let Unread { after, through } = *unread;
        if after >= through {
            return Ok(None);
        }
        let read = self.0.store.read(move |db| {
            let count = batches::size(db, &id, after)?.min(through - after);
            Ok((count, log::recallable(db, &id, after, count)?))
        });
        let (count, events) = read.await?;
        unread.after += count;
        Ok(Some(events))
    }

    /// Lists one agent's conversations, or all of the user's if `agent` is `None`.
    async fn sources(&self, owner: &UserId, agent: Option<&AgentId>) -> Result<Vec<Source>, Error> {
        let sql = format!(
            "SELECT id, iif(EXISTS (SELECT 1 FROM forgotten_events WHERE conversation_id = id AND seq = 1),
                NULL, title), last_seq, state = 'idle'
            FROM conversations WHERE agent_id IN (SELECT id FROM agents WHERE {MAY_USE} AND coalesce(id = ?2, 1))"
        );
        let values = (owner.clone(), agent.cloned());
        let parse = |row: &Row| {
            let (id, title, last, is_idle) = row.try_into()?;
            Ok(Source { id, title, last, is_idle })
        };
        Ok(self.0.store.read(move |db| db.all(&sql, values, parse)).await?)
    }

    /// Removes conversations from the indexes. The next search indexes them again, if they still exist.
    pub async fn drop_from_indexes(&self, agent: &Agent, conversations: &[ConversationId]) -> Result<(), Error> {
        let ids: Vec<_> = conversations.iter().map(ToString::to_string).collect();
        self.memory(agent).drop_conversations(ids.clone()).await?;
        for person in &agent.people {
            match self.0.memories.conversation_index(&person.id).await.remove(ids.clone()).await {
                // The index was damaged, and has been erased.
                Err(memory::Error::Io(_)) => {}
                removed => removed?,
            }
        }
        Ok(())
    }
}

/// The reranker is at its best among texts that share words with the question, and worse than the vectors where none does.
fn apply_reranking(best: &mut [Candidate], scores: Vec<f32>) {
    let coverage = best.iter().filter(|one| !one.is_an_echo).map(|one| one.coverage).fold(0.0, f64::max);
    let weight = 0.15 + coverage * coverage;
    let lowest = scores.iter().copied().fold(f32::MAX, f32::min);
    for (one, score) in best.iter_mut().zip(scores).filter(|(one, _)| !one.is_an_echo) {
        one.hit.score += weight * f64::from(score - lowest);
    }
    best.sort_by(|one, other| other.hit.score.total_cmp(&one.hit.score));
}

fn names_of(files: &[conversation::event::SharedFile]) -> String {
    files.iter().map(|file| file.name()).collect::<Vec<_>>().join(", ")
}

fn said(Event { seq, body, .. }: Event) -> Option<Said> {
    let text = match body {
        Body::Message { text, files, .. } if files.is_empty() => text,
        Body::Message { text, files, .. } => format!("{text}\n{}", names_of(&files)),
        Body::Shown { files } => names_of(&files),
        Body::Reply { reply, .. } if !wake::is_nothing(&reply.text()) => reply.text(),
        _ => return None,
    };
    (!text.trim().is_empty()).then_some(Said { seq, text })
}
