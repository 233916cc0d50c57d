use std::fs;

use outboard_core::Hash;
use outboard_core::blob::BlobError;
use outboard_core::event::Event;
use outboard_store::{Error, Filter, Store};

use crate::support::*;

#[tokio::test]
async fn a_change_to_any_column_of_an_event_is_refused_by_name() {
    let changes = [
        "body = replace(body, 'message 1', 'message 7')",
        "principal = 'eve'",
        "parent_seq = 1",
        "parent_session = 'nonsense'",
        "epoch = 9",
        "at = 0",
        "tree = zeroblob(32)",
        "version = 99",
        "digest = x'00'",
        "seq = 77",
    ];
    for change in changes {
        let home = tempfile::tempdir().unwrap();
        let store = open(home.path());
        begin(&store, A, 3).await;
        begin(&store, B, 3).await;
        let update = format!("UPDATE events SET {change} WHERE session = '{A}' AND seq = 1");
        sql(home.path()).execute_batch(&update).unwrap();
        for read in [store.history(A).await, store.events(A).await] {
            let message = read.expect_err(change).to_string();
            assert!(
                message.starts_with(&format!("event 1 of session {A} is damaged")),
                "{message}"
            );
        }
        assert_eq!(verify(&store, B).await, 3);
        store.remove(A, cause()).await.unwrap();
    }
}

#[tokio::test]
async fn a_damaged_event_that_was_rewound_away_does_not_end_the_session() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let lease = begin(&store, A, 3).await;
    store
        .commit(batch(&lease, vec![Event { parent: Some(id(A, 0)), ..event(A, 3) }]))
        .await
        .unwrap();
    sql(home.path()).execute_batch("UPDATE events SET body = '' WHERE seq = 2").unwrap();
    assert_eq!(verify(&store, A).await, 2);
    assert_fails!(store.events(A).await, Error::DamagedEvent { .. });
}

#[tokio::test]
async fn an_intact_event_of_a_newer_release_is_refused_as_newer() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    begin(&store, A, 1).await;
    // The chain hash as the manual gives it.
    let digest = Hash::of(&serde_json::to_vec(&event(A, 0).body).unwrap());
    let name = [&5u64.to_le_bytes()[..], b"local"].concat();
    let numbers = [A.0, 0, 1, 1000, 99].map(u64::to_le_bytes).concat();
    let chain = Hash::of(&[&[0; 32][..], &name, &name, &numbers, &[0, 0], &digest.0].concat());
    sql(home.path()).execute("UPDATE events SET version = 99, chain = ?", [chain.0]).unwrap();
    assert_fails!(store.history(A).await, Error::NewerEvent { version: 99, .. });
}

#[tokio::test]
async fn a_damaged_summary_hides_no_session() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    begin(&store, A, 1).await;
    sql(home.path()).execute_batch("UPDATE sessions SET summary = '{'").unwrap();
    let rows = store.sessions(&Filter::default()).await.unwrap();
    assert!(rows[0].summary.title.contains("cannot be read"));
}

#[tokio::test]
async fn a_damaged_small_blob_is_healed_by_putting_it_again() {
    let home = tempfile::tempdir().unwrap();
    let (store, file) = (open(home.path()), b"text\n".repeat(500));
    let (lease, hash) = (store.acquire(A, "me").await.unwrap(), Hash::of(&file));
    save(&store, &lease, 0, std::slice::from_ref(&file)).await;
    for (seq, noticed) in [(1, true), (2, false)] {
        sql(home.path())
            .execute("UPDATE blobs SET data = x'0128b52f' WHERE hash = ?", [hash.0])
            .unwrap();
        if noticed {
            assert_fails!(store.blobs().get(&hash), BlobError::Damaged(named) if named == hash);
            assert!(!store.blobs().contains(&hash).unwrap());
        }
        save(&store, &lease, seq, std::slice::from_ref(&file)).await;
        assert_eq!(store.blobs().get(&hash).unwrap(), file);
    }
}

#[tokio::test]
async fn a_changed_cut_or_lost_pack_is_healed_by_a_later_process() {
    let files = [noise(0, 1_100_000), noise(1, 1_100_000)];
    let harms: [fn(&std::path::Path); 3] = [
        |pack| fs::write(pack, vec![0; size_of(pack) as usize]).unwrap(),
        |pack| fs::write(pack, b"short").unwrap(),
        |pack| fs::remove_file(pack).unwrap(),
    ];
    for harm in harms {
        let home = tempfile::tempdir().unwrap();
        let store = open(home.path());
        save(&store, &store.acquire(A, "me").await.unwrap(), 0, &files).await;
        harm(&packs(home.path())[0]);
        for file in &files {
            assert_fails!(store.blobs().get(&Hash::of(file)), BlobError::Damaged(_));
        }
        drop(store);
        let store = open(home.path());
        save(&store, &store.acquire(B, "me").await.unwrap(), 0, &files).await;
        assert_eq!(verify(&store, A).await, 1);
    }
}
