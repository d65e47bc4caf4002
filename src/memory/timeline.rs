//! The timeline: a record of each turn, and summaries of closed periods.
//!
//! The tree is its only state. A period needs a summary if it has a source that its summary does not link to, so doing
//! the work twice, or late, changes nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::io;

use base::ids::ConversationId;
use jiff::ToSpan;
use jiff::civil::DateTime;
use model::{Account, Completion, Concessions, Message, ModelRef, Preamble, Prompt, USUAL_WINDOW};
use store::Time;
use tokio_util::sync::CancellationToken;

use super::chores::Chore;
use super::commit::Proposal;
use super::note::Parsed;
use super::path::plain_text;
use super::period::{self, LEVELS, Period};
use super::repo::{Author, BRANCH, ObjectId, Repo, failed};
use super::{Memory, Origin, Result, Settings, invalid};
use base::text::start_of;

/// Begins the subject of each of its commits.
pub const SUBJECT: &str = "Timeline: ";

const RECORD: &str = "record a turn";

/// Ends a summary, and begins its links.
pub const SOURCES: &str = "\n## Sources\n";

/// For turns that end as the period does.
const GRACE_MINUTES: i64 = 15;

/// Of all the sources of one summary, which fits a small model's window.
const LONGEST_INPUT: usize = 16 << 10;

/// Of records in one request, which share its input evenly.
const MOST_AT_ONCE: usize = 32;

pub struct Record {
    pub origin: Origin,
    pub at: Time,
    pub asked: String,
    /// A line for each tool call.
    pub did: Vec<String>,
    pub answered: String,
}

/// What the timeline has of some conversations word for word, in any version.
#[derive(Default)]
pub struct Records {
    pub paths: HashSet<String>,
    /// By a summary's path, the records that it has if they were the only ones of their period.
    pub copies: HashMap<String, Vec<String>>,
    /// The parent of the commit that added the first of them.
    pub commit_before: Option<ObjectId>,
}

impl Records {
    pub fn of(repo: &Repo, conversations: &[ConversationId]) -> io::Result<Self> {
        let wanted: HashSet<_> = conversations.iter().map(|id| format!("Conversation: {id}")).collect();
        let only_records = format!("--grep=^{SUBJECT}{RECORD}");
        let log = repo.git(&["log", "--topo-order", "-z", "--format=%H%n%b", &only_records, BRANCH])?;
        let mut records = Self::default();
        for entry in log.split('\0').filter(|entry| entry.lines().any(|line| wanted.contains(line))) {
            let commit = repo.commit(entry.lines().next().unwrap_or_default().parse().map_err(failed)?)?;
            records.commit_before = commit.parents.first().copied();
            for file in repo.diff(repo.tree_before(&commit)?, commit.tree)? {
                let Some(blob) = file.new else { continue };
                let text = plain_text(&repo.blob(blob)?);
                let copy = without_heading(Parsed::of(&file.path, &text).body.trim()).trim();
                let mut above = period::above(&file.path);
                while let Some(period) = above {
                    above = period::above(&period.path);
                    records.copies.entry(period.path).or_default().push(copy.to_owned());
                }
                records.paths.insert(file.path);
            }
        }
        Ok(records)
    }
}

fn without_heading(text: &str) -> &str {
    text.split_once('\n').filter(|_| text.starts_with("# ")).map_or(text, |(_, rest)| rest)
}

#[derive(Default)]
struct Plan {
    stale: Option<Stale>,
    expired: Vec<String>,
    next: Option<DateTime>,
}

struct Stale {
    period: Period,
    /// Its summary so far, and then the sources that are new to it.
    texts: Vec<String>,
    links: String,
}

impl Memory {
    pub async fn record(&self, Record { origin, at, asked, did, answered }: Record) -> Result<()> {
        if self.row().await?.settings.read_only {
            return Ok(());
        }
        // Before anything is cut, which could leave half of a secret or of a forgotten phrase.
        let secrets = self.secrets().await?;
        let agent = self.subject.agent.clone();
        let redactor = self.parts().store.read(move |db| redact::table::load(db, &agent)).await?;
        let brief = |text: &str, bytes| {
            start_of(&redactor.redact(&String::from_utf8_lossy(&secrets.scrub(text.trim().as_bytes()))), bytes)
        };
        let (local, Origin { conversation, turn }) = (self.subject.time_zone.to_datetime(at.0), &origin);
        let path = format!("timeline/raw/{}-{conversation}-{turn}.md", local.strftime("%F/%H%M%S"));
        let mut text = format!(
            "---\ntype: turn\nconversation: {conversation}\n---\n# {}\n\n**User:** {}\n\n",
            local.strftime("%A %-d %B %Y, %H:%M"),
            brief(&asked, 800)
        );
        for call in did.iter().take(8) {
            let _ = writeln!(text, "- {}", brief(call, 120).replace('\n', " "));
        }
        let _ = writeln!(text, "\n**Agent:** {}", brief(&answered, 1200));
        let end = period::above(&path).map_or(local, |hour| hour.end);
        self.commit_to_timeline(RECORD.to_owned(), origin.trailers(), vec![(path, Some(text.into()))]).await?;
        self.want(Chore::Timeline, self.moment(end.saturating_add(GRACE_MINUTES.minutes()))?).await
    }

    /// Does one summary, so that other memories get their turn. Returns when there will next be something to do.
    pub(super) async fn condense(&self) -> Result<Option<Time>> {
        let super::settings::Row { settings, rewrites, .. } = self.row().await?;
        let now = self.subject.time_zone.to_datetime(Time::now().0);
        if settings.read_only {
            return Ok(None);
        }
        let Plan { stale, expired, next } = self.with(move |open| Ok(plan(&open.repo, settings, now)?)).await?;
        if !expired.is_empty() {
            let subject = format!("retire {} old records", expired.len());
            self.commit_to_timeline(subject, String::new(), expired.into_iter().map(|path| (path, None)).collect())
                .await?;
        }
        let Some(Stale { period, texts, links }) = stale else {
            // When the clocks go back, a time that is still to come can stand for a moment that has passed.
            let soon = Time::now().after(std::time::Duration::from_secs(60));
            return next.map(|next| Ok(self.moment(next)?.max(soon))).transpose();
        };
        let summary = match (&texts[..], &self.subject.model) {
            ([only], _) => without_heading(only).to_owned(),
            (_, Some(model)) => self.summarise(model, &period, texts.clone()).await?,
            (_, None) => return Ok(None),
        };
        // What was forgotten while the model wrote must not come back.
        let _copy = self.locks.copy.lock().await;
        if self.row().await?.rewrites == rewrites {
            let summary = start_of(&summary.trim().replace(SOURCES, "\n"), 8000);
            let text = format!("---\ntype: summary\n---\n# {}\n\n{summary}\n{SOURCES}{links}", period.title);
            self.commit_to_timeline(
                format!("condense {}", period.title),
                String::new(),
                vec![(period.path, Some(text.into()))],
            )
            .await?;
        }
        Ok(Some(Time::now()))
    }

    /// A busy period is summed up in parts, and then the parts are, so that no record is retired unread.
    async fn summarise(&self, model: &ModelRef, period: &Period, mut texts: Vec<String>) -> Result<String> {
        while texts.len() > MOST_AT_ONCE {
            let mut summaries = Vec::new();
            for part in texts.chunks(MOST_AT_ONCE) {
                summaries.push(self.summarise_part(model, period, part).await?);
            }
            texts = summaries;
        }
        self.summarise_part(model, period, &texts).await
    }

    async fn summarise_part(&self, model: &ModelRef, period: &Period, texts: &[String]) -> Result<String> {
        let records: Vec<_> = texts.iter().map(|text| start_of(text, LONGEST_INPUT / texts.len())).collect();
        let preamble =
            Preamble { system: include_str!("../../assets/memory/condense.md").to_owned(), tools: Vec::new() };
        let messages =
            vec![Message::User(format!("The period: {}\n\n{}", period.title, records.join("\n\n")), Vec::new())];
        let account = Account { owner: self.subject.owner.clone(), agent: self.subject.agent.clone(), person: None };
        let call = Completion {
            account: &account,
            model,
            prompt: Prompt { preamble: &preamble, messages },
            window: USUAL_WINDOW,
            most_output: None,
            cancel: &CancellationToken::new(),
            patience: std::time::Duration::from_secs(4),
        };
        let summary = self.parts().models.complete(&call, &mut Concessions::default(), &mut |_| ()).await?.text();
        if summary.trim().is_empty() { Err(invalid("the model wrote no summary")) } else { Ok(summary) }
    }

    async fn commit_to_timeline(
        &self,
        subject: String,
        trailers: String,
        changes: Vec<(String, Option<Vec<u8>>)>,
    ) -> Result<()> {
        let proposal = Proposal {
            checks_room: subject != RECORD,
            subject: Some(format!("{SUBJECT}{subject}")),
            trailers,
            ..Proposal::new(Author::ingle(), changes)
        };
        let secrets = self.secrets().await?;
        let (outcome, _) = self.write(move |open| Ok(open.commit(proposal, &secrets)?)).await?;
        outcome.refused.first().map_or(Ok(()), |refused| Err(invalid(format!("{}: {}", refused.path, refused.reason))))
    }

    fn moment(&self, local: DateTime) -> Result<Time> {
        Ok(Time(self.subject.time_zone.to_timestamp(local).map_err(failed)?))
    }
}

fn plan(repo: &Repo, settings: Settings, now: DateTime) -> io::Result<Plan> {
    let (notes, mut plan) = (repo.reader(repo.head()?.tree), Plan::default());
    let body = |path: &str| {
        notes.read(path).map(|content| Parsed::of(path, &plain_text(&content.unwrap_or_default())).body.to_owned())
    };
    let without_links = |text: &str| text.split(SOURCES).next().unwrap_or_default().trim().to_owned();
    let link = |path: &str| format!("- [[{}]]\n", path.trim_end_matches(".md"));
    let retentions = [Some(settings.raw_days), Some(settings.hourly_days), Some(settings.daily_days), None];
    let mut has_come = |time: DateTime| {
        plan.next = plan.next.into_iter().chain((time > now).then_some(time)).min();
        time <= now
    };
    for (level, retention) in LEVELS.into_iter().zip(retentions) {
        let mut periods = BTreeMap::<Period, Vec<String>>::new();
        for (period, path) in
            notes.files_under(level)?.into_iter().filter_map(|(path, _)| Some((period::above(&path)?, path)))
        {
            periods.entry(period).or_default().push(path);
        }
        for (period, mut sources) in periods {
            let summary = body(&period.path)?;
            let links = summary.split_once(SOURCES).unwrap_or_default().1;
            if sources.iter().all(|source| links.contains(&link(source))) {
                if retention.is_some_and(|days| has_come(period.end.saturating_add(i32::from(days).days()))) {
                    plan.expired.extend(sources);
                }
            } else if has_come(period.end.saturating_add(GRACE_MINUTES.minutes())) && plan.stale.is_none() {
                sources.retain(|source| !links.contains(&link(source)));
                let mut texts: Vec<_> =
                    Some(without_links(&summary)).into_iter().filter(|text| !text.is_empty()).collect();
                for source in &sources {
                    texts.push(without_links(&body(source)?));
                }
                let links = sources.iter().fold(links.to_owned(), |links, source| links + &link(source));
                plan.stale = Some(Stale { period, texts, links });
            }
        }
    }
    Ok(plan)
}
