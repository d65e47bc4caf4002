//! Adding a connection, and granting it in the same step.

use agent::{Agent, Agents};
use askama::Template;
use auth::{Auth, User};
use axum::extract::{FromRef, Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use connection::{Connections, Kind, NewConnection, Preset};
use gateway::Level;

use super::{Fields, filled, first_free_name, oauth, page, rejected, words};
use crate::problem::{Problem, Result};
use crate::{PublicUrl, Services, api};

pub fn routes() -> Router<Services> {
    Router::new().route("/new-connection", get(form).post(add))
}

/// What this page is made from.
struct Sources {
    agents: Agents,
    auth: Auth,
    connections: Connections,
    public_url: PublicUrl,
}

impl FromRef<Services> for Sources {
    fn from_ref(all: &Services) -> Self {
        Self {
            agents: all.agents.clone(),
            auth: all.auth.clone(),
            connections: all.connections.clone(),
            public_url: all.public_url.clone(),
        }
    }
}

#[derive(Template)]
#[template(path = "new_connection.html")]
struct New {
    kind: Kind,
    preset: Option<&'static Preset>,
    /// It is for a published calendar.
    is_feed: bool,
    agents: Vec<Agent>,
    is_admin: bool,
    redirect_uri: String,
    typed: Fields,
    error: Option<String>,
}

impl New {
    async fn load(sources: &Sources, user: &User, typed: Fields) -> Result<Self> {
        let kind = Fields::choice(typed.first("kind"))?.unwrap_or(Kind::Mail);
        let preset = filled(typed.first("preset")).map(|name| Preset::named(kind, &name)).transpose()?;
        let has_no_other_way =
            preset.is_some_and(|preset| preset.takes_no_password.is_some() && preset.provider.is_none());
        Ok(Self {
            kind,
            preset,
            is_feed: kind == Kind::Calendar && (has_no_other_way || !typed.first("ics").is_empty()),
            agents: sources.agents.list(&user.id, 0, u32::MAX).await?,
            is_admin: user.is_admin(),
            redirect_uri: connection::redirect_uri(&sources.public_url.to_string()),
            typed,
            error: None,
        })
    }

    fn title(&self) -> &'static str {
        match self.kind {
            Kind::Mail => "Connect mail",
            Kind::Calendar => "Connect a calendar",
            Kind::Oauth => "Connect an API",
            Kind::Ssh => "Add an SSH key",
            Kind::Folder => "Offer a folder",
        }
    }

    /// The label of each provider, the address of its form, and whether that is this one.
    fn choices(&self) -> Vec<(&'static str, String, bool)> {
        let url =
            format!("/new-connection?kind={}&agent={}", self.kind.word(), words::encoded(self.typed.first("agent")));
        let is_shown = |preset: &Preset| self.preset.is_some_and(|own| own.name == preset.name);
        let presets = Preset::of_kind(self.kind)
            .map(|preset| (preset.label, format!("{url}&preset={}", preset.name), is_shown(preset)));
        let mut choices: Vec<_> = presets.collect();
        if !choices.is_empty() {
            choices.push(("Other", url.clone(), self.preset.is_none() && !self.is_feed));
        }
        if self.kind == Kind::Calendar {
            choices.push(("Published", format!("{url}&ics=yes"), self.preset.is_none() && self.is_feed));
        }
        choices
    }

    fn uses_oauth(&self) -> bool {
        self.kind == Kind::Oauth
            || !self.is_feed && self.preset.is_some_and(|preset| preset.takes_no_password.is_some())
    }

    fn guide(&self) -> Vec<&'static str> {
        let Some(preset) = self.preset else { return Vec::new() };
        let for_the_client = preset.provider.filter(|_| self.uses_oauth()).map_or(&[][..], |provider| provider.guide);
        [for_the_client, preset.guide].concat()
    }

    fn needs_a_server(&self) -> bool {
        self.preset.is_none_or(|preset| preset.server.is_none())
    }
}

async fn form(State(sources): State<Sources>, user: User, Query(query): Query<Fields>) -> Result<Response> {
    // A link may not suggest a server, or the user's password would go there.
    let suggested = query.0.into_iter().filter(|(name, _)| ["kind", "preset", "ics", "agent"].contains(&name.as_str()));
    let mut new = New::load(&sources, &user, Fields(suggested.collect())).await?;
    let usual = match (new.kind, new.preset) {
        (Kind::Oauth, Some(preset)) => preset.label.to_owned(),
        (Kind::Oauth, None) => "API".to_owned(),
        (Kind::Ssh, _) => "SSH".to_owned(),
        (kind, _) => words::capital(kind.word()),
    };
    let taken = sources.connections.list(&user.id).await?;
    let names = [usual.clone()].into_iter().chain((2..).map(|number| format!("{usual} {number}")));
    let name = first_free_name(names, taken.iter().map(|other| &other.name).collect());
    new.typed.0.push(("name".to_owned(), name));
    if let Some(preset) = new.preset.filter(|_| new.kind == Kind::Oauth) {
        new.typed
            .0
            .extend([("scope".to_owned(), preset.scope.to_owned()), ("hosts".to_owned(), preset.hosts.join(" "))]);
    }
    if let ([only], "") = (new.agents.as_slice(), new.typed.first("agent")) {
        new.typed.0.insert(0, ("agent".to_owned(), only.name.to_string()));
    }
    page(&new)
}

fn new_connection(form: &New) -> Result<NewConnection> {
    let text = |name| filled(form.typed.first(name));
    let hosts = form.typed.first("hosts").split([' ', ',', '\r', '\n']).filter(|host| !host.is_empty());
    Ok(NewConnection {
        name: Some(form.typed.first("name").parse()?),
        kind: Some(form.kind),
        preset: text("preset"),
        address: text("address"),
        username: text("username"),
        sender_name: text("sender_name"),
        imap: text("imap"),
        smtp: text("smtp"),
        server: text("server"),
        contacts_server: text("contacts_server"),
        ics: form.is_feed,
        client_id: text("client_id"),
        issuer: text("issuer"),
        authorization_url: text("authorization_url"),
        token_url: text("token_url"),
        device_url: text("device_url"),
        scope: text("scope"),
        redirect_uri: None,
        variable: text("variable"),
        hosts: hosts.map(str::to_owned).collect(),
        path: text("path"),
        owner: text("owner"),
        ca: text("ca"),
        secret: form.typed.first("secret").to_owned(),
    })
}

async fn add(State(sources): State<Sources>, user: User, Form(typed): Form<Fields>) -> Result<Response> {
    let form = New::load(&sources, &user, typed).await?;
    let Sources { auth, connections, .. } = &sources;
    let add = async {
        let level: Level = Fields::choice(form.typed.first("level"))?.unwrap_or_default();
        let connection = api::connections::add(connections, auth, &user, new_connection(&form)?).await?;
        Ok::<_, Problem>((connection, level))
    };
    let (connection, level) = match add.await {
        Ok(added) => added,
        Err(Problem { status, detail }) => return rejected(status, &New { error: Some(detail), ..form }),
    };
    if connection.owner != user.id {
        return Ok(Redirect::to("/connections").into_response());
    }
    if let Some(agent) = form.agents.iter().find(|agent| agent.name.as_str() == form.typed.first("agent")) {
        connections.grant(&connection, &agent.machine, level).await?;
    }
    if connection.settings.oauth.is_some() {
        return Ok(oauth::begin(connections, &connection, false).await?.into_response());
    }
    Ok(Redirect::to(&words::connection_url(&connection.name)).into_response())
}
