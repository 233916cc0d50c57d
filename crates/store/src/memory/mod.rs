//! Shared memory: named stores of versioned files, on one clock for each tenant.
//!
//! Only a redaction changes a version, and numbers follow the order of commits, so a read at a clock
//! needs no snapshot, and whoever has seen clock N has missed nothing up to N.

mod draft;
mod heads;
pub(crate) mod reads;
mod rows;
mod upstream;
pub(crate) mod writes;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use outboard_core::SessionId;
use outboard_core::memory::{Author, Closed, Kind, Version};
use serde::{Deserialize, Serialize};

pub use self::draft::{Draft, Write, Written};
pub use self::upstream::{Upstream, with_upstream};
use crate::sql::{Db, Outcome};
use crate::{Actor, Error, Result};

/// How long a draft waits for the memory lock before it goes on without, as it must when the
/// holder is suspended. The commit's check keeps that safe.
pub(crate) const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// A handle on a [`Store`](crate::Store)'s memory. Cheap to make and to clone.
#[derive(Clone)]
pub struct Memory(Arc<dyn Backend>);

/// It may run more than once.
pub(crate) type Work<T> = Box<dyn Fn(&dyn Db, &Actor) -> Outcome<T> + Send + Sync>;
pub(crate) type Erased = Box<dyn Any + Send>;

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn actor(&self) -> &Actor;

    async fn read(&self, work: Work<Erased>) -> Result<Erased>;

    /// The number of the newest version, as cheaply as it can be had.
    async fn clock(&self) -> Result<u64>;

    /// Atomic and durable.
    async fn commit(&self, changes: Arc<Changes>) -> Result<()>;

    /// Keeps other drafts waiting until the result is dropped, or this process dies.
    async fn lock(&self) -> Result<Arc<dyn Any + Send + Sync>>;

    /// The server that has the versions, if no database of this process does.
    fn upstream(&self) -> Option<&dyn Upstream> {
        None
    }
}

/// What a step did with memory. It rides in a [`Batch`](crate::Batch).
#[derive(Debug, Clone, Default)]
pub struct Changes {
    /// Numbered on from the tenant's clock. Each expects its `previous` to be its path's head.
    pub versions: Vec<Version>,
    /// Conflicts and proposals that end, each of which must still be open.
    pub closed: Vec<(u64, Closed)>,
    pub reads: Vec<Reading>,
    /// What a redaction puts in place of these versions' contents. None may be its path's head.
    pub masked: BTreeMap<u64, Arc<[u8]>>,
    /// The memory lock, which is free once these changes are committed or dropped.
    pub lock: Option<Arc<dyn Any + Send + Sync>>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.versions.is_empty()
            && self.closed.is_empty()
            && self.reads.is_empty()
            && self.masked.is_empty()
    }
}

/// A session was given something. Only the first of equal readings is kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub store: String,
    pub seen: Seen,
    pub session: SessionId,
    pub step: u64,
    pub at: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    Version(u64),
    /// Every file of the store, as it was at this clock.
    StoreAt(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reader {
    pub person: String,
    pub reading: Reading,
}

/// Versions by store and path, as they were at `clock`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub clock: u64,
    pub versions: Vec<Version>,
}

/// Which versions to list. The default is all of them, newest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Query {
    /// Empty means every store.
    pub stores: Vec<String>,
    /// A file, or a directory for all below it. Empty means every path.
    pub path: String,
    pub session: Option<SessionId>,
    /// Empty means every kind.
    pub kinds: Vec<Kind>,
    /// Only conflicts and proposals that nobody has closed.
    pub open: bool,
    /// Only numbers above this.
    pub after: u64,
    /// Only numbers up to this.
    pub until: Option<u64>,
    pub oldest_first: bool,
    /// Versions come with their contents, so read a long history in pages.
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub store: String,
    pub files: u64,
    pub bytes: u64,
}

impl Memory {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Memory {
        Memory(backend)
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl Fn(&dyn Db, &str) -> Outcome<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let erased: Work<Erased> =
            Box::new(move |db, actor| Ok(Box::new(work(db, &actor.tenant)?)));
        let answer = self.0.read(erased).await?.downcast().map(|answer| *answer);
        answer.map_err(|_| Error::Storage("the store answered another question".into()))
    }

    /// Who is recorded as the author of what this handle writes.
    pub fn person(&self) -> &str {
        &self.0.actor().principal
    }

    /// The number of the newest version, or 0.
    pub async fn clock(&self) -> Result<u64> {
        self.0.clock().await
    }

    /// The path's newest visible version at the clock, or now. It may be a deletion.
    pub async fn file(&self, store: &str, path: &str, at: Option<u64>) -> Result<Option<Version>> {
        if let Some(server) = self.0.upstream() {
            return server.file(store, path, at).await;
        }
        let (store, path) = (store.to_owned(), path.to_owned());
        self.read(move |db, tenant| reads::file(db, tenant, &store, &path, at)).await
    }

    /// The files at or below `path` (empty for all) that exist at the clock, or now.
    pub async fn files(&self, stores: &[String], path: &str, at: Option<u64>) -> Result<Snapshot> {
        let clock = self.clock().await?.min(at.unwrap_or(u64::MAX));
        if let Some(server) = self.0.upstream() {
            return upstream::files(server, stores, path, clock).await;
        }
        let (stores, path) = (stores.to_vec(), path.to_owned());
        let versions = self.read(move |db, tenant| reads::files(db, tenant, &stores, &path, clock));
        Ok(Snapshot { clock, versions: versions.await? })
    }

    /// For each path that changed after `since`, its version at the clock or now. Deletions too.
    pub async fn changes(
        &self,
        stores: &[String],
        since: u64,
        at: Option<u64>,
    ) -> Result<Snapshot> {
        let clock = self.clock().await?.min(at.unwrap_or(u64::MAX));
        if clock <= since {
            return Ok(Snapshot { clock, versions: Vec::new() });
        }
        if let Some(server) = self.0.upstream() {
            return upstream::changes(server, stores, since, clock).await;
        }
        let stores = stores.to_vec();
        let versions =
            self.read(move |db, tenant| reads::changes(db, tenant, &stores, since, clock));
        Ok(Snapshot { clock, versions: versions.await? })
    }

    pub async fn version(&self, number: u64) -> Result<Option<Version>> {
        match self.0.upstream() {
            Some(server) => server.version(number).await,
            None => self.read(move |db, tenant| reads::version(db, tenant, number)).await,
        }
    }

    pub async fn log(&self, query: Query) -> Result<Vec<Version>> {
        match self.0.upstream() {
            Some(server) => server.log(query).await,
            None => self.read(move |db, tenant| reads::log(db, tenant, &query)).await,
        }
    }

    /// Each session that was given this version, once, earliest first. If it both read the file
    /// and had the whole store, the read is what is listed.
    pub async fn readers(&self, number: u64) -> Result<Vec<Reader>> {
        self.read(move |db, tenant| reads::readers(db, tenant, number)).await
    }

    /// Every store that was ever written to, by name.
    pub async fn stores(&self) -> Result<Vec<Usage>> {
        self.read(reads::stores).await
    }

    /// Waits for its turn at the memory lock. `step` is `None` for a person's own writes.
    pub async fn draft(&self, step: Option<(SessionId, u64)>, at: i64) -> Result<Draft> {
        let lock = self.0.lock().await?;
        let (session, step) = step.unzip();
        let author = Author { person: self.person().to_owned(), session, step, at };
        Ok(Draft::new(self.clone(), author, self.clock().await?, lock))
    }

    /// Commits changes that belong to no step.
    pub async fn commit(&self, changes: Changes) -> Result<()> {
        if changes.is_empty() { Ok(()) } else { self.0.commit(Arc::new(changes)).await }
    }

    /// Fills an empty memory with some versions of another, under the same numbers: for a replay.
    pub async fn load(&self, mut versions: Vec<Version>) -> Result<()> {
        versions.sort_by_key(|version| version.number);
        versions.dedup_by_key(|version| version.number);
        let mut heads = std::collections::HashMap::new();
        for version in &mut versions {
            let key = (version.store.clone(), version.path.clone());
            version.previous = heads.get(&key).copied();
            if version.kind.is_visible() {
                heads.insert(key, version.number);
            }
        }
        self.commit(Changes { versions, ..Changes::default() }).await
    }
}
