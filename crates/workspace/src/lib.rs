//! Content-addressed trees, working copies, diff and apply.

mod apply;
mod beneath;
mod branch;
pub mod content;
mod diff;
mod extract;
mod error;
mod format;
mod memory;
pub mod tree;

pub use apply::{Applied, Applier};
pub use branch::Branched;
pub use diff::patch::write_patch;
pub use diff::{ChangeKind, FileChange, changes};
pub use extract::extract;
pub use error::{Conflict, Error, Result};
pub use memory::MemoryBlobs;
