//! Which content of which project's file the user has accepted: one small record for each place.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::home::process_env;
use crate::layer::{Context, Draft};
use crate::load::{self, FILE_NAME, Source};
use crate::{Error, Home, text};

const VERSION: u64 = 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trusted {
    pub path: PathBuf,
    /// The parts of the file that would have no effect without trust.
    pub granted: Vec<String>,
}

pub(crate) enum Standing {
    /// With the file laid over the draft.
    Trusted(Box<Draft>),
    Changed,
    Unknown,
}

/// Accepts the project's file as it is now, with the files that it names.
pub fn trust(home: &Home, project_root: &Path) -> Result<Trusted, Error> {
    let project_root =
        &std::path::absolute(project_root).map_err(Error::io("find", project_root))?;
    let context = Context { home, project_root, env: &process_env };
    let source = Source::find(project_root)?.ok_or_else(|| Error::File {
        path: project_root.join(FILE_NAME),
        message: "there is no such file to trust; `outboard init` writes one".to_owned(),
    })?;
    let (mut draft, _) = load::start(context)?;
    accept(&source, &draft, context)?;
    let granted = source.lay_over(&mut draft, context, false)?.withheld;
    Ok(Trusted { path: source.path, granted })
}

pub(crate) fn accept(source: &Source, below: &Draft, context: Context) -> Result<(), Error> {
    let mut draft = below.clone();
    let outside = source.lay_over(&mut draft, context, true)?.outside.finalize();
    load::finish(draft, context)?;
    let record = json!({
        "version": VERSION,
        "path": source.path.to_string_lossy(),
        "content": source.digest.to_string(),
        "outside": outside.to_string(),
    });
    text::replace(&record_path(context)?, format!("{record:#}\n").as_bytes())
}

pub(crate) fn examine(source: &Source, below: &Draft, context: Context) -> Result<Standing, Error> {
    let record = text::read_bytes(&record_path(context)?)?;
    let record: Option<Value> = record.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    // A damaged record, or one from another version, trusts nothing; `trust` writes it anew.
    let Some(record) = record.filter(|record| record["version"] == VERSION) else {
        return Ok(Standing::Unknown);
    };
    if record["content"] != source.digest.to_string() {
        return Ok(Standing::Changed);
    }
    let mut draft = below.clone();
    let outside = source.lay_over(&mut draft, context, true)?.outside.finalize();
    Ok(match record["outside"] == outside.to_string() {
        true => Standing::Trusted(Box::new(draft)),
        false => Standing::Changed,
    })
}

fn record_path(Context { home, project_root, .. }: Context) -> Result<PathBuf, Error> {
    let place = project_root.canonicalize().map_err(Error::io("find", project_root))?;
    let name = blake3::hash(place.as_os_str().as_bytes());
    Ok(home.state_dir.join("trust").join(format!("{name}.json")))
}
