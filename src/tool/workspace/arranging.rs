//! Moving files, making folders and unpacking archives in an agent's machine, for its people.

use std::time::Duration;

use agent::{Agent, Error};
use base::ids::{Invalid, one_line, random_text};
use ingle_guest::protocol::{JobId, JobSpec};
use tokio_util::io::ReaderStream;

use super::Workspaces;
use super::scripts::Script;

/// Moving a large folder from one disk to the other copies it.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

/// `mv -n` alone would replace nothing, but would also say nothing.
const MOVE: &str = r#"
if [ ! -e "$1" ] && [ ! -L "$1" ]; then echo "${1##*/} has been moved or deleted" >&2; exit 1; fi
if [ -e "$2" ] || [ -L "$2" ]; then echo "there is something called ${2##*/} there already" >&2; exit 1; fi
if [ ! -d "${2%/*}/" ]; then echo "there is no folder ${2%/*}" >&2; exit 1; fi
if [ ! -w "${2%/*}/" ]; then echo "nothing can be put in ${2%/*}" >&2; exit 1; fi
mv -nT -- "$1" "$2" && sync"#;

const MAKE_FOLDER: &str = r#"
if [ -e "$1" ] || [ -L "$1" ]; then echo "there is something called ${1##*/} there already" >&2; exit 1; fi
mkdir -p -- "$1" && sync -f -- "$1""#;

/// `tar` may stop reading before the padding at an archive's end, so `cat` reads the rest.
const UNPACK: &str = "tar --extract --directory=/ \"$@\" && cat >/dev/null && sync";

impl Workspaces {
    /// Renames or moves a file or a folder. Both paths are absolute. It replaces nothing.
    pub async fn move_file(&self, agent: &Agent, from: &str, to: &str) -> Result<(), Error> {
        if from == to {
            return Ok(());
        }
        if ["/", "/workspace", "/memory", "/root"].contains(&from) {
            return Err(Error::Invalid("that folder is a part of the machine, and can't be moved"));
        }
        if to.starts_with(&format!("{from}/")) {
            return Err(Error::Invalid("a folder can't be moved into itself"));
        }
        self.arrange(agent, MOVE, &[from, to]).await
    }

    /// With any folders above it that are missing. The path is absolute.
    pub async fn make_folder(&self, agent: &Agent, path: &str) -> Result<(), Error> {
        self.arrange(agent, MAKE_FOLDER, &[path]).await
    }

    async fn arrange(&self, agent: &Agent, script: &str, paths: &[&str]) -> Result<(), Error> {
        if paths.iter().any(|path| path.contains('\0') || path.len() > 4096) {
            return Err(Error::Invalid("that is not a path that a file can have"));
        }
        if paths.iter().flat_map(|path| path.split('/')).any(|name| name.len() > 255) {
            return Err(Error::Invalid("that name is too long. It can have 255 bytes"));
        }
        let guest = self.0.machines.wake(&agent.machine).await?;
        let job = format!("arrange-{}", random_text::<16>());
        let argv = &[&["bash", "-c", script, "bash"], paths].concat();
        let script = Script { job: &job, argv, time_limit: TIME_LIMIT, most_output: 4096 };
        match self.run_script(agent, &guest, script).await?.failure {
            Some(why) => Err(Invalid(one_line(&why, 300)).into()),
            None => Ok(()),
        }
    }

    /// Unpacks a tar file, whose paths start from the machine's `/`. The host does not look inside it.
    pub async fn unpack(&self, agent: &Agent, archive: tokio::fs::File, is_gzipped: bool) -> Result<(), Error> {
        let guest = self.0.machines.wake(&agent.machine).await?;
        let job = JobId::try_from(format!("unpack-{}", random_text::<16>())).map_err(|_| machine::Error::JobLost)?;
        let mut argv = ["bash", "-c", UNPACK, "bash"].map(str::to_owned).to_vec();
        if is_gzipped {
            argv.push("--gzip".to_owned());
        }
        let spec = JobSpec { argv, stdin: true, timeout_ms: Some(TIME_LIMIT.as_millis() as u64), ..JobSpec::default() };
        guest.start(&job, spec).await.map_err(machine::Error::from)?;
        // If the job stops reading, its own failure says why.
        let feed = guest.feed(&job, ReaderStream::with_capacity(archive, 64 << 10));
        let (_, result) = tokio::join!(feed, self.follow_script(agent, &guest, &job, TIME_LIMIT, 4096));
        match result?.failure {
            Some(why) => Err(Invalid(format!("its files could not be unpacked: {}", one_line(&why, 300))).into()),
            None => Ok(()),
        }
    }
}
