//! An HTTP address with the headers that go to it, and to nowhere else.

use std::time::Duration;

use outboard_config::ProxyConfig;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, NoProxy, Proxy, redirect};
use url::{Host, Url};

use crate::explain;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Web {
    pub(crate) url: Url,
    pub(crate) client: Client,
}

impl Web {
    /// With `has_credentials`, plain HTTP goes to loopback only. No error quotes a value.
    pub fn new(
        url: &str,
        headers: &[(String, String)],
        has_credentials: bool,
        proxy: &ProxyConfig,
    ) -> Result<Web, String> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("its url is not an address that starts with http:// or https://")?;
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let is_plain = url.scheme() == "http";
        if is_plain && !is_loopback && (has_credentials || url.password().is_some()) {
            return Err("credentials go over plain HTTP to loopback only; use https".to_owned());
        }
        let mut sent = HeaderMap::new();
        for (name, value) in headers {
            let wrong =
                || format!("the header {name:?} holds a character that HTTP does not allow");
            let mut value = HeaderValue::from_str(value.trim()).map_err(|_| wrong())?;
            value.set_sensitive(true);
            sent.insert(name.parse::<HeaderName>().map_err(|_| wrong())?, value);
        }

        // This fails only if a provider is installed already, which serves as well.
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("outboard/", env!("CARGO_PKG_VERSION")))
            .default_headers(sent)
            .connect_timeout(CONNECT_TIMEOUT)
            // A redirect would carry the headers to whoever the server names.
            .redirect(redirect::Policy::none())
            .no_proxy();
        let upstream = proxy.upstream.as_ref().filter(|_| !is_loopback);
        if let Some(upstream) = upstream {
            let upstream = Proxy::all(upstream).map_err(|_| "proxy.upstream is not an address")?;
            let direct = NoProxy::from_string(&proxy.no_upstream.join(","));
            builder = builder.proxy(upstream.no_proxy(direct));
        }
        builder = match is_plain && upstream.is_none() {
            // Plain HTTP must work on a machine that has no root certificates.
            true => builder.tls_certs_only([]),
            false => builder.tls_certs_merge(authorities(proxy)?),
        };
        Ok(Web { url, client: builder.build().map_err(|error| explain(&error))? })
    }
}

fn authorities(proxy: &ProxyConfig) -> Result<Vec<Certificate>, String> {
    let mut all = Vec::new();
    for path in &proxy.extra_ca_files {
        let named = |error: &dyn std::error::Error| format!("{}: {error}", path.display());
        let pem = std::fs::read(path).map_err(|error| named(&error))?;
        all.extend(Certificate::from_pem_bundle(&pem).map_err(|error| named(&error))?);
    }
    Ok(all)
}
