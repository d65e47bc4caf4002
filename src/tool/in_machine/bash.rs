//! The `bash` tool.

use std::time::Duration;

use conversation::NO_OUTPUT;
use conversation::event::Seq;
use ingle_guest::protocol::{CONVERSATION, Cause, Exit, JobId, JobSpec, LOG_LIMIT};
use machine::JobEvent;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Workbench;
use crate::excerpt::{self, Excerpt};
use crate::output::{Failed, Output, UNKNOWN_OUTCOME};
use crate::workbench::not_started;
use crate::workspace::jobs;

const DEFAULT_TIMEOUT: u64 = 120;
const LONGEST_TIMEOUT: u64 = 3600;

/// Linux passes no longer argument than this to a program.
const LONGEST_COMMAND: usize = (128 << 10) - 1;

/// How long a guest has to end a job that has timed out or been killed, before the host stops waiting.
const GRACE: Duration = Duration::from_secs(30);

/// How much of a running command's output pages are shown.
const LIVE_OUTPUT: usize = 2000;

/// Run a command in a new bash shell in /workspace. Returns its output and errors. Calls in one reply run at the same time.
#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    command: String,
    /// A few plain words for the user, as in "Reading the timetable"
    #[expect(dead_code, reason = "pages read it from the log")]
    description: Option<String>,
    /// Seconds until it is killed. Default 120, at most 3600
    #[schemars(with = "Option<u32>")]
    timeout: Option<f64>,
    /// Return at once and leave it running, with its output going to a file. You are woken when it ends
    background: Option<bool>,
}

pub async fn run(workbench: &Workbench<'_>, seq: Seq, arguments: Arguments, inherited: bool) -> Result<Output, Failed> {
    let Arguments { command, timeout, background, .. } = arguments;
    if command.len() > LONGEST_COMMAND || command.contains('\0') {
        return Err(Failed(
            "Error: a command must be under 128 KiB, with no NUL in it. Use the write tool for long text.".to_owned(),
        ));
    }
    let conversation = &workbench.origin.conversation;
    let job = jobs::id(conversation, seq);
    let background = background.unwrap_or_default();
    let asked = timeout.filter(|seconds| *seconds > 0.0).map(|seconds| seconds.ceil() as u64);
    let seconds = asked.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT);

    if inherited && background {
        return Err(Failed(format!("Ingle was restarted during this call. {UNKNOWN_OUTCOME}")));
    }
    // An inherited job is never started again. It is only followed.
    if !inherited {
        let spec = JobSpec {
            argv: vec!["bash".to_owned(), "-c".to_owned(), command.clone()],
            env: [(CONVERSATION.to_owned(), conversation.to_string())].into(),
            merge_output: true,
            timeout_ms: if background { asked } else { Some(seconds) }.map(|seconds| seconds.saturating_mul(1000)),
            background,
            log_from: Some(if background { 0 } else { excerpt::LIMIT as u64 + 1 }),
            ..JobSpec::default()
        };
        let guest = workbench.guest().await?;
        // A webhook or a schedule often wakes the machine for the sake of a service.
        if workbench.is_unattended {
            workbench.stop.run_until_cancelled(guest.await_services(None)).await.ok_or_else(not_started)?;
        }
        guest.start(&job, spec).await?;
    }
    if background {
        workbench.tools.workspaces.watch_job(&workbench.agent.machine, conversation, seq, &command).await?;
        let log = job.log_path();
        return Ok(format!("Started in the background. Its output goes to {log}").into());
    }

    let mut excerpt = Excerpt::default();
    let exit = follow(workbench, seq, &job, Duration::from_secs(seconds), &mut excerpt).await;
    let log = exit.as_ref().is_ok_and(|exit| exit.logged).then(|| job.log_path());
    let output = excerpt.text(log.as_deref());
    let ending = match exit {
        Ok(Exit { cause: Cause::Finished, code: 0, .. }) if output.trim().is_empty() => {
            return Ok(NO_OUTPUT.into());
        }
        Ok(Exit { cause: Cause::Finished, code: 0, .. }) => return Ok(output.into()),
        Ok(Exit { cause: Cause::Finished, code, .. }) => format!("Exit code {code}."),
        Ok(Exit { cause: Cause::Killed, .. }) => "The user stopped it.".to_owned(),
        Ok(Exit { cause: Cause::TimedOut, .. }) => {
            format!("Killed after {seconds} s. Give it a longer timeout, or run it in the background.")
        }
        Ok(Exit { cause: Cause::TooMuchOutput, .. }) => {
            format!("Killed after {} MiB of output. Send it to a file, or ask for less.", LOG_LIMIT >> 20)
        }
        Err(machine::Error::JobLost) if inherited => format!("Ingle was restarted during this call. {UNKNOWN_OUTCOME}"),
        Err(machine::Error::JobLost) => {
            let failure = workbench.machines().status(&workbench.agent.machine).await?.failure;
            let why = failure.map(|failure| format!(" The cause: {failure}")).unwrap_or_default();
            format!("The machine stopped during this call. {UNKNOWN_OUTCOME}{why}")
        }
        Err(error) => format!("Error: {error}. {UNKNOWN_OUTCOME}"),
    };
    let gap = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
    Err(Failed(format!("{output}{gap}[{ending}]")))
}

/// Collects the job's output until it ends. The guest keeps the time-out, but it is not trusted to.
async fn follow(
    workbench: &Workbench<'_>,
    seq: Seq,
    job: &JobId,
    timeout: Duration,
    excerpt: &mut Excerpt,
) -> Result<Exit, machine::Error> {
    let machines = workbench.machines();
    let machine = &workbench.agent.machine;
    let collect = async {
        let mut follower = machines.follow(machine, job, 0);
        loop {
            match follower.next().await? {
                JobEvent::Output(_, bytes) => excerpt.push(&bytes),
                JobEvent::Skipped(length) => excerpt.skip(length),
                JobEvent::Exited(exit) => return Ok(exit),
            }
            workbench.live.now.send_modify(|now| {
                now.outputs.insert(seq, excerpt.end(LIVE_OUTPUT));
            });
        }
    };
    let enforce = async {
        let _ = tokio::time::timeout(timeout + GRACE, workbench.stop.cancelled()).await;
        let kill = async {
            if let Ok(guest) = machines.resume(machine).await {
                let _ = guest.kill(job).await;
            }
            std::future::pending::<()>().await;
        };
        let _ = tokio::time::timeout(GRACE, kill).await;
        machines.condemn(machine).await
    };
    tokio::select! {
        exit = collect => exit,
        error = enforce => Err(error),
    }
}
