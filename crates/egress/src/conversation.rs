//! The HTTP side of one client's connection.

use std::io;

use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use outboard_policy::net::{Endpoint, Refusal, RefusalKind};
use tokio::sync::Mutex;

use crate::admit::Access;
use crate::body::{self, Body};
use crate::error::Failure;
use crate::forward::Forwarder;
use crate::limits::{HEAD_TIMEOUT, MAX_HEAD_BYTES, MAX_HEADERS};
use crate::origin::Origin;
use crate::proxy::Proxy;
use crate::reply;
use crate::route::Route;
use crate::stream::Stream;
use crate::tunnel::Tunnel;

pub struct Conversation {
    proxy: Proxy,
    access: Access,
    /// Whether the client believes that it is talking to the origin itself.
    pinned: bool,
    /// For the origin that was asked last.
    forwarder: Option<Forwarder>,
    connected: Option<(OnUpgrade, Tunnel)>,
}

impl Conversation {
    /// With a client of the proxy port, whose every request says where it goes.
    pub fn open(proxy: Proxy, access: Access) -> Self {
        Conversation { proxy, access, pinned: false, forwarder: None, connected: None }
    }

    /// With a client inside a tunnel to `origin`.
    pub fn pinned(origin: Origin) -> Self {
        let open = Self::open(origin.route.proxy.clone(), origin.route.access.clone());
        Conversation { pinned: true, forwarder: Some(Forwarder::new(origin)), ..open }
    }

    /// Serves the client to the end, unless it is granted a tunnel.
    pub async fn run(self, client: Stream) -> Option<(Stream, Tunnel)> {
        // HTTP/1 asks one thing at a time, so this lock is never contended.
        let shared = Mutex::new(self);
        let service = service_fn(|request| async { shared.lock().await.answer(request).await });
        server().serve_connection(TokioIo::new(client), service).with_upgrades().await.ok()?;

        let Conversation { connected, mut forwarder, .. } = shared.into_inner();
        if let Some((client, tunnel)) = connected {
            return Some((upgraded(client).await?, tunnel));
        }
        let (client, server) = forwarder.as_mut()?.upgraded.take()?;
        upgraded(client).await?.splice(upgraded(server).await?).await;
        None
    }

    async fn answer(&mut self, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let answer = match *request.method() {
            Method::CONNECT => self.connect(request).await,
            _ => self.forward(request).await,
        };
        match answer {
            Ok(response) => Ok(response),
            // Hang up as the origin did: the client knows whether its request is safe to repeat.
            Err(failure) if self.forwarder.as_ref().is_some_and(|last| last.origin.hung_up) => {
                Err(io::Error::other(failure))
            }
            Err(failure) => Ok(reply::failure(&self.proxy, &failure)),
        }
    }

    async fn connect(&mut self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        if self.pinned {
            return Err(self.malformed(request.uri(), "a tunnel cannot hold another").into());
        }
        let to = self.destination(request.uri(), 443)?;
        self.forwarder = None;
        let tunnel = Tunnel::open(&self.proxy, &self.access, to).await?;
        self.connected = Some((hyper::upgrade::on(request), tunnel));
        Ok(Response::new(body::whole("")))
    }

    async fn forward(&mut self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let forwarder = match self.forwarder.take() {
            Some(forwarder) if self.pinned => forwarder,
            last => self.forwarder_for(request.uri(), last).await?,
        };
        self.forwarder.insert(forwarder).forward(request).await
    }

    async fn forwarder_for(
        &mut self,
        uri: &Uri,
        last: Option<Forwarder>,
    ) -> Result<Forwarder, Failure> {
        let (tls, default_port) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(self.malformed(uri, "a proxy needs a whole http or https URL").into()),
        };
        let to = self.destination(uri, default_port)?;
        if let Some(same) = last.filter(|last| last.origin.route.to == to && last.origin.tls == tls)
        {
            return Ok(same);
        }
        let route = Route::open(&self.proxy, &self.access, to).await?;
        Ok(Forwarder::new(Origin::new(route, tls, None)))
    }

    fn destination(&self, uri: &Uri, default_port: u16) -> Result<Endpoint, Refusal> {
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        Endpoint::with_default_port(authority, default_port)
            .map_err(|error| self.malformed(uri, &error.to_string()))
    }

    fn malformed(&self, uri: &Uri, reason: &str) -> Refusal {
        let target = format!("{:.200}", uri.to_string());
        self.access.refuse(Refusal::new(RefusalKind::Malformed, target, reason))
    }
}

/// Gives the client's first request this answer, and closes.
pub async fn turn_away(client: Stream, answer: impl Fn() -> Response<Body>) {
    let service = service_fn(|_| std::future::ready(io::Result::Ok(answer())));
    let _ = server().keep_alive(false).serve_connection(TokioIo::new(client), service).await;
}

fn server() -> Builder {
    let mut builder = Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .auto_date_header(false);
    builder
}

async fn upgraded(pending: OnUpgrade) -> Option<Stream> {
    Some(Stream::new(TokioIo::new(pending.await.ok()?)))
}
