//! Passing a request on to its session's home, with its streams and upgrades.
//!
//! The home checks the client's key again, so a node lends a request no right of its own.

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, UPGRADE};
use axum::http::{Request, StatusCode, Version};
use axum::response::Response;
use futures_util::future::{BoxFuture, Shared};
use futures_util::{FutureExt, StreamExt};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use outboard_core::SessionId;
use outboard_runtime::hop;
use outboard_runtime::hosted::cluster::Peer;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use super::{Claim, FORWARDED, moved};
use crate::{App, Error, Result};

/// Then it is asked again where the home is.
const DIAL_PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(200);

/// On each request that another node has sent. Such a one is never forwarded, so none can loop.
#[derive(Clone, Copy)]
pub struct FromPeer;

pub enum Home {
    /// And stays here while this is kept.
    Here(Claim),
    There(Line),
}

/// A connection to a node that has just proved to be alive.
pub struct Line {
    sender: SendRequest<Body>,
    gone: Shared<BoxFuture<'static, ()>>,
}

/// A session that has no home gets this node. If its home has failed, this waits for the takeover.
pub async fn find_home(app: &App, id: SessionId, is_from_peer: bool) -> Result<Home> {
    let (claim, settings) = (app.cluster.home(id), &app.settings);
    let deadline = Instant::now() + settings.lease + settings.patience;
    loop {
        let Some(peer) = claim.take().await? else { return Ok(Home::Here(claim)) };
        if is_from_peer {
            return Err(moved());
        }
        match dial(app, &peer).await {
            Ok(line) => return Ok(Home::There(line)),
            Err(_) if Instant::now() < deadline && !app.stopping.is_cancelled() => {
                sleep(PAUSE).await;
            }
            Err(error) => {
                app.telemetry.metrics.count(FORWARDED, &[("outcome", "unreachable")], 1);
                let address = peer.address;
                (settings.log)(&format!(
                    "cannot reach the node at {address}: {error}; check its --node-address"
                ));
                return Err(Error::unavailable("the session's node cannot be reached; try again"));
            }
        }
    }
}

pub async fn dial(app: &App, peer: &Peer) -> io::Result<Line> {
    let member = app.cluster.member.get().ok_or(io::ErrorKind::NotConnected)?;
    let gone = member.node.gone(peer).boxed().shared();
    let connecting = async {
        let socket = TcpStream::connect(peer.address.as_str()).await?;
        socket.set_nodelay(true)?;
        let name = ServerName::from(socket.peer_addr()?.ip());
        let stream = TlsConnector::from(member.link.client.clone()).connect(name, socket).await?;
        handshake(TokioIo::new(stream)).await.map_err(io::Error::other)
    };
    let (sender, conversation) = tokio::select! {
        connected = timeout(DIAL_PATIENCE, connecting) => connected??,
        () = gone.clone() => return Err(io::ErrorKind::ConnectionAborted.into()),
    };
    // The kernel of a stopped node would keep the connection open for ever.
    let end = gone.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = conversation.with_upgrades() => {}
            () = end => {}
        }
    });
    Ok(Line { sender, gone })
}

impl Line {
    /// `upgrade` is the client's side of a protocol that the request may ask for.
    pub async fn send(
        mut self,
        app: &App,
        mut request: Request<Body>,
        upgrade: Option<OnUpgrade>,
    ) -> Result<Response> {
        let asked = request.headers().get(UPGRADE).filter(|_| upgrade.is_some()).cloned();
        hop::strip(request.headers_mut(), asked);
        *request.version_mut() = Version::HTTP_11;
        let answered = self.sender.send_request(request).await;
        let outcome = if answered.is_ok() { "answered" } else { "broken" };
        app.telemetry.metrics.count(FORWARDED, &[("outcome", outcome)], 1);
        let broken = "the session's node gave no answer, and the request may have taken effect";
        let mut response = answered.map_err(|_| Error::unavailable(broken))?;

        let mut agreed = None;
        if let Some(near) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS)
        {
            agreed = response.headers().get(UPGRADE).cloned();
            tokio::spawn(splice(near, hyper::upgrade::on(&mut response), self.gone));
        }
        hop::strip(response.headers_mut(), agreed);
        let kind = response.headers().get(CONTENT_TYPE);
        if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return Ok(response.map(Body::new));
        }
        // It has no end that a drain could wait for.
        let stopping = app.stopping.clone().cancelled_owned();
        let events = |body| Body::new(body).into_data_stream().take_until(stopping);
        Ok(response.map(|body| Body::from_stream(events(body))))
    }
}

async fn splice(near: OnUpgrade, far: OnUpgrade, gone: impl Future<Output = ()>) {
    let Ok((near, far)) = tokio::try_join!(near, far) else { return };
    let (mut near, mut far) = (TokioIo::new(near), TokioIo::new(far));
    tokio::select! {
        () = gone => {}
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
    }
}
