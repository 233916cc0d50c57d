//! Passing descriptors over a Unix socket, one to a byte.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

pub fn send(socket: impl AsFd, fd: impl AsFd) -> io::Result<()> {
    send_with(socket, &[0], Some(fd))
}

/// For a peer that wants the descriptor on a message, which must be short enough to go whole.
pub fn send_with(socket: impl AsFd, message: &[u8], fd: Option<impl AsFd>) -> io::Result<()> {
    let fds = fd.as_ref().map(|fd| [fd.as_fd()]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    fds.iter().for_each(|fds| _ = ancillary.push(SendAncillaryMessage::ScmRights(fds)));
    rustix::net::sendmsg(socket, &[IoSlice::new(message)], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub fn receive(socket: impl AsFd) -> io::Result<OwnedFd> {
    receive_any(socket)?.ok_or_else(|| io::Error::other("no descriptor came"))
}

/// `None` for a byte that carries nothing, and at the stream's end.
pub fn receive_any(socket: impl AsFd) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let (mut byte, flags) = ([0], RecvFlags::CMSG_CLOEXEC);
    let received =
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut byte)], &mut ancillary, flags)?;
    // The kernel drops a descriptor for which this process has no room.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(rustix::io::Errno::MFILE.into());
    }
    Ok(ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    }))
}
