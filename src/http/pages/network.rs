//! An agent's network: its mode and rules, beside the log of where it has been.

use agent::Agent;
use askama::Template;
use auth::User;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use gateway::{Decision, Destination, Effect, Entry, Gateway, Mode, Pattern, Policy, Rule, Verdict};
use serde::Deserialize;
use store::Time;

use super::{cut_to_page, filled, listed_hosts, page, rejected, words};
use crate::Services;
use crate::api::egress::NewRule;
use crate::problem::{Problem, Result};

const PAGE: u32 = 50;

pub fn routes() -> Router<Services> {
    Router::new().route("/agents/{agent}/network", get(show).post(act))
}

#[derive(Template)]
#[template(path = "network.html")]
struct Show {
    agent: Agent,
    policy: Policy,
    mirrors: Vec<Pattern>,
    log: Vec<Entry>,
    older: Option<u32>,
    is_admin: bool,
    /// As it was just sent, if it was wrong.
    typed: Fields,
    error: Option<String>,
}

impl Show {
    async fn load(gateway: &Gateway, user: &User, agent: Agent, after: u32) -> Result<Self> {
        let mut log = gateway.log(&agent.machine, after, PAGE + 1).await?;
        let older = cut_to_page(&mut log, after, PAGE);
        let (policy, mirrors, is_admin) = (gateway.policy(&agent.machine).await?, gateway.mirrors(), user.is_admin());
        Ok(Self { agent, policy, mirrors, log, older, is_admin, typed: Fields::default(), error: None })
    }

    /// The deny that leaves an allow without effect, if there is one.
    fn overridden_by(&self, rule: &Rule) -> Option<&Rule> {
        let overrides =
            |deny: &&Rule| deny.effect == Effect::Deny && deny.secret.is_none() && deny.host.covers(&rule.host);
        self.policy.rules.iter().find(overrides).filter(|_| rule.effect == Effect::Allow)
    }

    /// The rule that would turn things round for an entry's host, if one could.
    fn offer(&self, entry: &Entry) -> Option<(Effect, Pattern)> {
        let destination = Destination { host: entry.host.parse().ok()?, port: entry.port };
        let effect = match self.policy.on_connecting(&destination, Time::now()) {
            _ if entry.decision == Decision::Blocked || entry.is_a_search() => return None,
            Verdict::Deny(Some(rule)) if rule.expires_at.is_none() => return None,
            Verdict::Allow(rule) if rule.is_none_or(|rule| rule.expires_at.is_none()) => Effect::Deny,
            _ if self.mirrors.iter().any(|mirror| mirror.matches(&destination)) => Effect::Deny,
            _ => Effect::Allow,
        };
        Some((effect, Pattern::around(&destination)))
    }
}

#[derive(Deserialize)]
struct Place {
    #[serde(default)]
    after: u32,
}

async fn show(
    State(gateway): State<Gateway>,
    user: User,
    agent: Agent,
    Query(place): Query<Place>,
) -> Result<Response> {
    page(&Show::load(&gateway, &user, agent, place.after).await?)
}

/// Each of the page's forms sends its own part.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    mode: Option<Mode>,
    remove: Option<String>,
    effect: Option<Effect>,
    host: String,
    to: String,
    ca: String,
}

async fn act(State(gateway): State<Gateway>, user: User, agent: Agent, Form(fields): Form<Fields>) -> Result<Response> {
    let act = async {
        match &fields {
            Fields { mode: Some(mode), .. } => gateway.set_mode(&agent.machine, *mode).await?,
            Fields { remove: Some(rule), .. } => gateway.remove_rule(&agent.machine, rule).await?,
            Fields { effect, host, to, ca, .. } => {
                let to = filled(to).map(|to| to.parse()).transpose();
                let to =
                    to.map_err(|_| Problem::invalid("an address on the LAN has its port, as in 192.168.1.20:8123"))?;
                let hosts = listed_hosts(host)?;
                if hosts.is_empty() {
                    return Err(Problem::invalid("give a host, such as example.com"));
                }
                for host in hosts {
                    let new = NewRule { effect: effect.unwrap_or(Effect::Allow), host, to, ca: filled(ca) };
                    gateway.add_rule(&agent.machine, new.checked(user.is_admin())?).await?;
                }
            }
        }
        Ok::<_, Problem>(())
    };
    match act.await {
        Ok(()) => Ok(Redirect::to(&format!("{}/network", words::agent_url(&agent.name))).into_response()),
        Err(Problem { status, detail }) => rejected(
            status,
            &Show { typed: fields, error: Some(detail), ..Show::load(&gateway, &user, agent, 0).await? },
        ),
    }
}
