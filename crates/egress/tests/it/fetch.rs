use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use outboard_egress::limits::MAX_PAGE_BYTES;
use outboard_egress::{FetchError, Page};
use outboard_policy::net::RefusalKind;
use outboard_testkit::web::{Reply, Server, echo};
use serde_json::json;

use crate::assert_has;
use crate::rig::{Internet, Rig, TOKEN};

fn fetch(rig: &Rig, url: &str) -> Result<Page, FetchError> {
    rig.runtime.block_on(rig.proxy.fetch(url, rig.access.clone()))
}

fn refusal(rig: &Rig, url: &str) -> RefusalKind {
    match fetch(rig, url) {
        Err(FetchError::Refused(refusal)) => refusal.kind,
        other => panic!("{url} gave {other:?}"),
    }
}

/// The text of a page that is served like this, or the error.
fn text_of(content_type: &'static str, body: impl Into<Vec<u8>>) -> String {
    let (net, body) = (Internet::new(), body.into());
    let server = Server::plain(move |_| match body.starts_with(b"\x1f\x8b") {
        true => Reply::ok(content_type, body.clone()).header("Content-Encoding", "gzip"),
        false => Reply::ok(content_type, body.clone()),
    });
    net.place("docs.test", 80, server.port());
    let rig = net.proxy_with(json!(["docs.test:80"]), Default::default());
    fetch(&rig, "http://docs.test").map_or_else(|error| error.to_string(), |page| page.text)
}

#[test]
fn html_becomes_markdown() {
    let html = "<style>p{}</style><h1>Title</h1><script>run()</script>\
                <p>See <a href=/a>this</a> and <code>that</code><ul><li>one<li>two</ul>";
    assert_eq!(text_of("text/html", html), "# Title\n\nSee [this](/a) and `that`\n\n- one\n- two");
    assert_eq!(text_of("text/plain", "<b>as_is</b>"), "<b>as_is</b>");
}

#[test]
fn deeply_nested_html_is_converted_or_given_as_it_is() {
    assert_eq!(text_of("text/html", "<div>".repeat(500) + "deep"), "deep");
    let long_and_deep = "<blockquote>".repeat(400) + "<pre>" + &"x\n".repeat(100_000);
    for hostile in ["<div>".repeat(500_000), long_and_deep] {
        assert!(text_of("text/html", hostile.clone()) == hostile);
    }
}

#[test]
fn tables_are_not_padded_and_layout_tables_keep_their_blocks() {
    let table = "<table><caption>Sizes</caption><tr><th>a<tr><td>a <b>wide</b> cell<td>2</table>";
    let markdown = "Sizes\n\n| a | |\n|---|---|\n| a **wide** cell | 2 |";
    assert_eq!(text_of("text/html", table), markdown);
    let layout = format!("<table><tr><td><h1>Title</h1><td>{table}</table>");
    assert_eq!(text_of("text/html", layout), format!("# Title\n\n{markdown}"));
}

#[test]
fn charsets_are_decoded() {
    assert_eq!(text_of("text/plain; charset=\"Shift_JIS\"", b"\x93\xfa\x96\x7b"), "日本");
    assert_eq!(text_of("text/html", b"<meta charset=koi8-r><p>\xc4\xc1"), "да");
    assert_eq!(text_of("text/plain; charset=utf-8", b"\xff\xfeh\0i\0"), "hi");
    assert_eq!(text_of("text/plain", b"caf\xe9"), "café");
    assert_eq!(text_of("application/vnd.api+json", "\"é\""), "\"é\"");
}

#[test]
fn binary_and_oversized_pages_are_refused() {
    assert_has(&text_of("image/png", "x"), "image/png, not text");
    assert_has(&text_of("text/plain", b"\x7fELF\0\0"), "binary data");
    let gzip = |bytes: &[u8]| {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(bytes).unwrap();
        gzip.finish().unwrap()
    };
    assert_eq!(text_of("text/plain", gzip(b"small")), "small");
    let bomb = gzip(&[b'a'; 1 << 16]).repeat((MAX_PAGE_BYTES >> 16) + 1);
    assert_has(&text_of("text/plain", bomb), "larger than 10 MiB");
}

#[test]
fn each_redirect_is_judged_and_another_host_is_only_reported() {
    let net = Internet::new();
    let server = net.https("docs.test", |request| match request.path() {
        "/pub/old" => Reply::redirect("http://docs.test/pub/new"),
        "/pub/new" => Reply::new(404, "moved on"),
        "/pub/loop" => Reply::redirect("loop"),
        _ => Reply::redirect(request.target.split_once('?').unwrap().1),
    });
    let rig = net.proxy(json!([{ "host": "docs.test", "paths": ["/pub/**"] }, "other.test"]), &[]);
    let page = fetch(&rig, "http://docs.test/pub/old").unwrap();
    assert_eq!(
        (&*page.url, page.status, &*page.text),
        ("https://docs.test/pub/new", 404, "moved on")
    );
    assert_eq!(*rig.gate.events.lock().unwrap(), ["admit", "request"]);

    let page = fetch(&rig, "https://docs.test/pub/to?https://other.test/x").unwrap();
    assert_eq!(page.redirect.as_deref(), Some("https://other.test/x"));
    assert_eq!(refusal(&rig, "https://docs.test/pub/to?/private"), RefusalKind::Request);
    assert_eq!(refusal(&rig, "https://docs.test/pub/to?//docs.test:22/"), RefusalKind::BlockedPort);
    assert_has(&fetch(&rig, "https://docs.test/pub/loop").unwrap_err().to_string(), "10 redirects");
    assert!(server.requests().iter().all(|request| request.path().starts_with("/pub/")));
    assert!(net.lookups.lock().unwrap().iter().all(|name| name == "docs.test"));
    rig.gate.wait_until_all_closed();
}

#[test]
fn a_fetch_obeys_the_policy_and_neither_sends_nor_shows_a_secret() {
    let net = Internet::new();
    let api = net.https("api.test", |_| Reply::ok("text/plain", TOKEN));
    let local = Server::plain(echo);
    net.place("localhost", 8080, local.port());
    let rig = net.proxy(json!(["api.test", "localhost:8080"]), &["api.test"]);
    assert_eq!(refusal(&rig, "https://no.test/"), RefusalKind::NotListed);
    assert_eq!(refusal(&rig, "http://localhost:8081/"), RefusalKind::PrivateAddress);
    for url in ["ftp://api.test/", "https://me:pw@api.test/", "api.test"] {
        assert!(matches!(fetch(&rig, url), Err(FetchError::Failed(_))), "{url}");
    }
    assert!(net.dials.lock().unwrap().is_empty());

    let target = format!("/?key={}", rig.env["TOKEN"]);
    assert_eq!(
        fetch(&rig, &format!("https://api.test{target}#part")).unwrap().text,
        rig.env["TOKEN"]
    );
    assert_eq!(api.requests()[0].target, target);
    assert_has(&fetch(&rig, "http://localhost:8080/x").unwrap().text, "GET /x");
}
