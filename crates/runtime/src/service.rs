//! What commands can ask of Outboard. They use this and never the store, so that they can as well
//! talk to a server.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
pub use outboard_config::Flags;
use outboard_core::SessionId;
pub use outboard_core::approval::{Approval, ApprovalId};
use outboard_core::conversation::CallResult;
use outboard_core::event::{Context, HostGrant, Outcome, Summary};
use outboard_core::function::Functions;
pub use outboard_core::history::Entry;
pub use outboard_core::memory::LeftBehind;
pub use outboard_core::replay::Difference;
pub use outboard_model::Delta;
pub use outboard_sandbox::doctor::{Finding, fix};
pub use outboard_store::{Filter, Migrated, SessionRow};
pub use outboard_workspace::{Applied, Branched, CacheInfo, ChangeKind, FileChange, Progress};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::attach::{Attach, Ear};
use crate::audit::Audit;
use crate::images::{self, ImageStore};
use crate::memories::Memories;

#[async_trait]
pub trait Service: Attach + Audit + ImageStore + Memories + Send + Sync {
    /// Snapshots the project that holds `dir` and begins a session on it.
    async fn create(&self, dir: &Path, options: Options) -> Result<Box<dyn Session>>;

    /// The same with no model: the caller makes the calls. `label` is the session's title.
    async fn create_for_tools(
        &self,
        dir: &Path,
        label: &str,
        options: Options,
    ) -> Result<Box<dyn Session>>;

    /// Takes a stored session over. Only one caller has it at a time.
    async fn open(&self, id: SessionId, options: Options) -> Result<Box<dyn Session>>;

    /// One command over the live directory, with no model.
    async fn exec(&self, dir: &Path, exec: Exec, options: Options) -> Result<Executed>;

    async fn resolve(&self, prefix: &str) -> Result<SessionId>;

    async fn session(&self, id: SessionId) -> Result<SessionRow>;

    async fn sessions(&self, filter: &Filter) -> Result<Vec<SessionRow>>;

    /// What led to the session's present; with `abandoned`, also what rewinds left behind.
    async fn transcript(&self, id: SessionId, abandoned: bool) -> Result<Vec<Entry>>;

    async fn changes(&self, id: SessionId, span: Span) -> Result<Vec<FileChange>>;

    async fn patch(&self, id: SessionId, span: Span, out: Box<dyn Write + Send>) -> Result<()>;

    /// Copies `/mnt/session/outputs` into `dest`, and returns the paths.
    async fn outputs(&self, id: SessionId, dest: &Path) -> Result<Vec<Vec<u8>>>;

    /// Merges the changes into `dir`, or else into the directory that the session began in.
    async fn apply(&self, id: SessionId, dir: Option<&Path>) -> Result<Applied>;

    async fn undo(&self, id: SessionId, dir: Option<&Path>) -> Result<Applied>;

    /// Makes a branch of the agent's commits.
    async fn branch(&self, id: SessionId, dir: Option<&Path>, name: &str) -> Result<Branched>;

    /// A new session from a step, or from the latest one.
    async fn fork(&self, id: SessionId, step: Option<u64>) -> Result<SessionId>;

    /// Returns what the abandoned steps wrote to shared memory.
    async fn rewind(
        &self,
        id: SessionId,
        step: u64,
        revert_memory: bool,
    ) -> Result<Vec<LeftBehind>>;

    async fn approvals(&self) -> Result<Vec<Approval>>;

    /// `id` names an approval, or a session with one waiting. `resume` then goes on.
    async fn answer(&self, id: &str, answer: Answer) -> Result<Approval>;

    async fn export(&self, id: SessionId, out: Box<dyn Write + Send>) -> Result<()>;

    async fn replay(&self, source: Recorded, mode: Replay, options: Options) -> Result<Replayed>;

    async fn remove(&self, id: SessionId) -> Result<()>;

    async fn gc(&self) -> Result<Reclaimed>;

    /// Copies this machine's own sessions and memory into the shared database.
    async fn migrate(&self) -> Result<Migrated>;

    /// Every project's dependency caches.
    async fn caches(&self) -> Result<Vec<CacheInfo>>;

    /// Removes one project's caches, or all. Returns them; those that are `in_use` stay.
    async fn clear_caches(&self, project: Option<&Path>) -> Result<Vec<CacheInfo>>;

    /// Fetches and makes what the project's VMs start from. With `update`, QEMU and the kernel too.
    async fn prepare_vm(&self, root: &Path, update: bool, options: Options) -> Result<()>;

    /// What a config of the vm backend has and lacks here. Nothing for any other.
    async fn examine_vm(&self, config: &outboard_config::Config, options: Options) -> Vec<Finding>;

    /// Launches a sandbox and reports what holds inside it.
    async fn doctor(&self) -> Result<Vec<Finding>>;
}

/// A session that the caller owns until it closes or drops it.
#[async_trait]
pub trait Session: Send {
    fn id(&self) -> SessionId;

    fn summary(&self) -> Summary;

    /// The text of the model's latest turn.
    fn last_answer(&self) -> String;

    /// Adds the message, if any, and works until the loop stops or `interrupt` fires.
    async fn turn(
        &mut self,
        message: Option<&str>,
        interrupt: &CancellationToken,
    ) -> Result<Outcome>;

    /// The prompt and the tools that a model is offered, or would be.
    fn context(&self) -> Arc<Context>;

    /// The contracts that it has pinned.
    fn functions(&self) -> Functions;

    /// Makes one call through the gate, in a session with no model. After `Done`, `last_result`
    /// has its result. After `Waiting` and an answer, a turn with no message finishes it.
    async fn call(
        &mut self,
        name: &str,
        input: serde_json::Value,
        interrupt: &CancellationToken,
    ) -> Result<Outcome>;

    /// How the latest such call ended, or `None` while it is open.
    fn last_result(&self) -> Option<CallResult>;

    /// Answers the approval that the last turn stopped for. The next turn goes on from there.
    async fn answer(&mut self, approval: ApprovalId, answer: Answer) -> Result<()>;

    /// For what a person says to it from elsewhere on this machine. Only the first call gives one.
    fn ear(&self) -> Option<Ear> {
        None
    }

    /// Looks after the sandbox while a person types or decides.
    async fn wait(&mut self, until: &CancellationToken) -> Result<()>;

    /// The same, until nobody is attached to the sandbox or `interrupt` fires.
    async fn linger(&mut self, interrupt: &CancellationToken) -> Result<()>;

    /// Ends every attachment, takes a last checkpoint and releases the sandbox.
    async fn close(self: Box<Self>) -> Result<()>;
}

#[derive(Clone)]
pub struct Options {
    pub flags: Flags,
    /// The task is done only when this passes. A resumed session keeps its own without one.
    pub check: Option<String>,
    pub observer: Observer,
    /// Someone who can be asked now.
    pub person: Option<Arc<dyn Person>>,
}

pub type Observer = Arc<dyn Fn(Update<'_>) + Send + Sync>;

/// News for whoever watches. Texts in it may come from a model or a sandbox.
#[derive(Debug)]
pub enum Update<'a> {
    /// An event that is now durable, of the session or of one of its sub-agents.
    Logged(&'a Entry),
    /// The model is being asked.
    Asking(SessionId),
    Streamed(SessionId, Delta),
    Copying(Progress),
    /// This command of `sandbox.setup` is starting.
    SettingUp(&'a str),
    /// Something slow is beginning, which later sandboxes will not need.
    Preparing(&'a str),
    /// An image is being pulled or imported.
    Image(images::Progress),
    Warning(&'a str),
    /// A sandbox has started, with this process as its guest.
    Sandbox {
        pid: u32,
    },
    Frozen,
    Thawed,
}

/// Asked while a command runs. `None` is a no.
#[async_trait]
pub trait Person: Send + Sync {
    /// Under a profile, a host cannot be saved.
    async fn allow_host(&self, endpoint: &str, profile: Option<&str>) -> Option<HostGrant>;

    /// For the log. Unless it says otherwise, this is the person at this machine.
    fn name(&self) -> String {
        crate::local::person()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Approve,
    /// With a message for the model.
    Deny(Option<String>),
}

/// Steps to compare. The defaults are the start and the present.
#[derive(Debug, Clone, Copy, Default)]
pub struct Span {
    pub from: Option<u64>,
    pub to: Option<u64>,
}

pub struct Exec {
    pub argv: Vec<OsString>,
    pub stdio: Stdio,
    /// Overrides `sandbox.timeout`.
    pub timeout: Option<std::time::Duration>,
    /// Keep the command's writes.
    pub apply: bool,
    pub interrupt: CancellationToken,
}

pub struct Stdio {
    pub stdin: Box<dyn AsyncRead + Send + Unpin>,
    pub stdout: Box<dyn AsyncWrite + Send + Unpin>,
    pub stderr: Box<dyn AsyncWrite + Send + Unpin>,
}

#[derive(Debug)]
pub struct Executed {
    pub session: SessionId,
    /// The command's own; 124 after a timeout, 126 or 127 if it could not be run.
    pub status: i32,
    pub interrupted: bool,
    /// What Outboard has to add: a timeout, a limit, refused hosts. Often empty.
    pub remarks: String,
    pub applied: Option<Applied>,
}

#[derive(Debug, Clone)]
pub enum Recorded {
    Session(SessionId),
    Export(PathBuf),
}

#[derive(Debug, Clone)]
pub enum Replay {
    /// Recorded answers go through today's loop and gate. `dir` is the project whose config has
    /// today's functions, if not the one that was recorded.
    Decisions { dir: Option<PathBuf> },
    /// Recorded calls run again. `dir` lends ignored files and git objects in place of the
    /// directory that was recorded.
    Execute { dir: Option<PathBuf>, interrupt: CancellationToken },
}

#[derive(Debug)]
pub struct Replayed {
    pub steps: u64,
    pub difference: Option<Difference>,
    /// The session that holds the calls that were run again.
    pub session: Option<SessionId>,
}

#[derive(Debug, Default)]
pub struct Reclaimed {
    pub bytes: u64,
    /// Sessions removed for being past `retention`.
    pub expired: HashSet<SessionId>,
}
