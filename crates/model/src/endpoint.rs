//! Where requests go and with which key, from variables as people type them.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, NoProxy, Proxy, redirect};
use url::{Host, Url};

use crate::Error;
use crate::api::Api;
use crate::connect::Env;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The version that compatible servers and gateways know too.
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// How much of a server's own words an error repeats.
const MAX_QUOTED_CHARS: usize = 600;
/// A shorter key is a placeholder, and hiding it would garble every word that holds it.
const MIN_SECRET_BYTES: usize = 4;
const AZURE_DOMAINS: [&str; 3] =
    ["openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Anthropic,
    OpenAi,
}

impl Provider {
    pub fn key_variable(self) -> &'static str {
        match self {
            Provider::Anthropic => "ANTHROPIC_API_KEY",
            Provider::OpenAi => "OPENAI_API_KEY",
        }
    }

    pub fn url_variable(self) -> &'static str {
        match self {
            Provider::Anthropic => "ANTHROPIC_BASE_URL",
            Provider::OpenAi => "OPENAI_BASE_URL",
        }
    }

    fn domain(self) -> &'static str {
        match self {
            Provider::Anthropic => "api.anthropic.com",
            Provider::OpenAi => "api.openai.com",
        }
    }
}

/// Not `Debug`: it holds the key.
pub struct Endpoint {
    pub provider: Provider,
    base: Url,
    key: Option<String>,
    /// The proxy, and the variable that named it.
    proxy: Option<(Proxy, String)>,
}

impl Endpoint {
    pub fn new(provider: Provider, env: &Env) -> Result<Endpoint, Error> {
        let variable = provider.url_variable();
        let typed = env.get(variable).unwrap_or_else(|| provider.domain().to_owned());
        // The value is not repeated, as it may hold a password.
        let base = parse_base(&typed).map_err(|cause| {
            Error::config(format!(
                "{variable} is not a usable URL ({cause}); write it like http://localhost:11434"
            ))
        })?;
        let key = env.get(provider.key_variable());
        if key.as_ref().is_some_and(|key| !key.bytes().all(|byte| matches!(byte, b' '..=b'~'))) {
            return Err(Error::config(format!(
                "{} holds a line break or a character that no key has; copy the key again",
                provider.key_variable()
            )));
        }
        let proxy = if is_loopback(&base) { None } else { proxy_for(&base, env)? };
        Ok(Endpoint { provider, base, key, proxy })
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.base)
    }

    pub fn is_official(&self) -> bool {
        self.is_under(self.provider.domain()) || self.is_azure()
    }

    fn is_azure(&self) -> bool {
        self.provider == Provider::OpenAi && AZURE_DOMAINS.iter().any(|d| self.is_under(d))
    }

    pub fn is_under(&self, domain: &str) -> bool {
        let subdomain = self.base.domain().and_then(|host| host.strip_suffix(domain));
        subdomain.is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
    }

    pub fn proxy_variable(&self) -> Option<&str> {
        self.proxy.as_ref().map(|(_, variable)| variable.as_str())
    }

    /// The URL to post to, and a second to try if the first is not found: a base such as `/api`
    /// may be whole or may lack its `/v1`.
    pub fn urls(&self, api: Api) -> (Url, Option<Url>) {
        let typed = self.base.path().trim_end_matches('/');
        let routes = [Api::Messages, Api::Responses, Api::Chat].map(Api::route);
        let before_route = routes.iter().find_map(|route| typed.strip_suffix(route));
        let path = before_route.unwrap_or(typed);
        let url = |middle: &str| {
            let mut url = self.base.clone();
            url.set_path(&format!("{path}{middle}{}", api.route()));
            url
        };
        match (self.provider, path) {
            _ if before_route.is_some() || path.ends_with("/v1") => (url(""), None),
            (_, "") if self.is_azure() => (url("/openai/v1"), None),
            (_, "/openai") if self.is_azure() => (url("/v1"), None),
            (_, "/api") if self.is_under("openrouter.ai") => (url("/v1"), None),
            (Provider::Anthropic, _) | (_, "") => (url("/v1"), None),
            (Provider::OpenAi, _) => (url(""), Some(url("/v1"))),
        }
    }

    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let anthropic = self.provider == Provider::Anthropic;
        if anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        let Some(key) = &self.key else { return headers };
        let secret = |text: &str| {
            let mut value = HeaderValue::from_str(text).expect("the key is printable ASCII");
            value.set_sensitive(true);
            value
        };
        if anthropic {
            headers.insert("x-api-key", secret(key));
        }
        // Some gateways read only a bearer token, but a URL's userinfo needs that header.
        if !anthropic || (!self.is_official() && self.base.username().is_empty()) {
            headers.insert(AUTHORIZATION, secret(&format!("Bearer {key}")));
        }
        headers
    }

    pub fn client(&self) -> reqwest::Result<Client> {
        // This fails only if a provider is installed already, which serves as well.
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = Client::builder()
            .user_agent(concat!("outboard/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::none())
            .no_proxy();
        match &self.proxy {
            Some((proxy, _)) => builder.proxy(proxy.clone()),
            // Plain HTTP must work on a machine that has no root certificates.
            None if self.base.scheme() == "http" => builder.tls_certs_only([]),
            None => builder,
        }
        .build()
    }

    /// A server's words made fit for a message: no secret, one line, not too long.
    pub fn quote(&self, text: &str) -> String {
        let mut text = text.to_owned();
        let secrets = [self.key.as_deref(), self.base.password(), self.base.query()];
        for secret in secrets.into_iter().flatten().filter(|s| s.len() >= MIN_SECRET_BYTES) {
            text = text.replace(secret, "[redacted]");
        }
        let words = text.split(|c: char| c.is_whitespace() || c.is_control());
        let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        if let Some((cut, _)) = line.char_indices().nth(MAX_QUOTED_CHARS) {
            line.replace_range(cut.., "…");
        }
        line
    }
}

/// A URL without the parts that may hold secrets.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn parse_base(typed: &str) -> Result<Url, String> {
    let parse = |text: &str| Url::parse(text).map_err(|error| error.to_string());
    if !typed.contains("://") {
        let plain = parse(&format!("http://{typed}"))?;
        let is_plain = is_nearby(&plain) && plain.port() != Some(443);
        return if is_plain { Ok(plain) } else { parse(&format!("https://{typed}")) };
    }
    let url = parse(typed)?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err("it must begin with http:// or https://".to_owned()),
    }
}

fn is_loopback(url: &Url) -> bool {
    let ip: std::net::IpAddr = match url.host() {
        Some(Host::Domain(name)) => return name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(ip)) => ip.into(),
        Some(Host::Ipv6(ip)) => ip.to_canonical(),
        None => return false,
    };
    // Servers print `0.0.0.0` as their address, and people copy it.
    ip.is_loopback() || ip.is_unspecified()
}

/// Whether the host is on this machine or its private network, where servers rarely have TLS.
fn is_nearby(url: &Url) -> bool {
    is_loopback(url)
        || match url.host() {
            Some(Host::Domain(name)) => {
                name.rsplit_once('.').is_none_or(|(_, top)| matches!(top, "local" | "internal"))
            }
            Some(Host::Ipv4(ip)) => ip.is_private(),
            Some(Host::Ipv6(ip)) => ip.is_unique_local(),
            None => false,
        }
}

fn proxy_for(base: &Url, env: &Env) -> Result<Option<(Proxy, String)>, Error> {
    let either_case = |lower: &str| {
        let mut names = [lower.to_owned(), lower.to_uppercase()].into_iter();
        names.find_map(|name| Some((env.get(&name)?, name)))
    };
    let named = either_case(&format!("{}_proxy", base.scheme())).or(either_case("all_proxy"));
    let Some((address, variable)) = named else { return Ok(None) };
    let proxy = Proxy::all(address).map_err(|_| {
        Error::config(format!("{variable} is not a usable URL; write it like http://proxy:3128"))
    })?;
    let exceptions = either_case("no_proxy").and_then(|(list, _)| NoProxy::from_string(&list));
    Ok(Some((proxy.no_proxy(exceptions), variable)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base_urls_work_as_people_type_them() {
        use Api::*;
        for (api, typed, expected) in [
            (Messages, "", "https://api.anthropic.com/v1/messages"),
            (Messages, "gw.example/anthropic/", "https://gw.example/anthropic/v1/messages"),
            (Messages, " 'http://[::1]:1/v1/'\r\n", "http://[::1]:1/v1/messages"),
            (Responses, "", "https://api.openai.com/v1/responses"),
            (Responses, "a.openai.azure.com", "https://a.openai.azure.com/openai/v1/responses"),
            (Chat, "localhost:11434", "http://localhost:11434/v1/chat/completions"),
            (Chat, "gpu-box:8000/v1/", "http://gpu-box:8000/v1/chat/completions"),
            (Chat, "192.168.1.5:8080", "http://192.168.1.5:8080/v1/chat/completions"),
            (Chat, "openrouter.ai/api", "https://openrouter.ai/api/v1/chat/completions"),
            (Chat, "u:p@x.example/chat/completions?k=1", "https://x.example/chat/completions"),
            (Chat, "x.example/v1beta/openai/", "https://x.example/v1beta/openai/chat/completions"),
        ] {
            let provider = if api == Messages { Provider::Anthropic } else { Provider::OpenAi };
            let env = Env(&|name| (name == provider.url_variable()).then(|| typed.to_owned()));
            assert_eq!(shown(&Endpoint::new(provider, &env).unwrap().urls(api).0), expected);
        }
    }
}
