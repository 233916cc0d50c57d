//! Changes made to the database behind Outboard's back.

use outboard_core::SessionId;
use outboard_core::event::Event;
use outboard_store::Store;
use outboard_store::audit::Verification;

use crate::audit::check;
use crate::support::*;

fn first_fault(found: &Verification) -> (Option<SessionId>, Option<u64>) {
    found.faults.first().map(|fault| (fault.session, fault.seq)).expect("a fault")
}

#[tokio::test]
async fn a_changed_removed_reordered_or_inserted_row_is_named() {
    let copy = |seq| {
        format!(
            "CREATE TEMP TABLE t AS SELECT * FROM events WHERE seq = 1; UPDATE t SET seq = {seq};
             INSERT INTO events SELECT * FROM t"
        )
    };
    let set = |seq, change| (seq, format!("UPDATE events SET {change} WHERE seq = {seq}"));
    let swap = "UPDATE events SET seq = -seq WHERE seq IN (1, 2);
                UPDATE events SET seq = 3 + seq WHERE seq < 0";
    let changes = [
        set(1, "principal = 'eve'"),
        set(1, "at = 0"),
        set(1, "digest = x'00'"),
        set(2, "body = NULL"),
        set(2, "body = replace(body, 'message 2', 'message 7')"),
        set(
            2,
            "body = '', redacted = x'af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262'",
        ),
        (1, "DELETE FROM events WHERE seq = 1".into()),
        (2, "DELETE FROM events WHERE seq >= 2".into()),
        (1, swap.into()),
        (4, copy(4)),
    ];
    for (seq, change) in changes {
        let home = tempfile::tempdir().unwrap();
        let store = open(home.path());
        begin(&store, A, 4).await;
        begin(&store, B, 1).await;
        sql(home.path()).execute_batch(&change).unwrap();
        for session in [None, Some(A)] {
            let found = check(&store, session, None).await;
            assert_eq!(first_fault(&found), (Some(A), Some(seq)), "{change}");
        }
        assert_eq!(check(&store, Some(B), None).await.faults, []);
    }
}

#[tokio::test]
async fn a_rewritten_chain_is_caught_by_a_kept_head_and_by_its_forks() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    begin(&store, A, 3).await;
    fork(&store, B, id(A, 1)).await.unwrap();
    let kept = check(&store, Some(A), None).await.heads[0].hash;
    let forget =
        format!("DELETE FROM events WHERE session = '{A}'; DELETE FROM sessions WHERE id = '{A}'");
    // First cut short, then with other events. Each is a sound chain by itself.
    for (at, count, binds) in [(1000, 2, true), (999, 3, false)] {
        sql(home.path()).execute_batch(&forget).unwrap();
        let lease = store.acquire(A, "eve").await.unwrap();
        let events = (0..count).map(|seq| Event { at: at + seq as i64, ..event(A, seq) });
        store.commit(batch(&lease, events.collect())).await.unwrap();
        assert_eq!(check(&store, Some(A), None).await.faults, []);
        assert_eq!(first_fault(&check(&store, Some(A), Some(kept)).await), (Some(A), None));
        assert_eq!(check(&store, Some(B), None).await.faults.is_empty(), binds);
    }
}

#[tokio::test]
async fn a_session_deleted_outright_is_caught_even_with_the_ledger_gone() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    begin(&store, A, 2).await;
    let kept = check(&store, None, None).await.log_head;
    for change in
        ["UPDATE sessions SET state = 'erased'", "DELETE FROM sessions", "DELETE FROM events"]
    {
        sql(home.path()).execute_batch(change).unwrap();
        assert_eq!(first_fault(&check(&store, None, None).await), (Some(A), None), "{change}");
    }
    sql(home.path()).execute_batch("DELETE FROM ledger").unwrap();
    assert_eq!(check(&store, None, None).await.faults, []);
    assert_eq!(first_fault(&check(&store, None, kept).await), (None, None));
}

#[tokio::test]
async fn a_changed_or_lost_tombstone_is_caught() {
    for change in ["UPDATE ledger SET entry = replace(entry, 'ada', 'eve')", "DELETE FROM ledger"] {
        let home = tempfile::tempdir().unwrap();
        let store = open(home.path());
        begin(&store, A, 2).await;
        store.remove(A, cause()).await.unwrap();
        sql(home.path()).execute_batch(change).unwrap();
        assert_ne!(check(&store, Some(A), None).await.faults, [], "{change}");
    }
}
