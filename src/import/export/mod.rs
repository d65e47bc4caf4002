//! Reading Ingle's own export, of one agent or of all that a user has. `http/api/export` writes it.

pub mod events;

use std::collections::{BTreeMap, HashMap};

use agent::{BUILTIN, Changes, Error, Permission, Powers, RepositoryUrl, Settings};
use base::ids::{ConversationId, Invalid, Name};
use conversation::copying::ForgottenEvent;
use gateway::{Policy, Rule};
use machine::image::System;
use model::{Budget, ModelRef};
use redact::Fingerprint;
use schedule::{ScheduleChanges, Timing, Watch};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tool::mcp::{NewServer, Place, Server};

use super::assistant::{read_skill, skill_folders, text_of};
use super::plan::{AgentPlan, MOST_AGENTS, MachineFiles, McpServer, Notes, Plan, Skill};
use super::report::Remarks;
use super::source::Source;

/// Of `setup.json`, which has each MCP tool's description and all that was forgotten.
const LARGEST_SETUP: u64 = 64 << 20;

/// What has been forgotten, as hashes and places. An export has it, so that it stays forgotten.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Forgotten {
    pub text: Vec<Fingerprint>,
    pub events: HashMap<ConversationId, Vec<ForgottenEvent>>,
}

/// `agent.json`.
#[derive(Deserialize)]
struct About {
    name: Name,
    #[serde(default)]
    people: Vec<Name>,
    model: Option<ModelRef>,
    instructions: String,
    machine: machine::Changes,
    tools: BTreeMap<String, Permission>,
    allowed_models: Vec<ModelRef>,
    #[serde(flatten)]
    settings: Settings,
    harness: Name,
    repository: Option<RepositoryUrl>,
}

/// `setup.json`. The first release wrote it only in the export of a whole account, and without the fields that are optional.
#[derive(Deserialize)]
struct Setup {
    system: Option<System>,
    budget: Option<Budget>,
    memory: Option<memory::SettingsChanges>,
    forgotten: Option<Forgotten>,
    /// The names of those that are enabled.
    skills: Option<Vec<String>>,
    /// The names of all that the user has added to their library.
    own_skills: Option<Vec<String>>,
    connections: Option<Vec<String>>,
    network: Policy,
    secrets: Vec<Value>,
    logins: Vec<Value>,
    schedules: Vec<Schedule>,
    webhooks: Vec<Value>,
    mcp_servers: Vec<Server>,
}

#[derive(Deserialize)]
struct Schedule {
    text: String,
    timing: Timing,
    time_zone: String,
    watch: Option<Watch>,
}

pub fn read(source: &mut Source, home: &str) -> Result<Plan, Error> {
    source.keep_key_shaped_words();
    let mut folders = vec![home.to_owned()];
    let account = format!("{home}account.json");
    if source.has(&account) {
        source.mark_used(&account);
        source.remarks.leave_out("Devices, passkeys, tokens and browser profiles", "an export has only their names");
        folders =
            source.folders_in(&format!("{home}agents/")).iter().map(|name| format!("{home}agents/{name}/")).collect();
    }
    let mut plan = Plan { origin: "Ingle", ..Plan::default() };
    for folder in folders.iter().take(MOST_AGENTS + 1) {
        plan.agents.push(read_agent(source, folder)?);
    }
    source
        .remarks
        .leave_out("Restore points, installed programs and past usage", "an export does not have them. A backup does");
    Ok(plan)
}

fn read_json<T: serde::de::DeserializeOwned>(source: &mut Source, path: &str) -> Result<T, Invalid> {
    let bytes = source
        .bytes(path, LARGEST_SETUP)
        .ok_or_else(|| Invalid(format!("{path} is missing, damaged or over {} MiB", LARGEST_SETUP >> 20)))?;
    serde_json::from_str(&base::text::decode(&bytes, None).text)
        .map_err(|error| Invalid(format!("{path} can't be read: {error}")))
}

fn read_agent(source: &mut Source, folder: &str) -> Result<AgentPlan, Error> {
    let about: About = read_json(source, &format!("{folder}agent.json"))?;
    let mut agent = AgentPlan::new(about.name);
    let Settings { fallback_model, context_window, max_steps, mode, autonomy } = about.settings;
    let mut tools = about.tools;
    tools.retain(|name, permission| *permission != Powers::default().setting(name));
    agent.repository = about.repository;
    agent.settings = Changes {
        model: Some(about.model),
        instructions: Some(about.instructions),
        machine: about.machine,
        tools,
        allowed_models: Some(about.allowed_models),
        harness: Some(about.harness).filter(|name| name.as_str() != BUILTIN),
        fallback_model: Some(fallback_model),
        context_window: Some(context_window),
        max_steps: Some(max_steps),
        mode: Some(mode),
        autonomy: Some(autonomy),
        ..Changes::default()
    };
    if about.people.len() > 1 {
        source.remarks.leave_out(&format!("Whom {} was shared with", agent.name), "share it again under People");
    }

    let (mut enabled_skills, mut own_skills) = (None, None);
    let path = format!("{folder}setup.json");
    if source.has(&path) {
        let mut setup: Setup = read_json(source, &path)?;
        enabled_skills = setup.skills.take();
        own_skills = setup.own_skills.take();
        setup.give_to(&mut agent, &mut source.remarks);
    } else {
        source.remarks.leave_out(
            "Schedules, rules, skills and MCP servers",
            "an earlier Ingle made this export without them. Its “Download all of your data” has them",
        );
    }
    agent.has_only_its_skills = enabled_skills.is_some();
    for folder in skill_folders(source, &format!("{folder}skills/")) {
        let Some(package) = read_skill(source, &folder) else { continue };
        let is_enabled = enabled_skills.as_ref().is_some_and(|names| names.contains(&package.name));
        if enabled_skills.is_none() {
            source.remarks.note("An earlier Ingle made this export, and it does not say which skills were on. Turn yours on under Skills.");
        }
        let is_own = match &own_skills {
            Some(names) => names.contains(&package.name),
            None => !tool::skills::is_shipped(&package.name),
        };
        agent.skills.push(Skill { package, is_enabled, is_own });
    }
    for name in own_skills.iter().flatten() {
        if !agent.skills.iter().any(|skill| skill.package.name == *name) {
            let why = "this agent had it turned off. “Download all of your data” has your whole library";
            source.remarks.leave_out(&format!("The skill {name}"), why);
        }
    }
    read_contents(source, folder, &mut agent)?;
    Ok(agent)
}

/// Its notes, files and conversations.
fn read_contents(source: &mut Source, folder: &str, agent: &mut AgentPlan) -> Result<(), Error> {
    let save = |source: &mut Source, name: &str| {
        let copy = source.scratch_file();
        source.save(&format!("{folder}{name}"), &copy)
    };
    agent.notes =
        save(source, "memory.bundle")?.map(|file| Notes { file, words: "Its notes, with their history".to_owned() });
    if let Some(tar) = save(source, "files.tar.gz")? {
        let words = format!("Its workspace and home folder, of {} packed", base::amounts::size(tar.metadata()?.len()));
        agent.files = Some(MachineFiles { tar, is_gzipped: true, words });
    }
    for (name, _) in source.files_in(&format!("{folder}conversations/")) {
        let Some(file) = save(source, &format!("conversations/{name}"))? else { continue };
        match events::heading_of(&file) {
            Ok(_) => agent.conversations.push(file),
            Err(why) => source.remarks.lose(&format!("{folder}conversations/{name}"), why),
        }
    }
    for kind in ["images/", "attachments/"] {
        for (name, _) in source.files_in(&format!("{folder}{kind}")) {
            agent.attachments.extend(save(source, &format!("{kind}{name}"))?);
        }
    }
    Ok(())
}

impl Setup {
    fn give_to(self, agent: &mut AgentPlan, remarks: &mut Remarks) {
        agent.settings.system = self.system;
        agent.settings.budget = self.budget.map(Budget::limits).unwrap_or_default();
        agent.settings.egress = Some(self.network.mode);
        agent.memory_settings = self.memory.unwrap_or_default();
        agent.forgotten = self.forgotten.unwrap_or_default();
        for rule in self.network.rules.into_iter().filter(Rule::is_lasting) {
            if rule.secret.is_some() {
                remarks
                    .leave_out(&format!("The rule “{}”", rule.words()), "it is about a secret, so you are asked again");
            } else {
                agent.rules.push(Rule { to: rule.to, ca: rule.ca, ..Rule::new(rule.effect, rule.host) });
            }
        }
        for (kind, list) in [("secret", &self.secrets), ("login", &self.logins)] {
            for name in list.iter().filter_map(|one| text_of(&one["name"])) {
                remarks.leave_out(&format!("The {kind} {name}"), "an export has no passwords or keys. Add it again");
            }
        }
        for name in self.connections.unwrap_or_default() {
            remarks
                .leave_out(&format!("The connection {name}"), "an export has no passwords or keys. Connect it again");
        }
        agent.schedules = self
            .schedules
            .into_iter()
            .map(|one| ScheduleChanges::paused(one.text, one.timing, one.time_zone, one.watch))
            .collect();
        agent.webhooks = self.webhooks.iter().filter_map(|one| text_of(&one["text"])).map(str::to_owned).collect();
        if !agent.webhooks.is_empty() {
            remarks.leave_out("The addresses of webhooks", "tap New address for each, under Schedules");
        }
        for server in self.mcp_servers {
            if server.has_token {
                let header = server.header.map(|header| format!(", with the header {header}")).unwrap_or_default();
                remarks.leave_out(
                    &format!("The token of the MCP server {}", server.name),
                    format!("an export has no passwords or keys. Add it again{header}"),
                );
            }
            let mut settings = NewServer { permission: Some(server.permission), ..NewServer::default() };
            match server.place {
                Place::Url(url) => settings.url = Some(url.into()),
                Place::Command(command) => settings.command = Some(command),
            }
            agent.mcp_servers.push(McpServer { name: server.name, settings, tools: server.tools });
        }
    }
}
