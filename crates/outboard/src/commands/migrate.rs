//! `migrate`.

use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::exit::{Failure, Status};
use crate::term::Line;
use crate::term::units::counted;

#[derive(clap::Args)]
pub struct Args {
    /// Instead, move the blobs that the database holds into OUTBOARD_BLOBS_URL
    #[arg(long)]
    blobs: bool,
}

async fn offload(app: &App) -> Result {
    if app.server.is_some() {
        let why = "`migrate` does not work against a server; leave out --server and OUTBOARD_URL";
        return Err(Failure::usage(why));
    }
    let moved = outboard_runtime::offload(&app.home).await?;
    let mut lines = vec![format!("Moved and verified {}.", counted(moved.blobs, "blob"))];
    if moved.was_copy {
        lines.push("The database was a copy of another, and now has a folder of its own.".into());
    }
    if moved.lost_packs > 0 {
        lines.push(format!(
            "The other had deleted {} since the copy was made, so some checkpoints cannot be read.",
            counted(moved.lost_packs, "pack")
        ));
    }
    let mut object = json!(moved);
    object["type"] = "blobs_moved".into();
    let status = app.print(&object, lines.into_iter().map(Line::plain))?;
    Ok(if moved.lost_packs == 0 { status } else { Status::FAILED })
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        if self.blobs {
            return offload(app).await;
        }
        let migrated = app.service.migrate().await?;
        let mut lines = vec![format!(
            "Copied and verified {}, {} and {}.",
            counted(migrated.sessions, "session"),
            counted(migrated.blobs, "blob"),
            counted(migrated.memory_versions, "memory version"),
        )];
        if migrated.unchanged > 0 {
            lines.push(format!("Already there: {}.", counted(migrated.unchanged, "session")));
        }
        for skipped in &migrated.skipped {
            lines.push(format!("Left out {}: {}.", skipped.session.short(), skipped.reason));
        }
        if migrated.moved_server {
            lines.push(
                "That is the whole server, with every organisation. Serve it with \
                 OUTBOARD_DATABASE_URL set; what is written to SQLite from now on stays there."
                    .into(),
            );
        }
        if migrated.left_server {
            lines.push(
                "Left out the server's users, keys, secrets, agents and other organisations: a \
                 server moves only into a database that is unused."
                    .into(),
            );
        }
        for (store, path) in &migrated.conflicts {
            lines.push(format!(
                "The database has its own {path} in {store}; yours is in `outboard memory conflicts`."
            ));
        }
        if migrated.renumbered && migrated.memory_versions > 0 {
            lines.push(
                "Memory versions got new numbers, so replay your earlier sessions with \
                 OUTBOARD_DATABASE_URL unset."
                    .into(),
            );
        }
        let mut object = json!(migrated);
        object["type"] = "migrated".into();
        let status = app.print(&object, lines.into_iter().map(Line::plain))?;
        Ok(if migrated.skipped.is_empty() && !migrated.left_server {
            status
        } else {
            Status::FAILED
        })
    }
}
