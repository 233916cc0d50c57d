//! `export`.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::exit::{Failure, Status};
use crate::files::{self, Draft};
use crate::term::{self, Line, units};
use crate::view::json;

pub const EXTENSION: &str = "outboard";

#[derive(clap::Args)]
pub struct Args {
    /// The session, or the start of its id
    id: String,
    /// A file, a directory, or `-` [default: stdout when piped, else ID.outboard]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let id = app.resolve(&self.id).await?;
        let name = PathBuf::from(format!("{}.{EXTENSION}", id.short()));
        let stdout_is_free = !term::stdout().is_terminal && !app.json;
        let path = match self.output {
            Some(dir) if dir.is_dir() => dir.join(name),
            Some(path) if path != Path::new("-") => path,
            _ if stdout_is_free => {
                term::stdout()
                    .unless_closed(app.service.export(id, Box::new(term::stdout())).await)?;
                return Ok(Status::DONE);
            }
            Some(_) => {
                return Err(Failure::usage(
                    "an export is binary, so `-o -` needs a pipe and no --json",
                ));
            }
            None => name,
        };
        if files::is_special(&path) {
            let device = File::create(&path).map_err(Failure::io("write", &path))?;
            app.service.export(id, Box::new(device)).await?;
            return Ok(Status::DONE);
        }

        let draft = Draft::new(&path)?;
        app.service.export(id, draft.writer()?).await?;
        draft.finish()?;
        let bytes = path.metadata().map_err(Failure::io("read", &path))?.len();
        let fields = json!({ "path": path.to_string_lossy(), "bytes": bytes });
        let said = format!("Wrote {} ({}).", path.display(), units::bytes(bytes));
        app.print(&json::object("exported", id, fields), [Line::plain(said)])
    }
}
