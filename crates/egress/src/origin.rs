//! An HTTP client for one route, which keeps its connection between requests.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use crate::body::Body;
use crate::error::Failure;
use crate::limits::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::route::Route;
use crate::stream::Stream;
use crate::upstream::WANTS_CREDENTIALS;

/// Servers soon hang up on a connection that says nothing.
const SPARE_LIFETIME: Duration = Duration::from_secs(2);

pub struct Origin {
    pub route: Arc<Route>,
    pub tls: bool,
    /// Dialled before there was a request to send.
    spare: Option<(Stream, Instant)>,
    link: Option<Link>,
    /// Admitting the connection counted as its first request.
    counted_first: bool,
    /// The server closed a kept connection just as a request went out on it.
    pub hung_up: bool,
}

struct Link {
    sender: SendRequest<Body>,
    /// Dropping it closes the connection.
    _driver: JoinSet<()>,
}

impl Origin {
    pub fn new(route: Arc<Route>, tls: bool, spare: Option<(Stream, Instant)>) -> Self {
        Origin { route, tls, spare, link: None, counted_first: false, hung_up: false }
    }

    /// Asks the rules and the gate whether this request may be made.
    pub async fn admit(&mut self, method: &str, path: &str) -> Result<(), Failure> {
        let Route { access, rules, to, .. } = &*self.route;
        rules.judge(method, path).map_err(|refusal| access.refuse(refusal))?;
        if std::mem::replace(&mut self.counted_first, true) {
            access.admit.request(to).await?;
        }
        Ok(())
    }

    /// The value of a `Host` header.
    pub fn authority(&self) -> String {
        match (self.tls, self.route.to.port) {
            (true, 443) | (false, 80) => self.route.to.host.to_string(),
            _ => self.route.to.to_string(),
        }
    }

    /// Sends a request whose URI is a path and query. Nothing is ever sent twice.
    pub async fn send(
        &mut self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Failure> {
        let route = self.route.clone();
        // Corporate proxies want plain HTTP as requests, and seldom tunnel to port 80.
        let relay = route.upstream().filter(|_| !self.tls);
        if let Some(upstream) = relay {
            let absolute = format!("http://{}{}", self.authority(), request.uri()).parse();
            *request.uri_mut() = absolute.map_err(|error| self.no_answer(&error))?;
            if let Some(Ok(value)) = upstream.authorization.as_deref().map(HeaderValue::from_str) {
                request.headers_mut().insert(PROXY_AUTHORIZATION, value);
            }
        }
        let response = self.exchange(request).await?;
        match relay {
            Some(upstream) if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(route.upstream_failed(upstream, &io::Error::other(WANTS_CREDENTIALS)))
            }
            _ => Ok(response),
        }
    }

    async fn exchange(
        &mut self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Failure> {
        if let Some(link) = &mut self.link
            && link.sender.ready().await.is_ok()
        {
            let mut error = match link.sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let Some(unsent) = error.take_message() else {
                let error = error.into_error();
                self.hung_up = !error.is_parse();
                return Err(self.no_answer(&error));
            };
            request = unsent;
        }
        let link = self.connect().await?;
        let answer = self.link.insert(link).sender.send_request(request).await;
        answer.map_err(|error| self.no_answer(&error))
    }

    async fn connect(&mut self) -> Result<Link, Failure> {
        let route = self.route.clone();
        let spare = self.spare.take().filter(|(_, dialled)| dialled.elapsed() < SPARE_LIFETIME);
        let mut stream = match (route.upstream().filter(|_| !self.tls), spare) {
            (Some(upstream), _) => route.dial_upstream(upstream).await?,
            (None, Some((stream, _))) => stream,
            (None, None) => route.dial().await?,
        };
        if self.tls {
            let secured = route.proxy.load_trust().await?.connect(&route.to.host, stream).await;
            let failed = |error| Failure::because(format!("TLS with {} failed", route.to), &error);
            stream = secured.map_err(failed)?;
        }
        let handshake = Builder::new()
            .preserve_header_case(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_headers(MAX_HEADERS)
            .max_header_size(MAX_HEAD_BYTES)
            .handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(|error| self.no_answer(&error))?;
        let mut driver = JoinSet::new();
        driver.spawn(async move {
            // An error reaches the request or the body that it interrupts.
            let _ = connection.with_upgrades().await;
            // The ticket must outlive the socket.
            drop(route);
        });
        Ok(Link { sender, _driver: driver })
    }

    fn no_answer(&self, error: &dyn std::error::Error) -> Failure {
        Failure::because(format!("the request to {} failed", self.route.to), error)
    }
}
