//! Moving a server: every row of every tenant as it is, into a database that has none.

use std::collections::BTreeMap;

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead};

use super::{Migrated, offload};
use crate::postgres::PostgresStore;
use crate::postgres::server::Turn;
use crate::postgres::staging::Bundler;
use crate::sql::{Db, Engine, Outcome, Param, Row, events, params};
use crate::{Actor, Database, Error, Result, SqliteStore, codec};

/// Each database keeps this table in its own way.
const BLOBS: &str = "blobs";
/// Rows in memory at once.
const PAGE: u64 = 256;
/// Of uploaded files, which are large.
const FILES: (&str, u64) = ("record_contents", 4);
const BLOB_PAGE_BYTES: usize = 4 << 20;

impl PostgresStore {
    /// Copies one state of `source` in one transaction, and reads its sessions back. `None`, with
    /// nothing written, unless `source` is a server's store and this one is unused.
    pub async fn import_server(&self, source: &SqliteStore) -> Result<Option<Migrated>> {
        let (server, store) = (self.server.clone(), source.clone());
        let copy = source.snapshot(move |from, _| {
            let written = server.write(Turn::Alone, |to| copy(&store, from, &**to));
            Ok(server.explain(written)?)
        });
        let migrated = copy.await?;
        if let Some(bucket) = self.bucket.clone().filter(|_| migrated.is_some()) {
            let moved = self.blocking(move |server| offload::of_every_tenant(server, &bucket));
            moved.await.map_err(|error| {
                Error::Storage(format!(
                    "the whole server was copied and can be served, but some of its blobs are in \
                     the database until you run `outboard migrate --blobs`: {error}"
                ))
            })?;
        }
        Ok(migrated)
    }
}

pub(super) fn has_rows(db: &dyn Db, table: &str) -> Outcome<bool> {
    Ok(db.first(&format!("SELECT 1 FROM {table} LIMIT 1"), &[])?.is_some())
}

fn copy(source: &SqliteStore, from: &dyn Db, to: &dyn Db) -> Outcome<Option<Migrated>> {
    // From the schema, so that a new table cannot be forgotten.
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'";
    let tables = from.query(sql, &[])?;
    let tables = tables.iter().map(|row| row.get(0)).collect::<Outcome<Vec<&str>>>()?;
    if !has_rows(from, "records")? {
        return Ok(None);
    }
    for table in &tables {
        if has_rows(to, table)? {
            return Ok(None);
        }
    }
    let mut copied = BTreeMap::new();
    for table in tables.into_iter().filter(|table| *table != BLOBS) {
        copied.insert(table, copy_table(from, to, table)?);
    }
    let blobs = copy_blobs(source, from, to)?;
    let sessions = from.query("SELECT tenant, id FROM sessions WHERE state = 'live'", &[])?;
    for row in &sessions {
        // Reading a log checks every hash.
        events::own(to, row.get(0)?, row.get(1)?)?;
    }
    Ok(Some(Migrated {
        sessions: sessions.len() as u64,
        blobs,
        memory_versions: copied.get("memory_versions").copied().unwrap_or_default(),
        moved_server: true,
        ..Migrated::default()
    }))
}

fn copy_table(from: &dyn Db, to: &dyn Db, table: &str) -> Outcome<u64> {
    // The key's columns come first, in its order.
    let sql = "SELECT name, type, pk FROM pragma_table_info(?1) ORDER BY pk = 0, pk";
    let columns = from.query(sql, &params![table])?;
    let texts = |at| columns.iter().map(|it| it.get(at)).collect::<Outcome<Vec<&str>>>();
    let (names, types) = (texts(0)?, texts(1)?);
    let key_length =
        columns.iter().filter(|it| it.get(2).is_ok_and(|place: i64| place > 0)).count();
    let marks = |count| Vec::from_iter((1..=count).map(|n: usize| format!("?{n}"))).join(", ");
    let (all, key) = (names.join(", "), names[..key_length].join(", "));
    let insert = format!("INSERT INTO {table} ({all}) VALUES ({})", marks(names.len()));
    let size = if table == FILES.0 { FILES.1 } else { PAGE };
    let select =
        |test: &str| format!("SELECT {all} FROM {table} {test} ORDER BY {key} LIMIT {size}");
    let next = select(&format!("WHERE ({key}) > ({})", marks(key_length)));

    let (mut page, mut copied) = (from.query(&select(""), &[])?, 0);
    loop {
        let rows = page.iter().map(|row| values(row, &types)).collect::<Outcome<Vec<_>>>()?;
        let Some(last) = rows.last() else { return Ok(copied) };
        copied += to.execute_each(&insert, &rows)?;
        let following = from.query(&next, &last[..key_length])?;
        drop(rows);
        page = following;
    }
}

fn values<'a>(row: &'a Row, types: &[&str]) -> Outcome<Vec<Param<'a>>> {
    let value = |(column, name): (usize, &&str)| -> Outcome<Param<'a>> {
        Ok(match *name {
            "INTEGER" => row.get::<Option<i64>>(column)?.into(),
            "TEXT" => row.get::<Option<&str>>(column)?.into(),
            _ => row.get::<Option<&[u8]>>(column)?.into(),
        })
    };
    types.iter().enumerate().map(value).collect()
}

/// In the order in which they were stored, so that neighbours share a bundle.
fn copy_blobs(source: &SqliteStore, from: &dyn Db, to: &dyn Db) -> Outcome<u64> {
    let insert =
        "INSERT INTO blobs (tenant, hash, principal, bundle, data) VALUES (?1, ?2, ?3, ?4, ?5)";
    let mut copied = 0;
    for row in from.query("SELECT DISTINCT tenant FROM blobs", &[])? {
        let tenant: &str = row.get(0)?;
        let store = source.acting_as(Actor { tenant: tenant.to_owned(), ..Actor::local() })?;
        let (blobs, mut bundler) = (store.blobs(), Bundler::default());
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let sql = "SELECT hash, principal FROM blobs WHERE tenant = ?1 ORDER BY rowid";
        for row in from.query(sql, &params![tenant])? {
            let (hash, principal): (Hash, String) = (row.get(0)?, row.get(1)?);
            let stored = match BlobRead::get(&*blobs, &hash) {
                // It is as lost here as it would be there.
                Err(BlobError::Damaged(_)) => continue,
                read => codec::encode(&read.map_err(Error::from)?),
            };
            bytes += stored.len();
            rows.push(params![tenant, hash, principal, bundler.place(stored.len()), stored]);
            if bytes >= BLOB_PAGE_BYTES {
                copied += to.execute_each(insert, &std::mem::take(&mut rows))?;
                bytes = 0;
            }
        }
        copied += to.execute_each(insert, &rows)?;
    }
    Ok(copied)
}
