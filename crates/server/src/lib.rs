//! The team server. It knows no SQL and no backend.
//!
//! `http` checks each request against its row in `routes`, and hands it to a handler in `agents`
//! (the Managed Agents API), `sandboxes` (E2B's), `native` (Outboard's own) or `team` (identity and
//! policy). `work` takes the input that they queue to the runtime. `envd` serves the requests that
//! go to one sandbox.

mod agents;
mod attach;
pub mod backup;
mod call;
mod cluster;
mod console;
mod envd;
mod error;
mod http;
mod laptop;
mod native;
mod objects;
mod openapi;
mod outbound;
mod paging;
mod routes;
mod sandboxes;
mod seal;
mod team;
mod telemetry;
mod work;

use std::sync::Arc;
use std::time::Duration;

pub use console::{Console, HOME as CONSOLE_PATH};
pub use error::Error;
use error::Result;
pub use http::Tls;
use outboard_config::{Flags, Home};
use outboard_runtime::hosted::Host;
use outboard_runtime::lock;
use serde_json::Value;
pub use team::FIRST_ORGANIZATION;
pub use team::private::Private;
pub use team::sign_in::{SignIn, challenge};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct Settings {
    /// The addresses under which clients know the server, beside its own.
    pub public_urls: Vec<String>,
    /// Sandboxes are reached as `PORT-ID.` before it. It may end in a port.
    pub sandbox_domain: Option<String>,
    /// How many sessions work at once.
    pub capacity: usize,
    /// How many more may wait for their turn.
    pub queue: usize,
    /// How many sandboxes of the sandbox API may run at once, and how many of one user's.
    pub sandboxes: usize,
    pub sandboxes_per_user: usize,
    /// How many wait, started, for each environment that a user has lately asked for.
    pub pool: usize,
    /// How long a session keeps its sandbox after a turn.
    pub linger: Duration,
    /// How long the steps under way may take to end, once the server is told to stop.
    pub drain: Duration,
    /// How long a client may neither send nor read.
    pub patience: Duration,
    /// The `HOST:PORT` at which other nodes reach this one, if it is not where it listens.
    pub node_address: Option<String>,
    /// How long this node may be silent before others take its sessions.
    pub lease: Duration,
    pub sign_in: Option<SignIn>,
    pub console: Console,
    /// It serves one program alone.
    pub private: Option<Private>,
    /// Takes each warning for the operator.
    pub log: fn(&str),
    /// Takes an object about each request that was answered.
    pub log_request: fn(Value),
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            public_urls: Vec::new(),
            sandbox_domain: None,
            capacity: 32,
            queue: 256,
            sandboxes: 1500,
            sandboxes_per_user: 1000,
            pool: 2,
            linger: Duration::from_secs(60),
            drain: Duration::from_secs(25),
            patience: Duration::from_secs(30),
            node_address: None,
            lease: Duration::from_secs(10),
            sign_in: None,
            console: Console::Missing("none was given to its server"),
            private: None,
            log: |_| (),
            log_request: drop,
        }
    }
}

struct App {
    host: Host,
    cluster: cluster::Cluster,
    settings: Settings,
    guard: http::Guard,
    shares: http::Shares,
    writes: http::Writes,
    provider: Option<team::sign_in::Provider>,
    telemetry: telemetry::Telemetry,
    sealer: seal::Sealer,
    workers: work::Workers,
    sandboxes: sandboxes::Sandboxes,
    /// For the messages of all sandboxes together.
    messages: envd::Budget,
    reached: native::blobs::Reached,
    tallies: native::usage::Tallies,
    visitors: attach::Visitors,
    /// Changes when someone may have lost a right, so that open streams look again.
    rights: team::rights::Bells,
    stopping: CancellationToken,
}

pub struct Server(Arc<App>, Flags);

impl Server {
    /// Opens the database, and creates the first organisation if there is none.
    pub async fn open(home: Home, flags: Flags, settings: Settings) -> Result<Server> {
        let guard = http::Guard::new(&settings.public_urls, settings.sandbox_domain.as_deref())?;
        let provider = |sign_in| team::sign_in::Provider::new(sign_in, &settings.public_urls);
        let provider = settings.sign_in.clone().map(provider).transpose()?;
        let telemetry = telemetry::Telemetry::from_environment()?;
        let own = settings.private.as_ref().map(|it| it.own.clone());
        let mut host = Host::open(home, flags.clone(), own).await?;
        host.ceiling(&[])?;
        let sealer = match settings.private.as_ref().filter(|it| it.is_laptop) {
            Some(private) => {
                host.keep_records_in(laptop::Passing::new);
                seal::Sealer::under(&private.key)
            }
            None => seal::Sealer::open(&host).await?,
        };
        let (workers, rights) = (work::Workers::new(&settings), Default::default());
        let (shares, writes) = Default::default();
        let app = App {
            cluster: cluster::Cluster::new(&host),
            host,
            sandboxes: Default::default(),
            messages: envd::Budget::for_server(),
            reached: Default::default(),
            tallies: Default::default(),
            visitors: Default::default(),
            settings,
            guard,
            shares,
            writes,
            provider,
            telemetry,
            sealer,
            workers,
            rights,
            stopping: CancellationToken::new(),
        };
        team::organizations::found_first(&app).await?;
        Ok(Server(Arc::new(app), flags))
    }

    /// If there has never been a key, makes `given` the first admin's, or else returns a new one.
    pub async fn first_key(&self, given: Option<&str>) -> Result<Option<String>> {
        match &self.0.settings.private {
            Some(private) => Ok(Some(private.key.clone())),
            None => team::keys::first(&self.0, given).await,
        }
    }

    /// The one that the first organisation's policy names.
    pub async fn model(&self) -> Result<Option<String>> {
        Ok(team::organizations::ceiling(&self.0, FIRST_ORGANIZATION).await?.model)
    }

    /// Calls a route as the person at this machine, who can read the database and so needs no key.
    pub async fn administer(
        &self,
        organization: &str,
        method: &str,
        target: &str,
        body: &Value,
    ) -> Result<Value> {
        http::administer(&self.0, organization, (method, target), body).await
    }

    /// Goes on with all unfinished work, and serves until `stop` fires. Then it drains.
    pub async fn serve(
        self,
        listener: TcpListener,
        tls: Option<Tls>,
        stop: CancellationToken,
    ) -> Result<()> {
        if cluster::life::is_for(&self.0) {
            let listener = listener.into_std().map_err(Error::internal)?;
            return cluster::life::run(self, listener, tls, stop).await;
        }
        self.serve_here(listener, tls, stop).await
    }

    async fn serve_here(
        &self,
        listener: TcpListener,
        tls: Option<Tls>,
        stop: CancellationToken,
    ) -> Result<()> {
        let (app, ended) = (&self.0, CancellationToken::new());
        let serving = async {
            let _end = ended.clone().drop_guard();
            self.work(listener, tls, stop).await
        };
        let exporting = async {
            if let Some(exporter) = &app.telemetry.exporter {
                exporter.run(app, &ended).await;
            }
        };
        tokio::join!(serving, exporting, ended.run_until_cancelled(app.watch_rights())).0
    }

    async fn work(
        &self,
        listener: TcpListener,
        tls: Option<Tls>,
        stop: CancellationToken,
    ) -> Result<()> {
        let app = &self.0;
        let mut sweeper = work::Sweeper::default();
        sweeper.sweep(app).await?;
        sandboxes::resume_all(app).await?;
        let sweeping = stop.run_until_cancelled(async {
            tokio::join!(sweeper.keep_sweeping(app), sandboxes::keep_resuming(app))
        });
        let (connections, _) = tokio::join!(http::accept(app, listener, tls, &stop), sweeping);
        app.stopping.cancel();
        app.cluster.residents.leave_to_others();
        let drained = async {
            app.workers.ended().await;
            connections.await;
        };
        if tokio::time::timeout(app.settings.drain, drained).await.is_err() {
            (app.settings.log)("some steps did not end in time; the next start goes on with them");
        }
        Ok(())
    }
}
