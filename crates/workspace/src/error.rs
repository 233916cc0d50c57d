//! What can go wrong with trees, working copies and applying changes.

use std::io;
use std::path::Path;

use bstr::ByteSlice;
use outboard_core::Hash;
use outboard_core::blob::BlobError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Blob(#[from] BlobError),
    /// `action` completes "cannot …".
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("blob {hash} is not a valid {expected}: the session or its export is damaged")]
    Malformed { hash: Hash, expected: &'static str },
    #[error("{what} has format version {found}, which this Outboard cannot read: upgrade Outboard")]
    Version { what: String, found: u8 },
    #[error("{:?} is not allowed as a file name: {reason}", name.as_bstr())]
    BadName { name: Vec<u8>, reason: &'static str },
    #[error("{what} is over the limit of {limit} {unit}")]
    Limit { what: &'static str, limit: u64, unit: &'static str },
    #[error("nothing was changed, because of conflicts:{}", list(.0))]
    Conflicts(Vec<Conflict>),
}

impl Error {
    /// For `map_err`: "cannot `verb` `path`: cause".
    pub(crate) fn io<E: Into<io::Error>>(
        verb: &'static str,
        path: impl AsRef<Path>,
    ) -> impl FnOnce(E) -> Error {
        move |cause| Error::Io {
            action: format!("{verb} {:?}", path.as_ref()),
            cause: cause.into(),
        }
    }
}

/// A path that cannot be merged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conflict {
    pub path: Vec<u8>,
    /// Why, and what to do about it.
    pub reason: String,
}

fn list(conflicts: &[Conflict]) -> String {
    conflicts.iter().map(|it| format!("\n  {:?}: {}", it.path.as_bstr(), it.reason)).collect()
}
