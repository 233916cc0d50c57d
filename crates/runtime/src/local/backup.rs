//! Saving the whole store, of every tenant, and putting it back. All of it blocks.

use std::path::Path;

use outboard_config::Home;
use outboard_store::{PostgresStore, SqliteStore};

use super::database::{OWN_STORE, URL, bucket, variable};
use crate::{Error, Result};

const DUMP: &str = "postgres.dump";

/// Into an empty directory.
pub fn save(home: &Home, to: &Path) -> Result<()> {
    let (own, bucket) = (home.state_dir.join(OWN_STORE), bucket(&home.state_dir)?);
    match variable(URL) {
        Some(url) => Ok(PostgresStore::dump(&url, bucket.as_ref(), &to.join(DUMP))?),
        None if own.exists() => Ok(SqliteStore::copy(&own, &to.join(OWN_STORE))?),
        None => Err(Error::Usage(format!(
            "{} has nothing to back up; check OUTBOARD_HOME and {URL}",
            home.state_dir.display()
        ))),
    }
}

/// How many packs of this backup were not whole in S3.
pub fn damaged_packs(dir: &Path) -> usize {
    PostgresStore::damaged_packs(&dir.join(DUMP))
}

/// It overwrites nothing. The state directory must exist.
pub fn restore(home: &Home, from: &Path) -> Result<()> {
    let refuse = |why: String| Err(Error::Usage(why));
    let (dump, saved, own) =
        (from.join(DUMP), from.join(OWN_STORE), home.state_dir.join(OWN_STORE));
    let failed = |error| Error::Failed(format!("cannot create {}: {error}", own.display()));
    let bucket = bucket(&home.state_dir)?;
    match (variable(URL), dump.exists(), saved.exists()) {
        (_, false, false) => {
            refuse(format!("{} was not made by `outboard backup`", from.display()))
        }
        (Some(url), true, _) => Ok(PostgresStore::restore(&url, bucket.as_ref(), &dump)?),
        (Some(_), false, _) => refuse(format!("this is a backup of SQLite; unset {URL}")),
        (None, _, false) => {
            refuse(format!("this is a backup of PostgreSQL; set {URL} to an empty database"))
        }
        (None, ..) if own.exists() => refuse(format!(
            "{} exists; move it away, or set OUTBOARD_HOME to a new directory",
            own.display()
        )),
        (None, ..) => {
            let scratch = tempfile::tempdir_in(&home.state_dir).map_err(failed)?;
            let draft = scratch.path().join(OWN_STORE);
            SqliteStore::copy(&saved, &draft)?;
            std::fs::rename(draft, &own).map_err(failed)?;
            std::fs::File::open(&home.state_dir).and_then(|dir| dir.sync_all()).map_err(failed)
        }
    }
}
