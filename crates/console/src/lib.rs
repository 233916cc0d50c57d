//! The pages in `console/`, as `build.rs` has built them.

/// Each file after its path. The error says why this build has none.
pub static FILES: Result<&[(&str, &[u8])], &str> = include!(concat!(env!("OUT_DIR"), "/files.rs"));
