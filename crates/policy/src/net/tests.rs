use serde_json::{Value, json};

use super::RefusalKind::*;
use super::*;

fn policy(hosts: Value) -> NetworkPolicy {
    serde_json::from_value(json!({ "allowed_hosts": hosts, "blocked_ports": [22] })).unwrap()
}

fn refusal(policy: &NetworkPolicy, to: &str) -> Option<RefusalKind> {
    policy.judge(&to.parse().unwrap()).err().map(|refusal| refusal.kind)
}

#[test]
fn every_spelling_of_a_host_has_one_form() {
    for (text, canonical) in [
        ("GitHub.COM.:443", "github.com:443"),
        ("bücher.test:80", "xn--bcher-kva.test:80"),
        ("2130706433:80", "127.0.0.1:80"),
        ("0x7f.1:80", "127.0.0.1:80"),
        ("0177.0.0.1.:80", "127.0.0.1:80"),
        ("[::FFFF:10.0.0.1]:80", "10.0.0.1:80"),
        ("[0:0::1]:80", "[::1]:80"),
    ] {
        assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), canonical);
    }
}

#[test]
fn what_two_parsers_could_read_differently_is_no_host() {
    for text in [
        "ok.test@no.test:80",
        "no.test\0.ok.test:80",
        "no.test%2eok.test:80",
        "a..test:80",
        "ok.test..:80",
        "a b:80",
        "a\\b:80",
        "no.test#.ok.test:80",
        ":80",
        "a:0",
        "a:+80",
        "a:65536",
        "::1:80",
        "[fe80::1%eth0]:80",
        "1.2.3.4.5:80",
        "ok.test",
        "*.test:80",
    ] {
        assert!(text.parse::<Endpoint>().is_err(), "{text:?}");
    }
}

#[test]
fn a_wildcard_matches_only_names_below_it() {
    let policy = policy(json!(["*.example.com", "one.test:8443"]));
    for (to, expected) in [
        ("a.example.com:443", None),
        ("a.b.EXAMPLE.com.:8080", None),
        ("a.example.com:22", Some(BlockedPort)),
        ("example.com:443", Some(NotListed)),
        ("evil-example.com:443", Some(NotListed)),
        ("a.example.com.evil.test:443", Some(NotListed)),
        ("one.test:8443", None),
        ("one.test:443", Some(NotListed)),
    ] {
        assert_eq!(refusal(&policy, to), expected, "{to}");
    }
    assert_eq!(refusal(&NetworkPolicy::default(), "a.example.com:443"), Some(NotListed));
}

#[test]
fn private_addresses_need_their_host_and_port_listed() {
    let policy = policy(json!(["*", "localhost", "10.0.0.5:443", "[::1]:80", "localhost:22"]));
    for host in [
        "localhost",
        "a.localhost",
        "0",
        "127.1",
        "10.0.0.5",
        "100.64.0.1",
        "169.254.1.1",
        "172.31.0.1",
        "192.168.0.1",
        "224.0.0.1",
        "255.255.255.255",
        "[::]",
        "[::1]",
        "[fd00::1]",
        "[fe80::1]",
        "[ff02::1]",
        "[::10.0.0.1]",
        "[::ffff:10.0.0.1]",
        "[64:ff9b::10.0.0.1]",
        "[2002:a00:1::]",
        "[2001::1]",
    ] {
        assert_eq!(refusal(&policy, &format!("{host}:81")), Some(PrivateAddress), "{host}");
    }
    for to in ["10.0.0.5:443", "[::1]:80", "172.32.0.1:80", "[2600::1]:80", "[64:ff9b::b00:1]:80"] {
        assert_eq!(refusal(&policy, to), None, "{to}");
    }
    assert_eq!(policy.loopback_ports(), [80]);
}

#[test]
fn requests_are_judged_by_the_path_as_sent() {
    let policy = policy(json!([
        { "host": "a.test", "methods": ["get"], "paths": ["/pub/**", "/@demo%2f*", "/u/*/keys"] },
        { "host": "a.test", "paths": ["/upload"] },
    ]));
    let to = "a.test:443".parse().unwrap();
    let allows = |method, path| policy.judge_request(&to, method, path).is_ok();
    for path in ["/pub/", "/pub/a/b?x=../..", "/pub/a..b/.c", "/@demo%2fpad", "/u/me/keys"] {
        assert!(allows("GET", path), "{path}");
        assert!(!allows("PUT", path), "{path}");
    }
    assert!(allows("PUT", "/upload"));
    assert!(!allows("GeT", "/pub/") && !allows("get", "/pub/"));
    for path in [
        "/public",
        "/x?/pub/",
        "/u/a/b/keys",
        "/@demo/pad",
        "/pub/../x",
        "/pub/%2e%2E/x",
        "/pub/..%2fx",
        "/pub/%252e%252e/x",
        "/pub/..;/x",
        "/pub/..\\x",
        "/pub/..",
        "/u/./keys",
    ] {
        assert!(!allows("GET", path), "{path}");
    }
}

#[test]
fn a_wildcard_does_not_loosen_the_rules_of_a_private_address() {
    let policy = policy(json!(["*.corp", { "host": "git.corp:443", "methods": ["GET"] }]));
    let to = "git.corp:443".parse().unwrap();
    assert!(policy.request_rules(&to, false).judge("PUT", "/").is_ok());
    assert!(policy.request_rules(&to, true).judge("PUT", "/").is_err());
}

#[test]
fn an_entry_covers_only_what_it_grants() {
    let covers = |a: &str, b: &str| a.parse::<HostRule>().unwrap().covers(&b.parse().unwrap());
    assert!(covers("*.a.test", "b.a.test") && covers("*.a.test", "*.b.a.test:80"));
    assert!(!covers("*.a.test", "a.test") && !covers("a.test:80", "a.test"));
    assert!(!covers("*", "localhost:80") && covers("localhost:80", "localhost:80"));
}

#[test]
fn entries_are_stored_as_written_and_mistakes_name_the_fix() {
    let hosts = json!(["*.a.test:80", { "host": "b.test", "methods": ["GET"] }]);
    assert_eq!(serde_json::to_value(policy(hosts.clone()).allowed_hosts).unwrap(), hosts);
    for (entry, hint) in [
        (json!("https://a.test/"), "leave out the scheme"),
        (json!(".a.test"), "*.example.com"),
        (json!({ "host": "a.test", "paths": ["api"] }), "start with /"),
        (json!({ "host": "a.test", "path": ["/"] }), "`paths`"),
    ] {
        let error = serde_json::from_value::<HostRule>(entry).unwrap_err().to_string();
        assert!(error.contains(hint), "{error}");
    }
}
