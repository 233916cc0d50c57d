//! Several processes on one home, killed processes, and a full disk. Each test is also its own
//! child.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use outboard_core::SessionId;
use outboard_core::blob::BlobWrite;
use outboard_core::event::{Body, Event};
use outboard_store::{Error, Filter, Store};
use tokio::task::JoinSet;

use crate::support::*;

fn wait_for(child: &mut Child, text: &str) {
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with(text)), "the child never said {text}");
}

#[tokio::test]
async fn processes_create_one_home_at_once_and_collect_beside_each_other() {
    if let Some(home) = child_home() {
        std::io::read_to_string(std::io::stdin()).unwrap();
        let store = open(&home);
        for round in 0..3 {
            let session = SessionId(round << 32 | u64::from(std::process::id()));
            let lease = store.acquire(session, "a child").await.unwrap();
            for seq in 0..3 {
                save(&store, &lease, seq, &[noise(round, 1_100_000), noise(seq, 50)]).await;
            }
            store.collect(reach).await.unwrap();
            assert_eq!(verify(&store, session).await, 3);
            drop(lease);
            if round < 2 {
                store.remove(session, cause()).await.unwrap();
            }
        }
        return;
    }
    let parent = tempfile::tempdir().unwrap();
    let home = parent.path().join("not/yet");
    let mut command = this_test_again(&home, &[]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut children: Vec<_> = (0..6).map(|_| command.spawn().unwrap()).collect();
    children.iter_mut().for_each(|child| drop(child.stdin.take()));
    let outputs: Vec<_> = children.into_iter().map(|child| child.wait_with_output()).collect();
    outputs.into_iter().for_each(|output| assert_passes(output.unwrap()));

    let store = open(&home);
    let rows = store.sessions(&Filter::default()).await.unwrap();
    assert_eq!(rows.len(), 6);
    for row in rows {
        assert_eq!(verify(&store, row.id).await, 3);
    }
}

#[tokio::test]
async fn a_killed_owner_frees_its_session_at_once_and_loses_nothing() {
    if let Some(home) = child_home() {
        let store = open(&home);
        let lease = store.acquire(A, "the child").await.unwrap();
        let never_committed = store.stage();
        put_tree(&never_committed, &[noise(0, 2 << 20)]);
        for seq in 0.. {
            save(&store, &lease, seq, &[noise(seq, 100)]).await;
            // Ends the loop too, should the parent be gone.
            println!("saved {}", seq + 1);
        }
    }
    let home = tempfile::tempdir().unwrap();
    let mut child = this_test_again(home.path(), &[]).stdout(Stdio::piped()).spawn().unwrap();
    wait_for(&mut child, "saved 20");
    let store = open(home.path());
    assert_eq!(store.session(A).await.unwrap().owner.as_deref(), Some("the child"));
    assert_fails!(store.acquire(A, "me").await, Error::Owned { owner } if owner == "the child");
    assert_fails!(store.remove(A, cause()).await, Error::Owned { .. });
    child.kill().unwrap();
    child.wait().unwrap();

    assert_eq!(store.acquire(A, "me").await.unwrap().epoch, 2);
    assert_eq!(packs(home.path()).len(), 1);
    assert!(store.collect(reach).await.unwrap().bytes > 2 << 20);
    assert_eq!(packs(home.path()).len(), 0);
    assert!(verify(&store, A).await >= 20);
}

#[tokio::test]
async fn a_fork_that_races_remove_is_whole_or_refused() {
    let home = tempfile::tempdir().unwrap();
    let (one, other) = (open(home.path()), open(home.path()));
    for round in 0..20 {
        let (parent, child) = (SessionId(round), SessionId(100 + round));
        begin(&one, parent, 3).await;
        let lease = other.acquire(child, "me").await.unwrap();
        let first = Event { parent: Some(id(parent, 1)), ..event(child, 0) };
        let (removed, forked) =
            tokio::join!(one.remove(parent, cause()), other.commit(batch(&lease, vec![first])));
        removed.unwrap();
        match forked {
            Ok(()) => assert_eq!(verify(&one, child).await, 3),
            refused => assert_fails!(refused, Error::NoParent(_)),
        }
    }
}

#[tokio::test]
async fn a_full_disk_fails_only_what_does_not_fit_and_loses_nothing() {
    let Some(home) = child_home() else {
        let home = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@""#;
        let wrapper = ["unshare", "-rm", "sh", "-c", script, home.path().to_str().unwrap()];
        return assert_passes(this_test_again(home.path(), &wrapper).output().unwrap());
    };
    let store = open(&home);
    let lease = begin(&store, A, 2).await;
    let ballast = home.join("ballast");
    std::fs::write(&ballast, vec![1; 3 << 20]).unwrap();

    let (stage, files) = (store.stage(), [noise(0, 1_100_000), noise(1, 10)]);
    stage.put(&files[0]).unwrap();
    let message = stage.put(&files[1]).unwrap_err().to_string();
    assert!(message.contains("is full") && message.contains("outboard gc"), "{message}");
    drop(stage);

    // While another connection holds the write lock, the batches queue up into one group.
    let mut batches = vec![batch(&lease, vec![event(A, 2)])];
    for (session, size) in [(B, 1_500_000), (C, 1)] {
        let large = Event { body: Body::Message { text: "x".repeat(size) }, ..event(session, 0) };
        batches.push(batch(&store.acquire(session, "me").await.unwrap(), vec![large]));
    }
    let too_large = batches[1].clone();
    let blocker = sql(&home);
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut commits = JoinSet::new();
    for batch in batches {
        let store = store.clone();
        commits.spawn(async move { (batch.session, store.commit(batch).await) });
    }
    tokio::spawn(async move { drop(blocker) });
    for (session, committed) in commits.join_all().await {
        match session {
            B => assert_fails!(committed, Error::DiskFull { .. }),
            _ => committed.unwrap(),
        }
    }

    std::fs::remove_file(ballast).unwrap();
    store.commit(too_large).await.unwrap();
    drop(store);

    // It can still be read with not a byte to spare.
    std::fs::write(home.join("ballast"), vec![1; 4 << 20]).unwrap_err();
    let store = open(&home);
    for (session, length) in [(A, 3), (B, 1), (C, 1)] {
        assert_eq!(verify(&store, session).await, length);
    }
}
