//! The field in which a model is chosen.

use askama::Template;
use auth::User;
use base::ids::Name;
use model::Models;

use crate::problem::Result;
use crate::usual_model::listings;

#[derive(Template)]
#[template(path = "model_choice.html")]
pub(super) struct ModelChoice {
    chosen: String,
    typed: String,
    /// Each provider, with its chat models as `PROVIDER/MODEL`.
    providers: Vec<(Name, Vec<String>)>,
    can_add_provider: bool,
}

impl ModelChoice {
    pub async fn new(models: &Models, user: &User, chosen: &str, typed: &str) -> Result<Self> {
        let mut providers = Vec::new();
        for (provider, listed) in listings(models, &user.id).await? {
            let for_chat = listed.iter().filter(|model| model.is_for_chat);
            let names = for_chat.map(|model| format!("{provider}/{}", model.name)).collect();
            providers.push((provider, names));
        }
        Ok(Self { chosen: chosen.to_owned(), typed: typed.to_owned(), providers, can_add_provider: user.is_admin() })
    }

    fn is_unlisted(&self) -> bool {
        !self.chosen.is_empty() && !self.providers.iter().any(|(_, models)| models.contains(&self.chosen))
    }
}

/// Every model that the user's providers list, as `PROVIDER/MODEL`.
pub(super) async fn names(models: &Models, user: &User) -> Result<Vec<String>> {
    Ok(ModelChoice::new(models, user, "", "").await?.providers.into_iter().flat_map(|(_, names)| names).collect())
}
