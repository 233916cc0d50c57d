//! What a step costs, early and late, and what a long session costs to resume and to fork.

use std::cell::Cell;
use std::time::Duration;

use outboard_store::{Actor, SqliteStore, Store};

use crate::measure::*;
use crate::repository;
use crate::support::{Call, World, bash, json, turn};
use crate::workspace::git_status;

pub fn changing_calls(count: usize) -> Vec<Call> {
    (0..count).map(|step| bash(&format!("echo {step} >> part7/module700/file7000.rs"))).collect()
}

/// The same command, and the two flushes that make a step durable.
pub fn floor(world: &World) -> Duration {
    let flusher = Flusher::new(world);
    median((0..100).map(|_| {
        time(|| {
            flusher.flush();
            time_command(world.program("/bin/bash").args(["-c", "echo 1 > ../floor.txt"]));
            flusher.flush();
        })
    }))
}

fn warmed(world: World) -> World {
    Timeline::run(&world, &world.script(&[bash("true")]));
    settle();
    world
}

pub fn step() {
    const ROUNDS: usize = 9;
    let world = warmed(repository::large());
    // Each write is new to the store, as an agent's would be.
    let written = Cell::new(0);
    let steps = |count| {
        let step = |_| {
            written.set(written.get() + 1);
            turn(&[bash(&format!("echo {} > part7/module700/file7000.rs", written.get()))])
        };
        (0..count).map(step).chain([json!({ "text": "Done." })]).collect::<Vec<_>>()
    };
    let early = || median(Timeline::run(&world, &world.script_of(json!(steps(100)))).steps());
    let (ours, theirs) = alternate(ROUNDS, early, || floor(&world));
    let what = "a Bash step that changes one of 50,000 files";
    row(what, ours, "`bash -c` and two flushes", theirs, Some(1.2));

    let long = [4_950].into_iter().chain([100; ROUNDS]).flat_map(steps).collect();
    let id = Timeline::run(&world, &world.script_of(long)).id().to_owned();
    let resume = ["resume", "--json", &id, "More."];
    let late = || median(Timeline::of(&mut outboard(&world, &resume)).steps());
    let (ours, theirs) = alternate(ROUNDS, late, early);
    row("a step from 5,000 on", ours, "one of the first 100", theirs, Some(1.0));
}

pub fn without_watches() {
    let world = warmed(repository::large());
    let model = world.script(&changing_calls(30));
    let watched = median(Timeline::run(&world, &model).steps());
    let world = world.env("OUTBOARD_MAX_WATCHES", "100");
    let more = || median(Timeline::run(&world, &model).steps()).saturating_sub(watched);
    let (ours, theirs) = alternate(3, more, || median((0..9).map(|_| git_status(&world))));
    row(
        "what a step costs more when watches have run out",
        ours,
        "`git status`",
        theirs,
        Some(1.0),
    );
}

pub fn resume_and_fork() {
    let world = World::new();
    let step = turn(&[bash("echo one line of output; echo $RANDOM > n.txt")]);
    let ends = (0..5).flat_map(|_| [json!({ "text": "Done." }), step.clone()]);
    let model = world.script_of(std::iter::repeat_n(step.clone(), 10_000).chain(ends).collect());
    let id = Timeline::run(&world, &model).id().to_owned();

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let read = || {
        time(|| {
            let store =
                SqliteStore::open(&world.state().join("store"), Actor::local()).expect("it opens");
            runtime.block_on(store.history(id.parse().expect("an id"))).expect("it reads")
        })
    };
    let resume =
        || Timeline::of(&mut outboard(&world, &["resume", "--json", &id, "More."])).first_result();
    let (ours, theirs) = alternate(5, resume, read);
    row("resuming 10,000 steps, to the next result", ours, "reading the log", theirs, Some(10.0));

    let fork = || time_command(&mut outboard(&world, &["fork", &id, "--at", "9000"]));
    let (ours, theirs) = alternate(5, fork, read);
    row("`fork` of that session", ours, "reading the log", theirs, None);
}
