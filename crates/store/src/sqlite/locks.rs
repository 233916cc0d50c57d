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
