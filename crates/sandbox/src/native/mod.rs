//! The native backend: Linux namespaces, with the host's own tools read-only.
//!
//! The host decides everything, as a [`Plan`]. The guest executable carries it out.

mod beside;
mod instance;

use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream as StdStream;
use std::path::PathBuf;
use std::sync::Arc;

use outboard_plan::{Host, Image, LaunchError, System, loan, pass};
use outboard_wire::frame;
use outboard_wire::launch::{LAUNCH, MAX_CONTROL, Order, Plan, Report};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, UnixStream};
use tokio::process::Child;
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::beside::Loan;
use crate::{Guest, Limiter, Lost, Patience, Spec, executable};

#[derive(Clone)]
pub struct Native {
    cache: PathBuf,
    host: Arc<Host>,
    limiter: Option<Limiter>,
    image: Option<Image>,
}

/// Dropping it kills the sandbox without waiting.
pub struct Sandbox {
    guest: Guest,
    pid: u32,
    monitor: Child,
    control: Arc<Mutex<UnixStream>>,
    switch: Switch,
    /// The mounts that a sandbox beside this one shares.
    lendable: Vec<OsString>,
    listeners: Vec<TcpListener>,
}

/// Our end of the control socket. The monitor kills the sandbox when it shuts.
struct Switch(Arc<StdStream>);

impl Switch {
    fn kill(&self) {
        // This fails only if the monitor is gone already.
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Native {
    /// The guest executable is kept in `guest_cache_dir`. Toolchains are found through this
    /// process's environment.
    pub fn new(guest_cache_dir: PathBuf) -> Native {
        Native::with_environment(guest_cache_dir, std::env::vars_os())
    }

    /// Like `new`, with these variables as the host's environment.
    pub fn with_environment(
        guest_cache_dir: PathBuf,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Native {
        Native {
            cache: guest_cache_dir,
            host: Arc::new(Host::new(variables)),
            limiter: None,
            image: None,
        }
    }

    /// Its sandboxes have this in place of the host's tools.
    fn on_image(self, image: Option<Image>) -> Native {
        Native { image, ..self }
    }

    /// The sandboxes that it then launches count against these limits together.
    pub fn within(&self, limiter: Option<Limiter>) -> Native {
        Native { limiter, ..self.clone() }
    }

    /// What `launch` would build.
    pub fn plan(&self, spec: &Spec) -> Result<Plan, LaunchError> {
        outboard_plan::make(&self.host, spec)
    }

    pub async fn launch(&self, spec: Spec) -> Result<Sandbox, LaunchError> {
        self.start(spec, None).await
    }

    pub(crate) async fn start_guest(
        &self,
        mode: &str,
        link: OwnedFd,
        control: OwnedFd,
    ) -> Result<Child, LaunchError> {
        executable::start(&self.cache, mode, link, control).await
    }

    pub(crate) fn host_path(&self, variable: &str) -> Option<PathBuf> {
        self.host.path(variable)
    }

    async fn start(&self, mut spec: Spec, loan: Option<Loan>) -> Result<Sandbox, LaunchError> {
        if let (Some(image), System::Host) = (&self.image, &spec.grants.system) {
            spec.grants.system = System::Image(image.clone());
        }
        spec.grants.limits = self.limiter.as_ref().map(Limiter::limits).unwrap_or_default();
        let failed = |error| LaunchError::io("talk to the launcher", error);
        let (link, their_link) = StdStream::pair().map_err(failed)?;
        let (control, their_control) = StdStream::pair().map_err(failed)?;
        // The launcher starts up while the plan is made.
        let mut monitor = self.start_guest(LAUNCH, their_link.into(), their_control.into()).await?;
        let switch = Switch(Arc::new(control.try_clone().map_err(failed)?));
        let mut plan = self.plan(&spec)?;
        let lendable = loan::lendable(&plan);
        loan.iter().for_each(|loan| loan::borrow(&loan.targets, &mut plan));
        if plan.stand_in.is_some() {
            // On disk the agent's files are root's, and it can make them set-user-id.
            std::fs::set_permissions(&plan.dir, PermissionsExt::from_mode(0o700))
                .map_err(|error| LaunchError::io("make the working copy private", error))?;
        }
        let lock_sent = pass::send(&control, &spec.mounts.lock);
        let mut control = asynchronous(control).map_err(failed)?;
        let link = asynchronous(link).map_err(failed)?;

        let warden = self.limiter.as_ref().map(|_| StdStream::pair());
        let (to_guest, to_warden) = warden.transpose().map_err(failed)?.unzip();

        let patience = Patience::default();
        let handshake = async {
            // A launcher that failed early has closed its end, and its report says more than this.
            let sent = lock_sent.and(control.write_all(&frame::prefixed(&plan)).await);
            let sent =
                sent.and_then(|()| to_warden.map_or(Ok(()), |socket| pass::send(&control, socket)));
            let sent =
                sent.and_then(|()| loan.map_or(Ok(()), |loan| pass::send(&control, &loan.socket)));
            let pid = match read_report(&mut control).await {
                Ok(Report::Started(pid)) => pid,
                Ok(Report::Failed(failure)) => return Err(LaunchError::diagnose(failure)),
                Ok(Report::Done) => return Err(failed(io::ErrorKind::InvalidData.into())),
                Err(error) => return Err(failed(sent.err().unwrap_or(error))),
            };
            if let Some((limiter, socket)) = self.limiter.as_ref().zip(to_guest) {
                let admitted = limiter.admit(pid, socket.into()).await;
                admitted.map_err(|error| LaunchError::io("apply the limits", error))?;
            }
            let listeners = match plan.ports.is_empty() {
                true => Ok(Vec::new()),
                false => receive_listeners(&link).await,
            };
            let listeners = listeners.map_err(|error| LaunchError::io("open the ports", error))?;
            let (on_loss, (reader, writer)) = (Switch(switch.0.clone()), link.into_split());
            match Guest::connect(reader, writer, patience, move || on_loss.kill()).await {
                Ok(guest) => Ok((guest, pid, listeners)),
                Err(lost) => match read_report(&mut control).await {
                    Ok(Report::Failed(failure)) => Err(LaunchError::diagnose(failure)),
                    _ => Err(LaunchError::io("start the guest", lost.into())),
                },
            }
        };
        match timeout(patience.quick, handshake)
            .await
            .unwrap_or_else(|late| Err(failed(late.into())))
        {
            Ok((guest, pid, listeners)) => Ok(Sandbox {
                guest,
                pid,
                monitor,
                control: Arc::new(Mutex::new(control)),
                switch,
                lendable,
                listeners,
            }),
            Err(error) => {
                // So that the lock is free for another try. The first error is the one to tell.
                switch.kill();
                let _ = timeout(patience.quick, monitor.wait()).await;
                Err(error)
            }
        }
    }
}

impl Sandbox {
    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// The guest's process id, as the host sees it.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Those on the `ports` of its grants.
    pub fn take_listeners(&mut self) -> Vec<TcpListener> {
        std::mem::take(&mut self.listeners)
    }

    /// Stops the guest, and no other process: for when it is not `busy`. Calls wait for `thaw`.
    pub async fn freeze(&self) -> Result<(), Lost> {
        self.order(Order::Freeze, None).await
    }

    pub async fn thaw(&self) -> Result<(), Lost> {
        self.order(Order::Thaw, None).await
    }

    /// Returns once every process in the sandbox is dead.
    pub async fn stop(mut self) {
        self.switch.kill();
        self.guest.lose(Lost("the sandbox was stopped".into()));
        // An error means that something else has reaped the monitor, so it is just as dead.
        let _ = self.monitor.wait().await;
    }

    async fn order(&self, order: Order, socket: Option<OwnedFd>) -> Result<(), Lost> {
        self.guest.is_lost().map_or(Ok(()), Err)?;
        let mut control = self.control.clone().lock_owned().await;
        // A task of its own, so that a cancelled caller leaves no answer for the next to read.
        let exchange = tokio::spawn(async move {
            control.write_all(&frame::prefixed(&order)).await?;
            socket.map_or(Ok(()), |socket| pass::send(&*control, &socket))?;
            read_report(&mut control).await
        });
        match timeout(Patience::default().quick, exchange).await {
            Ok(Ok(Ok(Report::Done))) => Ok(()),
            _ => Err(self.guest.lose(Lost::ended())),
        }
    }
}

pub fn asynchronous(stream: StdStream) -> io::Result<UnixStream> {
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

/// Reads up to a byte that carries nothing, or to the end of a launcher that has failed.
async fn receive_listeners(link: &UnixStream) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    while let Some(socket) = link.async_io(Interest::READABLE, || pass::receive_any(link)).await? {
        listeners.push(TcpListener::from_std(socket.into())?);
    }
    Ok(listeners)
}

async fn read_report(control: &mut UnixStream) -> io::Result<Report> {
    read_message(control).await
}

pub(crate) async fn read_message<T: DeserializeOwned>(control: &mut UnixStream) -> io::Result<T> {
    let mut prefix = [0; 4];
    control.read_exact(&mut prefix).await?;
    let mut bytes = vec![0; frame::length(prefix, MAX_CONTROL)?];
    control.read_exact(&mut bytes).await?;
    Ok(frame::decode(&bytes)?)
}
