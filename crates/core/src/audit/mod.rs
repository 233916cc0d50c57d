//! What an operator asks of recorded sessions: what happened, and what another policy would do.

mod contrast;
mod line;
mod rehearsal;
mod suggestion;

use std::collections::BTreeMap;

pub use contrast::{Contrast, Fate, contrast};
pub use line::{Kind, Line, Query};
pub use rehearsal::{Objection, Policy, rehearse};
pub use suggestion::suggest;

use crate::event::{Body, Event, Terms};
use crate::{SessionId, State};

/// Each session's events in log order, after those that it was forked from.
pub type Logs = BTreeMap<SessionId, Vec<Event>>;

/// Shows `visit` each event of a session and its sub-agents, with the state before it. Steps that a
/// rewind left behind did happen, so they are included. With `terms`, the states are folded as if
/// those had been in force.
fn walk(
    logs: &Logs,
    session: SessionId,
    terms: Option<&Terms>,
    visit: &mut dyn FnMut(&State, &Event),
) -> State {
    let mut state = State::default();
    let (mut folded, mut spent_by) = (BTreeMap::new(), BTreeMap::new());
    let mut children = BTreeMap::new();
    for event in logs.get(&session).into_iter().flatten() {
        if event.parent != state.head() {
            let find = |id: Option<_>| folded.get(&id?);
            let chain = std::iter::successors(find(event.parent), |e: &&Event| find(e.parent));
            state = State::fold(chain.collect::<Vec<_>>().into_iter().rev());
        }
        visit(&state, event);
        let mut event = event.clone();
        match &mut event.body {
            Body::Terms(recorded) => terms.into_iter().for_each(|new| **recorded = new.clone()),
            // Sub-agents have none of their own, which also bounds this recursion.
            Body::Started { call, child: Some(child), .. } if state.origin().parent.is_none() => {
                children.insert(call.clone(), *child);
                spent_by.entry(*child).or_insert_with(|| {
                    let terms = terms.map(|_| state.terms_for_sub_agent());
                    walk(logs, *child, terms.as_ref(), visit).spent()
                });
            }
            Body::Finished { call, spent: Some(spent), .. } => {
                let child = children.get(call).filter(|child| logs.contains_key(child));
                *spent = child.and_then(|child| spent_by.get(child)).copied().unwrap_or(*spent);
            }
            _ => {}
        }
        state.apply(&event);
        folded.insert(event.id, event);
    }
    state
}

/// The profiles that a connection may have come from, `None` being the plain sandbox. The log does
/// not say which process made it.
#[derive(Default)]
struct Rights {
    running: BTreeMap<String, Option<String>>,
    in_background: Vec<Option<String>>,
}

impl Rights {
    fn start(&mut self, call: &crate::conversation::Call, profile: Option<String>) {
        if call.input["run_in_background"] == true && !self.in_background.contains(&profile) {
            self.in_background.push(profile.clone());
        }
        self.running.insert(call.id.clone(), profile);
    }

    /// Never empty. The likeliest comes first.
    fn candidates(&self, state: &State) -> Vec<Option<&str>> {
        let running = state.open_calls().filter(|open| open.is_running());
        let profiles = running.filter_map(|open| self.running.get(&open.call.id));
        let mut all: Vec<_> = profiles.chain(&self.in_background).map(Option::as_deref).collect();
        all.extend(all.is_empty().then_some(None));
        all
    }
}
