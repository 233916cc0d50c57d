//! Which sessions a list asks for.

use outboard_core::event::Outcome;
use outboard_protocol::sessions::Session;
use outboard_runtime::hosted::Record;
use outboard_runtime::service::SessionRow;

use crate::Result;
use crate::call::Call;
use crate::objects::{check_length, text};

pub const FILTERS: &[&str] = &["search", "owner", "state"];
const STATES: [&str; 4] = ["running", "waiting", "failed", "idle"];

pub struct Search<'a> {
    words: Vec<String>,
    states: Vec<&'a str>,
}

impl<'a> Search<'a> {
    pub fn of(call: &'a Call) -> Result<Search<'a>> {
        let typed = call.query("search").unwrap_or_default();
        check_length("search", typed, 0..=500)?;
        let words = typed.split_whitespace().map(str::to_lowercase).collect();
        Ok(Search { words, states: call.choices("state", &STATES)? })
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty() && self.states.is_empty()
    }

    /// The tests that need no further read.
    pub fn may_fit(&self, record: &Record, SessionRow { summary, .. }: &SessionRow) -> bool {
        let native = &record.kept["native"];
        let named = [&record.shown["title"], &native["project"], &native["root"]].map(text);
        let logged =
            [&summary.title, &summary.model, &record.owner, &record.id].map(String::as_str);
        let all = [&named[..], &logged].concat().join("\n").to_lowercase();
        let is_possible = |it: &&str| *it == "running" || *it == at_rest(summary.outcome.as_ref());
        self.words.iter().all(|word| all.contains(word))
            && (self.states.is_empty() || self.states.iter().any(is_possible))
    }

    pub fn fits(&self, session: &Session) -> bool {
        let outcome = session.summary.outcome.as_ref();
        let state = if session.is_running { "running" } else { at_rest(outcome) };
        self.states.is_empty() || self.states.contains(&state)
    }
}

fn at_rest(outcome: Option<&Outcome>) -> &'static str {
    match outcome {
        Some(Outcome::Waiting { .. }) => "waiting",
        Some(Outcome::Failed { .. } | Outcome::BudgetSpent { .. }) => "failed",
        _ => "idle",
    }
}
