//! Runs a recording's scripts in today's interpreter, against the results that their calls got.

use outboard_core::State;
use outboard_core::conversation::{Call, CallResult};
use outboard_core::event::{Body, Event};

use super::compare;
use crate::scripts::{Advanced, Course, Pool, describe};
use crate::service::Difference;

pub async fn first_difference(pool: &Pool, history: &[Event]) -> Option<Difference> {
    let mut state = State::default();
    for event in history {
        if let Body::Finished { call, result, .. } = &event.body
            && let Some(open) = state.open_calls().next().filter(|open| open.call.id == *call)
            && let Some(course) = Course::of(&state).filter(|course| course.progress.id == *call)
            // A limit, a crash or a person stopped it, and that need not happen twice.
            && result.exit_code.is_some()
            && let Some((then, now)) = mismatch(&open.call, result, course.advance(pool, None).await)
        {
            let recorded = format!("in the script, {then}");
            return Some(Difference { step: state.steps() + 1, recorded, now });
        }
        state.apply(event);
    }
    None
}

fn mismatch(call: &Call, recorded: &CallResult, now: Advanced) -> Option<(String, String)> {
    match now {
        Advanced::Ended(now) => compare::results(call, recorded, &now),
        Advanced::Awaits(_, calls) => Some((describe(None), describe(calls.first()))),
        Advanced::Strayed(then, now) => Some((then, now)),
    }
}
