//! Redaction: one transaction over a session and all that is related to it.

use std::collections::BTreeSet;

use outboard_core::event::{Body, Event, Summary};
use outboard_core::redact::{Secret, void_thinking};
use outboard_core::{EventId, Hash, SessionId, State};

use super::{AuditLog, Cause, InMemory, Reader, Rewrite, memory, reachable};
use crate::{Batch, Error, Lease, Result, Store, json};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Redacted {
    /// How many events held the secret, in each session where any did.
    pub events: Vec<(SessionId, u64)>,
    /// The related sessions' checkpoints. Their files were not changed.
    pub trees: BTreeSet<Hash>,
    /// Unrelated sessions that hold it too, and were left alone.
    pub elsewhere: BTreeSet<SessionId>,
    pub memory: InMemory,
}

/// Masks the secret in the session, and in all that are linked to it as forks or sub-agents, in
/// either direction, and in their memory files. Refused while any runs. Repeating it is harmless.
pub async fn redact(
    store: &dyn Store,
    session: SessionId,
    secret: &Secret,
    cause: Cause,
) -> Result<Redacted> {
    let cause = Cause { reason: secret.mask(&cause.reason), ..cause };
    let log = store.audit();
    let tips = log.tips().await?;
    if !tips.iter().any(|tip| tip.session == session) {
        return Err(Error::no_session(session));
    }
    let forks = || tips.iter().filter_map(|tip| Some((tip.forked_from?, tip.session)));
    let links = forks().chain(tips.iter().filter_map(|tip| Some((tip.parent?, tip.session))));
    let family = reachable([session], links.flat_map(|(a, b)| [(a, b), (b, a)]));
    let mut leases = Vec::new();
    for tip in tips.iter().filter(|tip| !tip.removed && family.contains(&tip.session)) {
        leases.push(store.acquire(tip.session, "a redaction").await?);
    }

    let (mut redacted, mut touched, at) = (Redacted::default(), BTreeSet::new(), cause.at);
    for &member in &family {
        let (mut reader, mut count) = (Reader::of(log, &[member], i64::MIN), 0);
        while let Some(record) = reader.next().await? {
            count += u64::from(secret.scrub(&record.event.body)?.is_some());
            redacted.trees.extend(record.event.tree);
            if let Body::Memory(trace) = &record.event.body {
                touched.extend(trace.files.iter().map(|it| (it.store.clone(), it.path.clone())));
            }
        }
        redacted.events.extend((count > 0).then_some((member, count)));
    }

    // A fork's conversation changes with that of the session it came from.
    let changed = reachable(redacted.events.iter().map(|(id, _)| *id), forks());
    let mut rewrite = Rewrite { cause, bodies: Vec::new(), batches: Vec::new() };
    for &member in &changed {
        let bodies = new_bodies(log, member, secret).await?;
        rewrite.bodies.extend((!bodies.is_empty()).then_some((member, bodies)));
    }
    for lease in leases.iter().filter(|lease| changed.contains(&lease.session)) {
        rewrite.batches.push(closing_batch(store, lease, secret, &rewrite.cause).await?);
    }
    log.rewrite(rewrite).await?;
    drop(leases);
    let in_memory = memory::redact(&store.memory(), &family, touched, secret, at).await;
    // Whatever became of memory, the log's old text must go.
    log.purge().await?;
    redacted.memory = in_memory?;

    // Read afresh, so that a fork made meanwhile is looked at too.
    for tip in log.tips().await?.iter().filter(|tip| !family.contains(&tip.session)) {
        if may_hold(log, tip.session, secret).await? {
            redacted.elsewhere.insert(tip.session);
        }
    }
    Ok(redacted)
}

async fn new_bodies(
    log: &dyn AuditLog,
    session: SessionId,
    secret: &Secret,
) -> Result<Vec<(u64, String)>> {
    let (mut reader, mut bodies) = (Reader::of(log, &[session], i64::MIN), Vec::new());
    while let Some(record) = reader.next().await? {
        let Event { id, body, .. } = record.event;
        let scrubbed = secret.scrub(&body)?;
        let held_it = scrubbed.is_some();
        let mut body = scrubbed.unwrap_or(body);
        if void_thinking(&mut body) || held_it {
            bodies.push((id.seq, json::encode(id, &body)?));
        }
    }
    Ok(bodies)
}

/// The event that tells the loop, and a clean summary.
async fn closing_batch(
    store: &dyn Store,
    lease: &Lease,
    secret: &Secret,
    cause: &Cause,
) -> Result<Batch> {
    let (session, mut state) = (lease.session, State::default());
    for event in store.history(session).await? {
        let body = secret.scrub(&event.body)?.unwrap_or(event.body);
        state.apply(&Event { body, ..event });
    }
    // A title is cut short, perhaps in the middle of the secret, so it is derived again.
    let summary = Summary { title: state.summary().title, ..store.session(session).await?.summary };
    let summary = secret.scrub(&summary)?.unwrap_or(summary);
    let event = Event {
        id: EventId { session, seq: state.head().map_or(0, |head| head.seq + 1) },
        parent: state.head(),
        at: cause.at,
        tree: None,
        body: Body::Redacted { by: cause.by.clone(), reason: cause.reason.clone() },
    };
    Ok(Batch {
        session,
        epoch: lease.epoch,
        events: vec![event],
        summary,
        blobs: Vec::new(),
        memory: Default::default(),
    })
}

/// Searches the JSON unparsed, so that another session's damage does not get in the way.
async fn may_hold(log: &dyn AuditLog, session: SessionId, secret: &Secret) -> Result<bool> {
    let mut seq = 0;
    loop {
        let page = log.rows(EventId { session, seq }, super::PAGE_ROWS).await?;
        let Some(last) = page.last() else { return Ok(false) };
        seq = 1 + last.as_ref().map_or_else(|bad| bad.id.seq, |row| row.header.id.seq);
        let mut bodies = page.iter().flatten().filter_map(|row| row.body.as_ref());
        if bodies.any(|body| secret.is_in(&String::from_utf8_lossy(body))) {
            return Ok(true);
        }
    }
}
