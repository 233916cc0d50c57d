//! Which directory a session works on.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Error, Result, repo};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Project {
    /// The top of the repository or, without git, the directory itself. It has no symlink in it.
    pub root: PathBuf,
    /// Where the user stands, relative to `root`.
    pub subdir: PathBuf,
}

impl Project {
    pub fn discover(dir: &Path) -> Result<Project> {
        Project::discover_with_home(dir, std::env::home_dir().as_deref())
    }

    pub fn discover_with_home(dir: &Path, home: Option<&Path>) -> Result<Project> {
        let dir = dir.canonicalize().map_err(Error::io("open", dir))?;
        let found = fs::metadata(dir.join(".")).map_err(Error::io("open", &dir))?;
        let home = home.and_then(|home| home.canonicalize().ok());
        let too_wide = |dir: &Path| match &home {
            _ if dir.parent().is_none() => Some("the root directory"),
            Some(home) if home == dir => Some("your home directory"),
            Some(home) if home.starts_with(dir) => Some("a directory that holds your home"),
            _ => None,
        };
        if let Some(what) = too_wide(&dir) {
            return Err(Error::NotAProject { dir, what });
        }
        // Someone else's repository above, say in /tmp, must not widen what is copied.
        let owners = [found.uid(), rustix::process::geteuid().as_raw()];
        let is_top = |top: &&Path| {
            fs::symlink_metadata(top.join(".git")).is_ok_and(|it| owners.contains(&it.uid()))
                && repo::git_dir(top).is_some()
        };
        let mut above = dir.ancestors().take_while(|top| too_wide(top).is_none());
        let root = above.find(is_top).unwrap_or(&dir).to_owned();
        let subdir = dir.components().skip(root.components().count()).collect();
        Ok(Project { root, subdir })
    }
}
