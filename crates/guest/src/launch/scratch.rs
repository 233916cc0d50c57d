//! The writable directories that live in memory.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;

use rustix::fs::CWD;

use super::root::{PLAIN_ATTRIBUTES, create, place};
use super::sources::clone_tree;

/// Where the shared tmpfs is on the bench.
const SHARED: &str = "scratch";
/// Inodes take memory that a tmpfs's size does not cover, so there is one for this many bytes.
const BYTES_PER_INODE: u64 = 8 << 10;
/// For the sandbox's own mount points and dotfiles.
const SPARE_INODES: u64 = 256;

/// A new, empty one. With a `size`, all of them are parts of one tmpfs of that size.
pub fn directory(mode: u32, size: Option<u64>) -> io::Result<OwnedFd> {
    let Some(size) = size else {
        return create("tmpfs", &[("mode", &format!("{mode:o}"))], PLAIN_ATTRIBUTES);
    };
    if !fs::exists(SHARED)? {
        let inodes = (size / BYTES_PER_INODE + SPARE_INODES).to_string();
        let options = [("size", &*size.to_string()), ("nr_inodes", &inodes)];
        place(&create("tmpfs", &options, PLAIN_ATTRIBUTES)?, SHARED)?;
    }
    let path = format!("{SHARED}/{}", fs::read_dir(SHARED)?.count());
    DirBuilder::new().mode(mode).create(&path)?;
    clone_tree(CWD, &path)
}
