//! Which version is each path's newest, without its content.

use std::collections::BTreeMap;

use outboard_core::Hash;

use super::rows::{BY_UNTIL, NEWEST};
use crate::sql::{Db, Outcome, Row, params};

/// From this many writes on, listing a store once costs less than asking about each path.
pub(super) const LISTING_PAYS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Head {
    pub number: u64,
    /// 0 for a deletion, and otherwise 1.
    pub files: i64,
    pub size: i64,
}

impl Head {
    pub fn read(db: &dyn Db, tenant: &str, store: &str, path: &str) -> Outcome<Option<Head>> {
        let sql = select("until = ?3 AND path = ?4");
        db.first(&sql, &params![tenant, store, NEWEST, path])?.as_ref().map(Head::of).transpose()
    }

    pub fn list(
        db: &dyn Db,
        tenant: &str,
        store: &str,
        clock: u64,
    ) -> Outcome<BTreeMap<String, Head>> {
        let rows =
            db.query(&select("until > ?3 AND +number <= ?3"), &params![tenant, store, clock])?;
        rows.iter().map(|row| Ok((row.get(3)?, Head::of(row)?))).collect()
    }

    fn of(row: &Row) -> Outcome<Head> {
        let files = row.get::<Option<Hash>>(1)?.is_some().into();
        Ok(Head { number: row.get(0)?, files, size: row.get(2)? })
    }
}

fn select(test: &str) -> String {
    format!(
        "SELECT number, hash, size, path FROM memory_versions {BY_UNTIL}
         WHERE tenant = ?1 AND store = ?2 AND {test}"
    )
}
