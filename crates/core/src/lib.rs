//! Events, the pure loop and tool contracts, with no I/O.

pub mod blob;
pub mod conversation;
pub mod event;
mod id;

pub use blob::Hash;
pub use id::{EventId, SessionId};
