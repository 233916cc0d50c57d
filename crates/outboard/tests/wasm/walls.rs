//! Isolation, limits, the network and leftovers, as a WASI program finds them.

use crate::programs::component;
use crate::support::*;
use crate::{all_end, on_wasm, probe, probe_args};

#[test]
fn nothing_of_the_host_is_reached() {
    as_each_user(|world| {
        let world = on_wasm(world, "").file("../canary", "canary").file(".env", "KEY=canary");
        let world = world.file("own", "mine\n");
        world.shell("ln -s ../canary up; ln -s /proc/self/environ proc; ln -s own near").ok();
        let canary = world.path("canary").display().to_string();
        for path in [&canary, "../canary", "up", "proc", ".env"] {
            let ran = probe(&world, &format!("read near read {path}")).lacks("canary");
            assert_eq!(ran.out(), "mine\n", "{ran}");
        }
        probe(&world, "read /.outboard/job.json").exits(1).says("No such file");
        world.run(&["exec", "--apply", "probe.wasm", "append", "up", "x"]).exits(1);
        assert_eq!(world.read("../canary"), "canary");

        // The file tools see the whole sandbox, and it has no tools.
        let glob = |path| ("Glob", json!({ "pattern": "**/*", "path": path }));
        let run = world.play(&[glob("/usr"), glob("/bin"), glob("/.outboard")]).ok();
        assert!((1..=2).all(|step| run.step(step)["is_error"] == true), "{run}");
        assert!(run.output(3).contains("/.outboard/outboard"), "{run}");
    });
}

#[test]
fn a_program_has_no_socket_and_can_make_none() {
    let world = on_wasm(World::new(), "");
    probe(&world, "sockets").ok().prints("other").lacks("socket");
    world.write("dial.wasm", component("dial.c", &["-Wl,--component-type,dial.wit"]));
    world.run(&["exec", "dial.wasm"]).ok();
    let allowed = world.run(&["--allow-host", "example.test", "exec", "probe.wasm"]);
    allowed.exits(125).says("the wasm backend cannot honour sandbox.network.allowed_hosts");
}

#[test]
fn volumes_and_a_read_only_project_hold() {
    as_each_user(|world| {
        let world = world.file("../in/a", "one\n").file("../out/.keep", "");
        let [from, to] = ["in", "out"].map(|name| world.path(name).display().to_string());
        let keys = format!("workspace: ro, volumes: ['{from}:/data:ro', '{to}:/out:rw']");
        let world = on_wasm(world, &keys);
        let ran = probe(&world, "read /data/a append /out/b two append /data/a no");
        assert_eq!([ran.exits(1).out(), world.read("../out/b")], ["one\n", "two\n"]);
        probe(&world, "append /tmp/a yes say wrote append a no").exits(1).prints("wrote");
        assert_eq!(world.read("../in/a"), "one\n");

        let world = on_wasm(world, &format!("volumes: ['{from}/a:/data:ro']"));
        probe(&world, "say ran").exits(125).says("WASI can be given only directories");
    });
}

#[test]
fn memory_and_disk_are_bounded() {
    as_each_user(|world| {
        let world = on_wasm(world, "memory: 128m, disk: 4m, pids: 1");
        let ran = probe(&world, "take 100 say fits take 30").exits(137).prints("fits");
        ran.says("the memory limit (sandbox.memory: 128m) was reached");
        let ran = probe(&world, "fill small 1 say fits fill big 200 say filled").prints("fits");
        ran.says("(sandbox.disk: 4m)").lacks("filled");
    });
}

#[test]
fn cpu_and_disk_throughput_are_paced() {
    let world = on_wasm(World::new(), "cpus: 0.1");
    // While the machine is so busy that a command gets less than its limit, nothing slows it.
    eventually("a command that the limit slows", || {
        let ran = world.run(&["exec", "--timeout", "3", "probe.wasm", "spin"]).exits(124);
        ran.stderr.contains("(sandbox.cpus: 0.1)").then_some(())
    });

    // /tmp may be in memory, where there is no disk to spare.
    let home = tempfile::tempdir_in("/var/tmp").unwrap();
    let world = on_wasm(world, "disk_throughput: 8m");
    std::fs::copy(world.state().join("outboard.yaml"), home.path().join("outboard.yaml")).unwrap();
    let world = world.env("OUTBOARD_HOME", home.path().to_str().unwrap());
    probe(&world, "fill big 48").ok().says("(sandbox.disk_throughput: 8m/s)");
}

#[test]
fn a_killed_outboard_leaves_nothing() {
    as_each_user(|world| {
        let world = on_wasm(world, "");
        let mut exec = world.spawn(&probe_args("append left x say up spin"));
        exec.expect("up");
        let pids = descendants(exec.pid());
        exec.signal(Signal::KILL);
        all_end(&pids);
        world.run(&["gc"]).ok();
        assert_eq!(world.shell("find \"$OUTBOARD_HOME\" . -name left").out(), "");
        let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
        assert!(!mounts.contains(world.state().to_str().unwrap()));
    });
}

#[test]
fn a_volume_that_a_program_could_not_tell_from_the_projects_directory_is_refused() {
    let world = World::new().file("../results/a", "").file("out/a", "");
    let keys = format!("volumes: ['{}:/out:rw']", world.path("results").display());
    let world = on_wasm(world, &keys);
    probe(&world, "append /out/a lost").exits(125).says("give the volume another path");
}
