//! Code mode: starting a script, and its calls.

use std::sync::Arc;
use std::time::Duration;

use outboard_core::SessionId;
use outboard_core::conversation::{Call, CallResult};
use outboard_core::event::{Body, Origin};
use outboard_runtime::Journal;
use outboard_runtime::ports::SystemClock;
use outboard_script::{End, Limits, Pool, Reply, Script, Step};
use outboard_store::{Actor, SqliteStore};
use tokio::runtime::{Builder, Runtime};

use crate::measure::*;
use crate::support::{World, json};

const CALLS: u32 = 1000;
/// It needs no sandbox and no server, so all its time is the gate's and the script's.
const CALL: &str = "TodoWrite(todos=[])";

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a runtime starts")
}

pub fn start() {
    let (world, runtime, pool) =
        (World::new(), runtime(), Pool::new(env!("CARGO_BIN_EXE_outboard")));
    let limits =
        Limits { time: Duration::from_secs(30), memory: 256 << 20, output: 1 << 20, calls: 1 };
    let names = outboard_core::tool::in_scripts(Default::default()).map(str::to_owned).collect();
    let script = Script { code: "pass".to_owned(), names, limits };
    let run = || {
        let (_, step) = runtime.block_on(pool.start(script.clone()));
        assert!(matches!(step, Step::Ended { end: End::Returned, .. }), "{step:?}");
    };
    // The interpreter itself, not a version manager's shell script.
    let python = world.shell("python3 -c 'import sys; print(sys.executable)'").ok().out();
    let peer = || time_command(world.program(python.trim()).args(["-c", "pass"]));
    let cold = time(run);
    let (ours, theirs) = alternate(100, || time(run), peer);
    row(
        "a script in a waiting worker, commits aside",
        ours,
        "`python3 -c pass`",
        theirs,
        Some(0.05),
    );
    let caller = Script { code: format!("await {CALL}"), ..script.clone() };
    let with_a_call = || {
        runtime.block_on(async {
            let (mut run, _) = pool.start(caller.clone()).await;
            let step = run.answer(vec![Reply::Value(json!(""))]).await;
            assert!(matches!(step, Step::Ended { end: End::Returned, .. }), "{step:?}");
        })
    };
    let calling = median((0..100).map(|_| time(with_a_call)));
    row("the same with one call, answered at once", calling, "the same", theirs, Some(0.05));
    row("the first script, with its worker's start", cold, "the same", theirs, None);
}

/// By the script's own clock, so that no reader of `--json` lines shares the cores. A call that
/// failed would raise.
fn per_call(world: &World, calls: &str) -> Duration {
    let job = format!(
        "import asyncio\nfrom datetime import datetime\nbegan = datetime.now()\n{calls}\n\
         (datetime.now() - began).total_seconds()"
    );
    let seconds = world.run_with_input(&["script", "-"], job).ok().out();
    Duration::from_secs_f64(seconds.trim().parse().expect("it prints a number")) / CALLS
}

fn one_by_one(world: &World) -> Duration {
    per_call(world, &format!("for n in range({CALLS}): await {CALL}"))
}

/// What the store takes for a call's events. They share one commit: a result goes with the start of
/// the next call.
async fn commits(world: &World, session: u64) -> Duration {
    let store = SqliteStore::open(&world.path("floor"), Actor::local()).expect("it opens");
    let (store, clock, observer) = (
        Arc::new(store),
        Arc::new(SystemClock),
        Arc::new(|_: outboard_runtime::service::Update<'_>| ()),
    );
    let journal = Journal::open(store, clock, observer, SessionId(session), "bench").await;
    let mut journal = journal.expect("the session is new");
    journal.record(Body::Created(Origin::default()));
    let began = std::time::Instant::now();
    for id in (0..CALLS).map(|n| n.to_string()) {
        let call =
            Call { id: id.clone(), name: "TodoWrite".to_owned(), input: json!({ "todos": [] }) };
        journal.record(Body::Requested { call, setting: None });
        journal.record(Body::Started { call: id.clone(), child: None, profile: None });
        journal.flush().await.expect("it commits");
        journal.record(Body::Finished { call: id, result: CallResult::ok(""), spent: None });
    }
    began.elapsed() / CALLS
}

pub fn call() {
    let (world, runtime) = (World::new(), runtime());
    let floor = || runtime.block_on(commits(&world, fastrand::u64(..)));
    let (ours, theirs) = alternate(7, || one_by_one(&world), floor);
    row("a script's call through the gate", ours, "its one commit", theirs, Some(1.5));
}

pub fn gather() {
    let world = World::new();
    let gathered = format!("await asyncio.gather(*[{CALL} for n in range({CALLS})])");
    let (ours, theirs) = alternate(7, || per_call(&world, &gathered), || one_by_one(&world));
    row("one of 1,000 gathered calls", ours, "one of 1,000 in turn", theirs, Some(0.5));
}
