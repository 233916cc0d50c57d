//! Working in a session: one turn or a conversation, with approvals on the way.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use outboard_core::event::{Outcome, SessionKind};
use outboard_core::tool;
use outboard_runtime::attach::{Ear, Word};
use outboard_runtime::lock;
use outboard_runtime::service::{
    Answer, Approval, ApprovalId, Options, Person, Session, SessionRow, Update,
};
use tokio_util::sync::CancellationToken;

use super::ending::Ending;
use super::watcher::Watcher;
use super::{Wishes, script};
use crate::app::App;
use crate::exit::Failure;
use crate::signals::Signals;
use crate::term::editor::{self, Typed};
use crate::term::keyboard::Keyboard;
use crate::term::{self, Line, Style, screen};
use crate::view::{call, session};
use crate::{Result, files};

const NOT_WAITING: &str = "that call does not wait for an answer; it may have one already";
const CONVERSING: &str = "it is open in a terminal; type there, or leave it with Ctrl-D first";

pub struct Job<'a> {
    pub(super) app: &'a App,
    pub(super) wishes: Wishes,
    pub(super) signals: Signals,
    keyboard: Option<Arc<Keyboard>>,
    watcher: Arc<Mutex<Watcher>>,
    /// For what is said in `outboard ui`.
    ear: tokio::sync::Mutex<Option<Ear>>,
}

pub enum Plan {
    /// Say this, if anything, and work until the loop stops.
    Turn(Option<String>),
    Conversation,
    /// Run this code, in a session with no model.
    Script(String),
}

/// What sets the loop going.
enum Opening<'a> {
    Message(Option<&'a str>),
    Script(&'a str),
}

impl<'a> Job<'a> {
    pub fn new(app: &'a App, wishes: Wishes) -> Result<Job<'a>> {
        if wishes.check.as_ref().is_some_and(|check| check.trim().is_empty()) {
            return Err(Failure::usage(
                "--check is empty, so it would always pass; give it a command",
            ));
        }
        if let Some(dir) = &wishes.output_dir {
            // Better now than after the work is paid for.
            let usable = files::make_dir(dir).and_then(|()| files::Draft::new(&dir.join("files")));
            usable
                .map_err(|failure| Failure::usage(format!("--output-dir: {}", failure.message)))?;
        }
        let signals = Signals::listen()?;
        let watcher = Arc::new(Mutex::new(Watcher::new(app.json, &signals)));
        Ok(Job {
            app,
            wishes,
            keyboard: Keyboard::find(&signals),
            signals,
            watcher,
            ear: Default::default(),
        })
    }

    pub fn can_converse(&self) -> bool {
        self.keyboard.is_some() && !self.app.json
    }

    pub fn options(&self) -> Options {
        let watcher = Arc::clone(&self.watcher);
        Options {
            flags: self.app.flags.clone(),
            check: self.wishes.check.clone(),
            observer: Arc::new(move |update: Update<'_>| lock(&watcher).update(&update)),
            person: self.keyboard.clone().map(|keyboard| keyboard as Arc<dyn Person>),
        }
    }

    /// Getting hold of a session can take a while, and can be given up at any point.
    pub async fn unless_stopped<T>(
        &self,
        opening: impl Future<Output = outboard_runtime::Result<T>>,
    ) -> Result<T> {
        let opened = self.signals.token().run_until_cancelled(opening).await;
        screen::clear();
        match (opened, self.signals.stopped()) {
            (Some(opened), _) => Ok(opened?),
            (None, status) => Err(Failure {
                message: "interrupted before any work began".to_owned(),
                status: status.unwrap_or(crate::exit::Status::INTERRUPTED),
            }),
        }
    }

    /// Closes the session, whatever happens in it.
    pub async fn work(&self, mut session: Box<dyn Session>, plan: Plan) -> Ending {
        let began = (!matches!(plan, Plan::Conversation)).then(Instant::now);
        lock(&self.watcher).begin(session.id(), &session.summary());
        *self.ear.lock().await = session.ear();
        let worked = match (plan, &self.keyboard) {
            (Plan::Turn(message), _) => self
                .turn(&mut *session, Opening::Message(message.as_deref()), false)
                .await
                .map(Some),
            (Plan::Script(code), _) => {
                self.turn(&mut *session, Opening::Script(&code), false).await.map(Some)
            }
            (Plan::Conversation, Some(keyboard)) => self.converse(&mut *session, keyboard).await,
            (Plan::Conversation, None) => Ok(None),
        };
        self.ear.lock().await.take();
        let (answer, failure) = answer(&*session);
        let mut ending = Ending::new(session.id(), session.summary(), answer);
        ending.took = began.map(|began| began.elapsed());
        if let Some(Some(outcome)) = ending.note(worked) {
            ending.summary.outcome = Some(outcome);
        }
        ending.note(failure.map_or(Ok(()), Err));
        ending.note(session.linger(&self.signals.token()).await);
        if !self.app.json {
            screen::activity(Some("saving the workspace"));
        }
        ending.note(session.close().await);
        ending.note(lock(&self.watcher).pause(None, true));
        ending
    }

    /// The ending of a session that was done already.
    pub(super) fn recall(&self, row: SessionRow, answer: String) -> Ending {
        let mut watcher = lock(&self.watcher);
        watcher.begin(row.id, &row.summary);
        let printed = match row.summary.kind {
            SessionKind::Tools => watcher.pause_script(Some(&answer)),
            _ => watcher.pause(Some(&answer), false),
        };
        let mut ending = Ending::new(row.id, row.summary, answer);
        ending.note(printed);
        ending
    }

    async fn turn(
        &self,
        session: &mut dyn Session,
        mut opening: Opening<'_>,
        conversing: bool,
    ) -> Result<Outcome> {
        loop {
            let interrupt = self.signals.token();
            let working = async {
                match std::mem::replace(&mut opening, Opening::Message(None)) {
                    Opening::Message(message) => session.turn(message, &interrupt).await,
                    Opening::Script(code) => {
                        let input = serde_json::json!({ "code": code });
                        session.call(tool::CODE, input, &interrupt).await
                    }
                }
            };
            let outcome = self.listening(working, conversing).await?;
            let answer = (outcome == Outcome::Done).then(|| answer(session).0);
            match session.summary().kind {
                SessionKind::Tools => lock(&self.watcher).pause_script(answer.as_deref())?,
                _ => lock(&self.watcher).pause(answer.as_deref(), true)?,
            }
            let (Outcome::Waiting { approval }, Some(keyboard)) = (&outcome, &self.keyboard) else {
                return Ok(outcome);
            };
            let answering = async {
                tokio::select! {
                    typed = ask(keyboard, approval) => typed,
                    told = self.hear(Some(approval.id), conversing) => {
                        term::err([Line::of(Style::Dim, "    Answered in the console.")]);
                        Some(told)
                    }
                }
            };
            let answer = match self.attend(session, answering).await? {
                Some(Some(answer)) => answer,
                // The cancelled token then ends the turn, and the conversation goes on.
                None if conversing && self.signals.is_ctrl_c() => Answer::Deny(None),
                _ => return Ok(outcome),
            };
            session.answer(approval.id, answer).await?;
        }
    }

    /// Returns how the last turn ended.
    async fn converse(
        &self,
        session: &mut dyn Session,
        keyboard: &Keyboard,
    ) -> Result<Option<Outcome>> {
        let history = self.app.home.state_dir.join("history");
        let mut last = None;
        term::err([
            Line::of(Style::Dim, "Ctrl-C stops a turn, and Ctrl-D leaves."),
            Line::default(),
        ]);
        while self.signals.carry_on() {
            let message = match self
                .attend(session, self.prompting(editor::read(keyboard, history.clone())))
                .await?
                .transpose()?
            {
                Some(Typed::Message(message)) if !message.trim().is_empty() => message,
                Some(Typed::End) => break,
                _ => continue,
            };
            let outcome = match self.turn(session, Opening::Message(Some(&message)), true).await {
                // Such as a mistyped skill. Nothing was logged.
                Err(refusal) if refusal.status == crate::exit::Status::USAGE => {
                    refusal.print();
                    continue;
                }
                outcome => last.insert(outcome?),
            };
            if matches!(outcome, Outcome::Waiting { .. } | Outcome::BudgetSpent { .. }) {
                break;
            }
            term::err(session::stop(outcome).into_iter().chain([Line::default()]));
        }
        Ok(last)
    }

    /// Lasts until the console answers `asked`. An interrupt from there is as good as Ctrl-C.
    async fn hear(&self, asked: Option<ApprovalId>, conversing: bool) -> Answer {
        self.heed(|word| match word {
            Word::Answer { approval, approved, message } if Some(approval) == asked => {
                Ok(Some(if approved { Answer::Approve } else { Answer::Deny(message) }))
            }
            Word::Answer { .. } => Err(NOT_WAITING),
            Word::Interrupt => {
                self.signals.stop(crate::exit::Status::INTERRUPTED);
                Ok(None)
            }
            Word::Next if conversing => Err(CONVERSING),
            Word::Next => Ok(None),
        })
        .await
    }

    async fn listening<T>(&self, work: impl Future<Output = T>, conversing: bool) -> T {
        tokio::select! {
            done = work => done,
            _ = self.hear(None, conversing) => unreachable!("nothing was asked"),
        }
    }

    /// The line editor cannot be called off, so nothing from the console can end it.
    async fn prompting<T>(&self, typing: impl Future<Output = T>) -> T {
        let heed = |word| match word {
            Word::Answer { .. } => Err(NOT_WAITING),
            Word::Interrupt => Ok(None),
            Word::Next => Err(CONVERSING),
        };
        tokio::select! { typed = typing => typed, never = self.heed(heed) => never }
    }

    async fn heed<T>(
        &self,
        heed: impl Fn(Word) -> std::result::Result<Option<T>, &'static str>,
    ) -> T {
        match &mut *self.ear.lock().await {
            Some(ear) => ear.until(heed).await,
            None => std::future::pending().await,
        }
    }

    /// Waits for the person while the session looks after its sandbox. `None` after a signal.
    async fn attend<T>(
        &self,
        session: &mut dyn Session,
        person: impl Future<Output = T>,
    ) -> Result<Option<T>> {
        let (interrupt, over) = (self.signals.token(), CancellationToken::new());
        let person = async {
            let _over = over.clone().drop_guard();
            Ok(interrupt.run_until_cancelled(person).await)
        };
        let (answer, ()) = tokio::try_join!(person, session.wait(&over))?;
        Ok(answer)
    }
}

/// The model's last words, or with no model, what the last call gave and how it failed.
fn answer(session: &dyn Session) -> (String, Option<Failure>) {
    match session.summary().kind {
        SessionKind::Tools => session.last_result().as_ref().map(script::split).unwrap_or_default(),
        _ => (session.last_answer(), None),
    }
}

async fn ask(keyboard: &Keyboard, approval: &Approval) -> Option<Answer> {
    let question = [vec![Line::default()], call::approval(approval)].concat();
    let prompt = Line::plain("    Run it? [y]es, [n]o, or n and a message for the model: ");
    keyboard.ask(question, prompt, understand).await
}

/// Only a bare yes approves: "yes, but…" is asked again.
fn understand(typed: &str) -> Option<Answer> {
    let (word, rest) = typed.split_once([' ', ',', ':']).unwrap_or((typed, ""));
    match (word.to_lowercase().as_str(), rest.trim()) {
        ("y" | "yes", "") => Some(Answer::Approve),
        ("n" | "no", "") => Some(Answer::Deny(None)),
        ("n" | "no", message) => Some(Answer::Deny(Some(message.to_owned()))),
        _ => None,
    }
}
