//! Fork and rewind. Each appends one event whose parent is an earlier step, and copies nothing.

use outboard_core::event::Body;
use outboard_core::history::up_to_step;
use outboard_core::{SessionId, State};

use super::session::must_be_resumable;
use super::{Local, unobserved};
use crate::Result;

pub async fn fork(local: &Local, from: SessionId, step: Option<u64>) -> Result<SessionId> {
    let history = local.store().await?.history(from).await?;
    let state = State::fold(&history);
    must_be_resumable(from, state.origin())?;
    // A call that is under way belongs to its own session, so a fork leaves it out.
    let is_at_rest = state.outcome().is_some() && state.open_calls().next().is_none();
    let history = match step {
        None if is_at_rest => &history,
        _ => up_to_step(&history, step.unwrap_or(state.steps()))?,
    };
    let mut journal = local.journal(local.clock.new_id(), unobserved()).await?;
    journal.branch_from(history, Body::Forked { from, step: step.unwrap_or(state.steps()) });
    journal.flush().await?;
    Ok(journal.id())
}

pub async fn rewind(local: &Local, id: SessionId, step: u64) -> Result<()> {
    let mut journal = local.take(id, unobserved()).await?;
    must_be_resumable(id, journal.state().origin())?;
    let history = journal.store().history(id).await?;
    journal.branch_from(up_to_step(&history, step)?, Body::Rewound { step });
    journal.flush().await
}
