//! Accepting connections, and dropping those that stall.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{LazyConfigAcceptor, TlsAcceptor};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{Ends, Tls};
use crate::App;
use crate::cluster::{FromPeer, PROTOCOL};
use crate::envd::{self, Address, Upstream};

const MAX_CONNECTIONS: u32 = 10_000;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The first byte of TLS, with which no request begins.
const TLS_HANDSHAKE: u8 = 0x16;
/// After a failure to accept, such as for want of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// Until `stop` fires. What it returns ends with the last connection.
pub async fn accept(
    app: &Arc<App>,
    listener: TcpListener,
    mut tls: Option<Tls>,
    stop: &CancellationToken,
) -> impl Future<Output = ()> + use<> {
    let (router, room) = (super::router(app), Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match (accepted, Arc::clone(&room).try_acquire_owned()) {
            (Ok((socket, there)), Ok(place)) => {
                let ends = socket.local_addr().ok().map(|here| Ends { here, there });
                _ = socket.set_nodelay(true);
                let (app, router) = (Arc::clone(app), router.clone());
                let tls = tls.as_mut().map(|tls| tls.acceptor(app.settings.log));
                tokio::spawn(async move {
                    let greeting = timeout(app.settings.patience, greet(&app, socket, tls));
                    match app.stopping.run_until_cancelled(greeting).await {
                        Some(Ok(Ok(Greeted::Plain(stream)))) => {
                            converse(&app, router, stream, None, ends).await;
                        }
                        Some(Ok(Ok(Greeted::Secure(stream, peer)))) => {
                            converse(&app, router, stream, peer, ends).await;
                        }
                        _ => {}
                    }
                    drop(place);
                });
            }
            (Ok(_), Err(_)) => {}
            (Err(error), _) => {
                (app.settings.log)(&format!("cannot accept a connection: {error}"));
                sleep(PAUSE).await;
            }
        }
    }
    async move { drop(room.acquire_many(MAX_CONNECTIONS).await) }
}

enum Greeted {
    Plain(Impatient<TcpStream>),
    Secure(Box<TlsStream<Impatient<TcpStream>>>, Option<FromPeer>),
}

/// Other nodes speak their own TLS on this port, whatever clients speak.
async fn greet(app: &App, socket: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<Greeted> {
    let (of_nodes, mut first) = (app.cluster.tls(), [0]);
    if tls.is_none() && of_nodes.is_some() {
        socket.peek(&mut first).await?;
    }
    let stream = Impatient { stream: socket, patience: app.settings.patience, stalled: None };
    if tls.is_none() && first != [TLS_HANDSHAKE] {
        return Ok(Greeted::Plain(stream));
    }
    let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
    let is_node = start.client_hello().alpn().is_some_and(|mut all| all.any(|it| it == PROTOCOL));
    let config = if is_node { of_nodes } else { tls.map(|tls| Arc::clone(tls.config())) };
    let stream = start.into_stream(config.ok_or(io::ErrorKind::InvalidData)?).await?;
    Ok(Greeted::Secure(Box::new(stream), is_node.then_some(FromPeer)))
}

async fn converse(
    app: &Arc<App>,
    router: Router,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Option<FromPeer>,
    ends: Option<Ends>,
) {
    let (patience, stream) = (app.settings.patience, TokioIo::new(stream));
    let upstream = Upstream::default();
    let service = service_fn(|mut request: Request<Incoming>| {
        if let Some(peer) = peer {
            request.extensions_mut().insert(peer);
        }
        if let Some(ends) = ends {
            request.extensions_mut().insert(ends);
        }
        async {
            match Address::of(&request, app.settings.sandbox_domain.as_deref()) {
                Some(address) => Ok(envd::answer(app, address, request, &upstream).await),
                None => router.clone().oneshot(request).await,
            }
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(stream, service).with_upgrades());
    if app.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
}

/// Fails a write of which the peer has taken nothing for too long.
struct Impatient<S> {
    stream: S,
    patience: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Impatient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Impatient<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(cx, bytes) {
            self.stalled = None;
            return Poll::Ready(written);
        }
        let patience = self.patience;
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
