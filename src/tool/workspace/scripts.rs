//! Short programs that Ingle runs in an agent's machine for their output.

use std::time::Duration;

use agent::{Agent, Error};
use base::ids::{Invalid, random_text};
use ingle_guest::frame::Stream;
use ingle_guest::protocol::{Cause, JobId, JobSpec};
use machine::{Guest, JobEvent};

use super::Workspaces;
use crate::excerpt::{Excerpt, readable};

/// How much longer than a script's time limit the host waits. The guest keeps that limit, but is not trusted to.
const GRACE: Duration = Duration::from_secs(10);

const TOO_SLOW: &str = "it took too long";

pub(super) struct Script<'a> {
    /// A job that has been started under this id before is not started again.
    pub job: &'a str,
    pub argv: &'a [&'a str],
    pub time_limit: Duration,
    /// The script is ended once it has printed more bytes than this, which does not count as a failure.
    pub most_output: usize,
}

pub(super) struct ScriptResult {
    pub output: Vec<u8>,
    /// If it failed, the end of its standard error, or else how it ended.
    pub failure: Option<String>,
}

fn ended_with(code: u8) -> String {
    format!("it ended with code {code}")
}

impl Workspaces {
    /// Runs a watch's command, and returns what it prints. A machine that was asleep goes back to sleep.
    pub async fn output_of(&self, agent: &Agent, command: &str) -> Result<String, Error> {
        const LONGEST: usize = 16 << 10;
        let was_awake = self.0.machines.is_awake(&agent.machine);
        let guest = self.0.machines.wake(&agent.machine).await?;
        let job = format!("watch-{}", random_text::<16>());
        let argv = &["bash", "-o", "pipefail", "-c", command];
        let script = Script { job: &job, argv, time_limit: Duration::from_secs(120), most_output: LONGEST };
        let result = self.run_script(agent, &guest, script).await;
        drop(guest);
        if !was_awake {
            self.0.machines.sleep_if_idle(&agent.machine);
        }
        match result? {
            // When grep finds nothing, it ends with 1 and no complaint.
            ScriptResult { failure: Some(why), .. } if why != ended_with(1) => {
                Err(Invalid(format!("its command failed: {why}")).into())
            }
            ScriptResult { output, .. } if output.len() > LONGEST => {
                Err(Error::Invalid("its command printed over 16 KiB. Have it print just what matters"))
            }
            ScriptResult { output, .. } => Ok(readable(&output).trim().to_owned()),
        }
    }

    pub(super) async fn run_script(
        &self,
        agent: &Agent,
        guest: &Guest,
        script: Script<'_>,
    ) -> Result<ScriptResult, machine::Error> {
        let job = JobId::try_from(script.job.to_owned()).map_err(|_| machine::Error::JobLost)?;
        let spec = JobSpec {
            argv: script.argv.iter().map(ToString::to_string).collect(),
            timeout_ms: Some(script.time_limit.as_millis() as u64),
            ..JobSpec::default()
        };
        guest.start(&job, spec).await?;
        self.follow_script(agent, guest, &job, script.time_limit, script.most_output).await
    }

    /// For a job that has been started.
    pub(super) async fn follow_script(
        &self,
        agent: &Agent,
        guest: &Guest,
        job: &JobId,
        time_limit: Duration,
        most_output: usize,
    ) -> Result<ScriptResult, machine::Error> {
        let mut follower = self.0.machines.follow(&agent.machine, job, 0);
        let mut output = Vec::new();
        let mut errors = Excerpt::default();
        let follow = async {
            while output.len() <= most_output {
                match follower.next().await? {
                    JobEvent::Output(Stream::Main, bytes) => output.extend(bytes),
                    JobEvent::Output(Stream::Stderr, bytes) => errors.push(&bytes),
                    JobEvent::Skipped(_) => {}
                    JobEvent::Exited(exit) if exit.code == 0 => return Ok(None),
                    JobEvent::Exited(exit) if exit.cause == Cause::TimedOut => return Ok(Some(TOO_SLOW.to_owned())),
                    JobEvent::Exited(exit) if exit.code == 128 + libc::SIGKILL as u8 => {
                        return Ok(Some("it was killed, perhaps because the machine ran out of memory".to_owned()));
                    }
                    JobEvent::Exited(exit) => return Ok(Some(ended_with(exit.code))),
                }
            }
            guest.kill(job).await?;
            Ok::<_, machine::Error>(None)
        };
        let bad_ending = match tokio::time::timeout(time_limit + GRACE, follow).await {
            Ok(bad_ending) => bad_ending?,
            Err(_) => Some(TOO_SLOW.to_owned()),
        };
        let complaint = errors.end(500).trim().to_owned();
        let failure = bad_ending.map(|ending| if complaint.is_empty() { ending } else { complaint });
        Ok(ScriptResult { output, failure })
    }
}
