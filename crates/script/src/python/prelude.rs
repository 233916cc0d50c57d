//! The Python that is put before a script, and makes each tool an async function.
//!
//! Monty's own futures will not do. When one fails, Monty fails the `gather` around the task that
//! awaits it, past any `except` in that task. So a future here only says that the reply has come,
//! and the task then takes it with a plain call, which raises as it should.

use std::collections::BTreeSet;

use monty_types::{MontyException, StackFrame};
use serde::{Deserialize, Serialize};

/// `(name, args, kwargs)` gives the call's number.
pub const MAKE: &str = "_outboard_make";
/// `(number)` gives a future, which resolves when the reply is there.
pub const START: &str = "_outboard_start";
/// `(number)` returns or raises the reply.
pub const TAKE: &str = "_outboard_take";

#[derive(Serialize, Deserialize)]
pub struct Prelude {
    lines: u32,
}

impl Prelude {
    /// Defines only the names that the code spells, so that a start costs the same with 500.
    pub fn put_before(code: &str, names: &BTreeSet<String>) -> (Prelude, String) {
        let words = code.split(|it: char| !it.is_alphanumeric() && it != '_');
        let is_name = |word: &&str| names.contains(*word) && !word.starts_with(char::is_numeric);
        let used: BTreeSet<&str> = words.filter(is_name).collect();
        let mut text = String::new();
        if !used.is_empty() {
            text += &format!("async def _outboard_call(n): await {START}(n); return {TAKE}(n)\n");
        }
        for name in used {
            text +=
                &format!("def {name}(*a, **k): return _outboard_call({MAKE}('{name}', a, k))\n");
        }
        (Prelude { lines: text.lines().count() as u32 }, text + code)
    }

    /// The error as it would be without these lines.
    pub fn hide_in(&self, error: &MontyException) -> MontyException {
        let own = error.traceback().iter().filter(|frame| frame.start.line > self.lines).cloned();
        let shift = |mut frame: StackFrame| {
            frame.start.line -= self.lines;
            frame.end.line = frame.end.line.saturating_sub(self.lines);
            frame
        };
        let message = error.message().map(str::to_owned);
        MontyException::with_traceback(error.exc_type(), message, own.map(shift).collect())
    }
}
