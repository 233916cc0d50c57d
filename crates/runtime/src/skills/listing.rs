//! The list of skills that opens a conversation.

use outboard_core::State;
use outboard_core::memory::How;
use outboard_core::text::headline;
use outboard_core::tool::SKILL;
use outboard_policy::rules::{Subject, Verdict};
use serde_json::json;

use crate::memory::touch;
use crate::service::Update;
use crate::{Journal, Result};

const MAX_DESCRIPTION_CHARS: usize = 1_536;
/// The list takes a hundredth of the model's window, but within these bounds.
const MIN_LIST_BYTES: u64 = 8_000;
const MAX_LIST_BYTES: u64 = 40_000;
const MAX_WARNINGS: usize = 10;

/// The skills that a model may load. The person is warned of those that are broken.
pub async fn listing(journal: &mut Journal, window: u64) -> Result<Option<String>> {
    let all = super::all(journal).await?;
    for problem in all.iter().filter_map(|skill| skill.usable().err()).take(MAX_WARNINGS) {
        (journal.observer())(Update::Warning(&problem));
    }
    let (mut entries, mut trace) = (Vec::new(), journal.memory().trace());
    for skill in &all {
        if let Ok(document) = skill.usable()
            && document.for_models
            && denial(journal.state(), &skill.name, "").is_none()
        {
            let hint = document.argument_hint.iter().map(|hint| format!(" (args: {hint})"));
            entries.push((
                skill.name.as_str(),
                document.description.clone() + &hint.collect::<String>(),
            ));
            trace.files.extend(skill.version().map(|version| touch(version, How::Opened)));
        }
    }
    // A description can mislead as well as a body can, so `memory readers` must find this session.
    if !trace.files.is_empty() {
        journal.record_trace(trace);
    }
    let room = (window / 100 * 4).clamp(MIN_LIST_BYTES, MAX_LIST_BYTES) as usize;
    Ok((!entries.is_empty()).then(|| {
        format!(
            "Skills are instructions for particular jobs. When one fits your task, load it with \
             the Skill tool before you begin.\n{}",
            fit(&entries, room)
        )
    }))
}

/// Why the rules deny loading it, if they do.
pub(super) fn denial(state: &State, name: &str, args: &str) -> Option<String> {
    let input = json!({ "skill": name, "args": args });
    match state.rules().judge(&Subject { tool: SKILL, input: &input, cwd: state.cwd() }) {
        Verdict::Deny { reason, .. } => Some(reason),
        _ => None,
    }
}

/// Shortens the longest descriptions first, and leaves names out only when even they do not fit.
fn fit(entries: &[(&str, String)], room: usize) -> String {
    let lines = |chars: usize| {
        entries.iter().map(move |(name, about)| match chars == 0 || about.is_empty() {
            true => format!("\n- {name}"),
            false => format!("\n- {name}: {}", headline(about, chars)),
        })
    };
    let shorter = |chars: &usize| (*chars > 20).then_some(chars * 3 / 4);
    let mut lengths = std::iter::successors(Some(MAX_DESCRIPTION_CHARS), shorter);
    let chars = lengths.find(|chars| lines(*chars).map(|line| line.len()).sum::<usize>() <= room);
    let mut text = String::new();
    for (index, line) in lines(chars.unwrap_or(0)).enumerate() {
        if text.len() + line.len() > room {
            let more = entries.len() - index;
            return format!(
                "{text}\n{more} more are in /mnt/skills and /workspace/.claude/skills."
            );
        }
        text.push_str(&line);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptions_give_way_before_names_do() {
        let entries = [("a", "short".to_owned()), ("b", "é".repeat(5_000))];
        assert_eq!(fit(&entries, 9_000).matches('é').count(), MAX_DESCRIPTION_CHARS);
        let tight = fit(&entries, 200);
        assert!(tight.len() <= 200 && tight.starts_with("\n- a: short\n- b: éé"), "{tight}");
        assert_eq!(fit(&entries, 8), "\n- a\n- b");
        assert!(fit(&entries, 5).starts_with("\n- a\n1 more "));
    }
}
