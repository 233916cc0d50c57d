//! `doctor --verify`. The conformance suite runs it on every backend.

use crate::support::*;

fn with_status(ran: &Ran, status: &str) -> Vec<String> {
    let report = ran.last("verify");
    let checks = report["checks"].as_array().unwrap().iter().filter(|it| it["status"] == status);
    checks.map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_check_holds_and_nothing_of_the_users_is_used_or_left() {
    let world = World::new().env("OUTBOARD_DATABASE_URL", "postgres://unused.test/");
    let world = world.config("permissions: { deny: [Bash] }\nsandbox: { setup: ['false'] }");
    world.write(world.home().join(".claude/settings.json"), r#"{"permissions":{"ask":["Read"]}}"#);
    world.write(world.path("tmp/kept"), "");
    let ran = world.shell("TMPDIR=$PWD/../tmp $OUTBOARD doctor --verify").ok();
    assert_eq!(ran.out().matches('✓').count(), 15, "{ran}");
    assert_eq!(ran.out().matches("control: ").count(), 15, "{ran}");
    let left = world.shell("cd ..; find project state tmp -mindepth 1").out();
    assert_eq!(left, "state/outboard.yaml\ntmp/kept\n");
}

#[test]
fn a_canary_that_the_sandbox_can_read_fails_its_checks() {
    // A directory in PATH is shown inside, read-only.
    let world = World::ordinary();
    world.write(world.path("shown/tool"), "");
    let shown = world.path("shown").display().to_string();
    let world = world.env("TMPDIR", &shown).env("PATH", &format!("{shown}:/usr/bin:/bin"));
    let ran = world.run(&["doctor", "--verify", "--json"]).exits(1);
    assert_eq!(with_status(&ran, "failed"), ["host files", "links"]);
    assert_eq!(ran.last("verify")["ok"], false);
}

#[test]
fn a_probe_that_cannot_work_proves_nothing() {
    let world = World::ordinary();
    world.write(world.path("shown/grep"), "#!/bin/sh\n");
    world.shell("chmod +x ../shown/grep").ok();
    let path = format!("{}:/usr/bin:/bin", world.path("shown").display());
    let ran = world.env("PATH", &path).run(&["doctor", "--verify", "--json"]).exits(1);
    let blind = ["host files", "hidden files", "variables", "processes", "secrets"];
    assert_eq!(with_status(&ran, "unproven"), blind);
}

#[test]
fn a_backend_that_cannot_be_checked_is_refused_with_the_way_out() {
    let world = World::new();
    world.run(&["doctor", "--verify", "--sandbox", "wasm"]).exits(2).says("--sandbox native");
    world.run(&["doctor", "--verify", "--sandbox", "docker"]).exits(2).says("sandbox.image");
    world.run(&["doctor", "--verify", "--fix"]).exits(2);
}
