//! Loopback ports whose connections are carried over the link.
//!
//! The host asks for one connection at a time, so those that it has no room for wait in the
//! kernel's queue and cost the guest nothing.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use outboard_wire::message::Reply;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use crate::link::{CHUNK, Channel, Input};

/// Connections that may wait for the host.
const BACKLOG: i32 = 4096;
/// The pause after running out of descriptors or memory.
const RETRY_AFTER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Relay {
    listeners: OnceLock<Vec<(u16, TcpListener)>>,
}

impl Relay {
    pub fn listen(&self, ports: &[u16]) -> io::Result<()> {
        // The new owner of a saved machine asks again.
        let is_open =
            |port| self.listeners.get().is_some_and(|all| all.iter().any(|it| it.0 == port));
        if !ports.is_empty() && ports.iter().copied().all(is_open) {
            return Ok(());
        }
        self.listeners.set(bind(ports)?).map_err(|_| ErrorKind::AlreadyExists.into())
    }

    /// Waits for a connection, and carries it until both directions have ended.
    pub fn carry_next(&self, mut channel: Channel) {
        while !channel.wants_kill() {
            match self.accept(&channel) {
                Ok(Some((port, socket, bell))) => {
                    if channel.send(&Reply::Accepted { port }).is_ok() {
                        // An error is the client's going away, which the `Close` reports.
                        let _ = carry(&socket, &mut channel, &bell);
                    }
                    return;
                }
                Ok(None) => return,
                Err(_) => std::thread::sleep(RETRY_AFTER),
            }
        }
    }

    fn accept(&self, channel: &Channel) -> io::Result<Option<(u16, TcpStream, Arc<OwnedFd>)>> {
        let listeners = self.listeners.get().map_or(&[][..], Vec::as_slice);
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let bell = channel.ring(&Arc::new(bell));
        while !channel.wants_kill() {
            for (port, listener) in listeners {
                if let Some((socket, _)) = unless_busy(listener.accept())? {
                    return Ok(Some((*port, socket, bell)));
                }
            }
            let ready = listeners.iter().map(|(_, listener)| PollFd::new(listener, PollFlags::IN));
            wait(ready, &bell);
        }
        Ok(None)
    }
}

/// Sockets that never block, each with its port.
pub fn bind(ports: &[u16]) -> io::Result<Vec<(u16, TcpListener)>> {
    let mut listeners = Vec::new();
    for &port in ports {
        let named = |error| io::Error::other(format!("port {port}: {error}"));
        listeners.push((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(named)?));
        // A kernel may have no IPv6.
        listeners.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, port)).map(|six| (port, six)));
    }
    for (_, listener) in &listeners {
        listener.set_nonblocking(true)?;
        rustix::net::listen(listener, BACKLOG)?;
    }
    Ok(listeners)
}

pub fn carry(mut socket: &TcpStream, channel: &mut Channel, bell: &OwnedFd) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    let (mut pending, mut written, mut buffer) = (Vec::new(), 0, vec![0; CHUNK]);
    let (mut reading, mut writing) = (true, true);
    while !channel.cancelled().load(Ordering::Relaxed) {
        let mut moved = false;
        if writing && written == pending.len() {
            match channel.input() {
                Input::Bytes(bytes) => (pending, written, moved) = (bytes, 0, true),
                Input::NotYet => {}
                Input::Ended => {
                    socket.shutdown(Shutdown::Write)?;
                    writing = false;
                }
            }
        }
        if written < pending.len()
            && let Some(count) = unless_busy(socket.write(&pending[written..]))?
        {
            (written, moved) = (written + count, true);
        }
        if reading
            && channel.has_credit()
            && let Some(count) = unless_busy(socket.read(&mut buffer))?
        {
            (reading, moved) = (count > 0, true);
            let reply = if reading { Reply::Bytes(buffer[..count].to_vec()) } else { Reply::Done };
            channel.send(&reply).map_err(|_| ErrorKind::BrokenPipe)?;
        }
        // A kill says that the host reads no more. What it wrote before is still delivered.
        if !writing && (!reading || channel.wants_kill()) {
            break;
        }
        if !moved {
            let mut interest = PollFlags::empty();
            interest.set(PollFlags::IN, reading && channel.has_credit());
            interest.set(PollFlags::OUT, written < pending.len());
            // With no interest, a hang-up would wake us again and again.
            wait((!interest.is_empty()).then(|| PollFd::new(&socket, interest)), bell);
        }
    }
    Ok(())
}

/// Until a socket is ready or the host has sent something. It may return early.
fn wait<'a>(sockets: impl IntoIterator<Item = PollFd<'a>>, bell: &'a OwnedFd) {
    let mut fds: Vec<_> = sockets.into_iter().chain([PollFd::new(bell, PollFlags::IN)]).collect();
    let _ = poll(&mut fds, None);
    let _ = rustix::io::read(bell, &mut [0; 8]);
}

fn unless_busy<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
