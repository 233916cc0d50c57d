//! A connection to one endpoint, by CONNECT or by a relayed loopback port. Its first bytes tell
//! whether it is TLS, HTTP or something else.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use outboard_policy::net::{Endpoint, Refusal, RefusalKind};
use rustls::server::Acceptor;
use tokio::io::AsyncWriteExt;

use crate::admit::Access;
use crate::conversation::Conversation;
use crate::error::Failure;
use crate::limits::{HANDSHAKE_TIMEOUT, HEAD_TIMEOUT, MAX_HEAD_BYTES};
use crate::network::within;
use crate::origin::Origin;
use crate::proxy::Proxy;
use crate::route::Route;
use crate::stream::Stream;

/// A TLS record with the fatal alert `access_denied`.
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

pub struct Tunnel {
    // Before the route, so that it is closed before the ticket is dropped.
    server: Stream,
    dialled: Instant,
    route: Arc<Route>,
}

impl Tunnel {
    /// Dials at once, so that a failure can still be told in HTTP.
    pub async fn open(proxy: &Proxy, access: &Access, to: Endpoint) -> Result<Self, Failure> {
        let route = Route::open(proxy, access, to).await?;
        Ok(Tunnel { server: route.dial().await?, dialled: Instant::now(), route })
    }

    pub async fn run(mut self, mut client: Stream) -> io::Result<()> {
        // Raw bytes would pass the rules, and bring back a secret that was sent in the clear.
        let is_http_only = self.route.rules.restricts() || self.route.reveals_secrets(false);
        if is_http_only {
            within(HEAD_TIMEOUT, client.peek_more()).await?;
        } else {
            // SMTP, SSH and MySQL servers speak first.
            tokio::select! {
                biased;
                first = client.peek_more() => first?,
                first = self.server.peek_more() => first?,
            };
        }

        if is_tls(client.peeked()) {
            if check_hello(&self.route, &mut client).await.is_err() {
                client.write_all(&ACCESS_DENIED).await?;
                return client.shutdown().await;
            }
            if self.route.is_inspected() {
                let authority = self.route.proxy.authority().map_err(io::Error::other)?;
                let acceptor = authority.acceptor(&self.route.to.host).map_err(io::Error::other)?;
                let opened = within(HANDSHAKE_TIMEOUT, acceptor.accept(client)).await?;
                self.converse(Stream::new(opened), true).await;
                return Ok(());
            }
        } else if is_http(client.peeked()) || is_http_only {
            self.converse(client, false).await;
            return Ok(());
        }
        client.splice(self.server).await;
        Ok(())
    }

    async fn converse(self, client: Stream, tls: bool) {
        let origin = Origin::new(self.route, tls, Some((self.server, self.dialled)));
        Conversation::pinned(origin).run(client).await;
    }
}

/// One address often serves many names, and the handshake chooses among them.
async fn check_hello(route: &Route, client: &mut Stream) -> Result<(), Refusal> {
    match within(HANDSHAKE_TIMEOUT, server_name(client)).await {
        Ok(Some(name)) => route.check_claim("the TLS handshake", name.as_bytes()),
        Ok(None) => Ok(()),
        Err(error) => {
            let reason = format!("its TLS handshake cannot be read: {error}");
            Err(route.access.refuse(Refusal::new(RefusalKind::Malformed, &route.to, reason)))
        }
    }
}

/// Any kind of record, so that one sent ahead of the ClientHello does not hide it.
fn is_tls(first: &[u8]) -> bool {
    matches!(first, [20..=23] | [20..=23, 3, ..])
}

/// Whether this starts like `METHOD /path` or `METHOD http://…`.
pub fn is_http(first: &[u8]) -> bool {
    let method = first.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    method > 0 && [&b" /"[..], b" http://"].iter().any(|next| first[method..].starts_with(next))
}

/// Peeks at a whole ClientHello, for the name in it.
async fn server_name(client: &mut Stream) -> io::Result<Option<String>> {
    let mut acceptor = Acceptor::default();
    let mut fed = 0;
    loop {
        if fed == client.peeked().len() && client.peek_more().await?.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let count = acceptor.read_tls(&mut &client.peeked()[fed..])?;
        fed += count;
        if let Some(hello) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok(hello.client_hello().server_name().map(str::to_owned));
        }
        if count == 0 || fed > MAX_HEAD_BYTES {
            return Err(io::Error::other("it is too long"));
        }
    }
}
