//! Running a turn's calls: the checks before each one, and what is added to its result.

use agent::Permission;
use base::sys::lock;
use conversation::Answer;
use conversation::calls::Running;
use conversation::event::{Asker, Body, Seq, ToolCall, ToolResult};
use ingle_guest::protocol::WORKSPACE;
use serde_json::Value;

use crate::caller::{Caller, denied};
use crate::excerpt;
use crate::in_machine::{bash, edit, read, write};
use crate::output::{Delivered, Failed, Output, UNKNOWN_OUTCOME, add_notes};
use crate::registry::{Tool, Work, parse};
use crate::workbench::{Workbench, not_started};

impl Workbench<'_> {
    /// The calls that can run together now. One that changes a file runs alone, so that a script is written before it is
    /// run, and two edits of one file both count.
    pub fn first_batch<'c>(&self, calls: &'c [(Seq, ToolCall)]) -> &'c [(Seq, ToolCall)] {
        const MOST_AT_ONCE: usize = 16;
        let can_run_with_others = |(_, call): &&(Seq, ToolCall)| {
            !matches!(self.tools.registry.named(&call.name).map(|tool| &tool.work), Ok(Work::Write | Work::Edit))
        };
        &calls[..calls.iter().take_while(can_run_with_others).count().clamp(1, MOST_AT_ONCE).min(calls.len())]
    }

    /// `inherited` is for a call that was logged before the server restarted. It is never started a second time.
    pub async fn run(&self, seq: Seq, call: &ToolCall, answer: Option<Answer>, inherited: bool) -> ToolResult {
        let command = (call.name == "bash").then(|| conversation::subject(&call.arguments));
        let running =
            self.tools.conversations.calls().begin(&self.agent.machine, self.origin, self.is_unattended, command);
        let output = self.dispatch(seq, call, answer, inherited).await.unwrap_or_else(Output::from);
        let Delivered { text, picture, is_error } = output.deliver(self.machines(), &self.agent.machine).await;
        let image = picture.or(lock(&running.picture).take());
        let was_refused = !lock(&running.refusals).is_empty();
        let mut result = ToolResult { call: seq, text, is_error, was_refused, image, diffs: Vec::new() };
        if matches!(call.asked_by, Asker::Model(_)) {
            excerpt::fit(&mut result.text, self.longest_result());
        }
        if call.name == "bash" {
            self.explain_refusals(&running, &mut result.text).await;
        }
        if matches!(
            self.tools.registry.named(&call.name).map(|tool| &tool.work),
            Ok(Work::Bash | Work::Write | Work::Edit)
        ) {
            self.stop
                .run_until_cancelled(self.tools.recall.collect_memory(self.agent, Some(self.origin.clone())))
                .await;
        }
        add_notes(&mut result.text, self.tools.recall.take_remarks(&self.agent.id));
        result
    }

    async fn dispatch(
        &self,
        seq: Seq,
        call: &ToolCall,
        answer: Option<Answer>,
        inherited: bool,
    ) -> Result<Output, Failed> {
        let tool = self.tools.registry.named(&call.name)?;
        let is_denied =
            self.agent.powers.setting(&tool.name) == Permission::Deny && matches!(call.asked_by, Asker::Model(_));
        match answer {
            Some(Answer::No) => return Err(Failed("The user said no to this call, so nothing was run.".to_owned())),
            Some(Answer::Withdrawn) => {
                return Err(Failed("The user did not approve this call, so nothing was run.".to_owned()));
            }
            _ if is_denied && !inherited => return Err(denied(&tool.name)),
            _ => {}
        }
        let arguments = tool.read_arguments(&call.arguments)?;
        match tool.work {
            // A command is a job in the machine, so it can be found again after a restart. It is stopped by killing it.
            Work::Bash => return bash::run(self, seq, parse(arguments)?, inherited).await,
            // Reading twice does no harm.
            Work::Read => {}
            _ if inherited => return Err(Failed(format!("Ingle was restarted during this call. {UNKNOWN_OUTCOME}"))),
            _ => {}
        }
        if self.stop.is_cancelled() {
            return Err(not_started());
        }
        match self.stop.run_until_cancelled(self.run_directly(tool, arguments)).await {
            Some(outcome) => outcome,
            None => Err(Failed(format!("The user stopped it. {UNKNOWN_OUTCOME}"))),
        }
    }

    /// Runs any tool but `bash`.
    async fn run_directly(&self, tool: &Tool, arguments: Value) -> Result<Output, Failed> {
        match &tool.work {
            Work::Write => {
                let arguments = parse(arguments)?;
                write::run(&self.guest().await?, arguments).await
            }
            Work::Edit => {
                let arguments = parse(arguments)?;
                edit::run(&self.guest().await?, arguments).await
            }
            Work::Host(handler) => {
                let caller = Caller {
                    approvals: &self.tools.approvals,
                    agent: self.agent,
                    conversation: Some(self.origin.conversation.clone()),
                    directory: WORKSPACE,
                    approved_tool: Some(&tool.name),
                };
                handler.call(&caller, arguments).await
            }
            Work::Read | Work::Bash => read::run(self, parse(arguments)?).await,
        }
    }

    /// Adds to a command's output what the gateway refused while it ran, and what the user has yet to answer.
    async fn explain_refusals(&self, running: &Running, output: &mut String) {
        let mut notes = lock(&running.refusals).clone();
        let questions = lock(&running.questions).clone();
        let mut missed: Vec<_> = notes.iter().filter(|note| note.contains(" was refused")).cloned().collect();
        notes.retain(|note| !output.contains(note));
        if !questions.is_empty() {
            let mut open = self.tools.approvals.pending_of(&self.agent.id).await.unwrap_or_default();
            open.retain(|approval| questions.contains(&approval.id) && !approval.question.needs_more_than_a_yes());
            // Its command has said that the host does it, with no need to try again.
            open.retain(|approval| approval.question.act_of_the_host().is_none());
            for approval in &open {
                self.tools.approvals.promise(&approval.id);
            }
            if !open.is_empty() {
                let requests = open.into_iter().map(|approval| approval.summary).collect::<Vec<_>>().join(", or ");
                missed.push(format!("It has asked to {requests}, and went on without that."));
                notes.push(format!(
                    "The user has been asked for approval to {requests}, and has not answered yet. \
                    You will be told if they allow it, so do not keep trying."
                ));
            }
        }
        add_notes(output, notes);
        if self.is_unattended && !missed.is_empty() {
            let note =
                self.tools.conversations.note(&self.origin.conversation, Body::WentWithout { text: missed.join(" ") });
            let _ = note.await.inspect_err(|error| tracing::error!("{error}"));
        }
    }
}
