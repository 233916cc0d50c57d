//! Garbage collection beside everybody's running sessions, by the same reasoning as on SQLite: once
//! no stage shares the `Blobs` lock and the newest events are marked, what is unmarked can go.

use std::time::{Duration, Instant};

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead};

use super::blobs::{self, Ahead, HASHES_AT_ONCE, LISTED};
use super::connection::Connection;
use super::pool::{Mode, Which};
use super::server::{Server, Turn};
use crate::sql::key::Key;
use crate::sql::marks::Marks;
use crate::sql::{Db, Outcome, params, sessions};
use crate::{Actor, Collected, Error, Reach};

const POLL: Duration = Duration::from_millis(20);

pub(super) fn run(server: &Server, reach: Reach, patience: Duration) -> Outcome<Collected> {
    let tenant = &server.actor.tenant;
    let take = |db: &super::pool::Borrowed| {
        db.take(server.key(Key::Collector), Mode::Exclusive, Duration::ZERO)
    };
    let _only_collector = poll(patience, || server.with(Which::Main, take))?;
    server.write(Turn::Alone, |db| {
        db.execute("DELETE FROM receipts WHERE at < now() - interval '7 days'", &[])?;
        sessions::prune(&**db, server)
    })?;

    let (mut marks, ahead) = (Marks::default(), Ahead::default());
    let mut mark = |db: &Connection, garbage: &mut Vec<Hash>| {
        let walked = marks.update(db, tenant, &OnConnection { db, server, ahead: &ahead }, reach);
        // A walk that failed with its connection must not be blamed on a session.
        walked.or_else(|fault| db.script("SELECT 1").and(Err(fault)))?;
        garbage.retain(|hash| !marks.blobs.contains(hash));
        Ok(())
    };
    let mut garbage = server.with(Which::Any, |db| {
        let rows = db.query("SELECT hash FROM blobs WHERE tenant = ?1", &params![tenant])?;
        let mut all = rows.iter().map(|row| row.get(0)).collect::<Outcome<_>>()?;
        mark(db, &mut all).map(|()| all)
    })?;
    if garbage.is_empty() {
        return Ok(Collected::default());
    }

    // It never waits in the lock's queue, where every new stage would wait behind it.
    poll(patience, || {
        server.write(Turn::Shared, |db| {
            let key = server.key(Key::Blobs);
            // A connection's own locks never stand in its way, so ours are asked about apart.
            if !db.ask("SELECT pg_try_advisory_xact_lock(?1)", key)? || server.pool.holds(key) {
                return Ok(None);
            }
            mark(db, &mut garbage)?;
            delete(db, &server.actor, &garbage).map(Some)
        })
    })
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
    let sql =
        format!("DELETE FROM blobs WHERE tenant = ?1 AND hash = {LISTED} RETURNING length(data)");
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

/// Reads blobs without a second connection, which may not be had while this one holds the lock.
struct OnConnection<'a> {
    db: &'a Connection,
    server: &'a Server,
    ahead: &'a Ahead,
}

impl BlobRead for OnConnection<'_> {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        let bytes = self.ahead.get(self.db, &self.server.actor.tenant, hash);
        self.server.explain(bytes).map_err(Error::into_blob_error)
    }

    fn contains(&self, hash: &Hash) -> Result<bool, BlobError> {
        let found = blobs::present(self.db, &self.server.actor.tenant, &[*hash]);
        Ok(!self.server.explain(found).map_err(Error::into_blob_error)?.is_empty())
    }
}
