//! Puts each command under the sandbox's limits. The guest itself stays outside them, so that it
//! outlives whatever its commands exhaust.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use outboard_plan::pass;
use outboard_wire::frame;
use outboard_wire::launch::MAX_CONTROL;
use outboard_wire::limits::{Instruction, Terms};
use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::sys;

#[derive(Default)]
pub struct Bounds {
    warden: Option<Warden>,
    filter: Vec<libc::sock_filter>,
    /// Our `oom_score_adj`, where we share a limit on memory with commands.
    oom_score: Option<File>,
}

struct Warden {
    socket: UnixStream,
    cgroups: Vec<OwnedFd>,
    max_tasks: Option<u64>,
}

impl Bounds {
    /// To be called inside the sandbox's root. Returns once the warden, if any, is watching.
    /// `scratch` names each file system that is in memory.
    pub fn new(
        warden: Option<OwnedFd>,
        scratch: &[OsString],
        filter: &[Instruction],
    ) -> io::Result<Bounds> {
        let native = |&Instruction { code, jt, jf, k }| libc::sock_filter { code, jt, jf, k };
        Ok(Bounds {
            warden: warden.map(|socket| Warden::enlist(socket.into(), scratch)).transpose()?,
            filter: filter.iter().map(native).collect(),
            oom_score: None,
        })
    }

    /// To be called while we are dumpable. See [`Welcome`](outboard_wire::container::Welcome).
    pub fn in_container(mut self, other_tasks: Option<u64>) -> Bounds {
        if let Some(warden) = &mut self.warden {
            let tasks = warden.max_tasks.zip(other_tasks);
            warden.max_tasks = tasks.map(|(ours, others)| ours.saturating_add(others));
            self.oom_score = File::options().write(true).open("/proc/self/oom_score_adj").ok();
        }
        self
    }

    /// What `start` starts is the kernel's first choice when memory runs out.
    pub fn expendable<T>(&self, start: impl FnOnce() -> T) -> T {
        // If this fails, the kernel still chooses the largest process.
        let set = |score| self.oom_score.iter().for_each(|file| _ = rustix::io::write(file, score));
        set(b"1000".as_slice());
        let started = start();
        set(b"0");
        started
    }

    /// The last thing for a command's process to do: its filter may forbid other preparations.
    pub fn confinement(&self) -> impl Fn() -> io::Result<()> {
        let warden = self.warden.as_ref().map(|warden| {
            // The kernel counts the guest's threads among the user's.
            let threads = || fs::read_dir("/proc/self/task").map_or(0, Iterator::count) as u64;
            (warden, warden.max_tasks.map(|tasks| tasks.saturating_add(threads())))
        });
        move || {
            if let Some((warden, max_tasks)) = warden {
                warden.submit(max_tasks)?;
            }
            if self.filter.is_empty() { Ok(()) } else { sys::install_seccomp(&self.filter) }
        }
    }
}

impl Warden {
    fn enlist(mut socket: UnixStream, scratch: &[OsString]) -> io::Result<Warden> {
        pass::send(&socket, File::open("/proc")?)?;
        socket.write_all(&frame::prefixed(&(scratch.len() as u8)))?;
        for path in scratch {
            pass::send(&socket, File::open(path)?)?;
        }
        let Terms { cgroups, max_tasks } = frame::read(&mut socket, MAX_CONTROL)?;
        let cgroups = (0..cgroups).map(|_| out_of_the_way(pass::receive(&socket)?));
        let cgroups = cgroups.collect::<io::Result<_>>()?;
        Ok(Warden { socket: out_of_the_way(socket.into())?.into(), cgroups, max_tasks })
    }

    /// Runs in the command's process, before its exec.
    fn submit(&self, max_tasks: Option<u64>) -> io::Result<()> {
        for cgroup in &self.cgroups {
            rustix::io::write(cgroup, b"0")?;
        }
        // The warden moves the guest's soft limit up and down. A command gets it for good.
        harden(Resource::Fsize, None)?;
        if max_tasks.is_some() {
            harden(Resource::Nproc, max_tasks)?;
        }
        // The warden sleeps while nothing runs.
        match rustix::net::send(&self.socket, &[0], SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
            Ok(_) | Err(Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// A command's process uses these after it has been handed its own, which for a plain sh go up to 9.
fn out_of_the_way(fd: OwnedFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(fd, 10)?)
}

/// Makes the soft limit, or `at_most` if that is less, the hard one.
fn harden(resource: Resource, at_most: Option<u64>) -> io::Result<()> {
    let limit = getrlimit(resource).current.into_iter().chain(at_most).min();
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}
