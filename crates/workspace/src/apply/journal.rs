//! What makes an apply all or nothing, repeatable and undoable.
//!
//! One record is written before the directory is touched. Its file's name says how far the apply
//! got, and so what a crash leaves to do:
//!
//! | name       | the directory           | recovery                                |
//! | ---------- | ----------------------- | --------------------------------------- |
//! | `staging`  | as before               | remove temporaries, drop the record     |
//! | `swapping` | in between              | take the steps back, then as `staging`  |
//! | `swapped`  | as after                | remove temporaries, rename to `last`    |
//! | `last`     | as after, and clean     | nothing                                 |

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use outboard_core::Hash;
use outboard_core::blob::BlobRead;
use serde::{Deserialize, Serialize};

use super::pack::Index;
use super::plan::Wish;
use super::steps::{self, Step};
use crate::beneath::Beneath;
use crate::{Error, Result};

const VERSION: u8 = 1;

const STAGING: &str = "staging";
const SWAPPING: &str = "swapping";
const SWAPPED: &str = "swapped";
const LAST: &str = "last";

/// The changes between two checkpoints.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub from: Hash,
    pub to: Hash,
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// What the directory has received.
    pub applied: Option<Span>,
    pub undo: Option<Undo>,
}

#[derive(Serialize, Deserialize)]
pub struct Undo {
    /// What the directory had received before.
    pub applied: Option<Span>,
    pub wishes: Vec<Wish>,
    pub pack: String,
    pub index: Index,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub steps: Vec<Step>,
    /// What holds once they are taken.
    pub state: State,
}

/// Holds the lock on the user's directory.
pub struct Journal {
    pub root: Beneath,
    dir: PathBuf,
}

impl Journal {
    /// Waits for other applies to `root`, and settles one that was interrupted.
    pub fn open(root: &Path, journal_dir: &Path) -> Result<Journal> {
        let root = Beneath::open(root)?;
        root.lock()?;
        // One session may be applied to several checkouts.
        let dir = journal_dir.join(Hash::of(root.path().as_os_str().as_bytes()).to_string());
        let new_dirs = dir.ancestors().take_while(|dir| !dir.exists()).count();
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        made.map_err(Error::io("create", &dir))?;
        let dir = dir.canonicalize().map_err(Error::io("open", &dir))?;
        dir.ancestors().skip(1).take(new_dirs).try_for_each(flush_dir)?;
        let journal = Journal { root, dir };
        journal.settle()?;
        Ok(journal)
    }

    pub fn state(&self) -> Result<State> {
        Ok(self.read(LAST)?.map(|record| record.state).unwrap_or_default())
    }

    /// A file or directory here lasts until the journal is next settled, unless the state names it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Runs `work`, and then finishes or rolls back whatever it began.
    pub fn transact<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = work();
        match (result, self.settle()) {
            (result, Ok(())) => result,
            (Ok(_), Err(error)) => Err(Error::Untidy(error.into())),
            (Err(cause), Err(error)) => {
                Err(Error::RollbackFailed { cause: cause.into(), rollback: error.into() })
            }
        }
    }

    pub fn execute(&self, blobs: &dyn BlobRead, record: &Record) -> Result<()> {
        self.prepare(blobs, record)?;
        record.steps.iter().try_for_each(|step| step.take(&self.root))?;
        steps::flush(&self.root, &record.steps)?;
        self.rename(SWAPPING, SWAPPED)
    }

    fn prepare(&self, blobs: &dyn BlobRead, record: &Record) -> Result<()> {
        self.write(STAGING, record)?;
        steps::stage(&self.root, blobs, &record.steps)?;
        self.rename(STAGING, SWAPPING)
    }

    fn settle(&self) -> Result<()> {
        if let Some(Record { steps, .. }) = self.read(SWAPPING)? {
            steps.iter().rev().try_for_each(|step| step.take_back(&self.root))?;
            steps::flush(&self.root, &steps)?;
            self.rename(SWAPPING, STAGING)?;
        }
        if let Some(Record { steps, .. }) = self.read(STAGING)? {
            steps::remove_temporaries(&self.root, &steps)?;
        }
        if let Some(Record { steps, .. }) = self.read(SWAPPED)? {
            steps::remove_temporaries(&self.root, &steps)?;
            self.rename(SWAPPED, LAST)?;
        }
        let pack = self.state()?.undo.map(|undo| self.path(&undo.pack));
        for entry in fs::read_dir(&self.dir).map_err(Error::io("list", &self.dir))? {
            let path = entry.map_err(Error::io("list", &self.dir))?.path();
            if !path.ends_with(LAST) && Some(&path) != pack.as_ref() {
                let remove = if path.is_dir() { fs::remove_dir_all } else { fs::remove_file };
                remove(&path).map_err(Error::io("remove", &path))?;
            }
        }
        Ok(())
    }

    /// The version, a hash of the rest, and the record.
    fn write(&self, name: &str, record: &Record) -> Result<()> {
        let body = postcard::to_stdvec(record).expect("a record's lists have known lengths");
        let bytes = [&[VERSION][..], &Hash::of(&body).0, &body].concat();
        let draft = self.path("draft");
        File::create(&draft)
            .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_all()))
            .map_err(Error::io("write", &draft))?;
        self.rename("draft", name)
    }

    fn read(&self, name: &str) -> Result<Option<Record>> {
        let path = self.path(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(Error::io("read", &path))?,
        };
        let record = match bytes.split_at_checked(33) {
            Some(([VERSION, hash @ ..], body)) if hash == Hash::of(body).0 => {
                postcard::from_bytes(body).ok()
            }
            Some((&[found, ..], _)) if found > VERSION => {
                return Err(Error::Version { what: format!("{path:?}"), found });
            }
            _ => None,
        };
        record.map(Some).ok_or(Error::DamagedJournal(path))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.path(from);
        fs::rename(&from, self.path(to)).map_err(Error::io("rename", &from))?;
        flush_dir(&self.dir)
    }
}

fn flush_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(Error::io("flush", dir))
}

#[cfg(test)]
mod tests;
