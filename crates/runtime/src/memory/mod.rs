//! Shared memory as a session sees it.
//!
//! A session reads at the clock in its log, which [`look`] moves on before each step. File tools
//! go to the database (`tools`), and commands get real files (`mirror`). Both write through
//! `commit`, in the same transaction as the step's result.

mod commit;
mod index;
mod mirror;
mod table;
mod tools;
mod view;

pub(crate) use commit::Ending;
pub(crate) use index::{guidance, tell};
pub(crate) use mirror::Mirror;
use outboard_core::memory::{How, Sight, Touch, Trace, Version};
pub use table::mount_table;
pub(crate) use tools::{perform, reach, read, scope, write};
pub use view::View;

use crate::{Journal, Result};

/// Moves the session's clock to the present, unless it is held.
pub(crate) async fn look(journal: &mut Journal) -> Result<()> {
    let View { memory, sight } = journal.memory();
    if sight.held || journal.state().terms().mounts.is_empty() {
        return Ok(());
    }
    let (before, clock) = (sight.clock, memory.clock().await?);
    // Or the log's own would be copied to be changed.
    drop(sight);
    if clock != before {
        journal.record_trace(Trace { clock, ..Trace::default() });
    }
    Ok(())
}

/// Gives a sub-agent its parent's view, or the parent that of its sub-agent.
pub(crate) fn hand_over(from: &Sight, to: &mut Journal) {
    let known = to.state().sight();
    let new = from.own.iter().filter(|(key, version)| known.own.get(*key) < Some(*version));
    let files: Vec<Touch> = new
        .map(|((store, path), version)| Touch {
            store: store.clone(),
            path: path.clone(),
            version: *version,
            how: How::Joined,
        })
        .collect();
    if from.clock > known.clock || from.held != known.held || !files.is_empty() {
        let clock = from.clock.max(known.clock);
        to.record_trace(Trace { clock, held: from.held, files, ..Trace::default() });
    }
}

pub(crate) fn touch(version: &Version, how: How) -> Touch {
    Touch { store: version.store.clone(), path: version.path.clone(), version: version.number, how }
}
