//! `fork` and `rewind`.

use outboard_core::SessionId;
use outboard_core::event::SessionKind;
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::term::{self, Line};
use crate::view::json;

#[derive(clap::Args)]
pub struct Fork {
    /// The session, or the start of its id
    id: String,
    /// The last step to keep; 0 is the start [default: the latest]
    #[arg(long, value_name = "STEP")]
    at: Option<u64>,
}

#[derive(clap::Args)]
pub struct Rewind {
    /// The session, or the start of its id
    id: String,
    /// The last step to keep; 0 is the start
    #[arg(long, value_name = "STEP")]
    to: u64,
    /// Also undo what the later steps wrote to shared memory
    #[arg(long)]
    revert_memory: bool,
}

async fn how_to_go_on(app: &App, id: SessionId) -> Result<String> {
    let has_model = app.service.session(id).await?.summary.kind != SessionKind::Tools;
    Ok(app.resume_command(id) + if has_model { " \"MESSAGE\"" } else { "" })
}

impl Fork {
    pub async fn run(self, app: &App) -> Result {
        let from = app.resolve(&self.id).await?;
        let id = app.service.fork(from, self.at).await?;
        let step = app.service.session(id).await?.summary.steps;
        if !app.json {
            let resume = how_to_go_on(app, id).await?;
            term::err([Line::plain(format!(
                "Forked {} at step {step}. `{resume}` goes on from there.",
                from.short()
            ))]);
        }
        let forked = json::object("forked", id, json!({ "from": from, "step": step }));
        app.print(&forked, [Line::plain(id.to_string())])
    }
}

impl Rewind {
    pub async fn run(self, app: &App) -> Result {
        let (id, step) = (app.resolve(&self.id).await?, self.to);
        let left = app.service.rewind(id, step, self.revert_memory).await?;
        let resume = how_to_go_on(app, id).await?;
        let said = format!("Rewound {} to step {step}. `{resume}` goes on from there.", id.short());
        let mut lines = vec![Line::plain(said)];
        if !left.is_empty() {
            lines.push(Line::plain(match self.revert_memory {
                true => "The later steps wrote to shared memory:",
                false => "These writes to shared memory stay; `outboard memory revert VERSION` undoes one:",
            }));
        }
        lines.extend(left.iter().map(|write| {
            let fate = match &write.refusal {
                Some(refusal) => {
                    format!("  not reverted: {}", refusal.lines().next().unwrap_or_default())
                }
                None if write.reverted => "  reverted".to_owned(),
                None => String::new(),
            };
            Line::plain(format!("  version {}  {}{fate}", write.version, write.path))
        }));
        app.print(&json::object("rewound", id, json!({ "step": step, "memory": left })), lines)
    }
}
