//! Channels: Telegram bots and agents' mailboxes, and pairing with them.

use agent::Agents;
use auth::User;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use base::ids::Name;
use channel::{Channel, Channels, Kind, Pairing, PairingLink};
use connection::Connections;
use mail::Address;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_channels, add_channel))
        .routes(routes!(get_channel, remove_channel))
        .routes(routes!(check_channel))
        .routes(routes!(pair_with_channel))
        .routes(routes!(unpair_from_channel))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = MessageChannel)]
pub struct ChannelView {
    /// A bot's user name, or a mailbox's address.
    pub name: String,
    pub kind: Kind,
    /// Who added it.
    pub owner: Name,
    /// For a mailbox, whose it is.
    pub agent: Option<Name>,
    /// For a bot: Telegram shows it all of a group's messages, and so those that mention it.
    pub reads_groups: bool,
    /// Why nothing is coming in.
    pub failure: Option<String>,
    /// How many messages wait to be tried again.
    pub delayed: u32,
    /// Your own.
    pub pairings: Vec<Pairing>,
}

impl ChannelView {
    pub async fn of(channels: &Channels, user: &User, channel: Channel) -> Result<Self> {
        let pairings = channels.pairings(&user.id, &channel).await?;
        let Channel { name, kind, owner_name: owner, agent, reads_groups, failure, delayed, .. } = channel;
        Ok(Self { name, kind, owner, agent, reads_groups, failure, delayed, pairings })
    }

    pub async fn all(channels: &Channels, user: &User) -> Result<Vec<Self>> {
        let views = channels.list(&user.id).await?.into_iter().map(|channel| Self::of(channels, user, channel));
        futures_util::future::try_join_all(views).await
    }
}

/// List the channels that you can pair with.
#[utoipa::path(get, path = "/channels", params(Paging), responses((status = 200, body = Page<ChannelView>)))]
async fn list_channels(
    State(channels): State<Channels>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ChannelView>>> {
    Ok(paging.slice(ChannelView::all(&channels, &user).await?))
}

#[derive(Deserialize, ToSchema)]
pub struct NewChannel {
    kind: Kind,
    /// For Telegram: the bot's token. It is never shown again.
    #[serde(default)]
    #[schema(value_type = String)]
    token: SecretString,
    /// For mail: an agent of yours, and the mail connection that becomes its mailbox.
    agent: Option<String>,
    connection: Option<String>,
}

pub async fn add(
    channels: &Channels,
    agents: &Agents,
    connections: &Connections,
    user: &User,
    new: NewChannel,
) -> Result<Channel> {
    match (new.kind, new.agent, new.connection) {
        (Kind::Telegram, None, None) => Ok(channels.add_bot(&user.id, &new.token).await?),
        (Kind::Telegram, ..) => Err(Problem::invalid("a bot takes only its token. Each chat chooses its agent")),
        (Kind::Mail, Some(agent), Some(connection)) => {
            let (agent, connection) =
                (agents.find(&user.id, &agent).await?, connections.find(&user.id, &connection).await?);
            Ok(channels.add_mailbox(&agent, &connection).await?)
        }
        (Kind::Mail, ..) => Err(Problem::invalid("a mailbox needs an agent and a mail connection")),
    }
}

/// Add a Telegram bot, or give an agent a mailbox. Adding a bot again gives it a new token.
#[utoipa::path(post, path = "/channels", request_body = NewChannel, responses((status = 201, body = ChannelView)))]
async fn add_channel(
    State(channels): State<Channels>,
    State(agents): State<Agents>,
    State(connections): State<Connections>,
    user: User,
    Json(new): Json<NewChannel>,
) -> Result<(StatusCode, Json<ChannelView>)> {
    let channel = add(&channels, &agents, &connections, &user, new).await?;
    Ok((StatusCode::CREATED, Json(ChannelView::of(&channels, &user, channel).await?)))
}

/// Get a channel, with your pairings.
#[utoipa::path(get, path = "/channels/{channel}", params(("channel" = String, Path)), responses((status = 200, body = ChannelView)))]
async fn get_channel(State(channels): State<Channels>, user: User, channel: Channel) -> Result<Json<ChannelView>> {
    Ok(Json(ChannelView::of(&channels, &user, channel).await?))
}

/// Remove a channel that you added, with everyone's pairings. Its conversations stay.
#[utoipa::path(delete, path = "/channels/{channel}", params(("channel" = String, Path)), responses((status = 204)))]
async fn remove_channel(State(channels): State<Channels>, user: User, channel: Channel) -> Result<StatusCode> {
    channels.remove(&user.id, &channel).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Try a channel now. A mailbox is also looked at for new mail.
#[utoipa::path(post, path = "/channels/{channel}/check", params(("channel" = String, Path)), responses((status = 200, body = ChannelView)))]
async fn check_channel(State(channels): State<Channels>, user: User, channel: Channel) -> Result<Json<ChannelView>> {
    Ok(Json(ChannelView::of(&channels, &user, channels.check(&user.id, &channel).await?).await?))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPairing {
    /// For a mailbox: the address that you write from.
    pub address: Option<Address>,
}

/// It has one of the two.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Paired {
    /// For a bot.
    pub link: Option<PairingLink>,
    /// For a mailbox: the address to write to.
    pub write_to: Option<String>,
}

/// Pair your mail address with a mailbox, or get a link that pairs your Telegram account with a bot.
#[utoipa::path(post, path = "/channels/{channel}/pairings", params(("channel" = String, Path)), request_body = NewPairing, responses((status = 201, body = Paired)))]
async fn pair_with_channel(
    State(channels): State<Channels>,
    user: User,
    channel: Channel,
    Json(NewPairing { address }): Json<NewPairing>,
) -> Result<(StatusCode, Json<Paired>)> {
    let paired = match address {
        None => Paired { link: Some(channels.pairing_link(&user.id, &channel).await?), write_to: None },
        Some(address) => {
            channels.pair_address(&user.id, &channel, &address).await?;
            let mut pairings = channels.pairings(&user.id, &channel).await?.into_iter();
            let own = pairings.find(|pairing| pairing.label.eq_ignore_ascii_case(address.as_str()));
            Paired { link: None, write_to: own.and_then(|pairing| pairing.write_to) }
        }
    };
    Ok((StatusCode::CREATED, Json(paired)))
}

/// End a pairing of yours.
#[utoipa::path(delete, path = "/channels/{channel}/pairings/{pairing}", params(("channel" = String, Path), ("pairing" = String, Path)), responses((status = 204)))]
async fn unpair_from_channel(
    State(channels): State<Channels>,
    user: User,
    channel: Channel,
    Path((_, pairing)): Path<(String, String)>,
) -> Result<StatusCode> {
    channels.unpair(&user.id, &channel, &pairing).await?;
    Ok(StatusCode::NO_CONTENT)
}
