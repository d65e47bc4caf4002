//! Typing a part of a login into a page, unseen.

use std::time::Duration;

use base::ids::Name;
use base::sys::lock;
use serde_json::json;

use super::Actor;
use super::hands::faultless;
use super::reading::{Element, GLANCE, MOMENT, element};
use crate::cdp::text;
use crate::outline::Kind;
use crate::page::{Handle, Page};
use crate::{Credentials, Error, Field, Login, Result, failed};

impl Actor<'_> {
    pub(super) async fn fill(&mut self, name: &Name, field: Field, target: Option<String>) -> Result<String> {
        let page = self.page().await?;
        let known = self.lease.0.browsers.credentials(self.agent, name).await?;
        if known.as_ref().is_some_and(|(login, _)| !login.fields.contains(&field)) {
            return failed(format!(
                "the login {name} has no {}. `tools browser ask` has the user type it",
                field.word()
            ));
        }
        let input = match target {
            Some(target) => self.find(&page, &target, &[Kind::Field]).await?,
            None => self.likeliest_input(&page, field).await?,
        };
        // Asked before the value goes anywhere near the frame's process. `fill` in the script checks again.
        let origin = text(&page.run(&input.handle, "frameOrigin", &[]).await?).to_owned();
        let Some((login, credentials)) = known else {
            let origin = origin.parse().ok().filter(|_| origin.starts_with("http"));
            return Err(origin.map_or(Error::NoSuchLogin(name.to_string()), |origin| Error::LoginWanted {
                name: name.clone(),
                origin,
            }));
        };
        if !login.origins.iter().any(|own| own.as_str() == origin) {
            let own = login.origin_list();
            return failed(format!(
                "nothing was typed: that field is on {origin}, and the login {name} is only for {own}. The page may be an imitation"
            ));
        }

        let value = value_of(&credentials, field).await?;
        self.remember(field, &value);
        if field == Field::Totp && page.pick(&input.handle, "box", &[0.into()]).await?.is_some() {
            for (place, digit) in value.chars().enumerate() {
                let Some(handle) = page.pick(&input.handle, "box", &[place.into()]).await? else {
                    return failed(format!("the code has {} digits, and the page has fewer boxes", value.len()));
                };
                self.put(&page, &handle, &input.name, &login, field, &digit.to_string()).await?;
            }
        } else {
            self.put(&page, &input.handle, &input.name, &login, field, &value).await?;
        }
        Ok(format!("Filled [{}] with the {} of {name}.", input.name, field.word()))
    }

    async fn put(
        &self,
        page: &Page<'_>,
        input: &Handle,
        name: &str,
        login: &Login,
        field: Field,
        value: &str,
    ) -> Result<()> {
        let node = page.node_of(input).await?;
        let is_new = lock(&self.lease.0.secrets).fields.insert(node.clone());
        let arguments = [json!(login.origins), value.into(), (field == Field::Password).into()];
        match page.run(input, "fill", &arguments).await.map(|answer| faultless(answer, name)) {
            // The page may have cut it short, or set it out in groups.
            Ok(Ok(answer)) => self.remember(field, text(&answer["value"])),
            Ok(Err(fault)) => {
                if is_new {
                    lock(&self.lease.0.secrets).fields.remove(&node);
                }
                return Err(fault);
            }
            // It has sent its form at the last digit.
            Err(Error::Dialog | Error::Declined(_)) if field == Field::Totp => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn remember(&self, field: Field, value: &str) {
        let mut secrets = lock(&self.lease.0.secrets);
        if field == Field::Password { secrets.add_typed_password(value) } else { secrets.add(value) }
    }

    async fn likeliest_input(&mut self, page: &Page<'_>, field: Field) -> Result<Element> {
        const MOST_TRIED: usize = 40;
        let deadline = tokio::time::Instant::now() + MOMENT;
        while tokio::time::Instant::now() < deadline {
            let (mut best, marks) = ((0, None), self.outline(page, false).await?.0.marks);
            for mark in marks.into_iter().filter(|mark| mark.kind == Kind::Field).take(MOST_TRIED) {
                let input = element(page, &mark.node, mark.shown).await?;
                let score = page.run(&input.handle, "suits", &[field.word().into()]).await?.as_u64().unwrap_or(0);
                if score > best.0 {
                    best = (score, Some(input));
                }
            }
            match best.1 {
                Some(input) => return Ok(input),
                None => tokio::time::sleep(GLANCE).await,
            }
        }
        failed(format!("no input on the page looks like one for a {}. Add its reference to the command", field.word()))
    }
}

/// A code that is about to run out is not worth typing, so the next is waited for.
async fn value_of(credentials: &Credentials, field: Field) -> Result<String> {
    const TOO_LATE: u64 = 3;
    if field != Field::Totp {
        return Ok(credentials.get(field));
    }
    let totp = credentials.totp()?;
    if totp.ttl() <= TOO_LATE {
        tokio::time::sleep(Duration::from_secs(totp.ttl())).await;
    }
    Ok(totp.generate_current().to_string())
}
