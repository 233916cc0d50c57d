//! What a session changed in the workspace, as a list and as a patch.

mod binary;
pub(crate) mod delta;
pub(crate) mod ignored;
pub(crate) mod patch;
pub(crate) mod text;

use outboard_core::Hash;
use outboard_core::blob::BlobRead;
use serde::{Deserialize, Serialize};

use crate::Result;
use delta::Item;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// A file or symlink that changed. `added` and `removed` count lines, and are 0 if it is binary.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileChange {
    pub path: Vec<u8>,
    pub kind: ChangeKind,
    pub added: u64,
    pub removed: u64,
    pub binary: bool,
}

/// The changes between two checkpoints, in the order of the patch.
pub fn changes(blobs: &dyn BlobRead, from: &Hash, to: &Hash) -> Result<Vec<FileChange>> {
    let mut changes = Vec::new();
    for delta in ignored::sift(blobs, from, to)?.changes {
        let Some(kind) = delta.kind() else { continue };
        let lines = texts(blobs, delta.leaves())?.map(|[old, new]| text::count(&old, &new));
        let (added, removed) = lines.unwrap_or_default();
        let binary = lines.is_none();
        changes.push(FileChange { path: delta.path, kind, added, removed, binary });
    }
    Ok(changes)
}

/// Both sides, if both are text. A symlink's text is its target.
fn texts(blobs: &dyn BlobRead, sides: [Option<&Item>; 2]) -> Result<Option<[Vec<u8>; 2]>> {
    let mut texts = [Vec::new(), Vec::new()];
    for (text, side) in texts.iter_mut().zip(sides) {
        match side {
            Some(Item::File { content, .. }) => match text::load(blobs, content)? {
                Some(bytes) => *text = bytes,
                None => return Ok(None),
            },
            Some(Item::Symlink { target }) => text.clone_from(target),
            Some(Item::Dir { .. }) | None => {}
        }
    }
    Ok(Some(texts))
}
