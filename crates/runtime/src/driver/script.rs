//! A script's turns in the loop. Its calls are logged as open calls, and run like any others.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use outboard_core::Caller;
use outboard_core::conversation::CallResult;
use outboard_core::event::{Body, Denial, DenialCode, Outcome};
use tokio_util::sync::CancellationToken;

use super::{Driver, Flow, GO_ON};
use crate::Result;
use crate::scripts::{Advanced, Course, Scripts};
use crate::service::Update;

/// Results commit with the start of the next calls, unless the script computes for this long.
const COMMIT_AFTER: Duration = Duration::from_millis(20);

impl Driver {
    pub fn with_scripts(self, scripts: Scripts) -> Driver {
        Driver { scripts: Some(scripts), ..self }
    }

    /// Runs the script until it awaits new calls, or ends.
    pub(super) async fn advance_script(&mut self, interrupt: &CancellationToken) -> Result<Flow> {
        let course = Course::of(self.journal.state()).expect("the loop has seen a script");
        let Some(scripts) = self.scripts.clone() else {
            return Ok(self.end_script(CallResult::error("Not run: nothing runs scripts here.")));
        };
        let (session, script) = (self.journal.id(), course.progress.id.clone());
        let mut live = self.live_scripts.remove(&session);
        if live.is_none() && course.progress.snapshot.is_some() {
            live = course.restore(&scripts, session).await;
            if live.is_none() {
                (self.journal.observer())(Update::Warning(
                    "the script's snapshot is missing or changed, so the script is run again \
                     against its logged results; no call is repeated",
                ));
            }
        }
        let clock = Arc::clone(self.journal.clock());
        let time_left = self.journal.state().remaining_budget().time_ms.map(Duration::from_millis);
        let mut advancing = pin!(interrupt.run_until_cancelled(async {
            tokio::select! {
                biased;
                advanced = course.advance(&scripts.pool, live) => Some(advanced),
                Some(()) = OptionFuture::from(time_left.map(|it| clock.sleep(it))) => None,
            }
        }));
        let advanced = tokio::select! {
            biased;
            advanced = &mut advancing => advanced,
            () = clock.sleep(COMMIT_AFTER) => {
                self.journal.flush().await?;
                self.seat.attend(&mut self.journal, advancing).await?
            }
        };
        let Some(advanced) = advanced else { return Ok(GO_ON) };
        Ok(match advanced {
            // The event counts the time, so the loop stops. A resume runs the script again.
            None => self.note(Body::Notice {
                text: "The session's time (limits.time) ran out while a script was computing."
                    .to_owned(),
            }),
            Some(Advanced::Awaits(live, calls)) => {
                self.live_scripts.insert(session, live);
                self.note(Body::Awaited { script, calls })
            }
            Some(Advanced::Ended(result)) => self.end_script(result),
            Some(Advanced::Strayed(then, now)) => self.end_script(CallResult::error(format!(
                "The script cannot go on. Run again against its log, it made {now} where the log \
                 has {then}. The calls in the log have had their effects, and none was repeated."
            ))),
        })
    }

    /// The loop has stopped, so the worker is freed. A wait for a person is worth a snapshot.
    pub(super) async fn park_script(&mut self, outcome: &Outcome) {
        let session = self.journal.id();
        let snapshots = self.scripts.as_ref().and_then(|scripts| scripts.snapshots.clone());
        if let (Some(live), Some(snapshots), Outcome::Waiting { .. }) =
            (self.live_scripts.remove(&session), snapshots, outcome)
            && let Some(bytes) = live.run.snapshot().await
            && let Ok(snapshot) = snapshots.write(session, bytes).await
        {
            self.journal.record(Body::Parked { snapshot });
        }
    }

    /// Ends the script under way as interrupted, unless one of its calls was cut short: what became
    /// of that is the gate's to say.
    pub(crate) fn drop_script(&mut self) {
        let state = self.journal.state();
        let Some(script) = state.script() else { return };
        let waiting = state.open_calls().take_while(|open| open.caller == Caller::Script);
        let waiting: Option<Vec<String>> =
            waiting.map(|open| (open.attempts == 0).then(|| open.call.id.clone())).collect();
        let Some(waiting) = waiting else { return };
        let text = format!("The user interrupted the script.{}", script.effects());
        for call in waiting {
            let denial = Denial::new(DenialCode::Interrupted, "Not run: the user interrupted.");
            self.journal.record(Body::Finished { call, result: denial.into(), spent: None });
        }
        let _ = self.end_script(CallResult::interrupted(text));
    }

    fn end_script(&mut self, result: CallResult) -> Flow {
        let Some(script) = self.journal.state().script() else { return GO_ON };
        let (session, call) = (self.journal.id(), script.id.clone());
        let snapshots = self.scripts.as_ref().and_then(|scripts| scripts.snapshots.as_ref());
        if let Some(snapshots) = snapshots.filter(|_| script.snapshot.is_some()) {
            snapshots.forget(session);
        }
        self.live_scripts.remove(&session);
        self.note(Body::Finished { call, result, spent: None })
    }
}
