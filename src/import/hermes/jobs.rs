//! Hermes's scheduled jobs.

use schedule::{ScheduleChanges, When};
use serde_json::Value;

use crate::assistant::{
    items_of, job_name, leave_out_of_job, line_for_skill, number_of, paused_schedule, quoted, text_of, without_seconds,
};
use crate::source::Source;

pub fn read(source: &mut Source, home: &str, time_zone: Option<&str>) -> Vec<ScheduleChanges> {
    let file: Value = source.json(&format!("{home}cron/jobs.json")).unwrap_or_default();
    let mut schedules = Vec::new();
    for job in items_of(&file["jobs"]).chain(items_of(&file)) {
        let name = job_name(job);
        let schedule = &job["schedule"];
        let when = When {
            cron: text_of(&schedule["expr"]).map(|expression| without_seconds(expression, 5)),
            every: number_of(&schedule["minutes"]).map(|minutes| format!("{minutes}m")),
            at: text_of(&schedule["run_at"]).map(str::to_owned),
            tz: time_zone.map(str::to_owned),
            delay: None,
        };
        if when.at.is_none() && job["repeat"]["times"].is_number() {
            source
                .remarks
                .leave_out(&format!("How often the job {name} repeats"), "a schedule runs until you pause it");
        }
        if let Some(folder) = text_of(&job["workdir"]) {
            source.remarks.leave_out(
                &format!("The folder {folder} of the job {name}"),
                "it is outside Hermes's home. Upload it under Files",
            );
        }
        leave_out_of_job(
            source,
            job,
            &[(&job["model"], "own model"), (&job["context_from"], "context from other jobs")],
        );
        schedules.push(paused_schedule(source, task(job), when));
    }
    schedules
}

fn task(job: &Value) -> String {
    let command = text_of(&job["script"]).map(|script| {
        let program = if script.ends_with(".sh") || script.ends_with(".bash") { "bash" } else { "python3" };
        let inside = script.rsplit_once("/scripts/").map_or(script, |(_, inside)| inside);
        format!("cd /workspace/scripts && {program} {}", quoted(&format!("./{inside}")))
    });
    if let Some(command) = command.as_ref().filter(|_| job["no_agent"] == true) {
        return format!("!{command}");
    }
    // Only a job that was a script may start with the mark of a command.
    let mut parts =
        Vec::from_iter(text_of(&job["prompt"]).map(|prompt| prompt.trim_start_matches(['!', ' ']).to_owned()));
    parts.extend(items_of(&job["skills"]).filter_map(text_of).map(line_for_skill));
    parts.extend(command.map(|command| format!("First run `{command}`, and work from what it prints. If that has \"wakeAgent\": false, run `tools quiet` and stop.")));
    parts.join("\n")
}
