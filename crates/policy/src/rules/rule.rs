//! Rules as they are written: `Tool` or `Tool(specifier)`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::path;
use crate::net::HostPattern;

/// The longest rule, in bytes.
pub const MAX_RULE_BYTES: usize = 4096;

/// One rule in Claude Code's syntax, known to be well formed.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    tool: String,
    specifier: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{rule:?} is not a rule: {problem}")]
pub struct BadRule {
    rule: String,
    problem: String,
}

impl Rule {
    /// The tool's name, which may hold `*`.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// What stands in the parentheses.
    pub fn specifier(&self) -> Option<&str> {
        self.specifier.as_deref()
    }

    /// Whether the specifier is a path pattern.
    pub fn is_about_paths(&self) -> bool {
        self.specifier.is_some() && path::Access::of_tool(&self.tool).is_some()
    }
}

fn parse(text: &str) -> Result<Rule, String> {
    if text.len() > MAX_RULE_BYTES {
        return Err(format!("it is over {MAX_RULE_BYTES} bytes long; use `*` for a part of it"));
    }
    let (tool, specifier) = match text.split_once('(') {
        None => (text, None),
        Some((tool, rest)) => {
            let inner = rest.strip_suffix(')').ok_or(
                "it must end with `)`; in a [list], put quotes around a rule that holds a comma",
            )?;
            (tool.trim_end(), Some(inner.trim()))
        }
    };
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.*".contains(c);
    if tool.is_empty() || !tool.chars().all(is_name) {
        return Err("write `Tool` or `Tool(specifier)`, as in `Bash(git push:*)`".to_owned());
    }
    let rule = Rule { tool: tool.to_owned(), specifier: specifier.map(str::to_owned) };
    match specifier {
        Some("" | ":*") => return Err(format!("nothing is named; write `{tool}` for every call")),
        Some(pattern) if rule.is_about_paths() => path::check(pattern)?,
        Some(specifier) if tool == "WebFetch" && specifier != "*" => check_domain(specifier)?,
        _ => {}
    }
    Ok(rule)
}

fn check_domain(specifier: &str) -> Result<(), String> {
    match specifier.split_once(':') {
        Some(("domain", host)) => host.parse::<HostPattern>().map(drop).map_err(|e| e.to_string()),
        Some(("url" | "prompt", _)) => Ok(()),
        _ => Err("name a host, as in `WebFetch(domain:example.com)`".to_owned()),
    }
}

impl FromStr for Rule {
    type Err = BadRule;

    fn from_str(text: &str) -> Result<Rule, BadRule> {
        parse(text.trim())
            .map_err(|problem| BadRule { rule: text.chars().take(200).collect(), problem })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.specifier {
            Some(specifier) => write!(f, "{}({specifier})", self.tool),
            None => f.write_str(&self.tool),
        }
    }
}

impl TryFrom<String> for Rule {
    type Error = BadRule;

    fn try_from(text: String) -> Result<Rule, BadRule> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> String {
        rule.to_string()
    }
}

/// What happens to a call that no rule names. Ordered from the loosest to the strictest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Default {
    #[default]
    Allow,
    Ask,
    Deny,
}

/// Deny beats ask, and ask beats allow, whatever their order or source.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Permissions {
    pub deny: Vec<Rule>,
    pub ask: Vec<Rule>,
    /// Ask rules from a source that may only narrow: unlike those of `ask`, they do not offer a
    /// person a call that the default would deny.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ask_if_allowed: Vec<Rule>,
    pub allow: Vec<Rule>,
    /// Each rule with the name of the profile that its calls run under. Earlier entries win.
    pub profile: Vec<(Rule, String)>,
    pub default: Default,
}
