//! What policy gives a loaded skill. A skill's own text only ever says which commands are its own.

use outboard_policy::rules::{Default, Permissions, Rule, Subject, Verdict};
use serde_json::{Value, json};

use super::{Loaded, REPOSITORY_DIR, Source};
use crate::State;
use crate::tool::{BASH, SKILL};

/// What the config's rules give to a skill of this name and source, if it is vouched for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    /// For its own commands.
    pub profile: Option<String>,
    /// Its own calls are not asked about under `default: ask`.
    pub preapproved: bool,
}

impl Grant {
    pub fn of(state: &State, skill: &Loaded) -> Grant {
        // A bare `Skill`, or `Skill(*)`, lets skills load and no more.
        let names_it = |rule: &Rule| {
            let name = rule.specifier().filter(|name| rule.tool() == SKILL && *name != "*");
            let is_repository = matches!(skill.source, Source::Repository { .. });
            name.is_some_and(|name| name.starts_with(REPOSITORY_DIR) == is_repository)
        };
        let policy = &state.terms().permissions;
        let naming = state.compile(&Permissions {
            allow: policy.allow.iter().filter(|rule| names_it(rule)).cloned().collect(),
            profile: policy.profile.iter().filter(|(rule, _)| names_it(rule)).cloned().collect(),
            default: Default::Ask,
            ..Permissions::default()
        });
        let input = json!({ "skill": skill.grantee() });
        match naming.judge(&Subject { tool: SKILL, input: &input, cwd: state.cwd() }) {
            Verdict::Allow { profile } => Grant { profile, preapproved: true },
            Verdict::Ask { profile, .. } => Grant { profile, preapproved: false },
            Verdict::Deny { .. } => Grant { profile: None, preapproved: false },
        }
    }

    /// Whether it changes any verdict.
    pub fn matters(&self, state: &State) -> bool {
        self.profile.is_some()
            || self.preapproved && state.terms().permissions.default == Default::Ask
    }

    /// The session's permissions with the grants of these skills, or `None` if there are none.
    /// Deny and ask rules stay as they are, and so they win.
    pub(crate) fn widen<'a>(
        state: &State,
        skills: impl DoubleEndedIterator<Item = &'a Loaded>,
        input: &Value,
    ) -> Option<Permissions> {
        let mut widened = None;
        for skill in skills.rev().filter(|skill| skill.vouched) {
            let grant = Grant::of(state, skill);
            if !grant.matters(state) {
                continue;
            }
            let policy = widened.get_or_insert_with(|| state.terms().permissions.clone());
            let scripts = skill.scripts.iter().map(|command| format!("{BASH}({command}:*)"));
            let own = skill.tools.iter().cloned().chain(scripts);
            let own: Vec<Rule> = own.filter_map(|rule| rule.parse().ok()).collect();
            if grant.preapproved && policy.default == Default::Ask {
                policy.allow.extend(own.iter().cloned());
            }
            // A background command would keep the profile past the turn.
            let is_foreground = input.get("run_in_background").is_none_or(|flag| *flag == false);
            if let Some(profile) = grant.profile.filter(|_| is_foreground) {
                let commands = own.into_iter().filter(|rule| rule.tool() == BASH);
                policy.profile.extend(commands.map(|rule| (rule, profile.clone())));
            }
        }
        widened
    }
}

/// What the model and the person should know, as it loads, of what the skill gets and does not.
/// `doubt` says why it is not vouched for.
pub fn unmet_needs(state: &State, skill: &Loaded, doubt: Option<&str>) -> Vec<String> {
    let (grant, mut notes) = (Grant::of(state, skill), Vec::new());
    let rule = format!("{SKILL}({})", skill.grantee());
    match (doubt, &grant.profile, &skill.profile) {
        (Some(doubt), ..) if grant.matters(state) => notes.push(format!(
            "This skill gets nothing of what the config grants to {rule}, because {doubt}."
        )),
        (_, None, Some(wanted)) => notes.push(format!(
            "This skill asks for the profile {wanted}, which policy does not give it, so its \
             commands run without that profile's hosts and secrets. The user can grant it in \
             outboard.yaml: `permissions.profile: {{ \"{rule}\": {wanted} }}`."
        )),
        (_, Some(given), wanted) => {
            let other = wanted.as_ref().filter(|wanted| *wanted != given);
            let other =
                other.map(|wanted| format!(", not {wanted} as it asks")).unwrap_or_default();
            notes.push(format!(
                "Until the user's next message, this skill's own commands run under the profile \
                 {given}{other}: its scripts by their full paths, and the commands in its \
                 allowed-tools. Run each alone in a Bash call, in the foreground."
            ));
        }
        (_, None, None) => {}
    }
    let widened = Grant::widen(state, std::iter::once(skill), &Value::Null);
    let widened = widened.map(|permissions| state.compile(&permissions));
    let rules = widened.as_ref().unwrap_or(state.rules());
    for need in skill.tools.iter().filter_map(|rule| rule.parse::<Rule>().ok()) {
        let input = example(&need);
        let (outcome, rule) =
            match rules.judge(&Subject { tool: need.tool(), input: &input, cwd: state.cwd() }) {
                Verdict::Allow { .. } => continue,
                Verdict::Ask { rule, .. } => ("needs a person's approval", rule),
                Verdict::Deny { rule, .. } => ("is denied", rule),
            };
        notes.push(format!("This skill needs {need}, which {outcome} here (rule: {rule})."));
    }
    notes
}

/// The input of the plainest call that a rule matches.
fn example(rule: &Rule) -> Value {
    let Some(specifier) = rule.specifier() else { return json!({}) };
    let stem = specifier.trim_end_matches(":*").trim_end_matches(" *").replace('*', "x");
    match rule.tool() {
        BASH => json!({ "command": stem }),
        SKILL => json!({ "skill": stem }),
        "WebFetch" => json!({ "url": stem.trim_start_matches("domain:") }),
        _ if rule.is_about_paths() => {
            let path = stem.strip_prefix('/').unwrap_or(&stem);
            json!({ "file_path": path })
        }
        _ => json!({ "subagent_type": stem }),
    }
}
