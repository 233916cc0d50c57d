use std::path::PathBuf;

use outboard_core::blob::BlobError;
use outboard_core::{EventId, SessionId};

use crate::export::ExportError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the session is in use by {owner}; wait for that to end, or stop it")]
    Owned { owner: String },
    #[error("another owner has taken the session over, so nothing was written")]
    Fenced,
    #[error("this node's lease has ended, so nothing was written")]
    LeaseEnded,
    #[error("no session matches {0:?}; `outboard sessions` lists them")]
    NotFound(String),
    #[error("several sessions match ({}); give more digits", list(.matches))]
    Ambiguous { matches: Vec<SessionId> },
    #[error("{} does not continue the log, where {} comes next", name(.found), name(.expected))]
    OutOfOrder { expected: EventId, found: EventId },
    #[error("the parent of {} does not exist; its session may have been removed", name(.0))]
    NoParent(EventId),
    #[error("{} cannot be stored: {reason}", name(.id))]
    OverLimit { id: EventId, reason: String },
    #[error("the batch carries blobs that were staged in another store")]
    ForeignStage,
    #[error(
        "{} is damaged ({reason}); restore the store from a backup, or `outboard rm {}`",
        name(.id), .id.session
    )]
    DamagedEvent { id: EventId, reason: String },
    #[error("{} was written by a newer Outboard (event version {version}); upgrade", name(.id))]
    NewerEvent { id: EventId, version: u32 },
    #[error(
        "{path} was written by a newer Outboard (schema {found}, and this one knows {known}) and \
         was left untouched; upgrade, or set OUTBOARD_HOME to another directory"
    )]
    NewerDatabase { path: PathBuf, found: i64, known: i64 },
    #[error(
        "the database at {place} was written by a newer Outboard (schema {found}, and this one \
         knows {known}) and was left untouched; upgrade"
    )]
    NewerSchema { place: String, found: i64, known: i64 },
    #[error(
        "a gc has just deleted files that this step builds on, so nothing was written; try again, \
         or `outboard resume` to go on from the last step"
    )]
    Swept,
    #[error(
        "{path} is not an Outboard database and was left untouched; move it away, or set \
         OUTBOARD_HOME to another directory"
    )]
    ForeignDatabase { path: PathBuf },
    #[error(
        "the disk that holds {dir} is full; all that was saved before is safe. Free some space \
         and try again. With a few megabytes free, `outboard rm ID` and `outboard gc` can drop old \
         sessions"
    )]
    DiskFull { dir: PathBuf },
    #[error("a running session is saving files, or another gc is at work; try again in a moment")]
    Busy,
    #[error(
        "no files were deleted, because a checkpoint of session {session} cannot be read \
         ({cause}); `outboard rm` that session and its forks, then try again"
    )]
    Unwalkable { session: SessionId, cause: String },
    #[error("entry {0} of the ledger is damaged; `outboard audit verify` says more")]
    DamagedLedger(u64),
    #[error(
        "the secret is masked, but the store's files may still hold a copy, because another \
         process is reading them; run the same command again when it has finished"
    )]
    NotPurged,
    #[error("memory changed while this write was being merged, so nothing was written; try again")]
    MemoryMoved,
    #[error("someone else changed it meanwhile, so nothing was written; try again")]
    RecordMoved,
    #[error("{path} cannot be stored: {refusal}")]
    BadMemory { path: String, refusal: outboard_core::memory::Refusal },
    #[error(
        "version {number} of the memory file {path} is damaged; restore the store from a backup"
    )]
    DamagedMemory { number: u64, path: String },
    #[error(transparent)]
    Secret(#[from] outboard_core::redact::BadSecret),
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error("OUTBOARD_DATABASE_URL cannot be used: {0}")]
    BadAddress(String),
    /// The bucket's settings are wrong. The text names the cause and the fix.
    #[error("{0}")]
    BadBucket(String),
    #[error(
        "{0} is missing from the bucket; put it back from a backup, or `outboard rm` the sessions \
         that need it and run `outboard gc`"
    )]
    LostObject(String),
    /// The store itself failed. The text names the cause and the fix.
    #[error("{0}")]
    Storage(String),
}

impl Error {
    /// The store could not be used just now, and the same work may succeed later.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Error::Owned { .. }
                | Error::Fenced
                | Error::LeaseEnded
                | Error::Swept
                | Error::DiskFull { .. }
                | Error::Busy
                | Error::BadBucket(_)
                | Error::Storage(_)
                | Error::Blob(BlobError::Storage(_))
        )
    }

    pub(crate) fn no_session(session: SessionId) -> Error {
        Error::NotFound(session.to_string())
    }

    pub(crate) fn into_blob_error(self) -> BlobError {
        match self {
            Error::Blob(error) => error,
            other => BlobError::Storage(other.to_string()),
        }
    }
}

fn name(id: &EventId) -> String {
    format!("event {} of session {}", id.seq, id.session)
}

fn list(ids: &[SessionId]) -> String {
    ids.iter().map(SessionId::to_string).collect::<Vec<_>>().join(", ")
}
