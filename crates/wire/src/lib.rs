//! The guest protocol's messages and framing.

pub mod file;
pub mod scan;
