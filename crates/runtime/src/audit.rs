//! The part of the [`Service`](crate::Service) that reads the record and tries policies.

use std::ops::ControlFlow;
use std::path::Path;

use async_trait::async_trait;
pub use outboard_core::audit::{Kind, Line, Objection, Query};
pub use outboard_core::redact::{MAX_SECRET_BYTES, Secret};
use outboard_core::{Hash, SessionId};
pub use outboard_policy::rules::Verdict;
pub use outboard_store::audit::{Fault, Head, InMemory, Tombstone, Verification};

use crate::Result;
use crate::service::Options;

/// The most files that one redaction names.
pub const MAX_FILES_NAMED: usize = 50;

#[async_trait]
pub trait Audit: Send + Sync {
    /// As `Service::resolve`, but removed sessions count.
    async fn resolve_recorded(&self, prefix: &str) -> Result<SessionId>;

    /// Hands over the lines, oldest first, until `take` breaks.
    async fn audit(
        &self,
        query: &Query,
        take: &mut (dyn FnMut(Line) -> ControlFlow<()> + Send),
    ) -> Result<()>;

    /// One session, or the whole log. `kept` is a head that an earlier call gave for the same.
    async fn verify(&self, session: Option<SessionId>, kept: Option<Hash>) -> Result<Verification>;

    async fn redact(&self, session: SessionId, secret: &Secret, reason: &str) -> Result<Redaction>;

    /// What the config of the project that holds `dir` says.
    async fn judge(&self, dir: &Path, trial: &Trial, options: &Options) -> Result<Verdict>;

    /// What that config would have stopped in a recorded session.
    async fn rehearse(
        &self,
        dir: &Path,
        id: SessionId,
        options: &Options,
    ) -> Result<Vec<Objection>>;

    /// The narrowest `outboard.yaml` that would have let the session through.
    async fn suggest(&self, id: SessionId) -> Result<String>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trial {
    /// `Tool(argument)`, or `Tool({ its input as JSON })`.
    Call(String),
    /// With a port, or else 443.
    Host(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Redaction {
    /// How many events held the secret, in each session where any did.
    pub events: Vec<(SessionId, u64)>,
    /// Checkpointed files that still hold it.
    pub files: Vec<String>,
    /// Unrelated sessions that still hold it.
    pub elsewhere: Vec<SessionId>,
    pub memory: InMemory,
}
