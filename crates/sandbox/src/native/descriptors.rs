//! Descriptors on their way to and from a launcher, one to a byte.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use tokio::io::Interest;
use tokio::net::{TcpListener, UnixStream};

pub fn send_descriptor(control: &impl AsFd, fd: &OwnedFd) -> io::Result<()> {
    let fds = [fd.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&fds));
    rustix::net::sendmsg(control, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Reads up to a byte that carries nothing, or to the end of a launcher that has failed.
pub async fn receive_listeners(link: &UnixStream) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    while let Some(socket) = link.async_io(Interest::READABLE, || receive(link)).await? {
        listeners.push(TcpListener::from_std(socket.into())?);
    }
    Ok(listeners)
}

fn receive(link: &UnixStream) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let (mut byte, flags) = ([0], RecvFlags::CMSG_CLOEXEC);
    let received =
        rustix::net::recvmsg(link, &mut [IoSliceMut::new(&mut byte)], &mut ancillary, flags)?;
    // The kernel drops a descriptor for which this process has no room.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(rustix::io::Errno::MFILE.into());
    }
    Ok(ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    }))
}
