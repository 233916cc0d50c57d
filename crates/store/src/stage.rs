use std::any::Any;
use std::fmt;
use std::sync::Arc;

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead, BlobWrite, MAX_BLOB_BYTES};

/// Blobs on their way into a commit, read on top of those already committed. Clones share them.
///
/// It may keep `collect` waiting from its first use until its last clone is dropped, so keep one for
/// a step and not for a session. If a blob that it found is deleted all the same, its commit fails
/// with [`crate::Error::Swept`]. It may be used again after a commit, failed or not.
#[derive(Clone)]
pub struct Stage(Arc<dyn Staging>);

/// A store's own side of a [`Stage`].
pub(crate) trait Staging: BlobWrite + Any {}

impl Stage {
    pub(crate) fn new(staging: impl Staging) -> Stage {
        Stage(Arc::new(staging))
    }

    /// `None` if another kind of store made it.
    pub(crate) fn downcast<T: Staging>(self) -> Option<Arc<T>> {
        (self.0 as Arc<dyn Any + Send + Sync>).downcast().ok()
    }
}

impl BlobRead for Stage {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        self.0.get(hash)
    }

    fn contains(&self, hash: &Hash) -> Result<bool, BlobError> {
        self.0.contains(hash)
    }
}

impl BlobWrite for Stage {
    fn put(&self, bytes: &[u8]) -> Result<Hash, BlobError> {
        if bytes.len() > MAX_BLOB_BYTES {
            return Err(BlobError::TooLarge(bytes.len()));
        }
        self.0.put(bytes)
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stage")
    }
}
