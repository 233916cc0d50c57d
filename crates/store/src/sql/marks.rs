//! The blobs that the log reaches.

use std::collections::{HashMap, HashSet};

use outboard_core::blob::BlobRead;
use outboard_core::{Hash, SessionId};

use super::{Db, Outcome, params};
use crate::{Error, Reach};

#[derive(Default)]
pub(crate) struct Marks {
    pub blobs: HashSet<Hash>,
    trees: HashSet<Hash>,
    /// Each session's chain hash when it was marked, which any append changes.
    chains: HashMap<SessionId, Hash>,
}

/// How many sessions were ever removed. One that saves and is removed between two markings leaves a
/// new tree of old garbage, and deleting only the old would break it. So a collector that sees this
/// change lists the garbage again, once nobody can add any.
pub(crate) fn removals(db: &dyn Db, tenant: &str) -> Outcome<u64> {
    let sql = "SELECT count(*) FROM sessions WHERE tenant = ?1 AND state IN ('removed', 'erased')";
    db.first(sql, &params![tenant])?.map_or(Ok(0), |row| row.get(0))
}

impl Marks {
    /// Marks the sessions that have changed since the last call. After an error it may be repeated.
    pub fn update(
        &mut self,
        db: &dyn Db,
        tenant: &str,
        blobs: &dyn BlobRead,
        reach: Reach,
    ) -> Outcome<()> {
        let sessions = "SELECT id, chain FROM sessions
                        WHERE tenant = ?1 AND chain IS NOT NULL AND state <> 'erased'";
        let trees = "SELECT tree FROM events
                     WHERE tenant = ?1 AND session = ?2 AND tree IS NOT NULL AND body IS NOT NULL";
        for row in db.query(sessions, &params![tenant])? {
            let (session, chain) = (row.get(0)?, row.get(1)?);
            if self.chains.get(&session) == Some(&chain) {
                continue;
            }
            for row in db.query(trees, &params![tenant, session])? {
                let tree = row.get(0)?;
                if self.trees.insert(tree) {
                    if let Err(cause) = reach(blobs, &tree, &mut self.blobs) {
                        // A walk skips what is marked, so half of one must not be kept.
                        *self = Marks::default();
                        return Err(Error::Unwalkable { session, cause }.into());
                    }
                    self.blobs.insert(tree);
                }
            }
            self.chains.insert(session, chain);
        }
        Ok(())
    }
}
