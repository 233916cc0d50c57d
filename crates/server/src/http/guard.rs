//! Keeps web pages from driving the server, by another origin or by a name that they rebind.

use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN};
use url::{Host, Url};

use crate::envd::without_port;
use crate::{Error, Result};

pub struct Guard {
    public: Vec<Url>,
    /// The name that E2B's SDKs derive from the sandboxes' domain.
    api: Option<String>,
}

impl Guard {
    pub fn new(public_urls: &[String], sandbox_domain: Option<&str>) -> Result<Guard> {
        let read = |text: &String| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| {
                Error::invalid(format!(
                    "--public-url {text:?} is not like https://outboard.example.com"
                ))
            })
        };
        let api = sandbox_domain.map(|domain| format!("api.{}", without_port(domain)));
        Ok(Guard { api, public: public_urls.iter().map(read).collect::<Result<_>>()? })
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<()> {
        let hosts =
            Vec::from_iter(headers.get_all(HOST).iter().map(|it| it.to_str().unwrap_or_default()));
        let own = match hosts[..] {
            [host] if !host.contains(['@', '/', '\\', '?', '#']) => {
                Url::parse(&format!("http://{host}")).ok()
            }
            _ => None,
        };
        // No page can make an address, or `localhost`, resolve to something else.
        let is_ours = |url: &Url| match url.host() {
            Some(Host::Domain(name)) => {
                name == "localhost"
                    || self.api.as_deref() == Some(name)
                    || self.public.iter().any(|it| it.host_str() == Some(name))
            }
            other => other.is_some(),
        };
        let Some(own) = own.filter(is_ours) else {
            return Err(Error::forbidden(
                "the Host header names another server; list that name with --public-url",
            ));
        };
        let is_friendly = |origin: &str| {
            // A page of this server's, whether or not it came over TLS.
            origin.strip_prefix("https://") == hosts.first().copied()
                || self
                    .public
                    .iter()
                    .chain([&own])
                    .any(|it| it.origin().ascii_serialization() == origin)
        };
        match headers.get_all(ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_friendly)) {
            true => Ok(()),
            false => Err(Error::forbidden(
                "the Origin header names another site, whose pages may not use this server",
            )),
        }
    }
}
