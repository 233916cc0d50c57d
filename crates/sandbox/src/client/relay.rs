//! Connections on a sandbox's loopback that its guest carries over the link.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use outboard_wire::frame::{self, Body, MAX_PIECE};
use outboard_wire::message::{Reply, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};

use super::link::{Channel, Sender};
use super::{Guest, Lost};

/// What may lie between a connection's server and the link, in each direction.
const BUFFER: usize = 4 * MAX_PIECE;

/// Dropping it closes the socket inside.
pub struct Connection(pub(super) Channel);

impl Guest {
    /// Connects to a server inside, which then has the part of the client in [`Connection::serve`].
    pub async fn dial(&self, port: u16) -> Result<io::Result<Connection>, Lost> {
        // That would lend the session's secrets to whoever connects, or make a loop.
        if self.leads_out(port) {
            let reason = "that port leads out of the sandbox, through the proxy";
            return Ok(Err(io::Error::other(reason)));
        }
        match self.ask_quick(&frame::encode(&Request::Dial(port))).await? {
            (Reply::Accepted { .. }, channel) => Ok(Ok(Connection(channel))),
            (Reply::Failed(error), _) => Ok(Err(error.into())),
            (_, channel) => Err(channel.wrong_reply()),
        }
    }
}

impl Connection {
    /// Gives `server` the client's byte stream. If the client breaks off, `server` is dropped.
    pub async fn serve<F: Future<Output = ()>>(mut self, server: impl FnOnce(DuplexStream) -> F) {
        let (ours, theirs) = tokio::io::duplex(BUFFER);
        let (from_server, to_server) = tokio::io::split(ours);
        let (sender, answered) = (self.0.sender.clone(), AtomicBool::new(false));
        let mut serving = std::pin::pin!(async {
            tokio::join!(server(theirs), async {
                to_client(from_server, &sender).await;
                answered.store(true, Ordering::Relaxed);
                sender.signal(Body::EndInput);
            });
            sender.signal(Body::Kill);
        });
        let mut receiving = std::pin::pin!(from_client(&mut self.0, to_server));
        tokio::select! {
            // Closing the channel now would discard what the guest has yet to deliver.
            () = &mut serving => drop(receiving.await),
            whole = &mut receiving => {
                if whole && answered.load(Ordering::Relaxed) {
                    serving.await;
                }
            }
        }
    }
}

async fn to_client(mut server: ReadHalf<DuplexStream>, sender: &Sender) {
    let mut buffer = Vec::with_capacity(MAX_PIECE);
    while matches!(server.read_buf(&mut buffer).await, Ok(1..))
        && sender.send(&buffer).await.is_ok()
    {
        buffer.clear();
    }
}

/// Runs until the guest closes the channel. Returns whether the client's bytes came to their end.
async fn from_client(channel: &mut Channel, mut server: WriteHalf<DuplexStream>) -> bool {
    let mut ended = false;
    loop {
        // Writes fail only when the server has gone, and then nobody wants the bytes.
        match channel.receive_until_closed(MAX_PIECE).await {
            Ok(Some(Reply::Bytes(bytes))) if !ended => drop(server.write_all(&bytes).await),
            Ok(Some(Reply::Done)) if !ended => {
                ended = true;
                drop(server.shutdown().await);
            }
            Ok(Some(_)) => drop(channel.wrong_reply()),
            Ok(None) => return ended,
            Err(_) => return false,
        }
    }
}
