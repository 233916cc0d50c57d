//! Shared memory: named stores of versioned files, and how concurrent writes to them combine.

mod align;
mod blame;
mod limits;
mod merge;
pub mod mounts;
mod sight;
mod write;

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::blame::Blame;
pub use self::limits::*;
pub use self::merge::{Clash, merge};
pub use self::mounts::{Access, Mount, Mounts};
pub use self::sight::{How, INDEX, Key, Seen, Sight, Touch, Trace, builds_on};
pub use self::write::{Decision, decide, describe_change, settles};
use crate::SessionId;

/// What a path holds. Clones share the bytes.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub content: Arc<[u8]>,
    pub executable: bool,
}

impl File {
    pub fn new(content: impl AsRef<[u8]>) -> File {
        File { content: content.as_ref().into(), executable: false }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.executable { "*" } else { "" };
        write!(f, "{:?}{mark}", crate::text::abridge(&String::from_utf8_lossy(&self.content), 200))
    }
}

/// One write to one path. Only `closed` ever changes, and what a redaction masks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// The tenant's clock, which counts versions from 1 in the order of their commits.
    pub number: u64,
    pub store: String,
    pub path: String,
    /// `None` is a deletion.
    pub file: Option<File>,
    pub kind: Kind,
    /// The version that the writer started from.
    pub base: Option<u64>,
    /// The path's newest visible version when this one was committed.
    pub previous: Option<u64>,
    /// The version that this one reverts, or the proposal that it accepts.
    pub source: Option<u64>,
    pub author: Author,
    /// How a conflict or a proposal ended.
    pub closed: Option<Closed>,
}

impl Version {
    /// Whether it is a conflict or a proposal that still waits for someone.
    pub fn is_open(&self) -> bool {
        !self.kind.is_visible() && self.closed.is_none()
    }

    /// Its bytes; none for a deletion.
    pub fn content(&self) -> &[u8] {
        self.file.as_ref().map_or(&[], |file| &file.content)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Write,
    /// A write, combined with those committed since its base.
    Merge,
    Revert,
    /// A write that could not be merged, kept as its writer made it.
    Conflict,
    /// A write that waits for a person's review.
    Proposal,
}

impl Kind {
    /// Whether a version of this kind becomes what readers of its path get.
    pub fn is_visible(self) -> bool {
        matches!(self, Kind::Write | Kind::Merge | Kind::Revert)
    }
}

/// A write to shared memory by an abandoned step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeftBehind {
    pub path: String,
    pub version: u64,
    pub kind: Kind,
    pub reverted: bool,
    /// Why it could not be.
    pub refusal: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Author {
    pub person: String,
    /// `None` when the person wrote it directly. The session may have been removed since.
    pub session: Option<SessionId>,
    pub step: Option<u64>,
    /// Milliseconds since 1970.
    pub at: i64,
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.session {
            Some(session) => write!(f, "{} in session {}", self.person, session.short()),
            None => f.write_str(&self.person),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Closed {
    pub how: Closing,
    pub person: String,
    pub at: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Closing {
    Resolved,
    Accepted,
    Rejected,
}

#[cfg(test)]
mod tests;
