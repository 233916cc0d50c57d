//! One session from start to finish, under as many owners as it takes, and then the invariants.

use std::sync::Arc;
use std::time::Duration;

use outboard_core::blob::BlobWrite;
use outboard_core::event::{Body, Context, DenialCode, Origin, Outcome, Terms};
use outboard_core::history::entries;
use outboard_core::memory::{Access, Mount, mounts};
use outboard_core::{SessionId, State, replay};
use outboard_runtime::driver::Driver;
use outboard_runtime::scripts::{Pool, Scripts};
use outboard_runtime::service::Update;
use outboard_runtime::{Error, Journal, Result, Seat};
use outboard_store::{Filter, InMemoryStore, Store};
use tokio_util::sync::CancellationToken;

use crate::model::{Strict, WINDOW};
use crate::sandbox::{Mortal, NOTES, STORE, lines};
use crate::store::Crashing;
use crate::world::World;

const SESSION: SessionId = SessionId(1);
const MAX_OWNERS: usize = 100;

/// Each invariant that did not hold.
pub async fn simulate(world: &World) -> Vec<String> {
    let (store, turns) = (InMemoryStore::default(), 1 + world.roll(6));
    let mut stale = Vec::new();
    let mut last = None;
    for _ in 0..MAX_OWNERS {
        let mut owner = tokio::spawn(own(world.clone(), store.clone(), turns));
        let usurper = async {
            world.pass_time(600).await;
            if !world.strikes("second owner", 4) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            outcome = &mut owner => last = outcome.unwrap(),
            // Its leases end, but it lives on and does not know.
            () = usurper => {
                store.expire(SESSION);
                store.sessions(&Filter::default()).await.unwrap().iter().for_each(|row| store.expire(row.id));
                stale.push(owner);
            }
        }
        match last {
            Some(Ok(Outcome::Done)) => break,
            // An owner that was thought dead has taken a lease since, and needs time to let it go.
            Some(Err(Error::Store(outboard_store::Error::Owned { .. }))) => {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            // The same, where the lease is a sub-agent's.
            Some(Ok(Outcome::Failed { ref error })) if error.contains("is in use by") => {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            _ => {}
        }
    }
    for owner in stale {
        owner.await.unwrap();
    }
    match last {
        Some(Ok(Outcome::Done)) => check(world, &store).await,
        last => vec![format!("the session never finished: {last:?}")],
    }
}

/// One process's life. `None` if it crashed.
async fn own(world: World, inner: InMemoryStore, turns: u64) -> Option<Result<Outcome>> {
    let crash = CancellationToken::new();
    let store = Arc::new(Crashing { inner, world: world.clone(), crash: crash.clone() });
    crash.run_until_cancelled(resume(world, store, turns)).await
}

async fn resume(world: World, store: Arc<Crashing>, turns: u64) -> Result<Outcome> {
    let watcher = world.clone();
    let observer = Arc::new(move |update: Update<'_>| {
        if let Update::Logged(entry) = update {
            watcher.facts().acknowledged.push(entry.event.clone());
        }
    });
    let mut journal =
        Journal::open(store, Arc::new(world.clone()), observer, SESSION, "owner").await?;
    if journal.is_new() {
        begin(&mut journal);
    } else {
        journal.record_resume();
        if world.strikes("message on resume", 4) {
            journal.record(Body::Message { text: "go on".into() });
        }
    }
    let seat = Seat::new(Arc::new(Mortal::new(world.clone())), Duration::from_secs(2), None);
    let mut driver =
        Driver::new(journal, seat, Some(Arc::new(Strict { world: world.clone(), turns })))
            .with_scripts(Scripts { pool: Pool::unconfined(), snapshots: None, zone: None });

    let interrupt = CancellationToken::new();
    if world.strikes("interrupt", 8) {
        let (world, interrupt) = (world.clone(), interrupt.clone());
        tokio::spawn(async move {
            world.pass_time(300).await;
            interrupt.cancel();
        });
    }
    loop {
        let outcome = driver.run(&interrupt).await?;
        let Outcome::Waiting { approval } = outcome else {
            return driver.close().await.map(|()| outcome);
        };
        let (approval, approved) = (approval.id, world.roll(4) > 0);
        let answer = Body::ApprovalAnswered { approval, approved, message: None, by: "me".into() };
        if approval.0.session == SESSION {
            driver.journal.record(answer);
        } else {
            let mut child = driver.journal.open_beside(approval.0.session).await?;
            child.record(answer);
            child.flush().await?;
        }
    }
}

fn begin(journal: &mut Journal) {
    let stage = journal.store().stage();
    journal.record_with(Body::Created(Origin::default()), Some(stage.put(b"").unwrap()));
    journal.attach(stage);
    let mut terms = Terms { code_mode: true, ..Terms::default() };
    terms.permissions.ask.push("Bash(ask)".parse().unwrap());
    let (path, store) = (mounts::TEAM.into(), STORE.into());
    terms.mounts.0.push(Mount { path, aliases: Vec::new(), store, access: Access::ReadWrite });
    journal.record(Body::Terms(Box::new(terms)));
    journal.record(Body::Context(Context {
        model: "strict".into(),
        window: WINDOW,
        ..Context::default()
    }));
    journal.record(Body::Message { text: "work".into() });
}

async fn check(world: &World, store: &InMemoryStore) -> Vec<String> {
    let mut broken: Vec<String> = Vec::new();
    let mut logs = std::collections::BTreeMap::new();
    for row in store.sessions(&Filter::default()).await.unwrap() {
        logs.insert(row.id, store.events(row.id).await.unwrap());
    }

    let notes = store.memory().file(STORE, NOTES, None).await.unwrap();

    let facts = world.facts();
    for event in &facts.acknowledged {
        if logs.get(&event.id.session).and_then(|log| log.get(event.id.seq as usize)) != Some(event)
        {
            broken.push(format!("an acknowledged event was lost: {event:?}"));
        }
    }
    let repeated = facts.effects.iter().filter(|(_, count)| **count > 1);
    broken.extend(repeated.map(|(call, _)| format!("an effect was repeated: {call}")));
    broken.extend(
        facts.invalid_requests.iter().map(|problem| format!("a request was invalid: {problem}")),
    );
    drop(facts);

    let mut finished = Vec::new();
    for entry in logs.values().cloned().flat_map(entries) {
        match (&entry.event.body, entry.call) {
            (Body::Finished { result, .. }, Some(call)) => {
                match result.denial.as_ref().map(|denial| denial.code) {
                    None if call.name == "Bash" => finished.push(call.id),
                    None if call.name == "code_execution" && result.exit_code.is_none() => {
                        broken.push(format!("a script could not go on: {}", result.text()));
                    }
                    Some(DenialCode::OutcomeUnknown) if entry.script.is_some() => {
                        world.saw("unknown outcome in a script")
                    }
                    Some(DenialCode::OutcomeUnknown) => world.saw("unknown outcome"),
                    _ => {}
                }
            }
            (Body::Compacted { .. }, _) => world.saw("compaction"),
            (Body::Withheld { .. }, _) => world.saw("withheld result"),
            (Body::ApprovalAnswered { .. }, _) if entry.in_sub_agent => {
                world.saw("sub-agent approval")
            }
            _ => {}
        }
    }
    let mut written = lines(&*store.blobs(), &State::fold(&logs[&SESSION]).tree().unwrap());
    finished.sort();
    written.sort();
    if finished != written {
        broken.push(format!("the files hold {written:?}, but the finished calls are {finished:?}"));
    }
    let notes = String::from_utf8(notes.map_or(Vec::new(), |it| it.content().to_vec())).unwrap();
    let mut noted: Vec<&str> = notes.lines().filter(|line| !line.starts_with("other")).collect();
    noted.sort_unstable();
    if finished != noted {
        broken.push(format!("memory holds {noted:?}, but the finished calls are {finished:?}"));
    }
    if notes.matches("other").count() != world.facts().others_notes {
        broken.push(format!("another writer's notes were lost or repeated: {notes:?}"));
    }
    let differences = logs.values().filter_map(|log| replay::first_difference(log));
    broken.extend(differences.map(|difference| format!("a replay differs: {difference:?}")));
    broken
}
