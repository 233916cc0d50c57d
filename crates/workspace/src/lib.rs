//! Content-addressed trees, working copies, diff and apply.

pub mod content;
mod error;
mod format;
mod memory;
pub mod tree;

pub use error::{Conflict, Error, Result};
pub use memory::MemoryBlobs;
