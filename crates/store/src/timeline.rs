//! Reading a part of a log, at a cost that does not grow with the rest of it.

use async_trait::async_trait;
use outboard_core::event::{Body, Event, Summary};
use outboard_core::history::Describer;
use outboard_core::{EventId, Hash, SessionId};

use crate::sql::{Db, Engine, Outcome, Row, events, params, sessions};
use crate::{Error, Result};

/// About this many events lie between two milestones.
pub const MILESTONE_SPACING: u64 = 128;

const INSERT: &str = "INSERT INTO milestones (tenant, session, event_session, event_seq, steps)
                      VALUES (?1, ?2, ?3, ?4, ?5)";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Milestone {
    pub event: EventId,
    /// How many were done after that event.
    pub steps: u64,
}

#[async_trait]
pub trait Timeline: Send + Sync {
    /// The session's last event, and the session as it is after that.
    async fn latest(&self, session: SessionId) -> Result<(EventId, Summary)>;

    /// Those on the way to the session's present, by their steps.
    async fn milestones(&self, session: SessionId) -> Result<Vec<Milestone>>;

    /// Sets them anew from the session's whole history. A log that an earlier release wrote, or that
    /// was copied from another database, has none until then.
    async fn survey(&self, session: SessionId) -> Result<()>;

    /// The end of the chain of parents that leads to `last`, oldest first.
    async fn chain(&self, last: EventId, most: u64) -> Result<Vec<Event>>;

    /// The session's own events from `first` on, abandoned ones too.
    async fn stretch(&self, first: EventId, most: u64) -> Result<Vec<Event>>;

    /// The latest checkpoint in the chain that leads to `last`.
    async fn checkpoint(&self, last: EventId) -> Result<Option<Hash>>;

    /// The sessions that began at an event of this one.
    async fn offshoots(&self, session: SessionId, most: u64) -> Result<Vec<SessionId>>;
}

#[async_trait]
impl<E: Engine> Timeline for E {
    async fn latest(&self, session: SessionId) -> Result<(EventId, Summary)> {
        let sql = "SELECT next_seq - 1, summary FROM sessions
                   WHERE tenant = ?1 AND id = ?2 AND state || '' = 'live'";
        self.lookup(move |db, scope| {
            let row = db.first(sql, &params![&scope.actor().tenant, session])?;
            let row = row.ok_or_else(|| Error::no_session(session))?;
            let summary = row.get(1).ok().and_then(|json| serde_json::from_slice(json).ok());
            Ok((EventId { session, seq: row.get(0)? }, summary.unwrap_or_default()))
        })
        .await
    }

    async fn milestones(&self, session: SessionId) -> Result<Vec<Milestone>> {
        let sql = "SELECT event_session, event_seq, steps FROM milestones
                   WHERE tenant = ?1 AND session = ?2 ORDER BY steps, event_seq";
        self.lookup(move |db, scope| {
            let read = |row: &Row| -> Outcome<Milestone> {
                let event = EventId { session: row.get(0)?, seq: row.get(1)? };
                Ok(Milestone { event, steps: row.get(2)? })
            };
            db.query(sql, &params![&scope.actor().tenant, session])?.iter().map(read).collect()
        })
        .await
    }

    async fn survey(&self, session: SessionId) -> Result<()> {
        let (marked, end) = self
            .snapshot(move |db, scope| {
                events::history(db, &scope.actor().tenant, session).map(mark)
            })
            .await?;
        let Some(end) = end else { return Ok(()) };
        self.write_beside(move |db, scope| replace(db, &scope.actor().tenant, &marked, end)).await
    }

    async fn chain(&self, last: EventId, most: u64) -> Result<Vec<Event>> {
        self.snapshot(move |db, scope| {
            events::read_from(db, &scope.actor().tenant, Some(last), most, |event| event.parent)
        })
        .await
    }

    async fn stretch(&self, first: EventId, most: u64) -> Result<Vec<Event>> {
        self.snapshot(move |db, scope| {
            let tenant = &scope.actor().tenant;
            let left = sessions::length(db, tenant, first.session)?.saturating_sub(first.seq);
            let count = left.min(most);
            let last = count.checked_sub(1).map(|more| EventId { seq: first.seq + more, ..first });
            events::read_from(db, tenant, last, count, |event| events::before(event.id))
        })
        .await
    }

    async fn checkpoint(&self, last: EventId) -> Result<Option<Hash>> {
        // The nearest event that has one, or where the chain leaves this run of events.
        let sql = "SELECT tree, parent_session, parent_seq FROM events
                   WHERE tenant = ?1 AND session = ?2 AND seq <= ?3
                   AND (tree IS NOT NULL OR parent_session <> session OR parent_seq <> seq - 1)
                   ORDER BY seq DESC LIMIT 1";
        self.snapshot(move |db, scope| {
            // These rows are not verified, so their parents might form a loop.
            let (mut at, mut seen) = (last, std::collections::HashSet::new());
            while seen.insert(at)
                && let Some(row) =
                    db.first(sql, &params![&scope.actor().tenant, at.session, at.seq])?
            {
                match row.get::<Option<Hash>>(0)? {
                    Some(tree) => return Ok(Some(tree)),
                    None => at = EventId { session: row.get(1)?, seq: row.get(2)? },
                }
            }
            Ok(None)
        })
        .await
    }

    async fn offshoots(&self, session: SessionId, most: u64) -> Result<Vec<SessionId>> {
        let sql = "SELECT session FROM events INDEXED BY events_forked
                   WHERE tenant = ?1 AND parent_session = ?2
                   AND parent_session <> session AND body IS NOT NULL AND seq + 0 = 0 LIMIT ?3";
        self.lookup(move |db, scope| {
            let rows = db.query(sql, &params![&scope.actor().tenant, session, most])?;
            rows.iter().map(|row| row.get(0)).collect()
        })
        .await
    }
}

/// Keeps the milestones true as these events are appended, after which `steps` are done.
pub(crate) fn note(db: &dyn Db, tenant: &str, events: &[Event], steps: u64) -> Outcome<()> {
    let Some((first, last)) = events.first().zip(events.last()) else { return Ok(()) };
    let session = last.id.session;
    for event in events {
        match (&event.body, event.parent) {
            (Body::Rewound { step }, _) => {
                let sql =
                    "DELETE FROM milestones WHERE tenant = ?1 AND session = ?2 AND steps >= ?3";
                db.send(sql, &params![tenant, session, *step])?;
            }
            (Body::Forked { from, step }, Some(parent)) => {
                // The last test is for a source that was rewound while it was being forked.
                let sql =
                    "INSERT INTO milestones (tenant, session, event_session, event_seq, steps)
                           SELECT tenant, ?2, event_session, event_seq, steps FROM milestones
                           WHERE tenant = ?1 AND session = ?3 AND steps < ?4
                           AND (event_session <> ?3 OR event_session = ?5 AND event_seq <= ?6)";
                let source = params![tenant, session, *from, *step, parent.session, parent.seq];
                db.send(sql, &source)?;
            }
            _ => {}
        }
    }
    if first.id.seq / MILESTONE_SPACING != (last.id.seq + 1) / MILESTONE_SPACING {
        db.send(INSERT, &params![tenant, session, session, last.id.seq, steps])?;
    }
    Ok(())
}

/// The milestones of a history, and its end. Their steps rise, and stay below the end's, since only
/// those of one session's own events can be ordered when their steps are equal.
fn mark(history: Vec<Event>) -> (Vec<Milestone>, Option<Milestone>) {
    let (mut describer, mut marked, mut end) = (Describer::default(), Vec::new(), None);
    for (event, count) in history.into_iter().zip(1u64..) {
        let place =
            Milestone { event: describer.describe(event).event.id, steps: describer.steps() };
        marked.extend(count.is_multiple_of(MILESTONE_SPACING).then_some(place));
        end = Some(place);
    }
    marked.dedup_by_key(|it| it.steps);
    marked.retain(|it| it.steps < describer.steps());
    (marked, end)
}

/// Those before `end`, unless the session has been rewound or removed since it ended there.
fn replace(db: &dyn Db, tenant: &str, marked: &[Milestone], end: Milestone) -> Outcome<()> {
    let session = end.event.session;
    let live =
        "SELECT next_seq FROM sessions WHERE tenant = ?1 AND id = ?2 AND state || '' = 'live'";
    let rewind = "SELECT seq FROM events WHERE tenant = ?1 AND session = ?2 AND seq > ?3
                  AND (parent_session <> session OR parent_seq <> seq - 1) LIMIT 1";
    if db.first_for_update(live, &params![tenant, session])?.is_none()
        || db.first(rewind, &params![tenant, session, end.event.seq])?.is_some()
    {
        return Ok(());
    }
    let old = "DELETE FROM milestones WHERE tenant = ?1 AND session = ?2 AND steps < ?3";
    db.send(old, &params![tenant, session, end.steps])?;
    let rows =
        marked.iter().map(|it| params![tenant, session, it.event.session, it.event.seq, it.steps]);
    db.send_each(INSERT, &Vec::from_iter(rows))
}

/// For a session that is removed, or whose log has changed by another way than an append.
pub(crate) fn forget(db: &dyn Db, tenant: &str, session: SessionId) -> Outcome<()> {
    let sql = "DELETE FROM milestones WHERE tenant = ?1 AND session = ?2";
    db.send(sql, &params![tenant, session])
}
