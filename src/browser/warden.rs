//! Which pages a lease may have open in a tab.

use std::collections::HashSet;
use std::sync::Mutex;

use base::ids::MachineId;
use base::sys::lock;
use gateway::{Destination, Initiative, Loan, Pattern, Refused};
use tokio::sync::watch;
use url::Url;

use super::lease::{Driver, State};
use super::{Browsers, Credentials, profiles};

pub struct Warden {
    pub loan: Loan,
    browsers: Browsers,
    profile: MachineId,
    agent: Option<MachineId>,
    /// The last request that was given a login. If it asks again, that was wrong.
    authenticated: Mutex<String>,
    lease: watch::Receiver<State>,
    /// The places that the agent has been let onto.
    admitted: Mutex<HashSet<String>>,
}

impl Warden {
    pub fn new(
        loan: Loan,
        browsers: Browsers,
        profile: MachineId,
        agent: Option<MachineId>,
        lease: watch::Receiver<State>,
    ) -> Self {
        Self { loan, browsers, profile, agent, authenticated: Mutex::default(), lease, admitted: Mutex::default() }
    }

    /// An address as someone types it, whose scheme may be left out.
    pub async fn admit_typed(&self, address: &str) -> Result<Url, Refused> {
        let address = address.trim();
        let has_scheme = address.split_once(':').is_some_and(|(scheme, rest)| {
            scheme.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
                && !rest.starts_with(|c: char| c.is_ascii_digit())
        });
        self.admit(&if has_scheme { address.to_owned() } else { format!("https://{address}") }).await
    }

    /// Waits for the user, if they have to be asked.
    pub async fn admit(&self, address: &str) -> Result<Url, Refused> {
        let url = Url::parse(address).map_err(|error| Refused(format!("That is not a web address: {error}.")))?;
        let destination = Destination::of_web_url(&url)
            .ok_or_else(|| Refused("The browser opens only http and https addresses.".to_owned()))?;
        let host = destination.host.clone();
        if host.is_a_machines_own() {
            return Err(Refused(format!("The browser has a machine of its own, so {host} is not yours there.")));
        }
        if self.lease.borrow().driver == Driver::User {
            return self.loan.vet(destination, Initiative::Page).await.map(|()| url);
        }
        let profile = self.profile.clone();
        let sites = self
            .browsers
            .0
            .store
            .read(move |db| profiles::only_sites(db, &profile))
            .await
            .map_err(|error| Refused(error.to_string()))?;
        if !sites.is_empty() && !sites.iter().any(|site| site.covers(&host.to_string())) {
            let sites: Vec<_> = sites.iter().map(|site| site.as_str()).collect();
            return Err(Refused(format!(
                "{host} was refused: the user has limited this profile to {}.",
                sites.join(", ")
            )));
        }
        let place = Pattern::around(&destination).to_string();
        self.loan.vet(destination, Initiative::Agent).await?;
        lock(&self.admitted).insert(place);
        Ok(url)
    }

    /// For HTTP authentication, which has no form to fill: the agent's login for just that origin.
    pub async fn login_for(&self, origin: &str, request: &str) -> Result<Credentials, Refused> {
        if std::mem::replace(&mut *lock(&self.authenticated), request.to_owned()) == request {
            return Err(Refused(format!("{origin} did not accept the login.")));
        }
        let find = async {
            let agent = self.agent.as_ref()?;
            let login = self
                .browsers
                .logins(agent)
                .await
                .ok()?
                .into_iter()
                .find(|login| login.origins.iter().any(|own| own.as_str() == origin))?;
            Some(self.browsers.credentials(agent, &login.name).await.ok()??.1)
        };
        find.await.ok_or_else(|| Refused(format!("{origin} asks for HTTP authentication. That takes a login for it, which the user can add on the agent's Browser page.")))
    }

    /// Whether the agent may be told so much as the address and the title.
    pub fn has_admitted(&self, address: &str) -> bool {
        let url = Url::parse(address.strip_prefix("blob:").unwrap_or(address)).ok();
        let destination = url.as_ref().and_then(Destination::of_url);
        destination.is_none_or(|destination| lock(&self.admitted).contains(&Pattern::around(&destination).to_string()))
    }

    /// For a page or a file that is there already, which the user may have opened, or a rule denied since.
    pub async fn admit_present(&self, address: &str) -> Result<(), Refused> {
        let address = address.strip_prefix("blob:").unwrap_or(address);
        if address.starts_with("http") { self.admit(address).await.map(drop) } else { Ok(()) }
    }
}
