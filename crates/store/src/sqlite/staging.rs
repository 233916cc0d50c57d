//! A stage on disk: the first megabyte waits in memory for the commit, and the rest goes to packs.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead, BlobWrite};
use rusqlite::Connection;

use super::blobs::{self, Place};
use super::locks::Held;
use super::pack::{PackId, PackWriter};
use super::sys::Mode;
use super::{Home, PATIENCE, Shared, codec, short_hash};
use crate::sql::key::Key;
use crate::sql::{Fault, Outcome};
use crate::stage::Staging;
use crate::{Error, lock};

/// Up to this much is written inside the batch's transaction, and so needs no flush of its own.
const MAX_INLINE_BYTES: usize = 1 << 20;

/// For about this many bytes, a put trusts a committed copy only after reading it back. Past that
/// it trusts any that no read has found damaged, so that a snapshot does not read the whole store.
const VERIFIED_BYTES: usize = 1 << 20;

/// After this many puts, and again at each doubling, a stage tries to list the store's hashes.
const PUTS_BEFORE_LISTING: usize = 256;

/// Listing this many hashes costs about as much as looking one up.
const LISTED_PER_PUT: usize = 16;

pub(super) struct DiskStage {
    shared: Arc<Shared>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Keeps `collect` from deleting what this stage wrote or found.
    pin: Option<Held>,
    staged: HashMap<Hash, Place>,
    inline_bytes: usize,
    open_pack: Option<PackWriter>,
    /// Packs that no transaction has named, and which therefore go when the stage does.
    private_packs: Vec<PackId>,
    /// Why a pack could not be synced. The kernel may have dropped its bytes, so this is final.
    lost: Option<(io::ErrorKind, String)>,
    puts: usize,
    verified_bytes: usize,
    /// The short hashes committed when they were listed. Any other blob is stored without a query,
    /// at worst for a second time.
    listed: Option<HashSet<u64>>,
}

impl State {
    fn close_pack(&mut self) -> io::Result<()> {
        if let Some(pack) = &mut self.open_pack {
            pack.flush()?;
        }
        if let Some(Err(error)) = self.open_pack.take().map(PackWriter::finish) {
            self.lost = Some((error.kind(), error.to_string()));
        }
        self.lost.clone().map_or(Ok(()), |(kind, cause)| Err(io::Error::new(kind, cause)))
    }

    fn add(&mut self, home: &Home, hash: Hash, stored: &[u8]) -> io::Result<()> {
        if self.staged.contains_key(&hash) {
            return Ok(());
        }
        if self.open_pack.is_none() && self.inline_bytes + stored.len() <= MAX_INLINE_BYTES {
            self.inline_bytes += stored.len();
            self.staged.insert(hash, Place::Inline(stored.into()));
            return Ok(());
        }
        if self.open_pack.as_ref().is_some_and(PackWriter::is_full) {
            self.close_pack()?;
        }
        let pack = match &mut self.open_pack {
            Some(pack) => pack,
            none => {
                let pack = none.insert(home.packs.create()?);
                self.private_packs.push(pack.id);
                pack
            }
        };
        self.staged.insert(hash, Place::Packed(pack.append(stored)?));
        Ok(())
    }
}

impl DiskStage {
    pub fn new(shared: Arc<Shared>) -> DiskStage {
        DiskStage { shared, state: Mutex::default() }
    }

    pub fn belongs_to(&self, home: &Home) -> bool {
        self.shared.home.packs == home.packs
    }

    fn pinned(&self) -> Outcome<MutexGuard<'_, State>> {
        let mut state = lock(&self.state);
        if state.pin.is_none() {
            let pin = self.shared.home.locks.take(Key::Blobs, Mode::Shared, PATIENCE)?;
            state.pin = Some(pin.ok_or(Error::Busy)?);
        }
        Ok(state)
    }

    /// Whether a good copy is staged or committed.
    fn is_duplicate(&self, hash: &Hash, size: usize) -> Outcome<bool> {
        let mut state = self.pinned()?;
        if state.staged.contains_key(hash) {
            return Ok(true);
        }
        state.puts += 1;
        if state.listed.is_none()
            && state.puts >= PUTS_BEFORE_LISTING
            && state.puts.is_power_of_two()
        {
            state.listed = self.shared.short_hashes(state.puts * LISTED_PER_PUT)?;
        }
        if state.listed.as_ref().is_some_and(|listed| !listed.contains(&short_hash(hash))) {
            return Ok(false);
        }
        let verify = state.verified_bytes < VERIFIED_BYTES;
        drop(state);

        let is_committed = self.shared.has_blob(hash)?;
        if !is_committed || !verify {
            return Ok(is_committed);
        }
        lock(&self.state).verified_bytes += size;
        match self.shared.read_blob(hash) {
            Err(Fault::Store(Error::Blob(BlobError::Damaged(_)))) => Ok(false),
            read => Ok(read?.is_some()),
        }
    }

    fn store(&self, bytes: &[u8]) -> Outcome<Hash> {
        // Hashing and compressing are most of the work, so they happen outside the mutex.
        let hash = Hash::of(bytes);
        if !self.is_duplicate(&hash, bytes.len())? {
            let stored = codec::encode(bytes);
            lock(&self.state).add(&self.shared.home, hash, &stored)?;
        }
        Ok(hash)
    }

    fn read(&self, hash: &Hash) -> Outcome<Option<Vec<u8>>> {
        let state = self.pinned()?;
        let place = state.staged.get(hash).cloned();
        let buffered = match (&place, &state.open_pack) {
            (Some(Place::Packed(span)), Some(pack)) => pack.buffered(*span).map(<[u8]>::to_vec),
            _ => None,
        };
        drop(state);
        let stored = match place {
            None => return self.shared.read_blob(hash),
            Some(Place::Inline(stored)) => Some(stored.to_vec()),
            Some(Place::Packed(_)) if buffered.is_some() => buffered,
            Some(Place::Packed(span)) => self.shared.home.packs.read(span)?,
        };
        let bytes = stored.and_then(|stored| codec::decode(&stored, hash));
        Ok(Some(bytes.ok_or(BlobError::Damaged(*hash))?))
    }

    /// Whether sealing it would wait for nothing.
    pub fn is_in_memory(&self) -> bool {
        self.state.try_lock().is_ok_and(|state| state.open_pack.is_none())
    }

    /// Makes the packs durable, and lists all that was put so far. Later puts begin a new pack.
    pub fn seal(self: Arc<Self>) -> Outcome<Sealed> {
        let mut state = lock(&self.state);
        state.close_pack()?;
        let mut blobs: Vec<_> = state.staged.iter().map(|(h, place)| (*h, place.clone())).collect();
        let packs = state.private_packs.clone();
        drop(state);
        // In the index's order, each of its pages is written once.
        blobs.sort_unstable_by_key(|(hash, _)| *hash);
        Ok(Sealed { stage: self, blobs, packs })
    }
}

/// What one commit takes from a stage.
pub(super) struct Sealed {
    stage: Arc<DiskStage>,
    blobs: Vec<(Hash, Place)>,
    packs: Vec<PackId>,
}

impl Sealed {
    pub fn write(&self, db: &Connection) -> Outcome<()> {
        blobs::insert(db, &self.stage.shared.home, &self.blobs)?;
        // Even a commit that reports failure may have reached the disk, so from here on only
        // `collect` can tell whether these packs are needed.
        if !self.packs.is_empty() {
            lock(&self.stage.state).private_packs.retain(|pack| !self.packs.contains(pack));
        }
        Ok(())
    }

    /// After the commit: the stage reads these blobs from the store, and does not write them again.
    pub fn settle(&self) {
        let mut state = lock(&self.stage.state);
        for (hash, _) in &self.blobs {
            if let Some(Place::Inline(stored)) = state.staged.remove(hash) {
                state.inline_bytes -= stored.len();
            }
        }
        (state.listed, state.puts, state.verified_bytes) = (None, 0, 0);
    }
}

impl Drop for DiskStage {
    fn drop(&mut self) {
        for pack in &lock(&self.state).private_packs {
            // One that stays is an orphan, which `collect` removes.
            let _ = self.shared.home.packs.remove(*pack);
        }
    }
}

impl Staging for DiskStage {}

impl BlobRead for DiskStage {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        self.shared.for_blob_caller(self.read(hash))?.ok_or(BlobError::Missing(*hash))
    }

    fn contains(&self, hash: &Hash) -> Result<bool, BlobError> {
        let is_staged = self.pinned().map(|state| state.staged.contains_key(hash));
        Ok(self.shared.for_blob_caller(is_staged)? || self.shared.contains(hash)?)
    }
}

impl BlobWrite for DiskStage {
    fn put(&self, bytes: &[u8]) -> Result<Hash, BlobError> {
        self.shared.for_blob_caller(self.store(bytes))
    }
}
