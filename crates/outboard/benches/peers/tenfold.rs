//! The same work at the usual size and at ten times that. Nothing may grow faster than the job.

use std::time::Duration;

use crate::measure::*;
use crate::repository;
use crate::steps::changing_calls;
use crate::support::{World, bash, json, turn};

type Times = Vec<(&'static str, Duration)>;

/// Ten times the cost, and half again for the noise of single runs.
const MOST: f64 = 15.0;

fn compare(usual: usize, unit: &str, work: fn(usize) -> Times) {
    for ((what, small), (_, large)) in work(usual).into_iter().zip(work(usual * 10)) {
        let (what, peer) = (format!("{what}, {} {unit}", usual * 10), format!("at {usual}"));
        row(&what, large, &peer, small, Some(MOST));
    }
}

fn timed(world: &World, arguments: &[&str]) -> Duration {
    settle();
    time_command(&mut outboard(world, arguments))
}

pub fn files() {
    compare(50_000, "files", |count| {
        let world = repository::of(count);
        let first = Timeline::run(&world, &world.script(&[bash("true")])).first_result();
        settle();
        let searches = [
            ("Grep", json!({ "pattern": "need+le" })),
            ("Glob", json!({ "pattern": "**/file7*.rs" })),
        ];
        let calls = [changing_calls(31), searches.to_vec()].concat();
        let next = Timeline::run(&world, &world.script(&calls));
        let (steps, id) = (next.steps(), next.id());
        vec![
            ("a first session ready", first),
            ("the next session ready", next.first_result()),
            ("a Bash step", median(steps[..30].iter().copied())),
            ("a Grep step", steps[30]),
            ("a Glob step", steps[31]),
            ("`diff`", timed(&world, &["diff", id])),
            ("`apply`", timed(&world, &["apply", id])),
            ("`export`", timed(&world, &["export", id, "-o", "../export"])),
            ("`gc`", timed(&world, &["gc"])),
        ]
    });
}

pub fn steps() {
    compare(10_000, "steps", |count| {
        let world = World::new();
        let step = turn(&[bash("echo one line of output; echo $RANDOM > n.txt")]);
        let end = [json!({ "text": "Done." }), step.clone(), json!({ "text": "Done." })];
        let model = world.script_of(std::iter::repeat_n(step, count).chain(end).collect());
        let session = Timeline::run(&world, &model);
        let (id, late) = (session.id(), (count - 10).to_string());
        vec![
            ("the session", session.end()),
            ("`resume`", timed(&world, &["resume", id, "More."])),
            ("`show`", timed(&world, &["show", id])),
            ("`audit`", timed(&world, &["audit", id])),
            ("`export`", timed(&world, &["export", id, "-o", "../export"])),
            ("`replay`", timed(&world, &["replay", id])),
            ("`fork`", timed(&world, &["fork", id, "--at", &late])),
            ("`gc`", timed(&world, &["gc"])),
        ]
    });
}

pub fn file() {
    compare(1, "GB", |gigabytes| {
        let world = World::new();
        let calls = [
            bash("true"),
            (
                "Bash",
                json!({
                    "command": format!("head -c {gigabytes}GB /dev/urandom > large"),
                    "timeout": 600_000,
                }),
            ),
            bash("echo more >> large"),
            bash("echo other > small"),
        ];
        let session = Timeline::run(&world, &world.script(&calls));
        let steps = session.steps();
        vec![
            ("a step that writes a file", steps[0]),
            ("one that appends to it", steps[1]),
            ("one that leaves it alone", steps[2]),
            ("`apply`", timed(&world, &["apply", session.id()])),
        ]
    });
}
