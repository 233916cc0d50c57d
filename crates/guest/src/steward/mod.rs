//! The guest executable on another machine, doing there what Outboard does for a native sandbox.
//!
//! Stdin and stdout lead to Outboard. The process forks: the child serves, and ends abruptly when
//! the link does. The parent waits for all that the child started, and removes its directory.

mod files;
mod home;
mod line;
mod orders;
pub mod pod;
mod request;
mod sandbox;
mod shelf;
mod warden;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::sync::{Mutex, mpsc};
use std::thread;

use outboard_files::parcel::{hash, hex};
use outboard_plan::{Image, Root};
use outboard_wire::frame;
use outboard_wire::remote::{Answer, Down, MAX_MESSAGE, Order, SandboxId, Up};
use rustix::io::Errno;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use self::home::Run;
use crate::{lock, machine, sys};

/// By this name it still starts after a newer guest has taken its place.
const SELF: &str = "/proc/self/exe";
/// How many orders may wait, which bounds the memory that files on their way in take.
const QUEUE: usize = 8;

/// The way to each guest. It never blocks: a frozen one must not hold up the order that thaws it.
type Links = Mutex<HashMap<SandboxId, mpsc::Sender<Vec<u8>>>>;

/// What is the same for all of a steward's sandboxes.
#[derive(Default)]
pub struct Site {
    pub image: Option<Image>,
    pub root: Root,
    /// It is a virtual machine: it ends with Outboard, and nothing in it is used by another session.
    pub is_machine: bool,
}

pub fn verify() -> ExitCode {
    let own = std::fs::read(SELF).map(|bytes| hex(&hash(&bytes)));
    ExitCode::from(u8::from(own.ok() != std::env::args().nth(2)))
}

pub fn run() -> ExitCode {
    work(&PathBuf::from(std::env::args_os().nth(2).unwrap_or_default()), &Site::default())
}

pub fn work(home: &Path, site: &Site) -> ExitCode {
    let attended = Run::begin(home).and_then(|run| {
        let attended = attend(&run, site);
        attended.and(run.remove())
    });
    match attended {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            answer(Answer::Failed(format!("cannot work in {}: {error}", home.display())));
            ExitCode::FAILURE
        }
    }
}

/// Returns once every process that was started here is dead.
fn attend(run: &Run, site: &Site) -> io::Result<()> {
    set_child_subreaper(Some(getpid()))?;
    if sys::fork_into(0)?.is_none() {
        serve(site.is_machine, |links, queue| orders::follow(run, site, links, queue));
    }
    // With our copy closed, sshd learns that nobody reads any more when the child ends.
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    run.sweep();
    shelf::sweep(run);
    while matches!(wait(WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
    Ok(())
}

/// Ending the process closes every control socket, and so kills every sandbox.
fn serve(
    is_machine: bool,
    follow: impl FnOnce(&Links, mpsc::Receiver<Order>) -> io::Result<()> + Send,
) -> ! {
    let (links, (orders, queue)) = (Links::default(), mpsc::sync_channel(QUEUE));
    thread::scope(|scope| {
        scope.spawn(|| {
            if let Err(error) = follow(&links, queue) {
                answer(Answer::Failed(error.to_string()));
            }
            std::process::exit(1);
        });
        let input = line::Input { ends_in_silence: !is_machine };
        let mut input = BufReader::with_capacity(64 << 10, input);
        loop {
            // What cannot be delivered was for something that has ended.
            match frame::read(&mut input, MAX_MESSAGE) {
                Ok(Down::Beat) => {}
                Ok(Down::Clock(now)) => drop(is_machine.then(|| machine::set_clock(now))),
                Ok(Down::Link(id, bytes)) => drop(lock(&links).get(&id).map(|it| it.send(bytes))),
                Ok(Down::Order(order)) => drop(orders.send(order)),
                Err(_) => std::process::exit(0),
            }
        }
    })
}

fn send(message: &Up) {
    if line::write(&frame::prefixed(message)).is_err() {
        // Outboard is gone. In the parent, nothing is left to do by now.
        std::process::exit(0);
    }
}

fn answer(answer: Answer) {
    send(&Up::Answer(answer));
}

/// Starts this executable as a launcher or a warden, and returns our end of its control socket.
fn start(mode: &str, link: OwnedFd) -> io::Result<(Child, UnixStream)> {
    let (control, theirs) = UnixStream::pair()?;
    let mut command = Command::new(SELF);
    command.arg0("outboard-guest").arg(mode).env_clear();
    command.stdin(link.as_fd().try_clone_to_owned()?).stdout(link).stderr(OwnedFd::from(theirs));
    Ok((command.spawn()?, control))
}
