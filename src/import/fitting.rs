//! Fitting a plan to this box and this user, so that its preview is true. Nothing is changed here but the plan.

use std::collections::HashMap;

use agent::{Agent, Error};
use base::ids::{Digest, Name, one_line};
use machine::Settings;
use model::ModelRef;
use tool::skills::{MOST_ENABLED, MOST_KEPT, Package, is_shipped};

use super::assistant::line_for_skill;
use super::plan::{AgentPlan, MOST_AGENTS, Plan};
use super::report::Remarks;
use super::{Imports, Request};

/// The names of providers, in lower case.
struct Providers {
    /// Those that the user will have.
    usable: Vec<String>,
    /// Those that come only if the user asks for the keys.
    offered: Vec<String>,
}

/// An agent has room for these beside its own.
const SHIPPED_SKILLS: usize = 5;

impl Imports {
    pub(super) async fn fit(&self, plan: &mut Plan, request: &Request) -> Result<(), Error> {
        if plan.agents.len() > MOST_AGENTS {
            return Err(Error::Invalid("an import can have 100 agents"));
        }
        let first = plan.agents.first_mut().ok_or(Error::Invalid("there is no agent in it"))?;
        if let Some(name) = &request.name {
            first.name = name.clone();
        }
        let providers = self.fit_providers(plan, request).await?;

        let mut taken: Vec<_> =
            self.0.agents.list(&request.owner, 0, u32::MAX).await?.into_iter().map(|agent| agent.name).collect();
        let mut library = HashMap::from_iter(self.0.skills.own_skills(&request.owner).await?);
        for (place, mut agent) in std::mem::take(&mut plan.agents).into_iter().enumerate() {
            let is_taken = |wanted: &Name| taken.iter().any(|name| name.as_str().eq_ignore_ascii_case(wanted.as_str()));
            if place > 0 && is_taken(&agent.name) {
                let mut numbered = (2..1000).filter_map(|number| format!("{}-{number}", agent.name).parse().ok());
                let free = numbered.find(|name| !is_taken(name)).ok_or(Error::AgentExists(agent.name.clone()))?;
                plan.remarks.note(format!("You have an agent called {}, so this one is {free}.", agent.name));
                agent.name = free;
            }
            agent.is_name_taken = is_taken(&agent.name);
            if agent.is_name_taken && !request.is_preview {
                return Err(Error::AgentExists(agent.name));
            }
            taken.push(agent.name.clone());
            fit_models(&mut agent, &providers, request, &mut plan.remarks);
            fit_skills(&mut agent, &mut library, &mut plan.remarks);
            fit_lists(&mut agent, request, &mut plan.remarks);
            self.fit_machine(&mut agent, request, &mut plan.remarks).await?;
            agent.settings.tools.retain(|name, _| self.0.registry.named(name).is_ok());
            agent.settings.check()?;
            plan.agents.push(agent);
        }
        Ok(())
    }

    async fn fit_providers(&self, plan: &mut Plan, request: &Request) -> Result<Providers, Error> {
        let present = self.0.models.providers(&request.owner).await?;
        let mut names: Vec<_> = present.into_iter().map(|provider| provider.name.as_str().to_lowercase()).collect();
        let mut seen = Vec::new();
        for provider in std::mem::take(&mut plan.providers) {
            let name = provider.name.as_str().to_lowercase();
            let what = format!("The provider {}", provider.name);
            if seen.contains(&name) {
                let differs =
                    |first: &model::NewProvider| first.name == provider.name && first.base_url != provider.base_url;
                if plan.providers.iter().any(differs) {
                    plan.remarks
                        .leave_out(&format!("A second provider {name}"), "it has another address than the first");
                }
                continue;
            } else if names.contains(&name) {
                plan.remarks.leave_out(&what, "you have one of that name, which stays as it is");
            } else if !request.is_admin {
                plan.remarks.leave_out(&what, "only an admin can add a provider");
            } else {
                plan.providers.push(provider);
            }
            seen.push(name);
        }
        let mut offered: Vec<_> = plan.providers.iter().map(|provider| provider.name.as_str().to_lowercase()).collect();
        if request.with_keys {
            names.append(&mut offered);
        }
        Ok(Providers { usable: names, offered })
    }

    async fn fit_machine(&self, agent: &mut AgentPlan, request: &Request, remarks: &mut Remarks) -> Result<(), Error> {
        let usual = Settings::default();
        let wanted = usual.with(&agent.settings.machine)?;
        if let Err(why) = self.0.machines.check_size(&request.owner, &usual, &wanted).await {
            remarks.leave_out(&format!("The size of the machine of {}", agent.name), why);
            let machine = &mut agent.settings.machine;
            machine.vcpus = Some(wanted.vcpus.min(usual.vcpus));
            machine.memory_mib = Some(wanted.memory_mib.min(usual.memory_mib));
            machine.disk_mib = Some(wanted.disk_mib.min(usual.disk_mib));
            machine.processes = Some(wanted.processes.min(usual.processes));
        }
        if agent.settings.harness.is_some() {
            let mut trial = Agent::new(request.owner.clone(), agent.name.clone());
            agent.settings.apply(&mut trial)?;
            if let Err(why) = self.0.harnesses.check_harness(&trial, None).await {
                remarks.leave_out(&format!("The harness of {}", agent.name), why);
                agent.settings.harness = None;
                agent.settings.mode = None;
            }
        }
        Ok(())
    }
}

fn fit_models(agent: &mut AgentPlan, providers: &Providers, request: &Request, remarks: &mut Remarks) {
    let settings = &mut agent.settings;
    let mut is_usable = |model: &ModelRef| {
        let provider = model.provider().to_lowercase();
        if providers.usable.contains(&provider) {
            return true;
        }
        if request.is_preview && providers.offered.contains(&provider) {
            remarks.note(format!("If its keys come too, {} keeps the model {model}.", agent.name));
        } else {
            remarks.leave_out(&format!("The model {model}"), format!("you have no provider called {provider}"));
        }
        false
    };
    let own = settings.model.take().flatten();
    let had_one = own.is_some();
    let own = own.filter(&mut is_usable);
    if had_one && own.is_none() {
        settings.context_window = None;
    }
    settings.model = Some(own.or(request.usual_model.clone()));
    settings.fallback_model = Some(settings.fallback_model.take().flatten().filter(&mut is_usable));
    if let Some(models) = &mut settings.allowed_models {
        models.retain(is_usable);
    }
}

fn fit_lists(agent: &mut AgentPlan, request: &Request, remarks: &mut Remarks) {
    let trial = Agent::new(request.owner.clone(), agent.name.clone());
    agent.schedules.retain(|schedule| {
        let what = format!("The schedule “{}”", one_line(schedule.text.as_deref().unwrap_or_default(), 60));
        schedule.words(&trial).inspect_err(|why| remarks.leave_out(&what, why)).is_ok()
    });
    if !agent.schedules.is_empty() {
        remarks.note("Schedules are paused, so that none runs twice. Resume them under Schedules, once the old ones have stopped.");
    }
    agent.mcp_servers.retain(|server| {
        let checked = server.settings.check(&server.name);
        checked
            .inspect_err(|failure| remarks.lose(&format!("The MCP server {}", server.name), &failure.message))
            .is_ok()
    });
    agent.rules.retain(|rule| {
        let is_allowed = request.is_admin || rule.to.is_none() && rule.ca.is_none();
        if !is_allowed {
            remarks.leave_out(&format!("The rule “{}”", rule.words()), "only an admin can name a service on the LAN");
        }
        is_allowed
    });
    let room = MOST_ENABLED as usize - if agent.has_only_its_skills { 0 } else { SHIPPED_SKILLS };
    for skill in agent.skills.iter_mut().filter(|skill| skill.is_enabled).skip(room) {
        skill.is_enabled = false;
        remarks.note("An agent can have 50 skills. The others are in your library, and are turned off.");
    }
}

/// `library` has the digest of each of the user's own skills, and gains the agent's.
fn fit_skills(agent: &mut AgentPlan, library: &mut HashMap<String, Digest>, remarks: &mut Remarks) {
    let mut new_lines = HashMap::new();
    agent.skills.retain_mut(|skill| {
        if !skill.is_own {
            return true;
        }
        let name = skill.package.name.clone();
        let is_free = |package: &Package| match library.get(&package.name) {
            Some(digest) => *digest == package.digest(),
            None => !is_shipped(&package.name),
        };
        if !is_free(&skill.package)
            && let Some(free) = (2..1000).map(|number| skill.package.numbered(number)).find(is_free)
        {
            remarks.note(format!("You have another skill called {name}, so this one is {}.", free.name));
            new_lines.insert(line_for_skill(&name), line_for_skill(&free.name));
            skill.package = free;
        }
        if library.len() >= MOST_KEPT && !library.contains_key(&skill.package.name) {
            remarks.lose(&format!("The skill {name}"), format!("a library can have {MOST_KEPT} skills"));
            return false;
        }
        library.insert(skill.package.name.clone(), skill.package.digest());
        true
    });
    for task in agent.schedules.iter_mut().filter_map(|schedule| schedule.text.as_mut()) {
        let lines = task.split('\n').map(|line| new_lines.get(line).map_or(line, String::as_str));
        *task = lines.collect::<Vec<_>>().join("\n");
    }
}
