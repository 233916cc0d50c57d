//! The native launcher. This process forks into new namespaces: the child becomes the sandbox's
//! first process, and the parent stays outside as its monitor.
//!
//! Stdin and stdout are the link. Stderr is the control socket.

mod confine;
mod ids;
mod monitor;
mod root;
mod seccomp;
mod sources;

use std::fs::File;
use std::io::{self, IoSliceMut, PipeReader, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;

use outboard_wire::frame;
use outboard_wire::launch::{
    CREATE_NAMESPACES, Failure, HOSTNAME, MAX_CONTROL, Plan, Report, Stage,
};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketType,
};
use rustix::process::Signal;

use self::monitor::Monitor;
use self::sources::Sources;
use crate::{serve, sys};

const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

type Result<T> = std::result::Result<T, Failure>;

/// Names the step that failed.
trait Step<T>: Sized {
    fn during(self, stage: Stage, step: impl std::fmt::Display) -> Result<T>;

    fn step(self, step: impl std::fmt::Display) -> Result<T> {
        self.during(Stage::Other, step)
    }
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn during(self, stage: Stage, step: impl std::fmt::Display) -> Result<T> {
        self.map_err(|error| Failure { stage, step: step.to_string(), error: error.into().into() })
    }
}

pub fn run() -> ExitCode {
    launch().unwrap_or_else(|failure| {
        report(&Report::Failed(failure));
        ExitCode::FAILURE
    })
}

fn report(report: &Report) {
    // If the host is gone, the monitor finds out when it next reads.
    let _ = io::stderr().write_all(&frame::prefixed(report));
}

fn launch() -> Result<ExitCode> {
    sys::close_strays().step("close inherited descriptors (Linux 5.19 or later is needed)")?;
    sys::default_signals();
    let mut control =
        File::from(io::stderr().as_fd().try_clone_to_owned().step("open the control socket")?);
    let lock = receive_lock(&control).step("receive the workspace's lock")?;
    let plan: Plan = frame::read(&mut control, MAX_CONTROL).step("read the plan")?;

    // Root opens the sources out here, where it has the right to. Anyone else gains that right
    // only in the new namespaces.
    let sources = plan.stand_in.map(|_| Sources::open(&plan, Stage::StandIn)).transpose()?;
    if plan.stand_in.is_some() {
        rustix::thread::set_thread_groups(&[]).during(Stage::StandIn, "leave root's groups")?;
    }
    let (gate, mut opener) = io::pipe().step("make a pipe")?;
    let Some(pid) = sys::fork_into(NAMESPACES).during(Stage::Namespaces, CREATE_NAMESPACES)? else {
        drop((control, lock, opener));
        enter(&plan, sources, gate)?;
        return Ok(serve::run(plan.env, plan.max_watches));
    };

    let monitor = Monitor::new(pid, lock);
    ids::map(pid, &plan)?;
    if let Some((sources, stand_in)) = sources.zip(plan.stand_in) {
        sources.restrict(Some(&mut ids::Idmaps::new(pid, plan.inside, stand_in)?))?;
    }
    report(&Report::Started(pid.as_raw_pid() as u32));
    opener.write_all(&[1]).step("start the first process")?;
    // `opener` stays open: the child checks it to learn that we are alive.
    monitor.run(control).step("monitor the sandbox")?;
    Ok(ExitCode::SUCCESS)
}

/// Turns the new process into a confined first process. The order matters throughout.
fn enter(plan: &Plan, sources: Option<Sources>, mut gate: PipeReader) -> Result<()> {
    // Work that needs no ids is done while the monitor maps them.
    root::unshare_propagation()?;
    rustix::system::sethostname(HOSTNAME.as_bytes()).step("set the host name")?;
    let socket =
        rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None).step("open a socket")?;
    sys::loopback_up(socket.as_fd()).step("bring up loopback")?;
    drop(socket);

    gate.read_exact(&mut [0]).step("hear from the monitor")?;
    ids::assume(plan.inside)?;
    // A change of ids clears the death signal, so it is set after. Had the monitor died before
    // that, its end of the gate would be closed.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .step("set the death signal")?;
    still_open(gate).step("find the monitor")?;

    let sources = match sources {
        Some(sources) => sources,
        None => Sources::open(plan, Stage::Other)?.restrict(None)?,
    };
    root::build(plan, sources)?;

    rustix::process::setsid().step("leave the terminal's session")?;
    confine::drop_privileges()?;
    confine::restrict_files(plan)?;
    sys::install_seccomp(&seccomp::filter()).step("install the seccomp filter")?;
    sys::close_strays().step("close descriptors")?;
    // The control socket goes last, so that every failure above could be reported on it.
    silence(&[rustix::stdio::dup2_stderr]).step("close the control socket")
}

fn still_open(mut gate: PipeReader) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&gate, true)?;
    match gate.read(&mut [0]) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        _ => Err(io::ErrorKind::BrokenPipe.into()),
    }
}

/// Points standard descriptors at /dev/null, each by its `dup2` function.
fn silence(redirects: &[fn(File) -> rustix::io::Result<()>]) -> io::Result<()> {
    for redirect in redirects {
        redirect(File::options().read(true).write(true).open("/dev/null")?)?;
    }
    Ok(())
}

fn receive_lock(control: &File) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        control,
        &mut [IoSliceMut::new(&mut [0])],
        &mut ancillary,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let lock = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    lock.ok_or_else(|| io::Error::other("no descriptor came"))
}
