//! A person in a session's sandbox, over a WebSocket. They go in by its owner's door, as
//! `outboard shell` and `outboard desktop` do, and so through the same gate and into the same log.

pub mod desktop;
mod socket;
pub mod terminal;
mod visitors;

use std::sync::Arc;
use std::time::Duration;

use outboard_config::backend::SHELL;
use outboard_core::{SessionId, tool};
use outboard_policy::rules::{Places, Rules, Subject, Verdict};
use outboard_runtime::attach::{Attachment, Left, Purpose};
use outboard_runtime::hosted::Record;
use serde_json::json;
use socket::Socket;
pub use socket::key;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
pub use visitors::Visitors;
use visitors::{Hold, Place, Standing};

use crate::agents::session_record;
use crate::call::{Call, Reply};
use crate::objects::{Kind, must_be_current};
use crate::routes::Need;
use crate::team::Caller;
use crate::{App, Error, Result, laptop, work};

/// How long a session's owner may be starting or ending, and so have no door.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
/// Nothing rings when a key expires.
const TRUST: Duration = Duration::from_secs(10);
/// How long a visit goes on while its rights cannot be checked, as when the database is away.
const DOUBT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
/// At least so long, the sandbox waits for whoever has left: taking over is leaving and coming back.
const GRACE: Duration = Duration::from_secs(3);

struct Visit {
    app: Arc<App>,
    caller: Caller,
    session: SessionId,
    purpose: Purpose,
    /// A viewer starts no sandbox, and keeps none.
    hold: Option<Hold>,
}

/// Without the handshake it only checks, since a page cannot read why one was refused.
async fn open(call: &Call, purpose: Purpose) -> Result<Reply> {
    let (app, caller, session) = (&call.app, &call.caller, work::log_id(call.record())?);
    check(app, caller, call.record(), &purpose).await?;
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
    let visit = Visit { app: Arc::clone(app), caller: caller.clone(), session, purpose, hold };
    tokio::spawn(async move {
        if let Some(socket) = socket.await {
            visit.run(socket, place).await;
        }
    });
    Ok(reply)
}

fn may_act(caller: &Caller) -> Result<()> {
    caller.may(Need::Member, None).and(caller.must_have_scope("sessions", true))
}

async fn check(app: &App, caller: &Caller, session: &Record, purpose: &Purpose) -> Result<()> {
    let (tool, input) = match purpose {
        Purpose::Desktop { .. } => (tool::COMPUTER, json!({ "action": "left_click" })),
        _ => (tool::BASH, json!({ "command": "bash" })),
    };
    let only_watches = matches!(purpose, Purpose::Desktop { view_only: true });
    if !only_watches {
        may_act(caller)?;
        session_record::must_be_allowed_to_direct(caller, session)?;
    }
    must_be_current(session)?;
    // The command that runs it has the config that counts, and refuses by itself.
    if app.is_laptop() && caller.member.other_owner(work::log_id(session)?).await?.is_some() {
        return Ok(());
    }
    let config = work::brief(app, caller, session).await?.config;
    if !config.sandbox.backend.supports(SHELL) {
        let name = config.sandbox.backend.name();
        return Err(Error::invalid(format!("a sandbox of type {name} has no shell or desktop")));
    }
    if tool == tool::COMPUTER && config.sandbox.desktop.is_none() {
        let fix = "set sandbox.desktop in outboard.yaml, or in a server's policy";
        return Err(
            Error::invalid(format!("this sandbox has no desktop; {fix}")).coded("no_desktop")
        );
    }
    // Rules cannot see what is typed, so a policy that denies the whole tool keeps people out too.
    let subject = Subject { tool, input: &input, cwd: "/workspace" };
    match Rules::new(&config.permissions, Places::default()).judge(&subject) {
        Verdict::Deny { rule, .. } if !only_watches && !app.is_laptop() => {
            Err(Error::forbidden(format!("the policy denies this, by the rule {rule}")))
        }
        _ => Ok(()),
    }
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
        let (Visit { app, caller, session, purpose, hold }, began) = (self, Instant::now());
        loop {
            let is_elsewhere =
                app.is_laptop() && caller.member.other_owner(*session).await?.is_some();
            if hold.is_some() && !is_elsewhere {
                work::ring(app, &caller.organization, *session);
                work::entrance(app, &caller.organization, *session).await?;
            }
            match caller.member.visit(*session, &caller.name, purpose.clone()).await {
                Some(entered) => return entered.map_err(|why| Error::conflict(why.to_string())),
                None if hold.is_some() && began.elapsed() < PATIENCE => sleep(POLL).await,
                None => return Err(Error::conflict("the session's sandbox cannot be reached")),
            }
        }
    }

    /// Returns once the caller would be refused, or that has been unknown for too long.
    async fn until_barred(&self) -> Error {
        let (app, id) = (&self.app, work::record_id(self.session));
        let mut rights = app.rights.subscribe(&self.caller.organization);
        let mut doubted: Option<Instant> = None;
        loop {
            let checked = async {
                let caller = self.caller.again(app).await?;
                let session = caller.member.records().get(Kind::Session.name(), &id).await?;
                let session = session.filter(|it| caller.sees(it));
                let session = session.ok_or_else(|| Error::missing("session", &id))?;
                check(app, &caller, &session, &self.purpose).await
            };
            match checked.await {
                Ok(()) => doubted = None,
                Err(error) if !error.may_pass() => return error,
                Err(error) if doubted.is_some_and(|since| since.elapsed() >= DOUBT) => {
                    return error;
                }
                Err(error) if doubted.is_none() => {
                    let cause = error.message;
                    (app.settings.log)(&format!("{id}: cannot check a visitor's rights: {cause}"));
                    doubted = Some(Instant::now());
                }
                Err(_) => {}
            }
            let pause = if doubted.is_some() { RETRY } else { TRUST };
            _ = tokio::time::timeout(pause, rights.changed()).await;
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
