//! TLS between nodes, on the port that clients use, whether or not those use TLS. Both ends prove
//! that they have one key (RFC 7250), which the database keeps sealed.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use outboard_runtime::hosted::{Change, Record, StoreError};
use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName};
use rustls::{ServerConfig, SignatureScheme, version};
use serde_json::json;

use crate::objects::Kind;
use crate::team::{HOST_USER, SERVER_TENANT};
use crate::{App, Error, Result};

/// By this ALPN name a listener tells a node from a client.
pub const PROTOCOL: &[u8] = b"outboard-node/1";
const RECORD: &str = "nodes";

pub struct Link {
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
}

type Checked<T> = Result<T, rustls::Error>;

impl Link {
    pub async fn open(app: &App) -> Result<Link> {
        let directory = app.host.member(SERVER_TENANT, HOST_USER)?;
        loop {
            if let Some(record) = directory.records().get(Kind::Seal.name(), RECORD).await? {
                let key = app.sealer.unseal(SERVER_TENANT, RECORD, &record.kept["sealed"])?;
                let key = BASE64_STANDARD.decode(key).map_err(Error::internal)?;
                return Link::new(key).map_err(Error::internal);
            }
            let key = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new());
            let key = BASE64_STANDARD.encode(key.map_err(Error::internal)?);
            let kept = json!({ "sealed": app.sealer.seal(SERVER_TENANT, RECORD, &key) });
            let record =
                Record { id: RECORD.to_owned(), kept, ..Kind::Seal.record(HOST_USER, json!({})) };
            match directory.records().change(vec![Change::Put(record)]).await {
                Err(StoreError::RecordMoved) => {}
                written => written?,
            }
        }
    }

    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
    fn new(pkcs8: Vec<u8>) -> Checked<Link> {
        let provider = Arc::new(crypto::ring::default_provider());
        let key = provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(pkcs8.into()))?;
        let public = key.public_key().ok_or(CertificateError::BadEncoding)?.to_vec();
        let own = Arc::new(CertifiedKey::new(vec![public.clone().into()], key));
        let check = Arc::new(SameKey(public, provider.signature_verification_algorithms));
        let mut server = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&[&version::TLS13])?
            .with_client_cert_verifier(check.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own.clone())));
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(check)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own)));
        (server.alpn_protocols, server.send_tls13_tickets) = (vec![PROTOCOL.to_vec()], 0);
        client.alpn_protocols = vec![PROTOCOL.to_vec()];
        Ok(Link { server: Arc::new(server), client: Arc::new(client) })
    }
}

/// Takes only a peer with this public key.
#[derive(Debug)]
struct SameKey(Vec<u8>, WebPkiSupportedAlgorithms);

impl SameKey {
    fn check(&self, key: &CertificateDer<'_>) -> Checked<()> {
        if key[..] == self.0[..] { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// What the verifiers of both ends have in common.
macro_rules! signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Checked<HandshakeSignatureValid> {
            Err(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Checked<HandshakeSignatureValid> {
            let key = self.0.as_slice().into();
            crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.1)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Checked<ClientCertVerified> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    signatures!();
}

#[cfg(test)]
mod tests {
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    fn link() -> Link {
        let key = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap();
        Link::new(key.as_ref().to_vec()).unwrap()
    }

    /// Whether the client, and then the server, ends its handshake.
    async fn shake(client: Arc<ClientConfig>, server: &Link) -> (bool, bool) {
        let ((near, far), name) = (tokio::io::duplex(1 << 16), "node".try_into().unwrap());
        let (near, far) = tokio::join!(
            TlsConnector::from(client).connect(name, near),
            TlsAcceptor::from(server.server.clone()).accept(far)
        );
        (near.is_ok(), far.is_ok())
    }

    #[tokio::test]
    async fn each_end_refuses_a_peer_with_another_key() {
        let (ours, theirs) = (link(), link());
        assert_eq!(shake(ours.client.clone(), &ours).await, (true, true));
        assert_eq!(shake(ours.client.clone(), &theirs).await, (false, false));

        let mut stranger = ClientConfig::clone(&ours.client);
        stranger.client_auth_cert_resolver = theirs.client.client_auth_cert_resolver.clone();
        assert_eq!(shake(Arc::new(stranger), &ours).await, (true, false));
    }
}
