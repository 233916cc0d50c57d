//! Garbage collection beside running sessions.
//!
//! A new event's tree holds only blobs that an older event reaches, or that a stage put or found,
//! and a stage in use shares the `Blobs` lock. So once that lock is ours alone and the newest
//! events are marked, what is unmarked can go. Sessions wait only for that short part.

use std::collections::HashMap;
use std::time::Duration;

use outboard_core::Hash;
use rusqlite::params;

use super::pack::{self, PackId, Span};
use super::sys::Mode;
use super::writer::Durability::{Deferred, Flushed};
use super::{Shared, database};
use crate::sql::Outcome;
use crate::sql::key::Key;
use crate::sql::marks::{self, Marks};
use crate::sql::sessions;
use crate::{Collected, Error, Reach};

/// A pack is rewritten when at least one part in this many is garbage.
const SPARSE: u64 = 5;

/// Pages given back in one transaction, so that other writers get their turn in between.
const VACUUM_PAGES: u32 = 2048;

/// Writers wait while the log is emptied, so that does not wait long for readers.
const CHECKPOINT_PATIENCE: Duration = Duration::from_millis(200);

pub(super) fn run(shared: &Shared, reach: Reach, patience: Duration) -> Outcome<Collected> {
    let home = shared.home.clone();
    let exclusive = |key| -> Outcome<_> {
        Ok(shared.home.locks.take(key, Mode::Exclusive, patience)?.ok_or(Error::Busy)?)
    };
    let _only_collector = exclusive(Key::Collector)?;
    shared.writer.write_blocking(Flushed, move |db| sessions::prune(db, &*home))?;

    let mut marks = Marks::default();
    let update = |marks: &mut Marks| {
        shared.with_reader(|db| marks.update(db, &shared.home.actor.tenant, shared, reach))
    };
    let removals = || shared.with_reader(|db| marks::removals(db, &shared.home.actor.tenant));
    update(&mut marks)?;
    let removed = removals()?;
    let mut garbage = unmarked(shared, &marks)?;

    let no_stages = exclusive(Key::Blobs)?;
    update(&mut marks)?;
    if removals()? != removed {
        garbage = unmarked(shared, &marks)?;
    }
    garbage.retain(|hash| !marks.blobs.contains(hash));
    let mut collected = delete(shared, garbage)?;
    // No stage is left that could name one of these in a later commit.
    let packs = shared.home.packs.list()?;
    drop(no_stages);

    collected.bytes += shrink_packs(shared, packs)?;
    shrink_database(shared)?;
    Ok(collected)
}

fn unmarked(shared: &Shared, marks: &Marks) -> Outcome<Vec<Hash>> {
    shared.with_reader(|db| {
        let mut select = db.prepare("SELECT hash FROM blobs WHERE tenant = ?1")?;
        let hashes = select.query_map([&shared.home.actor.tenant], |row| row.get(0).map(Hash))?;
        let unmarked = hashes.filter(|hash| !hash.as_ref().is_ok_and(|h| marks.blobs.contains(h)));
        Ok(unmarked.collect::<Result<_, _>>()?)
    })
}

/// In one transaction, so that a tree whose root is present is always whole.
fn delete(shared: &Shared, garbage: Vec<Hash>) -> Outcome<Collected> {
    let tenant = shared.home.actor.tenant.clone();
    shared.writer.write_blocking(Flushed, move |db| {
        let mut delete = db.prepare(
            "DELETE FROM blobs WHERE tenant = ?1 AND hash = ?2
             RETURNING iif(pack IS NULL, length, 0)",
        )?;
        let mut collected = Collected::default();
        for hash in &garbage {
            let inline_bytes: i64 = delete.query_one(params![tenant, hash.0], |row| row.get(0))?;
            collected.blobs += 1;
            collected.bytes += inline_bytes.max(0) as u64;
        }
        Ok(collected)
    })
}

/// Removes the packs that no row names and rewrites the sparse ones. Returns the bytes freed.
fn shrink_packs(shared: &Shared, packs: Vec<(PackId, u64)>) -> Outcome<u64> {
    let mut contents: HashMap<PackId, Vec<(Span, Hash)>> = HashMap::new();
    shared.with_reader(|db| {
        let mut select = db.prepare(
            "SELECT pack, start, length, hash FROM blobs WHERE +tenant = ?1 AND pack IS NOT NULL",
        )?;
        let mut rows = select.query([&shared.home.actor.tenant])?;
        while let Some(row) = rows.next()? {
            let span = Span { pack: row.get(0)?, start: row.get(1)?, length: row.get(2)? };
            contents.entry(span.pack).or_default().push((span, Hash(row.get(3)?)));
        }
        Ok(())
    })?;

    // The empty ones first: on a full disk they make the room that rewriting needs.
    let (used, empty): (Vec<_>, _) = packs.into_iter().partition(|(p, _)| contents.contains_key(p));
    let mut freed = 0;
    for (pack, size) in empty {
        shared.home.packs.remove(pack)?;
        freed += size;
    }
    for (pack, size) in used {
        let blobs = contents.remove(&pack).unwrap_or_default();
        let lengths = blobs.iter().map(|(span, _)| span.length as u64);
        let garbage =
            size.saturating_sub(lengths.fold(pack::HEADER.len() as u64, u64::saturating_add));
        if garbage * SPARSE >= size && repack(shared, blobs)? {
            shared.home.packs.remove(pack)?;
            freed += garbage;
        }
    }
    Ok(freed)
}

/// Moves the blobs to a new pack. False if one cannot be read: a damaged pack stays as it is.
fn repack(shared: &Shared, mut blobs: Vec<(Span, Hash)>) -> Outcome<bool> {
    let packs = &shared.home.packs;
    blobs.sort_unstable();
    let mut writer = packs.create()?;
    let new_pack = writer.id;
    let copy = move || {
        let mut moves = Vec::new();
        for (old, hash) in blobs {
            let Some(stored) = packs.read(old)? else { return Ok(None) };
            moves.push((hash, old.pack, writer.append(&stored)?));
        }
        writer.finish().map(|()| Some(moves))
    };
    let moves = match copy() {
        Ok(Some(moves)) => moves,
        failed => {
            packs.remove(new_pack)?;
            return Ok(failed.map(|_| false)?);
        }
    };
    let tenant = shared.home.actor.tenant.clone();
    shared.writer.write_blocking(Flushed, move |db| {
        // A session may have stored the blob again meanwhile, and then its copy wins.
        let mut update = db.prepare(
            "UPDATE blobs SET pack = ?4, start = ?5 WHERE tenant = ?1 AND hash = ?2 AND pack = ?3",
        )?;
        for (hash, old_pack, new) in &moves {
            update.execute(params![tenant, hash.0, old_pack, new.pack, new.start])?;
        }
        Ok(true)
    })
}

fn shrink_database(shared: &Shared) -> Outcome<()> {
    let vacuum = |db: &rusqlite::Connection| {
        let mut freed = 0;
        db.pragma(None, "incremental_vacuum", VACUUM_PAGES, |_| {
            freed += 1;
            Ok(())
        })?;
        Ok(freed)
    };
    while shared.writer.write_blocking(Deferred, vacuum)? == VACUUM_PAGES {}
    let mut db = database::connect(&shared.home.dir)?;
    Ok(database::empty_wal(&mut db, CHECKPOINT_PATIENCE)?)
}
