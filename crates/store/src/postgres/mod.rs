//! The store that a team shares: one PostgreSQL database, used from any number of machines.

mod address;
mod backup;
mod blobs;
mod bucket;
pub mod cluster;
mod collect;
mod connection;
mod dialect;
mod fault;
mod migrate;
mod pool;
mod schema;
mod server;
mod staging;

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use outboard_core::SessionId;
use outboard_core::blob::BlobRead;
use outboard_core::event::Event;

use self::address::Address;
pub use self::bucket::BucketSettings;
use self::bucket::{Bucket, binding};
pub use self::migrate::{Migrated, Offloaded, Skipped};
use self::pool::{Mode, Pool, Which};
use self::server::{Server, Turn};
use self::staging::{Recent, Spool, Upload};
use crate::audit::{AuditLog, Cause};
use crate::memory::{self, Backend, Changes, Erased, LOCK_PATIENCE, Work};
use crate::sql::events::{self, Append};
use crate::sql::key::Key;
use crate::sql::{Engine, Job, Outcome, sessions};
use crate::{Actor, Batch, Collected, Error, Filter, Lease, Reach, Result, SessionRow, Stage};
use crate::{COLLECT_PATIENCE, Database, Memory, Store};

/// How long the server may take to notice that a session's owner was killed, or to hear that it
/// has let go.
const DEATH_NOTICE: Duration = Duration::from_secs(1);

/// After a restart, new drafts leave this long for whoever had the memory lock to take it again.
const MEMORY_GRACE: Duration = Duration::from_millis(600);

/// Clones are handles on one store. It has a runtime of its own, so any thread may call it.
#[derive(Clone)]
pub struct PostgresStore {
    server: Arc<Server>,
    bucket: Option<Bucket>,
    recent: Arc<Recent>,
    scratch: PathBuf,
    /// Lines up this process's drafts, so that one at a time waits for the memory lock.
    memory_turn: Arc<tokio::sync::Mutex<()>>,
    /// When the memory clock was last asked for, and the answer.
    last_clock: Arc<tokio::sync::Mutex<Option<(Instant, u64)>>>,
}

impl PostgresStore {
    /// Connects, and creates the tables if there are none. Blocks. Large snapshots wait for their
    /// commit in nameless files in `scratch`, which must exist.
    pub fn open(url: &str, scratch: &Path, actor: Actor) -> Result<PostgresStore> {
        PostgresStore::open_with_bucket(url, None, scratch, actor)
    }

    /// The first to give a database a bucket decides for all: from then on, it opens with no other.
    pub fn open_with_bucket(
        url: &str,
        bucket: Option<&BucketSettings>,
        scratch: &Path,
        actor: Actor,
    ) -> Result<PostgresStore> {
        let server = Arc::new(connect(url, actor)?);
        let bucket =
            server.explain(server.prepare().and_then(|()| binding::open(&server, bucket)))?;
        let (recent, scratch) = (Arc::default(), scratch.to_owned());
        let (memory_turn, last_clock) = Default::default();
        Ok(PostgresStore { server, bucket, recent, scratch, memory_turn, last_clock })
    }

    /// The server and the database, without the password.
    pub fn place(&self) -> &str {
        &self.server.pool.address.shown
    }

    /// As [`Store::collect`], with a choice of how long to wait before [`Error::Busy`].
    pub async fn collect_within(&self, reach: Reach, patience: Duration) -> Result<Collected> {
        let bucket = self.bucket.clone();
        self.blocking(move |server| collect::run(server, bucket.as_ref(), reach, patience)).await
    }

    /// On the store's own threads, so that a call which waits out an outage keeps nothing from
    /// exiting.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Server) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.blocking_in(self.server.pool.place_for_job().await, work).await
    }

    async fn blocking_in<T: Send + 'static>(
        &self,
        place: tokio::sync::OwnedSemaphorePermit,
        work: impl FnOnce(&Server) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let (server, runtime) = (self.server.clone(), self.server.pool.runtime());
        let task = runtime.spawn_blocking(move || {
            let _place = place;
            server.explain(work(&server))
        });
        task.await.map_err(|error| Error::Storage(format!("the store was interrupted: {error}")))?
    }

    /// Repeats `attempt` while a session's owner may be one that has just gone. It pauses without a
    /// thread, or a few sessions that others own would keep every job waiting.
    async fn despite_dead_owners<T: Send + 'static>(
        &self,
        session: SessionId,
        attempt: impl Fn(&Server) -> Outcome<T> + Clone + Send + Sync + 'static,
    ) -> Result<T> {
        let (pool, began) = (&self.server.pool, Instant::now());
        let is_ours = pool.holds(self.server.key(Key::Session(session)));
        loop {
            match self.blocking(attempt.clone()).await {
                Err(Error::Owned { .. }) if !is_ours && began.elapsed() < DEATH_NOTICE => {}
                outcome => return outcome,
            }
            _ = pool.runtime().spawn(async { tokio::time::sleep(DEATH_NOTICE / 10).await }).await;
        }
    }

    fn spool(&self) -> Spool {
        Spool::new(self.reader(), self.recent.clone(), self.scratch.clone())
    }

    fn reader(&self) -> blobs::Reader {
        blobs::Reader::new(self.server.clone(), self.bucket.clone())
    }

    /// Uploads line up apart from other jobs, which go on while S3 is away.
    async fn upload(&self, stages: Vec<Arc<Spool>>) -> Result<Upload> {
        let mut upload = Upload::of(stages);
        let Some(bucket) = self.bucket.clone().filter(|_| upload.is_large()) else {
            return Ok(upload);
        };
        let place = bucket.place_for_upload().await;
        self.blocking_in(place, move |server| upload.ship(server, &bucket).map(|()| upload)).await
    }
}

/// Dials nothing yet.
fn connect(url: &str, actor: Actor) -> Result<Server> {
    let address = Address::parse(url)?;
    let shown = address.shown.clone();
    let pool = Pool::new(address).map_err(|fault| fault::explain(fault, &shown))?;
    Ok(Server { actor, pool })
}

/// Positive, and as good as unique.
fn random() -> i64 {
    (RandomState::new().hash_one(Instant::now()) >> 1) as i64
}

#[async_trait]
impl Database for PostgresStore {
    async fn sessions_among(&self, ids: Vec<SessionId>) -> Result<Vec<SessionRow>> {
        self.snapshot(move |db, scope| sessions::among(db, scope, &ids)).await
    }

    async fn events_since(&self, session: SessionId, seq: u64) -> Result<Vec<Event>> {
        self.snapshot(move |db, scope| events::since(db, &scope.actor().tenant, session, seq)).await
    }

    fn cluster(&self) -> Option<cluster::Cluster> {
        Some(cluster::Cluster(self.clone()))
    }

    fn acting_as(&self, actor: Actor) -> Result<Arc<dyn Database>> {
        let is_same_tenant = actor.tenant == self.server.actor.tenant;
        Ok(Arc::new(PostgresStore {
            server: Arc::new(Server { actor, pool: Arc::clone(&self.server.pool) }),
            bucket: self.bucket.clone(),
            recent: self.recent.clone(),
            scratch: self.scratch.clone(),
            memory_turn: if is_same_tenant { self.memory_turn.clone() } else { Arc::default() },
            last_clock: if is_same_tenant { self.last_clock.clone() } else { Arc::default() },
        }))
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn acquire(&self, session: SessionId, owner: &str) -> Result<Lease> {
        let owner = owner.to_owned();
        let key = self.server.key(Key::Session(session));
        self.despite_dead_owners(session, move |server| {
            server.write(Turn::Locking, |db| {
                let held = db.take(key, Mode::Exclusive, Duration::ZERO)?;
                sessions::acquire(&**db, &server.actor, session, &owner, held)
            })
        })
        .await
    }

    async fn commit(&self, mut batch: Batch) -> Result<()> {
        let ours = |stage: &Arc<Spool>| stage.belongs_to(&self.server);
        let stages = std::mem::take(&mut batch.blobs).into_iter();
        let stages = stages.map(|stage| stage.downcast().filter(ours));
        let stages = stages.collect::<Option<Vec<_>>>().ok_or(Error::ForeignStage)?;
        let tree = batch.events.iter().rev().find_map(|event| event.tree);
        let (append, recent) = (Append::new(batch)?, self.recent.clone());
        let upload = self.upload(stages).await?;
        self.blocking(move |server| {
            server.write(Turn::Shared, |db| {
                upload.write(db, server)?;
                append.write(&**db, &server.actor)
            })?;
            upload.settle();
            tree.into_iter().for_each(|tree| recent.note(tree));
            Ok(())
        })
        .await
    }

    async fn events(&self, session: SessionId) -> Result<Vec<Event>> {
        self.snapshot(move |db, scope| events::own(db, &scope.actor().tenant, session)).await
    }

    async fn history(&self, session: SessionId) -> Result<Vec<Event>> {
        self.snapshot(move |db, scope| events::history(db, &scope.actor().tenant, session)).await
    }

    async fn session(&self, session: SessionId) -> Result<SessionRow> {
        self.snapshot(move |db, scope| sessions::get(db, scope, session)).await
    }

    async fn sessions(&self, filter: &Filter) -> Result<Vec<SessionRow>> {
        let filter = filter.clone();
        self.snapshot(move |db, scope| sessions::list(db, scope, &filter)).await
    }

    async fn resolve(&self, prefix: &str) -> Result<SessionId> {
        let prefix = prefix.to_owned();
        self.snapshot(move |db, scope| sessions::resolve(db, &scope.actor().tenant, &prefix)).await
    }

    async fn remove(&self, session: SessionId, cause: Cause) -> Result<()> {
        self.despite_dead_owners(session, move |server| {
            server.write(Turn::Alone, |db| sessions::remove(&**db, server, session, &cause))
        })
        .await
    }

    async fn collect(&self, reach: Reach) -> Result<Collected> {
        self.collect_within(reach, COLLECT_PATIENCE).await
    }

    async fn neighbours(&self) -> Result<Vec<Arc<dyn Database>>> {
        sessions::neighbours(self).await
    }

    fn audit(&self) -> &dyn AuditLog {
        self
    }

    fn memory(&self) -> Memory {
        Memory::new(Arc::new(self.clone()))
    }

    fn blobs(&self) -> Arc<dyn BlobRead> {
        Arc::new(self.reader())
    }

    fn stage(&self) -> Stage {
        Stage::new(self.spool())
    }
}

#[async_trait]
impl Engine for PostgresStore {
    fn actor(&self) -> &Actor {
        &self.server.actor
    }

    async fn snapshot<T: Send + 'static>(&self, job: impl Job<T>) -> Result<T> {
        self.blocking(move |server| server.snapshot(|db| job(db, server))).await
    }

    async fn lookup<T: Send + 'static>(&self, job: impl Job<T>) -> Result<T> {
        self.blocking(move |server| server.with(Which::Any, |db| job(&**db, server))).await
    }

    async fn write_alone<T: Send + 'static>(&self, job: impl Job<T>) -> Result<T> {
        self.blocking(move |server| server.write(Turn::Alone, |db| job(&**db, server))).await
    }

    async fn write_beside<T: Send + 'static>(&self, job: impl Job<T>) -> Result<T> {
        self.blocking(move |server| server.write(Turn::Shared, |db| job(&**db, server))).await
    }

    /// Not `VACUUM FULL`, which would stop the whole team for as long as it takes, and still leave
    /// the old rows in the server's write-ahead log.
    async fn wipe(&self) -> Result<()> {
        let sql = "VACUUM events, sessions, memory_contents";
        self.blocking(|server| server.with(Which::Any, |db| db.script(sql))).await.map(drop)
    }
}

#[async_trait]
impl Backend for PostgresStore {
    fn actor(&self) -> &Actor {
        &self.server.actor
    }

    async fn read(&self, work: Work<Erased>) -> Result<Erased> {
        self.blocking(move |server| server.with(Which::Any, |db| work(&**db, &server.actor))).await
    }

    /// Each step asks twice. Those who ask together share a query that was sent after they asked.
    async fn clock(&self) -> Result<u64> {
        let asked = Instant::now();
        let mut last = self.last_clock.lock().await;
        if let Some((_, clock)) = last.filter(|(sent, _)| *sent > asked) {
            return Ok(clock);
        }
        let sent = Instant::now();
        let query = self.blocking(|server| {
            server.with(Which::Any, |db| memory::writes::clock(&**db, &server.actor.tenant))
        });
        Ok(last.insert((sent, query.await?)).1)
    }

    async fn commit(&self, changes: Arc<Changes>) -> Result<()> {
        self.blocking(move |server| {
            server.write(Turn::Shared, |db| memory::writes::apply(&**db, &server.actor, &changes))
        })
        .await
    }

    async fn lock(&self) -> Result<Arc<dyn Any + Send + Sync>> {
        let turn = self.memory_turn.clone().lock_owned().await;
        self.blocking(move |server| {
            let held = server.with(Which::Main, |db| {
                std::thread::sleep(MEMORY_GRACE.saturating_sub(server.pool.since_reconnection()));
                db.take(server.key(Key::Memory), Mode::Exclusive, LOCK_PATIENCE)
            })?;
            Ok(Arc::new((held, turn)) as Arc<dyn Any + Send + Sync>)
        })
        .await
    }
}
