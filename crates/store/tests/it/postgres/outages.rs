use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use outboard_core::SessionId;
use outboard_core::blob::BlobRead;
use outboard_store::{Error, Store};

use super::*;
use crate::memory::{append, text};
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn sessions_go_on_through_restarts_and_crashes() {
    let server = Arc::new(Postgres::start());
    let url = server.url(&server.database());
    let (progress, mut steps) = tokio::sync::mpsc::channel(1);
    let mut sessions = tokio::task::JoinSet::new();
    for id in [A, B, C] {
        let (store, progress) = (connect(&url), progress.clone());
        sessions.spawn(async move {
            let lease = begin(&store, id, 1).await;
            for round in 0..15 {
                append(&store, &lease, 2 * round + 1, &format!("{id} {round}")).await;
                save(&store, &lease, 2 * round + 2, &[noise(round, 50_000)]).await;
                progress.send(()).await.unwrap();
            }
        });
    }
    for step in 0..45 {
        steps.recv().await.unwrap();
        match step {
            10 => server.restart(),
            25 => {
                server.crash();
                server.start_again();
            }
            _ => {}
        }
    }
    sessions.join_all().await;
    let store = connect(&url);
    for id in [A, B, C] {
        assert_eq!(verify(&store, id).await, 31);
    }
    let notes = text(&store.memory(), "notes.md").await.unwrap();
    let distinct: std::collections::HashSet<_> = notes.lines().collect();
    assert_eq!((notes.lines().count(), distinct.len()), (45, 45));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_idle_owner_takes_its_lock_again() {
    let server = Postgres::start();
    let url = server.url(&server.database());
    let (owner, other) = (connect(&url), connect(&url));
    let lease = begin(&owner, A, 1).await;
    server.restart();
    for attempt in 0.. {
        if other.session(A).await.unwrap().owner.is_some() {
            break;
        }
        assert!(attempt < 3000, "the lock was never taken again");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_fails!(other.acquire(A, "other").await, Error::Owned { owner } if owner == "the test");
    owner.commit(batch(&lease, vec![event(A, 1)])).await.unwrap();
}

const PASS: u8 = 0;
/// The server gets the COMMIT, and the client no answer.
const LOSE_ANSWER: u8 = 1;
/// The server gets no COMMIT, and is not told that the client has gone.
const LOSE_COMMIT: u8 = 2;
/// Both ends are cut at the next message, and no new connection is served until `PASS`.
const CUT: u8 = 3;

/// A faulty network in front of the shared server. It ends with the test's process.
fn relay(url: &str) -> (String, Arc<AtomicU8>) {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), Postgres::shared().port());
    let ours = listener.local_addr().unwrap().port();
    let url = url.replace(&format!(":{port}/"), &format!(":{ours}/")) + "?sslmode=disable";
    let plan = Arc::new(AtomicU8::new(PASS));
    let shared = plan.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || {
                let _ = std::io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Both)
            });
            let plan = shared.clone();
            std::thread::spawn(move || -> std::io::Result<()> {
                let mut buffer = [0; 1 << 16];
                loop {
                    let length = client.read(&mut buffer)?;
                    let (sent, fault) = (&buffer[..length], plan.load(Ordering::SeqCst));
                    if length == 0 || fault == CUT {
                        return server.shutdown(Shutdown::Both);
                    }
                    if fault != PASS && sent.ends_with(b"COMMIT\0") {
                        plan.store(PASS, Ordering::SeqCst);
                        client.shutdown(Shutdown::Both)?;
                        return server.write_all(if fault == LOSE_ANSWER { sent } else { &[] });
                    }
                    server.write_all(sent)?;
                }
            });
        }
    });
    (url, plan)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_with_no_answer_happens_exactly_once() {
    let (url, plan) = relay(&fresh().1);
    let store = connect(&url);
    for (session, fault) in [(A, LOSE_ANSWER), (B, LOSE_COMMIT)] {
        plan.store(fault, Ordering::SeqCst);
        let lease = store.acquire(session, "me").await.unwrap();
        assert_eq!((lease.epoch, plan.swap(fault, Ordering::SeqCst)), (1, PASS));
        append(&store, &lease, 0, &session.to_string()).await;
        assert_eq!(plan.load(Ordering::SeqCst), PASS);
        assert_eq!(store.events(session).await.unwrap(), [event(session, 0)]);
        assert_eq!(store.session(session).await.unwrap().owner.as_deref(), Some("me"));
    }
    assert_eq!(text(&store.memory(), "notes.md").await.unwrap(), format!("{A}\n{B}\n"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_statement_that_fails_on_its_way_with_the_commit_undoes_all() {
    let (name, url) = fresh();
    let (store, sql) = (connect(&url), |sql| Postgres::shared().sql(&name, sql));
    let lease = begin(&store, A, 1).await;
    sql("ALTER TABLE outboard.sessions ADD CONSTRAINT short CHECK (next_seq < 2)");
    let stage = store.stage();
    let batch = step(&lease, 1, put_tree(&stage, &[noise(0, 9)]), stage);
    assert_fails!(store.commit(batch.clone()).await, Error::Storage(said) if said.contains("short"));
    let rows = "SELECT (SELECT count(*) FROM outboard.blobs), count(*) FROM outboard.events";
    assert_eq!(sql(rows), "0|1");
    sql("ALTER TABLE outboard.sessions DROP CONSTRAINT short");
    store.commit(batch).await.unwrap();
    assert_eq!(sql(rows), "2|2");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_others_did_while_its_locks_were_lost_refuses_the_commit() {
    let direct = fresh().1;
    let ((url, plan), other) = (relay(&direct), connect(&direct));
    let (store, garbage) = (connect(&url), SessionId(9));
    let tree = save(&other, &other.acquire(garbage, "me").await.unwrap(), 0, &[noise(0, 9)]).await;
    other.remove(garbage, cause()).await.unwrap();
    let (taken, kept) = (begin(&store, A, 1).await, begin(&store, B, 1).await);
    let stage = store.stage();
    assert!(stage.contains(&tree).unwrap());
    assert_fails!(other.collect_within(reach, std::time::Duration::ZERO).await, Error::Busy);

    plan.store(CUT, Ordering::SeqCst);
    let meanwhile = async {
        assert_eq!(other.collect(reach).await.unwrap().blobs, 2);
        let lease = other.acquire(A, "other").await.unwrap();
        plan.store(PASS, Ordering::SeqCst);
        lease
    };
    let (fenced, _lease) = tokio::join!(store.commit(batch(&taken, vec![event(A, 1)])), meanwhile);
    assert_fails!(fenced, Error::Fenced);
    assert_fails!(store.commit(step(&kept, 1, tree, stage)).await, Error::Swept);
}
