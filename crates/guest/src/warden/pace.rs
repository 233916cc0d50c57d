//! Holding processes to a rate, from counters that each of them keeps.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

/// How many seconds' worth may be saved up and spent at once.
const BURST: f64 = 0.1;

pub struct Pace<Id> {
    per_second: f64,
    counters: HashMap<Id, u64>,
    /// What processes that ended at the last look had been charged.
    inherited: u64,
    /// How many seconds ahead of the rate they are.
    ahead: f64,
    pub total: u64,
    pub held: Duration,
}

impl<Id: Eq + Hash> Pace<Id> {
    pub fn new(per_second: f64) -> Pace<Id> {
        let (counters, held) = Default::default();
        Pace { per_second, counters, inherited: 0, ahead: -BURST, total: 0, held }
    }

    /// Takes each live process's counter, if it could be read. Returns whether they must wait.
    pub fn update(
        &mut self,
        elapsed: Duration,
        counters: impl Iterator<Item = (Id, Option<u64>)>,
    ) -> bool {
        let (mut before, mut grown) = (std::mem::take(&mut self.counters), 0);
        for (id, counter) in counters {
            let last = before.remove(&id).unwrap_or(0);
            grown += counter.unwrap_or(last).saturating_sub(last);
            self.counters.insert(id, counter.unwrap_or(last));
        }
        // A reaped process's counter is added to its parent's, by this look or the next. It must
        // not be charged again.
        let ended: u64 = before.values().sum();
        let grown = grown.saturating_sub(self.inherited);
        self.inherited = ended.saturating_sub(grown);
        let used = grown.saturating_sub(ended);

        self.total += used;
        if !self.counters.is_empty() {
            self.held += elapsed.min(Duration::from_secs_f64(self.ahead.clamp(0.0, 3600.0)));
        }
        let earned = (self.ahead - elapsed.as_secs_f64()).max(-BURST);
        self.ahead = earned + used as f64 / self.per_second;
        self.ahead > 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_used_at_once_is_waited_for_and_charged_once() {
        let mut pace = Pace::new(100.0);
        let mut look = |ms, counters: &[(u8, u64)]| {
            let counters = counters.iter().map(|(id, counter)| (*id, Some(*counter)));
            pace.update(Duration::from_millis(ms), counters)
        };
        assert!(!look(10, &[(1, 0), (2, 5)]));
        assert!(look(10, &[(1, 0), (2, 200)]));
        // The child ends, and its parent inherits the count a look later.
        assert!(look(1000, &[(1, 0)]));
        assert!(!look(1000, &[(1, 200)]));
        assert_eq!(pace.total, 200);
    }
}
