//! Garbage collection beside everybody's running sessions.
//!
//! Commits that carry blobs share the `Sweep` lock. While it is exclusive and the newest events are
//! marked, what is unmarked can go: a later commit sends what is missing, or is refused if it had
//! only found it. The `Blobs` lock makes that rare, by waiting for stages that may have found garbage.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead};

use super::blobs::{self, Ahead, HASHES_AT_ONCE, LISTED};
use super::bucket::{Bucket, packs};
use super::connection::Connection;
use super::fault;
use super::pool::{Mode, Which};
use super::server::{Server, Turn};
use crate::sql::key::Key;
use crate::sql::marks::{Marks, removals};
use crate::sql::{Db, Fault, Outcome, params, sessions};
use crate::{Actor, Collected, Error, Reach, lock};

const POLL: Duration = Duration::from_millis(20);

/// New commits wait behind a collector that waits, so it does not wait long for a suspended one.
const COMMIT_PATIENCE: Duration = Duration::from_millis(500);

pub(super) fn run(
    server: &Server,
    bucket: Option<&Bucket>,
    reach: Reach,
    patience: Duration,
) -> Outcome<Collected> {
    let take = |db: &super::pool::Borrowed| {
        db.take(server.key(Key::Collector), Mode::Exclusive, Duration::ZERO)
    };
    let _only_collector = poll(patience, || server.with(Which::Main, take))?;
    server.write(Turn::Alone, |db| {
        db.execute("DELETE FROM receipts WHERE at < now() - interval '7 days'", &[])?;
        sessions::prune(&**db, server)
    })?;
    let collected = sweep(server, bucket, reach, patience)?;
    if let Some(bucket) = bucket {
        packs::reclaim(server, bucket)?;
    }
    Ok(collected)
}

fn sweep(
    server: &Server,
    bucket: Option<&Bucket>,
    reach: Reach,
    patience: Duration,
) -> Outcome<Collected> {
    let tenant = &server.actor.tenant;
    let (mut marks, ahead) = (Marks::default(), Ahead::default());
    let mut mark = |db: &(dyn Db + Sync), bucket: Option<&Bucket>, garbage: &mut Vec<Hash>| {
        let walker = Walker { db, bucket, tenant, ahead: &ahead, failure: Mutex::default() };
        let walked = marks.update(db, tenant, &walker, reach);
        walked.map_err(|fault| lock(&walker.failure).take().unwrap_or(fault))?;
        garbage.retain(|hash| !marks.blobs.contains(hash));
        Ok::<_, Fault>(())
    };
    let removed = removals(server, tenant)?;
    let mut garbage = all(server, tenant)?;
    // The second round leaves little to be marked while commits wait.
    for _ in 0..2 {
        mark(server, bucket, &mut garbage)?;
        if garbage.is_empty() {
            return Ok(Collected::default());
        }
    }

    let impatient = bucket.map(Bucket::impatient);
    poll(patience, || {
        let swept = server.write(Turn::Shared, |db| {
            let pins = server.key(Key::Blobs);
            // A connection's own locks never stand in its way, so ours are asked about apart.
            if !db.ask("SELECT pg_try_advisory_xact_lock(?1)", pins)? || server.pool.holds(pins) {
                return Ok(None);
            }
            db.script(&format!(
                "SET LOCAL lock_timeout = {}; SELECT pg_advisory_xact_lock({});
                 SET LOCAL lock_timeout = 0",
                COMMIT_PATIENCE.as_millis(),
                server.key(Key::Sweep)
            ))?;
            if removals(&**db, tenant)? != removed {
                garbage = all(&**db, tenant)?;
            }
            mark(&**db, impatient.as_ref(), &mut garbage)?;
            delete(db, &server.actor, &garbage).map(Some)
        });
        swept.or_else(|fault| if fault::is_lock_timeout(&fault) { Ok(None) } else { Err(fault) })
    })
}

fn all(db: &dyn Db, tenant: &str) -> Outcome<Vec<Hash>> {
    let rows = db.query("SELECT hash FROM blobs WHERE tenant = ?1", &params![tenant])?;
    rows.into_iter().map(|row| row.get(0)).collect()
}

fn poll<T>(patience: Duration, mut attempt: impl FnMut() -> Outcome<Option<T>>) -> Outcome<T> {
    let began = Instant::now();
    loop {
        match attempt()? {
            Some(output) => return Ok(output),
            None if began.elapsed() >= patience => return Err(Error::Busy.into()),
            None => std::thread::sleep(POLL),
        }
    }
}

fn delete(db: &Connection, actor: &Actor, garbage: &[Hash]) -> Outcome<Collected> {
    let sql = format!(
        "DELETE FROM blobs WHERE tenant = ?1 AND hash = {LISTED}
         RETURNING coalesce(size, length(data))"
    );
    let mut collected = Collected::default();
    for hashes in garbage.chunks(HASHES_AT_ONCE) {
        for row in db.query(&sql, &params![&actor.tenant, blobs::joined(hashes)])? {
            collected.blobs += 1;
            collected.bytes += row.get::<u64>(0)?;
        }
    }
    db.execute(
        "INSERT INTO tenants (tenant, principal, epoch_floor, sweeps) VALUES (?1, ?2, 0, 1)
         ON CONFLICT (tenant) DO UPDATE SET sweeps = tenants.sweeps + 1",
        &params![&actor.tenant, &actor.principal],
    )?;
    Ok(collected)
}

/// How often the tenant's blobs were deleted. In a transaction, it stays so until the end.
pub(super) fn sweeps(db: &dyn Db, server: &Server) -> Outcome<i64> {
    db.query("SELECT pg_advisory_xact_lock_shared(?1)", &params![server.key(Key::Sweep)])?;
    let sql = "SELECT sweeps FROM tenants WHERE tenant = ?1";
    db.first(sql, &params![&server.actor.tenant])?.map_or(Ok(0), |row| row.get(0))
}

/// Reads blobs on the connection that it is given, since no other may be had while that has the lock.
struct Walker<'a> {
    db: &'a (dyn Db + Sync),
    bucket: Option<&'a Bucket>,
    tenant: &'a str,
    ahead: &'a Ahead,
    /// Of the database or the bucket, which must not be blamed on a session.
    failure: Mutex<Option<Fault>>,
}

impl Walker<'_> {
    fn judge(&self, fault: Fault) -> BlobError {
        match fault {
            Fault::Store(error @ (Error::Blob(_) | Error::LostObject(_))) => {
                error.into_blob_error()
            }
            fault => BlobError::Storage(lock(&self.failure).insert(fault).to_string()),
        }
    }
}

impl BlobRead for Walker<'_> {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        self.ahead.get(self.db, self.bucket, self.tenant, hash).map_err(|fault| self.judge(fault))
    }

    fn contains(&self, hash: &Hash) -> Result<bool, BlobError> {
        let found = blobs::present(self.db, self.tenant, &[*hash]);
        Ok(!found.map_err(|fault| self.judge(fault))?.is_empty())
    }
}
