use std::borrow::Cow;
use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::Response;
use outboard_policy::net::{Endpoint, Host};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::admit::Access;
use crate::body::Body;
use crate::conversation::{self, Conversation};
use crate::error::Error;
use crate::limits::MAX_CONNECTIONS;
use crate::network::{Network, SystemNetwork};
use crate::reply;
use crate::secret::{Secret, Secrets};
use crate::stream::Stream;
use crate::throttle::Throttle;
use crate::tls::{Authority, Trust};
use crate::tunnel::{self, Tunnel};
use crate::upstream::Upstream;

/// How long a client that will not be served has to ask, and to hear why.
const TURN_AWAY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Options {
    pub secrets: Vec<Secret>,
    /// The same seed and name give the same placeholder.
    pub placeholder_seed: u64,
    /// A corporate proxy: `http://[user:password@]host:port`, or `https://…`.
    pub upstream: Option<String>,
    /// Hosts to reach directly, written as in `NO_PROXY`.
    pub no_upstream: Vec<String>,
    /// Trusted besides the system's roots, by the proxy and inside the sandbox.
    pub extra_ca_files: Vec<PathBuf>,
    /// For all connections and both directions together.
    pub bytes_per_second: Option<u64>,
}

#[derive(Clone)]
pub struct Proxy(pub(crate) Arc<Shared>, Arc<Secrets>);

pub(crate) struct Shared {
    pub network: Arc<dyn Network>,
    pub throttle: Option<Arc<Throttle>>,
    pub extra_ca_files: Vec<PathBuf>,
    upstream: Option<Upstream>,
    connections: Semaphore,
    trust: OnceLock<Result<Trust, Error>>,
    authority: OnceLock<Result<Authority, Error>>,
}

impl Proxy {
    /// Cheap: roots are read, and the CA is made, when they are first needed.
    pub fn new(options: Options) -> Result<Proxy, Error> {
        Self::with_network(options, Arc::new(SystemNetwork))
    }

    /// With another resolver and dialler than the system's.
    pub fn with_network(options: Options, network: Arc<dyn Network>) -> Result<Proxy, Error> {
        let upstream = options.upstream.map(|url| Upstream::parse(&url, &options.no_upstream));
        let secrets = Secrets::new(options.secrets, options.placeholder_seed)?;
        let shared = Shared {
            network,
            throttle: options.bytes_per_second.map(|rate| Arc::new(Throttle::new(rate))),
            extra_ca_files: options.extra_ca_files,
            upstream: upstream.transpose()?,
            connections: Semaphore::new(MAX_CONNECTIONS),
            trust: OnceLock::new(),
            authority: OnceLock::new(),
        };
        Ok(Proxy(Arc::new(shared), Arc::new(secrets)))
    }

    /// The same proxy for clients that may use only these secrets. It still masks all of them.
    pub fn with_only_secrets(&self, names: &BTreeSet<String>) -> Proxy {
        Proxy(self.0.clone(), Arc::new(self.1.only(names)))
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        &self.1
    }

    /// Serves a client of the proxy port. Dropping the future closes all that it opened.
    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        access: Access,
    ) {
        let client = Stream::new(stream);
        let Ok(_slot) = self.0.connections.try_acquire() else {
            let _ = timeout(TURN_AWAY_TIMEOUT, conversation::turn_away(client, reply::overloaded))
                .await;
            return;
        };
        if let Some((client, tunnel)) = Conversation::open(self.clone(), access).run(client).await {
            // Only the client could be told of an error, and its connection is what broke.
            let _ = tunnel.run(client).await;
        }
    }

    /// Serves a client that dialled one of `NetworkPolicy::loopback_ports` directly.
    pub async fn serve_loopback(
        &self,
        port: u16,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        access: Access,
    ) {
        let client = Stream::new(stream);
        let Ok(_slot) = self.0.connections.try_acquire() else {
            return turn_away_if_http(client, reply::overloaded).await;
        };
        match Tunnel::open(self, &access, self.loopback_endpoint(port, &access)).await {
            Ok(tunnel) => drop(tunnel.run(client).await),
            Err(failure) => turn_away_if_http(client, || reply::failure(self, &failure)).await,
        }
    }

    /// A port does not say by which name it was dialled, so take a listed one: that with a secret.
    fn loopback_endpoint(&self, port: u16, access: &Access) -> Endpoint {
        let listed = access.policy.loopback_endpoints().filter(|to| to.port == port);
        let best = listed.min_by_key(|to| !self.secrets().any_for(to));
        best.unwrap_or(Endpoint { host: Host::Ip(Ipv4Addr::LOCALHOST.into()), port })
    }

    /// Replaces the values of secrets, encoded ones too, by their placeholders.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.secrets().held.is_empty() {
            return text.into();
        }
        match self.secrets().mask() {
            Ok(mask) => mask.text(text),
            Err(error) => error.to_string().into(),
        }
    }

    pub(crate) fn upstream_for(&self, to: &Endpoint) -> Option<&Upstream> {
        self.0.upstream.as_ref().filter(|upstream| upstream.carries(to))
    }

    pub(crate) fn authority(&self) -> Result<&Authority, Error> {
        self.0.authority.get_or_init(Authority::new).as_ref().map_err(Error::clone)
    }

    /// Reads files the first time.
    pub(crate) fn trust(&self) -> Result<&Trust, Error> {
        let load = || Trust::load(&self.0.extra_ca_files);
        self.0.trust.get_or_init(load).as_ref().map_err(Error::clone)
    }

    /// [`Self::trust`], without holding up other tasks.
    pub(crate) async fn load_trust(&self) -> Result<&Trust, Error> {
        if self.0.trust.get().is_none() {
            let proxy = self.clone();
            // The outcome is kept, and picked up below.
            let _ = tokio::task::spawn_blocking(move || proxy.trust().is_ok()).await;
        }
        self.trust()
    }
}

/// Other protocols have no way to be told why, and are just closed.
async fn turn_away_if_http(mut client: Stream, answer: impl Fn() -> Response<Body>) {
    let explain = async {
        if client.peek_more().await.is_ok_and(|first| tunnel::is_http(&first)) {
            conversation::turn_away(client, answer).await;
        }
    };
    let _ = timeout(TURN_AWAY_TIMEOUT, explain).await;
}
