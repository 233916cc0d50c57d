//! All that a backend has to do: start a guest, and hand back its client.

use std::ffi::OsString;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::net::TcpListener;

use crate::{Environment, Guest, LaunchError, Limits, Lost, Spec, Usage};

#[async_trait]
pub trait Launcher: Send + Sync {
    /// On failure nothing is left behind.
    async fn launch(&self, spec: Spec) -> Result<Box<dyn Instance>, LaunchError>;

    /// What the guest must start in order to run this program.
    fn command(&self, argv: Vec<OsString>) -> Result<Vec<OsString>, LaunchError> {
        Ok(argv)
    }

    /// Brings back what [`Instance::save`] wrote out, if it has this hash and `spec` is as it was.
    async fn revive(
        &self,
        _: Spec,
        _session: &str,
        _hash: [u8; 32],
    ) -> Result<Box<dyn Instance>, LaunchError> {
        Err(LaunchError::other("the session is on another backend now"))
    }

    /// Fetches the image if need be, and names what sandboxes start from. With another name,
    /// `setup` runs again.
    async fn base(&self) -> Result<String, LaunchError> {
        Ok(String::new())
    }

    /// False if what [`Instance::keep_root`] kept outside the environment's directory is gone.
    async fn has_root(&self, _: &Environment) -> Result<bool, LaunchError> {
        Ok(true)
    }

    /// Removes what dead owners left, and the roots of all environments but those with these keys.
    async fn sweep(&self, _keep: &[String]) -> Result<(), LaunchError> {
        Ok(())
    }
}

/// A running sandbox. It dies with this process, and dropping it kills it without waiting.
#[async_trait]
pub trait Instance: Send + Sync {
    fn guest(&self) -> &Guest;

    /// The guest's process id, if it is a process of this machine's.
    fn pid(&self) -> Option<u32> {
        None
    }

    /// Sockets that listen inside on the `ports` of its grants, if this process can hold them.
    fn take_listeners(&mut self) -> Vec<TcpListener> {
        Vec::new()
    }

    /// For the user and the model: what is weaker or missing here.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// `None` where no limit is set.
    fn gauge(&self) -> Option<Arc<dyn Gauge>> {
        None
    }

    /// Called only while the guest is not `busy`, so there is nothing that must be stopped.
    async fn freeze(&self) -> Result<(), Lost> {
        self.guest().is_lost().map_or(Ok(()), Err)
    }

    async fn thaw(&self) -> Result<(), Lost> {
        self.guest().is_lost().map_or(Ok(()), Err)
    }

    /// A second sandbox over this one's workspace, session files and memory, with other rights.
    async fn beside(&self, _: Spec) -> Result<Box<dyn Instance>, LaunchError> {
        Err(LaunchError::other("this backend has no profiles"))
    }

    /// Writes out the whole sandbox, if programs are running that could then be brought back, and
    /// returns its hash. After it, the guest takes no more calls.
    async fn save(&self, _session: &str) -> Result<Option<[u8; 32]>, Lost> {
        Ok(None)
    }

    /// Before `stop`, where the workspace is wanted afterwards. A sandbox that works on a copy of
    /// it ends, and its changes are made here. If that fails, only some of them may have been.
    async fn bring_back(&self) -> Result<(), Lost> {
        Ok(())
    }

    /// Stops a sandbox of `Root::Building`, and keeps its root for `Root::Built`.
    async fn keep_root(self: Box<Self>) -> Result<(), LaunchError> {
        self.stop().await;
        Ok(())
    }

    /// Returns once every process in the sandbox is dead.
    async fn stop(self: Box<Self>);
}

/// Tells which of a sandbox's limits have been reached.
#[async_trait]
pub trait Gauge: Send + Sync {
    fn limits(&self) -> Limits;

    /// What has happened so far. Two of these tell what happened between them.
    async fn usage(&self) -> Result<Usage, Lost>;

    /// For when its sandboxes have been stopped. Returns once what held the limits is gone.
    async fn stop(&self) {}
}
