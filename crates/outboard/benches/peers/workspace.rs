//! Getting a large repository ready, and searching it.

use std::time::Duration;

use crate::measure::*;
use crate::repository;
use crate::support::{World, bash, json};

pub fn git_status(world: &World) -> Duration {
    time_command(world.program("git").arg("status"))
}

pub fn grep() {
    let world = repository::large();
    let model = world.script(&vec![("Grep", json!({ "pattern": "need+le" })); 6]);
    let ours = || {
        let timeline = Timeline::run(&world, &model);
        assert!(
            timeline
                .results()
                .all(|(_, line)| line["output"].to_string().matches(".rs").count() == 50)
        );
        settle();
        median(timeline.steps())
    };
    let rg =
        || median((0..5).map(|_| time_command(world.program("rg").args(["-l", "need+le", "."]))));
    let (ours, theirs) = alternate(3, ours, rg);
    row("a Grep step on 50,000 files", ours, "`rg -l`", theirs, Some(1.2));
}

pub fn ready() {
    let world = repository::large();
    first_and_next(&world, "50,000 files");
    let exec = || time_command(&mut outboard(&world, &["exec", "--", "true"]));
    let (ours, theirs) = alternate(11, exec, || git_status(&world));
    row("`outboard exec -- true` there", ours, "`git status`", theirs, None);
}

pub fn ready_with_ignored_files() {
    let world = repository::large();
    repository::add_ignored_files(&world);
    first_and_next(&world, "the same and 3 GB ignored");
}

/// Ready is when a first Bash call has run and its checkpoint is committed.
fn first_and_next(world: &World, what: &str) {
    let model = world.script(&[bash("true")]);
    // Nothing is deleted between rounds: ext4 is slow to reuse the inodes of deleted files.
    let round = std::cell::Cell::new(0);
    let first = || {
        round.set(round.get() + 1);
        std::fs::rename(world.state(), world.path(&format!("state{}", round.get())))
            .expect("it exists");
        settle();
        Timeline::run(world, &model).first_result()
    };
    let copy = || {
        settle();
        time_command(
            world.program("cp").args(["-a", "."]).arg(world.path(&format!("copy{}", round.get()))),
        )
    };
    let (ours, theirs) = alternate(3, first, copy);
    row(&format!("a first session ready, {what}"), ours, "`cp -a`", theirs, Some(1.5));

    settle();
    let mut ends = Vec::new();
    let next = || {
        let timeline = Timeline::run(world, &model);
        ends.push(timeline.end());
        timeline.first_result()
    };
    let (ours, theirs) = alternate(11, next, || git_status(world));
    row(&format!("the next session ready, {what}"), ours, "`git status`", theirs, Some(2.0));
    row("that session ended, with its full scan", median(ends), "`git status`", theirs, None);
}
