//! A backup is a directory with the store and the key to its secrets. Both functions block.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use outboard_config::Home;

use crate::seal::KEY_FILE;
use crate::{Error, Result};

/// `to` appears whole or not at all. Returns whether the key is in it.
pub fn save(home: &Home, to: &Path, with_key: bool) -> Result<bool> {
    if to.symlink_metadata().is_ok() {
        return Err(Error::invalid(format!("{} exists; name a new directory", to.display())));
    }
    let to = std::path::absolute(to).map_err(failed(to))?;
    let parent = to.parent().unwrap_or(&to);
    if matches!(parent.try_exists(), Ok(false)) {
        let cause = format!("there is no directory {}; make it first", parent.display());
        return Err(failed(&to)(io::Error::other(cause)));
    }
    let mut draft = tempfile::Builder::new();
    draft.prefix(".outboard-").permissions(fs::Permissions::from_mode(0o700));
    let draft = draft.tempdir_in(parent).map_err(failed(&to))?;
    outboard_runtime::backup::save(home, draft.path())?;
    let key = home.state_dir.join(KEY_FILE);
    let has_key = with_key && key.exists();
    if has_key {
        copy_key(&key, draft.path()).map_err(failed(&to))?;
    }
    let sync = |path: &Path| File::open(path)?.sync_all();
    let finish = || {
        fs::read_dir(draft.path())?.try_for_each(|entry| sync(&entry?.path()))?;
        sync(draft.path())?;
        fs::rename(draft.path(), &to)?;
        sync(parent)
    };
    finish().map_err(failed(&to))?;
    Ok(has_key)
}

/// It overwrites nothing. Returns whether the home has a key now.
pub fn restore(home: &Home, from: &Path) -> Result<bool> {
    let (dir, saved, key) = (&home.state_dir, from.join(KEY_FILE), home.state_dir.join(KEY_FILE));
    if saved.exists() && key.exists() && fs::read(&saved).ok() != fs::read(&key).ok() {
        let key = key.display();
        return Err(Error::invalid(format!(
            "{key} is another server's key; set OUTBOARD_HOME to a new directory"
        )));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(failed(dir))?;
    outboard_runtime::backup::restore(home, from)?;
    if saved.exists() && !key.exists() {
        copy_key(&saved, dir).map_err(failed(&key))?;
    }
    Ok(key.exists())
}

fn copy_key(key: &Path, into: &Path) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(into)?;
    draft.write_all(&fs::read(key)?)?;
    draft.persist_noclobber(into.join(KEY_FILE))?.sync_all()?;
    File::open(into)?.sync_all()
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::internal(format!("cannot write {}: {error}", path.display()))
}
