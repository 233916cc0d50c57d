//! The gate's decision: may this call run, now?

use crate::conversation::CallResult;
use crate::event::{Denial, DenialCode};
use crate::tool::{self, Tool};
use crate::{OpenCall, State};

/// A call that kills its sandbox this often is failed, not run again.
pub const MAX_DEATHS: u32 = 3;

pub fn decide(state: &State, open: &OpenCall) -> Result<Tool, Denial> {
    let tool = tool::parse(state.origin().kind, &open.call)?;
    // A sub-agent goes on from its own log, where each of its calls is judged.
    if matches!(tool, Tool::Agent(_)) {
        return Ok(tool);
    }
    if open.attempts > 0 && !tool.only_reads() && !open.hosts.is_empty() {
        let hosts: Vec<&str> = open.hosts.iter().map(String::as_str).collect();
        let reason = format!(
            "This call was cut short after the sandbox had connected to {}. It may or may not have \
             had its effect there, so it was not run again. Its file changes were undone. Check \
             before you repeat it.",
            hosts.join(", ")
        );
        return Err(Denial::new(DenialCode::OutcomeUnknown, reason));
    }
    if open.deaths >= MAX_DEATHS {
        let reason = format!(
            "The sandbox died each of the {MAX_DEATHS} times that this call ran. Its file changes \
             were undone. Try another way."
        );
        return Err(Denial::new(DenialCode::SandboxDied, reason));
    }
    Ok(tool)
}

impl Denial {
    pub fn new(code: DenialCode, reason: impl Into<String>) -> Denial {
        let retryable = code == DenialCode::Interrupted;
        Denial { code, reason: reason.into(), retryable, allowed: Vec::new() }
    }

    pub fn allowing(self, allowed: impl IntoIterator<Item = impl Into<String>>) -> Denial {
        Denial { allowed: allowed.into_iter().map(Into::into).collect(), ..self }
    }
}

impl std::fmt::Display for DenialCode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

impl From<Denial> for CallResult {
    fn from(denial: Denial) -> CallResult {
        let mut text = format!("{}: {}", denial.code, denial.reason);
        if !denial.allowed.is_empty() {
            text.push_str(&format!("\nAllowed: {}", denial.allowed.join(", ")));
        }
        CallResult { denial: Some(Box::new(denial)), ..CallResult::error(text) }
    }
}
