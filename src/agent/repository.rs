//! An agent that starts from a git repository, and what has changed in its working tree. Git runs in the machine.

use std::time::Duration;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::scripts::Script;
use super::work_tree::{self, WorkTree};
use super::{Agent, Agents, Error};
use crate::gateway::{Binding, Destination, Effect, Pattern, Rule};
use crate::ids::{Digest, Invalid, random_text, text_type};
use crate::machine::{self, Guest};

/// The secret that a repository's token becomes.
const TOKEN: &str = "GIT_TOKEN";

/// An `http` or `https` address with no credentials in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
pub struct RepositoryUrl(String);

text_type!(RepositoryUrl);

impl std::str::FromStr for RepositoryUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let url = url::Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Err(Invalid(match url.filter(|url| Destination::of_url(url).is_some() && url.as_str().len() <= 1000) {
            Some(url) if url.username().is_empty() && url.password().is_none() && url.query().is_none() => {
                return Ok(Self(url[..url::Position::AfterPath].to_owned()));
            }
            Some(_) => "the machine would see what is in that address. Leave out its name, password and query, and give the token by itself",
            None => "a repository is given by its HTTPS address, such as https://github.com/owner/name. SSH would need a key in the machine",
        }.to_owned()))
    }
}

impl RepositoryUrl {
    fn command(&self) -> String {
        format!("test -e .git || git clone '{}' .", self.0.replace('\'', r"'\''"))
    }
}

#[derive(Debug)]
pub struct Repository {
    pub url: RepositoryUrl,
    pub token: Option<SecretString>,
}

impl Agents {
    /// Lets a new agent reach the repository, and clones that in a conversation, where a failure can be seen and mended.
    pub(super) async fn start_from(&self, agent: &Agent, Repository { url, token }: Repository) -> Result<(), Error> {
        let destination = url::Url::parse(url.as_str()).ok().and_then(|url| Destination::of_url(&url));
        let hosts = Pattern::around(&destination.ok_or(Error::Invalid("the repository has no host"))?);
        // An address on the LAN is for an admin to allow, as the clone will say.
        let _ = self.0.gateway.add_rule(&agent.machine, Rule::new(Effect::Allow, hosts.clone())).await;
        if let Some(token) = token {
            let binding = Binding { hosts: vec![hosts], header: None, query: None, ask_on_write: false };
            self.0.gateway.set_secret(&agent.owner, &agent.machine, TOKEN.parse()?, &token, binding).await?;
        }
        let name = url.as_str().trim_end_matches('/').trim_end_matches(".git").rsplit('/').next().unwrap_or_default();
        self.begin_titled(agent, format!("!{}", url.command()).as_str().into(), &format!("Clone {name}"))
            .await
            .map(drop)
    }

    /// A disposable machine gets its repository again, once for each boot.
    pub(super) async fn clone_if_wiped(&self, agent: &Agent, guest: &Guest) -> Result<(), machine::Error> {
        let Some(url) = &agent.tuning.repository else { return Ok(()) };
        if self.0.machines.status(&agent.machine).await?.settings.disposable {
            let argv = &["bash", "-c", &url.command()];
            let script =
                Script { job: "clone", argv, time_limit: Duration::from_secs(600), most_output: work_tree::LONGEST };
            self.run_script(agent, guest, script).await?;
        }
        Ok(())
    }

    /// It wakes the machine.
    pub async fn work_tree(&self, agent: &Agent) -> Result<WorkTree, Error> {
        let guest = self.0.machines.wake(&agent.machine).await?;
        let job = format!("changes-{}", Digest::of(random_text::<16>()).short());
        let argv = &["bash", "-c", work_tree::SCRIPT];
        let script = Script { job: &job, argv, time_limit: Duration::from_secs(60), most_output: work_tree::LONGEST };
        let result = self.run_script(agent, &guest, script).await?;
        match result.failure {
            None => Ok(work_tree::parse(&result.output)),
            Some(complaint) => Err(Invalid(format!("git could not say what has changed: {complaint}")).into()),
        }
    }
}
