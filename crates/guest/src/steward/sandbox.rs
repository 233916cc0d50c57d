//! One native sandbox, from the side of whoever launches it.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::mpsc;
use std::thread;

use outboard_plan::{Host, LaunchError, Spec, loan, pass};
use outboard_wire::frame::{self, MAX_FRAME};
use outboard_wire::launch::{LAUNCH, MAX_CONTROL, Order, Report};
use outboard_wire::remote::{SandboxId, Up};
use rustix::net::RecvFlags;

use super::send;
use super::warden::Warden;

/// Dropping it kills the sandbox, and waits until every process in it is dead.
pub struct Sandbox {
    monitor: Child,
    control: UnixStream,
    link: UnixStream,
    /// The mounts that a sandbox beside this one shares.
    lendable: Vec<OsString>,
}

impl Sandbox {
    /// Returns when the guest's greeting is waiting. With `first`, it shares that one's files.
    pub fn start(
        host: &Host,
        spec: &Spec,
        warden: Option<&Warden>,
        first: Option<&Sandbox>,
    ) -> Result<Sandbox, LaunchError> {
        let failed = |error| LaunchError::io("talk to the launcher", error);
        let (link, theirs) = UnixStream::pair().map_err(failed)?;
        let (monitor, control) = super::start(LAUNCH, theirs.into()).map_err(failed)?;
        let mut sandbox = Sandbox { monitor, control, link, lendable: Vec::new() };
        let mut plan = outboard_plan::make(host, spec)?;
        sandbox.lendable = loan::lendable(&plan);
        first.iter().for_each(|first| loan::borrow(&first.lendable, &mut plan));
        let lent = first.map(Sandbox::lend).transpose().map_err(failed)?;
        let line = warden.map(|_| UnixStream::pair()).transpose().map_err(failed)?;
        let (to_guest, to_warden) = line.unzip();

        // A launcher that failed early has closed its end, and its report says more than this.
        let mut control = &sandbox.control;
        let sent = pass::send(control, &spec.mounts.lock)
            .and_then(|()| control.write_all(&frame::prefixed(&plan)))
            .and_then(|()| {
                to_warden.into_iter().chain(lent).try_for_each(|it| pass::send(control, it))
            });
        let pid = match sandbox.report() {
            Ok(Report::Started(pid)) => pid,
            Ok(Report::Failed(failure)) => return Err(LaunchError::diagnose(failure)),
            Ok(Report::Done) => return Err(failed(io::ErrorKind::InvalidData.into())),
            Err(error) => return Err(failed(sent.err().unwrap_or(error))),
        };
        if let Some((warden, socket)) = warden.zip(to_guest) {
            warden
                .admit(pid, socket)
                .map_err(|error| LaunchError::io("apply the limits", error))?;
        }
        if matches!(rustix::net::recv(&sandbox.link, &mut [0], RecvFlags::PEEK), Ok((_, 1))) {
            return Ok(sandbox);
        }
        match sandbox.report() {
            Ok(Report::Failed(failure)) => Err(LaunchError::diagnose(failure)),
            _ => Err(LaunchError::other("the guest ended as it started")),
        }
    }

    pub fn carry(&self, id: SandboxId) -> io::Result<mpsc::Sender<Vec<u8>>> {
        carry(&self.link, id)
    }

    pub fn order(&self, order: &Order, socket: Option<UnixStream>) -> io::Result<()> {
        (&self.control).write_all(&frame::prefixed(order))?;
        socket.map_or(Ok(()), |socket| pass::send(&self.control, socket))?;
        if self.report()? == Report::Done { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    /// A socket in which copies of its mounts are waiting.
    fn lend(&self) -> io::Result<UnixStream> {
        let (lender, borrower) = UnixStream::pair()?;
        self.order(&Order::Lend(self.lendable.clone()), Some(lender)).map(|()| borrower)
    }

    fn report(&self) -> io::Result<Report> {
        frame::read(&mut &self.control, MAX_CONTROL)
    }
}

/// Starts passing on what a guest says. Returns the way to it.
pub fn carry(link: &UnixStream, id: SandboxId) -> io::Result<mpsc::Sender<Vec<u8>>> {
    let (mut from, mut to) = (link.try_clone()?, link.try_clone()?);
    let (sender, queue) = mpsc::channel::<Vec<u8>>();
    thread::Builder::new().spawn(move || queue.iter().try_for_each(|it| to.write_all(&it)))?;
    thread::Builder::new().spawn(move || {
        let mut buffer = vec![0; 2 * MAX_FRAME];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            send(&Up::Link(id, buffer[..length].to_vec()));
        }
        send(&Up::Closed(id));
    })?;
    Ok(sender)
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Either fails only if the monitor is gone already.
        let _ = self.control.shutdown(Shutdown::Both);
        let _ = self.monitor.wait();
    }
}
