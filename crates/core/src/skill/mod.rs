//! Skills, as far as the log knows them: which were loaded, and what they may do this turn.

mod grant;

pub use grant::{Grant, unmet_needs};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::conversation::Call;
use crate::{Caller, Hash, OpenCall, tool};

/// Where a repository keeps its skills.
pub const REPOSITORY_DIR: &str = ".claude/skills";
/// How much of one used skill outlives a compaction: about 5,000 tokens.
pub const MAX_KEPT_BYTES: usize = 15_000;
/// And of all of them, the latest first.
pub const MAX_KEPT_TOTAL_BYTES: usize = 75_000;
const TYPED_PREFIX: &str = "typed_";

/// What a Skill call read. It is logged with the call's result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loaded {
    pub name: String,
    pub source: Source,
    /// No agent had a hand in its files. Without that, it is granted nothing.
    pub vouched: bool,
    /// The profile that it asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The rules of its `allowed-tools`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// The commands that run its bundled scripts, without arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scripts: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "from", rename_all = "snake_case")]
pub enum Source {
    /// `version` is that of its SKILL.md. A digest covers all of a skill's files.
    Store {
        version: u64,
        digest: Hash,
    },
    Repository {
        digest: Hash,
    },
}

impl Loaded {
    /// What a rule must call it to grant it anything. Any repository can name a skill `deploy`, so
    /// a repository's goes by its path, and gets nothing that was meant for the store's.
    pub fn grantee(&self) -> String {
        match self.source {
            Source::Store { .. } => self.name.clone(),
            Source::Repository { .. } => format!("{REPOSITORY_DIR}/{}", self.name),
        }
    }
}

/// The name and the arguments in a message such as `/deploy staging`. A path is no name.
pub fn typed(message: &str) -> Option<(&str, &str)> {
    let text = message.trim().strip_prefix('/')?;
    let (name, args) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    is_name(name).then_some((name, args.trim()))
}

pub fn is_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c))
}

/// The call that a person makes by typing a skill's name. `serial` makes its id unique.
pub fn typed_call(serial: u64, name: &str, args: &str) -> Call {
    let (id, input) = (format!("{TYPED_PREFIX}{serial}"), json!({ "skill": name, "args": args }));
    Call { id, name: tool::SKILL.to_owned(), input }
}

/// A replay requests the model's calls too, so the caller alone does not tell.
pub fn was_typed(open: &OpenCall) -> bool {
    open.caller == Caller::Outboard && open.call.id.starts_with(TYPED_PREFIX)
}

/// The part of a session's state that is about skills.
#[derive(Debug, Default)]
pub struct Skills {
    /// Each name with the text that it last loaded, the latest last.
    used: Vec<(String, String)>,
    /// Those of this turn that may be granted something.
    active: Vec<Loaded>,
    /// The repository before any agent touched it. A sub-agent's log does not have it.
    pub snapshot: Option<Hash>,
    /// A replay has no turns, so it is told which skills were active for each call.
    pub(crate) replayed: Option<Vec<String>>,
}

impl Skills {
    pub fn active(&self) -> impl DoubleEndedIterator<Item = &Loaded> {
        let was_active = |name| self.replayed.as_ref().is_none_or(|names| names.contains(name));
        self.active.iter().filter(move |skill| was_active(&skill.name))
    }

    pub(crate) fn load(&mut self, skill: &Loaded, text: &str) {
        self.used.retain(|(name, _)| *name != skill.name);
        // One byte more shows that it was cut.
        let kept = &text[..text.ceil_char_boundary(MAX_KEPT_BYTES + 1)];
        self.used.push((skill.name.clone(), kept.to_owned()));
        self.revoke(&skill.name);
        self.active.extend(skill.vouched.then(|| skill.clone()));
    }

    pub(crate) fn revoke(&mut self, name: &str) {
        self.active.retain(|skill| skill.name != name);
    }

    pub(crate) fn end_turn(&mut self) {
        self.active.clear();
    }

    /// What a new context is told of the skills that were used, in about `room` bytes.
    pub(crate) fn after_compaction(&self, room: usize) -> Option<String> {
        let mut room = room.min(MAX_KEPT_TOTAL_BYTES);
        let mut text = "These skills were loaded earlier, the latest first.".to_owned();
        for (name, whole) in self.used.iter().rev() {
            let kept = &whole[..whole.floor_char_boundary(room.min(MAX_KEPT_BYTES))];
            room -= kept.len();
            text.extend(["\n\n", kept]);
            if kept.len() < whole.len() {
                text.push_str(&format!("[… Load the skill {name} again for the rest of it.]"));
            }
        }
        (!self.used.is_empty()).then_some(text)
    }
}
