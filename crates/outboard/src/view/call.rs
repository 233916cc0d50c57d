//! One call: its heading, its folded result, and the whole of it for an approval.

use outboard_core::approval::Approval;
use outboard_core::conversation::{Call, CallResult};
use outboard_core::event::{Denial, DenialCode};
use outboard_core::text::{abridge, headline, quote};
use outboard_core::tool::{BASH, CLOCK, CODE, COMPUTER, EXEC};
use serde_json::Value;

use crate::term::units::counted;
use crate::term::{Line, Style};

/// More than any screen shows of one line.
const HEADING_CHARS: usize = 400;
/// A reason may quote what the model sent, which can be of any length.
const REASON_BYTES: usize = 600;

type Paint = fn(&str) -> Line;

/// How many lines of a result are shown from its start and from its end.
#[derive(Clone, Copy)]
pub struct Fold(pub usize, pub usize);

impl Fold {
    const NOT: Fold = Fold(usize::MAX, 0);
    const COMMAND: Fold = Fold(2, 4);
    const DIFF: Fold = Fold(16, 0);
    const CHECKLIST: Fold = Fold(20, 0);
    pub const OTHER: Fold = Fold(4, 0);

    pub fn unless(self, full: bool) -> Fold {
        if full { Fold::NOT } else { self }
    }

    pub fn lines(self, text: &str, style: impl Fn(&str) -> Line) -> Vec<Line> {
        let Fold(head, tail) = self;
        let text = text.trim_matches(['\n', '\r']);
        let hidden = text.lines().count().saturating_sub(head).saturating_sub(tail);
        let shown = |line| style(line).clip(head != usize::MAX);
        if hidden <= 1 {
            return text.lines().map(shown).collect();
        }
        let mut lines: Vec<Line> = text.lines().take(head).map(shown).collect();
        lines.push(Line::of(Style::Dim, format!("… {hidden} more lines")).clip(true));
        lines.extend(text.lines().skip(head + hidden).map(shown));
        lines
    }
}

/// What the call is about: its command, its file or its pattern.
pub fn subject(call: &Call) -> String {
    let field = |name| call.input.get(name).and_then(Value::as_str);
    let path = |name| field(name).map(|path| path.strip_prefix("/workspace/").unwrap_or(path));
    let known = match call.name.as_str() {
        BASH => field("command").map(str::to_owned),
        CODE => field("code").map(str::to_owned),
        EXEC => call.input.get("argv").and_then(Value::as_array).map(|argv| {
            argv.iter().filter_map(Value::as_str).map(quote).collect::<Vec<_>>().join(" ")
        }),
        "Read" | "Write" | "Edit" => path("file_path").map(str::to_owned),
        "Grep" | "Glob" => field("pattern").map(|pattern| match path("path") {
            Some(path) => format!("{pattern} in {path}"),
            None => pattern.to_owned(),
        }),
        "Skill" => {
            field("skill").map(|name| format!("{name} {}", field("args").unwrap_or_default()))
        }
        COMPUTER => field("action").zip(call.input.as_object()).map(|(action, input)| {
            let rest = input.iter().filter(|(name, _)| *name != "action");
            rest.fold(action.to_owned(), |line, (_, value)| format!("{line} {value}"))
        }),
        "TodoWrite" | CLOCK => Some(String::new()),
        _ => field("url").or(field("description")).or(field("task_id")).map(str::to_owned),
    };
    known.unwrap_or_else(|| call.input.to_string())
}

/// A call that is no step is the check.
pub fn heading(call: &Call, step: Option<u64>, full: bool) -> Vec<Line> {
    let (number, name) = match step {
        Some(step) => (format!("{step:>3} "), call.name.as_str()),
        None => ("  » ".to_owned(), "Check"),
    };
    let subject = subject(call);
    let mut line = Line::of(Style::Cyan, number).and(Style::Bold, name);
    let mut rest = subject.trim().lines();
    if let Some(first) = rest.next() {
        let first = if full { first.to_owned() } else { headline(first, HEADING_CHARS) };
        line = line.and(Style::Plain, format!(" {first}"));
    }
    if call.input.get("run_in_background") == Some(&Value::Bool(true)) {
        line = line.and(Style::Dim, " (in the background)");
    }
    match (full, rest.clone().count()) {
        (true, _) => {
            [line].into_iter().chain(rest.map(|more| Line::plain(format!("    {more}")))).collect()
        }
        (false, 0) => vec![line.clip(true)],
        (false, more) => {
            vec![line.and(Style::Dim, format!(" (+{})", counted(more, "line"))).clip(true)]
        }
    }
}

pub fn result(call: &Call, result: &CallResult, is_check: bool, full: bool) -> Vec<Line> {
    if let Some(denial) = &result.denial {
        // An interrupted command has its output so far.
        let so_far = if full && result.was_interrupted() { result.text() } else { String::new() };
        let so_far = so_far.lines().map(|line| Line::of(Style::Dim, format!("│ {line}")));
        return under_heading(so_far.chain(refusal(denial, full)).collect());
    }
    let (text, code) = (result.text(), result.exit_code.filter(|code| *code != 0));
    // The model's copy begins with the status, which here comes last.
    let output = code.and_then(|code| text.strip_prefix(&format!("Exit code {code}")));
    let dim = |line: &str| Line::of(Style::Dim, line);
    let (fold, text, style): (Fold, &str, Paint) = match call.name.as_str() {
        BASH | EXEC | CODE => (Fold::COMMAND, output.unwrap_or(&text), dim),
        _ if result.is_error => (Fold::OTHER, &text, |line| Line::of(Style::Red, line)),
        "TodoWrite" => return under_heading(Fold::CHECKLIST.unless(full).lines(&text, task)),
        "Edit" => (Fold::DIFF, text.find("\n@@ ").map_or(&text, |at| &text[at..]), diff),
        // Outboard's own lines come first: which version, and what it is and is not granted.
        "Skill" if !full => (Fold::NOT, text.split("\n\n").next().unwrap_or_default(), dim),
        "Read" if !full && text.contains('\n') => {
            let numbered = text.lines().filter(|line| !line.starts_with('[')).count();
            (Fold::OTHER, &counted(numbered, "line"), dim)
        }
        _ => (Fold::OTHER, &text, dim),
    };
    let bar = Line::of(Style::Dim, "│ ");
    let mut lines: Vec<Line> =
        fold.unless(full).lines(text, style).into_iter().map(|line| line.after(&bar)).collect();
    let verdict = match (is_check, result.is_error || code.is_some()) {
        (true, false) => Some(Line::of(Style::Green, "✓ the check passes")),
        (true, true) => {
            let status = code.map(|code| format!(": exit {code}")).unwrap_or_default();
            Some(Line::of(Style::Red, format!("✗ the check fails{status}")))
        }
        (false, _) => code.map(|code| Line::of(Style::Red, format!("✗ exit {code}"))),
    };
    lines.extend(verdict);
    under_heading(lines)
}

pub fn under_heading(lines: Vec<Line>) -> Vec<Line> {
    let indent = Line::plain("    ");
    lines.into_iter().map(|line| line.after(&indent)).collect()
}

pub fn refusal(denial: &Denial, full: bool) -> Vec<Line> {
    let label = match denial.code {
        DenialCode::Interrupted => return vec![Line::of(Style::Yellow, "■ interrupted")],
        DenialCode::OutcomeUnknown => "? outcome unknown: ",
        DenialCode::SandboxDied | DenialCode::InvalidResult => "✗ failed: ",
        DenialCode::UnknownTool | DenialCode::InvalidInput => "⊘ refused: ",
        DenialCode::NotExecuted => "⊘ ",
        _ => "⊘ denied: ",
    };
    // The end of a reason is often its fix, so it is not cut at the edge of the screen.
    let reason = abridge(&denial.reason, if full { usize::MAX } else { REASON_BYTES });
    let mut lines: Vec<Line> = reason.lines().map(Line::plain).collect();
    if let Some(first) = lines.first_mut() {
        *first = std::mem::take(first).after(&Line::of(Style::Red, label));
    }
    let rule = denial.rule.iter().filter(|rule| !denial.reason.contains(*rule));
    lines.extend(rule.map(|rule| Line::of(Style::Dim, format!("  rule: {rule}"))));
    lines
}

fn diff(line: &str) -> Line {
    match Style::of_diff(line) {
        Style::Green | Style::Red => Line::of(Style::of_diff(line), line),
        _ => Line::of(Style::Dim, line),
    }
}

fn task(line: &str) -> Line {
    match line.split_at_checked(4) {
        Some(("[x] ", task)) => Line::of(Style::Green, "✓ ").and(Style::Dim, task),
        Some(("[>] ", task)) => Line::of(Style::Cyan, "▸ ").and(Style::Plain, task),
        Some(("[ ] ", task)) => Line::of(Style::Dim, "○ ").and(Style::Plain, task),
        _ => Line::plain(line),
    }
}

/// Everything that decides what the call does. Nothing is folded or cut, and each line of a value
/// has a bar before it, so that none can pass for a line of ours.
pub fn approval(approval: &Approval) -> Vec<Line> {
    let Approval { call, cwd, rule, reason, .. } = approval;
    let title = Line::of(Style::Yellow, "  ? ").and(Style::Bold, &call.name);
    let mut lines = vec![title.and(Style::Yellow, " needs approval")];
    let fields = match &call.input {
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.as_str(), value)).collect()
        }
        other => vec![("input", other)],
    };
    let label = |name: &str| Line::of(Style::Dim, format!("    {name:<11} │ "));
    for (name, value) in fields {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let names = std::iter::once(name).chain(std::iter::repeat(""));
        lines.extend(
            names.zip(text.split('\n')).map(|(name, row)| label(name).and(Style::Bold, row)),
        );
    }
    lines.push(label("directory").and(Style::Plain, cwd));
    lines.push(label("because").and(Style::Plain, reason));
    lines.extend((!reason.contains(rule)).then(|| label("rule").and(Style::Plain, rule)));
    lines
}
