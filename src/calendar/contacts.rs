//! Searching the user's address books.
//!
//! Servers differ in which searches they understand, and in what they make of accents. So all cards are fetched, without
//! their photos, and are searched here.

use base::ids::{Invalid, one_line};
use base::sys::blocking;
use base::text::as_seen;
use calcard::vcard::{VCard, VCardProperty, VCardValue};
use calcard::{Entry, Parser};
use gateway::ServiceError;
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::Homes;
use crate::dav::{Dav, NAMESPACES, Resource};

const CARDS_AT_ONCE: usize = 100;
/// Of all the address books of one search.
const MOST_CARDS: usize = 100_000;
/// Of the cards that one search finds.
const LARGEST_RESULT: usize = 32 << 20;
const WANTED: [&str; 11] = ["VERSION", "UID", "FN", "N", "NICKNAME", "EMAIL", "TEL", "ORG", "ADR", "BDAY", "NOTE"];

#[derive(Debug, Serialize)]
pub struct Contact {
    pub name: String,
    pub nickname: String,
    pub organization: String,
    pub emails: Vec<String>,
    pub phones: Vec<String>,
    pub addresses: Vec<String>,
    /// `MM-DD` if its year is not known.
    pub birthday: Option<String>,
    pub note: String,
}

/// Those who have every one of `words` somewhere in their card, by name.
pub async fn search_contacts(dav: &Dav, homes: &Homes, words: &str) -> Result<Vec<Contact>, ServiceError> {
    let home = homes.contacts.as_ref().ok_or(Invalid::from("this connection has no contacts"))?;
    let words = folded(words);
    let wanted: String = WANTED.iter().map(|name| format!(r#"<a:prop name="{name}"/>"#)).collect();
    let mut found = Vec::new();
    let mut cards_listed = 0;
    let mut bytes_found = 0;
    for book in dav.collections(home, "addressbook").await?.into_iter().filter_map(|book| book.url) {
        let mut cards = dav.find(&book, "1", "<d:getetag/>").await?;
        cards.retain(|card| !card.url.path().ends_with('/'));
        cards_listed += cards.len();
        if cards_listed > MOST_CARDS {
            return Err(Invalid(format!("there are over {MOST_CARDS} contacts, which is too many to search")).into());
        }
        for batch in cards.chunks(CARDS_AT_ONCE) {
            let hrefs: String = batch
                .iter()
                .map(|card| format!("<d:href>{}</d:href>", card.url.path().replace('&', "&amp;")))
                .collect();
            let request = format!(
                "<a:addressbook-multiget {NAMESPACES}><d:prop><a:address-data>{wanted}</a:address-data></d:prop>{hrefs}</a:addressbook-multiget>"
            );
            let fetched = dav.ask("REPORT", &book, "0", &request).await?;
            let words = words.clone();
            let search = blocking(move || Ok(matching(&fetched, &words)));
            let (contacts, bytes) = search.await.map_err(|_| Invalid::from("the contacts could not be read"))?;
            found.extend(contacts);
            bytes_found += bytes;
            if bytes_found > LARGEST_RESULT {
                let why = format!("the contacts that match are over {} MiB. Give more words", LARGEST_RESULT >> 20);
                return Err(Invalid(why).into());
            }
        }
    }
    found.sort_by_cached_key(|contact| folded(&contact.name));
    Ok(found)
}

/// The contacts that have all of `words`, and the size of their cards in bytes.
fn matching(cards: &[Resource], words: &str) -> (Vec<Contact>, usize) {
    let mut contacts = Vec::new();
    let mut bytes = 0;
    for card in cards {
        let text = card.properties.text_of("address-data");
        let Entry::VCard(card) = Parser::new(text).entry() else { continue };
        let contact = Contact::of(&card);
        if contact.has_all(words) {
            contacts.push(contact);
            bytes += text.len();
        }
    }
    (contacts, bytes)
}

fn folded(text: &str) -> String {
    text.nfkd().filter(|character| !is_combining_mark(*character)).collect::<String>().to_lowercase()
}

impl Contact {
    fn of(card: &VCard) -> Self {
        let all = |name: VCardProperty, between: &str| -> Vec<String> {
            let line = |values: &[VCardValue]| {
                let parts: Vec<_> = values
                    .iter()
                    .map(|value| value.clone().into_text().unwrap_or_default())
                    .filter(|part| !part.is_empty())
                    .collect();
                one_line(&as_seen(&parts.join(between)), 1000)
            };
            card.properties(&name).map(|entry| line(&entry.values)).filter(|line| !line.is_empty()).collect()
        };
        let birthday =
            card.property(&VCardProperty::Bday).and_then(|entry| entry.values.first()?.as_partial_date_time());
        let birthday = birthday.and_then(|date| {
            // Apple writes 1604 for a year that is not known.
            let year = date.year.filter(|year| *year != 1604).map(|year| format!("{year}-")).unwrap_or_default();
            Some(format!("{year}{:02}-{:02}", date.month?, date.day?))
        });
        Self {
            name: all(VCardProperty::Fn, " ").into_iter().chain(all(VCardProperty::N, " ")).next().unwrap_or_default(),
            nickname: all(VCardProperty::Nickname, ", ").join(", "),
            organization: all(VCardProperty::Org, ", ").join(", "),
            emails: all(VCardProperty::Email, ""),
            phones: all(VCardProperty::Tel, "")
                .iter()
                .map(|phone| phone.trim_start_matches("tel:").to_owned())
                .collect(),
            addresses: all(VCardProperty::Adr, ", "),
            birthday,
            note: all(VCardProperty::Note, " ").join(" "),
        }
    }

    fn has_all(&self, words: &str) -> bool {
        let digits: Vec<_> = self.phones.iter().map(|phone| phone.replace([' ', '-', '(', ')', '/'], "")).collect();
        let lists = [&self.emails, &self.phones, &digits, &self.addresses].into_iter().flatten();
        let texts: Vec<_> = [&self.name, &self.nickname, &self.organization, &self.note]
            .into_iter()
            .chain(lists)
            .map(|text| folded(text))
            .collect();
        words.split_whitespace().all(|word| texts.iter().any(|text| text.contains(word)))
    }
}
