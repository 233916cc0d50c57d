//! Steps beside a large memory.

use crate::measure::*;
use crate::repository::write_sources;
use crate::support::{World, bash, json};

pub fn many_files() {
    let (world, without) = (
        World::new(),
        World::new().config("memory: { project: off, team: off, user: off, skills: off }"),
    );
    let files = world.path("claude/memory");
    write_sources(&files, 10_000, "md");
    time_command(outboard(&world, &["memory", "import"]).arg(world.path("claude")));

    let calls: Vec<_> = (0..300).map(|step| bash(&format!("echo {step} > n.txt"))).collect();
    let step = |world: &World| {
        settle();
        median(Timeline::run(world, &world.script(&calls)).steps())
    };
    let (ours, theirs) = alternate(7, || step(&world), || step(&without));
    row("a Bash step beside 10,000 memory files", ours, "with none mounted", theirs, Some(1.1));

    let one_step = |world: &World| Timeline::run(world, &world.script(&calls[..1])).first_result();
    let (ours, theirs) = alternate(3, || one_step(&world), || one_step(&without));
    row("from the start to the first such step's result", ours, "with none mounted", theirs, None);

    let model =
        world.script(&vec![("Grep", json!({ "pattern": "need+le", "path": "/mnt/memory" })); 8]);
    let ours = || {
        let timeline = Timeline::run(&world, &model);
        assert!(
            timeline
                .results()
                .all(|(_, line)| line["output"].to_string().matches(".md").count() == 10)
        );
        median(timeline.steps())
    };
    let rg = || {
        median(
            (0..7).map(|_| time_command(world.program("rg").args(["-l", "need+le"]).arg(&files))),
        )
    };
    let (ours, theirs) = alternate(3, ours, rg);
    row("a Grep step over them", ours, "`rg -l`", theirs, Some(3.0));

    // A process reads a store from the database once, and then only what changes.
    let (ours, theirs) = alternate(3, || Timeline::run(&world, &model).first_result(), rg);
    row("from the start to the first Grep's result", ours, "`rg -l`", theirs, None);
}
