//! The socket on which a guest that runs on our kernel introduces itself, before anything else runs.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use outboard_plan::pass;
use outboard_sandbox::Limiter;
use outboard_wire::container::Welcome;
use outboard_wire::frame;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};

use crate::gauge::Cgroup;

/// Its name in the container's own directory.
pub const LINE: &str = "line";

/// Dropping it leaves commands nothing to connect to.
pub struct Line {
    dir: File,
    listener: UnixListener,
}

/// The guest as a process of this machine's.
pub struct Process {
    pub pid: u32,
    pub pidfd: OwnedFd,
}

pub struct Caller {
    /// The guest's link, once it has been welcomed.
    pub socket: UnixStream,
    /// `None` if we are in a pid namespace that does not hold the engine's containers.
    pub process: Option<Process>,
}

impl Process {
    /// Returns whether it was sent. The guest may have ended, or be root's.
    pub fn signal(&self, signal: Signal) -> bool {
        pidfd_send_signal(&self.pidfd, signal).is_ok()
    }
}

impl Line {
    pub fn open(dir: &Path) -> io::Result<Line> {
        let dir = File::open(dir)?;
        // A socket's own path may have only 107 bytes.
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{LINE}", dir.as_raw_fd()))?;
        Ok(Line { dir, listener })
    }

    pub async fn answer(self) -> io::Result<(Caller, Cgroup)> {
        let (socket, _) = self.listener.accept().await?;
        let pid = socket.peer_cred()?.pid().and_then(Pid::from_raw);
        let process = pid.and_then(|pid| {
            let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
            Some(Process { pid: pid.as_raw_pid() as u32, pidfd })
        });
        let cgroup = socket.async_io(Interest::READABLE, || pass::receive(&socket)).await?;
        Ok((Caller { socket, process }, Cgroup::new(cgroup)))
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = rustix::fs::unlinkat(&self.dir, LINE, rustix::fs::AtFlags::empty());
    }
}

impl Caller {
    /// Lets the guest go on, under the warden if there is one.
    pub async fn welcome(
        &mut self,
        limiter: Option<&Limiter>,
        other_tasks: Option<u64>,
    ) -> io::Result<()> {
        let watched = limiter.zip(self.process.as_ref());
        let welcome = Welcome { warden: watched.is_some(), other_tasks };
        self.socket.write_all(&frame::prefixed(&welcome)).await?;
        let Some((limiter, process)) = watched else { return Ok(()) };
        let (to_guest, to_warden) = std::os::unix::net::UnixStream::pair()?;
        limiter.admit(process.pid, to_guest.into()).await?;
        pass::send(&self.socket, to_warden)
    }
}
