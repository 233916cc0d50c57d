//! The `sessions` table: ownership, listing and removal.
//!
//! A session's lock is only ever taken inside a write transaction. So within one that runs alone,
//! a lock that is free stays free, and the `owner` column names the holder of one that is not.

use std::collections::BTreeSet;
use std::sync::Arc;

use outboard_core::SessionId;
use outboard_core::event::{SessionKind, Summary};

use super::{Db, Outcome, Row, Scope, audit, params};
use crate::audit::{Act, Cause, Entry, Head};
use crate::{Actor, Database, Error, Filter, Lease, MAX_MATCHES, SessionRow, prefix};

const KINDS: [SessionKind; 5] = [
    SessionKind::Agent,
    SessionKind::SubAgent,
    SessionKind::Exec,
    SessionKind::Replay,
    SessionKind::Tools,
];

/// For a search by id. In this form, no planner takes an index of all live sessions for it.
const IS_LIVE: &str = "state || '' = 'live'";

/// A new kind also belongs in `KINDS`.
pub(super) fn kind_name(kind: SessionKind) -> &'static str {
    match kind {
        SessionKind::Agent => "agent",
        SessionKind::SubAgent => "sub_agent",
        SessionKind::Exec => "exec",
        SessionKind::Replay => "replay",
        SessionKind::Tools => "tools",
    }
}

/// `held` is the session's lock, if the caller could take it.
pub(crate) fn acquire(
    db: &dyn Db,
    actor: &Actor,
    id: SessionId,
    owner: &str,
    held: Option<impl Send + Sync + 'static>,
) -> Outcome<Lease> {
    let Some(held) = held else { return Err(owned(db, &actor.tenant, id)?.into()) };
    let raised = db.first(
        "INSERT INTO sessions (tenant, id, principal, owner, state, epoch)
         VALUES (?1, ?2, ?3, ?4, 'new',
                 1 + coalesce((SELECT epoch_floor FROM tenants WHERE tenant = ?1), 0))
         ON CONFLICT (tenant, id) DO UPDATE SET epoch = sessions.epoch + 1, owner = ?4
         WHERE sessions.state IN ('new', 'live')
         RETURNING epoch",
        &params![&actor.tenant, id, &actor.principal, owner],
    )?;
    let epoch = raised.ok_or_else(|| Error::no_session(id))?.get(0)?;
    Ok(Lease { session: id, epoch, _guard: Box::new(held) })
}

fn owned(db: &dyn Db, tenant: &str, id: SessionId) -> Outcome<Error> {
    let sql = "SELECT owner FROM sessions WHERE tenant = ?1 AND id = ?2";
    let owner = db.first(sql, &params![tenant, id])?.map(|row| row.get(0)).transpose()?;
    Ok(Error::Owned { owner: owner.unwrap_or_else(|| "another process".into()) })
}

/// How many events a session has. Fails if it does not exist.
pub(crate) fn length(db: &dyn Db, tenant: &str, id: SessionId) -> Outcome<u64> {
    let sql = format!("SELECT next_seq FROM sessions WHERE tenant = ?1 AND id = ?2 AND {IS_LIVE}");
    db.first(&sql, &params![tenant, id])?.ok_or_else(|| Error::no_session(id))?.get(0)
}

const ROW: &str = "SELECT id, created_at, updated_at, summary, owner, principal FROM sessions";

fn ids(rows: &[Row]) -> Outcome<Vec<SessionId>> {
    rows.iter().map(|row| row.get(0)).collect()
}

fn read_rows(db: &dyn Db, scope: &dyn Scope, rows: &[Row]) -> Outcome<Vec<SessionRow>> {
    let owned = scope.owned(db, &ids(rows)?)?;
    let read = |row: &Row| {
        // A summary is only an index of the log, so a damaged one must not hide the other sessions.
        let summary = row.get(3).ok().and_then(|json| serde_json::from_slice(json).ok());
        let unreadable =
            || Summary { title: "(its summary cannot be read)".into(), ..Summary::default() };
        let id = row.get(0)?;
        Ok(SessionRow {
            id,
            created_at: row.get(1)?,
            updated_at: row.get(2)?,
            summary: summary.unwrap_or_else(unreadable),
            owner: owned.contains(&id).then(|| row.get(4)).transpose()?,
            principal: row.get(5)?,
        })
    };
    rows.iter().map(read).collect()
}

pub(crate) fn get(db: &dyn Db, scope: &dyn Scope, id: SessionId) -> Outcome<SessionRow> {
    Ok(among(db, scope, &[id])?.pop().ok_or_else(|| Error::no_session(id))?)
}

pub(crate) fn among(db: &dyn Db, scope: &dyn Scope, ids: &[SessionId]) -> Outcome<Vec<SessionRow>> {
    let sql = format!("{ROW} WHERE tenant = ?1 AND id = ?2 AND {IS_LIVE}");
    let keys = Vec::from_iter(ids.iter().map(|id| params![&scope.actor().tenant, *id]));
    read_rows(db, scope, &db.query_each(&sql, &keys)?)
}

/// Reads the newest of each kind from an index, so that a rare kind is found as quickly as any.
pub(crate) fn list(db: &dyn Db, scope: &dyn Scope, filter: &Filter) -> Outcome<Vec<SessionRow>> {
    let (index, parent_test) = match filter.parent {
        Some(_) => ("sessions_by_parent", "parent = ?3"),
        None if filter.is_waiting => ("sessions_waiting", "?3 IS NULL"),
        None => ("sessions_by_kind", "?3 IS NULL"),
    };
    let waiting_test =
        if filter.is_waiting { r#"AND summary LIKE '%"outcome":"waiting"%'"# } else { "" };
    let sql = format!(
        "{ROW} INDEXED BY {index}
         WHERE tenant = ?1 AND state = 'live' AND kind = ?2 AND {parent_test} {waiting_test}
         ORDER BY created_at DESC, id DESC LIMIT ?4"
    );
    let (tenant, limit) = (&scope.actor().tenant, filter.limit.unwrap_or(usize::MAX) as u64);
    let mut rows = Vec::new();
    for kind in KINDS.into_iter().filter(|kind| filter.admits(*kind)) {
        rows.extend(db.query(&sql, &params![tenant, kind_name(kind), filter.parent, limit])?);
    }
    let mut rows = read_rows(db, scope, &rows)?;
    filter.order_and_cut(&mut rows);
    Ok(rows)
}

pub(crate) fn resolve(db: &dyn Db, tenant: &str, prefix: &str) -> Outcome<SessionId> {
    let (first, last) = prefix::range(prefix)?.into_inner();
    let sql = format!(
        "SELECT id FROM sessions WHERE tenant = ?1 AND id BETWEEN ?2 AND ?3 AND {IS_LIVE}
         ORDER BY id LIMIT ?4"
    );
    let matches = db.query(&sql, &params![tenant, first, last, MAX_MATCHES as u64])?;
    Ok(prefix::only(prefix, ids(&matches)?)?)
}

pub(crate) async fn neighbours(
    store: &(impl super::Engine + Database),
) -> crate::Result<Vec<Arc<dyn Database>>> {
    let sql = "SELECT tenant FROM sessions WHERE tenant <> ?1
               UNION SELECT tenant FROM tenants WHERE tenant <> ?1";
    let tenants = store.snapshot(move |db, scope| {
        let rows = db.query(sql, &params![&scope.actor().tenant])?;
        rows.iter().map(|row| row.get(0)).collect::<Outcome<Vec<String>>>()
    });
    let handle = |tenant| store.acting_as(Actor { tenant, ..store.actor().clone() });
    tenants.await?.into_iter().map(handle).collect()
}

/// Its transaction must run alone.
pub(crate) fn remove(db: &dyn Db, scope: &dyn Scope, id: SessionId, cause: &Cause) -> Outcome<()> {
    let tenant = &scope.actor().tenant;
    length(db, tenant, id)?;
    let children = "SELECT id FROM sessions INDEXED BY sessions_by_parent
                    WHERE tenant = ?1 AND parent = ?2 AND state = 'live'";
    let (mut family, mut waiting) = (BTreeSet::new(), vec![id]);
    while let Some(id) = waiting.pop() {
        if family.insert(id) {
            waiting.extend(ids(&db.query(children, &params![tenant, id])?)?);
        }
    }
    let family = Vec::from_iter(family);
    if let Some(id) = scope.owned(db, &family)?.first() {
        return Err(owned(db, tenant, *id)?.into());
    }
    let mark = "UPDATE sessions SET state = 'removed', summary = NULL WHERE tenant = ?1 AND id = ?2
                RETURNING next_seq, chain";
    for session in family {
        crate::timeline::forget(db, tenant, session)?;
        for row in db.query(mark, &params![tenant, session])? {
            let act = Act::Removed(Head { session, events: row.get(0)?, hash: row.get(1)? });
            audit::note(db, scope.actor(), &Entry { cause: cause.clone(), act })?;
        }
    }
    prune(db, scope)
}

/// Drops each removed session's bodies after the last that another session names as a parent, until
/// nothing changes. Then forgets the sessions that never had an event and have no owner. Its
/// transaction must run alone.
pub(crate) fn prune(db: &dyn Db, scope: &dyn Scope) -> Outcome<()> {
    let Actor { tenant, principal } = scope.actor();
    let sql = "SELECT id FROM sessions INDEXED BY sessions_unlisted
               WHERE tenant = ?1 AND state IN ('new', 'removed')";
    let unlisted = ids(&db.query(sql, &params![tenant])?)?;
    let keys: Vec<_> = unlisted.iter().map(|id| params![tenant, *id]).collect();

    let cut = format!(
        "{} WHERE tenant = ?1 AND session = ?2 AND body IS NOT NULL AND seq > (
             SELECT coalesce(max(parent_seq), -1) FROM events INDEXED BY events_forked
             WHERE tenant = ?1 AND parent_session = ?2
             AND parent_session <> session AND body IS NOT NULL)",
        scope.drop_bodies()
    );
    while db.execute_each(&cut, &keys)? > 0 {}
    db.execute_each(
        "UPDATE sessions SET state = 'erased' WHERE tenant = ?1 AND id = ?2 AND state = 'removed'
         AND NOT EXISTS (
             SELECT 1 FROM events WHERE tenant = ?1 AND session = ?2 AND body IS NOT NULL)",
        &keys,
    )?;

    let owned = scope.owned(db, &unlisted)?;
    let forget =
        "DELETE FROM sessions WHERE tenant = ?1 AND id = ?2 AND state = 'new' RETURNING epoch";
    for id in unlisted.into_iter().filter(|id| !owned.contains(id)) {
        if let Some(forgotten) = db.first(forget, &params![tenant, id])? {
            db.execute(
                "INSERT INTO tenants (tenant, principal, epoch_floor) VALUES (?1, ?2, ?3)
                 ON CONFLICT (tenant) DO UPDATE SET epoch_floor = ?3 WHERE tenants.epoch_floor < ?3",
                &params![tenant, principal, forgotten.get::<i64>(0)?],
            )?;
        }
    }
    Ok(())
}
