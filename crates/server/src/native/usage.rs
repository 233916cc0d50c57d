//! Tokens, cost and sandbox time by person and day, counted from the logs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use outboard_core::budget::Spent;
use outboard_core::conversation::Reply;
use outboard_core::event::{Body, Event, SandboxChange};
use outboard_core::{EventId, SessionId};
use outboard_policy::price::Price;
use outboard_protocol::console::{DailyUse, UsageReport};
use outboard_runtime::hosted::{Database, StoreError};
use outboard_runtime::service::{Filter, SessionRow};
use serde_json::{Value, json};

use super::WHOLE_LOGS;
use crate::call::Call;
use crate::objects::{now, time};
use crate::{Error, Result, lock};

pub const PERIOD: &[&str] = &["since", "until", "utc_offset"];
const MINUTE_MS: i64 = 60_000;
/// Every time zone's day begins with one.
const QUARTER_MS: i64 = 15 * MINUTE_MS;
const DAY_MS: i64 = 24 * 60 * MINUTE_MS;
const USUAL_DAYS: i64 = 30;
const MAX_DAYS: i64 = 400;
const BATCH: u64 = 1024;
/// That one request reads.
const MAX_EVENTS: u64 = 200_000;
/// Past so many sessions, only those that the latest request needed are remembered.
const MAX_REMEMBERED: usize = 50_000;

/// What each organisation's logs have come to so far, which saves reading them again.
#[derive(Default)]
pub struct Tallies(Mutex<HashMap<String, Arc<BySession>>>);

type BySession = tokio::sync::Mutex<HashMap<SessionId, Tally>>;

#[derive(Default)]
struct Tally {
    next_seq: u64,
    last_at: i64,
    /// The time of its last event when it was found to have no owner.
    settled_at: Option<i64>,
    price: Price,
    sandbox_since: Option<i64>,
    /// By the start of each quarter of an hour. The time is the sandbox's.
    quarters: BTreeMap<i64, Spent>,
}

pub async fn report(call: &Call) -> Result<Value> {
    let (present, offset) = (now() / 1000, call.parsed::<i16>("utc_offset")?.unwrap_or(0));
    let until = call.parsed::<i64>("until")?.unwrap_or(present + 1);
    let since = call.parsed("since")?.unwrap_or(until.saturating_sub(USUAL_DAYS * DAY_MS));
    if !(0..=MAX_DAYS * DAY_MS).contains(&until.saturating_sub(since)) {
        return Err(Error::invalid(format!("until must be 0 to {MAX_DAYS} days after since")));
    }
    if !(-1440..=1440).contains(&offset) {
        return Err(Error::invalid("utc_offset is in minutes east of UTC, from -1440 to 1440"));
    }
    let (caller, store) = (&call.caller, call.caller.member.store());
    let mut rows = store.sessions(&Filter::default()).await?;
    rows.retain(|row| row.created_at < until && (row.updated_at >= since || row.owner.is_some()));
    rows.retain(|row| caller.is_admin() || row.principal == caller.name);

    let tallies =
        Arc::clone(lock(&call.app.tallies.0).entry(caller.organization.clone()).or_default());
    let mut tallies = tallies.lock().await;
    let (mut events_left, mut complete) = (MAX_EVENTS, true);
    let mut sums = BTreeMap::<(i64, &str), Spent>::new();
    for row in &rows {
        let tally = tallies.entry(row.id).or_default();
        complete &= tally.catch_up(&**store, row, &mut events_left).await?;
        // The log has no end for a sandbox that runs now, or whose owner was killed.
        let (mut quarters, end) = (tally.quarters.clone(), row.owner.as_ref().map(|_| present));
        if let Some(start) = tally.sandbox_since {
            add_time(&mut quarters, start, end.unwrap_or(tally.last_at));
        }
        let is_own = row.principal == caller.member.memory().person();
        let person = if is_own { &caller.name } else { &row.principal };
        for (start, spent) in quarters.range(quarter(since)..until) {
            let day = (start + i64::from(offset) * MINUTE_MS).div_euclid(DAY_MS);
            let sum = sums.entry((day, person.as_str())).or_default();
            sum.usage += spent.usage;
            sum.cost = sum.cost.saturating_add(spent.cost);
            // A sub-agent works in its parent's sandbox.
            sum.time_ms += if row.summary.parent.is_none() { spent.time_ms } else { 0 };
        }
    }
    if tallies.len() > MAX_REMEMBERED {
        let needed = HashSet::<SessionId>::from_iter(rows.iter().map(|row| row.id));
        tallies.retain(|id, _| needed.contains(id));
    }
    let data = sums.into_iter().map(|((day, person), sum)| DailyUse {
        day: time(day * DAY_MS * 1000)[.."2000-01-01".len()].to_owned(),
        person: person.to_owned(),
        usage: sum.usage,
        cost: sum.cost,
        sandbox_ms: sum.time_ms,
    });
    Ok(json!(UsageReport { data: data.collect(), complete }))
}

impl Tally {
    /// Returns whether it has reached the end of the log.
    async fn catch_up(
        &mut self,
        store: &dyn Database,
        row: &SessionRow,
        events_left: &mut u64,
    ) -> Result<bool> {
        while self.settled_at != Some(row.updated_at) {
            if *events_left == 0 {
                return Ok(false);
            }
            let next = EventId { session: row.id, seq: self.next_seq };
            let events = match store.stretch(next, BATCH).await {
                Err(StoreError::NotFound(_)) => break,
                events => events?,
            };
            // A fork goes on at its ancestor's price.
            if let Some(Event { parent: Some(parent), id: EventId { seq: 0, .. }, .. }) =
                events.first()
            {
                let _place = WHOLE_LOGS.acquire().await.map_err(Error::internal)?;
                let inherited = store.chain(*parent, u64::MAX).await?;
                self.price = inherited.iter().rev().find_map(price).unwrap_or_default();
                *events_left = events_left.saturating_sub(inherited.len() as u64);
            }
            events.iter().for_each(|event| self.count(event));
            *events_left = events_left.saturating_sub(events.len() as u64);
            if (events.len() as u64) < BATCH {
                self.settled_at = row.owner.is_none().then_some(row.updated_at);
                break;
            }
        }
        Ok(true)
    }

    fn count(&mut self, event: &Event) {
        self.price = price(event).unwrap_or(self.price);
        let sandbox_end = match &event.body {
            Body::Turn(Reply { usage, .. }) | Body::Compacted { usage, .. } => {
                self.quarters.entry(quarter(event.at)).or_default().add_request(*usage, self.price);
                None
            }
            // It ended with its owner, of whom the event before is the last sign.
            Body::Resumed { .. }
            | Body::Visited { .. }
            | Body::Rewound { .. }
            | Body::Sandbox(SandboxChange::Orphaned) => Some(self.last_at),
            Body::Sandbox(_) => Some(event.at),
            _ => None,
        };
        if let Some(end) = sandbox_end
            && let Some(start) = self.sandbox_since.take()
        {
            add_time(&mut self.quarters, start, end);
        }
        if matches!(event.body, Body::Sandbox(SandboxChange::Started { .. })) {
            self.sandbox_since = Some(event.at);
        }
        (self.next_seq, self.last_at) = (event.id.seq + 1, event.at);
    }
}

fn price(event: &Event) -> Option<Price> {
    if let Body::Terms(terms) = &event.body { Some(terms.price) } else { None }
}

fn quarter(at: i64) -> i64 {
    at.saturating_sub(at.rem_euclid(QUARTER_MS))
}

fn add_time(quarters: &mut BTreeMap<i64, Spent>, start: i64, end: i64) {
    // A clock that was set forward by years must not fill the memory.
    let mut start = start.max(end.saturating_sub(MAX_DAYS * DAY_MS));
    while start < end {
        let next = end.min(quarter(start) + QUARTER_MS);
        quarters.entry(quarter(start)).or_default().time_ms += next.abs_diff(start);
        start = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandbox_counts_in_each_quarter_that_it_ran_in_and_not_after_its_owners_death() {
        let started = || Body::Sandbox(SandboxChange::Started { backend: "native".into() });
        let log = [
            (10, started()),
            (35, Body::Sandbox(SandboxChange::Released)),
            (50, started()),
            (52, Body::Edited),
            (500, Body::Resumed { owner: "ada".into() }),
            (500, Body::Sandbox(SandboxChange::Orphaned)),
        ];
        let mut tally = Tally::default();
        for ((minute, body), seq) in log.into_iter().zip(0..) {
            let id = EventId { session: SessionId(1), seq };
            tally.count(&Event { id, parent: None, at: minute * MINUTE_MS, tree: None, body });
        }
        let minutes = tally.quarters.iter().map(|(at, it)| (at / MINUTE_MS, it.time_ms / 60_000));
        assert_eq!(Vec::from_iter(minutes), [(0, 5), (15, 15), (30, 5), (45, 2)]);
    }
}
