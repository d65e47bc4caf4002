//! The HTML of the lists that pages keep up to date.

use app::{AgentSummary, Overview, Standing};
use approval::{Approval, Approvals};
use askama::Template;
use base::ids::UserId;

use super::approvals::Card;
use super::{html, words};
pub(super) use crate::lists::List;
use crate::lists::Source;
use crate::problem::Result;

#[derive(Template)]
#[template(path = "roster.html")]
pub(super) struct Roster(pub Vec<AgentSummary>);

/// Where the card of a question is.
fn card_url(approval: &Approval) -> String {
    approval.parent.as_ref().or(approval.conversation.as_ref()).map_or("/approvals".to_owned(), words::conversation_url)
}

pub(super) fn source(overview: &Overview, approvals: &Approvals, user: &UserId, list: List) -> Source {
    let changes = overview.changes();
    let (overview, approvals, user) = (overview.clone(), approvals.clone(), user.clone());
    Source {
        render: Box::new(move || Box::pin(render(overview.clone(), approvals.clone(), user.clone(), list))),
        changes,
    }
}

async fn render(overview: Overview, approvals: Approvals, user: UserId, list: List) -> Result<String> {
    match list {
        List::Roster => html(&Roster(overview.summaries(&user).await?)),
        List::Approvals => Ok(Card::all_as_html(approvals.pending(&user).await?, true)),
    }
}
