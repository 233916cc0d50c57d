use outboard_core::blob::{BlobError, BlobRead};
use outboard_core::{Hash, SessionId};
use outboard_store::{Database, Offloaded};

use super::relay::Relay;
use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn only_what_is_large_and_new_goes_to_the_bucket() {
    let (site, relay) = Relay::before(&Site::new());
    let store = site.open();
    let lease = store.acquire(A, "me").await.unwrap();
    relay.requests();
    save(&store, &lease, 0, &[noise(0, 100_000)]).await;
    assert_eq!((relay.requests(), site.bytes_in_database()), (0, 100_001 + 33));
    save(&store, &lease, 1, &[noise(1, LARGE)]).await;
    assert_eq!((relay.requests(), site.bytes_in_database()), (1, 100_001 + 33));
    save(&store, &lease, 2, &[noise(1, LARGE), noise(2, 10)]).await;
    assert_eq!(relay.requests(), 0);
    assert!(site.read(&site.packs()[0]).starts_with(b"outboard pack 1\n"));
    assert_eq!(verify(&site.open(), A).await, 3);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn fifty_thousand_files_go_and_come_back_in_a_few_requests() {
    let (site, relay) = Relay::before(&Site::new().with("OUTBOARD_BLOBS_CACHE_MB", "64"));
    let files = Vec::from_iter((0..50_000).map(|seed| noise(seed, 200)));
    let (store, home) = (site.open(), tempfile::tempdir().unwrap());
    let reader = site.open_in(home.path()).unwrap();
    relay.requests();
    keep(&store, A, &files).await;
    assert_eq!((relay.requests(), site.packs().len()), (3, 3));
    for most in [3 * 4, 0] {
        let blobs = reader.blobs();
        files.iter().for_each(|file| assert_eq!(&blobs.get(&Hash::of(file)).unwrap(), file));
        assert!(relay.requests() <= most);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn the_cache_is_bounded_and_not_trusted() {
    let (site, relay) = Relay::before(&Site::new().with("OUTBOARD_BLOBS_CACHE_MB", "8"));
    let home = tempfile::tempdir().unwrap();
    let (store, cache) = (site.open_in(home.path()).unwrap(), home.path().join("blob-cache"));
    let lease = store.acquire(A, "me").await.unwrap();
    let file = |seq| noise(seq, 1 << 20);
    for seq in 0..12 {
        save(&store, &lease, seq, &[file(seq)]).await;
        assert!(size_of(&cache) <= 8 << 20);
    }
    let requests_for = |seq| {
        relay.requests();
        assert_eq!(store.blobs().get(&Hash::of(&file(seq))).unwrap(), file(seq));
        relay.requests()
    };
    assert_eq!([11, 0, 0].map(requests_for), [0, 1, 0]);
    for length in [2 << 20, 0] {
        for entry in cache.read_dir().unwrap() {
            std::fs::write(entry.unwrap().path(), vec![0; length]).unwrap();
        }
        assert_eq!([11, 11].map(requests_for), [1, 0]);
    }
    assert_eq!(site.sql("SELECT count(*) FROM blobs WHERE damaged"), "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn tenants_share_no_pack_even_through_the_cache() {
    let (site, home) =
        (Site::new().with("OUTBOARD_BLOBS_CACHE_MB", "8"), tempfile::tempdir().unwrap());
    let (ours, files) = (site.open_in(home.path()).unwrap(), [noise(0, LARGE)]);
    let theirs = ours.acting_as(Actor { tenant: "../acme".into(), ..Actor::local() }).unwrap();
    let tree = keep(&ours, A, &files).await;
    assert_fails!(theirs.blobs().get(&Hash::of(&files[0])), BlobError::Missing(_));
    assert!(!theirs.stage().contains(&tree).unwrap());
    keep(&*theirs, A, &files).await;
    let folders = Vec::from_iter(site.packs().iter().map(|key| Path::new(key).with_file_name("")));
    assert!(folders.len() == 2 && folders[0] != folders[1], "{folders:?}");

    ours.remove(A, cause()).await.unwrap();
    assert_eq!(ours.collect(reach).await.unwrap().blobs, 2);
    assert_eq!((site.packs().len(), verify(&*theirs, A).await), (1, 1));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn a_database_that_has_blobs_keeps_working_and_can_move_them() {
    let site = Site::new();
    let old = connect(&site.url);
    let acme = Actor { tenant: "acme".into(), ..Actor::local() };
    let files = Vec::from_iter((0..60).map(|seed| noise(seed, 90_000)));
    keep(&old, A, &files).await;
    keep(&*old.acting_as(acme.clone()).unwrap(), A, &files[..1]).await;
    let new = site.open();
    keep(&new, B, &[files[0].clone(), noise(99, LARGE)]).await;
    assert_eq!((verify(&new, A).await, verify(&new, B).await), (1, 1));

    // One that began before there was a bucket can write, but neither read packs nor collect.
    keep(&old, SessionId(7), &[noise(98, LARGE)]).await;
    assert_says(old.blobs().get(&Hash::of(&noise(99, LARGE))).unwrap_err(), "start it again");
    assert_says(old.collect(reach).await.unwrap_err(), "start it again");

    for blobs in [61 + 2 + 2, 0] {
        let moved = PostgresStore::offload(&site.url, &site.settings(), Actor::local()).unwrap();
        assert_eq!(moved, Offloaded { blobs, ..Offloaded::default() });
    }
    assert_eq!((site.bytes_in_database(), site.packs().len()), (0, 4));
    for session in [A, B, SessionId(7)] {
        assert_eq!(verify(&new, session).await, 1);
    }
    assert_eq!(verify(&*new.acting_as(acme).unwrap(), A).await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn a_home_is_copied_into_the_bucket() {
    let (site, home) = (Site::new(), tempfile::tempdir().unwrap());
    let source = open(home.path());
    keep(&source, A, &[noise(0, 2 << 20)]).await;
    let migrated = site.open().import(&source, reach, str::to_owned).await.unwrap();
    assert_eq!((migrated.blobs, site.bytes_in_database()), (2, 0));
    assert_eq!(verify(&site.open(), A).await, 1);
}
