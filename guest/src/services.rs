//! Services: programs that start at each cold boot. The `services` command, a script, keeps them.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;

use ingle_guest::protocol::{JobId, JobSpec};

use crate::jobs::Jobs;

/// In memory, so that it is always this guest agent's own version.
const COMMAND: &str = "/run/ingle/services";

pub fn install() -> io::Result<()> {
    fs::create_dir_all("/run/ingle")?;
    fs::write(COMMAND, include_str!("services.sh"))?;
    fs::set_permissions(COMMAND, fs::Permissions::from_mode(0o755))?;
    // It is there from an earlier boot, or the disk is full. Neither is a reason to leave the services down.
    let _ = symlink(COMMAND, "/usr/local/bin/services");
    Ok(())
}

pub fn start(jobs: &Arc<Jobs>) -> io::Result<()> {
    if fs::read_dir("/root/.services").is_ok_and(|mut entries| entries.next().is_some()) {
        let spec =
            JobSpec { argv: vec![COMMAND.to_owned(), "start".to_owned()], background: true, ..JobSpec::default() };
        jobs.start(JobId::try_from("services".to_owned()).map_err(io::Error::other)?, spec)?;
    }
    Ok(())
}
