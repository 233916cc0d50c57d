//! An owned session: its state, and the one way to add to its log.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outboard_core::event::{Body, Event, SandboxChange};
use outboard_core::history::Entry;
use outboard_core::memory::{How, Trace, Version};
use outboard_core::{EventId, Hash, SessionId, State};
use outboard_store::memory::{Changes, Reading, Seen};
use outboard_store::{Batch, Lease};

use crate::memory::{View, touch};
use crate::ports::{Clock, Stage, Store};
use crate::service::{Observer, Update};
use crate::{Error, Result};

/// Events change the state when they are recorded, and become durable together at the next
/// [`flush`](Journal::flush), which comes before every effect. Observers see only durable events.
pub struct Journal {
    store: Arc<dyn Store>,
    clock: Arc<dyn Clock>,
    observer: Observer,
    owner: String,
    lease: Lease,
    next_seq: u64,
    state: State,
    pending: Vec<Entry>,
    blobs: Vec<Stage>,
    reads: Vec<Reading>,
    /// What a replay has in place of shared memory. Nothing is written to either.
    stand_in: Option<View>,
    /// A commit failed or was given up, so the state is ahead of the log for good.
    broken: bool,
    kept_since: Option<SystemTime>,
}

fn kept_since(history: &[Event]) -> Option<SystemTime> {
    let is_release = |it: &Event| {
        matches!(it.body, Body::Sandbox(SandboxChange::Released | SandboxChange::Saved { .. }))
    };
    let is_start = |it: &&Event| matches!(it.body, Body::Sandbox(SandboxChange::Started { .. }));
    let start = history[..history.iter().rposition(is_release)?].iter().rfind(is_start)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(start.at.try_into().ok()?))
}

impl Journal {
    /// Takes the session, which may be new, and then reads it: no earlier owner can write after.
    pub async fn open(
        store: Arc<dyn Store>,
        clock: Arc<dyn Clock>,
        observer: Observer,
        id: SessionId,
        owner: &str,
    ) -> Result<Journal> {
        let lease = store.acquire(id, owner).await?;
        let (state, kept_since) = match store.history(id).await {
            Ok(history) => (State::fold(&history), kept_since(&history)),
            Err(outboard_store::Error::NotFound { .. }) => (State::default(), None),
            Err(error) => return Err(error.into()),
        };
        let next_seq = state.head().map_or(0, |head| head.seq + 1);
        let (owner, pending, blobs) = (owner.to_owned(), Vec::new(), Vec::new());
        Ok(Journal {
            store,
            clock,
            observer,
            owner,
            lease,
            next_seq,
            state,
            pending,
            blobs,
            reads: Vec::new(),
            stand_in: None,
            broken: false,
            kept_since,
        })
    }

    /// Another session of the same owner.
    pub async fn open_beside(&self, id: SessionId) -> Result<Journal> {
        let (store, clock) = (Arc::clone(&self.store), Arc::clone(&self.clock));
        Journal::open(store, clock, Arc::clone(&self.observer), id, &self.owner).await
    }

    pub fn id(&self) -> SessionId {
        self.lease.session
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The start of the last sandbox that was released before this owner came. Whoever released it
    /// saved its ignored files after that.
    pub(crate) fn kept_since(&self) -> Option<SystemTime> {
        self.kept_since
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    pub fn is_new(&self) -> bool {
        self.next_seq == 0
    }

    /// Marks where this owner's events begin.
    pub fn record_resume(&mut self) {
        self.record(Body::Resumed { owner: self.owner.clone() });
    }

    /// The same, for an owner that runs no calls.
    pub(crate) fn record_visit(&mut self) {
        self.record(Body::Visited { owner: self.owner.clone() });
    }

    /// Of the event that is recorded next.
    pub(crate) fn next_id(&self) -> EventId {
        EventId { session: self.id(), seq: self.next_seq }
    }

    pub fn record(&mut self, body: Body) {
        self.record_with(body, None);
    }

    /// Records an event that makes `tree` the session's checkpoint.
    pub fn record_with(&mut self, body: Body, tree: Option<Hash>) {
        self.record_at(body, tree, self.clock.now());
    }

    pub(crate) fn record_at(&mut self, body: Body, tree: Option<Hash>, at: i64) {
        let id = self.next_id();
        self.next_seq += 1;
        let event = Event { id, parent: self.state.head(), at, tree, body };
        self.pending.push(Entry::apply(&mut self.state, event));
    }

    /// Goes on from the end of `history`, as a fork or a rewind does.
    pub fn branch_from(&mut self, history: &[Event], body: Body) {
        self.state = State::fold(history);
        self.record(body);
    }

    /// These blobs commit with the next events.
    pub fn attach(&mut self, blobs: Stage) {
        self.blobs.push(blobs);
    }

    /// The store's blobs, and those of a checkpoint that is not committed yet.
    pub fn blobs(&self) -> Arc<dyn outboard_core::blob::BlobRead> {
        self.blobs.last().map_or_else(|| self.store.blobs(), |stage| Arc::new(stage.clone()))
    }

    /// Shared memory as this session sees it.
    pub fn memory(&self) -> View {
        let own = || View { memory: self.store.memory(), sight: Arc::clone(self.state.sight()) };
        self.stand_in.clone().unwrap_or_else(own)
    }

    pub(crate) fn stand_in_for_memory(&mut self, view: View) {
        self.stand_in = Some(view);
    }

    /// Logs that the model was shown this version.
    pub fn note_read(&mut self, version: &Version) {
        let trace = self.memory().trace();
        self.record_trace(Trace { files: vec![touch(version, How::Read)], ..trace });
    }

    /// Also puts its reads where they can be found by version.
    pub(crate) fn record_trace(&mut self, trace: Trace) {
        if self.stand_in.is_some() {
            return;
        }
        let is_in_step = self.state.open_calls().next().is_some();
        let (session, step, at) =
            (self.id(), self.state.steps() + u64::from(is_in_step), self.clock.now());
        let read = trace
            .files
            .iter()
            .filter(|it| matches!(it.how, How::Read | How::Opened | How::Index { .. }));
        let read = read.map(|it| (&it.store, Seen::Version(it.version)));
        let searched =
            trace.searched.iter().map(|store| (store, Seen::StoreAt(self.state.sight().clock)));
        let reading =
            |(store, seen): (&String, _)| Reading { store: store.clone(), seen, session, step, at };
        self.reads.extend(read.chain(searched).map(reading));
        self.record(Body::Memory(trace));
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.commit(Changes::default()).await
    }

    /// Commits `changes` at once with what `record` records. Returns false, and is as it was
    /// before, if others have written to memory in between.
    pub(crate) async fn flush_with(
        &mut self,
        changes: Changes,
        record: impl FnOnce(&mut Journal),
    ) -> Result<bool> {
        let (events, reads, next_seq) = (self.pending.len(), self.reads.len(), self.next_seq);
        record(self);
        if changes.is_empty() || self.stand_in.is_some() {
            return Ok(true);
        }
        match self.commit(changes).await {
            Err(Error::Store(outboard_store::Error::MemoryMoved)) => {}
            committed => return committed.map(|()| true),
        }
        self.pending.truncate(events);
        self.reads.truncate(reads);
        let history = self.store.history(self.id()).await?;
        self.state = State::fold(history.iter().chain(self.pending.iter().map(|it| &it.event)));
        (self.next_seq, self.broken) = (next_seq, false);
        Ok(false)
    }

    async fn commit(&mut self, memory: Changes) -> Result<()> {
        if self.broken {
            let id = self.id().short();
            let message = format!(
                "the log could not be written; `outboard resume {id}` goes on from its last step"
            );
            return Err(Error::Failed(message));
        }
        if self.pending.is_empty() {
            return Ok(());
        }
        let batch = Batch {
            session: self.lease.session,
            epoch: self.lease.epoch,
            events: self.pending.iter().map(|entry| entry.event.clone()).collect(),
            summary: self.state.summary(),
            blobs: self.blobs.clone(),
            memory: Changes { reads: self.reads.clone(), ..memory },
        };
        self.broken = true;
        self.store.commit(batch).await?;
        self.broken = false;
        self.blobs.clear();
        self.reads.clear();
        self.pending.drain(..).for_each(|entry| (self.observer)(Update::Logged(&entry)));
        Ok(())
    }

    /// What was recorded since the last commit is not whole, so nothing more is committed.
    pub(crate) fn give_up(&mut self) {
        self.broken = true;
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }
}
