//! The calendars of one connection: reading them, and working out a change without making it.

use std::ops::Range;

use base::ids::{Invalid, one_line, random_text};
use base::sys::blocking;
use gateway::{Dialer, ServiceError};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use url::Url;

use crate::dav::{Dav, LARGEST_ANSWER, MOST_REDIRECTS, NAMESPACES, refusal};
use crate::document::{Cost, Document, Located, MOST_EVENTS, Reader};
use crate::occurrences::as_written;
use crate::{Change, ChangeKind, Collection, Event, Homes, NewEvent, Timing};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LONGEST_RANGE_DAYS: i32 = 400;

/// For some organizations, Outlook answers 500 to any program that does not name a browser.
const AGENT_FOR_OUTLOOK: &str =
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/139.0.0.0 Safari/537.36 Ingle";

pub enum Source {
    Server {
        dav: Dav,
        homes: Homes,
    },
    /// An ICS address. Whoever knows it can read the calendar, so no error names its path.
    Feed {
        dialer: Dialer,
        url: Url,
        name: String,
    },
}

pub struct Calendars {
    source: Source,
    reader: Reader,
}

#[derive(Default)]
pub struct Listing {
    /// By their start.
    pub events: Vec<Event>,
    /// A sentence for each event that could not be read.
    pub warnings: Vec<String>,
}

/// An iCalendar file as a server has it.
struct File {
    url: Option<Url>,
    etag: Option<String>,
    text: String,
}

/// An event, and the file that it was found in.
struct Match {
    file: File,
    document: Document,
    found: Located,
}

/// An event that is to be changed.
struct Target {
    document: Document,
    found: Located,
    /// With all but what comes after.
    change: Change,
}

impl Calendars {
    pub fn new(source: Source, zone: TimeZone) -> Self {
        let addresses = match &source {
            Source::Server { homes, .. } => homes.addresses.clone(),
            Source::Feed { .. } => Vec::new(),
        };
        Self { source, reader: Reader { zone, addresses } }
    }

    pub async fn collections(&self) -> Result<Vec<Collection>, ServiceError> {
        match &self.source {
            Source::Server { dav, homes: Homes { calendars: Some(home), .. } } => {
                dav.collections(home, "calendar").await
            }
            Source::Server { .. } => Ok(Vec::new()),
            Source::Feed { name, .. } => Ok(vec![Collection { name: name.clone(), is_writable: false, url: None }]),
        }
    }

    /// Of the calendar that is named, or of all.
    pub async fn events(&self, calendar: Option<&str>, range: Range<Timestamp>) -> Result<Listing, ServiceError> {
        if range.is_empty() || range.end.duration_since(range.start) > DAY * LONGEST_RANGE_DAYS {
            return Err(
                Invalid(format!("a range ends after it starts, and has at most {LONGEST_RANGE_DAYS} days")).into()
            );
        }
        let mut collections = self.collections().await?;
        if let Some(name) = calendar {
            collections = vec![named(collections, name)?];
        }
        let mut listing = Listing::default();
        let mut cost = Cost::default();
        for collection in collections {
            let files = self.files(&collection, &range).await?;
            let (reader, range) = (self.reader.clone(), range.clone());
            let read = off_the_runtime(move || {
                let listing = list(listing, &collection.name, files, &range, &reader, &mut cost)?;
                Ok((listing, cost))
            });
            (listing, cost) = read.await?;
        }
        listing.events.sort_by_key(|event| (event.span.start, !event.span.is_all_day));
        Ok(listing)
    }

    pub async fn plan_add(&self, calendar: Option<&str>, new: &NewEvent) -> Result<Change, ServiceError> {
        let mut collections = self.collections().await?;
        let collection = match calendar {
            Some(name) => named(collections, name)?,
            None => {
                collections.retain(|collection| collection.is_writable);
                if collections.len() > 1 {
                    return Err(Invalid(format!("say which calendar, with --calendar: {}", names(&collections))).into());
                }
                collections.pop().ok_or(Invalid::from("this connection has no calendar that can be changed"))?
            }
        };
        let uid = random_text::<26>();
        let folder = writable(&collection)?.as_str().trim_end_matches('/');
        let url = Url::parse(&format!("{folder}/{uid}.ics")).map_err(|error| Invalid(error.to_string()))?;
        let content =
            new.write(&uid, self.reader.addresses.first().map(String::as_str), &self.reader.zone, Timestamp::now())?;

        // The user is shown what the file says, and not what was asked for.
        let document = self.parse(&content)?;
        let place = document.calendar.components.iter().position(|part| part.component_type.is_event());
        let occurrence = as_written(&document.calendar, place.unwrap_or_default(), &document.zones)?;
        let after = document.describe(&occurrence, place, &self.reader);
        self.read_back(&content, after.span.start).await?;
        let notified = self.others([&after]);
        let (change, calendar, content) = (ChangeKind::Add, collection.name, Some(content));
        Ok(Change {
            change,
            calendar,
            before: None,
            after: Some(after.into()),
            is_series: false,
            notified,
            url,
            etag: None,
            content,
        })
    }

    pub async fn plan_move(&self, id: &str, timing: &Timing, is_series: bool) -> Result<Change, ServiceError> {
        let Target { document, found, change } = self.target(id, is_series).await?;
        if let Some(organizer) = self.other_organizer(&found.event, &change.url) {
            return Err(Invalid(format!("only its organizer, {organizer}, can move it")).into());
        }
        let (content, start) = document.moved(&found, timing, change.is_series, Timestamp::now())?;
        let after = self.read_back(&content, start).await?;
        Ok(Change { change: ChangeKind::Move, after: Some(after.into()), content: Some(content), ..change })
    }

    pub async fn plan_cancel(&self, id: &str, is_series: bool) -> Result<Change, ServiceError> {
        let Target { document, found, change } = self.target(id, is_series).await?;
        let content = if change.is_series { None } else { document.without(&found, Timestamp::now())? };
        Ok(Change { content, ..change })
    }

    /// An id starts with its event's day, so only that day is fetched.
    async fn target(&self, id: &str, is_series: bool) -> Result<Target, ServiceError> {
        let id = id.trim();
        let missing = || {
            Invalid(format!("there is no event {}. It may have been moved: list the events again", one_line(id, 40)))
        };
        let day = Date::strptime("%Y%m%d", id.get(..8).unwrap_or_default()).map_err(|_| missing())?;
        let start = self.reader.zone.to_timestamp(day.into()).map_err(|_| missing())?;
        let range = start..start.checked_add(DAY * 2).map_err(|_| missing())?;
        let mut cost = Cost::default();
        for collection in self.collections().await? {
            let files = self.files(&collection, &range).await?;
            let (id, reader, range) = (id.to_owned(), self.reader.clone(), range.clone());
            let search = off_the_runtime(move || {
                let matched = find(&id, files, &range, &reader, &mut cost)?;
                Ok((matched, cost))
            });
            let (matched, cost_so_far) = search.await?;
            cost = cost_so_far;
            if let Some(Match { file: File { url, etag, .. }, document, found }) = matched {
                writable(&collection)?;
                let (url, etag) =
                    url.zip(etag).ok_or(Invalid::from("its server does not say which version of the event this is"))?;
                let is_series = is_series && found.occurrence.slot.is_some();
                let change = Change {
                    change: ChangeKind::Cancel,
                    calendar: collection.name,
                    before: Some(found.event.clone().into()),
                    after: None,
                    is_series,
                    notified: self.notified(&document, &found, &url, is_series),
                    url,
                    etag: Some(etag),
                    content: None,
                };
                return Ok(Target { document, found, change });
            }
        }
        Err(missing().into())
    }

    /// `url` is the event's. In a Google calendar other than the first, the user's own events are organized by that calendar.
    fn other_organizer<'a>(&self, event: &'a Event, url: &Url) -> Option<&'a String> {
        let own = &self.reader.addresses;
        let is_its_calendar =
            |organizer: &str| is_a_google_calendar(organizer) && url.path().replace("%40", "@").contains(organizer);
        event
            .organizer
            .as_ref()
            .filter(|organizer| !own.is_empty() && !own.contains(organizer) && !is_its_calendar(organizer))
    }

    /// A guest who cancels tells the organizer. An organizer tells the guests, of whom each occurrence may have its own.
    fn notified(&self, document: &Document, found: &Located, url: &Url, is_series: bool) -> Vec<String> {
        if let Some(organizer) = self.other_organizer(&found.event, url) {
            return vec![organizer.clone()];
        }
        let is_touched = |place: usize| is_series || place == found.occurrence.component || Some(place) == found.main;
        let parts = document
            .calendar
            .components
            .iter()
            .enumerate()
            .filter(|(place, part)| is_touched(*place) && part.component_type.is_event());
        let events: Vec<_> = parts.map(|(_, part)| Event::describe(part, found.event.span.clone(), &[])).collect();
        self.others(&events)
    }

    fn others<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> Vec<String> {
        let mut people: Vec<_> =
            events.into_iter().flat_map(|event| event.guests.iter().chain(&event.organizer)).cloned().collect();
        people.retain(|address| !self.reader.addresses.contains(address) && !is_a_google_calendar(address));
        people.sort();
        people.dedup();
        people
    }

    fn parse(&self, text: &str) -> Result<Document, Invalid> {
        Ok(Document::parse_all(text, &self.reader)?.swap_remove(0))
    }

    /// The event that a file has at `start`.
    async fn read_back(&self, content: &str, start: Timestamp) -> Result<Event, Invalid> {
        let range = start..start.checked_add(DAY).unwrap_or(start);
        let (content, reader) = (content.to_owned(), self.reader.clone());
        off_the_runtime(move || {
            let mut warnings = Vec::new();
            let document = Document::parse_all(&content, &reader)?.swap_remove(0);
            let events = document.events("", &range, &reader, &mut warnings, &mut Cost::default())?;
            let found = events.into_iter().map(|found| found.event).find(|event| event.span.start == start);
            found.ok_or_else(|| {
                Invalid(format!("the event would not be at that time. {}", warnings.join(" ").trim_end_matches('.')))
            })
        })
        .await
    }

    async fn files(&self, collection: &Collection, range: &Range<Timestamp>) -> Result<Vec<File>, ServiceError> {
        let (dav, url) = match (&self.source, &collection.url) {
            (Source::Server { dav, .. }, Some(url)) => (dav, url),
            (Source::Server { .. }, None) => return Ok(Vec::new()),
            (Source::Feed { dialer, url, .. }, _) => return Ok(vec![fetch_feed(dialer, url).await?]),
        };
        // A server takes a date, and a time with no zone, to be in UTC.
        let [start, end] = [range.start.checked_sub(DAY), range.end.checked_add(DAY)]
            .map(|time| time.unwrap_or(range.end).strftime("%Y%m%dT%H%M%SZ"));
        let query = format!(
            r#"<c:calendar-query {NAMESPACES}><d:prop><d:getetag/><c:calendar-data/></d:prop><c:filter>
            <c:comp-filter name="VCALENDAR"><c:comp-filter name="VEVENT"><c:time-range start="{start}" end="{end}"/>
            </c:comp-filter></c:comp-filter></c:filter></c:calendar-query>"#
        );
        let mut files = Vec::new();
        for resource in dav.ask("REPORT", url, "1", &query).await? {
            let text = resource.properties.text_of("calendar-data").to_owned();
            let etag = Some(resource.properties.text_of("getetag").to_owned()).filter(|etag| !etag.is_empty());
            // iCloud also lists the calendar itself, with no data.
            if !text.is_empty() {
                files.push(File { url: Some(resource.url), etag, text });
            }
        }
        Ok(files)
    }
}

fn is_a_google_calendar(address: &str) -> bool {
    address.ends_with("@group.calendar.google.com")
}

fn place(url: &Option<Url>) -> &str {
    url.as_ref().map_or("", Url::path)
}

async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Invalid> + Send + 'static,
) -> Result<T, Invalid> {
    blocking(move || Ok(work())).await.map_err(|_| Invalid::from("the calendar could not be read"))?
}

/// Looks for the event with this id in one calendar's files.
fn find(
    id: &str,
    files: Vec<File>,
    range: &Range<Timestamp>,
    reader: &Reader,
    cost: &mut Cost,
) -> Result<Option<Match>, Invalid> {
    for file in files {
        let Ok(mut documents) = Document::parse_all(&file.text, reader) else { continue };
        let document = documents.swap_remove(0);
        let events = document.events(place(&file.url), range, reader, &mut Vec::new(), cost)?;
        if let Some(found) = events.into_iter().find(|found| found.event.id == id) {
            return Ok(Some(Match { file, document, found }));
        }
    }
    Ok(None)
}

/// Adds the events of one calendar's files.
fn list(
    mut listing: Listing,
    calendar: &str,
    files: Vec<File>,
    range: &Range<Timestamp>,
    reader: &Reader,
    cost: &mut Cost,
) -> Result<Listing, Invalid> {
    for file in files {
        let documents = match Document::parse_all(&file.text, reader) {
            Ok(documents) => documents,
            Err(why) if file.url.is_none() => {
                return Err(Invalid(format!("what is at that address is no calendar: {why}")));
            }
            Err(why) => {
                listing.warnings.push(format!("An event in {calendar} is left out, because {why}."));
                continue;
            }
        };
        for document in documents {
            let found = document.events(place(&file.url), range, reader, &mut listing.warnings, cost)?;
            listing
                .events
                .extend(found.into_iter().map(|found| Event { calendar: calendar.to_owned(), ..found.event }));
            if listing.events.len() > MOST_EVENTS {
                let why = format!("there are over {MOST_EVENTS} events in that range. Ask for a shorter one");
                return Err(Invalid(why));
            }
        }
    }
    Ok(listing)
}

async fn fetch_feed(dialer: &Dialer, url: &Url) -> Result<File, ServiceError> {
    let mut url = url.clone();
    for _ in 0..=MOST_REDIRECTS {
        let is_outlook = url.host_str() == Some("outlook.office365.com");
        let headers = if is_outlook { &[("user-agent", AGENT_FOR_OUTLOOK)][..] } else { &[] };
        let reply = dialer
            .send("GET", &url, headers, "", LARGEST_ANSWER)
            .await
            .map_err(ServiceError::before_anything_was_done)?;
        match (reply.redirect(&url), reply.status.as_u16()) {
            (Some(next), _) => url = next,
            (None, 200) => {
                return Ok(File {
                    url: None,
                    etag: None,
                    text: base::text::decode(&reply.body, None).text.into_owned(),
                });
            }
            (None, 401 | 403 | 404 | 410) => {
                return Err(ServiceError::SignIn(format!(
                    "{} has no calendar at that address now",
                    url.host_str().unwrap_or_default()
                )));
            }
            (None, _) => return Err(refusal(&url, &reply).before_anything_was_done()),
        }
    }
    Err(Invalid::from("the calendar's address redirects in a circle").into())
}

fn names(collections: &[Collection]) -> String {
    collections.iter().map(|collection| collection.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn named(collections: Vec<Collection>, name: &str) -> Result<Collection, Invalid> {
    let missing = Invalid(format!("there is no calendar {name}. There are: {}", names(&collections)));
    collections
        .into_iter()
        .find(|collection| collection.name.to_lowercase() == name.trim().to_lowercase())
        .ok_or(missing)
}

fn writable(collection: &Collection) -> Result<&Url, Invalid> {
    let url = collection.url.as_ref().filter(|_| collection.is_writable);
    url.ok_or_else(|| Invalid(format!("the calendar {} can only be read", collection.name)))
}
