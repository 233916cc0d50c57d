//! One request on its way out, and its response on the way back.

use std::sync::Arc;

use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use outboard_policy::net::{Refusal, RefusalKind};

use crate::body::{self, Body, Decoded};
use crate::error::Failure;
use crate::hop::{self, tokens};
use crate::origin::Origin;
use crate::route::Route;
use crate::secret::{Mask, Swap};

/// With these, some frameworks act on another method or path than the one that was judged.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

pub struct Forwarder {
    pub origin: Origin,
    /// The client's and the server's end, once they have agreed on another protocol.
    pub upgraded: Option<(OnUpgrade, OnUpgrade)>,
    /// The Basic credentials sent last, and the mask that turns their echo back into what the
    /// client sent.
    basic: Option<(Swap, Arc<Mask>)>,
}

impl Forwarder {
    pub fn new(origin: Origin) -> Self {
        Forwarder { origin, upgraded: None, basic: None }
    }

    pub async fn forward(&mut self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let route = self.origin.route.clone();
        let (mut head, content) = request.into_parts();
        check(&route, &head)?;
        let protocol = upgrade_asked(&route, &head.headers)?;
        self.origin.admit(head.method.as_str(), head.uri.path()).await?;

        let client_end = head.extensions.remove::<OnUpgrade>().filter(|_| protocol.is_some());
        hop::strip(&mut head.headers, protocol);
        let mask = self.rewrite(&route, &mut head)?;
        let mut response =
            self.origin.send(Request::from_parts(head, body::unread(content))).await?;

        let mut agreed = None;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let unasked = || Failure::Failed(format!("{} switched protocols unasked", route.to));
            self.upgraded =
                Some((client_end.ok_or_else(unasked)?, hyper::upgrade::on(&mut response)));
            agreed = response.headers().get(header::UPGRADE).cloned();
        }
        let mut response = match mask {
            Some(mask) => masked(&route, response, mask)?,
            None => response.map(body::unread),
        };
        hop::strip(response.headers_mut(), agreed);
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }

    /// Makes the head that the origin gets. Gives the mask for the answer, if it needs one.
    fn rewrite(
        &mut self,
        route: &Route,
        head: &mut request::Parts,
    ) -> Result<Option<Arc<Mask>>, Failure> {
        let secrets = route.proxy.secrets();
        let reveals = route.reveals_secrets(self.origin.tls);
        let path = head.uri.path();
        let target = match head.uri.query() {
            Some(query) if reveals => {
                format!("{path}?{}", secrets.reveal_in_query(&route.to, query))
            }
            Some(query) => format!("{path}?{query}"),
            None => path.to_owned(),
        };
        head.uri =
            target.parse().map_err(|error| Failure::because("bad request target", &error))?;
        head.version = Version::HTTP_11;
        if let Ok(authority) = HeaderValue::try_from(self.origin.authority()) {
            head.headers.entry(header::HOST).or_insert(authority);
        }
        if !route.has_secret() {
            return Ok(None);
        }

        // The answer must be readable to be masked, and a range of a gzip stream is not.
        let gzip = tokens(&head.headers, header::ACCEPT_ENCODING).any(|coding| coding == "gzip")
            && !head.headers.contains_key(header::RANGE);
        let coding = HeaderValue::from_static(if gzip { "gzip" } else { "identity" });
        head.headers.insert(header::ACCEPT_ENCODING, coding);
        if reveals
            && let Some(undo) = secrets.reveal_in_headers(&route.to, &mut head.headers)
            && self.basic.as_ref().is_none_or(|(last, _)| *last != undo)
        {
            self.basic = Some((undo.clone(), secrets.mask_with(Some(undo))?));
        }
        match &self.basic {
            Some((_, mask)) => Ok(Some(mask.clone())),
            None => Ok(Some(secrets.mask()?)),
        }
    }
}

/// Refuses a request that the origin might take for another than the one that is judged.
fn check(route: &Route, head: &request::Parts) -> Result<(), Refusal> {
    if let Some(authority) = head.uri.authority() {
        route.check_claim("the URL", authority.as_str().as_bytes())?;
    }
    for host in head.headers.get_all(header::HOST) {
        route.check_claim("the Host header", host.as_bytes())?;
    }
    match OVERRIDES.iter().find(|name| head.headers.contains_key(**name)) {
        Some(name) if route.rules.restricts() => {
            let reason = format!("the header {name} could get around its method and path rules");
            Err(route.access.refuse(route.rules.refusal(reason)))
        }
        _ => Ok(()),
    }
}

/// The protocol that the origin may be asked to switch to.
fn upgrade_asked(route: &Route, headers: &HeaderMap) -> Result<Option<HeaderValue>, Refusal> {
    let Some(protocol) = headers.get(header::UPGRADE) else { return Ok(None) };
    let websocket = protocol.as_bytes().eq_ignore_ascii_case(b"websocket");
    if websocket && route.has_secret() {
        let reason = "WebSockets to a host that has a secret are not supported, since the secret \
                      could not be masked in them";
        return Err(route.access.refuse(Refusal::new(RefusalKind::Request, &route.to, reason)));
    }
    // Other protocols, such as h2c, carry requests that would go unseen. The request goes on
    // without the offer, as it would with a server that declines.
    Ok((websocket || !route.is_inspected()).then(|| protocol.clone()))
}

fn masked(
    route: &Route,
    response: Response<Incoming>,
    mask: Arc<Mask>,
) -> Result<Response<Body>, Failure> {
    let (mut head, content) = response.into_parts();
    let content = if content.is_end_stream() {
        // The headers of an answer to HEAD still tell the length of what GET would give.
        body::unread(content)
    } else {
        let what = || format!("the answer from {} cannot be checked for secrets", route.to);
        let decoded = Decoded::new(&head.headers, content);
        // A placeholder is not as long as its secret.
        for name in [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::TRANSFER_ENCODING] {
            head.headers.remove(name);
        }
        decoded.map_err(|error| Failure::because(what(), &error))?.masked(mask.clone())
    };
    // A new response, since the old one's extensions hold the reason phrase as it was sent.
    let mut response = Response::new(content);
    *response.status_mut() = head.status;
    for (name, value) in &head.headers {
        let value = match mask.bytes(value.as_bytes()) {
            Some(masked) => HeaderValue::try_from(masked).ok(),
            None => Some(value.clone()),
        };
        if let Some(value) = value.filter(|_| !route.proxy.secrets().is_in_name(name.as_str())) {
            response.headers_mut().append(name, value);
        }
    }
    Ok(response)
}
