//! `show`.

use std::collections::HashSet;

use outboard_core::SessionId;
use outboard_core::event::{Body, Outcome};
use outboard_runtime::service::Entry;

use crate::Result;
use crate::app::App;
use crate::exit::Status;
use crate::term::{self, Line, Style};
use crate::view::narrator::Narrator;
use crate::view::{call, json, session};

#[derive(clap::Args)]
pub struct Args {
    /// The session, or the start of its id
    id: String,
    /// Fold and cut nothing
    #[arg(long)]
    full: bool,
    /// Include the steps that a rewind abandoned
    #[arg(long)]
    all: bool,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let row = app.service.session(app.resolve(&self.id).await?).await?;
        let entries = self.entries(app, row.id).await?;
        if app.json {
            term::json(&json::row(&row))?;
            let mut lines =
                entries.iter().filter_map(|(entry, nested)| json::entry(entry, *nested));
            lines.try_for_each(|(kind, fields)| term::json(&json::object(kind, row.id, fields)))?;
            return Ok(Status::DONE);
        }

        term::out(session::heading(row.id, &row.summary))?;
        let mut narrator = Narrator::new(self.full, term::stdout().columns());
        entries.iter().try_for_each(|(entry, nested)| term::out(narrator.tell(entry, *nested)))?;
        if let Some(Outcome::Waiting { approval }) = &row.summary.outcome {
            term::out([Line::default()].into_iter().chain(call::approval(approval)))?;
        }
        term::out([
            Line::default(),
            session::status(&row).and(Style::Dim, session::spending(&row.summary)),
        ])?;
        Ok(Status::DONE)
    }

    /// The session's entries, with each sub-agent's, marked `true`, inside the call that ran it.
    async fn entries(&self, app: &App, id: SessionId) -> Result<Vec<(Entry, bool)>> {
        let (mut entries, mut children) = (Vec::new(), HashSet::new());
        for entry in app.service.transcript(id, self.all).await? {
            let child = match entry.event.body {
                Body::Started { child, .. } => child.filter(|child| children.insert(*child)),
                _ => None,
            };
            entries.push((entry, false));
            let Some(child) = child else { continue };
            match app.service.transcript(child, false).await {
                Ok(nested) => entries.extend(nested.into_iter().map(|entry| (entry, true))),
                // It never began, or it went with the session that this one was forked from.
                Err(error) if error.is_usage() => {}
                Err(error) => term::warn(&format!("a sub-agent's steps are left out: {error}")),
            }
        }
        Ok(entries)
    }
}
