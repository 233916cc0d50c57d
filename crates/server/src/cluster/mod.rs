//! Any number of servers on one PostgreSQL database. On SQLite, all of this does nothing.
//!
//! A session has a home: the node that has claimed it, for as long as that has its worker, its
//! sandbox, a stream or saved files of it (`residents`). Any node reads and writes records. What
//! needs the home's memory is forwarded there (`forward`, over `link`). A node whose lease has
//! ended starts afresh (`life`).

mod forward;
pub mod life;
mod link;
mod notices;
mod residents;

use std::collections::HashSet;
use std::future::poll_fn;
use std::sync::OnceLock;
use std::task::Poll;
use std::time::Duration;

pub use forward::{FromPeer, Home, Line, dial, find_home};
pub use link::PROTOCOL;
pub use notices::Notice;
use outboard_core::SessionId;
use outboard_runtime::hosted::Host;
use outboard_runtime::hosted::cluster::{self as shared, Node, Peer};
use tokio::sync::Notify;

use crate::telemetry::Family;
use crate::{Error, Result};

pub const NODES: Family = ("outboard_nodes", "Nodes on the database, as this one sees them.");
pub const LEASES_LOST: Family = ("outboard_leases_lost_total", "Times this node lost its lease.");
pub const EXPIRED: Family =
    ("outboard_nodes_expired_total", "Failed nodes whose lease this one ended.");
pub const TAKEOVERS: Family =
    ("outboard_takeovers_total", "Unfinished sessions that this node took on.");
pub const NOTICES: Family = ("outboard_notices_total", "Wake-ups that came by notification.");
pub const FORWARDED: Family = ("outboard_forwarded_total", "Requests passed to another node.");

const SESSION: &str = "session";
/// How long a request waits for a lease that is not sure to hold, if it could try another node.
const DOUBT: Duration = Duration::from_secs(3);
/// And if there is none: as long as the store waits for the database.
const DOUBT_ALONE: Duration = Duration::from_secs(120);

pub struct Cluster {
    database: Option<shared::Cluster>,
    member: OnceLock<Member>,
    pub residents: residents::Residents,
    /// Each says that the next look at the database should not wait for its time.
    pub look_for_work: Notify,
    pub look_for_sandboxes: Notify,
    pub look_at_rights: Notify,
}

struct Member {
    node: Node,
    link: link::Link,
}

/// Once it is taken, no other node has its name until the last clone is dropped.
#[derive(Clone, Default)]
pub struct Claim(Option<shared::Claim>);

impl Claim {
    /// Makes it this node's, or else says whose it is.
    pub async fn take(&self) -> Result<Option<Peer>> {
        match &self.0 {
            Some(claim) => Ok(claim.take().await?),
            None => Ok(None),
        }
    }

    pub async fn must_take(&self) -> Result<()> {
        self.take().await?.map_or(Ok(()), |_| Err(moved()))
    }
}

fn moved() -> Error {
    Error::unavailable("the session has just moved to another node; try again")
}

impl Cluster {
    pub fn new(host: &Host) -> Cluster {
        let (member, look_for_work, look_for_sandboxes, look_at_rights) = Default::default();
        let (database, residents) = (host.cluster(), Default::default());
        Cluster { database, member, residents, look_for_work, look_for_sandboxes, look_at_rights }
    }

    pub fn node(&self) -> Option<&Node> {
        self.member.get().map(|member| &member.node)
    }

    /// For a connection that offers [`PROTOCOL`].
    pub fn tls(&self) -> Option<std::sync::Arc<rustls::ServerConfig>> {
        self.member.get().map(|member| member.link.server.clone())
    }

    pub fn claim(&self, kind: &str, name: &str) -> Claim {
        Claim(self.node().map(|node| node.claim(kind, name)))
    }

    pub fn home(&self, id: SessionId) -> Claim {
        self.claim(SESSION, &id.to_string())
    }

    pub async fn is_elsewhere(&self, id: SessionId) -> Result<bool> {
        let Some(node) = self.node() else { return Ok(false) };
        Ok(node.holder(SESSION, &id.to_string()).await?.is_some())
    }

    /// The sessions whose home is another node.
    pub async fn elsewhere(&self) -> Result<HashSet<SessionId>> {
        let Some(node) = self.node() else { return Ok(HashSet::new()) };
        Ok(node.claimed_elsewhere(SESSION).await?.iter().flat_map(|id| id.parse()).collect())
    }

    /// One of the `most` that all nodes together have of this kind, if one is free.
    pub async fn seat(&self, kind: &str, most: usize) -> Result<Option<Claim>> {
        let Some(node) = self.node() else { return Ok(Some(Claim::default())) };
        Ok(node.seat(kind, most).await?.map(|claim| Claim(Some(claim))))
    }

    pub async fn must_have_lease(&self) -> Result<()> {
        let Some(node) = self.node().filter(|node| !node.is_valid()) else { return Ok(()) };
        let patience = if node.peers().is_empty() { DOUBT_ALONE } else { DOUBT };
        let waited = tokio::time::timeout(patience, node.valid()).await;
        waited.map_err(|_| Error::unavailable("this node cannot reach the database; try again"))
    }

    /// `work` gets on only while the lease surely holds. So a node that wakes up late, or is cut
    /// off, starts no command, model request or connection, even one that needs no commit.
    pub fn under_lease<F: Future<Output = ()>>(
        &self,
        work: F,
    ) -> impl Future<Output = ()> + use<F> {
        let (node, mut work) = (self.node().cloned(), Box::pin(work));
        async move {
            let Some(node) = node else { return work.await };
            loop {
                node.valid().await;
                let is_done = poll_fn(|cx| match node.is_valid() {
                    true => work.as_mut().poll(cx).map(|()| true),
                    false => Poll::Ready(false),
                });
                if is_done.await {
                    return;
                }
            }
        }
    }
}
