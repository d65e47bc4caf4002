//! The models that a user can choose from, and the one that a new agent gets if they don't.

use std::sync::Arc;
use std::time::Duration;

use agent::Agents;
use base::ids::{Name, UserId};
use model::{ListedModel, ModelRef, Models};

use crate::problem::Result;

/// A provider that is down must not hold a page up.
const PATIENCE: Duration = Duration::from_secs(3);

/// Each of the user's providers, with its models, the best first.
pub async fn listings(models: &Models, user: &UserId) -> Result<Vec<(Name, Arc<[ListedModel]>)>> {
    let listings = models.providers(user).await?.into_iter().map(|provider| async move {
        let listed = tokio::time::timeout(PATIENCE, models.list(user, provider.name.as_str())).await;
        (provider.name, listed.ok().and_then(|listed| listed.ok()).unwrap_or_default())
    });
    Ok(futures_util::future::join_all(listings).await)
}

/// The one that the user's newest agent has, or else the best that is on offer.
pub async fn usual_model(models: &Models, agents: &Agents, user: &UserId) -> Result<Option<ModelRef>> {
    let providers = models.providers(user).await?;
    let is_usable = |model: &ModelRef| providers.iter().any(|provider| provider.name.as_str() == model.provider());
    let used =
        agents.list(user, 0, u32::MAX).await?.into_iter().filter_map(|agent| Some((agent.created_at, agent.model?)));
    if let Some((_, newest)) = used.filter(|(_, model)| is_usable(model)).max_by_key(|(at, _)| *at) {
        return Ok(Some(newest));
    }
    let best_of = |(provider, listed): (Name, Arc<[ListedModel]>)| {
        listed.iter().find(|model| model.is_for_chat).map(|best| (best.rank(), format!("{provider}/{}", best.name)))
    };
    Ok(listings(models, user).await?.into_iter().filter_map(best_of).min().and_then(|(_, name)| name.parse().ok()))
}
