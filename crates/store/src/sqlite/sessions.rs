//! The `sessions` table: ownership, listing and removal.
//!
//! A session's lock is only ever taken inside a write transaction. So within one, a lock that is
//! free stays free, and the `owner` column names the holder of one that is not.

use std::collections::BTreeSet;
use std::time::Duration;

use outboard_core::event::SessionKind;
use outboard_core::{Hash, SessionId};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::Home;
use super::fault::Outcome;
use super::locks::Key;
use super::sys::Mode;
use crate::audit::{Act, Cause, Entry, Head};
use crate::{Error, Filter, Lease, MAX_MATCHES, SessionRow, prefix};

const KINDS: [SessionKind; 4] =
    [SessionKind::Agent, SessionKind::SubAgent, SessionKind::Exec, SessionKind::Replay];

/// A new kind also belongs in `KINDS`.
pub(super) fn kind_name(kind: SessionKind) -> &'static str {
    match kind {
        SessionKind::Agent => "agent",
        SessionKind::SubAgent => "sub_agent",
        SessionKind::Exec => "exec",
        SessionKind::Replay => "replay",
    }
}

pub(super) fn id_at(row: &Row<'_>, column: usize) -> rusqlite::Result<SessionId> {
    let id = row.get_ref(column)?.as_str()?.parse();
    id.map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Text, Box::new(error))
    })
}

pub(super) fn acquire(db: &Connection, home: &Home, id: SessionId, owner: &str) -> Outcome<Lease> {
    let Some(held) = home.locks.take(Key::Session(id), Mode::Exclusive, Duration::ZERO)? else {
        return Err(owned(db, home, id)?.into());
    };
    let mut raise = db.prepare_cached(
        "INSERT INTO sessions (tenant, id, principal, owner, state, epoch)
         VALUES (?1, ?2, ?3, ?4, 'new',
                 1 + coalesce((SELECT epoch_floor FROM tenants WHERE tenant = ?1), 0))
         ON CONFLICT DO UPDATE SET epoch = epoch + 1, owner = ?4 WHERE state IN ('new', 'live')
         RETURNING epoch",
    )?;
    let values = params![home.actor.tenant, id.to_string(), home.actor.principal, owner];
    let epoch: Option<i64> = raise.query_one(values, |row| row.get(0)).optional()?;
    let epoch = epoch.ok_or_else(|| Error::no_session(id))? as u64;
    Ok(Lease { session: id, epoch, _guard: Box::new(held) })
}

fn owned(db: &Connection, home: &Home, id: SessionId) -> Outcome<Error> {
    let sql = "SELECT owner FROM sessions WHERE tenant = ?1 AND id = ?2";
    let owner = db.query_row(sql, params![home.actor.tenant, id.to_string()], |row| row.get(0));
    Ok(Error::Owned { owner: owner.optional()?.unwrap_or_else(|| "another process".into()) })
}

/// How many events a session has. Fails if it does not exist.
pub(super) fn length(db: &Connection, home: &Home, id: SessionId) -> Outcome<u64> {
    let sql = "SELECT next_seq FROM sessions WHERE tenant = ?1 AND id = ?2 AND state = 'live'";
    let key = params![home.actor.tenant, id.to_string()];
    let length: Option<i64> =
        db.prepare_cached(sql)?.query_row(key, |row| row.get(0)).optional()?;
    Ok(length.ok_or_else(|| Error::no_session(id))? as u64)
}

const ROW: &str = "SELECT id, created_at, updated_at, summary, owner FROM sessions";

fn read_row(home: &Home, row: &Row<'_>) -> Outcome<SessionRow> {
    let id = id_at(row, 0)?;
    // A summary is only an index of the log, so a damaged one must not hide the other sessions.
    let summary =
        row.get_ref(3)?.as_bytes().ok().and_then(|json| serde_json::from_slice(json).ok());
    let summary = summary.unwrap_or_else(|| outboard_core::event::Summary {
        title: "(its summary cannot be read)".into(),
        ..Default::default()
    });
    let owner = home.locks.is_taken(Key::Session(id))?.then(|| row.get(4)).transpose()?;
    Ok(SessionRow { id, created_at: row.get(1)?, updated_at: row.get(2)?, summary, owner })
}

pub(super) fn get(db: &Connection, home: &Home, id: SessionId) -> Outcome<SessionRow> {
    let mut select =
        db.prepare_cached(&format!("{ROW} WHERE tenant = ?1 AND id = ?2 AND state = 'live'"))?;
    let mut rows = select.query(params![home.actor.tenant, id.to_string()])?;
    read_row(home, rows.next()?.ok_or_else(|| Error::no_session(id))?)
}

/// Reads the newest of each kind from an index, so that a rare kind is found as quickly as any.
pub(super) fn list(db: &Connection, home: &Home, filter: &Filter) -> Outcome<Vec<SessionRow>> {
    let (index, parent_test) = match filter.parent {
        Some(_) => ("sessions_by_parent", "parent = ?3"),
        None => ("sessions_by_kind", "?3 IS NULL"),
    };
    let mut select = db.prepare_cached(&format!(
        "{ROW} INDEXED BY {index}
         WHERE tenant = ?1 AND state = 'live' AND kind = ?2 AND {parent_test}
         ORDER BY created_at DESC, id DESC"
    ))?;
    let parent = filter.parent.map(|parent| parent.to_string());
    let mut rows = Vec::new();
    for kind in KINDS.into_iter().filter(|kind| filter.admits(*kind)) {
        let values = params![home.actor.tenant, kind_name(kind), parent];
        let newest = select.query_and_then(values, |row| read_row(home, row))?;
        for row in newest.take(filter.limit.unwrap_or(usize::MAX)) {
            rows.push(row?);
        }
    }
    filter.order_and_cut(&mut rows);
    Ok(rows)
}

pub(super) fn resolve(db: &Connection, home: &Home, prefix: &str) -> Outcome<SessionId> {
    let range = prefix::range(prefix)?;
    let mut select = db.prepare_cached(
        "SELECT id FROM sessions
         WHERE tenant = ?1 AND id BETWEEN ?2 AND ?3 AND +state = 'live' ORDER BY id",
    )?;
    let values = params![home.actor.tenant, range.start().to_string(), range.end().to_string()];
    let matches = select.query_map(values, |row| id_at(row, 0))?.take(MAX_MATCHES);
    Ok(prefix::only(prefix, matches.collect::<Result<_, _>>()?)?)
}

pub(super) fn remove(db: &Connection, home: &Home, id: SessionId, cause: &Cause) -> Outcome<()> {
    length(db, home, id)?;
    let mut children = db.prepare(
        "SELECT id FROM sessions INDEXED BY sessions_by_parent
         WHERE tenant = ?1 AND parent = ?2 AND state = 'live'",
    )?;
    let (mut family, mut waiting) = (BTreeSet::new(), vec![id]);
    while let Some(id) = waiting.pop() {
        if family.insert(id) {
            let key = params![home.actor.tenant, id.to_string()];
            for child in children.query_map(key, |row| id_at(row, 0))? {
                waiting.push(child?);
            }
        }
    }
    let mut mark = db.prepare(
        "UPDATE sessions SET state = 'removed', summary = NULL WHERE tenant = ?1 AND id = ?2
         RETURNING next_seq, chain",
    )?;
    for id in family {
        if home.locks.is_taken(Key::Session(id))? {
            return Err(owned(db, home, id)?.into());
        }
        let head = mark.query_one(params![home.actor.tenant, id.to_string()], |row| {
            Ok(Head { session: id, events: row.get::<_, i64>(0)? as u64, hash: Hash(row.get(1)?) })
        })?;
        super::audit::note(db, home, &Entry { cause: cause.clone(), act: Act::Removed(head) })?;
    }
    prune(db, home)
}

/// Drops each removed session's bodies after the last that another session names as a parent, until
/// nothing changes. Then forgets the sessions that never had an event and have no owner.
pub(super) fn prune(db: &Connection, home: &Home) -> Outcome<()> {
    let tenant = &home.actor.tenant;
    let mut select = db.prepare(
        "SELECT id, epoch FROM sessions INDEXED BY sessions_unlisted
         WHERE tenant = ?1 AND state IN ('new', 'removed')",
    )?;
    let unlisted = select.query_map([tenant], |row| Ok((id_at(row, 0)?, row.get::<_, i64>(1)?)))?;
    let unlisted = unlisted.collect::<Result<Vec<_>, _>>()?;

    // Rows shortened in place would keep their pages, so the headers are written anew.
    let mut cut = db.prepare(
        "REPLACE INTO events (tenant, session, seq, principal, parent_session, parent_seq, epoch,
                              at, tree, version, digest, chain, parent_chain, redacted)
         SELECT tenant, session, seq, principal, parent_session, parent_seq, epoch,
                at, tree, version, digest, chain, parent_chain, redacted
         FROM events WHERE tenant = ?1 AND session = ?2 AND body IS NOT NULL AND seq > (
             SELECT coalesce(max(parent_seq), -1) FROM events INDEXED BY events_forked
             WHERE tenant = ?1 AND parent_session = ?2
             AND parent_session <> session AND body IS NOT NULL)",
    )?;
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (id, _) in &unlisted {
            changed |= cut.execute(params![tenant, id.to_string()])? > 0;
        }
    }

    let mut erase = db.prepare(
        "UPDATE sessions SET state = 'erased' WHERE tenant = ?1 AND id = ?2 AND state = 'removed'
         AND NOT EXISTS (
             SELECT 1 FROM events WHERE tenant = ?1 AND session = ?2 AND body IS NOT NULL)",
    )?;
    let mut forget =
        db.prepare("DELETE FROM sessions WHERE tenant = ?1 AND id = ?2 AND state = 'new'")?;
    let mut raise_floor = db.prepare(
        "INSERT INTO tenants (tenant, principal, epoch_floor) VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET epoch_floor = max(epoch_floor, ?3)",
    )?;
    for (id, epoch) in unlisted {
        erase.execute(params![tenant, id.to_string()])?;
        if !home.locks.is_taken(Key::Session(id))?
            && forget.execute(params![tenant, id.to_string()])? > 0
        {
            raise_floor.execute(params![tenant, home.actor.principal, epoch])?;
        }
    }
    Ok(())
}
