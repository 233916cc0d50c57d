//! The `packs` table: a pack's way from before its upload to after its deletion.
//!
//! A pack's id is used once. Its row is there before its object, and both the commit that claims it
//! and the `collect` that abandons it must find that row `pending`. So no clock decides what is
//! safe, and nothing is deleted that this database did not put there.

use std::collections::{BTreeSet, HashMap};

use outboard_core::Hash;

use super::{Bucket, PACK_BYTES, PACK_HEADER, Slot, binding};
use crate::postgres::random;
use crate::postgres::server::{Server, Turn};
use crate::sql::key::Key;
use crate::sql::{Db, Fault, Outcome, params};
use crate::{Error, codec};

/// Packs that one caller uploads at once.
const PARALLEL: usize = 4;

/// An upload that has had no commit for this long is given up.
const UPLOAD_PATIENCE: &str = "interval '1 hour'";
/// Its writer may only be suspended, and finish it yet, so it is deleted again for this long.
const ABANDONED_MEMORY: &str = "interval '30 days'";

/// Blobs that are in the bucket, for a transaction to claim.
#[derive(Default)]
pub(crate) struct Shipped(HashMap<Hash, Slot>);

impl Shipped {
    /// Uploads stored blobs, in this order. It must not be called inside a transaction.
    pub fn upload(
        server: &Server,
        bucket: &Bucket,
        blobs: impl Iterator<Item = Outcome<(Hash, Vec<u8>)>>,
    ) -> Outcome<Shipped> {
        let (mut slots, mut packs) = (HashMap::new(), Vec::<(i64, Vec<u8>)>::new());
        for blob in blobs {
            let (hash, stored) = blob?;
            if packs.last().is_none_or(|(_, bytes)| bytes.len() >= PACK_BYTES) {
                if packs.len() == PARALLEL {
                    put(server, bucket, std::mem::take(&mut packs))?;
                }
                packs.push((random(), PACK_HEADER.to_vec()));
            }
            let (pack, bytes) = packs.last_mut().expect("one is open");
            let (start, size) = (bytes.len() as u64, stored.len() as u64);
            slots.insert(hash, Slot { pack: *pack, start, size });
            bytes.extend(stored);
        }
        if !packs.is_empty() {
            put(server, bucket, packs)?;
        }
        Ok(Shipped(slots))
    }

    /// The slots in those packs that no `collect` has abandoned meanwhile.
    pub fn claim(&self, db: &dyn Db, tenant: &str) -> Outcome<HashMap<Hash, Slot>> {
        let sql =
            "UPDATE packs SET state = 'live' WHERE tenant = ?1 AND id = ?2 AND state = 'pending'
                   RETURNING id";
        let keys = Vec::from_iter(self.packs().into_iter().map(|pack| params![tenant, pack]));
        let claimed = db.query_each(sql, &keys)?;
        let claimed = claimed.iter().map(|row| row.get(0)).collect::<Outcome<BTreeSet<i64>>>()?;
        let mut slots = self.0.clone();
        slots.retain(|_, slot| claimed.contains(&slot.pack));
        Ok(slots)
    }

    fn packs(&self) -> BTreeSet<i64> {
        self.0.values().map(|slot| slot.pack).collect()
    }
}

fn put(server: &Server, bucket: &Bucket, packs: Vec<(i64, Vec<u8>)>) -> Outcome<()> {
    let (tenant, principal) = (&server.actor.tenant, &server.actor.principal);
    let sql =
        "INSERT INTO packs (tenant, id, principal, size, state) VALUES (?1, ?2, ?3, ?4, 'pending')";
    let rows = packs.iter().map(|(id, bytes)| params![tenant, *id, principal, bytes.len() as u64]);
    let rows = Vec::from_iter(rows);
    server.write(Turn::Shared, |db| {
        binding::confirm(&**db, bucket)?;
        db.send_each(sql, &rows)
    })?;
    Ok(bucket.put(tenant, packs)?)
}

/// A good blob, as it is stored, and the pack that it is to leave.
pub(crate) struct Moving {
    pub hash: Hash,
    pub stored: Vec<u8>,
    pub from: Option<i64>,
}

/// Gathers blobs into new packs. Each keeps its place until it has been read back from the new one.
pub(crate) struct Mover<'a> {
    server: &'a Server,
    bucket: &'a Bucket,
    waiting: Vec<Moving>,
    bytes: usize,
    moved: u64,
}

impl<'a> Mover<'a> {
    pub fn new(server: &'a Server, bucket: &'a Bucket) -> Mover<'a> {
        Mover { server, bucket, waiting: Vec::new(), bytes: 0, moved: 0 }
    }

    pub fn add(&mut self, blob: Moving) -> Outcome<()> {
        self.bytes += blob.stored.len();
        self.waiting.push(blob);
        if self.bytes >= PACK_BYTES { self.flush() } else { Ok(()) }
    }

    /// How many blobs have moved.
    pub fn finish(mut self) -> Outcome<u64> {
        if !self.waiting.is_empty() {
            self.flush()?;
        }
        Ok(self.moved)
    }

    fn flush(&mut self) -> Outcome<()> {
        let (server, tenant) = (self.server, &self.server.actor.tenant);
        let mut blobs = std::mem::take(&mut self.waiting);
        self.bytes = 0;
        let stored = blobs.iter().map(|blob| Ok((blob.hash, blob.stored.clone())));
        let shipped = Shipped::upload(server, self.bucket, stored)?;
        for pack in shipped.packs() {
            let bytes = self.bucket.fetch(tenant, pack, None)?;
            let is_wrong = |blob: &Moving| {
                let slot = shipped.0[&blob.hash];
                slot.pack == pack && slot.within(&bytes) != blob.stored
            };
            if blobs.iter().any(is_wrong) {
                let url = &self.bucket.client.url;
                let why = format!("the bucket at {url} gave back other bytes than it was sent");
                return Err(Error::BadBucket(why).into());
            }
        }
        // The order in which commits lock these rows.
        blobs.sort_unstable_by_key(|blob| blob.hash);
        let sql = "UPDATE blobs SET pack = ?4, start = ?5, size = ?6, data = '', damaged = FALSE
                   WHERE tenant = ?1 AND hash = ?2 AND pack IS NOT DISTINCT FROM ?3";
        self.moved += server.write(Turn::Shared, |db| {
            let slots = shipped.claim(&**db, tenant)?;
            let rows = blobs.iter().filter_map(|blob| {
                let slot = slots.get(&blob.hash)?;
                Some(params![tenant, blob.hash, blob.from, slot.pack, slot.start, slot.size])
            });
            db.execute_each(sql, &Vec::from_iter(rows))
        })?;
        Ok(())
    }
}

/// Takes out of the bucket every byte that is none of the tenant's blobs.
pub(crate) fn reclaim(server: &Server, bucket: &Bucket) -> Outcome<()> {
    rewrite(server, bucket)?;
    let tenant = &server.actor.tenant;
    let doomed = server.write(Turn::Shared, |db| bury(&**db, server, bucket))?;
    bucket.delete(tenant, &doomed)?;
    let sql = format!(
        "DELETE FROM packs WHERE tenant = ?1 AND id = ?2
         AND (state = 'dead' OR at < now() - {ABANDONED_MEMORY})"
    );
    let keys = Vec::from_iter(doomed.iter().map(|pack| params![tenant, *pack]));
    server.write(Turn::Shared, |db| db.send_each(&sql, &keys))
}

/// Empties each pack that holds any garbage, since that may be a file which had to go.
fn rewrite(server: &Server, bucket: &Bucket) -> Outcome<()> {
    let (tenant, mut mover) = (&server.actor.tenant, Mover::new(server, bucket));
    let sparse = "SELECT id FROM packs WHERE tenant = ?1 AND state = 'live'
                  AND size - ?2 > (SELECT sum(size) FROM blobs WHERE pack = packs.id) ORDER BY at";
    for row in server.query(sparse, &params![tenant, PACK_HEADER.len() as u64])? {
        let pack = row.get(0)?;
        let bytes = match bucket.fetch(tenant, pack, None) {
            Err(Error::LostObject(_)) => continue,
            fetched => fetched.map_err(Fault::from)?,
        };
        let sql = "SELECT hash, start, size FROM blobs WHERE tenant || '' = ?1 AND pack = ?2
                   ORDER BY start";
        for row in server.query(sql, &params![tenant, pack])? {
            let (hash, slot) = (row.get(0)?, Slot { pack, start: row.get(1)?, size: row.get(2)? });
            let stored = slot.within(&bytes);
            // A damaged blob stays behind, and its pack with it.
            if codec::decode(stored, &hash).is_some() {
                mover.add(Moving { hash, stored: stored.to_vec(), from: Some(pack) })?;
            }
        }
    }
    mover.finish().map(drop)
}

/// Gives the packs that nothing can come to need any more.
fn bury(db: &dyn Db, server: &Server, bucket: &Bucket) -> Outcome<Vec<i64>> {
    binding::confirm(db, bucket)?;
    let (tenant, backup) = (params![&server.actor.tenant], server.key(Key::Backup));
    let abandon = format!(
        "UPDATE packs SET state = 'abandoned'
         WHERE tenant = ?1 AND state = 'pending' AND at < now() - {UPLOAD_PATIENCE}"
    );
    db.execute(&abandon, &tenant)?;
    // What a running backup may need is left to the next `collect`.
    let unless_backing_up = "SELECT 1 WHERE pg_try_advisory_xact_lock(?1)";
    let empty = "UPDATE packs SET state = 'dead' WHERE tenant = ?1 AND state = 'live'
                 AND NOT EXISTS (SELECT 1 FROM blobs WHERE pack = packs.id)";
    if db.first(unless_backing_up, &params![backup])?.is_some() && db.execute(empty, &tenant)? > 0 {
        db.execute("UPDATE bucket SET burials = burials + 1", &[])?;
    }
    let sql = "SELECT id FROM packs WHERE tenant = ?1 AND state IN ('dead', 'abandoned')";
    db.query(sql, &tenant)?.iter().map(|row| row.get(0)).collect()
}
