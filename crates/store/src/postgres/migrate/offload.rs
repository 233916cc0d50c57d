//! Moving the blobs that a database holds into its bucket, beside running sessions.

use std::sync::Arc;

use outboard_core::Hash;
use serde::Serialize;

use crate::postgres::bucket::packs::{Mover, Moving};
use crate::postgres::bucket::{Bucket, BucketSettings, PACK_BYTES, binding};
use crate::postgres::server::Server;
use crate::postgres::{PostgresStore, connect};
use crate::sql::{Db, Outcome, params};
use crate::{Actor, Error, Result, codec};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Offloaded {
    pub blobs: u64,
    /// The database was a copy of another, and now has packs of its own.
    pub was_copy: bool,
    /// Packs that the other had deleted by then.
    pub lost_packs: u64,
}

impl PostgresStore {
    /// For every tenant. It may be interrupted and repeated. Blocks.
    pub fn offload(url: &str, settings: &BucketSettings, actor: Actor) -> Result<Offloaded> {
        let server = connect(url, actor)?;
        server.explain(server.prepare().and_then(|()| offload(&server, settings)))
    }
}

fn offload(server: &Server, settings: &BucketSettings) -> Outcome<Offloaded> {
    let mut offloaded = Offloaded::default();
    if let Some(copy) = binding::read(server)?.filter(|it| it.is_copy && !it.is_restoring) {
        let theirs = copy.folder(settings)?;
        let source = |tenant: &str, pack, _| match theirs.fetch(tenant, pack, None) {
            Err(Error::LostObject(_)) => Ok(None),
            fetched => fetched.map(Some),
        };
        (offloaded.lost_packs, offloaded.was_copy) = (copy.adopt(server, settings, source)?, true);
    }
    let bucket = binding::open(server, Some(settings))?.ok_or_else(binding::changed)?;
    offloaded.blobs = of_every_tenant(server, &bucket)?;
    Ok(offloaded)
}

pub(super) fn of_every_tenant(server: &Server, bucket: &Bucket) -> Outcome<u64> {
    let mut moved = 0;
    for row in server.query("SELECT DISTINCT tenant FROM blobs", &[])? {
        let actor = Actor { tenant: row.get(0)?, ..server.actor.clone() };
        moved += of_tenant(&Server { actor, pool: Arc::clone(&server.pool) }, bucket)?;
    }
    Ok(moved)
}

fn of_tenant(server: &Server, bucket: &Bucket) -> Outcome<u64> {
    let (tenant, mut mover) = (&server.actor.tenant, Mover::new(server, bucket));
    let list = "SELECT hash, length(data) FROM blobs WHERE tenant = ?1 AND pack IS NULL
                ORDER BY bundle";
    let read = "SELECT hash, data FROM blobs WHERE tenant = ?1 AND hash = ?2 AND pack IS NULL";
    let all = server.query(list, &params![tenant])?;
    let (mut keys, mut bytes) = (Vec::new(), 0);
    for (index, row) in all.iter().enumerate() {
        keys.push(params![tenant, row.get::<Hash>(0)?]);
        bytes += row.get::<u64>(1)?;
        if bytes < PACK_BYTES as u64 && index + 1 < all.len() {
            continue;
        }
        for row in server.query_each(read, &std::mem::take(&mut keys))? {
            let (hash, stored): (Hash, &[u8]) = (row.get(0)?, row.get(1)?);
            // A damaged one stays, for the next save of its bytes to replace.
            if codec::decode(stored, &hash).is_some() {
                mover.add(Moving { hash, stored: stored.to_vec(), from: None })?;
            }
        }
        bytes = 0;
    }
    mover.finish()
}
