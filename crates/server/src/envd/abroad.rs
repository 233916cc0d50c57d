//! Requests for a sandbox that this node does not have.

use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use outboard_runtime::hosted::cluster::Peer;

use super::{Address, Fault};
use crate::cluster::{self, FromPeer, Home, Line};
use crate::{App, Result, sandboxes};

/// A signed URL names no sandbox. With this header, a node only says whether it has the signer.
const PROBE: &str = "outboard-probe";

pub enum Route {
    Here(Request<Incoming>),
    Answered(Response),
}

/// A sandbox that no node has becomes this one's.
pub async fn route(app: &Arc<App>, address: &Address, request: Request<Incoming>) -> Route {
    if app.cluster.node().is_none() {
        return Route::Here(request);
    }
    let refuse = |error: crate::Error| {
        let fault = Fault::unreachable(error.message).with_status(error.status);
        Route::Answered(super::own(fault.logged(app).plain()))
    };
    if let Err(error) = app.cluster.must_have_lease().await {
        return refuse(error);
    }
    let is_here = address.find(app, &request).is_ok();
    let is_from_peer = request.extensions().get::<FromPeer>().is_some();
    if is_from_peer && address.id.is_none() && request.headers().contains_key(PROBE) {
        let status = if is_here { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND };
        return Route::Answered(status.into_response());
    }
    if is_here {
        return Route::Here(request);
    }
    let (mut head, body) = request.into_parts();
    let line = match &address.id {
        Some(id) => by_id(app, id, is_from_peer).await,
        None if is_from_peer => Ok(None),
        None => Ok(by_signature(app, &head).await),
    };
    match line {
        Ok(None) => Route::Here(Request::from_parts(head, body)),
        Ok(Some(line)) => {
            head.headers.remove(PROBE);
            let upgrade = head.extensions.remove::<OnUpgrade>();
            let answered =
                line.send(app, Request::from_parts(head, Body::new(body)), upgrade).await;
            answered.map_or_else(refuse, Route::Answered)
        }
        Err(error) => refuse(error),
    }
}

async fn by_id(app: &Arc<App>, id: &str, is_from_peer: bool) -> Result<Option<Line>> {
    let Ok(id) = id.parse() else { return Ok(None) };
    // The request has shown no token yet, so an id that names nothing must cause no write.
    if !app.cluster.is_elsewhere(id).await? && sandboxes::keeper(app, id).await?.is_none() {
        return Ok(None);
    }
    match cluster::find_home(app, id, is_from_peer).await? {
        Home::There(line) => Ok(Some(line)),
        Home::Here(_claim) => {
            if let Some(organization) = sandboxes::keeper(app, id).await? {
                Box::pin(sandboxes::take_on(app, &organization, id)).await?;
            }
            Ok(None)
        }
    }
}

async fn by_signature(app: &App, head: &Parts) -> Option<Line> {
    let peers = app.cluster.node()?.peers();
    let mut asked = FuturesUnordered::from_iter(peers.into_iter().map(|it| probe(app, head, it)));
    loop {
        if let Some(line) = asked.next().await? {
            return Some(line);
        }
    }
}

async fn probe(app: &App, head: &Parts, peer: Peer) -> Option<Line> {
    let mut probe = Request::new(Body::empty());
    (*probe.method_mut(), *probe.uri_mut()) = (head.method.clone(), head.uri.clone());
    probe.headers_mut().insert(PROBE, HeaderValue::from_static("signature"));
    let answer = cluster::dial(app, &peer).await.ok()?.send(app, probe, None).await.ok()?;
    if answer.status() == StatusCode::NO_CONTENT {
        cluster::dial(app, &peer).await.ok()
    } else {
        None
    }
}
