//! The headers that concern one connection only, for whoever passes HTTP on to another.

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

/// `transfer-encoding` stays: hyper chunks the body again, and any other coding is still on it.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
    "expect", // hyper answers it when the body is first read
];

/// Removes them, but for an `upgrade` that is passed on.
pub fn strip(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    // With both, the body is chunked, and the next hop must not be left to choose.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let named: Vec<String> = tokens(headers, header::CONNECTION).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

/// The items of a comma-separated header, in lower case.
pub(crate) fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let values = headers.get_all(name).into_iter();
    values
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .map(|token| String::from_utf8_lossy(token.trim_ascii()).to_ascii_lowercase())
        .filter(|token| !token.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_beside_chunks_goes_even_if_connection_names_the_chunks() {
        let given = [
            ("content-length", "1"),
            ("transfer-encoding", "chunked"),
            ("connection", "Transfer-Encoding, X-Near"),
            ("x-near", "1"),
            ("x-far", "1"),
        ];
        let mut headers = HeaderMap::from_iter(
            given.map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())),
        );
        strip(&mut headers, None);
        assert_eq!(Vec::from_iter(headers.keys().map(HeaderName::as_str)), ["x-far"]);
    }
}
