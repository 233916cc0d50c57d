//! Code mode, as the log knows it: a script is its code and the results of the calls it has made.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Hash;
use crate::conversation::{Call, CallResult, Part};

/// Arguments and results together, which are held until the script has ended.
const MAX_TRAFFIC: usize = 256 << 20;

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
    traffic: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Made {
    pub call: Call,
    pub result: Option<CallResult>,
}

impl Progress {
    pub(crate) fn new(call: &Call, is_for_model: bool) -> Progress {
        let (id, code) = (call.id.clone(), call.input["code"].as_str().unwrap_or_default().into());
        Progress { id, code, is_for_model, rounds: Arc::default(), snapshot: None, traffic: 0 }
    }

    /// Why it can make no further call, and must end.
    pub fn overrun(&self) -> Option<String> {
        let most = MAX_TRAFFIC >> 20;
        (self.traffic > MAX_TRAFFIC).then(|| {
            format!("The script's arguments and results came to over {most} MiB. Filter with Bash.")
        })
    }

    /// A sentence for the end of a script that was stopped, if any of its calls has run.
    pub fn effects(&self) -> String {
        let results = self.rounds.iter().flatten().filter_map(|made| made.result.as_ref());
        match results.filter(|result| result.denial.is_none()).count() {
            0 => String::new(),
            ran => format!(" The calls that had run, {ran} in all, keep their effects."),
        }
    }

    /// The id of a call in the round to come.
    pub fn next_id(&self, place: usize) -> String {
        format!("{}.{}.{}", self.id, self.rounds.len() + 1, place + 1)
    }

    pub(crate) fn add_round(&mut self, calls: &[Call]) {
        self.traffic += calls.iter().map(|call| size(&call.input)).sum::<usize>();
        let round = calls.iter().map(|call| Made { call: call.clone(), result: None });
        Arc::make_mut(&mut self.rounds).push(round.collect());
    }

    pub(crate) fn answer(&mut self, place: usize, result: &CallResult) {
        let parts = result.content.iter().map(|part| match part {
            Part::Text { text: bytes } | Part::Image { base64: bytes, .. } => bytes.len(),
        });
        self.traffic += parts.chain(result.value.as_deref().map(size)).sum::<usize>();
        let round = Arc::make_mut(&mut self.rounds).last_mut();
        if let Some(made) = round.and_then(|round| round.get_mut(place)) {
            made.result = Some(result.clone());
        }
    }
}

/// About its length as JSON.
fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Array(items) => items.iter().map(size).sum::<usize>() + 2,
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| key.len() + size(it)).sum::<usize>() + 2
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => 8,
    }
}
