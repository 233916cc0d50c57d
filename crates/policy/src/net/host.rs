//! Hosts are parsed here and nowhere else, so that what is judged is what is dialled.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::is_public;

/// The longest name that DNS carries.
const MAX_NAME: usize = 253;
/// The longest text tried as a host: room for a name of that length in any script.
const MAX_TEXT: usize = 4 * MAX_NAME;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}: {hint}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
    hint: &'static str,
}

impl ParseError {
    pub(super) fn new(text: &str, expected: &'static str, hint: &'static str) -> Self {
        let text = text.chars().take(MAX_NAME).collect();
        ParseError { text, expected, hint }
    }

    fn host(text: &str, hint: &'static str) -> Self {
        Self::new(text, "a host", hint)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    /// Lower-case ASCII, with no trailing dot.
    Name(String),
    /// Never an IPv4-mapped IPv6 address.
    Ip(IpAddr),
}

impl Host {
    pub fn is_loopback(&self) -> bool {
        match self {
            Host::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Host::Ip(address) => address.is_loopback(),
        }
    }

    /// Whether it is known, with no lookup, not to be on the public internet.
    pub fn is_private(&self) -> bool {
        self.is_loopback() || matches!(self, Host::Ip(address) if !is_public(*address))
    }
}

impl FromStr for Host {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let wrong = || ParseError::host(text, "write a name or address, such as github.com");
        if text.len() > MAX_TEXT || text.contains('%') {
            return Err(wrong());
        }
        match url::Host::parse(text).map_err(|_| wrong())? {
            url::Host::Ipv4(address) => Ok(Host::Ip(address.into())),
            url::Host::Ipv6(address) => Ok(Host::Ip(address.to_canonical())),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
                let label =
                    |label: &str| (1..64).contains(&label.len()) && label.bytes().all(plain);
                match name.len() <= MAX_NAME && name.split('.').all(label) {
                    true => Ok(Host::Name(name.to_owned())),
                    false => Err(wrong()),
                }
            }
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Host::Name(name) => f.write_str(name),
            Host::Ip(IpAddr::V4(address)) => write!(f, "{address}"),
            Host::Ip(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), ParseError> {
    if text.contains(['/', '@']) {
        return Err(ParseError::host(text, "leave out the scheme, the user and the path"));
    }
    let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
        return Ok((text, None));
    };
    if host.contains(':') && !host.starts_with('[') {
        return Err(ParseError::host(text, "put an IPv6 address in brackets, as in [::1]:80"));
    }
    match port.parse() {
        Ok(number @ 1..) if !port.starts_with('+') => Ok((host, Some(number))),
        _ => Err(ParseError::host(text, "a port is a number from 1 to 65535")),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// Parses `host` or `host:port`.
    pub fn with_default_port(text: &str, default: u16) -> Result<Self, ParseError> {
        let (host, port) = split_port(text)?;
        Ok(Endpoint { host: host.parse()?, port: port.unwrap_or(default) })
    }
}

impl FromStr for Endpoint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match split_port(text)? {
            (host, Some(port)) => Ok(Endpoint { host: host.parse()?, port }),
            (_, None) => Err(ParseError::new(text, "a host and port", "add one, such as :443")),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// `github.com`, `*.huggingface.co` or `*`, each with an optional port. With none, any matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Hosts {
    One(Host),
    /// Names that end in this, which starts with a dot.
    Below(String),
    Any,
}

impl HostPattern {
    pub fn matches(&self, to: &Endpoint) -> bool {
        self.port.is_none_or(|port| port == to.port) && self.matches_host(&to.host)
    }

    pub fn matches_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::One(one), _) => one == host,
            (Hosts::Below(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Hosts::Below(_), Host::Ip(_)) => false,
            (Hosts::Any, _) => true,
        }
    }

    /// Whether listing this pattern grants all that listing `other` does. Only itself covers a
    /// host with a port, since that entry also reaches private addresses.
    pub fn covers(&self, other: &HostPattern) -> bool {
        if other.endpoint().is_some() {
            return self == other;
        }
        let hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Any, _) => true,
            (_, Hosts::One(host)) => self.matches_host(host),
            (Hosts::Below(ours), Hosts::Below(theirs)) => theirs.ends_with(ours),
            _ => false,
        };
        hosts && (self.port.is_none() || self.port == other.port)
    }

    /// The host, unless this is a wildcard.
    pub fn host(&self) -> Option<&Host> {
        match &self.hosts {
            Hosts::One(host) => Some(host),
            Hosts::Below(_) | Hosts::Any => None,
        }
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The one endpoint that this names, if it has a port and no wildcard.
    pub fn endpoint(&self) -> Option<Endpoint> {
        Some(Endpoint { host: self.host()?.clone(), port: self.port? })
    }

    pub(super) fn is_exactly(&self, to: &Endpoint) -> bool {
        self.port == Some(to.port) && self.host() == Some(&to.host)
    }
}

impl From<Endpoint> for HostPattern {
    fn from(to: Endpoint) -> Self {
        HostPattern { hosts: Hosts::One(to.host), port: Some(to.port) }
    }
}

impl From<Host> for HostPattern {
    fn from(host: Host) -> Self {
        HostPattern { hosts: Hosts::One(host), port: None }
    }
}

impl FromStr for HostPattern {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (host, port) = split_port(text.trim())?;
        let wildcard = || ParseError::host(text, "a wildcard is written *.example.com");
        let hosts = match host.strip_prefix("*.").map(str::parse) {
            Some(Ok(Host::Name(name))) => Hosts::Below(format!(".{name}")),
            None if host == "*" => Hosts::Any,
            None if !host.contains('*') && !host.starts_with('.') => Hosts::One(host.parse()?),
            _ => return Err(wildcard()),
        };
        Ok(HostPattern { hosts, port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => write!(f, "{host}")?,
            Hosts::Below(suffix) => write!(f, "*{suffix}")?,
            Hosts::Any => f.write_str("*")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = ParseError;

            fn try_from(text: String) -> Result<Self, ParseError> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.to_string()
            }
        }
    )*};
}

stored_as_text!(Endpoint, HostPattern);
