//! Which versions of which files are one note's, or one folder's, through all of their moves.
//!
//! What this finds is erased for good, so it does not guess from likeness. A file that was removed is an earlier name if it
//! was the very same as some version of the note, or if the note arrived in that commit with the same file name.

use std::collections::{BTreeSet, HashSet};
use std::io;

use unicode_normalization::UnicodeNormalization;

use super::path::MemoryPath;
use super::repo::{BRANCH, ObjectId, Repo};

pub struct Lineage {
    /// With each accent joined to its letter.
    own: String,
    earlier: HashSet<(String, ObjectId)>,
    /// Other files that it may have come from, or gone to.
    pub suspects: BTreeSet<String>,
}

struct Step<'a> {
    path: &'a str,
    old: Option<ObjectId>,
    new: Option<ObjectId>,
}

impl Lineage {
    pub fn of(repo: &Repo, own: MemoryPath) -> io::Result<Self> {
        let log =
            repo.git(&["log", "--topo-order", "--format=%x01", "--raw", "--no-renames", "--no-abbrev", "-z", BRANCH])?;
        let commits: Vec<_> = log.split('\u{1}').map(steps).collect();
        let mut lineage =
            Self { own: own.as_str().nfc().collect(), earlier: HashSet::new(), suspects: BTreeSet::new() };
        let own_steps = commits.iter().flatten().filter(|step| lineage.is_own(step.path));
        let mut blobs: HashSet<_> = own_steps.flat_map(|step| step.old.into_iter().chain(step.new)).collect();
        let (empty, mut followed) = (Repo::id_of(b"")?, HashSet::new());
        let name = |step: &Step| step.path.rsplit('/').next().unwrap_or_default().to_owned();

        for steps in &commits {
            let (ours, others): (Vec<_>, Vec<_>) =
                steps.iter().partition(|step| lineage.is_own(step.path) || followed.contains(step.path));
            let arrivals: HashSet<_> = ours.iter().filter(|step| step.old.is_none()).map(|step| name(step)).collect();
            let departures: HashSet<_> = ours.iter().filter(|step| step.new.is_none()).map(|step| name(step)).collect();
            for step in others {
                let is_the_same = step.new.or(step.old).is_some_and(|blob| blob != empty && blobs.contains(&blob));
                match step.new {
                    None if is_the_same || arrivals.contains(&name(step)) => drop(followed.insert(step.path)),
                    None if arrivals.is_empty() => {}
                    Some(_) if !is_the_same && !departures.contains(&name(step)) => {}
                    _ => drop(lineage.suspects.insert(step.path.to_owned())),
                }
            }
            for step in steps.iter().filter(|step| followed.contains(step.path)).collect::<Vec<_>>() {
                blobs.extend(step.old);
                lineage.earlier.extend(step.old.map(|blob| (step.path.to_owned(), blob)));
                // Before it was added, the name may have been another note's.
                if step.old.is_none() {
                    followed.remove(step.path);
                }
            }
        }
        Ok(lineage)
    }

    pub fn has(&self, path: &str, blob: ObjectId) -> bool {
        self.is_own(path) || self.earlier.contains(&(path.to_owned(), blob))
    }

    fn is_own(&self, path: &str) -> bool {
        let path: String = if path.is_ascii() { path.to_owned() } else { path.nfc().collect() };
        path.strip_prefix(self.own.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// From `:MODE MODE OLD NEW STATUS`, and a path, for each.
fn steps(commit: &str) -> Vec<Step<'_>> {
    let fields: Vec<_> = commit.trim_start_matches(['\0', '\n']).split('\0').collect();
    let blob = |id: Option<&str>| id?.parse().ok().filter(|id: &ObjectId| !id.is_null());
    let steps = fields.chunks_exact(2).map(|pair| (pair[0].split(' ').skip(2), pair[1]));
    steps.map(|(mut ids, path)| Step { path, old: blob(ids.next()), new: blob(ids.next()) }).collect()
}
