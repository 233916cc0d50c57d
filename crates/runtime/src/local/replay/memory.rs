//! The shared memory that a recording saw: what an export carries, and what a replay is shown.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use outboard_core::event::{Body, Event};
use outboard_core::memory::{How, Kind, Sight, Trace, Version};
use outboard_store::memory::{Changes, Query};
use outboard_store::{InMemoryStore, Memory, Store};

use crate::Result;
use crate::memory::View;

/// Every version that was visible in the mounted stores while these events happened.
pub async fn versions(memory: &Memory, events: &[&Event]) -> Result<Vec<Version>> {
    let (mut stores, mut clocks) = (BTreeSet::new(), BTreeSet::new());
    for event in events {
        match &event.body {
            Body::Terms(terms) => stores.extend(terms.mounts.stores()),
            Body::Memory(trace) => {
                clocks.insert(trace.clock);
                clocks.extend(trace.files.iter().map(|it| it.version.max(trace.clock)));
            }
            // No clock is logged while memory is empty.
            Body::Started { .. } if clocks.is_empty() => _ = clocks.insert(0),
            _ => {}
        }
    }
    let (Some(first), Some(last), false) = (clocks.first(), clocks.last(), stores.is_empty())
    else {
        return Ok(Vec::new());
    };
    let stores: Vec<String> = stores.into_iter().collect();
    let mut versions = memory.files(&stores, "", Some(*first)).await?.versions;
    let kinds = vec![Kind::Write, Kind::Merge, Kind::Revert];
    let later = Query {
        stores,
        kinds,
        after: *first,
        until: Some(*last),
        oldest_first: true,
        ..Query::default()
    };
    versions.extend(memory.log(later).await?);
    Ok(versions)
}

/// Memory as one recorded call found it.
#[derive(Clone, Default)]
pub struct Moment {
    sight: Arc<Sight>,
    /// The newest version that its writes met.
    present: u64,
}

impl Moment {
    pub fn at_start(sight: &Sight) -> Moment {
        let present = sight.own.values().copied().fold(sight.clock, u64::max);
        Moment { sight: Arc::new(Sight { held: true, ..sight.clone() }), present }
    }

    /// Takes in what the call did.
    pub fn until(&mut self, trace: &Trace) {
        let files = || trace.files.iter();
        let written = files().filter(|it| matches!(it.how, How::Wrote { .. } | How::Kept));
        let before_writes = written.map(|it| it.version.saturating_sub(1)).min();
        let seen = || files().map(|it| it.version).fold(trace.clock, u64::max);
        self.present = self.present.max(before_writes.unwrap_or_else(seen));
    }
}

/// A private memory that gains a recording's versions as the replay gets to them. The replay's
/// own writes are merged and told, and then dropped for the recorded ones.
pub struct Past {
    memory: Memory,
    /// Newest first.
    to_come: Vec<Version>,
    heads: HashMap<(String, String), u64>,
}

impl Past {
    pub fn new(mut versions: Vec<Version>) -> Past {
        versions.sort_by_key(|version| std::cmp::Reverse(version.number));
        Past { memory: InMemoryStore::default().memory(), to_come: versions, heads: HashMap::new() }
    }

    pub async fn view(&mut self, moment: Moment) -> Result<View> {
        let mut versions = Vec::new();
        while let Some(version) = self.to_come.pop_if(|it| it.number <= moment.present) {
            let previous =
                self.heads.insert((version.store.clone(), version.path.clone()), version.number);
            versions.push(Version { previous, ..version });
        }
        self.memory.commit(Changes { versions, ..Changes::default() }).await?;
        Ok(View { memory: self.memory.clone(), sight: moment.sight })
    }
}
