//! The database file: creating, recognising and migrating it, and keeping its log short.
//!
//! Once it has its name, only SQLite may open it: closing any other descriptor for it would drop
//! the POSIX locks of every connection in this process.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};

use super::PATIENCE;
use super::locks::Locks;
use super::sys::Mode;
use crate::Error;
use crate::sql::key::Key;
use crate::sql::{LOG_TABLES, MEMORY_TABLES, MILESTONE_TABLE, Outcome, RECORD_TABLES};

pub(super) const FILE: &str = "outboard.db";
const WAL_FILE: &str = "outboard.db-wal";
const APPLICATION_ID: i64 = u32::from_be_bytes(*b"OBrd") as i64;

/// Entry `n` takes the schema from version `n` to `n + 1`. Never edit one that was released.
const MIGRATIONS: &[&[&str]] = &[
    &[LOG_TABLES, MEMORY_TABLES, include_str!("schema-1.sql")],
    &[RECORD_TABLES],
    &[MILESTONE_TABLE],
];
const SCHEMA_VERSION: i64 = MIGRATIONS.len() as i64;

/// The first process to open the database reads the whole write-ahead log, and emptying the log
/// costs flushes. At this size a short command does the first quickly and the second seldom.
const MAX_IDLE_WAL_BYTES: u64 = 1 << 20;

pub(super) fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// The writer's connection. Changes nothing in a database that it refuses.
pub(super) fn open(dir: &Path, locks: &Locks) -> Outcome<Connection> {
    if is_absent(dir)? {
        let held = locks.take(Key::Creation, Mode::Exclusive, PATIENCE)?;
        let _held = held.ok_or_else(|| io::Error::from(ErrorKind::TimedOut))?;
        if is_absent(dir)? {
            create(dir)?;
        }
    }
    let mut db = connect(dir)?;
    if version(&db, dir)? < SCHEMA_VERSION {
        let transaction = Transaction::new(&mut db, TransactionBehavior::Immediate)?;
        migrate(&transaction, version(&transaction, dir)?)?;
        transaction.commit()?;
    }
    // A backup made by `VACUUM INTO` comes back without WAL mode.
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8388608")?;
    make_private(dir)?;
    // In case the last process ended without closing.
    shorten_wal(&mut db, dir);
    Ok(db)
}

pub(super) fn connect(dir: &Path) -> Outcome<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut db = Connection::open_with_flags(dir.join(FILE), flags)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.set_prepared_statement_cache_capacity(64);
    wait_when_busy(&mut db, PATIENCE)?;
    Ok(db)
}

/// SQLite's own handler soon sleeps 100 ms at a time, while a commit takes about two.
fn wait_when_busy(db: &mut Connection, patience: Duration) -> rusqlite::Result<()> {
    let mut began = Instant::now();
    db.busy_handler(Some(move |attempt: i32| {
        if attempt == 0 {
            began = Instant::now();
        }
        let again = began.elapsed() < patience;
        if again {
            std::thread::sleep(Duration::from_micros(if attempt < 20 { 200 } else { 1000 }));
        }
        again
    }))
}

fn is_absent(dir: &Path) -> io::Result<bool> {
    match fs::metadata(dir.join(FILE)) {
        Ok(file) => Ok(file.is_file() && file.len() == 0),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    }
}

/// Builds it under another name, so that no process ever sees half a database.
fn create(dir: &Path) -> Outcome<()> {
    let draft = dir.join("outboard.db.new");
    // SQLite would apply the log of a deleted database to the new one.
    for stale in [&draft, &dir.join(WAL_FILE), &dir.join("outboard.db-shm")] {
        match fs::remove_file(stale) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    // SQLite gives the files it makes beside the database the database's mode.
    let file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let db = Connection::open(&draft)?;
    db.execute_batch(&format!(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA auto_vacuum = INCREMENTAL;
         PRAGMA application_id = {APPLICATION_ID}"
    ))?;
    migrate(&db, 0)?;
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    db.close().map_err(|(_, error)| error)?;
    file.sync_all()?;
    drop(file);
    create_private_dir(&dir.join(super::pack::DIR))?;
    fs::rename(&draft, dir.join(FILE))?;
    Ok(File::open(dir)?.sync_all()?)
}

/// The schema's version, unless the database is newer or not ours.
pub(super) fn version(db: &Connection, dir: &Path) -> Outcome<i64> {
    let pragma = |sql| db.prepare_cached(sql)?.query_one([], |row| row.get::<_, i64>(0));
    let path = dir.join(FILE);
    match pragma("PRAGMA application_id") {
        Ok(APPLICATION_ID) => {}
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::NotADatabase) => {
            return Err(error.into());
        }
        _ => return Err(Error::ForeignDatabase { path }.into()),
    }
    match pragma("PRAGMA user_version")? {
        ..0 => Err(Error::ForeignDatabase { path }.into()),
        found @ 0..=SCHEMA_VERSION => Ok(found),
        found => Err(Error::NewerDatabase { path, found, known: SCHEMA_VERSION }.into()),
    }
}

fn migrate(db: &Connection, from: i64) -> rusqlite::Result<()> {
    MIGRATIONS
        .iter()
        .skip(from as usize)
        .copied()
        .flatten()
        .try_for_each(|sql| db.execute_batch(sql))?;
    db.pragma_update(None, "user_version", SCHEMA_VERSION)
}

fn make_private(dir: &Path) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    let mode = fs::metadata(dir)?.permissions().mode();
    // A directory like /tmp is not ours to close. The files in it are private all the same.
    if mode & 0o077 != 0 && mode & STICKY == 0 {
        fs::set_permissions(dir, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Empties a long write-ahead log, unless another process is using it just now.
pub(super) fn shorten_wal(db: &mut Connection, dir: &Path) {
    if fs::metadata(dir.join(WAL_FILE)).is_ok_and(|wal| wal.len() > MAX_IDLE_WAL_BYTES) {
        // On failure everything is still in the log, and the next process tries again.
        let _ = empty_wal(db, Duration::ZERO);
    }
}

/// Writes the database anew and empties its log, so that no free space keeps old bytes. False if a
/// reader kept the log from being emptied.
pub(super) fn rebuild(dir: &Path) -> Outcome<bool> {
    let mut db = connect(dir)?;
    db.execute_batch("PRAGMA secure_delete = ON; VACUUM")?;
    // Writers wait meanwhile, so this gives up long before they would.
    wait_when_busy(&mut db, PATIENCE / 12)?;
    Ok(!db.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))?)
}

pub(super) fn empty_wal(db: &mut Connection, patience: Duration) -> rusqlite::Result<()> {
    wait_when_busy(db, patience)?;
    let result = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    wait_when_busy(db, PATIENCE).and(result)
}
