//! Keeps a file of rules from being left out unseen.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use outboard_core::SessionId;
use outboard_core::event::Origin;

use super::Local;
use crate::service::{Options, Update};
use crate::{Error, Result};

/// As `--config`, this lays nothing over the other files.
const NOTHING: &str = "/dev/null";

/// A `--config` file is trusted, so its name is kept on this machine and not in the log, which
/// others may write.
fn note(local: &Local, id: SessionId) -> PathBuf {
    local.path("configs").join(id.to_string())
}

pub fn remember(local: &Local, id: SessionId, options: &Options) -> Result<()> {
    let Some(config) = &options.flags.config else { return Ok(()) };
    let (dir, note) = (local.path("configs"), note(local, id));
    let write = || {
        fs::create_dir_all(&dir)?;
        let file = tempfile::NamedTempFile::new_in(&dir)?;
        fs::write(&file, std::path::absolute(config)?.as_os_str().as_encoded_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&note).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|error| Error::Failed(format!("cannot write {}: {error}", note.display())))
}

/// The last `--config` of a session, or else of the nearest one that it was forked from.
pub fn recall(local: &Local, lineage: &[SessionId]) -> Result<Option<PathBuf>> {
    for note in lineage.iter().map(|id| note(local, *id)) {
        let path = match fs::read(&note) {
            Ok(bytes) => PathBuf::from(OsString::from_vec(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => {
                return Err(Error::Failed(format!("cannot read {}: {error}", note.display())));
            }
        };
        let was_stream = path.starts_with("/dev/fd") || path == Path::new("/dev/stdin");
        if path == Path::new(NOTHING) || path.is_file() && !was_stream {
            return Ok(Some(path));
        }
        return Err(Error::Usage(format!(
            "this session had --config {}, which cannot be read again; give --config again, or \
             --config {NOTHING} to go on without its rules",
            path.display()
        )));
    }
    Ok(None)
}

pub fn forget(local: &Local, id: SessionId) {
    _ = fs::remove_file(note(local, id));
}

/// Only the files at the project's top are read, which is not plain in a monorepo.
pub fn warn_of_unread(origin: &Origin, options: &Options) {
    let root = Path::new(&origin.root);
    let given = options.flags.config.as_ref().and_then(|path| path.canonicalize().ok());
    let dirs = Path::new(&origin.subdir).ancestors().filter(|dir| !dir.as_os_str().is_empty());
    let files =
        dirs.flat_map(|dir| outboard_config::PROJECT_FILES.map(|it| root.join(dir).join(it)));
    for file in files.filter(|file| file.is_file() && Some(file) != given.as_ref()) {
        (options.observer)(Update::Warning(&format!(
            "{} is not read. Move its rules to the project's top, {}.",
            file.display(),
            root.display()
        )));
    }
}
