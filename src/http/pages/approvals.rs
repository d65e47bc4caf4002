//! The inbox, and the cards that it shares with conversations.

use agent::Agents;
use approval::{Approval, Approvals, MailEdit};
use askama::Template;
use auth::User;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use calendar::{Change, Outline};
use connection::Act;
use conversation::{Answer, Question};
use mail::{Address, Outgoing};
use memory::LineKind;
use model::Shortfall;

use super::{Fields, is_from_script, page, rejected, words};
use crate::Services;
use crate::problem::{Problem, Result};

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/approvals", get(show).post(answer))
        .route("/approvals/seen", post(mark_seen))
        .route("/approvals/{approval}/take-back", post(crate::api::approvals::take_back_answer))
        .route("/approvals/{approval}/files/{place}", get(crate::api::approvals::get_held_file))
}

/// One question, or all the hosts that one conversation, or one site in its browser, waits for.
#[derive(Template)]
#[template(path = "approval.html")]
pub(super) struct Card {
    first: Approval,
    others: Vec<Approval>,
    in_inbox: bool,
}

/// The name, the label and the addresses of each field that a mail's card has for its recipients.
fn recipients(mail: &Outgoing) -> Vec<(&'static str, &'static str, String)> {
    let fields = [("to", "To", &mail.to), ("cc", "Cc", &mail.cc), ("bcc", "Bcc", &mail.bcc)];
    let shown = fields.into_iter().filter(|(name, _, addresses)| *name == "to" || !addresses.is_empty());
    shown.map(|(name, label, addresses)| (name, label, Address::join(addresses))).collect()
}

/// The event as it is and as it would be, each with its label.
fn outlines(change: &Change) -> Vec<(&'static str, &Outline)> {
    let now = change.before.iter().map(|event| ("Now", event));
    now.chain(change.after.iter().map(|event| ("After", event))).collect()
}

impl Card {
    pub fn all_as_html(approvals: impl IntoIterator<Item = Approval>, in_inbox: bool) -> String {
        Self::grouped(approvals, in_inbox).iter().map(Self::to_string).collect()
    }

    fn grouped(approvals: impl IntoIterator<Item = Approval>, in_inbox: bool) -> Vec<Self> {
        let group = |one: &Approval| match &one.question {
            Question::Connect { site, .. } => Some((one.agent_id.clone(), one.conversation.clone(), site.clone())),
            _ => None,
        };
        let mut cards: Vec<Self> = Vec::new();
        for approval in approvals {
            match cards.iter_mut().find(|card| group(&approval).is_some() && group(&card.first) == group(&approval)) {
                Some(card) => card.others.push(approval),
                None => cards.push(Self { first: approval, others: Vec::new(), in_inbox }),
            }
        }
        cards
    }

    fn all(&self) -> impl Iterator<Item = &Approval> {
        [&self.first].into_iter().chain(&self.others)
    }

    /// The label of the button that resumes a paused turn. `None` for any other question.
    fn resume_label(&self) -> Option<String> {
        match &self.first.question {
            Question::Budget(Shortfall { gauge, more, can_raise: true, .. }) => {
                Some(format!("Allow {} more {}", gauge.unit.words(*more), gauge.period.words()))
            }
            Question::Budget(_) => Some("Try again".to_owned()),
            Question::GoOn { .. } => Some("Let it go on".to_owned()),
            _ => None,
        }
    }

    /// A schedule's card has its own buttons, because "once" and "always" would be read as how often it is to run.
    fn is_a_schedule(&self) -> bool {
        self.first.question.schedule().is_some()
    }

    fn offers_the_web(&self) -> bool {
        self.first.conversation.is_some()
            && !self.first.routine
            && self.all().any(|one| one.question.is_about_the_web())
    }
}

/// What the button that allows an act says.
fn yes_to(act: &Act) -> &'static str {
    match act {
        Act::SendMail { .. } => "Send",
        Act::DraftMail { .. } | Act::WriteFile { .. } => "Save it",
        Act::Ssh { .. } => "Run it",
        _ => "Do it",
    }
}

/// A mail's card has the whole mail in its fields, changed or not. `None` for any other card.
fn mail_edit(fields: &Fields) -> Option<MailEdit> {
    let typed = |name| fields.all(name).next().map(str::to_owned);
    Some(MailEdit {
        text: Some(typed("text")?),
        to: typed("to"),
        cc: typed("cc"),
        bcc: typed("bcc"),
        subject: typed("subject"),
        attachments: Some(fields.all("attachment").filter_map(|place| place.parse().ok()).collect()),
    })
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct Inbox {
    cards: String,
    error: Option<String>,
}

async fn show(State(approvals): State<Approvals>, user: User) -> Result<Response> {
    page(&Inbox { cards: Card::all_as_html(approvals.pending(&user.id).await?, true), error: None })
}

async fn mark_seen(State(approvals): State<Approvals>, user: User) -> Result<StatusCode> {
    approvals.mark_questions_seen(&user.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The form has an `id` for each question, and either an `answer`, a secret's `value`, or a login's fields.
async fn answer(
    State(approvals): State<Approvals>,
    State(agents): State<Agents>,
    user: User,
    headers: HeaderMap,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    let all = |name| fields.all(name);
    let decide = async {
        let chosen = futures_util::future::try_join_all(all("id").map(|id| approvals.find(&user.id, id))).await?;
        let first = chosen.first().cloned().ok_or_else(|| Problem::invalid("nothing is ticked"))?;
        let outcome = match (all("answer").next(), first.question.clone()) {
            (Some(word), _) => {
                let answer = serde_json::from_value::<Answer>(word.into()).map_err(Problem::invalid)?;
                let earlier = chosen.iter().map(|approval| approval.answer).collect::<Option<Vec<_>>>();
                if let Some(other) = earlier.into_iter().flatten().find(|other| other.is_yes() != answer.is_yes()) {
                    let words =
                        format!("this had been settled already, and stays so: {}", other.words().to_lowercase());
                    return Err(Problem::new(StatusCode::CONFLICT, words));
                }
                match mail_edit(&fields).filter(|_| answer.is_yes()) {
                    Some(edit) => approvals.allow_edited(first.clone(), edit, answer).await,
                    None => approvals.decide(chosen, answer).await,
                }
            }
            (None, Question::Login { .. }) if first.answer.is_some() => Ok(()),
            (None, Question::Login { name, origin }) => {
                let agent = agents.find(&user.id, first.agent.as_str()).await?;
                approvals.set_login(&agent, name, vec![origin], &super::logins::credentials(&fields)).await.map(drop)
            }
            (None, _) => approvals.give_secret(&user.id, first.clone(), &all("value").collect::<String>().into()).await,
        };
        match outcome {
            // By a second tap, or on another device.
            Ok(()) | Err(agent::Error::Answered) => Ok(first.conversation.filter(|_| all("in_inbox").next().is_none())),
            Err(error) => Err(Problem::from(error)),
        }
    };
    match decide.await {
        Ok(_) if is_from_script(&headers) => Ok(StatusCode::NO_CONTENT.into_response()),
        Ok(Some(conversation)) => Ok(Redirect::to(&words::conversation_url(&conversation)).into_response()),
        Ok(None) => Ok(Redirect::to("/approvals").into_response()),
        Err(Problem { status, detail }) => rejected(
            status,
            &Inbox { cards: Card::all_as_html(approvals.pending(&user.id).await?, true), error: Some(detail) },
        ),
    }
}
