//! Where a running session's news goes: to a person, or as JSON to a script.

use outboard_core::SessionId;
use outboard_core::event::Summary;
use outboard_runtime::service::Update;
use serde_json::Value;

use crate::exit::Status;
use crate::signals::Signals;
use crate::term::{self, Line};
use crate::view::live::Live;
use crate::view::{json, session};

pub enum Watcher {
    Person(Live),
    Script(Lines),
}

pub struct Lines {
    session: Option<SessionId>,
    /// News from before the session existed. Its own line comes first.
    early: Vec<(&'static str, Value)>,
    signals: Signals,
}

impl Watcher {
    pub fn new(json: bool, signals: &Signals) -> Watcher {
        match json {
            true => Watcher::Script(Lines {
                session: None,
                early: Vec::new(),
                signals: signals.clone(),
            }),
            false => Watcher::Person(Live::default()),
        }
    }

    pub fn begin(&mut self, id: SessionId, summary: &Summary) {
        match self {
            Watcher::Person(live) => {
                live.watch(id);
                term::err(session::heading(id, summary));
            }
            Watcher::Script(lines) => {
                lines.session = Some(id);
                lines.print(&json::session(id, summary));
                std::mem::take(&mut lines.early).into_iter().for_each(|news| lines.add(news));
            }
        }
    }

    pub fn update(&mut self, update: &Update<'_>) {
        match self {
            Watcher::Person(live) => live.update(update),
            Watcher::Script(lines) => {
                json::update(update).into_iter().for_each(|news| lines.add(news))
            }
        }
    }

    /// The loop has stopped, with the model's answer if it is done.
    pub fn pause(&mut self, answer: Option<&str>, was_streamed: bool) -> crate::Result<()> {
        let Watcher::Person(live) = self else { return Ok(()) };
        live.pause(answer.is_some());
        let is_on_screen = was_streamed && Live::streams() && term::stdout().is_terminal;
        match answer.map(str::trim_end).filter(|answer| !is_on_screen && !answer.is_empty()) {
            Some(answer) => {
                term::err(term::stdout().is_terminal.then(Line::default));
                term::out(answer.lines().map(Line::plain))
            }
            None => Ok(()),
        }
    }

    /// What a script printed is data, and goes into a file or a pipe unchanged.
    pub fn pause_script(&mut self, output: Option<&str>) -> crate::Result<()> {
        let is_data = matches!(self, Watcher::Person(_)) && !term::stdout().is_terminal;
        match output.filter(|output| is_data && !output.is_empty()) {
            Some(output) => {
                self.pause(Some(""), false)?;
                term::verbatim(output)?;
                term::verbatim(if output.ends_with('\n') { "" } else { "\n" })
            }
            None => self.pause(output, false),
        }
    }
}

impl Lines {
    fn add(&mut self, (kind, fields): (&'static str, Value)) {
        match self.session {
            Some(session) => self.print(&json::object(kind, session, fields)),
            None => self.early.push((kind, fields)),
        }
    }

    /// With nobody left to read of it, the work stops as for a signal.
    fn print(&self, line: &Value) {
        let printed = term::json(line);
        match printed {
            _ if self.signals.stopped().is_some() => {}
            Ok(()) if term::stdout().is_closed() => self.signals.stop(Status::PIPE_CLOSED),
            Ok(()) => {}
            Err(failure) => self.signals.stop(failure.status),
        }
    }
}
