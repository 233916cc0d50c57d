//! The log in time order, a page at a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use outboard_core::event::Event;
use outboard_core::{EventId, SessionId};

use super::{AuditLog, PAGE_ROWS, StoredEvent, Unreadable};
use crate::{Error, Result};

/// An event, and who wrote it.
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    pub principal: String,
    pub redacted: bool,
    pub event: Event,
}

impl Record {
    /// `None` if its body is gone.
    fn of(row: StoredEvent) -> Result<Option<Record>> {
        let event = row.body.is_some().then(|| row.event()).transpose()?;
        let (principal, redacted) = (row.header.principal, row.redacted.is_some());
        Ok(event.map(|event| Record { principal, redacted, event }))
    }
}

impl From<Unreadable> for Error {
    fn from(Unreadable { id, reason }: Unreadable) -> Error {
        Error::DamagedEvent { id, reason }
    }
}

/// One event, unless there is none or its body is gone.
pub async fn record(log: &dyn AuditLog, id: EventId) -> Result<Option<Record>> {
    let row = log.rows(id, 1).await?.pop().transpose()?;
    row.filter(|row| row.header.id == id).map_or(Ok(None), Record::of)
}

/// Holds one page for the whole log, or one for each chosen session. Skips removed events.
pub struct Reader<'a> {
    log: &'a dyn AuditLog,
    since: i64,
    streams: Vec<Stream>,
    /// The streams with more to give, the one with the earliest row first.
    order: BinaryHeap<Reverse<(i64, usize)>>,
}

struct Stream {
    /// Where the next page begins. With a time, it runs across sessions.
    next: (Option<i64>, EventId),
    page: VecDeque<StoredEvent>,
}

impl<'a> Reader<'a> {
    pub fn all(log: &'a dyn AuditLog, since: i64) -> Reader<'a> {
        Reader::new(log, since, vec![(Some(since), EventId { session: SessionId(0), seq: 0 })])
    }

    /// Each session's events keep their order, even if the clock was set back between them.
    pub fn of(log: &'a dyn AuditLog, sessions: &[SessionId], since: i64) -> Reader<'a> {
        let starts = sessions.iter().map(|&session| (None, EventId { session, seq: 0 }));
        Reader::new(log, since, starts.collect())
    }

    fn new(log: &'a dyn AuditLog, since: i64, starts: Vec<(Option<i64>, EventId)>) -> Reader<'a> {
        let order = (0..starts.len()).map(|index| Reverse((i64::MIN, index))).collect();
        let streams = starts.into_iter().map(|next| Stream { next, page: VecDeque::new() });
        Reader { log, since, streams: streams.collect(), order }
    }

    pub async fn next(&mut self) -> Result<Option<Record>> {
        while let Some(Reverse((_, index))) = self.order.pop() {
            let stream = &mut self.streams[index];
            let row = stream.page.pop_front();
            if stream.page.is_empty() {
                stream.fill(self.log).await?;
            }
            self.order.extend(stream.page.front().map(|next| Reverse((next.header.at, index))));
            if let Some(row) = row.filter(|row| row.header.at >= self.since)
                && let Some(record) = Record::of(row)?
            {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}

impl Stream {
    async fn fill(&mut self, log: &dyn AuditLog) -> Result<()> {
        let page = match self.next {
            (Some(at), id) => log.timeline((at, id)).await?,
            (None, id) => log.rows(id, PAGE_ROWS).await?,
        };
        self.page = page.into_iter().collect::<Result<_, _>>()?;
        if let Some(last) = self.page.back().map(|last| &last.header) {
            self.next =
                (self.next.0.and(Some(last.at)), EventId { seq: last.id.seq + 1, ..last.id });
        }
        Ok(())
    }
}
