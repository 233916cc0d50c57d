//! Which content of which project's file the user has accepted: one small record for each place.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::home::process_env;
use crate::layer::{Context, Draft};
use crate::mcp_json::McpJson;
use crate::source::{FILE_NAME, Source};
use crate::{Error, Home, known_tools, load, text};

const VERSION: u64 = 1;
const RECORD: &str = "json";
const SENDS_IGNORED: &str =
    "sandbox.ignored_limit: git-ignored files go to ssh, vm and kubernetes sandboxes";

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Trusted {
    pub paths: Vec<PathBuf>,
    /// The parts of the files that would have no effect without trust.
    pub granted: Vec<String>,
    /// The entries of `.mcp.json` that have none even so.
    pub warnings: Vec<String>,
}

pub(crate) enum Standing {
    /// With the file laid over the draft.
    Trusted(Box<Draft>),
    Changed,
    Unknown,
}

/// Accepts the project's `outboard.yaml` and `.mcp.json` as they are now, with the files that they
/// name, and the tools of its MCP servers as they were last seen.
pub fn trust(home: &Home, project_root: &Path) -> Result<Trusted, Error> {
    let project_root =
        &std::path::absolute(project_root).map_err(Error::io("find", project_root))?;
    let context = Context { home, project_root, env: &process_env };
    // A mistake in either file leaves both as they were.
    let (servers, mut trusted) = (McpJson::read(context)?, Trusted::default());
    if let Some(source) = Source::find(project_root)? {
        let (below, _) = load::start(context)?;
        accept(&source, &below, context)?;
        trusted.granted = granted(&source, below, context)?;
        trusted.paths.push(source.path);
    }
    if let Some(servers) = servers {
        trusted.granted.extend(servers.accept(context)?);
        trusted.paths.push(servers.path);
        trusted.warnings = servers.skipped;
    }
    for (server, changes) in known_tools::accept(context)? {
        trusted.granted.push(format!("the changed tools of {server}: {}", changes.join(", ")));
    }
    if trusted == Trusted::default() {
        return Err(Error::File {
            path: project_root.join(FILE_NAME),
            message: "there is no such file to trust; `outboard init` writes one".to_owned(),
        });
    }
    Ok(trusted)
}

fn granted(source: &Source, mut without: Draft, context: Context) -> Result<Vec<String>, Error> {
    let mut with = without.clone();
    source.lay_over(&mut with, context, true)?;
    let mut parts = source.lay_over(&mut without, context, false)?.withheld;
    // Lowering this limit needs no trust, so no layer withholds it. With trust it also opens.
    let (with, without) = (&with.config.sandbox, &without.config.sandbox);
    if with.sends_ignored && !without.sends_ignored && with.ignored_limit > 0 {
        parts.push(SENDS_IGNORED.to_owned());
    }
    Ok(parts)
}

pub(crate) fn accept(source: &Source, below: &Draft, context: Context) -> Result<(), Error> {
    let mut draft = below.clone();
    let outside = source.lay_over(&mut draft, context, true)?.outside.finalize();
    load::finish(draft, context)?;
    let record = json!({
        "path": source.path.to_string_lossy(),
        "content": source.digest.to_string(),
        "outside": outside.to_string(),
    });
    write_record(RECORD, record, context)
}

pub(crate) fn examine(source: &Source, below: &Draft, context: Context) -> Result<Standing, Error> {
    let Some(record) = read_record(RECORD, context)? else {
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

/// A damaged record, or one from another version, trusts nothing; `trust` writes it anew.
pub(crate) fn read_record(kind: &str, context: Context) -> Result<Option<Value>, Error> {
    let record = text::read_bytes(&record_path(kind, context)?)?;
    let record: Option<Value> = record.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    Ok(record.filter(|record| record["version"] == VERSION))
}

pub(crate) fn write_record(kind: &str, mut record: Value, context: Context) -> Result<(), Error> {
    record["version"] = VERSION.into();
    text::replace(&record_path(kind, context)?, format!("{record:#}\n").as_bytes())
}

fn record_path(kind: &str, Context { home, project_root, .. }: Context) -> Result<PathBuf, Error> {
    // The project of a resumed session may be gone, and has no files to trust then.
    let place = project_root.canonicalize().unwrap_or_else(|_| project_root.to_owned());
    let name = blake3::hash(place.as_os_str().as_bytes());
    Ok(home.state_dir.join("trust").join(format!("{name}.{kind}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trust_says_when_it_lets_ignored_files_leave() {
        for (limit, expected) in [("2g", &[SENDS_IGNORED][..]), ("0", &[])] {
            let dir = tempfile::tempdir().unwrap();
            let own = dir.path().join("own");
            let home = Home { config_dir: own.clone(), state_dir: own };
            let file = format!("sandbox: {{ ignored_limit: {limit} }}");
            std::fs::write(dir.path().join(FILE_NAME), file).unwrap();
            assert_eq!(trust(&home, dir.path()).unwrap().granted, expected);
        }
    }
}
