//! How each file of the copy was when it was last the same as the host's, kept across boots.
//!
//! The file is a log, with a line of JSON for each change, which is written afresh when it has grown stale.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A file's inode, length and time of change.
pub type Stamp = [u64; 3];
pub type Stamps = BTreeMap<String, Stamp>;

#[derive(Default, Serialize, Deserialize)]
struct Line {
    /// An edition and a tree, unless the copy is being written.
    tag: Option<(String, String)>,
    stamps: Vec<(String, Option<Stamp>)>,
}

pub struct Ledger {
    path: PathBuf,
    stamps: Stamps,
    /// With the stamps that have yet to be written.
    next: Line,
    /// How many lines and stamps the file has, or `None` if it must not be added to.
    written: Option<usize>,
}

impl Ledger {
    /// One that is missing or torn has no base.
    pub fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap_or_default();
        let lines: Result<Vec<Line>, _> = text.lines().map(serde_json::from_str).collect();
        let mut ledger = Self { path, stamps: Stamps::new(), next: Line::default(), written: None };
        for Line { tag, stamps } in lines.ok().filter(|_| text.ends_with('\n')).unwrap_or_default() {
            *ledger.written.get_or_insert(0) += 1 + stamps.len();
            ledger.note(stamps);
            ledger.next = Line { tag, stamps: Vec::new() };
        }
        ledger
    }

    pub fn base(&self, edition: &str) -> Option<String> {
        self.next.tag.clone().filter(|(own, _)| own == edition).map(|(_, base)| base)
    }

    pub fn stamps(&self) -> &Stamps {
        &self.stamps
    }

    pub fn note(&mut self, stamps: impl IntoIterator<Item = (String, Option<Stamp>)>) {
        for (path, stamp) in stamps {
            match stamp {
                Some(stamp) => self.stamps.insert(path.clone(), stamp),
                None => self.stamps.remove(&path),
            };
            self.next.stamps.push((path, stamp));
        }
    }

    pub fn unsettle(&mut self, is_emptied: bool) -> io::Result<()> {
        if is_emptied {
            (self.stamps, self.written) = Default::default();
        }
        self.write(None)
    }

    pub fn settle(&mut self, edition: &str, base: &str) -> io::Result<()> {
        self.write(Some((edition.to_owned(), base.to_owned())))
    }

    fn write(&mut self, tag: Option<(String, String)>) -> io::Result<()> {
        let kept = self.written.take().filter(|written| *written < 2 * self.stamps.len() + 1000);
        let mut line = Line {
            tag: tag.clone(),
            stamps: std::mem::replace(&mut self.next, Line { tag, stamps: Vec::new() }).stamps,
        };
        if kept.is_none() {
            line.stamps = self.stamps.iter().map(|(path, stamp)| (path.clone(), Some(*stamp))).collect();
        }
        let mut file =
            if kept.is_some() { File::options().append(true).open(&self.path) } else { File::create(&self.path) }?;
        file.write_all((serde_json::to_string(&line)? + "\n").as_bytes())?;
        file.sync_data()?;
        self.written = Some(kept.unwrap_or(0) + 1 + line.stamps.len());
        Ok(())
    }
}
