//! A worker's part in the sandbox API: it keeps its session open, and lends out the way in.

use std::sync::Arc;

use outboard_core::SessionId;
use outboard_runtime::hosted::{Barred, Brief, Entrance, HostedSession, Warm};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Open, Worker};
use crate::team::Caller;
use crate::work::{Desk, Held, SessionKey, wake};
use crate::{App, Result, lock};

/// A new session around a warm sandbox, which has no record yet.
pub struct Opened(Worker, Open);

impl Opened {
    /// `rights` was subscribed to before `brief` was made.
    pub async fn new(
        app: &Arc<App>,
        owner: &Caller,
        warm: Warm,
        brief: Brief,
        rights: watch::Receiver<()>,
    ) -> Result<Opened> {
        let (key, desk) = (SessionKey::new(&owner.organization, warm.id()), Arc::<Desk>::default());
        lock(&app.workers.desks).insert(key.clone(), Arc::clone(&desk));
        let worker = Worker::new(Held::new(app, key, desk))?;
        let observer = worker.observer(&owner.name, brief.config.model.as_deref());
        let pause = app.stopping.child_token();
        let session =
            Box::pin(owner.member.begin_warm(warm, &brief, observer, pause.clone())).await?;
        Ok(Opened(worker, Open { session, brief, pause, rights }))
    }

    pub fn run(self) {
        let Opened(worker, open) = self;
        worker.admit(&open.session);
        worker.start(Some(open));
    }

    pub async fn close(self) {
        self.0.close(&mut Some(self.1)).await;
    }
}

/// While the sandbox API keeps the session, or a person is in it. It fires when that lets go.
fn kept(app: &App, id: SessionId) -> Option<CancellationToken> {
    app.sandboxes.kept(id).or_else(|| app.visitors.kept(id))
}

fn desk(app: &App, key: &SessionKey) -> Option<Arc<Desk>> {
    lock(&app.workers.desks).get(key).cloned()
}

/// Has the session's worker, which may be about to leave, see that its sandbox is kept.
pub fn ring(app: &Arc<App>, organization: &str, id: SessionId) {
    wake(app, SessionKey::new(organization, id), None);
}

pub fn entrance_if_open(app: &App, organization: &str, id: SessionId) -> Option<Entrance> {
    desk(app, &SessionKey::new(organization, id))?.entrance.borrow().clone()?.ok()
}

/// Has the session opened if need be. `None` once the sandbox API no longer keeps it.
pub async fn entrance(
    app: &Arc<App>,
    organization: &str,
    id: SessionId,
) -> Result<Option<Entrance>> {
    let key = SessionKey::new(organization, id);
    while let Some(let_go) = kept(app, id).filter(|_| !app.stopping.is_cancelled()) {
        if let Some(entrance) = entrance_if_open(app, organization, id) {
            return Ok(Some(entrance));
        }
        wake(app, key.clone(), None);
        let Some(desk) = desk(app, &key) else { continue };
        let mut news = desk.entrance.subscribe();
        let opened = async { news.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()) };
        tokio::select! {
            biased;
            opened = opened => return opened.transpose(),
            () = desk.left.cancelled() => {}
            () = let_go.cancelled() => {}
        }
    }
    Ok(None)
}

/// Looks after the sandbox, and answers those who knock, until `end`.
pub(super) async fn attend<T>(
    session: &mut HostedSession,
    end: impl Future<Output = T>,
) -> Result<T> {
    let until = CancellationToken::new();
    let end = async {
        let ended = end.await;
        until.cancel();
        Ok(ended)
    };
    Ok(tokio::try_join!(Box::pin(session.wait(&until)), end)?.1)
}

impl Worker {
    pub(super) fn kept(&self) -> Option<CancellationToken> {
        kept(&self.held.app, self.held.key.session)
    }

    /// No sandbox may start without what `sandbox.setup` makes.
    pub(super) fn admit(&self, session: &HostedSession) {
        let entrance = (!session.needs_setup()).then(|| Ok(session.entrance()));
        self.held.desk.entrance.send_replace(entrance);
    }

    /// A failure goes to whoever waits for the entrance.
    pub(super) async fn open_for_clients(
        &self,
        open: &mut Option<Open>,
        let_go: &CancellationToken,
    ) {
        if open.as_ref().is_some_and(|open| !open.session.needs_setup()) {
            return;
        }
        self.held.desk.entrance.send_replace(None);
        if let Err(error) = Box::pin(self.make_ready(open, let_go)).await {
            self.close(open).await;
            self.held.desk.entrance.send_replace(Some(Err(error)));
        }
    }

    async fn make_ready(&self, open: &mut Option<Open>, let_go: &CancellationToken) -> Result<()> {
        let (owner, brief) = self.terms_again().await?;
        let Open { session, pause, .. } = match open {
            Some(open) => open,
            None => open.insert(self.open(&owner, brief, false).await?),
        };
        if session.needs_setup() {
            tokio::select! {
                ended = owner.member.set_up(session) => ended?,
                () = let_go.cancelled() => return Err(Barred::NotRunning.into()),
                () = pause.cancelled() => return Err(Barred::NotRunning.into()),
            }
            self.admit(session);
        }
        Ok(())
    }

    /// Returns whether there is more to do.
    pub(super) async fn keep(&self, open: &mut Option<Open>, let_go: &CancellationToken) -> bool {
        let Held { app, desk, .. } = &self.held;
        if desk.wanted.is_cancelled() {
            return false;
        }
        self.open_for_clients(open, let_go).await;
        let Some(Open { session, brief, rights, .. }) = open else { return false };
        let end = async {
            tokio::select! {
                () = self.rung() => true,
                () = self.outdated(brief, rights) => false,
                () = let_go.cancelled() => false,
                () = desk.wanted.cancelled() => false,
                () = app.stopping.cancelled() => false,
            }
        };
        session.keep_sandbox(true);
        attend(session, end).await.unwrap_or_else(|error| {
            (app.settings.log)(&format!("{} lost its sandbox: {}", self.id, error.message));
            false
        })
    }
}
