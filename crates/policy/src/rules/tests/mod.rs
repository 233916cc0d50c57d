mod commands;
mod tools;

use serde_json::{Value, json};

use super::{Permissions, Places, Rules, Subject, Verdict};

fn rules(permissions: Value) -> Rules {
    let permissions: Permissions = serde_json::from_value(permissions).unwrap();
    Rules::new(
        &permissions,
        Places { project: "/home/u/proj".into(), home: "/home/u".into(), twins: Vec::new() },
    )
}

/// The verdict as one word, with `:profile` if there is one.
fn judge_in(rules: &Rules, cwd: &str, tool: &str, input: Value) -> String {
    let (word, profile) = match rules.judge(&Subject { tool, input: &input, cwd }) {
        Verdict::Allow { profile } => ("allow", profile),
        Verdict::Ask { profile, .. } => ("ask", profile),
        Verdict::Deny { .. } => ("deny", None),
    };
    profile.map_or(word.to_owned(), |profile| format!("{word}:{profile}"))
}

fn judge(rules: &Rules, tool: &str, input: Value) -> String {
    judge_in(rules, "/workspace", tool, input)
}

fn bash(rules: &Rules, command: &str) -> String {
    judge(rules, "Bash", json!({ "command": command }))
}

#[track_caller]
fn check(rules: &Rules, expected: &str, commands: &[&str]) {
    let verdicts = commands.iter().map(|command| (command, bash(rules, command)));
    let wrong: Vec<_> = verdicts.filter(|(_, verdict)| verdict != expected).collect();
    assert!(wrong.is_empty(), "expected {expected}: {wrong:#?}");
}
