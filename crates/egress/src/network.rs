//! The only code that looks up a name or opens a socket.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use outboard_policy::net::Host;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::limits::DIAL_TIMEOUT;

/// How long one address is tried alone before the next joins the race (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

#[async_trait]
pub trait Network: Send + Sync {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>>;
    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream>;
}

pub struct SystemNetwork;

#[async_trait]
impl Network for SystemNetwork {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect())
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        TcpStream::connect(address).await
    }
}

pub(crate) async fn resolve(
    network: &dyn Network,
    host: &Host,
    limit: Duration,
) -> io::Result<Vec<IpAddr>> {
    match host {
        Host::Ip(address) => Ok(vec![*address]),
        // No resolver gets a say in what `localhost` is (RFC 6761).
        _ if host.is_loopback() => Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        Host::Name(name) => within(limit, network.resolve(name)).await,
    }
}

/// Connects to whichever address answers first.
pub(crate) async fn dial(
    network: &dyn Network,
    addresses: &[IpAddr],
    port: u16,
) -> io::Result<TcpStream> {
    let race = async {
        let mut waiting = addresses.iter();
        let mut attempts = FuturesUnordered::new();
        let mut first_error = None;
        loop {
            attempts.extend(waiting.next().map(|&ip| network.dial(SocketAddr::new(ip, port))));
            match timeout(HEAD_START, attempts.next()).await {
                Ok(Some(Ok(stream))) => return Ok(stream),
                Ok(Some(Err(error))) => first_error = first_error.or(Some(error)),
                Ok(None) => {
                    return Err(first_error.unwrap_or(io::Error::other("it has no address")));
                }
                Err(_) => {}
            }
        }
    };
    let stream = within(DIAL_TIMEOUT, race).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        let message = format!("no answer within {} s", limit.as_secs());
        Err(io::Error::new(io::ErrorKind::TimedOut, message))
    })
}
