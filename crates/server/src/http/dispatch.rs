//! From a request to its handler: key, the path's records, rights, query, body.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use outboard_core::text::headline;
use serde_json::{Value, json};

use super::idempotency::{self, Attempt};
use super::{Asker, body};
use crate::call::{Call, Reply};
use crate::cluster::{FromPeer, Home, find_home};
use crate::objects::Kind;
use crate::routes::{Need, Route, Takes};
use crate::team::{self, Caller};
use crate::{App, Error, Result, attach, laptop, work};

/// How often a handler runs again because another request changed its records first.
const MAX_RACES: u32 = 20;

pub async fn answer(app: Arc<App>, route: &'static Route, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    if route.need != Need::Anyone
        && let Err(error) = app.cluster.must_have_lease().await
    {
        return error.into_response();
    }
    let caller = match head.extensions.remove::<Caller>() {
        Some(caller) => Ok(caller),
        None if route.need == Need::Anyone => Caller::nobody(&app),
        None => {
            let of_a_socket = attach::key(&head.headers);
            team::authenticate(&app, key(&head.headers).or(of_a_socket.as_deref())).await
        }
    };
    let caller = match caller {
        Ok(caller) => caller,
        Err(error) => return error.into_response(),
    };
    let asker = Asker { organization: caller.organization.clone(), user: caller.name.clone() };
    let mut response = serve(app, caller, route, head, body).await.into_response();
    if route.need != Need::Anyone {
        response.extensions_mut().insert(asker);
    }
    response
}

fn key(headers: &HeaderMap) -> Option<&str> {
    let header = |name| headers.get(name)?.to_str().ok();
    let bearer = header("authorization").and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    header("x-api-key").or(bearer.map(|(_, key)| key.trim()))
}

async fn serve(
    app: Arc<App>,
    caller: Caller,
    route: &Route,
    mut head: Parts,
    body: Body,
) -> Result<Response> {
    let place = app.shares.enter(&caller, route, app.settings.patience).await?;
    let parameters = Path::<BTreeMap<String, String>>::from_request_parts(&mut head, &()).await;
    let Path(parameters) = parameters.map_err(|_| Error::invalid("the path is not UTF-8"))?;
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let mut call = Call {
        app,
        caller,
        parameters,
        found: Vec::new(),
        query: query.into_owned().collect(),
        headers: head.headers,
        body: Bytes::new(),
        upgrade: Default::default(),
    };
    let mut _home = None;
    if route.is_at_home
        && call.app.cluster.node().is_some()
        && check(&mut call, route).await.is_ok()
    {
        let (id, peer) = (work::log_id(&call.found[0])?, head.extensions.get::<FromPeer>());
        match find_home(&call.app, id, peer.is_some()).await? {
            Home::Here(claim) => _home = Some(claim),
            Home::There(line) => {
                let mut request = Request::new(body);
                (*request.method_mut(), *request.uri_mut()) = (head.method, head.uri);
                *request.headers_mut() = std::mem::take(&mut call.headers);
                let upgrade = head.extensions.remove();
                return place.leave_with(line.send(&call.app, request, upgrade).await?);
            }
        }
    }
    call.upgrade = std::sync::Mutex::new(head.extensions.remove());
    let is_a_callers_write = route.writes() && route.need != Need::Anyone;
    let reply = if is_a_callers_write && call.headers.contains_key(idempotency::HEADER) {
        // A repeat is answered before the path is looked up: the first may have deleted its record.
        call.body = body::read(&call, route, body).await?;
        let target = format!("{} {}", route.method, head.uri);
        let attempt = Attempt::new(&call, key(&call.headers).unwrap_or_default(), &target)?;
        let write = async {
            check(&mut call, route).await?;
            run(&mut call, route).await
        };
        attempt.once(write).await?
    } else {
        check(&mut call, route).await?;
        call.body = body::read(&call, route, body).await?;
        run(&mut call, route).await?
    };
    place.leave_with(reply.into_response())
}

async fn check(call: &mut Call, route: &Route) -> Result<()> {
    let mut texts = call.parameters.values().chain(call.query.iter().map(|(_, value)| value));
    if texts.any(|text| text.contains('\0')) {
        return Err(Error::invalid("the path and the query cannot hold a NUL"));
    }
    if call.app.is_laptop() {
        laptop::must_serve(route)?;
    }
    authorize(call, route).await?;
    if call.headers.contains_key("anthropic-workspace-id") {
        let what = "the header anthropic-workspace-id; a key belongs to one organisation";
        return Err(Error::unserved(what));
    }
    let is_open = route.query_names().any(|name| name == "*");
    let is_known = |name: &str| name == "beta" || route.query_names().any(|known| known == name);
    match call.query.iter().find(|(name, _)| !is_open && !is_known(name)) {
        None => Ok(()),
        Some((name, _)) => {
            Err(Error::unserved(format!("the parameter `{}` here", headline(name, 100))))
        }
    }
}

async fn run(call: &mut Call, route: &Route) -> Result<Reply> {
    if matches!(route.takes, Takes::Nothing) && call.json::<Value>()? != json!({}) {
        return Err(Error::invalid("this route takes no body"));
    }
    for _ in 0..MAX_RACES {
        let answered = (route.handler)(call).await;
        match answered {
            Err(error) if error.has_lost_a_race() => authorize(call, route).await?,
            answered => return answered,
        }
    }
    (route.handler)(call).await
}

/// What the caller may not see is missing before it is forbidden.
async fn authorize(call: &mut Call, route: &Route) -> Result<()> {
    call.found.clear();
    for name in route.parameters() {
        if name == "sandbox_id" {
            let session = crate::sandboxes::session(call).await?;
            call.found.push(session);
        }
        let Some(kind) = Kind::of_parameter(name) else { continue };
        let record = call.find(kind, call.parameter(name)).await?;
        if record.parent != call.found.last().map_or("", |parent| &parent.id) {
            return Err(Error::missing(kind.name(), &record.id));
        }
        call.found.push(record);
    }
    if let Some(id) = call.parameters.get("organization_id").filter(|_| !call.caller.is_operator())
    {
        return Err(Error::missing("organization", id));
    }
    call.caller.may(route.need, call.found.first())?;
    match route.need {
        Need::Anyone | Need::Key => Ok(()),
        _ => call.caller.must_have_scope(route.area, route.writes()),
    }
}
