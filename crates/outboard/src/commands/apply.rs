//! `apply`.

use outboard_core::SessionId;
use outboard_runtime::service::Branched;
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::term::units::counted;
use crate::term::{Line, Style};
use crate::view::{changes, json};

#[derive(clap::Args)]
pub struct Args {
    /// The session, or the start of its id
    id: String,
    /// Take the last apply back
    #[arg(long, conflicts_with = "branch")]
    undo: bool,
    /// Leave the files alone, and put the agent's commits on a new branch [default: outboard/ID]
    #[arg(long, value_name = "NAME")]
    branch: Option<Option<String>>,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let (id, dir) = (app.resolve(&self.id).await?, app.given_dir.as_deref());
        if let Some(name) = self.branch {
            let name = name.unwrap_or_else(|| format!("outboard/{}", id.short()));
            return report_branch(app, id, app.service.branch(id, dir, &name).await?);
        }
        let (kind, verb, applied) = match self.undo {
            true => ("undone", "Restored", app.service.undo(id, dir).await?),
            false => ("applied", "Applied", app.service.apply(id, dir).await?),
        };
        let files = counted(applied.written.len(), "file");
        let title = match (applied.written.len(), applied.already) {
            (0, 0) if !self.undo => "Nothing to apply: the session changed no files.".to_owned(),
            (0, _) => "Nothing to do: the directory is that way already.".to_owned(),
            (_, 0) => format!("{verb} {files}:"),
            (_, already) => format!("{verb} {files} ({already} more needed no change):"),
        };
        let lines =
            [vec![Line::plain(title)], changes::written(&applied), changes::cautions(&applied)];
        app.print(&json::object(kind, id, json::applied(&applied)), lines.concat())
    }
}

fn report_branch(app: &App, id: SessionId, branched: Branched) -> Result {
    let Branched { name, commit, commits, uncommitted } = branched;
    let made = Line::plain("Branch ").and(Style::Bold, &name);
    let mut lines =
        vec![made.and(
            Style::Plain,
            format!(" has {}, up to {commit:.12}.", counted(commits, "commit")),
        )];
    if uncommitted {
        let rest = format!(
            "Some changes are in no commit, and so not on it. `outboard diff {}` has them all.",
            id.short()
        );
        lines.push(Line::of(Style::Yellow, rest));
    }
    let fields =
        json!({ "branch": name, "commit": commit, "commits": commits, "uncommitted": uncommitted });
    app.print(&json::object("branch", id, fields), lines)
}
