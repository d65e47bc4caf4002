//! A file beside the database that only takes up room. It is removed when the disk is full, whoever has filled it, so that the
//! server can still start, take messages and record that something has been deleted.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;

const SIZE: u64 = 32 << 20;

/// With less free than this, the file is removed.
const NEARLY_FULL: u64 = 8 << 20;

/// With this much free, it is made.
const ENOUGH: u64 = 256 << 20;

#[derive(Debug, Clone)]
pub struct Spare(PathBuf);

impl Spare {
    pub fn beside(database: &Path) -> Self {
        Self(database.with_added_extension("spare"))
    }

    /// To be called before each write. It costs two system calls.
    pub fn adjust(&self) {
        if let Err(error) = self.try_to_adjust() {
            tracing::debug!("can't keep room spare for the database: {error}");
        }
    }

    fn try_to_adjust(&self) -> io::Result<()> {
        let space = statvfs(self.0.parent().unwrap_or(&self.0))?;
        let free = space.blocks_available() * space.fragment_size();
        let size = match fs::metadata(&self.0) {
            Ok(metadata) => metadata.len(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            Err(error) => return Err(error),
        };
        if size > 0 && free < NEARLY_FULL {
            tracing::warn!("the disk is full, so the room that was kept spare for the database is now in use");
            fs::remove_file(&self.0)?;
        } else if size < SIZE && free >= ENOUGH {
            // An attempt that failed or was cut off may have left a file that is too short.
            nix::fcntl::posix_fallocate(File::create(&self.0)?, 0, SIZE as i64)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_file_from_a_failed_attempt_is_given_its_room() {
        let folder = tempfile::tempdir().unwrap();
        let spare = Spare::beside(&folder.path().join("ingle.db"));
        fs::write(&spare.0, "").unwrap();
        spare.try_to_adjust().unwrap();
        assert_eq!(fs::metadata(&spare.0).unwrap().len(), SIZE);
    }
}
