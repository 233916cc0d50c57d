//! Trying a policy on the organisation's newest sessions, without storing it.

use outboard_core::text::headline;
use outboard_protocol::console::{Change, Rehearsal, Rehearsed};
use outboard_runtime::hosted::Query;
use serde_json::{Value, json};

use super::{WHOLE_LOGS, visible};
use crate::call::Call;
use crate::objects::Kind;
use crate::team::organizations;
use crate::{Error, Result, work};

const USUAL_SESSIONS: usize = 50;
const MAX_SESSIONS: usize = 200;
/// Of all the sessions together.
const MAX_EVENTS: u64 = 200_000;
const MAX_CHANGES: usize = 1000;

pub async fn run(call: &Call) -> Result<Value> {
    let Rehearsal { yaml, sessions } = call.json()?;
    let count @ 1..=MAX_SESSIONS = sessions.unwrap_or(USUAL_SESSIONS) else {
        return Err(Error::invalid(format!("sessions must be from 1 to {MAX_SESSIONS}")));
    };
    // It shows their calls.
    call.caller.must_have_scope("sessions", false)?;
    let (app, caller) = (&call.app, &call.caller);
    let ceiling = organizations::ceiling_under(app, &caller.organization, &yaml).await?;
    let newest = Query { newest_first: true, limit: Some(count), ..Kind::Session.below("") };
    let mut rehearsed = Rehearsed { complete: true, ..Rehearsed::default() };
    let mut events_left = MAX_EVENTS;
    for record in call.records().list(newest).await? {
        let id = work::log_id(&record)?;
        let Some((_, row)) = visible(call, id).await? else { continue };
        let events = caller.member.store().latest(id).await?.0.seq + 1;
        if events > events_left || rehearsed.changes.len() > MAX_CHANGES {
            rehearsed.complete = false;
            continue;
        }
        events_left -= events;
        let tried = async {
            let brief = work::brief_under(app, caller, &record, ceiling.clone()).await?;
            let _place = WHOLE_LOGS.acquire().await.map_err(Error::internal)?;
            Ok::<_, Error>(caller.member.contrast(id, brief).await?)
        };
        let title = row.summary.title;
        match tried.await {
            Ok(found) => rehearsed.changes.extend(found.into_iter().map(|contrast| Change {
                session_id: record.id.clone(),
                title: title.clone(),
                contrast,
            })),
            Err(error) if error.is_usage() => rehearsed.warnings.push(format!(
                "The session {} ({}) could not go on: {}",
                id.short(),
                headline(&title, 60),
                error.message
            )),
            Err(error) => return Err(error),
        }
        rehearsed.sessions += 1;
    }
    rehearsed.complete &= rehearsed.changes.len() <= MAX_CHANGES;
    rehearsed.changes.truncate(MAX_CHANGES);
    Ok(json!(rehearsed))
}
