//! Finding steps in a session's chain of events.

use crate::conversation::{Call, CallResult};
use crate::event::{Body, Event};
use crate::{Hash, State};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no step {asked}: the session has steps 0 to {last}")]
pub struct NoSuchStep {
    pub asked: u64,
    pub last: u64,
}

/// The events up to and including a step. Step 0 ends with the first message.
pub fn up_to_step(history: &[Event], step: u64) -> Result<&[Event], NoSuchStep> {
    let mut state = State::default();
    for (index, event) in history.iter().enumerate() {
        if step == 0 && matches!(event.body, Body::Turn(_) | Body::Requested { .. }) {
            return Ok(&history[..index]);
        }
        state.apply(event);
        if step > 0 && state.steps() == step {
            return Ok(&history[..=index]);
        }
    }
    if step == 0 { Ok(history) } else { Err(NoSuchStep { asked: step, last: state.steps() }) }
}

/// The latest checkpoint among these events.
pub fn last_tree(history: &[Event]) -> Option<Hash> {
    history.iter().rev().find_map(|event| event.tree)
}

/// A call together with how it ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ended<'a> {
    pub call: &'a Call,
    pub result: &'a CallResult,
}

/// The call that `event` finishes, given the state just before it.
pub fn ended<'a>(before: &'a State, event: &'a Event) -> Option<Ended<'a>> {
    let Body::Finished { call, result, .. } = &event.body else { return None };
    let open = before.open_calls().find(|open| open.call.id == *call)?;
    Some(Ended { call: &open.call, result })
}
