//! `cache`: list and clear dependency caches.

use outboard_runtime::service::CacheInfo;
use serde_json::{Value, json};

use crate::Result;
use crate::app::App;
use crate::exit::Status;
use crate::term::units::{self, counted};
use crate::term::{self, Line};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List every project's caches (the default)
    Ls,
    /// Remove this project's caches
    Clear {
        /// Remove every project's
        #[arg(long)]
        all: bool,
    },
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        match self.action.unwrap_or(Action::Ls) {
            Action::Ls => list(app).await,
            Action::Clear { all } => clear(app, all).await,
        }
    }
}

async fn list(app: &App) -> Result {
    let caches = app.service.caches().await?;
    let row = |cache: &CacheInfo| {
        let used = if cache.in_use { "now".to_owned() } else { units::ago(cache.used_at) };
        let project = cache.project.display().to_string();
        [cache.name.clone(), units::bytes(cache.bytes), used, project].map(Line::plain).into()
    };
    let hint = "There are no caches. Ask for them with sandbox.caches.";
    app.print_list(&caches, object, &["CACHE", "SIZE", "USED", "PROJECT"], row, hint)
}

async fn clear(app: &App, all: bool) -> Result {
    let project = if all { None } else { Some(app.project_root()?) };
    let found = app.service.clear_caches(project.as_deref()).await?;
    let (kept, removed): (Vec<_>, Vec<_>) = found.into_iter().partition(|cache| cache.in_use);
    let bytes = removed.iter().map(|cache| cache.bytes).sum();
    let objects = |caches: &[CacheInfo]| caches.iter().map(object).collect::<Value>();
    let said = format!("Removed {} ({}).", counted(removed.len(), "cache"), units::bytes(bytes));
    app.print(
        &json!({ "type": "caches_cleared", "removed": objects(&removed), "in_use": objects(&kept) }),
        [Line::plain(said)],
    )?;
    for CacheInfo { name, project, .. } in &kept {
        let project = project.display();
        term::warn(&format!("the {name} cache of {project} stays: end the session that uses it"));
    }
    Ok(if kept.is_empty() { Status::DONE } else { Status::FAILED })
}

fn object(cache: &CacheInfo) -> Value {
    json!({
        "type": "cache",
        "name": cache.name,
        "project": cache.project.to_string_lossy(),
        "bytes": cache.bytes,
        "used_at": cache.used_at,
        "expires_at": cache.expires_at,
        "in_use": cache.in_use,
    })
}
