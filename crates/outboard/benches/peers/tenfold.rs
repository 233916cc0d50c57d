//! The same work at the usual size and at ten times that. Nothing may grow faster than the job.

use std::time::Duration;

use crate::measure::*;
use crate::repository;
use crate::steps::changing_calls;
use crate::support::{World, bash, json, turn};

/// Each with the most that its ratio may be.
type Times = Vec<(&'static str, f64, Duration)>;

/// Ten times the cost, and half again for the noise of single runs.
const LINEAR: f64 = 15.0;
/// For work that is the same at any size, and so short that one run of it is noisy.
const FLAT: f64 = 3.0;

fn compare(usual: usize, unit: &str, work: fn(usize) -> Times) {
    for ((what, most, small), (.., large)) in work(usual).into_iter().zip(work(usual * 10)) {
        let (what, peer) = (format!("{what}, {} {unit}", usual * 10), format!("at {usual}"));
        row(&what, large, &peer, small, Some(most));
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
            ("a first session ready", LINEAR, first),
            ("the next session ready", LINEAR, next.first_result()),
            ("a Bash step", FLAT, median(steps[..30].iter().copied())),
            ("a Grep step", LINEAR, steps[30]),
            ("a Glob step", LINEAR, steps[31]),
            ("`diff`", FLAT, timed(&world, &["diff", id])),
            ("`apply`", FLAT, timed(&world, &["apply", id])),
            ("`export`", LINEAR, timed(&world, &["export", id, "-o", "../export"])),
            ("`gc`", LINEAR, timed(&world, &["gc"])),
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
            ("the session", LINEAR, session.end()),
            ("`resume`", LINEAR, timed(&world, &["resume", id, "More."])),
            ("`show`", LINEAR, timed(&world, &["show", id])),
            ("`audit`", LINEAR, timed(&world, &["audit", id])),
            ("`export`", LINEAR, timed(&world, &["export", id, "-o", "../export"])),
            ("`replay`", LINEAR, timed(&world, &["replay", id])),
            ("`fork`", LINEAR, timed(&world, &["fork", id, "--at", &late])),
            ("`gc`", LINEAR, timed(&world, &["gc"])),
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
            ("a step that writes a file", LINEAR, steps[0]),
            ("one that appends to it", LINEAR, steps[1]),
            ("one that leaves it alone", FLAT, steps[2]),
            ("`apply`", LINEAR, timed(&world, &["apply", session.id()])),
        ]
    });
}
