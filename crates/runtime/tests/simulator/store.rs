//! The in-memory store as one process sees it: that process can die on either side of a commit.

use std::sync::Arc;

use async_trait::async_trait;
use outboard_core::SessionId;
use outboard_core::blob::BlobRead;
use outboard_core::event::{Body, Event};
use outboard_core::memory::{Author, File, Kind, Version};
use outboard_store::*;
use tokio_util::sync::CancellationToken;

use crate::sandbox::{NOTES, STORE};
use crate::world::{Bug, Crashes, World};

pub struct Crashing {
    pub inner: InMemoryStore,
    pub world: World,
    pub crash: CancellationToken,
}

impl Crashing {
    /// Someone else appends to the memory file, whoever holds the lock.
    async fn write_in_between(&self) {
        let memory = self.inner.memory();
        let head = memory.file(STORE, NOTES, None).await.unwrap();
        let (number, previous) =
            (memory.clock().await.unwrap() + 1, head.as_ref().map(|it| it.number));
        let old = head.as_ref().map_or(&[][..], Version::content);
        let version = Version {
            number,
            store: STORE.into(),
            path: NOTES.into(),
            file: Some(File::new([old, format!("other {number}\n").as_bytes()].concat())),
            kind: Kind::Write,
            base: previous,
            previous,
            source: None,
            author: Author { person: "someone".into(), session: None, step: None, at: 0 },
            closed: None,
        };
        memory
            .commit(memory::Changes { versions: vec![version], ..Default::default() })
            .await
            .unwrap();
        self.world.facts().others_notes += 1;
    }

    async fn boundary(&self, name: &'static str) {
        let boundary = self.world.facts().boundaries;
        self.world.facts().boundaries += 1;
        if self.world.crashes == Crashes::AtBoundary(boundary) || self.world.strikes(name, 25) {
            self.crash.cancel();
            std::future::pending::<()>().await;
        }
    }
}

#[async_trait]
impl Store for Crashing {
    async fn commit(&self, batch: Batch) -> Result<()> {
        self.world.pass_time(3).await;
        self.boundary("crash before a commit").await;
        if self.world.strikes("failed commit", 100) {
            return Err(Error::Storage("the disk is full".into()));
        }
        if self.world.bug == Some(Bug::AcknowledgesEarly) && self.world.strikes("lost commit", 20) {
            self.crash.cancel();
            return Ok(());
        }
        if self.world.roll(8) == 0 {
            self.write_in_between().await;
        }
        let committed = self.inner.commit(batch).await;
        if matches!(committed, Err(Error::MemoryMoved)) {
            self.world.saw("lost memory lock");
        }
        if matches!(committed, Err(Error::Fenced)) {
            self.world.saw("fenced owner");
        }
        self.boundary("crash after a commit").await;
        committed
    }

    async fn history(&self, session: SessionId) -> Result<Vec<Event>> {
        let mut history = self.inner.history(session).await?;
        for event in history.iter_mut().filter(|_| self.world.bug == Some(Bug::GarblesText)) {
            if let Body::Message { text } = &mut event.body {
                text.push(' ');
            }
        }
        Ok(history)
    }

    async fn acquire(&self, session: SessionId, owner: &str) -> Result<Lease> {
        self.inner.acquire(session, owner).await
    }

    async fn events(&self, session: SessionId) -> Result<Vec<Event>> {
        self.inner.events(session).await
    }

    async fn session(&self, session: SessionId) -> Result<SessionRow> {
        self.inner.session(session).await
    }

    async fn sessions(&self, filter: &Filter) -> Result<Vec<SessionRow>> {
        self.inner.sessions(filter).await
    }

    async fn resolve(&self, prefix: &str) -> Result<SessionId> {
        self.inner.resolve(prefix).await
    }

    async fn remove(&self, session: SessionId, cause: outboard_store::Cause) -> Result<()> {
        self.inner.remove(session, cause).await
    }

    fn audit(&self) -> &dyn outboard_store::audit::AuditLog {
        self.inner.audit()
    }

    async fn collect(&self, reach: Reach) -> Result<Collected> {
        self.inner.collect(reach).await
    }

    fn memory(&self) -> outboard_store::Memory {
        self.inner.memory()
    }

    fn blobs(&self) -> Arc<dyn BlobRead> {
        self.inner.blobs()
    }

    fn stage(&self) -> Stage {
        self.inner.stage()
    }
}
