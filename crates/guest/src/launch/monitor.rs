//! The process that stays outside a sandbox: it freezes it, thaws it, and outlives it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use outboard_plan::pass;
use outboard_wire::frame;
use outboard_wire::launch::{MAX_CONTROL, Order, Report};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, pidfd_open, waitid,
    waitpid,
};

use super::lend::Lender;

/// Dropping it kills the sandbox, waits until it is dead, and only then lets the lock go.
pub struct Monitor {
    first: Pid,
    /// It keeps the sandbox's mounts alive, so it is dropped before the lock.
    lender: Option<Lender>,
    lock: Option<OwnedFd>,
    warden: Option<OwnedFd>,
}

impl Monitor {
    pub fn new(first: Pid) -> Monitor {
        Monitor { first, lender: None, lock: None, warden: None }
    }

    pub fn hold(&mut self, lock: OwnedFd) {
        self.lock = Some(lock);
    }

    pub fn prepare_to_lend(&mut self) -> io::Result<()> {
        self.lender = Some(Lender::new(self.first)?);
        Ok(())
    }

    /// The sandbox must not outlive what enforces its limits. And while we hold this socket, the
    /// warden knows that something inside may still run.
    pub fn depend_on(&mut self, warden: OwnedFd) {
        self.warden = Some(warden);
    }

    /// Follows orders until the host or the sandbox is gone.
    pub fn run(self, mut control: File) -> io::Result<()> {
        // With our copies of the link closed, the host sees it end when the guest does.
        super::silence(&[rustix::stdio::dup2_stdin, rustix::stdio::dup2_stdout])?;
        let ended = pidfd_open(self.first, PidfdFlags::empty())?;
        loop {
            let mut ready =
                vec![PollFd::new(&control, PollFlags::IN), PollFd::new(&ended, PollFlags::IN)];
            ready.extend(self.warden.iter().map(|warden| PollFd::new(warden, PollFlags::HUP)));
            retry_on_intr(|| poll(&mut ready, None))?;
            if ready[1..].iter().any(|gone| !gone.revents().is_empty()) {
                return Ok(());
            }
            match frame::read(&mut control, MAX_CONTROL) {
                Ok(Order::Freeze) => {
                    crate::sys::shrink();
                    kill_process(self.first, Signal::STOP)?;
                    let options =
                        WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                    let status = retry_on_intr(|| waitid(WaitId::Pid(self.first), options))?;
                    if !status.is_some_and(|status| status.stopped()) {
                        return Ok(());
                    }
                }
                Ok(Order::Thaw) => kill_process(self.first, Signal::CONT)?,
                Ok(Order::Lend(targets)) => {
                    let borrower = pass::receive(&control)?;
                    // It is the borrower that fails, when no mounts come.
                    let _ = self.lender.as_ref().map(|lender| lender.lend(&targets, borrower));
                }
                Err(_) => return Ok(()),
            }
            super::report(&Report::Done);
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        // The kernel lets a namespace's first process be reaped only after all the others. Neither
        // call can fail for a child of ours that is not yet reaped.
        let _ = kill_process(self.first, Signal::KILL);
        let _ = retry_on_intr(|| waitpid(Some(self.first), WaitOptions::empty()));
    }
}
