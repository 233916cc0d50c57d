//! Committing changes to memory, inside the caller's transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outboard_core::Hash;
use outboard_core::memory::{Version, check_content, check_path, check_store};

use super::heads::{Head, LISTING_PAYS};
use super::rows::{NEWEST, closing_name, kind_name};
use super::{Changes, Seen};
use crate::sql::{Db, Outcome, params};
use crate::{Actor, Error, codec};

/// Saving the same bytes again heals a damaged copy.
const SAVE_CONTENT: &str =
    "INSERT INTO memory_contents (tenant, hash, principal, data) VALUES (?1, ?2, ?3, ?4)
     ON CONFLICT (tenant, hash) DO UPDATE SET data = ?4 WHERE memory_contents.data <> ?4";

pub(crate) fn clock(db: &dyn Db, tenant: &str) -> Outcome<u64> {
    let row = db.first("SELECT clock FROM memory_clocks WHERE tenant = ?1", &params![tenant])?;
    row.map_or(Ok(0), |row| row.get(0))
}

pub(crate) fn apply(db: &dyn Db, actor: &Actor, changes: &Changes) -> Outcome<()> {
    let tenant = &actor.tenant;
    add_versions(db, actor, &changes.versions)?;
    mask(db, actor, &changes.masked)?;

    let closings = changes.closed.iter().map(|(number, closed)| {
        params![tenant, *number, closing_name(closed.how), &closed.person, closed.at]
    });
    let closed = db.execute_each(
        "UPDATE memory_versions SET closed = ?3, closed_by = ?4, closed_at = ?5
         WHERE tenant = ?1 AND number = ?2 AND until = 0 AND closed IS NULL",
        &closings.collect::<Vec<_>>(),
    )?;
    if closed != changes.closed.len() as u64 {
        return Err(Error::MemoryMoved.into());
    }

    let reads = changes.reads.iter().map(|read| {
        let (Seen::Version(number) | Seen::StoreAt(number)) = read.seen;
        let whole = matches!(read.seen, Seen::StoreAt(_));
        params![
            tenant,
            &read.store,
            whole,
            number,
            read.session,
            &actor.principal,
            read.step,
            read.at
        ]
    });
    db.send_each(
        "INSERT INTO memory_reads (tenant, store, whole, number, session, principal, step, at)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO NOTHING",
        &reads.collect::<Vec<_>>(),
    )?;
    Ok(())
}

fn mask(db: &dyn Db, actor: &Actor, masked: &BTreeMap<u64, Arc<[u8]>>) -> Outcome<()> {
    if masked.is_empty() {
        return Ok(());
    }
    let tenant = &actor.tenant;
    for (number, content) in masked {
        let hash = Hash::of(content);
        db.execute(SAVE_CONTENT, &params![tenant, hash, &actor.principal, codec::encode(content)])?;
        db.execute(
            "UPDATE memory_versions SET hash = ?3, size = ?4 WHERE tenant = ?1 AND number = ?2",
            &params![tenant, *number, hash, content.len() as i64],
        )?;
    }
    let unused = "DELETE FROM memory_contents WHERE tenant = ?1 AND hash IN (
                      SELECT hash FROM memory_contents WHERE tenant = ?1
                      EXCEPT SELECT hash FROM memory_versions WHERE tenant = ?1)";
    db.execute(unused, &params![tenant]).map(drop)
}

fn add_versions(db: &dyn Db, actor: &Actor, versions: &[Version]) -> Outcome<()> {
    let (Some(first), Some(last)) = (versions.first(), versions.last()) else { return Ok(()) };
    let (tenant, principal) = (&actor.tenant, &actor.principal);
    for version in versions {
        let checked = check_store(&version.store).and(check_path(version.path.as_bytes()));
        checked.and(check_content(version.content())).map_err(|refusal| Error::BadMemory {
            path: version.path.escape_debug().to_string(),
            refusal,
        })?;
    }
    // This row stays locked until the commit, so numbers become visible in order.
    let ticked = db.execute(
        "INSERT INTO memory_clocks (tenant, principal, clock) VALUES (?1, ?2, ?4)
         ON CONFLICT (tenant) DO UPDATE SET clock = ?4 WHERE memory_clocks.clock < ?3",
        &params![tenant, principal, first.number, last.number],
    )?;
    if ticked == 0 || first.number == 0 || !versions.is_sorted_by(|a, b| a.number < b.number) {
        return Err(Error::MemoryMoved.into());
    }

    let mut growth: BTreeMap<&str, (i64, i64)> = BTreeMap::new();
    let mut heads: BTreeMap<(&str, &str), Head> = BTreeMap::new();
    let (mut contents, mut rows, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
    let mut listed = BTreeMap::new();
    if versions.len() >= LISTING_PAYS {
        for store in versions.iter().map(|version| version.store.as_str()).collect::<BTreeSet<_>>()
        {
            listed.insert(store, Head::list(db, tenant, store, first.number - 1)?);
        }
    }
    for version in versions {
        let Version { number, store, path, file, kind, author, closed, .. } = version;
        let head = match (heads.get(&(store.as_str(), path.as_str())), listed.get(store.as_str())) {
            (Some(head), _) => Some(*head),
            (None, Some(listed)) => listed.get(path).copied(),
            (None, None) => Head::read(db, tenant, store, path)?,
        };
        if head.map(|head| head.number) != version.previous {
            return Err(Error::MemoryMoved.into());
        }
        let size = version.content().len() as i64;
        let (files, bytes) = growth.entry(store).or_default();
        if kind.is_visible() {
            let new = Head { number: *number, files: file.is_some().into(), size };
            *files += new.files - head.map_or(0, |head| head.files);
            *bytes += new.size - head.map_or(0, |head| head.size);
            heads.insert((store, path), new);
            replaced.extend(head.map(|head| params![tenant, head.number, *number]));
        }

        let hash = file.as_ref().map(|file| Hash::of(&file.content));
        let stored = |hash| params![tenant, hash, principal, codec::encode(version.content())];
        contents.extend(hash.map(stored));
        let closed = closed.as_ref();
        rows.push(params![
            tenant,
            *number,
            &author.person,
            store,
            path,
            kind_name(*kind),
            if kind.is_visible() { NEWEST } else { 0 },
            hash,
            size,
            file.as_ref().is_some_and(|file| file.executable),
            version.base,
            version.previous,
            version.source,
            author.session,
            author.step,
            author.at,
            closed.map(|closed| closing_name(closed.how)),
            closed.map(|closed| &closed.person),
            closed.map(|closed| closed.at),
        ]);
    }

    db.send_each(SAVE_CONTENT, &contents)?;
    db.send_each(
        "INSERT INTO memory_versions (tenant, number, principal, store, path, kind, until, hash,
             size, executable, base, previous, source, session, step, at, closed, closed_by,
             closed_at)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18,
                 ?19)",
        &rows,
    )?;
    let sql = "UPDATE memory_versions SET until = ?3 WHERE tenant = ?1 AND number = ?2";
    db.send_each(sql, &replaced)?;
    let growth = growth.into_iter();
    let growth =
        growth.map(|(store, (files, bytes))| params![tenant, store, principal, files, bytes]);
    db.send_each(
        "INSERT INTO memory_stores (tenant, store, principal, files, bytes)
         VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (tenant, store) DO UPDATE
         SET files = memory_stores.files + ?4, bytes = memory_stores.bytes + ?5",
        &growth.collect::<Vec<_>>(),
    )?;
    Ok(())
}
