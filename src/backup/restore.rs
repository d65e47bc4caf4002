//! Putting a backup back, with no server running. All of it blocks.
//!
//! ```text
//!  unpacked aside, and checked ──one rename──► ready ──a rename for each part──► done
//!         └─ any fault: nothing has changed      └─ cut off: the next start finishes it
//! ```

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use base::sys::durable;
use machine::launcher::pool::POOL_FILE;
use rusqlite::{Connection, params};
use store::{Json, Time};

use super::archive::{self, DATABASE, IMAGES, PARTS, Report, SETTINGS};
use super::carry_over::carry_over;
use super::hold::{self, UnconfirmedRestore};
use super::{Outcome, Result};

const UNPACKED: &str = "ingle.restoring";
const READY: &str = "ingle.restored";

/// In [`READY`]: where what the data folder had is to go. It is removed when all of that has gone there.
const ASIDE: &str = "aside";

pub struct Restored {
    pub report: Report,
    /// Where the data that was there before now is, if there was any.
    pub aside: Option<PathBuf>,
    /// What was carried over from that data, or why nothing was.
    pub notes: Vec<String>,
}

fn own_parts() -> impl Iterator<Item = &'static str> {
    ["ingle.db-wal", "ingle.db-shm", POOL_FILE]
        .into_iter()
        .chain(PARTS)
        .filter(|part| ![IMAGES, SETTINGS].contains(part))
}

pub fn has_data(data: &Path) -> bool {
    own_parts().any(|part| data.join(part).exists())
}

/// Whatever data is there is moved aside. The data folder's lock must be held. `bytes` is the size of the backup's file.
pub fn restore(input: impl Read, bytes: u64, data: &Path, images: &Path) -> Result<Restored> {
    // Data folders may share images. Each has a name of its own there, by which it finds what it left if it was cut off.
    let new_images = fs::metadata(data).map(|own| images.join(format!("restoring-{}-{}", own.dev(), own.ino())))?;
    let unpacked = data.join(UNPACKED);
    durable::remove(&unpacked).and_then(|()| durable::remove(&new_images))?;
    let outcome = prepare(input, bytes, data, images, &new_images);
    durable::remove(&new_images)?;
    let (report, notes) = outcome.inspect_err(|_| drop(durable::remove(&unpacked)))?;

    let aside = has_data(data).then(|| free_name_for_replaced(data));
    aside.iter().try_for_each(|name| durable::write(&unpacked.join(ASIDE), name.as_bytes(), 0o600))?;
    durable::publish(&unpacked, &data.join(READY))?;
    finish(data)?;
    Ok(Restored { report, notes, aside: aside.map(|name| data.join(name)) })
}

fn free_name_for_replaced(data: &Path) -> String {
    let usual = format!("{}{}", super::REPLACED, Time::now().0.strftime("%Y%m%d-%H%M%S"));
    let mut name = usual.clone();
    let mut number = 1;
    while data.join(&name).exists() {
        number += 1;
        name = format!("{usual}-{number}");
    }
    name
}

fn prepare(
    input: impl Read,
    bytes: u64,
    data: &Path,
    images: &Path,
    new_images: &Path,
) -> Result<(Report, Vec<String>)> {
    let unpacked: &Path = &data.join(UNPACKED);
    durable::create_private_folder(unpacked)?;
    fs::create_dir(new_images)?;
    let report = archive::read(input, |path, entry| {
        let (to, file_mode, folder_mode) = match path.strip_prefix(IMAGES) {
            Ok(inner) if inner.iter().next().is_none_or(|image| images.join(image).exists()) => return Ok(()),
            Ok(inner) => (new_images.join(inner), 0o444, 0o755),
            Err(_) => (unpacked.join(path), 0o600, 0o700),
        };
        to.parent().map(fs::create_dir_all).transpose()?;
        entry.unpack(&to).map_err(archive::damaged)?;
        let mode = if to.is_dir() { folder_mode } else { file_mode };
        Ok(fs::set_permissions(&to, Permissions::from_mode(mode))?)
    })?;
    machine::backup::expand_forks(&unpacked.join("machines")).map_err(archive::damaged)?;
    let notes = prepare_database(data, unpacked, &report, bytes)?;
    for folder in [unpacked, new_images] {
        nix::unistd::syncfs(File::open(folder)?).map_err(io::Error::from)?;
    }
    // An image is named by its content, so one more changes nothing for anyone.
    for entry in fs::read_dir(new_images)? {
        let entry = entry?;
        durable::publish(&entry.path(), &images.join(entry.file_name()))?;
    }
    Ok((report, notes))
}

/// Returns what was carried over from the data folder's own database, or why nothing was.
fn prepare_database(data: &Path, unpacked: &Path, report: &Report, bytes: u64) -> Result<Vec<String>> {
    let mut new = store::open_copy(&unpacked.join(DATABASE))?;
    let old_copy = unpacked.join("replaced.db");
    let old = open_replaced(&data.join(DATABASE), &old_copy);

    let mut change = || -> rusqlite::Result<Vec<String>> {
        let db = new.transaction()?;
        let notes = match &old {
            Ok(old) => carry_over(old, &db)?,
            Err(why) => vec![format!("What was revoked or forgotten after the backup is back, because {why}.")],
        };
        hold::begin(&db, &UnconfirmedRestore { taken_at: report.taken_at, notes: notes.clone() })?;
        // It has itself on record as under way, which the next start would take for a failure.
        let outcome = Outcome { bytes, left_out: report.left_out.clone(), ..Outcome::default() };
        db.execute("UPDATE backups SET outcome = ? WHERE outcome IS NULL", params![Json(outcome)])?;
        audit::record_local(&db, "restore_backup", &report.taken_at.0.strftime("taken on %F at %R UTC").to_string())?;
        // A mail that the backup has as waiting may have been sent since.
        connection::records::distrust_unfinished(&db)?;
        db.execute(
            "UPDATE approvals SET answer = 'withdrawn' WHERE answer IS NULL AND question ->> 'kind' = 'act'",
            [],
        )?;
        machine::backup::take_up(&db, &report.disks)?;
        db.commit()?;
        Ok(notes)
    };
    let notes = change().map_err(store::Error::from)?;
    drop(old);
    durable::remove(&old_copy)?;
    Ok(notes)
}

#[derive(Debug, thiserror::Error)]
enum NothingToCarryOver {
    #[error("the data folder had no database to carry it over from")]
    NoDatabase,
    #[error("the replaced database can't be read ({0})")]
    Unreadable(String),
}

/// Opens a copy, so that the replaced data stays in its own format. Damage to it must not stop a restore, since that is
/// often what the restore is for.
fn open_replaced(database: &Path, copy: &Path) -> Result<Connection, NothingToCarryOver> {
    if !database.exists() {
        return Err(NothingToCarryOver::NoDatabase);
    }
    store::snapshot(database, copy).map_err(|error| NothingToCarryOver::Unreadable(error.to_string()))?;
    store::open_copy(copy).map_err(|error| NothingToCarryOver::Unreadable(error.to_string()))
}

/// Does nothing unless a restore is ready. Safe to repeat.
pub fn finish(data: &Path) -> io::Result<()> {
    let ready = data.join(READY);
    // An unprivileged server could make such a folder too, to have root take settings from it.
    if !fs::symlink_metadata(&ready).is_ok_and(|about| about.is_dir() && about.uid() == 0) {
        return Ok(());
    }
    let shift = |from: PathBuf, to: PathBuf| {
        if from.symlink_metadata().is_ok() {
            fs::rename(from, &to).and_then(|()| durable::sync_parent(&to))
        } else {
            Ok(())
        }
    };
    if let Ok(aside) = fs::read_to_string(ready.join(ASIDE)) {
        durable::create_private_folder(&data.join(&aside))?;
        own_parts().try_for_each(|part| shift(data.join(part), data.join(&aside).join(part)))?;
        durable::remove(&ready.join(ASIDE)).and_then(|()| durable::sync_parent(&ready.join(ASIDE)))?;
    }
    // A box that has settings of its own keeps them: they say how it is reached.
    let has_settings = fs::metadata(data.join(SETTINGS)).is_ok_and(|about| about.len() > 0);
    shift(ready.join(SETTINGS), data.join(if has_settings { "ingle.toml.restored" } else { SETTINGS }))?;
    own_parts().try_for_each(|part| shift(ready.join(part), data.join(part)))?;
    durable::remove(&ready)
}
