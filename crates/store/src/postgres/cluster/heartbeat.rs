//! A node's own connection, which waits for no lock: it renews the lease, listens for notices,
//! and ends the leases of nodes that have failed.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Row};

use super::{CHANNEL, Notice, Peer, Standing, Term};
use crate::postgres::address::Address;
use crate::postgres::pool::{KEY, TAKEN_LOCKS};
use crate::sql::Outcome;

const BEAT: Duration = Duration::from_millis(500);
/// Between tries to connect, and while an ended node's connections close.
const SOON: Duration = Duration::from_millis(100);
/// A node that has had no connection for this long was killed.
const VACANCY: Duration = Duration::from_secs(1);

/// After a restart of the database, every node has a whole lease to come back.
const ROSTER: &str = "
    SELECT id, address, renewals, ended,
           greatest(renewed, pg_postmaster_start_time()) + lease < now(),
           CASE WHEN renewed > pg_postmaster_start_time()
                THEN pg_try_advisory_xact_lock(id) ELSE FALSE END
    FROM nodes WHERE id <> $1";

struct Heartbeat {
    standing: Arc<Standing>,
    /// What cut this node off may have cut off the others, so it judges none before this.
    judges_from: Instant,
    /// When the last renewal that succeeded was sent.
    renewed: Option<Instant>,
    vacant_since: HashMap<i64, Instant>,
}

/// Until the lease has ended.
pub(super) async fn run(address: Address, standing: Arc<Standing>) {
    let (judges_from, vacant_since) = (Instant::now(), HashMap::new());
    let mut heartbeat = Heartbeat { standing, judges_from, renewed: None, vacant_since };
    while !heartbeat.standing.has_ended() {
        _ = heartbeat.converse(&address).await;
        heartbeat.standing.set(Term::Unknown);
        sleep(SOON).await;
    }
}

/// A network that has gone silent gives no error.
async fn within<T>(time: Duration, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    timeout(time, work).await.map_err(|_| io::Error::from(ErrorKind::TimedOut))?
}

async fn about(client: &Client, sql: &str, id: i64) -> Outcome<Vec<Row>> {
    Ok(client.query_typed(sql, &[(&id, Type::INT8)]).await?)
}

impl Heartbeat {
    async fn converse(&mut self, address: &Address) -> Outcome<()> {
        let standing = Arc::clone(&self.standing);
        let connecting = async { Ok(address.config.connect(address.tls.clone()).await?) };
        let (client, mut io) = within(standing.lease, connecting).await?;
        let listening = async {
            while let Some(message) = poll_fn(|cx| io.poll_message(cx)).await {
                if let AsyncMessage::Notification(notice) = message? {
                    _ = standing.notices.send(Notice::Said(notice.payload().to_owned()));
                }
            }
            Outcome::Ok(())
        };
        tokio::select! {
            closed = listening => closed,
            ended = self.keep_beating(&client) => ended,
        }
    }

    async fn keep_beating(&mut self, client: &Client) -> Outcome<()> {
        let (id, lease) = (self.standing.id, self.standing.lease);
        // A renewal need not wait for the disk. An ending is flushed with the first write after it.
        let settings = format!(
            "SET search_path = outboard; SET default_transaction_isolation = 'read committed';
             SET synchronous_commit = off; SET statement_timeout = 0; SET lock_timeout = 0;
             SELECT pg_advisory_lock_shared({id}); LISTEN {CHANNEL}"
        );
        within(lease, async { Ok(client.batch_execute(&settings).await?) }).await?;
        if self.renewed.is_some() {
            self.judges_from = Instant::now() + lease;
        }
        _ = self.standing.notices.send(Notice::Missed);
        while !self.standing.has_ended() {
            sleep(within(lease, self.beat(client)).await?).await;
        }
        Ok(())
    }

    /// Returns the time until the next.
    async fn beat(&mut self, client: &Client) -> Outcome<Duration> {
        let (id, lease, sent) = (self.standing.id, self.standing.lease, Instant::now());
        let renew = "UPDATE nodes SET renewed = now(), renewals = renewals + 1
                     WHERE id = $1 AND NOT ended RETURNING id";
        if about(client, renew, id).await?.is_empty() {
            self.standing.set(Term::Ended);
            return Ok(Duration::ZERO);
        }
        if self.renewed.replace(sent).is_some_and(|last| last.elapsed() > lease) {
            self.judges_from = Instant::now() + lease;
        }
        self.standing.set(Term::Until(sent + lease));

        let (mut peers, mut pause) = (Vec::new(), BEAT);
        for row in about(client, ROSTER, id).await? {
            let peer = Peer { id: row.try_get(0)?, address: row.try_get(1)? };
            if row.try_get(3)? || self.judge(client, peer.id, &row).await? {
                if clear_away(client, peer.id).await {
                    continue;
                }
                pause = SOON;
            }
            peers.push(peer);
        }
        self.vacant_since.retain(|id, _| peers.iter().any(|peer| peer.id == *id));
        let (_, before) = self.standing.roster.send_replace((sent, peers.clone()));
        if before.iter().any(|peer| !peers.contains(peer)) {
            _ = self.standing.notices.send(Notice::Departure);
        }
        Ok(pause)
    }

    /// Ends the lease of a node that has failed, unless it renews first. True if it has ended it.
    async fn judge(&mut self, client: &Client, id: i64, row: &Row) -> Outcome<bool> {
        let (renewals, is_expired): (i64, bool) = (row.try_get(2)?, row.try_get(4)?);
        if !row.try_get::<_, bool>(5)? {
            self.vacant_since.remove(&id);
        } else {
            self.vacant_since.entry(id).or_insert_with(Instant::now);
        }
        let is_killed = self.vacant_since.get(&id).is_some_and(|since| since.elapsed() >= VACANCY);
        if !(is_expired || is_killed) || Instant::now() < self.judges_from {
            return Ok(false);
        }
        let end = format!(
            "UPDATE nodes SET ended = TRUE
             WHERE id = $1 AND renewals = {renewals} AND NOT ended RETURNING id"
        );
        let ended = about(client, &end, id).await?.len() as u64;
        self.standing.expulsions.fetch_add(ended, Ordering::Relaxed);
        Ok(ended > 0)
    }
}

/// Closes an ended node's connections. Its claims go only after the last of them. A failure, such
/// as for another role's connections, must not cost this node its own lease.
async fn clear_away(client: &Client, id: i64) -> bool {
    let close = format!(
        "SELECT pg_terminate_backend(pid) {TAKEN_LOCKS} AND {KEY} = $1 AND mode = 'ShareLock'"
    );
    _ = about(client, &close, id).await;
    let delete = "DELETE FROM nodes WHERE id = $1 AND pg_try_advisory_xact_lock($1) RETURNING id";
    about(client, delete, id).await.is_ok_and(|rows| !rows.is_empty())
}
