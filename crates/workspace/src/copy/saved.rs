//! What a session had among ignored files when its sandbox was last released.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use outboard_core::{Hash, SessionId};
use serde::{Deserialize, Serialize};

use super::disk;
use super::layer::Layers;
use crate::{Error, Result};

/// How many of a project's sessions keep their ignored files. Older ones get the user's again.
pub const SAVED_SESSIONS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Saved {
    /// The checkpoint that these files go with.
    pub tree: Hash,
    /// The layer of top-level directories, with the agent's changes merged in.
    pub lower: Option<String>,
    /// The layer that holds those of `own` that exist.
    pub files: Option<String>,
    /// The other outermost ignored paths that the agent made, changed or removed.
    pub own: BTreeSet<Vec<u8>>,
    /// `None` once the layers are flushed, which is done if they hold any work of the agent's.
    pub boot: Option<String>,
}

/// One project's records.
pub struct Records {
    dir: PathBuf,
    pub layers: Layers,
}

impl Records {
    pub fn new(project: &Path) -> Records {
        Records { dir: project.join("saved"), layers: Layers::new(project) }
    }

    pub fn get(&self, session: SessionId) -> Option<Saved> {
        let saved: Saved = disk::load(&self.file(session))?;
        saved.boot.as_ref().is_none_or(|boot| boot == disk::boot()).then_some(saved)
    }

    /// When the session's record was written, if it has one.
    pub fn time(&self, session: SessionId) -> Option<SystemTime> {
        fs::metadata(self.file(session)).and_then(|it| it.modified()).ok()
    }

    pub fn put(&self, session: SessionId, saved: &Saved) -> Result<()> {
        disk::create_private(&self.dir)?;
        disk::save(&self.file(session), saved)
    }

    /// Returns whether there was one.
    pub fn remove(&self, session: SessionId) -> Result<bool> {
        match fs::remove_file(self.file(session)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).map_err(Error::io("remove", self.file(session))),
        }
    }

    pub fn sessions(&self) -> Vec<SessionId> {
        disk::names(&self.dir).iter().flat_map(|name| name.parse()).collect()
    }

    /// Removes the layers that nothing needs any more.
    pub fn sweep(&self) -> Result<()> {
        let wanted = || self.wanted_layers().into_iter().chain(self.layers.current()).collect();
        self.layers.sweep(wanted, false).map(drop)
    }

    pub fn wanted_layers(&self) -> HashSet<String> {
        let mut sessions = self.sessions();
        sessions.sort_by_cached_key(|it| self.time(*it));
        let newest = sessions.into_iter().rev().take(SAVED_SESSIONS).filter_map(|it| self.get(it));
        newest.flat_map(|saved| [saved.lower, saved.files]).flatten().collect()
    }

    fn file(&self, session: SessionId) -> PathBuf {
        self.dir.join(session.to_string())
    }
}
