//! Warnings about settings that are valid, yet reach nothing.

use std::collections::BTreeSet;

use outboard_policy::net::{Host, HostPattern};

use crate::Config;

/// Where a secret goes if its host has no port.
const HTTPS_PORT: u16 = 443;

/// A private address needs its port, and without one the entry allows nothing.
pub fn hosts(config: &Config) -> BTreeSet<String> {
    let listed =
        config.all_rights().flat_map(|it| &it.network.allowed_hosts).map(|rule| &rule.host);
    listed
        .filter(|it| it.port().is_none() && it.host().is_some_and(Host::is_private))
        .map(|it| {
            format!("The host {it} is private, so it is allowed only with a port: {it}:8080.")
        })
        .collect()
}

/// A secret does not open its hosts, which is easy to assume.
pub fn secrets(config: &Config) -> Vec<String> {
    let overlap = |a: &HostPattern, b: &HostPattern| match b.endpoint() {
        Some(to) if to.host.is_private() => a == b,
        Some(to) => a.matches(&to),
        None => a.covers(b) || b.covers(a) || a.endpoint().is_some_and(|to| b.matches(&to)),
    };
    let mut warnings = Vec::new();
    for (name, secret) in &config.secrets {
        let holders = config.all_rights().filter(|sandbox| sandbox.secrets.contains(name));
        let allowed = holders.flat_map(|sandbox| &sandbox.network.allowed_hosts);
        // Outboard itself makes the requests to a server's address.
        if config.servers.values().any(|server| server.sends(name)) {
            continue;
        }
        for host in &secret.hosts {
            let mut near = allowed.clone().map(|rule| &rule.host).filter(|it| overlap(it, host));
            let has_port = |it: &HostPattern| {
                it.port().is_none_or(|port| port == host.port().unwrap_or(HTTPS_PORT))
            };
            match near.clone().next() {
                None => warnings.push(format!(
                    "The secret {name} is for {host}, which is not allowed. Add it to \
                     network.allowed_hosts."
                )),
                Some(other) if !near.any(has_port) => warnings.push(format!(
                    "The secret {name} is for {host}, which means port {HTTPS_PORT}, so {other} \
                     is not sent it. Name that port in its hosts."
                )),
                Some(_) => {}
            }
        }
    }
    warnings
}
