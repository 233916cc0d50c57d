//! What a page needs beyond what the command line does: parts of logs, sums, and trials.

use outboard_core::audit::Contrast;
use outboard_core::conversation::Usage;
use outboard_core::history::Entry;
use outboard_core::memory::Access;
use outboard_core::{EventId, SessionId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sessions::Session;

#[derive(Debug, Serialize, JsonSchema)]
pub struct About {
    pub mode: Mode,
    pub version: String,
    pub organization: String,
    pub user: String,
    /// `viewer`, `member` or `admin`.
    pub role: String,
    /// Where a new session works, if on a directory of the server's machine.
    pub directory: Option<String>,
    /// The one that a new session gets unless it names another.
    pub model: Option<String>,
    /// The others that the policy lists. A final `*` stands for any ending.
    pub models: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ServerMode")]
pub enum Mode {
    Server,
    /// `outboard ui`, which has no team.
    Laptop,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// The first message.
    pub text: String,
    pub model: Option<String>,
    /// The task is done only when this command passes.
    pub check: Option<String>,
    /// It is cloned to `/workspace`.
    pub repository: Option<Repository>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TaskRepository")]
pub struct Repository {
    pub url: String,
    pub branch: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Timeline {
    /// Oldest first.
    pub data: Vec<Entry>,
    /// Give it as `before` to get the older page. Null at the start.
    pub before: Option<String>,
    /// Give it as `after` to get the newer page. Null at `head`.
    pub after: Option<String>,
    /// The latest event. The log's stream goes on after its `seq`.
    pub head: EventId,
    pub steps: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Relative {
    pub session: Session,
    /// The session that it was forked from, and at which step.
    pub from: Option<SessionId>,
    pub step: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "ReadableStore")]
pub struct Store {
    pub store: String,
    /// The caller's own.
    pub access: Access,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct UsageReport {
    /// By day and then by person. Days with no use are left out.
    pub data: Vec<DailyUse>,
    /// False while there are logs left to count. Each request goes on with them.
    pub complete: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct DailyUse {
    /// As in `2026-12-31`.
    pub day: String,
    pub person: String,
    pub usage: Usage,
    /// In millionths of a dollar, for the turns that had a price.
    pub cost: u64,
    /// From each sandbox's start to its end, frozen or not.
    pub sandbox_ms: u64,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rehearsal {
    /// A policy, in the form of `outboard.yaml`.
    pub yaml: String,
    /// How many of the newest to try it on: 1 to 200, and by default 50.
    pub sessions: Option<usize>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Rehearsed {
    pub warnings: Vec<String>,
    /// How many it was tried on.
    pub sessions: usize,
    /// False if a limit has left sessions or changes out.
    pub complete: bool,
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "RehearsedChange")]
pub struct Change {
    pub session_id: String,
    pub title: String,
    #[serde(flatten)]
    pub contrast: Contrast,
}
