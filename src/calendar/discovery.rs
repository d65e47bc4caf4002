//! Finding a user's calendars and address books from their server's address, as RFC 6764 says.

use base::ids::one_line;
use base::text::as_seen;
use base::xml::Element;
use gateway::ServiceError;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::dav::{Dav, Resource, is_same_service};

/// This is the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = CalendarAccount)]
pub struct Account {
    #[schema(value_type = String)]
    pub server: Url,
    /// Where its contacts are, if that is another server.
    #[schema(value_type = Option<String>)]
    pub contacts_server: Option<Url>,
    pub username: String,
    #[serde(default)]
    pub homes: Homes,
}

/// What the server said of the account when it was last checked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = CalendarHomes)]
pub struct Homes {
    #[schema(value_type = Option<String>)]
    pub calendars: Option<Url>,
    #[schema(value_type = Option<String>)]
    pub contacts: Option<Url>,
    /// The user's own mail addresses, in lower case.
    pub addresses: Vec<String>,
    /// The server mails an event's guests when it changes.
    pub sends_invitations: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Collection {
    pub name: String,
    pub is_writable: bool,
    #[serde(skip)]
    pub(crate) url: Option<Url>,
}

/// Of calendars, and of address books.
const MOST_COLLECTIONS: usize = 500;

const OF_A_PRINCIPAL: &str =
    "<c:calendar-home-set/><a:addressbook-home-set/><c:calendar-user-address-set/><c:schedule-outbox-URL/>";

impl Dav {
    pub async fn discover(&self, account: &Account) -> Result<Homes, ServiceError> {
        let principal = self.principal(&account.server, "caldav").await?;
        let mut homes = Homes {
            calendars: link(&principal, "calendar-home-set"),
            contacts: link(&principal, "addressbook-home-set"),
            addresses: own_addresses(&principal.properties),
            sends_invitations: link(&principal, "schedule-outbox-URL").is_some(),
        };
        if homes.addresses.is_empty() && account.username.contains('@') {
            homes.addresses.push(account.username.to_lowercase());
        }
        if homes.contacts.is_none() {
            // An account may well have calendars alone.
            let principal =
                self.principal(account.contacts_server.as_ref().unwrap_or(&account.server), "carddav").await;
            homes.contacts = principal.ok().and_then(|principal| link(&principal, "addressbook-home-set"));
        }
        if homes.calendars.is_none() && homes.contacts.is_none() {
            return Err(ServiceError::Refused(format!(
                "{} has no calendars or contacts for this user",
                account.server
            )));
        }
        Ok(homes)
    }

    /// Tries the address as it is, then where Nextcloud would be under it, and then the well-known path.
    async fn principal(&self, server: &Url, protocol: &str) -> Result<Resource, ServiceError> {
        let under = format!("{}/remote.php/dav/", server.path().trim_end_matches('/'));
        let others = [under, format!("/.well-known/{protocol}")].into_iter().filter_map(|path| server.join(&path).ok());
        let mut first_failure = None;
        for start in [server.clone()].into_iter().chain(others) {
            let found = match self.find(&start, "0", "<d:current-user-principal/>").await {
                Ok(found) => found,
                Err(error @ ServiceError::Refused(_)) => {
                    first_failure.get_or_insert(error);
                    continue;
                }
                Err(error) => return Err(error),
            };
            if let Some(url) = found.iter().find_map(|resource| link(resource, "current-user-principal"))
                && let Some(principal) = self.find(&url, "0", OF_A_PRINCIPAL).await?.pop()
            {
                return Ok(principal);
            }
        }
        let why = first_failure.map(|error| format!(" ({error})")).unwrap_or_default();
        Err(ServiceError::Refused(format!("no CalDAV server was found at {server}{why}")))
    }

    /// `kind` is `calendar` or `addressbook`. A calendar that holds only tasks is left out.
    pub(crate) async fn collections(&self, home: &Url, kind: &'static str) -> Result<Vec<Collection>, ServiceError> {
        let wanted =
            "<d:resourcetype/><d:displayname/><d:current-user-privilege-set/><c:supported-calendar-component-set/>";
        let mut all: Vec<Collection> = Vec::new();
        let mut found = self.find(home, "1", wanted).await?;
        found.sort_by(|one, other| one.url.cmp(&other.url));
        for Resource { url, properties } in found {
            let is_of_kind = properties.child("resourcetype").is_some_and(|kinds| kinds.child(kind).is_some());
            let parts = properties.child("supported-calendar-component-set").filter(|parts| !parts.children.is_empty());
            let has_events =
                parts.is_none_or(|parts| parts.all("comp").any(|part| part.attribute("name") == Some("VEVENT")));
            if !is_of_kind || kind == "calendar" && !has_events {
                continue;
            }
            if all.len() == MOST_COLLECTIONS {
                return Err(ServiceError::Refused(format!(
                    "an account can have {MOST_COLLECTIONS} calendars, and as many address books"
                )));
            }
            let last_segment = url.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            let given = Some(properties.text_of("displayname")).filter(|name| !name.is_empty()).unwrap_or(last_segment);
            let mut name = one_line(&as_seen(given), 80);
            // "Always" names a calendar, so no two may have one name.
            while all.iter().any(|other| other.name.eq_ignore_ascii_case(&name)) {
                name += " (other)";
            }
            all.push(Collection { name, is_writable: is_writable(&properties), url: Some(url) });
        }
        Ok(all)
    }
}

fn link(Resource { url, properties }: &Resource, property: &'static str) -> Option<Url> {
    let href = Some(properties.child(property)?.text_of("href")).filter(|href| !href.is_empty())?;
    url.join(href).ok().filter(|target| is_same_service(url, target))
}

fn own_addresses(properties: &Element) -> Vec<String> {
    let hrefs = properties.all("calendar-user-address-set").flat_map(|set| set.all("href"));
    hrefs.filter_map(|href| href.text.trim().to_lowercase().strip_prefix("mailto:").map(str::to_owned)).collect()
}

fn is_writable(properties: &Element) -> bool {
    let Some(privileges) = properties.child("current-user-privilege-set") else { return true };
    let mut names =
        privileges.children.iter().flat_map(|privilege| &privilege.children).map(|named| named.name.as_str());
    names.any(|name| ["all", "write", "write-content", "bind"].contains(&name))
}
