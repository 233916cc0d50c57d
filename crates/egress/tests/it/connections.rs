use std::io::{ErrorKind, Write};
use std::net::{Shutdown, TcpListener};
use std::sync::mpsc;

use outboard_egress::limits::{MAX_CONNECTIONS, MAX_HEAD_BYTES};
use outboard_testkit::web::{Reply, Request, Server, echo};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use crate::rig::{Internet, PATIENCE, TOKEN};
use crate::{assert_has, read_until, rest, send};

#[test]
fn many_requests_share_one_lookup_one_admission_and_one_connection() {
    let net = Internet::new();
    let server = net.https("api.test", echo);
    let rig = net.proxy(json!(["api.test"]), &["api.test"]);
    assert_eq!(rig.curl(&["https://api.test/[1-200]"]).matches("[200]").count(), 200);
    assert_eq!((server.connections(), net.lookups.lock().unwrap().len()), (1, 1));
    assert_eq!(*rig.gate.events.lock().unwrap(), [&["admit"][..], &["request"; 199]].concat());
    rig.gate.wait_until_all_closed();
}

#[test]
fn a_closed_origin_is_dialled_again_at_the_address_that_was_checked() {
    let net = Internet::new();
    let server = Server::plain(|_| Reply::new(200, "done").header("Connection", "close"));
    net.place("ok.test", 80, server.port());
    let rig = net.proxy(json!(["ok.test"]), &[]);
    let request = "GET http://ok.test/ HTTP/1.1\r\n\r\n";
    let mut client = rig.connect(request);
    read_until(&mut client, "done");
    net.names.lock().unwrap().insert("ok.test".into(), vec![[10, 0, 0, 5].into()]);
    client.write_all(request.as_bytes()).unwrap();
    read_until(&mut client, "done");
    assert_eq!(server.connections(), 2);

    assert_eq!(rig.gate.tickets(), 1);
    drop(client);
    rig.gate.wait_until_all_closed();
}

#[test]
fn a_request_that_went_out_is_never_repeated() {
    let net = Internet::new();
    let server = Server::plain(|request| match request.path() {
        "/lost" => Reply::raw(|_| Err(ErrorKind::Other.into())),
        _ => Reply::new(200, "done"),
    });
    net.place("ok.test", 80, server.port());
    let rig = net.proxy(json!(["ok.test"]), &[]);
    let mut client = rig.connect("GET http://ok.test/ HTTP/1.1\r\n\r\n");
    read_until(&mut client, "done");
    client.write_all(b"POST http://ok.test/lost HTTP/1.1\r\nContent-Length: 1\r\n\r\nx").unwrap();
    assert_eq!(rest(&mut client), "");
    assert_has(&rig.ask("GET http://ok.test/lost", ""), "HTTP/1.1 502");
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn an_unreachable_host_is_a_502_that_says_why_and_later_addresses_are_tried() {
    let net = Internet::new();
    let _server = net.https("ok.test", echo);
    net.names.lock().unwrap().get_mut("ok.test").unwrap().insert(0, [11, 9, 9, 9].into());
    let rig = net.proxy(json!(["*.test"]), &[]);
    assert_has(&rig.ask("CONNECT gone.test:443", ""), "502 Outboard: cannot resolve gone.test");
    assert_has(&rig.ask("CONNECT ok.test:444", ""), "cannot reach ok.test:444: connection refused");
    assert_has(&rig.curl(&["https://ok.test/"]), "[200]");
}

#[test]
fn a_download_arrives_whole_whether_tunnelled_or_masked() {
    let net = Internet::new();
    let _servers = ["open.test", "api.test"].map(|name| net.https(name, echo));
    let rig = net.proxy(json!(["*.test"]), &["api.test"]);
    let [tunnelled, masked] = ["open.test", "api.test"].map(|host| {
        rig.succeed("curl", &["-fsS", "-o", host, &format!("https://{host}/bytes/4000000")]);
        std::fs::read(rig.home.path().join(host)).unwrap()
    });
    assert!(tunnelled.len() == 4_000_000 && tunnelled == masked);
}

#[test]
fn a_client_that_leaves_ends_an_endless_download() {
    let net = Internet::new();
    let (ended, wait) = mpsc::channel();
    let _server = net.https("api.test", move |_| {
        let ended = ended.clone();
        Reply::raw(move |to| {
            to.write_all(b"HTTP/1.1 200 OK\r\n\r\nstart")?;
            while to.write_all(&[b'.'; 4096]).is_ok() {}
            ended.send(()).map_err(std::io::Error::other)
        })
    });
    let rig = net.proxy(json!(["api.test"]), &["api.test"]);
    read_until(&mut rig.connect("GET https://api.test/ HTTP/1.1\r\n\r\n"), "start");
    wait.recv_timeout(PATIENCE).unwrap();
    rig.gate.wait_until_all_closed();
}

#[test]
fn a_listed_loopback_port_takes_http_and_tls_with_their_secrets() {
    let net = Internet::new();
    let plain = Server::plain(echo);
    let secure = Server::tls(&net.ca, &["localhost"], echo);
    let ports = [8080, 8443];
    let hosts = ports.map(|port| format!("localhost:{port}"));
    let rig = net.proxy(json!(hosts), &[&hosts[0], &hosts[1]]);
    for (port, scheme, server) in [(ports[0], "http", &plain), (ports[1], "https", &secure)] {
        net.place("localhost", port, server.port());
        let relay = format!("::127.0.0.1:{}", rig.listen(Some(port)));
        let key = format!("X-Key: {}", rig.env["TOKEN"]);
        for name in ["localhost", "127.0.0.1"] {
            let url = format!("{scheme}://{name}:{port}/");
            assert_has(&rig.curl(&["--connect-to", &relay, "-H", &key, &url]), &key);
            assert_eq!(server.requests().last().unwrap().header("x-key"), Some(TOKEN));
        }
    }
    let mut unlisted = send(rig.listen(Some(9)), "GET / HTTP/1.1\r\n\r\n");
    assert_has(&rest(&mut unlisted), "private_address");
}

#[test]
fn raw_bytes_pass_whoever_speaks_first_and_after_a_half_close() {
    let net = Internet::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    net.place("localhost", 2525, listener.local_addr().unwrap().port());
    let rig = net.proxy(json!(["localhost:2525"]), &[]);
    let relay = rig.listen(Some(2525));
    for (through_connect, greeting) in [(false, "220 hello\n"), (true, "220 hello\n"), (false, "")]
    {
        let mut client =
            if through_connect { rig.tunnel("localhost:2525") } else { send(relay, "") };
        let (mut server, _) = listener.accept().unwrap();
        server.write_all(greeting.as_bytes()).unwrap();
        read_until(&mut client, greeting);
        client.write_all(b"GET key\r\n").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(rest(&mut server), "GET key\r\n");
        server.write_all(b"bye").unwrap();
        drop(server);
        assert_eq!(rest(&mut client), "bye");
    }
}

fn upgrading(request: &Request) -> Reply {
    let Some(protocol) = request.header("upgrade").map(str::to_owned) else {
        return Reply::new(200, "not upgraded");
    };
    Reply::raw(move |to| {
        write!(to, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\nhello")?;
        to.flush()?;
        let heard = read_until(&mut &mut *to, "\n");
        to.write_all(heard.to_uppercase().as_bytes())
    })
}

#[test]
fn a_websocket_works_or_says_why_not() {
    let net = Internet::new();
    let _servers = ["ruled.test", "api.test"].map(|name| net.https(name, upgrading));
    let rig =
        net.proxy(json!(["api.test", { "host": "ruled.test", "paths": ["/ws"] }]), &["api.test"]);
    let upgrade = |host: &str, protocol: &str| {
        let headers = format!("Connection: Upgrade\r\nUpgrade: {protocol}\r\n");
        rig.connect(&format!("GET https://{host}/ws HTTP/1.1\r\n{headers}\r\n"))
    };
    let mut socket = upgrade("ruled.test", "websocket");
    assert_has(&read_until(&mut socket, "hello"), "HTTP/1.1 101");
    socket.write_all(b"ping\n").unwrap();
    read_until(&mut socket, "PING\n");
    assert_eq!(rig.gate.tickets(), 1);

    read_until(&mut upgrade("ruled.test", "h2c"), "not upgraded");
    read_until(&mut upgrade("api.test", "websocket"), "WebSockets to a host that has a secret");
}

#[test]
fn too_long_a_head_and_too_many_connections_are_refused_at_once() {
    let net = Internet::new();
    let server = Server::plain(echo);
    net.place("ok.test", 80, server.port());
    let rig = net.proxy(json!(["ok.test"]), &[]);
    let open = || {
        let (client, relayed) = duplex(4 * MAX_HEAD_BYTES);
        let (proxy, access) = (rig.proxy.clone(), rig.access.clone());
        (client, rig.runtime.spawn(async move { proxy.serve(relayed, access).await }))
    };
    let status = async |client: &mut tokio::io::DuplexStream, host: &str, padding: usize| {
        let request = format!("GET http://{host}/ HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(padding));
        client.write_all(request.as_bytes()).await.unwrap();
        let mut start = [0; 12];
        client.read_exact(&mut start).await.unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    };
    rig.runtime.block_on(async {
        for (padding, expected) in [(MAX_HEAD_BYTES - 100, "200"), (MAX_HEAD_BYTES, "431")] {
            let (mut client, served) = open();
            assert_eq!(status(&mut client, "ok.test", padding).await, expected);
            drop(client);
            served.await.unwrap();
        }
        let mut held = Vec::new();
        for _ in 0..MAX_CONNECTIONS {
            let (mut client, served) = open();
            assert_eq!(status(&mut client, "no.test", 0).await, "403");
            held.push((client, served));
        }
        assert_eq!(status(&mut open().0, "ok.test", 0).await, "503");
        let (_, served) = held.pop().unwrap();
        served.abort();
        let _ = served.await;
        assert_eq!(status(&mut open().0, "ok.test", 0).await, "200");
    });
}
