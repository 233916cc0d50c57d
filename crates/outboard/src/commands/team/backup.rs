//! `backup` and `restore`.

use std::path::{Path, PathBuf};

use outboard_server::backup;
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::exit::{Failure, Status};
use crate::term::Line;

#[derive(clap::Args)]
pub struct Backup {
    /// A directory that does not exist yet
    #[arg(value_name = "DIR")]
    path: PathBuf,
    /// Leave out the key to the server's secrets, which you then keep elsewhere
    #[arg(long)]
    without_key: bool,
}

#[derive(clap::Args)]
pub struct Restore {
    /// What `backup` made
    #[arg(value_name = "DIR")]
    path: PathBuf,
}

fn must_be_here(app: &App) -> Result<()> {
    match app.server {
        Some(_) => Err(Failure::usage(
            "run this at the server's machine, without --server or OUTBOARD_URL",
        )),
        None => Ok(()),
    }
}

fn must_be_whole(backup: &Path) -> Result {
    match outboard_runtime::backup::damaged_packs(backup) {
        0 => Ok(Status::DONE),
        count => Err(Failure::failed(format!(
            "all else is whole, but S3 had lost or cut short the packs named *.damaged in {} \
             ({count} in all), so checkpoints with their files cannot be read; put them back from \
             an older backup or the bucket's versions",
            backup.join("packs").display()
        ))),
    }
}

const NO_KEY: &str =
    "To serve it, you also need the server's server.key, or its OUTBOARD_SECRET_KEY.";

impl Backup {
    pub fn run(self, app: &App) -> Result {
        must_be_here(app)?;
        let has_key = backup::save(&app.home, &self.path, !self.without_key)?;
        let key = if has_key {
            "It holds the key to the server's secrets, so guard it well."
        } else {
            NO_KEY
        };
        let said = format!("Saved to {}. {key}", self.path.display());
        let object =
            json!({ "type": "backup", "path": self.path.to_string_lossy(), "has_key": has_key });
        app.print(&object, [Line::plain(said)])?;
        must_be_whole(&self.path)
    }
}

impl Restore {
    pub fn run(self, app: &App) -> Result {
        must_be_here(app)?;
        let has_key = backup::restore(&app.home, &self.path)?;
        let lines = ["Restored."].into_iter().chain((!has_key).then_some(NO_KEY));
        app.print(&json!({ "type": "restored", "has_key": has_key }), lines.map(Line::plain))?;
        must_be_whole(&self.path)
    }
}
