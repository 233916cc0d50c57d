//! Working in a hosted session, on input from its queue.

use std::path::Path;
use std::sync::Arc;

use outboard_core::approval::ApprovalId;
use outboard_core::conversation::CallResult;
use outboard_core::event::{Body, Outcome, SessionKind, Terms};
use outboard_core::function::{Contract, MAX_SHOWN_BYTES};
use outboard_core::input::{Input, Receipt};
use outboard_core::text::abridge;
use outboard_core::{SessionId, State};
use tokio_util::sync::CancellationToken;

use super::{Brief, Entrance, Member, client, files};
use crate::error::blocking;
use crate::guest::{GuestSandbox, Site, Workspace};
use crate::local::owned::LocalSession;
use crate::local::{approvals, environment, session, sources};
use crate::ports::Model;
use crate::service::{Answer, Observer, Options, Session};
use crate::{Error, Journal, Result, prompt, skills};

/// Owned until it is closed or dropped.
pub struct HostedSession {
    pub(super) session: LocalSession,
    entrance: Entrance,
    token_limit: Option<u64>,
    /// Whether the client's functions turn code mode on.
    may_script: bool,
    pub(super) needs_setup: bool,
}

pub(super) fn options(observer: Observer) -> Options {
    Options { flags: Default::default(), check: None, observer, person: None }
}

impl Member {
    /// Takes the session's lease, and runs nothing. Once `pause` fires, its work ends between two steps.
    /// With no model, it can serve its sandbox and its client's calls until it is [engaged](Self::engage).
    pub async fn open(
        &self,
        id: SessionId,
        brief: &Brief,
        with_model: bool,
        (observer, pause): (Observer, CancellationToken),
    ) -> Result<HostedSession> {
        let root = brief.root.clone().map_or_else(|| self.make_root(), Ok)?;
        let mut journal = self.local.take(id, Arc::clone(&observer)).await?;
        let state = journal.state();
        let name = model_name(brief, state).filter(|_| !is_bare(state));
        let model = match name.filter(|_| with_model) {
            Some(name) => session::connect(SessionKind::Agent, Some(name))?,
            None => None,
        };
        let lineage = [id].into_iter().chain(state.forked_from().iter().rev().copied()).collect();
        let sandbox = self.sandbox(lineage, Some(&journal), &root, brief, observer)?;
        let terms = terms(brief, state, model.as_ref().map(|it| it.name()).or(name), &sandbox)?;
        self.remember_config(id, brief)?;
        journal.record_resume();
        session::bring_up_to_date(&mut journal, terms, model.as_deref()).await;
        let mut session = self.assemble(journal, sandbox, brief, model, pause);
        session.session.driver.journal.flush().await?;
        Ok(session)
    }

    /// Gives an open session its model, and one that never had a model its prompt and functions.
    pub async fn engage(&self, hosted: &mut HostedSession, brief: &Brief) -> Result<()> {
        let LocalSession { driver, sandbox, .. } = &mut hosted.session;
        if driver.has_model() {
            return Ok(());
        }
        let (journal, config) = (&mut driver.journal, &brief.config);
        let model = session::connect(SessionKind::Agent, model_name(brief, journal.state()))?;
        let name = model.as_ref().map(|it| it.name());
        if is_bare(journal.state()) {
            let mut functions = self.pin(&sandbox.site().root, brief).await?;
            for contract in journal.state().functions().iter() {
                if functions.get(&contract.call).is_none() {
                    functions.add(Contract::clone(contract)).map_err(Error::Usage)?;
                }
            }
            let state = journal.state();
            let system = prompt::system(state.origin(), config) + &brief.system;
            let told = (system, state.context().instructions.clone());
            let terms = brief.terms(name, sandbox.site().mounts.clone(), &functions)?;
            journal.record(Body::Terms(Box::new(terms)));
            session::introduce(journal, config, model.as_deref(), functions, told).await?;
        } else {
            let terms = terms(brief, journal.state(), name, sandbox)?;
            session::bring_up_to_date(journal, terms, model.as_deref()).await;
        }
        driver.set_model(model);
        Ok(())
    }

    /// `lineage` is the session, and then those that it was forked from.
    pub(super) fn sandbox(
        &self,
        lineage: Vec<SessionId>,
        past: Option<&Journal>,
        root: &Path,
        brief: &Brief,
        observer: Observer,
    ) -> Result<GuestSandbox> {
        let site = Site {
            mounts: brief.mounts(root, self.memory().person()),
            has_account: brief.has_account,
            ..self.local.site(lineage[0], root, &brief.config, &options(observer))?
        };
        let was_released = past.is_some_and(|journal| journal.state().just_released());
        let copies = self.local.copies(&brief.config).after_release(was_released);
        let copies = copies.saved_since(past.and_then(Journal::kept_since));
        GuestSandbox::new(site, Workspace::copy(copies, lineage))
    }

    pub(super) fn assemble(
        &self,
        journal: Journal,
        sandbox: GuestSandbox,
        Brief { config, has_owners_secrets, .. }: &Brief,
        model: Option<Arc<dyn Model>>,
        pause: CancellationToken,
    ) -> HostedSession {
        let options = options(Arc::clone(journal.observer()));
        let servers = sources::servers(&self.local, &sandbox.site().root, config, &options);
        let mut session =
            session::assemble(&self.local, journal, (sandbox, servers), config, model, options);
        session.driver.pause_on(pause);
        let knocks = session.driver.seat().open_to_people();
        let entrance = Entrance::new(knocks, Arc::clone(&session.sandbox), *has_owners_secrets);
        let may_script = config.code_mode != Some(false);
        let needs_setup = config.setup.is_some();
        HostedSession {
            session,
            needs_setup,
            entrance,
            token_limit: config.limits.tokens,
            may_script,
        }
    }

    /// Finds what `sandbox.setup` has made, or else runs it. It can be cancelled.
    pub async fn set_up(&self, hosted: &mut HostedSession) -> Result<()> {
        let (id, sandbox) = (hosted.session.driver.journal.id(), &hosted.session.sandbox);
        let first = self.database.history(id).await?.first().and_then(|event| event.tree);
        environment::provide(&self.local, sandbox.site(), first, &self.database.stage()).await?;
        hosted.needs_setup = false;
        Ok(())
    }

    /// For a session that cannot be opened: logs the input, which has no effect, and why.
    pub async fn refuse(
        &self,
        id: SessionId,
        receipts: Vec<Receipt>,
        error: String,
        observer: Observer,
    ) -> Result<()> {
        let mut journal = self.local.take(id, observer).await?;
        let fresh = untaken(journal.state(), receipts);
        // A crash has come between this refusal and the emptying of the queue.
        if fresh.is_empty() && !journal.state().is_in_turn() {
            return Ok(());
        }
        journal.record_visit();
        refuse(&mut journal, fresh, error).await
    }
}

async fn refuse(journal: &mut Journal, fresh: Vec<Receipt>, error: String) -> Result<()> {
    fresh.into_iter().for_each(|receipt| journal.record(Body::Received(receipt)));
    journal.record(Body::Stopped(Outcome::Failed { error }));
    journal.flush().await
}

/// It has never had a model.
fn is_bare(state: &State) -> bool {
    state.context().model.is_empty()
}

fn model_name<'a>(brief: &'a Brief, state: &'a State) -> Option<&'a str> {
    let own = Some(state.context().model.as_str()).filter(|_| !is_bare(state));
    brief.config.model.as_deref().or(own)
}

fn terms(brief: &Brief, state: &State, model: Option<&str>, of: &GuestSandbox) -> Result<Terms> {
    let mut terms = brief.terms(model, of.site().mounts.clone(), state.functions())?;
    if brief.root.is_some() {
        terms.check.clone_from(&state.terms().check);
    }
    // `allow` sets it.
    terms.budget.tokens = state.terms().budget.tokens;
    Ok(terms)
}

impl HostedSession {
    /// Whether it has ever had a model.
    pub fn has_agent(&self) -> bool {
        !is_bare(self.state())
    }

    pub fn entrance(&self) -> Entrance {
        self.entrance.clone()
    }

    /// A sandbox that is kept is not released for being idle.
    pub fn keep_sandbox(&mut self, keep: bool) {
        self.session.driver.seat().keep_for_clients(keep);
    }

    /// As [`Member::refuse`], and the sandbox stays.
    pub async fn refuse(&mut self, receipts: Vec<Receipt>, error: String) -> Result<()> {
        let fresh = self.untaken(receipts);
        refuse(&mut self.session.driver.journal, fresh, error).await
    }

    pub fn state(&self) -> &State {
        self.session.driver.journal.state()
    }

    /// Until [`Member::set_up`], it can take input, but must neither work nor let clients in.
    pub fn needs_setup(&self) -> bool {
        self.needs_setup
    }

    /// Those of the queue's receipts that the log lacks.
    pub fn untaken(&self, receipts: Vec<Receipt>) -> Vec<Receipt> {
        untaken(self.state(), receipts)
    }

    /// Holds the session to this many more tokens, as well as to its config's limit.
    pub fn allow(&mut self, tokens: Option<u64>) {
        let spent = self.state().spent().usage.total();
        let most =
            tokens.map(|left| spent.saturating_add(left)).into_iter().chain(self.token_limit).min();
        if self.state().terms().budget.tokens != most {
            let mut terms = self.state().terms().clone();
            terms.budget.tokens = most;
            self.session.driver.journal.record(Body::Terms(Box::new(terms)));
        }
    }

    /// Commits the input with its effect, or neither. `data` is the content of an [`Input::File`].
    /// After an error, the session can only be closed.
    pub async fn receive(&mut self, receipt: Receipt, data: Option<Vec<u8>>) -> Result<()> {
        // What came before must not be given up with it.
        self.save().await?;
        let received = self.take_effect(receipt, data).await;
        received.inspect_err(|_| self.session.driver.journal.give_up())
    }

    /// Commits what [`Self::work`] has left for the next commit, such as the model's last answer.
    pub async fn save(&mut self) -> Result<()> {
        self.session.driver.journal.flush().await
    }

    async fn take_effect(&mut self, receipt: Receipt, data: Option<Vec<u8>>) -> Result<()> {
        let (Receipt { input, by, .. }, received) = (receipt.clone(), Body::Received(receipt));
        let driver = &mut self.session.driver;
        if matches!(input, Input::File { .. }) {
            driver.release().await?;
        }
        let journal = &mut driver.journal;
        journal.record(received);
        match input {
            Input::Message { texts } => {
                let text = texts.join("\n\n");
                let skill = match skills::typed_call(journal, &text).await {
                    Err(error) if error.is_usage() => None,
                    found => found?,
                };
                journal.record(Body::Message { text });
                skill
                    .into_iter()
                    .for_each(|call| journal.record(Body::Requested { call, setting: None }));
            }
            Input::Notice { texts } => journal.record(Body::Notice { text: texts.join("\n\n") }),
            Input::Resume => {}
            Input::Call { name, input } => client::request(journal, name, input),
            Input::Functions { contracts } => client::pin(journal, contracts, self.may_script),
            Input::Interrupt => return self.interrupt(by).await,
            Input::Confirmation { approval, approved, message } => {
                let answer = if approved { Answer::Approve } else { Answer::Deny(message) };
                settle(journal, approval, (answer, None), by).await?;
            }
            Input::Result { approval, texts, is_error } => {
                let text = texts.join("\n\n");
                let mut result =
                    CallResult { is_error, ..CallResult::ok(abridge(&text, MAX_SHOWN_BYTES)) };
                result.value = (text.len() > MAX_SHOWN_BYTES).then(|| Box::new(text.into()));
                settle(journal, approval, (Answer::Approve, Some(result)), by).await?;
            }
            Input::File { path, .. } => {
                let text = format!(
                    "The user has {} {path}.",
                    if data.is_some() { "added" } else { "removed" }
                );
                let (stage, before) = (journal.store().stage(), journal.state().tree());
                journal.attach(stage.clone());
                let place = move || {
                    before
                        .map(|tree| files::place(&stage, tree, &path, data.as_deref()))
                        .transpose()
                };
                let tree = blocking(place).await?;
                journal.record_with(Body::Notice { text }, tree);
            }
        }
        journal.flush().await
    }

    /// Ends the turn, also one that waits for an answer.
    async fn interrupt(&mut self, by: String) -> Result<()> {
        let journal = &mut self.session.driver.journal;
        let waiting = match journal.state().outcome() {
            Some(Outcome::Waiting { approval }) => Some(approval.id),
            _ => journal.state().waiting_approval().map(|approval| approval.id),
        };
        if let Some(id) = waiting {
            let answer = Answer::Deny(Some("They interrupted the turn.".to_owned()));
            settle(journal, id, (answer, None), by).await?;
        } else if !journal.state().is_in_turn() {
            return journal.flush().await;
        }
        let fired = CancellationToken::new();
        fired.cancel();
        let outcome = self.work(&fired).await?;
        // A client's own script would stay open, to be resumed.
        self.session.driver.drop_script();
        self.stop(outcome).await
    }

    /// Works until the loop stops, `interrupt` fires or the pause does. [`Self::stop`] ends the turn.
    pub async fn work(&mut self, interrupt: &CancellationToken) -> Result<Outcome> {
        self.session.driver.work(interrupt).await
    }

    pub async fn stop(&mut self, outcome: Outcome) -> Result<()> {
        // Even if it is the last one again: a client waits for the end of each turn.
        if self.session.driver.journal.state().outcome() == Some(&outcome) {
            self.session.driver.journal.record(Body::Stopped(outcome.clone()));
        }
        self.session.driver.stop(outcome).await.map(drop)
    }

    /// Looks after the sandbox between two turns.
    pub async fn wait(&mut self, until: &CancellationToken) -> Result<()> {
        self.session.wait(until).await
    }

    pub async fn close(self) -> Result<()> {
        Box::new(self.session).close().await
    }
}

/// A crash may have left input in the queue that the log has.
fn untaken(state: &State, mut receipts: Vec<Receipt>) -> Vec<Receipt> {
    let taken = receipts.iter().position(|it| Some(&*it.id) == state.last_receipt());
    receipts.split_off(taken.map_or(0, |last| last + 1))
}

/// Answers a waiting call, which may be a sub-agent's. One that waits no longer is left as it is.
async fn settle(
    journal: &mut Journal,
    id: ApprovalId,
    (answer, result): (Answer, Option<CallResult>),
    by: String,
) -> Result<(), Error> {
    let mut child = match id.0.session == journal.id() {
        true => None,
        false => Some(journal.open_beside(id.0.session).await?),
    };
    let asker = child.as_mut().unwrap_or(journal);
    if asker.state().waiting_approval().is_none_or(|waiting| waiting.id != id) {
        return Ok(());
    }
    let call = approvals::note(asker, id, answer, by).await?.call;
    if let Some(result) = result {
        let (result, call) = (client::checked(asker.state(), &call, result), call.id);
        asker.record(Body::Started { call: call.clone(), child: None, profile: None });
        asker.record(Body::Finished { call, result, spent: None });
    }
    match &mut child {
        Some(child) => child.flush().await,
        None => Ok(()),
    }
}
