//! Forking an agent, which from a turn is "Try this another way".

use agent::{Agent, Agents};
use app::Forks;
use askama::Template;
use auth::User;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use conversation::Conversations;
use conversation::event::Channel;
use gateway::{Choices, Gateway};

use super::{Fields, filled, first_free_name, page, rejected, undo, words};
use crate::Services;
use crate::api::undo::{ForkRequest, Moment, fork};
use crate::problem::{Problem, Result};

pub fn routes() -> Router<Services> {
    Router::new().route("/agents/{agent}/fork", get(show).post(act))
}

#[derive(Template)]
#[template(path = "fork.html")]
struct Show {
    agent: Agent,
    moment: Moment,
    choices: Choices,
    fields: Fields,
    error: Option<String>,
}

impl Show {
    fn way_back(&self) -> String {
        match undo::query(&self.moment).as_str() {
            "" => format!("{}/checkpoints", words::agent_url(&self.agent.name)),
            query => format!("{}/undo?{query}", words::agent_url(&self.agent.name)),
        }
    }

    fn is_ticked(&self, field: &'static str, value: &str) -> bool {
        self.fields.all(field).any(|ticked| ticked == value)
    }
}

async fn show(
    (State(agents), State(conversations), State(gateway)): (State<Agents>, State<Conversations>, State<Gateway>),
    user: User,
    agent: Agent,
    Query(moment): Query<Moment>,
) -> Result<Response> {
    moment.target(&conversations, &user, &agent).await?;
    let others = agents.list(&user.id, 0, u32::MAX).await?;
    let stem: String = agent.name.as_str().chars().take(58).collect();
    let names = (2..).map(|number| format!("{stem} {number}"));
    let name = first_free_name(names, others.iter().map(|other| &other.name).collect());
    let mut fields = vec![("name".to_owned(), name)];
    if let Some((text, _)) = moment.message(&conversations, &user).await? {
        fields.push(("text".to_owned(), text));
    }
    let choices = gateway.belongings(&agent.machine, user.is_admin()).await?;
    page(&Show { agent, moment, choices, fields: Fields(fields), error: None })
}

async fn act(
    (State(forks), State(conversations), State(gateway)): (State<Forks>, State<Conversations>, State<Gateway>),
    user: User,
    agent: Agent,
    Query(moment): Query<Moment>,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    let make = async {
        let Moment { point, conversation, turn } = moment.clone();
        let [secrets, rules] = ["secret", "rule"].map(|field| fields.all(field).map(str::to_owned).collect());
        let (name, text) = (fields.first("name").parse()?, filled(fields.first("text")));
        let request = ForkRequest { name, point, conversation, turn, secrets, rules, text };
        fork(&forks, &conversations, &user, &agent, request, Channel::App).await
    };
    match make.await {
        Ok(forked) => {
            let address = forked
                .conversation
                .map_or_else(|| words::agent_url(&forked.agent.name), |id| words::conversation_url(&id));
            Ok(Redirect::to(&address).into_response())
        }
        Err(Problem { status, detail }) => {
            let choices = gateway.belongings(&agent.machine, user.is_admin()).await?;
            rejected(status, &Show { agent, moment, choices, fields, error: Some(detail) })
        }
    }
}
