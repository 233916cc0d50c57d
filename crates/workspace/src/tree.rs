//! Directories as content-addressed blobs. A tree may come from anyone's export, so every name is
//! checked on the way in, and whoever unfolds a tree into paths calls [`measure`] first.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use outboard_core::Hash;
use outboard_core::blob::{BlobRead, BlobWrite};
use outboard_wire::scan::Area;
use serde::{Deserialize, Serialize};

use crate::content::Content;
use crate::format::{self, Kind};
use crate::{Error, Result};

/// The longest name, as on Linux's file systems.
pub const MAX_NAME_BYTES: usize = 255;
/// The longest target of a symlink, as on Linux.
pub const MAX_TARGET_BYTES: usize = 4095;
/// The most names in one path.
pub const MAX_DEPTH: usize = 256;
/// The most paths that a tree, or the difference of two, may unfold to.
pub const MAX_PATHS: u64 = 5_000_000;
/// The most file content that a tree may unfold to.
pub const MAX_TREE_BYTES: u64 = 1 << 40;

/// `mode` is the nine permission bits: a tree cannot hold a setuid, setgid or sticky bit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    File {
        content: Content,
        mode: u16,
    },
    Symlink {
        #[serde(with = "serde_bytes")]
        target: Vec<u8>,
    },
    Dir {
        tree: Hash,
        mode: u16,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tree {
    pub entries: BTreeMap<Vec<u8>, Node>,
}

impl Tree {
    pub fn load(blobs: &dyn BlobRead, hash: &Hash) -> Result<Tree> {
        let entries: Vec<(Vec<u8>, Node)> = format::get(blobs, Kind::Tree, hash)?;
        if !entries.is_sorted_by(|a, b| a.0 < b.0) {
            return Err(Kind::Tree.malformed(hash));
        }
        let tree = Tree { entries: entries.into_iter().collect() };
        tree.check()?;
        Ok(tree)
    }

    pub fn store(&self, blobs: &dyn BlobWrite) -> Result<Hash> {
        self.check()?;
        format::put(blobs, Kind::Tree, &self.entries)
    }

    fn check(&self) -> Result<()> {
        for (name, node) in &self.entries {
            check_name(name)?;
            let reason = match node {
                Node::File { mode, .. } | Node::Dir { mode, .. } if *mode > 0o777 => {
                    "its mode has more than the nine permission bits"
                }
                Node::Symlink { target }
                    if !(1..=MAX_TARGET_BYTES).contains(&target.len()) || target.contains(&0) =>
                {
                    "it is a symlink whose target is empty, too long or has a NUL byte"
                }
                _ => continue,
            };
            return Err(Error::BadName { name: name.clone(), reason });
        }
        Ok(())
    }
}

/// Accepts only what names exactly one entry of a directory.
pub fn check_name(name: &[u8]) -> Result<()> {
    let reason = match name {
        b"" => "it is empty",
        b"." | b".." => "it names another directory",
        _ if name.len() > MAX_NAME_BYTES => "it is longer than 255 bytes",
        _ if name.contains(&b'/') => "it contains a slash",
        _ if name.contains(&0) => "it contains a NUL byte",
        _ => return Ok(()),
    };
    Err(Error::BadName { name: name[..name.len().min(MAX_NAME_BYTES)].to_vec(), reason })
}

/// The name of an area's directory in a checkpoint.
pub const fn area_name(area: Area) -> &'static str {
    match area {
        Area::Workspace => "workspace",
        Area::Session => "session",
    }
}

/// The tree of one area of a checkpoint.
pub fn area(blobs: &dyn BlobRead, checkpoint: &Hash, area: Area) -> Result<Hash> {
    match Tree::load(blobs, checkpoint)?.entries.get(area_name(area).as_bytes()) {
        Some(Node::Dir { tree, .. }) => Ok(*tree),
        _ => Err(Error::Malformed { hash: *checkpoint, expected: "checkpoint" }),
    }
}

/// The node at a `/`-separated path, following no symlink. The empty path is `tree` itself.
pub fn lookup(blobs: &dyn BlobRead, tree: &Hash, path: &[u8]) -> Result<Option<Node>> {
    let mut node = Some(Node::Dir { tree: *tree, mode: 0o755 });
    for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
        let Some(Node::Dir { tree, .. }) = node else { return Ok(None) };
        node = Tree::load(blobs, &tree)?.entries.remove(name);
    }
    Ok(node)
}

/// Adds `root` and every blob below it to `seen`, skipping the trees that `seen` already has.
/// After an error `seen` is incomplete, and must not be used to decide what to delete.
pub fn reach(blobs: &dyn BlobRead, root: &Hash, seen: &mut HashSet<Hash>) -> Result<()> {
    let mut pending = vec![*root];
    while let Some(hash) = pending.pop() {
        if !seen.insert(hash) {
            continue;
        }
        for node in Tree::load(blobs, &hash)?.entries.into_values() {
            match node {
                Node::File { content, .. } => content.reach(blobs, seen)?,
                Node::Dir { tree, .. } => pending.push(tree),
                Node::Symlink { .. } => {}
            }
        }
    }
    Ok(())
}

/// What a tree unfolds to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub paths: u64,
    pub bytes: u64,
    pub depth: usize,
}

impl Size {
    /// Counts one more entry, with its own `bytes` and all that is `below` it.
    pub(crate) fn add(&mut self, bytes: u64, below: Size) -> Result<()> {
        self.paths += 1 + below.paths;
        self.bytes = self.bytes.saturating_add(bytes).saturating_add(below.bytes);
        self.depth = self.depth.max(1 + below.depth);
        if self.paths > MAX_PATHS {
            return Err(Error::Limit { what: "a tree", limit: MAX_PATHS, unit: "paths" });
        }
        if self.bytes > MAX_TREE_BYTES {
            return Err(Error::Limit { what: "a tree", limit: MAX_TREE_BYTES, unit: "bytes" });
        }
        check_depth(self.depth)
    }
}

pub(crate) fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        let limit = MAX_DEPTH as u64;
        return Err(Error::Limit { what: "a path", limit, unit: "nested directories" });
    }
    Ok(())
}

/// Refuses a tree past this module's limits. Each distinct subtree is read once, so a few blobs
/// that unfold to billions of paths are refused at once.
pub fn measure(blobs: &dyn BlobRead, root: &Hash) -> Result<Size> {
    Survey { blobs, sizes: HashMap::new(), on_file: &mut |_| Ok(()) }.size(root, 0)
}

/// For trees from outside, before they join a store: [`measure`] each root, and read each file
/// once, to prove that every blob is present and is of the kind that its parent claims.
pub fn verify(blobs: &dyn BlobRead, roots: &[Hash]) -> Result<()> {
    let mut read = HashSet::new();
    let on_file = &mut |content: &Content| match read.insert(*content) {
        true => content.write_to(blobs, &mut io::sink()),
        false => Ok(()),
    };
    let mut survey = Survey { blobs, sizes: HashMap::new(), on_file };
    roots.iter().try_for_each(|root| survey.size(root, 0).map(drop))
}

struct Survey<'a> {
    blobs: &'a dyn BlobRead,
    sizes: HashMap<Hash, Size>,
    on_file: &'a mut dyn FnMut(&Content) -> Result<()>,
}

impl Survey<'_> {
    fn size(&mut self, hash: &Hash, depth: usize) -> Result<Size> {
        if let Some(size) = self.sizes.get(hash) {
            return Ok(*size);
        }
        check_depth(depth)?;
        let mut size = Size::default();
        for node in Tree::load(self.blobs, hash)?.entries.values() {
            match node {
                Node::File { content, .. } => {
                    size.add(content.size, Size::default())?;
                    (self.on_file)(content)?;
                }
                Node::Symlink { .. } => size.add(0, Size::default())?,
                Node::Dir { tree, .. } => size.add(0, self.size(tree, depth + 1)?)?,
            }
        }
        self.sizes.insert(*hash, size);
        Ok(size)
    }
}
