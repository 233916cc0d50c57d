//! What config gives a sandbox: profiles, volumes, a read-only project, a time zone, guarded paths.

use crate::support::{World, as_each_user, bash, json};

const PROFILE: &str = "
profiles: { build: { env: { WHO: builder } } }
permissions: { profile: { 'Bash(./build:*)': build, 'Bash(printenv:*)': build } }
";

#[track_caller]
fn assert_has(text: String, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// A project whose `build` runs this script.
fn building(world: World, script: &str) -> World {
    let world = world.file("build", format!("#!/bin/bash\n{script}")).config(PROFILE);
    world.shell("chmod +x build").ok();
    world
}

#[test]
fn what_a_profile_writes_stays_ignored_files_included_and_its_processes_do_not() {
    as_each_user(|world| {
        let script = "echo $WHO | tee made deps/new /mnt/session/note /tmp/own; rm deps/old
                      exec 9> /mnt/session/lock; flock 9; setsid sleep 1000 &";
        let world = building(world, script).file(".gitignore", "deps\n").file("deps/old", "");
        let world = world.committed();
        let look =
            "cat made deps/* /mnt/session/note; ls /tmp/own; flock -n /mnt/session/lock echo free";
        let run = world.play(&[bash("./build"), bash(look), bash("echo \"[$WHO]\"")]).ok();
        assert_has(run.output(2), "builder\nbuilder\nbuilder\nls: cannot access");
        assert_has(run.output(2), "free");
        assert_eq!(run.output(3), "[]");

        // A fork has nothing but the checkpoint of that very step.
        let fork = world.run(&["fork", &run.id(), "--at", "1"]).ok().out();
        world.run(&["diff", fork.split_whitespace().last().unwrap()]).ok().prints("+builder");
        let later = world.script(&[bash(""), bash(""), bash(""), bash(""), bash("ls deps")]);
        let resumed = world.run(&["resume", "--json", "--model", &later, &run.id(), "More."]).ok();
        assert_eq!(resumed.output(4), "new");
    });
}

#[test]
fn exec_runs_under_a_profile_and_can_apply_what_it_wrote() {
    as_each_user(|world| {
        let world = building(world, "cat > made; echo $WHO; exit 0");
        world.run_with_input(&["exec", "--apply", "--", "./build"], "input").ok().prints("builder");
        assert_eq!(world.read("made"), "input");
    });
}

#[test]
fn a_background_task_keeps_its_profiles_sandbox_until_it_is_stopped() {
    let script = "exec 9> lock; flock 9; setsid sleep 1000 & echo $WHO > draft; mv draft up; wait";
    let run = building(World::new(), script).play(&[
        ("Bash", json!({ "command": "./build", "run_in_background": true })),
        bash("until [ -e up ]; do sleep 0.01; done; cat up; flock -n lock true || echo held"),
        ("TaskStop", json!({ "task_id": "task_1" })),
        bash("flock -n lock echo free"),
        ("Bash", json!({ "command": "./build", "run_in_background": true })),
    ]);
    let run = run.ok();
    assert_eq!([run.output(2), run.output(4)], ["builder\nheld", "free"]);
}

#[test]
fn volumes_are_read_only_or_writable_and_a_profiles_are_its_own() {
    as_each_user(|world| {
        let world = world.file("../in/a", "a\n").file("../out/.keep", "").file("../one", "one\n");
        let [dir, out, one] =
            ["in", "out", "one"].map(|name| world.path(name).display().to_string());
        let world = world.config(&format!(
            "sandbox: {{ volumes: ['{dir}:/data:ro', '{out}:/out:rw', '{one}:/srv/one:rw'] }}
profiles: {{ wide: {{ volumes: ['{dir}:/extra:rw'] }} }}
permissions: {{ profile: {{ 'Bash(touch:*)': wide }} }}"
        ));
        let run = world.play(&[
            bash("cat /data/a /srv/one > /out/both; echo more >> /srv/one"),
            bash("echo no > /data/a; ls /extra"),
            ("Edit", json!({ "file_path": "/srv/one", "old_string": "more", "new_string": "two" })),
            bash("touch /extra/b"),
        ]);
        assert_has(run.output(2), "Read-only file system\nls: cannot access");
        assert_eq!([world.read("../out/both"), world.read("../one")], ["a\none\n", "one\ntwo\n"]);
        assert!(world.exists("../in/b"), "{run}");
    });
}

#[test]
fn a_missing_volume_is_named_and_nothing_runs() {
    let world = World::new();
    let absent = world.path("absent").display().to_string();
    let world = world.config(&format!("sandbox: {{ volumes: ['{absent}:/data:ro'] }}"));
    world.run(&["exec", "--", "echo", "it ran"]).exits(125).says(&absent).lacks("it ran");
}

#[test]
fn a_read_only_project_holds_for_every_tool_and_says_why() {
    as_each_user(|world| {
        let config = format!("sandbox: {{ workspace: ro }}{PROFILE}");
        let world = building(world, "touch new").file("a", "old").config(&config);
        let run = world.play(&[
            bash("touch new"),
            bash(&format!("rm {}/a", world.project().display())),
            ("Write", json!({ "file_path": "/workspace/new", "content": "" })),
            ("Edit", json!({ "file_path": "a", "old_string": "old", "new_string": "new" })),
            bash("./build"),
            bash("cat a | tee /tmp/a /mnt/session/a"),
        ]);
        (1..=5).for_each(|step| assert_has(run.output(step), "sandbox.workspace: ro"));
        assert_eq!(run.output(6), "old");
        assert_eq!(world.run(&["diff", &run.id()]).ok().out(), "");
    });
}

#[test]
fn the_time_zone_is_set_also_for_a_program_with_no_variables() {
    let world = World::new().config("sandbox: { timezone: Asia/Tokyo }").env("TZ", "UTC");
    let dates = "date +%z; env -i date +%z";
    assert_eq!(world.run(&["exec", "--", "sh", "-c", dates]).ok().out(), "+0900\n+0900\n");
}

#[test]
fn a_path_rule_holds_through_links_the_projects_host_path_and_searches() {
    let world = World::new().file("secrets/key", "needle hidden").file("open", "needle shown");
    let world = world.config("permissions: { deny: ['Read(secrets/**)', 'Edit(secrets/**)'] }");
    let root = world.project().display().to_string();
    let run = world.play(&[
        bash(&format!("ln -s secrets dir; ln -s {root}/secrets/key aliased; ln -s open fine")),
        ("Read", json!({ "file_path": "dir/key" })),
        ("Read", json!({ "file_path": "aliased" })),
        ("Write", json!({ "file_path": "dir/new", "content": "" })),
        ("Grep", json!({ "pattern": "needle", "path": root, "output_mode": "content" })),
        ("Glob", json!({ "pattern": "**/k*" })),
        ("Read", json!({ "file_path": "fine" })),
    ]);
    let run = run.ok().lacks("needle hidden");
    (2..=6).for_each(|step| assert_has(run.output(step), "permission rule"));
    [5, 7].into_iter().for_each(|step| assert_has(run.output(step), "needle shown"));
    assert!(!run.output(6).contains("key"), "{run}");
}
