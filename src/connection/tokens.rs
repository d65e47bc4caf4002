//! Keeping a connection's access token fresh.
//!
//! Many servers take a refresh token only once, and end the whole sign-in if they see it twice. So one renewal runs at a
//! time, it runs to its end whoever stops waiting, and its tokens are on disk before anything uses them.

use std::time::Duration;

use base::ids::{ConnectionId, MachineId};
use gateway::{ServiceError, TokenRequest};
use secrecy::SecretString;
use store::Time;

use crate::checking::NOT_SIGNED_IN;
use crate::records::State;
use crate::settings::Secrets;
use crate::{Connection, Connections, Error};

/// Requests that were refused together need only one new token between them.
const JUST_NOW: Duration = Duration::from_secs(2);

impl Secrets {
    fn is_due(&self, now: Time) -> bool {
        self.access_token.is_empty() || !self.refresh_token.is_empty() && self.renew_at.is_some_and(|due| due <= now)
    }

    fn was_just_renewed(&self) -> bool {
        self.obtained_at.is_some_and(|at| at.after(JUST_NOW) >= Time::now())
    }
}

impl Connections {
    /// With a token that has not expired, if it uses one.
    pub(crate) async fn fresh_secrets(&self, connection: &Connection) -> Result<Secrets, Error> {
        let secrets = self.secrets(connection).await?;
        if connection.settings.oauth.is_none() || !secrets.is_due(Time::now()) {
            return Ok(secrets);
        }
        self.renew_if(connection, |secrets| secrets.is_due(Time::now())).await
    }

    /// For a token that its service has refused.
    pub(crate) async fn renew(&self, connection: &Connection) -> Result<Secrets, Error> {
        self.renew_if(connection, |secrets| !secrets.was_just_renewed()).await
    }

    /// A token that comes with no refresh token is left as it is.
    pub(crate) async fn renew_if_possible(&self, connection: &Connection) -> Result<Secrets, Error> {
        self.renew_if(connection, |secrets| !secrets.refresh_token.is_empty() && !secrets.was_just_renewed()).await
    }

    async fn renew_if(&self, connection: &Connection, is_needed: fn(&Secrets) -> bool) -> Result<Secrets, Error> {
        let (connections, connection) = (self.clone(), connection.clone());
        let renewal = async move {
            let _changing = connections.0.changing.lock(&connection.id).await;
            let connection = connections.reload(&connection).await?;
            let mut secrets = connections.secrets(&connection).await?;
            let Some(client) = connection.settings.oauth.as_ref().filter(|_| is_needed(&secrets)) else {
                return Ok(secrets);
            };
            if secrets.refresh_token.is_empty() {
                let why =
                    if secrets.access_token.is_empty() { NOT_SIGNED_IN } else { "its token is no longer accepted" };
                return Err(ServiceError::SignIn(why.to_owned()).into());
            }
            let fields = [("grant_type", "refresh_token"), ("refresh_token", &secrets.refresh_token)];
            let answer = client
                .post(&connections.dialer(&connection).await?, &client.token_url, &secrets.secret, &fields)
                .await?;
            let answer =
                answer.map_err(|denial| ServiceError::SignIn(format!("its sign-in has ended: {}", denial.words())))?;
            secrets.take_tokens(&answer, Time::now())?;
            connections.update(&connection, &secrets).await?;
            Ok(secrets)
        };
        self.0.under_way.spawn(Box::pin(renewal)).await.map_err(|_| store::Error::Gone)?
    }

    /// The token that the gateway adds to a machine's request.
    pub async fn token(
        &self,
        machine: &MachineId,
        connection: &ConnectionId,
        request: TokenRequest,
    ) -> Result<SecretString, Error> {
        let grant = self.grant_of(connection, machine).await?;
        let TokenRequest::ToSend { request, only_reads } = request else {
            return Ok(self.secrets(&grant.connection).await?.access_token.into());
        };
        grant.require_working()?;
        let secrets = grant.guard(self.fresh_secrets(&grant.connection)).await?;
        // Every message to an MCP server is a POST, and its tool calls are in the conversation.
        let state = if only_reads || grant.connection.is_for_mcp() { State::Read } else { State::Done };
        grant.note(state, format!("send {request}")).await?;
        Ok(secrets.access_token.into())
    }

    /// The service has answered 401 to the token. If no new one can be had, the user is told.
    pub async fn token_refused(&self, machine: &MachineId, connection: &ConnectionId) -> Result<(), Error> {
        let grant = self.grant_of(connection, machine).await?;
        grant.guard(self.renew(&grant.connection)).await.map(drop)
    }
}
