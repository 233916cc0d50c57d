//! Packs of blobs in S3. The database says which packs there are, and what is in each.

pub(super) mod binding;
mod cache;
mod client;
pub(super) mod packs;
mod settings;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use outboard_core::Hash;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::cache::Cache;
use self::client::Client;
pub use self::settings::BucketSettings;
use crate::sql::key::short_hash;
use crate::{Error, Result, codec, lock};

/// How long a call waits for S3 to come back before it fails.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);
/// The same for one that keeps a person, or other processes, waiting.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);

/// A pack is closed once it holds this much. It is fetched whole, so it must stay small.
pub(super) const PACK_BYTES: usize = 4 << 20;
const PACK_HEADER: &[u8] = b"outboard pack 1\n";

/// The object that tells this database's folder from an empty place.
const MARKER: (&str, &[u8]) = ("outboard", b"outboard blobs 1\n");

/// Commits that upload at once. Each holds a few packs in memory.
const MAX_UPLOADS: usize = 8;

/// Where a stored blob is in its pack.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Slot {
    pub pack: i64,
    pub start: u64,
    pub size: u64,
}

impl Slot {
    fn range(self) -> Range<u64> {
        self.start..self.start.saturating_add(self.size)
    }

    /// No bytes, if the pack was cut short.
    pub fn within(self, pack: &[u8]) -> &[u8] {
        let Range { start, end } = self.range();
        pack.get(start as usize..end as usize).unwrap_or_default()
    }
}

/// One database's folder. Calls block, and clones share everything but their patience.
#[derive(Clone)]
pub(crate) struct Bucket {
    client: Client,
    folder: String,
    cache: Arc<Cache>,
    /// So that readers who miss the same pack fetch it once.
    turns: Arc<[Mutex<()>; 64]>,
    uploads: Arc<Semaphore>,
}

impl Bucket {
    fn new(settings: &BucketSettings, url: &str, folder: &str) -> Result<Bucket> {
        Ok(Bucket {
            client: Client::new(settings, format!("{url}/{folder}"), OUTAGE_PATIENCE)?,
            folder: folder.to_owned(),
            cache: Arc::new(Cache::new(settings.cache_dir.clone(), settings.cache_bytes)),
            turns: Arc::new(std::array::from_fn(|_| Mutex::default())),
            uploads: Arc::new(Semaphore::new(MAX_UPLOADS)),
        })
    }

    /// A handle that does not wait out an outage.
    pub fn impatient(&self) -> Bucket {
        let mut bucket = self.clone();
        bucket.client.patience = SHORT_PATIENCE;
        bucket
    }

    pub async fn place_for_upload(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.uploads).acquire_owned().await.expect("it is never closed")
    }

    fn mark(&self) -> Result<()> {
        self.client.put(vec![(MARKER.0.to_owned(), MARKER.1.to_vec())])
    }

    fn check_marker(&self) -> Result<()> {
        match self.client.get(MARKER.0, None)? {
            Some(_) => Ok(()),
            None => Err(Error::BadBucket(format!(
                "this database's blobs are in {}, which this S3 server does not have; check \
                 AWS_ENDPOINT_URL, or restore from a backup",
                self.client.url
            ))),
        }
    }

    /// `None` unless the slot holds the bytes that `hash` names. With `is_more_wanted`, the rest of
    /// the pack is fetched too.
    pub fn blob(
        &self,
        tenant: &str,
        slot: Slot,
        hash: &Hash,
        is_more_wanted: bool,
    ) -> Result<Option<Vec<u8>>> {
        let name = self.cached_name(tenant, slot.pack);
        let cached = || {
            let bytes = codec::decode(&self.cache.read(&name, Some(slot.range()))?, hash);
            if bytes.is_none() {
                self.cache.remove(&name);
            }
            bytes
        };
        if let Some(bytes) = cached() {
            return Ok(Some(bytes));
        }
        let turn = self.turn(slot.pack);
        if let Some(bytes) = cached() {
            return Ok(Some(bytes));
        }
        if is_more_wanted && self.cache.limit >= 2 * PACK_BYTES as u64 {
            let pack = self.fetch(tenant, slot.pack, None)?;
            self.cache.keep(&name, &pack);
            return Ok(codec::decode(slot.within(&pack), hash));
        }
        drop(turn);
        Ok(codec::decode(&self.fetch(tenant, slot.pack, Some(slot.range()))?, hash))
    }

    /// From the cache if it is there, and unchecked.
    pub fn pack(&self, tenant: &str, pack: i64) -> Result<Vec<u8>> {
        let (name, _turn) = (self.cached_name(tenant, pack), self.turn(pack));
        match self.cache.read(&name, None) {
            Some(bytes) => Ok(bytes),
            None => self.fetch(tenant, pack, None).inspect(|bytes| self.cache.keep(&name, bytes)),
        }
    }

    /// From S3 itself, and unchecked.
    pub fn fetch(&self, tenant: &str, pack: i64, range: Option<Range<u64>>) -> Result<Vec<u8>> {
        let key = key(tenant, pack);
        if let Some(bytes) = self.client.get(&key, range)? {
            return Ok(bytes);
        }
        self.check_marker()?;
        Err(Error::LostObject(format!("{}/{key}", self.client.url)))
    }

    fn put(&self, tenant: &str, packs: Vec<(i64, Vec<u8>)>) -> Result<()> {
        for (pack, bytes) in &packs {
            self.cache.keep(&self.cached_name(tenant, *pack), bytes);
        }
        self.client.put(packs.into_iter().map(|(pack, bytes)| (key(tenant, pack), bytes)).collect())
    }

    fn delete(&self, tenant: &str, packs: &[i64]) -> Result<()> {
        packs.iter().for_each(|pack| self.cache.remove(&self.cached_name(tenant, *pack)));
        self.client.delete(&Vec::from_iter(packs.iter().map(|pack| key(tenant, *pack))))
    }

    fn turn(&self, pack: i64) -> MutexGuard<'_, ()> {
        lock(&self.turns[pack as usize % self.turns.len()])
    }

    fn cached_name(&self, tenant: &str, pack: i64) -> String {
        format!("{}-{}", self.folder, file_name(tenant, pack))
    }
}

/// Below the folder. A tenant's name may hold anything, so a hash stands for it.
fn key(tenant: &str, pack: i64) -> String {
    format!("{:016x}/{pack:016x}.pack", short_hash(&Hash::of(tenant.as_bytes())))
}

pub(super) fn file_name(tenant: &str, pack: i64) -> String {
    key(tenant, pack).replace('/', "-")
}
