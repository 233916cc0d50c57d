//! The [`Sandbox`] of real sessions: any launcher's guest over a working copy, and the proxy.

mod desktop;
mod exec;
mod function;
pub mod image;
pub(crate) mod limits;
mod memory;
mod network;
mod relay;
mod running;
mod server;
mod shell;
mod workspace;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
pub use exec::{Attached, BROKEN_PIPE};
use network::Network;
pub use network::read_secret;
use outboard_config::{Config, SandboxConfig};
use outboard_core::Hash;
use outboard_core::SessionId;
use outboard_core::blob::BlobRead;
use outboard_core::conversation::CallResult;
use outboard_core::memory::Mounts;
use outboard_core::tool::Tool;
use outboard_sandbox::{Guest, Launcher, Root};
use outboard_wire::file::{FileCall, FileReply, WriteInput};
use outboard_workspace::{CacheHold, Caches, Harvest};
pub use running::Place;
use running::Running;
pub use server::{SandboxedProgram, placeholders};
use shell::Shell;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
pub use workspace::{Keeps, Workspace};

use crate::error::blocking;
use crate::gate::Call;
use crate::ports::{
    Checkpoint, Fault, Found, Lost, Occasion, Put, Sandbox, Signal, Skipped, Stage,
};
use crate::service::{Observer, Update};
use crate::{Error, Permit, Result, lock};

/// What stays the same for all of a session's sandboxes.
pub struct Site {
    pub launcher: Arc<dyn Launcher>,
    /// For WASI functions, where `launcher` has no native sandbox to put theirs beside.
    pub native: outboard_sandbox::Native,
    pub config: Config,
    pub mounts: Mounts,
    pub session: SessionId,
    /// See [`outboard_sandbox::Grants::has_account`].
    pub has_account: bool,
    /// The user's directory.
    pub root: PathBuf,
    /// Outboard's own directories, which no sandbox may see.
    pub private: Vec<PathBuf>,
    /// Files of the host that a server's command names.
    pub programs: Vec<PathBuf>,
    pub caches: Caches,
    pub observer: Observer,
    /// The size of the first sandbox's workspace, which does not count against `disk`.
    pub disk_baseline: OnceLock<u64>,
    /// What `setup` makes or has made. It is known only once the project has been copied.
    pub environment: OnceLock<(Root, CacheHold)>,
}

impl Site {
    fn sandbox_root(&self) -> Root {
        self.environment.get().map(|(root, _)| root.clone()).unwrap_or_default()
    }

    pub fn rights(&self, profile: Option<&str>) -> &SandboxConfig {
        profile.and_then(|name| self.config.profiles.get(name)).unwrap_or(&self.config.sandbox)
    }
}

pub struct GuestSandbox {
    site: Arc<Site>,
    workspace: Workspace,
    network: Network,
    shell: Shell,
    /// One for each WASI function that may run at a time.
    function_turns: Semaphore,
    running: Mutex<Option<Arc<Running>>>,
    launching: Mutex<Option<JoinHandle<Result<Running>>>>,
    /// The command and the streams of `exec`.
    attached: Mutex<Option<Attached>>,
    keeps_root: AtomicBool,
}

impl GuestSandbox {
    pub fn new(site: Site, workspace: Workspace) -> Result<GuestSandbox> {
        // A bad profile is refused before a model is asked anything.
        limits::seccomp(&site.config.sandbox)?;
        let (network, shell) = (Network::new(&site)?, Shell::new(site.config.sandbox.max_parallel));
        let (running, launching, attached, keeps_root) = Default::default();
        Ok(GuestSandbox {
            function_turns: Semaphore::new(site.config.sandbox.max_parallel),
            site: Arc::new(site),
            workspace,
            network,
            shell,
            running,
            launching,
            attached,
            keeps_root,
        })
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// For `exec`. Over the live directory, the sandbox starts now, while the gate is committing.
    pub fn attach(&self, attached: Attached) {
        if let Workspace::Live(layout) = self.workspace.clone() {
            let (site, exit) = (Arc::clone(&self.site), self.network.exit(self.site.rights(None)));
            let launch = async move { Running::launch(&site, layout, exit, None).await };
            *lock(&self.launching) = Some(tokio::spawn(launch));
        }
        *lock(&self.attached) = Some(attached);
    }

    /// For `setup`: fetches the ignored files into `dir`. The next orderly stop keeps the root.
    pub async fn harvest(&self, dir: &Path) -> Result<Harvest> {
        let guest = self.guest().map_err(|Lost(cause)| Error::Failed(cause))?;
        let harvest = self.workspace.harvest(guest, dir.to_owned()).await?;
        self.keeps_root.store(true, Ordering::Relaxed);
        Ok(harvest)
    }

    async fn start_from(
        &self,
        saved: Option<Hash>,
        tree: Option<Hash>,
        blobs: Arc<dyn BlobRead>,
    ) -> Result<Vec<String>> {
        let ready = self.workspace.prepare(&self.site, tree, blobs).await?;
        let launching = lock(&self.launching).take();
        let mut running = match launching {
            Some(task) => {
                task.await.unwrap_or_else(|e| std::panic::resume_unwind(e.into_panic()))?
            }
            None => {
                let exit = self.network.exit(self.site.rights(None));
                Running::launch(&self.site, ready.layout, exit, saved).await?
            }
        };
        let sandbox = &running.sandbox;
        // There may be thousands of these, so each watches only once it has grown.
        let is_frugal = self.site.has_account && self.site.mounts.is_empty();
        if !ready.watch.is_empty() && !is_frugal {
            // A sandbox that is lost this early fails its first call, like any other.
            drop(sandbox.guest().watch(ready.watch).await);
        }
        if !self.site.mounts.is_empty() {
            drop(sandbox.guest().mirror_memory(memory::setup(&self.site.mounts)).await);
        }
        if let Some(pid) = sandbox.pid() {
            (self.site.observer)(Update::Sandbox { pid });
        }
        let notes = [ready.notes, running.notes.clone()].concat();
        if running.sandbox.guest().is_afar() {
            // Even `exec` must say which files did not travel.
            running.notes.clone_from(&notes);
        }
        *lock(&self.running) = Some(Arc::new(running));
        Ok(notes)
    }

    fn running(&self) -> Result<Arc<Running>, Lost> {
        lock(&self.running).clone().ok_or_else(|| Lost("no sandbox is running".to_owned()))
    }

    pub fn guest(&self) -> Result<Guest, Lost> {
        Ok(self.running()?.sandbox.guest().clone())
    }

    /// The guest, once its desktop is ready, or why that cannot be.
    pub async fn with_desktop(&self) -> Result<Result<Guest, String>, Lost> {
        // Holding on to the sandbox itself would keep it from being stopped.
        let (guest, starter) =
            self.running().map(|it| (it.sandbox.guest().clone(), it.desktop.starter.clone()))?;
        Ok(starter.ensure(&guest).await?.map(|_| guest))
    }

    /// `None` where there are no limits, or no sandbox.
    pub async fn usage(&self) -> Option<outboard_sandbox::Usage> {
        let meter = self.running().ok()?.meter.clone()?;
        meter.peek().await
    }

    /// The main sandbox, or a new one beside it for a call with a profile.
    pub async fn place(&self, profile: Option<&str>) -> Result<Result<Place, CallResult>, Lost> {
        let Some(profile) = profile else { return Ok(Ok(Place::Main(self.guest()?))) };
        let (main, rights) = (self.running()?, self.site.rights(Some(profile)));
        match main.beside(&self.site, rights, self.network.exit(rights)).await {
            Ok(own) => Ok(Ok(Place::Own(Box::new(own)))),
            Err(error) => match main.sandbox.guest().is_lost() {
                Some(lost) => Err(lost),
                None => Ok(Err(CallResult::error(format!("Not run: profile {profile}: {error}")))),
            },
        }
    }

    async fn dispatch(
        &self,
        call: &Call,
        interrupt: &CancellationToken,
    ) -> Result<CallResult, Lost> {
        let rights = self.site.rights(call.profile.as_deref());
        match &call.tool {
            Tool::Bash(_) | Tool::File(_) | Tool::Exec(_) => {
                match self.place(call.profile.as_deref()).await? {
                    Ok(place) => {
                        let reading = self.read_meter(&place).await?;
                        let result = self.run_in(place, call, rights, interrupt).await?;
                        let result =
                            limits::explain_seccomp(explain_read_only(result, rights), rights);
                        match reading {
                            Some(reading) => reading.explain(result).await,
                            None => Ok(result),
                        }
                    }
                    Err(failed) => Ok(failed),
                }
            }
            Tool::Function(function) => {
                let (_turn, main) = (self.function_turns.acquire().await, self.running()?);
                let reading = self.read_meter(&Place::Main(self.guest()?)).await?;
                let result = function::call(&self.site, &main, call, function, interrupt).await?;
                match reading {
                    Some(reading) => reading.explain(result).await,
                    None => Ok(result),
                }
            }
            Tool::Computer(_) if call.profile.is_some() => Ok(CallResult::error(
                "Not run: a rule gives this call a profile, and a profile has no desktop.",
            )),
            Tool::Computer(action) => {
                let running = self.running()?;
                running.desktop.perform(running.sandbox.guest(), action, interrupt).await
            }
            Tool::TaskStop(input) => Ok(self.shell.stop(&input.task_id).await),
            Tool::WebFetch(input) => {
                let fetching = self.network.fetch(input, rights, call.audience);
                interrupt.run_until_cancelled(fetching).await.map_or_else(stopped, Ok)
            }
            Tool::TodoWrite(_)
            | Tool::Skill(_)
            | Tool::Agent(_)
            | Tool::Script(_)
            | Tool::Clock => {
                unreachable!("the driver runs these itself")
            }
        }
    }

    async fn read_meter(&self, place: &Place) -> Result<Option<limits::Reading>, Lost> {
        let meter = match place {
            Place::Main(_) => self.running()?.meter.clone(),
            Place::Own(own) => own.meter.clone(),
        };
        Ok(match meter {
            Some(meter) => Some(meter.read().await?),
            None => None,
        })
    }

    async fn run_in(
        &self,
        place: Place,
        call: &Call,
        rights: &SandboxConfig,
        interrupt: &CancellationToken,
    ) -> Result<CallResult, Lost> {
        let guest = place.guest();
        let result = match &call.tool {
            Tool::Bash(input) if input.run_in_background => {
                return self.shell.start(place, call, input, rights).await;
            }
            Tool::Bash(input) => self.shell.run(guest, call, input, rights, interrupt).await,
            Tool::File(file) if call.tool.only_reads() => {
                let read = interrupt.run_until_cancelled(self.file(guest, file, call)).await;
                read.unwrap_or_else(stopped)
            }
            Tool::File(file) => self.file(guest, file, call).await,
            _ => {
                let attached = lock(&self.attached).take();
                let result = exec::run(&self.site, guest.clone(), attached, call, interrupt).await;
                // `exec` shows nothing of its session but this result.
                Ok(result.with_remarks(self.running()?.notes.clone()))
            }
        };
        place.leave().await;
        result
    }

    async fn file(&self, guest: &Guest, file: &FileCall, call: &Call) -> Result<CallResult, Lost> {
        let reply =
            guest.guarded_file(file.clone(), &call.cwd, call.guarded.clone(), call.audience);
        Ok(match reply.await? {
            FileReply::Text(text) => CallResult::ok(text),
            FileReply::Error(text) => CallResult::error(text),
            FileReply::Image(bytes) => blocking(move || image::for_model(&bytes)).await,
        })
    }
}

fn stopped() -> Result<CallResult, Lost> {
    Ok(CallResult::interrupted("The user interrupted this call."))
}

/// The system's own words do not say that this is on purpose.
fn explain_read_only(result: CallResult, rights: &SandboxConfig) -> CallResult {
    let hit = rights.workspace_read_only
        && result.is_error
        && result.text().to_ascii_lowercase().contains("read-only file system");
    let remark = "The project is read-only here (sandbox.workspace: ro). Write in /tmp, or in \
                  /mnt/session/outputs for the user.";
    result.with_remarks(hit.then(|| remark.to_owned()))
}

#[async_trait]
impl Sandbox for GuestSandbox {
    fn backend(&self) -> &str {
        self.site.config.sandbox.backend.name()
    }

    async fn start(&self, tree: Option<Hash>, blobs: Arc<dyn BlobRead>) -> Result<Vec<String>> {
        self.start_from(None, tree, blobs).await
    }

    async fn revive(
        &self,
        saved: Hash,
        tree: Option<Hash>,
        blobs: Arc<dyn BlobRead>,
    ) -> Result<Vec<String>> {
        self.start_from(Some(saved), tree, blobs).await
    }

    async fn suspend(&self) -> Option<Hash> {
        let running = self.running().ok().filter(|_| self.workspace.is_resumable())?;
        let saved = running.sandbox.save(&self.site.session.to_string()).await;
        let warn = |why: &Lost| {
            (self.site.observer)(Update::Warning(&format!("running programs are not kept: {why}")));
        };
        saved.inspect_err(warn).ok()?.map(Hash)
    }

    async fn perform(
        &self,
        permit: Permit,
        interrupt: &CancellationToken,
    ) -> Result<CallResult, Lost> {
        let result = self.dispatch(&permit.spend(), interrupt).await?;
        Ok(self.network.mask(result))
    }

    async fn save(&self, path: &str, text: &str) -> Result<(), Fault> {
        let write =
            FileCall::Write(WriteInput { file_path: path.to_owned(), content: text.to_owned() });
        match self.guest()?.file(write, "/").await? {
            FileReply::Error(cause) => Err(Fault::Refused(cause)),
            _ => Ok(()),
        }
    }

    async fn checkpoint(&self, full: bool, blobs: Stage) -> Result<Option<Checkpoint>, Fault> {
        if let Some(meter) = &self.running()?.meter {
            meter.allow_checkpoint().await?;
        }
        self.workspace.checkpoint(self.guest()?, full, blobs).await
    }

    async fn refresh_memory(&self, puts: Vec<Put>) -> Result<Vec<Skipped>, Lost> {
        self.guest()?.refresh_memory(puts).await
    }

    async fn collect_memory(&self, occasion: Occasion) -> Result<Vec<Found>, Lost> {
        self.guest()?.collect_memory(occasion).await
    }

    async fn freeze(&self) -> Result<bool, Lost> {
        let sandbox = &self.running()?.sandbox;
        if self.shell.has_tasks() || sandbox.guest().busy().await? {
            return Ok(false);
        }
        sandbox.freeze().await.map(|()| true)
    }

    async fn thaw(&self) -> Result<(), Lost> {
        self.running()?.sandbox.thaw().await
    }

    async fn stop(&self, keep: bool) -> Result<()> {
        let sandbox = lock(&self.running).take();
        if let Some(sandbox) = sandbox.and_then(Arc::into_inner) {
            if keep {
                self.workspace.bring_back(&self.site, &*sandbox.sandbox).await?;
            }
            match keep && self.keeps_root.load(Ordering::Relaxed) {
                true => sandbox.keep_root().await?,
                false => sandbox.stop().await,
            }
        }
        self.shell.end_tasks().await;
        self.workspace.release(&self.site, keep).await
    }

    fn has_background_tasks(&self) -> bool {
        self.shell.has_tasks()
    }

    fn take_news(&self) -> Vec<String> {
        self.shell.take_news()
    }

    async fn death(&self) -> Lost {
        match self.guest() {
            Ok(guest) => guest.lost().await,
            Err(lost) => lost,
        }
    }

    async fn signal(&self) -> Signal {
        self.network.signal().await
    }
}

impl From<Lost> for Fault {
    fn from(lost: Lost) -> Fault {
        Fault::Lost(lost)
    }
}
