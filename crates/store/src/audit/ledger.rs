//! The ledger: a tenant's one chain of what was done to the log itself.
//!
//! Sessions commit without touching it. A seal copies their heads into it, so that the ledger's
//! head stands for the whole log.

use outboard_core::{Hash, SessionId};
use serde::{Deserialize, Serialize};

use super::AuditLog;
use crate::chain::{NO_CHAIN, link};
use crate::{Actor, Error, Result};

/// Who did it, when and why.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    /// Milliseconds since the Unix epoch.
    pub at: i64,
    pub by: String,
    pub reason: String,
}

/// A session's chain hash after its first `events` events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub session: SessionId,
    pub events: u64,
    pub hash: Hash,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub cause: Cause,
    pub act: Act,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    /// Its bodies are gone, or go with the last fork that needs them.
    Removed(Head),
    /// The digests of the bodies that replaced others, by `seq`.
    Redacted { session: SessionId, bodies: Vec<(u64, Hash)> },
    /// The heads that have moved since the last seal.
    Sealed(Vec<Head>),
}

/// A row of the ledger, not yet verified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LedgerRow {
    pub number: u64,
    pub principal: String,
    /// An [`Entry`] as JSON.
    pub entry: Vec<u8>,
    pub chain: Vec<u8>,
}

impl LedgerRow {
    /// The row that follows `last`, and its chain hash.
    pub(crate) fn after(
        last: Option<&LedgerRow>,
        actor: &Actor,
        entry: &Entry,
    ) -> Result<(LedgerRow, Hash)> {
        let mut row = LedgerRow {
            number: last.map_or(0, |last| last.number.wrapping_add(1)),
            principal: actor.principal.clone(),
            entry: serde_json::to_vec(entry).map_err(|error| Error::Storage(error.to_string()))?,
            chain: Vec::new(),
        };
        let chain = row.hash(&actor.tenant, &last.map_or(NO_CHAIN, LedgerRow::stored_chain));
        row.chain = chain.0.to_vec();
        Ok((row, chain))
    }

    pub fn hash(&self, tenant: &str, previous: &Hash) -> Hash {
        let mut bytes = link(previous, tenant, &self.principal);
        bytes.extend(self.number.to_le_bytes());
        bytes.extend(Hash::of(&self.entry).0);
        Hash::of(&bytes)
    }

    pub(super) fn stored_chain(&self) -> Hash {
        self.chain[..].try_into().map_or(NO_CHAIN, Hash)
    }

    pub(super) fn parse(&self) -> Option<Entry> {
        serde_json::from_slice(&self.entry).ok()
    }
}

/// What a removal or a redaction left.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone {
    pub session: SessionId,
    pub principal: String,
    #[serde(flatten)]
    pub cause: Cause,
    /// Otherwise it was redacted.
    pub removed: bool,
    pub events: u64,
}

impl Tombstone {
    pub(super) fn of(principal: &str, entry: &Entry) -> Option<Tombstone> {
        let (session, removed, events) = match &entry.act {
            Act::Removed(head) => (head.session, true, head.events),
            Act::Redacted { session, bodies } => (*session, false, bodies.len() as u64),
            Act::Sealed(_) => return None,
        };
        let (principal, cause) = (principal.to_owned(), entry.cause.clone());
        Some(Tombstone { session, principal, cause, removed, events })
    }
}

/// The tombstones in one page of the ledger from number `from`, and where the next page begins.
/// `None` at the ledger's end.
pub async fn tombstones(log: &dyn AuditLog, from: u64) -> Result<Option<(Vec<Tombstone>, u64)>> {
    let page = log.ledger(from).await?;
    let mut found = Vec::new();
    for row in &page {
        let entry = row.parse().ok_or(Error::DamagedLedger(row.number))?;
        found.extend(Tombstone::of(&row.principal, &entry));
    }
    Ok(page.last().map(|last| (found, last.number + 1)))
}
