//! What a sandbox sends to the proxy and, after `====`, what the origin answers. In the first,
//! `PLACEHOLDER` stands for the secret's, and in the second, `SECRET` for its value.
//!
//! Nothing is looked up, and every dial leads to this process's own listener on loopback.

#![no_main]

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use outboard_egress::{Access, Admit, Network, Options, Proxy, Secret, Ticket};
use outboard_policy::net::{Endpoint, Refusal};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

const VALUE: &str = "q7Zk2pX9vLm4Rt8w";
/// Labels, never dialled. The last is a private address.
const NAMES: [(&str, [u8; 4]); 3] =
    [("open.test", [11, 0, 0, 1]), ("ruled.test", [11, 0, 0, 2]), ("inner.test", [10, 0, 0, 1])];
const SECRETS_PORT: u16 = 8080;

struct World {
    listener: TcpListener,
    answer: Mutex<Vec<u8>>,
}

#[async_trait]
impl Network for World {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let (_, address) = NAMES.iter().find(|(listed, _)| *listed == name).expect("a listed name");
        Ok(vec![(*address).into()])
    }

    async fn dial(&self, to: SocketAddr) -> io::Result<TcpStream> {
        let is_secrets = to.ip().is_loopback() && to.port() == SECRETS_PORT;
        let [is_open, is_ruled] = [0, 1].map(|index| to.ip() == IpAddr::from(NAMES[index].1));
        assert!(is_secrets || ((is_open || is_ruled) && to.port() != 22), "it dialled {to}");
        let near = TcpStream::connect(self.listener.local_addr()?).await?;
        let (mut far, _) = self.listener.accept().await?;
        // No port is left waiting, of which there would soon be none.
        near.set_zero_linger().and(far.set_zero_linger())?;
        let answer = self.answer.lock().unwrap().clone();
        let answer = if is_secrets { replace(&answer, "SECRET", VALUE) } else { answer };
        tokio::spawn(async move {
            let (mut seen, mut is_first) = (Vec::new(), true);
            while let Ok(1..) = far.read_buf(&mut seen).await {
                assert!(is_secrets || find(&seen, VALUE).is_none(), "the secret went to {to}");
                if std::mem::take(&mut is_first) {
                    let is_within = !is_ruled || seen.starts_with(b"GET /ok");
                    assert!(is_within, "past the rule: {}", seen.escape_ascii());
                    _ = far.write_all(&answer).await;
                    _ = far.shutdown().await;
                }
            }
        });
        Ok(near)
    }
}

#[async_trait]
impl Admit for World {
    async fn admit(&self, _: &Endpoint, verdict: Result<(), Refusal>) -> Result<Ticket, Refusal> {
        verdict.map(|()| Ticket(Box::new(())))
    }

    async fn request(&self, _: &Endpoint) -> Result<(), Refusal> {
        Ok(())
    }

    fn refused(&self, _: &Refusal) {}
}

/// Its clock jumps to each timeout.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
});

static RIG: LazyLock<(Arc<World>, Proxy, Access, String)> = LazyLock::new(|| {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let world = Arc::new(World { listener, answer: Mutex::default() });
    let own = format!("localhost:{SECRETS_PORT}");
    let ruled = json!({ "host": "ruled.test", "methods": ["GET"], "paths": ["/ok/**"] });
    let hosts = json!(["open.test", "inner.test", ruled, own]);
    let policy = json!({ "allowed_hosts": hosts, "blocked_ports": [22] });
    let access = Access { policy: serde_json::from_value(policy).unwrap(), admit: world.clone() };
    let secret =
        Secret { name: "S".into(), value: VALUE.into(), hosts: vec![own.parse().unwrap()] };
    let options = Options { secrets: vec![secret], ..Options::default() };
    let proxy = Proxy::with_network(options, world.clone()).unwrap();
    let placeholder = proxy.mask(VALUE).into_owned();
    (world, proxy, access, placeholder)
});

fn find(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}

fn replace(bytes: &[u8], text: &str, with: &str) -> Vec<u8> {
    let Some(at) = find(bytes, text) else { return bytes.to_vec() };
    [&bytes[..at], with.as_bytes(), &replace(&bytes[at + text.len()..], text, with)].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The fuzzer can learn it from a comparison, and would then send it itself.
    if find(input, VALUE).is_some() {
        return;
    }
    let (world, proxy, access, placeholder) = &*RIG;
    let (request, answer) = input.split_at(find(input, "====").unwrap_or(input.len()));
    *world.answer.lock().unwrap() = answer.get(4..).unwrap_or_default().to_vec();
    RUNTIME.block_on(async {
        let (mut client, stream) = tokio::io::duplex(1 << 20);
        client.write_all(&replace(request, "PLACEHOLDER", placeholder)).await.unwrap();
        let mut got = Vec::new();
        let both = async {
            tokio::join!(proxy.serve(stream, access.clone()), client.read_to_end(&mut got))
        };
        // A tunnel stays open for as long as its client does.
        _ = tokio::time::timeout(Duration::from_secs(600), both).await;
        assert!(find(&got, VALUE).is_none(), "the secret came back: {}", got.escape_ascii());
    });
});
