use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outboard_core::blob::{BlobRead, BlobWrite};
use outboard_core::{Hash, SessionId};
use outboard_store::{Batch, Error};

use super::relay::Relay;
use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn no_byte_of_a_removed_file_stays_in_the_bucket_or_the_cache() {
    let (site, home) =
        (Site::new().with("OUTBOARD_BLOBS_CACHE_MB", "8"), tempfile::tempdir().unwrap());
    let (store, files) = (site.open_in(home.path()).unwrap(), [noise(0, 100), noise(1, LARGE)]);
    let copies = || {
        let cached = home.path().join("blob-cache").read_dir().unwrap();
        let cached = cached.map(|entry| std::fs::read(entry.unwrap().path()).unwrap());
        let packs = site.packs().into_iter().map(|key| site.read(&key));
        packs.chain(cached).filter(|bytes| holds(bytes, &files[0])).count()
    };
    keep(&store, A, &files).await;
    keep(&store, B, &files[1..]).await;
    store.remove(A, cause()).await.unwrap();
    assert_eq!(copies(), 2);
    let collected = store.collect(reach).await.unwrap();
    assert_eq!((collected.blobs, collected.bytes, copies()), (2, 101 + 65, 0));
    assert_eq!(verify(&site.open(), B).await, 1);

    store.remove(B, cause()).await.unwrap();
    store.collect(reach).await.unwrap();
    assert_eq!((site.packs().len(), &*site.sql("SELECT count(*) FROM packs")), (0, "0"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn an_upload_whose_commit_never_came_goes_once_it_is_old() {
    let site = Site::new();
    let store = site.open();
    let (lease, stage) = (begin(&store, A, 1).await, store.stage());
    let late = step(&lease, 1, put_tree(&stage, &[noise(0, LARGE)]), stage);
    assert_fails!(store.commit(Batch { epoch: 0, ..late }).await, Error::Fenced);
    for left in [1, 0] {
        store.collect(reach).await.unwrap();
        assert_eq!(site.packs().len(), left);
        site.age_uploads();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn a_writer_that_is_held_up_for_hours_neither_stops_gc_nor_loses_a_file() {
    let (site, files) = (Site::new(), [noise(0, LARGE), noise(1, LARGE)]);
    let (slow, relay) = Relay::before(&site);
    let (writer, other) = (slow.open(), site.open());
    // The writer will find this one there, and not upload it.
    keep(&other, C, &files[1..]).await;
    other.remove(C, cause()).await.unwrap();
    relay.requests();

    let mut writing = tokio::task::JoinSet::new();
    tokio::task::block_in_place(|| {
        let _shut = relay.gate.write().unwrap();
        writing.spawn(async move { keep(&writer, A, &files).await });
        while relay.requests() == 0 {
            std::thread::sleep(Duration::from_millis(5));
        }
        site.age_uploads();
        let collected = tokio::runtime::Handle::current().block_on(other.collect(reach));
        assert_eq!((collected.unwrap().blobs, site.packs().len()), (2, 0));
    });
    writing.join_all().await;
    assert_eq!(site.packs().len(), 1, "the upload arrived after its deletion");
    other.collect(reach).await.unwrap();
    assert_eq!((site.packs().len(), verify(&other, A).await), (0, 1));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn a_step_keeps_no_gc_waiting_and_is_refused_only_if_what_it_found_is_gone() {
    let site = Site::new();
    let (writer, other) = (site.open(), site.open());
    let lease = writer.acquire(A, "me").await.unwrap();
    let own = save(&writer, &lease, 0, &[noise(0, LARGE)]).await;
    let garbage = keep(&writer, C, &[noise(1, LARGE)]).await;
    other.remove(C, cause()).await.unwrap();
    let [sound, unsound] = [own, garbage].map(|tree| {
        let stage = writer.stage();
        assert!(stage.contains(&tree).unwrap());
        stage.put(b"new").unwrap();
        step(&lease, 1, tree, stage)
    });
    assert_eq!(other.collect_within(reach, Duration::ZERO).await.unwrap().blobs, 2);
    assert_fails!(writer.commit(unsound).await, Error::Swept);
    writer.commit(sound).await.unwrap();
    assert_eq!(verify(&other, A).await, 2);
}

const WRITERS: u64 = 3;
const ROUNDS: u64 = 30;

/// Saves a few of the same twelve files again and again, and removes most of what it saved. So at
/// any time some are garbage, and about to be needed. Gives the sessions that it kept.
async fn churn(store: PostgresStore, seed: u64) -> Vec<SessionId> {
    let (mut kept, mut removed) = (Vec::new(), None::<Hash>);
    for round in 0..ROUNDS {
        let (session, dice) = (SessionId(seed << 32 | round), noise(seed << 32 | round, 6));
        let (lease, stage) = (store.acquire(session, "me").await.unwrap(), store.stage());
        let file = |die: &u8| noise((die % 12).into(), 40_000 * usize::from(1 + die % 12));
        let tree = match removed.filter(|tree| dice[0] < 80 && stage.contains(tree).unwrap()) {
            Some(tree) => tree,
            None => put_tree(&stage, &Vec::from_iter(dice[1..4].iter().map(file))),
        };
        match store.commit(step(&lease, 0, tree, stage)).await {
            Err(Error::Swept) if removed == Some(tree) => continue,
            committed => committed.unwrap(),
        }
        drop(lease);
        assert_eq!(verify(&store, session).await, 1);
        if round + 2 >= ROUNDS {
            kept.push(session);
        } else {
            store.remove(session, cause()).await.unwrap();
            removed = Some(tree);
        }
    }
    kept
}

#[tokio::test(flavor = "multi_thread", worker_threads = 6)]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn gc_races_with_writers_and_takes_all_garbage_and_nothing_else() {
    let seed: u64 = std::env::var("OUTBOARD_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (site, is_done) = (Site::new(), Arc::new(AtomicBool::new(false)));
    let (collector, shared) = (site.open(), (site.clone(), is_done.clone()));
    let collecting = tokio::spawn(async move {
        let ((site, is_done), mut deleted) = (shared, 0);
        for round in 0.. {
            if is_done.load(Ordering::SeqCst) {
                break;
            }
            if round % 3 == 0 {
                site.age_uploads();
            }
            match collector.collect(reach).await {
                Err(Error::Busy) => {}
                collected => deleted += collected.unwrap().blobs,
            }
        }
        deleted
    });
    let writers = (0..WRITERS).map(|writer| churn(site.open(), seed * WRITERS + writer));
    let kept = tokio::task::JoinSet::from_iter(writers).join_all().await.concat();
    is_done.store(true, Ordering::SeqCst);
    assert!(collecting.await.unwrap() > 0, "there was no race");

    let store = site.open();
    site.age_uploads();
    store.collect(reach).await.unwrap();
    assert!(!kept.is_empty());
    for session in kept {
        assert_eq!(verify(&store, session).await, 1);
    }
    let header = "outboard pack 1\n".len();
    let stored: usize = site.packs().iter().map(|key| site.read(key).len() - header).sum();
    assert_eq!(site.sql("SELECT coalesce(sum(size), 0) FROM blobs"), stored.to_string());
}
