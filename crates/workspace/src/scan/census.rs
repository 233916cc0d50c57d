//! Counts over a whole manifest, kept up to date so that no checkpoint has to go through it.

use std::collections::HashMap;

use outboard_wire::scan::Kind;

use super::manifest::{Dir, Manifest};

#[derive(Default)]
pub struct Census {
    paths: u64,
    /// How many paths each file has. A write shows only in the directory it went through.
    links: HashMap<u64, u32>,
}

impl Census {
    pub fn of(manifest: &Manifest) -> Census {
        let mut census = Census::default();
        manifest.tree_dirs().for_each(|(_, dir)| census.add(dir));
        census
    }

    /// The entries of all directories that are not ignored.
    pub fn paths(&self) -> u64 {
        self.paths
    }

    pub fn is_linked(&self, inode: u64) -> bool {
        self.links.get(&inode).is_some_and(|count| *count > 1)
    }

    pub fn add(&mut self, dir: &Dir) {
        self.count(dir, 1);
    }

    pub fn remove(&mut self, dir: &Dir) {
        self.count(dir, -1);
    }

    fn count(&mut self, dir: &Dir, change: i32) {
        if !dir.ignored {
            self.paths = self.paths.saturating_add_signed(dir.entries.len() as i64 * change as i64);
        }
        for entry in dir.entries.iter().filter(|it| it.stat.kind == Kind::File && it.in_tree()) {
            let count = self.links.entry(entry.stat.inode).or_default();
            *count = count.saturating_add_signed(change);
            if *count == 0 {
                self.links.remove(&entry.stat.inode);
            }
        }
    }
}
