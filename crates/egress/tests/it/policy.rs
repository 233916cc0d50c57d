use std::io::Write;

use outboard_policy::net::{Refusal, RefusalKind::*};
use outboard_testkit::web::{Server, echo};
use serde_json::{Value, json};

use crate::rig::Internet;
use crate::{assert_has, rest};

#[test]
fn a_denied_name_is_never_looked_up() {
    let net = Internet::new();
    let _server = net.https("ok.test", echo);
    let rig = net.proxy(json!(["ok.test"]), &[]);

    let answer = rig.ask("GET http://marker.no.test/", "");
    assert!(answer.starts_with("HTTP/1.1 403 Outboard: marker.no.test:80 was refused"), "{answer}");
    let body: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
    let error = "marker.no.test:80 was refused: it is not in allowed_hosts";
    let expected = json!({ "error": error, "kind": "not_listed", "rule": "allowed_hosts", "allowed": ["ok.test"] });
    assert_eq!(body, expected);
    assert_has(&rig.curl(&["https://marker.no.test/"]), "403");
    assert_has(&rig.ask("CONNECT ok.test:22", ""), "blocked_port");
    assert!(net.lookups.lock().unwrap().is_empty());

    assert_has(&rig.curl(&["https://ok.test/"]), "[200]");
    assert_eq!(*net.lookups.lock().unwrap(), ["ok.test"]);
}

#[test]
fn an_empty_list_allows_nothing_until_the_gate_overrules_it() {
    let net = Internet::new();
    let _server = net.https("ok.test", echo);
    let rig = net.proxy(json!([]), &[]);
    assert_has(&rig.curl(&["https://ok.test/"]), "403");
    assert!(net.dials.lock().unwrap().is_empty());

    *rig.gate.overrule.lock().unwrap() = Some(Ok(()));
    assert_has(&rig.curl(&["https://ok.test/"]), "[200]");
    assert_has(&rig.ask("CONNECT 10.0.0.5:443", ""), "private_address");
}

#[test]
fn the_host_that_is_judged_is_the_host_that_is_dialled() {
    let net = Internet::new();
    let server = Server::plain(echo);
    net.place("a.example.test", 80, server.port());
    let rig = net.proxy(json!(["*.example.test"]), &[]);
    for host in [
        "example.test",
        "evil-example.test",
        "a.example.test@no.test",
        "no.test%00.example.test",
        "no.test\0.example.test",
        "no.test#.example.test",
        "2130706433",
        "0x7f.1",
        "[::ffff:7f00:1]",
    ] {
        assert_has(&rig.ask(&format!("GET http://{host}/"), ""), "HTTP/1.1 40");
        assert_has(&rig.ask(&format!("CONNECT {host}:80"), ""), "HTTP/1.1 40");
    }
    assert!(net.lookups.lock().unwrap().is_empty() && net.dials.lock().unwrap().is_empty());

    assert_has(&rig.ask("GET http://A.Example.TEST.:80", ""), "GET /\n");
    assert_eq!(*net.lookups.lock().unwrap(), ["a.example.test"]);
}

#[test]
fn a_private_answer_is_dialled_only_for_a_listed_host_and_port() {
    for answer in [&["10.0.0.5"][..], &["::ffff:127.0.0.1"], &["11.0.0.9", "fe80::1"]] {
        let net = Internet::new();
        let addresses = answer.iter().map(|address| address.parse().unwrap()).collect();
        net.names.lock().unwrap().insert("git.corp.test".into(), addresses);
        let _server = net.https("git.corp.test", echo);

        let rig = net.proxy(json!(["*", "*.corp.test:443", "git.corp.test"]), &[]);
        assert_has(&rig.ask("CONNECT git.corp.test:443", ""), "private_address");
        assert_eq!(rig.refused(), [PrivateAddress]);
        assert!(net.dials.lock().unwrap().is_empty());

        let rig = net.proxy(json!(["git.corp.test:443"]), &[]);
        assert_has(&rig.curl(&["https://git.corp.test/"]), "[200]");
    }
}

#[test]
fn the_handshake_and_the_host_header_must_name_the_host_connected_to() {
    let net = Internet::new();
    let server = Server::tls(&net.ca, &["ok.test", "no.test"], echo);
    net.place("ok.test", 443, server.port());
    for secret_hosts in [&[][..], &["ok.test"]] {
        let rig = net.proxy(json!(["ok.test"]), secret_hosts);
        let fronted = ["--connect-to", "no.test:443:ok.test:443", "https://no.test/"];
        assert_has(&rig.curl(&fronted), "[000]");
        assert_eq!(rig.refused(), [Mismatch]);
    }

    let rig = net.proxy(json!(["ok.test"]), &["ok.test"]);
    for host in ["Host: no.test", "Host: ok.test:444"] {
        assert_has(&rig.curl(&["-H", host, "https://ok.test/"]), "mismatch");
    }
    assert_has(&rig.ask("GET https://ok.test/", "Host: ok.test\r\nHost: no.test\r\n"), "mismatch");
    let mut plain = rig.tunnel("ok.test:443");
    plain.write_all(b"GET http://no.test/ HTTP/1.0\r\n\r\n").unwrap();
    assert_has(&rest(&mut plain), "mismatch");
    assert!(server.requests().is_empty());

    assert_has(&rig.curl(&["-H", "Host: OK.test:443", "https://ok.test/"]), "[200]");
}

#[test]
fn tls_is_opened_only_for_a_secret_or_a_rule() {
    let net = Internet::new();
    let _servers = ["open.test", "secret.test", "ruled.test"].map(|name| net.https(name, echo));
    let hosts = json!(["open.test", "secret.test", { "host": "ruled.test", "methods": ["GET"] }]);
    let rig = net.proxy(hosts, &["secret.test"]);
    for (host, issuer) in [("open", "Test CA"), ("secret", "Outboard"), ("ruled", "Outboard")] {
        let output = rig.curl(&["-v", &format!("https://{host}.test/")]);
        assert_has(&output, "[200]");
        assert_has(&output, &format!("issuer: CN={issuer}"));
    }
}

#[test]
fn path_rules_judge_the_path_that_is_forwarded() {
    let net = Internet::new();
    let server = net.https("reg.test", echo);
    let rule =
        json!({ "host": "reg.test", "methods": ["GET"], "paths": ["/@demo%2f*", "/pub/**"] });
    let rig = net.proxy(json!([rule]), &[]);
    for args in [
        &["https://reg.test/private"][..],
        &["--path-as-is", "https://reg.test/pub/../private"],
        &["--path-as-is", "https://reg.test/pub/%2e%2e/private"],
        &["-d", "x", "https://reg.test/pub/a"],
        &["-H", "X-HTTP-Method-Override: DELETE", "https://reg.test/pub/a"],
    ] {
        assert_has(&rig.curl(args), r#""allowed":["reg.test [GET] [/@demo%2f* /pub/**]"]"#);
    }
    assert_eq!(rig.refused(), [Request; 5]);
    let mut raw = rig.tunnel("reg.test:443");
    raw.write_all(b"\x01not http\r\n\r\n").unwrap();
    assert_has(&rest(&mut raw), "HTTP/1.1 400");

    assert_has(&rig.curl(&["https://reg.test/@demo%2fpad?a=%2F"]), "[200]");
    let targets: Vec<_> = server.requests().into_iter().map(|request| request.target).collect();
    assert_eq!(targets, ["/@demo%2fpad?a=%2F"]);
}

#[test]
fn a_rate_limit_is_a_429_on_a_kept_connection_too() {
    let net = Internet::new();
    let server = Server::plain(echo);
    net.place("ok.test", 80, server.port());
    let rig = net.proxy(json!(["ok.test"]), &[]);
    let mut kept = rig.connect("GET http://ok.test/ HTTP/1.1\r\n\r\n");
    crate::read_until(&mut kept, "GET /\n");

    let mut refusal = Refusal::new(RateLimited, "ok.test:80", "1/min is used up");
    refusal.retry_after_ms = Some(1500);
    *rig.gate.overrule.lock().unwrap() = Some(Err(refusal));
    kept.write_all(b"GET http://ok.test/ HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
    for answer in [rest(&mut kept), rig.ask("CONNECT ok.test:443", "")] {
        assert_has(&answer, "HTTP/1.1 429");
        assert_has(&answer, "retry-after: 2\r\n");
    }
    assert_eq!(server.requests().len(), 1);
}
