//! A person in a session's sandbox, over a WebSocket. They go in by its owner's door, as
//! `outboard shell` and `outboard desktop` do, and so through the same gate and into the same log.

pub mod desktop;
mod guard;
mod socket;
pub mod terminal;
mod visitors;

use std::sync::Arc;
use std::time::Duration;

use guard::{check, may_act};
use outboard_core::SessionId;
use outboard_runtime::attach::{Attachment, Left, Purpose, SENT_OUT};
use outboard_runtime::hosted::Brief;
use serde_json::json;
use socket::Socket;
pub use socket::key;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
pub use visitors::Visitors;
use visitors::{Hold, Place, Standing};

use crate::call::{Call, Reply};
use crate::team::Caller;
use crate::{App, Error, Result, laptop, work};

/// How long a session's owner may be starting or ending, and so have no door.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
/// At least so long, the sandbox waits for whoever has left: taking over is leaving and coming back.
const GRACE: Duration = Duration::from_secs(3);
const UNREACHABLE: &str = "the session's sandbox cannot be reached";

struct Visit {
    app: Arc<App>,
    caller: Caller,
    session: SessionId,
    purpose: Purpose,
    /// A viewer starts no sandbox, and keeps none.
    hold: Option<Hold>,
    /// They are here only because the session is shared.
    is_guest: bool,
    /// As the visit began.
    terms: Option<Brief>,
}

/// Without the handshake it only checks, since a page cannot read why one was refused.
async fn open(call: &Call, purpose: Purpose) -> Result<Reply> {
    let (app, caller, session) = (&call.app, &call.caller, work::log_id(call.record())?);
    let terms = check(app, caller, call.record(), &purpose).await?;
    if app.is_laptop() {
        laptop::must_be_resumable(call).await?;
    }
    let is_running = || work::entrance_if_open(app, &caller.organization, session);
    let hold = match may_act(caller) {
        Ok(()) => Some(Hold::new(app, caller, session)?),
        Err(_) if is_running().is_some_and(|it| it.has_sandbox()) => None,
        Err(_) => {
            return Err(Error::conflict(
                "the session's sandbox is not running, and a viewer cannot start it",
            ));
        }
    };
    let standing = match hold {
        None => Standing::Viewer,
        Some(_) if call.record().owner == caller.name => Standing::Owner,
        Some(_) => Standing::Member,
    };
    let place = Place::new(app, &caller.name, session, standing)?;
    if !socket::is_asked_for(call) {
        return Ok(json!({}).into());
    }
    let (reply, socket) = socket::accept(call)?;
    let (app, caller, is_guest) = (Arc::clone(app), caller.clone(), !caller.owns(call.record()));
    let visit = Visit { app, caller, session, purpose, hold, is_guest, terms };
    tokio::spawn(async move {
        if let Some(socket) = socket.await {
            visit.run(socket, place).await;
        }
    });
    Ok(reply)
}

impl Visit {
    async fn run(self, mut socket: Socket, place: Place) {
        let leave = self.app.stopping.child_token();
        let mut lost_right = None;
        let guarding = async {
            lost_right = Some(self.until_barred().await);
            leave.cancel();
            std::future::pending().await
        };
        let left = tokio::select! {
            left = self.stay(&mut socket, &leave) => left,
            left = guarding => left,
        };
        drop(place);
        let was_sent_out = left.as_ref().is_ok_and(|left| left.cause.as_deref() == Some(SENT_OUT));
        if lost_right.is_none() && was_sent_out {
            lost_right = self.app.stopping.run_until_cancelled(self.why_sent_out()).await.flatten();
        }
        let (exit_code, failure) = match (lost_right.map_or(left, Err), &self.app.stopping) {
            (_, stopping) if stopping.is_cancelled() => (None, Some("the server stops".to_owned())),
            (Ok(Left { exit_code, cause, .. }), _) => (exit_code, cause),
            (Err(error), _) => (None, Some(self.explain(error))),
        };
        if matches!(self.purpose, Purpose::Shell { .. }) {
            let last = match &failure {
                Some(message) => json!({ "type": "error", "message": message }),
                None => json!({ "type": "exit", "code": exit_code }),
            };
            socket.say(last).await;
        }
        socket.close(failure.as_deref()).await;
        self.app.stopping.run_until_cancelled(sleep(self.app.settings.linger.max(GRACE))).await;
    }

    async fn stay(&self, socket: &mut Socket, leave: &CancellationToken) -> Result<Left> {
        let Some(attachment) = leave.run_until_cancelled(self.enter()).await.transpose()? else {
            return Ok(Left::default());
        };
        match &self.purpose {
            Purpose::Shell { terminal: Some((_, size)), .. } => {
                terminal::serve(socket, &*attachment, *size, leave).await
            }
            _ => desktop::serve(socket, &*attachment, leave).await,
        }
    }

    async fn enter(&self) -> Result<Box<dyn Attachment>> {
        let (Visit { app, caller, session, purpose, hold, .. }, began) = (self, Instant::now());
        let mut has_rung = false;
        loop {
            let is_elsewhere =
                app.is_laptop() && caller.member.other_owner(*session).await?.is_some();
            if hold.is_some() && !is_elsewhere {
                // Once, since each ring cuts short the worker's look at the session's terms.
                if !std::mem::replace(&mut has_rung, true) {
                    work::ring(app, &caller.organization, *session);
                }
                work::entrance(app, &caller.organization, *session).await?;
            }
            let obstacle = self.obstacle();
            if obstacle.is_none()
                && let Some(entered) =
                    caller.member.visit(*session, &caller.name, purpose.clone()).await
            {
                return entered.map_err(|why| Error::conflict(why.to_string()));
            }
            if hold.is_none() || began.elapsed() >= PATIENCE {
                return Err(Error::conflict(obstacle.unwrap_or(UNREACHABLE)));
            }
            sleep(POLL).await;
        }
    }

    /// The server's own failures name its files and addresses, so only the operator reads those.
    fn explain(&self, error: Error) -> String {
        if error.is_usage() || self.app.settings.private.is_some() {
            return error.message;
        }
        (self.app.settings.log)(&format!("{}: {}", work::record_id(self.session), error.message));
        "the server failed; its operator finds the cause in its log".to_owned()
    }
}
