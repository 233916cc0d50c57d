//! Sessions at work.
//!
//! All that is to be done is in the database (`queue`), so any start of the server can go on with
//! it. A session has a task (`worker`) only while it has work, for a short time after, and
//! while the sandbox API keeps its sandbox.

mod brief;
mod line;
mod network;
mod news;
mod queue;
mod sweep;
mod usage;
mod worker;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use brief::{brief, brief_under, memory_store, model_name, repository};
use line::{Line, Ticket};
pub use network::{check_within, endpoint, narrow};
pub use news::{Follower, Heard, News, announce, announce_deletion};
use outboard_core::SessionId;
use outboard_runtime::hosted::cluster::Node;
use outboard_runtime::hosted::{Entrance, Record};
pub use queue::{is_running, queued, send, send_with};
pub use sweep::Sweeper;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;
pub use worker::keeping::{Opened, entrance, entrance_if_open, ring};

use crate::cluster::Claim;
use crate::team::Caller;
use crate::{App, Error, Result, Settings, lock};

const PREFIX: &str = "sesn_";
/// How often one who waits for a worker to leave looks whether it has found new work.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq, Eq, Hash)]
struct SessionKey {
    organization: String,
    session: SessionId,
}

impl SessionKey {
    fn new(organization: &str, session: SessionId) -> SessionKey {
        SessionKey { organization: organization.to_owned(), session }
    }
}

pub fn record_id(id: SessionId) -> String {
    format!("{PREFIX}{id}")
}

pub fn log_id(session: &Record) -> Result<SessionId> {
    parse_id(&session.id)
}

pub fn parse_id(id: &str) -> Result<SessionId> {
    id.strip_prefix(PREFIX)
        .and_then(|hex| hex.parse().ok())
        .ok_or_else(|| Error::missing("session", id))
}

pub struct Workers {
    line: Line,
    desks: Mutex<HashMap<SessionKey, Arc<Desk>>>,
    /// Bounds the sessions that keep a sandbox between two turns.
    lingering: Semaphore,
    feeds: news::Feeds,
    accounts: usage::Accounts,
}

/// A session's place in this process. It has one holder: a worker, or a request.
#[derive(Default)]
struct Desk {
    /// Input has come since the holder last looked.
    is_rung: AtomicBool,
    bell: Notify,
    ticket: Mutex<Option<Arc<Ticket>>>,
    /// While its worker has the session open, or has just failed to open it for the sandbox API.
    entrance: watch::Sender<Option<Result<Entrance>>>,
    /// Someone waits for the desk.
    wanted: CancellationToken,
    left: CancellationToken,
}

/// No worker touches the session until this is dropped.
pub struct Held {
    app: Arc<App>,
    key: SessionKey,
    desk: Arc<Desk>,
    /// It keeps other nodes away once it is taken.
    home: Claim,
}

impl Workers {
    pub fn new(settings: &Settings) -> Workers {
        Workers {
            line: Line::new(settings.capacity, settings.queue),
            desks: Mutex::default(),
            lingering: Semaphore::new(settings.capacity.min(Semaphore::MAX_PERMITS)),
            feeds: Default::default(),
            accounts: Default::default(),
        }
    }

    /// Users' quotas of sessions at work hold for all nodes together.
    pub fn share_with(&self, node: &Node) {
        self.line.share_with(node);
    }

    /// How many sessions are at work, and how many wait for their turn.
    pub fn load(&self) -> (usize, usize) {
        self.line.load()
    }

    /// Waits for `owner`'s turn, for work that needs a sandbox and has no session yet.
    pub async fn turn(&self, owner: &Caller) -> Result<impl Send + use<>> {
        let ticket = self.line.admit(owner)?;
        ticket.called().await;
        Ok(ticket)
    }

    pub async fn ended(&self) {
        loop {
            let Some(desk) = lock(&self.desks).values().next().cloned() else { return };
            desk.left.cancelled().await;
        }
    }

    fn has_ticket(&self, key: &SessionKey) -> bool {
        lock(&self.desks).get(key).is_some_and(|desk| lock(&desk.ticket).is_some())
    }
}

/// Has a worker look at the session's queue.
fn wake(app: &Arc<App>, key: SessionKey, ticket: Option<Arc<Ticket>>) {
    let mut desks = lock(&app.workers.desks);
    match desks.entry(key.clone()) {
        Entry::Occupied(desk) => {
            let (desk, mut kept) = (desk.get(), lock(&desk.get().ticket));
            *kept = kept.take().or(ticket);
            desk.is_rung.store(true, Ordering::SeqCst);
            desk.bell.notify_one();
        }
        Entry::Vacant(_) if app.stopping.is_cancelled() => {}
        Entry::Vacant(place) => {
            let desk = Arc::clone(
                place.insert(Arc::new(Desk { ticket: ticket.into(), ..Desk::default() })),
            );
            drop(desks);
            worker::spawn(Held::new(app, key, desk));
        }
    }
}

/// With no word to their logs, which are another node's to write.
pub fn kill_sandboxes(app: &App, cause: &str) {
    let desks = Vec::from_iter(lock(&app.workers.desks).values().cloned());
    let entrances = desks.iter().filter_map(|desk| desk.entrance.borrow().clone()?.ok());
    entrances.for_each(|entrance| entrance.kill(cause));
}

impl Held {
    fn new(app: &Arc<App>, key: SessionKey, desk: Arc<Desk>) -> Held {
        Held { app: Arc::clone(app), home: app.cluster.home(key.session), key, desk }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        lock(&self.app.workers.desks).remove(&self.key);
        let ticket = lock(&self.desk.ticket).take();
        announce(&self.app, &self.key.organization, self.key.session);
        if self.desk.is_rung.load(Ordering::SeqCst) {
            wake(&self.app, self.key.clone(), ticket);
        }
        self.desk.left.cancel();
    }
}

/// Refuses a session that is running. One that only lingers gives up its sandbox.
pub async fn exclusive(app: &Arc<App>, caller: &Caller, session: &Record) -> Result<Held> {
    let key = SessionKey::new(&caller.organization, log_id(session)?);
    let home = app.cluster.home(key.session);
    home.must_take().await?;
    loop {
        if is_running(&caller.member, session).await? {
            return Err(Error::conflict(
                "the session is running; interrupt it, or wait until it is idle",
            ));
        }
        let desk = match lock(&app.workers.desks).entry(key.clone()) {
            Entry::Occupied(desk) => Arc::clone(desk.get()),
            Entry::Vacant(place) => {
                return Ok(Held::new(app, key, Arc::clone(place.insert(Arc::default()))));
            }
        };
        desk.wanted.cancel();
        _ = tokio::time::timeout(LOOK_AGAIN, desk.left.cancelled()).await;
    }
}
