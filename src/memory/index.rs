//! A memory's search index and its links: an SQLite file of its own, which holds nothing that can't be made again.
//!
//! It names the tree that it is of, and catches up with the repository before each use.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use base::sys::durable;
use rusqlite::{Connection, Result, Row, ffi, params};
use store::{Sql, value};
use upload::{file_name, relative_to};

use super::note::{Parsed, key, target_of};
use super::path::{is_attachment, plain_text};
use super::repo::{ObjectId, Repo, failed};
use super::words::{language_of, pieces, words};

/// Raise it when the schema or the way of making terms changes. The index is then built again.
const VERSION: u32 = 3;

const SCHEMA: &str = "
    -- `source` has made the vectors, and `origins` is up to date with the commit `traced`.
    CREATE TABLE state (tree TEXT, files INTEGER, notes INTEGER, bytes INTEGER, source TEXT, traced TEXT);
    INSERT INTO state (tree, files, notes, bytes) VALUES (NULL, 0, 0, 0);
    -- A note, which has a `blob`, or something that was said in a conversation, which has its `text` here.
    CREATE TABLE documents (
        id INTEGER PRIMARY KEY, path TEXT UNIQUE, title TEXT, size INTEGER, blob TEXT, conversation TEXT, text TEXT
    );
    CREATE INDEX documents_by_conversation ON documents (conversation) WHERE conversation IS NOT NULL;
    CREATE TABLE conversations (id TEXT PRIMARY KEY, through INTEGER) WITHOUT ROWID;
    CREATE VIRTUAL TABLE terms USING fts5 (names, body, content = '', contentless_delete = 1, tokenize = ascii);
    -- Every word that has been seen, to mend typing mistakes by.
    CREATE TABLE words (word TEXT PRIMARY KEY) WITHOUT ROWID;
    -- Each long term spelled backwards, to find compounds by their last part.
    CREATE TABLE endings (backwards TEXT PRIMARY KEY) WITHOUT ROWID;
    -- How many documents have been seen in each.
    CREATE TABLE languages (language INTEGER PRIMARY KEY, documents INTEGER);
    -- A passage is the bytes from `start` to `end` of a document's body.
    CREATE TABLE vectors (document INTEGER, start INTEGER, end INTEGER, vector BLOB);
    CREATE INDEX vectors_by_document ON vectors (document);
    -- A document gets a new ticket whenever it changes, so that vectors of its old text are not kept.
    CREATE TABLE unembedded (document INTEGER PRIMARY KEY, ticket INTEGER DEFAULT (random()));
    -- From before a forget. The `version` is a document's blob or its text.
    CREATE TABLE saved_vectors (path TEXT, version TEXT, start INTEGER, end INTEGER, vector BLOB);
    CREATE INDEX saved_vectors_by_path ON saved_vectors (path);
    CREATE TRIGGER queue_new_documents AFTER INSERT ON documents BEGIN
        INSERT INTO vectors (document, start, end, vector) SELECT NEW.id, start, end, vector FROM saved_vectors
            WHERE path = NEW.path AND version = coalesce(NEW.blob, NEW.text);
        DELETE FROM saved_vectors WHERE path = NEW.path;
        INSERT INTO unembedded (document) SELECT NEW.id WHERE NOT EXISTS (SELECT 1 FROM vectors WHERE document = NEW.id);
    END;
    CREATE TRIGGER drop_vectors AFTER DELETE ON documents BEGIN
        DELETE FROM vectors WHERE document = OLD.id;
        DELETE FROM unembedded WHERE document = OLD.id;
    END;
    -- The commits that added a note, and last changed it.
    CREATE TABLE origins (path TEXT PRIMARY KEY, first TEXT, last TEXT) WITHOUT ROWID;
    CREATE TABLE names (document INTEGER, name TEXT, rank INTEGER, PRIMARY KEY (document, name)) WITHOUT ROWID;
    CREATE INDEX names_by_name ON names (name, rank);
    CREATE TABLE links (document INTEGER, target TEXT, PRIMARY KEY (document, target)) WITHOUT ROWID;
    CREATE INDEX links_by_target ON links (target);";

/// Notes are numbered up from 1, and records of what happened down from -1, so that a ranking can tell them apart
/// without looking them up.
const NEXT_ID: [&str; 2] = [
    "SELECT max(coalesce(max(id), 0), 0) + 1 FROM documents",
    "SELECT min(coalesce(min(id), 0), 0) - 1 FROM documents",
];

/// So that no search waits for the disk, changes stay in the journal, unsynced, until the index is closed. A power cut may
/// lose them, but can't tear the file: only a checkpoint writes to that, and those are synced.
const DEFER_SYNCS: &str = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0";
const ALLOW_CHECKPOINTS: &str = "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 1000";

/// Of changed rows. Years of conversations would otherwise all be in the journal at once.
const MOST_DEFERRED: u64 = 20_000;

const MOST_TERMS_KEPT: usize = 50_000;

/// In bytes. A shorter term is not taken for a compound.
const SHORTEST_COMPOUND: usize = 7;

pub struct Index(pub(super) Connection);

#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub files: i64,
    /// Outside the timeline.
    pub notes: i64,
    pub bytes: i64,
}

/// Something that the user or the agent said.
pub struct Said {
    pub seq: u32,
    pub text: String,
}

/// More of a conversation for an index, which then has it up to `through`.
pub struct Reading {
    pub conversation: String,
    pub title: String,
    pub through: u32,
    pub said: Vec<Said>,
}

impl Index {
    pub fn open(path: &Path) -> Result<Self> {
        let db = Connection::open(path)?;
        db.set_prepared_statement_cache_capacity(32);
        db.execute_batch(DEFER_SYNCS)?;
        let index = Self(db);
        match index.0.pragma_query_value(None, "user_version", value)? {
            0 => index.0.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT"))?,
            VERSION => {}
            _ => {
                let why = "it is from another version of Ingle".to_owned();
                return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_SCHEMA), Some(why)));
            }
        }
        Ok(index)
    }

    /// It must not be open.
    pub fn remove(path: &Path) -> io::Result<()> {
        ["db-wal", "db-journal", "db"].iter().try_for_each(|ending| durable::remove(&path.with_extension(ending)))
    }

    pub fn catch_up(&mut self, repo: &Repo) -> io::Result<()> {
        let (tree, known) =
            (repo.head()?.tree, self.0.first("SELECT tree FROM state", [], value::<Option<String>>).map_err(failed)?);
        let known: ObjectId = known.flatten().map_or(Ok(Repo::empty_tree()), |tree| tree.parse().map_err(failed))?;
        if known == tree {
            return Ok(());
        }
        let db = self.0.transaction().map_err(failed)?;
        let mut writer = Writer { db: &db, terms: HashMap::new() };
        for file in repo.diff(known, tree)? {
            writer.remove_note(&file.path).map_err(failed)?;
            if let Some(blob) = file.new {
                writer.add_note(&file.path, blob, &repo.blob(blob)?).map_err(failed)?;
            }
        }
        db.run("UPDATE state SET tree = ?", [tree.to_string()]).and_then(|_| db.commit()).map_err(failed)
    }

    pub fn check(&self) -> io::Result<()> {
        let verdict: String = self.0.query_row("PRAGMA quick_check(1)", [], value).map_err(failed)?;
        if verdict == "ok" { Ok(()) } else { Err(failed(verdict)) }
    }

    pub fn totals(&self) -> io::Result<Totals> {
        let parse = |row: &Row| Ok(Totals { files: row.get(0)?, notes: row.get(1)?, bytes: row.get(2)? });
        self.0.query_row("SELECT files, notes, bytes FROM state", [], parse).map_err(failed)
    }

    /// How far into each conversation it has read.
    pub fn conversations(&self) -> Result<HashMap<String, u32>> {
        Ok(self.0.all("SELECT id, through FROM conversations", [], |row: &Row| row.try_into())?.into_iter().collect())
    }

    pub fn add_conversation(&mut self, Reading { conversation: id, title, through, said }: &Reading) -> Result<()> {
        if self.0.total_changes() > MOST_DEFERRED {
            self.0.execute_batch(ALLOW_CHECKPOINTS)?;
        }
        let db = self.0.transaction()?;
        let mut writer = Writer { db: &db, terms: HashMap::new() };
        for Said { seq, text } in said {
            // A long text is several documents, so that neither adding it nor finding it needs much memory.
            for (number, piece) in pieces(text).enumerate() {
                let suffix = if number == 0 { String::new() } else { format!("+{number}") };
                let path = format!("/conversations/{id}#{seq}{suffix}");
                let document = db.first(NEXT_ID[1], [], value::<i64>)?;
                let sql = "INSERT OR IGNORE INTO documents (id, path, title, size, conversation, text) VALUES (?, ?, ?, 0, ?, ?)";
                if db.run(sql, params![document, path, title, id, piece])? > 0 {
                    writer.put_terms(document, "", piece)?;
                }
                if writer.terms.len() > MOST_TERMS_KEPT {
                    writer.terms.clear();
                }
            }
        }
        db.run("INSERT OR REPLACE INTO conversations (id, through) VALUES (?, ?)", params![id, through])?;
        db.commit()
    }

    pub fn drop_conversations(&mut self, ids: &[String]) -> Result<()> {
        self.0.pragma_update(None, "secure_delete", true)?;
        let db = self.0.transaction()?;
        for id in ids {
            db.run("DELETE FROM terms WHERE rowid IN (SELECT id FROM documents WHERE conversation = ?)", [id])?;
            db.run("DELETE FROM documents WHERE conversation = ?", [id])?;
            db.run("DELETE FROM conversations WHERE id = ?", [id])?;
        }
        db.commit()
    }

    /// The note that a link in the note at `from` leads to.
    pub fn resolve(&self, link: &str, from: &str) -> Result<Option<String>> {
        for name in names_in(link, from) {
            if let Some(path) = self.named(&name, from)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// The note that has the best claim to a name. Of equals, it is one in the folder of the note at `from`.
    fn named(&self, name: &str, from: &str) -> Result<Option<String>> {
        let sql = "SELECT path FROM names JOIN documents ON id = document WHERE name = ?1
            ORDER BY rank, substr(path, 1, length(?2)) != ?2, length(path) LIMIT 1";
        self.0.first(sql, [name, from.rsplit_once('/').unwrap_or_default().0], value)
    }

    /// The paths and titles of the notes that link to this one.
    pub fn backlinks(&self, path: &str) -> Result<Vec<(String, String)>> {
        let sql = "SELECT source.path, source.title, target FROM documents own JOIN names ON names.document = own.id
            JOIN links ON target = name JOIN documents source ON source.id = links.document
            WHERE own.path = ? AND source.id != own.id ORDER BY source.path LIMIT 500";
        let mut found = Vec::new();
        for (source, title, target) in self.0.all(sql, [path], |row: &Row| <(String, String, String)>::try_from(row))? {
            // A link's last part is also kept, and another note may have a better claim to that.
            let is_elsewhere = self.named(&target, &source)?.is_some_and(|resolved| resolved != path);
            found.extend((!is_elsewhere).then_some((source, title)));
        }
        found.dedup();
        Ok(found)
    }

    pub fn title(&self, path: &str) -> Result<Option<String>> {
        self.0.first("SELECT title FROM documents WHERE path = ?", [path], value)
    }
}

/// What a link in the note at `from` can mean, the most exact first: a path from that note's folder, a path from the
/// top or a name, and its last part alone.
fn names_in(link: &str, from: &str) -> Vec<String> {
    let target = target_of(link);
    if target.is_empty() {
        return Vec::new();
    }
    let beside = relative_to(from, &target).filter(|_| !target.starts_with('/'));
    let mut names: Vec<_> = beside.as_deref().into_iter().chain([&target, file_name(&target)]).map(key).collect();
    names.dedup();
    names
}

impl Drop for Index {
    fn drop(&mut self) {
        let _ = self.0.execute_batch(ALLOW_CHECKPOINTS);
    }
}

fn note_spelling(db: &Connection, word: &str, term: &str) -> Result<()> {
    if word.len() < 3 || !word.chars().all(char::is_lowercase) {
        return Ok(());
    }
    db.run("INSERT OR IGNORE INTO words (word) VALUES (?)", [word])?;
    if term.len() >= SHORTEST_COMPOUND {
        db.run("INSERT OR IGNORE INTO endings (backwards) VALUES (?)", [term.chars().rev().collect::<String>()])?;
    }
    Ok(())
}

struct Writer<'a> {
    db: &'a Connection,
    /// By language and word, for the words that this writer has stored.
    terms: HashMap<(u8, String), String>,
}

impl Writer<'_> {
    /// `sign` is 1 for a note that comes, and -1 for one that goes.
    fn count(&self, path: &str, size: i64, sign: i64) -> Result<()> {
        let sql = "UPDATE state SET files = files + ?1, notes = notes + ?1 * ?2, bytes = bytes + ?1 * ?3";
        self.db.run(sql, params![sign, !path.starts_with("timeline/"), size]).map(drop)
    }

    fn remove_note(&self, path: &str) -> Result<()> {
        let sql = "SELECT id, size FROM documents WHERE path = ?";
        let Some((id, size)) = self.db.first(sql, [path], |row: &Row| <(i64, i64)>::try_from(row))? else {
            return Ok(());
        };
        for table in ["documents WHERE id", "terms WHERE rowid", "names WHERE document", "links WHERE document"] {
            self.db.run(&format!("DELETE FROM {table} = ?"), [id])?;
        }
        self.count(path, size, -1)
    }

    fn add_note(&mut self, path: &str, blob: ObjectId, content: &[u8]) -> Result<()> {
        let (db, is_timeline) = (self.db, path.starts_with("timeline/"));
        let text = if is_attachment(path) { String::new() } else { plain_text(content) };
        let size = content.len() as i64;
        let (note, id) = (
            Parsed::of(path, &text),
            db.first(NEXT_ID[usize::from(is_timeline || path == "README.md")], [], value::<i64>)?,
        );
        db.run(
            "INSERT INTO documents (id, path, title, size, blob) VALUES (?, ?, ?, ?, ?)",
            params![id, path, note.title, size, blob.to_string()],
        )?;
        self.count(path, size, 1)?;
        for (rank, name) in (0..).zip(note.names(path)) {
            db.run(
                "INSERT OR IGNORE INTO names (document, name, rank) VALUES (?, ?, ?)",
                params![id, key(name), rank.min(2)],
            )?;
        }
        for link in note.links() {
            // The timeline's links give whole paths, and the last part of one is only a date.
            let names = if is_timeline { vec![key(&target_of(&link))] } else { names_in(&link, path) };
            for name in names {
                db.run("INSERT OR IGNORE INTO links (document, target) VALUES (?, ?)", params![id, name])?;
            }
        }
        let names: HashSet<_> = note.names(path).skip(1).chain(note.values(&["tags"])).map(key).collect();
        let others =
            note.fields.iter().filter(|(name, _)| !["id", "title", "aliases", "tags"].contains(&name.as_str()));
        let body: Vec<_> = others
            .flat_map(|(name, values)| [name].into_iter().chain(values))
            .map(String::as_str)
            .chain([note.body])
            .collect();
        self.put_terms(id, &names.into_iter().collect::<Vec<_>>().join(" "), &body.join("\n"))
    }

    /// A name keeps its stop words: it may have no others.
    fn put_terms(&mut self, id: Option<i64>, names: &str, body: &str) -> Result<()> {
        let language = language_of(body);
        let sql = "INSERT INTO languages (language, documents) VALUES (?, 1) ON CONFLICT DO UPDATE SET documents = documents + 1";
        self.db.run(sql, [language.0])?;
        let mut columns = [String::new(), String::new()];
        for ((column, text), is_name) in columns.iter_mut().zip([names, body]).zip([true, false]) {
            for (_, word) in words(text).filter(|(_, word)| is_name || !language.has_stop_word(word)) {
                let term = match self.terms.entry((language.0, word)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let term = language.term(&new.key().1);
                        note_spelling(self.db, &new.key().1, &term)?;
                        new.insert(term)
                    }
                };
                column.extend([term, " "]);
            }
        }
        self.db
            .run("INSERT INTO terms (rowid, names, body) VALUES (?, ?, ?)", params![id, columns[0], columns[1]])
            .map(drop)
    }
}
