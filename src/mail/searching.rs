//! Searches, threads and new mail.
//!
//! A server without an index reads every mail that it is asked about. So a search asks about the newest first, in ever
//! larger parts, and stops when it has enough or its time is up.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use async_imap::imap_proto::{MailboxDatum, Response};
use base::sys::blocking;
use gateway::ServiceError;
use jiff::ToSpan;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::imap::Command;
use crate::mailbox::{Access, Opened};
use crate::query::Term;
use crate::{Folder, MailId, Mailbox, Message, Query, Role, Summary, quotes};

const SEARCH_TIME: Duration = Duration::from_secs(60);
const THREAD_TIME: Duration = Duration::from_secs(5);
const FIRST_PART: u32 = 500;
const LARGEST_PART: u32 = 16_000;
const MOST_IN_A_THREAD: usize = 20;

/// The most that is fetched of a thread's other mails, with their attachments.
const LARGEST_THREAD: u64 = 50_000_000;

/// The most new mails that one look at the inbox reports.
const MOST_NEW: usize = 50;

pub struct Found {
    /// The newest first.
    pub mails: Vec<Summary>,
    /// More match than were asked for.
    pub has_more: bool,
    /// The folders that there was no time to search to their end.
    pub unfinished: Vec<String>,
}

pub struct Thread {
    /// The oldest first. Each is without what it quotes of those before it.
    pub messages: Vec<Message>,
    /// It may have further mails, which were not fetched.
    pub is_cut: bool,
}

/// The other mails of a thread.
struct Relatives {
    mails: Vec<Summary>,
    is_cut: bool,
}

/// How far the inbox has been looked at. This is the stored format.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct InboxPosition {
    validity: u32,
    next_uid: u32,
}

impl Mailbox {
    pub async fn search(&mut self, query: &Query, limit: usize) -> Result<Found, ServiceError> {
        let folders = match (&query.folder, self.folders.with_role(Role::All)) {
            (Some(name), _) => vec![self.folders.require(name)?.clone()],
            _ if !query.has_words() => vec![self.folders.require("INBOX")?.clone()],
            (None, Some(all)) => vec![all.clone()],
            (None, None) => self.folders_where(|role| !matches!(role, Some(Role::Bin | Role::Junk))),
        };
        self.search_in(&folders, query, limit, Instant::now() + SEARCH_TIME).await
    }

    pub async fn thread(&mut self, id: &MailId) -> Result<Thread, ServiceError> {
        let own = self.message(id).await?;
        let folders = match self.folders.with_role(Role::All) {
            Some(all) => vec![all.clone()],
            None => {
                let mut folders =
                    self.folders_where(|role| matches!(role, Some(Role::Inbox | Role::Sent | Role::Archive)));
                folders.retain(|folder| folder.name != own.summary.folder);
                folders.extend(self.folders.find(&own.summary.folder).cloned());
                folders
            }
        };
        let Relatives { mails, mut is_cut } = self.relatives(&own.summary, &folders).await?;
        let mut room = LARGEST_THREAD;
        let mut messages = vec![own];
        for summary in mails {
            if summary.size > room {
                is_cut = true;
                continue;
            }
            room -= summary.size;
            messages.push(self.message(&summary.id).await?);
        }
        messages.sort_by_key(|Message { summary, .. }| (summary.date, summary.references.len(), summary.id.uid));
        let thread = blocking(move || {
            quotes::remove_history(messages.iter_mut().map(|message| &mut message.text));
            Ok(Thread { messages, is_cut })
        });
        thread.await.map_err(|_| ServiceError::Refused("that thread could not be read".to_owned()))
    }

    /// Gmail and Outlook find nothing in `References`, so each mail that is found is asked about in turn.
    async fn relatives(&mut self, mail: &Summary, folders: &[Folder]) -> Result<Relatives, ServiceError> {
        // A date lets the server pass over most mails without opening them.
        let lead = if mail.references.is_empty() { 2.days() } else { 365.days() };
        let since = TimeZone::UTC.to_datetime(mail.date.0).date().saturating_sub(lead);
        let deadline = Instant::now() + THREAD_TIME;
        let mut known = HashSet::from([mail.message_id.clone()]);
        let mut asked = HashSet::new();
        let mut relatives = Relatives { mails: Vec::new(), is_cut: false };
        while !relatives.is_cut {
            let links = [mail].into_iter().chain(&relatives.mails).flat_map(links_of);
            let ids: Vec<_> = links.filter(|id| asked.insert(id.clone())).collect();
            if ids.is_empty() {
                break;
            }
            let query = Query { folder: None, terms: vec![Term::Since(since), Term::Related(ids)] };
            let found = self.search_in(folders, &query, MOST_IN_A_THREAD, deadline).await?;
            let is_new = |other: &Summary| !other.is_draft && known.insert(other.message_id.clone());
            relatives.mails.extend(found.mails.into_iter().filter(is_new));
            relatives.is_cut =
                found.has_more || !found.unfinished.is_empty() || relatives.mails.len() >= MOST_IN_A_THREAD;
        }
        Ok(relatives)
    }

    /// The mails that match and have come since `last`, the oldest first. With no `last`, there are none.
    pub async fn new_mail(
        &mut self,
        query: &Query,
        last: Option<InboxPosition>,
    ) -> Result<(Vec<Summary>, InboxPosition), ServiceError> {
        let folder = self.folders.require(query.folder.as_deref().unwrap_or("INBOX"))?.clone();
        let opened = self.open_folder(&folder, Access::Read).await?;
        let next_uid = match opened.next_uid {
            Some(uid) => uid,
            None if opened.count == 0 => 1,
            None => self.uids(Command::new("UID SEARCH *")).await?.pop().map_or(1, |uid| uid.saturating_add(1)),
        };
        let mut position = InboxPosition { validity: opened.validity, next_uid };
        let Some(last) = last.filter(|last| last.validity == opened.validity && last.next_uid < next_uid) else {
            return Ok((Vec::new(), position));
        };
        let mut uids = self.uids(query.command(&format!("UID {}:{}", last.next_uid, next_uid - 1))).await?;
        if let Some(first_left) = uids.get(MOST_NEW) {
            position.next_uid = *first_left;
            uids.truncate(MOST_NEW);
        }
        Ok((self.summaries(&opened, &uids).await?, position))
    }

    fn folders_where(&self, is_wanted: impl Fn(Option<Role>) -> bool) -> Vec<Folder> {
        self.folders.all.iter().filter(|folder| is_wanted(folder.role)).cloned().collect()
    }

    async fn search_in(
        &mut self,
        folders: &[Folder],
        query: &Query,
        limit: usize,
        deadline: Instant,
    ) -> Result<Found, ServiceError> {
        let mut found = Found { mails: Vec::new(), has_more: false, unfinished: Vec::new() };
        for (index, folder) in folders.iter().enumerate() {
            // Each folder gets its newest part searched, unless the time is long past.
            if Instant::now() > deadline + THREAD_TIME {
                found.unfinished.extend(folders[index..].iter().map(|folder| folder.name.clone()));
                break;
            }
            let opened = match self.open_folder(folder, Access::Read).await {
                // A shared folder can be listed without being readable.
                Err(ServiceError::Refused(_)) if folders.len() > 1 => continue,
                opened => opened?,
            };
            let (uids, is_finished) = self.newest_matches(&opened, query, limit + 1, deadline).await?;
            found.mails.extend(self.summaries(&opened, &uids).await?);
            if !is_finished {
                found.unfinished.push(folder.name.clone());
            }
        }
        found.mails.sort_by_key(|mail| Reverse((mail.date, mail.id.uid)));
        found.has_more = found.mails.len() > limit;
        found.mails.truncate(limit);
        Ok(found)
    }

    /// Also returns whether it ended before its time was up.
    async fn newest_matches(
        &mut self,
        opened: &Opened,
        query: &Query,
        most: usize,
        deadline: Instant,
    ) -> Result<(Vec<u32>, bool), ServiceError> {
        let mut uids = Vec::new();
        let mut last = opened.count;
        let mut part = FIRST_PART;
        while last > 0 && uids.len() < most {
            if last < opened.count && Instant::now() > deadline {
                return Ok((uids, false));
            }
            let first = last.saturating_sub(part) + 1;
            uids.extend(self.uids(query.command(&format!("{first}:{last}"))).await?.into_iter().rev());
            last = first - 1;
            part = LARGEST_PART.min(part * 4);
        }
        uids.truncate(most);
        Ok((uids, true))
    }

    /// The lowest first.
    pub(crate) async fn uids(&mut self, search: Command) -> Result<Vec<u32>, ServiceError> {
        let mut uids = Vec::new();
        let listen = |response: &Response| {
            if let Response::MailboxData(MailboxDatum::Search(found)) = response {
                uids.extend(found);
            }
        };
        self.imap.ask(search, listen).await?;
        uids.sort_unstable();
        Ok(uids)
    }
}

/// The Message-IDs of the mail itself, of the one that it answers, and of the first in its thread.
fn links_of(mail: &Summary) -> impl Iterator<Item = String> {
    let ids = [mail.references.first(), mail.references.last(), mail.message_id.as_ref()];
    ids.into_iter().flatten().cloned()
}
