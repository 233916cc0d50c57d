//! What calls cost, counted in system calls and bytes and never in time.

use std::path::Path;

use outboard_core::SessionId;
use outboard_core::blob::BlobWrite;
use outboard_store::{Batch, Filter, Store};
use tokio::task::JoinSet;

use crate::support::*;

/// The counters are the whole process's, so a test that reads them runs in one of its own.
fn home_in_own_process() -> Option<std::path::PathBuf> {
    child_home().or_else(|| {
        let home = tempfile::tempdir().unwrap();
        assert_passes(this_test_again(home.path(), &[]).output().unwrap());
        None
    })
}

fn bytes_read_and_written() -> u64 {
    let counters = std::fs::read_to_string("/proc/self/io").unwrap();
    counters.lines().take(2).map(|line| line[7..].parse::<u64>().unwrap()).sum()
}

/// How many transactions the write-ahead log holds: only a commit's last frame has a size.
fn transactions(home: &Path) -> usize {
    let wal = std::fs::read(home.join("outboard.db-wal")).unwrap();
    wal[32..].chunks(24 + 4096).filter(|frame| frame[4..8] != [0; 4]).count()
}

#[tokio::test]
async fn a_small_step_is_one_transaction_and_no_other_file() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let lease = begin(&store, A, 1).await;
    let before = transactions(home.path());
    save(&store, &lease, 1, &[noise(0, 100_000), b"compresses well\n".repeat(200_000)]).await;
    assert_eq!(transactions(home.path()), before + 1);
    assert_eq!(packs(home.path()).len(), 0);
}

#[tokio::test]
async fn commits_that_wait_together_share_a_transaction() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let mut batches = Vec::new();
    for session in (0..20).map(SessionId) {
        batches.push(batch(&store.acquire(session, "me").await.unwrap(), vec![event(session, 0)]));
    }
    let (before, blocker) = (transactions(home.path()), sql(home.path()));
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut commits = JoinSet::new();
    for batch in batches {
        let store = store.clone();
        commits.spawn(async move { store.commit(batch).await.unwrap() });
    }
    tokio::spawn(async move { drop(blocker) });
    commits.join_all().await;
    assert!(transactions(home.path()) <= before + 2);
}

#[tokio::test]
async fn short_commands_seldom_checkpoint_and_leave_a_short_log() {
    let home = tempfile::tempdir().unwrap();
    let mut checkpoints = 0;
    for session in (0..50).map(SessionId) {
        let store = open(home.path());
        let lease = begin(&store, session, 3).await;
        store.commit(batch(&lease, vec![event(session, 3)])).await.unwrap();
        drop((lease, store));
        let wal = size_of(&home.path().join("outboard.db-wal"));
        assert!(wal <= 1 << 20);
        checkpoints += usize::from(wal == 0);
    }
    assert!((1..=4).contains(&checkpoints), "{checkpoints}");
}

#[tokio::test]
async fn listing_and_resolving_read_little_of_100_000_sessions() {
    let Some(home) = home_in_own_process() else { return };
    begin(&open(&home), A, 1).await;
    let multiply = "
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
        INSERT INTO sessions SELECT tenant, printf('%016x', i), principal, state, epoch, owner,
            next_seq, chain, 'exec', NULL, 2000 + i, 2000 + i, '' FROM n, sessions";
    sql(&home).execute_batch(multiply).unwrap();

    let before = bytes_read_and_written();
    let store = open(&home);
    let agents = Filter { kinds: vec![Default::default()], ..Filter::default() };
    assert_eq!(store.sessions(&agents).await.unwrap().len(), 1);
    assert_eq!(
        store.sessions(&Filter { limit: Some(20), ..Filter::default() }).await.unwrap().len(),
        20
    );
    assert_eq!(store.sessions(&Filter { parent: Some(A), ..Filter::default() }).await.unwrap(), []);
    assert_eq!(store.resolve("a").await.unwrap(), A);
    assert!(store.resolve("0").await.is_err());
    store.remove(A, cause()).await.unwrap();
    let cost = bytes_read_and_written() - before;
    assert!(cost < 400_000, "{cost}");
}

#[tokio::test]
async fn a_commit_costs_as_much_at_event_20_000_as_at_event_100() {
    let Some(home) = home_in_own_process() else { return };
    let mut costs = Vec::new();
    for (session, length) in [(A, 100), (B, 20_000)] {
        begin(&open(&home), session, length).await;
        let store = open(&home);
        let before = bytes_read_and_written();
        let lease = store.acquire(session, "me").await.unwrap();
        for seq in length..length + 20 {
            store.commit(batch(&lease, vec![event(session, seq)])).await.unwrap();
        }
        costs.push(bytes_read_and_written() - before);
    }
    assert!(costs[1] < costs[0] * 3 / 2, "{costs:?}");
}

#[tokio::test]
async fn a_snapshot_from_several_threads_is_written_once() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let lease = begin(&store, A, 1).await;
    for _ in 0..2 {
        let stage = store.stage();
        std::thread::scope(|threads| {
            for first in [0, 500, 1000] {
                let (stage, seeds) = (&stage, first..first + 2000);
                threads.spawn(move || {
                    seeds.for_each(|seed| _ = stage.put(&noise(seed, 2000)).unwrap())
                });
            }
        });
        store.commit(Batch { blobs: vec![stage], ..batch(&lease, Vec::new()) }).await.unwrap();
        assert_eq!(packs(home.path()).len(), 1);
        assert!(size_of(&home.path().join("packs")) < 3000 * 2001 - 1_000_000);
    }
    let blobs = store.blobs();
    for file in (0..3000).map(|seed| noise(seed, 2000)) {
        assert_eq!(blobs.get(&outboard_core::Hash::of(&file)).unwrap(), file);
    }
}

#[tokio::test]
async fn a_huge_file_passes_through_bounded_memory() {
    let Some(home) = home_in_own_process() else { return };
    let store = open(&home);
    let (lease, stage) = (begin(&store, A, 1).await, store.stage());
    let mut chunk = noise(0, 1 << 20);
    let hashes = Vec::from_iter((0..270u16).map(|number| {
        chunk[..2].copy_from_slice(&number.to_le_bytes());
        stage.put(&chunk).unwrap()
    }));
    store.commit(Batch { blobs: vec![stage], ..batch(&lease, Vec::new()) }).await.unwrap();
    assert_eq!(packs(&home).len(), 2);
    hashes.iter().for_each(|hash| drop(store.blobs().get(hash).unwrap()));

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap();
    assert!(peak.parse::<u64>().unwrap() < 50_000, "{peak} kB");
}
