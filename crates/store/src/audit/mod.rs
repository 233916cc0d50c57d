//! Reading, verifying and redacting the log. Each store supplies the few calls of [`AuditLog`],
//! and all else is written once on top of them.

mod ledger;
mod memory;
mod reader;
mod redact;
mod verify;

use std::collections::BTreeSet;

use async_trait::async_trait;
use outboard_core::{EventId, Hash, SessionId};

pub use self::ledger::{Act, Cause, Entry, Head, LedgerRow, Tombstone, tombstones};
pub use self::memory::InMemory;
pub use self::reader::{Reader, Record, record};
pub use self::redact::{Redacted, redact};
pub use self::verify::{Fault, Verification, verify};
pub use crate::chain::{Header, StoredEvent};
use crate::{Batch, MAX_MATCHES, Result, prefix};

/// The most rows in one page.
pub const PAGE_ROWS: usize = 256;
/// A page also ends with the row that takes its bodies past this size.
pub const PAGE_BYTES: usize = 1 << 20;

/// A row whose columns make no sense is an error in its place, so that the rest can be read.
pub type Page = Vec<Result<StoredEvent, Unreadable>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unreadable {
    pub id: EventId,
    pub reason: String,
}

/// These calls see removed sessions too, and check nothing. An empty page is the end.
#[async_trait]
pub trait AuditLog: Send + Sync {
    fn tenant(&self) -> &str;

    /// Every session that has or had an event, by id.
    async fn tips(&self) -> Result<Vec<Tip>>;

    /// A page of at most `limit` of a session's rows by `seq`, beginning at `from`.
    async fn rows(&self, from: EventId, limit: usize) -> Result<Page>;

    /// A page of all sessions' rows by time, session and `seq`, beginning at `from`.
    async fn timeline(&self, from: (i64, EventId)) -> Result<Page>;

    /// A page of the ledger, beginning at number `from`.
    async fn ledger(&self, from: u64) -> Result<Vec<LedgerRow>>;

    /// Appends to the ledger, durably, and gives its new head.
    async fn note(&self, entry: Entry) -> Result<Hash>;

    /// Replaces bodies, notes a tombstone for each session, and commits the batches, all or none.
    async fn rewrite(&self, rewrite: Rewrite) -> Result<()>;

    /// Wipes what was replaced or deleted from the store's files.
    async fn purge(&self) -> Result<()>;
}

/// What the index of sessions says of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tip {
    pub session: SessionId,
    /// `None` if the session has events, but the index does not know it.
    pub head: Option<Head>,
    pub removed: bool,
    /// The agent that started this sub-agent.
    pub parent: Option<SessionId>,
    pub forked_from: Option<SessionId>,
}

#[derive(Debug, Clone)]
pub struct Rewrite {
    pub cause: Cause,
    /// For each session, the new JSON of some events, by `seq`.
    pub bodies: Vec<(SessionId, Vec<(u64, String)>)>,
    /// Fenced like any other. They carry no blobs.
    pub batches: Vec<Batch>,
}

impl Rewrite {
    pub(crate) fn tombstone(&self, session: SessionId, bodies: &[(u64, String)]) -> Entry {
        let bodies = bodies.iter().map(|(seq, json)| (*seq, Hash::of(json.as_bytes()))).collect();
        Entry { cause: self.cause.clone(), act: Act::Redacted { session, bodies } }
    }
}

/// The one session, removed or not, whose id begins with `prefix`.
pub async fn resolve(log: &dyn AuditLog, prefix: &str) -> Result<SessionId> {
    let range = prefix::range(prefix)?;
    let ids = log.tips().await?.into_iter().map(|tip| tip.session);
    prefix::only(prefix, ids.filter(|id| range.contains(id)).take(MAX_MATCHES).collect())
}

/// The session and its sub-agents, removed or not.
pub async fn with_sub_agents(log: &dyn AuditLog, session: SessionId) -> Result<Vec<SessionId>> {
    let tips = log.tips().await?;
    let links = tips.iter().filter_map(|tip| Some((tip.parent?, tip.session)));
    Ok(reachable([session], links).into_iter().collect())
}

/// The sessions in `start`, and all that links lead to from them.
fn reachable(
    start: impl IntoIterator<Item = SessionId>,
    links: impl Iterator<Item = (SessionId, SessionId)>,
) -> BTreeSet<SessionId> {
    let links: BTreeSet<_> = links.collect();
    let (mut found, mut waiting) = (BTreeSet::new(), Vec::from_iter(start));
    while let Some(id) = waiting.pop() {
        if found.insert(id) {
            let from_here = links.range((id, SessionId(0))..=(id, SessionId(u64::MAX)));
            waiting.extend(from_here.map(|(_, to)| *to));
        }
    }
    found
}

/// Takes rows until a page is full.
pub(crate) fn fill_page<E>(
    rows: impl Iterator<Item = Result<Result<StoredEvent, Unreadable>, E>>,
    limit: usize,
) -> Result<Page, E> {
    let (mut page, mut bytes) = (Page::new(), 0);
    for row in rows.take(limit.min(PAGE_ROWS)) {
        let row = row?;
        bytes += row.as_ref().map_or(0, |row| row.body.as_ref().map_or(0, Vec::len));
        page.push(row);
        if bytes > PAGE_BYTES {
            break;
        }
    }
    Ok(page)
}
