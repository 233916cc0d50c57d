//! Events as every store keeps them: a header in a chain of hashes, and a body beside it.

use outboard_core::event::{Body, EVENT_VERSION, Event};
use outboard_core::{EventId, Hash};

use crate::{Error, Result, json};

/// What the first link of a chain follows.
pub(crate) const NO_CHAIN: Hash = Hash([0; 32]);

/// All that the chain covers. The body enters only by its digest, so that it can be removed or
/// redacted without breaking the chain.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub principal: String,
    pub id: EventId,
    pub parent: Option<EventId>,
    /// The parent's chain hash, if the parent is in another session.
    pub parent_chain: Option<Hash>,
    pub epoch: u64,
    pub at: i64,
    pub tree: Option<Hash>,
    pub version: u32,
    /// Of the body as it was first written.
    pub digest: Hash,
}

impl Header {
    pub(crate) fn new(
        event: &Event,
        principal: &str,
        epoch: u64,
        digest: Hash,
        parent_chain: Option<Hash>,
    ) -> Header {
        let Event { id, parent, at, tree, .. } = *event;
        let (principal, version) = (principal.to_owned(), EVENT_VERSION);
        Header { principal, id, parent, parent_chain, epoch, at, tree, version, digest }
    }

    pub fn chain(&self, tenant: &str, previous: &Hash) -> Hash {
        let mut bytes = link(previous, tenant, &self.principal);
        let (session, seq) = (self.id.session.0, self.id.seq);
        for number in [session, seq, self.epoch, self.at as u64, self.version.into()] {
            bytes.extend(number.to_le_bytes());
        }
        bytes.push(u8::from(self.parent.is_some()) + 2 * u8::from(self.parent_chain.is_some()));
        if let Some(parent) = self.parent {
            bytes.extend(parent.session.0.to_le_bytes());
            bytes.extend(parent.seq.to_le_bytes());
        }
        bytes.extend(self.parent_chain.iter().flat_map(|chain| chain.0));
        bytes.push(self.tree.is_some().into());
        bytes.extend(self.tree.iter().flat_map(|tree| tree.0));
        bytes.extend(self.digest.0);
        Hash::of(&bytes)
    }
}

/// How the hashed bytes of every link begin.
pub(crate) fn link(previous: &Hash, tenant: &str, principal: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend(previous.0);
    for name in [tenant, principal] {
        bytes.extend((name.len() as u64).to_le_bytes());
        bytes.extend(name.as_bytes());
    }
    bytes
}

/// The event's parent, if that is in another session.
pub(crate) fn foreign_parent(id: EventId, parent: Option<EventId>) -> Option<EventId> {
    parent.filter(|parent| parent.session != id.session)
}

/// A row of the log, not yet verified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredEvent {
    pub header: Header,
    pub chain: Hash,
    /// The digest of the present body, if a redaction has replaced the first.
    pub redacted: Option<Hash>,
    /// JSON. `None` once its session was removed.
    pub body: Option<Vec<u8>>,
}

impl StoredEvent {
    /// The event, if its body is there and matches its digest.
    pub fn event(&self) -> Result<Event> {
        let Header { id, parent, at, tree, version, digest, .. } = self.header;
        let damaged = |reason: &str| Error::DamagedEvent { id, reason: reason.to_owned() };
        let json = self.body.as_ref().ok_or_else(|| damaged("its body is gone"))?;
        if Hash::of(json) != self.redacted.unwrap_or(digest) {
            return Err(damaged("its body does not match its digest"));
        }
        if version > EVENT_VERSION {
            return Err(Error::NewerEvent { id, version });
        }
        let body: Body = json::decode(json).map_err(|error| damaged(&error))?;
        Ok(Event { id, parent, at, tree, body })
    }
}
