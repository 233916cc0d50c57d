//! Reads and transactions that outlast a restart of the server.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use outboard_core::SessionId;

use super::pool::{Borrowed, KEY, Pool, TAKEN_LOCKS, Which};
use super::{fault, random, schema};
use crate::sql::key::Key;
use crate::sql::{Db, Fault, Outcome, Param, Row, Scope, params};
use crate::{Actor, Result};

/// How long a call waits for the server to come back before it fails.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);

/// Waits between attempts double from the first to the second.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(200));

/// What begins each write, in one trip. Planning it each time would cost more than running it.
const WRITE_STATEMENTS: &str = "
    PREPARE renew_receipt (bigint, bigint) AS
        WITH last AS (DELETE FROM receipts WHERE id = $1) INSERT INTO receipts (id) VALUES ($2);
    PREPARE read_version AS SELECT version FROM schema_version;
    PREPARE lock_log (bigint, bigint) AS
        SELECT pg_advisory_xact_lock_shared($1), pg_advisory_xact_lock($2);
    PREPARE lock_log_shared (bigint, bigint) AS
        SELECT pg_advisory_xact_lock_shared($1), pg_advisory_xact_lock_shared($2)";

/// What a write transaction needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    /// Runs beside others.
    Shared,
    /// Runs beside others, on the connection that holds the locks.
    Locking,
    /// Waits for the tenant's other writes, and keeps them waiting.
    Alone,
}

pub(crate) struct Server {
    pub actor: Actor,
    pub(super) pool: Arc<Pool>,
}

impl Server {
    pub(super) fn key(&self, key: Key) -> i64 {
        key.number(&self.actor.tenant)
    }

    pub fn explain<T>(&self, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|fault| fault::explain(fault, &self.pool.address.shown))
    }

    /// A server that cannot be reached at the start is reported at once.
    pub(super) fn prepare(&self) -> Outcome<()> {
        retry(fault::is_not_ready, || {
            schema::prepare(&*self.pool.get(Which::Main)?, &self.pool.address.shown)
        })
    }

    /// Runs `work` until the connection lasts through it, so it must be safe to repeat.
    pub(super) fn with<T>(
        &self,
        which: Which,
        mut work: impl FnMut(&Borrowed) -> Outcome<T>,
    ) -> Outcome<T> {
        retry(fault::may_pass, || work(&self.pool.get(which)?))
    }

    pub fn snapshot<T>(&self, work: impl Fn(&dyn Db) -> Outcome<T>) -> Outcome<T> {
        self.with(Which::Any, |db| db.snapshot(|| work(&**db)))
    }

    /// Commits `work` exactly once. Each attempt writes a receipt, and if the answer to its COMMIT
    /// is lost, the receipt says what became of it.
    pub(super) fn write<T>(
        &self,
        turn: Turn,
        mut work: impl FnMut(&Borrowed) -> Outcome<T>,
    ) -> Outcome<T> {
        let which = if turn == Turn::Locking { Which::Main } else { Which::Any };
        let (schema_key, log_key) = (self.key(Key::Creation), self.key(Key::Log));
        let sharing = if turn == Turn::Alone { "" } else { "_shared" };
        let mut unsettled: Option<(i64, T)> = None;
        self.with(which, |db| {
            if let Some((receipt, _)) = &unsettled {
                // The insert waits for that transaction if it still runs. It is rolled back, or a
                // second look, after another lost answer, would take it for the receipt.
                let sql = "INSERT INTO receipts (id) VALUES (?1) ON CONFLICT DO NOTHING";
                let was_committed =
                    db.within("BEGIN", "ROLLBACK", || db.execute(sql, &params![*receipt]))? == 0;
                if let Some((_, output)) = unsettled.take().filter(|_| was_committed) {
                    return Ok(output);
                }
            }
            let (receipt, last) = (random(), db.last_receipt());
            db.define_once(WRITE_STATEMENTS)?;
            let begin = format!(
                "BEGIN; EXECUTE lock_log{sharing}({schema_key}, {log_key});
                 EXECUTE renew_receipt({last}, {receipt}); EXECUTE read_version"
            );
            // A newer release may have migrated it since this process opened it.
            let place = self.pool.address.shown.clone();
            let check = move |version| schema::check(version, &place).map(drop);
            let output = db.begin(&begin, check, || {
                // Such work does what no rollback undoes, or counts on having its turn already.
                if turn != Turn::Shared {
                    db.flush()?;
                }
                work(db)
            })?;
            if let Err(fault) = db.commit() {
                unsettled = Some((receipt, output));
                return Err(fault);
            }
            db.receipt.store(receipt, Ordering::Relaxed);
            Ok(output)
        })
    }
}

/// Each statement stands alone, on whichever connection is free, and must be safe to repeat.
impl Db for Server {
    fn query(&self, sql: &str, params: &[Param]) -> Outcome<Vec<Row>> {
        self.with(Which::Any, |db| db.query(sql, params))
    }

    fn query_each(&self, sql: &str, sets: &[Vec<Param>]) -> Outcome<Vec<Row>> {
        self.with(Which::Any, |db| db.query_each(sql, sets))
    }

    fn execute(&self, sql: &str, params: &[Param]) -> Outcome<u64> {
        self.with(Which::Any, |db| db.execute(sql, params))
    }

    fn first_for_update(&self, sql: &str, params: &[Param]) -> Outcome<Option<Row>> {
        self.with(Which::Any, |db| db.first_for_update(sql, params))
    }
}

impl Scope for Server {
    fn actor(&self) -> &Actor {
        &self.actor
    }

    fn owned(&self, db: &dyn Db, sessions: &[SessionId]) -> Outcome<BTreeSet<SessionId>> {
        // The server lists every lock of every database for this, so it is asked only if need be.
        if sessions.iter().all(|id| self.pool.holds(self.key(Key::Session(*id)))) {
            return Ok(sessions.iter().copied().collect());
        }
        let rows = db.query(&format!("SELECT {KEY} {TAKEN_LOCKS}"), &[])?;
        let taken = rows.iter().map(|row| row.get(0)).collect::<Outcome<HashSet<i64>>>()?;
        let is_owned = |id: &SessionId| taken.contains(&self.key(Key::Session(*id)));
        Ok(sessions.iter().copied().filter(is_owned).collect())
    }

    fn drop_bodies(&self) -> &'static str {
        "UPDATE events SET body = NULL"
    }
}

fn retry<T>(may_pass: fn(&Fault) -> bool, mut attempt: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    let (mut failing_since, mut pause) = (None, BACKOFF.0);
    loop {
        match attempt() {
            Err(fault)
                if may_pass(&fault)
                    && failing_since.get_or_insert_with(Instant::now).elapsed()
                        < OUTAGE_PATIENCE =>
            {
                std::thread::sleep(pause);
                pause = (pause * 2).min(BACKOFF.1);
            }
            outcome => return outcome,
        }
    }
}
