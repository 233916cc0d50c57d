//! Real `kill -9`s of Outboard and of its sandboxes.
//!
//! `OUTBOARD_KILLS` sets how many the random test makes; `cargo xtask kills` does 500.

use std::time::Duration;

use outboard_testkit::provider::{Answer, Api, Provider};
use rustix::process::{Pid, kill_process};

use crate::providers::using;
use crate::support::*;

/// Outboard's child is the monitor, and its child the guest.
fn guest(running: &Running) -> Option<u32> {
    children(running.pid()).into_iter().flat_map(children).next()
}

fn kill(pid: u32) -> bool {
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).is_ok()
}

fn all_end(pids: &[u32]) {
    eventually("the sandbox's processes to end", || {
        pids.iter().all(|pid| process_state(*pid).is_none()).then_some(())
    });
}

pub fn wait_for_sleep(running: &Running) -> u32 {
    let is_sleep = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n")
    };
    eventually("a sleep in the sandbox", || descendants(running.pid()).into_iter().find(is_sleep))
}

/// Ends the `sleep` that the present command waits in.
fn wake(running: &Running) {
    let sleep = wait_for_sleep(running);
    kill(sleep);
    all_end(&[sleep]);
}

const APPEND_AND_WAIT: &str = "echo x >> n.txt; { sleep 600; } 2>/dev/null; cat n.txt";

#[test]
fn random_kills_lose_no_line_and_repeat_none() {
    let kills: u32 = std::env::var("OUTBOARD_KILLS").map_or(16, |kills| kills.parse().unwrap());
    let mut dice = fastrand::Rng::with_seed(7);
    let (mut of_outboard, mut of_sandbox) = (0, 0);
    while of_outboard + of_sandbox < kills {
        let world = if dice.bool() { World::new() } else { World::ordinary() }.committed();
        let calls: Vec<Call> = (1..=40)
            .map(|n| bash(&format!("echo {n} >> lines.txt; sleep 0.00{}", n % 7)))
            .collect();
        let mut running = world.start_playing(&[], &calls);
        let id = running.id();
        // A call fails at the third death of its sandbox, so a step must finish between pairs.
        let mut sandbox_kills_left = 2;
        let mut victims = Vec::new();
        let finished = loop {
            std::thread::sleep(Duration::from_micros(dice.u64(0..120_000)));
            victims.extend(descendants(running.pid()));
            if process_state(running.pid()).is_none() || of_outboard + of_sandbox >= kills {
                break running.finish().ok();
            }
            if dice.bool() {
                if sandbox_kills_left > 0 && guest(&running).is_some_and(kill) {
                    (of_sandbox, sandbox_kills_left) = (of_sandbox + 1, sandbox_kills_left - 1);
                }
                continue;
            }
            running.signal(Signal::KILL);
            let killed = running.finish();
            of_outboard += u32::from(killed.code == -9);
            if killed.out().contains("\"tool_result\"") && !killed.out().contains("\"died\"") {
                sandbox_kills_left = 2;
            }
            running = world.spawn(&["resume", "--json", &id]);
        };
        assert_eq!(finished.result()["steps"], 40, "{finished}");
        world.run(&["apply", &id]).ok();
        assert_eq!(world.read("lines.txt"), (1..=40).map(|n| format!("{n}\n")).collect::<String>());
        assert_eq!(world.git(&["status", "--short"]), "?? lines.txt\n");
        world.run(&["replay", &id]).ok();
        all_end(&victims);
        let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
        assert!(!mounts.contains(world.state().to_str().unwrap()));
    }
    println!("{of_outboard} kills of Outboard and {of_sandbox} of its sandbox");
}

#[test]
fn a_sandbox_that_is_killed_as_it_starts_is_replaced() {
    let world = World::new();
    let running = world.start_playing(&[], &[bash(APPEND_AND_WAIT)]);
    // With no pause between looks, since a start takes a few milliseconds.
    let first = loop {
        assert!(process_state(running.pid()).is_some(), "{}", running.finish());
        if let Some(guest) = guest(&running).filter(|guest| kill(*guest)) {
            break guest;
        }
    };
    all_end(&[first]);
    wake(&running);
    assert_eq!(running.finish().ok().output(1), "x");
}

#[test]
fn after_a_kill_the_call_runs_once_and_the_provider_accepts_what_follows() {
    for api in Api::ALL {
        let first = Answer::thinking("Hm.")
            .and_call("Bash", bash(APPEND_AND_WAIT).1)
            .and_call("Bash", bash("echo two").1);
        let provider = Provider::queue([first, Answer::text("Hello.")]);
        let world = using(&provider, api, World::new());
        let mut running = world.spawn(&["run", "--json", "--model", api.model(), "Go."]);
        let id = running.id();
        wait_for_sleep(&running);
        world.run(&["resume", &id]).exits(1).says(&format!("pid {}", running.pid()));

        let sandbox = descendants(running.pid());
        running.signal(Signal::KILL);
        running.finish();
        let resumed = world.spawn(&["resume", "--json", &id, "hi"]);
        wake(&resumed);
        resumed.finish().ok();
        all_end(&sandbox);
        provider.assert_all_valid();
        let last = provider.requests().pop().unwrap();
        assert!(last.results() == ["x", "two"] && last.mentions("hi"), "{:?}", last.items);
    }
}

#[test]
fn a_killed_sub_agent_goes_on_as_the_same_child() {
    let world = World::new();
    let script = world.script_of(json!({
        "turns": [turn(&[("Agent", json!({ "description": "help", "prompt": "Append." }))]), turn(&[bash("cat first.txt n.txt")])],
        "agents": { "help": [turn(&[bash("echo first >> first.txt")]), turn(&[bash(APPEND_AND_WAIT)]), { "text": "Appended." }] },
    }));
    let mut running = world.spawn(&["run", "--json", "--model", &script, "Go."]);
    let id = running.id();
    wait_for_sleep(&running);
    running.signal(Signal::KILL);
    running.finish();

    let resumed = world.spawn(&["resume", "--json", &id]);
    wake(&resumed);
    let resumed = resumed.finish().ok();
    assert_eq!([resumed.output(1), resumed.output(2)], ["Appended.", "first\nx"]);
    let sessions = world.run(&["sessions", "--all", "--json"]).ok().json();
    assert_eq!(sessions.iter().filter(|row| row["kind"] == "sub_agent").count(), 1);
}

#[test]
fn a_dead_sandbox_is_replaced_twice_and_the_third_death_fails_the_call() {
    let world = World::new();
    let mut running = world.start_playing(
        &[],
        &[bash("echo kept > a; echo lost > /tmp/t"), bash(APPEND_AND_WAIT), bash("ls . /tmp/t")],
    );
    for _ in 0..3 {
        let sleep = wait_for_sleep(&running);
        kill(guest(&running).unwrap());
        all_end(&[sleep]);
        running.expect("\"died\"");
    }
    let run = running.finish().ok();
    assert_eq!(run.step(2)["denial"]["code"], "sandbox_died");
    assert!(run.output(3).contains("No such file") && run.output(3).ends_with(".:\na"), "{run}");
    assert!(run.last("notice")["text"].as_str().unwrap().contains("was replaced"), "{run}");
}

#[test]
fn a_sandbox_is_frozen_while_the_model_thinks_and_released_when_idle() {
    let world = World::new().file(".gitignore", "/built\n").committed();
    let script = world.script_of(json!([
        turn(&[bash("mkdir built; echo saved > built/x; touch /tmp/t")]),
        { "delay_ms": 600_000, "text": "never" },
    ]));
    let mut running = world.spawn(&["run", "--json", "--model", &script, "Go."]);
    running.expect("tool_result");
    let (guest, sandbox) = (guest(&running).unwrap(), descendants(running.pid()));
    eventually("the guest to be frozen", || (process_state(guest) == Some('T')).then_some(()));
    running.signal(Signal::KILL);
    all_end(&sandbox);

    let world = world.config("sandbox: { idle: 1s }");
    let mut running = world.spawn(&["run", "--json", "--model", &script, "Go."]);
    let id = running.id();
    running.expect("\"released\"");
    assert_eq!(descendants(running.pid()), [0; 0]);
    running.signal(Signal::KILL);
    running.finish();

    let next =
        world.script_of(json!([{ "text": "played" }, turn(&[bash("cat built/x; ls /tmp/t")])]));
    let resumed = world.run(&["resume", "--json", "--model", &next, &id]).ok();
    assert!(
        resumed.output(2).contains("saved\n") && resumed.output(2).contains("No such file"),
        "{resumed}"
    );
}

#[test]
fn a_running_process_keeps_its_sandbox_thawed() {
    let world = World::new();
    let script = world.script_of(json!([
        turn(&[bash("(sleep 0.1; touch done) &")]),
        { "delay_ms": 300, "calls": turn(&[bash("until [ -e done ]; do sleep 0.01; done; setsid sleep 600 &")])["calls"] },
        { "delay_ms": 600_000, "text": "never" },
    ]));
    let mut running = world.spawn(&["run", "--json", "--model", &script, "Go."]);
    running.expect("tool_result").expect("tool_result");
    let guest = guest(&running).unwrap();
    std::thread::sleep(Duration::from_millis(200));
    assert_ne!(process_state(guest), Some('T'));
    wake(&running);
    eventually("the guest to be frozen", || (process_state(guest) == Some('T')).then_some(()));
}

#[test]
fn sessions_that_fail_leave_nothing_and_spare_a_neighbour() {
    let world = World::new().file("a.txt", "a\n");
    let neighbour = world.start_playing(&[], &[bash(APPEND_AND_WAIT)]);
    wait_for_sleep(&neighbour);

    let mut doomed =
        world.spawn(&["exec", "--", "sh", "-c", "touch left-behind; echo up; sleep 600"]);
    doomed.expect("up");
    let sandbox = descendants(doomed.pid());
    doomed.signal(Signal::KILL);
    all_end(&sandbox);
    for _ in 0..5 {
        world.run(&["exec", "--", "sh", "-c", "touch left-behind; false"]).exits(1);
    }
    world.run(&["gc"]).ok();
    assert_eq!(world.shell("find \"$OUTBOARD_HOME\" -name left-behind").out(), "");

    wake(&neighbour);
    let neighbour = neighbour.finish().ok();
    assert_eq!((neighbour.output(1), neighbour.all("sandbox").len()), ("x".to_owned(), 2));
}
