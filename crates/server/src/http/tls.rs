//! The server's certificate, read again when its files change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::{Error, Result};

/// The chain and the key, in PEM.
type Files = [PathBuf; 2];

#[derive(Clone)]
pub struct Tls {
    files: Files,
    changed: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Tls {
    pub fn open(files: Files) -> Result<Tls> {
        Ok(Tls { changed: changed(&files), acceptor: load(&files)?, files })
    }

    /// Files that cannot be used, such as half of a renewal, leave the last certificate in place.
    pub(super) fn acceptor(&mut self, log: fn(&str)) -> TlsAcceptor {
        let changed = changed(&self.files);
        if std::mem::replace(&mut self.changed, changed) != changed {
            match load(&self.files) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => log(&format!("the last certificate stays in use: {}", error.message)),
            }
        }
        self.acceptor.clone()
    }
}

fn changed(files: &Files) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|path| path.metadata().and_then(|file| file.modified()).ok())
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
fn load([chain_file, key_file]: &Files) -> Result<TlsAcceptor> {
    let refuse = |path: &PathBuf, why: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot use {}: {why}", path.display()))
    };
    let read =
        |path| outboard_config::read_text(path).map_err(|error| Error::invalid(error.to_string()));
    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read(chain_file)?.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| refuse(chain_file, &"it holds no certificate in PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(read(key_file)?.as_bytes());
    let key = key.map_err(|_| refuse(key_file, &"it holds no unencrypted private key in PEM"))?;
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = builder.with_safe_default_protocol_versions().map_err(Error::internal)?;
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    let unfit = |why| refuse(key_file, &format!("it does not fit the certificate ({why})"));
    Ok(Arc::new(config.map_err(unfit)?).into())
}
