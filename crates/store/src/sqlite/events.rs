//! The `events` table: fenced appends, and reads that check every row against its hashes.

use outboard_core::event::{Event, Summary};
use outboard_core::{EventId, Hash, SessionId};
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::Home;
use super::fault::Outcome;
use super::sessions::{self, id_at, kind_name};
use crate::chain::{Header, NO_CHAIN, StoredEvent, foreign_parent};
use crate::{Error, Result, append, json};

/// A batch's events, encoded beforehand so that the writer's thread spends no time on it.
pub(super) struct Append {
    session: SessionId,
    epoch: u64,
    events: Vec<Event>,
    bodies: Vec<(String, Hash)>,
    summary: Summary,
}

impl Append {
    pub fn new(
        session: SessionId,
        epoch: u64,
        events: Vec<Event>,
        summary: Summary,
    ) -> Result<Self> {
        let bodies = events.iter().map(|event| {
            let body = json::encode(event.id, &event.body)?;
            let digest = Hash::of(body.as_bytes());
            Ok((body, digest))
        });
        Ok(Append { bodies: bodies.collect::<Result<_>>()?, session, epoch, events, summary })
    }

    pub fn write(&self, db: &Connection, home: &Home) -> Outcome<()> {
        let (tenant, principal) = (home.actor.tenant.as_str(), home.actor.principal.as_str());
        let session = self.session.to_string();
        let (kind, parent) = (kind_name(self.summary.kind), self.summary.parent);
        let parent = parent.map(|parent| parent.to_string());

        let mut fence = db.prepare_cached(
            "SELECT next_seq, chain, kind IS ?4 AND parent IS ?5 FROM sessions
             WHERE tenant = ?1 AND id = ?2 AND epoch = ?3 AND state IN ('new', 'live')",
        )?;
        let head =
            fence.query_row(params![tenant, session, self.epoch as i64, kind, parent], |row| {
                Ok((
                    row.get::<_, i64>(0)?,
                    row.get::<_, Option<[u8; 32]>>(1)?,
                    row.get::<_, bool>(2)?,
                ))
            });
        let (next_seq, chain, is_indexed) = head.optional()?.ok_or(Error::Fenced)?;
        let next = EventId { session: self.session, seq: next_seq as u64 };
        append::check(next, &self.events, |id| chain_of(db, tenant, id).map(|c| c.is_some()))?;
        if next_seq == 0 && self.events.is_empty() {
            return Ok(());
        }

        let mut insert = db.prepare_cached(
            "INSERT INTO events (tenant, session, seq, principal, parent_session, parent_seq,
                                 epoch, at, tree, version, digest, chain, body, parent_chain)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)",
        )?;
        let mut chain = chain.map_or(NO_CHAIN, Hash);
        for (event, &(ref body, digest)) in self.events.iter().zip(&self.bodies) {
            let source = foreign_parent(event.id, event.parent).map(|id| chain_of(db, tenant, id));
            let parent_chain = source.transpose()?.flatten();
            let header = Header::new(event, principal, self.epoch, digest, parent_chain);
            chain = header.chain(tenant, &chain);
            let Header { id, parent, epoch, at, tree, version, .. } = header;
            insert.execute(params![
                tenant,
                session,
                id.seq as i64,
                principal,
                parent.map(|parent| parent.session.to_string()),
                parent.map(|parent| parent.seq as i64),
                epoch as i64,
                at,
                tree.map(|tree| tree.0),
                version,
                digest.0,
                chain.0,
                body,
                parent_chain.map(|chain| chain.0),
            ])?;
        }

        let summary = serde_json::to_string(&self.summary).map_err(std::io::Error::from)?;
        let [first_at, last_at] = [self.events.first(), self.events.last()].map(|e| Some(e?.at));
        let next_seq = next_seq + self.events.len() as i64;
        db.prepare_cached(
            "UPDATE sessions SET next_seq = ?3, chain = ?4, summary = ?5,
                                 updated_at = coalesce(?6, updated_at)
             WHERE tenant = ?1 AND id = ?2",
        )?
        .execute(params![tenant, session, next_seq, chain.0, summary, last_at])?;
        // Apart, because setting an indexed column rewrites the index even to the same value.
        if !is_indexed {
            db.prepare_cached(
                "UPDATE sessions SET state = 'live', kind = ?3, parent = ?4,
                                     created_at = coalesce(created_at, ?5)
                 WHERE tenant = ?1 AND id = ?2",
            )?
            .execute(params![tenant, session, kind, parent, first_at])?;
        }
        Ok(())
    }
}

/// The chain hash of an event that can be branched from.
fn chain_of(db: &Connection, tenant: &str, id: EventId) -> Outcome<Option<Hash>> {
    let mut select = db.prepare_cached(
        "SELECT chain FROM events
         WHERE tenant = ?1 AND session = ?2 AND seq = ?3 AND body IS NOT NULL",
    )?;
    let key = params![tenant, id.session.to_string(), id.seq as i64];
    Ok(select.query_row(key, |row| row.get(0).map(Hash)).optional()?)
}

pub(super) fn own(db: &Connection, home: &Home, session: SessionId) -> Outcome<Vec<Event>> {
    read_back(db, home, session, |event| before(event.id))
}

pub(super) fn history(db: &Connection, home: &Home, session: SessionId) -> Outcome<Vec<Event>> {
    read_back(db, home, session, |event| event.parent)
}

fn before(id: EventId) -> Option<EventId> {
    Some(EventId { seq: id.seq.checked_sub(1)?, ..id })
}

/// Follows `step` back from the session's last event. One range read serves each run of events
/// between two forks or rewinds.
fn read_back(
    db: &Connection,
    home: &Home,
    session: SessionId,
    step: fn(&Event) -> Option<EventId>,
) -> Outcome<Vec<Event>> {
    let mut select = db.prepare_cached(&format!(
        "SELECT {COLUMNS} FROM events
         WHERE tenant = ?1 AND session = ?2 AND seq <= ?3 ORDER BY seq DESC"
    ))?;
    let tenant = home.actor.tenant.as_str();
    let mut events = Vec::new();
    let mut wanted = before(EventId { session, seq: sessions::length(db, home, session)? });
    while let Some(mut id) = wanted {
        let mut rows = select.query(params![tenant, id.session.to_string(), id.seq as i64])?;
        let mut row = expect(rows.next()?, id)?;
        loop {
            let stored = read_row(row, id).map_err(|error| damaged(id, error))?;
            let mut previous = NO_CHAIN;
            let earlier = before(id);
            let earlier_row = earlier.map(|id| expect(rows.next()?, id)).transpose()?;
            if let Some((earlier, row)) = earlier.zip(earlier_row) {
                previous = Hash(row.get(9).map_err(|error| damaged(earlier, error))?);
            }
            // The chain comes first, so that a damaged version is not taken for a newer one.
            if stored.header.chain(tenant, &previous) != stored.chain {
                return Err(damaged(id, "it breaks the session's chain of hashes").into());
            }
            let event = stored.event()?;
            wanted = step(&event);
            events.push(event);
            match earlier.zip(earlier_row) {
                Some(next) if wanted == earlier => (id, row) = next,
                _ => break,
            }
        }
    }
    events.reverse();
    Ok(events)
}

fn expect<'a, 'b>(row: Option<&'a Row<'b>>, id: EventId) -> Outcome<&'a Row<'b>> {
    let row = row.filter(|row| row.get::<_, i64>(0).is_ok_and(|seq| seq as u64 == id.seq));
    Ok(row.ok_or_else(|| damaged(id, "it is missing"))?)
}

fn damaged(id: EventId, reason: impl ToString) -> Error {
    Error::DamagedEvent { id, reason: reason.to_string() }
}

/// What `read_row` reads, and then the session.
pub(super) const COLUMNS: &str = "seq, principal, parent_session, parent_seq, epoch, at, tree,
                                  version, digest, chain, parent_chain, redacted, body, session";

pub(super) fn read_row(row: &Row<'_>, id: EventId) -> rusqlite::Result<StoredEvent> {
    let hash = |column: usize| row.get::<_, Option<[u8; 32]>>(column).map(|hash| hash.map(Hash));
    let parent = match row.get::<_, Option<i64>>(3)? {
        Some(seq) => Some(EventId { session: id_at(row, 2)?, seq: seq as u64 }),
        None => None,
    };
    let header = Header {
        principal: row.get(1)?,
        id,
        parent,
        parent_chain: hash(10)?,
        epoch: row.get::<_, i64>(4)? as u64,
        at: row.get(5)?,
        tree: hash(6)?,
        version: row.get(7)?,
        digest: Hash(row.get(8)?),
    };
    let body = row.get_ref(12)?.as_bytes_or_null()?.map(<[u8]>::to_vec);
    Ok(StoredEvent { header, chain: Hash(row.get(9)?), redacted: hash(11)?, body })
}
