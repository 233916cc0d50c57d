//! Sessions as the log has them: the list, input, approvals, sharing, fork and rewind.

use std::collections::HashMap;

use outboard_core::approval::Approval;
use outboard_core::function::CLIENT;
use outboard_core::{EventId, SessionId, input};
use outboard_protocol::Page;
use outboard_protocol::sessions::{Fork, Head, Input, Queued, Rewind, Rewound, Session, Waiting};
use outboard_runtime::hosted::{MAX_MATCHES, Point, Query, Record, StoreError};
use outboard_runtime::service::{Filter, SessionRow};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::search::Search;
use super::{calls, visible};
use crate::agents::{listing, session_record};
use crate::call::Call;
use crate::objects::Kind;
use crate::{Error, Result, laptop, paging, work};

pub const FILTERS: &[&str] = &["prefix", "with_agents"];
/// How many sessions a search reads at a time, and in one request.
const BATCH: usize = 200;
const MAX_SEARCHED: usize = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sharing {
    /// Whether everyone in the organisation can read it, and members can send to it.
    shared: bool,
}

pub(super) async fn present(call: &Call, record: &Record, mut row: SessionRow) -> Result<Session> {
    let native = |field: &str| record.kept["native"][field].as_str().map(str::to_owned);
    // The log has a directory of the server's.
    row.summary.root = native("root").unwrap_or_default();
    let has_stopped = row.summary.parent.is_some() && row.summary.outcome.is_some();
    let is_at_work = row.summary.outcome.is_none() && !row.summary.title.is_empty();
    let runs_in_a_terminal = call.app.is_laptop() && row.owner.is_some() && is_at_work;
    Ok(Session {
        id: record.id.clone(),
        log_id: row.id,
        created_at: row.created_at,
        updated_at: row.updated_at,
        owner: record.owner.clone(),
        is_shared: !record.is_private,
        is_running: runs_in_a_terminal
            || !has_stopped && work::is_running(&call.caller.member, record).await?,
        project: native("project"),
        summary: row.summary,
    })
}

pub(super) async fn present_new(call: &Call, record: &Record) -> Result<Session> {
    present(call, record, call.caller.member.store().session(work::log_id(record)?).await?).await
}

pub async fn list(call: &Call) -> Result<Value> {
    let (store, mut found, mut next_page) = (call.caller.member.store(), Vec::new(), None);
    if let Some(prefix) = call.query("prefix") {
        for id in beginning_with(call, prefix).await? {
            if let Some((record, row)) = visible(call, id).await? {
                found.push((present(call, &record, row).await?, record));
            }
        }
    } else {
        (found, next_page) = search(call).await?;
    }
    let (with_agents, mut data) = (call.parsed("with_agents")?.unwrap_or(false), Vec::new());
    for (session, record) in found {
        let below = Filter { parent: Some(session.log_id), ..Filter::default() };
        for row in if with_agents { store.sessions(&below).await? } else { Vec::new() } {
            data.push(present(call, &record, row).await?);
        }
        data.push(session);
    }
    Ok(json!(Page { data, next_page }))
}

/// One page, and the cursor of the next.
async fn search(call: &Call) -> Result<(Vec<(Session, Record)>, Option<String>)> {
    let (search, limit) = (Search::of(call)?, paging::limit(call, paging::USUAL_LIMIT)?);
    let owner = call.query("owner").map(str::to_owned);
    let all = Query { with_archived: true, owner, ..Kind::Session.below("") };
    let mut query = paging::query(call, call.visible(all))?;
    let (mut found, mut searched) = (Vec::new(), 0);
    while searched < MAX_SEARCHED {
        let batch = if search.is_empty() { limit + 1 - found.len() } else { BATCH };
        let records = call.records().list(Query { limit: Some(batch), ..query.clone() }).await?;
        let (ids, is_last) = (records.iter().map(work::log_id), records.len() < batch);
        let ids = ids.collect::<Result<_>>()?;
        let rows = call.caller.member.store().sessions_among(ids).await?.into_iter();
        let mut rows: HashMap<_, _> = rows.map(|row| (work::record_id(row.id), row)).collect();
        for record in records {
            if found.len() == limit {
                return Ok((found, query.after.map(paging::cursor)));
            }
            query.after = Some((record.created, record.id.clone()));
            if let Some(row) = rows.remove(&record.id).filter(|row| search.may_fit(&record, row)) {
                let session = present(call, &record, row).await?;
                found.extend(search.fits(&session).then_some((session, record)));
            }
        }
        if is_last {
            return Ok((found, None));
        }
        searched += batch;
    }
    Ok((found, query.after.map(paging::cursor)))
}

async fn beginning_with(call: &Call, prefix: &str) -> Result<Vec<SessionId>> {
    match call.caller.member.store().resolve(prefix.trim_start_matches("sesn_")).await {
        Err(StoreError::NotFound(_)) => Ok(Vec::new()),
        Err(StoreError::Ambiguous { matches }) if matches.len() < MAX_MATCHES => Ok(matches),
        Err(StoreError::Ambiguous { .. }) => {
            Err(Error::invalid("too many sessions may begin so; give more digits"))
        }
        only => Ok(vec![only?]),
    }
}

/// `known` is the `seq` of an event that the client has seen, and that the log must have.
pub async fn head(call: &Call) -> Result<Value> {
    let (record, known) = (call.record(), call.parsed::<u32>("known")?.unwrap_or(0));
    let (event, _) = call.caller.member.store().latest(work::log_id(record)?).await?;
    if event.seq < known.into() {
        return Err(Error::missing("event", &known.to_string()));
    }
    Ok(json!(Head { event, session: present_new(call, record).await? }))
}

pub async fn send(call: &Call) -> Result<Value> {
    let (member, record) = (&call.caller.member, call.record());
    let input = match call.json()? {
        Input::Message { text } if text.trim().is_empty() => {
            return Err(Error::invalid("a message must hold some text"));
        }
        Input::Message { text } => input::Input::Message { texts: vec![text] },
        Input::Resume {} => {
            let row = member.store().session(work::log_id(record)?).await?;
            if row.summary.title.is_empty() && !work::is_running(member, record).await? {
                return Err(Error::invalid(
                    "the session has had no message, so there is nothing to go on with",
                ));
            }
            input::Input::Resume
        }
        Input::Interrupt {} => input::Input::Interrupt,
        Input::Answer { approval, approved, message } => {
            input::Input::Confirmation { approval, approved, message }
        }
        Input::Call { tool, input } => calls::call(tool, input)?,
        Input::Functions { functions } => calls::functions(functions)?,
        Input::Return { approval, value } => {
            input::Input::Result { approval, texts: vec![value.to_string()], is_error: false }
        }
        Input::Raise { approval, message } => {
            input::Input::Result { approval, texts: vec![message], is_error: true }
        }
    };
    if call.app.is_laptop() && laptop::pass_on(call, &input).await? {
        return Ok(json!(Queued { id: String::new() }));
    }
    let inputs = vec![input];
    session_record::must_be_allowed_to_send(call, &inputs)?;
    let receipts = work::send(&call.app, &call.caller, record, inputs).await?;
    Ok(json!(Queued { id: receipts.into_iter().map(|receipt| receipt.id).collect() }))
}

/// A call that its client answers waits the same way, and is no approval.
pub async fn approvals(call: &Call) -> Result<Value> {
    let (member, limit, mut data) = (&call.caller.member, super::limit(call)?, Vec::new());
    let place = |approval: &Approval| (approval.asked_at, approval.id.0);
    let (after, mut waiting) = (paging::place(call)?, member.service().approvals().await?);
    waiting.retain(|it| it.rule != CLIENT && after.is_none_or(|after| place(it) > after));
    waiting.sort_by_key(place);
    for approval in waiting {
        if data.len() > limit {
            break;
        }
        let Some((record, row)) = visible(call, approval.id.0.session).await? else { continue };
        let queued = work::queued(member, &record.id).await?;
        if record.archived.is_none()
            && queued.iter().all(|(_, it)| it.input.answers() != Some(approval.id))
        {
            let title = match row.summary.parent {
                Some(parent) => member.store().latest(parent).await?.1.title,
                None => row.summary.title,
            };
            data.push(Waiting { session_id: record.id, title, owner: record.owner, approval });
        }
    }
    Ok(super::page(limit, data, |last| place(&last.approval)))
}

pub async fn share(call: &Call) -> Result<Value> {
    let Sharing { shared } = call.json()?;
    let session = Record { is_private: !shared, ..call.record().clone() };
    call.save(session.clone()).await?;
    call.rights_changed().await?;
    listing::present(call, &session).await
}

fn point(step: Option<u64>, event: Option<EventId>) -> Result<Option<Point>> {
    match (step, event) {
        (Some(_), Some(_)) => Err(Error::invalid("give step or event, and not both")),
        _ => Ok(step.map(Point::Step).or(event.map(Point::Event))),
    }
}

pub async fn fork(call: &Call) -> Result<Value> {
    let (Fork { step, event }, from) = (call.json()?, call.record());
    let id = call.caller.member.fork(work::log_id(from)?, point(step, event)?).await?;
    let record = session_record::adopt_fork(call, from, id).await?;
    Ok(json!(present_new(call, &record).await?))
}

pub async fn rewind(call: &Call) -> Result<Value> {
    let (Rewind { step, event, revert_memory }, record) = (call.json()?, call.record());
    let to = point(step, event)?.ok_or_else(|| Error::invalid("give step or event"))?;
    crate::objects::must_be_current(record)?;
    if revert_memory {
        call.caller.must_have_scope("memory", true)?;
    }
    laptop::must_be_free(call).await?;
    let _held = work::exclusive(&call.app, &call.caller, record).await?;
    let memory = call.caller.member.rewind(work::log_id(record)?, to, revert_memory).await?;
    Ok(json!(Rewound { memory }))
}
