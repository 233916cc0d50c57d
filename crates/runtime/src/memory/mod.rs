//! Shared memory as a session sees it.

mod table;

pub use table::mount_table;
