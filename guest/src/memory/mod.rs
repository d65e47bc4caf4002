//! `/memory`: a copy of what the host has in git. The host asks what has changed here, and says what has changed there.

mod ledger;
pub mod old_place;
mod tracker;

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ingle_guest::frame::{self, Frame, Stream};
use ingle_guest::protocol::{Call, Entry, EntryState, LARGEST_BATCH, LARGEST_NOTE, Reply, Update};
use tokio::io::{AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::Mutex;

use self::ledger::{Ledger, Stamp};
use self::tracker::Tracker;
use crate::disks::Disks;
use crate::server::{Connection, Failure, next_data};
use crate::{Platform, network};

/// The two folders at the top of the notes disk: the copy itself, and what is known of it.
pub const NOTES: &str = "memory";
const STATE: &str = "memory-state";

/// How long changes gather before the host is told of them. It also asks by itself, around each command.
const GATHER: Duration = Duration::from_secs(2);

pub struct Memory {
    disks: Disks,
    /// By way of the notes disk's own mount, where a rename from `private` works, and whatever has been mounted over it.
    root: PathBuf,
    private: PathBuf,
    tracker: Arc<Tracker>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Read when it is first needed.
    ledger: Option<Ledger>,
    /// What the host has been sent, and has yet to confirm.
    sent: Vec<(String, Option<Stamp>)>,
}

impl Memory {
    pub fn start(platform: Platform, disks: Disks) -> io::Result<Self> {
        let (root, private) = (disks.notes().join(NOTES), disks.notes().join(STATE));
        let tracker = Arc::new(Tracker::new(root.clone())?);
        let watcher = tracker.clone();
        tokio::spawn(async move {
            // The first time is for the services, which may want the notes before any command does.
            loop {
                tokio::time::sleep(GATHER).await;
                if watcher.has_news() {
                    let _ = network::call_host(platform, &Call::MemoryChanged).await;
                }
                watcher.changed().await;
            }
        });
        Ok(Self { disks, root, private, tracker, state: Mutex::default() })
    }

    pub async fn send_changes(&self, edition: &str, host: &mut impl Connection) -> Result<(), Failure> {
        let State { ledger, sent } = &mut *self.state.lock().await;
        let ledger = ledger.get_or_insert_with(|| Ledger::read(self.private.join("ledger")));
        sent.drain(..).for_each(|(path, _)| self.tracker.mark(path));
        let base = ledger.base(edition);
        let (changed, is_flooded) =
            if base.is_some() { self.tracker.take_changes(ledger.stamps()) } else { Default::default() };
        // Noted before anything can fail, so that none is forgotten.
        sent.extend(changed.iter().map(|path| (path.clone(), None)));

        let (mut host, mut total, mut count) = (BufWriter::with_capacity(frame::MAX_DATA, host), 0, 0);
        frame::write_message(&mut host, &Reply::Memory { base, is_flooded }).await?;
        for (path, stamp) in sent.iter_mut() {
            if total >= LARGEST_BATCH {
                break;
            }
            let (state, content);
            (*stamp, state, content) = self.read(path);
            frame::write_message(&mut host, &Reply::Entry(Entry { path: path.clone(), state })).await?;
            if state == EntryState::File {
                frame::write_data(&mut host, Stream::Main, &content).await.and(frame::write_end(&mut host).await)?;
            }
            (total, count) = (total + content.len() as u64, count + 1);
        }
        sent.drain(count..).for_each(|(path, _)| self.tracker.mark(path));
        host.flush().await.map_err(|_| Failure::Disconnected)
    }

    fn read(&self, path: &str) -> (Option<Stamp>, EntryState, Vec<u8>) {
        let (file, mut content) = (self.root.join(path), Vec::new());
        let stamp = tracker::stamp(&self.root, path);
        let mut read = || {
            let file = fs::File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&file)?;
            file.take(LARGEST_NOTE).read_to_end(&mut content)
        };
        let state = match fs::symlink_metadata(&file) {
            _ if path.contains(char::REPLACEMENT_CHARACTER) && stamp.is_none() => EntryState::Odd,
            _ if stamp.is_none() => EntryState::Gone,
            Ok(about) if about.is_file() && about.len() > LARGEST_NOTE => EntryState::TooLarge,
            Ok(about) if about.is_file() && read().is_ok() => EntryState::File,
            _ => EntryState::Odd,
        };
        (stamp, state, content)
    }

    pub async fn update(&self, update: Update, host: &mut impl Connection) -> Result<(), Failure> {
        let failed = |error| Failure::about_file("/memory", error);
        let (State { ledger, sent }, incoming) = (&mut *self.state.lock().await, self.private.join("incoming"));
        let ledger = ledger.get_or_insert_with(|| Ledger::read(self.private.join("ledger")));
        let entries = receive(&mut BufReader::with_capacity(frame::MAX_DATA, host), &incoming).await?;

        ledger.note(std::mem::take(sent));
        let is_touched =
            |entry: &Entry| tracker::stamp(&self.root, &entry.path) != ledger.stamps().get(&entry.path).copied();
        if let Some(seen) = update.seen.as_ref().filter(|_| entries.iter().any(is_touched)) {
            entries.into_iter().for_each(|entry| self.tracker.mark(entry.path));
            return ledger.settle(&update.edition, seen).map_err(failed);
        }
        if update.seen.is_none() || !entries.is_empty() {
            // If this is cut off, what is half written must not be taken for the agent's work.
            ledger.unsettle(update.seen.is_none()).map_err(failed)?;
            let outgoing = self.private.join("outgoing");
            self.link_outgoing(&update, &entries, &outgoing).map_err(failed)?;
            self.apply(&update, &entries, &incoming).map_err(failed)?;
            zero_files(&outgoing).map_err(failed)?;
            ledger
                .note(entries.into_iter().map(|Entry { path, .. }| (path.clone(), tracker::stamp(&self.root, &path))));
            self.disks.sync_notes().await.map_err(failed)?;
            fs::remove_dir_all(&outgoing).map_err(failed)?;
        }
        ledger.settle(&update.edition, &update.base).map_err(failed)
    }

    /// Gives each file that is to be erased a second name in `outgoing`, by which it is reached once it has left `/memory`.
    fn link_outgoing(&self, update: &Update, entries: &[Entry], outgoing: &Path) -> io::Result<()> {
        let _ = fs::remove_dir_all(outgoing);
        fs::create_dir_all(outgoing)?;
        for (number, entry) in entries.iter().enumerate() {
            let file = self.root.join(&entry.path);
            let is_a_lone_file = fs::symlink_metadata(&file).is_ok_and(|about| about.is_file() && about.nlink() == 1);
            // Through a linked folder, it would be some other file. `canonicalize` can't tell, because `root` is itself
            // reached through a link in `/proc`.
            let is_a_folder =
                |path: &Path| fs::symlink_metadata(self.root.join(path)).is_ok_and(|about| about.is_dir());
            let is_in_place = || Path::new(&entry.path).ancestors().skip(1).all(is_a_folder);
            if (update.erase || entry.state == EntryState::Gone) && is_a_lone_file && is_in_place() {
                fs::hard_link(&file, outgoing.join(number.to_string()))?;
            }
        }
        Ok(())
    }

    fn apply(&self, update: &Update, entries: &[Entry], incoming: &Path) -> io::Result<()> {
        if update.seen.is_none() {
            fs::read_dir(&self.root)?.try_for_each(|entry| remove(&entry?.path()))?;
            self.tracker.mark(String::new());
        }
        for Entry { path, .. } in entries.iter().filter(|entry| entry.state == EntryState::Gone) {
            let _ = fs::remove_file(self.root.join(path));
            let mut folders = Path::new(path).ancestors().skip(1).take_while(|folder| *folder != Path::new(""));
            folders.all(|folder| fs::remove_dir(self.root.join(folder)).is_ok());
        }
        for (number, Entry { path, .. }) in
            entries.iter().enumerate().filter(|(_, entry)| entry.state == EntryState::File)
        {
            let (staged, target) = (incoming.join(number.to_string()), self.root.join(path));
            self.make_way(Path::new(path).parent().unwrap_or(Path::new("")))?;
            fs::rename(&staged, &target).or_else(|_| remove(&target).and_then(|()| fs::rename(&staged, &target)))?;
        }
        update.folders.iter().for_each(|folder| drop(fs::create_dir_all(self.root.join(folder))));
        Ok(())
    }

    /// Makes a folder, in place of any link that would lead a note somewhere else.
    fn make_way(&self, folder: &Path) -> io::Result<()> {
        let mut path = self.root.clone();
        for part in folder {
            path.push(part);
            if !fs::symlink_metadata(&path).is_ok_and(|about| about.is_dir()) {
                let _ = fs::remove_file(&path);
                fs::create_dir(&path)?;
            }
        }
        Ok(())
    }
}

/// The content of each is put in `folder`, under its place in the list.
async fn receive(host: &mut impl Connection, folder: &Path) -> Result<Vec<Entry>, Failure> {
    let (mut entries, failed) = (Vec::new(), |error| Failure::about_file("/memory", error));
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).map_err(failed)?;
    while let Frame::Message(Reply::Entry(entry)) = frame::read(host).await? {
        if entry.state == EntryState::File {
            let mut content = Vec::new();
            while let Some(bytes) = next_data(host).await? {
                content.extend(bytes);
            }
            fs::write(folder.join(entries.len().to_string()), content).map_err(failed)?;
        }
        entries.push(entry);
    }
    Ok(entries)
}

/// A removed file's text would otherwise stay in the disk's free blocks.
fn zero_files(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let length = fs::metadata(&path)?.len().min(LARGEST_NOTE);
        let mut file = fs::File::options().write(true).open(&path)?;
        io::copy(&mut io::repeat(0).take(length), &mut file)?;
    }
    Ok(())
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))
}
