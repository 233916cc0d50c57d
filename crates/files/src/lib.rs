//! Reading, editing, searching and listing files.
//!
//! [`perform`] runs a file tool against the disk. What the tools do with bytes is in [`read`],
//! [`edit`] and [`search`], which take readers and slices and so serve files stored anywhere.

mod diff;
mod disk;
pub mod edit;
mod error;
mod excerpt;
pub mod listing;
pub mod pattern;
pub mod read;
pub mod scan;
pub mod search;
mod stop;
mod text;

pub use disk::perform;
pub use error::{Error, Result};
pub use stop::Stop;
