//! The WebFetch tool's client: a GET under the same policy as a sandbox, with no secrets.

mod html;
mod text;

use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HOST, LOCATION, USER_AGENT};
use hyper::{Request, Response};
use outboard_policy::net::{Endpoint, NetworkPolicy, Refusal};
use tokio::time::{Instant, timeout};
use url::{Position, Url};

use crate::admit::Access;
use crate::body::{self, Decoded};
use crate::error::FetchError::{self, Failed};
use crate::limits::{FETCH_TIMEOUT, MAX_PAGE_BYTES, MAX_REDIRECTS};
use crate::origin::Origin;
use crate::proxy::Proxy;
use crate::route::Route;
use text::MediaType;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// The URL that answered, after redirects within its host.
    pub url: String,
    pub status: u16,
    /// Markdown for HTML, and otherwise the text as it is.
    pub text: String,
    /// A redirect to another host, which was not followed.
    pub redirect: Option<String>,
}

enum Answer {
    Redirect(Url),
    Text(String),
}

impl Proxy {
    /// A status such as 404 is a page too, since its text often says what is wrong.
    pub async fn fetch(&self, url: &str, access: Access) -> Result<Page, FetchError> {
        let mask = |text: &str| self.mask(text).into_owned();
        match self.follow(url, &access).await {
            Ok(Page { url, status, text, redirect }) => {
                let redirect = redirect.as_deref().map(mask);
                Ok(Page { url: mask(&url), status, text: mask(&text), redirect })
            }
            Err(Failed(message)) => Err(Failed(mask(&message))),
            Err(FetchError::Refused(refusal)) => {
                Err(Refusal { reason: mask(&refusal.reason), ..refusal }.into())
            }
        }
    }

    async fn follow(&self, url: &str, access: &Access) -> Result<Page, FetchError> {
        let not_one = |error| Failed(format!("{url:.200} is not a whole URL ({error})"));
        let mut url = Url::parse(url).map_err(not_one)?;
        let mut last: Option<Origin> = None;
        let mut time_left = FETCH_TIMEOUT;
        for _ in 0..=MAX_REDIRECTS {
            let (to, tls) = destination(&mut url, &access.policy)?;
            let mut origin = match last.filter(|last| last.route.to == to && last.tls == tls) {
                Some(same) => same,
                None => Origin::new(Route::open(self, access, to).await?, tls, None),
            };
            origin.admit("GET", url.path()).await?;
            let (status, answer) = spend(&mut time_left, get(&mut origin, &url)).await?;
            let page = |text, redirect| Page { url: url.to_string(), status, text, redirect };
            match answer {
                Answer::Text(text) => return Ok(page(text, None)),
                Answer::Redirect(next) if !is_on_host(&next, &origin.route.to) => {
                    return Ok(page(String::new(), Some(next.into())));
                }
                Answer::Redirect(next) => url = next,
            }
            last = Some(origin);
        }
        Err(Failed(format!("gave up at {url} after {MAX_REDIRECTS} redirects")))
    }
}

/// Where a URL leads, and whether by TLS. Plain HTTP is kept only for a listed host and port.
fn destination(url: &mut Url, policy: &NetworkPolicy) -> Result<(Endpoint, bool), FetchError> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Failed(format!(
            "only http and https can be fetched, not {:.20}",
            url.scheme()
        )));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Failed("a URL with a user or password cannot be fetched; use curl".into()));
    }
    let host = url.host_str().unwrap_or_default().parse();
    let host = host.map_err(|error| FetchError::because("cannot fetch", &error))?;
    let mut to = Endpoint { host, port: url.port().unwrap_or(80) };
    if url.scheme() == "http" && policy.lists_exactly(&to) {
        return Ok((to, false));
    }
    to.port = url.port().unwrap_or(443);
    url.set_scheme("https").map_err(|()| Failed(format!("cannot use https for {url}")))?;
    Ok((to, true))
}

fn is_on_host(url: &Url, to: &Endpoint) -> bool {
    url.host_str().and_then(|host| host.parse().ok()).as_ref() == Some(&to.host)
}

async fn spend<T>(
    time_left: &mut Duration,
    work: impl Future<Output = Result<T, FetchError>>,
) -> Result<T, FetchError> {
    let started = Instant::now();
    let too_slow = |_| Failed(format!("the page took more than {} s", FETCH_TIMEOUT.as_secs()));
    let done = timeout(*time_left, work).await.map_err(too_slow)?;
    *time_left = time_left.saturating_sub(started.elapsed());
    done
}

async fn get(origin: &mut Origin, url: &Url) -> Result<(u16, Answer), FetchError> {
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, origin.authority())
        .header(USER_AGENT, concat!("Outboard/", env!("CARGO_PKG_VERSION")))
        .header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8")
        .header(ACCEPT_ENCODING, "gzip")
        .body(body::whole(""))
        .map_err(|error| FetchError::because("cannot request this URL", &error))?;
    let response = origin.send(request).await?;
    let status = response.status().as_u16();
    if let (301..=303 | 307 | 308, Some(location)) = (status, response.headers().get(LOCATION)) {
        let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
        let nowhere = |error| FetchError::because(format!("{url} redirects to no URL"), &error);
        return Ok((status, Answer::Redirect(next.map_err(nowhere)?)));
    }
    Ok((status, Answer::Text(read_text(&origin.route.proxy, url, response).await?)))
}

async fn read_text(
    proxy: &Proxy,
    url: &Url,
    response: Response<Incoming>,
) -> Result<String, FetchError> {
    let (head, content) = response.into_parts();
    let declared = head.headers.get(CONTENT_TYPE).map_or(&b""[..], |value| value.as_bytes());
    let media = MediaType::parse(declared);
    let unfit = |why: String| Failed(format!("{url} is {why}; download it with curl instead"));
    if !media.may_be_text() {
        return Err(unfit(format!("{:.100}, not text", media.essence)));
    }

    let broken = |error| FetchError::because(format!("cannot read {url}"), &error);
    let mut content = Decoded::new(&head.headers, content).map_err(broken)?;
    let mut bytes = Vec::new();
    while let Some(piece) = content.next().await.map_err(broken)? {
        bytes.extend_from_slice(&piece);
        if bytes.len().max(content.received()) > MAX_PAGE_BYTES {
            return Err(unfit(format!("larger than {} MiB", MAX_PAGE_BYTES >> 20)));
        }
    }
    let text = media.decode(&bytes).ok_or_else(|| unfit("binary data, not text".into()))?;
    // Now as well as later, since Markdown's escapes would hide a secret from the mask.
    let text = proxy.mask(&text).into_owned();
    match media.is_html(&text) {
        true => html::to_markdown(text).await.map_err(broken),
        false => Ok(text),
    }
}
