//! A sandbox as this process knows it, for requests that must not wait for the database.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outboard_core::SessionId;
use outboard_runtime::hosted::{ACCOUNT_HOME, Act, Barred, Pass};
use outboard_wire::scan::Area;
use tokio::sync::{Notify, watch};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::metrics::Samples;
use super::places::Place;
use super::tenancy::{Phase, SECOND, Secrets, Tenancy, USUAL_TIMEOUT};
use super::turn::Turn;
use crate::cluster::Claim;
use crate::{App, lock, work};

/// How long a paused sandbox keeps its processes.
pub const MOST_HALTED: i64 = 3600 * SECOND;
/// A session may be closed, to be opened on new terms, just as a request knocks.
const TRIES: usize = 3;
/// For this long, the connections to a port are one entry in the log.
const PORT_TERM: Duration = Duration::from_secs(60);
const MAX_PORTS: usize = 32;
const VISITOR: &str = "a visitor";

pub struct Live {
    pub id: SessionId,
    pub organization: String,
    pub owner: String,
    /// For each command.
    pub env: BTreeMap<String, String>,
    /// Where commands and relative paths start.
    pub home: &'static str,
    pub mask_request_host: Option<String>,
    pub envd: crate::envd::State,
    pub(super) samples: Samples,
    /// Held by a [`Turn`].
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
    /// When its warden has to look.
    pub(super) due: watch::Sender<Option<i64>>,
    /// It is no longer in the table, and nothing will change it.
    pub(super) retired: CancellationToken,
    /// Keeps this node its home.
    pub(super) claim: Mutex<Claim>,
    /// Another key has got its tokens.
    pub(super) entrusted: Notify,
    ports: tokio::sync::Mutex<BTreeMap<u16, Arc<Pass>>>,
    status: Mutex<Status>,
}

#[derive(Default)]
struct Status {
    /// While it runs, or is paused with its processes halted.
    place: Option<Place>,
    paused_since: Option<i64>,
    resumes: bool,
    token: String,
    /// A request does not say which of them it is from, so the log names all.
    holders: String,
    traffic_token: Option<String>,
    /// While it runs.
    run: Option<CancellationToken>,
}

impl Live {
    pub(super) fn new(
        id: SessionId,
        (organization, owner): (&str, &str),
        tenancy: &Tenancy,
        secrets: &Secrets,
    ) -> Live {
        Live {
            id,
            organization: organization.to_owned(),
            owner: owner.to_owned(),
            env: secrets.env.clone(),
            home: if tenancy.has_account { ACCOUNT_HOME } else { Area::Workspace.mount_point() },
            mask_request_host: tenancy.network.mask_request_host.clone(),
            envd: Default::default(),
            samples: Samples::default(),
            turn: Arc::default(),
            due: watch::Sender::new(None),
            retired: CancellationToken::new(),
            claim: Mutex::default(),
            entrusted: Notify::new(),
            ports: Default::default(),
            status: Mutex::new(Status { token: secrets.token.clone(), ..Status::default() }),
        }
    }

    pub fn token(&self) -> String {
        lock(&self.status).token.clone()
    }

    /// With none, anyone can reach its ports.
    pub fn traffic_token(&self) -> Option<String> {
        lock(&self.status).traffic_token.clone()
    }

    pub fn is_running(&self) -> bool {
        lock(&self.status).run.is_some()
    }

    /// Resolves once it is paused or killed, its tokens are replaced, or the server stops.
    pub fn halted(&self) -> WaitForCancellationFutureOwned {
        let run = lock(&self.status).run.clone().unwrap_or_else(|| {
            let over = CancellationToken::new();
            over.cancel();
            over
        });
        run.cancelled_owned()
    }

    /// Resumes it, if it is paused and was made to resume by itself. Returns whether it runs.
    pub async fn wake(&self, app: &Arc<App>) -> Result<bool, Barred> {
        if self.is_running() || !lock(&self.status).resumes {
            return Ok(self.is_running());
        }
        let (app, organization, id) = (Arc::clone(app), self.organization.clone(), self.id);
        // On a task of its own, so that a client who hangs up leaves nothing half done.
        let resumed = tokio::spawn(async move {
            match Turn::take(&app, &organization, id).await? {
                Some(mut turn) if turn.tenancy.resumes() => {
                    turn.resume(turn.tenancy.timeout.max(USUAL_TIMEOUT)).await
                }
                _ => Ok(()),
            }
        });
        match resumed.await.map_err(|panic| Barred::Failed(panic.to_string()))? {
            Ok(()) => Ok(self.is_running()),
            Err(error) if error.is_usage() => Err(Barred::Busy(error.message)),
            Err(error) => Err(Barred::Failed(error.message)),
        }
    }

    /// Takes a request through the gate, and makes sure that a sandbox runs.
    pub async fn enter(&self, app: &Arc<App>, act: Act) -> Result<Pass, Barred> {
        for _ in 0..TRIES {
            if !self.wake(app).await? {
                break;
            }
            let entrance = work::entrance(app, &self.organization, self.id).await;
            let Some(entrance) = entrance.map_err(|error| Barred::Failed(error.message))? else {
                break;
            };
            match entrance.enter(&self.author(&act), act.clone()).await {
                Err(Barred::NotRunning) => {}
                // What began now would not be halted.
                Ok(_) if !self.is_running() => {}
                entered => return entered,
            }
        }
        Err(Barred::NotRunning)
    }

    /// Anybody may knock at a port, so its connections share a pass, which bounds the log's growth.
    pub async fn enter_port(
        self: &Arc<Live>,
        app: &Arc<App>,
        port: u16,
    ) -> Result<Arc<Pass>, Barred> {
        if !self.wake(app).await? {
            return Err(Barred::NotRunning);
        }
        let mut ports = self.ports.lock().await;
        ports.retain(|_, pass| pass.guest.is_lost().is_none());
        if let Some(pass) = ports.get(&port) {
            return Ok(Arc::clone(pass));
        }
        if ports.len() >= MAX_PORTS {
            return Err(Barred::Busy(format!(
                "{MAX_PORTS} of the sandbox's ports were asked for within a minute; try again later"
            )));
        }
        let pass = Arc::new(self.enter(app, Act::Port(port)).await?);
        ports.insert(port, Arc::clone(&pass));
        let (live, own) = (Arc::clone(self), Arc::clone(&pass));
        tokio::spawn(async move {
            _ = tokio::time::timeout(PORT_TERM, live.halted()).await;
            live.ports.lock().await.retain(|_, other| !Arc::ptr_eq(other, &own));
        });
        Ok(pass)
    }

    fn author(&self, act: &Act) -> String {
        let status = lock(&self.status);
        let is_public = matches!(act, Act::Port(_)) && status.traffic_token.is_none();
        if is_public || status.holders.is_empty() {
            VISITOR.to_owned()
        } else {
            status.holders.clone()
        }
    }

    pub(super) fn kept(&self) -> Option<CancellationToken> {
        lock(&self.status).place.as_ref().map(|place| place.freed.clone())
    }

    pub(super) fn set_place(&self, place: Option<Place>) {
        lock(&self.status).place = place;
    }

    pub(super) fn set_seat(&self, seat: Claim) {
        if let Some(place) = &mut lock(&self.status).place {
            place._seat = seat;
        }
    }

    /// If it is paused, and still has its processes.
    pub(super) fn halted_since(&self) -> Option<i64> {
        let status = lock(&self.status);
        status.paused_since.filter(|_| status.place.is_some())
    }

    /// Gives up its place if it is halted, unless somebody is changing it.
    pub(super) fn evict(&self) -> bool {
        let turn = self.turn.try_lock();
        let is_free = turn.is_ok() && self.halted_since().is_some();
        if is_free {
            self.set_place(None);
        }
        is_free
    }

    /// Makes requests see it as the record has it.
    pub(super) fn show(&self, app: &App, tenancy: &Tenancy, secrets: &Secrets) {
        let mut status = lock(&self.status);
        let is_running = tenancy.is_running() && !self.retired.is_cancelled();
        if !is_running || status.token != secrets.token {
            status.run.take().iter().for_each(CancellationToken::cancel);
        }
        if is_running {
            status.run.get_or_insert_with(|| app.stopping.child_token());
        }
        (status.token, status.traffic_token) =
            (secrets.token.clone(), secrets.traffic_token.clone());
        status.holders = Vec::from_iter(tenancy.holders.users.iter().cloned()).join(" or ");
        status.resumes = tenancy.resumes();
        status.paused_since = match tenancy.phase {
            Phase::Running { .. } => None,
            Phase::Paused { since, .. } => Some(since),
        };
        let halted_until =
            status.place.as_ref().and(status.paused_since).map(|since| since + MOST_HALTED);
        let keys_end = tenancy.holders.end.filter(|_| is_running || status.resumes);
        self.due.send_replace(tenancy.end().into_iter().chain(halted_until).chain(keys_end).min());
    }

    /// Lets no more requests in.
    pub(super) fn shut(&self) {
        let mut status = lock(&self.status);
        status.run.take().iter().for_each(CancellationToken::cancel);
        status.resumes = false;
    }

    pub(super) fn retire(&self) {
        self.retired.cancel();
        self.shut();
        self.set_place(None);
        self.leave_to_others();
    }

    /// Another node can take it on, once its worker here has gone.
    pub(super) fn leave_to_others(&self) {
        *lock(&self.claim) = Claim::default();
    }
}
