//! What a script's calls cost, counted in commits.

use std::sync::Arc;
use std::time::Duration;

use outboard_core::conversation::Call;
use outboard_core::event::{Body, Origin, SessionKind};
use outboard_core::{SessionId, tool};
use outboard_runtime::driver::Driver;
use outboard_runtime::scripts::{Pool, Scripts};
use outboard_runtime::service::Update;
use outboard_runtime::{Journal, Seat};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::sandbox::Mortal;
use crate::store::Crashing;
use crate::world::{Crashes, World};

async fn commits(code: &str) -> u64 {
    let (world, never) =
        (World::new(0, Crashes::AtBoundary(u64::MAX), None), CancellationToken::new());
    let store = Crashing { inner: Default::default(), world: world.clone(), crash: never.clone() };
    let (clock, observer) = (Arc::new(world.clone()), Arc::new(|_: Update<'_>| ()));
    let mut journal =
        Journal::open(Arc::new(store), clock, observer, SessionId(1), "owner").await.unwrap();
    journal.record(Body::Created(Origin { kind: SessionKind::Tools, ..Origin::default() }));
    let call =
        Call { id: "script".into(), name: tool::CODE.into(), input: json!({ "code": code }) };
    journal.record(Body::Requested { call, setting: None });

    let seat = Seat::new(Arc::new(Mortal::new(world.clone())), Duration::from_secs(2), None);
    let scripts = Scripts { pool: Pool::unconfined(), snapshots: None, zone: None };
    let mut driver = Driver::new(journal, seat, None).with_scripts(scripts);
    driver.run(&never).await.unwrap();
    assert_eq!(driver.journal.state().requested_result().unwrap().exit_code, Some(0));
    world.facts().boundaries / 2
}

#[tokio::test(start_paused = true)]
async fn a_call_costs_one_commit_and_fifty_gathered_calls_share_one() {
    assert_eq!(commits("pass").await, 2);
    assert_eq!(commits("for n in range(100): await TodoWrite(todos=[])").await, 2 + 100);
    let gathered =
        "import asyncio\nawait asyncio.gather(*[TodoWrite(todos=[]) for n in range(100)])";
    assert_eq!(commits(gathered).await, 2 + 2);
}
