//! Browser profiles, and the leases on them.

use std::collections::BTreeMap;

use agent::{Agent, Agents};
use auth::User;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use base::ids::Name;
use browser::{Browsers, Ending, Focus, Input, Lease, LeaseInfo, Profile, ProfileChanges, Sight, Site, SiteName};
use futures_util::StreamExt;
use gateway::Level;
use serde::{Deserialize, Serialize};
use store::Time;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::{Page, Paging, json_lines};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_profiles, create_profile))
        .routes(routes!(show_profile, change_profile, delete_profile))
        .routes(routes!(clear_site))
        .routes(routes!(open_profile))
        .routes(routes!(list_leases))
        .routes(routes!(watch_lease, drive_lease, revoke_lease))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Profile)]
pub struct ProfileBody {
    pub name: Name,
    /// Those that it is granted to.
    pub agents: Vec<Name>,
    /// The level of each one's grant, by its name.
    pub levels: BTreeMap<String, Level>,
    /// If there are any, agents may open pages only on these, and the names under them.
    pub only_sites: Vec<SiteName>,
    /// Those that have something stored in it.
    pub sites: Vec<Site>,
    pub created_at: Time,
}

impl ProfileBody {
    pub fn of(profile: Profile, agents: &[Agent]) -> Self {
        let granted =
            || agents.iter().filter_map(|agent| Some((agent.name.clone(), profile.level_of(&agent.machine)?)));
        let levels = granted().map(|(name, level)| (name.to_string(), level)).collect();
        let agents = granted().map(|(name, _)| name).collect();
        let Profile { name, only_sites, sites, created_at, .. } = profile;
        Self { name, agents, levels, only_sites, sites, created_at }
    }

    async fn look_up(profile: Profile, agents: &Agents, user: &User) -> Result<Json<Self>> {
        Ok(Json(Self::of(profile, &agents.owned_by(&user.id).await?)))
    }
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ProfileChanges)]
pub struct Changes {
    /// All those that it is to be granted to.
    pub agents: Option<Vec<String>>,
    /// By the name of one of `agents`. One that is left out keeps its level, or if it is new, gets `ask`.
    #[serde(default)]
    pub levels: BTreeMap<String, Level>,
    pub only_sites: Option<Vec<SiteName>>,
}

impl Changes {
    pub async fn resolve(self, agents: &Agents, user: &User) -> Result<ProfileChanges> {
        if let Some(name) = self.levels.keys().find(|name| !self.agents.iter().flatten().any(|agent| agent == *name)) {
            return Err(Problem::invalid(format!("{name} has a level, but is not among the agents")));
        }
        let mut grantees = self.agents.as_ref().map(|_| Vec::new());
        for name in self.agents.iter().flatten() {
            let agent = agents.find(&user.id, name).await?;
            agent.require_owner()?;
            let machine = agent.machine;
            grantees.get_or_insert_default().push((machine, self.levels.get(name).copied()));
        }
        Ok(ProfileChanges { only_sites: self.only_sites, grantees })
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewProfile {
    name: Name,
    agents: Option<Vec<String>>,
    #[serde(default)]
    levels: BTreeMap<String, Level>,
    only_sites: Option<Vec<SiteName>>,
}

/// List your browser profiles, by name.
#[utoipa::path(get, path = "/browser/profiles", params(Paging), responses((status = 200, body = Page<ProfileBody>)))]
async fn list_profiles(
    State(browsers): State<Browsers>,
    State(agents): State<Agents>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ProfileBody>>> {
    let agents = agents.owned_by(&user.id).await?;
    Ok(paging.slice(
        browsers.profiles(&user.id).await?.into_iter().map(|profile| ProfileBody::of(profile, &agents)).collect(),
    ))
}

/// Create a browser profile.
#[utoipa::path(post, path = "/browser/profiles", request_body = NewProfile, responses((status = 201, body = ProfileBody)))]
async fn create_profile(
    State(browsers): State<Browsers>,
    State(agents): State<Agents>,
    user: User,
    Json(new): Json<NewProfile>,
) -> Result<(StatusCode, Json<ProfileBody>)> {
    let changes =
        Changes { agents: new.agents, levels: new.levels, only_sites: new.only_sites }.resolve(&agents, &user).await?;
    let profile = browsers.create_profile(&user.id, new.name, changes).await?;
    Ok((StatusCode::CREATED, ProfileBody::look_up(profile, &agents, &user).await?))
}

/// Show a browser profile.
#[utoipa::path(get, path = "/browser/profiles/{profile}", params(("profile" = String, Path)), responses((status = 200, body = ProfileBody)))]
async fn show_profile(State(agents): State<Agents>, user: User, profile: Profile) -> Result<Json<ProfileBody>> {
    ProfileBody::look_up(profile, &agents, &user).await
}

/// Change who may lease a profile, and for which sites. An agent that loses its grant loses its lease.
#[utoipa::path(patch, path = "/browser/profiles/{profile}", params(("profile" = String, Path)), request_body = Changes, responses((status = 200, body = ProfileBody)))]
async fn change_profile(
    State(browsers): State<Browsers>,
    State(agents): State<Agents>,
    user: User,
    profile: Profile,
    Json(changes): Json<Changes>,
) -> Result<Json<ProfileBody>> {
    let changed = browsers.change_profile(&profile, changes.resolve(&agents, &user).await?).await?;
    ProfileBody::look_up(changed, &agents, &user).await
}

/// Delete a profile, with its cookies and storage.
#[utoipa::path(delete, path = "/browser/profiles/{profile}", params(("profile" = String, Path)), responses((status = 204)))]
async fn delete_profile(State(browsers): State<Browsers>, profile: Profile) -> Result<StatusCode> {
    browsers.delete_profile(profile).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove the cookies and storage of a site, and of the names under it.
#[utoipa::path(delete, path = "/browser/profiles/{profile}/sites/{site}", params(("profile" = String, Path), ("site" = String, Path)), responses((status = 204)))]
async fn clear_site(
    State(browsers): State<Browsers>,
    profile: Profile,
    Path((_, site)): Path<(String, String)>,
) -> Result<StatusCode> {
    browsers.clear_site(&profile, &site.parse()?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Open a profile, to drive it yourself. If it is leased already, this gives that lease.
#[utoipa::path(post, path = "/browser/profiles/{profile}/open", params(("profile" = String, Path)), responses((status = 200, body = LeaseInfo)))]
async fn open_profile(State(browsers): State<Browsers>, profile: Profile) -> Result<Json<LeaseInfo>> {
    Ok(Json(browsers.open_alone(&profile).await?.info()))
}

/// List the leases that you and your agents hold.
#[utoipa::path(get, path = "/browser/leases", params(Paging), responses((status = 200, body = Page<LeaseInfo>)))]
async fn list_leases(
    State(browsers): State<Browsers>,
    user: User,
    Query(paging): Query<Paging>,
) -> Json<Page<LeaseInfo>> {
    paging.slice(browsers.leases(&user.id).iter().map(Lease::info).collect())
}

/// Watch a lease, until it ends.
#[utoipa::path(get, path = "/browser/leases/{lease}", params(("lease" = String, Path)), responses((status = 200, content_type = "application/x-ndjson", body = Sight)))]
async fn watch_lease(State(closing): State<CancellationToken>, lease: Lease) -> Response {
    json_lines(lease.watch().map(Ok).take_until(closing.cancelled_owned()))
}

/// Take control of a lease, drive it, and hand it back.
#[utoipa::path(post, path = "/browser/leases/{lease}", params(("lease" = String, Path)), request_body = Vec<Input>, responses((status = 200, body = Focus)))]
pub async fn drive_lease(lease: Lease, Json(inputs): Json<Vec<Input>>) -> Result<Json<Focus>> {
    Ok(Json(lease.drive(inputs).await?))
}

/// End a lease. Its profile is saved.
#[utoipa::path(delete, path = "/browser/leases/{lease}", params(("lease" = String, Path)), responses((status = 204)))]
async fn revoke_lease(lease: Lease) -> StatusCode {
    lease.end(Ending::Revoked).await;
    StatusCode::NO_CONTENT
}
