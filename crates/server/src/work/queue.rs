//! A session's input, from the moment that it is accepted until the log has it.
//!
//! A `Work` record marks each session that may have something to do. Every send changes it, so a
//! worker that has overlooked some input cannot delete it.

use std::sync::Arc;

use outboard_core::SessionId;
use outboard_core::approval::ApprovalId;
use outboard_core::event::Body;
use outboard_core::function::CLIENT;
use outboard_core::input::{Input, Receipt};
use outboard_runtime::hosted::{Change, Member, Record, StoreError};
use serde::Deserialize;
use serde_json::json;

use super::{SessionKey, log_id, wake};
use crate::objects::{Kind, must_be_current, now};
use crate::team::Caller;
use crate::{App, Error, Result};

const MAX_QUEUED: usize = 100;

/// Oldest first, each with its record.
pub async fn queued(member: &Member, session: &str) -> Result<Vec<(Record, Receipt)>> {
    let records = member.records().list(Kind::Input.below(session)).await?;
    let read = |mut record: Record| Ok((Receipt::deserialize(record.kept.take())?, record));
    records
        .into_iter()
        .map(|record| read(record).map(|(receipt, record)| (record, receipt)))
        .collect()
}

/// From the moment that work is accepted until the log says that it has stopped.
pub async fn is_running(member: &Member, session: &Record) -> Result<bool> {
    if member.records().get(Kind::Work.name(), &session.id).await?.is_none() {
        return Ok(false);
    }
    // In this order, since input leaves the queue only after the log has it.
    if queued(member, &session.id).await?.iter().any(|(_, it)| it.input.starts_work()) {
        return Ok(true);
    }
    match member.store().session(log_id(session)?).await {
        Err(StoreError::NotFound(_)) => Ok(false),
        row => Ok(row.map(|row| row.summary.outcome.is_none() && !row.summary.title.is_empty())?),
    }
}

pub async fn send(
    app: &Arc<App>,
    caller: &Caller,
    session: &Record,
    inputs: Vec<Input>,
) -> Result<Vec<Receipt>> {
    send_with(app, caller, session, inputs, Vec::new()).await
}

/// Commits `changes` at once with the input.
pub async fn send_with(
    app: &Arc<App>,
    caller: &Caller,
    session: &Record,
    inputs: Vec<Input>,
    mut changes: Vec<Change>,
) -> Result<Vec<Receipt>> {
    must_be_current(session)?;
    let (member, key) = (&caller.member, SessionKey::new(&caller.organization, log_id(session)?));
    let mark = member.records().get(Kind::Work.name(), &session.id).await?;
    let waiting = if mark.is_some() { queued(member, &session.id).await? } else { Vec::new() };
    // An interrupt is the way out of a full queue.
    let most = MAX_QUEUED + usize::from(inputs == [Input::Interrupt]);
    if waiting.len() + inputs.len() > most {
        return Err(Error::busy(format!(
            "a session's queue holds {MAX_QUEUED} events; wait for its turn to end"
        )));
    }
    let mut answered = Vec::from_iter(waiting.iter().filter_map(|(_, it)| it.input.answers()));
    for input in &inputs {
        let Some(approval) = input.answers() else { continue };
        let rule = asking_rule(member, key.session, approval)
            .await?
            .filter(|_| !answered.contains(&approval));
        check_answer(input, rule)?;
        answered.push(approval);
    }

    let mut ticket = None;
    if inputs.iter().any(Input::starts_work) {
        let gone = || {
            Error::conflict("the session's owner was offboarded; fork the session to go on with it")
        };
        let owner = match session.owner == caller.name {
            true => caller.clone(),
            false => {
                Caller::named(app, &caller.organization, &session.owner).await?.ok_or_else(gone)?
            }
        };
        owner.must_have_tokens().await?;
        if !app.workers.has_ticket(&key) {
            ticket = Some(app.workers.line.admit(&owner)?);
        }
    }

    let mut mark = mark.unwrap_or_else(|| Record {
        id: session.id.clone(),
        created: session.created,
        ..Kind::Work.record(&session.owner, json!({}))
    });
    let mut receipts = Vec::new();
    for input in inputs {
        // The order of the queue does not depend on a clock that may be set back.
        mark.updated = now().max(mark.updated + 1);
        let record = Kind::Input.record(&caller.name, json!({}));
        let receipt = Receipt { id: record.id.clone(), by: caller.name.clone(), input };
        changes.push(Change::Put(Record {
            parent: session.id.clone(),
            created: mark.updated,
            kept: json!(receipt),
            ..record
        }));
        receipts.push(receipt);
    }
    changes.push(Change::Put(mark));
    member.records().change(changes).await?;
    wake(app, key, ticket);
    Ok(receipts)
}

/// The rule that asked, if the call is the session's or a sub-agent's and still waits.
async fn asking_rule(
    member: &Member,
    session: SessionId,
    approval: ApprovalId,
) -> Result<Option<String>> {
    let asker = approval.0.session;
    match member.store().session(asker).await {
        Ok(row) if asker == session || row.summary.parent == Some(session) => {}
        Ok(_) | Err(StoreError::NotFound(_)) => return Ok(None),
        Err(error) => return Err(error.into()),
    }
    let mut since =
        member.store().events_since(asker, approval.0.seq).await?.into_iter().map(|it| it.body);
    let Some(Body::ApprovalAsked { rule, .. }) = since.next() else { return Ok(None) };
    Ok((!since.any(|body| matches!(body, Body::ApprovalAnswered { .. } | Body::Rewound { .. })))
        .then_some(rule))
}

fn check_answer(input: &Input, rule: Option<String>) -> Result<()> {
    match (input, rule.map(|rule| rule == CLIENT)) {
        (_, None) => {
            Err(Error::conflict("that call does not wait for an answer; it may have one already"))
        }
        (Input::Result { .. }, Some(false)) => {
            Err(Error::invalid("that call waits for a user.tool_confirmation"))
        }
        (Input::Confirmation { .. }, Some(true)) => Err(Error::invalid(
            "that call is of a custom tool, and waits for a user.custom_tool_result",
        )),
        _ => Ok(()),
    }
}
