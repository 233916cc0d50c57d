//! `audit redact`.

use std::io::{self, IsTerminal, Read};

use outboard_runtime::audit::{MAX_FILES_NAMED, MAX_SECRET_BYTES, Redaction, Secret};
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::commands::run::task::decode;
use crate::exit::Failure;
use crate::term::units::counted;
use crate::term::{self, Line};
use crate::view::json;

#[derive(clap::Args)]
pub struct Args {
    id: String,
    /// Why, for the tombstone
    #[arg(long, default_value = "a secret was pasted")]
    reason: String,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let session = app.service.resolve_recorded(&self.id).await?;
        let secret = read_secret(&session.short())?;
        let Redaction { events, files, elsewhere, memory } =
            app.service.redact(session, &secret, &self.reason).await?;

        let mut lines: Vec<_> = events
            .iter()
            .map(|(id, count)| {
                format!("Masked it in {} of {}.", counted(*count, "event"), id.short())
            })
            .collect();
        if lines.is_empty() {
            lines.push("No event of this session, its forks or its sub-agents holds it.".into());
        }
        // Only for names: the redaction is done, whatever is wrong with this directory's config.
        let mounts =
            app.service.mounts(&app.dir()?, &app.quiet_options()).await.unwrap_or_default();
        let path = |(store, path): &(String, String)| mounts.show(store, path);
        lines.extend(memory.masked.iter().map(|(key, count)| {
            format!("Masked it in {} of {}.", counted(*count, "version"), path(key))
        }));
        let in_memory = memory.masked.iter();
        let in_memory: Vec<_> =
            in_memory.map(|(key, count)| json!({ "path": path(key), "versions": count })).collect();
        let left: Vec<_> = memory.left.iter().map(path).collect();
        let masked = events.iter().map(|(id, count)| json!({ "session_id": id, "events": count }));
        let masked: Vec<_> = masked.collect();
        let fields = json!({
            "masked": masked,
            "memory": in_memory,
            "files": files,
            "other_sessions": elsewhere,
            "other_memory": left,
        });
        let status =
            app.print(&json::object("redaction", session, fields), lines.iter().map(Line::plain));

        if !files.is_empty() {
            term::warn(&format!(
                "checkpoints cannot be redacted, and these files in them still hold it: {}{}. They \
                 go when you `outboard rm` every session that has them, and then `outboard gc`",
                files.join(", "),
                if files.len() == MAX_FILES_NAMED { ", and perhaps more" } else { "" },
            ));
        }
        if !elsewhere.is_empty() {
            let ids: Vec<_> = elsewhere.iter().map(|id| id.short()).collect();
            term::warn(&format!("other sessions hold it too; redact each: {}", ids.join(", ")));
        }
        if !left.is_empty() {
            term::warn(&format!(
                "other memory files hold it, or once did; for each, redact a session that wrote or \
                 read it (`outboard memory log`, `outboard memory readers`): {}",
                left.join(", ")
            ));
        }
        if !events.is_empty() || !memory.masked.is_empty() {
            term::warn("the model's provider, exports and backups may have it still; revoke it");
        }
        status
    }
}

/// Never an argument, which other users and the shell's history would see.
fn read_secret(id: &str) -> Result<Secret> {
    if io::stdin().is_terminal() {
        return Err(Failure::usage(format!(
            "pipe the secret in, so that it is not shown: read -rs S && printf %s \"$S\" | \
             outboard audit redact {id}"
        )));
    }
    let mut bytes = Vec::new();
    // Enough for the longest secret as UTF-16, and for one that is too long to be refused.
    let read = io::stdin().take(4 * MAX_SECRET_BYTES as u64).read_to_end(&mut bytes);
    read.map_err(|cause| Failure::usage(format!("cannot read the secret from stdin: {cause}")))?;
    Secret::new(&decode(&bytes))
        .map_err(|error| Failure::usage(format!("{error}; give it on stdin")))
}
