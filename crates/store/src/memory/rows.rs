//! A version as rows of `memory_versions` and `memory_contents`.

use outboard_core::Hash;
use outboard_core::memory::{Author, Closed, Closing, File, Kind, Version};

use crate::sql::{Db, Fault, Outcome, Param, Row};
use crate::{Error, codec};

/// The `until` of a path's newest visible version.
pub(crate) const NEWEST: i64 = i64::MAX;

// With no statistics, SQLite would rather walk all the numbers than use these.
pub(super) const BY_PATH: &str = "INDEXED BY memory_by_path";
pub(super) const BY_UNTIL: &str = "INDEXED BY memory_by_until";
pub(super) const BY_SESSION: &str = "INDEXED BY memory_by_session";

const KINDS: [(Kind, &str); 5] = [
    (Kind::Write, "write"),
    (Kind::Merge, "merge"),
    (Kind::Revert, "revert"),
    (Kind::Conflict, "conflict"),
    (Kind::Proposal, "proposal"),
];

const CLOSINGS: [(Closing, &str); 3] = [
    (Closing::Resolved, "resolved"),
    (Closing::Accepted, "accepted"),
    (Closing::Rejected, "rejected"),
];

pub(super) fn kind_name(kind: Kind) -> &'static str {
    KINDS[kind as usize].1
}

pub(super) fn closing_name(closing: Closing) -> &'static str {
    CLOSINGS[closing as usize].1
}

fn named<T: Copy>(names: &[(T, &str)], row: &Row, column: usize) -> Outcome<T> {
    let name: &str = row.get(column)?;
    let found = names.iter().find(|(_, known)| *known == name);
    found.map(|(value, _)| *value).ok_or(Fault::BadColumn(column))
}

/// The versions of tenant `?1` that pass `rest`, which may also order and limit them. `index`
/// is one of the constants above, or empty for the numbers' own.
pub(super) fn select(
    db: &dyn Db,
    index: &str,
    rest: &str,
    params: &[Param],
) -> Outcome<Vec<Version>> {
    let sql = format!(
        "SELECT number, store, path, kind, base, previous, source, principal, session, step, at,
                closed, closed_by, closed_at, executable, hash,
                (SELECT data FROM memory_contents c WHERE c.tenant = ?1 AND c.hash = v.hash)
         FROM memory_versions v {index} WHERE tenant = ?1 AND {rest}"
    );
    db.query(&sql, params)?.into_iter().map(|row| version(&row)).collect()
}

fn version(row: &Row) -> Outcome<Version> {
    let (number, path): (u64, String) = (row.get(0)?, row.get(2)?);
    let closed = row.get::<Option<String>>(12)?.map(|person| -> Outcome<_> {
        Ok(Closed { how: named(&CLOSINGS, row, 11)?, person, at: row.get(13)? })
    });
    let file = row.get::<Option<Hash>>(15)?.map(|hash| -> Outcome<_> {
        let content = row.get::<Option<&[u8]>>(16)?.and_then(|data| codec::decode(data, &hash));
        let content = content.ok_or_else(|| Error::DamagedMemory { number, path: path.clone() })?;
        Ok(File { content: content.into(), executable: row.get(14)? })
    });
    Ok(Version {
        number,
        store: row.get(1)?,
        file: file.transpose()?,
        path,
        kind: named(&KINDS, row, 3)?,
        base: row.get(4)?,
        previous: row.get(5)?,
        source: row.get(6)?,
        author: Author {
            person: row.get(7)?,
            session: row.get(8)?,
            step: row.get(9)?,
            at: row.get(10)?,
        },
        closed: closed.transpose()?,
    })
}
