//! The same rows and ledger as on disk, hash for hash.

use async_trait::async_trait;
use outboard_core::event::Event;
use outboard_core::{EventId, Hash, SessionId};

use super::{InMemoryStore, Log, Session};
use crate::audit::{AuditLog, Entry, Head, LedgerRow, PAGE_ROWS, Page, Rewrite, Tip, fill_page};
use crate::chain::{Header, NO_CHAIN, StoredEvent, foreign_parent};
use crate::{Actor, Error, Result, append, json, lock};

/// Its one tenant and principal.
const LOCAL: &str = "local";

impl Session {
    pub(super) fn head(&self) -> Option<Head> {
        let StoredEvent { header, chain, .. } = self.rows.last()?;
        Some(Head { session: header.id.session, events: header.id.seq + 1, hash: *chain })
    }
}

impl Log {
    /// The rows that the events would add, unless they are fenced or out of order.
    pub(super) fn rows_for(
        &self,
        id: SessionId,
        epoch: u64,
        events: &[Event],
    ) -> Result<Vec<StoredEvent>> {
        let bodies = events.iter().map(|event| json::encode(event.id, &event.body));
        let bodies = bodies.collect::<Result<Vec<_>>>()?;
        let session = self.sessions.get(&id).filter(|s| s.epoch == epoch && !s.removed);
        let session = session.ok_or(Error::Fenced)?;
        let next = EventId { session: id, seq: session.rows.len() as u64 };
        append::check::<Error>(next, events, |parent| Ok(self.event(parent).is_some()))?;

        let mut chain = session.head().map_or(NO_CHAIN, |head| head.hash);
        let rows = events.iter().zip(bodies).map(|(event, body)| {
            let source =
                foreign_parent(event.id, event.parent).and_then(|id| self.from(id).first());
            let digest = Hash::of(body.as_bytes());
            let header = Header::new(event, LOCAL, epoch, digest, source.map(|row| row.chain));
            chain = header.chain(LOCAL, &chain);
            StoredEvent { header, chain, redacted: None, body: Some(body.into_bytes()) }
        });
        Ok(rows.collect())
    }

    pub(super) fn note(&mut self, entry: &Entry) -> Result<Hash> {
        let (row, head) = LedgerRow::after(self.ledger.last(), &Actor::local(), entry)?;
        self.ledger.push(row);
        Ok(head)
    }

    fn from(&self, id: EventId) -> &[StoredEvent] {
        let rows = self.sessions.get(&id.session).and_then(|s| s.rows.get(id.seq as usize..));
        rows.unwrap_or_default()
    }
}

#[async_trait]
impl AuditLog for InMemoryStore {
    fn tenant(&self) -> &str {
        LOCAL
    }

    async fn tips(&self) -> Result<Vec<Tip>> {
        let log = lock(&self.log);
        let tips = log.sessions.iter().filter_map(|(&id, session)| {
            Some(Tip {
                session: id,
                head: session.head(),
                removed: session.removed,
                parent: session.summary.parent,
                forked_from: session.rows.first()?.header.parent.map(|parent| parent.session),
            })
        });
        Ok(tips.collect())
    }

    async fn rows(&self, from: EventId, limit: usize) -> Result<Page> {
        fill_page(lock(&self.log).from(from).iter().map(|row| Ok(Ok(row.clone()))), limit)
    }

    async fn timeline(&self, from: (i64, EventId)) -> Result<Page> {
        let (log, key) = (lock(&self.log), |row: &&StoredEvent| (row.header.at, row.header.id));
        let rows = log.sessions.values().flat_map(|session| &session.rows);
        let mut rows: Vec<_> = rows.filter(|row| key(row) >= from).collect();
        rows.sort_by_key(key);
        fill_page(rows.into_iter().map(|row| Ok(Ok(row.clone()))), PAGE_ROWS)
    }

    async fn ledger(&self, from: u64) -> Result<Vec<LedgerRow>> {
        Ok(lock(&self.log).ledger.iter().skip(from as usize).take(PAGE_ROWS).cloned().collect())
    }

    async fn note(&self, entry: Entry) -> Result<Hash> {
        lock(&self.log).note(&entry)
    }

    async fn rewrite(&self, rewrite: Rewrite) -> Result<()> {
        let mut log = lock(&self.log);
        let added = rewrite.batches.iter().map(|b| log.rows_for(b.session, b.epoch, &b.events));
        let added = added.collect::<Result<Vec<_>>>()?;
        for (id, bodies) in &rewrite.bodies {
            let session = log.sessions.get_mut(id).ok_or_else(|| Error::no_session(*id))?;
            for (seq, json) in bodies {
                let Some(event) = session.events.get_mut(*seq as usize) else { continue };
                let row = &mut session.rows[*seq as usize];
                row.redacted = Some(Hash::of(json.as_bytes()));
                row.body = Some(json.clone().into_bytes());
                *event = row.event()?;
            }
            log.note(&rewrite.tombstone(*id, bodies))?;
        }
        for (batch, rows) in rewrite.batches.into_iter().zip(added) {
            let session = log.sessions.entry(batch.session).or_default();
            session.rows.extend(rows);
            session.events.extend(batch.events);
            session.summary = batch.summary;
        }
        Ok(())
    }

    /// It has no files.
    async fn purge(&self) -> Result<()> {
        Ok(())
    }
}
