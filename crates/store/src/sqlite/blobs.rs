//! The `blobs` table: what is committed, and where its bytes are.

use std::collections::HashSet;
use std::sync::Arc;

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead};
use rusqlite::{Connection, OptionalExtension, params};

use super::pack::Span;
use super::writer::Durability;
use super::{Home, Shared, codec, short_hash};
use crate::sql::Outcome;

/// Where a blob's stored form is.
#[derive(Clone, PartialEq)]
pub(super) enum Place {
    Inline(Arc<[u8]>),
    Packed(Span),
}

/// Replaces a row that is there already, which is how a damaged blob is healed.
pub(super) fn insert(db: &Connection, home: &Home, blobs: &[(Hash, Place)]) -> Outcome<()> {
    if blobs.is_empty() {
        return Ok(());
    }
    let mut insert = db.prepare_cached(
        "INSERT OR REPLACE INTO blobs (tenant, hash, principal, pack, start, length, data)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
    )?;
    let (tenant, principal) = (&home.actor.tenant, &home.actor.principal);
    for (hash, place) in blobs {
        let (pack, start, length, data) = match place {
            Place::Inline(data) => (None, None, data.len() as i64, Some(&data[..])),
            Place::Packed(span) => (Some(span.pack), Some(span.start), span.length, None),
        };
        insert.execute(params![tenant, hash.0, principal, pack, start, length, data])?;
    }
    Ok(())
}

fn locate(db: &Connection, home: &Home, hash: &Hash) -> Outcome<Option<Place>> {
    let sql = "SELECT pack, start, length, data FROM blobs WHERE tenant = ?1 AND hash = ?2";
    let place = db.prepare_cached(sql)?.query_row(params![home.actor.tenant, hash.0], |row| {
        Ok(match row.get(0)? {
            Some(pack) => Place::Packed(Span { pack, start: row.get(1)?, length: row.get(2)? }),
            None => Place::Inline(row.get_ref(3)?.as_bytes().unwrap_or_default().into()),
        })
    });
    Ok(place.optional()?)
}

impl Shared {
    /// The blob's bytes, or `None` if it is not committed.
    pub fn read_blob(&self, hash: &Hash) -> Outcome<Option<Vec<u8>>> {
        let mut tried = None;
        loop {
            let Some(place) = self.with_reader(|db| locate(db, &self.home, hash))? else {
                return Ok(None);
            };
            if tried.as_ref() == Some(&place) {
                self.note_damage(*hash, place);
                return Err(BlobError::Damaged(*hash).into());
            }
            let bytes = match &place {
                Place::Inline(stored) => codec::decode(stored, hash),
                Place::Packed(span) => {
                    self.home.packs.read(*span)?.and_then(|stored| codec::decode(&stored, hash))
                }
            };
            if bytes.is_some() {
                return Ok(bytes);
            }
            // `collect` may have moved it to another pack since we looked.
            tried = Some(place);
        }
    }

    fn note_damage(&self, hash: Hash, place: Place) {
        let home = self.home.clone();
        // The damage is what the caller must hear of, even if this cannot be written.
        let _ = self.writer.write_blocking(Durability::Deferred, move |db| {
            if locate(db, &home, &hash)?.as_ref() == Some(&place) {
                let sql = "UPDATE blobs SET damaged = 1 WHERE tenant = ?1 AND hash = ?2";
                db.execute(sql, params![home.actor.tenant, hash.0])?;
            }
            Ok(())
        });
    }

    /// A blob known to be damaged counts as absent, so that whoever has its bytes puts them.
    pub fn has_blob(&self, hash: &Hash) -> Outcome<bool> {
        let sql = "SELECT 1 FROM blobs WHERE tenant = ?1 AND hash = ?2 AND NOT damaged";
        let key = params![self.home.actor.tenant, hash.0];
        self.with_reader(|db| Ok(db.prepare_cached(sql)?.exists(key)?))
    }

    /// The short hash of every blob, or `None` if there are more than `limit`.
    pub fn short_hashes(&self, limit: usize) -> Outcome<Option<HashSet<u64>>> {
        self.with_reader(|db| {
            let mut select = db.prepare_cached("SELECT hash FROM blobs WHERE tenant = ?1")?;
            let mut hashes = select
                .query_map([&self.home.actor.tenant], |row| Ok(short_hash(&Hash(row.get(0)?))))?;
            let first = hashes.by_ref().take(limit).collect::<Result<_, _>>()?;
            Ok(hashes.next().is_none().then_some(first))
        })
    }

    pub fn for_blob_caller<T>(&self, outcome: Outcome<T>) -> Result<T, BlobError> {
        self.explain(outcome).map_err(crate::Error::into_blob_error)
    }
}

impl BlobRead for Shared {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        self.for_blob_caller(self.read_blob(hash))?.ok_or(BlobError::Missing(*hash))
    }

    fn contains(&self, hash: &Hash) -> Result<bool, BlobError> {
        self.for_blob_caller(self.has_blob(hash))
    }
}
