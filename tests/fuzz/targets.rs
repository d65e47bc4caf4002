//! What must hold for any bytes at all, for each thing that Ingle parses itself. libFuzzer and the seeded tests share these.

#[allow(dead_code)]
#[path = "../../guest/src/network/dns.rs"]
mod dns;
#[path = "household.rs"]
pub mod household;

use std::io::{self, Read, Write};
use std::path::Component;

use backup::archive;
use bytes::Bytes;
use flate2::Compression;
use futures_util::{FutureExt, stream};
use gateway::Host;
use gateway::sniff::{Opening, classify};
use ingle_guest::frame::{self, Frame};
use ingle_guest::line::Line;
use ingle_guest::protocol::{Call, Reply};
use memory::{MemoryPath, note, text_of, words};
use model::{Kind, pump};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tool::skills::{Collection, Package};

pub struct Target {
    pub name: &'static str,
    /// Inputs that are all accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics on a fault, and says whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 11] = [
    Target { name: "frames", seeds: some_frames, check: frames },
    Target { name: "dns", seeds: some_queries, check: query },
    Target { name: "hellos", seeds: some_openings, check: opening },
    Target { name: "streams", seeds: some_streams, check: provider_stream },
    Target { name: "notes", seeds: some_notes, check: a_note },
    Target { name: "skills", seeds: some_skills, check: skills },
    Target { name: "backups", seeds: some_backups, check: backup },
    Target { name: "mails", seeds: household::some_mails, check: household::a_mail },
    Target { name: "calendars", seeds: household::some_calendars, check: household::a_calendar },
    Target { name: "replies", seeds: household::some_replies, check: household::a_reply },
    Target { name: "homes", seeds: household::some_homes, check: household::a_home },
];

/// All of these read from memory, so none has to wait.
fn now<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().unwrap()
}

fn some_frames() -> Vec<Vec<u8>> {
    let messages = [
        json!({"reply": "hello", "version": 1, "network_fault": "none"}),
        json!({"reply": "exited", "code": 3, "cause": "finished", "logged": false}),
        json!({"reply": "terminal", "id": "a-1"}),
        json!({"reply": "memory", "base": "abc", "is_flooded": false}),
        json!({"reply": "refused", "reason": "no_such_file", "message": "no"}),
        json!({"call": "connect", "host": "B\u{fc}cher.Example.", "port": 443}),
        json!({"call": "connect", "host": "0x7f.1", "port": 80}),
        json!({"call": "connect", "host": "[::ffff:10.0.0.1]", "port": 22}),
    ];
    let framed = |message| {
        let mut bytes = Vec::new();
        now(frame::write_message(&mut bytes, &message)).unwrap();
        now(frame::write_data(&mut bytes, frame::Stream::Main, b"some output")).unwrap();
        bytes
    };
    messages.map(framed).into()
}

/// What is read can be written and read again, and a host that a guest names has one spelling.
fn frames(bytes: &[u8]) -> bool {
    let (mut rest, mut is_accepted) = (bytes, false);
    while let Ok(frame) = now(frame::read::<Reply>(&mut rest)) {
        is_accepted = true;
        match frame {
            Frame::Data(_, data) => assert!(data.len() <= frame::MAX_DATA),
            Frame::Message(reply) => {
                let mut again = Vec::new();
                now(frame::write_message(&mut again, &reply)).unwrap();
                assert_eq!(now(frame::read(&mut &again[..])).unwrap(), Frame::Message(reply));
            }
        }
    }
    if let Ok(Frame::Message(Call::Connect { host, .. })) = now(frame::read(&mut &bytes[..])) {
        is_accepted = true;
        if let Ok(host) = host.parse::<Host>() {
            assert_eq!(host.to_string().parse().ok(), Some(host));
        }
    }
    let mut carried = Vec::new();
    let is_whole = now(Line::new(tokio::io::join(bytes, tokio::io::sink())).read_to_end(&mut carried)).is_ok();
    assert!(!is_whole || bytes.windows(4).any(|four| four == [0; 4]), "a line ended without its end");
    is_accepted
}

fn some_queries() -> Vec<Vec<u8>> {
    let query = |rest: &[u8]| [b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0", rest].concat();
    vec![query(b"\x03www\x07Example\x03org\0\0\x01\0\x01"), query(b"\x01a\0\0\x1c\0\x01\0\0\x29\x10\0\0\0\0\0\0\0")]
}

/// An answer repeats its question, and its address leads back to a name.
fn query(bytes: &[u8]) -> bool {
    let names = dns::Names::default();
    let Some(answer) = dns::answer(bytes, &names) else { return false };
    let [asked, answered] = [bytes, &answer].map(|packet| simple_dns::Packet::parse(packet).unwrap());
    assert!(answered.id() == asked.id() && answered.questions[0].qname == asked.questions[0].qname);
    if !answered.answers.is_empty() {
        assert!(names.name_of((*answer.last_chunk::<4>().unwrap()).into()).unwrap().len() <= 253);
    }
    assert_eq!(dns::answer(&answer, &names), None, "two resolvers could answer each other for ever");
    true
}

fn some_openings() -> Vec<Vec<u8>> {
    let sized = |width: usize, parts: &[&[u8]]| {
        let body = parts.concat();
        [&body.len().to_be_bytes()[8 - width..], &body].concat()
    };
    let name = sized(2, &[&sized(2, &[b"\0", &sized(2, &[b"www.example.com"])])]);
    let extensions = sized(2, &[b"\0\0", &name, b"\0\x0d\0\x04\0\x02\x04\x03", b"\0\x2b\0\x03\x02\x03\x04"]);
    let hello = [&[1][..], &sized(3, &[b"\x03\x03", &[7; 32], b"\0\0\x02\x13\x01\x01\0", &extensions])].concat();
    let records =
        |size| hello.chunks(size).flat_map(|part| [&b"\x16\x03\x01"[..], &sized(2, &[part])].concat()).collect();
    vec![records(1000), records(40), b"GET /a HTTP/1.1\r\nHost: example.com\r\n\r\n".into(), b"SSH-2.0-x\r\n".into()]
}

/// A client can't be given another name, or none, by how it splits its first bytes.
fn opening(bytes: &[u8]) -> bool {
    let whole = classify(bytes);
    for length in (0..bytes.len()).step_by(bytes.len() / 16 + 1) {
        match classify(&bytes[..length]) {
            early @ (Opening::Tls(_) | Opening::Http | Opening::Ssh) => {
                assert!(whole == early || whole == Opening::BrokenTls, "{early:?} became {whole:?}");
            }
            Opening::Other => assert!(!matches!(whole, Opening::Tls(_) | Opening::Http), "{whole:?} was missed"),
            _ => {}
        }
    }
    matches!(whole, Opening::Tls(Some(_)) | Opening::Http | Opening::Ssh)
}

fn some_streams() -> Vec<Vec<u8>> {
    let block = |index, start, delta| {
        [
            json!({"type": "content_block_start", "index": index, "content_block": start}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
        ]
    };
    let anthropic = [
        &[json!({"type": "message_start", "message": {"usage": {"input_tokens": 9}}})][..],
        &block(0, json!({"type": "thinking"}), json!({"type": "thinking_delta", "thinking": "Hm"})),
        &block(1, json!({"type": "text"}), json!({"type": "text_delta", "text": "Caf\u{e9} \u{1f525}"})),
        &block(
            2,
            json!({"type": "tool_use", "id": "a", "name": "b"}),
            json!({"type": "input_json_delta", "partial_json": "{}"}),
        ),
        &[json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}})],
    ];
    let delta = |delta| json!({"choices": [{"delta": delta}]});
    let chat = vec![
        delta(json!({"reasoning": "Hm", "reasoning_details": [{"type": "text", "index": 0, "text": "Hm"}]})),
        delta(json!({"content": "Caf\u{e9}"})),
        delta(json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "b", "arguments": "{"}}]})),
        delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]})),
        json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "completion_tokens": 3}}),
    ];
    let item = |item| json!({"type": "response.output_item.done", "item": item});
    let responses = vec![
        json!({"type": "response.output_text.delta", "delta": "Caf\u{e9}"}),
        item(json!({"type": "message", "content": [{"text": "Caf\u{e9}"}]})),
        item(json!({"type": "function_call", "call_id": "a", "name": "b", "arguments": "{}"})),
        json!({"type": "response.completed", "response": {"usage": {"input_tokens": 9, "output_tokens": 3}}}),
    ];
    let written = |start: &str, end: &str, events: &[serde_json::Value]| {
        let events = events.iter().map(|event| format!("data: {event}{end}{end}"));
        [start.to_owned()].into_iter().chain(events).collect::<String>().into_bytes()
    };
    vec![
        written("event: ping\n\n", "\n", &anthropic.concat()),
        written(": keepalive\r\n\r\n", "\r\n", &chat),
        written("\u{feff}", "\n", &responses),
    ]
}

/// A reply is the same however the network cuts it up.
fn provider_stream(bytes: &[u8]) -> bool {
    let decode = |kind: Kind, size| {
        let pieces: Vec<io::Result<_>> = bytes.chunks(size).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
        let (response, mut decoder) =
            (hyper::Response::new(reqwest::Body::wrap_stream(stream::iter(pieces))), kind.decoder());
        now(pump(response.into(), &mut *decoder, &mut |_| {})).ok()?;
        Some((decoder.usage(), decoder.finish()?))
    };
    let replies = [Kind::Anthropic, Kind::OpenaiChat, Kind::OpenaiResponses].map(|kind| {
        let reply = decode(kind, usize::MAX);
        assert!(reply.is_none() || reply == decode(kind, bytes.len() % 61 + 2));
        reply
    });
    replies.iter().any(Option::is_some)
}

fn some_notes() -> Vec<Vec<u8>> {
    let note = "people/Zo\u{eb}.md\n---\nid: zoe\ntitle: \"Zo\u{eb}: \u{130}stanbul\"\naliases:\n  - &a Z\n  - *a\ntags: [a, {b: c}]\n---\n\
        # \u{dc}ber \u{6771}\u{4eac}\n\nShe ran\u{2003}home, see [[Pipes#Cold|pipes]] and [b](b%20c.md).\n\
        \x20<aside>\n> [!tip] [\u{e9}](d (e.md)\n</aside>\n";
    let in_utf16 = [0xfeff].into_iter().chain(note.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    vec![
        note.into(),
        (note.to_owned() + &"Long\u{a0}words \u{fb01}ne e\u{301}. ".repeat(20) + "Boiler").into(),
        in_utf16,
    ]
}

/// Its first line is also tried as a path. Any text is a note, and what a search marks in it can be shown.
fn a_note(bytes: &[u8]) -> bool {
    let Ok(text) = text_of(bytes) else { return false };
    let (path, text) = text.split_once('\n').unwrap_or_default();
    if let Ok(path) = MemoryPath::typed(path) {
        assert!(path.as_str().split('/').all(|part| !part.is_empty() && !part.starts_with('.')));
    }
    let note = note::Parsed::of(path, text);
    assert!(text.ends_with(note.body) && note.title.chars().count() <= 200);
    note.links().iter().map(String::as_str).chain(note.names(path)).for_each(|name| drop(note::key(name)));
    for kind in ["a.md", "a.csv", "a.canvas"] {
        note::Parsed::of(kind, text).markdown();
    }
    let all: Vec<_> = words::words(text).collect();
    assert!(all.iter().all(|(place, _)| text.get(place.clone()).is_some()));
    let last_term = all.last().map(|(_, word)| words::language_of(text).term(word));
    let (snippet, marks) = words::snippet(text, &last_term.into_iter().collect());
    assert!(marks.iter().all(|mark| snippet.get(mark.clone()).is_some()));
    assert!(marks.is_sorted_by(|one, next| one.end <= next.start));
    true
}

pub fn zip_of<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, content) in files {
        if zip.start_file(name, options).is_ok() {
            zip.write_all(content).unwrap();
        }
    }
    zip.finish().unwrap().into_inner()
}

fn some_skills() -> Vec<Vec<u8>> {
    let manifest = b"---\nname: tides\ndescription: >\n  Says when: high tide.\nmetadata: {a: [1]}\n---\nRun it.\n";
    vec![manifest.into(), zip_of([("top/tides/SKILL.md", &manifest[..]), ("top/tides/scripts/run", b"#!/bin/sh\n")])]
}

/// No file of a skill lies outside its folder.
fn skills(bytes: &[u8]) -> bool {
    let Ok(Collection { packages, .. }) = Collection::read(bytes, "", "") else { return false };
    for Package { name, description, files, .. } in packages {
        assert!(!description.contains('\n') && !name.contains('/'));
        assert!(files.iter().all(|file| is_inside(format!("{name}/{}", file.path))));
    }
    true
}

fn is_inside(path: impl AsRef<std::path::Path>) -> bool {
    path.as_ref().components().all(|part| matches!(part, Component::Normal(_)))
}

/// Without their gzip, whose checksum would refuse every change.
fn some_backups() -> Vec<Vec<u8>> {
    let (mut packed, mut plain, file) = (Vec::new(), Vec::new(), tempfile::NamedTempFile::new().unwrap());
    std::os::unix::fs::FileExt::write_all_at(file.as_file(), b"after a hole", 8192).unwrap();
    let mut writer = archive::Writer::new(&mut packed).unwrap();
    for name in [archive::DATABASE, archive::VAULT_KEY, &format!("memory/{}", "long/".repeat(30))] {
        writer.add(name.as_ref(), file.path()).unwrap();
    }
    let report =
        json!({"taken_at": "2026-01-01T00:00:00Z", "agents": 1, "has_disks": false, "disks": [], "left_out": []});
    writer.finish(&serde_json::from_value(report).unwrap()).unwrap();
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut plain).unwrap();
    vec![plain]
}

/// Nothing is taken from an archive but files and folders within the data folder.
fn backup(bytes: &[u8]) -> bool {
    let mut plain = bytes.to_vec();
    for block in plain.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    let packed = flate2::read::GzEncoder::new(&plain[..], Compression::none());
    let report = archive::read(packed, |path, entry| {
        let kind = entry.header().entry_type();
        assert!(is_inside(path) && archive::PARTS.iter().any(|part| path.starts_with(part)));
        assert!(kind.is_file() || kind.is_dir() || kind.is_gnu_sparse());
        Ok(io::copy(&mut entry.take(1 << 16), &mut io::sink()).map(drop)?)
    });
    report.is_ok()
}
