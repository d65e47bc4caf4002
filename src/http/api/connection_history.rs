//! All that has been done with a connection.

use agent::{Agent, Agents};
use approval::Approvals;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use base::ids::{ApprovalId, ConversationId, Name};
use connection::{Connection, Connections, FolderPath, Record, records};
use serde::{Deserialize, Serialize};
use store::Time;
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(list_history)).routes(routes!(retry_act)).routes(routes!(bring_back_folder_file))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ConnectionRecord)]
pub struct RecordBody {
    /// For an act that you were asked about, this is the approval's id too.
    pub id: ApprovalId,
    pub at: Time,
    /// Null for what you did yourself, and once the agent has been deleted.
    pub agent: Option<Name>,
    pub conversation: Option<ConversationId>,
    pub state: records::State,
    /// Such as "search for dentist".
    pub summary: String,
    /// How often the same was done in a row.
    pub times: u32,
    /// You changed it before you allowed it.
    pub edited: bool,
    pub outcome: Option<String>,
    pub can_retry: bool,
    /// The file whose version from before this act can be brought back.
    pub kept_path: Option<FolderPath>,
}

impl RecordBody {
    pub fn of(record: Record, agents: &[Agent]) -> Self {
        let agent = agents.iter().find(|agent| Some(&agent.machine) == record.machine.as_ref());
        Self {
            id: record.id,
            at: record.at,
            agent: agent.map(|agent| agent.name.clone()),
            conversation: record.conversation,
            state: record.state,
            summary: record.summary,
            times: record.times,
            edited: record.is_edited,
            outcome: record.outcome,
            can_retry: record.state == records::State::Failed && record.act.is_some(),
            kept_path: record.kept_path,
        }
    }
}

/// List what has been done with a connection, the newest first.
#[utoipa::path(get, path = "/connections/{connection}/history", params(("connection" = String, Path), Paging), responses((status = 200, body = Page<RecordBody>)))]
async fn list_history(
    State(connections): State<Connections>,
    State(agents): State<Agents>,
    connection: Connection,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<RecordBody>>> {
    let agents = agents.list(&connection.owner, 0, u32::MAX).await?;
    let records = connections.history(&connection, paging.after(), paging.fetch()).await?;
    Ok(paging.page(records.into_iter().map(|record| RecordBody::of(record, &agents))))
}

/// Try an act that has failed again. The history then says how it has ended.
#[utoipa::path(post, path = "/connections/{connection}/history/{record}/retry", params(("connection" = String, Path), ("record" = String, Path)), responses((status = 202)))]
async fn retry_act(
    State(approvals): State<Approvals>,
    connection: Connection,
    Path((_, record)): Path<(String, String)>,
) -> Result<StatusCode> {
    approvals.retry_act(&connection, &record).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Put a folder's file back as it was before an act. What is there now can be brought back in turn.
#[utoipa::path(post, path = "/connections/{connection}/history/{record}/bring-back", params(("connection" = String, Path), ("record" = String, Path)), responses((status = 204)))]
async fn bring_back_folder_file(
    State(connections): State<Connections>,
    connection: Connection,
    Path((_, record)): Path<(String, String)>,
) -> Result<StatusCode> {
    connections.bring_back(&connection, &record).await?;
    Ok(StatusCode::NO_CONTENT)
}
