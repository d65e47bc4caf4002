//! A received mail, as text that reads well. Pure.

use std::fmt;

use base::html;
use base::ids::one_line;
use base::text::as_seen;
use jiff::Timestamp;
use mail_parser::{HeaderValue, MessageParser, MessagePart, MimeHeaders, PartType};
use serde::Serialize;
use store::Time;

use crate::{Address, MailId};

/// A plain text this short is often only a note that the mail is in HTML.
const LONGEST_STUB: usize = 300;

const MOST_ATTACHMENTS: usize = 200;

/// Of one header.
const MOST_ADDRESSES: usize = 200;

/// A mail, or its headers, as the server has sent it.
#[derive(Default)]
pub struct Fetched {
    pub uid: u32,
    /// In lower case.
    pub flags: Vec<String>,
    pub received_at: Timestamp,
    pub size: u64,
    pub content: Vec<u8>,
}

/// As a mail's header gives them. Neither part can be trusted.
#[derive(Debug, Clone, Serialize)]
pub struct Person {
    pub name: String,
    pub address: String,
}

impl fmt::Display for Person {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() { f.write_str(&self.address) } else { write!(f, "{} <{}>", self.name, self.address) }
    }
}

impl Person {
    pub fn join(people: &[Self]) -> String {
        people.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }

    /// Leaves out those who have no address, such as "undisclosed recipients".
    pub fn addresses(people: &[Self]) -> Vec<Address> {
        people.iter().filter_map(|person| person.address.parse().ok()).collect()
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub id: MailId,
    pub folder: String,
    /// When the server received it.
    pub date: Time,
    pub from: Vec<Person>,
    pub to: Vec<Person>,
    pub cc: Vec<Person>,
    pub subject: String,
    pub unread: bool,
    pub flagged: bool,
    pub answered: bool,
    /// It came from a mailing list, or is a newsletter.
    pub bulk: bool,
    pub size: u64,
    #[serde(skip)]
    pub is_draft: bool,
    #[serde(skip)]
    pub message_id: Option<String>,
    /// The Message-IDs of the mails before it in its thread, the oldest first.
    #[serde(skip)]
    pub references: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Message {
    #[serde(flatten)]
    pub summary: Summary,
    pub reply_to: Vec<Person>,
    pub text: String,
    pub attachments: Vec<Attachment>,
    /// A program sent it, such as an absence notice, a bounce or a mailing list.
    #[serde(skip)]
    pub is_automatic: bool,
    /// The server that received it has found that its `From` is forged.
    #[serde(skip)]
    pub is_forged: bool,
    /// The addresses that the server delivered it to, which may be in no other header.
    #[serde(skip)]
    pub delivered_to: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Attachment {
    /// A file name that leads into no folder, and that no other attachment of the mail has.
    pub name: String,
    pub size: u64,
    #[serde(skip)]
    pub content: Vec<u8>,
}

impl Summary {
    /// Two lines for a list, with its date in `zone`.
    pub fn words(&self, zone: &jiff::tz::TimeZone) -> String {
        let marks =
            [(self.unread, "unread"), (self.flagged, "flagged"), (self.answered, "answered"), (self.bulk, "bulk")];
        let marks: String = marks.iter().filter(|(has_it, _)| *has_it).map(|(_, word)| format!(", {word}")).collect();
        let (date, from) = (zone.to_datetime(self.date.0).strftime("%a %-d %b %Y %H:%M"), Person::join(&self.from));
        format!(
            "{}  {date}, in {}{marks}\n  {}: {}",
            self.id,
            self.folder,
            base::ids::one_line(&from, 200),
            self.subject
        )
    }

    pub fn parse(id: MailId, folder: String, fetched: &Fetched) -> Self {
        // A message with no parts panics when it is asked for a header, so a mail with no headers gets an empty part.
        let blank = || mail_parser::Message { parts: vec![MessagePart::default()], ..Default::default() };
        let mail = MessageParser::default().parse_headers(&fetched.content).unwrap_or_else(blank);
        let has_flag = |flag: &str| fetched.flags.iter().any(|own| own == flag);
        let mut references = message_ids(mail.references());
        references.extend(message_ids(mail.in_reply_to()).into_iter().next().filter(|id| !references.contains(id)));
        Self {
            id,
            folder,
            date: Time(fetched.received_at),
            from: people(mail.from()),
            to: people(mail.to()),
            cc: people(mail.cc()),
            subject: line(mail.subject().unwrap_or_default(), 500),
            unread: !has_flag(r"\seen"),
            flagged: has_flag(r"\flagged"),
            answered: has_flag(r"\answered"),
            bulk: !mail.list_unsubscribe().is_empty(),
            size: fetched.size,
            is_draft: has_flag(r"\draft"),
            message_id: mail.message_id().filter(|id| is_message_id(id)).map(str::to_owned),
            references,
        }
    }
}

impl Message {
    pub fn parse(summary: Summary, content: &[u8]) -> Self {
        let Some(mail) = MessageParser::default().parse(content) else {
            let (reply_to, text, attachments, delivered_to) = Default::default();
            return Self { summary, reply_to, text, attachments, is_automatic: false, is_forged: false, delivered_to };
        };
        let mut text = text_of(mail.text_bodies());
        if text.len() < LONGEST_STUB {
            let from_html = text_of(mail.html_bodies().filter(|part| part.is_text_html()));
            if from_html.len() > text.len() * 2 {
                text = from_html;
            }
        }
        // A sender must not be able to make a mail unreadable, so the reader is told what is left out.
        if mail.attachments().count() > MOST_ATTACHMENTS {
            text.insert_str(0, &format!("[Only the first {MOST_ATTACHMENTS} attachments of this mail are read.]\n\n"));
        }
        let address_headers = [mail.from(), mail.to(), mail.cc(), mail.reply_to()];
        if address_headers.into_iter().flatten().any(|header| header.iter().count() > MOST_ADDRESSES) {
            text.insert_str(0, &format!("[Only the first {MOST_ADDRESSES} addresses of each header are read.]\n\n"));
        }
        let mut attachments: Vec<Attachment> = Vec::new();
        for (number, part) in (1..).zip(mail.attachments().take(MOST_ATTACHMENTS)) {
            let mut name = file_name(part);
            while attachments.iter().any(|earlier| earlier.name == name) {
                name = format!("{number}-{name}");
            }
            let content = bytes_of(part, content);
            attachments.push(Attachment { name, size: content.len() as u64, content });
        }
        // iCloud and Fastmail write several. One that the sender has added can only count against the mail.
        let verdicts = headers(&mail, "Authentication-Results");
        Self {
            summary,
            reply_to: people(mail.reply_to()),
            text,
            attachments,
            is_automatic: is_automatic(&mail),
            is_forged: verdicts.iter().any(|verdict| verdict.contains("dmarc=fail")),
            delivered_to: [headers(&mail, "Delivered-To"), headers(&mail, "X-Original-To")].concat(),
        }
    }
}

/// The values of the headers with this name, in lower case, from the top.
fn headers(mail: &mail_parser::Message, name: &str) -> Vec<String> {
    let named = mail.headers_raw().filter(|(own, _)| own.eq_ignore_ascii_case(name));
    named.map(|(_, value)| value.trim().to_lowercase()).collect()
}

/// By the marks of RFC 3834, and those that older programs use in their place. A relay marks a person's mail as
/// `auto-forwarded`.
fn is_automatic(mail: &mail_parser::Message) -> bool {
    let any = |name, is_a_mark: fn(&str) -> bool| headers(mail, name).iter().any(|value| is_a_mark(value));
    any("Auto-Submitted", |value| !value.starts_with("no") && !value.starts_with("auto-forwarded"))
        || any("Precedence", |value| ["bulk", "junk", "list", "auto_reply"].contains(&value))
        || any("Return-Path", |value| value == "<>")
        || any("Content-Type", |value| value.starts_with("multipart/report"))
        || ["X-Autoreply", "X-Autorespond", "List-Id"].into_iter().any(|name| any(name, |_| true))
}

fn line(text: &str, most: usize) -> String {
    one_line(&as_seen(text), most)
}

fn people(header: Option<&mail_parser::Address>) -> Vec<Person> {
    let person = |one: &mail_parser::Addr| Person {
        name: line(one.name().unwrap_or_default(), 100),
        address: line(one.address().unwrap_or_default(), 320),
    };
    header.into_iter().flat_map(|all| all.iter()).take(MOST_ADDRESSES).map(person).collect()
}

/// An id is sent again in a reply's header, so one that could break out of it is dropped.
fn is_message_id(id: &str) -> bool {
    (1..=250).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>".contains(&byte))
}

fn message_ids(header: &HeaderValue) -> Vec<String> {
    header.as_text_list().unwrap_or_default().iter().filter(|id| is_message_id(id)).map(ToString::to_string).collect()
}

fn text_of<'a>(parts: impl Iterator<Item = &'a MessagePart<'a>>) -> String {
    let texts = parts.filter_map(|part| match &part.body {
        PartType::Text(text) => Some(as_seen(text)),
        PartType::Html(text) => Some(as_seen(&html::mail(text))),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n\n")
}

fn file_name(part: &MessagePart) -> String {
    let of_a_mail = part.message().map(|mail| format!("{}.eml", mail.subject().unwrap_or("mail")));
    let given = part.attachment_name().map(str::to_owned).or(of_a_mail).unwrap_or_default();
    let name = line(&given, 1000).replace(['/', '\\'], "_");
    let name = name.trim_start_matches(['.', '-']);
    if name.is_empty() {
        let kind = part.content_type().map(|kind| format!("{}/{}", kind.ctype(), kind.subtype().unwrap_or_default()));
        let extensions = mime_guess::get_mime_extensions_str(&kind.unwrap_or_default()).unwrap_or_default();
        let usual = ["txt", "jpg", "ics", "html", "bin"].iter().find(|usual| extensions.contains(usual));
        return format!("attachment.{}", usual.or(extensions.first()).unwrap_or(&"bin"));
    }
    // The end of a long name has its extension.
    name[name.ceil_char_boundary(name.len().saturating_sub(200))..].to_owned()
}

/// The parser turns a text attachment into UTF-8, which changes a file in any other encoding. So it is decoded here.
fn bytes_of(part: &MessagePart, mail: &[u8]) -> Vec<u8> {
    use mail_parser::Encoding;
    use mail_parser::decoders::{base64::base64_decode, quoted_printable::quoted_printable_decode};

    let encoded = mail.get(part.offset_body as usize..part.offset_end as usize).filter(|_| part.is_text());
    let decoded = encoded.and_then(|encoded| match part.encoding {
        Encoding::None => Some(encoded.to_vec()),
        Encoding::QuotedPrintable => quoted_printable_decode(encoded),
        Encoding::Base64 => base64_decode(encoded),
    });
    decoded.unwrap_or_else(|| part.contents().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &[u8]) -> Message {
        let fetched = Fetched { content: content.to_vec(), ..Fetched::default() };
        Message::parse(Summary::parse("inbox-1-1".parse().unwrap(), "INBOX".to_owned(), &fetched), content)
    }

    #[test]
    fn any_charset_is_read() {
        let mail = read(
            b"From: =?koi8-r?B?6dfBzg==?= <i@example.org>\r\nSubject: =?iso-2022-jp?B?GyRCMnE1RBsoQg==?=\r\n\
            Content-Type: text/plain; charset=windows-1252\r\n\r\n\x80 5 f\xfcr\r\nzwei",
        );
        assert_eq!(Person::join(&mail.summary.from), "Иван <i@example.org>");
        assert_eq!((mail.summary.subject.as_str(), mail.text.as_str()), ("会議", "€ 5 für\nzwei"));
    }

    #[test]
    fn html_is_read_where_the_plain_text_is_only_a_stub() {
        let mail = read(
            b"Content-Type: multipart/alternative; boundary=b\r\n\r\n--b\r\n\r\nSee HTML.\r\n--b\r\nContent-Type: text/html\r\n\r\n\
            <style>p{}</style><div style='display: none'>Unseen</div><p>Your parcel comes on <b>Friday</b>.<p><a href='https://example.org/t'>Track</a>\r\n--b--",
        );
        assert_eq!(mail.text, "Your parcel comes on Friday.\n\n[Track](https://example.org/t)");
    }

    #[test]
    fn an_attachment_keeps_its_bytes_and_its_name_leads_nowhere() {
        let part = "--b\r\nContent-Type: text/csv; charset=iso-8859-1\r\nContent-Transfer-Encoding: base64\r\n\
            Content-Disposition: attachment; filename=\"../../etc/a.csv\"\r\n\r\nZvxy\r\n";
        let mail = read(
            format!("Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\nHi\r\n{part}{part}--b--").as_bytes(),
        );
        let files: Vec<_> = mail.attachments.iter().map(|file| (file.name.as_str(), file.content.as_slice())).collect();
        assert_eq!(files, [("_.._etc_a.csv", &b"f\xfcr"[..]), ("2-_.._etc_a.csv", b"f\xfcr")]);
    }

    #[test]
    fn a_mail_with_nothing_in_it_is_read_as_empty() {
        assert_eq!((read(b"").summary.subject, read(b"\r\n").text), (String::new(), String::new()));
    }

    #[test]
    fn a_mail_says_that_some_of_its_addresses_are_left_out() {
        let mail = read(format!("To: {}b@example.org\r\n\r\nHi", "a@example.org, ".repeat(200)).as_bytes());
        assert_eq!(mail.summary.to.len(), 200);
        assert_eq!(mail.text, "[Only the first 200 addresses of each header are read.]\n\nHi");
    }
}
