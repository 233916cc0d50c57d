//! The way from an `exec` in one container of a pod to the first process of another.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use super::super::line;
use crate::container::complain;

/// Open only until the bridge has come, which is before any command runs.
const ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 61_427);
const PAUSE: Duration = Duration::from_millis(10);

/// Fails if the bridge does not come, and so the pod of a dead owner ends.
pub fn accept() -> io::Result<TcpStream> {
    let listener = TcpListener::bind(ADDRESS)?;
    line::await_input(listener.as_fd())?;
    let (socket, _) = listener.accept()?;
    socket.set_nodelay(true).map(|()| socket)
}

pub fn run() -> ExitCode {
    join().map_or_else(complain, |()| ExitCode::SUCCESS)
}

fn join() -> io::Result<()> {
    // The other container's image may take long to arrive. The pod's deletion ends the wait.
    let socket = loop {
        match TcpStream::connect(ADDRESS) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => thread::sleep(PAUSE),
            connected => break connected?,
        }
    };
    socket.set_nodelay(true)?;
    let down = socket.try_clone()?;
    thread::spawn(move || {
        pass_on(io::stdin(), &down);
        down.shutdown(Shutdown::Write)
    });
    pass_on(&socket, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    Ok(())
}

/// Until either side ends. `io::copy` would splice, which holds a pipe's lock while it waits.
fn pass_on(mut from: impl Read, mut to: impl Write) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && to.write_all(&buffer[..length]).is_ok()
    {}
}
