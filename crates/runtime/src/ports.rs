//! The traits through which the driver acts. The simulator brings its own.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use outboard_core::blob::BlobRead;
use outboard_core::conversation::CallResult;
use outboard_core::event::Body;
use outboard_core::{Hash, SessionId};
pub use outboard_model::Model;
use outboard_policy::net::{Endpoint, Refusal};
pub use outboard_sandbox::Lost;
pub use outboard_store::{Stage, Store};
pub use outboard_wire::memory::{Found, Occasion, Put, Skipped};
pub use outboard_workspace::Checkpoint;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{Error, Permit, Result};

/// Time and chance.
#[async_trait]
pub trait Clock: Send + Sync {
    /// Milliseconds since the Unix epoch.
    fn now(&self) -> i64;

    async fn sleep(&self, duration: Duration);

    fn new_id(&self) -> SessionId;
}

pub struct SystemClock;

#[async_trait]
impl Clock for SystemClock {
    fn now(&self) -> i64 {
        let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
        since_epoch.map_or(0, |elapsed| elapsed.as_millis() as i64)
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    fn new_id(&self) -> SessionId {
        // The standard hasher's keys come from the kernel's random source.
        SessionId(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), self.now()))
    }
}

/// Where one session's calls run: a line of sandboxes, at most one of them alive.
#[async_trait]
pub trait Sandbox: Send + Sync {
    fn backend(&self) -> &str;

    /// Starts a sandbox on this checkpoint. Returns notes for the user and the model.
    async fn start(&self, tree: Option<Hash>, blobs: Arc<dyn BlobRead>) -> Result<Vec<String>>;

    /// Like `start`, bringing back the sandbox that `suspend` saved. If it cannot, a note says so.
    async fn revive(
        &self,
        _saved: Hash,
        tree: Option<Hash>,
        blobs: Arc<dyn BlobRead>,
    ) -> Result<Vec<String>> {
        self.start(tree, blobs).await
    }

    /// Between the last checkpoint and `stop`. Returns a hash if the sandbox was saved whole.
    async fn suspend(&self) -> Option<Hash> {
        None
    }

    /// Runs one call. A sandbox has been started if its tool needs one.
    async fn perform(
        &self,
        permit: Permit,
        interrupt: &CancellationToken,
    ) -> Result<CallResult, Lost>;

    /// Puts a file of Outboard's own where the agent can read it.
    async fn save(&self, path: &str, text: &str) -> Result<(), Fault>;

    /// `None` where writes are not kept. `full` does not rely on change notifications.
    async fn checkpoint(&self, full: bool, blobs: Stage) -> Result<Option<Checkpoint>, Fault>;

    /// Changes the files of shared memory, but for those that are in use. A store goes by its
    /// place in the mount table.
    async fn refresh_memory(&self, puts: Vec<Put>) -> Result<Vec<Skipped>, Lost>;

    /// What commands have done to those files since the last time.
    async fn collect_memory(&self, occasion: Occasion) -> Result<Vec<Found>, Lost>;

    /// Does nothing, and returns false, while any process of the agent's runs.
    async fn freeze(&self) -> Result<bool, Lost>;

    async fn thaw(&self) -> Result<(), Lost>;

    /// Ends every process. With `keep`, ignored files are saved for the next sandbox.
    async fn stop(&self, keep: bool) -> Result<()>;

    fn has_background_tasks(&self) -> bool;

    /// What the model should hear about background tasks that have ended.
    fn take_news(&self) -> Vec<String>;

    /// Resolves when the running sandbox is gone.
    async fn death(&self) -> Lost;

    /// The proxy's next question or report. Cancelling loses none.
    async fn signal(&self) -> Signal;
}

/// Whoever answers those of a session's functions that do not need its sandbox.
#[async_trait]
pub trait Functions: Send + Sync {
    /// Runs a `Tool::Function`. Whatever goes wrong fails this call only.
    async fn call(&self, permit: Permit, interrupt: &CancellationToken) -> CallResult;

    /// What the servers have done since the last time, for the log.
    fn take_events(&self) -> Vec<Body>;

    /// Stops the servers.
    async fn close(&self);
}

#[derive(Debug)]
pub enum Fault {
    Lost(Lost),
    /// The sandbox holds what a checkpoint cannot take, such as too many files.
    Refused(String),
    Failed(Error),
}

#[derive(Debug)]
pub enum Signal {
    /// Nothing is looked up or dialled until `reply` says so.
    Connect {
        connection: u64,
        to: Endpoint,
        /// The profile of the sandbox that it comes from.
        profile: Option<String>,
        /// The network policy's own answer.
        verdict: Result<(), Refusal>,
        reply: oneshot::Sender<Result<(), Refusal>>,
    },
    Closed {
        connection: u64,
    },
    Refused(Refusal),
}

/// For the user and the model, who have been told that a saved sandbox would come back.
pub fn not_revived(why: &str) -> String {
    format!(
        "The saved sandbox could not be brought back ({why}), so this is a new one. All files in \
         /workspace and /mnt/session are as you left them. Running processes, their windows, \
         background tasks, /tmp and the home directory are gone."
    )
}
