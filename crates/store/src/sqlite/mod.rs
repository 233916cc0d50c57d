//! The store on one machine: a SQLite database, pack files and a lock file in one directory, which
//! any number of processes may use at once.

mod backup;
mod blobs;
mod collect;
mod database;
mod engine;
mod fault;
mod locks;
mod memory;
mod pack;
mod staging;
mod sys;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use outboard_core::SessionId;
use outboard_core::blob::BlobRead;
use outboard_core::event::Event;
use rusqlite::Connection;

use self::locks::Locks;
use self::pack::Packs;
use self::staging::{DiskStage, Sealed};
use self::sys::Mode;
use self::writer::{Durability, Writer};
use crate::audit::{AuditLog, Cause};
use crate::sql::events::{self, Append};
use crate::sql::key::{Key, short_hash};
use crate::sql::{Outcome, sessions};
use crate::{Actor, Batch, Collected, Error, Filter, Lease, Reach, Result, SessionRow, Stage};
use crate::{COLLECT_PATIENCE, Database, Memory, Store, codec, lock};

/// How long a call waits for another process's write before it fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// Read connections kept for reuse. More are opened when more threads read at once.
const MAX_IDLE_READERS: usize = 16;

/// Clones are handles on one store. Its async methods need a Tokio runtime.
#[derive(Clone)]
pub struct SqliteStore(Arc<Shared>);

/// Where the store is, and for whom.
struct Home {
    dir: PathBuf,
    actor: Actor,
    locks: Locks,
    packs: Packs,
}

struct Shared {
    home: Arc<Home>,
    readers: Arc<Mutex<Vec<Connection>>>,
    writer: Arc<Writer>,
    /// Lines up this process's drafts, so that one at a time waits for the memory lock.
    memory_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Shared {
    fn open(dir: &Path, actor: Actor) -> Outcome<Shared> {
        let dir = std::path::absolute(dir)?;
        database::create_private_dir(&dir)?;
        let locks = Locks::open(&dir, &actor.tenant)?;
        let writer = Arc::new(Writer::start(database::open(&dir, &locks)?, &dir)?);
        let home = Home { packs: Packs::new(&dir, &actor.tenant), dir, actor, locks };
        let (readers, memory_turn) = Default::default();
        Ok(Shared { home: Arc::new(home), readers, writer, memory_turn })
    }

    fn with_reader<T>(&self, read: impl FnOnce(&Connection) -> Outcome<T>) -> Outcome<T> {
        let idle = lock(&self.readers).pop();
        let db = idle.map_or_else(|| database::connect(&self.home.dir), Ok)?;
        let outcome = read(&db);
        let mut readers = lock(&self.readers);
        if readers.len() < MAX_IDLE_READERS {
            readers.push(db);
        }
        outcome
    }

    fn explain<T>(&self, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|fault| fault.explain(&self.home.dir))
    }
}

impl SqliteStore {
    /// Opens the store in `dir`, and creates it if there is none.
    pub fn open(dir: &Path, actor: Actor) -> Result<SqliteStore> {
        let shared = Shared::open(dir, actor).map_err(|fault| fault.explain(dir))?;
        Ok(SqliteStore(Arc::new(shared)))
    }

    /// As [`Store::collect`], with a choice of how long to wait before [`Error::Busy`].
    pub async fn collect_within(&self, reach: Reach, patience: Duration) -> Result<Collected> {
        self.blocking(move |shared| collect::run(shared, reach, patience)).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        let task = tokio::task::spawn_blocking(move || shared.explain(work(&shared)));
        task.await.map_err(|error| Error::Storage(format!("the store was interrupted: {error}")))?
    }

    /// Runs `read` on one snapshot of the database.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection, &Home) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.blocking(|shared| {
            shared.with_reader(|db| read(&*db.unchecked_transaction()?, &shared.home))
        })
        .await
    }

    async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl Fn(&Connection, &Home) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let home = self.0.home.clone();
        self.0.explain(self.0.writer.write(durability, move |db| work(db, &home)).await)
    }
}

#[async_trait]
impl Database for SqliteStore {
    async fn sessions_among(&self, ids: Vec<SessionId>) -> Result<Vec<SessionRow>> {
        self.read(move |db, home| sessions::among(db, home, &ids)).await
    }

    async fn events_since(&self, session: SessionId, seq: u64) -> Result<Vec<Event>> {
        self.read(move |db, home| events::since(db, &home.actor.tenant, session, seq)).await
    }

    fn acting_as(&self, actor: Actor) -> Result<Arc<dyn Database>> {
        let Shared { home, readers, writer, memory_turn } = &*self.0;
        let (dir, is_same_tenant) = (home.dir.clone(), actor.tenant == home.actor.tenant);
        let locks = self.0.explain(Locks::open(&dir, &actor.tenant).map_err(Into::into))?;
        Ok(Arc::new(SqliteStore(Arc::new(Shared {
            home: Arc::new(Home { packs: Packs::new(&dir, &actor.tenant), dir, actor, locks }),
            readers: Arc::clone(readers),
            writer: Arc::clone(writer),
            memory_turn: if is_same_tenant { Arc::clone(memory_turn) } else { Arc::default() },
        }))))
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn acquire(&self, session: SessionId, owner: &str) -> Result<Lease> {
        let owner = owner.to_owned();
        // No flush: a power cut that loses the new epoch also ends every owner it was to fence.
        self.write(Durability::Deferred, move |db, home| {
            let held = home.locks.take(Key::Session(session), Mode::Exclusive, Duration::ZERO)?;
            sessions::acquire(db, &home.actor, session, &owner, held)
        })
        .await
    }

    async fn commit(&self, mut batch: Batch) -> Result<()> {
        let ours = |stage: &Arc<DiskStage>| stage.belongs_to(&self.0.home);
        let stages =
            std::mem::take(&mut batch.blobs).into_iter().map(|stage| stage.downcast().filter(ours));
        let stages = stages.collect::<Option<Vec<_>>>().ok_or(Error::ForeignStage)?;
        let append = Append::new(batch)?;
        let is_quick = stages.iter().all(|stage| stage.is_in_memory());
        let seal = |_: &Shared| stages.into_iter().map(DiskStage::seal).collect();
        let sealed: Arc<[Sealed]> =
            if is_quick { self.0.explain(seal(&self.0))? } else { self.blocking(seal).await? };
        let written = sealed.clone();
        self.write(Durability::Flushed, move |db, home| {
            append.write(db, &home.actor)?;
            written.iter().try_for_each(|stage| stage.write(db))
        })
        .await?;
        sealed.iter().for_each(Sealed::settle);
        Ok(())
    }

    async fn events(&self, session: SessionId) -> Result<Vec<Event>> {
        self.read(move |db, home| events::own(db, &home.actor.tenant, session)).await
    }

    async fn history(&self, session: SessionId) -> Result<Vec<Event>> {
        self.read(move |db, home| events::history(db, &home.actor.tenant, session)).await
    }

    async fn session(&self, session: SessionId) -> Result<SessionRow> {
        self.read(move |db, home| sessions::get(db, home, session)).await
    }

    async fn sessions(&self, filter: &Filter) -> Result<Vec<SessionRow>> {
        let filter = filter.clone();
        self.read(move |db, home| sessions::list(db, home, &filter)).await
    }

    async fn resolve(&self, prefix: &str) -> Result<SessionId> {
        let prefix = prefix.to_owned();
        self.read(move |db, home| sessions::resolve(db, &home.actor.tenant, &prefix)).await
    }

    async fn remove(&self, session: SessionId, cause: Cause) -> Result<()> {
        self.write(Durability::Flushed, move |db, home| sessions::remove(db, home, session, &cause))
            .await
    }

    async fn neighbours(&self) -> Result<Vec<Arc<dyn Database>>> {
        sessions::neighbours(self).await
    }

    fn audit(&self) -> &dyn AuditLog {
        self
    }

    async fn collect(&self, reach: Reach) -> Result<Collected> {
        self.collect_within(reach, COLLECT_PATIENCE).await
    }

    fn memory(&self) -> Memory {
        Memory::new(Arc::new(self.clone()))
    }

    fn blobs(&self) -> Arc<dyn BlobRead> {
        self.0.clone()
    }

    fn stage(&self) -> Stage {
        Stage::new(DiskStage::new(self.0.clone()))
    }
}
