//! Sandboxes without an agent: E2B's control plane. `envd` serves what happens inside one.
//!
//! A sandbox is a session, which need not have a model, and a `tenancy`: a record that says until
//! when it is to run. `live` is this process's view of that record, and `turn` changes both.

pub mod control;
pub mod copies;
pub mod create;
pub mod listing;
mod live;
pub mod metrics;
mod network;
mod places;
mod pool;
pub mod snapshots;
pub mod templates;
mod tenancy;
mod turn;
mod warden;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use create::shape;
pub use live::Live;
use outboard_core::SessionId;
pub use outboard_runtime::hosted::Barred;
use outboard_runtime::hosted::{Record, StoreError};
use tokio_util::sync::CancellationToken;
pub use warden::{keep_resuming, keeper, resume_all, take_on};

use crate::call::Call;
use crate::objects::Kind;
use crate::{Error, Result, lock, work};

pub const LOGS: &str = "E2B's logs; `outboard show` and `outboard audit` take a sandbox's id";

#[derive(Default)]
pub struct Sandboxes {
    /// Those that run, and those that are paused and have something to wait for.
    live: Mutex<HashMap<SessionId, Arc<Live>>>,
    places: places::Places,
    pool: pool::Pool,
}

impl Sandboxes {
    pub fn find(&self, id: &str) -> Option<Arc<Live>> {
        self.get(id.parse().ok()?)
    }

    pub fn all(&self) -> Vec<Arc<Live>> {
        lock(&self.live).values().cloned().collect()
    }

    /// While the session's sandbox is to stay, running or halted. It fires when that ends.
    pub fn kept(&self, id: SessionId) -> Option<CancellationToken> {
        self.get(id)?.kept()
    }

    /// Their sessions and this table refer to each other, so it would never be dropped.
    pub fn clear(&self) {
        self.all().iter().for_each(|live| self.retire(live));
        self.pool.clear();
    }

    fn get(&self, id: SessionId) -> Option<Arc<Live>> {
        lock(&self.live).get(&id).cloned()
    }

    fn retire(&self, live: &Arc<Live>) {
        let mut all = lock(&self.live);
        if all.get(&live.id).is_some_and(|it| Arc::ptr_eq(it, live)) {
            all.remove(&live.id);
        }
        drop(all);
        live.retire();
    }
}

/// Whether an error at this path is for E2B's SDKs to read.
pub fn is_path(path: &str) -> bool {
    let mut parts = path.split('/').filter(|part| !["", "v2", "v3"].contains(part));
    let tops = ["sandboxes", "snapshots", "templates", "volumes", "volumecontent", "secrets"];
    parts.next().is_some_and(|top| tops.contains(&top))
}

fn missing(call: &Call) -> Error {
    Error::missing("sandbox", call.parameter("sandbox_id"))
}

/// The session that the path's `sandbox_id` names. That of a killed sandbox is archived.
pub async fn session(call: &Call) -> Result<Record> {
    let id = call.parameter("sandbox_id").parse().map_err(|_| missing(call))?;
    let found = call.records().get(Kind::Session.name(), &work::record_id(id)).await?;
    found.filter(|it| call.caller.sees(it) && it.archived.is_none()).ok_or_else(|| missing(call))
}

/// For a session that is being archived or deleted, and that no worker has.
pub async fn forget(call: &Call, session: &Record) -> Result<()> {
    let id = work::log_id(session)?;
    while let Some(record) = call.records().get(Kind::Sandbox.name(), &id.to_string()).await? {
        match call.records().change(vec![Kind::Sandbox.deletion(&record)]).await {
            Err(StoreError::RecordMoved) => {}
            deleted => deleted?,
        }
    }
    call.app.sandboxes.get(id).iter().for_each(|live| call.app.sandboxes.retire(live));
    call.app.cluster.residents.forget(id);
    Ok(())
}

impl From<Barred> for Error {
    fn from(barred: Barred) -> Error {
        match barred {
            Barred::NotRunning => {
                Error::busy("the sandbox is being stopped or replaced; try again")
            }
            Barred::Denied(denial) => Error::forbidden(denial.reason),
            Barred::Busy(why) => Error::busy(why),
            Barred::Failed(why) => Error::internal(why),
        }
    }
}
