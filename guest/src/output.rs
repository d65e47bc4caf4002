//! A job's output: the last of it in memory, addressed by offset, and optionally all of it in a log file.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Seek, Write};

use ingle_guest::frame::{MAX_DATA, Stream};
use ingle_guest::protocol::{LOG_DIR, LOG_LIMIT};

/// How far a foreground job may run ahead of its reader.
const WINDOW: u64 = 256 << 10;

/// How much is held. What is beyond [`WINDOW`] covers the bytes that were in flight when a connection dropped.
const HELD: u64 = 2 << 20;

/// Older logs are removed to keep them all within this.
const ALL_LOGS_LIMIT: u64 = 4 * LOG_LIMIT;

#[derive(Default)]
pub struct Output {
    chunks: VecDeque<Chunk>,
    end: u64,
    /// How far any reader has got.
    sent: u64,
}

struct Chunk {
    offset: u64,
    stream: Stream,
    bytes: Vec<u8>,
}

pub enum Next {
    Data(Stream, Vec<u8>),
    SkipTo(u64),
}

impl Output {
    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        match self.chunks.back_mut() {
            Some(last) if last.stream == stream && last.bytes.len() + bytes.len() <= MAX_DATA => {
                last.bytes.extend_from_slice(bytes);
            }
            _ => self.chunks.push_back(Chunk { offset: self.end, stream, bytes: bytes.to_vec() }),
        }
        self.end += bytes.len() as u64;
        while self.chunks.front().is_some_and(|first| self.end - first.offset > HELD) {
            self.chunks.pop_front();
        }
    }

    /// What a reader at `offset` gets next, if there is anything yet.
    pub fn next(&self, offset: u64) -> Option<Next> {
        if offset >= self.end {
            return None;
        }
        Some(match self.chunks.partition_point(|chunk| chunk.offset <= offset).checked_sub(1) {
            Some(index) => {
                let chunk = &self.chunks[index];
                Next::Data(chunk.stream, chunk.bytes[(offset - chunk.offset) as usize..].to_vec())
            }
            None => Next::SkipTo(self.chunks.front().map_or(self.end, |first| first.offset)),
        })
    }

    pub fn mark_sent(&mut self, offset: u64) {
        self.sent = self.sent.max(offset);
    }

    pub fn has_room(&self) -> bool {
        self.end.saturating_sub(self.sent) < WINDOW
    }

    pub fn len(&self) -> u64 {
        self.end
    }

    pub fn held(&self) -> u64 {
        self.chunks.front().map_or(0, |first| self.end - first.offset)
    }
}

/// A job's log file. It is not made until there are `from` bytes for it, so most jobs leave nothing behind.
pub struct Log {
    path: String,
    from: u64,
    size: u64,
    sink: Sink,
}

enum Sink {
    Pending(Vec<u8>),
    Open(File),
    Broken,
}

impl Log {
    pub fn new(path: String, from: u64) -> Self {
        let mut log = Self { path, from, size: 0, sink: Sink::Pending(Vec::new()) };
        log.write(&[]);
        log
    }

    /// A full disk ends the log, not the job.
    pub fn write(&mut self, bytes: &[u8]) {
        if self.try_write(bytes).is_err() {
            self.sink = Sink::Broken;
        }
    }

    fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.size += bytes.len() as u64;
        match &mut self.sink {
            Sink::Pending(pending) => {
                pending.extend_from_slice(bytes);
                if self.size >= self.from {
                    make_room()?;
                    let mut file = File::create(&self.path)?;
                    file.write_all(pending)?;
                    self.sink = Sink::Open(file);
                }
                Ok(())
            }
            Sink::Open(file) => file.write_all(bytes),
            Sink::Broken => Ok(()),
        }
    }

    pub fn start_again_if_full(&mut self) {
        if let Sink::Open(file) = &mut self.sink
            && self.size >= LOG_LIMIT
        {
            let _ = file.set_len(0).and_then(|()| file.rewind());
            self.size = 0;
        }
    }

    pub fn is_written(&self) -> bool {
        matches!(self.sink, Sink::Open(_))
    }
}

fn make_room() -> io::Result<()> {
    fs::create_dir_all(LOG_DIR)?;
    let mut logs: Vec<_> = fs::read_dir(LOG_DIR)?
        .flatten()
        .filter_map(|entry| entry.metadata().ok().map(|about| (about.modified().ok(), about.len(), entry.path())))
        .collect();
    logs.sort();
    let mut total = LOG_LIMIT;
    for (_, size, path) in logs.into_iter().rev() {
        total += size;
        if total > ALL_LOGS_LIMIT {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_resumes_in_the_middle_of_a_chunk() {
        let mut output = Output::default();
        output.push(Stream::Main, b"hello");
        output.push(Stream::Stderr, b"oops");
        assert!(matches!(output.next(3), Some(Next::Data(Stream::Main, bytes)) if bytes == b"lo"));
        assert!(matches!(output.next(5), Some(Next::Data(Stream::Stderr, bytes)) if bytes == b"oops"));
        assert!(output.next(9).is_none());
    }

    #[test]
    fn a_reader_that_fell_behind_is_told_what_it_missed() {
        let mut output = Output::default();
        for _ in 0..100 {
            output.push(Stream::Main, &[0; MAX_DATA]);
        }
        assert!(matches!(output.next(0), Some(Next::SkipTo(to)) if to == output.len() - HELD));
    }
}
