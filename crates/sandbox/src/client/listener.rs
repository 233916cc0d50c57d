//! The loopback ports that lead out of a sandbox, from the host's side.
//!
//! Where the sandbox shares the host's kernel, its launcher hands over the listening sockets, and
//! no byte passes the guest. Anywhere else the guest listens, and relays.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use outboard_wire::frame::{self, MAX_PIECE};
use outboard_wire::message::{Reply, Request};
use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::either::Either;

use super::{Connection, Guest, Lost};

/// The most connections of one sandbox that are served at once. More wait in the kernel's queue.
pub const MAX_RELAYED: usize = 256;
/// The pause after running out of descriptors or memory.
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub type Duplex = Either<TcpStream, DuplexStream>;

pub struct Listener {
    guest: Guest,
    /// Empty if the guest listens.
    sockets: Vec<TcpListener>,
    places: Arc<Semaphore>,
}

/// Dropping it closes the connection.
pub struct Client {
    port: u16,
    way: Way,
    _place: OwnedSemaphorePermit,
}

enum Way {
    Direct(TcpStream, Guest),
    Relayed(Connection),
}

impl Guest {
    pub(super) fn leads_out(&self, port: u16) -> bool {
        self.0.exits.get().is_some_and(|exits| exits.contains(&port))
    }

    /// Listens on these loopback ports for as long as the sandbox lives. Works once. `sockets` are
    /// those that its launcher opened on them, if it did.
    pub async fn listen(
        &self,
        ports: Vec<u16>,
        sockets: Vec<TcpListener>,
    ) -> Result<io::Result<Listener>, Lost> {
        self.0.exits.get_or_init(|| ports.clone());
        if sockets.is_empty() {
            match self.ask_quick(&frame::encode(&Request::Listen(ports))).await? {
                (Reply::Done, _) => {}
                (Reply::Failed(error), _) => return Ok(Err(error.into())),
                (_, channel) => return Err(channel.wrong_reply()),
            }
        }
        let places = Arc::new(Semaphore::new(MAX_RELAYED));
        Ok(Ok(Listener { guest: self.clone(), sockets, places }))
    }
}

impl Listener {
    /// Cancelling it may drop a client that has just connected.
    pub async fn accept(&self) -> Result<Client, Lost> {
        let next = async {
            let place = self.places.clone().acquire_owned().await.expect("it is never closed");
            let (port, way) = match self.sockets.is_empty() {
                true => self.relayed().await?,
                false => self.direct().await,
            };
            Ok(Client { port, way, _place: place })
        };
        tokio::select! {
            biased;
            lost = self.guest.lost() => Err(lost),
            client = next => client,
        }
    }

    async fn direct(&self) -> (u16, Way) {
        let any = |context: &mut Context| {
            let mut polled = self.sockets.iter().map(|socket| socket.poll_accept(context));
            polled.find(Poll::is_ready).unwrap_or(Poll::Pending)
        };
        loop {
            let accepted = poll_fn(any).await.and_then(|(stream, _)| {
                stream.set_nodelay(true)?;
                Ok((stream.local_addr()?.port(), Way::Direct(stream, self.guest.clone())))
            });
            match accepted {
                Ok(accepted) => return accepted,
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
    }

    async fn relayed(&self) -> Result<(u16, Way), Lost> {
        let mut channel = self.guest.0.link.open()?;
        channel.sender.send(&frame::encode(&Request::Accept)).await?;
        match channel.receive(MAX_PIECE).await? {
            Reply::Accepted { port } if self.guest.leads_out(port) => {
                Ok((port, Way::Relayed(Connection(channel))))
            }
            Reply::Accepted { .. } => {
                Err(channel.lie("a connection to a port that is not relayed"))
            }
            _ => Err(channel.wrong_reply()),
        }
    }
}

impl Client {
    /// One of those given to `listen`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Gives `server` the client's byte stream. It is dropped if the sandbox ends first.
    pub async fn serve<F: Future<Output = ()>>(self, server: impl FnOnce(Duplex) -> F) {
        match self.way {
            Way::Relayed(connection) => connection.serve(|it| server(Either::Right(it))).await,
            Way::Direct(stream, guest) => tokio::select! {
                () = server(Either::Left(stream)) => {}
                _ = guest.lost() => {}
            },
        }
    }
}
