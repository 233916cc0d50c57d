//! The faults, and how long sessions stood still under each.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use outboard_testkit::s3::S3;

use super::check::{Evidence, kind};
use super::load::{Load, NOBODY};
use crate::rig::*;
use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Kill,
    Stop,
    CutOff,
    RestartS3,
    RestartPostgres,
}

impl Fault {
    fn name(self) -> &'static str {
        match self {
            Fault::Kill => "a node is killed",
            Fault::Stop => "a node is stopped",
            Fault::CutOff => "a node is cut off from the database",
            Fault::RestartS3 => "S3 restarts",
            Fault::RestartPostgres => "PostgreSQL crashes",
        }
    }

    fn hits_a_node(self) -> bool {
        matches!(self, Fault::Kill | Fault::Stop | Fault::CutOff)
    }
}

pub const FAULTS: [Fault; 5] =
    [Fault::Kill, Fault::Stop, Fault::CutOff, Fault::RestartS3, Fault::RestartPostgres];
/// How long a service stays away, and a node after it has lost its lease.
const ABSENCE: Duration = Duration::from_secs(2);

/// Times are in milliseconds, as in the log.
pub struct Strike {
    fault: Fault,
    pid: u32,
    began: i64,
    /// When the node's claims were free, or the service was back.
    cleared: i64,
}

pub struct Scene<'a> {
    pub rig: &'a Rig<'a>,
    pub s3: &'a S3,
    pub load: &'a Load,
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn until(what: &str, is_so: impl Fn() -> bool) {
    eventually(what, || {
        std::thread::sleep(Duration::from_millis(100));
        is_so().then_some(())
    });
}

impl Scene<'_> {
    /// Of the nodes, it hits the one with the most unfinished sessions.
    pub fn strike(&self, fault: Fault, nodes: &mut [Node]) -> Strike {
        let (rig, before) = (self.rig, self.rig.outside.requests().len());
        let enough = self.load.sessions.len().div_ceil(4);
        until("more work", || rig.outside.requests().len() >= before + enough);
        let busiest = "SELECT node || ' ' || address FROM claims JOIN nodes ON nodes.id = node
            JOIN records ON records.kind = 'work' AND records.id = 'sesn_' || claims.name
            GROUP BY node, address ORDER BY count(*) DESC LIMIT 1";
        let found =
            eventually("a busy node", || Some(rig.sql(busiest)).filter(|it| !it.is_empty()));
        let (lease, address) = found.split_once(' ').unwrap();
        let index = nodes.iter().position(|it| it.url().ends_with(address)).unwrap();
        let (pid, node, began) = (nodes[index].pid(), &mut nodes[index], now());
        match fault {
            Fault::Kill => node.kill(),
            Fault::Stop => node.signal(Signal::STOP),
            Fault::CutOff => node.cable.cut(),
            Fault::RestartS3 => self.s3.stop(),
            Fault::RestartPostgres => rig.postgres.crash(),
        }
        let mut cleared = None;
        if fault.hits_a_node() {
            self.load.unwell.store(index, Ordering::SeqCst);
            let row = format!("SELECT id FROM nodes WHERE id = {lease}");
            until("the lease's end", || rig.sql(&row).is_empty());
            cleared = Some(now());
        }
        std::thread::sleep(ABSENCE);
        match fault {
            Fault::Kill => node.start_again(),
            Fault::Stop => node.signal(Signal::CONT),
            Fault::CutOff => node.cable.mend(),
            Fault::RestartS3 => self.s3.start_again(),
            Fault::RestartPostgres => rig.postgres.start_again(),
        }
        let cleared = cleared.unwrap_or_else(now);
        let is_ready =
            || node.admin.request("GET", "/readyz").try_send().is_ok_and(|it| it.status == 200);
        until("the node's return", || rig.lease_of(node).is_some() && is_ready());
        self.load.unwell.store(NOBODY, Ordering::SeqCst);
        Strike { fault, pid, began, cleared }
    }
}

impl Strike {
    /// From the fault until a session that it hit in mid-turn was opened by its next node, or until
    /// one that was in mid-turn when a service came back logged anything.
    fn standstill(&self, log: &[Value]) -> Option<i64> {
        let at = |event: &Value| event["at"].as_i64().unwrap();
        let moment = if self.fault.hits_a_node() { self.began } else { self.cleared };
        let (before, after) = log.split_at(log.iter().position(|it| at(it) > moment)?);
        let last = |kinds: &[&str]| before.iter().rfind(|event| kinds.contains(&kind(event)));
        last(&["message", "stopped"]).filter(|event| kind(event) == "message")?;
        let next = if !self.fault.hits_a_node() {
            after.first()?
        } else {
            let owner = last(&["resumed"])?["body"]["owner"].as_str()?;
            let next = after.iter().find(|event| ["resumed", "stopped"].contains(&kind(event)))?;
            let was_hit = owner.ends_with(&format!("(pid {})", self.pid));
            Some(next).filter(|next| was_hit && kind(next) == "resumed")?
        };
        Some(at(next) - self.began)
    }
}

/// Prints a table, and returns the faults of a node that led to no takeover.
pub fn report(strikes: &[Strike], evidence: &Evidence) -> Vec<Fault> {
    println!(
        "seconds from a fault: until the lease was gone or the service back; until sessions went on"
    );
    println!("{:<36} {:>8} {:>9} {:>7} {:>7}", "fault", "cleared", "sessions", "median", "most");
    let mut missed = Vec::new();
    for strike in strikes {
        let mut times =
            Vec::from_iter(evidence.logs.values().filter_map(|it| strike.standstill(it)));
        times.sort_unstable();
        let [cleared, median, most] =
            [Some(&(strike.cleared - strike.began)), times.get(times.len() / 2), times.last()]
                .map(|time| time.map_or(f64::NAN, |time| *time as f64 / 1000.0));
        let (name, count) = (strike.fault.name(), times.len());
        println!("{name:<36} {cleared:>8.1} {count:>9} {median:>7.1} {most:>7.1}");
        if strike.fault.hits_a_node() && count == 0 {
            missed.push(strike.fault);
        }
    }
    missed
}
