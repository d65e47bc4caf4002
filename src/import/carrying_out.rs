//! Making the agents of a plan.

use std::collections::HashMap;
use std::path::PathBuf;

use agent::{Agent, Error};
use base::ids::{ConversationId, one_line};
use base::sys::blocking;
use conversation::copying::Imported;
use conversation::log;
use memory::Import;
use store::Sql;
use tokio_util::io::ReaderStream;

use super::export::{self, Forgotten};
use super::plan::{AgentPlan, Notes, Plan};
use super::report::{Remarks, Report};
use super::{Imports, LARGEST_UPLOAD, Request};

impl Imports {
    /// It fails only if the first agent can't be made. Any other failure is in the report.
    pub(super) async fn carry_out(&self, plan: Plan, request: &Request, report: &mut Report) -> Result<(), Error> {
        let remarks = &mut report.remarks;
        let mut missing = Vec::new();
        for provider in plan.providers.into_iter().filter(|_| request.with_keys) {
            let name = provider.name.clone();
            if let Err(why) = self.0.models.add_provider(&request.owner, provider).await {
                remarks.lose(&format!("The provider {name}"), why);
                missing.push(name);
            }
        }
        for (place, mut agent) in plan.agents.into_iter().enumerate() {
            let name = agent.name.clone();
            let is_missing = |model: &model::ModelRef| missing.iter().any(|name| name.as_str() == model.provider());
            if agent.settings.model.iter().flatten().any(is_missing) {
                agent.settings.model = Some(request.usual_model.clone());
                report
                    .agents
                    .iter_mut()
                    .filter(|one| one.name == name)
                    .for_each(|one| one.model = request.usual_model.clone());
            }
            match self.make(agent, request, remarks).await {
                Ok(()) => {}
                Err(error) if place == 0 => return Err(error),
                Err(error) => {
                    remarks.lose(&format!("The agent {name}"), error);
                    report.agents.retain(|one| one.name != name);
                }
            }
        }
        // Last, because this takes the bot's messages away from the old assistant.
        for token in plan.bots.iter().filter(|_| request.with_keys) {
            match self.0.channels.add_bot(&request.owner, token).await {
                Ok(bot) => remarks.note(format!(
                    "Stop {} now, because only one program can read a bot's messages. Then pair with {} under Account, Telegram and mail.",
                    plan.origin, bot.name
                )),
                Err(why) => remarks.lose("The Telegram bot", why),
            }
        }
        report.imported = true;
        Ok(())
    }

    async fn make(&self, mut plan: AgentPlan, request: &Request, remarks: &mut Remarks) -> Result<(), Error> {
        let settings = std::mem::take(&mut plan.settings);
        let mark = |db: &rusqlite::Connection, agent: &Agent| {
            db.run("INSERT INTO unfinished_imports (agent_id) VALUES (?)", [&agent.id]).map(drop)
        };
        let agent = self.0.roster.create_with(&request.owner, plan.name.clone(), settings, mark).await?;
        if let Err(error) = self.fill(&agent, plan, request, remarks).await {
            self.0.roster.delete(agent).await?;
            return Err(error);
        }
        Ok(())
    }

    async fn fill(
        &self,
        agent: &Agent,
        mut plan: AgentPlan,
        request: &Request,
        remarks: &mut Remarks,
    ) -> Result<(), Error> {
        let Forgotten { text: forgotten_text, events: forgotten_events } = std::mem::take(&mut plan.forgotten);
        if let Some(notes) = plan.notes.take() {
            self.add_notes(agent, notes, request, remarks).await?;
        }
        self.0.recall.memory(agent).change_settings(std::mem::take(&mut plan.memory_settings)).await?;
        for path in &plan.attachments {
            let content = ReaderStream::with_capacity(tokio::fs::File::open(path).await?, 64 << 10);
            let size = tokio::fs::metadata(path).await?.len();
            self.0.files.keep_file(&agent.id, String::new(), content, size.min(LARGEST_UPLOAD)).await?;
        }
        self.add_conversations(agent, std::mem::take(&mut plan.conversations), forgotten_events, remarks).await?;
        let (files, repository) = (plan.files.take(), plan.repository.take());
        self.add_setup(agent, plan, request, remarks).await?;
        if let Some(files) = files {
            self.0.workspaces.unpack(agent, tokio::fs::File::open(files.tar).await?, files.is_gzipped).await?;
            self.0.machines.sleep_if_idle(&agent.machine);
        }

        let id = agent.id.clone();
        let finish = self.0.store.write(move |db| {
            for fingerprint in &forgotten_text {
                redact::table::add(db, &id, fingerprint)?;
            }
            agent::table::set_repository(db, &id, repository.as_ref())?;
            db.run("DELETE FROM unfinished_imports WHERE agent_id = ?", [id])
        });
        finish.await?;
        Ok(())
    }

    async fn add_notes(
        &self,
        agent: &Agent,
        notes: Notes,
        request: &Request,
        remarks: &mut Remarks,
    ) -> Result<(), Error> {
        let how = Import { author: request.author.clone(), name: None, may_replace: true };
        let file = tokio::fs::File::open(notes.file).await?.into_std().await;
        let outcome = self.0.recall.memory(agent).import(file, how).await?;
        remarks.lost.extend(outcome.refused);
        for path in outcome.redacted {
            remarks.leave_out(&format!("A key in the note {path}"), "an agent holds no keys");
        }
        Ok(())
    }

    async fn add_conversations(
        &self,
        agent: &Agent,
        files: Vec<PathBuf>,
        mut forgotten: HashMap<ConversationId, Vec<conversation::copying::ForgottenEvent>>,
        remarks: &mut Remarks,
    ) -> Result<(), Error> {
        // Notes name the conversations that they came from, so each keeps its id unless that is taken on this box.
        let mut ids = HashMap::new();
        let mut found = Vec::new();
        for file in files {
            let own = file.clone();
            let about = blocking(move || export::events::heading_of(&own)).await?;
            let id = about.id.clone();
            let is_taken = self.0.store.read(move |db| log::agent_of(db, &id)).await?.is_some();
            if ids
                .insert(about.id.clone(), if is_taken { ConversationId::random() } else { about.id.clone() })
                .is_none()
            {
                found.push((about, file));
            }
        }
        let ids = std::sync::Arc::new(ids);
        for (about, file) in found {
            let (own_ids, own) = (ids.clone(), agent.clone());
            let events = match blocking(move || export::events::read(&file, &own, &own_ids)).await {
                Ok(events) => events,
                Err(why) => {
                    remarks.lose(&format!("The conversation “{}”", one_line(&about.title, 60)), why);
                    continue;
                }
            };
            let forgotten = forgotten.remove(&about.id).unwrap_or_default();
            let (imported, own) = (Imported { id: ids[&about.id].clone(), about, events, forgotten }, agent.clone());
            self.0.conversations.write(move |db| db.import_conversation(&own, &imported)).await?;
        }
        Ok(())
    }

    /// Its skills, schedules, webhooks, MCP servers and rules. One that is refused costs only itself.
    async fn add_setup(
        &self,
        agent: &Agent,
        plan: AgentPlan,
        request: &Request,
        remarks: &mut Remarks,
    ) -> Result<(), Error> {
        let super::Parts { skills, schedules, mcp, gateway, .. } = &*self.0;
        if plan.has_only_its_skills {
            for shipped in skills.skills(agent).await?.iter().filter(|skill| skill.enabled.is_some()) {
                skills.disable_skill(agent, &shipped.name).await?;
            }
        }
        for skill in plan.skills {
            let what = format!("The skill {}", skill.package.name);
            if let Err(why) = skills.adopt(agent, skill.package, skill.is_enabled).await {
                remarks.lose(&what, why);
            }
        }
        for schedule in plan.schedules {
            let what = format!("The schedule “{}”", one_line(schedule.text.as_deref().unwrap_or_default(), 60));
            if let Err(why) = schedules.add(agent, schedule).await {
                remarks.lose(&what, why);
            }
        }
        for task in plan.webhooks {
            if let Err(why) = schedules.add_webhook(agent, &task).await {
                remarks.lose(&format!("The webhook “{}”", one_line(&task, 60)), why);
            }
        }
        for mut server in plan.mcp_servers {
            if !request.with_keys {
                server.settings.token = Default::default();
            }
            if let Err(why) = mcp.save_mcp_server(agent, &server.name, server.settings, server.tools).await {
                remarks.lose(&format!("The MCP server {}", server.name), why);
            }
        }
        for rule in plan.rules {
            let what = format!("The rule “{}”", rule.words());
            if let Err(why) = gateway.add_rule(&agent.machine, rule).await {
                remarks.lose(&what, why);
            }
        }
        Ok(())
    }
}
