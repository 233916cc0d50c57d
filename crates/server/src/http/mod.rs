//! The router, and what every request and every answer passes through.

mod body;
mod connection;
mod dispatch;
mod ends;
mod guard;
mod idempotency;
mod shares;
mod tls;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
pub use connection::accept;
pub use ends::Ends;
pub use guard::Guard;
pub use idempotency::Writes;
use outboard_core::text::headline;
use serde_json::{Value, json};
pub use shares::Shares;
pub use tls::Tls;
use tower::ServiceExt;

use crate::call::Reply;
use crate::objects::new_id;
use crate::routes::{ROUTES, Route, UNSERVED};
use crate::team::Caller;
use crate::{App, Error, Result};

/// Who asked, for the log.
#[derive(Clone)]
struct Asker {
    organization: String,
    user: String,
}

fn router(app: &Arc<App>) -> Router {
    let mut router = crate::console::router(app);
    for route in ROUTES {
        let method = Method::from_bytes(route.method.as_bytes()).ok();
        let method = method.and_then(|method| MethodFilter::try_from(method).ok());
        let app = Arc::clone(app);
        // On a task of its own, so that a client who hangs up leaves nothing half done.
        let handler = move |request: Request| async move {
            let handled = tokio::spawn(dispatch::answer(app, route, request)).await;
            let mut response = handled.map_err(Error::internal).into_response();
            response.extensions_mut().insert(route);
            response
        };
        let method = method.expect("the table has standard methods");
        router = router.route(route.path, on(method, handler));
    }
    let app = Arc::clone(app);
    let wrong_method = async |method: Method, uri: axum::http::Uri| {
        if let Some(error) = unserved(uri.path()) {
            return error;
        }
        let error = Error::invalid(format!("this path does not take {method}"));
        error.with_status(StatusCode::METHOD_NOT_ALLOWED)
    };
    router
        .method_not_allowed_fallback(wrong_method)
        .fallback(async |request: Request| no_route(request.uri().path()))
        .layer(from_fn(move |request, next| frame(Arc::clone(&app), request, next)))
}

fn no_route(path: &str) -> Error {
    unserved(path).unwrap_or_else(|| Error::missing("route", path))
}

fn unserved(path: &str) -> Option<Error> {
    let begins_with = |start: &str| {
        let mut parts = path.split('/');
        let mut is_next = |wanted| parts.next().is_some_and(|part| wanted == "*" || wanted == part);
        start.split('/').all(&mut is_next)
    };
    UNSERVED.iter().find(|(start, _)| begins_with(start)).map(|(_, name)| Error::unserved(name))
}

async fn frame(app: Arc<App>, request: Request, next: Next) -> Response {
    let (id, began) = (new_id("req"), Instant::now());
    // Never the query, which holds the codes of a sign-in.
    let (method, path) = (request.method().clone(), headline(request.uri().path(), 300));
    let mut response = match app.guard.check(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    // The answer of another node has its id in that node's log.
    let theirs = response.headers().get("request-id").and_then(|id| id.to_str().ok());
    let id = theirs.map_or(id, str::to_owned);
    let route = response.extensions_mut().remove::<&Route>();
    let asker = response.extensions_mut().remove::<Asker>();
    if let Some(mut error) = response.extensions_mut().remove::<Error>() {
        // A private server's client is its operator, and may read the cause.
        if error.status == StatusCode::INTERNAL_SERVER_ERROR && app.settings.private.is_some() {
            error.status = StatusCode::SERVICE_UNAVAILABLE;
        }
        if error.status == StatusCode::INTERNAL_SERVER_ERROR {
            (app.settings.log)(&format!("{id}: {}", error.message));
        }
        let allowed = response.headers_mut().remove(ALLOW);
        response = refusal(&error, &id, crate::sandboxes::is_path(&path));
        response.headers_mut().extend(allowed.map(|methods| (ALLOW, methods)));
    }
    let (status, took) = (response.status(), began.elapsed());
    app.telemetry.metrics.request(route, status, took);
    if !status.is_success() || route.is_none_or(|route| route.area != "monitoring") {
        (app.settings.log_request)(json!({
            "request_id": id,
            "method": method.as_str(),
            "path": path,
            "status": status.as_u16(),
            "milliseconds": took.as_millis() as u64,
            "organization": asker.as_ref().map(|asker| &asker.organization),
            "user": asker.as_ref().map(|asker| &asker.user),
        }));
    }
    // Only the console's own files have others.
    for (name, usual) in [
        ("cache-control", "no-store"),
        ("content-security-policy", "default-src 'none'; frame-ancestors 'none'; sandbox"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(usual));
    }
    let always = [
        ("request-id", id.as_str()),
        ("referrer-policy", "no-referrer"),
        ("x-content-type-options", "nosniff"),
    ];
    (always, response).into_response()
}

fn refusal(error: &Error, id: &str, is_for_e2b: bool) -> Response {
    let (header, envelope) = match is_for_e2b {
        true => ("should-retry", error.envelope_for_e2b(id)),
        false => ("x-should-retry", error.envelope(id)),
    };
    let may_pass = [(header, error.may_pass().to_string())];
    let mut response = (error.status, may_pass, Reply::Json(envelope)).into_response();
    response.headers_mut().extend(match error.status {
        StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, HeaderValue::from(1))),
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        _ => None,
    });
    response
}

impl IntoResponse for Error {
    /// `frame` writes the envelope, since it has the request's id.
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        match self {
            Reply::Json(value) => {
                ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
            }
            Reply::Status(status, Value::Null) => status.into_response(),
            Reply::Status(status, value) => (status, Reply::Json(value)).into_response(),
            Reply::Other(response) => response,
        }
    }
}

pub async fn administer(
    app: &Arc<App>,
    organization: &str,
    (method, target): (&str, &str),
    body: &Value,
) -> Result<Value> {
    let body = if body.is_null() { Body::empty() } else { Body::from(body.to_string()) };
    let request = Request::builder().method(method).uri(target).header("host", "localhost");
    let request = request.extension(Caller::at_host(app, organization).await?).body(body);
    let request = request.map_err(|_| Error::missing("route", target))?;
    let Ok(response) = router(app).oneshot(request).await;
    let status = response.status();
    let bytes = axum::body::to_bytes(response.into_body(), usize::MAX).await;
    let answer: Value = serde_json::from_slice(&bytes.map_err(Error::internal)?)?;
    match answer["error"]["message"].as_str() {
        Some(message) => Err(Error::invalid(message).with_status(status)),
        None => Ok(answer),
    }
}
