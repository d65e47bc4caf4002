//! Which paths of the copy have changed. inotify says where to look, and stamps say whether anything is different.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ingle_guest::protocol::MOST_NEW_NOTES;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
use tokio::io::unix::AsyncFd;

use super::ledger::{Stamp, Stamps};

const WRITES: Flags = Flags::IN_MODIFY.union(Flags::IN_CLOSE_WRITE);
const NAMES: Flags = Flags::IN_CREATE.union(Flags::IN_DELETE).union(Flags::IN_MOVE);

/// With more places to look than this, everything is looked at.
const MOST_SUSPECTS: usize = 50_000;

/// The host refuses anything deeper.
const DEEPEST: usize = 20;

pub struct Tracker {
    root: PathBuf,
    readiness: AsyncFd<OwnedFd>,
    inotify: Inotify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    folders: HashMap<WatchDescriptor, String>,
    /// Where to look, and whether it was written to. Two writes in one tick of the clock can leave the same stamp.
    suspects: BTreeMap<String, bool>,
}

/// `None` if there is nothing there, or only a folder for notes.
pub fn stamp(root: &Path, path: &str) -> Option<Stamp> {
    let about = fs::symlink_metadata(root.join(path)).ok().filter(|about| !about.is_dir() || !is_for_notes(path))?;
    Some([
        about.ino(),
        about.len(),
        (about.ctime() as u64).wrapping_mul(1_000_000_000).wrapping_add(about.ctime_nsec() as u64),
    ])
}

fn is_for_notes(folder: &str) -> bool {
    folder.split('/').count() <= DEEPEST && !folder.split('/').any(|part| part.starts_with('.'))
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

impl Tracker {
    pub fn new(root: PathBuf) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let state = State { suspects: [(String::new(), false)].into(), ..State::default() };
        let copy = inotify.as_fd().try_clone_to_owned()?;
        // SAFETY: it is given a descriptor of its own, which stays open for as long as it does.
        let readiness = unsafe { AsyncFd::register(copy) }?;
        Ok(Self { root, readiness, inotify, state: state.into() })
    }

    pub fn mark(&self, path: String) {
        self.state().suspects.insert(path, true);
    }

    pub fn has_news(&self) -> bool {
        !self.state().suspects.is_empty()
    }

    pub async fn changed(&self) {
        match self.readiness.readable().await {
            Ok(mut ready) => ready.clear_ready(),
            Err(_) => std::future::pending().await,
        }
    }

    /// The paths that differ from `known`, and whether there were too many new ones to list.
    pub fn take_changes(&self, known: &Stamps) -> (BTreeSet<String>, bool) {
        let mut state = self.state();
        let mut survey = Survey {
            tracker: self,
            known,
            changed: BTreeSet::new(),
            new: BTreeSet::new(),
            gone: BTreeSet::new(),
            folders: 0,
            is_blind: false,
        };
        let (suspects, mut tops) = (std::mem::take(&mut state.suspects), Vec::new());
        for (path, &was_written) in &suspects {
            let mut above = Path::new(path).ancestors().skip(1);
            survey.changed.extend(Some(path.clone()).filter(|path| was_written && known.contains_key(path)));
            if path.is_empty() || !above.any(|up| up.to_str().is_some_and(|up| suspects.contains_key(up))) {
                let prefix = join(path, "");
                let inside = known.range(prefix.clone()..).take_while(|(path, _)| path.starts_with(&prefix));
                let differing = known
                    .get_key_value(path)
                    .into_iter()
                    .chain(inside)
                    .filter(|(path, was)| stamp(&self.root, path) != Some(**was));
                survey.changed.extend(differing.map(|(path, _)| path.clone()));
                tops.push(path);
            }
        }
        survey.gone = survey.changed.iter().filter(|path| stamp(&self.root, path).is_none()).cloned().collect();
        for path in tops {
            survey.look_at(path, &mut state.folders);
        }
        let is_flooded = survey.is_flooded();
        if is_flooded || survey.is_blind {
            state.suspects.insert(String::new(), false);
        }
        // What is gone may have moved to where it is not being looked for.
        survey.changed.retain(|path| !is_flooded || !survey.gone.contains(path));
        survey.changed.extend(survey.new.into_iter().filter(|_| !is_flooded));
        (survey.changed, is_flooded)
    }

    /// With all that the kernel has to say by now.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut guard = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let State { folders, suspects } = &mut *guard;
        // Bounded, because a busy program could keep the queue from ever being empty.
        for event in std::iter::from_fn(|| self.inotify.read_events().ok()).flatten().take(MOST_SUSPECTS) {
            let path = match (folders.get(&event.wd), &event.name) {
                _ if event.mask.contains(Flags::IN_Q_OVERFLOW) || suspects.len() >= MOST_SUSPECTS => String::new(),
                (Some(folder), Some(name)) => name.to_str().map_or_else(|| folder.clone(), |name| join(folder, name)),
                _ => {
                    if event.mask.contains(Flags::IN_IGNORED) {
                        folders.remove(&event.wd);
                    }
                    continue;
                }
            };
            *suspects.entry(path).or_default() |= event.mask.intersects(WRITES);
        }
        guard
    }
}

struct Survey<'a> {
    tracker: &'a Tracker,
    known: &'a Stamps,
    changed: BTreeSet<String>,
    new: BTreeSet<String>,
    gone: BTreeSet<String>,
    folders: usize,
    /// A folder could not be watched.
    is_blind: bool,
}

impl Survey<'_> {
    fn is_flooded(&self) -> bool {
        self.new.len() > MOST_NEW_NOTES + self.gone.len() || self.folders > MOST_NEW_NOTES + self.known.len()
    }

    fn look_at(&mut self, path: &str, watched: &mut HashMap<WatchDescriptor, String>) {
        let (place, stamp) = (self.tracker.root.join(path), stamp(&self.tracker.root, path));
        match self.known.get(path) {
            Some(known) if Some(*known) != stamp => self.changed.extend([path.to_owned()]),
            // The guest agent's own drafts are about to be renamed.
            None if stamp.is_some() && !path.contains(".ingle-draft-") => self.new.extend([path.to_owned()]),
            _ => {}
        }
        if stamp.is_some() || !place.is_dir() {
            return;
        }
        self.folders += 1;
        match self.tracker.inotify.add_watch(&place, WRITES | NAMES | Flags::IN_ONLYDIR) {
            Ok(watch) => drop(watched.insert(watch, path.to_owned())),
            Err(_) => self.is_blind = true,
        }
        for entry in fs::read_dir(place).into_iter().flatten().flatten() {
            let inner = join(path, &entry.file_name().to_string_lossy());
            match entry.file_name().to_str() {
                _ if self.is_flooded() => return,
                None => self.new.extend([inner]),
                // The caller looks at each known file, wherever it is.
                Some(_) if self.known.contains_key(&inner) && !entry.file_type().is_ok_and(|kind| kind.is_dir()) => {}
                Some(_) => self.look_at(&inner, watched),
            }
        }
    }
}
