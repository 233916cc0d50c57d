//! Servers that share the database: their leases, their claims, and notices between them.
//!
//! A node renews one lease for all that it holds. Once that has run out by the database's clock,
//! another node ends it and closes its connections, which frees its locks and rolls back its
//! transactions. No connection is admitted under an ended lease, so that node writes no more.

mod claims;
mod heartbeat;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{broadcast, watch};
use tokio_postgres::config::Host;

pub use self::claims::Claim;
use super::PostgresStore;
use super::connection::Connection;
use super::pool::Which;
use crate::sql::{Db, Outcome, params};
use crate::{Error, Result};

pub(super) const TABLES: &str = include_str!("schema.sql");
const CHANNEL: &str = "outboard";
/// Marks a connection as a node's.
const MARK: &str = "SELECT pg_advisory_lock_shared(?1)";
/// A listener that is further behind than this has missed some.
const NOTICE_BACKLOG: usize = 1024;
/// A node at this one's address that renews nothing for so long is taken for its last run, whose
/// connections can outlast a crash of the machine.
const SILENCE: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// A handle on the database for a process that is no node, or not yet.
#[derive(Clone)]
pub struct Cluster(pub(super) PostgresStore);

/// This process as a member. Clones share one lease.
#[derive(Clone)]
pub struct Node {
    store: PostgresStore,
    standing: Arc<Standing>,
    claims: Arc<claims::Table>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    pub id: i64,
    /// `HOST:PORT`.
    pub address: String,
}

#[derive(Debug, Clone)]
pub enum Notice {
    Said(String),
    /// Some may have been lost.
    Missed,
    /// Another node has gone, and its claims with it.
    Departure,
}

/// What the heartbeat last found out.
pub(super) struct Standing {
    id: i64,
    lease: Duration,
    term: watch::Sender<Term>,
    /// With the moment before it was read.
    roster: watch::Sender<(Instant, Vec<Peer>)>,
    notices: broadcast::Sender<Notice>,
    expulsions: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
enum Term {
    /// Counted from before the renewal was sent, so it ends here before it does in the database.
    Until(Instant),
    /// The database is out of reach. Whether the lease has ended, only it can say.
    Unknown,
    Ended,
}

impl Term {
    fn is_valid(&self) -> bool {
        matches!(self, Term::Until(end) if Instant::now() < *end)
    }
}

impl Standing {
    fn set(&self, term: Term) {
        self.term
            .send_if_modified(|now| *now != Term::Ended && std::mem::replace(now, term) != term);
    }

    fn has_ended(&self) -> bool {
        *self.term.borrow() == Term::Ended
    }

    pub fn check(&self) -> Outcome<()> {
        if self.has_ended() { Err(Error::LeaseEnded.into()) } else { Ok(()) }
    }

    /// The lock comes first: whoever ends the lease after this look finds the connection by it.
    pub fn admit(&self, db: &Connection) -> Outcome<()> {
        db.query(MARK, &params![self.id])?;
        if !db.ask("SELECT NOT ended FROM nodes WHERE id = ?1", self.id)? {
            self.set(Term::Ended);
        }
        self.check()
    }
}

impl Cluster {
    /// Tells every node, this one too, that listens just now.
    pub async fn notify(&self, text: String) -> Result<()> {
        let sql = "SELECT pg_notify(?1, ?2)";
        let say = move |db: &Connection| db.query(sql, &params![CHANNEL, &text]).map(drop);
        self.0.blocking(move |server| server.with(Which::Any, |db| say(db))).await
    }

    /// This machine's address on the way to the database. Nothing is sent. It may block.
    pub fn own_ip(&self) -> Option<IpAddr> {
        let config = &self.0.server.pool.address.config;
        let Host::Tcp(host) = config.get_hosts().first()? else { return None };
        let port = config.get_ports().first().copied().unwrap_or(5432);
        (host.as_str(), port).to_socket_addrs().ok()?.find_map(|database| {
            let any: IpAddr = match database.is_ipv4() {
                true => Ipv4Addr::UNSPECIFIED.into(),
                false => Ipv6Addr::UNSPECIFIED.into(),
            };
            let socket = UdpSocket::bind((any, 0)).ok()?;
            socket.connect(database).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
        })
    }

    /// From now on, all handles on these connections work only under the node's lease. Nothing
    /// else may be using them meanwhile, and they can join only once.
    pub async fn join(&self, address: String, lease: Duration) -> Result<Node> {
        let standing = Arc::new(Standing {
            id: super::random(),
            lease,
            term: watch::Sender::new(Term::Unknown),
            roster: watch::Sender::new((Instant::now(), Vec::new())),
            notices: broadcast::Sender::new(NOTICE_BACKLOG),
            expulsions: AtomicU64::new(0),
        });
        let own = Arc::clone(&standing);
        let enrolled = self.0.blocking(move |server| {
            let mut rivals = Rivals::default();
            loop {
                let silent = rivals.silent();
                let found = server.with(Which::Main, |db| enrol(db, &own, &address, &silent))?;
                if found.is_empty() {
                    break;
                }
                if rivals.one_lives(found) {
                    let why = format!(
                        "another running node on this database has the address {address}; give \
                         each its own, with `--listen 0.0.0.0:PORT` or --node-address, or wait \
                         until that one has stopped"
                    );
                    return Err(Error::Storage(why).into());
                }
                std::thread::sleep(LOOK_AGAIN);
            }
            server.pool.serve_as(own);
            Ok(())
        });
        enrolled.await?;
        let (store, pool) = (self.0.clone(), &self.0.server.pool);
        pool.runtime().spawn(heartbeat::run(pool.address.clone(), Arc::clone(&standing)));
        Ok(Node { claims: claims::Table::new(&store, standing.id), store, standing })
    }
}

/// Other nodes with this one's address: the renewals of each when it was first seen, and when
/// that was.
#[derive(Default)]
struct Rivals(HashMap<i64, (i64, Instant)>);

impl Rivals {
    fn silent(&self) -> Vec<i64> {
        self.0.iter().filter(|(_, seen)| seen.1.elapsed() >= SILENCE).map(|(id, _)| *id).collect()
    }

    /// A single renewal may have been under way when its sender died.
    fn one_lives(&mut self, found: Vec<(i64, i64)>) -> bool {
        found.into_iter().any(|(id, renewals)| {
            renewals > self.0.entry(id).or_insert((renewals, Instant::now())).0 + 1
        })
    }
}

/// Unless nodes other than the `silent` have the address. Returns those, with their renewals.
fn enrol(
    db: &Connection,
    standing: &Standing,
    address: &str,
    silent: &[i64],
) -> Outcome<Vec<(i64, i64)>> {
    let (id, millis) = (standing.id, standing.lease.as_millis() as u64);
    db.query(MARK, &params![id])?;
    // One that had this address and has no connection is this server's last run.
    db.execute(
        "DELETE FROM nodes WHERE address = ?1 AND id <> ?2 AND pg_try_advisory_xact_lock(id)",
        &params![address, id],
    )?;
    db.within("BEGIN", "COMMIT", || {
        db.query("SELECT pg_advisory_xact_lock(hashtextextended(?1, 0))", &params![address])?;
        let sql = "SELECT id, renewals FROM nodes WHERE address = ?1 AND id <> ?2 AND NOT ended";
        let mut rivals: Vec<(i64, i64)> = Vec::new();
        for row in db.query(sql, &params![address, id])?.iter() {
            rivals.push((row.get(0)?, row.get(1)?));
        }
        rivals.retain(|(id, _)| !silent.contains(id));
        if rivals.is_empty() {
            let sql = "INSERT INTO nodes (id, address, lease)
                       VALUES (?1, ?2, ?3 * interval '1 millisecond') ON CONFLICT DO NOTHING";
            db.execute(sql, &params![id, address, millis])?;
        }
        Ok(rivals)
    })
}

impl Node {
    pub fn id(&self) -> i64 {
        self.standing.id
    }

    /// Whether the lease surely holds just now.
    pub fn is_valid(&self) -> bool {
        self.standing.term.borrow().is_valid()
    }

    pub async fn valid(&self) {
        _ = self.standing.term.subscribe().wait_for(Term::is_valid).await;
    }

    pub async fn ended(&self) {
        _ = self.standing.term.subscribe().wait_for(|term| *term == Term::Ended).await;
    }

    /// The other nodes, as of the last heartbeat.
    pub fn peers(&self) -> Vec<Peer> {
        self.standing.roster.borrow().1.clone()
    }

    /// Resolves once a node that is there now has gone.
    pub fn gone(&self, peer: &Peer) -> impl Future<Output = ()> + Send + use<> {
        let (mut roster, id, known) = (self.standing.roster.subscribe(), peer.id, Instant::now());
        async move {
            let lacks = |peers: &[Peer]| peers.iter().all(|peer| peer.id != id);
            _ = roster.wait_for(|(read, peers)| *read > known && lacks(peers)).await;
        }
    }

    pub fn notices(&self) -> broadcast::Receiver<Notice> {
        self.standing.notices.subscribe()
    }

    /// How many other nodes' leases this one has ended since it was last asked.
    pub fn take_expulsions(&self) -> u64 {
        self.standing.expulsions.swap(0, Ordering::Relaxed)
    }

    /// Ends the lease, so that the others need not wait for that.
    pub async fn leave(&self) -> Result<()> {
        let id = self.id();
        let end = move |db: &Connection| {
            db.execute("UPDATE nodes SET ended = TRUE WHERE id = ?1", &params![id]).map(drop)
        };
        let left = self.store.blocking(move |server| server.with(Which::Any, |db| end(db))).await;
        self.standing.set(Term::Ended);
        left
    }
}
