//! Listing and answering the calls that wait for a person.

use std::collections::BTreeMap;
use std::sync::Mutex;

use outboard_core::event::{Body, Outcome};
use outboard_core::{SessionId, State};
use outboard_store::SessionRow;

use super::{Local, person, unobserved};
use crate::service::{Answer, Approval, ApprovalId, Filter, Service};
use crate::{Error, Journal, Result, lock};

/// For each sub-agent that waits: whether it is abandoned, and its parent's row when that was found.
/// Listings are polled, and finding it takes the parent's whole history.
#[derive(Default)]
pub struct Verdicts(Mutex<BTreeMap<SessionId, (bool, SessionRow)>>);

pub async fn waiting(local: &Local) -> Result<Vec<Approval>> {
    let rows = local.sessions(&Filter { is_waiting: true, ..Filter::default() }).await?;
    lock(&local.abandoned.0).retain(|id, _| rows.iter().any(|row| row.id == *id));
    let mut waiting = Vec::new();
    for row in rows {
        // A parent also waits for its sub-agent's approval, which is listed once.
        if let Some(Outcome::Waiting { approval }) = row.summary.outcome
            && approval.id.0.session == row.id
            && !is_abandoned(local, row.id, row.summary.parent).await?
        {
            waiting.push(*approval);
        }
    }
    Ok(waiting)
}

/// Whether this is a sub-agent that a rewind of its parent has left behind.
async fn is_abandoned(local: &Local, id: SessionId, parent: Option<SessionId>) -> Result<bool> {
    let Some(parent) = parent else { return Ok(false) };
    let row = local.session(parent).await?;
    if let Some(Outcome::Waiting { approval }) = &row.summary.outcome
        && approval.id.0.session == id
    {
        return Ok(false);
    }
    // Nothing brings an abandoned call back.
    if let Some((verdict, then)) = lock(&local.abandoned.0).get(&id)
        && (*verdict || *then == row)
    {
        return Ok(*verdict);
    }
    let parent = State::fold(&local.store().await?.history(parent).await?);
    let verdict = parent.open_calls().all(|open| open.child != Some(id));
    lock(&local.abandoned.0).insert(id, (verdict, row));
    Ok(verdict)
}

pub async fn answer(local: &Local, id: &str, answer: Answer) -> Result<Approval> {
    let (prefix, seq) = id.split_once('-').map_or((id, None), |(prefix, seq)| (prefix, Some(seq)));
    let session = local.resolve(prefix).await?;
    let approval = match (seq.map(str::parse), local.session(session).await?.summary.outcome) {
        (Some(Ok(seq)), _) => ApprovalId(outboard_core::EventId { session, seq }),
        (None, Some(Outcome::Waiting { approval })) => approval.id,
        (Some(Err(_)), _) => return Err(unknown(id)),
        (None, _) => {
            let events = local.store().await?.events(session).await?;
            let last =
                events.iter().rfind(|event| matches!(event.body, Body::ApprovalAsked { .. }));
            ApprovalId(last.ok_or_else(|| unknown(id))?.id)
        }
    };
    record(&mut local.take(approval.0.session, unobserved()).await?, approval, answer).await
}

pub async fn record(journal: &mut Journal, id: ApprovalId, answer: Answer) -> Result<Approval> {
    let approval = note(journal, id, answer, person()).await?;
    journal.flush().await?;
    Ok(approval)
}

/// Like `record`, but leaves the commit to the caller.
pub async fn note(
    journal: &mut Journal,
    id: ApprovalId,
    answer: Answer,
    by: String,
) -> Result<Approval> {
    let Some(approval) =
        journal.state().waiting_approval().filter(|waiting| waiting.id == id).cloned()
    else {
        return Err(why_not_waiting(journal, id).await?);
    };
    let (approved, message) = match answer {
        Answer::Approve => (true, None),
        Answer::Deny(message) => (false, message),
    };
    journal.record(Body::ApprovalAnswered { approval: id, approved, message, by });
    Ok(approval)
}

async fn why_not_waiting(journal: &Journal, id: ApprovalId) -> Result<Error> {
    let events = journal.store().events(journal.id()).await?;
    let answered = events.into_iter().find_map(|event| match event.body {
        Body::ApprovalAnswered { approval, approved, by, .. } if approval == id => {
            let verdict = if approved { "approved" } else { "denied" };
            Some(Error::Failed(format!("{id} was already decided: {verdict} by {by}")))
        }
        _ => None,
    });
    Ok(answered.unwrap_or_else(|| unknown(&id.to_string())))
}

fn unknown(id: &str) -> Error {
    Error::Usage(format!(
        "no approval waits under {id:?}; `outboard approvals` lists those that do"
    ))
}
