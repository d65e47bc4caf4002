//! Errors, mapped to statuses in one place.
//!
//! A [`Problem`] leaves a handler as plain text, as axum's own refusals do. Each router then dresses every such
//! response in its own style: `problem+json`, OpenAI's shape, or a page.

use axum::Json;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use base::ids::{Invalid, random_text};
use ingle_guest::protocol::Refusal;
use machine::{CloneError, GuestError};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub detail: String,
}

pub type Result<T, E = Problem> = std::result::Result<T, E>;

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string() }
    }

    pub fn invalid(detail: impl ToString) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    /// The cause goes to the log, under an id that the user is given.
    pub fn internal(error: impl std::fmt::Display) -> Self {
        let request = random_text::<8>();
        tracing::error!(request, "{error}");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("something went wrong in the server. Its log says what, under {request}"),
        )
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, self.detail).into_response()
    }
}

impl From<Invalid> for Problem {
    fn from(error: Invalid) -> Self {
        Self::invalid(error)
    }
}

impl From<auth::Error> for Problem {
    fn from(error: auth::Error) -> Self {
        use auth::Error::*;
        match error {
            Agent(error) => error.into(),
            NoSuchUser(_) | NoSuch(_) => Self::new(StatusCode::NOT_FOUND, error),
            NoSuchTimeZone(_) => Self::invalid(error),
            UserExists(_) | NoPasskeys(_) | LastAdmin(_) | Disabled(_) => Self::new(StatusCode::CONFLICT, error),
            BadLink | BadPasskey(_) | ProofNeeded | Held => Self::new(StatusCode::FORBIDDEN, error),
            TooManyTries => Self::new(StatusCode::TOO_MANY_REQUESTS, error),
            Store(_) => Self::internal(error),
        }
    }
}

impl From<model::Error> for Problem {
    fn from(error: model::Error) -> Self {
        use model::Error::*;
        match error {
            NoSuchProvider(_) => Self::new(StatusCode::NOT_FOUND, error),
            ProviderExists(_) | LostKey(..) | NoTranscriber => Self::new(StatusCode::CONFLICT, error),
            MalformedKey | BadPrice | KeyNeeded | HeadersNeeded | Invalid(_) | WrongFormat(..) => Self::invalid(error),
            Overflow(_) | Refused(_) | Provider(_) | Outage(_) => Self::new(StatusCode::BAD_GATEWAY, error),
            OverBudget(_) => Self::new(StatusCode::PAYMENT_REQUIRED, error),
            Store(_) => Self::internal(error),
        }
    }
}

impl From<meaning::Error> for Problem {
    fn from(error: meaning::Error) -> Self {
        use meaning::Error::*;
        match error {
            Model(error) => error.into(),
            Invalid(_) => Self::invalid(error),
            Install(_) | Stopped | TooSlow => Self::new(StatusCode::CONFLICT, error),
            Store(_) => Self::internal(error),
        }
    }
}

impl From<notify::Error> for Problem {
    fn from(error: notify::Error) -> Self {
        use notify::Error::*;
        match error {
            NoSuchSubscription => Self::new(StatusCode::NOT_FOUND, error),
            Invalid(_) => Self::invalid(error),
            Store(_) => Self::internal(error),
        }
    }
}

impl From<GuestError> for Problem {
    fn from(error: GuestError) -> Self {
        use GuestError::*;
        match error {
            Refused { reason: Refusal::NoSuchFile | Refusal::NoSuchJob, .. } => Self::new(StatusCode::NOT_FOUND, error),
            Refused { .. } | TooLong | UploadCutOff => Self::invalid(error),
            Disconnected | Silent | Garbage(_) => Self::new(StatusCode::BAD_GATEWAY, error),
        }
    }
}

impl From<machine::Error> for Problem {
    fn from(error: machine::Error) -> Self {
        use machine::Error::*;
        match error {
            Guest(error) => error.into(),
            Clone(CloneError::NotFound(_) | CloneError::Gone) => Self::new(StatusCode::NOT_FOUND, error),
            Clone(CloneError::Disk(_)) => Self::new(StatusCode::INSUFFICIENT_STORAGE, error),
            Clone(_) => Self::new(StatusCode::CONFLICT, error),
            Files(ref cause) if cause.kind() == std::io::ErrorKind::StorageFull => {
                Self::new(StatusCode::INSUFFICIENT_STORAGE, error)
            }
            Files(_) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            Desktop(_) => Self::new(StatusCode::CONFLICT, error),
            OverLimit(_) => Self::invalid(error),
            Deleted | JobLost | NoTerminal | NoDesktop => Self::new(StatusCode::NOT_FOUND, error),
            CannotStart(_) | Paused(_) | Died(_) | Stopped | Image(_) | Volume(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
            }
            Store(_) => Self::internal(error),
        }
    }
}

impl From<gateway::Error> for Problem {
    fn from(error: gateway::Error) -> Self {
        use gateway::Error::*;
        match error {
            NoSuchRule | NoSuchSecret(_) | NoSearchService => Self::new(StatusCode::NOT_FOUND, error),
            Invalid(_) | Search(_) => Self::invalid(error),
            Certificate(_) | Store(_) => Self::internal(error),
        }
    }
}

impl From<memory::Error> for Problem {
    fn from(error: memory::Error) -> Self {
        use memory::Error::*;
        match error {
            Guest(error) => error.into(),
            Meaning(error) => error.into(),
            Model(error) => error.into(),
            NoSuchNote(_) | NoSuchCommit | ForgottenCommit | NoRemote => Self::new(StatusCode::NOT_FOUND, error),
            WouldReplace(_) => Self::new(StatusCode::CONFLICT, error),
            RemoteNeedsAdmin => Self::new(StatusCode::FORBIDDEN, error),
            Remote(_) => Self::new(StatusCode::BAD_GATEWAY, error),
            Invalid(_) => Self::invalid(error),
            Io(_) | Store(_) => Self::internal(error),
        }
    }
}

impl From<browser::Error> for Problem {
    fn from(error: browser::Error) -> Self {
        use browser::Error::*;
        match error {
            Gateway(error) => error.into(),
            Machine(error) => error.into(),
            NoSuchProfile(_) | NoSuchLease | NoSuchLogin(_) | LoginWanted { .. } => {
                Self::new(StatusCode::NOT_FOUND, error)
            }
            ProfileExists(_) | Busy(_) | Ended(_) | UserDrives | AgentDrives | Dialog | Loading | SiteWanted { .. } => {
                Self::new(StatusCode::CONFLICT, error)
            }
            Hung | Crashed | Declined(_) => Self::new(StatusCode::BAD_GATEWAY, error),
            Failed(_) | Invalid(_) => Self::invalid(error),
            Store(_) => Self::internal(error),
        }
    }
}

impl From<connection::Error> for Problem {
    fn from(error: connection::Error) -> Self {
        use connection::Error::*;
        use gateway::ServiceError::{Unanswered, Unreachable};
        match error {
            Gateway(error) => error.into(),
            NoSuchConnection(_) | NoSuchRecord => Self::new(StatusCode::NOT_FOUND, error),
            Exists(_) | Broken(..) => Self::new(StatusCode::CONFLICT, error),
            NeedsAdmin(_) => Self::new(StatusCode::FORBIDDEN, error),
            Service(Unreachable(_) | Unanswered(_)) => Self::new(StatusCode::BAD_GATEWAY, error),
            Invalid(_) | Service(_) => Self::invalid(error),
            Store(_) => Self::internal(error),
        }
    }
}

impl From<agent::Error> for Problem {
    fn from(error: agent::Error) -> Self {
        use agent::Error::*;
        match error {
            Model(error) => error.into(),
            Machine(error) => error.into(),
            NoSuchAgent(_) | NoSuchConversation | NoSuchTurn | NoSuchPoint(_) | NoSuchFile | NoSuchApproval
            | NoSuchSkill(_) | NoSuchServer(_) | NoSuchHarness(_) => Self::new(StatusCode::NOT_FOUND, error),
            Gateway(error) => error.into(),
            Memory(error) => error.into(),
            Browser(error) => error.into(),
            Connection(error) => error.into(),
            OwnerOnly(_) => Self::new(StatusCode::FORBIDDEN, error),
            NeedsConfirmation(words) => Self::new(StatusCode::CONFLICT, format!("{words}. Confirm that to share it")),
            AgentExists(_) | NameTaken { .. } | Answered | Unscheduled(_) | Busy(_) => {
                Self::new(StatusCode::CONFLICT, error)
            }
            Invalid(_) | Setting(_) | NoSuchUpload(_) => Self::invalid(error),
            TooLarge(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            WouldReplaceSkills(_) => Self::new(StatusCode::CONFLICT, error),
            DiskFull(_) => Self::new(StatusCode::INSUFFICIENT_STORAGE, error),
            Interrupted => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            Files(_) | Store(_) => Self::internal(error),
        }
    }
}

impl From<channel::Error> for Problem {
    fn from(error: channel::Error) -> Self {
        use channel::Error::*;
        match error {
            Agent(error) => error.into(),
            Connection(error) => error.into(),
            NoSuchChannel(_) | NoSuchPairing => Self::new(StatusCode::NOT_FOUND, error),
            Exists(_) => Self::new(StatusCode::CONFLICT, error),
            OwnerOnly(_) => Self::new(StatusCode::FORBIDDEN, error),
            Unreachable(_) => Self::new(StatusCode::BAD_GATEWAY, error),
            Invalid(_) => Self::invalid(error),
            Store(_) => Self::internal(error),
        }
    }
}

impl From<schedule::Error> for Problem {
    fn from(error: schedule::Error) -> Self {
        use schedule::Error::*;
        match error {
            Agent(error) => error.into(),
            NoSuchSchedule | NoSuchWebhook => Self::new(StatusCode::NOT_FOUND, error),
            Running => Self::new(StatusCode::CONFLICT, error),
            TooOften(_) => Self::new(StatusCode::TOO_MANY_REQUESTS, error),
            Invalid(_) => Self::invalid(error),
            Store(_) => Self::internal(error),
        }
    }
}

impl From<backup::Error> for Problem {
    fn from(error: backup::Error) -> Self {
        use backup::Error::*;
        match error {
            Agent(error) => error.into(),
            Machine(error) => error.into(),
            Remote(error) => error.into(),
            Held => Self::new(StatusCode::FORBIDDEN, error),
            Running | NotSetUp | Incomplete { .. } => Self::new(StatusCode::CONFLICT, error),
            Stopping | Cancelled => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            Full => Self::new(StatusCode::INSUFFICIENT_STORAGE, error),
            Invalid(_) | Locked(_) | Damaged(_) | Foreign(_) | Newer(_) => Self::invalid(error),
            Io(_) | Store(_) => Self::internal(error),
        }
    }
}

impl From<admin::Error> for Problem {
    fn from(error: admin::Error) -> Self {
        use admin::Error::*;
        match error {
            Auth(error) => error.into(),
            Agent(error) => error.into(),
            Backup(error) => error.into(),
            Browser(error) => error.into(),
            Schedule(error) => error.into(),
            Machine(error) => error.into(),
            NoSuchMachine => Self::new(StatusCode::NOT_FOUND, error),
            NothingToConfirm => Self::new(StatusCode::CONFLICT, error),
            Invalid(_) => Self::invalid(error),
            Io(_) | Store(_) => Self::internal(error),
        }
    }
}

pub async fn no_such_route() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "there is nothing at this address")
}

/// Gives a plain-text error the body that `style` makes of it. Any other response is left alone.
pub async fn dress(response: Response, style: impl FnOnce(Problem) -> Response) -> Response {
    let is_plain = response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if response.status().as_u16() < 400 || !is_plain {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let detail = match String::from_utf8_lossy(&axum::body::to_bytes(body, 64 << 10).await.unwrap_or_default()) {
        text if text.is_empty() => head.status.canonical_reason().unwrap_or_default().to_owned(),
        text => text.replace("Failed to deserialize the JSON body into the target type: ", ""),
    };
    let (dressed, body) = style(Problem { status: head.status, detail }).into_parts();
    head.headers.remove(CONTENT_LENGTH);
    head.headers.extend(dressed.headers);
    Response::from_parts(head, body)
}

/// RFC 9457.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Problem)]
pub struct ProblemBody {
    pub title: String,
    pub status: u16,
    /// What happened, and what to do next.
    pub detail: String,
}

pub async fn dress_for_api(response: Response) -> Response {
    dress(response, |Problem { status, detail }| {
        let body = ProblemBody {
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            status: status.as_u16(),
            detail,
        };
        ([(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"))], Json(body)).into_response()
    })
    .await
}
