//! `manual`.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::cli::Cli;
use crate::exit::Failure;
use crate::term::Line;

#[derive(clap::Args)]
pub struct Args {
    /// Such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    path: PathBuf,
}

impl Args {
    pub fn run(self, app: &App) -> Result {
        fs::create_dir_all(&self.path)
            .and_then(|()| clap_mangen::generate_to(Cli::definition(), &self.path))
            .map_err(Failure::io("write to", &self.path))?;
        let said = format!("Wrote a page for each command to {}.", self.path.display());
        let object = json!({ "type": "manual", "path": self.path.to_string_lossy() });
        app.print(&object, [Line::plain(said)])
    }
}
