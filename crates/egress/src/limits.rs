//! What one proxy will put up with.

use std::time::Duration;

/// Client connections at once. More are answered with 503.
pub const MAX_CONNECTIONS: usize = 512;
/// The head of a request or a response. A longer request is answered with 431.
pub const MAX_HEAD_BYTES: usize = 128 * 1024;
/// Header lines in one head.
pub const MAX_HEADERS: usize = 256;
/// The wait for a request's head, and so also how long an idle connection is kept.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// One name lookup.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
/// One name lookup behind an upstream proxy, where outside names often get no answer at all.
pub const UPSTREAM_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// Connecting to a host, over all of its addresses.
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
/// A TLS handshake on either side, or an upstream proxy's answer to CONNECT.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// A shorter secret would be found, and masked, in unrelated data.
pub const MIN_SECRET_BYTES: usize = 4;
/// Room for a large JWT.
pub const MAX_SECRET_BYTES: usize = 16 * 1024;
/// A fetched page, both before and after decompression.
pub const MAX_PAGE_BYTES: usize = 10 * 1024 * 1024;
/// A whole fetch, without the time that the gate takes to admit it.
pub const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
/// Redirects followed in one fetch.
pub const MAX_REDIRECTS: usize = 10;
/// HTML nested deeper is returned as it is, not as Markdown.
pub const MAX_HTML_DEPTH: usize = 512;
