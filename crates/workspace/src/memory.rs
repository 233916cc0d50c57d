//! Blobs that live as long as the value does.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead, BlobWrite, MAX_BLOB_BYTES};

/// For tests and throwaway hashing.
#[derive(Default)]
pub struct MemoryBlobs(Mutex<HashMap<Hash, Vec<u8>>>);

impl MemoryBlobs {
    /// Every blob held, in no order.
    pub fn hashes(&self) -> Vec<Hash> {
        self.map().keys().copied().collect()
    }

    fn map(&self) -> MutexGuard<'_, HashMap<Hash, Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl BlobRead for MemoryBlobs {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        self.map().get(hash).cloned().ok_or(BlobError::Missing(*hash))
    }

    fn contains(&self, hash: &Hash) -> Result<bool, BlobError> {
        Ok(self.map().contains_key(hash))
    }
}

impl BlobWrite for MemoryBlobs {
    fn put(&self, bytes: &[u8]) -> Result<Hash, BlobError> {
        if bytes.len() > MAX_BLOB_BYTES {
            return Err(BlobError::TooLarge(bytes.len()));
        }
        let hash = Hash::of(bytes);
        self.map().entry(hash).or_insert_with(|| bytes.to_vec());
        Ok(hash)
    }
}
