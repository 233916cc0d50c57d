//! Content addresses, and how trees reach their bytes without knowing the store.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The largest blob. Larger files are stored in chunks.
pub const MAX_BLOB_BYTES: usize = 64 << 20;

/// A BLAKE3 digest: hexadecimal in JSON, 32 bytes in binary formats.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Hash {
        Hash(blake3::hash(bytes).into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Hash, D::Error> {
        if !deserializer.is_human_readable() {
            return <[u8; 32]>::deserialize(deserializer).map(Hash);
        }
        let hex = String::deserialize(deserializer)?;
        let hash = blake3::Hash::from_hex(hex).map_err(serde::de::Error::custom)?;
        Ok(Hash(hash.into()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BlobError {
    #[error("blob {0} is missing from the store")]
    Missing(Hash),
    #[error("blob {0} is damaged: its bytes do not match its hash")]
    Damaged(Hash),
    #[error("a blob of {0} bytes is over the limit of {MAX_BLOB_BYTES}")]
    TooLarge(usize),
    /// The store itself failed. The text names the cause and the fix.
    #[error("{0}")]
    Storage(String),
}

/// Calls block, and may come from several threads at once.
pub trait BlobRead: Send + Sync {
    /// The bytes, checked against the hash.
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError>;

    /// A committed tree is whole: if its root is present, so is everything below it.
    fn contains(&self, hash: &Hash) -> Result<bool, BlobError>;
}

/// What is put can be read back at once, and is durable after the commit that carries it.
pub trait BlobWrite: BlobRead {
    fn put(&self, bytes: &[u8]) -> Result<Hash, BlobError>;
}
