//! `demo`, `doctor`, `init`, `trust`, `schema` and `completions`.

use crate::support::*;

#[test]
fn the_demo_survives_its_sandbox_whatever_surrounds_it() {
    as_each_user(|world| {
        let world = world.config("this is: [not a config");
        world.git(&["init", "-q", ".."]);
        let ran =
            world.run(&["demo"]).ok().says("scripted").says("✗ exit 1").says("the sandbox died");
        let ran = ran.says("running it again").says("the check passes").says("1 file changed");
        let ran = ran.prints("+++ b/seconds.sh").prints("10#$count");

        let offered = ran.stderr.lines().filter_map(|line| line.strip_prefix("  outboard "));
        let offered: Vec<&str> = offered.collect();
        assert_eq!(offered.len(), 3);
        offered.iter().for_each(|command| drop(world.shell(&format!("$OUTBOARD {command}")).ok()));
    });
}

#[test]
fn doctor_launches_a_sandbox_and_names_the_model() {
    as_each_user(|world| {
        world
            .run(&["doctor"])
            .ok()
            .prints(env!("CARGO_PKG_VERSION"))
            .prints("✓ landlock")
            .prints("! model");
        let world = world.env("ANTHROPIC_API_KEY", "not-a-real-key");
        let ran = world
            .run(&["doctor", "--fix", "--json"])
            .ok()
            .prints("anthropic/")
            .lacks("not-a-real-key");
        assert_eq!(ran.last("doctor")["ok"], true);
        world.config("modle: x").run(&["doctor"]).exits(1).prints("✗ config").prints("modle");
    });
}

#[test]
fn doctor_needs_no_project() {
    let world = World::ordinary();
    for place in ["~", "/"] {
        world.shell(&format!("cd {place} && $OUTBOARD doctor")).ok().prints("✓ config");
    }
    world.shell("cd ~ && $OUTBOARD doctor --verify").ok().prints("✓ host files");
    world.shell("cd ~ && $OUTBOARD exec -- true").exits(125).says("your home directory");
}

#[test]
fn where_no_sandbox_can_start_doctor_names_the_fix_and_hands_it_to_sudo() {
    let world = World::ordinary();
    world.write("../bin/sudo", "#!/bin/sh\necho \"$@\" > ../asked\nexit 1\n");
    // The limit belongs to a user namespace of the test's own.
    let confined = |command: &str| {
        world.shell(&format!(
            "chmod +x ../bin/sudo; PATH=$PWD/../bin:$PATH unshare --map-user=1000 --map-group=1000 \
             --keep-caps sh -c 'echo 0 > /proc/sys/user/max_user_namespaces && \
             setpriv --inh-caps=-all --ambient-caps=-all $OUTBOARD {command}'"
        ))
    };
    confined("exec -- true").exits(125).says("doctor");
    confined("doctor").exits(1).prints("✗ sandbox").prints("max_user_namespaces");
    assert!(!world.exists("../asked"));
    confined("doctor --fix").exits(1).says("max_user_namespaces").says("as root");
    assert!(world.read("../asked").starts_with("sh -c "));
}

#[test]
fn init_writes_a_config_that_trust_accepts() {
    let world = World::new().file("sub/package.json", "{}").committed();
    world.run(&["trust"]).exits(2).says("outboard.yaml");
    world.run(&["init", "-C", "sub"]).ok().prints("outboard trust");
    world.run(&["doctor"]).ok();

    world.write("outboard.yaml", "sandbox: { network: { allowed_hosts: [a.test] } }");
    world.run(&["init"]).exits(2).says("exists");
    world.run(&["exec", "--", "true"]).ok().says("outboard trust");
    world.run(&["trust"]).ok().prints("outboard.yaml");
    assert_eq!(world.run(&["exec", "--", "true"]).ok().stderr, "");
}

#[test]
fn schema_completions_and_help_need_no_state() {
    let world = World::new();
    let schema: Value = serde_json::from_slice(&world.run(&["schema"]).ok().stdout).unwrap();
    assert!(schema["properties"]["sandbox"].is_object());
    world.shell("source <($OUTBOARD completions bash) && complete -p outboard").ok();
    world.run(&["completions", "zsh"]).ok().prints("--allow-host");
    world.run(&["completions"]).exits(2);
    world.run(&["manual", "man/man1"]).ok();
    assert!(world.read("man/man1/outboard.1").contains(r"outboard\-serve(1)"));
    assert!(world.read("man/man1/outboard-memory-put.1").contains(r"\-\-base"));
    world.run(&["manual", "man/man1/outboard.1"]).exits(1).says("cannot write to");
    world.run(&["--help"]).ok().prints("resume");
    world.run(&[]).exits(2).says("resume");
    assert_eq!(world.state().read_dir().unwrap().count(), 0);
}
