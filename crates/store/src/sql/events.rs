//! The `events` table: fenced appends, and reads that check every row against its hashes.

use outboard_core::event::{Event, Summary};
use outboard_core::{EventId, Hash, SessionId};

use super::sessions::{self, kind_name};
use super::{Db, Outcome, Row, params};
use crate::chain::{Header, NO_CHAIN, StoredEvent, foreign_parent};
use crate::{Actor, Batch, Error, Result, append, json};

/// A run of events is read in pages that grow from the first size to the second, since a rewind
/// may end it anywhere.
const PAGE_ROWS: (u64, u64) = (32, 2048);

/// A batch's events, encoded beforehand so that no transaction spends time on it.
pub(crate) struct Append {
    session: SessionId,
    epoch: u64,
    events: Vec<Event>,
    bodies: Vec<(String, Hash)>,
    summary: Summary,
    memory: crate::memory::Changes,
}

impl Append {
    /// The batch's blobs are the caller's to write.
    pub fn new(batch: Batch) -> Result<Self> {
        let Batch { session, epoch, events, summary, memory, blobs: _ } = batch;
        let bodies = events.iter().map(|event| {
            let body = json::encode(event.id, &event.body)?;
            let digest = Hash::of(body.as_bytes());
            Ok((body, digest))
        });
        let bodies = bodies.collect::<Result<_>>()?;
        Ok(Append { session, epoch, events, bodies, summary, memory })
    }

    pub fn write(&self, db: &dyn Db, actor: &Actor) -> Outcome<()> {
        self.write_events(db, actor)?;
        crate::memory::writes::apply(db, actor, &self.memory)
    }

    fn write_events(&self, db: &dyn Db, actor: &Actor) -> Outcome<()> {
        let (tenant, session) = (actor.tenant.as_str(), self.session);
        let fence = "SELECT next_seq, chain, kind, parent FROM sessions
                     WHERE tenant = ?1 AND id = ?2 AND epoch = ?3 AND state IN ('new', 'live')";
        let head = db.first_for_update(fence, &params![tenant, session, self.epoch])?;
        let head = head.ok_or(Error::Fenced)?;
        let next = EventId { session, seq: head.get(0)? };
        append::check(next, &self.events, |id| chain_of(db, tenant, id).map(|c| c.is_some()))?;
        if next.seq == 0 && self.events.is_empty() {
            return Ok(());
        }

        let (mut chain, mut rows) = (head.get::<Option<Hash>>(1)?.unwrap_or(NO_CHAIN), Vec::new());
        for (event, (body, digest)) in self.events.iter().zip(&self.bodies) {
            let source = foreign_parent(event.id, event.parent).map(|id| chain_of(db, tenant, id));
            let parent_chain = source.transpose()?.flatten();
            let header = Header::new(event, &actor.principal, self.epoch, *digest, parent_chain);
            chain = header.chain(tenant, &chain);
            rows.push(NewRow { header, chain, redacted: None, body: Some(body) });
        }
        insert(db, tenant, &rows)?;
        crate::timeline::note(db, tenant, &self.events, self.summary.steps)?;

        let summary = serde_json::to_string(&self.summary).map_err(std::io::Error::from)?;
        let [first_at, last_at] = [self.events.first(), self.events.last()].map(|e| Some(e?.at));
        let next_seq = next.seq + self.events.len() as u64;
        db.send(
            "UPDATE sessions SET next_seq = ?3, chain = ?4, summary = ?5,
                                 updated_at = coalesce(?6, updated_at)
             WHERE tenant = ?1 AND id = ?2",
            &params![tenant, session, next_seq, chain, summary, last_at],
        )?;
        // Apart, because setting an indexed column rewrites the index even to the same value.
        let (kind, parent) = (kind_name(self.summary.kind), self.summary.parent);
        if (head.get(2)?, head.get(3)?) != (Some(kind), parent) {
            db.send(
                "UPDATE sessions SET state = 'live', kind = ?3, parent = ?4,
                                     created_at = coalesce(created_at, ?5)
                 WHERE tenant = ?1 AND id = ?2",
                &params![tenant, session, kind, parent, first_at],
            )?;
        }
        Ok(())
    }
}

pub(crate) struct NewRow<'a> {
    pub header: Header,
    pub chain: Hash,
    pub redacted: Option<Hash>,
    pub body: Option<&'a str>,
}

pub(crate) fn insert(db: &dyn Db, tenant: &str, rows: &[NewRow]) -> Outcome<()> {
    let rows = rows.iter().map(|NewRow { header, chain, redacted, body }| {
        params![
            tenant,
            header.id.seq,
            &header.principal,
            header.parent.map(|parent| parent.session),
            header.parent.map(|parent| parent.seq),
            header.epoch,
            header.at,
            header.tree,
            header.version,
            header.digest,
            *chain,
            header.parent_chain,
            *redacted,
            *body,
            header.id.session,
        ]
    });
    let sql = format!(
        "INSERT INTO events (tenant, {COLUMNS})
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)"
    );
    db.send_each(&sql, &rows.collect::<Vec<_>>())
}

/// The chain hash of an event that can be branched from.
fn chain_of(db: &dyn Db, tenant: &str, id: EventId) -> Outcome<Option<Hash>> {
    let sql = "SELECT chain FROM events
               WHERE tenant = ?1 AND session = ?2 AND seq = ?3 AND body IS NOT NULL";
    db.first(sql, &params![tenant, id.session, id.seq])?.map(|row| row.get(0)).transpose()
}

pub(crate) fn own(db: &dyn Db, tenant: &str, session: SessionId) -> Outcome<Vec<Event>> {
    read_back(db, tenant, session, |event| before(event.id))
}

pub(crate) fn since(
    db: &dyn Db,
    tenant: &str,
    session: SessionId,
    seq: u64,
) -> Outcome<Vec<Event>> {
    match sessions::length(db, tenant, session)? > seq {
        true => read_back(db, tenant, session, |event| before(event.id).filter(|id| id.seq >= seq)),
        false => Ok(Vec::new()),
    }
}

pub(crate) fn history(db: &dyn Db, tenant: &str, session: SessionId) -> Outcome<Vec<Event>> {
    read_back(db, tenant, session, |event| event.parent)
}

pub(crate) fn before(id: EventId) -> Option<EventId> {
    Some(EventId { seq: id.seq.checked_sub(1)?, ..id })
}

/// Follows `step` back from the session's last event.
fn read_back(
    db: &dyn Db,
    tenant: &str,
    session: SessionId,
    step: impl Fn(&Event) -> Option<EventId>,
) -> Outcome<Vec<Event>> {
    let last = before(EventId { session, seq: sessions::length(db, tenant, session)? });
    read_from(db, tenant, last, u64::MAX, step)
}

/// The same from any event, until it has so many.
pub(crate) fn read_from(
    db: &dyn Db,
    tenant: &str,
    mut wanted: Option<EventId>,
    most: u64,
    step: impl Fn(&Event) -> Option<EventId>,
) -> Outcome<Vec<Event>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM events
         WHERE tenant = ?1 AND session = ?2 AND seq BETWEEN ?3 AND ?4 ORDER BY seq DESC"
    );
    let (mut events, mut size) = (Vec::new(), PAGE_ROWS.0);
    while let Some(top) = wanted.filter(|_| (events.len() as u64) < most) {
        // The lowest row is there for its chain hash, unless it is the session's first.
        let lowest = top.seq.saturating_sub(size.min(most - events.len() as u64));
        let rows = db.query(&sql, &params![tenant, top.session, lowest, top.seq])?;
        size = (size * 4).min(PAGE_ROWS.1);
        let seqs = (lowest + u64::from(lowest > 0)..=top.seq).rev();
        for (index, seq) in seqs.take((most - events.len() as u64) as usize).enumerate() {
            let id = EventId { seq, ..top };
            let stored = read_row(expect(rows.get(index), id)?, id).map_err(|e| damaged(id, e))?;
            let previous = match before(id) {
                Some(id) => expect(rows.get(index + 1), id)?.get(9).map_err(|e| damaged(id, e))?,
                None => NO_CHAIN,
            };
            // The chain comes first, so that a damaged version is not taken for a newer one.
            if stored.header.chain(tenant, &previous) != stored.chain {
                return Err(damaged(id, "it breaks the session's chain of hashes").into());
            }
            let event = stored.event()?;
            wanted = step(&event);
            events.push(event);
            if wanted != before(id) {
                size = PAGE_ROWS.0;
                break;
            }
        }
    }
    events.reverse();
    Ok(events)
}

fn expect(row: Option<&Row>, id: EventId) -> Outcome<&Row> {
    let row = row.filter(|row| row.get::<u64>(0).is_ok_and(|seq| seq == id.seq));
    Ok(row.ok_or_else(|| damaged(id, "it is missing"))?)
}

fn damaged(id: EventId, reason: impl ToString) -> Error {
    Error::DamagedEvent { id, reason: reason.to_string() }
}

/// What `read_row` reads, and then the session.
pub(crate) const COLUMNS: &str = "seq, principal, parent_session, parent_seq, epoch, at, tree,
                                  version, digest, chain, parent_chain, redacted, body, session";

pub(crate) fn read_row(row: &Row, id: EventId) -> Outcome<StoredEvent> {
    let parent = match row.get(3)? {
        Some(seq) => Some(EventId { session: row.get(2)?, seq }),
        None => None,
    };
    let header = Header {
        principal: row.get(1)?,
        id,
        parent,
        parent_chain: row.get(10)?,
        epoch: row.get(4)?,
        at: row.get(5)?,
        tree: row.get(6)?,
        version: row.get(7)?,
        digest: row.get(8)?,
    };
    let body = row.get::<Option<&[u8]>>(12)?.map(<[u8]>::to_vec);
    Ok(StoredEvent { header, chain: row.get(9)?, redacted: row.get(11)?, body })
}
