//! The log's rows as they are, the `ledger` table, and wiping the files.

use std::sync::Arc;

use async_trait::async_trait;
use outboard_core::{EventId, Hash, SessionId};
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::events::{Append, COLUMNS, read_row};
use super::fault::Outcome;
use super::sessions::id_at;
use super::writer::Durability::Flushed;
use super::{Home, SqliteStore, database};
use crate::audit::{AuditLog, Entry, Head, LedgerRow, PAGE_ROWS, Page, Rewrite, Tip, Unreadable};
use crate::{Error, Result};

#[async_trait]
impl AuditLog for SqliteStore {
    fn tenant(&self) -> &str {
        &self.0.home.actor.tenant
    }

    async fn tips(&self) -> Result<Vec<Tip>> {
        self.read(tips).await
    }

    async fn rows(&self, from: EventId, limit: usize) -> Result<Page> {
        self.read(move |db, home| {
            let Ok(seq) = i64::try_from(from.seq) else { return Ok(Page::new()) };
            let values = params![home.actor.tenant, from.session.to_string(), seq];
            page(db, "session = ?2 AND seq >= ?3 ORDER BY seq", values, limit)
        })
        .await
    }

    async fn timeline(&self, (at, id): (i64, EventId)) -> Result<Page> {
        self.read(move |db, home| {
            let seq = i64::try_from(id.seq).unwrap_or(i64::MAX);
            let values = params![home.actor.tenant, at, id.session.to_string(), seq];
            let rest = "(at, session, seq) >= (?2, ?3, ?4) AND seq >= 0 ORDER BY at, session, seq";
            page(db, rest, values, PAGE_ROWS)
        })
        .await
    }

    async fn ledger(&self, from: u64) -> Result<Vec<LedgerRow>> {
        self.read(move |db, home| {
            let Ok(from) = i64::try_from(from) else { return Ok(Vec::new()) };
            let mut select = db.prepare_cached(&format!("{LEDGER} >= ?2 ORDER BY number"))?;
            let rows = select.query_map(params![home.actor.tenant, from], ledger_row)?;
            Ok(rows.take(PAGE_ROWS).collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn note(&self, entry: Entry) -> Result<Hash> {
        self.write(Flushed, move |db, home| note(db, home, &entry)).await
    }

    async fn rewrite(&self, mut rewrite: Rewrite) -> Result<()> {
        let batches = std::mem::take(&mut rewrite.batches).into_iter();
        let appends = batches.map(|b| Append::new(b.session, b.epoch, b.events, b.summary));
        let appends = appends.collect::<Result<Arc<[_]>>>()?;
        self.write(Flushed, move |db, home| {
            let mut update = db.prepare(
                "UPDATE events SET body = ?4, redacted = ?5
                 WHERE tenant = ?1 AND session = ?2 AND seq = ?3 AND body IS NOT NULL",
            )?;
            for (session, bodies) in &rewrite.bodies {
                for (seq, json) in bodies {
                    let (id, digest) = (session.to_string(), Hash::of(json.as_bytes()));
                    update.execute(params![home.actor.tenant, id, *seq as i64, json, digest.0])?;
                }
                note(db, home, &rewrite.tombstone(*session, bodies))?;
            }
            appends.iter().try_for_each(|append| append.write(db, home))
        })
        .await
    }

    async fn purge(&self) -> Result<()> {
        self.blocking(|shared| match database::rebuild(&shared.home.dir)? {
            true => Ok(()),
            false => Err(Error::NotPurged.into()),
        })
        .await
    }
}

fn page(db: &Connection, rest: &str, values: impl Params, limit: usize) -> Outcome<Page> {
    let sql = format!("SELECT {COLUMNS} FROM events WHERE tenant = ?1 AND {rest}");
    let mut select = db.prepare_cached(&sql)?;
    let rows = select.query_map(values, |row| {
        let id = EventId { session: id_at(row, 13)?, seq: row.get::<_, i64>(0)? as u64 };
        Ok(read_row(row, id).map_err(|error| Unreadable { id, reason: error.to_string() }))
    })?;
    Ok(crate::audit::fill_page(rows, limit)?)
}

fn tips(db: &Connection, home: &Home) -> Outcome<Vec<Tip>> {
    // `logged` hops from one session's events to the next's, and so finds those with no index row.
    let mut select = db.prepare_cached(
        "WITH RECURSIVE logged (id) AS (
             SELECT min(session) FROM events WHERE tenant = ?1
             UNION ALL
             SELECT (SELECT min(session) FROM events WHERE tenant = ?1 AND session > id)
             FROM logged WHERE id IS NOT NULL
         ), known (id) AS (
             SELECT id FROM logged WHERE id IS NOT NULL
             UNION SELECT id FROM sessions WHERE tenant = ?1 AND state <> 'new'
         )
         SELECT known.id, s.next_seq, s.chain, s.state IS NOT 'live', s.parent, e.parent_session
         FROM known
         LEFT JOIN sessions s ON s.tenant = ?1 AND s.id = known.id
         LEFT JOIN events e ON e.tenant = ?1 AND e.session = known.id AND e.seq = 0
         ORDER BY known.id",
    )?;
    let tips = select.query_map([&home.actor.tenant], |row| {
        let session: SessionId = id_at(row, 0)?;
        let head = row.get::<_, i64>(1).ok().zip(row.get(2).ok());
        Ok(Tip {
            session,
            head: head.map(|(count, hash)| Head {
                session,
                events: count as u64,
                hash: Hash(hash),
            }),
            removed: row.get(3)?,
            parent: id_at(row, 4).ok(),
            forked_from: id_at(row, 5).ok(),
        })
    })?;
    Ok(tips.collect::<Result<_, _>>()?)
}

const LEDGER: &str =
    "SELECT number, principal, entry, chain FROM ledger WHERE tenant = ?1 AND number";

fn ledger_row(row: &Row<'_>) -> rusqlite::Result<LedgerRow> {
    Ok(LedgerRow {
        number: row.get::<_, i64>(0)? as u64,
        principal: row.get(1)?,
        entry: row.get_ref(2)?.as_bytes()?.to_vec(),
        chain: row.get(3)?,
    })
}

pub(super) fn note(db: &Connection, home: &Home, entry: &Entry) -> Outcome<Hash> {
    let tenant = &home.actor.tenant;
    let mut last = db.prepare_cached(&format!("{LEDGER} >= 0 ORDER BY number DESC LIMIT 1"))?;
    let last = last.query_row([tenant], ledger_row).optional()?;
    let (row, head) = LedgerRow::after(last.as_ref(), &home.actor, entry)?;
    db.prepare_cached(
        "INSERT INTO ledger (tenant, number, principal, entry, chain)
         VALUES (?1, ?2, ?3, CAST(?4 AS TEXT), ?5)",
    )?
    .execute(params![tenant, row.number as i64, row.principal, row.entry, row.chain])?;
    Ok(head)
}
