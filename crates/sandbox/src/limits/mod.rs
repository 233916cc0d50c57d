//! Limits on what commands use. Sandboxes that are launched with the same [`Limiter`] share them.
//!
//! Each limit is held by a cgroup where we can get one, and otherwise by the warden, a process
//! that watches from outside. With no limit there is no limiter, and none of this runs.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream as StdStream;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use async_trait::async_trait;
use outboard_plan::limits::{Enforcement, Placement, Usage, check, enforcement};
use outboard_plan::pass;
use outboard_wire::frame;
pub use outboard_wire::limits::Limits;
use outboard_wire::limits::{Charter, Order, Reading, Tally, WARDEN};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::native::{asynchronous, read_message};
use crate::{Cause, Gauge, LaunchError, Lost, Native, Patience};

/// When the last clone and the last of its sandboxes are gone, the warden cleans up and ends.
#[derive(Debug, Clone)]
pub struct Limiter(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limits: Limits,
    placement: Placement,
    pid: u32,
    warden: Mutex<Child>,
    control: Mutex<UnixStream>,
}

impl Native {
    /// `dir` is that of the sandboxes' [`Mounts`](crate::Mounts). `baseline` is how much of it does
    /// not count against `disk`: an earlier [`Usage::baseline`], or else all that it holds now.
    pub async fn limiter(
        &self,
        limits: Limits,
        dir: &Path,
        baseline: Option<u64>,
    ) -> Result<Option<Limiter>, LaunchError> {
        let (place, runtime_dir) = (dir.to_owned(), self.host_path("XDG_RUNTIME_DIR"));
        let place = move |warden| Placement::new(&limits, &place, warden, runtime_dir);
        self.start_warden(limits, dir, baseline, place).await
    }

    /// The same for sandboxes whose cgroups are an engine's: the watchdog holds every limit.
    /// `no_cgroup` is what [`Limiter::enforcement`] gives as the reason.
    pub async fn watchdog(
        &self,
        limits: Limits,
        dir: &Path,
        baseline: Option<u64>,
        no_cgroup: String,
    ) -> Result<Option<Limiter>, LaunchError> {
        self.start_warden(limits, dir, baseline, |_| Placement::none(no_cgroup)).await
    }

    async fn start_warden(
        &self,
        limits: Limits,
        dir: &Path,
        baseline: Option<u64>,
        place: impl FnOnce(u32) -> Placement + Send + 'static,
    ) -> Result<Option<Limiter>, LaunchError> {
        if limits == Limits::default() {
            return Ok(None);
        }
        check(&limits, dir).map_err(|refusal| LaunchError::new(Cause::Other, refusal))?;
        let failed = |error| LaunchError::io("set up the sandbox's limits", error);
        let (control, theirs) = StdStream::pair().map_err(failed)?;
        let nothing = fs::File::open("/dev/null").map_err(failed)?;
        let warden = self.start_guest(WARDEN, nothing.into(), theirs.into()).await?;

        let pid = warden.id().expect("a child that was not waited for has an id");
        let placement = blocking(move || Ok(place(pid))).await.map_err(failed)?;
        let cgroups = placement.cgroups.clone();
        let charter = Charter { limits, cgroups, dir: dir.into(), baseline };
        let control = asynchronous(control).map_err(failed)?.into();
        let limiter =
            Limiter(Arc::new(Shared { limits, placement, pid, warden: warden.into(), control }));
        limiter.ask(frame::prefixed(&charter), None).await.map_err(failed)?;
        Ok(Some(limiter))
    }
}

impl Limiter {
    pub fn limits(&self) -> Limits {
        self.0.limits
    }

    /// The warden's process id.
    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// What holds each limit that is set.
    pub fn enforcement(&self) -> Vec<Enforcement> {
        enforcement(&self.0.limits, &self.0.placement)
    }

    /// What has happened so far. Two of these tell what happened between them.
    pub async fn usage(&self) -> Result<Usage, Lost> {
        Ok(Usage::new(self.0.limits, self.tally().await?))
    }

    pub async fn tally(&self) -> Result<Tally, Lost> {
        let tally = self.ask(frame::prefixed(&Order::Read), None).await;
        tally.map_err(|error| Lost(format!("the process that enforces its limits failed: {error}")))
    }

    /// For when its sandboxes have been stopped. Returns once its cgroups are gone.
    pub async fn stop(&self) {
        let stop = async {
            self.0.control.lock().await.shutdown().await?;
            self.0.warden.lock().await.wait().await
        };
        // A warden that is late still cleans up, and what a dead one left is swept.
        let _ = timeout(Patience::default().quick, stop).await;
    }

    /// Hands over a guest, and our end of the socket that its launcher got.
    pub async fn admit(&self, guest: u32, socket: OwnedFd) -> io::Result<()> {
        let shared = Arc::clone(&self.0);
        blocking(move || shared.placement.bring_near(guest)).await?;
        self.ask(frame::prefixed(&Order::Admit(guest)), Some(socket)).await.map(drop)
    }

    async fn ask(&self, message: Vec<u8>, descriptor: Option<OwnedFd>) -> io::Result<Tally> {
        let shared = Arc::clone(&self.0);
        // A task of its own, so that a cancelled caller leaves no answer for the next to read.
        let exchange = tokio::spawn(async move {
            let mut control = shared.control.lock().await;
            control.write_all(&message).await?;
            descriptor.iter().try_for_each(|fd| pass::send(&*control, fd))?;
            Ok(read_message::<Reading>(&mut control).await??)
        });
        timeout(Patience::default().slow, exchange).await??
    }
}

#[async_trait]
impl Gauge for Limiter {
    fn limits(&self) -> Limits {
        Limiter::limits(self)
    }

    async fn usage(&self) -> Result<Usage, Lost> {
        Limiter::usage(self).await
    }

    async fn stop(&self) {
        Limiter::stop(self).await;
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
