//! The Bash tool, as a model meets it.

use crate::support::*;

fn background(command: &str) -> Call {
    ("Bash", json!({ "command": command, "run_in_background": true }))
}

#[test]
fn the_directory_carries_over_and_nothing_else_does() {
    let run = World::new()
        .play(&[
            bash("mkdir sub; cd sub; export A=1; set -euo pipefail; false"),
            bash("exit 7"),
            bash("echo \"$PWD a=$A\"; cat; read x; echo rc=$?"),
            ("Write", json!({ "file_path": "here.txt", "content": "" })),
            bash("ls; rm -r ../sub"),
            bash("pwd"),
        ])
        .ok();
    assert_eq!([1, 2, 3].map(|step| run.step(step)["exit_code"].clone()), [1, 7, 0]);
    assert_eq!(run.output(3), "/workspace/sub a=\nrc=1");
    assert_eq!(run.output(5), "here.txt");
    assert!(run.output(6).starts_with("/workspace"), "{run}");
}

#[test]
fn a_command_is_over_when_its_shell_exits() {
    let run = World::new()
        .play(&[
            bash("mkfifo /tmp/go; (read < /tmp/go; echo late; touch alive) & echo ready"),
            bash("echo > /tmp/go; until [ -e alive ]; do sleep 0.01; done; ls"),
        ])
        .ok();
    assert_eq!([run.output(1), run.output(2)], ["ready", "alive"]);
}

#[test]
fn long_output_is_cut_for_the_model_and_kept_in_a_file() {
    let run = World::new()
        .play(&[
            bash("seq 1 200000"),
            bash("seq 1 200000 | cmp - /mnt/session/logs/*.log && echo whole"),
        ])
        .ok();
    let output = run.output(1);
    assert!(output.len() < 31_000 && output.starts_with("1\n2\n") && output.ends_with("\n200000"));
    assert!(output.contains("of 1288895 bytes cut. All of it is in /mnt/session/logs/"));
    assert_eq!(run.output(2), "whole");
    assert_eq!(run.result()["files"], json!([]));
}

#[test]
fn a_timeout_kills_the_whole_tree() {
    let escaping = "setsid sleep 600 & (sleep 600 &); echo begun; sleep 600";
    let run = World::new()
        .play(&[
            ("Bash", json!({ "command": escaping, "timeout": 1000 })),
            bash("cat /proc/[0-9]*/comm | grep -c sleep"),
        ])
        .ok();
    assert!(run.output(1).contains("timed out after 1 s"), "{run}");
    assert_eq!(
        (run.output(2), &run.step(2)["is_error"]),
        ("Exit code 1\n0".to_owned(), &json!(false))
    );
}

#[test]
fn background_tasks_are_read_stopped_and_announced() {
    let run = World::new()
        .play(&[
            background("echo serving; sleep 600"),
            bash("until grep -q serving /mnt/session/tasks/task_1.log; do sleep 0.01; done"),
            ("TaskStop", json!({ "task_id": "task_1" })),
            bash("cat /proc/[0-9]*/comm | grep -c sleep"),
            ("TaskStop", json!({ "task_id": "task_9" })),
            background("echo $$ > /tmp/pid; exit 3"),
            bash("until [ -s /tmp/pid ] && [ ! -e /proc/$(cat /tmp/pid) ]; do sleep 0.01; done; sleep 0.2"),
            bash("true"),
        ])
        .ok();
    assert!(run.output(1).contains("/mnt/session/tasks/task_1.log"), "{run}");
    assert_eq!(run.output(4), "Exit code 1\n0");
    assert!(run.output(5).contains("Running now: none"), "{run}");
    let notices = run.all("notice");
    assert_eq!(notices.len(), 1, "{run}");
    assert!(
        notices[0]["text"].as_str().unwrap().contains("task_2 has ended. Exit code 3"),
        "{run}"
    );
}

#[test]
fn the_shells_grep_finds_what_the_tool_leaves_out() {
    let world =
        World::new().file(".gitignore", "*.log\n").file("a.txt", "mark").file(".hid/b.txt", "mark");
    let run = world
        .committed()
        .file("c.log", "mark")
        .play(&[
            ("Grep", json!({ "pattern": "mark" })),
            ("Grep", json!({ "pattern": "mark", "glob": "*" })),
            ("Glob", json!({ "pattern": "**/*" })),
            bash("grep -rl --exclude-dir=.git mark ."),
        ])
        .ok();
    let found = |step| ["a.txt", ".hid/b.txt", "c.log"].map(|name| run.output(step).contains(name));
    assert_eq!(
        [1, 2, 3, 4].map(found),
        [[true, true, false], [true, true, false], [true; 3], [true; 3]]
    );
}

#[test]
fn a_directory_that_cannot_be_entered_does_not_spoil_the_next_command() {
    as_each_user(|world| {
        let run = world
            .play(&[
                bash("mkdir sub; cd sub; chmod 644 ."),
                bash("pwd; chmod -R 644 ."),
                bash("chmod -R u+X /workspace && cd /workspace/sub"),
                bash("pwd"),
            ])
            .ok();
        assert!(run.output(2).contains("so this ran in /workspace."), "{run}");
        assert!(run.output(3).contains("so this ran in /."), "{run}");
        assert_eq!(run.output(4), "/workspace/sub");
    });
}

#[test]
fn file_tools_and_the_shell_have_the_same_home() {
    let write = ("Write", json!({ "file_path": "~/notes/a", "content": "kept" }));
    assert_eq!(World::new().play(&[write, bash("cat ~/notes/a")]).ok().output(2), "kept");
}

#[test]
fn a_failure_to_cross_file_systems_comes_with_a_way_on() {
    let run = World::new().play(&[bash("touch /tmp/a; LC_ALL=C ln /tmp/a a"), bash("false")]).ok();
    assert!(run.output(1).contains("`mv` copes") && !run.output(2).contains("mv"), "{run}");
}

#[test]
fn only_roots_tar_is_told_not_to_change_owners() {
    as_each_user(|world| {
        let seen = world.play(&[bash("echo $UID:$TAR_OPTIONS")]).ok().output(1);
        assert_eq!(seen.starts_with("0:"), seen.ends_with(":--no-same-owner"), "{seen}");
    });
}
