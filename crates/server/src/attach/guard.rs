//! Who may be in a sandbox: asked before a visit, and again while it lasts.

use std::time::Duration;

use outboard_config::backend::SHELL;
use outboard_core::tool;
use outboard_policy::rules::{Places, Rules, Subject, Verdict};
use outboard_runtime::attach::Purpose;
use outboard_runtime::hosted::{Brief, Record};
use serde_json::json;
use tokio::time::Instant;

use super::{UNREACHABLE, Visit};
use crate::agents::session_record;
use crate::objects::{Kind, must_be_current};
use crate::routes::Need;
use crate::team::Caller;
use crate::{App, Error, Result, work};

/// Nothing rings when a key expires.
const TRUST: Duration = Duration::from_secs(10);
/// How long a visit goes on while its rights cannot be checked, as when the database is away.
const DOUBT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

pub fn may_act(caller: &Caller) -> Result<()> {
    caller.may(Need::Member, None).and(caller.must_have_scope("sessions", true))
}

fn only_watches(purpose: &Purpose) -> bool {
    matches!(purpose, Purpose::Desktop { view_only: true })
}

/// Returns the session's terms, unless a command runs it.
pub async fn check(
    app: &App,
    caller: &Caller,
    session: &Record,
    purpose: &Purpose,
) -> Result<Option<Brief>> {
    let (tool, input) = match purpose {
        Purpose::Desktop { .. } => (tool::COMPUTER, json!({ "action": "left_click" })),
        _ => (tool::BASH, json!({ "command": "bash" })),
    };
    if !only_watches(purpose) {
        may_act(caller)?;
        session_record::must_be_allowed_to_direct(caller, session)?;
    }
    must_be_current(session)?;
    // The command that runs it has the config that counts, and refuses by itself.
    if app.is_laptop() && caller.member.other_owner(work::log_id(session)?).await?.is_some() {
        return Ok(None);
    }
    let brief = work::brief(app, caller, session).await?;
    let config = &brief.config;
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
        Verdict::Deny { rule, .. } if !only_watches(purpose) && !app.is_laptop() => {
            Err(Error::forbidden(format!("the policy denies this, by the rule {rule}")))
        }
        _ => Ok(Some(brief)),
    }
}

impl Visit {
    /// A step ends under the terms that it began with, which may have been for its owner alone.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        if !self.is_guest {
            return None;
        }
        let entrance = work::entrance_if_open(&self.app, &self.caller.organization, self.session);
        let Some(entrance) = entrance else { return Some(UNREACHABLE) };
        let would_borrow = entrance.has_owners_secrets && !only_watches(&self.purpose);
        (entrance.has_owners_memory() || would_borrow).then_some(
            "the present step still has its owner's memory or vaults; try again once it has ended",
        )
    }

    async fn check_again(&self) -> Result<Option<Brief>> {
        let (caller, id) = (self.caller.again(&self.app).await?, work::record_id(self.session));
        let session = caller.member.records().get(Kind::Session.name(), &id).await?;
        let session = session.filter(|it| caller.sees(it));
        let session = session.ok_or_else(|| Error::missing("session", &id))?;
        check(&self.app, &caller, &session, &self.purpose).await
    }

    /// Returns once the caller would be refused, or that has been unknown for too long.
    pub(super) async fn until_barred(&self) -> Error {
        let (app, id) = (&self.app, work::record_id(self.session));
        let mut rights = app.rights.subscribe(&self.caller.organization);
        let mut doubted: Option<Instant> = None;
        loop {
            match self.check_again().await {
                Ok(_) => doubted = None,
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

    /// A worker closes its session when the terms change, and its door does not know why.
    pub(super) async fn why_sent_out(&self) -> Option<Error> {
        match self.check_again().await {
            Ok(terms) => (terms.as_ref()? != self.terms.as_ref()?).then(|| {
                Error::conflict("the session's sharing or settings have changed; open it again")
            }),
            Err(error) => (!error.may_pass()).then_some(error),
        }
    }
}
