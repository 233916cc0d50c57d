//! Rate limits as sliding windows over times that the caller supplies.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The highest count in a rate. A window remembers this many times at most.
const MAX_COUNT: u32 = 1_000_000;

/// Each unit's length and spellings, longest unit first. The first spelling is the one printed.
const UNITS: [(u64, &[&str]); 5] = [
    (86_400_000, &["day", "d", "days"]),
    (3_600_000, &["hour", "h", "hr", "hrs", "hours"]),
    (60_000, &["min", "m", "mins", "minute", "minutes"]),
    (1_000, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms"]),
];

/// At most `count` events in any `per_ms` milliseconds. Written `30/min` or `100/5m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    pub count: u32,
    pub per_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a rate; write a count from 1 to {MAX_COUNT} and a period, as in `30/min`, `2/s` \
     or `100/5m`"
)]
pub struct BadRate(String);

impl Rate {
    /// Whether everything that this rate lets through, bursts included, also keeps to `other`.
    pub fn is_within(&self, other: &Rate) -> bool {
        let periods = other.per_ms.div_ceil(self.per_ms.max(1));
        periods.saturating_mul(self.count.into()) <= other.count.into()
    }
}

impl FromStr for Rate {
    type Err = BadRate;

    fn from_str(text: &str) -> Result<Rate, BadRate> {
        parse(&text.to_ascii_lowercase()).ok_or_else(|| BadRate(text.to_owned()))
    }
}

fn parse(text: &str) -> Option<Rate> {
    let (count, period) = text.split_once('/').or_else(|| text.split_once(" per "))?;
    let count = count.trim().parse().ok().filter(|count| (1..=MAX_COUNT).contains(count))?;
    let period = period.trim();
    let (multiple, unit) = period.split_at(period.find(|c: char| !c.is_ascii_digit())?);
    let multiple: u64 = if multiple.is_empty() { 1 } else { multiple.parse().ok()? };
    let (unit_ms, _) = UNITS.iter().find(|(_, names)| names.contains(&unit.trim()))?;
    let per_ms = multiple.checked_mul(*unit_ms).filter(|ms| *ms > 0)?;
    Some(Rate { count, per_ms })
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = UNITS.iter().find(|(ms, _)| self.per_ms.is_multiple_of(*ms));
        let (unit_ms, unit) = whole.map_or((1, "ms"), |(ms, names)| (*ms, names[0]));
        match self.per_ms / unit_ms {
            1 => write!(f, "{}/{unit}", self.count),
            multiple => write!(f, "{}/{multiple}{unit}", self.count),
        }
    }
}

impl TryFrom<String> for Rate {
    type Error = BadRate;

    fn try_from(text: String) -> Result<Rate, BadRate> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> String {
        rate.to_string()
    }
}

/// The most recent events under one rate, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    times_ms: VecDeque<u64>,
}

impl Window {
    pub fn record(&mut self, at_ms: u64, rate: &Rate) {
        // The clock was set back. Left in the future, these would block for longer than a period.
        for time in self.times_ms.iter_mut().rev().take_while(|time| **time > at_ms) {
            *time = at_ms;
        }
        self.times_ms.push_back(at_ms);
        let surplus = self.times_ms.len().saturating_sub(rate.count as usize);
        self.times_ms.drain(..surplus);
    }

    /// How many milliseconds remain until another event keeps to the rate; `None` if it does now.
    pub fn wait(&self, now_ms: u64, rate: &Rate) -> Option<u64> {
        let index = self.times_ms.len().checked_sub(rate.count as usize)?;
        let Some(oldest) = self.times_ms.get(index) else { return Some(rate.per_ms) };
        Some(oldest.saturating_add(rate.per_ms).saturating_sub(now_ms)).filter(|ms| *ms > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(text: &str) -> Rate {
        text.parse().unwrap()
    }

    #[test]
    fn rates_are_read_as_people_write_them() {
        for (typed, printed) in [
            ("30/min", "30/min"),
            ("30 / Minute", "30/min"),
            ("2 per second", "2/s"),
            ("100/5m", "100/5min"),
            ("7/24h", "7/day"),
            ("1/1500ms", "1/1500ms"),
        ] {
            assert_eq!(rate(typed).to_string(), printed);
            assert_eq!(rate(printed), rate(typed));
        }
        for wrong in ["", "30", "0/min", "-1/s", "1/0s", "1/5", "1/week", "1.5/s", "2000000/s"] {
            assert!(wrong.parse::<Rate>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_window_slides() {
        let (rate, mut window) = (rate("2/s"), Window::default());
        window.record(100, &rate);
        assert_eq!(window.wait(100, &rate), None);
        window.record(600, &rate);
        assert_eq!(window.wait(700, &rate), Some(400));
        assert_eq!(window.wait(1100, &rate), None);
        window.record(1100, &rate);
        assert_eq!(window.wait(1100, &rate), Some(500));
    }

    #[test]
    fn a_slower_rate_with_larger_bursts_is_not_within_a_faster_one() {
        assert!(rate("10/min").is_within(&rate("30/min")));
        assert!(rate("1/s").is_within(&rate("60/min")));
        assert!(!rate("1/s").is_within(&rate("59/min")));
        assert!(!rate("100/day").is_within(&rate("30/min")));
    }
}
