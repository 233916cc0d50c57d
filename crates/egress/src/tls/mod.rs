//! TLS towards origins (`trust`) and towards the sandbox (`authority`).

mod authority;
mod trust;

pub use authority::Authority;
pub use trust::Trust;

const HTTP_1_1: &[u8] = b"http/1.1";

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn setup_failed(error: impl ToString) -> crate::Error {
    crate::Error::Tls(error.to_string())
}
