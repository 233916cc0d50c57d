//! `outboard ui`: a server for the sessions that commands on this machine have made. It stores
//! nothing of its own, and shares each session with the terminal that may be running it.

mod records;

use outboard_core::event::SessionKind;
use outboard_core::input::Input;
use outboard_runtime::attach::Word;
use outboard_runtime::hosted::{Brief, Record};
pub use records::Passing;

use crate::agents::session_record;
use crate::call::Call;
use crate::routes::Route;
use crate::team::Caller;
use crate::{App, Error, Result, work};

/// Below `/v1/outboard/`.
const SERVED: [&str; 8] =
    ["about", "approvals", "audit", "memory", "openapi.json", "sessions", "tasks", "usage"];

impl App {
    pub(crate) fn is_laptop(&self) -> bool {
        self.settings.private.as_ref().is_some_and(|private| private.is_laptop)
    }
}

/// The others would keep records, which end with the process.
pub fn must_serve(Route { method, path, area, .. }: &Route) -> Result<()> {
    let top = path.strip_prefix("/v1/outboard/").and_then(|rest| rest.split('/').next());
    let is_served = match (*method, *path) {
        ("DELETE", "/v1/sessions/{session_id}") | (_, "/v1/outboard/me") => true,
        ("POST", "/v1/outboard/sessions") => false,
        _ if path.ends_with("/sharing") => false,
        _ => *area == "monitoring" || top.is_some_and(|top| SERVED.contains(&top)),
    };
    match is_served {
        true => Ok(()),
        false => Err(Error::unserved("this under `outboard ui`; it needs `outboard serve`")),
    }
}

pub async fn brief(app: &App, owner: &Caller, session: &Record) -> Result<Brief> {
    let mut brief = app.host.brief_of_own(&owner.member, work::log_id(session)?).await?;
    // Only the record of one that is about to begin has these.
    let native = session_record::native(session).unwrap_or_default();
    brief.config.model = native.model.or(brief.config.model);
    Ok(Brief { check: native.check, ..brief })
}

fn in_use(owner: &str, why: &str) -> Error {
    Error::conflict(format!("the session is in use by {owner}: {why}"))
}

/// For what only a session's owner can do.
pub async fn must_be_free(call: &Call) -> Result<()> {
    if !call.app.is_laptop() {
        return Ok(());
    }
    let owner = call.caller.member.other_owner(work::log_id(call.record())?).await?;
    owner.map_or(Ok(()), |owner| Err(in_use(&owner, "end that command first")))
}

pub async fn must_be_resumable(call: &Call) -> Result<SessionKind> {
    match call.caller.member.store().latest(work::log_id(call.record())?).await?.1.kind {
        SessionKind::Exec | SessionKind::Replay => {
            Err(Error::invalid("the session has no agent; it can be shown, but not continued"))
        }
        kind => Ok(kind),
    }
}

/// Gives the input to the command that has the session. False if it belongs in the queue.
pub async fn pass_on(call: &Call, input: &Input) -> Result<bool> {
    let (member, id) = (&call.caller.member, work::log_id(call.record())?);
    if must_be_resumable(call).await? == SessionKind::Tools
        && matches!(input, Input::Message { .. })
    {
        return Err(Error::invalid("the session has no model to read a message"));
    }
    let Some(owner) = member.other_owner(id).await? else { return Ok(false) };
    let word = match input.clone() {
        Input::Confirmation { approval, approved, message } => {
            Word::Answer { approval, approved, message }
        }
        Input::Interrupt => Word::Interrupt,
        _ => Word::Next,
    };
    let is_for_the_owner = word != Word::Next;
    match member.tell(id, word).await {
        Some(Ok(())) => Ok(is_for_the_owner),
        Some(Err(refusal)) => Err(in_use(&owner, &refusal.to_string())),
        None if member.other_owner(id).await?.is_none() => Ok(false),
        None => Err(in_use(&owner, "it does not answer; try again, or end that command")),
    }
}
