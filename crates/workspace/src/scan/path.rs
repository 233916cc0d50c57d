//! Paths within a checkpoint: bytes, `/`-separated, starting with an area's name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use outboard_wire::scan::{Area, AreaPath};

use crate::tree::area_name;

pub const WORKSPACE: &[u8] = area_name(Area::Workspace).as_bytes();
pub const SESSION: &[u8] = area_name(Area::Session).as_bytes();
pub const GIT: &[u8] = b".git";
pub const GITIGNORE: &[u8] = b".gitignore";

pub fn join(dir: &[u8], name: &[u8]) -> Vec<u8> {
    if dir.is_empty() || name.is_empty() {
        [dir, name].concat()
    } else {
        [dir, b"/", name].concat()
    }
}

/// The parent and the last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

/// The path itself, then each directory above it, up to its area.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| Some(split(path).0)).take_while(|it| !it.is_empty())
}

pub fn depth(path: &[u8]) -> usize {
    ancestors(path).count()
}

/// The path without its area's name.
pub fn in_area(path: &[u8]) -> &[u8] {
    path.split_once_str("/").map_or(b"", |(_, rest)| rest)
}

pub fn to_area(path: &[u8]) -> AreaPath {
    let area = if path.starts_with(SESSION) { Area::Session } else { Area::Workspace };
    AreaPath { area, path: in_area(path).to_vec() }
}

pub fn from_area(path: &AreaPath) -> Vec<u8> {
    join(area_name(path.area).as_bytes(), &path.path)
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// For messages: quoted, escaped, and as a user would name it.
pub fn show(path: &[u8]) -> String {
    match to_area(path) {
        AreaPath { area: Area::Workspace, path } if !path.is_empty() => {
            format!("{:?}", path.as_bstr())
        }
        AreaPath { area, path } => {
            format!("{:?}", join(area.mount_point().as_bytes(), &path).as_bstr())
        }
    }
}
