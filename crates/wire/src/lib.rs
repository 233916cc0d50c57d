//! The guest protocol's messages and framing.

pub mod container;
pub mod disk;
pub mod file;
pub mod frame;
pub mod launch;
pub mod limits;
pub mod machine;
pub mod memory;
pub mod message;
pub mod parcel;
pub mod pod;
pub mod process;
pub mod remote;
pub mod scan;
pub mod screen;
pub mod terminal;
pub mod wasi;
