//! The warden: one process outside a group of sandboxes that share limits.
//!
//! It counts what their cgroups did, enforces by watching what no cgroup does, and removes the
//! cgroups at the end. Being a process of its own, it does all that even when Outboard is stopped
//! or killed. Stderr is its control socket.

mod disk;
mod footprint;
mod pace;
mod processes;
mod watchdog;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use outboard_plan::pass;
use outboard_wire::frame;
use outboard_wire::launch::MAX_CONTROL;
use outboard_wire::limits::{Charter, Order, Reading, Terms};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

use self::watchdog::Watchdog;
use crate::sys;

/// How far past `pids` the kernel lets commands go where the watchdog enforces it, so that they
/// are seen to be over it.
const SPARE_TASKS: u64 = 16;
/// How many milliseconds a cgroup may stay busy after its last process has died.
const REMOVAL_TRIES: u32 = 2_000;

/// A sandbox under watch.
struct Member {
    guest: Pid,
    proc: OwnedFd,
    scratch: Vec<OwnedFd>,
}

/// The socket to a guest. Its monitor holds the other end too, until all inside are dead.
struct Line {
    socket: UnixStream,
    guest: Pid,
    enlisted: bool,
}

pub fn run() -> ExitCode {
    sys::default_signals();
    let control = sys::close_strays(None).and_then(|()| io::stderr().as_fd().try_clone_to_owned());
    control.map_or(ExitCode::FAILURE, |control| attend(control.into()))
}

pub fn attend(mut control: UnixStream) -> ExitCode {
    let Ok(charter) = frame::read::<Charter>(&mut control, MAX_CONTROL) else {
        return ExitCode::FAILURE;
    };
    let served = serve(&charter, &control);
    // Our lines are closed by now, and so any sandbox that is left is being killed.
    charter.cgroups.all().into_iter().for_each(|dir| remove(Path::new(dir)));
    served.map_or_else(
        |error| {
            answer(&control, &Err(error.into()));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn answer(mut control: &UnixStream, reading: &Reading) {
    // If the host is gone, we find out when we next read.
    let _ = control.write_all(&frame::prefixed(reading));
}

/// Returns when the host and every sandbox have gone.
fn serve(charter: &Charter, control: &UnixStream) -> io::Result<()> {
    let mut watchdog = Watchdog::new(charter)?;
    answer(control, &Ok(watchdog.read()?));
    let (mut control, mut lines) = (Some(control), Vec::<Line>::new());
    while control.is_some() || !lines.is_empty() {
        let sockets = lines.iter().map(|line| &line.socket).chain(control);
        let mut fds: Vec<_> = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        let rest = watchdog.look()?.and_then(|rest| Timespec::try_from(rest).ok());
        rustix::io::retry_on_intr(|| poll(&mut fds, rest.as_ref()))?;
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut ready = ready.into_iter();

        lines.retain_mut(|line| {
            let open = ready.next() == Some(false) || line.hear(charter, &mut watchdog).is_ok();
            if !open {
                watchdog.dismiss(line.guest);
            }
            open
        });
        if let (Some(mut socket), Some(true)) = (control, ready.next()) {
            match frame::read(&mut socket, MAX_CONTROL) {
                Ok(Order::Admit(pid)) => {
                    let guest = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?;
                    let socket = pass::receive(socket)?.into();
                    lines.push(Line { socket, guest, enlisted: false });
                }
                Ok(Order::Read) => {}
                Err(_) => {
                    control = None;
                    continue;
                }
            }
            answer(socket, &Ok(watchdog.read()?));
        }
    }
    Ok(())
}

impl Line {
    /// A guest first enlists, before it has run anything. After that its bytes only wake us.
    fn hear(&mut self, charter: &Charter, watchdog: &mut Watchdog) -> io::Result<()> {
        if self.enlisted {
            let read = self.socket.read(&mut [0; 256])?;
            return if read == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) };
        }
        self.enlisted = true;
        let proc = pass::receive(&self.socket)?;
        let count: u8 = frame::read(&mut self.socket, MAX_CONTROL)?;
        let scratch = (0..count).map(|_| pass::receive(&self.socket)).collect::<io::Result<_>>()?;
        watchdog.admit(Member { guest: self.guest, proc, scratch })?;

        let Charter { limits, cgroups, .. } = charter;
        let watched = limits.pids.filter(|_| cgroups.pids.is_none());
        let max_tasks = watched.map(|pids| pids.saturating_add(SPARE_TASKS));
        let terms = Terms { cgroups: cgroups.all().len() as u8, max_tasks };
        self.socket.write_all(&frame::prefixed(&terms))?;
        // A thread that moves itself takes no global lock, which saves milliseconds. Only v1 lets it.
        let entrance = if cgroups.v2 { "cgroup.procs" } else { "tasks" };
        cgroups.all().into_iter().try_for_each(|dir| {
            pass::send(
                &self.socket,
                File::options().write(true).open(Path::new(dir).join(entrance))?,
            )
        })
    }
}

/// What cannot be removed now is swept by the next start.
fn remove(cgroup: &Path) {
    for _ in 0..REMOVAL_TRIES {
        match fs::remove_dir(cgroup) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                std::thread::sleep(Duration::from_millis(1));
            }
            _ => return,
        }
    }
}
