//! One sandbox's way out: the ports inside that lead to the proxy, under that sandbox's rights.

use outboard_egress::{Access, Proxy};
use outboard_sandbox::{Instance, Listener};
use tokio::task::{JoinHandle, JoinSet};

use crate::{Error, Result};

/// Above the ports that the kernel hands out, and no well-known server's.
const PROXY_PORT: u16 = 61_080;
const CA_BUNDLE: &str = "/etc/outboard/ca-bundle.pem";

pub struct Exit {
    proxy: Proxy,
    access: Access,
    proxy_port: u16,
    /// The host's own loopback ports that are listed.
    listed: Vec<u16>,
}

/// What a sandbox needs so that its tools find the proxy.
pub struct Setup {
    pub env: Vec<(String, String)>,
    /// Paths and their contents.
    pub files: Vec<(String, String)>,
}

impl Exit {
    pub fn new(proxy: Proxy, access: Access) -> Exit {
        let listed = access.policy.loopback_ports();
        let proxy_port = (PROXY_PORT..=u16::MAX).find(|port| !listed.contains(port));
        Exit { proxy, access, proxy_port: proxy_port.unwrap_or(PROXY_PORT), listed }
    }

    pub fn setup(&self) -> Result<Setup> {
        let inside = self.proxy.environment(&self.access.policy, self.proxy_port, CA_BUNDLE);
        let inside = inside.map_err(|error| Error::Usage(error.to_string()))?;
        let file =
            |pem: Vec<u8>| (CA_BUNDLE.to_owned(), String::from_utf8_lossy(&pem).into_owned());
        Ok(Setup { env: inside.env, files: inside.ca_bundle.map(file).into_iter().collect() })
    }

    pub fn ports(&self) -> Vec<u16> {
        [&[self.proxy_port], &self.listed[..]].concat()
    }

    /// Returns once the ports listen. The task ends with the sandbox, its connections closed.
    pub async fn open(self, sandbox: &mut dyn Instance) -> Result<Option<JoinHandle<()>>> {
        let sockets = sandbox.take_listeners();
        match sandbox.guest().listen(self.ports(), sockets).await {
            Ok(Ok(listener)) => Ok(Some(tokio::spawn(self.serve(listener)))),
            Ok(Err(error)) => Err(Error::Failed(format!("the sandbox cannot listen on {error}"))),
            // A sandbox that is lost this early fails its first call, like any other.
            Err(_) => Ok(None),
        }
    }

    async fn serve(self, listener: Listener) {
        let mut connections = JoinSet::new();
        while let Ok(connection) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            let (proxy, access) = (self.proxy.clone(), self.access.clone());
            let direct = Some(connection.port()).filter(|port| *port != self.proxy_port);
            connections.spawn(connection.serve(move |client| async move {
                match direct {
                    Some(port) => proxy.serve_loopback(port, client, access).await,
                    None => proxy.serve(client, access).await,
                }
            }));
        }
        connections.shutdown().await;
    }
}
