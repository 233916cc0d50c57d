//! The part of the [`Service`](crate::Service) with which people read, review and repair memory.

use std::path::Path;

use async_trait::async_trait;
pub use outboard_core::memory::{File, Mounts, Version};
pub use outboard_store::memory::{Query, Reader, Seen, Written};

use crate::Result;
use crate::service::Options;
pub use crate::skills::check as check_skill;

#[async_trait]
pub trait Memories: Send + Sync {
    /// The stores of the project that holds `dir`, and their paths.
    async fn mounts(&self, dir: &Path, options: &Options) -> Result<Mounts>;

    /// The files at or below a place.
    async fn files(&self, place: &Place) -> Result<Vec<Version>>;

    /// The newest visible version of a file, which may be its deletion.
    async fn head(&self, place: &Place) -> Result<Option<Version>>;

    async fn version(&self, number: u64) -> Result<Option<Version>>;

    async fn versions(&self, query: Query) -> Result<Vec<Version>>;

    /// The sessions that were given a version.
    async fn readers(&self, number: u64) -> Result<Vec<Reader>>;

    /// Makes a person's changes in one commit, with an outcome for each. One that is refused does
    /// not hold up the others. A store's access binds agents only.
    async fn amend(&self, amendments: Vec<Amendment>) -> Result<Vec<Written>>;
}

/// A file or a directory in a store. An empty path is the whole store.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub store: String,
    pub path: String,
}

#[derive(Debug, Clone)]
pub enum Amendment {
    /// No file is a deletion. What others have written since `base` is merged, or conflicts.
    Write {
        place: Place,
        base: Option<u64>,
        file: Option<File>,
    },
    Revert(u64),
    Accept(u64),
    Reject(u64),
    Resolve(u64),
    /// Settles an open conflict by making its side the file, whatever the file is now.
    Take(u64),
}
