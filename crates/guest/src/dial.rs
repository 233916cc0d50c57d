//! Connections from the host to a server on the sandbox's loopback.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use outboard_wire::message::Reply;
use rustix::event::{EventfdFlags, eventfd};

use crate::link::Channel;
use crate::relay::carry;

/// Only a server whose queue is full keeps a client waiting.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn run(port: u16, mut channel: Channel) {
    match connect(port) {
        Ok((socket, bell)) => {
            let bell = channel.ring(&Arc::new(bell));
            if channel.send(&Reply::Accepted { port }).is_ok() {
                // An error is the server's going away, which the `Close` reports.
                let _ = carry(&socket, &mut channel, &bell);
            }
        }
        Err(error) => channel.finish(&Reply::Failed(error.into())),
    }
}

fn connect(port: u16) -> io::Result<(TcpStream, OwnedFd)> {
    let to = |address: SocketAddr| TcpStream::connect_timeout(&address, PATIENCE);
    // A server on `localhost` may have taken either address.
    let socket = to((Ipv4Addr::LOCALHOST, port).into())
        .or_else(|four| to((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| four))?;
    Ok((socket, eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
}
