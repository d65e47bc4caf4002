//! Reading an OpenClaw home.

mod config;
mod jobs;
mod workspace;

use std::collections::BTreeMap;

use agent::Error;
use secrecy::SecretString;
use serde_json::Value;

use self::jobs::Jobs;
pub use self::workspace::workspaces_beside;
use super::assistant::{add_skill, fields_of, items_of, name_from, read_skill, skill_folders, text_of};
use super::files::pack_files;
use super::keys::{Variables, collect_secrets, custom_provider, provider_name, stored_provider};
use super::mcp;
use super::plan::{AgentPlan, MOST_AGENTS, Plan};
use super::source::{Database, Source};

const ORIGIN: &str = "OpenClaw";

/// The settings that are read here, or that say nothing but when the file was written.
const KNOWN_SETTINGS: [&str; 9] = ["agents", "auth", "channels", "env", "mcp", "meta", "models", "skills", "wizard"];

/// What a home's agents share.
struct Home<'a> {
    folder: &'a str,
    settings: Value,
    variables: Variables,
    jobs: Jobs,
    /// The digests of the files that OpenClaw wrote in new workspaces.
    templates: Vec<String>,
}

/// An agent in the settings. The first is the main one.
struct Listed<'a> {
    place: usize,
    id: &'a str,
    own: &'a Value,
    workspace: Option<String>,
}

/// Of one agent's settings, or of those for all, the ones that are read here or that need no word.
const KNOWN_OF_AN_AGENT: [&str; 12] = [
    "agentDir",
    "default",
    "heartbeat",
    "id",
    "identity",
    "model",
    "models",
    "name",
    "skills",
    "systemAgent",
    "userTimezone",
    "workspace",
];

const MOST_BOTS: usize = 10;

pub fn read(source: &mut Source, folder: &str) -> Result<Plan, Error> {
    let settings = config::read(source, folder)?;
    let mut variables = Variables::parse(&source.text(&format!("{folder}.env")).unwrap_or_default());
    for (name, value) in fields_of(&settings["env"]).chain(fields_of(&settings["env"]["vars"])) {
        if let Some(value) = text_of(value) {
            variables.0.entry(name.clone()).or_insert(value.to_owned());
        }
    }
    let state = source.database(&format!("{folder}state/openclaw.sqlite"))?;
    for [name, value] in
        state.iter().flat_map(|state| state.rows("secret_store_entries", ["name", "value"], &mut source.remarks))
    {
        variables.0.entry(name).or_insert(value);
    }
    let key_stores = read_key_stores(source, folder, state.as_ref())?;

    let mut plan = Plan { origin: ORIGIN, bots: read_bots(source, folder, &settings, &variables), ..Plan::default() };
    let mut secrets: Vec<_> = variables.secrets().chain(plan.bots.clone()).collect();
    let secrets_file = source.json(&format!("{folder}secrets.json")).unwrap_or_default();
    if source.has(&format!("{folder}secrets.json")) {
        source.remarks.leave_out("secrets.json", "an agent holds no keys. Give it those that it needs under Secrets");
    }
    for part in key_stores.iter().chain([&settings, &secrets_file]) {
        collect_secrets(part, &mut secrets);
    }
    source.set_secrets(&secrets)?;
    if plan.bots.len() > MOST_BOTS {
        let why = format!("an import brings {MOST_BOTS}. Add the others under Account, Telegram and mail");
        source.remarks.lose("Some Telegram bots", why);
        plan.bots.truncate(MOST_BOTS);
    }
    read_providers(source, &mut plan, &settings, &key_stores, &variables);
    variables.leave_out_unused(&settings, &mut source.remarks);
    let others: Vec<_> =
        fields_of(&settings).map(|(name, _)| name.as_str()).filter(|name| !KNOWN_SETTINGS.contains(name)).collect();
    if !others.is_empty() {
        source.remarks.leave_out(&format!("The settings for {}", others.join(", ")), "they are about OpenClaw itself");
    }

    let hashes = state
        .iter()
        .flat_map(|state| state.rows("workspace_generated_bootstrap_hashes", ["sha256"], &mut source.remarks));
    let templates = hashes.map(|[digest]| digest).collect();
    let jobs = Jobs::read(source, folder, state.as_ref(), &settings);
    let home = Home { folder, settings, variables, jobs, templates };
    let mut agents = Vec::new();
    let listed = agents_in(&home.settings);
    for (place, &(id, own)) in listed.iter().take(MOST_AGENTS + 1).enumerate() {
        let is_main = place == 0;
        let workspace = home.find_workspace(source, id, own, is_main);
        if let Some(first) = agents.iter().find(|other: &&Listed| workspace.is_some() && other.workspace == workspace) {
            let why = format!("it shares its workspace with the agent {}, which has them", first.id);
            source.remarks.leave_out(&format!("The files of the agent {id}"), why);
        }
        agents.push(Listed { place, id, own, workspace });
    }
    home.jobs.leave_out_orphans(&agents.iter().map(|agent| agent.id).collect::<Vec<_>>(), source);
    // A workspace can be inside another agent's, which must not take its files.
    agents.sort_by_key(|agent| std::cmp::Reverse(agent.workspace.as_ref().map(String::len)));
    let mut read = BTreeMap::new();
    for agent in agents {
        read.insert(agent.place, home.read_agent(source, agent)?);
    }
    plan.agents = read.into_values().collect();
    Ok(plan)
}

/// The id and the own settings of each, the main one first.
fn agents_in(settings: &Value) -> Vec<(&str, &Value)> {
    let by_id = fields_of(&settings["agents"]["entries"]).map(|(id, agent)| (id.as_str(), agent));
    let listed = items_of(&settings["agents"]["list"]).filter_map(|agent| Some((text_of(&agent["id"])?, agent)));
    let mut agents: Vec<_> = by_id.chain(listed).collect();
    if agents.is_empty() {
        agents.push(("main", &Value::Null));
    }
    agents.sort_by_key(|(id, agent)| (agent["default"] != true, *id != "main"));
    agents
}

/// Each has `profiles`. They have been in files, then in each agent's database, and then in the shared one.
fn read_key_stores(source: &mut Source, home: &str, state: Option<&Database>) -> Result<Vec<Value>, Error> {
    let mut texts = Vec::new();
    if let Some(state) = state {
        let rows = state.rows("config_machine_state", ["state_key", "value_json"], &mut source.remarks);
        texts.extend(rows.into_iter().filter(|[key, _]| key == "authProfiles.store").map(|[_, store]| store));
    }
    for id in source.folders_in(&format!("{home}agents/")).into_iter().take(MOST_AGENTS) {
        let folder = format!("{home}agents/{id}/agent/");
        texts.extend(source.text(&format!("{folder}auth-profiles.json")));
        if let Some(own) = source.database(&format!("{folder}openclaw-agent.sqlite"))? {
            texts.extend(own.rows("auth_profile_store", ["store_json"], &mut source.remarks).into_iter().flatten());
            source
                .remarks
                .leave_out(&format!("The conversations of the agent {id}"), "past conversations stay where they are");
        }
    }
    let parse = |text: &String| {
        serde_json::from_str(text).inspect_err(|_| source.remarks.lose("A store of keys", "it is not JSON")).ok()
    };
    Ok(texts.iter().filter_map(parse).collect())
}

fn read_providers(source: &mut Source, plan: &mut Plan, settings: &Value, key_stores: &[Value], variables: &Variables) {
    let remarks = &mut source.remarks;
    let profiles: Vec<_> =
        key_stores.iter().flat_map(|store| fields_of(&store["profiles"])).map(|(_, profile)| profile).collect();
    let key_in =
        |profile: &Value| config::secret(&profile["key"], variables).or(config::secret(&profile["keyRef"], variables));
    let described = &settings["models"]["providers"];
    for (name, provider) in fields_of(described) {
        let stored =
            profiles.iter().filter(|profile| profile["provider"] == name.as_str()).find_map(|profile| key_in(profile));
        let key = config::secret(&provider["apiKey"], variables).or(stored);
        let is_elsewhere = key.is_none() && !provider["apiKey"].is_null();
        plan.providers.extend(match text_of(&provider["baseUrl"]).and_then(|url| variables.expand(url)) {
            Some(url) if !is_elsewhere => {
                custom_provider(name, text_of(&provider["api"]), &url, &key.unwrap_or_default(), remarks)
            }
            _ => stored_provider(name, true, key.as_deref(), remarks),
        });
    }
    for profile in profiles {
        let name = text_of(&profile["provider"]).unwrap_or("a provider");
        if described[name].is_null() {
            plan.providers.extend(stored_provider(
                name,
                profile["type"] == "api_key",
                key_in(profile).as_deref(),
                remarks,
            ));
        }
    }
    plan.providers.extend(variables.providers());
}

fn read_bots(source: &mut Source, home: &str, settings: &Value, variables: &Variables) -> Vec<SecretString> {
    let telegram = &settings["channels"]["telegram"];
    let mut tokens = Vec::new();
    for account in [telegram].into_iter().chain(fields_of(&telegram["accounts"]).map(|(_, account)| account)) {
        if account["enabled"] == false || telegram["enabled"] == false {
            source.remarks.leave_out("A Telegram bot", "it was turned off");
            continue;
        }
        let file = text_of(&account["tokenFile"])
            .and_then(|path| path.split_once(".openclaw/"))
            .map(|(_, inside)| format!("{home}{inside}"));
        match file.and_then(|path| source.text(&path)).or(config::secret(&account["botToken"], variables)) {
            Some(token) => tokens.push(token.trim().to_owned()),
            None if account["tokenFile"].is_null() && account["botToken"].is_null() => {}
            None => source
                .remarks
                .leave_out("A Telegram bot", "its token is not in the folder. Add it under Account, Telegram and mail"),
        }
    }
    if tokens.is_empty() && telegram["enabled"] != false {
        tokens.extend(variables.get("TELEGRAM_BOT_TOKEN").map(str::to_owned));
    }
    for (name, _) in
        fields_of(&settings["channels"]).filter(|(name, _)| !["telegram", "defaults"].contains(&name.as_str()))
    {
        source.remarks.leave_out(&format!("The channel {name}"), "Ingle has its app, Telegram and mail");
    }
    tokens.dedup();
    tokens.into_iter().map(Into::into).collect()
}

impl Home<'_> {
    fn read_agent(&self, source: &mut Source, listed: Listed) -> Result<AgentPlan, Error> {
        let Listed { place, id, own, workspace } = listed;
        let defaults = &self.settings["agents"]["defaults"];
        let setting = |name: &str| if own[name].is_null() { &defaults[name] } else { &own[name] };
        let unread = fields_of(defaults).chain(fields_of(own)).map(|(name, _)| name.as_str());
        let unread: Vec<_> = unread.filter(|name| !KNOWN_OF_AN_AGENT.contains(name)).collect();
        if !unread.is_empty() {
            let what = format!("The settings for {} of the agent {id}", unread.join(", "));
            source
                .remarks
                .leave_out(&what, "an agent here has a machine and permissions of its own. Look through its settings");
        }
        let mind =
            workspace.as_ref().map(|folder| workspace::read_mind(source, folder, &self.templates)).unwrap_or_default();

        let identity = mind
            .persona
            .iter()
            .find(|(file, _)| file == "IDENTITY.md")
            .and_then(|(_, text)| workspace::field(text, "Name"));
        let names = [text_of(&own["identity"]["name"]), identity, text_of(&own["name"]), Some(id)];
        let mut agent = AgentPlan::new(name_from(names.map(|name| name.filter(|name| *name != "main")), ORIGIN)?);
        mind.give_to(&mut agent, ORIGIN, source)?;

        let model = setting("model");
        let renamed = |model: &str| {
            let aliased = fields_of(&defaults["models"]).find(|(_, about)| about["alias"] == model);
            aliased
                .map_or(model, |(name, _)| name)
                .split_once('/')
                .and_then(|(provider, name)| format!("{}/{name}", provider_name(provider)).parse().ok())
        };
        let primary = text_of(model).or(text_of(&model["primary"]));
        agent.settings.model = Some(primary.and_then(renamed));
        if let (Some(name), Some(None)) = (primary, &agent.settings.model) {
            source.remarks.leave_out(&format!("The model {name}"), "it names no provider");
        }
        agent.settings.fallback_model = Some(text_of(&model["fallbacks"][0]).and_then(renamed));

        agent.schedules = self.jobs.schedules(id, place == 0, source);
        let checklist =
            workspace.as_ref().and_then(|folder| source.text(&format!("{folder}HEARTBEAT.md"))).unwrap_or_default();
        let mut heartbeat = defaults["heartbeat"].clone();
        if own["heartbeat"].is_object() {
            config::merge(&mut heartbeat, own["heartbeat"].clone());
        }
        agent.schedules.extend(self.jobs.heartbeat(id, checklist, &heartbeat, source));
        agent.mcp_servers = mcp::read(&self.settings["mcp"]["servers"], &self.variables, source);

        let own_skills =
            workspace.iter().flat_map(|folder| [format!("{folder}skills/"), format!("{folder}.agents/skills/")]);
        let shared_skills =
            [format!("{}skills/", self.folder), format!("{}agents/{id}/agent/workshop-skills/", self.folder)];
        for folder in own_skills.chain(shared_skills).flat_map(|top| skill_folders(source, &top)).collect::<Vec<_>>() {
            let Some(package) = read_skill(source, &folder) else { continue };
            let is_allowed = setting("skills")
                .as_array()
                .is_none_or(|names| names.iter().any(|name| *name == package.name.as_str()));
            let is_enabled = is_allowed && self.settings["skills"]["entries"][&package.name]["enabled"] != false;
            add_skill(&mut agent, source, package, is_enabled);
        }
        for folder in items_of(&self.settings["skills"]["load"]["extraDirs"]).filter_map(text_of) {
            source.remarks.leave_out(&format!("The skills in {folder}"), "add that folder under Skills");
        }
        if let Some(folder) = &workspace {
            agent.files = pack_files(source, &[(folder, "")])?;
        }
        Ok(agent)
    }

    fn find_workspace(&self, source: &mut Source, id: &str, own: &Value, is_main: bool) -> Option<String> {
        let usual = text_of(&self.settings["agents"]["defaults"]["workspace"]);
        let mut paths: Vec<String> = Vec::new();
        match text_of(&own["workspace"]) {
            Some(path) => paths.push(path.to_owned()),
            None if is_main => {
                if self.settings["agents"]["ownership"] == "explicit" && agents_in(&self.settings).len() > 1 {
                    paths.extend(usual.map(|usual| format!("{usual}/{id}")));
                }
                paths.push(usual.unwrap_or("~/.openclaw/workspace").to_owned());
            }
            None => paths.extend(
                usual.map(|usual| format!("{usual}/{id}")).into_iter().chain([format!("~/.openclaw/workspace-{id}")]),
            ),
        }
        let found = paths.iter().find_map(|path| workspace::find(source, self.folder, path));
        if found.is_none() {
            let why = "it has that agent's persona, notes and files, and was not in the upload. Make a zip file of both folders";
            source.remarks.lose(&format!("The workspace {}", paths[0]), why);
        }
        found
    }
}
