//! HTTP to a server inside a sandbox, upgrades to WebSocket included.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex, Weak};

use axum::body::Body;
use axum::http::header::{HOST, UPGRADE};
use axum::http::{HeaderValue, Request, StatusCode, Uri, Version};
use axum::response::Response;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use outboard_core::text::headline;
use outboard_runtime::hop;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::access::is_same;
use super::address::{ID_HEADER, PORT_HEADER};
use super::{Address, Fault, Result};
use crate::sandboxes::Live;
use crate::{App, lock};

const TOKEN_HEADER: &str = "e2b-traffic-access-token";
/// Fewer than the gate lets in, so that visitors cannot keep the owner out.
const MAX_CONNECTIONS: usize = 128;
/// On our origin these are meant for us, or for a proxy before us.
const CREDENTIALS: [&str; 4] = ["authorization", "cookie", "x-access-token", "x-api-key"];
/// A sandbox's page must not act in the name of the server's own origin.
const ON_OUR_ORIGIN: [(&str, &str); 3] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "sandbox"),
    ("x-content-type-options", "nosniff"),
];

pub struct Places(Arc<Semaphore>);

impl Default for Places {
    fn default() -> Places {
        Places(Arc::new(Semaphore::new(MAX_CONNECTIONS)))
    }
}

/// The connection inside that a client's connection used last. Each new one passes the gate.
#[derive(Default)]
pub struct Upstream(Mutex<Option<Line>>);

struct Line {
    live: Weak<Live>,
    port: u16,
    sender: SendRequest<Incoming>,
}

pub(super) async fn forward(
    app: &Arc<App>,
    live: &Arc<Live>,
    address: &Address,
    mut request: Request<Incoming>,
    upstream: &Upstream,
) -> Result<Response> {
    let given = request.headers().get(TOKEN_HEADER).and_then(|token| token.to_str().ok());
    if live.traffic_token().is_some_and(|token| !is_same(given.unwrap_or_default(), &token)) {
        return Err(Fault::forbidden(format!(
            "the sandbox's ports are private; send its trafficAccessToken as {TOKEN_HEADER}"
        )));
    }
    let outside = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
    prepare(&mut request, live, address)?;

    let port = address.port;
    let last = lock(&upstream.0).take();
    let last = last.filter(|line| line.port == port && line.live.ptr_eq(&Arc::downgrade(live)));
    let (sender, mut response) = 'sent: {
        if let Some(Line { mut sender, .. }) = last.filter(|_| live.is_running())
            && sender.ready().await.is_ok()
        {
            match sender.try_send_request(request).await {
                Ok(response) => break 'sent (sender, response),
                Err(mut error) => {
                    request = error.take_message().ok_or_else(|| broken(&error.into_error()))?;
                }
            }
        }
        let mut sender = dial(app, live, port).await?;
        let response = sender.send_request(request).await.map_err(|error| broken(&error))?;
        (sender, response)
    };
    *lock(&upstream.0) = Some(Line { live: Arc::downgrade(live), port, sender });

    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switches {
        let unasked = || Fault::unreachable("the server inside switched protocols unasked");
        let (outside, inside) = (outside.ok_or_else(unasked)?, hyper::upgrade::on(&mut response));
        tokio::spawn(splice(Arc::clone(live), outside, inside));
    }
    *response.version_mut() = Version::HTTP_11;
    let headers = response.headers_mut();
    let agreed = headers.get(UPGRADE).filter(|_| switches).cloned();
    hop::strip(headers, agreed);
    if !address.has_own_name {
        headers.remove("set-cookie");
        for (name, value) in ON_OUR_ORIGIN {
            headers.insert(name, HeaderValue::from_static(value));
        }
    }
    Ok(response.map(Body::new))
}

fn prepare(request: &mut Request<Incoming>, live: &Live, address: &Address) -> Result<()> {
    let target = request.uri().path_and_query().cloned();
    *request.uri_mut() = target.map(Uri::from).ok_or_else(|| Fault::unserved("CONNECT"))?;
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    let asked = headers.get(UPGRADE).cloned();
    hop::strip(headers, asked);
    let ours = CREDENTIALS.into_iter().filter(|_| !address.has_own_name);
    for name in [TOKEN_HEADER, ID_HEADER, PORT_HEADER].into_iter().chain(ours) {
        headers.remove(name);
    }
    if let Some(mask) = &live.mask_request_host {
        let masked = HeaderValue::try_from(mask.replace("${PORT}", &address.port.to_string()));
        let masked = masked.map_err(|_| Fault::invalid("maskRequestHost is no host name"))?;
        if let Some(host) = headers.insert(HOST, masked) {
            headers.insert("x-forwarded-host", host);
        }
    }
    Ok(())
}

fn broken(error: &hyper::Error) -> Fault {
    Fault::unreachable(format!("the server inside gave no HTTP answer: {error}"))
}

async fn dial(app: &Arc<App>, live: &Arc<Live>, port: u16) -> Result<SendRequest<Incoming>> {
    let place = Arc::clone(&live.envd.connections.0).acquire_owned();
    let Ok(Ok(place)) = timeout(app.settings.patience, place).await else {
        return Err(Fault::busy(format!("the sandbox's ports have {MAX_CONNECTIONS} connections")));
    };
    let pass = live.enter_port(app, port).await?;
    let dialled = tokio::select! {
        () = live.halted() => return Err(Fault::not_running()),
        dialled = pass.guest.dial(port) => dialled?,
    };
    let connection = dialled.map_err(|error| match error.kind() {
        ErrorKind::ConnectionRefused => Fault::port_closed(),
        _ => Fault::unreachable(format!("port {port}: {}", headline(&error.to_string(), 300))),
    })?;
    let ((give, stream), live) = (oneshot::channel(), Arc::clone(live));
    tokio::spawn(async move {
        tokio::select! {
            () = live.halted() => {}
            () = connection.serve(|stream| async { _ = give.send(stream) }) => {}
        }
        drop((pass, place));
    });
    let stream = TokioIo::new(stream.await.map_err(|_| Fault::not_running())?);
    let shaken = Builder::new().title_case_headers(true).handshake(stream).await;
    let (sender, conversation) = shaken.map_err(|error| broken(&error))?;
    tokio::spawn(conversation.with_upgrades());
    Ok(sender)
}

async fn splice(live: Arc<Live>, outside: OnUpgrade, inside: OnUpgrade) {
    let Ok((outside, inside)) = tokio::try_join!(outside, inside) else { return };
    let (mut outside, mut inside) = (TokioIo::new(outside), TokioIo::new(inside));
    // Either end may break off, which the other learns by being closed.
    tokio::select! {
        () = live.halted() => {}
        _ = tokio::io::copy_bidirectional(&mut outside, &mut inside) => {}
    }
}
