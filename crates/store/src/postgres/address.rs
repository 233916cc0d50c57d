//! Where the server is and how it is trusted. No message here repeats any part of the URL.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A server that does not answer for this long is taken for gone, and dialled again.
const SILENCE: Duration = Duration::from_secs(30);

/// The option of a URL that says how many connections a process may have at once.
pub(super) const POOL_SIZE: &str = "pool_max_conns";
/// A commit keeps its connection while the server flushes, and those that wait together share a flush.
const DEFAULT_POOL_SIZE: usize = 16;
const MAX_POOL_SIZE: usize = 128;

#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// `user@host:port/database`, for messages.
    pub shown: String,
    pub pool_size: usize,
}

fn refuse(why: impl std::fmt::Display) -> Error {
    Error::BadAddress(why.to_string())
}

impl Address {
    pub fn parse(url: &str) -> Result<Address> {
        let malformed = || {
            refuse(
                "it must look like postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full, \
                 with any @ or % in the password written as %40 or %25",
            )
        };
        let url = url.trim();
        let is_url = ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
        // After a second @, the rest of the password would pass for the host, and be shown.
        if !is_url || url.matches('@').count() > 1 {
            return Err(malformed());
        }

        // The driver knows neither the modes that verify nor where the roots are.
        let host_at = url.find('@').unwrap_or(0);
        let query_at = url[host_at..].find('?').map_or(url.len(), |at| host_at + at);
        let (mut mode, mut roots, mut others) = ("prefer", None, Vec::new());
        let mut pool_size = Ok(DEFAULT_POOL_SIZE);
        for pair in url[query_at..].trim_start_matches('?').split_terminator('&') {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", value)) => roots = Some(value),
                Some((POOL_SIZE, value)) => pool_size = value.parse(),
                _ => others.push(pair),
            }
        }
        let Ok(pool_size @ 2..=MAX_POOL_SIZE) = pool_size else {
            return Err(refuse(format!("{POOL_SIZE} must be from 2 to {MAX_POOL_SIZE}")));
        };
        let rest = format!("{}?{}", &url[..query_at], others.join("&"));
        let mut config: Config = rest.parse().map_err(|_| malformed())?;
        let (mode, verify) = match mode {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" if roots.is_none() => (SslMode::Prefer, false),
            "allow" | "prefer" | "require" => (SslMode::Require, roots.is_some()),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => return Err(refuse("sslmode must be disable, prefer, require or verify-full")),
        };
        config.ssl_mode(mode).keepalives_idle(SILENCE / 3).keepalives_interval(SILENCE / 6);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(SILENCE);
        }
        if config.get_application_name().is_none() {
            config.application_name("outboard");
        }

        let host = match config.get_hosts().first().ok_or_else(malformed)? {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let user = config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let port = config.get_ports().first().unwrap_or(&5432);
        let shown = format!("{user}{host}:{port}/{}", config.get_dbname().unwrap_or_default());
        Ok(Address { config, tls: MakeRustlsConnect::new(tls(verify, roots)?), shown, pool_size })
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
fn tls(verify: bool, roots_file: Option<&str>) -> Result<ClientConfig> {
    let provider = Arc::new(crypto::ring::default_provider());
    let unverified = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(refuse)?;
    if !verify {
        let builder = builder.dangerous().with_custom_certificate_verifier(unverified);
        return Ok(builder.with_no_client_auth());
    }
    let certificates = match roots_file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(path) => {
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            let read = CertificateDer::pem_file_iter(&*path).and_then(Iterator::collect);
            read.map_err(|error| refuse(format!("its sslrootcert cannot be read ({error})")))?
        }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(refuse("no certificate is trusted; name a PEM file with sslrootcert"));
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// `prefer` and `require` encrypt without asking who the server is, as they do in `psql`.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
