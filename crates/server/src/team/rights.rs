//! Telling an organisation's open streams and working sessions that someone may have lost a right,
//! also when another process took it away.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outboard_runtime::hosted::{Change, Record, StoreError};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use super::HOST_USER;
use crate::call::Call;
use crate::cluster::Notice;
use crate::objects::Kind;
use crate::{App, Result, lock};

const POLL: Duration = Duration::from_secs(1);
/// Between two rings by members. Each makes every stream and worker read the database.
const SPACING: Duration = Duration::from_millis(100);

/// By organisation. Each has a record in the directory, of which only the revision means anything.
#[derive(Default)]
pub struct Bells(Mutex<HashMap<String, Bell>>);

#[derive(Default)]
struct Bell {
    listeners: watch::Sender<()>,
    /// The last revision that it rang for.
    revision: u64,
    /// When a member last began to ring it.
    rope: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl Bells {
    pub fn subscribe(&self, organization: &str) -> watch::Receiver<()> {
        lock(&self.0).entry(organization.to_owned()).or_default().listeners.subscribe()
    }

    /// Runs `ring` in its turn, unless one that began meanwhile has told of this change too.
    async fn pace(&self, organization: &str, ring: impl Future<Output = Result<()>>) -> Result<()> {
        let rope = Arc::clone(&lock(&self.0).entry(organization.to_owned()).or_default().rope);
        let (asked, mut last) = (Instant::now(), rope.lock().await);
        match *last {
            Some(began) if began > asked => return Ok(()),
            Some(began) => tokio::time::sleep_until(began + SPACING).await,
            None => {}
        }
        let began = Instant::now();
        ring.await.map(|()| *last = Some(began))
    }

    /// With no revision, it rings in any case.
    fn ring(&self, organization: &str, revision: Option<u64>) {
        let mut bells = lock(&self.0);
        let bell = bells.entry(organization.to_owned()).or_default();
        if revision.is_none_or(|revision| revision > bell.revision) {
            bell.revision = revision.unwrap_or(bell.revision);
            bell.listeners.send_replace(());
        }
    }
}

impl Call {
    pub async fn rights_changed(&self) -> Result<()> {
        let organization = &self.caller.organization;
        let ring = self.app.rights_changed(organization);
        if self.caller.is_admin() {
            ring.await
        } else {
            self.app.rights.pace(organization, ring).await
        }
    }
}

impl App {
    pub(super) async fn rights_changed(&self, organization: &str) -> Result<()> {
        let revision = self.raise_revision(organization).await;
        self.rights.ring(organization, revision.as_ref().ok().copied());
        self.cluster.tell(Notice::Rights).await;
        revision.map(drop)
    }

    async fn raise_revision(&self, organization: &str) -> Result<u64> {
        let (directory, kind) = (self.directory()?, Kind::Rights);
        let new = || Record { id: organization.to_owned(), ..kind.record(HOST_USER, json!({})) };
        let record = directory.records().get(kind.name(), organization).await?.unwrap_or_else(new);
        let next = record.revision + 1;
        match directory.records().change(vec![Change::Put(record)]).await {
            // Then another has raised it since this change was made.
            Ok(()) | Err(StoreError::RecordMoved) => Ok(next),
            Err(error) => Err(error.into()),
        }
    }

    /// Never returns.
    pub(crate) async fn watch_rights(&self) {
        let Ok(directory) = self.directory() else { return std::future::pending().await };
        loop {
            for record in directory.records().list(Kind::Rights.below("")).await.unwrap_or_default()
            {
                self.rights.ring(&record.id, Some(record.revision));
            }
            _ = tokio::time::timeout(POLL, self.cluster.look_at_rights.notified()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn members_who_ring_together_share_one_ring() {
        let (bells, rings, began) = (Bells::default(), std::cell::Cell::new(0), Instant::now());
        let ring = || {
            bells.pace("a", async {
                rings.set(rings.get() + 1);
                Ok(())
            })
        };
        ring().await.unwrap();
        futures_util::future::try_join_all((0..50).map(|_| ring())).await.unwrap();
        assert!(rings.get() <= 3 && began.elapsed() >= SPACING, "{}", rings.get());
    }

    #[test]
    fn a_change_rings_once_and_only_for_its_organisation() {
        let bells = Bells::default();
        let (mut ours, theirs) = (bells.subscribe("a"), bells.subscribe("b"));
        bells.ring("a", Some(1));
        assert!(ours.has_changed().unwrap() && !theirs.has_changed().unwrap());
        ours.mark_unchanged();
        bells.ring("a", Some(1));
        assert!(!ours.has_changed().unwrap());
    }
}
