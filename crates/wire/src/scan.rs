//! What a guest reports about its files, so that the host can checkpoint them.
//!
//! The guest only lists and reads. The host keeps the previous state, applies ignore rules and
//! decides what changed, with the same code that scans the user's own directory.

use serde::{Deserialize, Serialize};

/// A part of the sandbox that checkpoints cover.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Area {
    Workspace,
    Session,
}

impl Area {
    pub const ALL: [Area; 2] = [Area::Workspace, Area::Session];

    pub const fn mount_point(self) -> &'static str {
        match self {
            Area::Workspace => "/workspace",
            Area::Session => "/mnt/session",
        }
    }
}

/// A `/`-separated path below an area, empty for the area itself. No symlink is followed in it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AreaPath {
    pub area: Area,
    #[serde(with = "serde_bytes")]
    pub path: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Dir,
    Symlink,
    /// A socket, pipe or device.
    Other,
}

/// Times are nanoseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub kind: Kind,
    /// The nine permission bits.
    pub mode: u16,
    pub size: u64,
    pub mtime: i64,
    pub ctime: i64,
    pub inode: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirEntry {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub stat: Stat,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    Entries {
        /// The lister's clock just before it began. A file changed about then may change again
        /// without its times moving.
        listed_at: i64,
        /// Sorted by name.
        entries: Vec<DirEntry>,
    },
    /// The path is not a directory any more.
    Gone,
    Unreadable(String),
}

/// Where files may have changed since the last time this was asked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Changes {
    /// Only among the direct entries of these directories, listed just now.
    In(Vec<(AreaPath, Listing)>),
    /// Events were lost or watches ran out: scan everything.
    Anywhere,
}
