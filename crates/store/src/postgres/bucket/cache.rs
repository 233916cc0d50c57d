//! Copies of packs on this machine, which its processes share. The least recently used go first.
//!
//! Nothing here is trusted or flushed, and every failure is a miss: readers check each blob's hash.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use crate::lock;

/// One listing of the directory makes room for at least this share of the limit.
const SHARE_FREED: u64 = 16;

pub(super) struct Cache {
    dir: PathBuf,
    pub limit: u64,
    /// What this process may write before it lists the directory again.
    room: Mutex<u64>,
}

impl Cache {
    pub fn new(dir: PathBuf, limit: u64) -> Cache {
        Cache { dir, limit, room: Mutex::new(0) }
    }

    fn open(&self, name: &str) -> Option<File> {
        let file = File::open(self.dir.join(name)).ok()?;
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    /// Without a range, all of it. A file that was cut short gives no bytes.
    pub fn read(&self, name: &str, range: Option<Range<u64>>) -> Option<Vec<u8>> {
        let file = self.open(name)?;
        let size = file.metadata().ok()?.len();
        let range = range.unwrap_or(0..size);
        if range.end > size {
            return Some(Vec::new());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).ok().map(|()| bytes)
    }

    pub fn keep(&self, name: &str, bytes: &[u8]) {
        if bytes.len() as u64 <= self.limit {
            let _ = self.write(name, bytes);
        }
    }

    pub fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.dir.join(name));
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let (mut room, size) = (lock(&self.room), bytes.len() as u64);
        if *room < size {
            let wanted = size.max(self.limit / SHARE_FREED);
            self.shrink_to(self.limit - wanted)?;
            *room = wanted;
        }
        *room -= size;
        let mut draft = tempfile::NamedTempFile::new_in(&self.dir)?;
        draft.write_all(bytes)?;
        Ok(draft.persist(self.dir.join(name)).map(drop)?)
    }

    fn shrink_to(&self, most: u64) -> io::Result<()> {
        let described = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files = Vec::from_iter(fs::read_dir(&self.dir)?.flatten().filter_map(described));
        files.sort_unstable();
        let mut newer = 0;
        for (_, size, path) in files.into_iter().rev() {
            newer += size;
            if newer > most {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}
