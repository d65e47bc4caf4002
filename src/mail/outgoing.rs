//! A mail that is to be sent: all that the user is shown of it, and the bytes that follow from that. Pure.

use std::fmt;

use base::amounts::size;
use base::ids::{Digest, Invalid};
use base::text::as_seen;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mail_builder::MessageBuilder;
use mail_builder::headers::address::Address as Header;
use mail_builder::headers::raw::Raw;
use serde::{Deserialize, Serialize};

use crate::{Account, Address, Message, Person};

/// Of one mail together. Most servers take no more.
pub const LARGEST_ATTACHMENTS: u64 = 25_000_000;
const MOST_ATTACHMENTS: usize = 50;
const MOST_RECIPIENTS: usize = 100;
const LONGEST_SUBJECT: usize = 500;
const LONGEST_TEXT: usize = 200_000;
const MOST_REFERENCES: usize = 20;

/// This is the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = OutgoingMail)]
pub struct Outgoing {
    pub from: Address,
    pub sender_name: Option<String>,
    pub to: Vec<Address>,
    pub cc: Vec<Address>,
    pub bcc: Vec<Address>,
    pub subject: String,
    pub text: String,
    pub attachments: Vec<Attached>,
    /// For a reply, the Message-IDs of its thread. The last is of the mail that it answers.
    pub references: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = MailAttachment)]
pub struct Attached {
    pub name: String,
    pub size: u64,
    pub digest: Digest,
}

impl Outgoing {
    pub fn from(account: &Account) -> Self {
        Self {
            from: account.address.clone(),
            sender_name: account.sender_name.clone(),
            to: Vec::new(),
            cc: Vec::new(),
            bcc: Vec::new(),
            subject: String::new(),
            text: String::new(),
            attachments: Vec::new(),
            references: Vec::new(),
        }
    }

    /// A reply to a mail of the user's own goes to that mail's recipients.
    pub fn reply(account: &Account, original: &Message, is_to_all: bool) -> Self {
        let summary = &original.summary;
        let is_own = |address: &Address| address.is_same_as(&account.address);
        let authors = if original.reply_to.is_empty() { &summary.from } else { &original.reply_to };
        let is_own_mail = Person::addresses(&summary.from).iter().any(is_own);
        let to = Person::addresses(if is_own_mail { &summary.to } else { authors });
        let mut cc = Vec::new();
        if is_to_all {
            cc = [Person::addresses(&summary.to), Person::addresses(&summary.cc)].concat();
            cc.retain(|address| !is_own(address));
        }
        let mut references: Vec<_> = summary.references.iter().chain(&summary.message_id).cloned().collect();
        if references.len() > MOST_REFERENCES {
            // The first names the thread, and the last ones place the reply in it.
            references.drain(1..=references.len() - MOST_REFERENCES);
        }
        Self { to, cc, subject: with_prefix("Re:", &summary.subject), references, ..Self::from(account) }
    }

    /// Its text is `note`, and then the original. The caller adds the original's attachments.
    pub fn forward(account: &Account, original: &Message, note: &str, zone: &TimeZone) -> Self {
        let summary = &original.summary;
        let text = format!(
            "{note}\n\n---------- Forwarded message ----------\nFrom: {}\nDate: {}\nSubject: {}\nTo: {}\n\n{}",
            Person::join(&summary.from),
            zone.to_datetime(summary.date.0).strftime("%a %-d %b %Y at %H:%M"),
            summary.subject,
            Person::join(&summary.to),
            original.text
        );
        Self { subject: with_prefix("Fwd:", &summary.subject), text, ..Self::from(account) }
    }

    /// Takes out what the user could not see in a question, and each recipient who is named twice. Then checks the limits.
    pub fn tidy(&mut self) -> Result<(), Invalid> {
        self.subject = as_seen(&self.subject).split_whitespace().collect::<Vec<_>>().join(" ");
        self.subject = without_encoded_words(&self.subject);
        self.text = as_seen(&self.text);
        let mut named: Vec<Address> = Vec::new();
        for list in [&mut self.to, &mut self.cc, &mut self.bcc] {
            for address in std::mem::take(list) {
                if named.iter().any(|earlier| earlier.is_same_as(&address)) {
                    continue;
                }
                if named.len() == MOST_RECIPIENTS {
                    return Err(Invalid(format!("a mail can have {MOST_RECIPIENTS} recipients")));
                }
                named.push(address.clone());
                list.push(address);
            }
        }
        for file in &mut self.attachments {
            file.name = without_encoded_words(&as_seen(&file.name).replace(['\n', '\t'], " "));
        }
        let attached: u64 = self.attachments.iter().map(|file| file.size).sum();
        if self.subject.chars().count() > LONGEST_SUBJECT {
            return Err(Invalid(format!("a subject can have {LONGEST_SUBJECT} characters")));
        }
        if self.text.len() > LONGEST_TEXT {
            return Err(Invalid(format!("a mail's text can be {}. Attach the rest", size(LONGEST_TEXT as u64))));
        }
        if self.attachments.len() > MOST_ATTACHMENTS || attached > LARGEST_ATTACHMENTS {
            return Err(Invalid(format!(
                "a mail can have {MOST_ATTACHMENTS} attachments, of {} together",
                size(LARGEST_ATTACHMENTS)
            )));
        }
        Ok(())
    }

    pub fn recipients(&self) -> Vec<Address> {
        [self.to.as_slice(), &self.cc, &self.bcc].concat()
    }

    /// `unique` is the same each time that this mail is tried, and is like no other mail's.
    pub fn message_id(&self, unique: &str) -> String {
        format!("{unique}@{}", self.from.domain())
    }

    /// `contents` are those of its attachments. Only the copy that the user keeps `shows_bcc`.
    pub fn bytes(&self, unique: &str, at: Timestamp, contents: &[Vec<u8>], shows_bcc: bool) -> Vec<u8> {
        self.write(MessageBuilder::new(), unique, at, contents, shows_bcc)
    }

    /// For a mail that no person has written. It is marked so, and other programs do not answer it.
    pub fn automatic_bytes(&self, unique: &str, at: Timestamp, contents: &[Vec<u8>], reply_to: &Address) -> Vec<u8> {
        let builder = MessageBuilder::new()
            .header("Auto-Submitted", Raw::new("auto-replied"))
            .header("X-Auto-Response-Suppress", Raw::new("All"))
            .reply_to(reply_to.as_str());
        self.write(builder, unique, at, contents, false)
    }

    fn write<'a>(
        &'a self,
        builder: MessageBuilder<'a>,
        unique: &str,
        at: Timestamp,
        contents: &'a [Vec<u8>],
        shows_bcc: bool,
    ) -> Vec<u8> {
        let mut builder = builder
            .from(Header::new_address(self.sender_name.as_deref(), self.from.as_str()))
            .subject(self.subject.as_str())
            .message_id(self.message_id(unique))
            .date(at.as_second())
            .text_body(self.text.as_str());
        let bcc = if shows_bcc { self.bcc.as_slice() } else { &[] };
        for (name, addresses) in [("To", self.to.as_slice()), ("Cc", &self.cc), ("Bcc", bcc)] {
            if !addresses.is_empty() {
                builder = builder.header(name, Header::from(addresses.iter().map(Address::as_str).collect::<Vec<_>>()));
            }
        }
        if let Some(answered) = self.references.last() {
            builder = builder.in_reply_to(answered.as_str()).references(self.references.as_slice());
        }
        for (Attached { name, .. }, content) in self.attachments.iter().zip(contents) {
            // A text type would have its line ends changed, and a mail may not be sent in base64.
            let kind = mime_guess::from_path(name).first_raw().filter(|kind| !kind.starts_with("message/"));
            builder = builder.attachment(kind.unwrap_or("application/octet-stream"), name.as_str(), content.as_slice());
        }
        let mut bytes = Vec::new();
        builder.serialize(&mut bytes);
        bytes
    }
}

/// All of it, as plain text.
impl fmt::Display for Outgoing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "From: {}", self.from)?;
        for (name, addresses) in [("To", &self.to), ("Cc", &self.cc), ("Bcc", &self.bcc)] {
            if !addresses.is_empty() {
                writeln!(f, "{name}: {}", Address::join(addresses))?;
            }
        }
        writeln!(f, "Subject: {}", self.subject)?;
        for file in &self.attachments {
            writeln!(f, "Attached: {} ({})", file.name, size(file.size))?;
        }
        write!(f, "\n{}", self.text)
    }
}

/// A recipient's program would decode `=?utf-8?B?SGk=?=` in a header, and show words that the user has not seen.
fn without_encoded_words(text: &str) -> String {
    text.replace("=?", "= ?")
}

fn with_prefix(prefix: &str, subject: &str) -> String {
    let has_it = subject.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    if has_it { subject.to_owned() } else { format!("{prefix} {subject}") }
}

#[cfg(test)]
mod tests {
    use mail_parser::{MessageParser, MimeHeaders};

    use super::*;

    fn mail() -> Outgoing {
        let imap = "imaps://example.org".parse().unwrap();
        let address = "me@example.org".parse().unwrap();
        Outgoing::from(&Account {
            address,
            sender_name: Some("Zoë".to_owned()),
            username: String::new(),
            imap,
            smtp: None,
        })
    }

    #[test]
    fn what_is_sent_reads_back_as_what_was_shown() {
        let content = b"a\nb\r\n\xff\n.\n".to_vec();
        let mut mail = Outgoing {
            to: Address::list("a@example.org, A@example.org").unwrap(),
            bcc: Address::list("hidden@example.org").unwrap(),
            subject: "Grüße\r\nBcc: x@example.org =?utf-8?B?SGk=?=".to_owned(),
            text: format!("One\u{e0041}\n.\n{}\nFrom here  \nend", "ü".repeat(2000)),
            attachments: vec![Attached { name: "a \"b\"\r\né.csv".to_owned(), size: 9, digest: Digest::of(&content) }],
            ..mail()
        };
        mail.tidy().unwrap();
        let bytes = mail.bytes("x", Timestamp::UNIX_EPOCH, std::slice::from_ref(&content), false);
        let read = MessageParser::default().parse(&bytes).unwrap();
        assert_eq!(read.subject(), Some(mail.subject.as_str()));
        assert_eq!(read.body_text(0).unwrap().replace("\r\n", "\n"), mail.text);
        assert!(mail.text.starts_with("One\n.\n"));
        assert_eq!((read.to().unwrap().iter().count(), read.bcc()), (1, None));
        assert_eq!(read.attachment(0).unwrap().attachment_name(), Some("a \"b\" é.csv"));
        assert!(
            String::from_utf8(bytes).unwrap().contains("YQpiDQr/Ci4K"),
            "the attachment is in base64, byte for byte"
        );
    }

    #[test]
    fn a_subject_that_looks_encoded_arrives_as_it_was_shown() {
        let mut mail = Outgoing { subject: "=?utf-8?B?SGk=?=".to_owned(), ..mail() };
        mail.tidy().unwrap();
        let bytes = mail.bytes("x", Timestamp::UNIX_EPOCH, &[], false);
        assert_eq!(MessageParser::default().parse(&bytes).unwrap().subject(), Some(mail.subject.as_str()));
    }

    #[test]
    fn recipients_are_counted_across_the_lists() {
        let list = |numbers: std::ops::Range<u32>| -> Vec<Address> {
            numbers.map(|number| format!("a{number}@example.org").parse().unwrap()).collect()
        };
        assert!(Outgoing { to: list(0..60), cc: list(0..100), ..mail() }.tidy().is_ok());
        assert!(Outgoing { to: list(0..60), bcc: list(60..101), ..mail() }.tidy().is_err());
    }
}
