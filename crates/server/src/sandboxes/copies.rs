//! Forks: new sandboxes with the files of another. They share its log, and copy nothing.

use axum::http::StatusCode;
use outboard_core::SessionId;
use outboard_runtime::hosted::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::places::{self, Place};
use super::tenancy::{self, Phase, Secrets, Tenancy};
use super::turn::Turn;
use super::{control, create};
use crate::agents::session_record;
use crate::call::{Call, Reply};
use crate::objects::{Kind, now};
use crate::{Error, Result, work};

const MAX_FORKS: u32 = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SandboxFork")]
pub struct Fork {
    /// In seconds.
    timeout: Option<u32>,
    count: Option<u32>,
}

pub async fn fork(call: &Call) -> Result<Reply> {
    let Fork { timeout, count } = call.json()?;
    let (seconds, count) = (tenancy::timeout(timeout)?, count.unwrap_or(1));
    if !(1..=MAX_FORKS).contains(&count) {
        return Err(Error::invalid(format!("count must be from 1 to {MAX_FORKS}")));
    }
    create::must_reach(call, call.record())?;
    let source = control::turn(call).await?;
    source.checkpoint().await?;
    let (mut tenancy, env) = (source.tenancy.clone(), source.secrets.env.clone());
    tenancy.phase = Phase::Paused { since: now(), with_memory: false };
    tenancy.holders = Default::default();
    // The source runs on, so all but the first are forks of the first, which nobody has yet.
    let (mut from, mut results) = (source.live.id, Vec::new());
    drop(source);
    for _ in 0..count {
        let forked = async {
            let (app, caller) = (&call.app, &call.caller);
            let place = places::find_for_new(app, &caller.organization, &caller.name).await?;
            let fork = of(call, from, call.record()).await?;
            let terms = (tenancy.clone(), Secrets::new(&tenancy.network, env.clone()));
            Ok::<_, Error>((start(call, &fork, terms, place, seconds).await?, work::log_id(&fork)?))
        };
        results.push(match Box::pin(forked).await {
            Ok((access, id)) => {
                from = if from == work::log_id(call.record())? { id } else { from };
                json!({ "sandbox": access })
            }
            Err(error) if error.is_usage() => {
                json!({ "error": { "code": error.status.as_u16(), "message": error.message } })
            }
            Err(error) => {
                (call.app.settings.log)(&format!("cannot fork {from}: {}", error.message));
                json!({ "error": { "code": 500, "message": "the server failed; its log has the cause" } })
            }
        });
    }
    Ok(Reply::Status(StatusCode::CREATED, results.into()))
}

/// A new session of the caller's, with this log's present and the settings of `like`.
pub(super) async fn of(call: &Call, log: SessionId, like: &Record) -> Result<Record> {
    let id = call.caller.member.service().fork(log, None).await?;
    session_record::adopt_fork(call, like, id).await
}

/// Starts the sandbox of a new session. If that fails, the session is removed again.
pub(super) async fn start(
    call: &Call,
    session: &Record,
    terms: (Tenancy, Secrets),
    place: Place,
    seconds: u32,
) -> Result<Value> {
    let mut turn = Turn::begin(&call.app, &call.caller.organization, session, terms, place)?;
    turn.entrust(&call.caller);
    let Err(error) = turn.resume(seconds).await else { return Ok(turn.access(call)) };
    drop(turn);
    let _held = work::exclusive(&call.app, &call.caller, session).await?;
    call.caller.member.remove(work::log_id(session)?).await?;
    call.records().change(vec![Kind::Session.deletion(session)]).await?;
    Err(error)
}
