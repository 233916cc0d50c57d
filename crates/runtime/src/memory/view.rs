//! Memory at a session's clock, and a copy of it that follows by what changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use outboard_core::memory::mounts::below;
use outboard_core::memory::{Key, Sight, Trace, Version};
use outboard_store::Memory;

use crate::Result;

#[derive(Clone)]
pub struct View {
    /// The store's own or, in a replay, a private one.
    pub memory: Memory,
    pub sight: Arc<Sight>,
}

impl View {
    /// It may be a deletion.
    pub async fn file(&self, store: &str, path: &str) -> Result<Option<Version>> {
        let own = self.sight.own.get(&(store.to_owned(), path.to_owned())).copied();
        Ok(match self.logged(store, path, own).await? {
            None => self.memory.file(store, path, Some(self.sight.clock)).await?,
            own => own,
        })
    }

    /// A version of this file that the log names. After a `migrate` that gave versions new numbers,
    /// the number may be another file's, even another person's.
    pub async fn logged(
        &self,
        store: &str,
        path: &str,
        number: Option<u64>,
    ) -> Result<Option<Version>> {
        let Some(number) = number else { return Ok(None) };
        Ok(self.memory.version(number).await?.filter(|it| it.store == store && it.path == path))
    }

    /// The files at or below `path`, or with "" all of them, in order.
    pub async fn files(&self, stores: &[String], path: &str) -> Result<Vec<Version>> {
        let versions = self.memory.files(stores, path, Some(self.sight.clock)).await?.versions;
        let mut files: BTreeMap<Key, Version> =
            versions.into_iter().map(|it| (key(&it), it)).collect();
        for (own, number) in &self.sight.own {
            if stores.contains(&own.0) && (path.is_empty() || below(&own.1, path).is_some()) {
                let version = self.logged(&own.0, &own.1, Some(*number)).await?;
                files.extend(version.map(|it| (own.clone(), it)));
            }
        }
        Ok(files.into_values().filter(|version| version.file.is_some()).collect())
    }

    /// One that leaves the clock where it is.
    pub fn trace(&self) -> Trace {
        Trace { clock: self.sight.clock, ..Trace::default() }
    }
}

pub fn key(version: &Version) -> Key {
    (version.store.clone(), version.path.clone())
}

/// Every file of some stores. It is empty until it is first needed.
#[derive(Default)]
pub struct Files {
    files: BTreeMap<Key, Version>,
    /// By store, the clock that it is up to.
    clocks: BTreeMap<String, u64>,
    own: BTreeMap<Key, u64>,
}

impl Files {
    /// Catches up with `view` in these stores, and returns the paths that changed.
    pub async fn follow(&mut self, view: &View, stores: &[String]) -> Result<Vec<Key>> {
        let (clock, mut changed) = (view.sight.clock, Vec::new());
        for store in stores {
            let only = std::slice::from_ref(store);
            let snapshot = match self.clocks.get(store) {
                Some(since) if *since >= clock => continue,
                Some(since) => view.memory.changes(only, *since, Some(clock)).await?,
                None => view.memory.files(only, "", Some(clock)).await?,
            };
            self.clocks.insert(store.clone(), clock);
            changed.extend(snapshot.versions);
        }
        for (key, number) in view.sight.own.iter().filter(|(key, _)| stores.contains(&key.0)) {
            if self.own.get(key) != Some(number) {
                self.own.insert(key.clone(), *number);
                changed.extend(view.logged(&key.0, &key.1, Some(*number)).await?);
            }
        }
        let take = |version: Version| {
            let key = key(&version);
            match version.file {
                Some(_) => self.files.insert(key.clone(), version),
                None => self.files.remove(&key),
            };
            key
        };
        Ok(changed.into_iter().map(take).collect())
    }

    pub fn get(&self, key: &Key) -> Option<&Version> {
        self.files.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.files.keys()
    }

    /// Those whose paths start with `prefix`.
    pub fn starting(&self, store: &str, prefix: &str) -> impl Iterator<Item = &Version> {
        let from = self.files.range((store.to_owned(), prefix.to_owned())..).map(|(_, it)| it);
        from.take_while(move |it| it.store == store && it.path.starts_with(prefix))
    }
}
