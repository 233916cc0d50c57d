//! Memory, for the person at this machine.

use std::path::Path;

use async_trait::async_trait;
use outboard_core::event::SessionKind;
use outboard_core::memory::Kind;
use outboard_store::memory::{Draft, Write};
use outboard_store::{Error as StoreError, Memory};

use super::{Local, session};
use crate::Result;
use crate::memories::*;
use crate::memory::mount_table;
use crate::service::Options;

/// How often a commit is drafted again because the memory lock was lost.
const MAX_REDRAFTS: u32 = 5;

impl Local {
    async fn shared_memory(&self) -> Result<Memory> {
        Ok(self.store().await?.memory())
    }
}

#[async_trait]
impl Memories for Local {
    async fn mounts(&self, dir: &Path, options: &Options) -> Result<Mounts> {
        let (root, _) = session::locate(dir, SessionKind::Agent)?;
        let config = self.config(&root, options)?;
        Ok(mount_table(&root, &config.memory, self.shared_memory().await?.person()))
    }

    async fn files(&self, Place { store, path }: &Place) -> Result<Vec<Version>> {
        let stores = std::slice::from_ref(store);
        Ok(self.shared_memory().await?.files(stores, path, None).await?.versions)
    }

    async fn head(&self, place: &Place) -> Result<Option<Version>> {
        Ok(self.shared_memory().await?.file(&place.store, &place.path, None).await?)
    }

    async fn version(&self, number: u64) -> Result<Option<Version>> {
        Ok(self.shared_memory().await?.version(number).await?)
    }

    async fn versions(&self, query: Query) -> Result<Vec<Version>> {
        Ok(self.shared_memory().await?.log(query).await?)
    }

    async fn readers(&self, number: u64) -> Result<Vec<Reader>> {
        Ok(self.shared_memory().await?.readers(number).await?)
    }

    async fn amend(&self, amendments: Vec<Amendment>) -> Result<Vec<Written>> {
        let (memory, mut redrafts) = (self.shared_memory().await?, 0);
        loop {
            let (mut draft, mut outcomes) =
                (memory.draft(None, self.clock.now()).await?, Vec::new());
            for amendment in &amendments {
                outcomes.push(apply(&memory, &mut draft, amendment.clone()).await?);
            }
            match memory.commit(draft.finish()).await {
                Err(StoreError::MemoryMoved) if redrafts < MAX_REDRAFTS => redrafts += 1,
                committed => return Ok(committed.map(|()| outcomes)?),
            }
        }
    }
}

async fn apply(memory: &Memory, draft: &mut Draft, amendment: Amendment) -> Result<Written> {
    Ok(match amendment {
        Amendment::Write { place: Place { store, path }, base, file } => {
            draft.write(Write { store, path, base, file, propose: false }).await?
        }
        Amendment::Revert(number) => draft.revert(number).await?,
        Amendment::Accept(number) => draft.accept(number).await?,
        Amendment::Reject(number) => draft.reject(number).await?,
        Amendment::Resolve(number) => draft.resolve(number).await?,
        Amendment::Take(number) => {
            let found = memory.version(number).await?;
            let mut written = Written::Unchanged;
            if let Some(Version { store, path, file, .. }) =
                found.filter(|it| it.kind == Kind::Conflict && it.is_open())
            {
                let base = draft.head(&store, &path).await?.map(|head| head.number);
                written = draft.write(Write { store, path, base, file, propose: false }).await?;
            }
            match written {
                Written::Refused(_) => written,
                Written::Unchanged => draft.resolve(number).await?,
                Written::Stored { .. } => draft.resolve(number).await.map(|_| written)?,
            }
        }
    })
}
