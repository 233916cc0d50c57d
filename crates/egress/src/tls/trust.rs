//! Whom the proxy believes: the system's roots and the operator's extra CAs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use outboard_policy::net::Host;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::{HTTP_1_1, provider, setup_failed};
use crate::error::Error;
use crate::limits::HANDSHAKE_TIMEOUT;
use crate::network::within;
use crate::stream::Stream;

pub struct Trust {
    pub roots: Vec<CertificateDer<'static>>,
    connector: TlsConnector,
}

impl Trust {
    pub fn load(extra_files: &[PathBuf]) -> Result<Self, Error> {
        // Systems ship the odd unreadable root; one that is missed only makes verification fail.
        let mut roots = rustls_native_certs::load_native_certs().certs;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        for path in extra_files {
            let unusable = |cause| Error::ExtraCa { path: path.clone(), cause };
            for root in read_certificates(path).map_err(unusable)? {
                let not_one = |_| unusable("it is not a certificate in PEM or DER form".into());
                store.add(root.clone()).map_err(not_one)?;
                roots.push(root);
            }
        }
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(setup_failed)?
            .with_root_certificates(store)
            .with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1_1.to_vec()];
        Ok(Trust { roots, connector: Arc::new(config).into() })
    }

    pub async fn connect(&self, host: &Host, stream: Stream) -> io::Result<Stream> {
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Ip(address) => ServerName::from(*address),
        };
        match within(HANDSHAKE_TIMEOUT, self.connector.connect(name, stream)).await {
            Ok(stream) => Ok(Stream::new(stream)),
            Err(error) if is_unknown_issuer(&error) => Err(io::Error::other(
                "its certificate is from an unknown CA; add that CA to the proxy's extra CAs",
            )),
            Err(error) => Err(error),
        }
    }
}

fn is_unknown_issuer(error: &io::Error) -> bool {
    let unknown = rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer);
    error.get_ref().and_then(|inner| inner.downcast_ref()) == Some(&unknown)
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    // Decoding heeds a byte order mark, as Windows tools write.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    match found.map_err(|error| format!("its PEM is damaged: {error}"))? {
        none if none.is_empty() => Ok(vec![bytes.into()]),
        found => Ok(found),
    }
}
