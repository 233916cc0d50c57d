//! Copying memory with its history. A file that others have written too is left as it is, and ours
//! is kept beside it as a conflict.

use std::collections::HashMap;
use std::sync::Arc;

use outboard_core::Hash;
use outboard_core::memory::{Closed, Closing, Kind, Version};

use super::Migrated;
use crate::memory::{Backend, Changes, Query, Reader, Seen, reads, writes};
use crate::postgres::PostgresStore;
use crate::postgres::server::Turn;
use crate::sql::{Db, Outcome, params};
use crate::{Actor, Error, Memory, Result};

/// Versions in one transaction, during which nobody else writes to memory.
const PAGE: usize = 200;

/// A version of the source, on its way.
struct Incoming {
    version: Version,
    /// It is what readers of the source get now.
    is_newest: bool,
    readers: Vec<Reader>,
}

/// The number here of each version of the source that has been dealt with.
type Numbers = HashMap<u64, u64>;

pub(super) async fn import(
    target: &PostgresStore,
    source: &Memory,
    rename: impl Fn(&str) -> String,
    migrated: &mut Migrated,
) -> Result<()> {
    let (mut numbers, mut after) = (Arc::new(Numbers::new()), 0);
    loop {
        let query = Query { after, oldest_first: true, limit: Some(PAGE), ..Query::default() };
        let mut page = Vec::new();
        for version in source.log(query).await? {
            let head = source.file(&version.store, &version.path, None).await?;
            page.push(Incoming {
                is_newest: head.is_some_and(|head| head.number == version.number),
                readers: source.readers(version.number).await?,
                version: Version { store: rename(&version.store), ..version },
            });
        }
        let Some(last) = page.last() else { break };
        after = last.version.number;

        let (lock, known) = (Backend::lock(target).await?, numbers.clone());
        let copy = target.blocking(move |server| {
            let _lock = lock;
            server.write(Turn::Alone, |db| copy_page(&**db, &server.actor, &page, &known))
        });
        let copied = copy.await?;
        Arc::make_mut(&mut numbers).extend(copied.numbers);
        migrated.memory_versions += copied.versions;
        migrated.conflicts.extend(copied.conflicts);
    }
    migrated.renumbered = numbers.iter().any(|(old, new)| old != new);
    Ok(())
}

#[derive(Default)]
struct Copied {
    numbers: Numbers,
    versions: u64,
    conflicts: Vec<(String, String)>,
}

fn copy_page(db: &dyn Db, actor: &Actor, page: &[Incoming], known: &Numbers) -> Outcome<Copied> {
    let (tenant, mut copied) = (&actor.tenant, Copied::default());
    let mut clock = writes::clock(db, tenant)?;
    for Incoming { version: old, is_newest, readers } in page {
        let digest = digest(old);
        let sql = "SELECT number FROM memory_imports WHERE tenant = ?1 AND digest = ?2";
        if let Some(row) = db.first(sql, &params![tenant, digest])? {
            copied.numbers.insert(old.number, row.get(0)?);
            continue;
        }
        clock += 1;
        let here =
            |number: Option<u64>| copied.numbers.get(&number?).or(known.get(&number?)).copied();
        let head = reads::file(db, tenant, &old.store, &old.path, None)?;
        let mut new = Version {
            number: clock,
            base: here(old.base),
            previous: head.as_ref().map(|head| head.number),
            source: here(old.source),
            ..old.clone()
        };
        new.author.person.clone_from(&actor.principal);
        new.closed.iter_mut().for_each(|closed| closed.person.clone_from(&actor.principal));

        let theirs = head.and_then(|head| head.file);
        let continues = match theirs {
            Some(_) => here(old.previous) == new.previous,
            None => {
                (old.previous.is_none()
                    || new.previous.is_none()
                    || here(old.previous) == new.previous)
                    && reads::in_the_way(db, tenant, &old.store, &old.path, 1)?.is_empty()
            }
        };
        if old.kind.is_visible() && !continues {
            new.kind = Kind::Conflict;
            if *is_newest && old.file.is_some() && old.file != theirs {
                copied.conflicts.push((old.store.clone(), old.path.clone()));
            } else {
                let (person, at) = (actor.principal.clone(), old.author.at);
                new.closed = Some(Closed { how: Closing::Resolved, person, at });
            }
        }

        // The clocks at which whole stores were seen mean nothing here, so each reader is noted
        // against the version.
        let reads = readers.iter().map(|Reader { reading, .. }| crate::memory::Reading {
            store: old.store.clone(),
            seen: Seen::Version(clock),
            ..reading.clone()
        });
        let changes = Changes { versions: vec![new], reads: reads.collect(), ..Changes::default() };
        writes::apply(db, actor, &changes)?;
        if reads::version(db, tenant, clock)?.as_slice() != changes.versions {
            return Err(Error::DamagedMemory { number: clock, path: old.path.clone() }.into());
        }
        db.execute(
            "INSERT INTO memory_imports (tenant, digest, principal, number) VALUES (?1, ?2, ?3, ?4)",
            &params![tenant, digest, &actor.principal, clock],
        )?;
        copied.numbers.insert(old.number, clock);
        copied.versions += 1;
    }
    Ok(copied)
}

/// The same for a version whenever it is copied, and for no other home's.
fn digest(version: &Version) -> Hash {
    let Version { number, path, author, .. } = version;
    let session = author.session.map_or(0, |session| session.0);
    let numbers = [*number, author.at as u64, session].map(u64::to_le_bytes);
    Hash::of(&[numbers.as_flattened(), &Hash::of(version.content()).0, path.as_bytes()].concat())
}
