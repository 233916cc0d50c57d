//! What a worker listens for while its session works, waits in line, or keeps a sandbox.

use std::convert::Infallible;
use std::sync::atomic::Ordering;

use outboard_runtime::hosted::Brief;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::keeping::attend;
use super::{Open, Worker, has_interrupt};
use crate::objects::Kind;
use crate::team::Caller;
use crate::work::line::Ticket;
use crate::work::{Held, queued};
use crate::{Error, Result};

impl Worker {
    /// Beside a turn: stops it on request, and when its rights or its owner's tokens run out.
    pub(super) async fn supervise(
        &self,
        mut owner: Caller,
        brief: &Brief,
        interrupt: &CancellationToken,
        pause: &CancellationToken,
    ) -> Infallible {
        let mut rights = self.rights.clone();
        loop {
            let has_quota = owner.quota.tokens.is_some();
            let stop = tokio::select! {
                () = self.held.desk.bell.notified() => {
                    let inputs = queued(&self.tenant, &self.id).await;
                    inputs.map(|inputs| has_interrupt(&inputs).then_some(interrupt))
                }
                _ = rights.changed() => match self.terms_again().await {
                    Ok((now, terms)) => {
                        let before = std::mem::replace(&mut owner, now).quota.tokens;
                        Ok((before != owner.quota.tokens || terms != *brief).then_some(pause))
                    }
                    Err(error) if error.may_pass() => Err(error),
                    Err(_) => Ok(Some(interrupt)),
                },
                () = self.spent.notified(), if has_quota => {
                    self.is_out_of_tokens(&owner).await.map(|is_out| is_out.then_some(pause))
                }
            };
            // What cannot be found out now, the next pass does.
            if let Some(stop) = stop.unwrap_or(Some(pause)) {
                stop.cancel();
            }
        }
    }

    pub(super) async fn terms_again(&self) -> Result<(Caller, Brief)> {
        let session = self.tenant.records().get(Kind::Session.name(), &self.id).await?;
        self.terms(&session.ok_or_else(|| Error::missing("session", &self.id))?).await
    }

    async fn is_out_of_tokens(&self, owner: &Caller) -> Result<bool> {
        let total = self.tenant.store().session(self.held.key.session).await?.summary.usage.total();
        self.held.app.workers.accounts.charge(owner, &self.id, total).await?;
        Ok(owner.tokens_left().await? == Some(0))
    }

    /// Keeps the sandbox, with its processes, for a prompt answer. Returns whether one came.
    pub(super) async fn linger(&self, open: &mut Option<Open>) -> bool {
        let open = open.as_mut().filter(|open| open.session.state().has_sandbox());
        let place = self.held.app.workers.lingering.try_acquire();
        if let (Some(Open { session, brief, rights, .. }), Ok(_place)) = (open, place) {
            session.keep_sandbox(false);
            if attend(session, self.end_of_lingering(brief, rights)).await.is_err() {
                return false;
            }
        }
        self.held.desk.is_rung.load(Ordering::SeqCst)
    }

    pub(super) async fn rung(&self) {
        while !self.held.desk.is_rung.load(Ordering::SeqCst) {
            self.held.desk.bell.notified().await;
        }
    }

    /// Until there is a place, or something else to look at. A sandbox is kept meanwhile only as
    /// one that lingers, so that those who wait cannot hold more than a server has room for.
    pub(super) async fn wait_in_line(
        &self,
        ticket: &Ticket,
        open: &mut Option<Open>,
    ) -> Result<()> {
        let (Held { app, desk, .. }, mut rights) = (&self.held, self.rights.clone());
        let waiting = async {
            tokio::select! {
                () = ticket.called() => {}
                () = desk.bell.notified() => {}
                _ = rights.changed() => {}
                () = app.stopping.cancelled() => {}
            }
        };
        // The sandbox API has a place of its own for it, and does not wait for the agent's turn.
        if let Some(let_go) = self.kept() {
            self.open_for_clients(open, &let_go).await;
            if let Some(Open { session, .. }) = open {
                session.keep_sandbox(true);
                let end = let_go.run_until_cancelled(waiting);
                return attend(session, end).await.map(drop);
            }
        }
        if let Some(kept) = open.as_mut().filter(|open| open.session.state().has_sandbox()) {
            kept.session.keep_sandbox(false);
            match app.workers.lingering.try_acquire() {
                Ok(_place) => return attend(&mut kept.session, waiting).await,
                Err(_) => self.close(open).await,
            }
        }
        waiting.await;
        Ok(())
    }

    /// Returns once `brief` may no longer hold. `seen` moves past each change that leaves it as it is.
    pub(super) async fn outdated(&self, brief: &Brief, seen: &mut watch::Receiver<()>) {
        let mut latest = seen.clone();
        while latest.changed().await.is_ok()
            && Box::pin(self.terms_again()).await.is_ok_and(|(_, terms)| terms == *brief)
        {
            *seen = latest.clone();
        }
    }

    async fn end_of_lingering(&self, brief: &Brief, rights: &mut watch::Receiver<()>) {
        let Held { app, desk, .. } = &self.held;
        tokio::select! {
            () = self.rung() => {}
            () = self.outdated(brief, rights) => {}
            () = desk.wanted.cancelled() => {}
            () = app.stopping.cancelled() => {}
            () = tokio::time::sleep(app.settings.linger) => {}
        }
    }
}
