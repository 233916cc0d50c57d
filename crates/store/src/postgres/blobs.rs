//! The `blobs` table, and readers that fetch ahead so that a restore is not one trip for each file.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead};

use super::bucket::{Bucket, Slot, binding};
use super::connection::Connection;
use super::server::Server;
use crate::sql::{Db, Fault, Outcome, Row, params};
use crate::{Error, codec, lock};

/// A reader fetches a whole bundle or pack once it has asked for this many of its blobs one by one.
const MISSES_BEFORE_ALL: u32 = 4;

/// What a reader keeps of blobs that it has fetched ahead.
const MAX_AHEAD_BYTES: usize = 128 << 20;

/// How many hashes one statement names.
pub(super) const HASHES_AT_ONCE: usize = 4096;

/// The hashes that `?2` holds end to end.
pub(super) const LISTED: &str = "ANY (ARRAY (
    SELECT substring(?2 FROM n FOR 32) FROM generate_series(1, length(?2), 32) n))";

pub(super) fn joined(hashes: &[Hash]) -> Vec<u8> {
    hashes.iter().flat_map(|hash| hash.0).collect()
}

/// Those of the hashes that have a good copy. One known to be damaged counts as absent, so that
/// whoever has its bytes puts them.
pub(crate) fn present(db: &dyn Db, tenant: &str, hashes: &[Hash]) -> Outcome<HashSet<Hash>> {
    // A search for each. Given `LISTED`, a planner that takes the table for small reads all of it.
    let sql = "SELECT hash FROM generate_series(1, length(?2), 32) n, LATERAL (
                   SELECT hash FROM blobs
                   WHERE tenant = ?1 AND hash = substring(?2 FROM n FOR 32) AND NOT damaged LIMIT 1
               ) found";
    let mut found = HashSet::new();
    for hashes in hashes.chunks(HASHES_AT_ONCE) {
        for row in db.query(sql, &params![tenant, joined(hashes)])? {
            found.insert(row.get(0)?);
        }
    }
    Ok(found)
}

/// Fails the transaction if any of these blobs has been deleted. It costs no trip of its own.
pub(super) fn require(db: &Connection, tenant: &str, hashes: &[Hash]) -> Outcome<()> {
    let sql = "SELECT 1 FROM generate_series(1, length(?2), 32) n WHERE (
                   SELECT 1 FROM blobs WHERE tenant = ?1 AND hash = substring(?2 FROM n FOR 32)
               ) IS NULL LIMIT 1";
    let check = |gone: Vec<Row>| if gone.is_empty() { Ok(()) } else { Err(Error::Swept.into()) };
    let mut chunks = hashes.chunks(HASHES_AT_ONCE);
    chunks.try_for_each(|hashes| db.expect(sql, &params![tenant, joined(hashes)], check))
}

/// The columns that `slot` reads, and then the blob's bytes if it has no slot.
const WHERE_STORED: &str = "pack, start, size, data";

fn slot(row: &Row) -> Outcome<Option<Slot>> {
    let Some(pack) = row.get(0)? else { return Ok(None) };
    Ok(Some(Slot { pack, start: row.get(1)?, size: row.get(2)? }))
}

#[derive(Default)]
pub(super) struct Ahead(Mutex<Fetched>);

#[derive(Default)]
struct Fetched {
    stored: HashMap<Hash, Vec<u8>>,
    oldest_first: VecDeque<Hash>,
    bytes: usize,
    /// How often each bundle or pack was asked for. No bundle is fetched twice.
    misses: HashMap<i64, u32>,
}

impl Ahead {
    fn kept(&self, hash: &Hash) -> Option<Vec<u8>> {
        let stored = lock(&self.0).stored.get(hash).cloned();
        codec::decode(&stored?, hash)
    }

    fn miss(&self, bundle_or_pack: i64) -> u32 {
        let mut fetched = lock(&self.0);
        let misses = fetched.misses.entry(bundle_or_pack).or_default();
        *misses = misses.saturating_add(1);
        *misses
    }

    /// The blob, and its neighbours with it if they seem wanted.
    pub fn get(
        &self,
        db: &dyn Db,
        bucket: Option<&Bucket>,
        tenant: &str,
        hash: &Hash,
    ) -> Outcome<Vec<u8>> {
        if let Some(bytes) = self.kept(hash) {
            return Ok(bytes);
        }
        let (bytes, bundle) = self.fetch(db, bucket, tenant, hash)?;
        if let Some(bundle) = bundle.filter(|bundle| self.miss(*bundle) == MISSES_BEFORE_ALL) {
            self.fetch_bundle(db, bucket, tenant, bundle)?;
        }
        Ok(bytes)
    }

    /// The blob and its bundle. If it is damaged or lost, that is what the caller must hear of, even
    /// if it cannot be noted.
    fn fetch(
        &self,
        db: &dyn Db,
        bucket: Option<&Bucket>,
        tenant: &str,
        hash: &Hash,
    ) -> Outcome<(Vec<u8>, Option<i64>)> {
        let sql =
            format!("SELECT {WHERE_STORED}, bundle FROM blobs WHERE tenant = ?1 AND hash = ?2");
        let (key, mut absent) = (params![tenant, *hash], None);
        loop {
            let row = db.first(&sql, &key)?.ok_or(BlobError::Missing(*hash))?;
            let (slot, bundle) = (slot(&row)?, row.get::<Option<i64>>(4)?);
            let read = match slot {
                None => Ok(codec::decode(row.get(3)?, hash)),
                Some(slot) => {
                    let is_more_wanted =
                        bundle.is_none() || self.miss(slot.pack) >= MISSES_BEFORE_ALL;
                    bucket.ok_or_else(binding::changed)?.blob(tenant, slot, hash, is_more_wanted)
                }
            };
            let pack = slot.map(|slot| slot.pack);
            match read {
                Ok(Some(bytes)) => return Ok((bytes, bundle)),
                Ok(None) => {
                    let sql = "UPDATE blobs SET damaged = TRUE WHERE tenant = ?1 AND hash = ?2";
                    let _ = db.execute(sql, &key);
                    return Err(BlobError::Damaged(*hash).into());
                }
                // A `collect` may have moved it to another pack.
                Err(Error::LostObject(_)) if absent != pack => absent = pack,
                Err(lost @ Error::LostObject(_)) => {
                    let sql =
                        "UPDATE blobs SET damaged = TRUE WHERE tenant || '' = ?1 AND pack = ?2";
                    let _ = db.execute(sql, &params![tenant, pack]);
                    return Err(lost.into());
                }
                Err(error) => return Err(Fault::from(error)),
            }
        }
    }

    fn fetch_bundle(
        &self,
        db: &dyn Db,
        bucket: Option<&Bucket>,
        tenant: &str,
        bundle: i64,
    ) -> Outcome<()> {
        let sql = format!(
            "SELECT {WHERE_STORED}, hash FROM blobs WHERE tenant || '' = ?1 AND bundle = ?2"
        );
        let mut packs = HashMap::new();
        for row in db.query(&sql, &params![tenant, bundle])? {
            let stored = match slot(&row)? {
                None => row.get(3)?,
                // What is wrong with a pack is for those to hear who ask for its blobs.
                Some(slot) => slot.within(packs.entry(slot.pack).or_insert_with(|| {
                    bucket.and_then(|it| it.pack(tenant, slot.pack).ok()).unwrap_or_default()
                })),
            };
            lock(&self.0).keep(row.get(4)?, stored.to_vec());
        }
        Ok(())
    }
}

impl Fetched {
    /// What a blob costs beyond its bytes.
    const OVERHEAD: usize = 128;

    fn keep(&mut self, hash: Hash, stored: Vec<u8>) {
        if self.stored.contains_key(&hash) {
            return;
        }
        self.bytes += stored.len() + Self::OVERHEAD;
        self.stored.insert(hash, stored);
        self.oldest_first.push_back(hash);
        while self.bytes > MAX_AHEAD_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.stored.remove(&oldest).map_or(0, |old| old.len() + Self::OVERHEAD);
        }
    }
}

pub(super) struct Reader {
    pub server: Arc<Server>,
    bucket: Option<Bucket>,
    ahead: Ahead,
}

impl Reader {
    pub fn new(server: Arc<Server>, bucket: Option<Bucket>) -> Reader {
        Reader { server, bucket, ahead: Ahead::default() }
    }

    pub fn for_caller<T>(&self, outcome: Outcome<T>) -> Result<T, BlobError> {
        self.server.explain(outcome).map_err(Error::into_blob_error)
    }
}

impl BlobRead for Reader {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        let tenant = &self.server.actor.tenant;
        self.for_caller(self.ahead.get(&*self.server, self.bucket.as_ref(), tenant, hash))
    }

    fn contains(&self, hash: &Hash) -> Result<bool, BlobError> {
        let tenant = &self.server.actor.tenant;
        let sql = "SELECT 1 FROM blobs WHERE tenant = ?1 AND hash = ?2 AND NOT damaged";
        Ok(self.for_caller(self.server.first(sql, &params![tenant, *hash]))?.is_some())
    }
}
