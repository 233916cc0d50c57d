//! The log, its blobs and memory: [`SqliteStore`] on one machine, [`PostgresStore`] for a team, and
//! [`InMemoryStore`] for the simulator.

mod append;
pub mod audit;
mod chain;
mod codec;
mod error;
pub mod export;
mod in_memory;
mod json;
pub mod memory;
mod postgres;
mod prefix;
pub mod records;
mod sql;
mod sqlite;
mod stage;
pub mod timeline;

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use outboard_core::blob::BlobRead;
use outboard_core::event::{Event, SessionKind, Summary};
use outboard_core::{Hash, SessionId};

use audit::AuditLog;
pub use audit::Cause;
pub use error::{Error, Result};
pub use in_memory::InMemoryStore;
pub use json::{MAX_EVENT_BYTES, MAX_EVENT_DEPTH};
pub use memory::Memory;
pub use postgres::cluster;
pub use postgres::{BucketSettings, Migrated, Offloaded, PostgresStore, Skipped};
pub use prefix::MAX_MATCHES;
pub use sqlite::SqliteStore;
pub use stage::Stage;

/// How long `collect` waits for a moment when no stage is in use.
const COLLECT_PATIENCE: Duration = Duration::from_secs(10);

#[async_trait]
pub trait Store: Send + Sync {
    /// Makes the caller the session's only writer, and raises the epoch so that earlier owners are
    /// fenced. The id may have no events yet. `owner` is what others are told in [`Error::Owned`].
    async fn acquire(&self, session: SessionId, owner: &str) -> Result<Lease>;

    /// The one write: atomic, and durable when it returns. If the future is dropped, the batch is
    /// committed whole or not at all.
    async fn commit(&self, batch: Batch) -> Result<()>;

    /// The session's own events by `seq`, abandoned steps too.
    async fn events(&self, session: SessionId) -> Result<Vec<Event>>;

    /// The chain of parents from the session's last event, oldest first.
    async fn history(&self, session: SessionId) -> Result<Vec<Event>>;

    /// A session exists from its first event until it is removed.
    async fn session(&self, session: SessionId) -> Result<SessionRow>;

    /// Newest first, by the time of the first event.
    async fn sessions(&self, filter: &Filter) -> Result<Vec<SessionRow>>;

    /// The one session whose id begins with `prefix`.
    async fn resolve(&self, prefix: &str) -> Result<SessionId>;

    /// Removes the session and its sub-agents, unless one of them is owned. Each leaves a tombstone
    /// and its events' headers. Bodies stay for as long as a fork reaches them.
    async fn remove(&self, session: SessionId, cause: Cause) -> Result<()>;

    /// Deletes the blobs that no event's tree reaches. Gives up with [`Error::Busy`] if a used
    /// [`Stage`] stays alive.
    async fn collect(&self, reach: Reach) -> Result<Collected>;

    /// A handle for each other tenant that has had sessions here, for the machine's upkeep.
    async fn neighbours(&self) -> Result<Vec<Arc<dyn Database>>> {
        Ok(Vec::new())
    }

    /// What the functions of [`audit`] work on.
    fn audit(&self) -> &dyn AuditLog;

    /// The tenant's shared memory. A step's writes to it commit in its [`Batch`].
    fn memory(&self) -> Memory;

    /// The committed blobs.
    fn blobs(&self) -> Arc<dyn BlobRead>;

    /// Does no I/O until it is used.
    fn stage(&self) -> Stage;
}

/// A store that a server shares between tenants and their users.
#[async_trait]
pub trait Database: Store + records::Records + timeline::Timeline {
    /// Those of these sessions that exist, in one read.
    async fn sessions_among(&self, ids: Vec<SessionId>) -> Result<Vec<SessionRow>>;

    /// The session's own events from this `seq` on. It costs only what it returns.
    async fn events_since(&self, session: SessionId, seq: u64) -> Result<Vec<Event>>;

    /// If several servers can share it.
    fn cluster(&self) -> Option<cluster::Cluster> {
        None
    }

    /// Another handle on the same connections. Make all of one tenant's handles from one of them,
    /// so that their drafts of memory wait for each other.
    fn acting_as(&self, actor: Actor) -> Result<Arc<dyn Database>>;
}

/// Whose data a store handle sees (the tenant), and who is recorded as writing it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Actor {
    pub tenant: String,
    pub principal: String,
}

impl Actor {
    /// The only user of a home on one's own machine.
    pub fn local() -> Actor {
        Actor { tenant: "local".into(), principal: "local".into() }
    }
}

/// Adds a tree's hash, and that of every blob below it, to the set.
pub type Reach = fn(&dyn BlobRead, &Hash, &mut HashSet<Hash>) -> std::result::Result<(), String>;

/// Ownership of a session, until it is dropped or its process dies.
pub struct Lease {
    pub session: SessionId,
    pub epoch: u64,
    _guard: Box<dyn Send + Sync>,
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({} at epoch {})", self.session, self.epoch)
    }
}

#[derive(Debug, Clone)]
pub struct Batch {
    pub session: SessionId,
    pub epoch: u64,
    /// They continue the session's `seq` exactly.
    pub events: Vec<Event>,
    /// The session as it is after these events.
    pub summary: Summary,
    /// All that was put in these so far is committed too.
    pub blobs: Vec<Stage>,
    /// If memory has moved since these were drafted, the commit fails: [`Error::MemoryMoved`].
    pub memory: memory::Changes,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SessionRow {
    pub id: SessionId,
    /// The time of its first event.
    pub created_at: i64,
    /// The time of its last event.
    pub updated_at: i64,
    pub summary: Summary,
    /// Who holds its lease now.
    pub owner: Option<String>,
    /// Who began it.
    pub principal: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    /// Empty means every kind.
    pub kinds: Vec<SessionKind>,
    /// Only the sub-agents of this session.
    pub parent: Option<SessionId>,
    /// Only those that have stopped for an approval.
    pub is_waiting: bool,
    pub limit: Option<usize>,
}

impl Filter {
    fn admits(&self, kind: SessionKind) -> bool {
        self.kinds.is_empty() || self.kinds.contains(&kind)
    }

    fn order_and_cut(&self, rows: &mut Vec<SessionRow>) {
        rows.sort_by_key(|row| std::cmp::Reverse((row.created_at, row.id)));
        rows.truncate(self.limit.unwrap_or(usize::MAX));
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Collected {
    pub blobs: u64,
    /// The space that blobs no longer take.
    pub bytes: u64,
}

/// Ignores poison: one thread's panic is reported where it happened, and must not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
