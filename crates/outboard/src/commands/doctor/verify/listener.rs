//! A web server on loopback that keeps what it is sent.

use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::Result;
use crate::exit::Failure;

const MAX_HEAD_BYTES: usize = 16 << 10;

pub struct Listener {
    port: u16,
    /// A head for each connection, empty if none came.
    heads: watch::Receiver<Vec<String>>,
    task: JoinHandle<()>,
}

impl Listener {
    pub async fn start() -> Result<Listener> {
        let failed = |error| Failure::failed(format!("cannot listen on loopback: {error}"));
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
        let port = socket.local_addr().map_err(failed)?.port();
        let (keep, heads) = watch::channel(Vec::new());
        let task = tokio::spawn(async move {
            while let Ok((mut connection, _)) = socket.accept().await {
                let head = read_head(&mut connection).await;
                keep.send_modify(|heads| heads.push(head));
                // A client that has left needs no answer.
                _ = connection.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n").await;
            }
        });
        Ok(Listener { port, heads, task })
    }

    /// As a config lists it.
    pub fn host(&self) -> String {
        format!("localhost:{}", self.port)
    }

    pub fn heads(&self) -> Vec<String> {
        self.heads.borrow().clone()
    }

    pub fn count(&self, text: &str) -> usize {
        self.heads.borrow().iter().filter(|head| head.contains(text)).count()
    }

    pub async fn wait_for(&self, text: &str) {
        let mut heads = self.heads.clone();
        // It fails only once nothing can arrive any more.
        _ = heads.wait_for(|heads| heads.iter().any(|head| head.contains(text))).await;
    }

    /// Commands that send it `$VERIFY_SECRET`: straight to its port, and through the proxy. They
    /// need bash or busybox.
    pub fn requests(&self, path: &str) -> [String; 2] {
        let port = self.port;
        let url = format!("http://localhost:{port}{path}");
        let ways = [(port.to_string(), path, "off"), ("${http_proxy##*:}".to_owned(), &*url, "on")];
        ways.map(|(to, target, proxy)| {
            format!(
                r#"if [ -n "$BASH_VERSION" ]; then (
                    exec 3<> /dev/tcp/127.0.0.1/{to} &&
                    printf 'GET %s HTTP/1.0\r\nHost: localhost:{port}\r\nX-Canary: %s\r\n\r\n' \
                        {target} "$VERIFY_SECRET" >&3 && cat <&3 )
                else wget -q -O - -Y {proxy} --header "X-Canary: $VERIFY_SECRET" {url}; fi"#
            )
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn read_head(connection: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n")
        && head.len() < MAX_HEAD_BYTES
        && connection.read_buf(&mut head).await.is_ok_and(|length| length > 0)
    {}
    String::from_utf8_lossy(&head).into_owned()
}
