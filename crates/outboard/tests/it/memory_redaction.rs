//! `audit redact` of a secret that reached shared memory.

use crate::memory_commands::put;
use crate::memory_sessions::{MEANWHILE, around, cat, read, write};
use crate::support::*;

const SECRET: &str = "sk-live-0123456789abcdef";
const NOTES: &str = "/mnt/memory/project/notes.md";

#[test]
fn a_secret_leaves_every_version_of_the_sessions_files_and_others_are_named() {
    let world = World::new().config("memory: { team: review }");
    let latin1 = [b"caf\xe9 ", SECRET.as_bytes()].concat();
    world.run_with_input(&["memory", "put", "user/read.md"], latin1).ok();
    put(&world, "user/other.md", format!("{SECRET}\n")).ok();
    let id = world
        .play(&[
            read("/mnt/memory/user/read.md"),
            write(NOTES, &format!("{SECRET}\n")),
            write("/mnt/memory/team/proposed.md", SECRET),
        ])
        .ok()
        .id();
    put(&world, "project/notes.md", format!("{SECRET}\nlater\n")).ok();

    let ran = world.run_with_input(&["audit", "redact", &id], SECRET).ok().lacks(SECRET);
    ran.prints(&format!("2 versions of {NOTES}")).says("/mnt/memory/user/other.md");
    assert_eq!([cat(&world, "3"), cat(&world, NOTES)], ["[redacted]\n", "[redacted]\nlater\n"]);
    assert_eq!(world.run(&["memory", "cat", "user/read.md"]).stdout, b"caf\xe9 [redacted]");
    world.run(&["memory", "proposals"]).ok().prints("+[redacted]");
    assert_eq!(cat(&world, "user/other.md"), format!("{SECRET}\n"));
    world.run(&["replay", "--execute", &id]).ok();

    let reader = world.play(&[read("/mnt/memory/user/other.md")]).ok().id();
    world.run_with_input(&["audit", "redact", &reader], SECRET).ok().lacks("other memory");
    world.run(&["memory", "log", "-p"]).ok().lacks(SECRET);
    world.shell(&format!("grep -rq {SECRET} \"$OUTBOARD_HOME\"")).exits(1);
    world.run(&["audit", "verify"]).ok();
}

#[test]
fn a_running_session_does_not_write_a_redacted_secret_back() {
    let world = World::new();
    let id = world.play(&[write(NOTES, &format!("key {SECRET}\n"))]).ok().id();
    let calls = [bash(MEANWHILE), bash(&format!("echo more >> {NOTES}"))];
    let (world, _) = around(world, &calls, |world| {
        world.run_with_input(&["audit", "redact", &id], SECRET).ok();
    });
    assert_eq!(cat(&world, NOTES), "key [redacted]\nmore\n");
}

#[test]
fn a_redaction_does_not_vouch_for_an_agents_skill() {
    let world =
        World::new().config("profiles: { p: {} }\npermissions: { profile: { Skill(s): p } }");
    let id = world.play(&[write("/mnt/skills/s/SKILL.md", &format!("Use {SECRET}."))]).ok().id();
    world.run_with_input(&["audit", "redact", &id], SECRET).ok();
    let run = world.play(&[("Skill", json!({ "skill": "s" }))]).ok();
    run.prints("Use [redacted].").prints("no person has accepted");
}
