//! `ingle approval`.

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use approval::{Approval, MailEdit};
use conversation::Answer;
use http::api::approvals::NewAnswer;

use super::client::Client;
use super::output::{self, Output, when};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the questions that wait for you
    List,
    /// Print a question in full
    Show { id: String },
    /// Say yes. If only one question waits, its id can be left out: a terminal then shows it, and asks first
    Allow {
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        #[arg(long = "for", default_value = "once", value_name = "SPAN")]
        span: Span,
        /// For a mail: send it with another text
        #[arg(long, allow_hyphen_values = true)]
        text: Option<String>,
        /// For a mail: send it with another subject
        #[arg(long, allow_hyphen_values = true)]
        subject: Option<String>,
        /// For a mail: send it to these addresses alone, with commas between them. Its Cc and Bcc are dropped
        #[arg(long)]
        to: Option<String>,
    },
    /// Say no. The same connection or request is then refused unasked for ten minutes
    Deny {
        #[arg(value_name = "ID")]
        ids: Vec<String>,
    },
    /// Take a No back, so that the agent tries again and you are asked again
    TakeBack { id: String },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Span {
    /// What waits now, or else the next try
    Once,
    Hour,
    Always,
    /// The whole public web, until the turn ends
    Turn,
}

impl Span {
    fn answer(self) -> Answer {
        match self {
            Self::Once => Answer::Once,
            Self::Hour => Answer::Hour,
            Self::Always => Answer::Always,
            Self::Turn => Answer::Turn,
        }
    }
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    let mut edit = None;
    let (mut ids, answer) = match command {
        Command::List => {
            let waiting = client.list::<Approval>(&["approvals"]).await?;
            return output.table(&waiting, ["ID", "ASKED", "AGENT", "WANTS TO"], |one| {
                [one.id.to_string(), when(one.created_at), one.agent.to_string(), one.summary.clone()]
            });
        }
        Command::Show { id } => {
            let approval: Approval = client.get(&["approvals", &id]).await?;
            return output.result(&approval, in_full(&approval));
        }
        Command::TakeBack { id } => {
            client.order(reqwest::Method::POST, &["approvals", &id, "take-back"]).await?;
            return output.result(&serde_json::json!({"taken_back": id}), "Taken back.");
        }
        Command::Allow { ids, span, text, subject, to } => {
            let nobody = to.as_ref().map(|_| String::new());
            let asked = MailEdit { text, subject, to, cc: nobody.clone(), bcc: nobody, attachments: None };
            edit = Some(asked).filter(|edit| *edit != MailEdit::default());
            ensure!(edit.is_none() || ids.len() <= 1, "an edit is for one mail");
            (ids, span.answer())
        }
        Command::Deny { ids } => (ids, Answer::No),
    };
    if ids.is_empty() {
        let approval = the_one_that_waits(&client, answer).await?;
        // The question that the user saw last may have gone, and another taken its place.
        if answer.is_yes() && std::io::stdin().is_terminal() {
            output::note(in_full(&approval));
            output::confirm(false, "Allow it?")?;
        }
        ids.push(approval.id.to_string());
    }
    for (place, id) in ids.iter().enumerate() {
        let mut approval: Approval = client.get(&["approvals", id]).await?;
        let is_covered_by_an_earlier_one = place > 0 && approval.answer == Some(answer);
        if !is_covered_by_an_earlier_one {
            approval = client.post(&["approvals", id, "answer"], &NewAnswer { answer, edit: edit.take() }).await?;
        }
        output
            .result(&approval, format_args!("{}: {}", approval.answer.unwrap_or(answer).words(), approval.summary))?;
    }
    Ok(())
}

async fn the_one_that_waits(client: &Client, answer: Answer) -> Result<Approval> {
    match &client.list::<Approval>(&["approvals"]).await?[..] {
        [only] => Ok(only.clone()),
        [first, rest @ ..]
            if answer == Answer::Turn && rest.iter().all(|other| other.conversation == first.conversation) =>
        {
            Ok(first.clone())
        }
        [] => bail!("no question waits for you"),
        several => {
            bail!("{} questions wait for you. Name one by the id that `ingle approval list` shows", several.len())
        }
    }
}

fn in_full(approval: &Approval) -> String {
    let words = format!("{} wants to {}", approval.agent, approval.summary);
    match approval.question.details() {
        Some(details) => format!("{words}\n{details}"),
        None => words,
    }
}
