//! Changing a sandbox: one change at a time, each from the record as it is in the database.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use outboard_core::SessionId;
use outboard_core::input::Input;
use outboard_runtime::hosted::{Barred, Change, Entrance, Record, Records, StoreError};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;

use super::live::{Live, MOST_HALTED};
use super::places::{self, Place};
use super::tenancy::{Phase, Secrets, Tenancy};
use super::warden;
use crate::call::Call;
use crate::cluster::Claim;
use crate::objects::{Kind, archived, now};
use crate::team::{Caller, keys};
use crate::{App, Error, Result, lock, work};

/// How long a kill waits for an agent's turn to end.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// When it is dropped, requests see what was last saved.
pub struct Turn {
    app: Arc<App>,
    pub live: Arc<Live>,
    pub tenancy: Tenancy,
    pub secrets: Secrets,
    /// Of the organisation's records: the owner may have been offboarded.
    host: Caller,
    record: Record,
    saved: Option<(Tenancy, Secrets)>,
    /// It is paused, and keeps its place for its processes.
    is_halted: bool,
    _guard: OwnedMutexGuard<()>,
}

impl Turn {
    /// `None` if the session is no sandbox, or one that has ended.
    pub async fn take(app: &Arc<App>, organization: &str, id: SessionId) -> Result<Option<Turn>> {
        let (host, name) = (Caller::host(app, organization)?, id.to_string());
        let home = app.cluster.home(id);
        home.must_take().await?;
        loop {
            let known = app.sandboxes.get(id).filter(|live| live.organization == organization);
            let guard = match &known {
                Some(live) => Some(Arc::clone(&live.turn).lock_owned().await),
                None => None,
            };
            if known.as_ref().is_some_and(|live| live.retired.is_cancelled()) {
                continue;
            }
            let Some(record) = host.member.records().get(Kind::Sandbox.name(), &name).await? else {
                known.iter().for_each(|live| app.sandboxes.retire(live));
                return Ok(None);
            };
            let tenancy = Tenancy::of(&record)?;
            let secrets = tenancy.secrets(app, organization, &name)?;
            let Some((live, _guard)) = known.zip(guard) else {
                // Read again under its lock, since another may have come and gone meanwhile.
                enlist(app, Live::new(id, (organization, &record.owner), &tenancy, &secrets));
                continue;
            };
            if tenancy.is_running() && live.kept().is_none() {
                live.set_place(places::again(app, organization, &record.owner).await?);
            }
            let is_halted = !tenancy.is_running() && live.kept().is_some();
            let (app, saved) = (Arc::clone(app), Some((tenancy.clone(), secrets.clone())));
            let turn = Turn { app, live, tenancy, secrets, host, record, saved, is_halted, _guard };
            return Box::pin(turn.catch_up()).await;
        }
    }

    /// For a session that is no sandbox yet. Nothing is stored until it is saved.
    pub fn begin(
        app: &Arc<App>,
        organization: &str,
        session: &Record,
        (tenancy, secrets): (Tenancy, Secrets),
        place: Place,
    ) -> Result<Turn> {
        let (id, host) = (work::log_id(session)?, Caller::host(app, organization)?);
        let live = Live::new(id, (organization, &session.owner), &tenancy, &secrets);
        let _guard = Arc::clone(&live.turn).try_lock_owned().map_err(Error::internal)?;
        let live = enlist(app, live).ok_or(StoreError::RecordMoved)?;
        live.set_place(Some(place));
        let record = Kind::Sandbox.record(&session.owner, json!({}));
        let record = Record { id: id.to_string(), is_private: true, ..record };
        let app = Arc::clone(app);
        Ok(Turn {
            app,
            live,
            tenancy,
            secrets,
            host,
            record,
            saved: None,
            is_halted: false,
            _guard,
        })
    }

    /// Does what has become due.
    async fn catch_up(mut self) -> Result<Option<Turn>> {
        let Some(due) = self.tenancy.clone().at(now()) else {
            return self.kill("its time ran out").await.map(|()| None);
        };
        match due.phase {
            Phase::Paused { since, with_memory } if self.tenancy.is_running() => {
                self.pause(since, with_memory).await?;
            }
            Phase::Paused { since, .. } if self.is_halted && since + MOST_HALTED <= now() => {
                self.let_go().await?;
            }
            _ => {}
        }
        Ok(Some(self))
    }

    fn records(&self) -> &dyn Records {
        self.host.member.records()
    }

    pub async fn save(&mut self) -> Result<()> {
        self.save_with(Vec::new()).await
    }

    pub async fn save_with(&mut self, mut changes: Vec<Change>) -> Result<()> {
        self.tenancy.seal(&self.app, &self.live.organization, &self.record.id, &self.secrets);
        (self.record.kept, self.record.updated) = (json!(self.tenancy), now());
        changes.push(Change::Put(self.record.clone()));
        self.app.cluster.home(self.live.id).must_take().await?;
        self.records().change(changes).await?;
        self.record.revision += 1;
        self.saved = Some((self.tenancy.clone(), self.secrets.clone()));
        self.live.show(&self.app, &self.tenancy, &self.secrets);
        Ok(())
    }

    /// Notes that the caller's key is about to get the tokens.
    pub fn entrust(&mut self, caller: &Caller) {
        let holders = &mut self.tenancy.holders;
        holders.users.insert(caller.name.clone());
        if let Some(key) = &caller.key
            && holders.keys.insert(key.id.clone())
        {
            holders.end = keys::expiry(key).into_iter().chain(holders.end).min();
            self.live.entrusted.notify_one();
        }
    }

    /// What a client needs to reach it.
    pub fn access(&self, call: &Call) -> Value {
        let mut access = super::listing::identity(call, &self.record.id, &self.tenancy);
        access["envdAccessToken"] = self.secrets.token.as_str().into();
        access["trafficAccessToken"] = self.secrets.traffic_token.as_deref().into();
        access
    }

    pub async fn entrance(&self) -> Result<Entrance> {
        let entrance = work::entrance(&self.app, &self.live.organization, self.live.id).await?;
        Ok(entrance.ok_or(Barred::NotRunning)?)
    }

    /// Commits all that is in the sandbox now, if one runs.
    pub async fn checkpoint(&self) -> Result<()> {
        let Some(entrance) = self.entrance_if_open() else { return Ok(()) };
        entrance.save().await.map_err(|barred| match barred {
            Barred::Failed(why) => {
                Error::conflict(format!("the sandbox's files cannot be kept: {why}"))
            }
            barred => barred.into(),
        })
    }

    fn entrance_if_open(&self) -> Option<Entrance> {
        work::entrance_if_open(&self.app, &self.live.organization, self.live.id)
    }

    /// Returns once a sandbox runs, for at least this many seconds.
    pub async fn resume(&mut self, seconds: u32) -> Result<()> {
        if self.live.kept().is_none() {
            let place = places::find(&self.app, &self.live.organization, &self.live.owner).await?;
            self.live.set_place(Some(place));
        } else if self.is_halted {
            let seat = places::seat(&self.app, &self.live.organization, &self.live.owner).await?;
            self.live.set_seat(seat);
        }
        work::ring(&self.app, &self.live.organization, self.live.id);
        let entrance = self.entrance().await?;
        if self.is_halted && !entrance.go_on().await {
            entrance.kill("its processes could not be continued");
        }
        self.is_halted = false;
        entrance.start().await?;
        let before = self.tenancy.clone();
        self.tenancy.run_for(seconds);
        if before.is_running() && before.end() > self.tenancy.end() {
            self.tenancy = before;
        }
        self.save().await
    }

    /// An agent's turn goes on to its end, and the sandbox is released after that.
    pub async fn pause(&mut self, since: i64, with_memory: bool) -> Result<()> {
        self.tenancy.phase = Phase::Paused { since, with_memory };
        self.save().await?;
        self.live.set_seat(Claim::default());
        let is_at_work = match self.session().await? {
            Some(session) => work::is_running(&self.host.member, &session).await?,
            None => false,
        };
        if let Some(entrance) = self.entrance_if_open().filter(|_| with_memory && !is_at_work) {
            self.is_halted = entrance.halt().await && entrance.save().await.is_ok();
        }
        if self.is_halted { Ok(()) } else { self.let_go().await }
    }

    /// Returns once its processes are gone and its files saved.
    pub async fn let_go(&mut self) -> Result<()> {
        self.is_halted = false;
        self.live.set_place(None);
        let Some(session) = self.session().await? else { return Ok(()) };
        match work::exclusive(&self.app, &self.host, &session).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// The session is archived, so its log can still be read.
    pub async fn kill(mut self, cause: &str) -> Result<()> {
        let session = self.session().await?;
        let mut changes = vec![Kind::Sandbox.deletion(&self.record)];
        changes.extend(session.iter().map(|session| Change::Put(archived(session))));
        self.records().change(changes).await?;
        self.saved = None;
        self.live.shut();
        let mut interrupted = Ok(());
        if let Some(session) = &session {
            interrupted = self.interrupt(session).await;
        }
        self.entrance_if_open().iter().for_each(|entrance| entrance.kill(cause));
        self.app.sandboxes.retire(&self.live);
        let Some(session) = interrupted.map(|()| session)? else { return Ok(()) };
        let ended = async {
            while work::exclusive(&self.app, &self.host, &session).await.is_err() {
                tokio::time::sleep(POLL).await;
            }
        };
        _ = tokio::time::timeout(INTERRUPT_PATIENCE, ended).await;
        self.app.cluster.residents.forget(self.live.id);
        Ok(self.host.member.forget_sandbox(self.live.id).await?)
    }

    async fn interrupt(&self, session: &Record) -> Result<()> {
        if session.archived.is_none() && work::is_running(&self.host.member, session).await? {
            work::send(&self.app, &self.host, session, vec![Input::Interrupt]).await?;
        }
        Ok(())
    }

    async fn session(&self) -> Result<Option<Record>> {
        Ok(self.records().get(Kind::Session.name(), &work::record_id(self.live.id)).await?)
    }
}

/// `None` if the session has one already.
fn enlist(app: &Arc<App>, live: Live) -> Option<Arc<Live>> {
    *lock(&live.claim) = app.cluster.home(live.id);
    let live = match lock(&app.sandboxes.live).entry(live.id) {
        Entry::Occupied(_) => return None,
        Entry::Vacant(free) => Arc::clone(free.insert(Arc::new(live))),
    };
    warden::spawn(app, &live);
    Some(live)
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some((tenancy, secrets)) = &self.saved else {
            return self.app.sandboxes.retire(&self.live);
        };
        match (tenancy.is_running(), self.is_halted) {
            (true, _) => {}
            (false, true) => self.live.set_seat(Claim::default()),
            (false, false) => self.live.set_place(None),
        }
        self.live.show(&self.app, tenancy, secrets);
        if self.live.due.borrow().is_none() && !tenancy.resumes() {
            self.app.sandboxes.retire(&self.live);
        }
    }
}
