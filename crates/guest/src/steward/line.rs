//! The steward's way to Outboard: stdin and stdout, unless the guest of a pod needs those.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use outboard_wire::remote::SILENCE_SECONDS;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

static SOCKET: OnceLock<File> = OnceLock::new();

pub fn replace(socket: OwnedFd) {
    SOCKET.get_or_init(|| socket.into());
}

pub fn write(bytes: &[u8]) -> io::Result<()> {
    // Its lock keeps messages apart on the socket too.
    let mut out = io::stdout().lock();
    match SOCKET.get() {
        Some(mut socket) => socket.write_all(bytes),
        None => out.write_all(bytes).and_then(|()| out.flush()),
    }
}

/// Fails after a long silence: what carries the line may never notice that it is dead.
pub fn await_input(input: BorrowedFd) -> io::Result<()> {
    let most = Timespec { tv_sec: SILENCE_SECONDS, tv_nsec: 0 };
    match retry_on_intr(|| poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&most)))? {
        0 => Err(io::ErrorKind::TimedOut.into()),
        _ => Ok(()),
    }
}

pub struct Input {
    pub ends_in_silence: bool,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let input = SOCKET.get().map_or(rustix::stdio::stdin(), AsFd::as_fd);
        if self.ends_in_silence {
            await_input(input)?;
        }
        Ok(rustix::io::read(input, buffer)?)
    }
}
