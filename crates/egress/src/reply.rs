//! The proxy's own answers: one line of JSON, for a model or a person to read.

use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};
use outboard_policy::net::RefusalKind;
use serde_json::{Value, json};

use crate::body::{self, Body};
use crate::error::Failure;
use crate::limits::MAX_CONNECTIONS;
use crate::proxy::Proxy;

pub fn failure(proxy: &Proxy, failure: &Failure) -> Response<Body> {
    let message = proxy.mask(&failure.to_string()).into_owned();
    let Failure::Refused(refusal) = failure else {
        return reply(StatusCode::BAD_GATEWAY, &message, json!({ "error": message }));
    };
    let status = match refusal.kind {
        RefusalKind::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::FORBIDDEN,
    };
    let mut content = json!({
        "error": message,
        "kind": refusal.kind,
        "rule": refusal.rule,
        "allowed": refusal.allowed,
    });
    let Some(wait_ms) = refusal.retry_after_ms else {
        return reply(status, &message, content);
    };
    content["retry_after_ms"] = wait_ms.into();
    let mut response = reply(status, &message, content);
    response.headers_mut().insert(RETRY_AFTER, wait_ms.div_ceil(1000).into());
    response
}

pub fn overloaded() -> Response<Body> {
    let message = format!("{MAX_CONNECTIONS} connections are open already; close some");
    reply(StatusCode::SERVICE_UNAVAILABLE, &message, json!({ "error": message }))
}

fn reply(status: StatusCode, message: &str, content: Value) -> Response<Body> {
    let mut response = Response::new(body::whole(format!("{content}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // Clients drop the body of a failed CONNECT, but many of them show its status line.
    if let Ok(phrase) = ReasonPhrase::try_from(format!("Outboard: {message:.300}")) {
        response.extensions_mut().insert(phrase);
    }
    response
}
