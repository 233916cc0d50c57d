//! `serve`.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outboard_config::parse_duration;
use outboard_server::{Server, Settings, SignIn, Tls};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};

use crate::Result;
use crate::app::{App, variable};
use crate::descriptors;
use crate::exit::{Failure, Status};
use crate::signals::Signals;
use crate::term::{self, Line, Style};

const SIGN_IN: &str = "Sign-in with OpenID Connect";
const BACKLOG: u32 = 4096;

static LOGS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// HOST:PORT, or a port on loopback; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420", value_parser = address)]
    listen: SocketAddr,
    /// The URL under which clients know the server; may be repeated
    #[arg(long, value_name = "URL")]
    public_url: Vec<String>,
    /// Serve sandboxes' ports as PORT-ID.NAME, and the API also as api.NAME
    #[arg(long, value_name = "NAME[:PORT]", value_parser = domain)]
    sandbox_domain: Option<String>,
    /// Serve HTTPS with this chain of certificates, in PEM; read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How many sessions work at once
    #[arg(long, value_name = "N", default_value = "32")]
    capacity: NonZeroUsize,
    /// How many more may wait for their turn
    #[arg(long, value_name = "N", default_value = "256")]
    queue: usize,
    /// How many sandboxes of the sandbox API may run at once
    #[arg(long, value_name = "N", default_value = "1500")]
    sandboxes: usize,
    /// How many of those one user may have
    #[arg(long, value_name = "N", default_value = "1000")]
    sandboxes_per_user: usize,
    /// How many sandboxes wait, started, for each environment in use
    #[arg(long, value_name = "N", default_value = "2")]
    pool: u8,
    /// How long a session keeps its sandbox after a turn
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = time)]
    linger: Duration,
    /// How long steps under way may take to end, after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = time)]
    drain: Duration,
    /// How long a client may neither send nor read
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    patience: Duration,
    /// Where other nodes reach this one, if not where it listens; or set OUTBOARD_NODE_ADDRESS
    #[arg(long, value_name = "HOST:PORT", value_parser = node_address)]
    node_address: Option<String>,
    /// How long this node may be silent before others on its database take its sessions
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = lease)]
    lease: Duration,
    /// Serve the web console from this directory of built pages
    #[arg(long, value_name = "DIR")]
    console: Option<PathBuf>,
    /// Serve only the program that starts this: read settings from stdin, and end when it closes
    #[arg(long, conflicts_with_all = ["listen", "public_url", "tls_cert", "oidc_issuer"])]
    private: bool,
    /// The provider; a client's secret is read from OUTBOARD_OIDC_CLIENT_SECRET
    #[arg(long, value_name = "URL", requires = "oidc_client_id", help_heading = SIGN_IN)]
    oidc_issuer: Option<String>,
    /// The server's client id there
    #[arg(long, value_name = "ID", requires = "oidc_issuer", help_heading = SIGN_IN)]
    oidc_client_id: Option<String>,
    /// Anyone with an address in DOMAIN becomes a member; may be repeated
    #[arg(long, value_name = "DOMAIN", requires = "oidc_issuer", help_heading = SIGN_IN)]
    oidc_domain: Vec<String>,
    /// Take an address as verified if the provider does not say
    #[arg(long, requires = "oidc_issuer", help_heading = SIGN_IN)]
    oidc_trust_email: bool,
    /// How long a sign-in lasts
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_duration, help_heading = SIGN_IN)]
    oidc_lasts: Duration,
}

pub fn address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let found = match text.parse::<u16>() {
        Ok(port) => Some(SocketAddr::from(([127, 0, 0, 1], port))),
        Err(_) => text.to_socket_addrs().ok().and_then(|mut all| all.next()),
    };
    found.ok_or("write a port, or an address like 0.0.0.0:7420")
}

fn domain(text: &str) -> std::result::Result<String, &'static str> {
    let (name, port) = text.split_once(':').unwrap_or((text, "443"));
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_name = name.split('.').all(is_label) && name.parse::<std::net::IpAddr>().is_err();
    let is_domain = is_name && port.parse::<u16>().is_ok();
    is_domain.then(|| text.to_ascii_lowercase()).ok_or("write a name like sandboxes.example.com")
}

fn node_address(text: &str) -> std::result::Result<String, &'static str> {
    let split = |(host, port): (&str, &str)| {
        let is_any =
            matches!(url::Host::parse(host).ok()?.to_string().as_str(), "0.0.0.0" | "[::]");
        port.parse::<std::num::NonZeroU16>().ok().filter(|_| !is_any)
    };
    let address = text.trim().rsplit_once(':').and_then(split).map(|_| text.trim().to_owned());
    address.ok_or("write a host and a port that other nodes can reach, like 10.0.0.5:7420")
}

fn lease(text: &str) -> std::result::Result<Duration, String> {
    let lease = Some(parse_duration(text)?).filter(|it| (2..=3600).contains(&it.as_secs()));
    lease.ok_or_else(|| "a lease is from 2s to 1h".to_owned())
}

fn time(text: &str) -> std::result::Result<Duration, String> {
    if matches!(text, "0" | "0s") { Ok(Duration::ZERO) } else { parse_duration(text) }
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let tls = self.tls_cert.clone().zip(self.tls_key.clone());
        let tls = tls.map(|(chain, key)| Tls::open([chain, key])).transpose()?;
        if !self.listen.ip().is_loopback() && tls.is_none() && self.public_url.is_empty() {
            return Err(Failure::usage(
                "keys would cross the network unencrypted; add --tls-cert and --tls-key, or the \
                 --public-url of a reverse proxy that has TLS",
            ));
        }
        LOGS_JSON.store(app.json, Ordering::Relaxed);
        descriptors::allow(descriptors::FOR_A_SERVER);

        let (signals, mut listen, is_private) = (Signals::listen()?, self.listen, self.private);
        let mut settings = self.settings()?;
        if let Some(given) = variable("OUTBOARD_NODE_ADDRESS").filter(|it| !it.is_empty())
            && settings.node_address.is_none()
        {
            let refuse = |why| Failure::usage(format!("OUTBOARD_NODE_ADDRESS: {why}"));
            settings.node_address = Some(node_address(&given).map_err(refuse)?);
        }
        if is_private {
            listen.set_port(0);
            settings = super::private::settings(app, settings, signals.token())?;
        }
        let server = Server::open(app.home.clone(), app.flags.clone(), settings).await?;
        let (listener, address) = listen_on(listen)?;
        // Only now, since a new key that is not printed is lost.
        let given = variable("OUTBOARD_API_KEY").filter(|key| !key.is_empty());
        let key = server.first_key(given.as_deref().map(str::trim)).await?;
        if !is_private
            && let Ok(model) = server.model().await
            && let Err(error) = outboard_model::connect(model.as_deref(), &variable)
        {
            let why = error.to_string();
            let why = why.split(". ").next().unwrap_or_default();
            log("warn", &format!("sessions have no usual model: {why}"), json!({}));
        }
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let mut lines = vec![Line::plain(format!("Listening on {url}"))];
        let label = "The admin's key, shown only this once: ";
        lines.extend(key.iter().map(|key| Line::plain(label).and(Style::Bold, key)));
        app.print(&json!({ "type": "listening", "url": url, "key": key }), lines)?;
        server.serve(listener, tls, signals.token()).await?;
        Ok(Status::DONE)
    }

    fn settings(self) -> Result<Settings> {
        let sign_in = self.oidc_issuer.zip(self.oidc_client_id).map(|(issuer, client_id)| SignIn {
            issuer,
            client_id,
            client_secret: variable("OUTBOARD_OIDC_CLIENT_SECRET").filter(|it| !it.is_empty()),
            domains: self.oidc_domain,
            trusts_email: self.oidc_trust_email,
            lasts: self.oidc_lasts,
        });
        Ok(Settings {
            public_urls: self.public_url,
            sandbox_domain: self.sandbox_domain,
            capacity: self.capacity.get(),
            queue: self.queue,
            sandboxes: self.sandboxes.min(descriptors::room_for_sandboxes()),
            sandboxes_per_user: self.sandboxes_per_user,
            pool: self.pool.into(),
            linger: self.linger,
            drain: self.drain,
            patience: self.patience,
            node_address: self.node_address,
            lease: self.lease,
            sign_in,
            console: super::ui::console(self.console)?,
            private: None,
            log: |message| log("warn", message, json!({})),
            log_request: |request| log("info", "request", request),
        })
    }
}

pub fn listen_on(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    bind(address).map_err(|error| {
        let is_taken = error.kind() == ErrorKind::AddrInUse;
        let fix = if is_taken { "; choose another with --listen" } else { "" };
        Failure::failed(format!("cannot listen on {address}: {error}{fix}"))
    })
}

fn bind(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

fn log(level: &str, message: &str, fields: Value) {
    let time = format!("{:.3}", jiff::Timestamp::now());
    let fields = fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let line = if LOGS_JSON.load(Ordering::Relaxed) {
        let mut line = json!({ "time": time, "level": level, "message": message });
        fields.for_each(|(name, value)| line[name] = value.clone());
        term::json_line(&line).trim_end().to_owned()
    } else {
        let fields = fields.map(|(name, value)| format!(" {name}={value}"));
        format!("{time} {level} {message}{}", fields.collect::<String>())
    };
    term::err([Line::plain(line)]);
}
