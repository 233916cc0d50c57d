//! The suite that every store passes.

use outboard_core::blob::{BlobError, BlobRead, BlobWrite, MAX_BLOB_BYTES};
use outboard_core::conversation::Call;
use outboard_core::event::{Body, Event, SessionKind, Summary};
use outboard_core::{Hash, SessionId};
use outboard_store::{Batch, Error, Filter, InMemoryStore, MAX_EVENT_DEPTH, Store};
use serde_json::json;

use crate::support::*;

use crate::audit::*;

on_every_store! {
    records_come_in_time_order_across_pages,
    a_kept_head_verifies_after_the_log_has_grown,
    removal_leaves_tombstones_that_verify,
    redaction_reaches_forks_and_sub_agents,
    redaction_is_refused_while_a_relative_runs,
    a_fork_from_before_a_redaction_sends_no_stale_thinking,
    a_session_exists_from_its_first_event,
    a_second_owner_is_told_who_has_the_session,
    an_earlier_owner_is_fenced,
    a_refused_batch_leaves_nothing_and_can_be_retried,
    history_follows_forks_and_rewinds,
    sessions_are_listed_newest_first,
    a_prefix_resolves_to_one_session,
    remove_takes_sub_agents_unless_one_is_owned,
    removed_events_stay_while_any_fork_reaches_them,
    blobs_are_private_to_their_stage_until_committed,
    a_tree_that_cannot_be_walked_stops_collection,
    the_deepest_tool_input_can_be_read_back,
    a_stage_of_another_store_is_refused,
}

async fn a_session_exists_from_its_first_event(store: &dyn Store) {
    let lease = store.acquire(A, "me").await.unwrap();
    assert_fails!(store.session(A).await, Error::NotFound(_));
    assert_fails!(store.history(A).await, Error::NotFound(_));
    assert_eq!(store.sessions(&Filter::default()).await.unwrap(), []);

    let events = vec![event(A, 0), event(A, 1)];
    let summary = Summary { title: "naïve \0 title".into(), ..Summary::default() };
    store
        .commit(Batch { summary: summary.clone(), ..batch(&lease, events.clone()) })
        .await
        .unwrap();
    let row = store.session(A).await.unwrap();
    assert_eq!((row.created_at, row.updated_at, row.summary), (1000, 1001, summary));
    assert_eq!(store.events(A).await.unwrap(), events);
}

async fn a_second_owner_is_told_who_has_the_session(store: &dyn Store) {
    let lease = begin(store, A, 1).await;
    assert_eq!(store.session(A).await.unwrap().owner.as_deref(), Some("the test"));
    store.sessions(&Filter::default()).await.unwrap();
    assert_fails!(store.acquire(A, "another").await, Error::Owned { owner } if owner == "the test");
    store.commit(batch(&lease, vec![event(A, 1)])).await.unwrap();
    drop(lease);
    assert_eq!(store.session(A).await.unwrap().owner, None);
    assert_eq!(store.acquire(A, "another").await.unwrap().epoch, 2);
}

async fn an_earlier_owner_is_fenced(store: &dyn Store) {
    let stale = batch(&store.acquire(A, "first").await.unwrap(), vec![event(A, 0)]);
    store.collect(reach).await.unwrap();
    let second = store.acquire(A, "second").await.unwrap();
    assert_fails!(store.commit(stale).await, Error::Fenced);

    store.commit(batch(&second, vec![event(A, 0)])).await.unwrap();
    let stale = batch(&second, vec![event(A, 1)]);
    drop(second);
    let _third = store.acquire(A, "third").await.unwrap();
    assert_fails!(store.commit(stale).await, Error::Fenced);
}

async fn a_refused_batch_leaves_nothing_and_can_be_retried(store: &dyn Store) {
    let lease = begin(store, A, 1).await;
    let stage = store.stage();
    let tree = put_tree(&stage, &[noise(1, 2 << 20)]);
    let then =
        |second| Batch { blobs: vec![stage.clone()], ..batch(&lease, vec![event(A, 1), second]) };
    for wrong in [event(A, 1), event(A, 3), event(B, 2)] {
        assert_fails!(store.commit(then(wrong)).await, Error::OutOfOrder { .. });
    }
    for parent in [None, Some(id(A, 2)), Some(id(B, 0))] {
        assert_fails!(
            store.commit(then(Event { parent, ..event(A, 2) })).await,
            Error::NoParent(_)
        );
    }
    assert_eq!(verify(store, A).await, 1);
    assert!(!store.blobs().contains(&tree).unwrap());

    store.commit(step(&lease, 1, tree, stage)).await.unwrap();
    assert_eq!(verify(store, A).await, 2);
}

async fn history_follows_forks_and_rewinds(store: &dyn Store) {
    let lease = begin(store, A, 4).await;
    let rewound = Event { parent: Some(id(A, 1)), ..event(A, 4) };
    store.commit(batch(&lease, vec![rewound, event(A, 5), event(A, 6)])).await.unwrap();
    fork(store, B, id(A, 5)).await.unwrap();
    let history: Vec<_> = store.history(B).await.unwrap().iter().map(|event| event.id).collect();
    assert_eq!(history, [id(A, 0), id(A, 1), id(A, 4), id(A, 5), id(B, 0)]);
    assert_eq!(store.events(A).await.unwrap().len(), 7);
    assert_eq!(store.events(B).await.unwrap().len(), 1);
}

async fn create(
    store: &dyn Store,
    id: SessionId,
    at: i64,
    kind: SessionKind,
    parent: Option<SessionId>,
) {
    let lease = store.acquire(id, "the test").await.unwrap();
    let summary = Summary { kind, parent, ..Summary::default() };
    store
        .commit(Batch { summary, ..batch(&lease, vec![Event { at, ..event(id, 0) }]) })
        .await
        .unwrap();
}

async fn listed(store: &dyn Store, filter: Filter) -> Vec<SessionId> {
    store.sessions(&filter).await.unwrap().iter().map(|row| row.id).collect()
}

async fn sessions_are_listed_newest_first(store: &dyn Store) {
    create(store, A, 2, SessionKind::Agent, None).await;
    create(store, B, 1, SessionKind::Exec, None).await;
    create(store, C, 3, SessionKind::SubAgent, Some(A)).await;
    assert_eq!(listed(store, Filter::default()).await, [C, A, B]);
    assert_eq!(listed(store, Filter { limit: Some(2), ..Filter::default() }).await, [C, A]);
    assert_eq!(listed(store, Filter { parent: Some(A), ..Filter::default() }).await, [C]);
    let kinds = vec![SessionKind::Exec, SessionKind::Agent];
    assert_eq!(listed(store, Filter { kinds, ..Filter::default() }).await, [A, B]);
}

async fn a_prefix_resolves_to_one_session(store: &dyn Store) {
    for session in [A, B, C] {
        begin(store, session, 1).await;
    }
    for (prefix, session) in [("aaab", B), ("AAAA", A), ("0", C), (&A.to_string(), A)] {
        assert_eq!(store.resolve(prefix).await.unwrap(), session);
    }
    assert_fails!(store.resolve("aaa").await, Error::Ambiguous { matches } if matches == [A, B]);
    for prefix in ["", "b", "%", "+aaa", "é", &format!("{A}0")] {
        assert_fails!(store.resolve(prefix).await, Error::NotFound(_));
    }
}

async fn remove_takes_sub_agents_unless_one_is_owned(store: &dyn Store) {
    create(store, A, 1, SessionKind::Agent, None).await;
    create(store, B, 2, SessionKind::SubAgent, Some(A)).await;
    create(store, C, 3, SessionKind::SubAgent, Some(B)).await;
    let lease = store.acquire(B, "busy").await.unwrap();
    assert_fails!(store.remove(A, cause()).await, Error::Owned { owner } if owner == "busy");
    assert_eq!(listed(store, Filter::default()).await, [C, B, A]);
    drop(lease);
    store.remove(A, cause()).await.unwrap();
    assert_eq!(listed(store, Filter::default()).await, []);
    assert_fails!(store.remove(A, cause()).await, Error::NotFound(_));
}

async fn removed_events_stay_while_any_fork_reaches_them(store: &dyn Store) {
    let lease = store.acquire(A, "me").await.unwrap();
    let shared = save(store, &lease, 0, &[noise(0, 10)]).await;
    let later = save(store, &lease, 1, &[noise(1, 10)]).await;
    drop(lease);
    fork(store, B, id(A, 0)).await.unwrap();
    fork(store, C, id(B, 0)).await.unwrap();
    store.remove(A, cause()).await.unwrap();
    store.remove(B, cause()).await.unwrap();
    assert_fails!(store.acquire(A, "me").await, Error::NotFound(_));
    assert_fails!(fork(store, SessionId(9), id(A, 1)).await, Error::NoParent(_));

    assert_eq!(store.collect(reach).await.unwrap().blobs, 2);
    assert!(!store.blobs().contains(&later).unwrap());
    assert_eq!(verify(store, C).await, 3);

    store.remove(C, cause()).await.unwrap();
    assert_eq!(store.collect(reach).await.unwrap().blobs, 2);
    assert!(!store.blobs().contains(&shared).unwrap());
}

async fn blobs_are_private_to_their_stage_until_committed(store: &dyn Store) {
    let (lease, stage) = (store.acquire(A, "me").await.unwrap(), store.stage());
    assert_fails!(stage.put(&vec![0; MAX_BLOB_BYTES + 1]), BlobError::TooLarge(_));
    for seq in 0..2 {
        let sizes = [1, 300, 700_000, 700_001, 1_200_000, 5];
        let mut files = Vec::from(sizes.map(|size| noise(seq, size)));
        files.push(format!("line {seq}\n").repeat(9999).into());
        let tree = put_tree(&stage, &files);
        for file in &files {
            assert_eq!(&stage.get(&Hash::of(file)).unwrap(), file);
            assert_fails!(store.blobs().get(&Hash::of(file)), BlobError::Missing(_));
            assert!(!store.stage().contains(&Hash::of(file)).unwrap());
        }
        let empty = stage.put(b"").unwrap();
        store.commit(step(&lease, seq, tree, stage.clone())).await.unwrap();
        for file in &files {
            assert_eq!(&store.blobs().get(&Hash::of(file)).unwrap(), file);
            assert_eq!(&stage.get(&Hash::of(file)).unwrap(), file);
        }
        assert_eq!(store.blobs().get(&empty).unwrap(), b"");
    }
}

async fn a_tree_that_cannot_be_walked_stops_collection(store: &dyn Store) {
    let (lease, stage) = (store.acquire(A, "me").await.unwrap(), store.stage());
    let maybe_needed = stage.put(b"a file").unwrap();
    store.commit(step(&lease, 0, Hash::of(b"a lost tree"), stage)).await.unwrap();
    assert_fails!(store.collect(reach).await, Error::Unwalkable { session: A, .. });
    assert!(store.blobs().contains(&maybe_needed).unwrap());
}

async fn the_deepest_tool_input_can_be_read_back(store: &dyn Store) {
    let nested = |depth| {
        let input = (0..depth).fold(json!("[\"[[\\"), |inner, _| json!([inner]));
        let call = Call { id: "1".into(), name: "Bash".into(), input };
        vec![Event { body: Body::Requested { call, setting: None }, ..event(A, 0) }]
    };
    let lease = store.acquire(A, "me").await.unwrap();
    assert_fails!(
        store.commit(batch(&lease, nested(MAX_EVENT_DEPTH - 1))).await,
        Error::OverLimit { .. }
    );
    store.commit(batch(&lease, nested(MAX_EVENT_DEPTH - 2))).await.unwrap();
    assert_eq!(store.history(A).await.unwrap(), nested(MAX_EVENT_DEPTH - 2));
}

async fn a_stage_of_another_store_is_refused(store: &dyn Store) {
    let (lease, elsewhere) = (store.acquire(A, "me").await.unwrap(), tempfile::tempdir().unwrap());
    for stage in [InMemoryStore::default().stage(), open(elsewhere.path()).stage()] {
        let tree = put_tree(&stage, &[]);
        assert_fails!(store.commit(step(&lease, 0, tree, stage)).await, Error::ForeignStage);
    }
}

#[tokio::test]
async fn an_expired_lease_is_fenced_and_does_not_free_its_successor() {
    let store = InMemoryStore::default();
    let first = begin(&store, A, 1).await;
    store.expire(A);
    let _second = store.acquire(A, "second").await.unwrap();
    assert_fails!(store.commit(batch(&first, vec![event(A, 1)])).await, Error::Fenced);
    drop(first);
    assert_fails!(store.acquire(A, "third").await, Error::Owned { owner } if owner == "second");
}
