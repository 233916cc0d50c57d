use outboard_core::history::NoSuchStep;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names its cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request itself is wrong, and nothing was done.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Config(#[from] outboard_config::Error),
    #[error(transparent)]
    NoSuchStep(#[from] NoSuchStep),

    #[error(transparent)]
    Model(#[from] outboard_model::Error),
    #[error(transparent)]
    Image(#[from] outboard_image::Error),
    #[error(transparent)]
    Launch(#[from] outboard_sandbox::LaunchError),
    #[error(transparent)]
    Store(#[from] outboard_store::Error),
    #[error(transparent)]
    Workspace(#[from] outboard_workspace::Error),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// The store could not be used just now.
    pub fn may_pass(&self) -> bool {
        use outboard_core::blob::BlobError;
        match self {
            Error::Store(error) => error.may_pass(),
            Error::Workspace(outboard_workspace::Error::Blob(BlobError::Storage(_))) => true,
            _ => false,
        }
    }

    /// Whether the user must change what they typed or configured.
    pub fn is_usage(&self) -> bool {
        use outboard_store::Error as Store;
        match self {
            Error::Usage(_) | Error::Config(_) | Error::NoSuchStep(_) => true,
            Error::Image(error) => error.is_usage(),
            Error::Model(error) => matches!(error.kind, outboard_model::ErrorKind::Config),
            Error::Store(error) => {
                matches!(
                    error,
                    Store::NotFound { .. }
                        | Store::Ambiguous { .. }
                        | Store::Secret(_)
                        | Store::BadAddress(_)
                )
            }
            _ => false,
        }
    }
}

/// Runs file and blob work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
