//! Numbered directories that one sandbox at a time works in.
//!
//! Each has two locks. Its owner alone holds the first. The sandbox's monitor shares the second
//! and keeps it until every process is dead, a few milliseconds after an owner that was killed.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use outboard_core::Hash;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::disk::{self, Disk};
use super::sync;
use crate::scan::manifest::Manifest;
use crate::scan::path::{self, SESSION, WORKSPACE};
use crate::{Error, Result};

/// How long to wait for a dead owner's sandbox before passing over its slot.
pub const DYING_TIME: Duration = Duration::from_secs(2);
/// What the slot held when it was last described. Without `RELEASED`, it has to be checked.
const MANIFEST: &str = "manifest";
/// Says that the manifest is exact, and which checkpoint it was made from.
const RELEASED: &str = "released";
/// Overlayfs's scratch directory, which a volatile mount leaves unusable.
pub const WORK: &[u8] = b"work";

#[derive(Debug)]
pub struct Slot {
    pub disk: Disk,
    pub sandbox_lock: Arc<OwnedFd>,
    owner_lock: OwnedFd,
}

impl Slot {
    /// The first free slot below `slots`, or one that was released at the checkpoint `wanted`.
    pub fn take(slots: &Path, wanted: Option<&Hash>) -> Result<Slot> {
        disk::create_private(slots)?;
        let holds = |number: &u32| disk::load(&slots.join(format!("{number}/{RELEASED}")));
        let preferred = wanted.map(|_| Slot::numbers(slots)).unwrap_or_default().into_iter();
        for number in preferred.filter(|number| holds(number).as_ref() == wanted).chain(0..u32::MAX)
        {
            if let Some(slot) = Slot::try_take(slots, number, DYING_TIME)? {
                return Ok(slot);
            }
        }
        Err(Error::Limit { what: "a project", limit: u32::MAX.into(), unit: "working copies" })
    }

    /// Those that have a directory, in order.
    pub fn numbers(slots: &Path) -> Vec<u32> {
        let mut numbers: Vec<_> = disk::names(slots).iter().flat_map(|it| it.parse()).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn try_take(slots: &Path, number: u32, patience: Duration) -> Result<Option<Slot>> {
        // Lock files are never removed, so that everyone always locks the same ones.
        let owner_lock = disk::open_lock(&slots.join(format!("{number}.owner")))?;
        if !try_lock(&owner_lock, slots)? {
            return Ok(None);
        }
        let sandbox_lock = disk::open_lock(&slots.join(format!("{number}.sandbox")))?;
        let started = Instant::now();
        while !try_lock(&sandbox_lock, slots)? {
            if started.elapsed() >= patience {
                return Ok(None);
            }
            sleep(Duration::from_millis(2));
        }
        let disk = Disk::create(slots.join(number.to_string()))?;
        Ok(Some(Slot { disk, sandbox_lock: Arc::new(sandbox_lock), owner_lock }))
    }

    /// Finds out exactly what the slot holds, and marks it as in use.
    pub fn open(&self) -> Result<Manifest> {
        let released = fs::remove_file(self.file(RELEASED)).is_ok();
        self.renew(WORK)?;
        let Some(mut manifest) = disk::load_from_this_boot(&self.file(MANIFEST)) else {
            self.clear()?;
            return Ok(Manifest::default());
        };
        if !released {
            self.open_areas()?;
            let stale = sync::audit(&self.disk, &mut manifest);
            sync::evict(&self.disk, &mut manifest, &stale)?;
        }
        Ok(manifest)
    }

    /// Leaves nothing but empty areas.
    fn clear(&self) -> Result<()> {
        self.disk.remove(MANIFEST.as_bytes())?;
        [WORKSPACE, SESSION, WORK].into_iter().try_for_each(|name| self.renew(name))
    }

    /// Like `clear`, but keeps the three directories: making and removing them would be most of
    /// what a short-lived overlay costs.
    pub fn empty(&self) -> Result<()> {
        for dir in [WORKSPACE, SESSION, WORK] {
            if !self.disk.root.stat(dir).is_ok_and(|stat| stat.mode == 0o755) {
                self.renew(dir)?;
            }
            for entry in self.disk.entries(dir)? {
                self.disk.remove(&path::join(dir, &entry.name))?;
            }
        }
        Ok(())
    }

    /// Undoes whatever a sandbox did to the areas' own modes.
    pub fn open_areas(&self) -> Result<()> {
        [WORKSPACE, SESSION].into_iter().try_for_each(|area| match self.disk.dir(area) {
            Ok(_) => self.disk.set_dir_mode(area, 0o755),
            Err(_) => self.renew(area),
        })
    }

    pub fn describe(&self, manifest: &Manifest) -> Result<()> {
        disk::save_for_this_boot(&self.file(MANIFEST), manifest)
    }

    /// `manifest` must be exact, and the sandbox dead.
    pub fn release(self, manifest: &Manifest) -> Result<()> {
        self.describe(manifest)?;
        if let Some(tree) = manifest.tree() {
            disk::save(&self.file(RELEASED), &tree)?;
        }
        // Whoever still has the layout has no use for it. If this fails, closing does the same.
        let _ = flock(&self.sandbox_lock, FlockOperation::Unlock);
        Ok(())
    }

    /// Removes the slot's directory.
    pub fn destroy(&self) -> Result<()> {
        // First what vouches for the rest, in case this is cut short.
        self.disk.remove(MANIFEST.as_bytes())?;
        for entry in self.disk.entries(b"")? {
            self.disk.remove(&entry.name)?;
        }
        fs::remove_dir(&self.disk.path).map_err(Error::io("remove", &self.disk.path))
    }

    fn renew(&self, name: &[u8]) -> Result<()> {
        if self.disk.make_dir(name, 0o755).is_err() {
            self.disk.remove(name)?;
            self.disk.make_dir(name, 0o755)?;
        }
        Ok(())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.disk.path.join(name)
    }
}

impl Drop for Slot {
    /// Closing would not do: a child that another thread has just forked has the descriptor too.
    fn drop(&mut self) {
        let _ = flock(&self.owner_lock, FlockOperation::Unlock);
    }
}

fn try_lock(file: &OwnedFd, dir: &Path) -> Result<bool> {
    match flock(file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(true),
        Err(Errno::WOULDBLOCK) => Ok(false),
        Err(errno) => Err(Error::io("lock a file in", dir)(errno)),
    }
}
