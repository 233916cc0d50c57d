//! What makes the tools in a sandbox use the proxy, trust it, and offer placeholders.

use base64::prelude::{BASE64_STANDARD, Engine};
use outboard_policy::net::{Host, HostPattern, NetworkPolicy};

use crate::error::Error;
use crate::proxy::Proxy;
use crate::secret::{DEFAULT_PORT, Held};

/// The sandbox's own loopback. The host's listed ports are relayed there.
const NO_PROXY: &str = "localhost,127.0.0.1,::1,0.0.0.0";

/// No two TLS stacks read the same one.
const CA_VARIABLES: [&str; 15] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile", // a `cafile` in an npmrc would replace what Node trusts
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CONDA_SSL_VERIFY",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
];

/// Hosts that take a token as the password want this user name, or accept any.
const GIT_USER: &str = "x-access-token";

/// What to put into a sandbox. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inside {
    pub env: Vec<(String, String)>,
    /// PEM, to be written to the `ca_path` that the variables name.
    pub ca_bundle: Option<Vec<u8>>,
}

impl Inside {
    fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.env.push((name.into(), value.into()));
    }
}

impl Proxy {
    /// Reads the system's roots if a bundle is needed, and otherwise does no I/O.
    pub fn environment(
        &self,
        policy: &NetworkPolicy,
        proxy_port: u16,
        ca_path: &str,
    ) -> Result<Inside, Error> {
        let mut inside = Inside { env: Vec::new(), ca_bundle: self.ca_bundle(policy)? };
        let url = format!("http://127.0.0.1:{proxy_port}");
        for (name, value) in [("http_proxy", &*url), ("https_proxy", &url), ("no_proxy", NO_PROXY)]
        {
            inside.set(name, value);
            inside.set(name.to_ascii_uppercase(), value);
        }
        inside.set("NODE_USE_ENV_PROXY", "1");
        if inside.ca_bundle.is_some() {
            CA_VARIABLES.into_iter().for_each(|name| inside.set(name, ca_path));
        }

        self.secrets().usable().for_each(|held| inside.set(&held.secret.name, &held.placeholder));
        let git = git_settings(self.secrets().usable());
        if !git.is_empty() {
            inside.set("GIT_TERMINAL_PROMPT", "0");
            // Cargo's built-in git does not read these settings.
            inside.set("CARGO_NET_GIT_FETCH_WITH_CLI", "true");
            inside.set("GIT_CONFIG_COUNT", git.len().to_string());
        }
        for (number, (key, value)) in git.into_iter().enumerate() {
            inside.set(format!("GIT_CONFIG_KEY_{number}"), key);
            inside.set(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        Ok(inside)
    }

    fn ca_bundle(&self, policy: &NetworkPolicy) -> Result<Option<Vec<u8>>, Error> {
        // Any secret counts: a host that is not listed yet may be approved later.
        let opens_tls = self.secrets().usable().next().is_some()
            || policy.allowed_hosts.iter().any(|rule| !rule.is_unrestricted());
        if !opens_tls && self.0.extra_ca_files.is_empty() {
            return Ok(None);
        }
        let ours = opens_tls.then(|| self.authority()).transpose()?.map(|ca| ca.certificate());
        let mut pem = Vec::new();
        for certificate in ours.into_iter().chain(&self.trust()?.roots) {
            pem.extend_from_slice(b"-----BEGIN CERTIFICATE-----\n");
            for line in BASE64_STANDARD.encode(certificate).as_bytes().chunks(64) {
                pem.extend_from_slice(line);
                pem.push(b'\n');
            }
            pem.extend_from_slice(b"-----END CERTIFICATE-----\n");
        }
        Ok(Some(pem))
    }
}

/// Where several secrets share a host, git takes the first.
fn git_settings<'a>(held: impl Iterator<Item = &'a Held>) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    for Held { secret, placeholder, .. } in held {
        for pattern in &secret.hosts {
            let authority = authority(pattern);
            let plain_too = pattern.host().is_some_and(Host::is_loopback);
            for scheme in ["https"].into_iter().chain(plain_too.then_some("http")) {
                let section = format!("credential.{scheme}://{authority}");
                let helper = format!("!f() {{ echo password={placeholder}; }}; f");
                settings.push((format!("{section}.username"), GIT_USER.to_owned()));
                settings.push((format!("{section}.helper"), helper));
            }
            let Some(host) = pattern.host() else { continue };
            for prefix in [
                format!("git@{host}:"),
                format!("ssh://git@{host}/"),
                format!("ssh://git@{host}:22/"),
                format!("ssh://{host}/"),
                format!("git+ssh://git@{host}/"),
            ] {
                settings.push((format!("url.https://{authority}/.insteadOf"), prefix));
            }
        }
    }
    settings
}

fn authority(pattern: &HostPattern) -> String {
    let text = pattern.to_string();
    text.strip_suffix(&format!(":{DEFAULT_PORT}")).unwrap_or(&text).to_owned()
}
