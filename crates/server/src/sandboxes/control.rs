//! Connecting, pausing, killing, and setting a sandbox's times.

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::tenancy::{self, Secrets, Tenancy};
use super::turn::Turn;
use super::{create, missing, places, warden};
use crate::call::{Call, Reply};
use crate::objects::now;
use crate::team::Caller;
use crate::{Error, Result, work};

const DONE: Reply = Reply::Status(StatusCode::NO_CONTENT, Value::Null);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SandboxConnect")]
pub struct Connect {
    /// In seconds. It only lengthens the life of a sandbox that runs.
    timeout: Option<u32>,
    /// With false, a paused sandbox starts again from its files alone.
    memory: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SandboxTimeout")]
pub struct Timeout {
    /// In seconds from now.
    timeout: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "SandboxRetention")]
pub struct Retention {
    paused_retention_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SandboxPause")]
pub struct Pause {
    /// With false, its processes end and only its files are kept.
    memory: Option<bool>,
    /// A sandbox that does not answer is replaced, so this changes nothing.
    #[serde(rename = "requireHealthyGuest")]
    _strict: Option<bool>,
}

async fn turn_if_any(call: &Call) -> Result<Option<Turn>> {
    Turn::take(&call.app, &call.caller.organization, work::log_id(call.record())?).await
}

pub(super) async fn turn(call: &Call) -> Result<Turn> {
    turn_if_any(call).await?.ok_or_else(|| missing(call))
}

/// Makes a sandbox of any session.
pub async fn connect(call: &Call) -> Result<Reply> {
    let (Connect { timeout, memory }, app) = (call.json()?, &call.app);
    let (seconds, organization) = (tenancy::timeout(timeout)?, &call.caller.organization);
    create::must_reach(call, call.record())?;
    let mut turn = match turn_if_any(call).await? {
        Some(turn) => turn,
        None => {
            // Its time may have run out just now.
            let session = super::session(call).await?;
            let gone = || Error::conflict("the session's owner was offboarded; fork the session");
            let owner = Caller::named(app, organization, &session.owner).await?.ok_or_else(gone)?;
            let tenancy = Tenancy::new(&work::brief(app, &owner, &session).await?);
            let secrets = Secrets::new(&tenancy.network, Default::default());
            let place = places::find_for_new(app, organization, &owner.name).await?;
            Turn::begin(app, organization, &session, (tenancy, secrets), place)?
        }
    };
    // Nobody has watched the keys of one that was paused with nothing to wait for.
    warden::check_keys(app, &mut turn).await?;
    let was_running = turn.tenancy.is_running();
    if memory == Some(false) && turn.live.halted_since().is_some() {
        turn.let_go().await?;
    }
    turn.entrust(&call.caller);
    turn.resume(seconds).await?;
    Ok(Reply::Status(
        if was_running { StatusCode::OK } else { StatusCode::CREATED },
        turn.access(call),
    ))
}

pub async fn set_timeout(call: &Call) -> Result<Reply> {
    let seconds = tenancy::timeout(Some(call.json::<Timeout>()?.timeout))?;
    let mut turn = turn(call).await?;
    if !turn.tenancy.is_running() {
        return Err(Error::missing("running sandbox", call.parameter("sandbox_id")));
    }
    turn.tenancy.run_for(seconds);
    turn.save().await.map(|()| DONE)
}

pub async fn set_retention(call: &Call) -> Result<Reply> {
    let seconds = tenancy::retention(call.json::<Retention>()?.paused_retention_seconds)?;
    let mut turn = turn(call).await?;
    turn.tenancy.lifecycle.retention = seconds;
    turn.save().await.map(|()| DONE)
}

pub async fn pause(call: &Call) -> Result<Reply> {
    let with_memory = call.json::<Pause>()?.memory.unwrap_or(true);
    let mut turn = turn(call).await?;
    if !turn.tenancy.is_running() {
        return Err(Error::conflict("the sandbox is paused already"));
    }
    turn.pause(now(), with_memory).await.map(|()| DONE)
}

pub async fn kill(call: &Call) -> Result<Reply> {
    turn(call).await?.kill(&format!("{} killed it", call.caller.name)).await.map(|()| DONE)
}
