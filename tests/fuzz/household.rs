//! The targets for what a household brings: mail, calendars, another assistant's home, and replies with code and maths.

use std::io::Write;

use calendar::{Cost, Document, Reader};
use jiff::tz::TimeZone;
use mail::{Fetched, Message, Summary};

use super::zip_of;

pub fn some_mails() -> Vec<Vec<u8>> {
    let mixed = "From: =?utf-8?Q?J=C3=B6?= <jo@example.org>\r\nReferences: <a@b> <c@d>\r\nSubject: Re: é\r\n\
        Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\nContent-Type: text/html\r\n\r\n\
        <p>Sí<a href='https://example.org'>x</a><blockquote>On Monday, Al wrote:<br>&gt; é</blockquote>\r\n\
        --b\r\nContent-Disposition: attachment; filename*=utf-8''..%2Fa.txt\r\n\
        Content-Transfer-Encoding: base64\r\n\r\nSGk=\r\n--b--\r\n";
    vec![mixed.into()]
}

/// No header can begin a line of its own, and no attachment's name leads out of a folder.
pub fn a_mail(bytes: &[u8]) -> bool {
    let fetched = Fetched { content: bytes.to_vec(), ..Fetched::default() };
    let mut mail = Message::parse(Summary::parse("inbox-1-1".parse().unwrap(), "INBOX".to_owned(), &fetched), bytes);
    assert!(!mail.summary.subject.contains(['\r', '\n']));
    assert!(mail.attachments.iter().all(|file| !file.name.contains('/') && file.name != ".."));
    mail::remove_history([&mut mail.text.clone(), &mut mail.text].into_iter());
    !mail.summary.from.is_empty()
}

pub fn some_calendars() -> Vec<Vec<u8>> {
    let lines = "BEGIN:VCALENDAR BEGIN:VEVENT UID:a SUMMARY:é DTSTART;TZID=America/New_York:20270301T090000 DURATION:P1DT1H
        RRULE:FREQ=MONTHLY;INTERVAL=1;BYDAY=MO,-1FR;BYSETPOS=1,-1;COUNT=9 EXDATE:20270326T130000Z RDATE;VALUE=DATE:20270310 END:VEVENT
        BEGIN:VEVENT UID:a RECURRENCE-ID;RANGE=THISANDFUTURE:20270405T130000Z DTSTART:20270402T100000Z DTEND:20270402T110000Z END:VEVENT
        END:VCALENDAR";
    vec![lines.split_whitespace().flat_map(|line| [line, "\r\n"]).collect::<String>().into()]
}

/// No event ends before it starts, and each can be put in words.
pub fn a_calendar(bytes: &[u8]) -> bool {
    let reader = Reader { zone: TimeZone::get("Europe/Berlin").unwrap(), addresses: vec!["me@example.org".to_owned()] };
    let range = "2027-03-01T00:00+01".parse().unwrap().."2027-04-06T00:00+02".parse().unwrap();
    let mut has_events = false;
    for document in Document::parse_all(&String::from_utf8_lossy(bytes), &reader).unwrap_or_default() {
        for found in document.events("", &range, &reader, &mut Vec::new(), &mut Cost::default()).unwrap_or_default() {
            assert!(found.event.span.start <= found.event.span.end && !found.event.words().is_empty());
            has_events = true;
        }
    }
    has_events
}

pub fn some_replies() -> Vec<Vec<u8>> {
    let reply =
        "$\\frac{é}{2} \\text{<script>}$ \\[x^{<img}\\]\n\n```rust\nlet é = \"<script>\\\"\"; /* <img */ 0x1f\n```\n";
    vec![reply.into()]
}

/// No markup gets through.
pub fn a_reply(bytes: &[u8]) -> bool {
    let html = http::pages::markdown::render(&String::from_utf8_lossy(bytes), &"ada".parse().unwrap());
    assert!(!html.contains("<script") && !html.contains("<img"), "{html}");
    !html.is_empty()
}

/// Each file is its path on a line, and then its content. A form feed is between two files.
pub fn some_homes() -> Vec<Vec<u8>> {
    let openclaw = [
        "openclaw.json\n{agents: {list: [{id: 'a', heartbeat: {every: '2h'}}]}, mcp: {servers: {b: {command: 'c', args: ['${D}']}}}}",
        r#"cron/jobs.json
        {"jobs": [{"schedule": {"expr": "0 0 7 * * *", "atMs": 5}, "payload": {"argv": ["sh", "-c", "é"]}}]}"#,
        ".env\nD='made-up-value-1' # mine\nOPENAI_API_KEY=made-up-value-2\n",
        "workspace/IDENTITY.md\n- **Name:** Wrén\n- **Emoji:**\n  _(pick one)_\n",
    ];
    let hermes = [
        "config.yaml\nmodel: &m\n  provider: custom\n  base_url: http://a.example\n  default: é\nproviders: {b: *m}\n",
        r#"cron/jobs.json
        {"jobs": [{"script": "a/scripts/b.sh", "schedule": {"minutes": 90, "run_at": "2030-01-02"}}]}"#,
        "memories/USER.md\nAna\n§\nLisbon",
    ];
    vec![openclaw.join("\x0c").into(), hermes.join("\x0c").into()]
}

pub fn zip_of_home(bytes: &[u8]) -> Vec<u8> {
    zip_of(bytes.split(|byte| *byte == 0x0c).filter_map(|file| {
        let end = memchr::memchr(b'\n', file)?;
        Some((str::from_utf8(&file[..end]).ok()?, &file[end + 1..]))
    }))
}

/// A home gives a plan, or a refusal that says what is wrong with it.
pub fn a_home(bytes: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let mut upload = tempfile::tempfile().unwrap();
    upload.write_all(&zip_of_home(bytes)).unwrap();
    let plan = import::read(upload, scratch.path(), &|_| Ok(()));
    assert!(!matches!(plan, Err(agent::Error::Files(_))), "{:?}", plan.err());
    plan.is_ok()
}
