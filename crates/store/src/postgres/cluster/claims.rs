//! Names that one node at a time has, until it lets go or its lease ends.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::mpsc;

use super::{Node, Peer};
use crate::postgres::PostgresStore;
use crate::postgres::pool::Which;
use crate::sql::{Db, Outcome, params};
use crate::{Error, Result, lock};

const RETRY: Duration = Duration::from_secs(1);

/// A kind, and a name of that kind.
type Name = (String, String);

pub(super) struct Table {
    store: PostgresStore,
    node: i64,
    serial: AtomicI64,
    wanted: Mutex<HashMap<Name, Weak<Entry>>>,
    /// By serial: those that were let go, and may still be in the database.
    released: Mutex<HashMap<i64, Name>>,
    bell: mpsc::Sender<()>,
}

/// A wish for a name. Once it is taken, the node has it for as long as a clone is left.
#[derive(Clone)]
pub struct Claim(Arc<Entry>);

struct Entry {
    table: Arc<Table>,
    name: Name,
    serial: i64,
    may_be_stored: AtomicBool,
    is_taken: AtomicBool,
}

impl Table {
    pub fn new(store: &PostgresStore, node: i64) -> Arc<Table> {
        let ((bell, mut rung), (serial, wanted, released)) = (mpsc::channel(1), Default::default());
        let table = Arc::new(Table { store: store.clone(), node, serial, wanted, released, bell });
        let weak = Arc::downgrade(&table);
        store.server.pool.runtime().spawn(async move {
            while let Some(table) = rung.recv().await.and_then(|()| weak.upgrade()) {
                while table.flush().await.is_err_and(|error| !matches!(error, Error::LeaseEnded)) {
                    tokio::time::sleep(RETRY).await;
                }
            }
        });
        table
    }

    async fn flush(self: &Arc<Table>) -> Result<()> {
        let table = Arc::clone(self);
        let serials = self.run(move |db| table.delete_released(db)).await?;
        serials.iter().for_each(|serial| drop(lock(&self.released).remove(serial)));
        Ok(())
    }

    fn delete_released(&self, db: &dyn Db) -> Outcome<Vec<i64>> {
        let released = lock(&self.released).clone();
        let sql = "DELETE FROM claims WHERE kind = ?1 AND name = ?2 AND node = ?3 AND serial <= ?4";
        for (serial, (kind, name)) in &released {
            db.execute(sql, &params![kind, name, self.node, *serial])?;
        }
        Ok(released.into_keys().collect())
    }

    /// Each statement commits by itself, so a node that stops holds no row meanwhile.
    async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&dyn Db) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.store.blocking(move |server| server.with(Which::Any, |db| work(&**db))).await
    }

    fn entry(self: &Arc<Table>, name: impl FnOnce(i64) -> Name) -> Arc<Entry> {
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        let (table, (may_be_stored, is_taken)) = (Arc::clone(self), Default::default());
        Arc::new(Entry { table, name: name(serial), serial, may_be_stored, is_taken })
    }
}

fn holder(db: &dyn Db, (kind, name): &Name) -> Outcome<Option<Peer>> {
    let sql =
        "SELECT id, address FROM claims JOIN nodes ON id = node WHERE kind = ?1 AND name = ?2";
    let row = db.first(sql, &params![kind, name])?;
    row.map(|row| Ok(Peer { id: row.get(0)?, address: row.get(1)? })).transpose()
}

impl Entry {
    /// False if another node has it.
    fn store(&self, db: &dyn Db) -> Outcome<bool> {
        self.may_be_stored.store(true, Ordering::SeqCst);
        let sql = "INSERT INTO claims (kind, name, node, serial) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (kind, name) DO UPDATE SET serial = ?4 WHERE claims.node = ?3";
        let (kind, name) = &self.name;
        Ok(db.execute(sql, &params![kind, name, self.table.node, self.serial])? == 1)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut wanted = lock(&self.table.wanted);
        if wanted.get(&self.name).is_some_and(|entry| entry.strong_count() == 0) {
            wanted.remove(&self.name);
        }
        if *self.may_be_stored.get_mut() {
            lock(&self.table.released).insert(self.serial, self.name.clone());
            _ = self.table.bell.try_send(());
        }
    }
}

impl Claim {
    /// Makes it this node's, or else says whose it is.
    pub async fn take(&self) -> Result<Option<Peer>> {
        if self.0.is_taken.load(Ordering::SeqCst) {
            return Ok(None);
        }
        // The job has a clone, so the release comes after it even if this future is dropped.
        let entry = Arc::clone(&self.0);
        let job = move |db: &dyn Db| loop {
            let other = holder(db, &entry.name)?.filter(|peer| peer.id != entry.table.node);
            if other.is_some() {
                return Ok(other);
            }
            if entry.store(db)? {
                entry.is_taken.store(true, Ordering::SeqCst);
                return Ok(None);
            }
        };
        self.0.table.run(job).await
    }
}

impl Node {
    /// Does no I/O. All who want one name in this process share one claim.
    pub fn claim(&self, kind: &str, name: &str) -> Claim {
        let (name, mut wanted) = ((kind.to_owned(), name.to_owned()), lock(&self.claims.wanted));
        Claim(wanted.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let entry = self.claims.entry(|_| name.clone());
            wanted.insert(name, Arc::downgrade(&entry));
            entry
        }))
    }

    /// One more claim of this kind, unless all nodes together have `most` already.
    pub async fn seat(&self, kind: &str, most: usize) -> Result<Option<Claim>> {
        let entry =
            self.claims.entry(|serial| (kind.to_owned(), format!("{}/{serial}", self.id())));
        let seated = self.store.blocking(move |server| {
            let (kind, name) = &entry.name;
            let is_taken = server.with(Which::Any, |db| {
                entry.table.delete_released(&**db)?;
                db.within("BEGIN", "COMMIT", || {
                    let turn = "SELECT pg_advisory_xact_lock(hashtextextended(?1, 0))";
                    db.query(turn, &params![kind])?;
                    let sql = "SELECT count(*) FROM claims WHERE kind = ?1 AND name <> ?2";
                    let taken = db.first(sql, &params![kind, name])?.map(|row| row.get::<u64>(0));
                    Ok(taken.transpose()?.unwrap_or(0) < most as u64 && entry.store(&**db)?)
                })
            })?;
            Ok(is_taken.then_some(Claim(entry)))
        });
        seated.await
    }

    /// The other node that has this name, if one does.
    pub async fn holder(&self, kind: &str, name: &str) -> Result<Option<Peer>> {
        let name = (kind.to_owned(), name.to_owned());
        let holder = self.claims.run(move |db| holder(db, &name)).await?;
        Ok(holder.filter(|peer| peer.id != self.id()))
    }

    /// The names of this kind that other nodes have.
    pub async fn claimed_elsewhere(&self, kind: &str) -> Result<HashSet<String>> {
        let (kind, id) = (kind.to_owned(), self.id());
        let sql = "SELECT name FROM claims WHERE kind = ?1 AND node <> ?2";
        let names = move |db: &dyn Db| -> Outcome<HashSet<String>> {
            db.query(sql, &params![&kind, id])?.iter().map(|row| row.get(0)).collect()
        };
        self.claims.run(names).await
    }
}
