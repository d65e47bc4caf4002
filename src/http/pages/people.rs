//! Users, for an admin: inviting a member, what each may use, and disabling and deleting one.

use admin::Console;
use agent::Agents;
use app::Roster;
use askama::Template;
use auth::{Auth, Invitation, Standing, User};
use axum::extract::{Path, State};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use base::ids::{Name, UserId};
use model::{Models, Provider};
use store::Time;

use super::devices::LinkPage;
use super::model_choice::ModelChoice;
use super::{Fields, filled, page, rejected, words};
use crate::Services;
use crate::api::users::SignInLink;
use crate::entrance::Entrance;
use crate::guard::Admin;
use crate::problem::{Problem, Result};
use crate::usual_model::usual_model;

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/people", get(list))
        .route("/people/{user}", post(save))
        .route("/people/{user}/uninvite", post(uninvite))
        .route("/people/{user}/standing", post(set_standing))
        .route("/people/{user}/delete", post(delete))
        .route("/invite", get(form).post(invite))
}

struct Person {
    user: User,
    /// If they have yet to come in, whether their link still works.
    invitation: Option<bool>,
    granted: Vec<String>,
}

#[derive(Template)]
#[template(path = "people.html")]
struct People {
    me: UserId,
    people: Vec<Person>,
    providers: Vec<Provider>,
}

async fn list(State(auth): State<Auth>, State(models): State<Models>, Admin(admin): Admin) -> Result<Response> {
    let (mut people, invited) = (Vec::new(), auth.invited().await?);
    for user in auth.users(0, 500).await? {
        let granted = models.providers(&user.id).await?.iter().map(|provider| provider.name.to_string()).collect();
        people.push(Person { invitation: invited.get(&user.id).map(|end| *end > Time::now()), granted, user });
    }
    page(&People { people, providers: models.providers(&admin.id).await?, me: admin.id })
}

/// A person's card: their providers, their role and their limit on agents.
async fn save(
    State(auth): State<Auth>,
    State(console): State<Console>,
    State(models): State<Models>,
    Admin(admin): Admin,
    Path(name): Path<String>,
    Form(fields): Form<Fields>,
) -> Result<Redirect> {
    let standing = standing(&fields)?;
    let person = auth.named(&name).await?;
    // An admin's card has no providers to tick.
    if !person.is_admin() {
        for Provider { name, .. } in models.providers(&admin.id).await? {
            if fields.all("provider").any(|ticked| ticked == name.as_str()) {
                models.grant(&admin.id, name.as_str(), &person.id).await?;
            } else {
                models.withhold(&admin.id, name.as_str(), &person.id).await?;
            }
        }
    }
    Ok(onward(&admin, &console.set_standing(&admin, &name, standing).await?))
}

async fn set_standing(
    State(console): State<Console>,
    Admin(admin): Admin,
    Path(name): Path<String>,
    Form(fields): Form<Fields>,
) -> Result<Redirect> {
    Ok(onward(&admin, &console.set_standing(&admin, &name, standing(&fields)?).await?))
}

fn standing(fields: &Fields) -> Result<Standing> {
    let most_agents = fields
        .all("most_agents")
        .next()
        .map(|_| fields.number("most_agents").map(Option::unwrap_or_default))
        .transpose()?;
    Ok(Standing { role: Fields::choice(fields.first("role"))?, disabled: fields.number("disabled")?, most_agents })
}

/// An admin who has demoted themselves can no longer open the list.
fn onward(admin: &User, changed: &User) -> Redirect {
    Redirect::to(if changed.id == admin.id && !changed.is_admin() { "/" } else { "/people" })
}

async fn delete(State(console): State<Console>, Admin(admin): Admin, Path(name): Path<String>) -> Result<Redirect> {
    console.delete_user(&admin, &name).await?;
    Ok(Redirect::to("/people"))
}

#[derive(Template)]
#[template(path = "invite.html")]
struct Invite {
    name: String,
    choice: ModelChoice,
    /// Those whose link still works, and would be replaced by a new one.
    invited: Vec<Name>,
    error: Option<String>,
}

async fn invited(auth: &Auth) -> Result<Vec<Name>> {
    let ends = auth.invited().await?;
    let mut users = auth.users(0, 500).await?;
    users.retain(|user| ends.get(&user.id).is_some_and(|end| *end > Time::now()));
    Ok(users.into_iter().map(|user| user.name).collect())
}

async fn form(
    State(auth): State<Auth>,
    State(agents): State<Agents>,
    State(models): State<Models>,
    Admin(admin): Admin,
) -> Result<Response> {
    let usual = usual_model(&models, &agents, &admin.id).await?.map(|model| model.to_string()).unwrap_or_default();
    let choice = ModelChoice::new(&models, &admin, &usual, "").await?;
    page(&Invite { name: String::new(), choice, invited: invited(&auth).await?, error: None })
}

async fn invite(
    State(auth): State<Auth>,
    State(roster): State<Roster>,
    State(agents): State<Agents>,
    State(models): State<Models>,
    State(entrance): State<Entrance>,
    Admin(admin): Admin,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    let invite = async {
        let model = filled(fields.first("other_model"))
            .or(filled(fields.first("model")))
            .map(|model| model.parse())
            .transpose()?;
        let invitation = Invitation { name: fields.first("name").parse()?, model, providers: Vec::new() };
        let invitee = Some(invitation.name.clone());
        Ok(LinkPage {
            link: SignInLink::new(&entrance, auth.invite(&admin, invitation, &models, &agents, &roster).await?),
            invitee,
        })
    };
    match invite.await {
        Ok(link) => page(&link),
        Err(Problem { status, detail }) => {
            let choice = ModelChoice::new(&models, &admin, fields.first("model"), fields.first("other_model")).await?;
            let invited = invited(&auth).await?;
            rejected(status, &Invite { name: fields.first("name").to_owned(), choice, invited, error: Some(detail) })
        }
    }
}

async fn uninvite(State(auth): State<Auth>, Admin(admin): Admin, Path(name): Path<String>) -> Result<Redirect> {
    auth.cancel_invitation(&admin, &name).await?;
    Ok(Redirect::to("/people"))
}
