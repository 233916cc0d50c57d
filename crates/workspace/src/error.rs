//! What can go wrong with trees, working copies and applying changes.

use std::io;
use std::path::Path;

use bstr::ByteSlice;
use outboard_core::Hash;
use outboard_core::blob::BlobError;
use rustix::io::Errno;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Blob(#[from] BlobError),
    /// `action` completes "cannot …".
    #[error("cannot {action}: {cause}{}", remedy(cause))]
    Io { action: String, cause: io::Error },
    #[error("blob {hash} is not a valid {expected}: the session or its export is damaged")]
    Malformed { hash: Hash, expected: &'static str },
    #[error("{what} has format version {found}, which this Outboard cannot read: upgrade Outboard")]
    Version { what: String, found: u8 },
    #[error("{:?} is not allowed as a file name: {reason}", name.as_bstr())]
    BadName { name: Vec<u8>, reason: &'static str },
    #[error("{what} is over the limit of {limit} {unit}")]
    Limit { what: &'static str, limit: u64, unit: &'static str },
    #[error("nothing was changed, because of conflicts:{}", list(.0))]
    Conflicts(Vec<Conflict>),
    #[error("{0:?} was edited during the apply, so nothing was changed: try again")]
    EditedMeanwhile(std::path::PathBuf),
    #[error(
        "an interrupted apply must be rolled back, but {0:?} has been edited since: move that file \
         away and try again"
    )]
    InTheWay(std::path::PathBuf),
    #[error("{cause}; rolling back failed too, and the next apply or undo finishes it: {rollback}")]
    RollbackFailed { cause: Box<Error>, rollback: Box<Error> },
    #[error("the changes were made, but temporary files remain until the next apply or undo: {0}")]
    Untidy(Box<Error>),
    #[error("the record of an apply, {0:?}, is damaged: check your files, then delete it")]
    DamagedJournal(std::path::PathBuf),
    #[error("nothing to undo: this session has not been applied here, or that is already undone")]
    NothingToUndo,
    #[error("{0:?} is not a git repository, so it can have no branch: apply without --branch")]
    NoRepository(std::path::PathBuf),
    #[error(
        "the session's HEAD has no new commits: ask the agent to commit, or apply without --branch"
    )]
    NoCommits,
    #[error("{0:?} is not a valid branch name: choose one such as \"agent/fix-login\"")]
    BadBranchName(String),
    #[error("the branch {0:?} exists and is never moved: choose another name, or delete it first")]
    BranchTaken(String),
    #[error("the session's commits were refused, though apply without --branch still works: {0}")]
    BadCommits(String),
    #[error("git {command} failed: {said}")]
    Git { command: String, said: String },
    #[error(
        "{dir:?} is {what}, which is too much to hand to an agent: run in a project's directory"
    )]
    NotAProject { dir: std::path::PathBuf, what: &'static str },
    #[error(
        "no room for the working copy at {path:?} ({cause}): free some space or run `outboard gc`"
    )]
    NoRoom { path: std::path::PathBuf, cause: io::Error },
    #[error(
        "neither {dir:?} nor a temporary directory can hold an overlay's changes: put Outboard's \
         state on ext4, XFS or Btrfs"
    )]
    NoOverlay { dir: std::path::PathBuf },
    #[error("the sandbox described its files wrongly: {0}")]
    BadListing(&'static str),
}

impl Error {
    /// For `map_err`: names the file in an I/O error that came from a bare reader or writer.
    pub(crate) fn at(verb: &'static str, path: impl AsRef<Path>) -> impl FnOnce(Error) -> Error {
        move |error| match error {
            Error::Io { cause, .. } => Error::io(verb, path)(cause),
            error => error,
        }
    }

    /// For `map_err`: "cannot `verb` `path`: cause".
    pub(crate) fn io<E: Into<io::Error>>(
        verb: &'static str,
        path: impl AsRef<Path>,
    ) -> impl FnOnce(E) -> Error {
        move |cause| Error::Io {
            action: format!("{verb} {:?}", path.as_ref()),
            cause: cause.into(),
        }
    }
}

/// The system's words name the cause, but never the fix.
fn remedy(cause: &io::Error) -> &'static str {
    match Errno::from_io_error(cause) {
        Some(Errno::ACCESS | Errno::PERM) => "; check the owner and mode of it and its directory",
        Some(Errno::ROFS) => "; it is on a file system that is mounted read-only",
        Some(Errno::NOSPC | Errno::DQUOT) => "; free some space and try again",
        Some(Errno::MFILE) => "; raise `ulimit -n`",
        _ => "",
    }
}

/// A path that cannot be merged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conflict {
    pub path: Vec<u8>,
    /// Why, and what to do about it.
    pub reason: String,
}

fn list(conflicts: &[Conflict]) -> String {
    conflicts.iter().map(|it| format!("\n  {:?}: {}", it.path.as_bstr(), it.reason)).collect()
}
