//! The paths at which two trees differ, found without reading the subtrees that they share.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use outboard_core::Hash;
use outboard_core::blob::BlobRead;
use outboard_wire::scan::Area;
use serde::{Deserialize, Serialize};

use super::ChangeKind;
use crate::beneath::join;
use crate::content::Content;
use crate::tree::{self, Node, Size, Tree};
use crate::{Error, Result};

/// The most that the changed paths may add up to, since all are held in memory.
const MAX_TOTAL_PATH_BYTES: u64 = 1 << 30;

/// One entry, without what is below it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    File { content: Content, mode: u16 },
    Symlink { target: Vec<u8> },
    Dir { mode: u16 },
}

impl Item {
    pub fn is_dir(&self) -> bool {
        matches!(self, Item::Dir { .. })
    }
}

impl From<Node> for Item {
    fn from(node: Node) -> Item {
        match node {
            Node::File { content, mode } => Item::File { content, mode },
            Node::Symlink { target } => Item::Symlink { target },
            Node::Dir { mode, .. } => Item::Dir { mode },
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Delta {
    pub path: Vec<u8>,
    pub old: Option<Item>,
    pub new: Option<Item>,
}

impl Delta {
    /// Both sides as git sees them: a directory is nothing.
    pub fn leaves(&self) -> [Option<&Item>; 2] {
        [&self.old, &self.new].map(|side| side.as_ref().filter(|item| !item.is_dir()))
    }

    /// `None` if only a directory changed.
    pub fn kind(&self) -> Option<ChangeKind> {
        match self.leaves() {
            [None, None] => None,
            [None, Some(_)] => Some(ChangeKind::Added),
            [Some(_), None] => Some(ChangeKind::Deleted),
            [Some(_), Some(_)] => Some(ChangeKind::Modified),
        }
    }
}

/// Between the workspaces of two checkpoints.
pub fn between(blobs: &dyn BlobRead, from: &Hash, to: &Hash) -> Result<Vec<Delta>> {
    let workspace = |checkpoint| tree::area(blobs, checkpoint, Area::Workspace);
    of_trees(blobs, Some(workspace(from)?), Some(workspace(to)?))
}

/// A directory comes before what is in it. Git directories are left out.
pub fn of_trees(blobs: &dyn BlobRead, old: Option<Hash>, new: Option<Hash>) -> Result<Vec<Delta>> {
    let folded = Comparison { blobs, known: HashMap::new() }.compare((old, new), 0)?;
    let mut deltas = Vec::new();
    folded.unfold(b"", &mut deltas, &mut 0)?;
    Ok(deltas)
}

/// `.git`, and what case-insensitive and Windows file systems take for it.
fn is_git_name(name: &[u8]) -> bool {
    let stem = name.split(|byte| b":\\".contains(byte)).next().unwrap_or(name);
    let padding = stem.iter().rev().take_while(|byte| b". ".contains(byte)).count();
    let stem = &stem[..stem.len() - padding];
    stem.eq_ignore_ascii_case(b".git") || stem.eq_ignore_ascii_case(b"git~1")
}

/// The differences in one directory. Repeats are shared, so that the whole is measured, and
/// perhaps refused, before any of it is unfolded.
#[derive(Default)]
struct Folded {
    entries: Vec<(Delta, Option<Rc<Folded>>)>,
    size: Size,
}

impl Folded {
    fn unfold(&self, dir: &[u8], deltas: &mut Vec<Delta>, path_bytes: &mut u64) -> Result<()> {
        for (delta, below) in &self.entries {
            let path = join(dir, &delta.path);
            *path_bytes += path.len() as u64;
            if *path_bytes > MAX_TOTAL_PATH_BYTES {
                let (what, limit) = ("the list of changed paths", MAX_TOTAL_PATH_BYTES);
                return Err(Error::Limit { what, limit, unit: "bytes" });
            }
            if delta.old != delta.new {
                deltas.push(Delta { path: path.clone(), ..delta.clone() });
            }
            if let Some(below) = below {
                below.unfold(&path, deltas, path_bytes)?;
            }
        }
        Ok(())
    }
}

type Pair = (Option<Hash>, Option<Hash>);

struct Comparison<'a> {
    blobs: &'a dyn BlobRead,
    known: HashMap<Pair, Rc<Folded>>,
}

impl Comparison<'_> {
    fn compare(&mut self, pair: Pair, depth: usize) -> Result<Rc<Folded>> {
        if let Some(known) = self.known.get(&pair) {
            return Ok(known.clone());
        }
        tree::check_depth(depth)?;
        let mut sides: BTreeMap<Vec<u8>, [Option<Node>; 2]> = BTreeMap::new();
        for (side, hash) in [pair.0, pair.1].iter().enumerate() {
            let Some(hash) = hash else { continue };
            for (name, node) in Tree::load(self.blobs, hash)?.entries {
                sides.entry(name).or_default()[side] = Some(node);
            }
        }
        sides.retain(|name, [old, new]| old != new && !is_git_name(name));

        let mut folded = Folded::default();
        for (path, [old, new]) in sides {
            let subtrees = (subtree(&old), subtree(&new));
            let differ = subtrees.0 != subtrees.1;
            let below = differ.then(|| self.compare(subtrees, depth + 1)).transpose()?;
            let size_below = below.as_ref().map(|below| below.size).unwrap_or_default();
            folded.size.add(bytes(&old).max(bytes(&new)), size_below)?;
            let delta = Delta { path, old: old.map(Item::from), new: new.map(Item::from) };
            folded.entries.push((delta, below));
        }
        Ok(self.known.entry(pair).or_insert(Rc::new(folded)).clone())
    }
}

fn subtree(node: &Option<Node>) -> Option<Hash> {
    match node {
        Some(Node::Dir { tree, .. }) => Some(*tree),
        _ => None,
    }
}

fn bytes(node: &Option<Node>) -> u64 {
    match node {
        Some(Node::File { content, .. }) => content.size,
        _ => 0,
    }
}
