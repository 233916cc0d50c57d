use std::io::Write;
use std::sync::{Mutex, mpsc};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use flate2::{Compression, write::GzEncoder};
use outboard_egress::{Options, Proxy};
use outboard_policy::net::NetworkPolicy;
use outboard_testkit::web::{Reply, Server, echo};
use serde_json::json;

use crate::rig::{Internet, Rig, TOKEN};
use crate::{assert_has, read_until, rest};

const IN_URL: &str = "dummy%2FTok%2Ben%3D0123456789%26x";

fn bearer(rig: &Rig) -> String {
    format!("Authorization: Bearer {}", rig.env["TOKEN"])
}

fn last_authorization(server: &Server) -> String {
    server.requests().last().unwrap().header("authorization").unwrap().to_owned()
}

#[test]
fn the_host_gets_the_value_and_its_echo_shows_the_placeholder() {
    let net = Internet::new();
    let server = net.https("api.test", echo);
    let rig = net.proxy(json!(["api.test"]), &["api.test"]);
    let placeholder = &rig.env["TOKEN"];
    assert!(rig.env.values().all(|value| !value.contains(TOKEN)));

    let url = format!("https://api.test/{placeholder}?key={placeholder}");
    let output = rig.curl(&["-i", "-H", &bearer(&rig), "-d", placeholder, &url]);
    let request = &server.requests()[0];
    assert_eq!(request.target, format!("/{placeholder}?key={IN_URL}"));
    assert_eq!(last_authorization(&server), format!("Bearer {TOKEN}"));
    assert_eq!(request.body, placeholder.as_bytes());
    assert_has(&output, &format!("x-echo: Bearer {placeholder}"));
    assert_has(&output, &format!("?key={placeholder}\n"));
    assert_has(&output, &bearer(&rig));
    assert!(!output.contains("dummy"), "{output}");

    for user in ["a", "ab", "abc"] {
        let pair = format!("{user}:{placeholder}");
        let output = rig.curl(&["-u", &pair, "https://api.test/"]);
        assert_eq!(server.requests().last().unwrap().password().unwrap(), TOKEN);
        assert_has(&output, &format!("Basic {}\n", BASE64_STANDARD.encode(pair)));
    }
}

#[test]
fn no_other_host_port_or_plain_connection_gets_the_value() {
    let net = Internet::new();
    let api = net.https("api.test", echo);
    let other = net.https("other.test", echo);
    let plain = Server::plain(echo);
    net.place("api.test", 8443, api.port());
    net.place("api.test", 80, plain.port());
    net.place("localhost", 8080, plain.port());
    let hosts = json!(["api.test", { "host": "other.test", "methods": ["GET"] }, "localhost:8080"]);
    let rig = net.proxy(hosts, &["api.test", "api.test:80", "localhost:8080"]);
    for (url, server, expected) in [
        ("https://other.test/", &other, &*rig.env["TOKEN"]),
        ("https://api.test:8443/", &api, &rig.env["TOKEN"]),
        ("http://api.test/", &plain, &rig.env["TOKEN"]),
        ("https://api.test/", &api, TOKEN),
        ("http://localhost:8080/", &plain, TOKEN),
    ] {
        assert_has(&rig.curl(&["--noproxy", "", "-H", &bearer(&rig), url]), "[200]");
        assert_eq!(last_authorization(server), format!("Bearer {expected}"), "{url}");
    }
}

#[test]
fn a_request_that_hardly_looks_like_http_does_not_get_past_the_mask() {
    let net = Internet::new();
    let server = Server::plain(|_| Reply::new(200, TOKEN));
    net.place("localhost", 8080, server.port());
    let rig = net.proxy(json!(["localhost:8080"]), &["localhost:8080"]);
    for start in ["get /", "\r\nGET /"] {
        let mut client = rig.tunnel("localhost:8080");
        write!(client, "{start} HTTP/1.1\r\nHost: localhost:8080\r\nConnection: close\r\n\r\n")
            .unwrap();
        let answer = rest(&mut client);
        assert_has(&answer, &rig.env["TOKEN"]);
        assert!(!answer.contains(TOKEN), "{answer}");
    }
}

#[test]
fn a_redirect_carries_only_the_placeholder_on() {
    let net = Internet::new();
    let _api = net.https("api.test", |request| {
        Reply::redirect(&format!("https://other.test{}", request.target))
    });
    let other = net.https("other.test", echo);
    let rig = net.proxy(json!(["api.test", "other.test"]), &["api.test"]);
    let target = format!("/?key={}", rig.env["TOKEN"]);
    rig.curl(&["--location-trusted", "-H", &bearer(&rig), &format!("https://api.test{target}")]);
    assert_eq!(other.requests()[0].target, target);
    assert!(!format!("{:?}", other.requests()).contains("dummy"));
}

#[test]
fn compression_and_odd_places_hide_nothing_from_the_mask() {
    let net = Internet::new();
    let server = net.https("api.test", |request| match request.path() {
        "/gzip" => {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            write!(gzip, "<{TOKEN}>").unwrap();
            Reply::new(200, gzip.finish().unwrap()).header("Content-Encoding", "gzip")
        }
        "/brotli" => Reply::new(200, TOKEN).header("Content-Encoding", "br"),
        _ => Reply::raw(|to| {
            write!(to, "HTTP/1.1 200 {TOKEN}\r\nTransfer-Encoding: chunked\r\n\r\n")?;
            write!(to, "2\r\nok\r\n0\r\nX-Trailer: {TOKEN}\r\n\r\n")
        }),
    });
    let rig = net.proxy(json!(["api.test"]), &["api.test"]);
    let output = rig.curl(&["--compressed", "https://api.test/gzip"]);
    assert_eq!(output, format!("<{}> [200]", rig.env["TOKEN"]));
    assert_eq!(server.requests()[0].header("accept-encoding"), Some("gzip"));
    assert_has(&rig.curl(&["https://api.test/brotli"]), "encoded as br, which was not asked for");
    assert_has(&rig.curl(&["-I", "https://api.test/brotli"]), "content-length: 25");
    let output = rig.curl(&["-i", "--raw", "-H", "TE: trailers", "https://api.test/odd"]);
    assert!(output.ends_with("\r\n0\r\n\r\n [200]") && !output.contains("dummy"), "{output}");
}

#[test]
fn a_stream_flows_while_a_secret_in_it_is_split() {
    let net = Internet::new();
    let (go_on, wait) = mpsc::channel::<()>();
    let wait = Mutex::new(Some(wait));
    let _server = net.https("api.test", move |_| {
        let wait = wait.lock().unwrap().take().unwrap();
        Reply::raw(move |to| {
            let body = format!("first {TOKEN} last");
            write!(to, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len())?;
            to.write_all(&body.as_bytes()[..15])?;
            to.flush()?;
            wait.recv().unwrap();
            to.write_all(&body.as_bytes()[15..])
        })
    });
    let rig = net.proxy(json!(["api.test"]), &["api.test"]);
    let mut client = rig.connect("GET https://api.test/ HTTP/1.0\r\n\r\n");
    read_until(&mut client, "first ");
    go_on.send(()).unwrap();
    assert_eq!(rest(&mut client), format!("{} last", rig.env["TOKEN"]));
}

#[test]
fn a_body_that_is_cut_short_does_not_look_whole() {
    let net = Internet::new();
    let _server = net.https("api.test", |_| {
        Reply::raw(|to| {
            to.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nsome")?;
            Err(std::io::ErrorKind::Other.into())
        })
    });
    let rig = net.proxy(json!(["api.test"]), &["api.test"]);
    assert!(!rig.run("curl", &["-sS", "https://api.test/"]).0);
}

#[test]
fn a_host_that_cannot_prove_its_name_gets_nothing() {
    let net = Internet::new();
    let server = net.https("api.test", echo);
    net.place("fake.test", 443, server.port());
    let options = Options { extra_ca_files: Vec::new(), ..net.options(&["api.test"]) };
    let rig = net.proxy_with(json!(["api.test"]), options);
    assert_has(&rig.curl(&["-H", &bearer(&rig), "https://api.test/"]), "unknown CA");
    let rig = net.proxy(json!(["fake.test"]), &["fake.test"]);
    assert_has(&rig.curl(&["-H", &bearer(&rig), "https://fake.test/"]), "[502]");
    assert!(server.requests().is_empty());
}

#[test]
fn text_is_masked_in_every_common_encoding() {
    let rig = Internet::new().proxy(json!([]), &["api.test"]);
    for form in [TOKEN, IN_URL, "dummy%2fTok%2ben%3d0123456789%26x", &TOKEN.replace('/', "\\/")] {
        assert_eq!(rig.proxy.mask(&format!("é{form}!")), format!("é{}!", rig.env["TOKEN"]));
    }
    for before in ["", "a", "ab", "abc"] {
        for engine in [BASE64_STANDARD, BASE64_URL_SAFE] {
            let encoded = engine.encode(format!("{before}{TOKEN} and more"));
            assert!(!rig.proxy.mask(&encoded).contains(&encoded[8..20]));
        }
    }
    assert_eq!(rig.proxy.mask("dummy/Tok"), "dummy/Tok");
}

#[test]
fn a_placeholder_depends_on_the_seed_and_not_on_the_value() {
    let net = Internet::new();
    let placeholder = |placeholder_seed, value: &str| {
        let mut options = Options { placeholder_seed, ..net.options(&["api.test"]) };
        options.secrets[0].value = value.into();
        assert!(!format!("{:?}", options.secrets).contains("value"));
        Proxy::new(options).map(|proxy| proxy.mask(value.trim()).into_owned())
    };
    assert_eq!(placeholder(1, "value one").unwrap(), placeholder(1, "rotated\r\n").unwrap());
    assert_ne!(placeholder(1, "value one").unwrap(), placeholder(2, "value one").unwrap());
    for unfit in ["", "x", "two\r\nlines"] {
        assert_has(&placeholder(1, unfit).unwrap_err().to_string(), "secret TOKEN");
    }
}

#[test]
fn a_ca_bundle_is_made_only_when_needed_and_from_files_as_people_save_them() {
    let bundle = |extra_ca_files| {
        let proxy = Proxy::new(Options { extra_ca_files, ..Options::default() }).unwrap();
        proxy.environment(&NetworkPolicy::default(), 3128, "/ca.pem")
    };
    let plain = bundle(Vec::new()).unwrap();
    assert!(plain.ca_bundle.is_none() && plain.env.iter().all(|(_, value)| value != "/ca.pem"));

    let pem = std::fs::read_to_string(Internet::new().ca.path()).unwrap();
    let lines: Vec<_> = pem.lines().filter(|line| !line.starts_with('-')).collect();
    let der = BASE64_STANDARD.decode(lines.concat()).unwrap();
    let windows = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let file = tempfile::NamedTempFile::new().unwrap();
    for content in [windows.as_bytes(), &der] {
        std::fs::write(&file, content).unwrap();
        let made = bundle(vec![file.path().into()]).unwrap().ca_bundle.unwrap();
        assert!(made.ends_with(pem.as_bytes()));
    }
    std::fs::write(&file, "notes").unwrap();
    assert_has(&bundle(vec![file.path().into()]).unwrap_err().to_string(), "not a certificate");
}
