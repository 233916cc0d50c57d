//! Dumps, by PostgreSQL's own programs, and the packs that belong to them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::address::{Address, POOL_SIZE};
use super::bucket::{Bucket, BucketSettings, binding, file_name};
use super::pool::{Mode, Which};
use super::server::{Server, Turn};
use super::{PostgresStore, connect};
use crate::sql::key::Key;
use crate::sql::{Db, Outcome, Row};
use crate::{Actor, Error, Result};

/// Beside the dump, if the database has a bucket.
const PACKS: &str = "packs";
/// The extension of a pack that the bucket had lost or cut short. The file holds what was left.
const DAMAGED: &str = "damaged";

/// How long a backup waits for a `collect` to say which packs it will delete.
const BURIAL_PATIENCE: Duration = Duration::from_secs(60);

impl PostgresStore {
    /// Of one moment, beside any writers. It does not migrate the schema. Blocks.
    pub fn dump(url: &str, bucket: Option<&BucketSettings>, to: &Path) -> Result<()> {
        let server = connect(url, Actor::local())?;
        server.explain(dump(&server, url, bucket, to))
    }

    /// Only into a database that Outboard has not used, which stays closed until all is there.
    /// Packs go to a new folder of the bucket, and that part can be repeated. Blocks.
    pub fn restore(url: &str, bucket: Option<&BucketSettings>, from: &Path) -> Result<()> {
        let server = connect(url, Actor::local())?;
        server.explain(restore(&server, url, bucket, from))
    }

    /// How many packs were not whole in the bucket when this dump was made. Blocks.
    pub fn damaged_packs(dump: &Path) -> usize {
        let packs = fs::read_dir(dump.with_file_name(PACKS)).into_iter().flatten().flatten();
        packs.filter(|pack| pack.path().extension() == Some(DAMAGED.as_ref())).count()
    }
}

fn dump(server: &Server, url: &str, settings: Option<&BucketSettings>, to: &Path) -> Outcome<()> {
    let before = binding::read(&*server.pool.get(Which::Main)?)?;
    // The refusal of a wrong bucket need not wait for the dump.
    before.as_ref().map(|binding| binding.open(settings)).transpose()?;
    let _no_burials = server.with(Which::Main, |db| {
        Ok(db.take(server.key(Key::Backup), Mode::Shared, BURIAL_PATIENCE)?.ok_or(Error::Busy)?)
    })?;
    let burials = binding::read(server)?.map_or(0, |binding| binding.burials);
    // A restored server must not take the nodes of this database for its own.
    let [nodes, claims] =
        ["--exclude-table-data=outboard.nodes", "--exclude-table-data=outboard.claims"];
    run("pg_dump", url, &["--format=custom", "--schema=outboard", nodes, claims, "--file"], to)?;
    let Some(binding) = binding::read(server)? else { return Ok(()) };
    let packs = server.query("SELECT tenant, id, size FROM packs WHERE state = 'live'", &[])?;
    // Unless one was buried, these are all that the dump names, and some newer ones.
    if binding::read(server)?.is_none_or(|binding| binding.burials != burials) {
        let why = "a gc ran while the database was restarting, and spoiled the backup; try again";
        return Err(Error::Storage(why.into()).into());
    }
    save_packs(&binding.open(settings)?, &packs, &to.with_file_name(PACKS))
}

fn save_packs(bucket: &Bucket, packs: &[Row], dir: &Path) -> Outcome<()> {
    let failed = |error| Error::Storage(format!("cannot write in {}: {error}", dir.display()));
    fs::create_dir(dir).map_err(failed)?;
    for row in packs {
        let (tenant, pack) = (row.get(0)?, row.get(1)?);
        // One bad pack must not cost every organisation its backup.
        let bytes = match bucket.fetch(tenant, pack, None) {
            Err(Error::LostObject(_)) => Vec::new(),
            fetched => fetched?,
        };
        let mut path = dir.join(file_name(tenant, pack));
        if bytes.len() as u64 != row.get::<u64>(2)? {
            path.set_extension(DAMAGED);
        }
        let mut file = File::create(path).map_err(failed)?;
        file.write_all(&bytes).and_then(|()| file.sync_all()).map_err(failed)?;
    }
    Ok(())
}

fn restore(
    server: &Server,
    url: &str,
    settings: Option<&BucketSettings>,
    from: &Path,
) -> Outcome<()> {
    let dir = from.with_file_name(PACKS);
    let no_bucket = || {
        Error::BadBucket("this backup has blobs from S3; set OUTBOARD_BLOBS_URL for them".into())
    };
    if dir.exists() {
        binding::probe(settings.ok_or_else(no_bucket)?)?;
    }
    if !binding::read(&*server.pool.get(Which::Main)?)?.is_some_and(|it| it.is_restoring) {
        run("pg_restore", url, &["--single-transaction", "--no-owner", "--no-acl", "--"], from)?;
        if binding::read(server)?.is_some() {
            server.write(Turn::Shared, |db| binding::begin_restoring(&**db))?;
        }
    }
    let Some(binding) = binding::read(server)? else { return Ok(()) };
    let saved = |tenant: &str, pack, size| {
        let path = dir.join(file_name(tenant, pack));
        if let Ok(rest) = fs::read(path.with_extension(DAMAGED)) {
            return Ok(Some(rest).filter(|rest| !rest.is_empty()));
        }
        let whole = fs::read(&path).and_then(|bytes| match bytes.len() as u64 == size {
            true => Ok(Some(bytes)),
            false => Err(io::Error::other(format!("it does not have its {size} bytes"))),
        });
        whole.map_err(|error| {
            let path = path.display();
            Error::Storage(format!("cannot read {path}: {error}; mend that and restore again"))
        })
    };
    binding.adopt(server, settings.ok_or_else(no_bucket)?, saved).map(drop)
}

fn run(program: &str, url: &str, flags: &[&str], file: &Path) -> Result<()> {
    let Address { config, shown, .. } = Address::parse(url)?;
    let mut command = Command::new(program);
    command
        .args(["--no-password", "--dbname", &without_password(url.trim())])
        .args(flags)
        .arg(file);
    command.envs(config.get_password().map(|password| ("PGPASSWORD", OsStr::from_bytes(password))));
    let ran = command.stdin(Stdio::null()).output().map_err(|error| {
        Error::Storage(format!("cannot run {program}: {error}; install PostgreSQL's client"))
    })?;
    let said = String::from_utf8_lossy(&ran.stderr);
    match ran.status.success() {
        true => Ok(()),
        false => Err(Error::Storage(format!("{program} failed on {shown}: {}", said.trim()))),
    }
}

/// Every user of the machine can read a process's arguments.
fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (login, rest) = rest.split_once('@').unwrap_or(("", rest));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let user = login.split(':').next().unwrap_or_default();
    // The programs would refuse an option that is ours alone.
    let is_kept = |pair: &&str| !matches!(pair.split_once('='), Some(("password" | POOL_SIZE, _)));
    let kept = Vec::from_iter(query.split('&').filter(is_kept));
    format!("{scheme}://{user}@{place}?{}", kept.join("&"))
}

#[cfg(test)]
mod tests {
    use super::without_password;

    #[test]
    fn no_password_stays_in_an_argument() {
        let url = "postgres://ada:p?w@db:1/x?password=pw&pool_max_conns=4&sslmode=require";
        assert_eq!(without_password(url), "postgres://ada@db:1/x?sslmode=require");
    }
}
