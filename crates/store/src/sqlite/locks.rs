//! Locks between processes, each on one byte of one empty file.
//!
//! They belong to an open file description, so they also hold between threads, and the kernel
//! frees them when their process dies.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use outboard_core::SessionId;

use super::sys::{self, Mode};

const POLL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub(super) enum Key {
    /// Held while the database is created. The only lock that tenants share.
    Creation,
    /// Held by the session's owner.
    Session(SessionId),
    /// Shared by the stages in use, and exclusive while blobs are deleted.
    Blobs,
    /// Held through a whole `collect`.
    Collector,
    /// Held from the start of a memory draft until its commit.
    Memory,
    /// Held by the process that is next for `Memory`.
    MemoryQueue,
}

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
        let (file, byte, began) = (open(&self.path)?, self.byte(key), Instant::now());
        while !sys::try_lock(&file, byte, mode)? {
            if began.elapsed() >= patience {
                return Ok(None);
            }
            std::thread::sleep(POLL);
        }
        Ok(Some(Held { file, byte }))
    }

    pub fn is_taken(&self, key: Key) -> io::Result<bool> {
        sys::is_locked(&self.probe, self.byte(key))
    }

    /// One of 2^62 bytes. Two keys that met would exclude each other, and no worse.
    fn byte(&self, key: Key) -> i64 {
        let (kind, id) = match key {
            Key::Creation => return 0,
            Key::Session(session) => (1, session.0),
            Key::Blobs => (2, 0),
            Key::Collector => (3, 0),
            Key::Memory => (4, 0),
            Key::MemoryQueue => (5, 0),
        };
        let name = [&[kind][..], &id.to_le_bytes(), self.tenant.as_bytes()].concat();
        (super::short_hash(&outboard_core::Hash::of(&name)) >> 2) as i64 + 1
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
