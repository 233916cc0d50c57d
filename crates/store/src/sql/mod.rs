//! The log's tables, written once for SQLite and PostgreSQL, and the little that they need of each.
//!
//! Statements keep to what both understand. Parameters are written `?1`, and PostgreSQL is spared
//! any `INDEXED BY`.

pub(crate) mod audit;
pub(crate) mod events;
pub(crate) mod key;
pub(crate) mod marks;
pub(crate) mod sessions;
mod value;

use std::collections::BTreeSet;

use async_trait::async_trait;
use outboard_core::SessionId;
use outboard_core::blob::BlobError;

pub(crate) use self::value::{Cell, Param, Row, params};
use crate::{Actor, Error, Result};

/// The tables of schema 1 that both databases have.
pub(crate) const LOG_TABLES: &str = include_str!("log-1.sql");
pub(crate) const MEMORY_TABLES: &str = include_str!("memory-1.sql");
/// What schema 2 adds.
pub(crate) const RECORD_TABLES: &str = include_str!("records-2.sql");
pub(crate) const MILESTONE_TABLE: &str = include_str!("milestones.sql");

pub(crate) type Outcome<T> = Result<T, Fault>;

/// A failure that its store has yet to put into words for a user.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Postgres(#[from] tokio_postgres::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Store(#[from] Error),
    #[error("column {0} of a row holds what Outboard never writes")]
    BadColumn(usize),
}

impl From<BlobError> for Fault {
    fn from(error: BlobError) -> Fault {
        Fault::Store(error.into())
    }
}

/// A connection, which is in a transaction whenever it is written to. Calls block.
pub(crate) trait Db {
    fn query(&self, sql: &str, params: &[Param]) -> Outcome<Vec<Row>>;

    /// Returns how many rows it changed.
    fn execute(&self, sql: &str, params: &[Param]) -> Outcome<u64>;

    /// A write, in a transaction, whose answer is not needed. A database across a network holds it
    /// back for the next statement or the commit, which then fails if it does.
    fn send(&self, sql: &str, params: &[Param]) -> Outcome<()> {
        self.execute(sql, params).map(drop)
    }

    /// The same for each set of parameters.
    fn send_each(&self, sql: &str, sets: &[Vec<Param>]) -> Outcome<()> {
        sets.iter().try_for_each(|params| self.send(sql, params))
    }

    /// Runs one statement for each set of parameters, in order. A database across a network sends
    /// them without waiting for each answer.
    fn execute_each(&self, sql: &str, sets: &[Vec<Param>]) -> Outcome<u64> {
        sets.iter().map(|params| self.execute(sql, params)).sum()
    }

    /// The same for a query, with the rows of each set in turn.
    fn query_each(&self, sql: &str, sets: &[Vec<Param>]) -> Outcome<Vec<Row>> {
        let mut rows = Vec::new();
        for params in sets {
            rows.extend(self.query(sql, params)?);
        }
        Ok(rows)
    }

    fn first(&self, sql: &str, params: &[Param]) -> Outcome<Option<Row>> {
        Ok(self.query(sql, params)?.into_iter().next())
    }

    /// No other transaction changes the row until this one ends.
    fn first_for_update(&self, sql: &str, params: &[Param]) -> Outcome<Option<Row>>;
}

/// Whose rows a store works on, and what its tables cannot say.
pub(crate) trait Scope {
    fn actor(&self) -> &Actor;

    /// Those of the sessions whose lock is taken.
    fn owned(&self, db: &dyn Db, sessions: &[SessionId]) -> Outcome<BTreeSet<SessionId>>;

    /// The start of a statement that drops the bodies of the events which its `WHERE` names.
    fn drop_bodies(&self) -> &'static str;
}

/// A function of the database. It may run more than once, and only its last run counts.
pub(crate) trait Job<T>: Fn(&dyn Db, &dyn Scope) -> Outcome<T> + Send + 'static {}
impl<T, F: Fn(&dyn Db, &dyn Scope) -> Outcome<T> + Send + 'static> Job<T> for F {}

#[async_trait]
pub(crate) trait Engine: Send + Sync {
    fn actor(&self) -> &Actor;

    /// Reads one state of the database.
    async fn snapshot<T: Send + 'static>(&self, job: impl Job<T>) -> Result<T>;

    /// The same for a job of one statement, which needs no transaction.
    async fn lookup<T: Send + 'static>(&self, job: impl Job<T>) -> Result<T> {
        self.snapshot(job).await
    }

    /// Writes durably, while no other write of the tenant's is under way.
    async fn write_alone<T: Send + 'static>(&self, job: impl Job<T>) -> Result<T>;

    /// Writes durably. Other writes may be under way.
    async fn write_beside<T: Send + 'static>(&self, job: impl Job<T>) -> Result<T>;

    /// Clears what was replaced or deleted from the database's files, as far as it can.
    async fn wipe(&self) -> Result<()>;
}
