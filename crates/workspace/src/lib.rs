//! Content-addressed trees, working copies, diff and apply.

mod apply;
mod beneath;
mod branch;
pub mod content;
mod copy;
mod diff;
mod extract;
mod error;
mod format;
mod memory;
mod repo;
mod scan;
pub mod tree;

pub use apply::{Applied, Applier};
pub use branch::Branched;
pub use diff::patch::write_patch;
pub use diff::{ChangeKind, FileChange, changes};
pub use extract::extract;
pub use error::{Conflict, Error, Result};
pub use copy::{
    Copies, CopyOptions, Layout, LiveOverlay, Progress, Project, SAVED_SESSIONS, WorkingCopy,
};
pub use memory::MemoryBlobs;
pub use scan::scanner::Checkpoint;
pub use scan::{MAX_PATH_BYTES, MAX_SCANNED_FILE_BYTES, Source};
