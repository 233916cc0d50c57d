//! `new`.

use std::sync::{Arc, Mutex};

use outboard_runtime::lock;
use outboard_runtime::service::{Options, Update};
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::term::Line;
use crate::view::json;

#[derive(clap::Args)]
pub struct Args {
    /// A task is done only when CMD passes in the sandbox
    #[arg(long, value_name = "CMD")]
    check: Option<String>,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let (quiet, warnings) = (app.quiet_options(), Arc::new(Mutex::new(Vec::new())));
        let (show, noted) = (Arc::clone(&quiet.observer), Arc::clone(&warnings));
        let observer = Arc::new(move |update: Update<'_>| {
            if let Update::Warning(text) = update {
                lock(&noted).push(text.to_owned());
            }
            show(update);
        });
        let options = Options { check: self.check, observer, ..quiet };
        let session = app.service.create(&app.dir()?, options).await?;
        let id = session.id();
        session.close().await?;
        let warnings = lock(&warnings);
        let created = json::object("created", id, json!({ "warnings": *warnings }));
        app.print(&created, [Line::plain(id.to_string())])
    }
}
