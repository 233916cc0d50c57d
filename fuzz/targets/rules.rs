//! Lines of rules, an empty line, and a text that is judged as a command, a path and a URL.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use outboard_policy::net::{Endpoint, HostPattern};
use outboard_policy::rules::{Default, Permissions, Places, Rule, Rules, Subject, Verdict};
use serde_json::json;

/// What parses must mean the same after it was printed, since the log keeps it as text.
fn parse<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value), "from {text:?}");
    Some(value)
}

fn is_allowed(permissions: Permissions, subject: &Subject) -> bool {
    let places = Places { project: "/home/u/p".into(), home: "/home/u".into(), twins: Vec::new() };
    let rules = Rules::new(&permissions, places);
    rules.guarded_paths(subject.tool, subject.cwd);
    matches!(rules.judge(subject), Verdict::Allow { .. })
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (head, text) = input.split_once("\n\n").unwrap_or(("", input));
    let listed = Vec::from_iter(head.lines().filter_map(parse::<Rule>));
    let endpoint = parse::<Endpoint>(text);
    for pattern in head.lines().filter_map(parse::<HostPattern>) {
        assert!(pattern.covers(&pattern), "{pattern}");
        endpoint.iter().for_each(|to| _ = pattern.matches(to));
    }

    let cwd = "/workspace/src";
    for (tool, field) in [("Bash", "command"), ("Edit", "file_path"), ("WebFetch", "url")] {
        let subject = Subject { tool, input: &json!({ field: text }), cwd };
        let none = Permissions::default();
        let only = Permissions { allow: listed.clone(), default: Default::Deny, ..none.clone() };
        let is_listed = is_allowed(only, &subject);
        let is_spared = is_allowed(Permissions { deny: listed.clone(), ..none }, &subject);
        // A bare `cd` needs no rule.
        let needs_a_rule = !text.contains("cd") && !is_allowed(closed(), &subject);
        assert!(!(is_listed && is_spared && needs_a_rule), "{tool}: allows more than it denies");
    }

    // A shell runs a first line whatever follows it.
    let input = json!({ "command": format!("rm -rf x\n{text}") });
    let deny = vec!["Bash(rm -rf:*)".parse().unwrap()];
    let permissions = Permissions { deny, ..Permissions::default() };
    assert!(!is_allowed(permissions, &Subject { tool: "Bash", input: &input, cwd }));
});

fn closed() -> Permissions {
    Permissions { default: Default::Deny, ..Permissions::default() }
}
