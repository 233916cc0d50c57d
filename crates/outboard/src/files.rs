//! Files that commands write for the user.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Result;
use crate::exit::Failure;

/// A file that appears whole or not at all. It replaces a symlink and never follows one.
pub struct Draft {
    temporary: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub fn new(path: &Path) -> Result<Draft> {
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut builder = tempfile::Builder::new();
        builder.prefix(".outboard-").permissions(Permissions::from_mode(0o666));
        let temporary = builder.tempfile_in(dir).map_err(Failure::io("write", path))?;
        Ok(Draft { temporary, path: path.to_owned() })
    }

    pub fn writer(&self) -> Result<Box<File>> {
        self.temporary.as_file().try_clone().map(Box::new).map_err(Failure::io("write", &self.path))
    }

    pub fn finish(self) -> Result<()> {
        let Draft { temporary, path } = self;
        temporary
            .persist(&path)
            .map(drop)
            .map_err(|failed| Failure::io("write", &path)(failed.error))
    }
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    if is_special(path) {
        return std::fs::write(path, bytes).map_err(Failure::io("write", path));
    }
    let mut draft = Draft::new(path)?;
    draft.temporary.write_all(bytes).map_err(Failure::io("write", path))?;
    draft.finish()
}

/// A device or a pipe, such as `/dev/stdout`, which must be written to and not replaced.
pub fn is_special(path: &Path) -> bool {
    let is_alias = path.parent().is_some_and(|dir| dir == "/dev" || dir == "/dev/fd");
    is_alias || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

pub fn make_dir(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(Failure::io("create", path))
}

/// For the state directory, which holds transcripts and is nobody else's business.
pub fn make_private_dir(path: &Path) -> Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.map_err(Failure::io("create", path))
}
