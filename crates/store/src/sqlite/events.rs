//! The `events` table: fenced appends, and reads that check every row against its hashes.

use outboard_core::event::{EVENT_VERSION, Event, Summary};
use outboard_core::{EventId, Hash, SessionId};
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::Home;
use super::fault::Outcome;
use super::sessions::{self, id_at, kind_name};
use crate::{Error, Result, append, json};

/// What a session's first event is chained to.
const NO_CHAIN: [u8; 32] = [0; 32];

/// All that the chain of hashes covers. The body enters only by its digest, so that it can be
/// redacted without breaking the chain.
struct Header<'a> {
    tenant: &'a str,
    principal: &'a str,
    id: EventId,
    parent: Option<EventId>,
    epoch: u64,
    at: i64,
    tree: Option<Hash>,
    version: u32,
    digest: Hash,
}

impl Header<'_> {
    fn chain(&self, previous: &[u8; 32]) -> [u8; 32] {
        let mut bytes = Vec::with_capacity(256);
        bytes.extend(previous);
        for name in [self.tenant, self.principal] {
            bytes.extend((name.len() as u64).to_le_bytes());
            bytes.extend(name.as_bytes());
        }
        let (session, seq) = (self.id.session.0, self.id.seq);
        for number in [session, seq, self.epoch, self.at as u64, self.version.into()] {
            bytes.extend(number.to_le_bytes());
        }
        bytes.push(self.parent.is_some().into());
        if let Some(parent) = self.parent {
            bytes.extend(parent.session.0.to_le_bytes());
            bytes.extend(parent.seq.to_le_bytes());
        }
        bytes.push(self.tree.is_some().into());
        if let Some(tree) = self.tree {
            bytes.extend(tree.0);
        }
        bytes.extend(self.digest.0);
        Hash::of(&bytes).0
    }
}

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
             WHERE tenant = ?1 AND id = ?2 AND epoch = ?3 AND state <> 'removed'",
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
        append::check(next, &self.events, |parent| exists(db, tenant, parent))?;
        if next_seq == 0 && self.events.is_empty() {
            return Ok(());
        }

        let mut insert = db.prepare_cached(
            "INSERT INTO events (tenant, session, seq, principal, parent_session, parent_seq,
                                 epoch, at, tree, version, digest, chain, body)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)",
        )?;
        let mut chain = chain.unwrap_or(NO_CHAIN);
        for (&Event { id, parent, at, tree, .. }, &(ref body, digest)) in
            self.events.iter().zip(&self.bodies)
        {
            let (epoch, version) = (self.epoch, EVENT_VERSION);
            let header = Header { tenant, principal, id, parent, epoch, at, tree, version, digest };
            chain = header.chain(&chain);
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
                chain,
                body,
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
        .execute(params![tenant, session, next_seq, chain, summary, last_at])?;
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

fn exists(db: &Connection, tenant: &str, id: EventId) -> Outcome<bool> {
    let sql = "SELECT 1 FROM events WHERE tenant = ?1 AND session = ?2 AND seq = ?3";
    Ok(db.prepare_cached(sql)?.exists(params![tenant, id.session.to_string(), id.seq as i64])?)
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
    let mut select = db.prepare_cached(
        "SELECT seq, principal, parent_session, parent_seq, epoch, at, tree, version, digest,
                chain, body
         FROM events WHERE tenant = ?1 AND session = ?2 AND seq <= ?3 ORDER BY seq DESC",
    )?;
    let tenant = home.actor.tenant.as_str();
    let mut events = Vec::new();
    let mut wanted = before(EventId { session, seq: sessions::length(db, home, session)? });
    while let Some(mut id) = wanted {
        let mut rows = select.query(params![tenant, id.session.to_string(), id.seq as i64])?;
        let mut row = expect(rows.next()?, id)?;
        loop {
            let stored = Stored::read(row).map_err(|error| damaged(id, error))?;
            // Its error waits for the chain, so that a damaged version is not taken for a newer one.
            let body = stored.body(row, id);
            let mut previous = NO_CHAIN;
            let earlier = before(id);
            let earlier_row = earlier.map(|id| expect(rows.next()?, id)).transpose()?;
            if let Some((earlier, row)) = earlier.zip(earlier_row) {
                previous = row.get(9).map_err(|error| damaged(earlier, error))?;
            }
            let Stored { parent, epoch, at, tree, version, digest, .. } = stored;
            let principal = &stored.principal;
            let header = Header { tenant, principal, id, parent, epoch, at, tree, version, digest };
            if header.chain(&previous) != stored.chain {
                return Err(damaged(id, "it breaks the session's chain of hashes").into());
            }
            let event = Event { id, parent, at, tree, body: body? };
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

/// A row's columns, not yet verified.
struct Stored {
    principal: String,
    parent: Option<EventId>,
    epoch: u64,
    at: i64,
    tree: Option<Hash>,
    version: u32,
    digest: Hash,
    chain: [u8; 32],
}

impl Stored {
    fn read(row: &Row<'_>) -> rusqlite::Result<Stored> {
        let parent = match row.get::<_, Option<i64>>(3)? {
            Some(seq) => Some(EventId { session: id_at(row, 2)?, seq: seq as u64 }),
            None => None,
        };
        Ok(Stored {
            principal: row.get(1)?,
            parent,
            epoch: row.get::<_, i64>(4)? as u64,
            at: row.get(5)?,
            tree: row.get::<_, Option<[u8; 32]>>(6)?.map(Hash),
            version: row.get(7)?,
            digest: Hash(row.get(8)?),
            chain: row.get(9)?,
        })
    }

    fn body(&self, row: &Row<'_>, id: EventId) -> Result<outboard_core::event::Body> {
        let json = row.get_ref(10).ok().and_then(|value| value.as_bytes().ok()).unwrap_or_default();
        if Hash::of(json) != self.digest {
            return Err(damaged(id, "its body does not match its digest"));
        }
        if self.version > EVENT_VERSION {
            return Err(Error::NewerEvent { id, version: self.version });
        }
        json::decode(json).map_err(|error| damaged(id, error))
    }
}
