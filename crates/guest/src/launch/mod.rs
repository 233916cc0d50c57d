//! The native launcher. This process forks into new namespaces: the child becomes the sandbox's
//! first process, and the parent stays outside as its monitor.
//!
//! Stdin and stdout are the link. Stderr is the control socket.

mod confine;
mod ids;
mod image;
mod layer;
mod lend;
mod monitor;
mod root;
mod scratch;
pub mod seccomp;
mod sources;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use outboard_plan::pass;
use outboard_wire::frame;
use outboard_wire::launch::{
    CREATE_NAMESPACES, Failure, HOSTNAME, MAX_CONTROL, Plan, Report, Stage,
};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::Signal;

use self::monitor::Monitor;
use crate::bounds::Bounds;
use crate::mirror::Doors;
use crate::{relay, serve, sys};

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
    sys::close_strays(None).step("close inherited descriptors (Linux 5.19 or later is needed)")?;
    sys::default_signals();
    // Only root can, and only root must.
    let groups_cleared = rustix::thread::set_thread_groups(&[]);
    // The namespaces are slow to make and need no plan, so they are made while the host plans.
    let (to_child, to_monitor) = UnixStream::pair().step("make a socket")?;
    let Some(pid) = sys::fork_into(NAMESPACES).during(Stage::Namespaces, CREATE_NAMESPACES)? else {
        drop(to_child);
        let (plan, bounds, doors) = enter(to_monitor)?;
        return Ok(serve::run(plan.env, plan.max_watches, bounds, doors));
    };
    drop(to_monitor);

    let mut monitor = Monitor::new(pid);
    let mut control =
        File::from(io::stderr().as_fd().try_clone_to_owned().step("open the control socket")?);
    monitor.hold(pass::receive(&control).step("receive the workspace's lock")?);
    let plan: Plan = frame::read(&mut control, MAX_CONTROL).step("read the plan")?;
    if plan.stand_in.is_some() {
        groups_cleared.during(Stage::StandIn, "leave root's groups")?;
    }
    ids::map(pid, &plan)?;
    monitor.prepare_to_lend().during(Stage::Namespaces, "open the namespaces")?;
    report(&Report::Started(pid.as_raw_pid() as u32));
    (&to_child).write_all(&frame::prefixed(&plan)).step("hand over the plan")?;
    if plan.bounds.warden {
        let warden = pass::receive(&control).step("receive the warden's socket")?;
        pass::send(&to_child, &warden).step("hand over the warden's socket")?;
        monitor.depend_on(warden);
    }
    lend::forward(&control, plan.borrowed, &to_child).step("borrow the workspace")?;
    if let Some(stand_in) = plan.stand_in {
        // A stand-in could not reach the sources, so they are opened out here.
        let mut idmaps = ids::Idmaps::new(pid, plan.inside, stand_in)?;
        for source in sources::of(&plan) {
            pass::send(&to_child, source.open(Some(&mut idmaps))?).step("hand over a mount")?;
        }
    }
    // `to_child` stays open: by it the child knows that we are alive.
    monitor.run(control).step("monitor the sandbox")?;
    Ok(ExitCode::SUCCESS)
}

/// Turns the new process into a confined first process. The order matters throughout.
fn enter(mut monitor: UnixStream) -> Result<(Plan, Bounds, Doors)> {
    root::unshare_propagation()?;
    rustix::system::sethostname(HOSTNAME.as_bytes()).step("set the host name")?;
    let socket =
        rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None).step("open a socket")?;
    sys::loopback_up(socket.as_fd()).step("bring up loopback")?;
    drop(socket);

    // The plan comes once the ids are mapped.
    let plan: Plan = frame::read(&mut monitor, MAX_CONTROL).step("hear from the monitor")?;
    let warden = plan.bounds.warden.then(|| pass::receive(&monitor));
    let warden = warden.transpose().step("receive the warden's socket")?;
    ids::assume(plan.inside)?;
    hand_over_ports(&plan.ports).step("listen on loopback")?;
    // A change of ids clears the death signal, so it is set after.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .step("set the death signal")?;

    let doors = if plan.stand_in.is_some() {
        root::build(&plan, &mut || pass::receive(&monitor))?
    } else {
        // All are opened first, because building hides a part of the host's tree.
        let lent = (0..plan.borrowed).map(|_| pass::receive(&monitor).step("borrow a mount"));
        let own = sources::of(&plan).map(|source| source.open(None));
        let trees: Vec<_> = lent.chain(own).collect::<Result<_>>()?;
        let mut trees = trees.into_iter();
        root::build(&plan, &mut || trees.next().ok_or(io::ErrorKind::NotFound.into()))?
    };
    // It may have died before the death signal was set.
    still_open(monitor).step("find the monitor")?;

    rustix::process::setsid().step("leave the terminal's session")?;
    confine::drop_privileges()?;
    confine::restrict_files(&plan)?;
    sys::install_seccomp(&seccomp::filter()).step("install the seccomp filter")?;
    if let Some(filter) = seccomp::against_set_id(&plan) {
        sys::install_seccomp(&filter).step("forbid set-user-id files")?;
    }
    if plan.has_writable_root() {
        sys::install_seccomp(&seccomp::pretending_chown()).step("pretend to change owners")?;
    }
    sys::close_strays(warden.iter().chain(doors.iter().map(|(_, door)| door)))
        .step("close descriptors")?;
    let bounds =
        Bounds::new(warden, &["/tmp".into()], &plan.bounds.filter).step("come under the limits")?;
    // The control socket goes last, so that every failure above could be reported on it.
    silence(&[rustix::stdio::dup2_stderr]).step("close the control socket")?;
    Ok((plan, bounds, doors))
}

/// No copy stays in the sandbox, so nothing there can take a connection from the host.
fn hand_over_ports(ports: &[u16]) -> io::Result<()> {
    if !ports.is_empty() {
        let link = rustix::stdio::stdout();
        relay::bind(ports)?.into_iter().try_for_each(|(_, socket)| pass::send(link, socket))?;
        rustix::io::write(link, &[0])?;
    }
    Ok(())
}

fn still_open(mut socket: UnixStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    match socket.read(&mut [0]) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        _ => Err(io::ErrorKind::BrokenPipe.into()),
    }
}

/// Points standard descriptors at /dev/null, each by its `dup2` function.
pub fn silence(redirects: &[fn(File) -> rustix::io::Result<()>]) -> io::Result<()> {
    for redirect in redirects {
        redirect(File::options().read(true).write(true).open("/dev/null")?)?;
    }
    Ok(())
}
