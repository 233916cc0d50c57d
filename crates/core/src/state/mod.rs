//! Everything known about a session, as a fold over its events.

mod calls;
mod fold;
mod loss;
mod transcript;

use std::collections::BTreeMap;
use std::sync::Arc;

use calls::Calls;
pub use calls::{Caller, OpenCall};
pub use loss::Loss;
use outboard_wire::scan::Area;
use serde_json::json;
use transcript::Transcript;

use crate::conversation::{Call, Message, Usage};
use crate::event::{Context, Event, Origin, Outcome, Summary, Terms};
use crate::{EventId, Hash, tool};

/// The task fails when `--check` has failed this often since the last message.
const MAX_CHECK_FAILURES: u32 = 5;
/// The task fails when this many answers in a row were cut off.
const MAX_TRUNCATIONS: u32 = 4;
/// Asks for as long as the sandbox's own timeout allows.
const CHECK_TIMEOUT_MS: u64 = 7_200_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    head: Option<EventId>,
    origin: Origin,
    context: Arc<Context>,
    terms: Terms,
    title: String,
    steps: u64,
    turns: u64,
    usage: Usage,
    outcome: Option<Outcome>,

    transcript: Transcript,
    calls: Calls,
    /// Said while calls were open. A provider wants their results first.
    held_texts: Vec<String>,
    awaits_model: bool,
    /// Kept through a compaction, word for word.
    last_message: String,
    checklist: String,
    last_answer: String,

    refused: bool,
    truncations: u32,
    unchecked: bool,
    check_failures: u32,
    /// Forked or rewound to here, with nothing run since.
    just_branched: bool,

    first_tree: Option<Hash>,
    tree: Option<Hash>,
    cwd: String,
    has_sandbox: bool,
    untold_loss: Option<Loss>,
    connections: BTreeMap<u64, String>,
}

impl State {
    pub fn fold<'a>(history: impl IntoIterator<Item = &'a Event>) -> State {
        let mut state = State::default();
        history.into_iter().for_each(|event| state.apply(event));
        state
    }

    pub fn head(&self) -> Option<EventId> {
        self.head
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn messages(&self) -> &Arc<Vec<Message>> {
        self.transcript.messages()
    }

    /// The messages as they would be with these calls' results withheld.
    pub fn messages_without(&self, calls: &[String]) -> Arc<Vec<Message>> {
        let mut transcript = self.transcript.clone();
        transcript.withhold(calls);
        Arc::clone(transcript.messages())
    }

    pub fn open_calls(&self) -> impl Iterator<Item = &OpenCall> {
        self.calls.iter()
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub fn turns(&self) -> u64 {
        self.turns
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// The text of the model's latest turn.
    pub fn last_answer(&self) -> &str {
        &self.last_answer
    }

    /// The checkpoint at step 0.
    pub fn first_tree(&self) -> Option<Hash> {
        self.first_tree
    }

    /// The latest checkpoint.
    pub fn tree(&self) -> Option<Hash> {
        self.tree
    }

    pub fn cwd(&self) -> &str {
        &self.cwd
    }

    /// Whether the log shows a sandbox that has not ended.
    pub fn has_sandbox(&self) -> bool {
        self.has_sandbox
    }

    /// Whether a summary could make the context shorter.
    pub fn can_compact(&self) -> bool {
        self.transcript.has_turns()
    }

    pub fn summary(&self) -> Summary {
        Summary {
            kind: self.origin.kind,
            parent: self.origin.parent,
            root: self.origin.root.clone(),
            title: self.title.clone(),
            model: self.context.model.clone(),
            steps: self.steps,
            usage: self.usage,
            outcome: self.outcome.clone(),
        }
    }

    /// What is left of the budget, as the terms of a sub-agent.
    pub fn remaining_terms(&self) -> Terms {
        Terms {
            check: None,
            max_turns: self.terms.max_turns.map(|most| most.saturating_sub(self.turns)),
            max_tokens: self.terms.max_tokens.map(|most| most.saturating_sub(self.usage.total())),
        }
    }

    pub(crate) fn awaits_model(&self) -> bool {
        self.awaits_model
    }

    pub(crate) fn untold_loss(&self) -> Option<&Loss> {
        self.untold_loss.as_ref()
    }

    pub(crate) fn context_is_full(&self) -> bool {
        self.can_compact() && self.transcript.is_full(self.context.window)
    }

    /// Why going on without a person is pointless.
    pub(crate) fn dead_end(&self) -> Option<String> {
        if self.refused {
            Some("the model declined to go on; reword the task, or try another model".to_owned())
        } else if self.truncations >= MAX_TRUNCATIONS {
            Some(format!("{MAX_TRUNCATIONS} answers in a row ran into the model's output limit"))
        } else if self.check_failures >= MAX_CHECK_FAILURES {
            Some(format!("the check still fails after {MAX_CHECK_FAILURES} tries"))
        } else {
            None
        }
    }

    pub(crate) fn spent_budget(&self) -> Option<String> {
        let turns = self.terms.max_turns.filter(|most| self.turns >= *most);
        let tokens = self.terms.max_tokens.filter(|most| self.usage.total() >= *most);
        let turns = turns.map(|most| format!("{most} turns (limits.turns)"));
        turns.or(tokens.map(|most| format!("{most} tokens (limits.tokens)")))
    }

    /// The check, if the model has said that it is done and nothing has confirmed it.
    pub(crate) fn due_check(&self) -> Option<Call> {
        let command = self.terms.check.as_ref().filter(|_| self.unchecked)?;
        Some(Call {
            id: format!("check_{}", self.turns),
            name: tool::BASH.to_owned(),
            input: json!({ "command": command, "timeout": CHECK_TIMEOUT_MS }),
        })
    }
}

impl Origin {
    /// Where the shell starts, inside the sandbox.
    pub fn start_dir(&self) -> String {
        match self.subdir.as_str() {
            "" => Area::Workspace.mount_point().to_owned(),
            subdir => format!("{}/{subdir}", Area::Workspace.mount_point()),
        }
    }
}
