//! Following a session. Events come from its log; a worker's word only saves the read.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use outboard_core::SessionId;
use outboard_core::event::{Body, Event};
use outboard_core::history::Entry;
use outboard_runtime::hosted::{Record, StoreError};
use outboard_runtime::service::{Delta, Observer, Update};
use tokio::sync::{Notify, broadcast, watch};

use super::usage::Meter;
use super::{SessionKey, log_id, record_id};
use crate::cluster::Claim;
use crate::objects::Kind;
use crate::team::Caller;
use crate::{App, Result, lock};

/// A follower who is further behind than this reads the log, and holds nobody up.
const BACKLOG: usize = 128;
const QUIET: Duration = Duration::from_secs(10);
/// A command that runs a session tells `outboard ui` nothing.
const POLL: Duration = Duration::from_millis(250);
/// Nothing rings when a key expires, and the word that a session is deleted can be missed.
const TRUST: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum News {
    Logged(Box<Entry>),
    Asking(SessionId),
    Streamed(SessionId, Delta),
    Warning(String),
    Frozen,
    Thawed,
    /// Something slow that a sandbox needs is beginning.
    Preparing(String),
    /// The log may have grown.
    Changed,
    Deleted,
}

pub enum Heard {
    /// The next of the session's own events.
    Event(Box<Event>),
    /// Any of these may be missed. A `Logged` one is a sub-agent's.
    News(Arc<News>),
    Quiet,
}

/// Only for the sessions that someone follows.
#[derive(Default)]
pub struct Feeds(Mutex<HashMap<SessionKey, broadcast::Sender<Arc<News>>>>);

impl Feeds {
    fn tell(&self, key: &SessionKey, news: impl FnOnce() -> News) {
        let feed = lock(&self.0).get(key).cloned();
        if let Some(feed) = feed {
            _ = feed.send(Arc::new(news()));
        }
    }
}

/// After a write to the session's log by anyone but its worker.
pub fn announce(app: &App, organization: &str, id: SessionId) {
    app.workers.feeds.tell(&SessionKey::new(organization, id), || News::Changed);
}

pub fn announce_deletion(app: &App, organization: &str, id: SessionId) {
    app.workers.feeds.tell(&SessionKey::new(organization, id), || News::Deleted);
}

/// `spent` is notified when the log has more tokens in it.
pub(super) fn observer(app: &Arc<App>, key: &SessionKey, spent: &Arc<Notify>) -> Observer {
    let meter = Meter::new(app, key);
    let (app, key, spent) = (Arc::clone(app), key.clone(), Arc::clone(spent));
    Arc::new(move |update| {
        meter.see(&update);
        let feeds = &app.workers.feeds;
        match update {
            Update::Logged(entry) => {
                if matches!(entry.event.body, Body::Turn(_) | Body::Finished { spent: Some(_), .. })
                {
                    spent.notify_one();
                }
                feeds.tell(&key, || News::Logged(Box::new(entry.clone())));
            }
            Update::Asking(id) => feeds.tell(&key, || News::Asking(id)),
            Update::Streamed(id, delta) => feeds.tell(&key, || News::Streamed(id, delta)),
            Update::Warning(text) => feeds.tell(&key, || News::Warning(text.to_owned())),
            Update::Frozen => feeds.tell(&key, || News::Frozen),
            Update::Thawed => feeds.tell(&key, || News::Thawed),
            Update::Preparing(text) | Update::SettingUp(text) => {
                feeds.tell(&key, || News::Preparing(text.to_owned()));
            }
            _ => {}
        }
    })
}

pub struct Follower {
    app: Arc<App>,
    caller: Caller,
    key: SessionKey,
    feed: broadcast::Receiver<Arc<News>>,
    rights: watch::Receiver<()>,
    /// When the caller was last found to have the right.
    trusted: Option<Instant>,
    next_seq: u64,
    read: VecDeque<Event>,
    is_behind: bool,
    has_ended: bool,
    /// The session works where its followers are, so they get its news.
    _home: Claim,
}

impl Follower {
    pub fn new(
        app: &Arc<App>,
        caller: &Caller,
        session: &Record,
        from_seq: u64,
    ) -> Result<Follower> {
        let key = SessionKey::new(&caller.organization, log_id(session)?);
        let feed = lock(&app.workers.feeds.0)
            .entry(key.clone())
            .or_insert_with(|| broadcast::Sender::new(BACKLOG))
            .subscribe();
        Ok(Follower {
            app: Arc::clone(app),
            caller: caller.clone(),
            _home: app.cluster.home(key.session),
            key,
            feed,
            rights: app.rights.subscribe(&caller.organization),
            // A right may have gone since the request was checked.
            trusted: None,
            next_seq: from_seq,
            read: VecDeque::new(),
            is_behind: true,
            has_ended: false,
        })
    }

    /// `None` once the server stops, the session is gone, or the caller may see it no longer.
    /// Cancelling loses nothing.
    pub async fn next(&mut self) -> Result<Option<Heard>> {
        while !self.has_ended {
            if self.rights.has_changed().unwrap_or_default() {
                self.rights.mark_unchanged();
                self.trusted = None;
            }
            if self.trusted.is_none_or(|since| since.elapsed() > TRUST) {
                self.has_ended = !self.may_see().await?;
                self.trusted = Some(Instant::now());
            } else if let Some(event) = self.read.pop_front() {
                self.next_seq = event.id.seq + 1;
                return Ok(Some(Heard::Event(Box::new(event))));
            } else if self.is_behind {
                match self.caller.member.store().events_since(self.key.session, self.next_seq).await
                {
                    // The log of a session that runs elsewhere may have yet to begin.
                    Err(StoreError::NotFound(_)) => {}
                    events => self.read = events?.into(),
                }
                self.is_behind = false;
            } else if let Some(heard) = self.listen().await {
                return Ok(Some(heard));
            }
        }
        Ok(None)
    }

    async fn listen(&mut self) -> Option<Heard> {
        tokio::select! {
            biased;
            news = self.feed.recv() => match news {
                Ok(news) => return self.sort(news),
                Err(_) => self.is_behind = true,
            },
            () = self.app.stopping.cancelled() => self.has_ended = true,
            _ = self.rights.changed() => self.trusted = None,
            () = tokio::time::sleep(if self.app.is_laptop() { POLL } else { QUIET }) => {
                self.is_behind = true;
                return Some(Heard::Quiet);
            }
        }
        None
    }

    fn sort(&mut self, news: Arc<News>) -> Option<Heard> {
        match &*news {
            News::Logged(entry) if entry.event.id.session == self.key.session => {
                self.is_behind = entry.event.id.seq > self.next_seq;
                self.read
                    .extend((entry.event.id.seq == self.next_seq).then(|| entry.event.clone()));
            }
            News::Changed => self.is_behind = true,
            other => {
                self.has_ended = matches!(other, News::Deleted);
                return Some(Heard::News(news));
            }
        }
        None
    }

    async fn may_see(&self) -> Result<bool> {
        let caller = match self.caller.again(&self.app).await {
            Err(error) if error.is_usage() => return Ok(false),
            caller => caller?,
        };
        let session =
            caller.member.records().get(Kind::Session.name(), &record_id(self.key.session)).await?;
        Ok(session.is_some_and(|session| caller.sees(&session)))
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let mut feeds = lock(&self.app.workers.feeds.0);
        // Dropped under the lock, so that of two who leave at once, one is the last.
        self.feed = broadcast::channel(1).1;
        if feeds.get(&self.key).is_some_and(|feed| feed.receiver_count() == 0) {
            feeds.remove(&self.key);
        }
    }
}
