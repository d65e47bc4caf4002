//! What an import would bring, or has brought, and all that it leaves out.

use std::collections::HashSet;

use agent::Agent;
use base::amounts::count;
use base::ids::{Name, one_line};
use model::ModelRef;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use upload::Refused;

use super::Request;
use super::plan::{AgentPlan, Plan};

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = ImportReport)]
pub struct Report {
    /// `OpenClaw`, `Hermes` or `Ingle`.
    pub origin: String,
    /// False for a preview.
    pub imported: bool,
    pub agents: Vec<AgentReport>,
    /// The keys and tokens that come only with a yes, in words. Their values are never shown.
    pub keys: Vec<String>,
    #[serde(flatten)]
    pub remarks: Remarks,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = ImportedAgent)]
pub struct AgentReport {
    pub name: Name,
    /// In a preview: you have an agent of that name already.
    pub name_is_taken: bool,
    pub model: Option<ModelRef>,
    /// What comes with it, in words.
    pub brings: Vec<String>,
}

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = ImportRemarks)]
pub struct Remarks {
    /// What Ingle has no place for, or what can't be moved.
    pub left_out: Vec<Refused>,
    /// What should have come, and could not be read or stored.
    pub lost: Vec<Refused>,
    /// What there is to know or to do afterwards, in sentences.
    pub notes: Vec<String>,
    /// The same sentences, so that a repeated one is found without a search.
    #[serde(skip)]
    pub(crate) noted: HashSet<String>,
}

impl Remarks {
    pub(crate) fn leave_out(&mut self, what: &str, why: impl ToString) {
        self.left_out.push(Refused::new(what, why));
    }

    pub(crate) fn lose(&mut self, what: &str, why: impl ToString) {
        self.lost.push(Refused::new(what, why));
    }

    pub(crate) fn note(&mut self, sentence: impl Into<String>) {
        let sentence = sentence.into();
        if self.noted.insert(sentence.clone()) {
            self.notes.push(sentence);
        }
    }
}

impl Report {
    /// It takes the plan's remarks.
    pub(crate) fn of(plan: &mut Plan, request: &Request) -> Self {
        let mut keys: Vec<_> =
            plan.providers.iter().map(|new| format!("The provider {}", provider_words(new))).collect();
        match plan.bots.len() {
            0 => {}
            1 => keys.push("The Telegram bot".to_owned()),
            count => keys.push(format!("{count} Telegram bots")),
        }
        for server in plan.agents.iter().flat_map(|agent| &agent.mcp_servers) {
            let words = format!("The token of the MCP server {}", server.name);
            if !server.settings.token.expose_secret().is_empty() && !keys.contains(&words) {
                keys.push(words);
            }
        }
        let mut remarks = std::mem::take(&mut plan.remarks);
        for list in [&mut remarks.left_out, &mut remarks.lost] {
            let mut seen = HashSet::new();
            list.retain(|one| seen.insert(one.words()));
        }
        if !request.with_keys && !request.is_preview {
            for key in &keys {
                remarks.leave_out(key, "keys come only if you say yes to them");
            }
        }
        let describe = |agent: &AgentPlan| AgentReport {
            name: agent.name.clone(),
            name_is_taken: agent.is_name_taken,
            model: agent.settings.model.clone().flatten(),
            brings: brings(agent, request),
        };
        Self {
            origin: plan.origin.to_owned(),
            imported: false,
            agents: plan.agents.iter().map(describe).collect(),
            keys,
            remarks,
        }
    }
}

fn provider_words(provider: &model::NewProvider) -> String {
    match &provider.base_url {
        Some(url) => format!("{}, at {url}", provider.name),
        None => provider.name.to_string(),
    }
}

fn brings(plan: &AgentPlan, request: &Request) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(instructions) = plan.settings.instructions.as_ref().filter(|text| !text.is_empty()) {
        lines.push(format!("Instructions of {}", count(instructions.split_whitespace().count(), "word")));
    }
    lines.extend(plan.notes.iter().map(|notes| notes.words.clone()));
    if !plan.conversations.is_empty() {
        lines.push(count(plan.conversations.len(), "conversation"));
    }
    lines.extend(plan.files.iter().map(|files| files.words.clone()));
    for (is_enabled, label) in [(true, "Skills"), (false, "Skills that are turned off")] {
        let skills = plan.skills.iter().filter(|skill| skill.is_enabled == is_enabled);
        let names: Vec<_> = skills.map(|skill| skill.package.name.as_str()).collect();
        if !names.is_empty() {
            lines.push(format!("{label}: {}", names.join(", ")));
        }
    }
    let agent = Agent::new(request.owner.clone(), plan.name.clone());
    for schedule in &plan.schedules {
        let task = one_line(schedule.text.as_deref().unwrap_or_default(), 60);
        let zone = schedule.when.tz.as_ref().filter(|_| schedule.when.every.is_none());
        let zone = zone.map(|zone| format!(" ({zone})")).unwrap_or_default();
        lines.push(format!("A paused schedule. {}{zone}: {task}", schedule.words(&agent).unwrap_or_default()));
    }
    lines.extend(plan.webhooks.iter().map(|task| format!("A webhook: {}", one_line(task, 60))));
    for server in &plan.mcp_servers {
        let place = server.settings.url.as_ref().or(server.settings.command.as_ref());
        lines.push(format!("The MCP server {}: {}", server.name, one_line(place.map_or("", String::as_str), 100)));
    }
    if plan.settings.egress == Some(gateway::Mode::Open) {
        lines.push("It may reach any public host without asking".to_owned());
    }
    lines.extend(plan.rules.iter().map(|rule| format!("A network rule: {}", rule.words())));
    lines
}
