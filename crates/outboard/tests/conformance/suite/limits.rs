//! Each limit trips and names itself, and the same sandbox goes on. Every hog here is bounded.

use outboard_config::backend::{CPUS, DISK, DISK_THROUGHPUT, MEMORY, PIDS, SECCOMP_PROFILE};

use super::*;

/// Plays `allowed`, `too_much`, and then `allowed` again.
#[track_caller]
fn check(fixture: &dyn Fixture, feature: Feature, world: World, allowed: &str, too_much: &str) {
    let Some(world) = unless_refused(fixture, feature, world) else { return };
    let allowed = bash(&format!("{allowed} && echo fine"));
    let run = world.play(&[allowed.clone(), bash(too_much), allowed]).ok().lacks("\"died\"");
    has(&run, 2, &[&format!("({}: ", feature.name)]);
    assert!([1, 3].iter().all(|step| run.output(*step).starts_with("fine")), "{run}");
}

fn limited(fixture: &dyn Fixture, key: &str) -> World {
    configure(fixture, fixture.world(), key, "")
}

pub fn memory(fixture: &dyn Fixture) {
    let take = |megabytes, times| {
        format!("dd if=/dev/zero of=/dev/null bs={megabytes}M count={times} 2> /dev/null")
    };
    check(fixture, MEMORY, limited(fixture, "memory: 256m"), &take(16, 1), &take(400, 200));
}

pub fn processes(fixture: &dyn Fixture) {
    let few = "for i in 1 2 3 4; do sleep 0.05 & done; wait";
    // A plain sh gives up at the first refusal, and what it has started is still there afterwards.
    let many = "sh -c 'for i in $(seq 100); do sleep 100 & done; wait'; kill 0";
    let few = format!("{{ {few}; }} 2> /dev/null");
    check(fixture, PIDS, limited(fixture, "pids: 24"), &few, many);
}

pub fn cpu(fixture: &dyn Fixture) {
    let spin = "while read -r line < /proc/$$/stat; set -- $line; [ $((${14} + ${15})) -lt 30 ]; do :; done";
    let Some(world) = unless_refused(fixture, CPUS, limited(fixture, "cpus: 0.1")) else { return };
    // While the machine is so busy that a command gets less than its limit, nothing slows it.
    let run = eventually("a command that the limit slows", || {
        let run = world.play(&[bash(spin), bash("echo fine")]).ok().lacks("\"died\"");
        run.output(1).contains(&format!("({}: ", CPUS.name)).then_some(run)
    });
    assert!(run.output(2).starts_with("fine"), "{run}");
}

pub fn disk(fixture: &dyn Fixture) {
    let fill = "dd if=/dev/zero of=/tmp/big bs=1M count=200";
    check(fixture, DISK, limited(fixture, "disk: 4m"), "rm -f /tmp/big && echo hi > a", fill);
}

pub fn disk_throughput(fixture: &dyn Fixture) {
    // /tmp may be in memory, where there is no disk to spare.
    let world = fixture.world();
    let home = world.shell("mktemp -d -p /var/tmp").ok().out().trim().to_owned();
    // Well below what an emulated machine writes on a busy host.
    let world = configure(fixture, world, "disk_throughput: 2m", "");
    world.shell(&format!("cp -a \"$OUTBOARD_HOME\"/. {home}")).ok();
    let write = "for i in 1 2 3; do dd if=/dev/zero of=big bs=1M count=2; sleep 0.1; done; rm big";
    check(fixture, DISK_THROUGHPUT, world.env("OUTBOARD_HOME", &home), "echo hi > small", write);
    std::fs::remove_dir_all(home).unwrap();
}

pub fn system_calls(fixture: &dyn Fixture) {
    let world = limited(fixture, "security: { seccomp_profile: profile.json }");
    let entries = json!([{ "names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_KILL_PROCESS" }]);
    let profile = json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": entries });
    world.write(world.state().join("profile.json"), profile.to_string());
    check(fixture, SECCOMP_PROFILE, world, "touch a", "/bin/mkdir d");
}
