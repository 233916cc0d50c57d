//! The API that E2B serves inside each sandbox, and the way to a sandbox's ports.
//!
//! Nothing of it runs inside: each call passes the session's gate, and goes to the guest. Its
//! requests carry a sandbox's token in place of a key, so they do not go through the route table.

mod abroad;
mod access;
mod address;
mod connect;
mod download;
mod entry;
mod fault;
mod filesystem;
mod input;
mod ports;
mod process;
mod running;
mod upload;
mod visit;
mod watch;

use std::sync::Arc;
use std::time::Instant;

pub use address::{Address, domain, without_port};
use axum::http::header::{ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS};
use axum::http::{Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
pub use input::Budget;
use outboard_core::text::headline;
pub use ports::Upstream;
use serde_json::json;

use self::fault::{Fault, Result};
use self::input::Input;
use self::visit::Visit;
use crate::App;
use crate::sandboxes::Live;

/// The version of E2B's server whose features we have. The SDKs offer no others.
pub const VERSION: &str = "0.6.4";
/// Where E2B's server listens inside.
const PORT: u16 = 49983;

/// What the API keeps for one sandbox between calls.
#[derive(Default)]
pub struct State {
    processes: running::Table,
    watchers: watch::Table,
    messages: Budget,
    connections: ports::Places,
}

pub async fn answer(
    app: &Arc<App>,
    address: Address,
    request: Request<Incoming>,
    upstream: &Upstream,
) -> Response {
    let request = match abroad::route(app, &address, request).await {
        abroad::Route::Here(request) => request,
        abroad::Route::Answered(response) => return response,
    };
    // Never the query, which may hold a signature.
    let (method, path) = (request.method().clone(), headline(request.uri().path(), 300));
    let (began, live) = (Instant::now(), address.find(app, &request));
    let response = match (&live, address.port) {
        (Ok(live), port) if port != PORT => {
            let forwarded = ports::forward(app, live, &address, request, upstream).await;
            forwarded.unwrap_or_else(|fault| own(fault.about(&address).logged(app).plain()))
        }
        _ => own(serve(app, live.clone(), &address, request).await),
    };
    let live = live.ok();
    (app.settings.log_request)(json!({
        "method": method.as_str(),
        "path": path,
        "status": response.status().as_u16(),
        "milliseconds": began.elapsed().as_millis() as u64,
        "organization": live.as_ref().map(|live| &live.organization),
        "user": live.as_ref().map(|live| &live.owner),
        "sandbox": live.as_ref().map(|live| live.id.to_string()),
        "port": address.port,
    }));
    response
}

/// Any page may call, since no call works without a token. No file may act as a page.
fn own(response: Response) -> Response {
    let always = [
        ("access-control-allow-origin", "*"),
        ("access-control-expose-headers", "*"),
        ("cache-control", "no-store"),
        ("referrer-policy", "no-referrer"),
        ("x-content-type-options", "nosniff"),
        ("content-security-policy", "default-src 'none'; frame-ancestors 'none'; sandbox"),
    ];
    (always, response).into_response()
}

async fn serve(
    app: &Arc<App>,
    live: Result<Arc<Live>>,
    address: &Address,
    request: Request<Incoming>,
) -> Response {
    let (head, body) = request.into_parts();
    if head.method == Method::OPTIONS {
        let asked = head.headers.get(ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let allowed = [("access-control-allow-methods", "GET, HEAD, POST")];
        let asked = asked.map(|names| [(ACCESS_CONTROL_ALLOW_HEADERS, names)]);
        return (StatusCode::NO_CONTENT, allowed, asked, ()).into_response();
    }
    let mut input = Input::new(body, app.settings.patience);
    let admitted = live.and_then(|live| {
        let visit = Visit::new(app, live, head);
        access::check(&visit).map(|()| visit)
    });
    let response = match admitted {
        Ok(visit) => route(&visit, &mut input).await.unwrap_or_else(|fault| {
            let fault = fault.about(address).logged(app);
            if visit.path() == "/files" { fault.plain() } else { connect::refusal(&visit, &fault) }
        }),
        Err(fault) => fault.about(address).plain(),
    };
    input.drain().await;
    response
}

async fn route(visit: &Visit, input: &mut Input) -> Result<Response> {
    let unserved =
        || Fault::unserved(format!("{} {}", visit.method(), headline(visit.path(), 100)));
    match (visit.method().as_str(), visit.path()) {
        ("GET" | "HEAD", "/health") if visit.live.is_running() => {
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        ("GET" | "HEAD", "/health") => Err(Fault::not_running()),
        ("GET" | "HEAD", "/files") => download::serve(visit).await,
        ("POST", "/files") => upload::serve(visit, input).await,
        ("POST", "/process.Process/StreamInput") => process::stream_input(visit, input).await,
        ("POST", path) => {
            let call = connect::Call::read(visit, input).await?;
            match path {
                "/process.Process/Start" => process::start(visit, call.message()?).await,
                "/process.Process/Connect" => process::join(visit, call.message()?).await,
                "/process.Process/List" => process::list(visit).await,
                "/process.Process/Update" => process::update(visit, call.message()?).await,
                "/process.Process/SendInput" => process::send_input(visit, call.message()?).await,
                "/process.Process/SendSignal" => process::signal(visit, call.message()?).await,
                "/process.Process/CloseStdin" => process::close(visit, call.message()?).await,
                "/filesystem.Filesystem/Stat" => filesystem::stat(visit, call.message()?).await,
                "/filesystem.Filesystem/ListDir" => filesystem::list(visit, call.message()?).await,
                "/filesystem.Filesystem/MakeDir" => filesystem::make(visit, call.message()?).await,
                "/filesystem.Filesystem/Move" => filesystem::rename(visit, call.message()?).await,
                "/filesystem.Filesystem/Remove" => filesystem::remove(visit, call.message()?).await,
                "/filesystem.Filesystem/WatchDir" => watch::stream(visit, call.message()?).await,
                "/filesystem.Filesystem/CreateWatcher" => watch::keep(visit, call.message()?).await,
                "/filesystem.Filesystem/GetWatcherEvents" => {
                    watch::poll(visit, call.message()?).await
                }
                "/filesystem.Filesystem/RemoveWatcher" => watch::end(visit, call.message()?),
                _ => Err(unserved()),
            }
        }
        _ => Err(unserved()),
    }
}
