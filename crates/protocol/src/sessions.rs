//! Sessions, their files, and their input.

use std::time::Duration;

use outboard_core::approval::{Approval, ApprovalId};
use outboard_core::event::Summary;
use outboard_core::memory::LeftBehind;
use outboard_core::{EventId, Hash, SessionId};
use outboard_model::Delta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SessionSummary")]
pub struct Session {
    /// What paths name it by. A sub-agent has its parent's.
    pub id: String,
    /// What its events, and commands, name it by.
    pub log_id: SessionId,
    /// Milliseconds since the Unix epoch.
    pub created_at: i64,
    pub updated_at: i64,
    pub owner: String,
    pub is_shared: bool,
    pub is_running: bool,
    /// The name of its project's memory, if it began with an upload.
    pub project: Option<String>,
    pub summary: Summary,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Upload {
    pub id: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProjectSession {
    /// The first checkpoint. Each blob below it is in `uploads`, or in the manifest of `base`.
    #[schemars(with = "String", pattern(r"^[0-9a-f]{64}$"))]
    pub tree: Hash,
    /// The caller's own. They are used up.
    #[serde(default)]
    pub uploads: Vec<String>,
    /// A session that the caller may see.
    pub base: Option<String>,
    /// The name of the project's memory.
    pub project: String,
    /// The caller's directory. It is only shown.
    pub root: Option<String>,
    /// Where the shell starts, below the workspace.
    #[serde(default)]
    pub subdir: String,
    /// The project's CLAUDE.md or AGENTS.md.
    pub instructions: Option<String>,
    pub model: Option<String>,
    /// A task is done only when this command passes.
    pub check: Option<String>,
    /// Each must be within the policy.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// Names, each with a text in the form of `outboard.yaml` that can only narrow the policy.
    #[serde(default)]
    pub settings: Vec<(String, String)>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SettingsTrial")]
pub struct Trial {
    /// As those of a new session.
    #[serde(default)]
    pub settings: Vec<(String, String)>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SettingsTried")]
pub struct Tried {
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Begun {
    pub session: Session,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "SessionInput")]
pub enum Input {
    Message {
        text: String,
    },
    /// Goes on after an interrupt, a failure, a fork or a rewind.
    Resume {},
    Interrupt {},
    Answer {
        approval: ApprovalId,
        approved: bool,
        message: Option<String>,
    },
    /// Calls `code_execution` or `computer`, and asks no model. The log has the result.
    Call {
        tool: String,
        input: Value,
    },
    /// Replaces the functions that the client answers. A call of one waits like an approval, with
    /// the rule `(client)`.
    Functions {
        functions: Vec<Function>,
    },
    /// Answers such a call.
    Return {
        approval: ApprovalId,
        value: Value,
    },
    /// Fails such a call.
    Raise {
        approval: ApprovalId,
        message: String,
    },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ClientFunction")]
pub struct Function {
    /// Calls, rules and rates have `box__` before it. Scripts can leave that out.
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its arguments, which are an object.
    pub input: Value,
    /// That of its value.
    pub output: Value,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SessionHead")]
pub struct Head {
    /// The latest.
    pub event: EventId,
    pub session: Session,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Queued {
    /// The log has it in an event of the type `received`, once the input has taken effect. Empty
    /// if `outboard ui` has passed it to the command that runs the session.
    pub id: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// The session that takes the answer.
    pub session_id: String,
    /// That session's.
    #[serde(default)]
    pub title: String,
    #[serde(default)]
    pub owner: String,
    pub approval: Approval,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    /// With neither this nor `event`: the latest.
    pub step: Option<u64>,
    /// The last event to keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rewind {
    pub step: Option<u64>,
    /// In place of `step`: the last event to keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
    /// Also undoes what the abandoned steps wrote to shared memory.
    #[serde(default)]
    pub revert_memory: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rewound {
    pub memory: Vec<LeftBehind>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub files: Vec<ChangedFile>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangedFile {
    /// With U+FFFD for what is not UTF-8. The patch has the bytes.
    pub path: String,
    pub change: Change,
    /// Lines. Both are 0 if it is binary.
    pub added: u64,
    pub removed: u64,
    pub binary: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "FileChange")]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DirectoryEntry {
    pub name: String,
    #[serde(flatten)]
    pub item: Item,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Item {
    File { size: u64, executable: bool },
    Symlink { target: String },
    Directory,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verify {
    /// Left out: the organisation's whole log.
    pub session: Option<SessionId>,
    /// A head that an earlier call gave for the same, which the chain must still pass through.
    #[schemars(with = "Option<String>", pattern(r"^[0-9a-f]{64}$"))]
    pub head: Option<Hash>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Verification {
    /// Of each intact session: `session`, `events` and `hash`.
    pub heads: Vec<crate::Object>,
    /// Of the whole log, if that was verified and its ledger is intact.
    pub log_head: Option<String>,
    /// What each removal or redaction left.
    pub tombstones: Vec<crate::Object>,
    /// Empty if all is intact. Each has `session`, `seq` and `problem`.
    pub faults: Vec<crate::Object>,
}

/// The data of a stream's event `news`. It is in no log, so a reconnection does not repeat it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum News {
    Asking {
        session: SessionId,
    },
    Text {
        session: SessionId,
        text: String,
    },
    Thinking {
        session: SessionId,
        text: String,
    },
    /// What was streamed since `asking` is void.
    Retry {
        session: SessionId,
        attempt: u32,
        wait_ms: u64,
        cause: String,
    },
    Warning {
        text: String,
    },
}

impl News {
    pub fn streamed(session: SessionId, delta: Delta) -> News {
        match delta {
            Delta::Text(text) => News::Text { session, text },
            Delta::Thinking(text) => News::Thinking { session, text },
            Delta::Retry { attempt, wait, cause } => {
                News::Retry { session, attempt, wait_ms: wait.as_millis() as u64, cause }
            }
        }
    }

    pub fn into_delta(self) -> Option<(SessionId, Delta)> {
        match self {
            News::Text { session, text } => Some((session, Delta::Text(text))),
            News::Thinking { session, text } => Some((session, Delta::Thinking(text))),
            News::Retry { session, attempt, wait_ms, cause } => Some((
                session,
                Delta::Retry { attempt, wait: Duration::from_millis(wait_ms), cause },
            )),
            News::Asking { .. } | News::Warning { .. } => None,
        }
    }
}
