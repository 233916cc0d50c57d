//! Settling into a container that an engine has made.

mod copy;
pub mod reaper;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;

use outboard_plan::pass;
use outboard_wire::container::{BOOT_ID, KEPT_HOME, Setup, Welcome};
use outboard_wire::frame;
use outboard_wire::launch::{MAX_CONTROL, Mount, What};
use outboard_wire::scan::Area;
use rustix::process::DumpableBehavior;

use self::copy::Purpose;
use crate::bounds::Bounds;
use crate::launch::seccomp;
use crate::mirror::Doors;
use crate::{serve, sys};

pub fn run() -> ExitCode {
    settle().unwrap_or_else(complain)
}

/// Runs as the last command of `setup`.
pub fn keep_home() -> ExitCode {
    let home = std::env::var_os("HOME").unwrap_or_default();
    let kept = fs::create_dir_all(KEPT_HOME)
        .and_then(|()| copy::contents(Path::new(&home), Path::new(KEPT_HOME), Purpose::KeepHome));
    kept.map_or_else(complain, |()| ExitCode::SUCCESS)
}

pub fn complain(error: io::Error) -> ExitCode {
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn settle() -> io::Result<ExitCode> {
    // Unbuffered, so that nothing after the setup is read.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let setup: Setup = frame::read(&mut input, MAX_CONTROL)?;
    drop(input);
    for (from, to) in &setup.copies {
        copy::contents(from.as_ref(), to.as_ref(), Purpose::Workspace).map_err(at(to))?;
    }
    check_owner()?;
    let doors = furnish(&setup)?;

    // Under gVisor or in a virtual machine, the host's sockets and inotify do not reach here.
    let is_near = fs::read_to_string(BOOT_ID).is_ok_and(|id| id == setup.boot_id);
    let (warden, other_tasks) = match is_near {
        true => call(&setup).map_err(at(&setup.line))?,
        false => (None, None),
    };
    let bounds = Bounds::new(warden, &setup.scratch, &setup.filter)?.in_container(other_tasks);

    rustix::thread::set_no_new_privs(true)?;
    // The agent's processes have our uid. This keeps them from our memory and from the link.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if !is_near {
        // gVisor shows our descriptors all the same. This stops `> /proc/1/fd/1`, a habit in
        // containers, though not a command that changes the mode back.
        for fd in [rustix::stdio::stdin(), rustix::stdio::stdout()] {
            let _ = rustix::fs::fchmod(fd, rustix::fs::Mode::empty());
        }
    }
    sys::install_seccomp(&seccomp::filter())?;
    if setup.forbid_set_id {
        sys::install_seccomp(&seccomp::no_set_id())?;
    }
    Ok(serve::run(setup.env, (!is_near).then_some(0), bounds, doors))
}

/// Makes the entries, fills the home, and opens the doors.
pub fn furnish(setup: &Setup) -> io::Result<Doors> {
    for entry in &setup.entries {
        make(entry).map_err(at(&entry.target))?;
    }
    let home = setup.env.iter().find(|(name, dir)| name == "HOME" && setup.scratch.contains(dir));
    if let Some((_, home)) = home.filter(|_| Path::new(KEPT_HOME).is_dir()) {
        copy::contents(Path::new(KEPT_HOME), Path::new(home), Purpose::RestoreHome)
            .map_err(at(home))?;
    }
    let open = |(dir, door): &(OsString, OsString)| {
        Ok((dir.clone(), OwnedFd::from(File::open(door).map_err(at(door))?)))
    };
    setup.doors.iter().map(open).collect()
}

fn at(path: &OsString) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Or else what commands write would be somebody else's on the host.
fn check_owner() -> io::Result<()> {
    let owner = fs::metadata(Area::Workspace.mount_point())?.uid();
    let ours = rustix::process::geteuid().as_raw();
    (owner == ours).then_some(()).ok_or_else(|| {
        io::Error::other(format!(
            "the workspace is uid {owner}'s in the container, which runs as uid {ours}. Use an \
             engine that runs as root or as the same user as Outboard"
        ))
    })
}

fn make(Mount { target, what }: &Mount) -> io::Result<()> {
    let target = Path::new(target);
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    match what {
        What::File { content, mode } => {
            // In a pod, it may be there already so that it could be mounted.
            let mut options = File::options();
            let mut file =
                options.write(true).create(true).truncate(true).mode(*mode).open(target)?;
            file.write_all(content.as_bytes())
        }
        What::Symlink(to) => symlink(to, target),
        _ => Err(io::Error::other("only files and symlinks can be made from inside")),
    }
}

/// Shows the host who we are and what the engine has limited, and makes that socket the link.
/// Returns the warden's socket.
fn call(setup: &Setup) -> io::Result<(Option<OwnedFd>, Option<u64>)> {
    let mut line = UnixStream::connect(&setup.line)?;
    // Any directory without cgroup files says that there are none.
    pass::send(&line, File::open("/sys/fs/cgroup").or_else(|_| File::open("/proc"))?)?;
    let Welcome { warden, other_tasks } = frame::read(&mut line, MAX_CONTROL)?;
    let warden = warden.then(|| pass::receive(&line)).transpose()?;
    // These stay open, or the engine might take the container's output to have ended.
    for fd in [rustix::stdio::stdin(), rustix::stdio::stdout()] {
        std::mem::forget(fd.try_clone_to_owned()?);
    }
    rustix::stdio::dup2_stdin(&line)?;
    rustix::stdio::dup2_stdout(&line)?;
    Ok((warden, other_tasks))
}
