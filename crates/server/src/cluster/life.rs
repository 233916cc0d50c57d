//! A node's terms, each under one lease.
//!
//! A term has its own runtime, connections and tables. When its lease has ended, all of them are
//! dropped as in a crash, with every sandbox, and the next term begins on the same listener.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinError;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::link::Link;
use super::{EXPIRED, FORWARDED, LEASES_LOST, Member, NOTICES, TAKEOVERS, notices};
use crate::{App, Error, Result, Server, Tls, work};

/// For threads that are busy with files when their term ends, and for the farewell.
const GRACE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
enum End {
    Stopped,
    LeaseLost,
}

/// A private server shares nothing with the others on its database.
pub fn is_for(app: &App) -> bool {
    app.cluster.database.is_some() && app.settings.private.is_none()
}

pub async fn run(
    mut server: Server,
    listener: TcpListener,
    tls: Option<Tls>,
    stop: CancellationToken,
) -> Result<()> {
    loop {
        let (app, flags) = (Arc::clone(&server.0), server.1.clone());
        let given = (listener.try_clone().map_err(Error::internal)?, tls.clone(), stop.clone());
        let mut running = tokio::task::spawn_blocking(move || term(&server, given));
        let Some(ended) = stop.run_until_cancelled(&mut running).await else {
            // During the drain, a new connection is refused at once, and can go to another node.
            drop(listener);
            return leave(&app, running.await).await.map(drop);
        };
        if leave(&app, ended).await? == End::Stopped {
            return Ok(());
        }
        let (home, settings) = (app.host.home(), &app.settings);
        (settings.log)("this node's lease has ended; it has ended its sandboxes, and joins again");
        let reopening = async {
            loop {
                match Server::open(home.clone(), flags.clone(), settings.clone()).await {
                    Ok(server) => return server,
                    Err(error) => (settings.log)(&format!("cannot join: {}", error.message)),
                }
                sleep(RETRY).await;
            }
        };
        let Some(next) = stop.run_until_cancelled(Box::pin(reopening)).await else { return Ok(()) };
        next.0.telemetry.metrics.take_from(&app.telemetry.metrics);
        next.0.telemetry.metrics.count(LEASES_LOST, &[], 1);
        server = next;
    }
}

async fn leave(app: &App, ended: Result<Result<End>, JoinError>) -> Result<End> {
    if let Some(node) = app.cluster.node() {
        _ = timeout(GRACE, node.leave()).await;
    }
    ended.map_err(Error::internal)?
}

fn term(
    server: &Server,
    (listener, tls, stop): (TcpListener, Option<Tls>, CancellationToken),
) -> Result<End> {
    let (app, runtime) = (&server.0, tokio::runtime::Runtime::new().map_err(Error::internal)?);
    let ended = runtime.block_on(Box::pin(async {
        let own = listener.local_addr().map_err(Error::internal)?;
        let listener = tokio::net::TcpListener::from_std(listener).map_err(Error::internal)?;
        let node = join(app, own).await?;
        let ended = tokio::select! {
            biased;
            () = node.ended() => Ok(End::LeaseLost),
            served = server.serve_here(listener, tls, stop) => served.map(|()| End::Stopped),
        };
        work::kill_sandboxes(app, "its node has lost the session");
        app.stopping.cancel();
        // An ended lease makes the serving fail, which may be noticed first.
        ended.or_else(|error| if node.is_valid() { Err(error) } else { Ok(End::LeaseLost) })
    }));
    runtime.shutdown_timeout(GRACE);
    app.sandboxes.clear();
    ended
}

async fn join(app: &Arc<App>, listening: SocketAddr) -> Result<super::Node> {
    let database = app.cluster.database.as_ref().ok_or_else(|| Error::internal("no cluster"))?;
    let address = app.settings.node_address.clone().unwrap_or_else(|| {
        let routed = || database.own_ip().unwrap_or(Ipv4Addr::LOCALHOST.into());
        let ip = Some(listening.ip()).filter(|ip| !ip.is_unspecified()).unwrap_or_else(routed);
        SocketAddr::new(ip, listening.port()).to_string()
    });
    let link = Link::open(app).await?;
    let node = database.join(address, app.settings.lease).await?;
    app.cluster.member.get_or_init(|| Member { node: node.clone(), link });
    app.workers.share_with(&node);
    tokio::spawn(notices::listen(app, &node));
    // So that the first of each shows as a rise.
    let metrics = &app.telemetry.metrics;
    for family in [LEASES_LOST, EXPIRED, TAKEOVERS, NOTICES] {
        metrics.count(family, &[], 0);
    }
    for outcome in ["answered", "broken", "unreachable"] {
        metrics.count(FORWARDED, &[("outcome", outcome)], 0);
    }
    Ok(node)
}
