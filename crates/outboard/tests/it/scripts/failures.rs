//! Scripts that crash the interpreter or outlast it, and workers that are killed.

use rustix::process::{Pid, kill_process};

use super::language::expect;
use super::{ON, code, inner, start};
use crate::support::*;

const SPIN: &str = "await Write(file_path='made', content='x')\nwhile True: pass";
const NO_HURRY: &str = "limits: { script: { time: 1h } }";

pub fn workers(running: &Running) -> Vec<u32> {
    let is_worker = |pid: &u32| {
        let arguments = std::fs::read_to_string(format!("/proc/{pid}/cmdline"));
        arguments.is_ok_and(|arguments| arguments.contains("--script-worker"))
    };
    children(running.pid()).into_iter().filter(is_worker).collect()
}

#[test]
fn a_script_that_exhausts_the_interpreter_fails_alone() {
    let (sum, parentheses) = (["1"; 100_000].join("+"), "(".repeat(5_000) + &")".repeat(5_000));
    let cases = [
        (sum.as_str(), "nested"),
        (&parentheses, "SyntaxError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("'a' * 10**10", "limits.script.memory"),
        ("2 ** 10**10", "limits.script.memory"),
        ("x = []\nwhile True: x.append('a' * 50000 + str(len(x)))", "limits.script.memory"),
        ("import json\njson.loads('[' * 100000)", "recursion"),
        ("while True: print('a' * 1000)", "limits.script.output"),
        (
            "while True:\n    try: await Glob(pattern='/mnt/functions/x')\n    except: pass",
            "limits.script.calls",
        ),
        ("import datetime\nwhile True: datetime.date.today()", "limits.script.calls"),
        ("print('alive')\n1 / 0", "alive"),
    ];
    expect("limits: { script: { time: 10m, memory: 64m, calls: 5 } }", true, &cases);
}

#[test]
fn a_call_that_no_log_could_hold_fails_only_its_script() {
    // Six bytes each in JSON.
    expect(
        "",
        true,
        &[("await Write(file_path='x', content='\\1' * 6_000_000)", "32 MiB at once")],
    );
}

#[test]
fn a_very_deep_value_ends_at_most_its_own_script() {
    let deep = "x = []\nfor n in range(100000): x = [x]\n";
    let calls = [code(&format!("{deep}x")), code(&format!("{deep}len(repr(x))")), code("6 * 7")];
    assert_eq!(World::new().config(ON).play(&calls).ok().output(3), "42");
}

#[test]
fn a_script_that_ignores_the_interpreters_time_limit_is_killed() {
    let cases = [
        ("while True:\n    try:\n        while True: pass\n    except: pass", "limits.script.time"),
        ("x = 7 ** 3000000\nx * x * x * x * x * x * x * x * x", "limits.script.time"),
    ];
    expect("limits: { script: { time: 0.2s } }", true, &cases);
}

#[test]
fn a_script_computes_no_longer_than_its_session_may_work() {
    let world = World::new().config("limits: { time: 0.5s, script: { time: 1h } }");
    let ran = start(&world, &["--json"], "while True: pass").finish().exits(4);
    world.run(&["replay", &ran.id()]).ok();
    let world = world.config("limits: { script: { time: 0.1s } }");
    world.run(&["resume", &ran.id()]).exits(1).says("limits.script.time");
}

#[test]
fn a_confined_worker_that_is_killed_fails_only_its_own_call() {
    let world = World::new().config(&format!("{ON}\n{NO_HURRY}")).env("A_SECRET", "hidden");
    let mut running = world.start_playing(&[], &[code(SPIN), code("await Read(file_path='made')")]);
    running.expect("\"tool_result\"");
    let [worker] = workers(&running)[..] else { panic!("there is not one worker") };
    let about = |name| std::fs::read_to_string(format!("/proc/{worker}/{name}")).unwrap();
    assert!(about("status").contains("Seccomp:\t2"), "{}", about("status"));
    assert_eq!(about("environ"), "");

    kill_process(Pid::from_raw(worker as i32).unwrap(), Signal::KILL).unwrap();
    let ran = running.finish().ok();
    assert!(ran.output(1).contains("killed by signal 9"), "{ran}");
    assert_eq!(inner(&ran)[0]["tool"], "Write");
    assert_eq!(ran.output(2), "x");
    world.run(&["replay", &ran.id()]).ok();
}

#[test]
fn a_busy_worker_dies_with_its_owner() {
    let world = World::new().config(NO_HURRY);
    let mut running = start(&world, &["--json"], SPIN);
    let worker = workers(running.expect("\"tool_result\""))[0];
    running.signal(Signal::KILL);
    eventually("the worker to end", || process_state(worker).is_none().then_some(()));
}

#[test]
fn an_interrupt_ends_a_models_script() {
    let world = World::new().config(&format!("{ON}\n{NO_HURRY}"));
    let mut running = world.start_playing(&[], &[code(SPIN)]);
    running.expect("\"tool_result\"").signal(Signal::INT);
    let ran = running.finish().exits(130);
    assert_eq!(ran.step(1)["denial"]["code"], "interrupted");
    world.run(&["resume", &ran.id()]).ok().prints(ANSWER);
    world.run(&["replay", &ran.id()]).ok();
}
