use std::path::PathBuf;

use outboard_policy::net::Refusal;

use crate::limits::{MAX_SECRET_BYTES, MIN_SECRET_BYTES};

/// Something is wrong with the proxy's options.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the value of secret {0} must be one line of {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} \
         bytes; check where it is read from"
    )]
    Secret(String),
    #[error("the upstream proxy {0}; write it as http://[user:password@]host:port")]
    Upstream(&'static str),
    #[error("cannot use the extra CA file {}: {cause}", path.display())]
    ExtraCa { path: PathBuf, cause: String },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot prepare to mask secrets: {0}")]
    Mask(String),
}

/// Why a request got no answer from its host.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Failed(String),
}

/// Proxied requests fail in the same two ways as fetches.
pub(crate) type Failure = FetchError;

impl FetchError {
    /// Keeps the whole chain of causes, since hyper's own messages say little.
    pub(crate) fn because(what: impl Into<String>, error: &dyn std::error::Error) -> Self {
        let mut text = what.into();
        for cause in std::iter::successors(Some(error), |error| error.source()) {
            text = format!("{text}: {cause}");
        }
        FetchError::Failed(text)
    }
}

impl From<Error> for FetchError {
    fn from(error: Error) -> Self {
        FetchError::Failed(error.to_string())
    }
}
