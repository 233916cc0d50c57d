//! Paths that a permission rule keeps from a file tool, however they are reached.

use std::fs;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use crate::Result;
use crate::disk::MAX_SYMLINKS;

#[derive(Default)]
pub struct Guard(GlobSet);

impl Guard {
    /// The globs are absolute, and `*` in them stops at a slash.
    pub fn new(globs: &[String]) -> Result<Guard> {
        let mut set = GlobSet::builder();
        for glob in globs {
            set.add(GlobBuilder::new(glob).literal_separator(true).build()?);
        }
        Ok(Guard(set.build()?))
    }

    /// Whether `path`, or any link or file that it leads to, is guarded. It need not exist.
    pub fn forbids(&self, path: &Path) -> bool {
        !self.0.is_empty() && self.walk(PathBuf::new(), path, &mut 0).is_none()
    }

    /// [`Self::forbids`], without system calls, for a path that has no symlink in it.
    pub fn forbids_real(&self, path: &Path) -> bool {
        self.0.is_match(path)
    }

    /// Resolves `path` from `real` as the kernel would, unless that passes something guarded.
    fn walk(&self, mut real: PathBuf, path: &Path, links: &mut usize) -> Option<PathBuf> {
        for component in path.components() {
            match component {
                Component::CurDir => continue,
                Component::ParentDir => _ = real.pop(),
                _ => real.push(component),
            }
            if self.forbids_real(&real) {
                return None;
            }
            // Past the kernel's limit on links, the call itself fails.
            if let Some(target) = fs::read_link(&real).ok().filter(|_| *links <= MAX_SYMLINKS) {
                *links += 1;
                real.pop();
                real = self.walk(real, &target, links)?;
            }
        }
        Some(real)
    }
}
