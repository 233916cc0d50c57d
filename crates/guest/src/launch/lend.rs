//! Lending a running sandbox's mounts to a second one. An overlay cannot be mounted twice, but a
//! mount of it can be copied.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use outboard_plan::pass;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::retry_on_intr;
use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::move_into_link_name_space;

use crate::sys;

/// A sandbox's user and mount namespaces, in the order in which to join them.
pub struct Lender([File; 2]);

impl Lender {
    /// Works only until the sandbox's first process has made itself undumpable.
    pub fn new(first: Pid) -> io::Result<Lender> {
        let open = |name| File::open(format!("/proc/{}/ns/{name}", first.as_raw_pid()));
        Ok(Lender([open("user")?, open("mnt")?]))
    }

    /// Sends a copy of the mount at each of `targets`, without those below it. If that
    /// fails, the borrower finds too few.
    pub fn lend(&self, targets: &[OsString], borrower: OwnedFd) -> io::Result<()> {
        // There is no way back out of a user namespace, so a child goes in.
        match sys::fork_into(0)? {
            None => std::process::exit(self.send(targets, &borrower).is_err().into()),
            Some(child) => retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?,
        };
        Ok(())
    }

    fn send(&self, targets: &[OsString], borrower: &OwnedFd) -> io::Result<()> {
        for namespace in &self.0 {
            move_into_link_name_space(namespace.as_fd(), None)?;
        }
        for target in targets {
            // The agent can rearrange its home, where some of these are.
            let path = OFlags::PATH | OFlags::DIRECTORY;
            let point = openat2(CWD, target, path, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
            let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH;
            pass::send(borrower, open_tree(&point, "", flags)?)?;
        }
        Ok(())
    }
}

/// Passes `count` lent mounts on to the new sandbox's first process.
pub fn forward(control: impl AsFd, count: usize, first: impl AsFd) -> io::Result<()> {
    if count == 0 {
        return Ok(());
    }
    let lender = pass::receive(control)?;
    (0..count).try_for_each(|_| pass::send(&first, pass::receive(&lender)?))
}
