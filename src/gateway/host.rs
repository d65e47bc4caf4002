//! Hosts, and patterns that match them. Each spelling of a name or an address is brought to one form when it is parsed.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use base::ids::Invalid;
use serde::{Deserialize, Serialize};

/// The web's ports are asked about and allowed together, because one so often leads to the other.
pub const WEB_PORTS: [u16; 2] = [80, 443];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Host {
    /// In lower-case ASCII, with no dot at the end.
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// Whether, in a machine, it is that machine.
    pub fn is_a_machines_own(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback(),
        }
    }
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // As browsers do, this takes 0x7f.1 and 2130706433 for the addresses that they are.
        match (text.parse::<IpAddr>(), url::Host::parse(text.strip_suffix('.').unwrap_or(text))) {
            (Ok(address), _) => Ok(Self::Address(address.to_canonical())),
            (_, Ok(url::Host::Ipv4(address))) => Ok(Self::Address(address.into())),
            (_, Ok(url::Host::Ipv6(address))) => Ok(Self::Address(address.to_canonical())),
            (_, Ok(url::Host::Domain(name))) if name.len() <= 253 && name.split('.').all(is_label) => {
                Ok(Self::Name(name))
            }
            _ => Err(Invalid(
                "a host is a name such as example.com, or an IP address, with no scheme or path".to_owned(),
            )),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    pub fn of_url(url: &url::Url) -> Option<Self> {
        Some(Self { host: url.host_str()?.parse().ok()?, port: url.port_or_known_default()? })
    }

    /// `None` unless its scheme is http or https.
    pub fn of_web_url(url: &url::Url) -> Option<Self> {
        Self::of_url(url).filter(|_| matches!(url.scheme(), "http" | "https"))
    }

    /// Whether a `Host` header names this.
    pub fn is_named_by(&self, authority: &str) -> bool {
        let (host, port) = split_ports(authority);
        host.parse().is_ok_and(|host: Host| host == self.host) && port.is_none_or(|port| port.parse() == Ok(self.port))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if WEB_PORTS.contains(&self.port) {
            write!(f, "{}", self.host)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// `example.com`, `*.example.com` for the names under it, or `*`. Then perhaps a colon, and ports between commas.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    pub hosts: Hosts,
    /// Any, if it is empty.
    pub ports: Vec<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hosts {
    One(Host),
    Under(String),
    All,
}

impl Pattern {
    pub fn the_web() -> Self {
        Self { hosts: Hosts::All, ports: WEB_PORTS.into() }
    }

    /// For one that is about to be stored, and so to be read again for each connection.
    pub(super) fn check(&self) -> Result<(), Invalid> {
        if self.ports.len() > 100 {
            return Err(Invalid("a host can be given with at most 100 ports. With none, it has them all".to_owned()));
        }
        Ok(())
    }

    /// What is allowed when the user says yes to `destination`.
    pub fn around(destination: &Destination) -> Self {
        let ports = if WEB_PORTS.contains(&destination.port) { WEB_PORTS.into() } else { vec![destination.port] };
        Self { hosts: Hosts::One(destination.host.clone()), ports }
    }

    pub fn matches(&self, Destination { host, port }: &Destination) -> bool {
        self.hosts.include(host) && (self.ports.is_empty() || self.ports.contains(port))
    }

    /// Whether it matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let has_hosts = match &other.hosts {
            Hosts::One(host) => self.hosts.include(host),
            Hosts::Under(domain) => self.hosts.include(&Host::Name(format!("*.{domain}"))),
            Hosts::All => self.hosts == Hosts::All,
        };
        has_hosts
            && (self.ports.is_empty()
                || !other.ports.is_empty() && other.ports.iter().all(|port| self.ports.contains(port)))
    }
}

impl Hosts {
    fn include(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::All, _) => true,
            (Self::One(one), _) => one == host,
            (Self::Under(domain), Host::Name(name)) => {
                name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'))
            }
            (Self::Under(_), Host::Address(_)) => false,
        }
    }
}

impl FromStr for Pattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains('/') {
            return Err(Invalid("give a host alone, such as example.com, with no scheme, path or mask".to_owned()));
        }
        let (hosts, ports) = split_ports(text.trim());
        let hosts = match hosts.strip_prefix("*.").map(str::parse) {
            _ if hosts == "*" => Hosts::All,
            Some(Ok(Host::Name(domain))) => Hosts::Under(domain),
            _ if hosts.contains('*') => {
                return Err(Invalid("a wildcard stands alone, or before a name, as in *.example.com".to_owned()));
            }
            _ => Hosts::One(hosts.parse()?),
        };
        let port = |text: &str| text.trim().parse().ok().filter(|port| *port > 0);
        let ports: Option<std::collections::BTreeSet<u16>> =
            ports.into_iter().flat_map(|all| all.split(',')).map(port).collect();
        let ports = ports.ok_or_else(|| Invalid("a port is a number from 1 to 65535".to_owned()))?;
        Ok(Self { hosts, ports: ports.into_iter().collect() })
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(host) => write!(f, "{host}"),
            Self::Under(domain) => write!(f, "*.{domain}"),
            Self::All => f.write_str("*"),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.hosts)?;
        self.ports
            .iter()
            .enumerate()
            .try_for_each(|(index, port)| write!(f, "{}{port}", if index == 0 { ':' } else { ',' }))
    }
}

/// The colons of an IPv6 address are not the one before its ports.
fn split_ports(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, ports)) if host.ends_with(']') || !host.contains(':') => (host, Some(ports)),
        _ => (text, None),
    }
}

macro_rules! spelled_in_json {
    ($($name:ident),+) => {$(
        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }

        impl utoipa::ToSchema for $name {}

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                String::schema()
            }
        }
    )+};
}

spelled_in_json!(Host, Pattern);

#[cfg(test)]
pub(super) fn to(text: &str) -> Destination {
    let (host, port) = split_ports(text);
    Destination { host: host.parse().unwrap(), port: port.map_or(443, |port| port.parse().unwrap()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_comes_to_one_form() {
        for (text, form) in [
            ("Example.COM.", "example.com"),
            (" bücher.example:443, 80 ", "xn--bcher-kva.example:80,443"),
            ("*.Example.com", "*.example.com"),
            ("0x7f.1", "127.0.0.1"),
            ("2130706433:22", "127.0.0.1:22"),
            ("0177.0.0.1", "127.0.0.1"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("[0:0::1]:80", "[::1]:80"),
        ] {
            assert_eq!(text.parse::<Pattern>().unwrap().to_string(), form);
        }
        for bad in [
            "",
            "a b",
            "a..b",
            "https://a.b",
            "10.0.0.0/8",
            "a*.b",
            "*.1.2.3.4",
            "a:0",
            "a:70000",
            "a:",
            "u@a.b",
            "a\n.b<",
        ] {
            assert!(bad.parse::<Pattern>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_wildcard_matches_whole_labels_under_a_name() {
        let matches = |pattern: &str, destination| pattern.parse::<Pattern>().unwrap().matches(&to(destination));
        assert!(matches("*.example.com", "a.b.example.com") && matches("example.com:22,443", "example.com:22"));
        for other in ["example.com", "badexample.com", "a.example.com.evil.org"] {
            assert!(!matches("*.example.com", other), "{other}");
        }
        assert!(!matches("example.com:22", "example.com:443"));
    }
}
