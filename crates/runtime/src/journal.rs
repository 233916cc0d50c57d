//! An owned session: its state, and the one way to add to its log.

use std::sync::Arc;

use outboard_core::event::{Body, Event};
use outboard_core::history::Entry;
use outboard_core::{EventId, Hash, SessionId, State};
use outboard_store::{Batch, Lease};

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
    /// A commit failed, so the state is ahead of the log for good.
    broken: bool,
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
        let state = match store.history(id).await {
            Ok(history) => State::fold(&history),
            Err(outboard_store::Error::NotFound { .. }) => State::default(),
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
            broken: false,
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

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Marks where this owner's events begin.
    pub fn record_resume(&mut self) {
        self.record(Body::Resumed { owner: self.owner.clone() });
    }

    pub fn record(&mut self, body: Body) {
        self.record_with(body, None);
    }

    /// Records an event that makes `tree` the session's checkpoint.
    pub fn record_with(&mut self, body: Body, tree: Option<Hash>) {
        self.record_at(body, tree, self.clock.now());
    }

    pub(crate) fn record_at(&mut self, body: Body, tree: Option<Hash>, at: i64) {
        let id = EventId { session: self.id(), seq: self.next_seq };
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

    pub async fn flush(&mut self) -> Result<()> {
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
        let entries = std::mem::take(&mut self.pending);
        let batch = Batch {
            session: self.lease.session,
            epoch: self.lease.epoch,
            events: entries.iter().map(|entry| entry.event.clone()).collect(),
            summary: self.state.summary(),
            blobs: std::mem::take(&mut self.blobs),
            memory: Default::default(),
        };
        self.broken = true;
        self.store.commit(batch).await?;
        self.broken = false;
        entries.iter().for_each(|entry| (self.observer)(Update::Logged(entry)));
        Ok(())
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }
}
