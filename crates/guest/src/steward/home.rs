//! The steward's directory, which only its user can enter.
//!
//! ```text
//! guest-HASH    this executable, and the last few before it
//! blobs-1/      parts of files, by their hashes
//! kept-1/NAME/  a layer, a cache, or what `setup` did to a root
//! runs/NAME/    one steward's files: workspace/, session/ and what is shared read-only
//! ```

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outboard_files::change::remove;
use outboard_files::scan::now;
use rustix::fs::{FlockOperation, flock};

const RUNS: &str = "runs";
/// A guest that has not been started for this long is removed.
const GUEST_EXPIRY: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Run {
    pub home: PathBuf,
    pub dir: PathBuf,
    /// The directory, locked for as long as a steward or a sandbox of it lives.
    pub lock: Arc<OwnedFd>,
}

impl Run {
    pub fn begin(home: &Path) -> io::Result<Run> {
        let home = home.canonicalize()?;
        let dir = home.join(RUNS).join(format!("{}-{:x}", std::process::id(), now()));
        let make = |dir| DirBuilder::new().recursive(true).mode(0o700).create(dir);
        make(home.join(RUNS))?;
        // Keeps sweeps away until the new directory is locked.
        let _making = locked(&home.join(RUNS), FlockOperation::LockShared)?;
        make(dir.clone())?;
        let lock = Arc::new(locked(&dir, FlockOperation::LockExclusive)?);
        Ok(Run { home, dir, lock })
    }

    /// For a steward that has `home` to itself, in which the directory `name` is there already.
    pub fn alone(home: &Path, name: &str) -> io::Result<Run> {
        let dir = home.join(name);
        Ok(Run { home: home.to_owned(), lock: Arc::new(File::open(&dir)?.into()), dir })
    }

    pub fn remove(&self) -> io::Result<()> {
        remove_dir(&self.dir)
    }

    /// Removes what stewards left that were killed, and old guests. What fails is tried next time.
    pub fn sweep(&self) {
        let runs = self.home.join(RUNS);
        let listed =
            locked(&runs, FlockOperation::LockExclusive).map(|_lock| paths(&runs).collect());
        for dir in listed.unwrap_or_else(|_| Vec::new()) {
            let unused = locked(&dir, FlockOperation::NonBlockingLockExclusive);
            let _ = unused.and_then(|_lock| remove_dir(&dir));
        }
        let _ = File::open(super::SELF).and_then(|own| own.set_modified(SystemTime::now()));
        let is_guest = |path: &PathBuf| {
            path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"guest-"))
        };
        for guest in paths(&self.home).filter(|it| is_guest(it) && is_older(it, GUEST_EXPIRY)) {
            let _ = fs::remove_file(guest);
        }
    }
}

pub fn paths(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn is_older(path: &Path, than: Duration) -> bool {
    let modified = fs::metadata(path).and_then(|found| found.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > than))
}

pub fn locked(dir: &Path, how: FlockOperation) -> io::Result<OwnedFd> {
    let dir = File::open(dir)?;
    flock(&dir, how)?;
    Ok(dir.into())
}

pub fn remove_dir(dir: &Path) -> io::Result<()> {
    let (parent, name) = dir.parent().zip(dir.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(remove(&File::open(parent)?.into(), name.as_bytes())?)
}
