//! [`Audit`] on this machine's store.

mod files;
pub(super) mod policy;
mod trail;

use std::ops::ControlFlow;
use std::path::Path;

use async_trait::async_trait;
use outboard_core::{Hash, SessionId};
use outboard_store::audit as log;

use super::Local;
use crate::Result;
use crate::audit::*;
use crate::error::blocking;
use crate::service::Options;

#[async_trait]
impl Audit for Local {
    async fn resolve_recorded(&self, prefix: &str) -> Result<SessionId> {
        Ok(log::resolve(self.store().await?.audit(), prefix).await?)
    }

    async fn audit(
        &self,
        query: &Query,
        take: &mut (dyn FnMut(Line) -> ControlFlow<()> + Send),
    ) -> Result<()> {
        trail::read(self.store().await?.audit(), query, take).await
    }

    async fn verify(&self, session: Option<SessionId>, kept: Option<Hash>) -> Result<Verification> {
        Ok(log::verify(self.store().await?.audit(), session, kept, self.cause("verified")).await?)
    }

    async fn redact(&self, session: SessionId, secret: &Secret, reason: &str) -> Result<Redaction> {
        let store = self.store().await?;
        let done = log::redact(&**store, session, secret, self.cause(reason)).await?;
        // A snapshot holds what its script was told, and every script can do without one.
        self.snapshots().sessions().into_iter().for_each(|it| self.snapshots().forget(it));
        // So does a saved machine, which may be a fork's.
        self.vm_store().forget_all();
        let (blobs, secret, trees) = (store.blobs(), secret.clone(), done.trees);
        let files = blocking(move || files::holding(&*blobs, trees, &secret)).await;
        let files = files.map_err(|error| {
            crate::Error::Failed(format!(
                "the log is redacted, but its checkpoints could not be searched: {error}"
            ))
        })?;
        let elsewhere = Vec::from_iter(done.elsewhere);
        Ok(Redaction { events: done.events, files, elsewhere, memory: done.memory })
    }

    async fn judge(&self, dir: &Path, trial: &Trial, options: &Options) -> Result<Verdict> {
        policy::judge(self, dir, trial, options)
    }

    async fn rehearse(
        &self,
        dir: &Path,
        id: SessionId,
        options: &Options,
    ) -> Result<Vec<Objection>> {
        policy::rehearse(self, dir, id, options).await
    }

    async fn suggest(&self, id: SessionId) -> Result<String> {
        Ok(outboard_core::audit::suggest(&policy::logs(self, id).await?, id))
    }
}
