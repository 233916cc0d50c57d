//! Fork, rewind and replay restore the conversation and the files together.

use outboard_testkit::provider::{Answer, Api, Provider};

use crate::providers::using;
use crate::support::*;

fn fork(world: &World, id: &str, step: &str) -> String {
    world.run(&["fork", id, "--at", step]).ok().out().split_whitespace().last().unwrap().to_owned()
}

fn state_bytes(world: &World) -> u64 {
    world.shell("du -sb \"$OUTBOARD_HOME\" | cut -f1").ok().out().trim().parse().unwrap()
}

#[test]
fn a_fork_and_a_rewind_see_the_files_and_the_conversation_of_their_step() {
    let look = || Answer::call("Bash", bash("pwd; cat n; git log --format=%s").1);
    let provider = Provider::queue([
        Answer::thinking("Hm.").and_call(
            "Bash",
            bash("mkdir sub; cd sub; echo one > n; git add n; git commit -qm first").1,
        ),
        Answer::call("Bash", bash("echo two >> n; git commit -qam second; cd ..").1),
        Answer::text("Both done."),
        look(),
        Answer::text("Seen."),
        look(),
        Answer::text("Seen."),
    ]);
    let world = using(&provider, Api::Messages, World::new().committed());
    let id = world.run(&["run", "--json", "Go."]).ok().id();
    let fork = fork(&world, &id, "1");
    world.run(&["rewind", &id, "--to", "1"]).ok();
    world.write("later.txt", "the user went on");

    for session in [&id, &fork] {
        let resumed = world.run(&["resume", "--json", session, "Look."]).ok();
        assert_eq!(resumed.output(2), "/workspace/sub\none\nfirst\nBegin");
        assert_eq!(resumed.result()["files"].as_array().unwrap().len(), 1, "{resumed}");
        let request = provider.requests().pop().unwrap();
        assert!(!request.mentions("Both done.") && request.mentions("new sandbox"));
        if session == &id {
            world.run(&["rm", &id]).ok();
            world.run(&["gc"]).ok();
        }
    }
    provider.assert_all_valid();
}

#[test]
fn a_large_file_costs_what_changed_a_fork_nothing_and_gc_gives_it_back() {
    let world = World::new();
    let run = world.play(&[bash("head -c 16000000 /dev/urandom > big")]).ok();
    world.run(&["gc"]).ok();
    let with_file = state_bytes(&world);
    fork(&world, &run.id(), "1");
    assert!(state_bytes(&world) < with_file + 200_000);

    let store = || {
        world
            .shell("du -sb \"$OUTBOARD_HOME/store\" | cut -f1")
            .out()
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    let before = store();
    let edit = world.script_of(json!([{ "text": "" }, { "text": "" }, turn(&[bash("echo x | cat - big > new; mv new big")])]));
    world.run(&["resume", "--model", &edit, &run.id(), "Edit."]).ok().says("big");
    assert!(store() < before + 4_000_000, "{before} grew to {}", store());

    for row in world.run(&["sessions", "--json"]).ok().json() {
        world.run(&["rm", row["session_id"].as_str().unwrap()]).ok();
    }
    world.run(&["gc"]).ok();
    assert!(state_bytes(&world) < with_file - 15_000_000);
}

#[test]
fn executing_a_recording_finds_a_changed_result_and_a_changed_file() {
    let world = World::new().config("sandbox: { env: { SAID: a, WRITTEN: a } }");
    let id = world
        .play(&[bash("time sleep 0.01; date +%T"), bash("echo $SAID"), bash("echo $WRITTEN > f")])
        .ok()
        .id();
    world.run(&["replay", "--execute", &id]).ok();

    let world = world.config("sandbox: { env: { SAID: b, WRITTEN: a } }");
    world.run(&["replay", &id]).ok();
    world.run(&["replay", "--execute", &id]).exits(1).prints("step 2").prints("\"b\"");
    let world = world.config("sandbox: { env: { SAID: a, WRITTEN: b } }");
    world.run(&["replay", "--execute", &id]).exits(1).prints("step 3").prints("f differs");
}

#[test]
fn a_damaged_blob_is_named_and_harms_no_other_session() {
    let world = World::new();
    let healthy = world.play(&[bash("echo fine > a")]).ok().id();
    let damaged = world.play(&[bash("head -c 3000000 /dev/urandom > big")]).ok().id();
    let pack = "$(find \"$OUTBOARD_HOME/store\" -path '*packs*' -type f -size +1M)";
    world.shell(&format!("printf damaged | dd of={pack} bs=1 seek=100000 conv=notrunc")).ok();

    world.run(&["apply", &damaged]).exits(1).says("is damaged");
    assert!(!world.exists("big"));
    world.run(&["apply", &healthy]).ok();
    assert_eq!(world.read("a"), "fine\n");
}

#[test]
fn calls_that_are_no_longer_on_record_are_not_passed_as_the_same() {
    let world = World::new();
    let script = world.script_of(json!({
        "turns": [turn(&[("Agent", json!({ "description": "help", "prompt": "Write." }))])],
        "agents": { "help": [turn(&[bash("echo a > a")])] },
    }));
    let id = world.run(&["run", "--json", "--model", &script, "Go."]).ok().id();
    let fork = fork(&world, &id, "1");
    world.run(&["replay", "--execute", &fork]).ok();
    world.run(&["rm", &id]).ok();
    world.run(&["replay", "--execute", &fork]).exits(1).prints("step 1 cannot be run again");
}
