//! Copying a SQLite home into a database that may hold other people's work, and earlier copies.

mod log;
mod memory;
mod offload;
mod whole;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use outboard_core::blob::{BlobRead, BlobWrite};
use outboard_core::{Hash, SessionId};
use serde::{Deserialize, Serialize};

use self::log::Family;
pub use self::offload::Offloaded;
use super::server::Turn;
use super::staging::Spool;
use super::{PostgresStore, blobs, collect};
use crate::audit::{AuditLog, Tip};
use crate::sql::Engine;
use crate::sql::marks::Marks;
use crate::{Error, Reach, Result, SqliteStore, Store};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Migrated {
    /// Sessions that were copied, or brought up to date.
    pub sessions: u64,
    /// Sessions that were there already.
    pub unchanged: u64,
    pub skipped: Vec<Skipped>,
    pub blobs: u64,
    pub memory_versions: u64,
    /// Stores and paths where the database has another file. Ours is an open conflict there.
    pub conflicts: Vec<(String, String)>,
    /// Some memory versions got other numbers than the copied sessions know them by.
    pub renumbered: bool,
    /// The source is a server's store, and all of it was copied.
    #[serde(default)]
    pub moved_server: bool,
    /// The source has a server's records, none of which was copied.
    #[serde(default)]
    pub left_server: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    pub session: SessionId,
    pub reason: String,
}

impl PostgresStore {
    /// Copies what this store lacks of `source`, and reads it back. It writes nothing to `source`,
    /// and may be interrupted and repeated. Sessions and memory versions become this store's
    /// principal's, and `rename` gives each memory store's name here.
    pub async fn import(
        &self,
        source: &SqliteStore,
        reach: Reach,
        rename: impl Fn(&str) -> String,
    ) -> Result<Migrated> {
        let mut migrated = Migrated::default();
        // The stage keeps anyone's `collect` from deleting the blobs before their events arrive.
        let stage = Arc::new(self.spool());
        let pinned = stage.clone();
        let sweeps = self
            .blocking(move |server| pinned.pin().and_then(|()| collect::sweeps(server, server)));
        let sweeps = sweeps.await?;
        let reached = self.import_blobs(source, reach, stage.clone(), &mut migrated).await?;
        let ledger = log::tombstones(source).await?;
        for members in families(&AuditLog::tips(source).await?) {
            let family = Family::read(source, members.clone(), &ledger).await?;
            let copied = match family.is_settled(&reached) {
                true => self.import_family(family, sweeps).await,
                false => Ok(Err("it, or a session related to it, is running".to_owned())),
            };
            match copied? {
                Ok((sessions, unchanged)) => {
                    migrated.sessions += sessions;
                    migrated.unchanged += unchanged;
                }
                Err(reason) => {
                    let skip = |session| Skipped { session, reason: reason.clone() };
                    migrated.skipped.extend(members.into_iter().map(skip));
                }
            }
        }
        memory::import(self, &source.memory(), rename, &mut migrated).await?;
        migrated.left_server = source.snapshot(|db, _| whole::has_rows(db, "records")).await?;
        Ok(migrated)
    }

    async fn import_blobs(
        &self,
        source: &SqliteStore,
        reach: Reach,
        stage: Arc<Spool>,
        migrated: &mut Migrated,
    ) -> Result<HashSet<Hash>> {
        let (from, walked) = (source.blobs(), source.blobs());
        let reached = source.snapshot(move |db, scope| {
            let mut marks = Marks::default();
            marks.update(db, &scope.actor().tenant, &*walked, reach).map(|()| marks.blobs)
        });
        let reached = reached.await.map_err(|error| match error {
            Error::Unwalkable { session, cause } => Error::Storage(format!(
                "nothing was copied, because a checkpoint of session {session} cannot be read \
                 ({cause}); `outboard rm` that session and its forks, with OUTBOARD_DATABASE_URL \
                 unset, then try again"
            )),
            other => other,
        })?;
        let mut hashes: Vec<Hash> = reached.iter().copied().collect();
        let filled = stage.clone();
        let missing = self.blocking(move |server| {
            let there = blobs::present(server, &server.actor.tenant, &hashes)?;
            hashes.retain(|hash| !there.contains(hash));
            for hash in &hashes {
                filled.put(&from.get(hash)?)?;
            }
            Ok(hashes)
        });
        let missing = missing.await?;
        let (upload, committed) = (self.upload(vec![stage]).await?, self.reader());
        migrated.blobs = missing.len() as u64;
        self.blocking(move |server| {
            server.write(Turn::Shared, |db| upload.write(db, server))?;
            Ok(missing.iter().try_for_each(|hash| committed.get(hash).map(drop))?)
        })
        .await?;
        Ok(reached)
    }

    /// How many live sessions were copied and how many were there, or why none was touched.
    async fn import_family(
        &self,
        family: Family,
        sweeps: i64,
    ) -> Result<Result<(u64, u64), String>> {
        let copy = self.blocking(move |server| {
            server.write(Turn::Alone, |db| {
                // The pin lapses while the server restarts, and a `collect` may have used that moment.
                if collect::sweeps(&**db, server)? != sweeps {
                    return Err(Error::Swept.into());
                }
                family.write(&**db, server)
            })
        });
        match copy.await {
            Err(error @ (Error::DamagedEvent { .. } | Error::Owned { .. })) => {
                Ok(Err(error.to_string()))
            }
            copied => copied,
        }
    }
}

/// The sessions that are linked as forks or sub-agents, which are copied together or not at all.
fn families(tips: &[Tip]) -> Vec<Vec<SessionId>> {
    let link = |tip: &Tip| Some((tip.session, tip.forked_from.or(tip.parent)?));
    let links: BTreeMap<SessionId, SessionId> = tips.iter().filter_map(link).collect();
    let mut families: BTreeMap<SessionId, Vec<SessionId>> = BTreeMap::new();
    for tip in tips {
        let ancestors = std::iter::successors(Some(tip.session), |id| links.get(id).copied());
        let eldest = ancestors.take(links.len() + 1).last().unwrap_or(tip.session);
        families.entry(eldest).or_default().push(tip.session);
    }
    families.into_values().collect()
}
