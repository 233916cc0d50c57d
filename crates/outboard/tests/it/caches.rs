//! Dependency caches, and the `cache` command.

use crate::support::{Ran, World, as_each_user};

const ALL: &str = "sandbox: { caches: [npm, pip, cargo] }";
const DIRS: &str = "$npm_config_cache $PIP_CACHE_DIR ~/.cargo/registry";

fn in_each_cache(world: &World, project: &str, command: &str) -> Ran {
    let script = format!("for dir in {DIRS}; do cd $dir && {command}; done");
    world.run(&["-C", project, "exec", "--", "bash", "-c", &script]).ok()
}

#[test]
fn a_cache_outlives_its_sandbox_for_its_own_project_only_until_it_is_cleared() {
    as_each_user(|world| {
        let world =
            world.file("../other/a", "").file("../home/.cargo/registry/hosts", "").config(ALL);
        // Go and others leave directories that cannot be written.
        in_each_cache(&world, ".", "mkdir kept && touch kept/file && chmod 500 kept");
        assert_eq!(in_each_cache(&world, ".", "ls").out(), "kept\nkept\nhosts\nkept\n");
        assert_eq!(in_each_cache(&world, "../other", "ls").out(), "hosts\n");
        assert_eq!(world.shell("cd; find . -type f").out(), "./.cargo/registry/hosts\n");

        world.run(&["cache"]).ok().prints("pip").prints("/other");
        world.run(&["cache", "clear"]).ok().prints("Removed 3 caches");
        world.run(&["cache", "ls"]).ok().prints("/other").lacks("/project");
        assert_eq!(in_each_cache(&world, ".", "ls").out(), "hosts\n");
        world.run(&["cache", "clear", "--all"]).ok().prints("Removed 6 caches");
        assert_eq!(world.run(&["cache", "--json"]).ok().out(), "");
    });
}

#[test]
fn a_cache_in_use_serves_a_second_sandbox_and_is_not_removed() {
    let world = World::new().config(ALL);
    let script = format!("echo ready; read; for dir in {DIRS}; do touch $dir/late || exit; done");
    let mut first = world.spawn(&["exec", "--", "bash", "-c", &script]);
    first.expect("ready");
    in_each_cache(&world, ".", "touch second");
    world.run(&["cache", "clear"]).exits(1).prints("Removed 0 caches").says("npm cache");
    assert!(world.run(&["cache", "--json"]).json().iter().all(|cache| cache["in_use"] == true));
    first.send("\n");
    first.finish().ok();
    assert_eq!(in_each_cache(&world, ".", "ls").out(), "late\nsecond\nlate\nsecond\nlate\n");
}

#[test]
fn an_expired_cache_goes_at_its_next_use_or_at_gc() {
    let world = World::new().config("sandbox: { caches: [npm, pip, cargo], cache_expiry: 1ms }");
    in_each_cache(&world, ".", "touch old; sleep 0.01");
    assert_eq!(in_each_cache(&world, ".", "ls; sleep 0.01").out(), "");
    assert_eq!(world.run(&["cache", "--json"]).json().len(), 3);
    world.run(&["gc"]).ok();
    assert_eq!(world.run(&["cache", "--json"]).json().len(), 0);

    let world = world.config(ALL);
    in_each_cache(&world, ".", "touch new");
    world.run(&["gc"]).ok();
    assert_eq!(in_each_cache(&world, ".", "ls").out(), "new\nnew\nnew\n");
}
