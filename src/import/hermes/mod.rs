//! Reading a Hermes home. Each of its profiles is a whole home too, and becomes an agent.

mod jobs;
mod yaml;

use agent::Error;
use base::ids::Invalid;
use md5::{Digest, Md5};
use model::ModelRef;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tool::skills::LARGEST_SKILL;
use upload::file_name;

use super::assistant::{Mind, add_skill, fields_of, items_of, name_from, read_skill, skill_folders, text_of};
use super::files::pack_files;
use super::keys::{Variables, at_address, collect_secrets, custom_provider, provider_name, stored_provider};
use super::mcp;
use super::plan::{AgentPlan, MOST_AGENTS, Plan};
use super::source::Source;

const ORIGIN: &str = "Hermes";

const KNOWN_SETTINGS: [&str; 7] =
    ["_config_version", "custom_providers", "mcp_servers", "model", "providers", "skills", "timezone"];

struct Home {
    folder: String,
    name: String,
    settings: Value,
    variables: Variables,
    /// `auth.json`.
    keys: Value,
}

pub fn read(source: &mut Source, folder: &str) -> Result<Plan, Error> {
    let mut homes = vec![Home::read(source, folder.to_owned(), ORIGIN.to_owned())?];
    for name in source.folders_in(&format!("{folder}profiles/")).into_iter().take(MOST_AGENTS) {
        homes.push(Home::read(source, format!("{folder}profiles/{name}/"), name)?);
    }
    let mut secrets: Vec<SecretString> = Vec::new();
    for home in &homes {
        secrets.extend(home.variables.secrets());
        collect_secrets(&home.settings, &mut secrets);
        collect_secrets(&home.keys, &mut secrets);
    }
    source.set_secrets(&secrets)?;

    let mut plan = Plan { origin: ORIGIN, ..Plan::default() };
    for home in &homes {
        home.read_keys(source, &mut plan);
        plan.agents.push(home.read_agent(source)?);
    }
    Ok(plan)
}

impl Home {
    fn read(source: &mut Source, folder: String, name: String) -> Result<Self, Invalid> {
        let path = format!("{folder}config.yaml");
        let settings = yaml::parse(&source.text(&path).unwrap_or_default())
            .map_err(|why| Invalid(format!("{path} can't be read: {why}")))?;
        let variables = Variables::parse(&source.text(&format!("{folder}.env")).unwrap_or_default());
        let keys = source.json(&format!("{folder}auth.json")).unwrap_or_default();
        Ok(Self { folder, name, settings, variables, keys })
    }

    fn read_keys(&self, source: &mut Source, plan: &mut Plan) {
        let remarks = &mut source.remarks;
        let first_of = |fields: &Value, names: &[&str]| {
            names.iter().find_map(|name| self.variables.expand(text_of(&fields[name])?))
        };
        let model = &self.settings["model"];
        let own_name = self.custom_name();
        let own = (self.provider() == Some("custom")).then_some((own_name.as_str(), model));
        let named = fields_of(&self.settings["providers"]).map(|(name, provider)| (name.as_str(), provider));
        let listed = items_of(&self.settings["custom_providers"])
            .filter_map(|provider| Some((text_of(&provider["name"])?, provider)));
        for (name, provider) in own.into_iter().chain(named).chain(listed) {
            let Some(url) = first_of(provider, &["base_url", "url", "api"]) else { continue };
            let from_a_variable = first_of(provider, &["key_env", "api_key_env"])
                .and_then(|name| self.variables.get(&name).map(str::to_owned));
            let key = first_of(provider, &["api_key"]).or(from_a_variable).unwrap_or_default();
            let format = text_of(&provider["api_mode"]).or(text_of(&provider["transport"]));
            plan.providers.extend(custom_provider(name, format, &url, &key, remarks));
        }
        let first_hosted = plan.providers.len();
        plan.providers.extend(self.variables.providers());
        for (name, entries) in fields_of(&self.keys["credential_pool"]).chain(fields_of(&self.keys["providers"])) {
            if !plan.providers.iter().any(|known| known.name.as_str() == provider_name(name)) {
                let entry = items_of(entries).find(|entry| entry["auth_type"] == "api_key");
                plan.providers.extend(stored_provider(
                    name,
                    entry.is_some(),
                    entry.and_then(|entry| text_of(&entry["access_token"])),
                    remarks,
                ));
            }
        }
        if let (Some(chosen), Some(url)) = (self.provider().map(provider_name), first_of(model, &["base_url"])) {
            for provider in plan.providers.split_off(first_hosted) {
                let is_chosen = provider.name.as_str() == chosen;
                plan.providers.extend(if is_chosen { at_address(provider, &url) } else { Some(provider) });
            }
        }
        let bot = self
            .variables
            .get("TELEGRAM_BOT_TOKEN")
            .filter(|token| !plan.bots.iter().any(|known| known.expose_secret() == *token));
        plan.bots.extend(bot.map(SecretString::from));

        self.variables.leave_out_unused(&self.settings, remarks);
        let others: Vec<_> = fields_of(&self.settings)
            .map(|(name, _)| name.as_str())
            .filter(|name| !KNOWN_SETTINGS.contains(name))
            .map(|name| if name == "agent" { "agent (but for its system prompt)" } else { name })
            .collect();
        if !others.is_empty() {
            remarks.leave_out(&format!("The settings for {}", others.join(", ")), "they are about Hermes itself");
        }
    }

    fn provider(&self) -> Option<&str> {
        text_of(&self.settings["model"]["provider"]).filter(|name| *name != "auto")
    }

    /// Each profile can have a provider that it calls `custom`.
    fn custom_name(&self) -> String {
        if self.name == ORIGIN { "custom".to_owned() } else { provider_name(&format!("custom-{}", self.name)) }
    }

    fn model(&self) -> Option<ModelRef> {
        let model = &self.settings["model"];
        let name = text_of(model).or(text_of(&model["default"])).or(text_of(&model["model"]))?;
        // Unless it is told otherwise, Hermes uses OpenRouter, whose names begin with the maker's.
        let provider = match self.provider().unwrap_or("openrouter") {
            "custom" => self.custom_name(),
            other => provider_name(other),
        };
        let bare = name.strip_prefix(&format!("{provider}/")).filter(|_| provider != "openrouter").unwrap_or(name);
        format!("{provider}/{bare}").parse().ok()
    }

    fn read_agent(&self, source: &mut Source) -> Result<AgentPlan, Error> {
        let folder = &self.folder;
        let mut agent = AgentPlan::new(name_from([Some(self.name.as_str())], ORIGIN)?);
        agent.settings.model = Some(self.model());

        let mut mind = Mind::default();
        let soul = source.text(&format!("{folder}SOUL.md")).unwrap_or_default();
        if is_stock(&soul) {
            source.remarks.leave_out(&format!("{folder}SOUL.md"), "it is Hermes's own text, which nobody has changed");
        } else {
            mind.persona.push(("SOUL.md".to_owned(), soul));
        }
        mind.persona.extend(
            text_of(&self.settings["agent"]["system_prompt"]).map(|text| ("prompt.md".to_owned(), text.to_owned())),
        );
        mind.profile = as_list(&source.text(&format!("{folder}memories/USER.md")).unwrap_or_default());
        mind.long_term = as_list(&source.text(&format!("{folder}memories/MEMORY.md")).unwrap_or_default());
        mind.give_to(&mut agent, ORIGIN, source)?;

        agent.schedules =
            jobs::read(source, folder, self.variables.get("HERMES_TIMEZONE").or(text_of(&self.settings["timezone"])));
        agent.mcp_servers = mcp::read(&self.settings["mcp_servers"], &self.variables, source);
        self.read_skills(source, &mut agent);
        let [workspace, scripts, plans] = ["workspace/", "scripts/", "plans/"].map(|name| format!("{folder}{name}"));
        agent.files = pack_files(source, &[(&workspace, ""), (&scripts, "scripts/"), (&plans, "plans/")])?;
        if let Some(elsewhere) = text_of(&self.settings["terminal"]["cwd"])
            .filter(|path| *path != "." && !path.ends_with(".hermes/workspace"))
        {
            source.remarks.leave_out(
                &format!("The working folder {elsewhere}"),
                "it is outside Hermes's home. Upload what you need under Files",
            );
        }
        Ok(agent)
    }

    fn read_skills(&self, source: &mut Source, agent: &mut AgentPlan) {
        let top = format!("{}skills/", self.folder);
        let manifest = source.text(&format!("{top}.bundled_manifest")).unwrap_or_default();
        let bundled: Vec<_> =
            manifest.lines().map(|line| line.trim().split_once(':').unwrap_or((line.trim(), ""))).collect();
        let mut untouched = Vec::new();
        for folder in skill_folders(source, &top) {
            let name = file_name(folder.trim_end_matches('/'));
            let digest = if bundled.is_empty() { String::new() } else { digest_of(source, &folder) };
            // An old manifest has no digests.
            if bundled
                .iter()
                .any(|(known, known_digest)| *known_digest == digest || *known == name && known_digest.is_empty())
            {
                source.mark_folder_used(&folder);
                untouched.push(name.to_owned());
            } else if let Some(package) = read_skill(source, &folder) {
                let is_enabled =
                    !items_of(&self.settings["skills"]["disabled"]).any(|off| *off == package.name.as_str());
                add_skill(agent, source, package, is_enabled);
            }
        }
        if !untouched.is_empty() {
            let why =
                format!("they are written for Hermes's tools, and nobody has changed them: {}", untouched.join(", "));
            source.remarks.leave_out(&format!("The skills that come with Hermes, of {}", self.name), why);
        }
        for folder in items_of(&self.settings["skills"]["external_dirs"]).filter_map(text_of) {
            source.remarks.leave_out(&format!("The skills in {folder}"), "add that folder under Skills");
        }
    }
}

/// Whether it is one of the two souls that Hermes has put in new homes.
fn is_stock(soul: &str) -> bool {
    let soul = soul.trim();
    let is_the_present_one = soul.starts_with("You are Hermes Agent, an intelligent AI assistant") && soul.len() == 513;
    let is_the_older_one = soul.starts_with("# Hermes Agent Persona\n\n<!--") && soul.ends_with("-->");
    is_the_present_one || is_the_older_one
}

/// As Hermes makes it: of each file's path and then its bytes.
fn digest_of(source: &mut Source, folder: &str) -> String {
    let mut paths: Vec<_> = source
        .files_in(folder)
        .into_iter()
        .filter(|(_, file)| file.size <= LARGEST_SKILL && !file.is_link)
        .map(|(path, _)| path)
        .collect();
    paths.sort_by(|one, other| one.split('/').cmp(other.split('/')));
    let mut digest = Md5::new();
    for path in paths.into_iter().filter(|path| !path.contains("__pycache__")) {
        digest.update(&path);
        digest.update(source.bytes(&format!("{folder}{path}"), LARGEST_SKILL).unwrap_or_default());
    }
    hex::encode(digest.finalize())
}

/// Hermes puts a line with `§` between the entries of its memory.
fn as_list(memory: &str) -> String {
    let entries = memory.split("\n§\n").map(str::trim).filter(|entry| !entry.is_empty());
    entries.map(|entry| format!("- {}\n", entry.replace('\n', "\n  "))).collect()
}
