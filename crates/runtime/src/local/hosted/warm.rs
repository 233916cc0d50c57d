//! A sandbox that is started before its session. Nothing is logged until somebody takes it.

use std::sync::{Arc, OnceLock};

use outboard_core::SessionId;
use outboard_core::event::{Body, Origin};
use outboard_core::function::Functions;
use tokio_util::sync::CancellationToken;

use super::{Base, Brief, HostedSession, Member};
use crate::Result;
use crate::guest::GuestSandbox;
use crate::local::environment;
use crate::ports::Sandbox;
use crate::service::Observer;

/// Its workspace is empty. Dropping it kills it.
pub struct Warm {
    sandbox: GuestSandbox,
    notes: Vec<String>,
    observer: Arc<OnceLock<Observer>>,
}

impl Warm {
    /// Of the session that it will belong to.
    pub fn id(&self) -> SessionId {
        self.sandbox.site().session
    }

    pub fn is_alive(&self) -> bool {
        self.sandbox.guest().is_ok_and(|guest| guest.is_lost().is_none())
    }
}

impl Member {
    pub async fn warm(&self, brief: &Brief) -> Result<Warm> {
        let (id, root, observer) =
            (self.new_id(), self.make_root()?, Arc::<OnceLock<Observer>>::default());
        let later = Arc::clone(&observer);
        let relay: Observer = Arc::new(move |update| {
            if let Some(observer) = later.get() {
                observer(update);
            }
        });
        let sandbox = self.sandbox(vec![id], None, &root, brief, relay)?;
        // A stage that lived on would hold `gc` up, so the session stores this tree again.
        let Base { tree, stage, .. } = self.empty_base().await?;
        environment::provide(&self.local, sandbox.site(), Some(tree), &stage).await?;
        let notes = sandbox.start(Some(tree), Arc::new(stage)).await?;
        Ok(Warm { sandbox, notes, observer })
    }

    /// Logs a new session with no model around a sandbox that was warmed for this very brief.
    pub async fn begin_warm(
        &self,
        warm: Warm,
        brief: &Brief,
        observer: Observer,
        pause: CancellationToken,
    ) -> Result<HostedSession> {
        warm.observer.get_or_init(|| Arc::clone(&observer));
        let site = warm.sandbox.site();
        let terms = brief.terms(None, site.mounts.clone(), &Functions::default())?;
        let origin = Origin { root: site.root.to_string_lossy().into_owned(), ..Origin::default() };
        let (mut journal, Base { tree, stage, .. }) =
            tokio::try_join!(self.local.journal(warm.id(), observer), self.empty_base())?;
        journal.attach(stage);
        journal.record_with(Body::Created(origin), Some(tree));
        journal.record(Body::Terms(Box::new(terms)));
        let mut session = self.assemble(journal, warm.sandbox, brief, None, pause);
        session.needs_setup = false;
        session.session.driver.adopt_sandbox(warm.notes);
        session.session.driver.journal.flush().await?;
        Ok(session)
    }
}
