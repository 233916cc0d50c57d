//! A CA that lives as long as the proxy. Its key is never written anywhere.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use outboard_policy::net::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use time::{Duration, OffsetDateTime};
use tokio_rustls::TlsAcceptor;

use super::{HTTP_1_1, provider, setup_failed};
use crate::error::Error;

/// A wildcard lets a sandbox ask for any number of names.
const MAX_CACHED_LEAVES: usize = 1024;
const CLOCK_SKEW: Duration = Duration::days(2);
/// Longer than any process.
const LIFETIME: Duration = Duration::days(3650);

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    leaves: Mutex<HashMap<Host, TlsAcceptor>>,
}

impl Authority {
    pub fn new() -> Result<Self, Error> {
        let mut params = params("Outboard sandbox CA", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate().map_err(setup_failed)?;
        let issuer = CertifiedIssuer::self_signed(params, key).map_err(setup_failed)?;
        Ok(Authority { issuer, leaves: Mutex::default() })
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        self.issuer.der()
    }

    /// Answers handshakes as `host`.
    pub fn acceptor(&self, host: &Host) -> Result<TlsAcceptor, Error> {
        let mut leaves = self.leaves.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(acceptor) = leaves.get(host) {
            return Ok(acceptor.clone());
        }
        if leaves.len() == MAX_CACHED_LEAVES {
            leaves.clear();
        }
        let acceptor = self.issue(host)?;
        leaves.insert(host.clone(), acceptor.clone());
        Ok(acceptor)
    }

    fn issue(&self, host: &Host) -> Result<TlsAcceptor, Error> {
        let mut names = vec![match host {
            Host::Name(name) => name.clone(),
            Host::Ip(address) => address.to_string(),
        }];
        if host.is_loopback() {
            // A client that dials a loopback port directly may call it by any of these.
            names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        }
        // Python 3.13 verifies strictly: it wants key identifiers and key usages all the way up.
        let mut params = params("Outboard proxy", names)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate().map_err(setup_failed)?;
        let leaf = params.signed_by(&key, &self.issuer).map_err(setup_failed)?;

        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(setup_failed)?
            .with_no_client_auth()
            .with_single_cert(vec![leaf.der().clone()], key.into())
            .map_err(setup_failed)?;
        config.alpn_protocols = vec![HTTP_1_1.to_vec()];
        Ok(Arc::new(config).into())
    }
}

fn params(subject: &str, names: Vec<String>) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names).map_err(setup_failed)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    let now = OffsetDateTime::now_utc();
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + LIFETIME;
    Ok(params)
}
