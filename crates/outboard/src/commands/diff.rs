//! `diff`.

use std::io::{Read, Seek};

use outboard_core::SessionId;
use outboard_runtime::service::Span;
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::exit::{Failure, Status};
use crate::term;
use crate::view::changes::{self, PatchPainter};
use crate::view::json;

#[derive(clap::Args)]
pub struct Args {
    /// The session, or the start of its id
    id: String,
    /// Compare from this step [default: 0, the start]
    #[arg(long, value_name = "STEP")]
    from: Option<u64>,
    /// Compare up to this step [default: the latest]
    #[arg(long, value_name = "STEP")]
    to: Option<u64>,
    /// List the files and count their lines
    #[arg(long)]
    stat: bool,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let (id, span) = (app.resolve(&self.id).await?, Span { from: self.from, to: self.to });
        if !self.stat && !app.json {
            print(app, id, span).await?;
            return Ok(Status::DONE);
        }
        let changes = app.service.changes(id, span).await?;
        let mut fields = json!({ "files": json::files(&changes) });
        if !self.stat {
            fields["patch"] = json!(text(app, id, span).await?);
        }
        app.print(&json::object("diff", id, fields), changes::stat(&changes, usize::MAX))
    }
}

/// Byte for byte into a pipe; escaped and in colour on a terminal.
pub async fn print(app: &App, id: SessionId, span: Span) -> Result<()> {
    if term::stdout().is_terminal {
        return Ok(app.service.patch(id, span, Box::<PatchPainter>::default()).await?);
    }
    term::stdout().unless_closed(app.service.patch(id, span, Box::new(term::stdout())).await)
}

/// `None` for a patch that is not UTF-8, which JSON cannot hold.
async fn text(app: &App, id: SessionId, span: Span) -> Result<Option<String>> {
    let failed = || Failure::io("use", "a temporary file".as_ref());
    let mut file = tempfile::tempfile().map_err(failed())?;
    app.service.patch(id, span, Box::new(file.try_clone().map_err(failed())?)).await?;
    let mut patch = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut patch)).map_err(failed())?;
    Ok(String::from_utf8(patch).ok())
}
