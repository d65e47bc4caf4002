//! What the homes of OpenClaw and Hermes have in common: a persona, notes, skills and schedules.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use agent::LONGEST_INSTRUCTIONS;
use base::amounts::count;
use base::ids::Name;
use machine::volume::VolumeFile;
use schedule::{ScheduleChanges, When};
use serde_json::Value;
use tool::skills::{LARGEST_SKILL, MANIFEST, MOST_FILES, MOST_KEPT, Package, TOO_LARGE};
use upload::file_name;
use zip::write::SimpleFileOptions;

use super::files::{KEY_FILE, is_for_keys};
use super::homes::INSTALLED;
use super::plan::{AgentPlan, Notes, Skill};
use super::source::Source;

/// The first of these that can be an agent's name.
pub fn name_from<'a>(candidates: impl IntoIterator<Item = Option<&'a str>>, otherwise: &'a str) -> io::Result<Name> {
    let mut candidates = candidates.into_iter().flatten().chain([otherwise]);
    candidates.find_map(|name| name.parse().ok()).ok_or_else(|| io::Error::other("an agent has no name"))
}

/// A value that is text, and is not empty.
pub fn text_of(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}

/// A whole number, also if it is written as text or with a point.
pub fn number_of(value: &Value) -> Option<u64> {
    value.as_f64().or_else(|| text_of(value)?.parse().ok()).map(|number| number as u64)
}

pub fn items_of(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn fields_of(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// As one word of a shell's command.
pub fn quoted(word: &str) -> String {
    let is_plain =
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@=+,".contains(&byte));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A cron expression without the field for seconds, if it has that at `place`.
pub fn without_seconds(expression: &str, place: usize) -> String {
    let mut fields: Vec<_> = expression.split_whitespace().collect();
    if fields.len() == 6 {
        fields.remove(place);
    }
    fields.join(" ")
}

pub fn paused_schedule(source: &mut Source, task: String, when: When) -> ScheduleChanges {
    let text = Some(source.text_without_keys("a schedule", task));
    ScheduleChanges { text, when, paused: Some(true), ..ScheduleChanges::default() }
}

/// The line of a schedule's task that names a skill.
pub fn line_for_skill(name: &str) -> String {
    format!("Use the skill {name}.")
}

pub fn job_name(job: &Value) -> &str {
    text_of(&job["name"]).unwrap_or("with no name")
}

/// Names what a schedule can't keep of a job. `fields` has each setting that would be lost, with words for it.
pub fn leave_out_of_job(source: &mut Source, job: &Value, fields: &[(&Value, &str)]) {
    let name = job_name(job);
    for (_, words) in fields.iter().filter(|(value, _)| !value.is_null()) {
        source.remarks.leave_out(&format!("The {words} of the job {name}"), "a schedule has no such setting");
    }
    if job["enabled"] == false {
        source.remarks.note(format!("The job {name} was turned off."));
    }
    source.remarks.note("A schedule's result comes to you as a notification, wherever its job used to send it.");
}

/// What an assistant was told and what it knew, as Markdown.
#[derive(Default)]
pub struct Mind {
    /// The name and the text of each file that says how it is to behave, the most important first.
    pub persona: Vec<(String, String)>,
    pub profile: String,
    /// What it had before it in every conversation, besides the profile.
    pub long_term: String,
    /// Other notes, by the paths that they are to have.
    pub notes: Vec<(String, String)>,
}

impl Mind {
    pub fn give_to(mut self, agent: &mut AgentPlan, origin: &str, source: &mut Source) -> io::Result<()> {
        let mut parts = Vec::new();
        let mut room = LONGEST_INSTRUCTIONS - 1000;
        for (name, text) in std::mem::take(&mut self.persona).into_iter().filter(|(_, text)| !text.trim().is_empty()) {
            let text = source.text_without_keys(&name, text).trim().to_owned();
            if let Some(left) = room.checked_sub(text.len()) {
                room = left;
                parts.push(text);
                continue;
            }
            let path = format!("knowledge/procedures/{}", name.to_lowercase());
            source.remarks.note(format!(
                "{name} is too long for the instructions of {}. It is the note {path}, which they tell it to read.",
                agent.name
            ));
            parts.push(format!("More of your instructions are in /memory/{path}. Read that first."));
            self.notes.push((path, text));
        }
        if ["MEMORY.md", "USER.md", "memory/"].iter().any(|file| parts.iter().any(|part| part.contains(file))) {
            parts.push(format!("These instructions were written for {origin}. What they call USER.md, MEMORY.md and memory/ is now in /memory."));
        }
        agent.settings.instructions = Some(parts.join("\n\n"));

        if self.profile.len() + self.long_term.len() > memory::MAIN_NOTES {
            source.remarks.note(format!(
                "What {} knows is more than each conversation starts with. It finds the rest by searching its notes.",
                agent.name
            ));
        }
        let has_profile = !self.profile.trim().is_empty();
        // Every conversation starts with the profile and the preferences.
        let long_term = (format!("knowledge/preferences/from-{}.md", origin.to_lowercase()), self.long_term);
        let mut notes = [vec![("profile.md".to_owned(), self.profile), long_term], self.notes].concat();
        notes.retain(|(_, text)| !text.trim().is_empty());
        if notes.is_empty() {
            return Ok(());
        }
        let others = notes.len() - usize::from(has_profile);
        let words = match (has_profile, others) {
            (true, 0) => "Your profile".to_owned(),
            (true, _) => format!("Your profile, and {}", count(others, "note")),
            (false, _) => count(others, "note"),
        };
        let file = source.scratch_file();
        let mut zip = zip::ZipWriter::new(BufWriter::new(File::create(&file)?));
        for (path, text) in notes {
            zip.start_file(&path, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))?;
            zip.write_all(source.text_without_keys(&format!("the note {path}"), text).as_bytes())?;
        }
        zip.finish()?.flush()?;
        agent.notes = Some(Notes { file, words });
        Ok(())
    }
}

/// The folders below `top` that are skills. Each ends with a slash.
pub fn skill_folders(source: &Source, top: &str) -> Vec<String> {
    let is_a_manifest = |path: &String| {
        file_name(path) == MANIFEST && !path.split('/').any(|part| part.starts_with('.') || INSTALLED.contains(&part))
    };
    let manifests = source.files_in(top).into_iter().map(|(path, _)| path).filter(is_a_manifest);
    let mut folders: Vec<_> = manifests.map(|path| format!("{top}{}", path.trim_end_matches(MANIFEST))).collect();
    folders.sort();
    // A skill inside another is one of its files.
    folders.dedup_by(|later, earlier| later.starts_with(earlier.as_str()));
    folders
}

/// `None` if it can't be used, which is then on record.
pub fn read_skill(source: &mut Source, folder: &str) -> Option<Package> {
    let name = file_name(folder.trim_end_matches('/'));
    let is_its_own = |path: &str| {
        !path.split('/').any(|part| INSTALLED.contains(&part) || [".git", ".openclaw", ".clawhub"].contains(&part))
    };
    let listed: Vec<_> = source.files_in(folder).into_iter().filter(|(path, _)| is_its_own(path)).collect();
    let size = listed.iter().fold(0, |sum: u64, (_, file)| sum.saturating_add(file.size));
    let package = if listed.len() > MOST_FILES || size > LARGEST_SKILL {
        Err(TOO_LARGE.into())
    } else {
        let mut files = Vec::new();
        for (path, file) in listed {
            let place = format!("{folder}{path}");
            if is_for_keys(&path) {
                source.remarks.leave_out(&place, KEY_FILE);
            } else if let Some(content) = source.file_without_keys(&place, LARGEST_SKILL) {
                files.push(VolumeFile { content, is_executable: file.is_executable, path });
            }
        }
        Package::new(files, name)
    };
    source.mark_folder_used(folder);
    package.inspect_err(|why| source.remarks.lose(&format!("The skill {name}"), why)).ok()
}

/// Adds a skill, unless the agent has one of that name already.
pub fn add_skill(agent: &mut AgentPlan, source: &mut Source, mut package: Package, is_enabled: bool) {
    if agent.skills.len() >= MOST_KEPT {
        let why = format!("a library can have {MOST_KEPT} skills");
        return source.remarks.lose(&format!("The skill {}", package.name), why);
    }
    if agent.skills.iter().any(|other| other.package.name == package.name) {
        return source.remarks.leave_out(&format!("A second skill called {}", package.name), "the first one hides it");
    }
    // These are how each program's skills name their own folder.
    if let Ok(manifest) = str::from_utf8(&package.files[0].content) {
        let folder = format!("/skills/{}", package.name);
        package.files[0].content =
            manifest.replace("{baseDir}", &folder).replace("${HERMES_SKILL_DIR}", &folder).into_bytes();
    }
    agent.skills.push(Skill { package, is_enabled, is_own: true });
}
