//! Finding steps in a session's chain of events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conversation::Call;
use crate::event::{Body, Event, Summary};
use crate::{Caller, EventId, Hash, State, tool};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no step {asked}: the session has steps 0 to {last}")]
pub struct NoSuchStep {
    pub asked: u64,
    pub last: u64,
}

/// The events up to and including a step. Step 0 ends with the first message, or with the script
/// that stands in its place.
pub fn up_to_step(history: &[Event], step: u64) -> Result<&[Event], NoSuchStep> {
    let mut state = State::default();
    for (index, event) in history.iter().enumerate() {
        match &event.body {
            _ if step > 0 => {}
            Body::Requested { call, .. } if call.name == tool::CODE => {
                return Ok(&history[..=index]);
            }
            Body::Turn(_) | Body::Requested { .. } => return Ok(&history[..index]),
            _ => {}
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

/// The checkpoints at two steps, which are by default the start and the present.
pub fn ends(
    history: &[Event],
    from: Option<u64>,
    to: Option<u64>,
) -> Result<Option<(Hash, Hash)>, NoSuchStep> {
    let mut before = up_to_step(history, from.unwrap_or(0))?;
    // What a person wrote before the first step is a change too.
    if from.unwrap_or(0) == 0 {
        let is_attached = |event: &Event| matches!(event.body, Body::Attached { .. });
        before = before.split(is_attached).next().unwrap_or(before);
    }
    let after = to.map_or(Ok(history), |step| up_to_step(history, step))?;
    Ok(last_tree(before).zip(last_tree(after)))
}

/// How many events of a fork's history led to a checkpoint of its ancestor's too.
pub fn shared_up_to(history: &[Event], ancestors: &[Event], checkpoint: Hash) -> usize {
    let end = |events: &[Event]| events.iter().rposition(|event| event.tree == Some(checkpoint));
    match end(ancestors) {
        Some(end) => {
            history.iter().zip(&ancestors[..=end]).take_while(|(a, b)| a.id == b.id).count()
        }
        // The ancestor has been rewound since.
        None => end(history).map_or(0, |end| end + 1),
    }
}

/// An event, with what it takes to show it by itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    pub event: Event,
    /// The call that it starts, finishes or asks about.
    pub call: Option<Call>,
    /// The step that the call is or will be. The check is no step.
    pub step: Option<u64>,
    /// The call of the script that made this call, and whose step it shares.
    pub script: Option<String>,
    /// It belongs to a sub-agent's session.
    pub in_sub_agent: bool,
}

impl Entry {
    /// Applies the event to the state, and describes it.
    pub fn apply(state: &mut State, event: Event) -> Entry {
        let id = match &event.body {
            Body::Started { call, .. }
            | Body::Finished { call, .. }
            | Body::ApprovalAsked { call, .. } => Some(call),
            _ => None,
        };
        let open =
            id.and_then(|id| state.open_calls().zip(1..).find(|(open, _)| open.call.id == *id));
        let call = open.map(|(open, _)| open.call.clone());
        let is_finished = matches!(event.body, Body::Finished { .. });
        let step = open.filter(|(open, _)| !state.is_check(open));
        let script =
            state.script().filter(|_| open.is_some_and(|it| it.0.caller == Caller::Script));
        let script = script.map(|script| script.id.clone());
        let is_next = is_finished || script.is_some();
        let step = step.map(|(_, place)| state.steps() + if is_next { 1 } else { place });
        state.apply(&event);
        Entry { event, call, step, script, in_sub_agent: state.origin().parent.is_some() }
    }
}

/// Describes one chain of events as they come, and keeps none of their conversation.
#[derive(Default)]
pub struct Describer(State);

impl Describer {
    pub fn head(&self) -> Option<EventId> {
        self.0.head()
    }

    /// Begins anywhere in a chain. It knows only the calls that are made from there on, and counts
    /// steps from 0 until it is told of the earlier ones.
    pub fn midway(summary: &Summary) -> Describer {
        Describer(State::midway(summary))
    }

    pub fn steps(&self) -> u64 {
        self.0.steps()
    }

    pub fn add_steps(&mut self, earlier: u64) {
        self.0.add_steps(earlier);
    }

    pub fn knows(&self, call: &str) -> bool {
        self.0.open_calls().any(|open| open.call.id == call)
    }

    /// Goes to the event `last` of a log, as [`state_at`] does.
    pub fn at(log: &[Event], last: Option<EventId>) -> Describer {
        let mut state = state_at(log.iter(), last);
        state.forget_messages();
        Describer(state)
    }

    pub fn describe(&mut self, event: Event) -> Entry {
        let entry = Entry::apply(&mut self.0, event);
        self.0.forget_messages();
        entry
    }
}

/// Describes events in log order. `events` holds every event's parent, so a rewind can be followed.
pub fn entries(events: Vec<Event>) -> Vec<Entry> {
    let mut state = State::default();
    let mut entries: Vec<Entry> = Vec::with_capacity(events.len());
    for event in events {
        if event.parent != state.head() {
            state = state_at(entries.iter().map(|entry| &entry.event), event.parent);
        }
        entries.push(Entry::apply(&mut state, event));
    }
    entries
}

/// The state after the event `last`. In `events`, a parent always comes before its child.
pub fn state_at<'a>(
    events: impl DoubleEndedIterator<Item = &'a Event>,
    mut last: Option<EventId>,
) -> State {
    let mut chain = Vec::new();
    for event in events.rev() {
        if Some(event.id) == last {
            last = event.parent;
            chain.push(event);
        }
    }
    State::fold(chain.into_iter().rev())
}
