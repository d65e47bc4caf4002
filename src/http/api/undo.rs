//! Restore points: undoing and redoing, earlier versions of files, and forks.

use agent::Agent;
use app::undo::{Preview, Target, Terms, Undo, Undone};
use app::{Forked, Forks, NewFork};
use auth::User;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use base::ids::{ConversationId, Name};
use conversation::event::{Body, Channel, Sender, Seq, SharedFile};
use conversation::{Conversations, NewMessage};
use gateway::Belongings;
use machine::Machines;
use point::{Point, Points};
use serde::{Deserialize, Serialize};
use tool::Registry;
use utoipa::{IntoParams, ToSchema};

use super::agents::{AgentView, view};
use super::files::{FilePath, Folder, download};
use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_points))
        .routes(routes!(preview_undo, undo))
        .routes(routes!(preview_redo, redo))
        .routes(routes!(read_earlier_file))
        .routes(routes!(list_earlier_folder))
        .routes(routes!(bring_back))
        .routes(routes!(fork_agent))
}

/// A restore point, or the moment before a turn.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub struct Moment {
    /// A restore point's id, or a checkpoint's name.
    pub point: Option<String>,
    /// With `turn`, in place of `point`.
    pub conversation: Option<ConversationId>,
    /// The `seq` of any event of the turn.
    pub turn: Option<Seq>,
}

impl Moment {
    /// `None` if it names nothing.
    pub async fn target(&self, conversations: &Conversations, user: &User, agent: &Agent) -> Result<Option<Target>> {
        match (&self.point, &self.conversation, self.turn) {
            (None, None, None) => Ok(None),
            (Some(point), None, None) => Ok(Some(Target::Point(point.clone()))),
            (None, Some(id), Some(turn)) => {
                if conversations.find(&user.id, id.as_str()).await?.agent_id != agent.id {
                    return Err(agent::Error::NoSuchConversation.into());
                }
                Ok(Some(Target::Turn(id.clone(), turn)))
            }
            _ => Err(Problem::invalid("give a point, or else a conversation and a turn")),
        }
    }

    /// The message that it names, if it names one. Earlier messages of its turn are undone with it, so they are part of it.
    pub async fn message(
        &self,
        conversations: &Conversations,
        user: &User,
    ) -> Result<Option<(String, Vec<SharedFile>)>> {
        let Some((id, seq)) = self.conversation.as_ref().zip(self.turn) else { return Ok(None) };
        let conversation = conversations.find(&user.id, id.as_str()).await?;
        let (mut texts, mut all_files) = (Vec::new(), Vec::new());
        for message in conversations.messages_through(&conversation.id, seq).await? {
            if let Body::Message { text, files, .. } = message {
                texts.push(text);
                all_files.extend(files);
            }
        }
        Ok((!texts.is_empty()).then(|| (texts.join("\n\n"), all_files)))
    }

    /// A new message in place of the one that it names, with that one's files.
    pub async fn reworded(
        &self,
        conversations: &Conversations,
        user: &User,
        agent: &Agent,
        text: &str,
        channel: Channel,
    ) -> Result<Body> {
        let (_, files) = self.message(conversations, user).await?.unwrap_or_default();
        Ok(NewMessage::in_place_of(text, files, Sender::new(user.id.clone(), channel).to(agent))?)
    }
}

/// With no point and no turn, it is the agent's last turn.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UndoRequest {
    pub point: Option<String>,
    pub conversation: Option<ConversationId>,
    pub turn: Option<Seq>,
    /// From a preview. The undo is then refused if other turns would go back by now.
    pub seen: Option<String>,
    /// With `turn`, a message to send in its place.
    pub text: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RedoRequest {
    /// From a preview.
    pub seen: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BringBack {
    /// Absolute, or relative to `/workspace`.
    pub path: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BroughtBack {
    /// The point that has everything as it was just before.
    pub before: String,
}

/// With no point and no turn, it starts from how things are now.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    pub name: Name,
    pub point: Option<String>,
    pub conversation: Option<ConversationId>,
    pub turn: Option<Seq>,
    /// The names of the secrets that come along.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// The ids of the rules that allow and come along. Those that deny always do.
    #[serde(default)]
    pub rules: Vec<String>,
    /// A message to send in its copy of the conversation.
    pub text: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ForkView {
    #[serde(flatten)]
    pub agent: AgentView,
    /// Its copy of the conversation. Null if there was none.
    pub conversation: Option<ConversationId>,
}

/// List an agent's restore points, with its checkpoints, the newest first.
#[utoipa::path(get, path = "/agents/{agent}/points", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Point>)))]
async fn list_points(
    State(points): State<Points>,
    agent: Agent,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Point>>> {
    Ok(paging.slice(points.list(&agent).await?))
}

/// See what an undo would put back, and what it can't. With no point and no turn, it is the agent's last turn.
#[utoipa::path(get, path = "/agents/{agent}/undo", params(("agent" = String, Path), Moment), responses((status = 200, body = Preview)))]
async fn preview_undo(
    State(undo): State<Undo>,
    State(conversations): State<Conversations>,
    user: User,
    agent: Agent,
    Query(moment): Query<Moment>,
) -> Result<Json<Preview>> {
    let target = moment.target(&conversations, &user, &agent).await?.unwrap_or(Target::LastTurn);
    Ok(Json(undo.preview(&agent, target).await?))
}

/// Stop an agent's turns, and put its files, notes and conversations back.
#[utoipa::path(post, path = "/agents/{agent}/undo", params(("agent" = String, Path)), request_body = UndoRequest, responses((status = 200, body = Undone)))]
async fn undo(
    State(undo): State<Undo>,
    State(conversations): State<Conversations>,
    user: User,
    agent: Agent,
    Json(UndoRequest { point, conversation, turn, seen, text }): Json<UndoRequest>,
) -> Result<Json<Undone>> {
    let moment = Moment { point, conversation, turn };
    let target = moment.target(&conversations, &user, &agent).await?.unwrap_or(Target::LastTurn);
    let then = match (text, &moment.conversation) {
        (Some(text), Some(id)) => {
            Some((id.clone(), moment.reworded(&conversations, &user, &agent, &text, Channel::Api).await?))
        }
        (Some(_), None) => {
            return Err(Problem::invalid("give the conversation and the turn that the text is in place of"));
        }
        (None, _) => None,
    };
    Ok(Json(undo.go_back(&agent, target, Terms { seen, then }).await?))
}

/// See what a redo would change.
#[utoipa::path(get, path = "/agents/{agent}/redo", params(("agent" = String, Path)), responses((status = 200, body = Preview)))]
async fn preview_redo(State(undo): State<Undo>, agent: Agent) -> Result<Json<Preview>> {
    Ok(Json(undo.preview(&agent, Target::Redo).await?))
}

/// Reverse an agent's last undo.
#[utoipa::path(post, path = "/agents/{agent}/redo", params(("agent" = String, Path)), request_body = RedoRequest, responses((status = 200, body = Undone)))]
async fn redo(
    State(undo): State<Undo>,
    agent: Agent,
    Json(RedoRequest { seen }): Json<RedoRequest>,
) -> Result<Json<Undone>> {
    Ok(Json(undo.go_back(&agent, Target::Redo, Terms { seen, then: None }).await?))
}

/// Read a file as it was at a restore point.
#[utoipa::path(get, path = "/agents/{agent}/points/{point}/file", params(("agent" = String, Path), ("point" = String, Path), FilePath), responses((status = 200, content_type = "application/octet-stream")))]
pub async fn read_earlier_file(
    State(undo): State<Undo>,
    agent: Agent,
    Path((_, point)): Path<(String, String)>,
    Query(file): Query<FilePath>,
) -> Result<Response> {
    let viewer = undo.view(&agent, &point).await?;
    download(&viewer.guest.clone(), &file.path, viewer).await
}

/// List a folder as it was at a restore point.
#[utoipa::path(get, path = "/agents/{agent}/points/{point}/folder", params(("agent" = String, Path), ("point" = String, Path), FilePath), responses((status = 200, body = Folder)))]
async fn list_earlier_folder(
    State(undo): State<Undo>,
    agent: Agent,
    Path((_, point)): Path<(String, String)>,
    Query(folder): Query<FilePath>,
) -> Result<Json<Folder>> {
    let viewer = undo.view(&agent, &point).await?;
    Ok(Json(viewer.guest.list_folder(&folder.path).await?.into()))
}

/// Put one file or folder back as it was at a restore point, and leave the rest. Files that have been added to a folder since stay.
#[utoipa::path(post, path = "/agents/{agent}/points/{point}/bring-back", params(("agent" = String, Path), ("point" = String, Path)), request_body = BringBack, responses((status = 200, body = BroughtBack)))]
async fn bring_back(
    State(undo): State<Undo>,
    agent: Agent,
    Path((_, point)): Path<(String, String)>,
    Json(BringBack { path }): Json<BringBack>,
) -> Result<Json<BroughtBack>> {
    Ok(Json(BroughtBack { before: undo.bring_back(&agent, &point, &path).await? }))
}

/// Make a new agent with this one's files, memory and conversation. Its schedules start paused.
#[utoipa::path(post, path = "/agents/{agent}/forks", params(("agent" = String, Path)), request_body = ForkRequest, responses((status = 201, body = ForkView)))]
async fn fork_agent(
    (State(forks), State(conversations)): (State<Forks>, State<Conversations>),
    (State(machines), State(registry)): (State<Machines>, State<Registry>),
    user: User,
    agent: Agent,
    Json(request): Json<ForkRequest>,
) -> Result<(StatusCode, Json<ForkView>)> {
    let Forked { agent, conversation } = fork(&forks, &conversations, &user, &agent, request, Channel::Api).await?;
    Ok((StatusCode::CREATED, Json(ForkView { agent: view(&machines, &registry, agent).await?, conversation })))
}

pub async fn fork(
    forks: &Forks,
    conversations: &Conversations,
    user: &User,
    agent: &Agent,
    ForkRequest { name, point, conversation, turn, secrets, rules, text }: ForkRequest,
    channel: Channel,
) -> Result<Forked> {
    let moment = Moment { point, conversation, turn };
    let from = moment.target(conversations, user, agent).await?;
    let message = match text {
        Some(text) => Some(moment.reworded(conversations, user, agent, &text, channel).await?),
        None => None,
    };
    let belongings = Belongings { secrets, rules, is_for_an_admin: user.is_admin() };
    Ok(forks.fork(agent, NewFork { name, from, belongings, message }).await?)
}
