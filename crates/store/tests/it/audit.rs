//! The audit trail's part of the suite that every store passes.

use outboard_core::conversation::{Block, Call, Reply};
use outboard_core::event::{Body, Event, Summary};
use outboard_core::redact::{BadSecret, Secret};
use outboard_core::{EventId, Hash, SessionId, State};
use outboard_store::audit::{self, PAGE_ROWS, Reader, Verification};
use outboard_store::{Batch, Error, Store};
use serde_json::json;

use crate::support::*;

const SECRET: &str = "s3cr3t-\"tok/en\\é-0123456789";
/// In every spelling of the secret, and in a title that cuts it short.
const TELLTALE: &str = "s3cr3t";
const D: SessionId = SessionId(0xd);

pub async fn check(store: &dyn Store, id: Option<SessionId>, kept: Option<Hash>) -> Verification {
    audit::verify(store.audit(), id, kept, cause()).await.unwrap()
}

async fn read(mut reader: Reader<'_>) -> Vec<(i64, EventId)> {
    let mut seen = Vec::new();
    while let Some(record) = reader.next().await.unwrap() {
        assert_eq!(record.principal, "local");
        seen.push((record.event.at, record.event.id));
    }
    seen
}

pub async fn records_come_in_time_order_across_pages(store: &dyn Store) {
    let mut all = Vec::new();
    for (session, count) in [(A, PAGE_ROWS as u64 + 9), (B, 30), (C, 3)] {
        begin(store, session, count).await;
        all.extend((0..count).map(|seq| (1000 + seq as i64, id(session, seq))));
    }
    all.sort();
    assert_eq!(read(Reader::all(store.audit(), i64::MIN)).await, all);
    all.retain(|(at, _)| *at >= 1002);
    assert_eq!(read(Reader::all(store.audit(), 1002)).await, all);
    all.retain(|(_, id)| id.session != C);
    assert_eq!(read(Reader::of(store.audit(), &[A, B], 1002)).await, all);
}

pub async fn a_kept_head_verifies_after_the_log_has_grown(store: &dyn Store) {
    let lease = begin(store, A, 2).await;
    let first = check(store, None, None).await;
    assert_eq!(check(store, None, None).await, first);
    store.commit(batch(&lease, vec![event(A, 2)])).await.unwrap();
    fork(store, B, id(A, 1)).await.unwrap();

    let second = check(store, None, first.log_head).await;
    assert_eq!((second.faults.len(), second.heads.len()), (0, 2));
    assert_ne!(second.log_head, first.log_head);
    assert_eq!(check(store, Some(A), Some(first.heads[0].hash)).await.faults, []);
    for session in [None, Some(A)] {
        assert_eq!(check(store, session, Some(Hash::of(b"another"))).await.faults.len(), 1);
    }
}

pub async fn removal_leaves_tombstones_that_verify(store: &dyn Store) {
    begin(store, A, 3).await;
    fork(store, B, id(A, 1)).await.unwrap();
    let before = check(store, None, None).await;
    for (session, left) in [(A, 3), (B, 0)] {
        store.remove(session, cause()).await.unwrap();
        store.collect(reach).await.unwrap();
        let after = check(store, None, before.log_head).await;
        assert_eq!((after.faults, &after.heads), (vec![], &before.heads));
        let stone = after.tombstones.last().unwrap();
        assert_eq!((stone.session, stone.removed, &stone.cause), (session, true, &cause()));
        assert_eq!(read(Reader::all(store.audit(), 0)).await.len(), left);
    }
    assert_eq!(audit::resolve(store.audit(), "aaaa").await.unwrap(), A);
}

async fn record(store: &dyn Store, id: SessionId, parent: Option<SessionId>, bodies: Vec<Body>) {
    let lease = store.acquire(id, "the test").await.unwrap();
    let events = bodies.into_iter().zip(0..).map(|(body, seq)| Event { body, ..event(id, seq) });
    let events: Vec<_> = events.collect();
    let summary = Summary { parent, ..State::fold(&events).summary() };
    store.commit(Batch { summary, ..batch(&lease, events) }).await.unwrap();
}

fn leaky() -> Vec<Body> {
    let thinking = Block::Thinking { text: "hm".into(), raw: json!({ "signature": "signed" }) };
    let nested = json!({ "token": SECRET }).to_string();
    let input = json!({ "command": nested, SECRET: nested.replace('é', "\\u00e9") });
    let call = Block::Call(Call { id: "1".into(), name: "Bash".into(), input });
    vec![
        Body::Message { text: format!("{} {SECRET} {}", "x".repeat(105), "y".repeat(9000)) },
        Body::Turn(Reply { blocks: vec![thinking, call], ..Reply::default() }),
    ]
}

async fn redact(store: &dyn Store, id: SessionId) -> outboard_store::Result<audit::Redacted> {
    audit::redact(store, id, &Secret::new(&format!("{SECRET}\r\n")).unwrap(), cause()).await
}

pub async fn redaction_reaches_forks_and_sub_agents(store: &dyn Store) {
    record(store, A, None, leaky()).await;
    fork(store, B, id(A, 1)).await.unwrap();
    record(store, C, Some(A), leaky()).await;
    record(store, D, None, leaky()).await;
    let before = check(store, None, None).await;

    let redacted = redact(store, B).await.unwrap();
    assert_eq!((redacted.events, redacted.elsewhere), (vec![(C, 2), (A, 2)], [D].into()));
    for session in [A, B, C] {
        let history = store.history(session).await.unwrap();
        assert!(matches!(history.last().unwrap().body, Body::Redacted { .. }));
        let shown = format!("{history:?} {:?}", store.session(session).await.unwrap());
        assert!(!shown.contains(TELLTALE) && shown.contains("[redacted]"), "{shown}");
    }
    let after = check(store, None, before.log_head).await;
    assert_eq!((after.faults, after.tombstones.len()), (vec![], 2));
    assert_eq!(redact(store, A).await.unwrap().events, []);
    assert_eq!(check(store, None, None).await.log_head, after.log_head);
}

pub async fn redaction_is_refused_while_a_relative_runs(store: &dyn Store) {
    record(store, A, None, leaky()).await;
    fork(store, B, id(A, 1)).await.unwrap();
    let lease = store.acquire(B, "busy").await.unwrap();
    assert_fails!(redact(store, A).await, Error::Owned { .. });
    drop(lease);
    let tag = audit::redact(store, A, &Secret::new("thinking").unwrap(), cause()).await;
    assert_fails!(tag, Error::Secret(BadSecret::Structural));
    assert_eq!(store.events(A).await.unwrap()[0].body, leaky()[0]);
}

pub async fn a_fork_from_before_a_redaction_sends_no_stale_thinking(store: &dyn Store) {
    let sent =
        async |id| format!("{:?}", State::fold(&store.history(id).await.unwrap()).messages());
    record(store, A, None, leaky()).await;
    assert!(sent(A).await.contains("Thinking"));
    redact(store, A).await.unwrap();
    fork(store, B, id(A, 1)).await.unwrap();
    for session in [A, B] {
        let sent = sent(session).await;
        assert!(!sent.contains("Thinking") && sent.contains("Bash"), "{sent}");
    }
}

#[tokio::test]
async fn redaction_leaves_no_copy_in_any_file() {
    let home = tempfile::tempdir().unwrap();
    // Another process looks, since closing the database here would drop SQLite's locks.
    let holds_it = || {
        let mut grep = std::process::Command::new("grep");
        grep.args(["-rq", TELLTALE]).arg(home.path()).status().unwrap().success()
    };
    let store = open(home.path());
    record(&store, A, None, leaky()).await;
    store.collect(reach).await.unwrap();
    record(&store, B, Some(A), leaky()).await;
    record(&store, C, None, leaky()).await;
    store.remove(C, cause()).await.unwrap();
    assert!(holds_it());
    redact(&store, A).await.unwrap();
    assert!(!holds_it());
    assert_eq!(check(&store, None, None).await.faults, []);
}

#[tokio::test]
async fn removed_bodies_give_their_space_back() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    record(&store, A, None, vec![Body::Message { text: "x".repeat(2000) }; 2000]).await;
    store.collect(reach).await.unwrap();
    let before = size_of(home.path());
    store.remove(A, cause()).await.unwrap();
    store.collect(reach).await.unwrap();
    assert!(size_of(home.path()) < before / 4, "{before} to {}", size_of(home.path()));
}
