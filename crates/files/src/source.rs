//! Where the tools find files: on the disk, or in a store.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::Result;
use crate::gaps::SharedGaps;
use crate::guard::Guard;
use crate::pattern::{Pattern, States};

pub(crate) trait Source: Sync {
    type File: Read;

    /// A path as a model wrote it, made absolute.
    fn resolve(&self, given: &str, cwd: &Path) -> Result<PathBuf>;

    /// Fails if nothing is there.
    fn is_dir(&self, path: &Path) -> io::Result<bool>;

    /// Whether `path`, or anything that it leads to, is guarded.
    fn is_guarded(&self, path: &Path, guard: &Guard) -> bool;

    /// Opens a regular file, and gives its size.
    fn open(&self, path: &Path) -> Result<(Self::File, u64)>;

    /// Creates or replaces a file.
    fn replace(&self, path: &Path, content: &[u8]) -> Result<()>;

    /// The entries of `dir` that may match.
    fn candidates(&self, pattern: &Pattern, states: &States, dir: &Path) -> io::Result<Entries>;

    fn modified(&self, path: &Path) -> Option<SystemTime>;

    /// Shows what is below `root` to visitors, one for each thread that it uses.
    fn walk<'v>(
        &self,
        root: &Path,
        gaps: &SharedGaps,
        visitor: &dyn Fn() -> Visitor<'v, Self::File>,
    ) -> Result<()>;

    /// What to add to "no such file".
    fn hint(&self, given: &str, path: &Path, cwd: &Path, guard: &Guard) -> String;
}

pub(crate) type Entries = BTreeMap<OsString, Kind>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Dir,
    LinkToDir,
    Other,
}

pub(crate) type Visitor<'v, File> = Box<dyn FnMut(Visit<File>) -> Step + Send + 'v>;

pub(crate) struct Visit<'a, File> {
    pub path: &'a Path,
    /// The same, with no symlink in it.
    pub real: &'a Path,
    pub is_dir: bool,
    /// Only a regular file can be opened.
    pub open: Option<&'a dyn Fn() -> Result<File>>,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Step {
    Continue,
    /// Leave out what is below this.
    Skip,
    Quit,
}
