//! An agent's own page: its conversations, and the place to begin another.

use agent::{Agent, Start};
use app::sharing::Sharing;
use askama::Template;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Form, Router};
use conversation::{Conversation, Conversations};
use serde::Deserialize;
use turn::acp::Offers;

use super::composer::Composer;
use super::conversation::{composed, delivered, sender};
use super::next_steps::{NextSteps, Progress};
use super::passkeys::Offer;
use super::{Fields, cut_to_page, page, rejected, words};
use crate::Services;
use crate::api::attachments::upload;
use crate::owned::Shared;
use crate::problem::{Problem, Result};

const PAGE: u32 = 50;

pub fn routes() -> Router<Services> {
    Router::new().route("/agents/{agent}", get(show).post(begin)).route("/agents/{agent}/uploads", post(upload))
}

#[derive(Template)]
#[template(path = "agent.html")]
struct Show {
    agent: Agent,
    conversations: Vec<Conversation>,
    older: Option<u32>,
    is_archive: bool,
    has_archive: bool,
    offer: Offer,
    next_steps: NextSteps,
    offers: Option<Offers>,
    voice_advice: &'static str,
    /// How many of the viewer's credentials wait to be confirmed.
    suspended: usize,
    unsent: String,
    error: String,
}

/// What a new agent says first, and the answer that takes it up on that. Nothing is spent until the user has sent it.
struct Greeting {
    offer: &'static str,
    button: &'static str,
    answer: &'static str,
}

impl Show {
    fn is_new(&self) -> bool {
        self.conversations.is_empty() && !self.has_archive
    }

    fn greeting(&self) -> Greeting {
        match Start::of(&self.agent.instructions) {
            // It has been imported, or its owner has written its instructions.
            Start::Blank if !self.agent.instructions.is_empty() => Greeting {
                offer: "Shall I tell you what I know so far, and ask about the rest? Or just give me something to do.",
                button: "What do you know?",
                answer: "Tell me briefly what you know about me and your job. Then ask about what is missing, one question at a time.",
            },
            Start::Personal | Start::Blank => Greeting {
                offer: "I’m more use when I know you a little. Shall I ask you a few questions? Or just give me something to do.",
                button: "Get to know me",
                answer: "Get to know me. Ask me a few questions, one at a time, and remember my answers.",
            },
            Start::Household => Greeting {
                offer: "I’m more use when I know who lives here, and what your week is like. Shall I ask you a few questions?",
                button: "Get to know us",
                answer: "Get to know our household. Ask me a few questions, one at a time, and remember my answers.",
            },
            Start::Coder => Greeting {
                offer: "I’m more use when I know what you build, and how you like it done. Shall I ask you a few questions?",
                button: "Get to know me",
                answer: "Get to know my projects and how I work. Ask me a few questions, one at a time, and remember my answers.",
            },
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    after: u32,
    archived: bool,
}

async fn load(
    conversations: &Conversations,
    sharing: &Sharing,
    composer: &Composer,
    agent: Agent,
    offer: Offer,
    Place { after, archived }: Place,
) -> Result<Show> {
    let has_archive = !conversations.list(&agent, Some(true), 0, 1).await?.is_empty();
    let mut conversations = conversations.list(&agent, Some(archived), after, PAGE + 1).await?;
    let older = cut_to_page(&mut conversations, after, PAGE);
    Ok(Show {
        offers: composer.offers(&agent).await?,
        voice_advice: composer.voice_advice,
        suspended: sharing.suspended(&agent).await?.len(),
        agent,
        conversations,
        older,
        is_archive: archived,
        has_archive,
        offer,
        next_steps: NextSteps::default(),
        unsent: String::new(),
        error: String::new(),
    })
}

async fn show(
    State(conversations): State<Conversations>,
    State(sharing): State<Sharing>,
    composer: Composer,
    Shared(agent): Shared<Agent>,
    offer: Offer,
    progress: Progress,
    Query(place): Query<Place>,
) -> Result<Response> {
    let mut show = load(&conversations, &sharing, &composer, agent, offer, place).await?;
    if show.is_new() {
        show.next_steps = progress.next_steps(Some(&show.agent)).await?;
    }
    page(&show)
}

async fn begin(
    State(conversations): State<Conversations>,
    State(sharing): State<Sharing>,
    composer: Composer,
    Shared(agent): Shared<Agent>,
    offer: Offer,
    headers: HeaderMap,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    match conversations.begin(&agent, sender(agent.person.clone()), composed(&fields)).await.map_err(Problem::from) {
        Ok(conversation) => Ok(delivered(conversation, &headers)),
        Err(Problem { status, detail }) => {
            let (unsent, error) = (fields.first("text").to_owned(), words::sentence(&detail));
            rejected(
                status,
                &Show {
                    unsent,
                    error,
                    ..load(&conversations, &sharing, &composer, agent, offer, Place::default()).await?
                },
            )
        }
    }
}
