//! Keeping a sandbox's copy of shared memory in step with the stores.
//!
//! The guest knows what each file held when it was last put there or collected. The host knows
//! which version that was.

use serde::{Deserialize, Serialize};

/// Where the project's memory also appears, below the workspace.
pub const IN_WORKSPACE: &str = ".claude/memory";
/// A larger file is reported, not sent.
pub const MAX_FILE_BYTES: usize = 4 << 20;
/// The most that one collection brings. The rest waits for the next.
pub const MAX_COLLECTED_FILES: usize = 10_000;
pub const MAX_COLLECTED_BYTES: usize = 64 << 20;
/// A message ends with the file that takes it past this.
pub const BATCH_BYTES: usize = 256 << 10;
/// Longer paths are not followed.
pub const MAX_PATH_BYTES: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// An empty directory for each store. A store goes by its index here.
    pub dirs: Vec<String>,
    /// Where a symlink at [`IN_WORKSPACE`] leads. No scan reports that link.
    pub link: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    pub executable: bool,
}

/// Writes or removes a file, unless it is open or has changes that were not collected.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Put {
    pub store: usize,
    pub path: String,
    pub content: Option<Content>,
}

/// A [`Put`] that left its file as it was.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    pub index: usize,
    /// `None` if the file is only in use.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    pub store: usize,
    #[serde(with = "serde_bytes")]
    pub path: Vec<u8>,
    pub what: Finding,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    /// A command read the file or, with an empty path, any file of the store.
    Read,
    Written(Content),
    Removed,
    TooLarge(u64),
    /// A symlink, a pipe or a socket.
    NotAFile,
    Unreadable,
    /// There was no room in this collection for this many paths of the store.
    Left(u64),
}

/// Why a collection is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// A checkpoint was just taken, and has told whether there is anything to ask for.
    Checkpoint,
    Now,
    /// The sandbox is about to end, so even files that are still being written are taken.
    Last,
}
