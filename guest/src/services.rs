//! Services: programs that start at each cold boot. The `services` command, a script, keeps them.

use std::sync::Arc;
use std::{fs, io};

use ingle_guest::protocol::{JobId, JobSpec};

use crate::jobs::Jobs;
use crate::setup::COMMANDS;

pub fn start(jobs: &Arc<Jobs>) -> io::Result<()> {
    if fs::read_dir("/root/.services").is_ok_and(|mut entries| entries.next().is_some()) {
        let spec = JobSpec {
            argv: vec![format!("{COMMANDS}/services"), "start".to_owned()],
            background: true,
            ..JobSpec::default()
        };
        jobs.start(JobId::try_from("services".to_owned()).map_err(io::Error::other)?, spec)?;
    }
    Ok(())
}
