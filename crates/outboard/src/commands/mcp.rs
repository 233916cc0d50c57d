//! `mcp`: a session whose calls come from an MCP client.

use std::sync::{Arc, Mutex};

use outboard_core::conversation::{CallResult, Part};
use outboard_core::event::{Body, Outcome, SandboxChange};
use outboard_core::function::Effect;
use outboard_core::memory::Trace;
use outboard_core::{Loss, SessionId, tool};
use outboard_functions::mcp::{self, Request};
use outboard_runtime::lock;
use outboard_runtime::service::{Answer, Approval, Options, Session, Update};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::app::App;
use crate::exit::{Failure, Status};
use crate::signals::Signals;
use crate::term::{self, Line};

/// A client has its own task list.
const NOT_OFFERED: &str = "TodoWrite";

#[derive(clap::Args)]
pub struct Args {
    /// Go on in the workspace of an earlier `outboard mcp`
    #[arg(long, value_name = "ID")]
    resume: Option<String>,
}

/// What Outboard has to tell the client, which hears only with a result.
type News = Arc<Mutex<Vec<String>>>;

struct Host<'a> {
    app: &'a App,
    id: SessionId,
    /// Given up while an approval waits, so that `outboard approve` can take it.
    session: Option<Box<dyn Session>>,
    /// The name and input of a call that has no result yet.
    unfinished: Option<(String, Value)>,
    news: News,
    was_used: bool,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let (signals, news) = (Signals::listen()?, News::default());
        let options = options(app, &news);
        let session = match &self.resume {
            Some(prefix) => {
                let id = app.resolve(prefix).await?;
                if !app.service.session(id).await?.summary.model.is_empty() {
                    return Err(Failure::usage(format!(
                        "session {prefix} has an agent; use `resume`"
                    )));
                }
                app.service.open(id, options).await?
            }
            None => app.service.create_for_tools(&app.dir()?, "outboard mcp", options).await?,
        };
        let (id, context, was_used) = (session.id(), session.context(), self.resume.is_some());
        term::err([Line::plain(format!("Session {} serves MCP on stdio.", id.short()))]);
        let instructions = format!(
            "{}\n\nThe user reviews the changes with `outboard diff {short}`, and takes them with \
             `outboard apply {short}`.\n\n{}",
            context.system,
            context.instructions.as_deref().unwrap_or_default(),
            short = id.short()
        );
        let functions = session.functions();
        let effect = |name: &str| {
            let built_in = || tool::contracts().find(|it| it.call == name).map(|it| it.effect);
            functions.get(name).map(|it| it.effect).or_else(built_in)
        };
        let tools = context.tools.iter().filter(|spec| spec.name != NOT_OFFERED);
        let tools = tools.map(|spec| (spec.clone(), effect(&spec.name).unwrap_or(Effect::Effects)));

        let unfinished = match was_used && session.last_result().is_none() {
            true => last_call(app, id).await?,
            false => None,
        };
        let mut host = Host { app, id, session: Some(session), unfinished, news, was_used };
        let (requests, incoming) = mpsc::channel(1);
        let over = signals.token().child_token();
        let serving = async {
            let _over = over.clone().drop_guard();
            over.run_until_cancelled(mcp::serve(instructions, tools.collect(), requests)).await
        };
        let working = async {
            let _over = over.clone().drop_guard();
            host.work(incoming, &over).await
        };
        let (served, worked) = tokio::join!(serving, working);
        host.end().await.and(worked)?;
        served.transpose().map_err(|cause| Failure::failed(format!("MCP: {cause}")))?;
        Ok(signals.stopped().unwrap_or(Status::DONE))
    }
}

async fn last_call(app: &App, id: SessionId) -> Result<Option<(String, Value)>> {
    let mut entries = app.service.transcript(id, false).await?.into_iter().rev();
    Ok(entries.find_map(|entry| match entry.event.body {
        Body::Requested { call, .. } => Some((call.name, call.input)),
        _ => None,
    }))
}

fn options(app: &App, news: &News) -> Options {
    let news = Arc::clone(news);
    let observer = move |update: Update<'_>| {
        let text = match update {
            Update::Warning(text) => return term::warn(text),
            Update::Logged(entry) => match &entry.event.body {
                Body::Notice { text } => text.clone(),
                Body::Attached { attachment, .. } => attachment.sentence(true),
                Body::Detached { attachment, .. } => attachment.sentence(false),
                Body::Memory(Trace { told: Some(text), .. }) => text.clone(),
                Body::Sandbox(SandboxChange::Released) => Loss::Released.notice(),
                Body::Sandbox(SandboxChange::Saved { .. }) => Loss::Saved.notice(),
                Body::Sandbox(SandboxChange::Orphaned) => Loss::Orphaned.notice(),
                Body::Sandbox(SandboxChange::Died { cause }) => {
                    Loss::Died { cause: cause.clone() }.notice()
                }
                _ => return,
            },
            _ => return,
        };
        lock(&news).push(text);
    };
    Options { observer: Arc::new(observer), ..app.quiet_options() }
}

impl Host<'_> {
    /// One call at a time, in the order in which they came.
    async fn work(
        &mut self,
        mut incoming: mpsc::Receiver<Request>,
        over: &CancellationToken,
    ) -> Result<()> {
        loop {
            let came = CancellationToken::new();
            let next = async {
                let _came = came.clone().drop_guard();
                Ok(over.run_until_cancelled(incoming.recv()).await.flatten())
            };
            let resting = async {
                match &mut self.session {
                    Some(session) => session.wait(&came).await,
                    None => Ok(()),
                }
            };
            let (Some(request), ()) = tokio::try_join!(next, resting)? else { return Ok(()) };
            let Request { name, input, cancelled, reply } = request;
            if cancelled.is_cancelled() {
                continue;
            }
            let interrupt = over.child_token();
            let pass_on = async {
                cancelled.cancelled().await;
                interrupt.cancel();
                std::future::pending::<std::convert::Infallible>().await
            };
            let result = tokio::select! {
                result = self.call((name, input), &interrupt) => result,
                never = pass_on => match never {},
            };
            // The client would throw the news away with the result.
            if cancelled.is_cancelled() {
                continue;
            }
            let result = result.unwrap_or_else(|failure| CallResult::error(failure.message));
            let news = std::mem::take(&mut *lock(&self.news));
            _ = reply.send(with_news(result, news));
        }
    }

    async fn call(
        &mut self,
        call: (String, Value),
        interrupt: &CancellationToken,
    ) -> Result<CallResult> {
        self.was_used = true;
        let session = match &mut self.session {
            Some(session) => session,
            none => {
                none.insert(self.app.service.open(self.id, options(self.app, &self.news)).await?)
            }
        };
        // The gate leaves this to the caller, since `outboard script` needs no code mode.
        if call.0 == tool::CODE && !session.context().tools.iter().any(|it| it.name == tool::CODE) {
            return Ok(CallResult::error("Code mode is off (`code_mode` in outboard.yaml)."));
        }
        let is_repeat = self.unfinished.as_ref() == Some(&call);
        let mut outcome = Outcome::Done;
        if self.unfinished.is_some() {
            outcome = session.turn(None, interrupt).await?;
            while let (Outcome::Waiting { approval }, false) = (&outcome, is_repeat) {
                let reason = "The client went on to another call.".to_owned();
                session.answer(approval.id, Answer::Deny(Some(reason))).await?;
                outcome = session.turn(None, interrupt).await?;
            }
            let earlier = session.last_result().filter(|_| !is_repeat);
            let earlier = earlier.map(|it| format!("The earlier call has ended:\n{}", it.text()));
            lock(&self.news).extend(earlier);
        }
        if !is_repeat && outcome == Outcome::Done {
            // Should something still be open after all, the next call finishes that first.
            self.unfinished = Some(Default::default());
            outcome = session.call(&call.0, call.1.clone(), interrupt).await?;
            self.unfinished = Some(call);
        } else if !is_repeat {
            return Ok(self.unanswered(outcome));
        }
        if let Some(result) = session.last_result() {
            self.unfinished = None;
            return Ok(result);
        }
        if outcome == Outcome::Interrupted {
            // A cancelled script must not go on. The next call ends it.
            self.unfinished = None;
        }
        if let Some(session) = self.session.take_if(|_| matches!(outcome, Outcome::Waiting { .. }))
        {
            session.close().await?;
        }
        Ok(self.unanswered(outcome))
    }

    fn unanswered(&self, outcome: Outcome) -> CallResult {
        CallResult::error(match outcome {
            Outcome::Waiting { approval } => {
                let Approval { id, reason, .. } = *approval;
                term::warn(&format!(
                    "{reason} Run `outboard approve {id}` or `outboard deny {id}`."
                ));
                format!(
                    "Not run yet. {reason} Ask the user to run `outboard approve {id}`, and then \
                     make exactly this call again. Any other call withdraws it."
                )
            }
            Outcome::Failed { error } => format!("Outboard failed: {error}"),
            Outcome::BudgetSpent { budget } => format!("Not run: the session has spent {budget}."),
            Outcome::Interrupted | Outcome::Done => "The call was interrupted.".to_owned(),
        })
    }

    async fn end(self) -> Result<()> {
        if let Some(session) = self.session {
            session.close().await?;
        }
        // Clients start their servers with every window, whether they use them or not.
        if !self.was_used && self.app.discard(self.id).await? {
            return Ok(());
        }
        let id = self.id.short();
        let advice = format!(
            "`outboard diff {id}` shows its changes, and `outboard apply {id}` takes them."
        );
        term::err([Line::plain(advice)]);
        Ok(())
    }
}

/// In a part of its own, so that the call's output stays as it is.
fn with_news(mut result: CallResult, news: Vec<String>) -> CallResult {
    result.content.extend(news.into_iter().map(|text| Part::Text { text }));
    result
}
