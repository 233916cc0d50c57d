//! What a native sandbox sees, what holds its limits, and how its launcher is handed descriptors.
//!
//! It is worked out on the machine where the sandbox runs: by Outboard, or on a remote host by the
//! guest. So this crate is small and has no async runtime.

mod account;
pub mod container;
mod dotfiles;
mod environment;
mod error;
mod grants;
mod host;
mod image;
pub mod limits;
pub mod loan;
mod memory;
pub mod pass;
mod plan;
mod spec;
mod system;
mod toolchains;

pub use account::HOME as ACCOUNT_HOME;
pub use error::{Cause, LaunchError};
pub use grants::{Filter, Grants, System, Volume};
pub use host::Host;
pub use image::Image;
pub use memory::MemoryDir;
pub use plan::make;
pub use spec::{Environment, Mounts, Root, Spec};
