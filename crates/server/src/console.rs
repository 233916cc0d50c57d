//! The console's own files. Its pages use the routes of the table, like any other client.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::http::Ends;
use crate::native::blocking;
use crate::{App, Error, Result};

pub const HOME: &str = "/console/";
const INDEX: &str = "index.html";
/// Their names hold a hash of their contents.
const ASSETS: &str = "assets/";

/// The terminal and the desktop write styles, and screenshots come as data.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src 'self' data: blob:; font-src 'self'; connect-src 'self'; manifest-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const MEDIA_TYPES: [(&str, &str); 10] = [
    ("css", "text/css; charset=utf-8"),
    ("html", "text/html; charset=utf-8"),
    ("ico", "image/x-icon"),
    ("js", "text/javascript; charset=utf-8"),
    ("json", "application/json"),
    ("png", "image/png"),
    ("svg", "image/svg+xml"),
    ("txt", "text/plain; charset=utf-8"),
    ("webmanifest", "application/manifest+json"),
    ("woff2", "font/woff2"),
];

#[derive(Clone)]
pub enum Console {
    Embedded(Arc<[Embedded]>),
    /// Read at each request.
    Directory(PathBuf),
    /// With the reason.
    Missing(&'static str),
}

pub struct Embedded {
    path: &'static str,
    bytes: &'static [u8],
    packed: OnceLock<Option<Bytes>>,
}

impl Console {
    pub fn embedded(files: &[(&'static str, &'static [u8])]) -> Console {
        let file = |&(path, bytes)| Embedded { path, bytes, packed: OnceLock::new() };
        Console::Embedded(files.iter().map(file).collect())
    }

    pub fn directory(dir: PathBuf) -> Result<Console> {
        match dir.join(INDEX).is_file() {
            true => Ok(Console::Directory(dir)),
            false => Err(Error::invalid(format!(
                "--console {} has no {INDEX}; name what `npm run build` makes, console/dist",
                dir.display()
            ))),
        }
    }

    /// Why there is none, and how to add it.
    pub fn advice(&self) -> Option<String> {
        let Console::Missing(why) = self else { return None };
        Some(format!(
            "this build of Outboard has no web console, since {why}. Install a release package; or \
             build Outboard again with Node.js at hand; or run `npm ci && npm run build` in \
             console/ of its source, and add --console console/dist"
        ))
    }

    /// The file, and whether it is packed with gzip. Blocks.
    fn read(&self, path: &str, may_pack: bool) -> Option<(Bytes, bool)> {
        match self {
            Console::Embedded(files) => {
                let file = files.iter().find(|file| file.path == path)?;
                let packed = may_pack.then(|| file.packed.get_or_init(|| pack(file.bytes)).clone());
                Some(packed.flatten().map_or((file.bytes.into(), false), |packed| (packed, true)))
            }
            Console::Directory(dir) => {
                let is_plain = |name: &str| !name.is_empty() && !name.starts_with('.');
                let file = path.split('/').all(is_plain).then(|| dir.join(path))?;
                Some((std::fs::read(file).ok()?.into(), false))
            }
            Console::Missing(_) => None,
        }
    }
}

/// `None` if that saves nothing.
fn pack(bytes: &[u8]) -> Option<Bytes> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    packer.write_all(bytes).ok()?;
    packer.finish().ok().filter(|packed| packed.len() < bytes.len()).map(Bytes::from)
}

pub fn router(app: &Arc<App>) -> Router {
    let app = Arc::clone(app);
    let files = get(move |request: Request| answer(app, request));
    // The query may hold the code of a sign-in.
    let home = get(async |uri: Uri| {
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Redirect::temporary(&format!("{HOME}{query}"))
    });
    Router::new()
        .route("/", home.clone())
        .route("/console", home)
        .route(HOME, files.clone())
        .route("/console/{*path}", files)
}

async fn answer(app: Arc<App>, request: Request) -> Result<Response> {
    let (head, console) = (request.into_parts().0, app.settings.console.clone());
    if let Some(advice) = console.advice() {
        return Ok((StatusCode::NOT_FOUND, format!("Sorry, {advice}.\n")).into_response());
    }
    let ticket = head.uri.query().and_then(|query| query.strip_prefix("ticket="));
    // Other users can read the ticket in the browser's arguments, and might come first.
    if let Some((ticket, private)) = ticket.zip(app.settings.private.as_ref())
        && let Some(ends) = head.extensions.get::<Ends>().copied()
        && blocking(move || ends.are_of_one_user()).await?
        && let Some(key) = private.redeem(ticket)
    {
        return Ok(Redirect::to(&format!("{HOME}#key={key}")).into_response());
    }
    let asked = head.uri.path().strip_prefix(HOME).unwrap_or_default().to_owned();
    let encodings = head.headers.get(ACCEPT_ENCODING).and_then(|it| it.to_str().ok());
    let may_pack = encodings.is_some_and(|all| all.split(',').any(|it| it.trim() == "gzip"));
    let find = move || match console.read(&asked, may_pack) {
        Some(file) => Some((asked, file)),
        None if asked.starts_with(ASSETS) => None,
        // The pages know their own paths.
        None => Some((INDEX.to_owned(), console.read(INDEX, may_pack)?)),
    };
    let missing = || Error::missing("file", head.uri.path());
    let (path, (bytes, is_packed)) = blocking(find).await?.ok_or_else(missing)?;

    let extension = Path::new(&path).extension().unwrap_or_default();
    let media_type = MEDIA_TYPES.iter().find(|(known, _)| extension == *known);
    let lifetime =
        if path.starts_with(ASSETS) { "public, max-age=31536000, immutable" } else { "no-cache" };
    let headers = [
        ("content-type", media_type.map_or("application/octet-stream", |(_, name)| name)),
        ("cache-control", lifetime),
        ("vary", "accept-encoding"),
        ("content-security-policy", POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("permissions-policy", "camera=(), geolocation=(), microphone=()"),
        ("x-frame-options", "DENY"),
    ];
    let mut response = (headers, bytes).into_response();
    let encoding = is_packed.then_some((CONTENT_ENCODING, HeaderValue::from_static("gzip")));
    response.headers_mut().extend(encoding);
    Ok(response)
}
