//! The files under a sandbox, and their checkpoints by way of its guest.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use outboard_core::blob::BlobRead;
use outboard_core::{Hash, SessionId};
use outboard_sandbox::{Ahead, Download, Guest, Instance, Root};
use outboard_wire::scan::{AreaPath, Changes, Listing};
use outboard_workspace::{Copies, Error, Harvest, Layout, Source, WorkingCopy};
use tokio::runtime::Handle;

use super::Site;
use crate::error::blocking;
use crate::ports::{Checkpoint, Fault, Lost, Stage};
use crate::service::Update;
use crate::{Result, lock};

#[derive(Clone)]
pub enum Workspace {
    Copy {
        copies: Copies,
        /// The session, then those it was forked from: whose saved ignored files it may use.
        lineage: Vec<SessionId>,
        current: Arc<Mutex<Option<WorkingCopy>>>,
        keeps: Keeps,
    },
    /// An overlay on the user's directory, for `exec`. It has no checkpoints.
    Live(Layout),
}

/// What outlasts a sandbox, of all that is written in a copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeps {
    Nothing,
    Checkpoints,
    /// Ignored files too.
    Everything,
}

pub struct Ready {
    pub layout: Layout,
    pub watch: Vec<AreaPath>,
    pub notes: Vec<String>,
}

impl Workspace {
    pub fn copy(copies: Copies, lineage: Vec<SessionId>) -> Workspace {
        Workspace::Copy { copies, lineage, current: Arc::default(), keeps: Keeps::Everything }
    }

    /// For a session that is never resumed.
    pub fn passing_copy(copies: Copies, keeps: Keeps) -> Workspace {
        Workspace::Copy { copies, lineage: Vec::new(), current: Arc::default(), keeps }
    }

    pub fn is_resumable(&self) -> bool {
        matches!(self, Workspace::Copy { keeps: Keeps::Everything, .. })
    }

    pub async fn harvest(&self, guest: Guest, dir: PathBuf) -> Result<Harvest> {
        let none = || crate::Error::Failed("there is no copy of the project".to_owned());
        let Workspace::Copy { current, .. } = self else { return Err(none()) };
        let (current, source) = (Arc::clone(current), Remote::new(guest));
        blocking(move || Ok(lock(&current).as_ref().ok_or_else(none)?.harvest(&source, &dir)?))
            .await
    }

    /// Uses the copy that a new session's snapshot has just made.
    pub fn adopt(&self, copy: Option<WorkingCopy>) {
        if let Workspace::Copy { current, .. } = self {
            *lock(current) = copy;
        }
    }

    pub async fn prepare(
        &self,
        site: &Arc<Site>,
        tree: Option<Hash>,
        blobs: Arc<dyn BlobRead>,
    ) -> Result<Ready> {
        let (copies, lineage, current) = match self {
            Workspace::Copy { copies, lineage, current, .. } => {
                let installed = match site.sandbox_root() {
                    Root::Built(environment) => Some(environment.dir),
                    Root::Base | Root::Building(_) => None,
                };
                (copies.clone().with_installed(installed), lineage.clone(), Arc::clone(current))
            }
            Workspace::Live(layout) => {
                return Ok(Ready { layout: layout.clone(), watch: Vec::new(), notes: Vec::new() });
            }
        };
        let missing =
            || crate::Error::Failed("the session has no checkpoint to start from".to_owned());
        let (site, tree) = (Arc::clone(site), tree.ok_or_else(missing)?);
        blocking(move || {
            let mut current = lock(&current);
            let progress = |progress| (site.observer)(Update::Copying(progress));
            let copy = match current.take().filter(|copy| copy.tree() == tree) {
                Some(copy) => copy,
                None => copies.restore(&site.root, &tree, &lineage, &*blobs, &progress)?,
            };
            let copy = current.insert(copy);
            Ok(Ready {
                layout: copy.layout(),
                watch: copy.directories(),
                notes: copy.notes().to_vec(),
            })
        })
        .await
    }

    pub async fn checkpoint(
        &self,
        guest: Guest,
        full: bool,
        blobs: Stage,
    ) -> Result<Option<Checkpoint>, Fault> {
        let Workspace::Copy { current, keeps: Keeps::Checkpoints | Keeps::Everything, .. } = self
        else {
            return Ok(None);
        };
        let (current, source) = (Arc::clone(current), Remote::new(guest));
        blocking(move || {
            let taken = lock(&current).as_mut().map(|copy| copy.checkpoint(&source, full, &blobs));
            taken.transpose().map_err(|error| match source.guest.is_lost() {
                Some(lost) => Fault::Lost(lost),
                None => match error {
                    Error::Limit { .. } | Error::BadName { .. } | Error::BadListing(_) => {
                        Fault::Refused(error.to_string())
                    }
                    _ => Fault::Failed(error.into()),
                },
            })
        })
        .await
    }

    /// Before a release. If the sandbox's ignored files cannot be had, the copy is given up.
    pub async fn bring_back(&self, site: &Site, sandbox: &dyn Instance) -> Result<()> {
        let Workspace::Copy { current, keeps: Keeps::Everything, .. } = self else { return Ok(()) };
        let Err(why) = sandbox.bring_back().await else { return Ok(()) };
        (site.observer)(Update::Warning(&format!("git-ignored files are not kept: {why}")));
        let copy = lock(current).take();
        Ok(copy.map_or(Ok(()), |copy| copy.forfeit(site.session))?)
    }

    pub async fn release(&self, site: &Site, keep: bool) -> Result<()> {
        let Workspace::Copy { current, keeps, .. } = self else { return Ok(()) };
        let copy = lock(current).take();
        let (Some(copy), session) = (copy.filter(|_| keep), site.session) else { return Ok(()) };
        match keeps {
            Keeps::Everything => blocking(move || copy.release(session)).await?,
            Keeps::Checkpoints if !matches!(site.sandbox_root(), Root::Building(_)) => {
                copy.new_ignored().iter().for_each(|names| {
                    (site.observer)(Update::Warning(&format!(
                        "Git ignores these, so they are not kept: {names}."
                    )));
                });
            }
            Keeps::Checkpoints | Keeps::Nothing => {}
        }
        Ok(())
    }
}

/// The guest, for the scanner's blocking thread.
struct Remote {
    guest: Guest,
    runtime: Handle,
    ahead: Mutex<Ahead>,
}

impl Remote {
    fn new(guest: Guest) -> Remote {
        Remote { guest, runtime: Handle::current(), ahead: Mutex::default() }
    }
}

fn broken(Lost(cause): Lost) -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, cause)
}

impl Source for Remote {
    fn changes(&self) -> io::Result<Changes> {
        let (changes, ahead) = self.runtime.block_on(self.guest.changes()).map_err(broken)?;
        *lock(&self.ahead) = ahead;
        Ok(changes)
    }

    fn list(&self, dirs: &[AreaPath]) -> io::Result<Vec<Listing>> {
        // Bytes must be no older than their listing, or a write between the two would never be seen.
        lock(&self.ahead).clear();
        self.runtime.block_on(self.guest.list(dirs)).map_err(broken)
    }

    fn open(&self, path: &AreaPath) -> io::Result<Box<dyn Read + '_>> {
        if let Some(bytes) = lock(&self.ahead).remove(path) {
            return Ok(Box::new(io::Cursor::new(bytes)));
        }
        let download = self.runtime.block_on(self.guest.fetch(path))?;
        Ok(Box::new(RemoteFile { download, runtime: &self.runtime, piece: io::Cursor::default() }))
    }

    fn read_link(&self, path: &AreaPath) -> io::Result<Vec<u8>> {
        self.runtime.block_on(self.guest.read_link(path))
    }

    fn is_afar(&self) -> bool {
        self.guest.is_afar()
    }
}

struct RemoteFile<'a> {
    download: Download,
    runtime: &'a Handle,
    piece: io::Cursor<Vec<u8>>,
}

impl Read for RemoteFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() >= self.piece.get_ref().len() as u64 {
            match self.runtime.block_on(self.download.next())? {
                Some(piece) => self.piece = io::Cursor::new(piece),
                None => return Ok(0),
            }
        }
        self.piece.read(buffer)
    }
}
