//! Memory as real files in a sandbox: which version each one is, and what commands made of it.

use std::collections::{BTreeMap, BTreeSet};

use outboard_core::memory::{
    File, How, Key, Kind, Mount, Mounts, Refusal, Touch, Trace, Version, check_path, merge,
};
use outboard_core::text::abridge;
use outboard_wire::memory::{Content, Finding, Found, Put};

use super::commit::{Attempts, Ending};
use super::view::{Files, View};
use crate::ports::{Lost, Sandbox};
use crate::{Journal, Result};

/// Past this many, the log says only that a store was searched.
const MAX_LOGGED_READS: usize = 200;

#[derive(Default)]
pub struct Mirror {
    files: Files,
    /// `None` until the present sandbox has been given its files.
    placed: Option<BTreeMap<Key, Placed>>,
    /// Paths where the sandbox may not have what the session sees.
    stale: BTreeSet<Key>,
}

/// What a file in the sandbox was made from.
#[derive(Clone, Default)]
struct Placed {
    base: Option<u64>,
    /// It is not just that version.
    differs: bool,
    /// It was collected as this, and merged into that, and could not be refreshed since.
    merged: Option<(File, Version)>,
}

impl Placed {
    fn exactly(version: &Version) -> Placed {
        Placed { base: Some(version.number), ..Placed::default() }
    }

    /// The base and the content to write. What was merged once must not be merged again.
    fn rebase(&self, file: Option<File>) -> (Option<u64>, Option<File>) {
        if let (Some((collected, stored)), Some(file)) = (&self.merged, &file)
            && let Ok(content) = merge(&collected.content, stored.content(), &file.content)
        {
            return (Some(stored.number), Some(File { content: content.into(), ..file.clone() }));
        }
        (self.base, file)
    }
}

/// A command's change to one file.
struct Change<'m> {
    mount: &'m Mount,
    key: Key,
    file: Option<File>,
}

impl Mirror {
    /// All that the session sees in these stores.
    pub async fn files(&mut self, view: &View, stores: &[String]) -> Result<&Files> {
        let changed = self.files.follow(view, stores).await?;
        self.stale.extend(changed.into_iter().filter(|_| self.placed.is_some()));
        Ok(&self.files)
    }

    pub fn forget_sandbox(&mut self) {
        (self.placed, self.stale) = (None, BTreeSet::new());
    }

    pub fn is_in_sandbox(&self) -> bool {
        self.placed.is_some()
    }

    /// Brings the sandbox's files up to date. Returns remarks on those that could not be.
    pub async fn refresh(
        &mut self,
        journal: &Journal,
        sandbox: &dyn Sandbox,
    ) -> Result<Result<Vec<String>, Lost>> {
        let table = &journal.state().terms().mounts;
        if table.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let stores = table.stores();
        self.files(&journal.memory(), &stores).await?;
        let is_first = self.placed.is_none();
        let placed = self.placed.get_or_insert_default();
        let mut due: Vec<Key> = match is_first {
            true => self.files.keys().cloned().collect(),
            false => std::mem::take(&mut self.stale).into_iter().collect(),
        };
        due.retain(|key| match (placed.get(key), self.files.get(key)) {
            (Some(placed), Some(version)) => placed.differs || placed.base != Some(version.number),
            (placed, version) => placed.is_some() || version.is_some(),
        });
        if due.is_empty() && !is_first {
            return Ok(Ok(Vec::new()));
        }
        // A file may have to make way for a directory.
        due.sort_by_cached_key(|key| self.files.get(key).is_some());
        let put = |key: &Key| {
            let file = self.files.get(key).and_then(|version| version.file.as_ref());
            let content =
                file.map(|it| Content { bytes: it.content.to_vec(), executable: it.executable });
            let store = stores.iter().position(|store| *store == key.0).unwrap_or(usize::MAX);
            Put { store, path: key.1.clone(), content }
        };
        let skipped = match sandbox.refresh_memory(due.iter().map(put).collect()).await {
            Ok(skipped) => skipped,
            Err(lost) => return Ok(Err(lost)),
        };
        let mut skipped: BTreeMap<_, _> =
            skipped.into_iter().map(|it| (it.index, it.error)).collect();
        let mut failed = None;
        for (index, key) in due.into_iter().enumerate() {
            match (skipped.remove(&index), self.files.get(&key)) {
                (Some(error), _) => {
                    failed = failed.or(error.map(|error| (table.show(&key.0, &key.1), error)));
                    self.stale.insert(key);
                }
                (None, Some(version)) => _ = placed.insert(key, Placed::exactly(version)),
                (None, None) => _ = placed.remove(&key),
            }
        }
        let remark = |(path, error): (String, String)| {
            format!(
                "Commands may see an old or missing {path}, and other memory files too: {}. The \
                 file tools see the newest.",
                abridge(&error, 200)
            )
        };
        Ok(Ok(failed.map(remark).into_iter().collect()))
    }

    /// Logs `ending`, in one commit with the changes that were found.
    pub async fn store(
        &mut self,
        journal: &mut Journal,
        found: Vec<Found>,
        ending: Ending,
    ) -> Result<()> {
        let mut trace = journal.memory().trace();
        if found.is_empty() {
            ending.record(journal, trace, Vec::new());
            return Ok(());
        }
        let table = journal.state().terms().mounts.clone();
        let (changes, remarks) = self.sort_out(&table, found, &mut trace);
        if changes.is_empty() {
            ending.record(journal, trace, remarks);
            return Ok(());
        }
        let mut attempts = Attempts::default();
        let outcomes = loop {
            let mut writing = attempts.next(journal, !matches!(ending, Ending::Aside)).await?;
            (writing.trace, writing.remarks) = (trace.clone(), remarks.clone());
            let mut outcomes = Vec::new();
            for Change { mount, key, file } in &changes {
                let (base, file) = self.placed(key).rebase(file.clone());
                let outcome = writing.write(mount, &key.1, base, file, false).await?;
                if let Err(cause) = &outcome {
                    writing.remarks.push(not_saved(mount, key.1.as_bytes(), cause));
                }
                outcomes.push(outcome);
            }
            if writing.commit(journal, ending.clone()).await? {
                break outcomes;
            }
        };
        for (Change { key, file, .. }, outcome) in changes.into_iter().zip(outcomes) {
            let before = self.placed(&key);
            match (outcome, file) {
                (Ok(Some(version)), file) if version.kind.is_visible() && version.file == file => {
                    self.place(key, Placed::exactly(&version));
                }
                (Ok(Some(version)), Some(file))
                    if matches!(version.kind, Kind::Write | Kind::Merge) =>
                {
                    self.place(
                        key,
                        Placed { differs: true, merged: Some((file, version)), ..before },
                    );
                }
                (Ok(_), _) => self.place(key, Placed { differs: true, ..before }),
                (Err(_), _) => self.refuse(key),
            }
        }
        Ok(())
    }

    /// Separates what a store may take, deletions first, from remarks on the rest. Reads go into `trace`.
    fn sort_out<'m>(
        &mut self,
        table: &'m Mounts,
        found: Vec<Found>,
        trace: &mut Trace,
    ) -> (Vec<Change<'m>>, Vec<String>) {
        let (mut changes, mut remarks) = (BTreeMap::new(), Vec::new());
        for Found { store, path, what } in found {
            let Some(mount) = table.0.get(store) else { continue };
            let key = check_path(&path).map(|path| (mount.store.clone(), path.to_owned()));
            let cause = match (what, &key) {
                (Finding::Left(count), _) => {
                    remarks.push(format!(
                        "That is too much for one step: up to {count} more files in {} are not saved \
                         yet. They will be, after your next commands. Memory is for notes.",
                        mount.path
                    ));
                    continue;
                }
                // Python leaves these beside a skill's scripts whenever they run.
                (_, Ok((_, path))) if path.ends_with(".pyc") && path.contains("__pycache__/") => {
                    continue;
                }
                (Finding::Read, _) if path.is_empty() => {
                    trace.searched.push(mount.store.clone());
                    continue;
                }
                (Finding::Read | Finding::Removed, Err(_)) => continue,
                (_, Err(refusal)) => refusal.to_string(),
                (Finding::Read, Ok(key)) => {
                    let (store, path) = key.clone();
                    let read = |version| Touch { store, path, version, how: How::Opened };
                    trace.files.extend(self.placed(key).base.map(read));
                    continue;
                }
                (Finding::Written(Content { bytes, executable }), Ok(key)) => {
                    changes.insert(
                        key.clone(),
                        (mount, Some(File { content: bytes.into(), executable })),
                    );
                    continue;
                }
                (Finding::Removed, Ok(key)) => {
                    changes.insert(key.clone(), (mount, None));
                    continue;
                }
                (Finding::TooLarge(size), _) => Refusal::TooLarge(size as usize).to_string(),
                (Finding::NotAFile, _) => {
                    "it is a symlink or a special file, and memory holds only regular files"
                        .to_owned()
                }
                (Finding::Unreadable, _) => "it cannot be read; check its mode".to_owned(),
            };
            remarks.push(not_saved(mount, &path, &cause));
            key.into_iter().for_each(|key| self.refuse(key));
        }
        if trace.files.len() > MAX_LOGGED_READS {
            let stores = trace.files.drain(..).map(|touch| touch.store);
            let stores: BTreeSet<String> = stores.chain(trace.searched.drain(..)).collect();
            trace.searched.extend(stores);
        }
        let changes = changes.into_iter().map(|(key, (mount, file))| Change { mount, key, file });
        let mut changes: Vec<Change> = changes.collect();
        changes.sort_by_key(|change| change.file.is_some());
        (changes, remarks)
    }

    fn placed(&self, key: &Key) -> Placed {
        self.placed.as_ref().and_then(|placed| placed.get(key)).cloned().unwrap_or_default()
    }

    fn place(&mut self, key: Key, placed: Placed) {
        self.placed.get_or_insert_default().insert(key.clone(), placed);
        self.stale.insert(key);
    }

    /// A stored file comes back. A new one stays, so that the agent can put it elsewhere.
    fn refuse(&mut self, key: Key) {
        if self.files.get(&key).is_some() {
            self.place(key.clone(), Placed { differs: true, ..self.placed(&key) });
        }
    }
}

fn not_saved(mount: &Mount, path: &[u8], cause: &str) -> String {
    let path = String::from_utf8_lossy(path).escape_debug().to_string();
    format!("{} was not saved: {cause}.", mount.show(&abridge(&path, 300)))
}
