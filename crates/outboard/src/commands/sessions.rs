//! `sessions`.

use outboard_core::event::SessionKind;
use outboard_runtime::service::{Filter, SessionRow};

use crate::Result;
use crate::app::App;
use crate::exit::Status;
use crate::term::{self, Line, Style, units};
use crate::view::{json, session};

#[derive(clap::Args)]
pub struct Args {
    /// Include those of `exec`, sub-agents and replays
    #[arg(short, long)]
    all: bool,
    /// List only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let kinds =
            if self.all { Vec::new() } else { vec![SessionKind::Agent, SessionKind::Tools] };
        let rows =
            app.service.sessions(&Filter { kinds, limit: self.limit, ..Filter::default() }).await?;
        if app.json {
            rows.iter().try_for_each(|row| term::json(&json::row(row)))?;
        } else if rows.is_empty() {
            term::err([Line::plain("No sessions yet. `outboard run \"TASK\"` begins one.")]);
        } else {
            let titles = ["ID", "KIND", "STATUS", "STEPS", "UPDATED", "PROJECT", "TASK"];
            let mut table = vec![term::titles(&titles)];
            table.extend(rows.iter().map(cells));
            if !self.all {
                table.iter_mut().for_each(|cells| drop(cells.remove(1)));
            }
            term::out(
                term::table(table).into_iter().map(|line| line.clip(term::stdout().is_terminal)),
            )?;
        }
        Ok(Status::DONE)
    }
}

fn cells(row: &SessionRow) -> Vec<Line> {
    let summary = &row.summary;
    let scripted = if session::is_scripted(&summary.model) { "[scripted] " } else { "" };
    vec![
        Line::of(Style::Cyan, row.id.short()),
        Line::plain(json::kind_name(summary.kind)),
        session::status(row),
        Line::plain(format!("{:>5}", summary.steps)),
        Line::plain(units::ago(row.updated_at)),
        Line::plain(summary.root.rsplit('/').next().unwrap_or_default()),
        Line::of(Style::Dim, scripted).and(Style::Plain, &summary.title),
    ]
}
