//! A step's writes to memory, committed together with its result.

use outboard_core::Hash;
use outboard_core::conversation::CallResult;
use outboard_core::event::Body;
use outboard_core::memory::{Access, File, How, Kind, Mount, Trace, Version, mounts};
use outboard_store::memory::{Draft, Write, Written};

use super::{index, touch};
use crate::{Error, Journal, Result};

/// How many files a result speaks of.
const MAX_REMARKS: usize = 10;
/// A commit is overtaken only when the memory lock was lost, as in a restart of the database.
const MAX_ATTEMPTS: u32 = 20;

/// Where a step's writes are told.
#[derive(Clone)]
pub enum Ending {
    Call {
        id: String,
        result: CallResult,
        tree: Option<Hash>,
    },
    /// Calls that share a checkpoint. It goes with the last of them, and so do the remarks.
    Together {
        ended: Vec<(String, CallResult)>,
        tree: Option<Hash>,
    },
    /// They were made in the background, and the model hears of them with its next message.
    Aside,
}

impl Ending {
    /// Logs a step that wrote nothing.
    pub fn record(self, journal: &mut Journal, mut trace: Trace, mut remarks: Vec<String>) {
        if let more @ 1.. = remarks.len().saturating_sub(MAX_REMARKS) {
            remarks.truncate(MAX_REMARKS);
            remarks.push(format!("There are {more} more notes like these, on other memory files."));
        }
        if matches!(self, Ending::Aside) {
            trace.untold = std::mem::take(&mut remarks);
        }
        if trace != journal.memory().trace() {
            journal.record_trace(trace);
        }
        let (mut ended, tree) = match self {
            Ending::Call { id, result, tree } => (vec![(id, result)], tree),
            Ending::Together { ended, tree } => (ended, tree),
            Ending::Aside => return,
        };
        let last = ended.pop();
        for (call, result) in ended {
            journal.record(Body::Finished { call, result, spent: None });
        }
        if let Some((id, result)) = last {
            let result = result.with_remarks(remarks);
            journal.record_with(Body::Finished { call: id, result, spent: None }, tree);
        }
    }
}

/// Counts the tries at one commit.
#[derive(Default)]
pub struct Attempts(u32);

/// One try. It holds the memory lock, so nothing slow may happen until it is committed.
pub struct Writing {
    draft: Draft,
    is_held: bool,
    pub trace: Trace,
    pub remarks: Vec<String>,
}

impl Attempts {
    pub async fn next(&mut self, journal: &Journal, is_step: bool) -> Result<Writing> {
        self.0 += 1;
        if self.0 > MAX_ATTEMPTS {
            let cause =
                format!("a write to memory was overtaken {MAX_ATTEMPTS} times; resume later");
            return Err(Error::Failed(cause));
        }
        let (view, step) = (journal.memory(), journal.state().steps() + u64::from(is_step));
        let draft = view.memory.draft(Some((journal.id(), step)), journal.clock().now()).await?;
        Ok(Writing { draft, is_held: view.sight.held, trace: view.trace(), remarks: Vec::new() })
    }
}

impl Writing {
    pub async fn head(&self, mount: &Mount, path: &str) -> Result<Option<Version>> {
        Ok(self.draft.head(&mount.store, path).await?)
    }

    /// Returns what was stored, or why nothing could be. With `is_known`, the model wrote all of `file`.
    pub async fn write(
        &mut self,
        mount: &Mount,
        path: &str,
        base: Option<u64>,
        file: Option<File>,
        is_known: bool,
    ) -> Result<Result<Option<Version>, String>> {
        if mount.access < Access::Review {
            let path = &mount.path;
            return Ok(Err(format!(
                "{path} is read-only in this session; keep notes in /mnt/session"
            )));
        }
        let (store, propose) = (mount.store.clone(), mount.access == Access::Review);
        let write = Write { store, path: path.to_owned(), base, file, propose };
        let (version, told) = match self.draft.write(write).await? {
            Written::Unchanged => return Ok(Ok(None)),
            Written::Refused(refusal) => return Ok(Err(refusal.to_string())),
            Written::Stored { version, told } => (*version, told),
        };
        let shown = mount.show(path);
        self.remarks.extend(told.map(|told| format!("{shown} {told}")));
        let whole = version.kind == Kind::Write && (is_known || version.file.is_none());
        let how = match version.kind.is_visible() {
            true => How::Wrote { previous: version.previous, whole },
            false => How::Kept,
        };
        self.trace.files.push(touch(&version, how));
        if version.kind == Kind::Conflict {
            self.catch_up(mount, path).await?;
        } else if let Some(file) = &version.file {
            self.remarks.extend(match mount.path == mounts::SKILLS {
                true => crate::skills::check(path, &file.content).map(|it| format!("{shown} {it}")),
                false => index::check(&shown, path, &file.content),
            });
        }
        Ok(Ok(Some(version)))
    }

    /// After a write that the newest version defeated, lets the session see that version.
    pub async fn catch_up(&mut self, mount: &Mount, path: &str) -> Result<()> {
        let Some(head) = self.head(mount, path).await? else { return Ok(()) };
        self.trace.files.extend(self.is_held.then(|| touch(&head, How::Joined)));
        // That it is gone is all there is to read.
        self.trace.files.extend(head.file.is_none().then(|| touch(&head, How::Read)));
        Ok(())
    }

    /// Returns false if memory has moved meanwhile, and nothing was logged.
    pub async fn commit(self, journal: &mut Journal, ending: Ending) -> Result<bool> {
        let Writing { draft, is_held, mut trace, remarks } = self;
        if !is_held {
            trace.clock = draft.clock();
        }
        journal.flush_with(draft.finish(), |journal| ending.record(journal, trace, remarks)).await
    }
}
