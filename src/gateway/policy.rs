//! What a machine may reach. Pure. Whether an address is one that anybody may reach is `guard.rs`'s question.

use std::net::SocketAddr;
use std::time::Duration;

use base::ids::{Digest, RuleId};
use serde::{Deserialize, Serialize};
use store::Time;

use super::host::{Destination, Pattern};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = EgressMode)]
pub enum Mode {
    /// Ask about each host that no rule names.
    #[default]
    Ask,
    /// Allow the public internet.
    Open,
    /// Allow only what a rule does.
    Listed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Allow,
    Deny,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Rule {
    pub id: RuleId,
    pub effect: Effect,
    pub host: Pattern,
    /// The address of a service on the LAN, which is dialled in place of the host's own.
    #[schema(value_type = Option<String>)]
    pub to: Option<SocketAddr>,
    /// A certificate to trust for it, in PEM.
    pub ca: Option<String>,
    /// If set, the rule is about requests that write with this secret, and not about connecting.
    pub secret: Option<String>,
    /// And only about this method and path. A deny is also about this query, and a `once` about this query and body.
    pub request: Option<String>,
    /// It is good for what is waiting now, or else for the next use.
    pub once: bool,
    /// It ends with the turn in this conversation.
    pub scope: Option<String>,
    /// What begins after this is no longer covered.
    pub expires_at: Option<Time>,
    pub created_at: Time,
}

impl Rule {
    pub fn new(effect: Effect, host: Pattern) -> Self {
        let (to, ca, secret, request, once, scope, expires_at) = Default::default();
        Self {
            id: RuleId::random(),
            effect,
            host,
            to,
            ca,
            secret,
            request,
            once,
            scope,
            expires_at,
            created_at: Time::now(),
        }
    }

    pub fn lasting(self, duration: Duration) -> Self {
        Self { expires_at: Some(self.created_at.after(duration)), ..self }
    }

    /// Whether it is what an answer of "no" has left. Only those denies expire.
    pub fn is_a_no(&self) -> bool {
        self.effect == Effect::Deny && self.expires_at.is_some()
    }

    /// Whether it has an address or a certificate of its own, which only an admin can give.
    pub(super) fn names_a_lan_service(&self) -> bool {
        self.to.is_some() || self.ca.is_some()
    }

    pub fn holds_at(&self, time: Time) -> bool {
        self.expires_at.is_none_or(|end| time <= end)
    }

    /// All that limits or directs it, beyond its host. Empty for a plain rule.
    pub fn terms(&self) -> String {
        let minutes = |end: Time| end.0.duration_since(Time::now().0).as_mins() + 1;
        let terms = [
            self.to.map(|to| format!("at {to}")),
            self.ca.as_ref().map(|_| "with its own certificate".to_owned()),
            self.secret
                .as_ref()
                .map(|secret| format!("{} with {secret}", self.request.as_deref().unwrap_or("writing"))),
            match self {
                Self { once: true, .. } => Some("once".to_owned()),
                Self { scope: Some(_), .. } => Some("until the turn ends".to_owned()),
                _ => self.expires_at.map(|end| format!("for {} min", minutes(end))),
            },
        ];
        terms.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    pub fn is_lasting(&self) -> bool {
        self.expires_at.is_none() && self.scope.is_none() && !self.once
    }

    /// As the network log names it.
    pub fn words(&self) -> String {
        let effect = if self.effect == Effect::Allow { "allow" } else { "deny" };
        let span = match self {
            Self { once: true, .. } => ", once",
            Self { scope: Some(_), .. } => ", for a turn",
            Self { expires_at: Some(_), .. } => ", for a while",
            _ => "",
        };
        format!("{effect} {}{span}", self.host)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = EgressPolicy)]
pub struct Policy {
    pub mode: Mode,
    pub rules: Vec<Rule>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    /// By this rule, or else by the mode.
    Allow(Option<&'a Rule>),
    Deny(Option<&'a Rule>),
    Ask,
}

impl Policy {
    /// About a connection that began at `began`. A rule that has expired since then still covers it.
    pub fn on_connecting(&self, destination: &Destination, began: Time) -> Verdict<'_> {
        match (self.by_rule(destination, began, |rule| rule.secret.is_none()), self.mode) {
            (Some(verdict), _) => verdict,
            (None, Mode::Ask) => Verdict::Ask,
            (None, Mode::Open) => Verdict::Allow(None),
            (None, Mode::Listed) => Verdict::Deny(None),
        }
    }

    pub fn on_writing(
        &self,
        destination: &Destination,
        secret: &str,
        request: &str,
        body: &str,
        began: Time,
    ) -> Verdict<'_> {
        let exact = with_body(request, body);
        let is_about_it = |rule: &Rule| {
            let request = match rule.effect {
                Effect::Allow if rule.once => &exact,
                Effect::Allow => without_query(request),
                Effect::Deny => request,
            };
            rule.secret.as_deref() == Some(secret) && rule.request.as_deref() == Some(request)
        };
        self.by_rule(destination, began, is_about_it).unwrap_or(Verdict::Ask)
    }

    /// A deny wins. After that a LAN service comes first, and a rule that would be used up last.
    fn by_rule(
        &self,
        destination: &Destination,
        began: Time,
        is_relevant: impl Fn(&Rule) -> bool,
    ) -> Option<Verdict<'_>> {
        let matching = self
            .rules
            .iter()
            .filter(|rule| is_relevant(rule) && rule.holds_at(began) && rule.host.matches(destination));
        let rule = matching
            .min_by_key(|rule| (rule.effect == Effect::Allow, rule.to.is_none(), rule.ca.is_none(), rule.once))?;
        Some(if rule.effect == Effect::Allow { Verdict::Allow(Some(rule)) } else { Verdict::Deny(Some(rule)) })
    }
}

/// The method and path of a request such as `POST /orders?id=7`.
pub fn without_query(request: &str) -> &str {
    request.split_once('?').map_or(request, |(start, _)| start)
}

/// What tells a request from one that has the same first line and another body.
pub fn with_body(request: &str, body: &str) -> String {
    if body.is_empty() { request.to_owned() } else { format!("{request} (body {})", Digest::of(body).short()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::to;

    fn rule(effect: Effect, host: &str) -> Rule {
        Rule::new(effect, host.parse().unwrap())
    }

    #[test]
    fn a_deny_wins_in_every_mode_and_the_mode_decides_the_rest() {
        let rules = vec![rule(Effect::Allow, "a.example.com"), rule(Effect::Deny, "*.example.com:22")];
        for (mode, rest) in
            [(Mode::Ask, Verdict::Ask), (Mode::Open, Verdict::Allow(None)), (Mode::Listed, Verdict::Deny(None))]
        {
            let policy = Policy { mode, rules: rules.clone() };
            let verdict = |destination| policy.on_connecting(&to(destination), Time::now());
            assert_eq!(verdict("a.example.com:22"), Verdict::Deny(Some(&rules[1])));
            assert_eq!(verdict("a.example.com:443"), Verdict::Allow(Some(&rules[0])));
            assert_eq!(verdict("b.example.com:443"), rest);
        }
    }

    #[test]
    fn a_rule_covers_what_began_before_it_expired() {
        let hour = rule(Effect::Allow, "example.com").lasting(Duration::from_secs(3600));
        let policy = Policy { mode: Mode::Ask, rules: vec![hour.clone()] };
        let after =
            |seconds| policy.on_connecting(&to("example.com"), hour.created_at.after(Duration::from_secs(seconds)));
        assert_eq!((after(3600), after(3601)), (Verdict::Allow(Some(&hour)), Verdict::Ask));
    }

    #[test]
    fn a_rule_for_writing_covers_one_secret_and_request_and_does_not_allow_connecting() {
        let leave =
            Rule { secret: Some("A".into()), request: Some("POST /a".into()), ..rule(Effect::Allow, "example.com") };
        let (policy, there) = (Policy { mode: Mode::Ask, rules: vec![leave.clone()] }, to("example.com"));
        let writing = |secret, request| policy.on_writing(&there, secret, request, "", Time::now());
        assert_eq!(writing("A", "POST /a?page=2"), Verdict::Allow(Some(&leave)));
        assert_eq!(writing("A", "POST /a/b"), Verdict::Ask);
        assert_eq!([writing("B", "POST /a"), writing("A", "DELETE /a")], [Verdict::Ask, Verdict::Ask]);
        assert_eq!(policy.on_connecting(&there, Time::now()), Verdict::Ask);
    }
}
