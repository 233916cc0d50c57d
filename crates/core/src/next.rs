//! The loop: given what has happened, what happens now.

use crate::conversation::Call;
use crate::event::Outcome;
use crate::{Loss, OpenCall, State, tool};

/// The most read-only calls that run side by side.
pub(crate) const MAX_PARALLEL_READS: usize = 10;

#[derive(Debug, Clone, PartialEq)]
pub enum Next {
    /// Take these calls through the gate together.
    Run(Vec<OpenCall>),
    /// Tell the model what it lost with its sandbox.
    Tell(Loss),
    Compact,
    Ask,
    /// Request the `--check` command.
    Check(Call),
    Stop(Outcome),
}

pub fn next(state: &State) -> Next {
    if let Some(approval) = state.waiting_approval() {
        return Next::Stop(Outcome::Waiting { approval: Box::new(approval.clone()) });
    }
    // Tokens that are spent are spent, so only time stops calls that the model has already made.
    if state.open_calls().next().is_some() && state.remaining_budget().time_ms != Some(0) {
        return Next::Run(runnable(state));
    }
    if let Some(error) = state.dead_end() {
        return Next::Stop(Outcome::Failed { error });
    }
    if !state.awaits_model() && state.open_calls().next().is_none() {
        return state.due_check().map_or(Next::Stop(Outcome::Done), Next::Check);
    }
    if let Some(budget) = state.remaining_budget().exhausted() {
        return Next::Stop(Outcome::BudgetSpent { budget: budget.to_owned() });
    }
    if state.context_is_full() {
        return Next::Compact;
    }
    state.untold_loss().cloned().map_or(Next::Ask, Next::Tell)
}

/// The read-only calls at the front, or else the first call alone.
fn runnable(state: &State) -> Vec<OpenCall> {
    let only_reads = |open: &&OpenCall| {
        // A skill can change what the gate says of the calls after it.
        open.call.name != tool::SKILL && state.parse(&open.call).is_ok_and(|tool| tool.only_reads())
    };
    let reads = state.open_calls().take(MAX_PARALLEL_READS).take_while(only_reads).count();
    state.open_calls().take(reads.max(1)).cloned().collect()
}
