//! A session as a whole: its heading, its status and what it has spent.

use outboard_core::SessionId;
use outboard_core::event::{Outcome, Summary};
use outboard_runtime::service::SessionRow;

use crate::term::units::{self, counted};
use crate::term::{Line, Style};

pub fn is_scripted(model: &str) -> bool {
    model.starts_with("scripted/")
}

pub fn heading(id: SessionId, summary: &Summary) -> Vec<Line> {
    let session = Line::of(Style::Dim, "Session ").and(Style::Bold, id.short());
    let mut lines = vec![session.and(Style::Dim, format!(" in {}", summary.root))];
    let model = Line::of(Style::Dim, "Model   ");
    match summary.model.strip_prefix("scripted/") {
        Some(file) => lines
            .push(model.and(Style::Yellow, "scripted").and(Style::Dim, format!(", from {file}"))),
        None if summary.model.is_empty() => {}
        None => lines.push(model.and(Style::Plain, &summary.model)),
    }
    lines
}

pub fn outcome_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Done => "done",
        Outcome::Failed { .. } => "failed",
        Outcome::BudgetSpent { .. } => "budget_spent",
        Outcome::Interrupted => "interrupted",
        Outcome::Waiting { .. } => "waiting",
    }
}

/// A session with work left and no owner has crashed, or was forked, rewound or answered.
pub fn status_name(row: &SessionRow) -> &'static str {
    match (&row.owner, &row.summary.outcome) {
        (_, Some(waiting @ Outcome::Waiting { .. })) => outcome_name(waiting),
        (Some(_), _) => "running",
        (None, Some(outcome)) => outcome_name(outcome),
        (None, None) => "resumable",
    }
}

pub fn status(row: &SessionRow) -> Line {
    let name = status_name(row);
    let style = match name {
        "done" => Style::Green,
        "failed" => Style::Red,
        "running" => Style::Cyan,
        _ => Style::Yellow,
    };
    let owner = row.owner.as_ref().map(|owner| format!(" ({owner})"));
    Line::of(style, name.replace('_', " ")).and(Style::Dim, owner.unwrap_or_default())
}

pub fn verdict(outcome: &Outcome) -> Line {
    match outcome {
        Outcome::Done => Line::of(Style::Green, "✓ Done"),
        Outcome::Failed { .. } => Line::of(Style::Red, "✗ Failed"),
        Outcome::BudgetSpent { budget } => {
            Line::of(Style::Yellow, format!("■ Stopped: {budget} is spent"))
        }
        Outcome::Interrupted => Line::of(Style::Yellow, "■ Interrupted"),
        Outcome::Waiting { .. } => Line::of(Style::Yellow, "? Waiting for approval"),
    }
}

/// A stop in the middle of a transcript. Being done, and waiting, show by themselves.
pub fn stop(outcome: &Outcome) -> Vec<Line> {
    match outcome {
        Outcome::Done | Outcome::Waiting { .. } => Vec::new(),
        Outcome::Failed { error } => Line::labelled(Style::Red, "✗ Failed: ", error),
        _ => vec![verdict(outcome)],
    }
}

/// " · 7 steps · 12.3k tokens in (9.0k cached), 840 out · $0.0412"
pub fn spending(summary: &Summary) -> String {
    let (usage, mut text) = (summary.usage, format!(" · {}", counted(summary.steps, "step")));
    if usage.total() > 0 {
        text += &format!(" · {} tokens in", units::tokens(usage.prompt()));
        if usage.cache_read > 0 {
            text += &format!(" ({} cached)", units::tokens(usage.cache_read));
        }
        text += &format!(", {} out", units::tokens(usage.output));
    }
    if summary.cost > 0 {
        text += &format!(" · {}", units::dollars(summary.cost));
    }
    if is_scripted(&summary.model) {
        text += " · scripted model, no tokens";
    }
    text
}
