//! Shared memory on SQLite.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;

use super::SqliteStore;
use super::writer::Durability;
use crate::memory::{Backend, Changes, Erased, LOCK_PATIENCE, Work, writes};
use crate::sql::key::Key;
use crate::{Actor, Result};

#[async_trait]
impl Backend for SqliteStore {
    fn actor(&self) -> &Actor {
        &self.0.home.actor
    }

    async fn read(&self, work: Work<Erased>) -> Result<Erased> {
        SqliteStore::read(self, move |db, home| work(db, &home.actor)).await
    }

    /// On the caller's thread: it never waits, and takes less than handing it over would.
    async fn clock(&self) -> Result<u64> {
        self.0.explain(self.0.with_reader(|db| writes::clock(db, &self.0.home.actor.tenant)))
    }

    async fn commit(&self, changes: Arc<Changes>) -> Result<()> {
        self.write(Durability::Flushed, move |db, home| writes::apply(db, &home.actor, &changes))
            .await
    }

    async fn lock(&self) -> Result<Arc<dyn Any + Send + Sync>> {
        let turn = self.0.memory_turn.clone().lock_owned().await;
        self.blocking(move |shared| {
            // Only the holder of the queue's lock tries for the real one, so a process that has
            // just let that go cannot take it again ahead of those who wait.
            let (locks, began) = (&shared.home.locks, Instant::now());
            let _next = locks.queue_for(Key::MemoryQueue, LOCK_PATIENCE)?;
            let patience = LOCK_PATIENCE.saturating_sub(began.elapsed());
            let held = locks.queue_for(Key::Memory, patience)?;
            Ok(Arc::new((held, turn)) as Arc<dyn Any + Send + Sync>)
        })
        .await
    }
}
