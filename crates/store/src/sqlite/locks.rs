//! Locks between processes, each on one byte of one empty file.
//!
//! They belong to an open file description, so they also hold between threads, and the kernel
//! frees them when their process dies.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::sys::{self, Mode};
use crate::sql::key::Key;

const POLL: Duration = Duration::from_millis(1);

pub(super) struct Locks {
    path: PathBuf,
    tenant: String,
    /// Holds nothing, so it sees every lock, those of this process too.
    probe: File,
}

pub(super) struct Held {
    file: File,
    byte: i64,
}

impl Locks {
    pub fn open(dir: &Path, tenant: &str) -> io::Result<Locks> {
        let path = dir.join("locks");
        Ok(Locks { probe: open(&path)?, path, tenant: tenant.to_owned() })
    }

    /// `None` if it is still taken after `patience`.
    pub fn take(&self, key: Key, mode: Mode, patience: Duration) -> io::Result<Option<Held>> {
        let (file, byte, began) = (open(&self.path)?, key.number(&self.tenant), Instant::now());
        while !sys::try_lock(&file, byte, mode)? {
            if began.elapsed() >= patience {
                return Ok(None);
            }
            std::thread::sleep(POLL);
        }
        Ok(Some(Held { file, byte }))
    }

    /// As [`Locks::take`], for a lock that many want at once. They sleep in the kernel, since by
    /// polling they would take the processor from the holder.
    pub fn queue_for(&self, key: Key, patience: Duration) -> io::Result<Option<Held>> {
        let held = Held { file: open(&self.path)?, byte: key.number(&self.tenant) };
        if sys::try_lock(&held.file, held.byte, Mode::Exclusive)? {
            return Ok(Some(held));
        }
        // That wait has no time limit, so a thread does it. A lock that comes too late is dropped.
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let _ = sender.send(sys::wait_for_lock(&held.file, held.byte).map(|()| held));
        })?;
        receiver.recv_timeout(patience).ok().transpose()
    }

    pub fn is_taken(&self, key: Key) -> io::Result<bool> {
        sys::is_locked(&self.probe, key.number(&self.tenant))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // Closing is not enough while a child that has not yet called exec shares the description.
        let _ = sys::try_lock(&self.file, self.byte, Mode::Unlocked);
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}
