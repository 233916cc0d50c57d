use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outboard_core::blob::BlobRead;
use outboard_core::{Hash, SessionId};
use outboard_store::{Batch, Error, InMemoryStore, SqliteStore, Store};

use crate::support::*;

/// Leaves the files in the store with nothing that reaches them.
async fn abandon(store: &dyn Store, files: &[Vec<u8>]) -> Hash {
    let tree = save(store, &store.acquire(C, "me").await.unwrap(), 0, files).await;
    store.remove(C, cause()).await.unwrap();
    tree
}

#[tokio::test]
async fn space_is_really_given_back() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let files: Vec<_> = (0..1500).map(|seed| noise(seed, 4000)).collect();
    let kept: Vec<_> = files.iter().step_by(10).cloned().collect();
    abandon(&store, &files).await;
    let lease = store.acquire(B, "me").await.unwrap();
    for seq in 0..12 {
        save(&store, &lease, seq, &[noise(9000 + seq, 900_000)]).await;
    }
    drop(lease);
    store.remove(B, cause()).await.unwrap();
    save(&store, &store.acquire(A, "me").await.unwrap(), 0, &kept).await;

    let collected = store.collect(reach).await.unwrap();
    assert_eq!(collected.blobs, 1350 + 1 + 24);
    assert!((16_200_000..16_300_000).contains(&collected.bytes), "{collected:?}");
    assert!(size_of(home.path()) < 1_000_000, "{}", size_of(home.path()));
    assert_eq!(verify(&store, A).await, 1);
    assert_eq!(store.collect(reach).await.unwrap(), Default::default());
}

#[tokio::test]
async fn a_stage_protects_what_it_only_saw_and_collect_does_not_hang_on_it() {
    let home = tempfile::tempdir().unwrap();
    let (sqlite, memory) = (open(home.path()), InMemoryStore::default());
    for (store, is_sqlite) in [(&sqlite as &dyn Store, true), (&memory, false)] {
        let tree = abandon(store, &[noise(0, 10)]).await;
        let (stage, _unused) = (store.stage(), store.stage());
        assert!(stage.contains(&tree).unwrap());
        let collected = match is_sqlite {
            true => sqlite.collect_within(reach, Duration::from_millis(5)).await,
            false => memory.collect(reach).await,
        };
        assert_fails!(collected, Error::Busy);
        store.commit(step(&store.acquire(A, "me").await.unwrap(), 0, tree, stage)).await.unwrap();
        assert_eq!(store.collect(reach).await.unwrap().blobs, 0);
        assert_eq!(verify(store, A).await, 1);
    }
}

#[tokio::test]
async fn garbage_that_a_session_takes_up_during_marking_is_kept() {
    static MEANWHILE: Mutex<Option<(SqliteStore, Batch)>> = Mutex::new(None);
    fn commit_then_reach(
        blobs: &dyn BlobRead,
        tree: &Hash,
        seen: &mut HashSet<Hash>,
    ) -> Result<(), String> {
        if let Some((store, batch)) = MEANWHILE.lock().unwrap().take() {
            tokio::runtime::Handle::current().block_on(store.commit(batch)).unwrap();
        }
        reach(blobs, tree, seen)
    }

    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let lease = store.acquire(A, "me").await.unwrap();
    save(&store, &lease, 0, &[]).await;
    let files = [noise(0, 10)];
    abandon(&store, &files).await;
    let stage = store.stage();
    let batch = step(&lease, 1, put_tree(&stage, &files), stage);
    *MEANWHILE.lock().unwrap() = Some((store.clone(), batch));
    assert_eq!(store.collect(commit_then_reach).await.unwrap().blobs, 0);
    assert_eq!(verify(&store, A).await, 2);
}

/// A snapshot that finds its last tree takes all of that tree to be there.
async fn a_tree_that_is_saved_and_removed_meanwhile_is_whole_or_gone(store: &dyn Store) {
    let files = [noise(0, 10), noise(1, 10)];
    abandon(store, &files[..1]).await;
    // This keeps the collector waiting, after it has listed the garbage.
    let stage = store.stage();
    assert!(!stage.contains(&Hash::of(b"absent")).unwrap());
    let (collected, tree) = tokio::join!(store.collect(reach), async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        let (tree, lease) = (put_tree(&stage, &files), store.acquire(B, "me").await.unwrap());
        store.commit(step(&lease, 0, tree, stage.clone())).await.unwrap();
        drop(lease);
        store.remove(B, cause()).await.unwrap();
        drop(stage);
        tree
    });
    collected.unwrap();
    let has = |hash| store.blobs().contains(&hash).unwrap();
    assert_eq!(has(tree), has(Hash::of(&files[0])));
}

#[tokio::test]
async fn no_tree_is_left_broken_on_sqlite() {
    let home = tempfile::tempdir().unwrap();
    a_tree_that_is_saved_and_removed_meanwhile_is_whole_or_gone(&open(home.path())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_tree_is_left_broken_on_postgres() {
    let store = crate::postgres::connect(&crate::postgres::fresh().1);
    a_tree_that_is_saved_and_removed_meanwhile_is_whole_or_gone(&store).await;
}

#[tokio::test]
async fn readers_survive_repacks() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let needed = noise(99, 100);
    // Each session keeps one more of the pack's files than the next, so each removal repacks it.
    let mut files = vec![
        noise(0, 3 << 20),
        noise(1, 1 << 20),
        noise(2, 300_000),
        noise(3, 90_000),
        needed.clone(),
    ];
    for session in (0..5).map(SessionId) {
        save(&store, &store.acquire(session, "me").await.unwrap(), 0, &files).await;
        files.remove(0);
    }
    static DONE: AtomicBool = AtomicBool::new(false);
    let blobs = open(home.path()).blobs();
    let reader = std::thread::spawn(move || {
        while !DONE.load(Ordering::Relaxed) {
            assert_eq!(blobs.get(&Hash::of(&needed)).unwrap(), needed);
        }
    });
    for session in (0..4).map(SessionId) {
        let before = packs(home.path());
        store.remove(session, cause()).await.unwrap();
        store.collect(reach).await.unwrap();
        assert_ne!(packs(home.path()), before);
    }
    DONE.store(true, Ordering::Relaxed);
    reader.join().unwrap();
}

#[test]
fn a_stage_that_is_never_committed_leaves_no_pack() {
    let home = tempfile::tempdir().unwrap();
    let stage = open(home.path()).stage();
    put_tree(&stage, &[noise(0, 2 << 20)]);
    assert_eq!(packs(home.path()).len(), 1);
    drop(stage);
    assert_eq!(packs(home.path()).len(), 0);
}
