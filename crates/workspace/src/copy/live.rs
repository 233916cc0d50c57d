//! A throwaway overlay on the user's live directory, for one command. Nothing is copied: only
//! what would give away secrets is covered.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use outboard_core::Hash;
use outboard_core::blob::BlobWrite;
use outboard_wire::scan::{Kind, Listing};

use super::disk::{self, Disk};
use super::hidden::{self, Hidden, MAX_SEARCHED_NAMES};
use super::slot::Slot;
use super::survey::share;
use super::upper::Upper;
use super::{Copies, Layout};
use crate::repo::config::{Config, LAYOUT, MAX_CONFIG_BYTES};
use crate::repo::{self, EMPTY_DIRS, Repository};
use crate::scan::path::{self, GIT, WORKSPACE, as_path};
use crate::{Error, Result};

/// How deep submodules of submodules are followed.
const MAX_SUBMODULE_DEPTH: usize = 16;

/// Cleans up when it is dropped. What a killed owner leaves, the next one removes.
pub struct LiveOverlay {
    slot: Slot,
    lower: Disk,
    shared: Vec<(PathBuf, String)>,
    /// The user's files that the sandbox cannot see, by their paths in the project.
    covered: BTreeSet<Vec<u8>>,
    is_searched: bool,
    started_at: i64,
}

impl Copies {
    pub fn overlay(&self, root: &Path) -> Result<LiveOverlay> {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let lower = Disk::open(root.to_owned())?;
        let slots = self.live_dir()?;
        let slot = Slot::take(&slots, None)?;
        slot.empty()?;
        sweep(&slots)?;
        let started_at = since_epoch.as_nanos() as i64;
        let excluded = self.excluded(root);
        let excluded: Vec<_> = excluded.iter().map(|path| path::in_area(path)).collect();
        let Hidden { paths, is_complete } = hidden::find(root, &self.options.hide, &excluded)?;
        let (shared, covered) = Default::default();
        let mut overlay =
            LiveOverlay { slot, lower, shared, covered, is_searched: is_complete, started_at };

        if overlay.lower.root.stat(GIT).is_ok() {
            let mut objects = Vec::new();
            overlay.cover_repo(b"", self, &self.home.config(), &mut objects, 0)?;
            overlay.shared = share(objects, self)?;
        }
        for path in paths.iter().map(Vec::as_slice).chain(excluded) {
            overlay.cover(path)?;
        }
        Ok(overlay)
    }

    /// Where the state directory cannot hold an overlay's changes, as in a container, the first
    /// temporary directory that can.
    fn live_dir(&self) -> Result<PathBuf> {
        let usual = self.dir.join("live");
        disk::create_private(&usual)?;
        if disk::can_be_upper(&usual) {
            return Ok(usual);
        }
        let uid = rustix::process::geteuid().as_raw();
        let spares = [std::env::temp_dir(), "/dev/shm".into()];
        let mut spares = spares.into_iter().map(|dir| dir.join(format!("outboard-live-{uid}")));
        let is_ours = |dir: &Path| {
            let found = dir.symlink_metadata();
            found.is_ok_and(|it| it.is_dir() && it.uid() == uid && it.mode() & 0o077 == 0)
        };
        let usable = |dir: &PathBuf| {
            disk::create_private(dir).is_ok() && is_ours(dir) && disk::can_be_upper(dir)
        };
        spares.find(usable).ok_or(Error::NoOverlay { dir: usual })
    }
}

/// Removes the overlays whose owners are dead.
pub(super) fn sweep(slots: &Path) -> Result<()> {
    for number in Slot::numbers(slots) {
        if let Some(slot) = Slot::try_take(slots, number, Duration::ZERO)? {
            slot.destroy()?;
        }
    }
    Ok(())
}

impl LiveOverlay {
    pub fn layout(&self) -> Layout {
        Layout {
            dir: self.slot.disk.path.clone(),
            lower: Some(self.lower.path.clone()),
            shared: self.shared.clone(),
            lock: self.slot.sandbox_lock.clone(),
        }
    }

    /// After the sandbox has ended: checkpoints from before and after it, with just the paths that
    /// it touched. Where the user has written meanwhile, applying them is a conflict.
    pub fn changes(&self, blobs: &dyn BlobWrite) -> Result<(Hash, Hash)> {
        let LiveOverlay { slot, lower, covered, started_at, .. } = self;
        Upper { upper: &slot.disk, lower, covered, started_at: *started_at, blobs }.checkpoints()
    }

    /// Says so if the project is too large to be searched for all that `hide` matches.
    pub fn warning(&self) -> Option<String> {
        (!self.is_searched).then(|| {
            format!(
                "only the first {MAX_SEARCHED_NAMES} names here were searched for `sandbox.hide`, \
                 so deeper matches are visible; use a smaller directory, or `run`"
            )
        })
    }

    /// Makes the user's file invisible, if there is one.
    fn cover(&mut self, path: &[u8]) -> Result<()> {
        let is_covered = path::ancestors(path).any(|it| self.covered.contains(it));
        if !is_covered && self.lower.root.stat(path).is_ok() {
            self.make_dir(path::split(path).0)?;
            self.slot.disk.remove(&path::join(WORKSPACE, path))?;
            disk::make_whiteout(&self.slot.disk, &path::join(WORKSPACE, path))?;
            self.covered.insert(path.to_vec());
        }
        Ok(())
    }

    /// With the mode of the user's directory, so that it does not look like a change.
    fn make_dir(&self, path: &[u8]) -> Result<()> {
        let upper = path::join(WORKSPACE, path);
        if self.slot.disk.dir(&upper).is_err() {
            self.make_dir(path::split(path).0)?;
            let found = self.lower.root.stat(path).ok().filter(|stat| stat.kind == Kind::Dir);
            self.slot.disk.make_dir(&upper, 0o700)?;
            self.slot.disk.set_dir_mode(&upper, found.map_or(0o755, |stat| stat.mode | 0o700))?;
        }
        Ok(())
    }

    fn write(&self, path: &[u8], bytes: &[u8]) -> Result<()> {
        self.make_dir(path::split(path).0)?;
        let (disk, path) = (&self.slot.disk, path::join(WORKSPACE, path));
        disk.create_file(&path, 0o644)?.write_all(bytes).map_err(disk.error("write", &path))
    }

    /// Covers the repository at `top` and its submodules, and adds the objects they need shared.
    fn cover_repo(
        &mut self,
        top: &[u8],
        copies: &Copies,
        global: &Config,
        objects: &mut Vec<PathBuf>,
        depth: usize,
    ) -> Result<()> {
        let work_tree = self.lower.path.join(as_path(top));
        let dot_git = path::join(top, GIT);
        let is_new = self.slot.disk.dir(&path::join(WORKSPACE, &dot_git)).is_err();
        let Ok(stat) = self.lower.root.stat(&dot_git) else { return Ok(()) };
        let Some(git_dir) = repo::git_dir(&work_tree).filter(|_| is_new) else { return Ok(()) };
        let repo = Repository::open(git_dir, &work_tree, &copies.home, global);
        let lies_outside = top.is_empty() || !repo.common_dir.starts_with(&self.lower.path);
        if stat.kind == Kind::Dir {
            self.write(&path::join(&dot_git, b"config"), &repo.config.clean(LAYOUT))?;
            self.write(&path::join(&dot_git, b"info/exclude"), &repo.excludes)?;
            self.cover_git_dir(&dot_git, objects)?;
        } else if lies_outside {
            let index = repo.index().map(|(index, _)| index);
            let mut files = repo.private_files(index.as_ref())?;
            files.extend(repo.read("index").map(|bytes| (b"index".to_vec(), bytes)));
            files.iter().try_for_each(|(name, it)| self.write(&path::join(&dot_git, name), it))?;
            EMPTY_DIRS
                .iter()
                .try_for_each(|it| self.make_dir(&path::join(&dot_git, it.as_bytes())))?;
            objects.extend(repo.object_dirs());
        }
        let modules = repo::read_file(&work_tree.join(".gitmodules"), MAX_CONFIG_BYTES);
        let modules =
            Config::parse(&modules.filter(|_| depth < MAX_SUBMODULE_DEPTH).unwrap_or_default());
        for path in modules.all("submodule", "path").collect::<BTreeSet<_>>() {
            if path.split(|&byte| byte == b'/').all(|name| crate::tree::check_name(name).is_ok()) {
                self.cover_repo(&path::join(top, path), copies, global, objects, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Covers the settings that a git directory keeps besides its own `config`.
    fn cover_git_dir(&mut self, git_dir: &[u8], objects: &mut Vec<PathBuf>) -> Result<()> {
        let mut git_dirs = vec![git_dir.to_vec()];
        let mut unknown = Vec::new();
        loop {
            if let Some(dir) = git_dirs.pop() {
                for name in ["config.worktree", "worktrees"] {
                    self.cover(&path::join(&dir, name.as_bytes()))?;
                }
                let alternates = path::join(&dir, b"objects/info/alternates");
                if self.lower.root.stat(&alternates).is_ok() {
                    let own = self.lower.path.join(as_path(&dir)).join("objects");
                    let borrowed: Vec<_> = repo::object_dirs(own).into_iter().skip(1).collect();
                    self.write(&alternates, &repo::alternates_file(&borrowed))?;
                    objects.extend(borrowed);
                }
                unknown.push(path::join(&dir, b"modules"));
            }
            // A submodule's name may have slashes in it, so its git directory may lie deeper.
            let Some(dir) = unknown.pop() else { return Ok(()) };
            let Listing::Entries { entries, .. } = self.lower.root.list(&dir) else {
                continue;
            };
            for entry in entries.iter().filter(|entry| entry.stat.kind == Kind::Dir) {
                let dir = path::join(&dir, &entry.name);
                let config = path::join(&dir, b"config");
                match repo::read_file(&self.lower.path.join(as_path(&config)), MAX_CONFIG_BYTES) {
                    Some(text) => {
                        self.write(&config, &Config::parse(&text).clean(LAYOUT))?;
                        git_dirs.push(dir);
                    }
                    None => unknown.push(dir),
                }
            }
        }
    }
}

impl Drop for LiveOverlay {
    fn drop(&mut self) {
        // If this fails, or the sandbox is still dying, the next overlay sweeps up.
        let _ = self.slot.empty();
    }
}
