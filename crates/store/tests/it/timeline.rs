//! Parts of logs and their milestones, against whole histories.

use outboard_core::conversation::{Call, CallResult};
use outboard_core::event::{Body, Event, Summary};
use outboard_core::history::{last_tree, up_to_step};
use outboard_core::{EventId, SessionId, State};
use outboard_store::timeline::{MILESTONE_SPACING, Milestone, Timeline};
use outboard_store::{Actor, Batch, Database, Error, Store};
use outboard_testkit::postgres::{BACK_TO_SCHEMA_2, Postgres};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::postgres::{connect, fresh};
use crate::support::*;

#[derive(Debug, Clone)]
enum Act {
    /// So many commits of up to seven steps, with or without a checkpoint.
    Work(Vec<(u64, bool)>),
    Rewind(Index),
    Fork(Index),
    Survey,
}

fn act() -> impl Strategy<Value = Act> {
    prop_oneof![
        3 => prop::collection::vec((0..8u64, prop::bool::weighted(0.1)), 1..40).prop_map(Act::Work),
        1 => any::<Index>().prop_map(Act::Rewind),
        1 => any::<Index>().prop_map(Act::Fork),
        1 => Just(Act::Survey),
    ]
}

fn steps(count: u64) -> Vec<Body> {
    let call = Call { id: "call".into(), name: "Read".into(), input: serde_json::json!({}) };
    let step = [
        Body::Requested { call, setting: None },
        Body::Started { call: "call".into(), child: None, profile: None },
        Body::Finished { call: "call".into(), result: CallResult::ok(""), spent: None },
    ];
    (0..count).flat_map(|_| step.clone()).chain([Body::Edited]).collect()
}

/// What a session's owner knows.
struct Log {
    next: EventId,
    history: Vec<Event>,
}

impl Log {
    fn new(session: SessionId) -> Log {
        Log { next: id(session, 0), history: Vec::new() }
    }

    async fn add(&mut self, store: &dyn Store, bodies: Vec<Body>, has_tree: bool) {
        let (start, stage) = (self.history.len(), store.stage());
        let mut tree = has_tree.then(|| put_tree(&stage, &[noise(self.next.seq, 9)]));
        for body in bodies {
            let parent = self.history.last().map(|last| last.id);
            self.history.push(Event { id: self.next, parent, at: 1000, tree: tree.take(), body });
            self.next.seq += 1;
        }
        let lease = store.acquire(self.next.session, "the test").await.unwrap();
        let summary = Summary { steps: steps_in(&self.history), ..Summary::default() };
        let events = self.history[start..].to_vec();
        store.commit(Batch { summary, blobs: vec![stage], ..batch(&lease, events) }).await.unwrap();
    }

    /// Returns how many milestones it has.
    async fn check(&self, store: &dyn Database, near: Index) -> usize {
        let (session, history) = (self.next.session, &self.history[..]);
        let (head, summary) = store.latest(session).await.unwrap();
        assert_eq!((head, summary.steps), (history[history.len() - 1].id, steps_in(history)));

        let (milestones, mut before) = (store.milestones(session).await.unwrap(), 0);
        for Milestone { event, steps } in &milestones {
            let ahead = history[before..].iter().position(|it| it.id == *event);
            before += 1 + ahead.expect("a milestone is out of order, or not in the past");
            assert_eq!(*steps, steps_in(&history[..before]));
        }

        let upto = &history[..=near.index(history.len())];
        let (last, most) = (upto[upto.len() - 1].id, near.index(200));
        let chain = store.chain(last, most as u64).await.unwrap();
        assert_eq!(chain, upto[upto.len().saturating_sub(most)..]);
        assert_eq!(store.checkpoint(last).await.unwrap(), last_tree(upto));
        let own = store.events(session).await.unwrap();
        let first = near.index(own.len() + 1);
        let stretch = store.stretch(id(session, first as u64), most as u64).await.unwrap();
        assert_eq!(stretch, own[first..own.len().min(first + most)]);
        milestones.len()
    }
}

fn steps_in(history: &[Event]) -> u64 {
    history.iter().filter(|event| matches!(event.body, Body::Finished { .. })).count() as u64
}

async fn parts_agree_with_the_whole(store: &dyn Database) {
    let mut runner = TestRunner::new(seeded(1));
    let acts = prop::collection::vec((any::<Index>(), act(), any::<Index>()), 16);
    let mut seen = 0;
    for case in 0..4 {
        let mut logs = vec![Log::new(SessionId(100 * case))];
        logs[0].add(store, steps(0), false).await;
        for (which, act, near) in acts.new_tree(&mut runner).unwrap().current() {
            let (new, at) = (SessionId(100 * case + logs.len() as u64), which.index(logs.len()));
            let (count, log) = (logs.len(), &mut logs[at]);
            match act {
                Act::Work(commits) => {
                    for (count, has_tree) in commits {
                        log.add(store, steps(count), has_tree).await;
                    }
                }
                Act::Rewind(to) => {
                    log.history.truncate(1 + to.index(log.history.len()));
                    let step = steps_in(&log.history);
                    log.add(store, vec![Body::Rewound { step }], false).await;
                }
                Act::Fork(at) => {
                    let history = log.history[..=at.index(log.history.len())].to_vec();
                    let (parent, step) = (history[history.len() - 1].id, steps_in(&history));
                    let mut fork = Log { history, ..Log::new(new) };
                    fork.add(store, vec![Body::Forked { from: log.next.session, step }], false)
                        .await;
                    assert!(store.offshoots(parent.session, 99).await.unwrap().contains(&new));
                    logs.push(fork);
                }
                Act::Survey => store.survey(log.next.session).await.unwrap(),
            }
            // Now and then, that it has left the others alone.
            let others = logs.iter().filter(|_| near.index(8) == 0);
            for log in others.chain([&logs[if logs.len() > count { count } else { at }]]) {
                seen += log.check(store, near).await;
            }
        }
    }
    assert!(seen > 100, "{seen}");
}

#[tokio::test]
async fn parts_agree_with_the_whole_on_sqlite() {
    let home = tempfile::tempdir().unwrap();
    parts_agree_with_the_whole(&open(home.path())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn parts_agree_with_the_whole_on_postgres() {
    parts_agree_with_the_whole(&connect(&fresh().1)).await;
}

async fn long_log(store: &dyn Store) -> Log {
    let mut log = Log::new(A);
    for _ in 0..100 {
        log.add(store, steps(3), false).await;
    }
    log
}

/// `log` was written before there were milestones.
async fn an_earlier_log_is_surveyed(store: &dyn Database, mut log: Log) {
    let near = any::<Index>().new_tree(&mut TestRunner::new(seeded(1))).unwrap().current();
    assert_eq!(log.check(store, near).await, 0);
    for _ in 0..30 {
        log.add(store, steps(3), false).await;
    }
    assert_eq!(log.check(store, near).await, 3);
    store.survey(A).await.unwrap();
    assert_eq!(log.check(store, near).await, log.history.len() / MILESTONE_SPACING as usize);

    log.history = up_to_step(&log.history, 100).unwrap().to_vec();
    log.add(store, vec![Body::Rewound { step: State::fold(&log.history).steps() }], false).await;
    assert_eq!(log.check(store, near).await, 2);

    let actor = Actor { tenant: "other".into(), principal: "eve".into() };
    let other = store.acting_as(actor).unwrap();
    assert_eq!(other.milestones(A).await.unwrap(), []);
    assert_fails!(other.latest(A).await, Error::NotFound(_));
    assert_fails!(other.survey(A).await, Error::NotFound(_));
    assert!(other.chain(id(A, 5), 1).await.is_err());
    store.remove(A, cause()).await.unwrap();
    assert_eq!(store.milestones(A).await.unwrap(), []);
}

#[tokio::test]
async fn schema_2_is_migrated_on_sqlite() {
    let home = tempfile::tempdir().unwrap();
    let log = long_log(&open(home.path())).await;
    sql(home.path()).execute_batch("DROP TABLE milestones; PRAGMA user_version = 2").unwrap();
    let store = open(home.path());
    assert_eq!(store.milestones(A).await.unwrap(), []);
    an_earlier_log_is_surveyed(&store, log).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn schema_2_is_migrated_on_postgres() {
    let (name, url) = fresh();
    let log = long_log(&connect(&url)).await;
    Postgres::shared().sql(&name, BACK_TO_SCHEMA_2);
    an_earlier_log_is_surveyed(&connect(&url), log).await;
}
