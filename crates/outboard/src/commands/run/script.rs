//! `script`: a session with no model, whose one call is `code_execution`.

use std::io::Read;
use std::path::{Path, PathBuf};

use outboard_core::conversation::{CallResult, text_of};
use outboard_core::tool::MAX_CODE_BYTES;

use super::{Job, Plan, Wishes, task};
use crate::Result;
use crate::app::App;
use crate::exit::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// The Python file; `-` reads it from stdin
    file: PathBuf,
    /// Merge the changes into the directory, if the script succeeds
    #[arg(long)]
    apply: bool,
    /// Write the script's output files, the patch and the result to DIR
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let (code, label) = (read(&self.file)?, format!("script {}", self.file.display()));
        let job =
            Job::new(app, Wishes { apply: self.apply, output_dir: self.output_dir, check: None })?;
        let dir = app.dir()?;
        let creating = app.service.create_for_tools(&dir, &label, job.options());
        let session = job.unless_stopped(creating).await?;
        let ending = job.work(session, Plan::Script(code)).await;
        Ok(job.finish(ending).await)
    }
}

fn read(path: &Path) -> Result<String> {
    let refuse = |problem: String| Failure::usage(format!("{}: {problem}", path.display()));
    let too_long = || {
        refuse(format!(
            "a script has at most {MAX_CODE_BYTES} bytes; keep data in files of its own"
        ))
    };
    // UTF-16 takes twice the room.
    let (mut bytes, most) = (Vec::new(), 2 * MAX_CODE_BYTES + 2);
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(most as u64 + 1).read_to_end(&mut bytes),
        _ => std::fs::File::open(path)
            .and_then(|it| it.take(most as u64 + 1).read_to_end(&mut bytes)),
    };
    if read.map_err(|cause| refuse(format!("cannot read the script: {cause}")))? > most {
        return Err(too_long());
    }
    let code = task::decode(&bytes)
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    match code.len() {
        _ if code.contains('\0') => Err(refuse("this is not text; save it as UTF-8".to_owned())),
        ..=MAX_CODE_BYTES => Ok(code),
        _ => Err(too_long()),
    }
}

/// What belongs on stdout, and the error, which is the last part of a result that failed.
pub fn split(result: &CallResult) -> (String, Option<Failure>) {
    let errors = usize::from(result.is_error).min(result.content.len());
    let (output, error) = result.content.split_at(result.content.len() - errors);
    (text_of(output), result.is_error.then(|| Failure::failed(text_of(error))))
}
