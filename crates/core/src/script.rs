//! Code mode, as the log knows it: a script is its code and the results of the calls it has made.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Hash;
use crate::conversation::{Call, CallResult};

/// What one script may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// In the interpreter. Waiting for calls does not count.
    pub time_ms: u64,
    pub memory: u64,
    pub output: u64,
    pub calls: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { time_ms: 30_000, memory: 256 << 20, output: 1 << 20, calls: 10_000 }
    }
}

/// A script that has started, and has no result yet. Cloning is cheap.
#[derive(Debug, Clone, PartialEq)]
pub struct Progress {
    /// Of its own call.
    pub id: String,
    pub code: Arc<str>,
    /// Its output goes into a model's context.
    pub is_for_model: bool,
    /// The calls that it has waited for together, oldest first.
    pub rounds: Arc<Vec<Vec<Made>>>,
    /// Its latest snapshot, and the round that it awaits there.
    pub snapshot: Option<(Hash, usize)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Made {
    pub call: Call,
    pub result: Option<CallResult>,
}

impl Progress {
    pub(crate) fn new(call: &Call, is_for_model: bool) -> Progress {
        let (id, code) = (call.id.clone(), call.input["code"].as_str().unwrap_or_default().into());
        Progress { id, code, is_for_model, rounds: Arc::default(), snapshot: None }
    }

    /// The id of a call in the round to come.
    pub fn next_id(&self, place: usize) -> String {
        format!("{}.{}.{}", self.id, self.rounds.len() + 1, place + 1)
    }

    pub(crate) fn add_round(&mut self, calls: &[Call]) {
        let round = calls.iter().map(|call| Made { call: call.clone(), result: None });
        Arc::make_mut(&mut self.rounds).push(round.collect());
    }

    pub(crate) fn answer(&mut self, place: usize, result: &CallResult) {
        let round = Arc::make_mut(&mut self.rounds).last_mut();
        if let Some(made) = round.and_then(|round| round.get_mut(place)) {
            made.result = Some(result.clone());
        }
    }
}
