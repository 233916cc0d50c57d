//! The right to dial one endpoint.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use outboard_policy::net::{Endpoint, Host, Refusal, RefusalKind, RequestRules, is_public};

use crate::admit::{Access, Ticket};
use crate::error::Failure;
use crate::limits::{HANDSHAKE_TIMEOUT, LOOKUP_TIMEOUT, UPSTREAM_LOOKUP_TIMEOUT};
use crate::network::{self, within};
use crate::proxy::Proxy;
use crate::stream::Stream;
use crate::upstream::Upstream;

pub struct Route {
    pub proxy: Proxy,
    pub access: Access,
    pub to: Endpoint,
    pub rules: RequestRules,
    /// Looked up once and checked. Every direct dial goes to one of these.
    addresses: Vec<IpAddr>,
    _ticket: Ticket,
}

impl Route {
    /// The order matters: a lookup already sends the name out, so it comes after the verdict.
    pub async fn open(proxy: &Proxy, access: &Access, to: Endpoint) -> Result<Arc<Self>, Failure> {
        let ticket = access.admit.admit(&to, access.policy.judge(&to)).await?;
        let lookup = |limit| network::resolve(&*proxy.0.network, &to.host, limit);
        let addresses = match proxy.upstream_for(&to) {
            // Often only the upstream proxy can resolve outside names.
            Some(_) => lookup(UPSTREAM_LOOKUP_TIMEOUT).await.unwrap_or_default(),
            None => lookup(LOOKUP_TIMEOUT)
                .await
                .map_err(|error| Failure::because(format!("cannot resolve {}", to.host), &error))?,
        };
        for &address in &addresses {
            access.policy.judge_address(&to, address).map_err(|refusal| access.refuse(refusal))?;
        }
        let private = addresses.iter().any(|&address| !is_public(address));
        Ok(Arc::new(Route {
            proxy: proxy.clone(),
            access: access.clone(),
            rules: access.policy.request_rules(&to, private),
            to,
            addresses,
            _ticket: ticket,
        }))
    }

    pub fn has_secret(&self) -> bool {
        self.proxy.secrets().any_for(&self.to)
    }

    /// Whether requests must be read, and so TLS be opened.
    pub fn is_inspected(&self) -> bool {
        self.has_secret() || self.rules.restricts()
    }

    /// Whether a request gets real values in place of their placeholders.
    pub fn reveals_secrets(&self, tls: bool) -> bool {
        self.has_secret() && (tls || self.is_local())
    }

    /// Whether what is sent never leaves this machine.
    fn is_local(&self) -> bool {
        self.upstream().is_none() && self.addresses.iter().all(IpAddr::is_loopback)
    }

    pub fn upstream(&self) -> Option<&Upstream> {
        self.proxy.upstream_for(&self.to)
    }

    /// Refuses a `claim`, made by `source`, that the connection is for some other endpoint.
    pub fn check_claim(&self, source: &str, claim: &[u8]) -> Result<(), Refusal> {
        let claim = String::from_utf8_lossy(claim);
        let same_host = |host: &Host| *host == self.to.host || self.is_own_loopback(host);
        match Endpoint::with_default_port(&claim, self.to.port) {
            Ok(named) if named.port == self.to.port && same_host(&named.host) => Ok(()),
            _ => {
                let reason = format!("{source} names {:?} instead", format!("{claim:.260}"));
                Err(self.access.refuse(Refusal::new(RefusalKind::Mismatch, &self.to, reason)))
            }
        }
    }

    /// A client that dials a loopback port directly may call it by any of loopback's names.
    fn is_own_loopback(&self, host: &Host) -> bool {
        let generic = matches!(host, Host::Ip(_)) || host.to_string() == "localhost";
        self.to.host.is_loopback() && host.is_loopback() && generic
    }

    /// A byte stream to the endpoint, through the upstream proxy if there is one.
    pub async fn dial(&self) -> Result<Stream, Failure> {
        let Some(upstream) = self.upstream() else {
            let unreachable = |error| Failure::because(format!("cannot reach {}", self.to), &error);
            return self.socket(&self.addresses, self.to.port).await.map_err(unreachable);
        };
        let mut stream = self.dial_upstream(upstream).await?;
        let tunnel = within(HANDSHAKE_TIMEOUT, upstream.tunnel(&mut stream, &self.to));
        tunnel.await.map_err(|error| self.upstream_failed(upstream, &error))?;
        Ok(stream)
    }

    /// A connection to the upstream proxy itself. The operator named it, so it may be private.
    pub async fn dial_upstream(&self, upstream: &Upstream) -> Result<Stream, Failure> {
        let Endpoint { host, port } = &upstream.at;
        let failed = |error| self.upstream_failed(upstream, &error);
        let lookup = network::resolve(&*self.proxy.0.network, host, LOOKUP_TIMEOUT);
        let addresses = lookup.await.map_err(failed)?;
        let stream = self.socket(&addresses, *port).await.map_err(failed)?;
        match upstream.tls {
            true => self.proxy.load_trust().await?.connect(host, stream).await.map_err(failed),
            false => Ok(stream),
        }
    }

    pub fn upstream_failed(&self, upstream: &Upstream, error: &io::Error) -> Failure {
        let what = format!("cannot reach {} through the upstream proxy {}", self.to, upstream.at);
        Failure::because(what, error)
    }

    async fn socket(&self, addresses: &[IpAddr], port: u16) -> io::Result<Stream> {
        let socket = network::dial(&*self.proxy.0.network, addresses, port).await?;
        Ok(match &self.proxy.0.throttle {
            Some(throttle) => Stream::new(throttle.limit(socket)),
            None => Stream::new(socket),
        })
    }
}
