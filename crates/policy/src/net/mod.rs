//! Which hosts, ports and requests a sandbox may reach.
//!
//! Entries only ever add rights: what any one of them allows is allowed.

mod address;
mod host;
mod path;
mod rule;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use address::is_public;
pub use host::{Endpoint, Host, HostPattern, ParseError};
pub use rule::HostRule;

/// The most entries that one refusal lists, since a model has to read it.
const MAX_ALLOWED_SHOWN: usize = 30;

/// The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkPolicy {
    pub allowed_hosts: Vec<HostRule>,
    pub blocked_ports: Vec<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    NotListed,
    BlockedPort,
    PrivateAddress,
    /// A method or path rule.
    Request,
    RateLimited,
    /// The connection, the TLS handshake and the request name different hosts.
    Mismatch,
    /// Not a host, or not a request that can be judged.
    Malformed,
    /// Refused by a person, or by the gate for a reason of its own.
    Denied,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub kind: RefusalKind,
    /// Usually `host:port`.
    pub target: String,
    pub reason: String,
    pub rule: Option<String>,
    pub allowed: Vec<String>,
    pub retry_after_ms: Option<u64>,
}

impl Refusal {
    pub fn new(kind: RefusalKind, target: impl fmt::Display, reason: impl Into<String>) -> Self {
        Refusal {
            kind,
            target: target.to_string(),
            reason: reason.into(),
            rule: None,
            allowed: Vec::new(),
            retry_after_ms: None,
        }
    }

    fn by<'a>(mut self, rule: &str, allowed: impl IntoIterator<Item = &'a HostRule>) -> Self {
        self.rule = Some(rule.to_owned());
        let shown = allowed.into_iter().take(MAX_ALLOWED_SHOWN);
        self.allowed = shown.map(HostRule::to_string).collect();
        self
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} was refused: {}", self.target, self.reason)
    }
}

impl std::error::Error for Refusal {}

impl NetworkPolicy {
    /// Whether a connection may be made, decided from the name alone.
    pub fn judge(&self, to: &Endpoint) -> Result<(), Refusal> {
        if self.blocked_ports.contains(&to.port) {
            let reason = format!("port {} is in blocked_ports", to.port);
            return Err(Refusal::new(RefusalKind::BlockedPort, to, reason)
                .by("blocked_ports", &self.allowed_hosts));
        }
        if to.host.is_private() {
            return self.judge_private(to, "it is");
        }
        if self.allowed_hosts.iter().any(|rule| rule.host.matches(to)) {
            return Ok(());
        }
        let reason = match self.allowed_hosts.is_empty() {
            true => "allowed_hosts is empty, so there is no network",
            false => "it is not in allowed_hosts",
        };
        Err(Refusal::new(RefusalKind::NotListed, to, reason)
            .by("allowed_hosts", &self.allowed_hosts))
    }

    /// Whether `to` may be reached at an address that its name resolved to.
    pub fn judge_address(&self, to: &Endpoint, address: IpAddr) -> Result<(), Refusal> {
        match is_public(address) {
            true => Ok(()),
            false => self.judge_private(to, "it resolves to"),
        }
    }

    fn judge_private(&self, to: &Endpoint, how: &str) -> Result<(), Refusal> {
        if self.lists_exactly(to) {
            return Ok(());
        }
        let reason = format!(
            "{how} a loopback or private address, which is reachable only when \
             allowed_hosts lists \"{to}\" itself"
        );
        Err(Refusal::new(RefusalKind::PrivateAddress, to, reason)
            .by("allowed_hosts", &self.allowed_hosts))
    }

    /// [`Self::judge`], and then the method and path rules. `path` is as it will be sent.
    pub fn judge_request(&self, to: &Endpoint, method: &str, path: &str) -> Result<(), Refusal> {
        self.judge(to)?;
        self.request_rules(to, to.host.is_private()).judge(method, path)
    }

    /// The method and path rules for a connection that was admitted. At a `private` address
    /// only entries that name the host and port count, since no other entry reaches it.
    pub fn request_rules(&self, to: &Endpoint, private: bool) -> RequestRules {
        let applies = |rule: &&HostRule| match private {
            true => rule.host.is_exactly(to),
            false => rule.host.matches(to),
        };
        let mut rules: Vec<_> = self.allowed_hosts.iter().filter(applies).cloned().collect();
        if rules.iter().any(HostRule::is_unrestricted) {
            rules.clear();
        }
        RequestRules { to: to.clone(), rules }
    }

    /// Whether this host and port are listed by themselves: no wildcard, no bare name.
    pub fn lists_exactly(&self, to: &Endpoint) -> bool {
        self.allowed_hosts.iter().any(|rule| rule.host.is_exactly(to))
    }

    /// The host's own ports that are listed, in order.
    pub fn loopback_ports(&self) -> Vec<u16> {
        let mut ports: Vec<u16> = self.loopback_endpoints().map(|to| to.port).collect();
        ports.retain(|port| !self.blocked_ports.contains(port));
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    /// The listed endpoints on the host's own loopback.
    pub fn loopback_endpoints(&self) -> impl Iterator<Item = Endpoint> {
        let listed = self.allowed_hosts.iter().filter_map(|rule| rule.host.endpoint());
        listed.filter(|to| to.host.is_loopback())
    }
}

/// What may be asked of one endpoint.
#[derive(Clone, Debug)]
pub struct RequestRules {
    to: Endpoint,
    /// Empty when anything may.
    rules: Vec<HostRule>,
}

impl RequestRules {
    /// Whether requests have to be seen at all.
    pub fn restricts(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Whether these surely allow every request that `other` does.
    pub fn cover(&self, other: &RequestRules) -> bool {
        let is_covered = |theirs| self.rules.iter().any(|ours| ours.covers_requests(theirs));
        !self.restricts() || other.restricts() && other.rules.iter().all(is_covered)
    }

    pub fn judge(&self, method: &str, path: &str) -> Result<(), Refusal> {
        let path = path.split_once('?').map_or(path, |(path, _)| path);
        if !self.restricts() || self.rules.iter().any(|rule| rule.allows(method, path)) {
            return Ok(());
        }
        let shown: String = path.chars().take(200).collect();
        let reason = match path::is_plain(path) {
            true => format!("no method or path rule allows {method} {shown}"),
            false => format!("the path {shown} has a . or .. segment, so no path rule allows it"),
        };
        Err(self.refusal(reason))
    }

    /// A refusal under these rules.
    pub fn refusal(&self, reason: impl Into<String>) -> Refusal {
        Refusal::new(RefusalKind::Request, &self.to, reason).by("allowed_hosts", &self.rules)
    }
}
