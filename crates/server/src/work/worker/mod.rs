//! One session's task: it takes input from the queue to the log, and lets the runtime work.

pub(super) mod keeping;
mod vigil;

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use outboard_core::event::Outcome;
use outboard_core::input::{Input, Receipt};
use outboard_runtime::hosted::{Brief, HostedSession, Member, Record, StoreError};
use outboard_runtime::service::Observer;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::{Held, SessionKey, brief, news, queued, record_id};
use crate::cluster::Notice;
use crate::objects::Kind;
use crate::team::{Caller, HOST_USER, Role};
use crate::{Error, Result, lock};

/// Between tries while the database is away, or another process has the session.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// A turn that fails this often, each time after its session was opened, is given up.
/// Every try may have paid a model.
const MAX_BREAKDOWNS: usize = 5;

type Queued = Vec<(Record, Receipt)>;

struct Worker {
    held: Held,
    /// Of the session's record.
    id: String,
    tenant: Arc<Member>,
    rights: watch::Receiver<()>,
    spent: Arc<Notify>,
    breakdowns: AtomicUsize,
}

struct Open {
    session: HostedSession,
    brief: Brief,
    pause: CancellationToken,
    /// Has seen every change that `brief` reflects.
    rights: watch::Receiver<()>,
}

enum Left {
    More,
    Nothing,
    /// Another node is the session's home, and has been told.
    ToAnother,
}

pub fn spawn(held: Held) {
    let (log, id) = (held.app.settings.log, record_id(held.key.session));
    match Worker::new(held) {
        Ok(worker) => worker.start(None),
        Err(error) => log(&format!("{id}: {}", error.message)),
    }
}

impl Worker {
    fn new(held: Held) -> Result<Worker> {
        let (id, rights) =
            (record_id(held.key.session), held.app.rights.subscribe(&held.key.organization));
        let tenant = held.app.host.member(&held.key.organization, HOST_USER)?;
        Ok(Worker {
            held,
            id,
            tenant,
            rights,
            spent: Arc::default(),
            breakdowns: AtomicUsize::new(0),
        })
    }

    fn start(self, open: Option<Open>) {
        let app = Arc::clone(&self.held.app);
        tokio::spawn(app.cluster.under_lease(self.run(open)));
    }

    async fn run(mut self, mut open: Option<Open>) {
        let stopping = self.held.app.stopping.clone();
        let (mut retry, mut last_error) = (FIRST_RETRY, String::new());
        while !stopping.is_cancelled() {
            self.held.desk.is_rung.store(false, Ordering::SeqCst);
            self.rights.mark_unchanged();
            let passed = AssertUnwindSafe(Box::pin(self.pass(&mut open))).catch_unwind().await;
            let passed = passed.unwrap_or_else(|_| {
                // What it has recorded may not be whole, so it is dropped with no commit.
                open = None;
                self.held.desk.entrance.send_replace(None);
                *self.breakdowns.get_mut() += 1;
                Err(Error::internal("its worker panicked"))
            });
            match passed {
                Ok(Left::More) => {}
                Ok(Left::ToAnother) => break,
                Ok(Left::Nothing) => {
                    (retry, last_error) = (FIRST_RETRY, String::new());
                    self.give_way();
                    let stays = match self.kept() {
                        Some(let_go) => self.keep(&mut open, &let_go).await,
                        None => self.linger(&mut open).await,
                    };
                    if !stays {
                        break;
                    }
                }
                Err(Error { message, .. }) => {
                    if message != last_error {
                        self.warn(&format!("will be tried again: {message}"));
                    }
                    *self.breakdowns.get_mut() += usize::from(open.is_some());
                    self.close(&mut open).await;
                    self.give_way();
                    stopping.run_until_cancelled(tokio::time::sleep(retry)).await;
                    (retry, last_error) = ((retry * 2).min(LAST_RETRY), message);
                }
            }
        }
        self.close(&mut open).await;
    }

    /// At most one turn.
    async fn pass(&self, open: &mut Option<Open>) -> Result<Left> {
        if let Some(home) = self.held.home.take().await? {
            let SessionKey { organization, session } = self.held.key.clone();
            let notice = Notice::Input { node: home.id, organization, session };
            self.held.app.cluster.tell(notice).await;
            return Ok(Left::ToAnother);
        }
        let records = self.tenant.records();
        let Some(mark) = records.get(Kind::Work.name(), &self.id).await? else {
            return Ok(Left::Nothing);
        };
        let mut inputs = queued(&self.tenant, &self.id).await?;
        let record = records.get(Kind::Session.name(), &self.id).await?;
        let is_over = match open {
            Some(open) => !open.session.state().is_in_turn(),
            None => self.has_stopped().await?,
        };
        let Some(record) = record.filter(|_| !(inputs.is_empty() && is_over)) else {
            return self.finish(mark, &inputs).await;
        };
        if self.breakdowns.load(Ordering::Relaxed) >= MAX_BREAKDOWNS {
            let reason =
                "the turn could not be saved; the server's operator finds the cause in its log";
            self.close(open).await;
            return self.refuse(&record, mark, inputs, reason.to_owned()).await;
        }
        let (owner, brief) = match self.terms(&record).await {
            Err(error) if !error.may_pass() => {
                self.close(open).await;
                return self.refuse(&record, mark, inputs, error.message).await;
            }
            terms => terms?,
        };
        if open.as_ref().is_some_and(|it| it.brief != brief || it.pause.is_cancelled()) {
            self.close(open).await;
        }
        // An interrupt does not wait for a place.
        let ticket = Arc::clone(
            lock(&self.held.desk.ticket)
                .get_or_insert_with(|| self.held.app.workers.line.join(&owner)),
        );
        if !ticket.is_called() && !has_interrupt(&inputs) {
            return self.wait_in_line(&ticket, open).await.map(|()| Left::More);
        }
        let current = match open {
            Some(open) => open,
            None => {
                let opened = match self.open(&owner, brief, true).await {
                    Ok(opened) => open.insert(opened),
                    Err(error) if error.may_pass() => return Err(error.into()),
                    Err(error) => {
                        return self.refuse(&record, mark, inputs, error.to_string()).await;
                    }
                };
                // Until now, another server could take input from the queue. What has come since
                // may have been let in under later terms, so it waits for the next pass.
                let still = queued(&self.tenant, &self.id).await?;
                let still = HashSet::<_>::from_iter(still.iter().map(|(it, _)| &it.id));
                inputs.retain(|(it, _)| still.contains(&it.id));
                opened
            }
        };
        current.session.keep_sandbox(self.kept().is_some());
        let has_work = current.session.state().is_in_turn()
            || inputs.iter().any(|(_, it)| it.input.starts_work());
        if current.session.needs_setup() && has_work && !has_interrupt(&inputs) {
            if ticket.is_called()
                && let Err(error) = self.set_up(&owner, current).await
            {
                if error.may_pass() {
                    return Err(error.into());
                }
                self.close(open).await;
                return self.refuse(&record, mark, inputs, error.to_string()).await;
            }
            return Ok(Left::More);
        }
        let has_message = inputs.iter().any(|(_, it)| matches!(it.input, Input::Message { .. }));
        if has_message || current.session.has_agent() {
            match Box::pin(owner.member.engage(&mut current.session, &current.brief)).await {
                Ok(()) => {}
                Err(error @ outboard_runtime::Error::Store(_)) => return Err(error.into()),
                Err(error) => {
                    current.session.refuse(receipts(&inputs), error.to_string()).await?;
                    return self.finish(mark, &inputs).await;
                }
            }
        }
        self.charge(&owner, &current.session).await?;
        self.receive(&mut current.session, inputs).await?;
        if !current.session.state().is_in_turn() {
            return self.finish(mark, &[]).await;
        }
        if ticket.is_called() && !current.session.needs_setup() {
            self.turn(&owner, current).await?;
            // A session with more to do goes to the back of its owner's line.
            self.give_way();
        }
        Ok(Left::More)
    }

    async fn open(
        &self,
        owner: &Caller,
        brief: Brief,
        with_model: bool,
    ) -> outboard_runtime::Result<Open> {
        let pause = self.held.app.stopping.child_token();
        let watchers = (self.observer(&owner.name, brief.config.model.as_deref()), pause.clone());
        let session =
            Box::pin(owner.member.open(self.held.key.session, &brief, with_model, watchers))
                .await?;
        self.admit(&session);
        Ok(Open { session, brief, pause, rights: self.rights.clone() })
    }

    /// Whatever would stop a turn cuts it short, and the next pass finds the cause.
    async fn set_up(&self, owner: &Caller, open: &mut Open) -> outboard_runtime::Result<()> {
        let Open { session, brief, pause, .. } = open;
        let stop = pause.child_token();
        let setting_up = stop.run_until_cancelled(Box::pin(owner.member.set_up(session)));
        let ended = tokio::select! {
            ended = setting_up => ended.unwrap_or(Ok(())),
            never = self.supervise(owner.clone(), brief, &stop, pause) => match never {},
        };
        self.admit(session);
        ended
    }

    async fn has_stopped(&self) -> Result<bool> {
        match self.tenant.store().session(self.held.key.session).await {
            Err(StoreError::NotFound(_)) => Ok(true),
            row => Ok(row?.summary.outcome.is_some()),
        }
    }

    /// Whose session it is, and what it may do today.
    async fn terms(&self, session: &Record) -> Result<(Caller, Brief)> {
        let owner =
            Caller::named(&self.held.app, &self.held.key.organization, &session.owner).await?;
        let barred = || Error::forbidden(format!("{} may no longer run sessions", session.owner));
        let owner = owner.filter(|owner| owner.role >= Role::Member).ok_or_else(barred)?;
        let brief = brief(&self.held.app, &owner, session).await?;
        Ok((owner, brief))
    }

    fn observer(&self, owner: &str, model: Option<&str>) -> Observer {
        let Held { app, key, .. } = &self.held;
        let turns = crate::telemetry::Turns::new(
            &key.organization,
            owner,
            key.session,
            model.unwrap_or_default(),
        );
        turns.before(app, news::observer(app, key, &self.spent))
    }

    async fn receive(&self, session: &mut HostedSession, inputs: Queued) -> Result<()> {
        for receipt in session.untaken(receipts(&inputs)) {
            let data = match &receipt.input {
                Input::File { file: Some(file), .. } => {
                    self.tenant.records().content(Kind::File.name(), file).await?
                }
                _ => None,
            };
            Box::pin(session.receive(receipt, data)).await?;
        }
        self.dequeue(&inputs).await
    }

    async fn dequeue(&self, inputs: &[(Record, Receipt)]) -> Result<()> {
        let deletions =
            Vec::from_iter(inputs.iter().map(|(record, _)| Kind::Input.deletion(record)));
        if !deletions.is_empty() {
            self.tenant.records().change(deletions).await?;
        }
        Ok(())
    }

    async fn turn(&self, owner: &Caller, open: &mut Open) -> Result<()> {
        let (Open { session, brief, pause, .. }, interrupt) = (open, CancellationToken::new());
        session.allow(owner.tokens_left().await?);
        let outcome = tokio::select! {
            outcome = Box::pin(session.work(&interrupt)) => outcome?,
            never = self.supervise(owner.clone(), brief, &interrupt, pause) => match never {},
        };
        self.charge(owner, session).await?;
        match outcome {
            // The next pass finds the cause, and ends the turn or goes on with it.
            Outcome::Interrupted => Ok(session.save().await?),
            Outcome::Done
                if queued(&self.tenant, &self.id)
                    .await?
                    .iter()
                    .any(|(_, it)| matches!(it.input, Input::Message { .. })) =>
            {
                Ok(session.save().await?)
            }
            outcome => Ok(session.stop(outcome).await?),
        }
    }

    fn charge<'a>(
        &'a self,
        owner: &'a Caller,
        session: &HostedSession,
    ) -> impl Future<Output = Result<()>> + use<'a> {
        self.held.app.workers.accounts.charge(
            owner,
            &self.id,
            session.state().spent().usage.total(),
        )
    }

    /// Ends the turn of a session that cannot be opened, with the reason in its log.
    async fn refuse(
        &self,
        session: &Record,
        mark: Record,
        inputs: Queued,
        reason: String,
    ) -> Result<Left> {
        let receipts = receipts(&inputs);
        let member = self.held.app.host.member(&self.held.key.organization, &session.owner)?;
        match member
            .refuse(self.held.key.session, receipts, reason, self.observer(&session.owner, None))
            .await
        {
            Err(outboard_runtime::Error::Store(error)) if is_lasting(&error) => {
                self.warn(&format!("cannot go on: {error}"));
            }
            logged => logged?,
        }
        self.finish(mark, &inputs).await
    }

    async fn finish(&self, mark: Record, inputs: &[(Record, Receipt)]) -> Result<Left> {
        self.breakdowns.store(0, Ordering::Relaxed);
        self.dequeue(inputs).await?;
        match self.tenant.records().change(vec![Kind::Work.deletion(&mark)]).await {
            Err(StoreError::RecordMoved) => Ok(Left::More),
            deleted => Ok(deleted.map(|()| Left::Nothing)?),
        }
    }

    fn give_way(&self) {
        lock(&self.held.desk.ticket).take();
    }

    async fn close(&self, open: &mut Option<Open>) {
        if let Some(state) = open.as_ref().map(|open| open.session.state()) {
            let Held { app, key, desk, home } = &self.held;
            desk.entrance.send_replace(None);
            if state.has_sandbox() || state.just_released() {
                app.cluster.residents.keep(key.session, home);
            }
        }
        if let Some(open) = open.take()
            && let Err(error) = Box::pin(open.session.close()).await
        {
            self.warn(&format!("was not closed in good order: {error}"));
        }
    }

    fn warn(&self, what: &str) {
        (self.held.app.settings.log)(&format!("{} {what}", self.id));
    }
}

fn receipts(inputs: &Queued) -> Vec<Receipt> {
    inputs.iter().map(|(_, receipt)| receipt.clone()).collect()
}

fn has_interrupt(inputs: &Queued) -> bool {
    inputs.iter().any(|(_, receipt)| receipt.input == Input::Interrupt)
}

/// Another try would end the same way.
fn is_lasting(error: &StoreError) -> bool {
    matches!(
        error,
        StoreError::NotFound(_) | StoreError::DamagedEvent { .. } | StoreError::NewerEvent { .. }
    )
}
