//! What may be appended to a session, the same in every store.

use outboard_core::EventId;
use outboard_core::event::Event;

use crate::Error;

/// Checks that `events` begin at `next`, leave no gap, and have parents. `exists` is asked only
/// about events of other sessions.
pub(crate) fn check<E: From<Error>>(
    next: EventId,
    events: &[Event],
    exists: impl Fn(EventId) -> Result<bool, E>,
) -> Result<(), E> {
    for (event, seq) in events.iter().zip(next.seq..) {
        let expected = EventId { seq, ..next };
        if event.id != expected {
            return Err(Error::OutOfOrder { expected, found: event.id }.into());
        }
        let has_parent = match event.parent {
            None => seq == 0,
            Some(parent) if parent.session == next.session => parent.seq < seq,
            Some(parent) => exists(parent)?,
        };
        if !has_parent {
            return Err(Error::NoParent(event.id).into());
        }
    }
    Ok(())
}
