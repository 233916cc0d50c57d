//! Redaction in shared memory, which reaches the files that the redacted sessions wrote or were given.

use std::collections::{BTreeMap, BTreeSet};

use outboard_core::SessionId;
use outboard_core::memory::{File, Key, Version};
use outboard_core::redact::Secret;

use crate::memory::Query;
use crate::{Memory, Result};

/// Versions come with their contents, so they are read and replaced this many at a time.
const PAGE: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct InMemory {
    /// How many versions of each file held the secret.
    pub masked: BTreeMap<Key, u64>,
    /// Files that hold it, now or in their history, and were left alone.
    pub left: BTreeSet<Key>,
}

/// Masks the secret in every version of the files in `touched`, and of those where `family` wrote it.
pub(super) async fn redact(
    memory: &Memory,
    family: &BTreeSet<SessionId>,
    mut touched: BTreeSet<Key>,
    secret: &Secret,
    at: i64,
) -> Result<InMemory> {
    let mut holders = BTreeMap::<Key, Vec<u64>>::new();
    let mut query = Query { oldest_first: true, limit: Some(PAGE), ..Query::default() };
    while let page @ [.., last] = &memory.log(query.clone()).await?[..] {
        for version in page.iter().filter(|version| masked(version, secret).is_some()) {
            let key = (version.store.clone(), version.path.clone());
            if version.author.session.is_some_and(|session| family.contains(&session)) {
                touched.insert(key.clone());
            }
            holders.entry(key).or_default().push(version.number);
        }
        query.after = last.number;
    }

    let mut done = InMemory::default();
    for (key, numbers) in holders {
        if touched.contains(&key) && mask_file(memory, &key, &numbers, secret, at).await? {
            done.masked.insert(key, numbers.len() as u64);
        } else {
            done.left.insert(key);
        }
    }
    Ok(done)
}

/// Returns false if the store refuses the masked file, which can be a little longer.
async fn mask_file(
    memory: &Memory,
    (store, path): &Key,
    numbers: &[u64],
    secret: &Secret,
    at: i64,
) -> Result<bool> {
    for page in numbers.chunks(PAGE) {
        let mut draft = memory.draft(None, at).await?;
        let mut versions = Vec::from_iter(draft.head(store, path).await?);
        for number in page {
            versions.extend(memory.version(*number).await?);
        }
        for version in versions {
            if let Some(file) = masked(&version, secret)
                && draft.mask(version, file).await?.is_err()
            {
                return Ok(false);
            }
        }
        memory.commit(draft.finish()).await?;
    }
    Ok(true)
}

/// `None` if it does not hold the secret. Bytes that are not UTF-8 stay as they are.
fn masked(version: &Version, secret: &Secret) -> Option<File> {
    let file = version.file.as_ref()?;
    let chunks = || file.content.utf8_chunks();
    chunks().any(|chunk| secret.is_in(chunk.valid())).then(|| {
        let parts = chunks().map(|it| [secret.mask(it.valid()).as_bytes(), it.invalid()].concat());
        File { content: parts.flatten().collect(), executable: file.executable }
    })
}
