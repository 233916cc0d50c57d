//! Creating, recognising and migrating the schema `outboard`.

use super::connection::Connection;
use super::dialect;
use crate::Error;
use crate::sql::key::Key;
use crate::sql::{LOG_TABLES, MEMORY_TABLES, MILESTONE_TABLE, Outcome, RECORD_TABLES};

/// Entry `n` takes the schema from version `n` to `n + 1`. Never edit one that was released.
const MIGRATIONS: &[fn() -> String] = &[
    || dialect::tables(LOG_TABLES) + &dialect::tables(MEMORY_TABLES) + include_str!("schema-1.sql"),
    || dialect::tables(RECORD_TABLES),
    || super::cluster::TABLES.to_owned(),
    || include_str!("schema-bucket.sql").to_owned(),
    || dialect::tables(MILESTONE_TABLE),
];
const VERSION: i64 = MIGRATIONS.len() as i64;

/// Changes nothing in a database that it refuses. Of processes that start together, one migrates
/// and the others wait for it.
pub(super) fn prepare(db: &Connection, place: &str) -> Outcome<()> {
    if version(db, place)? == VERSION {
        return Ok(());
    }
    let refuse = |why: &str| Error::Storage(format!("cannot use PostgreSQL at {place}: {why}"));
    if !matches!(db.script("SHOW server_encoding")?.as_deref(), Some("UTF8" | "SQL_ASCII")) {
        return Err(
            refuse("it cannot hold all text; create a database with ENCODING 'UTF8'").into()
        );
    }
    let begin = format!("BEGIN; SELECT pg_advisory_xact_lock({})", Key::Creation.number(""));
    db.within(&begin, "COMMIT", || {
        let from = version(db, place)?;
        if from == 0 {
            if db.script(&format!("{TABLES} LIMIT 1"))?.is_some() {
                return Err(refuse(
                    "its schema `outboard` is not Outboard's; use another database",
                )
                .into());
            }
            // Even IF NOT EXISTS needs a right that the owner of just the schema lacks.
            if db.script("SELECT 1 FROM pg_namespace WHERE nspname = 'outboard'")?.is_none() {
                db.script("CREATE SCHEMA outboard")?;
            }
            db.script(
                "CREATE TABLE outboard.schema_version (version BIGINT NOT NULL);
                 INSERT INTO schema_version VALUES (0)",
            )?;
        }
        for migration in MIGRATIONS.iter().skip(from as usize) {
            db.script(&migration())?;
        }
        db.script(&format!("UPDATE schema_version SET version = {VERSION}")).map(drop)
    })
}

const TABLES: &str = "SELECT 1 FROM pg_tables WHERE schemaname = 'outboard'";

fn version(db: &Connection, place: &str) -> Outcome<i64> {
    match db.script(&format!("{TABLES} AND tablename = 'schema_version'"))? {
        Some(_) => check(db.script("SELECT version FROM outboard.schema_version")?, place),
        None => Ok(0),
    }
}

/// The version that the database gave, unless it is newer than this release.
pub(super) fn check(version: Option<String>, place: &str) -> Outcome<i64> {
    match version.and_then(|version| version.parse().ok()).unwrap_or(0) {
        found if found > VERSION => {
            Err(Error::NewerSchema { place: place.to_owned(), found, known: VERSION }.into())
        }
        found => Ok(found),
    }
}
