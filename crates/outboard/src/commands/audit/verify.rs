//! `audit verify`.

use outboard_core::Hash;
use outboard_runtime::audit::{Fault, Head, Tombstone};
use serde_json::json;

use super::time;
use crate::Result;
use crate::app::App;
use crate::exit::Status;
use crate::term::units::counted;
use crate::term::{self, Line, Style};

#[derive(clap::Args)]
pub struct Args {
    /// Without it, the whole log
    id: Option<String>,
    /// A head that this command printed before, which the chain must still pass through
    #[arg(long, value_name = "HASH", value_parser = hash)]
    head: Option<Hash>,
}

fn hash(text: &str) -> std::result::Result<Hash, &'static str> {
    serde_json::from_value(text.trim().into()).map_err(|_| "a head is 64 hexadecimal digits")
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let session = match self.id {
            // A session that was deleted outright has no prefix left to resolve.
            Some(id) => Some(match id.parse() {
                Ok(whole) => whole,
                Err(_) => app.service.resolve_recorded(&id).await?,
            }),
            None => None,
        };
        let found = app.service.verify(session, self.head).await?;
        for Head { session, events, hash } in &found.heads {
            let fields =
                json!({ "type": "head", "session_id": session, "events": events, "head": hash });
            let text = format!("{session}  {hash}  {}", counted(*events, "event"));
            app.print(&fields, [Line::plain(text)])?;
        }
        for Tombstone { session, cause, removed, .. } in &found.tombstones {
            let (action, time) =
                (if *removed { "removed" } else { "redacted" }, time::show(cause.at));
            let fields = json!({
                "type": "tombstone", "session_id": session, "action": action, "time": time,
                "who": cause.by, "reason": cause.reason,
            });
            let text = format!("{session}  {action} by {} at {time}: {}", cause.by, cause.reason);
            app.print(&fields, [Line::of(Style::Yellow, text)])?;
        }
        for Fault { session, seq, problem } in &found.faults {
            let place = match (session, seq) {
                (Some(session), Some(seq)) => format!("event {seq} of session {session}"),
                (Some(session), None) => format!("session {session}"),
                (None, _) => "the log".to_owned(),
            };
            let fields =
                json!({ "type": "fault", "session_id": session, "seq": seq, "problem": problem });
            app.print(&fields, [Line::of(Style::Red, format!("{place}: {problem}"))])?;
        }

        let own = found.heads.iter().find(|head| Some(head.session) == session);
        let (head, intact) = (found.log_head.or(own.map(|own| own.hash)), found.faults.is_empty());
        let result =
            json!({ "type": "result", "session_id": session, "intact": intact, "head": head });
        if !app.json {
            term::err([match intact {
                true => Line::of(Style::Green, "Intact. Keep this head elsewhere, for --head:"),
                false => {
                    Line::of(Style::Red, format!("Found {}.", counted(found.faults.len(), "fault")))
                }
            }]);
        }
        app.print(&result, head.filter(|_| intact).map(|head| Line::plain(head.to_string())))?;
        Ok(if intact { Status::DONE } else { Status::FAILED })
    }
}
