//! The log's rows as they are, and the `ledger` table.

use async_trait::async_trait;
use outboard_core::{EventId, Hash};

use super::events::{Append, COLUMNS, read_row};
use super::{Db, Engine, Outcome, Param, Row, params};
use crate::audit::{AuditLog, Entry, Head, LedgerRow, PAGE_BYTES, PAGE_ROWS};
use crate::audit::{Page, Rewrite, Tip, Unreadable};
use crate::{Actor, Result};

#[async_trait]
impl<E: Engine> AuditLog for E {
    fn tenant(&self) -> &str {
        &self.actor().tenant
    }

    async fn tips(&self) -> Result<Vec<Tip>> {
        self.snapshot(|db, scope| tips(db, &scope.actor().tenant)).await
    }

    async fn rows(&self, from: EventId, limit: usize) -> Result<Page> {
        self.snapshot(move |db, scope| {
            let key = params![&scope.actor().tenant, from.session, from.seq];
            page(db, "session = ?2 AND seq >= ?3 ORDER BY seq", key, limit)
        })
        .await
    }

    async fn timeline(&self, (at, id): (i64, EventId)) -> Result<Page> {
        self.snapshot(move |db, scope| {
            let rest = "(at, session, seq) >= (?2, ?3, ?4) AND seq >= 0 ORDER BY at, session, seq";
            page(db, rest, params![&scope.actor().tenant, at, id.session, id.seq], PAGE_ROWS)
        })
        .await
    }

    async fn ledger(&self, from: u64) -> Result<Vec<LedgerRow>> {
        self.snapshot(move |db, scope| {
            let sql = format!("{LEDGER} >= ?2 ORDER BY number LIMIT {PAGE_ROWS}");
            db.query(&sql, &params![&scope.actor().tenant, from])?.iter().map(ledger_row).collect()
        })
        .await
    }

    async fn note(&self, entry: Entry) -> Result<Hash> {
        self.write_alone(move |db, scope| note(db, scope.actor(), &entry)).await
    }

    async fn rewrite(&self, mut rewrite: Rewrite) -> Result<()> {
        let batches = std::mem::take(&mut rewrite.batches).into_iter();
        let appends = batches.map(Append::new).collect::<Result<Vec<_>>>()?;
        self.write_alone(move |db, scope| {
            let actor = scope.actor();
            for (session, bodies) in &rewrite.bodies {
                let rows = bodies.iter().map(|(seq, json)| {
                    params![&actor.tenant, *session, *seq, json, Hash::of(json.as_bytes())]
                });
                db.execute_each(REPLACE_BODY, &rows.collect::<Vec<_>>())?;
                note(db, actor, &rewrite.tombstone(*session, bodies))?;
            }
            appends.iter().try_for_each(|append| append.write(db, actor))
        })
        .await
    }

    async fn purge(&self) -> Result<()> {
        self.wipe().await
    }
}

pub(crate) const REPLACE_BODY: &str = "UPDATE events SET body = ?4, redacted = ?5
    WHERE tenant = ?1 AND session = ?2 AND seq = ?3 AND body IS NOT NULL";

fn page(db: &dyn Db, rest: &str, mut key: Vec<Param>, limit: usize) -> Outcome<Page> {
    let from = format!("FROM events WHERE tenant = ?1 AND {rest} LIMIT ?{}", key.len() + 1);
    key.push((limit.min(PAGE_ROWS) as u64).into());
    let (mut count, mut bytes) = (0u64, 0);
    for row in db.query(&format!("SELECT coalesce(octet_length(body), 0) {from}"), &key)? {
        if bytes <= PAGE_BYTES as u64 {
            (count, bytes) = (count + 1, bytes + row.get::<u64>(0)?);
        }
    }
    key.pop();
    key.push(count.into());
    let read = |row: Row| {
        let id = EventId { session: row.get(13)?, seq: row.get::<i64>(0)? as u64 };
        Ok(read_row(&row, id).map_err(|error| Unreadable { id, reason: error.to_string() }))
    };
    db.query(&format!("SELECT {COLUMNS} {from}"), &key)?.into_iter().map(read).collect()
}

fn tips(db: &dyn Db, tenant: &str) -> Outcome<Vec<Tip>> {
    // `logged` hops from one session's events to the next's, and so finds those with no index row.
    let sql = "WITH RECURSIVE logged (id) AS (
             SELECT min(session) FROM events WHERE tenant = ?1
             UNION ALL
             SELECT (SELECT min(session) FROM events WHERE tenant = ?1 AND session > id)
             FROM logged WHERE id IS NOT NULL
         ), known (id) AS (
             SELECT id FROM logged WHERE id IS NOT NULL
             UNION SELECT id FROM sessions WHERE tenant = ?1 AND state <> 'new'
         )
         SELECT known.id, s.next_seq, s.chain, s.state, s.parent, e.parent_session
         FROM known
         LEFT JOIN sessions s ON s.tenant = ?1 AND s.id = known.id
         LEFT JOIN events e ON e.tenant = ?1 AND e.session = known.id AND e.seq = 0
         ORDER BY known.id";
    let read = |row: Row| {
        let session = row.get(0)?;
        let head = row.get::<i64>(1).ok().zip(row.get(2).ok());
        Ok(Tip {
            session,
            head: head.map(|(events, hash)| Head { session, events: events as u64, hash }),
            removed: row.get(3).ok() != Some("live"),
            parent: row.get(4).ok(),
            forked_from: row.get(5).ok(),
        })
    };
    db.query(sql, &params![tenant])?.into_iter().map(read).collect()
}

const LEDGER: &str =
    "SELECT number, principal, entry, chain FROM ledger WHERE tenant = ?1 AND number";

fn ledger_row(row: &Row) -> Outcome<LedgerRow> {
    Ok(LedgerRow {
        number: row.get(0)?,
        principal: row.get(1)?,
        entry: row.get::<&[u8]>(2)?.to_vec(),
        chain: row.get::<&[u8]>(3)?.to_vec(),
    })
}

/// Its transaction must run alone.
pub(crate) fn note(db: &dyn Db, actor: &Actor, entry: &Entry) -> Outcome<Hash> {
    let sql = format!("{LEDGER} >= 0 ORDER BY number DESC LIMIT 1");
    let last = db.first(&sql, &params![&actor.tenant])?.as_ref().map(ledger_row).transpose()?;
    let (row, head) = LedgerRow::after(last.as_ref(), actor, entry)?;
    let json = String::from_utf8_lossy(&row.entry);
    db.execute(
        "INSERT INTO ledger (tenant, number, principal, entry, chain) VALUES (?1, ?2, ?3, ?4, ?5)",
        &params![&actor.tenant, row.number, &row.principal, &*json, row.chain],
    )?;
    Ok(head)
}
