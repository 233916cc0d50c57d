use std::sync::Arc;

use outboard_egress::{Options, Proxy};
use outboard_testkit::web::{Reply, Server, echo};
use serde_json::json;

use crate::assert_has;
use crate::rig::{Internet, Rig, TOKEN};

/// A proxy for `*.test` whose upstream, at a private address, is a loopback port.
fn behind(net: &Arc<Internet>, url: &str, port: u16) -> Rig {
    net.names.lock().unwrap().insert("proxy.corp.test".into(), vec![[10, 0, 0, 1].into()]);
    net.place("proxy.corp.test", 3128, port);
    let options = Options {
        upstream: Some(url.into()),
        no_upstream: vec![".near.test".into()],
        ..net.options(&["api.test"])
    };
    net.proxy_with(json!(["*.test"]), options)
}

#[test]
fn names_that_only_the_upstream_knows_are_reached_through_it() {
    let outside = Internet::new();
    let api = outside.https("api.test", echo);
    let _open = outside.https("open.test", echo);
    let corporate = outside.proxy(json!(["*"]), &[]);

    let inside = Arc::new(Internet { ca: outside.ca.clone(), ..Internet::default() });
    let _near = inside.https("a.near.test", echo);
    inside.names.lock().unwrap().insert("private.test".into(), vec![[10, 0, 0, 5].into()]);
    let rig = behind(&inside, "proxy.corp.test:3128", corporate.port);
    let key = format!("X-Key: {}", rig.env["TOKEN"]);
    for url in ["https://api.test/", "https://open.test/", "https://a.near.test/"] {
        assert_has(&rig.curl(&["-H", &key, url]), "[200]");
    }
    assert_eq!(api.requests()[0].header("x-key"), Some(TOKEN));
    assert_has(&rig.ask("CONNECT private.test:443", ""), "private_address");
    assert_eq!(*outside.lookups.lock().unwrap(), ["api.test", "open.test"]);
}

#[test]
fn the_upstream_gets_its_password_and_the_client_never_does() {
    let net = Internet::new();
    let corporate = Server::tls(&net.ca, &["proxy.corp.test"], |request| {
        // "me:p@ss"
        match request.header("proxy-authorization") {
            Some("Basic bWU6cEBzcw==") => Reply::new(200, request.target.clone()),
            _ => Reply::new(407, ""),
        }
    });
    let rig = behind(&net, "https://me:p%40ss@proxy.corp.test:3128", corporate.port());
    assert_eq!(rig.curl(&["http://far.test/a?b"]), "http://far.test/a?b [200]");
    rig.tunnel("far.test:443");

    let rig = behind(&net, "https://me:wrong@proxy.corp.test:3128", corporate.port());
    for answer in [rig.ask("GET http://far.test/", ""), rig.ask("CONNECT far.test:443", "")] {
        assert_has(&answer, "proxy.corp.test:3128: it wants a valid user and password");
        assert!(!answer.contains("wrong"));
    }
    let socks = Options { upstream: Some("socks5://me:wrong@a.test".into()), ..Options::default() };
    let error = Proxy::new(socks).err().unwrap().to_string();
    assert!(error.contains("HTTP or HTTPS") && !error.contains("wrong"), "{error}");
}
