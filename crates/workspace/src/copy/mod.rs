//! The private directories that sandboxes work in.
//!
//! ```text
//! projects/KEY/slots/N/     a reusable copy: workspace/, session/, work/ and its manifest
//! projects/KEY/layers/NAME/ a snapshot of ignored files, which never changes
//! projects/KEY/saved/ID     which layers a session had when it was last released
//! live/N/                   the upper directory of an overlay on a live directory
//! ```

mod begin;
pub mod caches;
mod disk;
mod fill;
mod hidden;
mod ignored;
mod installed;
mod judge;
mod layer;
mod live;
mod project;
mod restore;
mod saved;
mod slot;
mod survey;
mod sync;
mod upper;
pub(crate) mod working;

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use outboard_core::{Hash, SessionId};

pub use self::installed::Harvest;
pub use self::live::LiveOverlay;
pub use self::project::Project;
use self::saved::Records;
pub use self::saved::SAVED_SESSIONS;
use self::slot::Slot;
pub use self::working::WorkingCopy;
use crate::Result;
use crate::repo::Home;
use crate::repo::config::Config;
use crate::scan::path::{self, WORKSPACE};
use crate::scan::rules::{Patterns, Rules};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CopyOptions {
    /// In `.gitignore` syntax. Untracked matches are never copied or stored.
    pub hide: Vec<String>,
    /// Past this many bytes of ignored files, the largest are left out.
    pub ignored_limit: u64,
    /// Outboard's own directories, which are left out if they lie in the project.
    pub exclude: Vec<PathBuf>,
}

impl Default for CopyOptions {
    fn default() -> CopyOptions {
        let hide = [".env", ".env.local", ".env.*.local"].map(String::from).into();
        CopyOptions { hide, ignored_limit: 10 << 30, exclude: Vec::new() }
    }
}

/// Ignored directories and the rest are counted one after the other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub files: u64,
    pub bytes: u64,
    pub total_files: u64,
    pub total_bytes: u64,
}

/// What a sandbox mounts.
#[derive(Debug, Clone)]
pub struct Layout {
    /// Holds `workspace/`, `session/` and `work/`, which is overlayfs's and is empty.
    pub dir: PathBuf,
    /// If set, the workspace is a volatile `userxattr` overlay of `dir/workspace` on this.
    pub lower: Option<PathBuf>,
    /// Host directories, and where they are read-only inside. A later one may lie in an earlier.
    pub shared: Vec<(PathBuf, String)>,
    /// The sandbox's monitor holds this until every process is dead.
    pub lock: Arc<OwnedFd>,
}

#[derive(Debug, Clone)]
pub struct Copies {
    dir: PathBuf,
    options: CopyOptions,
    home: Home,
    layered: bool,
    installed: Option<PathBuf>,
    was_released: bool,
    saved_since: Option<SystemTime>,
}

impl Copies {
    /// Does no I/O.
    pub fn new(dir: PathBuf, options: CopyOptions) -> Copies {
        let home = Home::from_env();
        Copies {
            dir,
            options,
            home,
            layered: true,
            installed: None,
            was_released: false,
            saved_since: None,
        }
    }

    /// Takes git's global settings from this home directory, whatever the environment says.
    pub fn with_home(self, home: PathBuf) -> Copies {
        Copies { home: Home::at(home), ..self }
    }

    /// Puts ignored files into each copy, for a sandbox that cannot mount an overlay.
    pub fn without_layers(self) -> Copies {
        Copies { layered: false, ..self }
    }

    /// For a session that counts on saved ignored files. Its copy says so if they are not here.
    pub fn after_release(self, was_released: bool) -> Copies {
        Copies { was_released, ..self }
    }

    /// For a session whose last release came after this time. Ignored files that were saved here
    /// before it are not its latest, and its copy says so.
    pub fn saved_since(self, saved_since: Option<SystemTime>) -> Copies {
        Copies { saved_since, ..self }
    }

    /// Lays what [`WorkingCopy::harvest`] put in `dir` over the user's ignored files.
    pub fn with_installed(self, dir: Option<PathBuf>) -> Copies {
        Copies { installed: dir, ..self }
    }

    /// Gives a fork the saved ignored files of the first of `ancestors` that has any. They are then
    /// its own, whatever becomes of that session. No file is copied.
    pub fn inherit(&self, root: &Path, fork: SessionId, ancestors: &[SessionId]) -> Result<()> {
        let records = Records::new(&self.project_dir(root));
        let saved = ancestors.iter().find_map(|session| records.get(*session));
        saved.map_or(Ok(()), |saved| records.put(fork, &saved))
    }

    /// Removes a session's saved ignored files.
    pub fn forget(&self, session: SessionId) -> Result<()> {
        for records in self.projects().map(|project| Records::new(&project)) {
            if records.remove(session)? {
                records.sweep()?;
            }
        }
        Ok(())
    }

    /// Removes what neither a running sandbox nor a `live` session needs, and returns its size. A
    /// project that still has sessions keeps one copy, so that the next starts quickly.
    pub fn gc(&self, live: &HashSet<SessionId>) -> Result<u64> {
        live::sweep(&self.dir.join("live"))?;
        let mut bytes = 0;
        for project in self.projects() {
            let records = Records::new(&project);
            let (kept, dead): (Vec<_>, _) =
                records.sessions().into_iter().partition(|it| live.contains(it));
            dead.into_iter().try_for_each(|session| records.remove(session).map(drop))?;
            let slots = project.join("slots");
            for number in Slot::numbers(&slots).into_iter().skip(usize::from(!kept.is_empty())) {
                if let Some(slot) = Slot::try_take(&slots, number, slot::DYING_TIME)? {
                    bytes += slot.disk.size(b"")?;
                    slot.destroy()?;
                }
            }
            let current = || records.layers.current().filter(|_| !kept.is_empty());
            let wanted = || records.wanted_layers().into_iter().chain(current()).collect();
            bytes += records.layers.sweep(wanted, true)?;
        }
        Ok(bytes)
    }

    fn projects(&self) -> impl Iterator<Item = PathBuf> {
        let dir = self.dir.join("projects");
        disk::names(&dir).into_iter().map(move |name| dir.join(name))
    }

    fn project_dir(&self, root: &Path) -> PathBuf {
        let key = Hash::of(root.as_os_str().as_bytes()).to_string();
        self.dir.join("projects").join(&key[..16])
    }

    fn rules(&self, root: &Path, global: &Config) -> Rules {
        let global = Patterns::parse(&self.home.excludes(global, root));
        Rules { hide: self.hide(), global, exclude: self.excluded(root) }
    }

    fn hide(&self) -> Patterns {
        Patterns::parse(self.options.hide.join("\n").as_bytes())
    }

    /// Outboard's own directories that lie in the project, as paths of a checkpoint.
    fn excluded(&self, root: &Path) -> Vec<Vec<u8>> {
        let root = root.canonicalize().unwrap_or_else(|_| root.to_owned());
        let dirs =
            self.options.exclude.iter().chain([&self.dir]).flat_map(|dir| dir.canonicalize());
        dirs.filter_map(|dir| {
            let within = dir.strip_prefix(&root).ok()?.as_os_str().as_bytes();
            (!within.is_empty()).then(|| path::join(WORKSPACE, within))
        })
        .collect()
    }
}
