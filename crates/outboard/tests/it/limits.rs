//! Each limit trips and names itself, and the next command works. Every hog here is bounded.

use std::fs;
use std::path::Path;

use crate::support::*;

/// Holds 256 MiB until it is killed.
const HOG: &str = "dd if=/dev/zero bs=256M count=1 status=none > >(exec sleep 100)";

/// Plays `allowed`, `too_much`, and then `allowed` again.
#[track_caller]
fn check(world: &World, allowed: &str, too_much: &str, limit: &str) -> Ran {
    let allowed = bash(&format!("{allowed} && echo fine"));
    let ran = world.play(&[allowed.clone(), bash(too_much), allowed]).ok();
    assert!(ran.output(2).contains(limit), "{ran}");
    assert!(ran.output(1) == "fine" && ran.output(3).starts_with("fine"), "{ran}");
    ran
}

#[test]
fn memory() {
    as_each_user(|world| {
        let world = world.config("sandbox: { memory: 128m }");
        let small = "dd if=/dev/zero of=/dev/null bs=32M count=1 status=none";
        let ran = check(&world, small, HOG, "sandbox.memory: 128m");
        assert_eq!((&ran.step(2)["exit_code"], ran.output(3)), (&json!(137), "fine".into()));
        world.run(&["exec", "bash", "-c", HOG]).exits(137).says("sandbox.memory: 128m");
        world.run(&["exec", "bash", "-c", small]).ok().lacks("was reached");
    });
}

#[test]
fn a_background_task_that_trips_a_limit_is_told_of_by_a_later_call() {
    let world = World::new().config("sandbox: { memory: 128m }");
    let task = json!({ "command": format!("{HOG}; touch /tmp/over"), "run_in_background": true });
    let wait = bash("until [ -e /tmp/over ]; do sleep 0.01; done");
    let ran = world.play(&[("Bash", task), wait]).ok();
    assert!((ran.output(1) + &ran.output(2)).contains("sandbox.memory: 128m"), "{ran}");
}

#[test]
fn processes() {
    as_each_user(|world| {
        let fork = |count, nap| format!("for i in {{1..{count}}}; do sleep {nap} & done; wait");
        let world = world.config("sandbox: { pids: 24 }");
        check(&world, &fork(8, "0.05"), &fork(80, "100"), "sandbox.pids: 24");
    });
}

#[test]
fn cpu() {
    let spin = "while read -ra stat < /proc/$$/stat; (( stat[13] + stat[14] < 30 )); do :; done";
    let world = World::new().config("sandbox: { cpus: 2 }");
    world.run(&["exec", "bash", "-c", spin]).ok().lacks("slowed");
    let world = world.config("sandbox: { cpus: 0.1 }");
    world.run(&["exec", "bash", "-c", spin]).ok().says("(sandbox.cpus: 0.1) slowed");
}

#[test]
fn disk_throughput() {
    // /tmp may be in memory, where there is no disk to spare.
    let dir = tempfile::tempdir_in("/var/tmp").unwrap();
    let world = World::new().env("OUTBOARD_HOME", dir.path().to_str().unwrap());
    fs::write(dir.path().join("outboard.yaml"), "sandbox: { disk_throughput: 512k }").unwrap();
    // The rate is one that an emulated machine can exceed too.
    let write = "for i in 1 2 3; do head -c 384K /dev/zero > big; sleep 0.1; done; rm big";
    check(&world, "echo hi > small", write, "sandbox.disk_throughput: 512k/s");
}

#[test]
fn disk() {
    as_each_user(|world| {
        let world = world.config("sandbox: { disk: 4m }").file("old", vec![7; 6 << 20]);
        let world = world.file(".gitignore", "build/\n").committed();
        let fill = "mkdir build; for i in {1..20}; do head -c 512K /dev/zero > build/$i; done";
        let allowed = "rm -rf build /tmp/big && echo hi >> old";
        check(&world, allowed, &format!("{fill}; sleep 100"), "sandbox.disk: 4m");
        check(&world, allowed, "head -c 200M /dev/zero > /tmp/big", "sandbox.disk: 4m");
        let exec = world.run(&["exec", "bash", "-c", "head -c 200M /dev/zero > big"]);
        assert_ne!(exec.says("sandbox.disk: 4m").code, 0);
    });
}

#[test]
fn timeout() {
    let world = World::new().config("sandbox: { timeout: 3 }");
    check(&world, "true", "sleep 100", "3 s, the limit set by sandbox.timeout");
}

#[test]
fn commands_past_max_parallel_wait_their_turn() {
    let task = json!({ "command": "until [ -e /tmp/go ]; do sleep 0.01; done", "run_in_background": true });
    let second = |timeout: u32| ("Bash", json!({ "command": "echo ran", "timeout": timeout }));
    let stop = ("TaskStop", json!({ "task_id": "task_1" }));
    let world = World::new().config("sandbox: { max_parallel: 1 }");
    let ran = world.play(&[("Bash", task.clone()), second(200), stop, second(60_000)]).ok();
    assert!(
        ran.output(2).contains("sandbox.max_parallel") && ran.output(4).starts_with("ran"),
        "{ran}"
    );

    let world = world.config("sandbox: { max_parallel: 2 }");
    assert_eq!(world.play(&[("Bash", task), second(60_000)]).ok().output(2), "ran");
}

#[test]
fn doctor_and_the_session_say_what_stands_in_for_a_cgroup() {
    as_each_user(|world| {
        let world = world.config("sandbox: { memory: 128m }");
        let doctor = world.run(&["doctor", "--json"]).ok().prints("sandbox.memory is enforced by");
        let watchdog = "sandbox.memory is enforced by a watchdog";
        let session = world.play(&[bash("cat /proc/self/cgroup")]).ok();
        let has_cgroup = session.output(1).contains("/outboard-");
        let exec = world.run(&["exec", "true"]).ok();
        // Root's second user has no login session, and so no cgroup.
        let is_logged_in =
            world.shell("id -u").out().trim() == rustix::process::geteuid().as_raw().to_string();
        assert!(has_cgroup || !is_logged_in || std::env::var_os("OUTBOARD_TEST_CGROUP").is_none());
        for told in [doctor.out(), session.out(), exec.stderr] {
            assert_eq!(told.contains(watchdog), !has_cgroup, "{told}");
        }
    });
}

#[test]
fn a_limit_that_is_out_of_range_runs_nothing() {
    let ran = World::new().config("sandbox: { cpus: 0.001 }").run(&["exec", "echo", "it ran"]);
    assert_ne!(ran.says("cpus").lacks("it ran").code, 0);
}

#[test]
fn no_cgroup_outlives_a_killed_outboard() {
    fn exists(dir: &Path, name: &str) -> bool {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let mut dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        dirs.any(|entry| entry.file_name() == name || exists(&entry.path(), name))
    }
    let world = World::new().config("sandbox: { memory: 128m, pids: 50 }");
    let mut exec =
        world.spawn(&["exec", "bash", "-c", "cat /proc/self/cgroup; echo up; sleep 100"]);
    exec.expect("up\n").signal(Signal::KILL);
    let listed = exec.finish().out();
    let names = listed.lines().filter_map(|line| line.rsplit('/').next());
    let names = Vec::from_iter(names.filter(|name| name.starts_with("outboard-")));
    let has_watchdog = world.run(&["doctor", "--json"]).out().contains("enforced by a watchdog");
    assert!(has_watchdog || !names.is_empty(), "{listed}");
    for name in names {
        eventually(name, || (!exists(Path::new("/sys/fs/cgroup"), name)).then_some(()));
    }
}

#[test]
fn a_seccomp_profile_binds_commands_but_not_file_tools() {
    let world = World::new().config("sandbox: { security: { seccomp_profile: profile.json } }");
    let forbid = |names: &[&str]| {
        let entries = json!([{ "names": names, "action": "SCMP_ACT_KILL_PROCESS" }]);
        let profile = json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": entries });
        world.write(world.state().join("profile.json"), profile.to_string());
    };
    forbid(&["mkdir", "mkdirat"]);
    check(&world, "touch a", "mkdir d", "sandbox.security.seccomp_profile: profile.json");
    let write = ("Write", json!({ "file_path": "/workspace/d/a", "content": "hi" }));
    assert_eq!(world.play(&[write, bash("cat d/a")]).ok().output(2), "hi");

    forbid(&["execve"]);
    assert_ne!(world.run(&["exec", "true"]).says("profile.json: it forbids execve").code, 0);
}
