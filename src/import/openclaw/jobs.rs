//! OpenClaw's scheduled jobs, and its heartbeat.

use std::collections::HashSet;

use schedule::{ScheduleChanges, When};
use serde_json::Value;

use crate::assistant::{
    items_of, job_name, leave_out_of_job, number_of, paused_schedule, quoted, text_of, without_seconds,
};
use crate::source::{Database, Source};

/// How the keys begin of the jobs that OpenClaw makes for itself.
const HOUSEKEEPING: [&str; 3] = ["heartbeat:", "memory-core:", "skill-collection-review:"];

pub struct Jobs {
    all: Vec<Value>,
    /// The id of a job, and the notes that it keeps. A heartbeat has its tasks there.
    scratch: Vec<[String; 2]>,
    time_zone: Option<String>,
}

impl Jobs {
    /// They are in the database since 2026.6, and were in a file before.
    pub fn read(source: &mut Source, home: &str, state: Option<&Database>, settings: &Value) -> Self {
        let mut all: Vec<Value> = Vec::new();
        let mut scratch = Vec::new();
        if let Some(state) = state {
            for [job] in state.rows("cron_jobs", ["job_json"], &mut source.remarks) {
                all.extend(
                    serde_json::from_str(&job).inspect_err(|error| source.remarks.lose("A scheduled job", error)),
                );
            }
            scratch = state.rows("cron_job_scratch", ["job_id", "content"], &mut source.remarks);
        }
        let file: Value = source.json(&format!("{home}cron/jobs.json")).unwrap_or_default();
        let mut known_ids: HashSet<String> = all.iter().map(|job| job["id"].to_string()).collect();
        for job in items_of(&file["jobs"]) {
            if job["id"].is_null() || known_ids.insert(job["id"].to_string()) {
                all.push(job.clone());
            }
        }
        Self { all, scratch, time_zone: text_of(&settings["agents"]["defaults"]["userTimezone"]).map(str::to_owned) }
    }

    /// A job that names no agent is the main one's.
    fn of(&self, agent: &str, is_main: bool) -> impl Iterator<Item = &Value> {
        self.all.iter().filter(move |job| text_of(&job["agentId"]).map_or(is_main, |id| id == agent))
    }

    /// Names the jobs of agents that are no longer in the settings.
    pub fn leave_out_orphans(&self, agents: &[&str], source: &mut Source) {
        for job in self.all.iter().filter(|job| text_of(&job["agentId"]).is_some_and(|id| !agents.contains(&id))) {
            let what = format!("The job {}", job_name(job));
            source.remarks.leave_out(&what, "its agent is not in the settings");
        }
    }

    pub fn schedules(&self, agent: &str, is_main: bool, source: &mut Source) -> Vec<ScheduleChanges> {
        let mut schedules = Vec::new();
        for job in self.of(agent, is_main).filter(|job| job["payload"]["kind"] != "heartbeat") {
            let what = format!("The job {}", job_name(job));
            match (task(&job["payload"]), self.when(&job["schedule"])) {
                _ if HOUSEKEEPING
                    .iter()
                    .any(|start| text_of(&job["declarationKey"]).is_some_and(|key| key.starts_with(start))) =>
                {
                    source.remarks.leave_out(&what, "it is OpenClaw's own housekeeping");
                }
                _ if !job["trigger"].is_null() => {
                    source.remarks.leave_out(&what, "it has a trigger script. Ask the agent to make it a watch");
                }
                (Some(task), Some(when)) => {
                    let payload = &job["payload"];
                    let fields = [("model", "own model"), ("cwd", "folder"), ("env", "variables"), ("input", "input")];
                    leave_out_of_job(source, job, &fields.map(|(field, words)| (&payload[field], words)));
                    schedules.push(paused_schedule(source, task, when));
                }
                (None, _) => source.remarks.leave_out(&what, "Ingle has no such kind of task"),
                (_, None) => source.remarks.leave_out(&what, "it does not run at a time or an interval"),
            }
        }
        schedules
    }

    /// `checklist` is the agent's `HEARTBEAT.md`. With no tasks, there is no schedule.
    pub fn heartbeat(
        &self,
        agent: &str,
        checklist: String,
        settings: &Value,
        source: &mut Source,
    ) -> Option<ScheduleChanges> {
        let job = self.of(agent, false).find(|job| job["payload"]["kind"] == "heartbeat");
        let stored = self
            .scratch
            .iter()
            .find(|[id, _]| job.is_some_and(|job| job["id"] == id.as_str()))
            .map(|[_, text]| text.as_str());
        let is_a_task = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with(['#', '`', '<']);
        let list = Some(stored.unwrap_or(&checklist).trim()).filter(|list| list.lines().any(|line| is_a_task(&line)));
        let prompt = text_of(&settings["prompt"]).map(|prompt| prompt.trim_start_matches(['!', ' ']));
        let every = text_of(&settings["every"]).unwrap_or("30m");
        if list.is_none() && prompt.is_none() {
            return None;
        }
        if every.starts_with('0') {
            source.remarks.leave_out(&format!("The heartbeat of the agent {agent}"), "it was turned off");
            return None;
        }
        if !settings["activeHours"].is_null() {
            source
                .remarks
                .leave_out("The heartbeat's active hours", "set quiet hours under Notifications, or edit its schedule");
        }
        let when = When { every: Some(every.to_owned()), ..When::default() };
        let opening = prompt.unwrap_or("Go through this list, and tell me only of what needs me:");
        Some(paused_schedule(source, format!("{opening}\n{}", list.unwrap_or_default()), when))
    }

    fn when(&self, schedule: &Value) -> Option<When> {
        let mut when =
            When { tz: text_of(&schedule["tz"]).map(str::to_owned).or(self.time_zone.clone()), ..When::default() };
        if let Some(expression) = text_of(&schedule["expr"]) {
            when.cron = Some(without_seconds(expression, 0));
        } else if let Some(milliseconds) = number_of(&schedule["everyMs"]) {
            when.every = Some(format!("{}s", milliseconds / 1000));
        } else if let Some(at) = text_of(&schedule["at"]) {
            when.at = Some(at.to_owned());
        } else {
            when.at = Some(jiff::Timestamp::from_millisecond(schedule["atMs"].as_i64()?).ok()?.to_string());
        }
        Some(when)
    }
}

fn task(payload: &Value) -> Option<String> {
    let command: Vec<_> = items_of(&payload["argv"]).filter_map(Value::as_str).collect();
    match command[..] {
        // Only a job that was a command may start with the mark of one.
        [] => {
            Some(text_of(&payload["message"]).or(text_of(&payload["text"]))?.trim_start_matches(['!', ' ']).to_owned())
        }
        ["sh" | "bash", "-lc" | "-c", line] => Some(format!("!{line}")),
        _ => Some(format!("!{}", command.into_iter().map(quoted).collect::<Vec<_>>().join(" "))),
    }
}
