//! The process that stays outside a container, and removes it when its owner is done or dead.
//!
//! Stdin and stdout are the workspace's lock, which it keeps until nothing runs in the container.
//! Stderr is its control socket. If the engine is away by then, one byte there says so.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use outboard_plan::pass;
use outboard_wire::container::{News, Remains};
use outboard_wire::frame;
use outboard_wire::launch::MAX_CONTROL;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, pidfd_send_signal};

use crate::launch::silence;
use crate::sys;

/// How long to wait for an engine that is away. What is left then stays recorded, for a sweep.
const PATIENCE: Duration = Duration::from_secs(600);
/// How long an engine that is there may take over a removal, or over its answer.
const REMOVAL_TIME: Duration = Duration::from_secs(30);
/// How long after its owner's death a container that was asked for may still appear.
const CREATION_TIME: Duration = Duration::from_secs(20);
const BRIEFLY: Duration = Duration::from_millis(5);
const A_WHILE: Duration = Duration::from_millis(100);

struct Reaper {
    control: UnixStream,
    remains: Remains,
    is_answered: bool,
    guest: Option<OwnedFd>,
    patience: Duration,
}

pub fn run() -> ExitCode {
    sys::default_signals();
    match Reaper::wait().and_then(Reaper::reap) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

impl Reaper {
    fn wait() -> io::Result<Reaper> {
        // This fails on a kernel that is too old for the native backend, where strays do no harm.
        let _ = sys::close_strays(None);
        let mut control = UnixStream::from(io::stderr().as_fd().try_clone_to_owned()?);
        let remains = frame::read(&mut control, MAX_CONTROL)?;
        let mut reaper =
            Reaper { control, remains, is_answered: false, guest: None, patience: PATIENCE };
        while let Ok(news) = frame::read(&mut reaper.control, MAX_CONTROL) {
            match news {
                News::Answered => reaper.is_answered = true,
                News::Guest => reaper.guest = pass::receive(&reaper.control).ok(),
                News::Patience(patience) => reaper.patience = patience,
            }
        }
        Ok(reaper)
    }

    fn reap(mut self) -> io::Result<()> {
        if let Some(guest) = &self.guest {
            // It may have ended, or be root's. The engine kills it in any case.
            let _ = pidfd_send_signal(guest, Signal::KILL);
        }
        if !self.is_answered {
            // It has not been started either.
            release_lock()?;
            self.await_creation();
        }
        for resource in self.remains.resources.clone() {
            self.delete(&resource)?;
        }
        self.remains.dirs.iter().try_for_each(|dir| remove_tree(dir.as_ref()))
    }

    fn await_creation(&self) {
        let (began, Some(container)) = (Instant::now(), self.remains.resources.first()) else {
            return;
        };
        while self.request(container).is_ok_and(|status| status == 404)
            && began.elapsed() < CREATION_TIME
        {
            sleep(A_WHILE);
        }
    }

    fn delete(&mut self, resource: &str) -> io::Result<()> {
        let (began, mut refused) = (Instant::now(), None);
        loop {
            match self.request(resource) {
                Ok(200..300 | 404) => return Ok(()),
                // The engine may be removing it too, or not have seen it end yet.
                Ok(_) if refused.get_or_insert_with(Instant::now).elapsed() < REMOVAL_TIME => {
                    sleep(BRIEFLY);
                }
                Ok(status) => return Err(io::Error::other(format!("status {status}"))),
                Err(error) if began.elapsed() >= self.patience || !self.is_recorded() => {
                    return Err(error);
                }
                Err(_) => {
                    sleep(A_WHILE);
                    if self.guest.take_if(|guest| has_ended(guest)).is_some() {
                        release_lock()?;
                        // Nobody may be listening.
                        let _ = self.control.write_all(&[0]);
                    }
                }
            }
        }
    }

    /// If not, a sweep has done our work, or Outboard's state was deleted.
    fn is_recorded(&self) -> bool {
        self.remains.dirs.last().is_some_and(|dir| Path::new(dir).exists())
    }

    /// Returns the answer's status. An HTTP client would double the size of the guest.
    fn request(&self, resource: &str) -> io::Result<u16> {
        let mut engine = UnixStream::connect(&self.remains.socket)?;
        engine.set_read_timeout(Some(REMOVAL_TIME))?;
        engine
            .write_all(format!("DELETE {resource} HTTP/1.0\r\nHost: engine\r\n\r\n").as_bytes())?;
        let mut answer = Vec::new();
        engine.take(1 << 16).read_to_end(&mut answer)?;
        let status = String::from_utf8_lossy(&answer).split(' ').nth(1).map(str::parse);
        status.and_then(Result::ok).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

/// The kernel lets a namespace's first process end only after all the others.
fn has_ended(guest: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(guest, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

fn release_lock() -> io::Result<()> {
    silence(&[rustix::stdio::dup2_stdin, rustix::stdio::dup2_stdout])
}

/// Commands may have closed directories to their owner.
fn remove_tree(top: &Path) -> io::Result<()> {
    let remove = || match fs::remove_dir_all(top) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    };
    if remove().is_ok() {
        return Ok(());
    }
    let mut dirs = vec![top.to_owned()];
    while let Some(dir) = dirs.pop() {
        fs::set_permissions(&dir, Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(&dir)?.flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        dirs.extend(below.map(|entry| entry.path()));
    }
    remove()
}
