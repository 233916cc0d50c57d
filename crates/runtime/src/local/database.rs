//! Which store this machine uses, and moving from its own to a shared one.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use outboard_store::{Actor, BucketSettings, Database, Migrated, Offloaded};
use outboard_store::{PostgresStore, SqliteStore, Store};

use super::{Local, upkeep};
use crate::error::blocking;
use crate::{Error, Result};

pub const URL: &str = "OUTBOARD_DATABASE_URL";
const BLOBS_URL: &str = "OUTBOARD_BLOBS_URL";
pub const OWN_STORE: &str = "store";

pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// The person at this machine.
pub fn user() -> String {
    let named = variable("OUTBOARD_USER").or_else(|| variable("USER"));
    let named = named.or_else(|| whoami::username().ok());
    named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}

/// The bucket that the environment names, which only a shared database can use.
pub fn bucket(state_dir: &Path) -> Result<Option<BucketSettings>> {
    if variable(BLOBS_URL).is_some() && variable(URL).is_none() {
        return Err(Error::Usage(format!(
            "{BLOBS_URL} needs PostgreSQL; set {URL} too, or unset it to keep blobs on this machine"
        )));
    }
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    Ok(BucketSettings::from_variables(variables, state_dir)?)
}

pub async fn open(home: &outboard_config::Home) -> Result<Arc<dyn Database>> {
    let state_dir = home.state_dir.clone();
    blocking(move || match variable(URL) {
        Some(url) => Ok(Arc::new(shared(&url, &state_dir)?) as Arc<dyn Database>),
        None => {
            bucket(&state_dir).and_then(|_| Ok(Arc::new(own(&state_dir)?) as Arc<dyn Database>))
        }
    })
    .await
}

pub fn own(state_dir: &Path) -> Result<SqliteStore> {
    Ok(SqliteStore::open(&state_dir.join(OWN_STORE), Actor::local())?)
}

fn shared(url: &str, state_dir: &Path) -> Result<PostgresStore> {
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir).map_err(|error| {
        let dir = state_dir.display();
        Error::Failed(format!("cannot create {dir}: {error}; set OUTBOARD_HOME to another place"))
    })?;
    Ok(PostgresStore::open_with_bucket(url, bucket(state_dir)?.as_ref(), state_dir, person())?)
}

fn person() -> Actor {
    Actor { principal: user(), ..Actor::local() }
}

/// Moves the blobs that the shared database holds into its bucket.
pub async fn offload(home: &outboard_config::Home) -> Result<Offloaded> {
    let (Some(url), Some(bucket)) = (variable(URL), bucket(&home.state_dir)?) else {
        return Err(Error::Usage(format!("set {URL}, and {BLOBS_URL} to the bucket to move into")));
    };
    Ok(blocking(move || PostgresStore::offload(&url, &bucket, person())).await?)
}

pub async fn migrate(local: &Local) -> Result<Migrated> {
    let Some(url) = variable(URL) else {
        return Err(Error::Usage(format!("set {URL} to the PostgreSQL database to copy into")));
    };
    let state_dir = local.home.state_dir.clone();
    if !state_dir.join(OWN_STORE).exists() {
        let dir = state_dir.display();
        return Err(Error::Usage(format!("{dir} has no sessions to copy; check OUTBOARD_HOME")));
    }
    let open = move || Ok::<_, Error>((own(&state_dir)?, shared(&url, &state_dir)?));
    let (source, target) = blocking(open).await?;
    if let Some(moved) = target.import_server(&source).await? {
        return Ok(moved);
    }
    let (all, own) = (source.sessions(&Default::default()).await?, Actor::local().principal);
    if let Some(row) = all.iter().find(|row| row.principal != own) {
        return Err(Error::Usage(format!(
            "nothing was copied: this is a server's store, and its members' sessions, such as {}, \
             would become yours. A server moves only into a database that is unused",
            row.id.short()
        )));
    }
    let [old, new] = [source.memory(), target.memory()].map(|it| format!("user:{}", it.person()));
    let rename = |store: &str| if store == old { new.clone() } else { store.to_owned() };
    Ok(target.import(&source, upkeep::reach, rename).await?)
}
