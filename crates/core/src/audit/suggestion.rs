//! The narrowest config that would have let a session through.

use std::collections::{BTreeMap, BTreeSet};

use outboard_policy::rules::{Places, Subject, narrowest};

use super::{Logs, Rights, walk};
use crate::event::{Body, Event};
use crate::{SessionId, State};

/// The text of an `outboard.yaml`. What the session was refused stays refused.
pub fn suggest(logs: &Logs, session: SessionId) -> String {
    let mut needs = Needs::default();
    walk(logs, session, None, &mut |state, event| needs.see(state, event));
    needs.yaml(session)
}

#[derive(Default)]
struct Needs {
    rights: Rights,
    allow: BTreeSet<String>,
    profile_rules: BTreeMap<String, String>,
    /// By profile, `None` being the plain sandbox.
    hosts: BTreeMap<Option<String>, BTreeSet<String>>,
    /// The log does not say under which profile a server ran, so these are only pointed out.
    server_hosts: BTreeSet<(String, String)>,
    turns: u64,
    /// What the parent had spent when the present sub-agent began.
    turns_before_sub_agent: u64,
}

impl Needs {
    fn see(&mut self, state: &State, event: &Event) {
        match &event.body {
            Body::Started { call, profile, child } => {
                let Some(open) = state.open_calls().find(|open| open.call.id == *call) else {
                    return;
                };
                let (project, home) = (state.origin().root.clone(), state.terms().home.clone());
                let (tool, input) = (open.call.name.as_str(), &open.call.input);
                let subject = Subject { tool, input, cwd: state.cwd() };
                for rule in narrowest(&subject, &Places { project, home, twins: Vec::new() }) {
                    self.allow.insert(rule.to_string());
                    if let Some(profile) = profile {
                        self.profile_rules.insert(rule.to_string(), profile.clone());
                        self.hosts.entry(Some(profile.clone())).or_default();
                    }
                }
                self.rights.start(&open.call, profile.clone());
                if child.is_some() {
                    self.turns_before_sub_agent = state.spent().turns;
                }
            }
            Body::Connected { host, .. } => {
                let profile = self.rights.candidates(state)[0].map(str::to_owned);
                self.hosts.entry(profile).or_default().insert(host.clone());
            }
            Body::ServerConnection { server, host, denial: None } => {
                self.server_hosts.insert((server.clone(), host.clone()));
            }
            Body::Turn(_) => {
                let before = state.origin().parent.map_or(0, |_| self.turns_before_sub_agent);
                self.turns = self.turns.max(before.saturating_add(state.spent().turns) + 1);
            }
            _ => {}
        }
    }

    fn yaml(&self, session: SessionId) -> String {
        let mut lines = vec![format!("# The least that session {session} needed.")];
        for (server, host) in &self.server_hosts {
            lines.push(format!(
                "# Also allow {} for the MCP server {}.",
                quote(host),
                quote(server)
            ));
        }
        lines.push("permissions:\n  default: deny".to_owned());
        // A tool's bare name makes its other rules pointless.
        let is_needed = |rule: &&String| {
            rule.split_once('(').is_none_or(|(tool, _)| !self.allow.contains(tool))
        };
        lines.push(list("  ", "allow", self.allow.iter().filter(is_needed)));
        lines.extend((!self.profile_rules.is_empty()).then(|| "  profile:".to_owned()));
        for (rule, profile) in &self.profile_rules {
            lines.push(format!("    {}: {}", quote(rule), quote(profile)));
        }
        lines.push("sandbox:\n  network:".to_owned());
        lines.push(list("    ", "allowed_hosts", self.hosts.get(&None).into_iter().flatten()));
        lines.extend((!self.profile_rules.is_empty()).then(|| "profiles:".to_owned()));
        for (profile, hosts) in &self.hosts {
            if let Some(profile) = profile {
                lines.push(format!("  {}:\n    network:", quote(profile)));
                lines.push(list("      ", "allowed_hosts", hosts.iter()));
            }
        }
        lines.extend((self.turns > 0).then(|| format!("limits:\n  turns: {}", self.turns)));
        lines.join("\n") + "\n"
    }
}

fn list<'a>(indent: &str, key: &str, items: impl Iterator<Item = &'a String>) -> String {
    let items: String = items.map(|item| format!("\n{indent}  - {}", quote(item))).collect();
    format!("{indent}{key}:{}", if items.is_empty() { " []" } else { &items })
}

/// A model wrote this text, so nothing in it may end the string or act on a terminal.
fn quote(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => "\\n".to_owned(),
        _ if character == ' ' || character.is_ascii_graphic() || character.is_alphanumeric() => {
            character.to_string()
        }
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
