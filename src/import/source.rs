//! The files of an upload. It keeps track of which have been read, so that all the others can be named as left out.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use base::ids::Invalid;
use base::text::decode;
use rusqlite::Connection;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use upload::{Archive, Packed, ReadError, Refused};
use vault::{Scrubber, Spellings};

use super::LARGEST_UPLOAD;
use super::homes::{INSTALLED, bulk_in};
use super::keys::mask_known_shapes;
use super::report::Remarks;

/// Of a file that is read whole, such as a note or a list of jobs.
pub const LARGEST_TEXT: u64 = 4 << 20;

/// Every file is searched for each of the assistant's keys.
const MOST_SECRETS: usize = 1000;

/// Of one table of a database.
const MOST_ROWS: usize = 10_000;
const LARGEST_TABLE: usize = 64 << 20;

pub struct Source {
    archive: Archive<'static>,
    used: HashSet<String>,
    /// The keys that the assistant has. No note, skill or file may bring one into a machine.
    secrets: Spellings,
    /// Whether a word is masked for having the shape of a key.
    masks_shapes: bool,
    scratch: PathBuf,
    scratch_files: u32,
    /// Set once the upload as a whole has proved too large.
    past_limit: Option<Invalid>,
    pub remarks: Remarks,
}

impl Source {
    pub fn open(zip: File, scratch: &Path) -> Result<Self, Invalid> {
        let mut archive = Archive::open(BufReader::new(zip), LARGEST_UPLOAD)?;
        let remarks = Remarks { lost: std::mem::take(&mut archive.refused), ..Remarks::default() };
        let (used, secrets, scratch) = (HashSet::new(), Spellings::of([]), scratch.to_owned());
        Ok(Self { archive, used, secrets, masks_shapes: true, scratch, scratch_files: 0, past_limit: None, remarks })
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.archive.files.keys()
    }

    pub fn unpacked_size(&self) -> u64 {
        self.archive.files.values().fold(0, |sum: u64, file| sum.saturating_add(file.size)).min(LARGEST_UPLOAD)
    }

    pub fn has(&self, path: &str) -> bool {
        self.archive.files.contains_key(path)
    }

    /// `folder` is empty, or ends with a slash.
    pub fn has_folder(&self, folder: &str) -> bool {
        self.archive.files_under(folder).next().is_some()
    }

    /// The files in a folder and below it, each by its path from there.
    pub fn files_in(&self, folder: &str) -> Vec<(String, Packed)> {
        self.archive.files_under(folder).map(|(path, file)| (path[folder.len()..].to_owned(), *file)).collect()
    }

    /// The names of the folders in a folder.
    pub fn folders_in(&self, folder: &str) -> Vec<String> {
        let inside = self.archive.files_under(folder).filter_map(|(path, _)| path[folder.len()..].split_once('/'));
        let mut names: Vec<_> = inside.map(|(name, _)| name.to_owned()).collect();
        names.dedup();
        names
    }

    /// The folders below `folder` that the upload lists and that have no file, each by its path from there.
    pub fn empty_folders_in(&self, folder: &str) -> Vec<String> {
        let below = self.archive.folders.range(folder.to_owned()..).take_while(|path| path.starts_with(folder));
        below.filter(|path| !self.has_folder(path)).map(|path| path[folder.len()..].to_owned()).collect()
    }

    pub fn is_used(&self, path: &str) -> bool {
        self.used.contains(path)
    }

    /// For a file that has been accounted for without being read.
    pub fn mark_used(&mut self, path: &str) {
        self.used.insert(path.to_owned());
    }

    pub fn mark_folder_used(&mut self, folder: &str) {
        self.used.extend(self.archive.files_under(folder).map(|(path, _)| path.clone()));
    }

    pub fn set_secrets(&mut self, secrets: &[SecretString]) -> Result<(), Invalid> {
        let distinct: HashSet<&str> = secrets.iter().map(|secret| secret.expose_secret()).collect();
        if distinct.len() > MOST_SECRETS {
            return Err(Invalid(format!(
                "the settings have over {MOST_SECRETS} keys and passwords. Remove those that are not in use"
            )));
        }
        self.secrets = Spellings::of(secrets);
        Ok(())
    }

    /// Ingle's own export must come back unchanged: a conversation names each of its files by its digest.
    pub fn keep_key_shaped_words(&mut self) {
        self.masks_shapes = false;
    }

    pub fn link_target(&mut self, link: Packed) -> Option<String> {
        String::from_utf8(self.archive.read(link, 4096).ok()?).ok()
    }

    /// A place for a new file, which lasts until the import has ended.
    pub fn scratch_file(&mut self) -> PathBuf {
        self.scratch_files += 1;
        self.scratch.join(self.scratch_files.to_string())
    }

    /// `None` if it is not there. Also if it can't be read, and then it is on record as lost.
    fn unpack(&mut self, path: &str, largest: u64, output: &mut impl Write) -> Option<()> {
        let file = *self.archive.files.get(path)?;
        self.mark_used(path);
        let why = match self.archive.unpack(file, largest, output) {
            Ok(()) if file.is_link => "it is a link. Put what it leads to in its place".to_owned(),
            Ok(()) => return Some(()),
            Err(ReadError::TooLarge) => format!("it is over {} MiB", largest >> 20),
            Err(ReadError::Unreadable(why)) => why,
            Err(ReadError::PastLimit(error)) => {
                self.past_limit = Some(error);
                return None;
            }
        };
        self.remarks.lose(path, why);
        None
    }

    /// As it is, with any keys.
    pub fn bytes(&mut self, path: &str, largest: u64) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        self.unpack(path, largest, &mut content)?;
        Some(content)
    }

    /// With `\n` for its line ends, and with any keys.
    pub fn text(&mut self, path: &str) -> Option<String> {
        let bytes = self.bytes(path, LARGEST_TEXT)?;
        let decoded = decode(&bytes, None);
        if decoded.is_lossy {
            self.remarks.lose(
                &format!("Some characters of {path}"),
                "it is not valid UTF-8. Save it as that, and import it again",
            );
        }
        Some(decoded.text.replace("\r\n", "\n").replace('\r', "\n"))
    }

    /// It may have comments and spare commas, as a file that someone has edited does.
    pub fn json(&mut self, path: &str) -> Option<Value> {
        let parsed = jsonc_parser::parse_to_serde_value(&self.text(path)?, &Default::default());
        parsed.inspect_err(|error| self.remarks.lose(path, format!("it can't be read ({error})"))).ok()
    }

    fn masked(&self, content: &[u8]) -> Vec<u8> {
        let mut clean = self.secrets.scrub(content);
        if self.masks_shapes {
            mask_known_shapes(&mut clean);
        }
        clean
    }

    /// `place` is what the user is told had a key in it.
    pub fn text_without_keys(&mut self, place: &str, text: String) -> String {
        let clean = self.masked(text.as_bytes());
        if clean != text.as_bytes() {
            self.note_key_in(place);
        }
        String::from_utf8_lossy(&clean).into_owned()
    }

    /// As [`Self::bytes`], but without keys. `None` also for a file that can't be masked.
    pub fn file_without_keys(&mut self, path: &str, largest: u64) -> Option<Vec<u8>> {
        let content = self.bytes(path, largest)?;
        let clean = self.masked(&content);
        (clean == content || self.may_come_masked(path, content.contains(&0))).then_some(clean)
    }

    /// For a file that has a key. Asterisks would damage a binary one, such as a database, so that is left out whole.
    fn may_come_masked(&mut self, path: &str, is_binary: bool) -> bool {
        if is_binary {
            self.remarks.leave_out(path, "it has a key in it, and is not text, so the key can't be masked");
        } else {
            self.note_key_in(path);
        }
        !is_binary
    }

    pub fn has_a_key(&self, text: &str) -> bool {
        self.secrets.scrub(text.as_bytes()) != text.as_bytes()
    }

    fn note_key_in(&mut self, place: &str) {
        let why = "an agent holds no keys, so asterisks take its place. Give it that one under Secrets";
        self.remarks.leave_out(&format!("A key in {place}"), why);
    }

    /// Unpacks a file of any size to `to`, without keys.
    pub fn save(&mut self, path: &str, to: &Path) -> io::Result<Option<PathBuf>> {
        if self.archive.files.get(path).is_some_and(|file| file.size <= LARGEST_TEXT) {
            let Some(content) = self.file_without_keys(path, LARGEST_TEXT) else { return Ok(None) };
            std::fs::write(to, content)?;
            return Ok(Some(to.to_owned()));
        }
        let (scrubber, file) = (self.secrets.scrubber(), File::create(to)?);
        let mut output = Scrubbed { scrubber, file, asterisks_in: 0, asterisks_out: 0, is_binary: false };
        if self.unpack(path, LARGEST_UPLOAD, &mut output).is_none() {
            return Ok(None);
        }
        let rest = output.scrubber.finish();
        output.file.write_all(&rest)?;
        let has_no_key = output.asterisks_out + asterisks(&rest) == output.asterisks_in;
        Ok((has_no_key || self.may_come_masked(path, output.is_binary)).then(|| to.to_owned()))
    }

    /// Opens a copy of an SQLite file. It is read with its log, which may have all of the recent changes.
    pub fn database(&mut self, path: &str) -> io::Result<Option<Database>> {
        let copy = self.scratch_file();
        self.mark_used(&format!("{path}-shm"));
        for ending in ["", "-wal"] {
            let mut file = File::create(format!("{}{ending}", copy.display()))?;
            if self.unpack(&format!("{path}{ending}"), LARGEST_UPLOAD, &mut file).is_none() && ending.is_empty() {
                return Ok(None);
            }
        }
        let open = || {
            let db = Connection::open(&copy)?;
            db.execute_batch(
                "PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON; SELECT count(*) FROM sqlite_schema",
            )?;
            Ok::<_, rusqlite::Error>(Database { db, path: path.to_owned() })
        };
        Ok(open().inspect_err(|error| self.remarks.lose(path, format!("it can't be read ({error})"))).ok())
    }

    /// Names all that has not been read, a folder at a time.
    pub fn finish(mut self, home: &str) -> Result<Remarks, Invalid> {
        if let Some(error) = self.past_limit {
            return Err(error);
        }
        let mut folders_in_use = HashSet::new();
        for path in &self.used {
            folders_in_use.extend(path.match_indices('/').map(|(end, _)| &path[..end]));
        }
        let mut unread = BTreeMap::new();
        for path in self.archive.files.keys().filter(|path| !self.used.contains(*path) && !is_a_leftover(path)) {
            let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
            let whole = folders.find(|folder| !folders_in_use.contains(folder)).unwrap_or(path);
            let name = whole.strip_prefix(home).unwrap_or(whole);
            unread.insert(name, why_unread(name));
        }
        self.remarks.left_out.extend(unread.into_iter().map(|(name, why)| Refused::new(name, why)));
        for one in self.remarks.left_out.iter_mut().chain(&mut self.remarks.lost).filter(|_| !home.is_empty()) {
            one.path = one.path.replacen(home, "", 1);
        }
        Ok(self.remarks)
    }
}

/// Locks, and a program's own copies of its settings.
fn is_a_leftover(path: &str) -> bool {
    path.ends_with(".lock") || path.contains(".json.bak") || path.contains("-lock.sqlite") || path.ends_with("-shm")
}

fn why_unread(name: &str) -> &'static str {
    let last = upload::file_name(name);
    match last {
        "sessions" | "state.db" | "state.db-wal" => "past conversations stay where they are",
        ".git" => "it is the folder's history. The files themselves come",
        _ if INSTALLED.contains(&last) => "it holds installed packages, which the agent can install again",
        _ if bulk_in(name).is_some() => "it is a cache, a log, or a part of the program",
        _ => "Ingle has no use for it",
    }
}

struct Scrubbed {
    scrubber: Scrubber,
    file: File,
    /// If more go out than have come in, a key has been masked.
    asterisks_in: usize,
    asterisks_out: usize,
    is_binary: bool,
}

fn asterisks(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'*').count()
}

impl Write for Scrubbed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let clean = self.scrubber.feed(bytes);
        self.asterisks_in += asterisks(bytes);
        self.asterisks_out += asterisks(&clean);
        self.is_binary |= bytes.contains(&0);
        self.file.write_all(&clean)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub struct Database {
    db: Connection,
    path: String,
}

impl Database {
    /// The rows of a table, as text. None, if this version has no such table. Those past a limit are on record as lost.
    pub fn rows<const N: usize>(&self, table: &str, columns: [&str; N], remarks: &mut Remarks) -> Vec<[String; N]> {
        let place = format!("{table} in {}", self.path);
        let read = |remarks: &mut Remarks| -> rusqlite::Result<Vec<[String; N]>> {
            // Only a plain table is read. A view could be a query that never ends.
            if !self
                .db
                .prepare("SELECT 1 FROM sqlite_schema WHERE type = 'table' AND rootpage > 0 AND name = ?")?
                .exists([table])?
            {
                return Ok(Vec::new());
            }
            let columns = columns.map(|column| format!("substr({column}, 1, {})", LARGEST_TEXT + 1)).join(", ");
            let mut query = self.db.prepare(&format!("SELECT {columns} FROM {table}"))?;
            let parse = |row: &rusqlite::Row| Ok(std::array::from_fn(|place| row.get(place).unwrap_or_default()));
            let mut rows = Vec::new();
            let mut size = 0;
            for (index, row) in query.query_map([], parse)?.enumerate() {
                let row: [String; N] = row?;
                size += row.iter().map(String::len).sum::<usize>();
                if index == MOST_ROWS || size > LARGEST_TABLE {
                    let why = format!("a table can have {MOST_ROWS} rows, of {} MiB together", LARGEST_TABLE >> 20);
                    remarks.lose(&format!("The rest of {place}"), why);
                    break;
                }
                if row.iter().any(|text| text.len() as u64 > LARGEST_TEXT) {
                    remarks.lose(&format!("A row of {place}"), format!("it is over {} MiB", LARGEST_TEXT >> 20));
                } else {
                    rows.push(row);
                }
            }
            Ok(rows)
        };
        read(remarks)
            .inspect_err(|error| remarks.lose(&place, format!("it can't be read ({error})")))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_past_the_limit_are_on_record_as_lost() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch("CREATE TABLE jobs (name TEXT)").unwrap();
        for _ in 0..=MOST_ROWS {
            db.execute("INSERT INTO jobs VALUES ('a')", []).unwrap();
        }
        let mut remarks = Remarks::default();
        let rows = Database { db, path: "state".to_owned() }.rows("jobs", ["name"], &mut remarks);
        assert_eq!((rows.len(), remarks.lost.len()), (MOST_ROWS, 1));
    }
}
