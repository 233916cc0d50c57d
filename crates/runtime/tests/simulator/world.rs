//! One simulated run: its dice, its clock, and what has really happened in it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use outboard_core::SessionId;
use outboard_core::event::Event;
use outboard_runtime::ports::Clock;
use tokio::time::Instant;

/// A fault in one of the driver's ports, which an invariant must catch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// The store acknowledges a commit that a crash then loses.
    AcknowledgesEarly,
    /// The proxy dials before the gate has committed the connection.
    DialsEarly,
    /// The store gives back a thinking block's conversation with a changed word.
    GarblesText,
    /// A replacement sandbox keeps the half-done files of the one that died.
    KeepsDirtyFiles,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Crashes {
    AtRandom,
    /// At this side of a commit: even numbers before one, odd numbers after it.
    AtBoundary(u64),
}

pub struct Facts {
    pub dice: fastrand::Rng,
    /// Faults left. When they run out, the session must be able to finish.
    pub faults: u32,
    /// How many lines someone else has added to the memory file.
    pub others_notes: usize,
    pub boundaries: u64,
    pub acknowledged: Vec<Event>,
    /// How often each call has had its effect on the outside.
    pub effects: BTreeMap<String, u32>,
    pub invalid_requests: Vec<String>,
    /// The files of the last sandbox that died.
    pub dirty_files: Option<Vec<String>>,
    pub seen: BTreeMap<&'static str, u64>,
}

#[derive(Clone)]
pub struct World {
    facts: Arc<Mutex<Facts>>,
    began: Instant,
    pub bug: Option<Bug>,
    pub crashes: Crashes,
}

impl World {
    pub fn new(seed: u64, crashes: Crashes, bug: Option<Bug>) -> World {
        let mut dice = fastrand::Rng::with_seed(seed);
        let facts = Facts {
            faults: if crashes == Crashes::AtRandom { dice.u32(0..14) } else { 0 },
            dice,
            others_notes: 0,
            boundaries: 0,
            acknowledged: Vec::new(),
            effects: BTreeMap::new(),
            invalid_requests: Vec::new(),
            dirty_files: None,
            seen: BTreeMap::new(),
        };
        World { facts: Arc::new(Mutex::new(facts)), began: Instant::now(), bug, crashes }
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap()
    }

    pub fn roll(&self, sides: u64) -> u64 {
        self.facts().dice.u64(0..sides)
    }

    pub fn saw(&self, what: &'static str) {
        *self.facts().seen.entry(what).or_default() += 1;
    }

    /// Whether this fault strikes now, which it does once in `odds` times.
    pub fn strikes(&self, fault: &'static str, odds: u64) -> bool {
        let strikes = self.facts().faults > 0 && self.roll(odds) == 0;
        if strikes {
            self.facts().faults -= 1;
            self.saw(fault);
        }
        strikes
    }

    /// Lets others run, for a random while.
    pub async fn pass_time(&self, most_ms: u64) {
        tokio::time::sleep(Duration::from_millis(self.roll(most_ms))).await;
    }
}

#[async_trait]
impl Clock for World {
    fn now(&self) -> i64 {
        self.began.elapsed().as_millis() as i64
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    fn new_id(&self) -> SessionId {
        SessionId(self.roll(u64::MAX))
    }
}
