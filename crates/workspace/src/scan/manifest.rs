//! What is known about a directory tree: for each path its `stat`, and what it then held.

use std::collections::BTreeMap;
use std::time::Duration;

use outboard_core::Hash;
use outboard_core::blob::BlobWrite;
use outboard_wire::scan::{Kind, Stat};
use serde::{Deserialize, Serialize};

use super::path::{self, SESSION, WORKSPACE};
use crate::Result;
use crate::content::Content;
use crate::tree::{Node, Tree};

const SECOND: i64 = 1_000_000_000;

/// Directories by path. A parent sorts before everything below it.
pub type Dirs = BTreeMap<Vec<u8>, Dir>;

/// The empty path is the checkpoint itself, whose entries are the areas.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub dirs: Dirs,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Dir {
    /// Sorted by name.
    pub entries: Vec<Entry>,
    /// The stored tree that says exactly what `entries` say, if there is one.
    pub tree: Option<Hash>,
    /// It is an ignored directory or lies in one, and so belongs to no tree.
    pub ignored: bool,
    #[serde(with = "serde_bytes")]
    pub gitignore: Vec<u8>,
    /// While a copy is brought up to date: its mode and time have to be set afterwards.
    #[serde(skip)]
    pub touched: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub stat: Stat,
    pub item: Item,
    /// Set while this is an untouched copy of another file.
    pub origin: Option<Origin>,
    /// An equal `stat` does not prove that `item` is still true.
    pub unsure: bool,
    /// While a copy is brought up to date: it is there already.
    #[serde(skip)]
    pub present: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    File(Content),
    Symlink(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The hash is known once the directory is sealed.
    Dir(Option<Hash>),
    /// A file or symlink of the tree that has yet to be read.
    Unread,
    /// Part of a copy, but of no tree.
    Ignored,
    /// Part of neither: a socket, a hidden file, one past a limit.
    Skipped,
}

/// With the size, mode and time that a copy keeps, this identifies one state of the original.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub ctime: i64,
    pub inode: u64,
}

impl Entry {
    /// As found by a listing that began at `listed_at`.
    pub fn listed(name: Vec<u8>, stat: Stat, item: Item, listed_at: i64) -> Entry {
        // A file written within one tick of the listing can be written again without its times
        // moving. Whole seconds betray a file system whose tick is as long as two of them.
        let tick = if stat.ctime % SECOND == 0 { 2 * SECOND } else { 0 };
        let unsure = stat.ctime.saturating_add(tick) >= listed_at;
        Entry { name, stat, item, origin: None, unsure, present: false }
    }

    /// Before a file is read. A large one is not worth reading twice, so its tick is waited out:
    /// a write is then either in what is read, or has moved its times.
    pub fn outwait_tick(&mut self) {
        const LARGE: u64 = 32 << 20;
        // Twice the longest of Linux's.
        const TICK: Duration = Duration::from_millis(20);
        if self.unsure && self.stat.size >= LARGE && self.stat.ctime % SECOND != 0 {
            std::thread::sleep(TICK);
            self.unsure = false;
        }
    }

    /// One that is on no disk yet.
    pub fn planned(name: &[u8], item: Item, mode: u16) -> Entry {
        let (kind, size) = match &item {
            Item::File(content) => (Kind::File, content.size),
            Item::Symlink(_) => (Kind::Symlink, 0),
            _ => (Kind::Dir, 0),
        };
        let stat = Stat { kind, mode, size, mtime: 0, ctime: 0, inode: 0 };
        Entry { name: name.to_vec(), stat, item, origin: None, unsure: false, present: false }
    }

    pub fn from_node(name: &[u8], node: Node) -> Entry {
        match node {
            Node::File { content, mode } => Entry::planned(name, Item::File(content), mode),
            Node::Symlink { target } => Entry::planned(name, Item::Symlink(target), 0o777),
            Node::Dir { tree, mode } => Entry::planned(name, Item::Dir(Some(tree)), mode),
        }
    }

    pub fn in_tree(&self) -> bool {
        !matches!(self.item, Item::Ignored | Item::Skipped)
    }

    pub fn is_dir(&self) -> bool {
        self.stat.kind == Kind::Dir
    }

    /// Whether this was copied from a file that looked like `original`, and is untouched since.
    pub fn is_copy_of(&self, original: &Stat) -> bool {
        let keeps = |stat: &Stat| (stat.kind, stat.mode, stat.size, stat.mtime);
        self.origin == Some(Origin { ctime: original.ctime, inode: original.inode })
            && keeps(&self.stat) == keeps(original)
    }

    pub fn says_the_same(&self, other: &Entry) -> bool {
        (&self.name, &self.item, self.stat.mode) == (&other.name, &other.item, other.stat.mode)
    }

    fn node(&self) -> Option<Node> {
        let mode = self.stat.mode;
        match &self.item {
            Item::File(content) => Some(Node::File { content: *content, mode }),
            Item::Symlink(target) => Some(Node::Symlink { target: target.clone() }),
            Item::Dir(tree) => Some(Node::Dir { tree: (*tree)?, mode }),
            Item::Unread | Item::Ignored | Item::Skipped => None,
        }
    }
}

impl Dir {
    fn find(&self, name: &[u8]) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| entry.name.as_slice().cmp(name))
    }

    pub fn get(&self, name: &[u8]) -> Option<&Entry> {
        self.find(name).ok().map(|index| &self.entries[index])
    }

    pub fn get_mut(&mut self, name: &[u8]) -> Option<&mut Entry> {
        self.find(name).ok().map(|index| &mut self.entries[index])
    }

    pub fn insert(&mut self, entry: Entry) {
        match self.find(&entry.name) {
            Ok(index) => self.entries[index] = entry,
            Err(index) => self.entries.insert(index, entry),
        }
    }

    pub fn remove(&mut self, name: &[u8]) -> Option<Entry> {
        self.find(name).ok().map(|index| self.entries.remove(index))
    }

    fn says_the_same(&self, other: &Dir) -> bool {
        let mut others = other.entries.iter().filter(|entry| entry.in_tree());
        let mut ours = self.entries.iter().filter(|entry| entry.in_tree());
        ours.all(|entry| others.next().is_some_and(|other| entry.says_the_same(other)))
            && others.next().is_none()
    }
}

/// Two empty areas.
impl Default for Manifest {
    fn default() -> Manifest {
        let areas = [SESSION, WORKSPACE];
        let entries = areas.map(|name| Entry::planned(name, Item::Dir(None), 0o755)).into();
        let mut dirs = Dirs::from(areas.map(|name| (name.to_vec(), Dir::default())));
        dirs.insert(Vec::new(), Dir { entries, ..Dir::default() });
        Manifest { dirs }
    }
}

impl Manifest {
    /// The checkpoint that every hash in here belongs to.
    pub fn tree(&self) -> Option<Hash> {
        self.dirs.get(b"".as_slice())?.tree
    }

    pub fn entry(&self, path: &[u8]) -> Option<&Entry> {
        let (parent, name) = path::split(path);
        self.dirs.get(parent)?.get(name)
    }

    pub fn entry_mut(&mut self, path: &[u8]) -> Option<&mut Entry> {
        let (parent, name) = path::split(path);
        self.dirs.get_mut(parent)?.get_mut(name)
    }

    /// The directory at `path`, unless it is ignored.
    pub fn tree_dir(&self, path: &[u8]) -> Option<&Dir> {
        self.dirs.get(path).filter(|dir| !dir.ignored)
    }

    pub fn tree_dirs(&self) -> impl Iterator<Item = (&[u8], &Dir)> {
        let dirs = self.dirs.iter().filter(|(path, dir)| !path.is_empty() && !dir.ignored);
        dirs.map(|(path, dir)| (path.as_slice(), dir))
    }

    /// The outermost ignored entries, with their paths.
    pub fn ignored_roots(&self) -> impl Iterator<Item = (Vec<u8>, &Entry)> {
        self.tree_dirs().flat_map(|(path, dir)| {
            let ignored = dir.entries.iter().filter(|entry| entry.item == Item::Ignored);
            ignored.map(move |entry| (path::join(path, &entry.name), entry))
        })
    }

    /// Puts `entry` into the directory `parent`, which is added if need be.
    pub fn insert(&mut self, parent: &[u8], entry: Entry) {
        if !self.dirs.contains_key(parent) {
            let (above, name) = path::split(parent);
            self.insert(above, Entry::planned(name, Item::Dir(None), 0o755));
        }
        if entry.is_dir() {
            self.dirs.entry(path::join(parent, &entry.name)).or_default();
        }
        self.dirs.entry(parent.to_vec()).or_default().insert(entry);
    }

    /// Takes out the directory at `path` and all below it, but not its entry in its parent.
    pub fn remove_dirs(&mut self, path: &[u8]) -> Vec<Dir> {
        let Some(top) = self.dirs.remove(path) else { return Vec::new() };
        // '0' is the byte after '/'.
        let below = [path, b"/"].concat()..[path, b"0"].concat();
        self.dirs.extract_if(below, |_, _| true).map(|(_, dir)| dir).chain([top]).collect()
    }
}

/// Stores a tree for each of `dirs` that differs from `stored`, from the leaves up. `dirs` must
/// hold the parent of each of its directories. Returns the checkpoint.
pub fn seal(dirs: &mut Dirs, stored: Option<&Manifest>, blobs: &dyn BlobWrite) -> Result<Hash> {
    let mut sealed: BTreeMap<&[u8], Vec<(&[u8], Hash)>> = BTreeMap::new();
    let mut last = Hash([0; 32]);
    for (path, dir) in dirs.iter_mut().rev().filter(|(_, dir)| !dir.ignored) {
        for (name, tree) in sealed.remove(path.as_slice()).unwrap_or_default() {
            if let Some(Entry { item: Item::Dir(hash), .. }) = dir.get_mut(name) {
                *hash = Some(tree);
            }
        }
        let same = stored.and_then(|it| it.tree_dir(path)).filter(|old| old.says_the_same(dir));
        last = match same.and_then(|old| old.tree) {
            Some(tree) => tree,
            None => {
                let nodes = dir.entries.iter().filter_map(|it| Some((it.name.clone(), it.node()?)));
                Tree { entries: nodes.collect() }.store(blobs)?
            }
        };
        dir.tree = Some(last);
        let (parent, name) = path::split(path);
        sealed.entry(parent).or_default().push((name, last));
    }
    Ok(last)
}
