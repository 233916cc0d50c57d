//! A proxy on a loopback port, with a stub network behind it and real programs in front.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use outboard_egress::{Access, Admit, Network, Options, Proxy, Secret, Ticket};
use outboard_policy::net::{Endpoint, Refusal, RefusalKind};
use outboard_testkit::web::{Ca, Reply, Request, Server};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

/// The value of the secret `TOKEN`. Each encoding changes it.
pub const TOKEN: &str = "dummy/Tok+en=0123456789&x";
/// Only reached when a test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A pretend internet. Its addresses are only labels: it dials nothing but loopback ports that a
/// test has put on it, so that a broken guard reaches nothing.
#[derive(Default)]
pub struct Internet {
    pub ca: Arc<Ca>,
    pub names: Mutex<HashMap<String, Vec<IpAddr>>>,
    pub ports: Mutex<HashMap<SocketAddr, u16>>,
    pub lookups: Mutex<Vec<String>>,
    pub dials: Mutex<Vec<SocketAddr>>,
}

#[async_trait]
impl Network for Internet {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        self.lookups.lock().unwrap().push(name.to_owned());
        self.names.lock().unwrap().get(name).cloned().ok_or(io::Error::other("no such name"))
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        self.dials.lock().unwrap().push(address);
        let port = self.ports.lock().unwrap().get(&address).copied();
        TcpStream::connect((Ipv4Addr::LOCALHOST, port.ok_or(io::ErrorKind::ConnectionRefused)?))
            .await
    }
}

impl Internet {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Makes `name:port` lead to a real loopback port. A new name gets a public address.
    pub fn place(&self, name: &str, port: u16, real_port: u16) {
        let mut names = self.names.lock().unwrap();
        let address = match name {
            "localhost" => IpAddr::from([127, 0, 0, 1]),
            _ => IpAddr::from([11, 0, 0, 1 + names.len() as u8]),
        };
        let addresses = names.entry(name.to_owned()).or_insert(vec![address]);
        self.ports.lock().unwrap().insert((addresses[0], port).into(), real_port);
    }

    pub fn https(
        &self,
        name: &str,
        handler: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Server {
        let server = Server::tls(&self.ca, &[name], handler);
        self.place(name, 443, server.port());
        server
    }

    /// A proxy that allows `hosts`, with the secret `TOKEN` for `secret_hosts` if there are any.
    pub fn proxy(self: &Arc<Self>, hosts: Value, secret_hosts: &[&str]) -> Rig {
        self.proxy_with(hosts, self.options(secret_hosts))
    }

    pub fn options(&self, secret_hosts: &[&str]) -> Options {
        let hosts = secret_hosts.iter().map(|host| host.parse().unwrap()).collect();
        let secret = Secret { name: "TOKEN".into(), value: TOKEN.into(), hosts };
        Options {
            secrets: Vec::from_iter((!secret_hosts.is_empty()).then_some(secret)),
            extra_ca_files: vec![self.ca.path().into()],
            ..Options::default()
        }
    }

    pub fn proxy_with(self: &Arc<Self>, hosts: Value, options: Options) -> Rig {
        let policy = json!({ "allowed_hosts": hosts, "blocked_ports": [22] });
        let gate = Arc::new(Gate::default());
        let mut rig = Rig {
            runtime: Runtime::new().unwrap(),
            proxy: Proxy::with_network(options, self.clone()).unwrap(),
            access: Access { policy: serde_json::from_value(policy).unwrap(), admit: gate.clone() },
            gate,
            port: 0,
            env: HashMap::new(),
            home: TempDir::new().unwrap(),
        };
        rig.port = rig.listen(None);
        let bundle = rig.home.path().join("ca.pem");
        let inside = rig.proxy.environment(&rig.access.policy, rig.port, bundle.to_str().unwrap());
        let inside = inside.unwrap();
        std::fs::write(bundle, inside.ca_bundle.unwrap_or_default()).unwrap();
        rig.env.extend(inside.env);
        rig
    }
}

#[derive(Default)]
pub struct Gate {
    /// Which of `admit` and `request` were called, in order.
    pub events: Mutex<Vec<&'static str>>,
    pub refused: Mutex<Vec<RefusalKind>>,
    /// Takes the place of the policy's verdict.
    pub overrule: Mutex<Option<Result<(), Refusal>>>,
    open: Arc<()>,
}

#[async_trait]
impl Admit for Gate {
    async fn admit(&self, _: &Endpoint, verdict: Result<(), Refusal>) -> Result<Ticket, Refusal> {
        self.events.lock().unwrap().push("admit");
        self.overrule.lock().unwrap().clone().unwrap_or(verdict)?;
        Ok(Ticket(Box::new(self.open.clone())))
    }

    async fn request(&self, _: &Endpoint) -> Result<(), Refusal> {
        self.events.lock().unwrap().push("request");
        self.overrule.lock().unwrap().clone().unwrap_or(Ok(()))
    }

    fn refused(&self, refusal: &Refusal) {
        self.refused.lock().unwrap().push(refusal.kind);
    }
}

impl Gate {
    pub fn tickets(&self) -> usize {
        Arc::strong_count(&self.open) - 1
    }

    pub fn wait_until_all_closed(&self) {
        let started = std::time::Instant::now();
        while self.tickets() > 0 {
            assert!(started.elapsed() < PATIENCE, "a ticket is still held");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

pub struct Rig {
    pub runtime: Runtime,
    pub proxy: Proxy,
    pub access: Access,
    pub gate: Arc<Gate>,
    pub port: u16,
    /// What a sandbox would get.
    pub env: HashMap<String, String>,
    pub home: TempDir,
}

impl Rig {
    /// Does a guest's part: relays the proxy port, or else one of the host's loopback ports.
    pub fn listen(&self, loopback_port: Option<u16>) -> u16 {
        let listener = self.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (proxy, access) = (self.proxy.clone(), self.access.clone());
        self.runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (proxy, access) = (proxy.clone(), access.clone());
                tokio::spawn(async move {
                    match loopback_port {
                        Some(port) => proxy.serve_loopback(port, stream, access).await,
                        None => proxy.serve(stream, access).await,
                    }
                });
            }
        });
        port
    }

    /// Runs a program in an empty home with the sandbox's variables. Gives its success and output.
    pub fn run(&self, program: &str, args: &[&str]) -> (bool, String) {
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.home).env_clear().envs(&self.env);
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home.path());
        let output = command.env("GIT_CONFIG_NOSYSTEM", "1").output();
        let output = output.unwrap_or_else(|error| panic!("this test needs {program}: {error}"));
        let text = [output.stdout, output.stderr].concat();
        (output.status.success(), String::from_utf8_lossy(&text).into_owned())
    }

    #[track_caller]
    pub fn succeed(&self, program: &str, args: &[&str]) -> String {
        let (success, output) = self.run(program, args);
        assert!(success, "{program} {args:?} failed:\n{output}");
        output
    }
}
