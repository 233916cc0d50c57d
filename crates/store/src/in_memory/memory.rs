//! Shared memory in a SQLite database that has no file, so that its rules are written once.

use std::any::Any;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use rusqlite::Connection;

use crate::memory::{Backend, Changes, Erased, Work, writes};
use crate::sql::{Fault, MEMORY_TABLES, Outcome};
use crate::{Actor, Error, Result, lock};

pub(super) struct Tables {
    actor: Actor,
    /// Made by the first call that needs it.
    db: Mutex<Option<Connection>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Default for Tables {
    fn default() -> Tables {
        Tables { actor: Actor::local(), db: Mutex::default(), turn: Arc::default() }
    }
}

impl Tables {
    pub fn apply(&self, changes: &Changes) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        self.transact(|db| writes::apply(db, &self.actor, changes))
    }

    pub fn transact<T>(&self, work: impl FnOnce(&Connection) -> Outcome<T>) -> Result<T> {
        let run = || {
            let mut slot = lock(&self.db);
            let db = match &mut *slot {
                Some(db) => db,
                none => {
                    let db = Connection::open_in_memory()?;
                    db.execute_batch(MEMORY_TABLES)?;
                    none.insert(db)
                }
            };
            let transaction = db.transaction()?;
            let output = work(&transaction)?;
            transaction.commit()?;
            Ok(output)
        };
        run().map_err(|fault| match fault {
            Fault::Store(error) => error,
            other => Error::Storage(other.to_string()),
        })
    }
}

#[async_trait]
impl Backend for Tables {
    fn actor(&self) -> &Actor {
        &self.actor
    }

    async fn read(&self, work: Work<Erased>) -> Result<Erased> {
        self.transact(|db| work(db, &self.actor))
    }

    async fn clock(&self) -> Result<u64> {
        if lock(&self.db).is_none() {
            return Ok(0);
        }
        self.transact(|db| writes::clock(db, &self.actor.tenant))
    }

    async fn commit(&self, changes: Arc<Changes>) -> Result<()> {
        self.apply(&changes)
    }

    async fn lock(&self) -> Result<Arc<dyn Any + Send + Sync>> {
        Ok(Arc::new(self.turn.clone().lock_owned().await))
    }
}
