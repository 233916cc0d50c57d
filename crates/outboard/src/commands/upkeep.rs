//! `rm` and `gc`.

use outboard_core::SessionId;
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::exit::{Failure, Manners, Status};
use crate::term::Line;
use crate::term::units::{self, counted};
use crate::view::json;

#[derive(clap::Args)]
pub struct Remove {
    /// Sessions, or the starts of their ids
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
}

#[derive(clap::Args)]
pub struct Collect {}

impl Remove {
    /// One that cannot be removed does not keep the others.
    pub async fn run(self, app: &App) -> Result {
        let mut status = Status::DONE;
        for prefix in &self.ids {
            match remove(app, prefix).await {
                Ok(id) => {
                    let said = Line::plain(format!("Removed {}.", id.short()));
                    app.print(&json::object("removed", id, json!({})), [said])?;
                }
                Err(failure) => status = failure.report(Manners { json: app.json, is_exec: false }),
            }
        }
        Ok(status)
    }
}

async fn remove(app: &App, prefix: &str) -> Result<SessionId> {
    let id = app.resolve(prefix).await?;
    let failure = app.service.remove(id).await.map_err(Failure::from);
    failure
        .map(|()| id)
        .map_err(|it| Failure { message: format!("{}: {}", id.short(), it.message), ..it })
}

impl Collect {
    pub async fn run(self, app: &App) -> Result {
        let reclaimed = app.service.gc().await?;
        let mut expired: Vec<SessionId> = reclaimed.expired.into_iter().collect();
        expired.sort();
        let removed =
            format!("Removed {} past the retention period.", counted(expired.len(), "session"));
        let lines = (!expired.is_empty())
            .then_some(removed)
            .into_iter()
            .chain([format!("Reclaimed {}.", units::bytes(reclaimed.bytes))]);
        app.print(
            &json!({ "type": "gc", "bytes": reclaimed.bytes, "expired": expired }),
            lines.map(Line::plain),
        )
    }
}
