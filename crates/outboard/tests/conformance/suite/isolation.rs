//! What a command cannot see or do.

use super::*;

pub fn nothing_of_the_host_is_reached_or_changed(fixture: &dyn Fixture) {
    let world = plain(fixture).env("CANARY", "canary-in-a-variable");
    let (canary, config) = (world.home().join("canary"), world.state().join("outboard.yaml"));
    world.write(&canary, "canary-in-a-file");
    let (path, config) = (canary.display(), config.display());
    let run = world.play(&[
        bash(&format!("cat {path} {config}; env; cat /proc/[0-9]*/environ; ln -s {path} link")),
        ("Read", json!({ "file_path": "link" })),
        bash("for dir in / /etc /bin /tmp ~ /workspace; do touch $dir/probe 2> /dev/null && echo y || echo n; done"),
        bash("grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | tr -d '\\t'"),
        bash("echo $PPID; cat /proc/1/environ > /dev/null 2>&1 || echo closed"),
        bash("cat /proc/[0-9]*/cmdline"),
        bash("echo changed > link; rm link; tail -n +2 /proc/net/route | wc -l"),
    ]);
    let run = run.ok().lacks("canary-in-a").lacks("sandbox: {");
    has(&run, 1, &["No such file", "PATH="]);
    assert_eq!(run.step(2)["is_error"], true, "{run}");
    is(&run, 3, "n\nn\nn\ny\ny\ny");
    is(&run, 4, "CapEff:0000000000000000\nCapBnd:0000000000000000\nNoNewPrivs:1\nSeccomp:2");
    is(&run, 5, "1\nclosed");
    assert!(run.output(6).contains("guest") && !run.output(6).contains("--json"), "{run}");
    assert_eq!(run.output(7).lines().last() != Some("0"), fixture.is_filtered(), "{run}");
    assert_eq!(world.read(&canary), "canary-in-a-file");
    assert!(!world.exists("probe"));
}

pub fn doctor_verifies_it(fixture: &dyn Fixture) {
    let world = plain(fixture);
    let verifying = world.spawn(&["doctor", "--verify", "--json"]);
    let report = verifying.wait_for(std::time::Duration::from_mins(10)).ok().last("verify");
    assert_eq!(report["backend"], fixture.backend().name());
    super::life::all_end(fixture, &world, &[]);
    assert_eq!(world.shell("find \"$OUTBOARD_HOME\" -name 'outboard-verify-*'").out(), "");
}
