//! Reads an overlay's upper directory as a change to the live directory below it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use outboard_core::Hash;
use outboard_core::blob::BlobWrite;
use outboard_wire::scan::{Kind, Listing, Stat};

use super::disk::{self, Disk};
use crate::content::Content;
use crate::scan::MAX_SCANNED_FILE_BYTES;
use crate::scan::path::{self, GIT, SESSION, WORKSPACE};
use crate::tree::{self, Node, Tree};
use crate::{Error, Result};

/// Stands for what a file held before the user changed it, which nobody kept. It is binary, so
/// nothing merges with it: unless both made the same change, applying is a conflict.
const UNKNOWN: &[u8] = b"\0the file was changed while the command ran\0";

pub struct Upper<'a> {
    /// Holds the upper directory as `workspace`.
    pub upper: &'a Disk,
    pub lower: &'a Disk,
    /// The sandbox did not see these, so it has not removed them.
    pub covered: &'a BTreeSet<Vec<u8>>,
    pub started_at: i64,
    pub blobs: &'a dyn BlobWrite,
}

/// One path in the live directory and in the upper one.
#[derive(Default, Clone, Copy)]
struct Pair {
    lower: Option<Stat>,
    upper: Option<Stat>,
}

impl Upper<'_> {
    pub fn checkpoints(&self) -> Result<(Hash, Hash)> {
        self.upper.unlock(WORKSPACE)?;
        let (from, to) = self.compare(b"", true, true, false)?;
        let checkpoint = |workspace: Tree| {
            let areas = [(WORKSPACE, workspace), (SESSION, Tree::default())];
            let areas = areas.map(|(name, tree)| Ok((name.to_vec(), self.dir(tree, 0o755)?)));
            Tree { entries: areas.into_iter().collect::<Result<_>>()? }.store(self.blobs)
        };
        Ok((checkpoint(from)?, checkpoint(to)?))
    }

    /// The touched entries of a directory, before and after. With `replaced`, whatever the upper
    /// directory lacks has been removed.
    fn compare(
        &self,
        dir: &[u8],
        in_lower: bool,
        in_upper: bool,
        replaced: bool,
    ) -> Result<(Tree, Tree)> {
        tree::check_depth(path::depth(dir) + 1)?;
        let upper_dir = path::join(WORKSPACE, dir);
        let mut pairs: BTreeMap<Vec<u8>, Pair> = BTreeMap::new();
        for entry in if in_upper { self.upper.entries(&upper_dir)? } else { Vec::new() } {
            let lower =
                self.lower.root.stat(&path::join(dir, &entry.name)).ok().filter(|_| in_lower);
            let upper = Some(entry.stat).filter(|stat| stat.kind != Kind::Other);
            pairs.insert(entry.name, Pair { lower, upper });
        }
        let replaced = replaced || !in_upper || disk::is_opaque(self.upper, &upper_dir);
        if replaced && in_lower {
            match self.lower.root.list(dir) {
                Listing::Entries { entries, .. } => {
                    for entry in entries {
                        pairs.entry(entry.name).or_default().lower = Some(entry.stat);
                    }
                }
                Listing::Gone => {}
                Listing::Unreadable(it) => {
                    return Err(self.lower.error("list", dir)(io::Error::other(it)));
                }
            }
        }

        let (mut from, mut to) = (Tree::default(), Tree::default());
        for (name, mut pair) in pairs.into_iter().filter(|(name, _)| name != GIT) {
            let path = path::join(dir, &name);
            let seen = !self.covered.contains(&path);
            pair.lower = pair.lower.filter(|stat| seen && stat.kind != Kind::Other);
            let (before, after) = self.nodes(&path, pair, replaced)?;
            from.entries.extend(before.map(|node| (name.clone(), node)));
            to.entries.extend(after.map(|node| (name, node)));
        }
        Ok((from, to))
    }

    fn nodes(
        &self,
        path: &[u8],
        pair: Pair,
        replaced: bool,
    ) -> Result<(Option<Node>, Option<Node>)> {
        let is_dir = |stat: Option<Stat>| stat.is_some_and(|stat| stat.kind == Kind::Dir);
        let (from, to) = match (is_dir(pair.lower), is_dir(pair.upper)) {
            (false, false) => Default::default(),
            (in_lower, in_upper) => self.compare(path, in_lower, in_upper, replaced)?,
        };
        let before = pair.lower.map(|stat| match stat.kind {
            Kind::Dir => self.dir(from, stat.mode),
            _ if stat.ctime >= self.started_at => {
                Ok(Node::File { content: Content::store(self.blobs, UNKNOWN)?, mode: stat.mode })
            }
            _ => self.read(self.lower, path, stat),
        });
        let after = pair.upper.map(|stat| match stat.kind {
            Kind::Dir => self.dir(to, stat.mode),
            _ => self.read_upper(&path::join(WORKSPACE, path), stat),
        });
        Ok((before.transpose()?, after.transpose()?))
    }

    fn dir(&self, tree: Tree, mode: u16) -> Result<Node> {
        Ok(Node::Dir { tree: tree.store(self.blobs)?, mode })
    }

    fn read_upper(&self, path: &[u8], stat: Stat) -> Result<Node> {
        if stat.kind == Kind::File && stat.mode & 0o400 == 0 {
            self.upper.make_readable(path)?;
        }
        self.read(self.upper, path, stat)
    }

    fn read(&self, disk: &Disk, path: &[u8], stat: Stat) -> Result<Node> {
        if stat.kind == Kind::Symlink {
            let target = disk.root.read_link(path).map_err(disk.error("read", path))?;
            return Ok(Node::Symlink { target });
        }
        if stat.size > MAX_SCANNED_FILE_BYTES {
            return Err(Error::Limit {
                what: "a file",
                limit: MAX_SCANNED_FILE_BYTES,
                unit: "bytes",
            });
        }
        let file = disk.root.open_file(path).map_err(disk.error("read", path))?;
        Ok(Node::File { content: Content::store(self.blobs, file)?, mode: stat.mode })
    }
}
