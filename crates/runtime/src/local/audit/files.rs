//! Finding the checkpointed files that hold a secret.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Write};

use outboard_core::Hash;
use outboard_core::blob::BlobRead;
use outboard_workspace::tree::{Node, Tree};

use crate::audit::{MAX_FILES_NAMED, Secret};

/// Each distinct content is read once, and named by one of its paths.
pub fn holding(
    blobs: &dyn BlobRead,
    checkpoints: BTreeSet<Hash>,
    secret: &Secret,
) -> outboard_workspace::Result<Vec<String>> {
    let mut waiting: Vec<_> = checkpoints.into_iter().map(|tree| (String::new(), tree)).collect();
    let (mut trees, mut files, mut found) = (HashSet::new(), HashSet::new(), BTreeSet::new());
    while let Some((dir, tree)) = waiting.pop() {
        for (name, node) in Tree::load(blobs, &tree)?.entries {
            let name = String::from_utf8_lossy(&name);
            let path = match (dir.as_str(), &*name) {
                ("", "session") => "/mnt/session".to_owned(),
                _ => format!("{dir}/{name}"),
            };
            let mut search = Search { secret, tail: Vec::new(), found: secret.is_in(&name) };
            match node {
                Node::Dir { tree, .. } if trees.insert(tree) => waiting.push((path.clone(), tree)),
                Node::File { content, .. } if files.insert(content.hash) => {
                    content.write_to(blobs, &mut search)?;
                }
                Node::Symlink { target } => search.take(&target),
                _ => {}
            }
            if search.found && found.len() < MAX_FILES_NAMED {
                found.insert(secret.mask(&path));
            }
        }
    }
    Ok(found.into_iter().collect())
}

struct Search<'a> {
    secret: &'a Secret,
    /// The end of what came before, where a match may have begun.
    tail: Vec<u8>,
    found: bool,
}

impl Search<'_> {
    fn take(&mut self, bytes: &[u8]) {
        self.tail.extend(bytes);
        self.found = self.found || self.secret.is_in(&String::from_utf8_lossy(&self.tail));
        self.tail.drain(..self.tail.len().saturating_sub(self.secret.longest()));
    }
}

impl Write for Search<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.take(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
