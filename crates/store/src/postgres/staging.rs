//! A stage that keeps what is put on this machine, and sends it inside the commit.
//!
//! So a put costs no trip to the server, no half of a tree is ever there, and a commit that the
//! server forgot can simply be sent again. With a bucket, much at once goes there just before.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead, BlobWrite};

use super::blobs::{self, Reader};
use super::bucket::Bucket;
use super::bucket::packs::Shipped;
use super::connection::Connection;
use super::pool::{Held, Mode, Which};
use super::random;
use super::server::Server;
use crate::sql::key::Key;
use crate::sql::{Db, Outcome, params};
use crate::stage::Staging;
use crate::{Error, codec, lock};

/// This much is kept in memory before it goes to a file.
const BUFFER_BYTES: usize = 4 << 20;

/// A bundle holds about this much, with each blob counted as at least `MIN_BUNDLED_BYTES`.
const BUNDLE_BYTES: u64 = 1 << 20;
const MIN_BUNDLED_BYTES: usize = 1 << 10;
/// A larger blob is worth a trip of its own.
const MAX_BUNDLED_BYTES: usize = 128 << 10;

/// Less than this is sent without asking first what the server has.
const UNASKED_BYTES: u64 = 32 << 10;

/// A commit with no more than this of new blobs keeps them in the database, bucket or not.
const INLINE_BYTES: u64 = 256 << 10;

/// How many trees are remembered as recent, at least.
const RECENT_TREES: usize = 8192;

/// How long a stage waits for a `collect` to finish deleting.
const PIN_PATIENCE: Duration = Duration::from_secs(60);

/// The trees that this process has committed lately, the newer and the older. Hardly any is garbage,
/// so a step that builds on one need not keep `collect` waiting.
#[derive(Default)]
pub(super) struct Recent(Mutex<[HashSet<Hash>; 2]>);

impl Recent {
    pub fn note(&self, tree: Hash) {
        let [newer, older] = &mut *lock(&self.0);
        if newer.insert(tree) && newer.len() > RECENT_TREES {
            *older = std::mem::take(newer);
        }
    }

    fn has(&self, tree: &Hash) -> bool {
        lock(&self.0).iter().any(|trees| trees.contains(tree))
    }
}

pub(crate) struct Spool {
    committed: Reader,
    recent: Arc<Recent>,
    dir: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What it found committed, which a commit may build on and so must find again.
    found: HashSet<Hash>,
    /// Keeps `collect` from deleting that. It lapses with the connection.
    pin: Option<Held>,
    staged: HashMap<Hash, Place>,
    /// A file with no name, whose bytes `buffer` continues.
    file: Option<File>,
    file_bytes: u64,
    buffer: Vec<u8>,
    bundler: Bundler,
}

#[derive(Clone, Copy)]
struct Place {
    start: u64,
    length: usize,
    bundle: Option<i64>,
}

impl State {
    fn read(&self, place: Place) -> io::Result<Vec<u8>> {
        match (place.start.checked_sub(self.file_bytes), &self.file) {
            (None, Some(file)) => {
                let mut stored = vec![0; place.length];
                file.read_exact_at(&mut stored, place.start).map(|()| stored)
            }
            (start, _) => Ok(self.buffer[start.unwrap_or(0) as usize..][..place.length].to_vec()),
        }
    }
}

/// The bundle that is being filled, and the room left in it.
#[derive(Default)]
pub(super) struct Bundler(i64, u64);

impl Bundler {
    /// The bundle of the next blob, if it is small enough for one.
    pub fn place(&mut self, length: usize) -> Option<i64> {
        if length > MAX_BUNDLED_BYTES {
            return None;
        }
        if self.1 == 0 {
            *self = Bundler(random(), BUNDLE_BYTES);
        }
        self.1 = self.1.saturating_sub(length.max(MIN_BUNDLED_BYTES) as u64);
        Some(self.0)
    }
}

impl Spool {
    pub(super) fn new(committed: Reader, recent: Arc<Recent>, dir: PathBuf) -> Spool {
        Spool { committed, recent, dir, state: Mutex::default() }
    }

    pub(super) fn belongs_to(&self, server: &Server) -> bool {
        let ours = &self.committed.server;
        (&ours.pool.address.shown, &ours.actor.tenant)
            == (&server.pool.address.shown, &server.actor.tenant)
    }

    pub(super) fn pin(&self) -> Outcome<()> {
        if lock(&self.state).pin.is_none() {
            // Not under the mutex, which a commit takes while it has a connection.
            let server = &self.committed.server;
            let pin = server.with(Which::Main, |db| {
                Ok(db
                    .take(server.key(Key::Blobs), Mode::Shared, PIN_PATIENCE)?
                    .ok_or(Error::Busy)?)
            })?;
            lock(&self.state).pin.get_or_insert(pin);
        }
        Ok(())
    }

    fn store(&self, bytes: &[u8]) -> Outcome<Hash> {
        // Hashing and compressing are most of the work, so they happen outside the mutex.
        let hash = Hash::of(bytes);
        if lock(&self.state).staged.contains_key(&hash) {
            return Ok(hash);
        }
        let stored = codec::encode(bytes);
        let state = &mut *lock(&self.state);
        if state.buffer.len() >= BUFFER_BYTES {
            self.spill(state).map_err(|error| {
                let dir = self.dir.display();
                Error::Storage(format!("cannot write in {dir}: {error}; free some space there"))
            })?;
        }
        let (start, length) = (state.file_bytes + state.buffer.len() as u64, stored.len());
        let bundle = state.bundler.place(length);
        state.buffer.extend(stored);
        state.staged.insert(hash, Place { start, length, bundle });
        Ok(hash)
    }

    fn spill(&self, state: &mut State) -> io::Result<()> {
        let file = match &mut state.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.dir)?),
        };
        file.write_all_at(&state.buffer, state.file_bytes)?;
        state.file_bytes += state.buffer.len() as u64;
        state.buffer.clear();
        Ok(())
    }

    fn staged(&self, hash: &Hash) -> Outcome<Option<Vec<u8>>> {
        let state = lock(&self.state);
        let stored = state.staged.get(hash).map(|place| state.read(*place)).transpose()?;
        drop(state);
        let decode =
            |stored: Vec<u8>| codec::decode(&stored, hash).ok_or(BlobError::Damaged(*hash));
        Ok(stored.map(decode).transpose()?)
    }
}

/// What one commit takes from its stages: all that was put in them so far.
pub(crate) struct Upload {
    stages: Vec<Arc<Spool>>,
    /// By hash, so that two commits which share blobs lock their rows in one order.
    blobs: Vec<Staged>,
    found: Vec<Hash>,
    shipped: Shipped,
}

/// With the index of its stage.
type Staged = (Hash, Place, usize);

fn size(blobs: &[Staged]) -> u64 {
    blobs.iter().map(|(_, place, _)| place.length as u64).sum()
}

impl Upload {
    pub fn of(stages: Vec<Arc<Spool>>) -> Upload {
        let (mut blobs, mut found) = (Vec::new(), Vec::new());
        for (index, stage) in stages.iter().enumerate() {
            let state = lock(&stage.state);
            blobs.extend(state.staged.iter().map(|(hash, place)| (*hash, *place, index)));
            found.extend(&state.found);
        }
        blobs.sort_unstable_by_key(|(hash, ..)| *hash);
        blobs.dedup_by_key(|(hash, ..)| *hash);
        Upload { stages, blobs, found, shipped: Shipped::default() }
    }

    pub fn is_large(&self) -> bool {
        size(&self.blobs) > INLINE_BYTES
    }

    fn missing(&self, db: &dyn Db, tenant: &str) -> Outcome<Vec<Staged>> {
        let mut missing = self.blobs.clone();
        if size(&missing) > UNASKED_BYTES {
            let hashes: Vec<Hash> = missing.iter().map(|(hash, ..)| *hash).collect();
            let present = blobs::present(db, tenant, &hashes)?;
            missing.retain(|(hash, ..)| !present.contains(hash));
        }
        Ok(missing)
    }

    fn stored(&self, (_, place, stage): Staged) -> Outcome<Vec<u8>> {
        Ok(lock(&self.stages[stage].state).read(place)?)
    }

    /// Before the transaction: puts the new blobs in the bucket, unless they are few.
    pub(super) fn ship(&mut self, server: &Server, bucket: &Bucket) -> Outcome<()> {
        let mut missing = self.missing(server, &server.actor.tenant)?;
        if size(&missing) > INLINE_BYTES {
            // As they were put, so that neighbours share a pack.
            missing.sort_unstable_by_key(|(_, place, stage)| (*stage, place.start));
            let blobs = missing.into_iter().map(|blob| Ok((blob.0, self.stored(blob)?)));
            self.shipped = Shipped::upload(server, bucket, blobs)?;
        }
        Ok(())
    }

    /// Whatever is neither committed nor in a pack by now goes into the database itself, so a
    /// `collect` since `ship` costs nothing.
    pub(super) fn write(&self, db: &Connection, server: &Server) -> Outcome<()> {
        if self.blobs.is_empty() && self.found.is_empty() {
            return Ok(());
        }
        let (tenant, principal) = (&server.actor.tenant, &server.actor.principal);
        db.send("SELECT pg_advisory_xact_lock_shared(?1)", &params![server.key(Key::Sweep)])?;
        blobs::require(db, tenant, &self.found)?;
        let slots = self.shipped.claim(db, tenant)?;
        let sql = "INSERT INTO blobs (tenant, hash, principal, bundle, data, pack, start, size)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (tenant, hash) DO UPDATE
                   SET data = ?5, pack = ?6, start = ?7, size = ?8, damaged = FALSE WHERE blobs.damaged";
        for blob @ (hash, place, _) in self.missing(db, tenant)? {
            let slot = slots.get(&hash);
            let data = if slot.is_some() { Vec::new() } else { self.stored(blob)? };
            let mut row = params![tenant, hash, principal, place.bundle, data];
            row.extend(params![
                slot.map(|slot| slot.pack),
                slot.map(|slot| slot.start),
                slot.map(|slot| slot.size)
            ]);
            db.send(sql, &row)?;
        }
        Ok(())
    }

    /// After the commit: the stages read these blobs from the server, and do not send them again.
    pub fn settle(&self) {
        for stage in &self.stages {
            let is_sent =
                |hash: &Hash| self.blobs.binary_search_by_key(hash, |blob| blob.0).is_ok();
            let State { staged, found, .. } = &mut *lock(&stage.state);
            found.extend(staged.extract_if(|hash, _| is_sent(hash)).map(|(hash, _)| hash));
        }
    }
}

impl Staging for Spool {}

impl BlobRead for Spool {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        if let Some(bytes) = self.committed.for_caller(self.staged(hash))? {
            return Ok(bytes);
        }
        let bytes = self.committed.get(hash)?;
        lock(&self.state).found.insert(*hash);
        Ok(bytes)
    }

    fn contains(&self, hash: &Hash) -> Result<bool, BlobError> {
        if lock(&self.state).staged.contains_key(hash) {
            return Ok(true);
        }
        if !self.recent.has(hash) {
            self.committed.for_caller(self.pin())?;
        }
        let is_found = self.committed.contains(hash)?;
        lock(&self.state).found.extend(is_found.then_some(*hash));
        Ok(is_found)
    }
}

impl BlobWrite for Spool {
    fn put(&self, bytes: &[u8]) -> Result<Hash, BlobError> {
        self.committed.for_caller(self.store(bytes))
    }
}
