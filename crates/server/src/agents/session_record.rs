//! A session's record, whichever API begins it: making one, and who may direct it.

use outboard_config::Config;
use outboard_core::SessionId;
use outboard_core::input::Input;
use outboard_runtime::hosted::{Change, Record, Seed};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{definitions, files, tools};
use crate::call::Call;
use crate::native::laptop;
use crate::objects::{Kind, items, joined, set_text};
use crate::team::{Caller, organizations};
use crate::{Error, Result, work};

/// What a session has in place of an agent and an environment, when the command line begins it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Native {
    pub title: Option<String>,
    pub model: Option<String>,
    /// The name of the project's memory.
    pub project: Option<String>,
    /// The client's directory. It is only shown.
    pub root: Option<String>,
    /// Texts in the form of `outboard.yaml`, each after its name. They can only narrow.
    pub settings: Vec<(String, String)>,
    /// A command that must pass before a task is done.
    pub check: Option<String>,
    /// Each must be one that the organisation's policy allows.
    pub hosts: Vec<String>,
}

pub fn native(session: &Record) -> Option<Native> {
    Native::deserialize(session.kept.get("native")?).ok()
}

pub fn blank(call: &Call, agent: Value, environment: &str) -> Record {
    let shown = json!({
        "agent": agent, "environment_id": environment, "title": null, "metadata": {}, "resources": [], "vault_ids": [], "budget": null,
    });
    let id = work::record_id(call.caller.member.new_id());
    Record { id, is_private: true, ..Kind::Session.record(&call.caller.name, shown) }
}

/// Begins a session that has no agent, with every tool and all of the organisation's network. The
/// `bytes` that were uploaded for it count as its owner's until it is deleted.
pub async fn begin(call: &Call, native: Native, seed: Seed, bytes: u64) -> Result<Record> {
    work::check_within(
        &organizations::ceiling(&call.app, &call.caller.organization).await?,
        &native.hosts,
    )?;
    let mut session = draft(call, native)?;
    session.kept["bytes"] = bytes.into();
    store(call, session, seed, Vec::new()).await
}

/// The record of such a session, not yet stored.
pub fn draft(call: &Call, native: Native) -> Result<Record> {
    let model = json!({ "id": native.model.as_deref().unwrap_or("default") });
    let agent = json!({ "id": "", "type": "agent", "name": "Outboard", "model": model, "tools": tools::all()? });
    let mut session = blank(call, joined(definitions::blank(), agent), "");
    set_text(&mut session.shown, "title", Some(native.title.clone()), 0..=500)?;
    session.kept["native"] = json!(native);
    Ok(session)
}

/// The log comes first, so a session that is listed can run.
pub async fn store(
    call: &Call,
    mut session: Record,
    seed: Seed,
    inputs: Vec<Input>,
) -> Result<Record> {
    let (app, owner, id) = (&call.app, &call.caller, work::log_id(&session)?);
    owner.must_have_tokens().await?;
    let brief = work::brief(app, owner, &session).await?;
    must_have_price(
        &session,
        &brief.config,
        laptop::connect(brief.config.model.as_deref())?.name(),
    )?;
    let turn = match seed.repositories.is_empty() {
        true => None,
        false => Some(app.workers.turn(owner).await?),
    };
    Box::pin(owner.member.begin(id, &brief, seed)).await?;
    drop(turn);
    let stored = commit(call, &session, inputs).await;
    // After any other failure, the commit may have happened.
    if stored.as_ref().is_err_and(Error::is_usage) {
        owner.member.remove(id).await?;
    }
    session.revision = 1;
    stored.map(|()| session)
}

async fn commit(call: &Call, session: &Record, inputs: Vec<Input>) -> Result<()> {
    let mut changes = vec![Change::Put(session.clone())];
    if uploaded_bytes(session) > 0 {
        changes.push(files::reserve(call, uploaded_bytes(session)).await?);
    }
    match inputs.is_empty() {
        true => Ok(call.records().change(changes).await?),
        false => work::send_with(&call.app, &call.caller, session, inputs, changes).await.map(drop),
    }
}

/// Gives a fork in the log its record. It is the caller's, so another's secrets stay behind.
pub async fn adopt_fork(call: &Call, from: &Record, id: SessionId) -> Result<Record> {
    let mut fork = Record {
        id: work::record_id(id),
        kept: from.kept.clone(),
        shown: from.shown.clone(),
        ..blank(call, Value::Null, "")
    };
    fork.kept["charged"] =
        call.caller.member.store().session(id).await?.summary.usage.total().into();
    (fork.kept["bytes"], fork.kept["advanced"]) = (0.into(), 0.into());
    if from.owner != fork.owner {
        (fork.shown["vault_ids"], fork.kept["tokens"]) = (json!([]), json!({}));
    }
    call.records().change(vec![Change::Put(fork.clone())]).await?;
    Ok(Record { revision: 1, ..fork })
}

/// Of the project's files that were uploaded for it.
pub fn uploaded_bytes(session: &Record) -> u64 {
    session.kept["bytes"].as_u64().unwrap_or_default()
}

pub fn must_have_price(session: &Record, config: &Config, model: &str) -> Result<()> {
    let what =
        if session.shown["budget"].is_null() { "the policy's limits.cost" } else { "a budget" };
    match config.limits.cost.is_some() && config.price(model).is_none() {
        true => Err(Error::invalid(format!(
            "{what} needs a price for {model}; an admin can add one under `prices` (`outboard org policy`)"
        ))),
        false => Ok(()),
    }
}

/// A colleague who may not direct a session can still stop it.
pub fn must_be_allowed_to_send(call: &Call, inputs: &[Input]) -> Result<()> {
    let only_stops = inputs.iter().all(|input| {
        matches!(
            input,
            Input::Interrupt | Input::Confirmation { approved: false, message: None, .. }
        )
    });
    if only_stops { Ok(()) } else { must_be_allowed_to_direct(&call.caller, call.record()) }
}

/// Sharing a session does not lend its owner's secrets.
pub fn must_be_allowed_to_direct(caller: &Caller, session: &Record) -> Result<()> {
    match has_owners_secrets(session) && !caller.owns(session) {
        true => Err(Error::forbidden(format!(
            "this session has {}'s vaults or tokens, so only they and admins can direct it; fork it to go on without those",
            session.owner
        ))),
        false => Ok(()),
    }
}

pub fn has_owners_secrets(session: &Record) -> bool {
    !items(&session.shown["vault_ids"]).is_empty()
        || session.kept["tokens"].as_object().is_some_and(|tokens| !tokens.is_empty())
}
