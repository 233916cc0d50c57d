//! Whether a call did the same twice, leaving aside what differs on every run.

use std::sync::LazyLock;

use outboard_core::Hash;
use outboard_core::blob::BlobRead;
use outboard_core::conversation::{Call, CallResult};
use outboard_core::text::headline;
use outboard_workspace::ChangeKind;
use regex_lite::Regex;

use crate::Result;

/// What was recorded, and what happened now.
type Mismatch = (String, String);

const SHOWN_CHARS: usize = 200;
const SHOWN_FILES: usize = 5;

static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"\b\d+m[\d.]+s\b|\b\d+(\.\d+)? ?(ns|[µu]s|ms|s|secs?|seconds?)\b|duration_ms:? [\d.]+",
        r"\b\d{4}-\d\d-\d\d|\d\d:\d\d(:\d\d(\.\d+)?)?",
        r"\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +\d+\b",
        r"\b0x[0-9a-f]{8,}\b",
        r"/tmp/[\w.-]+",
    ];
    Regex::new(&patterns.join("|")).expect("the patterns are valid")
});

/// A commit's id depends on when it was made.
static COMMIT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b[0-9a-f]{7,40}\b").expect("the pattern is valid"));

pub fn results(call: &Call, then: &CallResult, now: &CallResult) -> Option<Mismatch> {
    let ending = |result: &CallResult| {
        let text = headline(&result.text(), SHOWN_CHARS);
        match (result.exit_code, result.is_error) {
            (Some(code), _) => format!("exit code {code} ({text})"),
            (None, true) => format!("an error ({text})"),
            (None, false) => format!("success ({text})"),
        }
    };
    if (then.exit_code, then.is_error) != (now.exit_code, now.is_error) {
        return Some((ending(then), ending(now)));
    }
    let (then, now) = (steady_lines(call, then), steady_lines(call, now));
    let index = (0..then.len().max(now.len())).find(|&index| then.get(index) != now.get(index))?;
    let show = |lines: &[String]| match lines.get(index) {
        Some(line) => format!("line {} is {:?}", index + 1, headline(line, SHOWN_CHARS)),
        None => format!("the output ends after line {index}"),
    };
    Some((show(&then), show(&now)))
}

pub fn trees(blobs: &dyn BlobRead, then: &Hash, now: &Hash) -> Result<Option<Mismatch>> {
    let changes = outboard_workspace::changes(blobs, then, now)?;
    let named = changes.iter().take(SHOWN_FILES).map(|change| {
        let how = match change.kind {
            ChangeKind::Added => "is new",
            ChangeKind::Modified => "differs",
            ChangeKind::Deleted => "is missing",
        };
        format!("{} {how}", String::from_utf8_lossy(&change.path))
    });
    let more =
        changes.len().checked_sub(SHOWN_FILES + 1).map(|more| format!("and {} more", more + 1));
    let now = named.chain(more).collect::<Vec<_>>().join(", ");
    Ok((!changes.is_empty()).then(|| ("the files after the call".to_owned(), now)))
}

fn steady_lines(call: &Call, result: &CallResult) -> Vec<String> {
    let mut text = result.text();
    if let Some(command) = call.input["command"].as_str() {
        text = VOLATILE.replace_all(&text, "…").into_owned();
        if command.contains("git ") {
            text = COMMIT.replace_all(&text, "…").into_owned();
        }
    }
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    // Glob lists by modification time, which a restored copy does not have.
    if call.name == "Glob" {
        lines.sort();
    }
    lines
}
