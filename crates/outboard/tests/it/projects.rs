//! The private workspace, on projects as people have them.

use std::os::unix::fs::symlink;

use crate::support::*;

fn changed(run: &Ran) -> Vec<String> {
    let files = run.result()["files"].as_array().unwrap().clone();
    files.iter().map(|file| file["path"].as_str().unwrap().to_owned()).collect()
}

fn listing(world: &World) -> String {
    world.shell("find . -printf '%p %y %m %s %T@\\n' | sort").ok().out()
}

#[test]
fn in_a_dirty_monorepo_the_diff_holds_only_the_agents_change() {
    as_each_user(|world| {
        let world = world
            .file("app/a.txt", "a\n")
            .file("lib/b.txt", "b\n")
            .file(".gitignore", "/built\n")
            .committed();
        let world =
            world.file("lib/b.txt", "mine\n").file("new.txt", "mine\n").file("built/x", "x\n");
        let script = world.script(&[
            bash("pwd; git status --short; cat ../built/x"),
            bash("echo fixed > a.txt; echo y > ../built/y; git mv ../lib ../src && git mv ../src ../lib"),
        ]);
        let run = world.run(&["-C", "app", "run", "--json", "--model", &script, "Fix."]).ok();
        assert_eq!(run.output(1), "/workspace/app\n M ../lib/b.txt\n?? ../new.txt\nx");
        assert_eq!(
            (run.output(2), changed(&run)),
            ("(no output)".to_owned(), vec!["app/a.txt".to_owned()])
        );
        assert_eq!(world.read("app/a.txt"), "a\n");

        world.run(&["apply", &run.id()]).ok();
        assert_eq!(world.git(&["status", "--short"]), " M app/a.txt\n M lib/b.txt\n?? new.txt\n");
        assert!(!world.exists("built/y"));
    });
}

#[test]
fn new_files_that_end_up_ignored_are_no_change() {
    let world = World::new().file(".gitignore", "*.o\n").committed();
    let world = world.file(".gitignore", "*.o\n/deps\n").file("deps/a/mine", "mine\n");
    let run = world
        .play(&[
            bash("git stash -q; mkdir -p out/sub; touch out/sub/{x,.gitignore} forced.log new.log"),
            bash("git stash pop -q; printf 'out\\n*.log\\n' >> .gitignore; git add -f forced.log"),
        ])
        .ok();
    assert_eq!(changed(&run), [".gitignore", "forced.log"]);
    world.shell(&format!("\"$OUTBOARD\" diff {} | git apply --check", run.id())).ok();
    world.run(&["apply", &run.id()]).ok();
    assert_eq!(["forced.log", "new.log", "out"].map(|it| world.exists(it)), [true, false, false]);

    world.run(&["exec", "--apply", "--", "sh", "-c", "echo '*.c' >> .gitignore; touch a.c"]).ok();
    assert!(world.exists("a.c"));
}

#[test]
fn a_later_apply_keeps_what_is_now_ignored_and_brings_what_no_longer_is() {
    let world = World::new();
    let (say, run) = (json!({ "text": ANSWER }), |command| turn(&[bash(command)]));
    let script = world.script_of(json!([
        run("mkdir d; echo 1 | tee applied cache > d/late"),
        run("printf 'cache\\nd\\n' > .gitignore"),
        say,
        run("echo 2 > cache; printf 'cache\\napplied\\n' > .gitignore"),
        say,
    ]));
    let id = world.run(&["run", "--json", "--apply", "--model", &script, "Go."]).ok().id();
    let present = || ["applied", "cache", "d/late"].map(|it| world.exists(it));
    assert_eq!(present(), [true, false, false]);
    world.run(&["resume", "--apply", &id, "More."]).ok();
    assert_eq!(present(), [true, false, true]);
}

#[test]
fn a_project_that_has_moved_is_applied_where_it_is_now() {
    let world = World::new();
    let id = world.play(&[bash("echo new > a.txt")]).ok().id();
    let moved = format!(
        "cd ..; mv project moved; \"$OUTBOARD\" apply {id}; \"$OUTBOARD\" -C moved apply {id}"
    );
    world.shell(&moved).ok().says("name it with -C DIR");
    assert_eq!(world.read(world.path("moved/a.txt")), "new\n");

    std::fs::create_dir(world.project()).unwrap();
    world.run(&["-C", "../moved", "resume", &id]).ok().says("-C only says where --apply merges");
    world.run(&["-C", ".", "resume", &id]).ok().lacks("-C only");
}

#[test]
fn a_directory_that_cannot_be_written_stops_the_whole_apply() {
    let world = World::ordinary().file("a.txt", "old\n").file("shut/b.txt", "old\n");
    let id = world.play(&[bash("echo new | tee a.txt > shut/b.txt")]).ok().id();
    world.shell("chmod 555 shut").ok();
    world.run(&["apply", &id]).exits(1).says("shut/b.txt").says("check the owner and mode");
    assert_eq!(world.read("a.txt"), "old\n");
    world.shell("chmod 755 shut").ok();
    world.run(&["apply", &id]).ok();
    assert_eq!(world.read("shut/b.txt"), "new\n");
}

#[test]
fn a_worktree_with_a_submodule_has_working_git_inside() {
    let world = World::new().file("a.txt", "a\n").committed();
    let setup = "git init -q ../dep && cd ../dep && echo d > d.txt && git add . \
        && git -c user.name=T -c user.email=t@t.test commit -qm dep && cd ../project \
        && git config --global protocol.file.allow always && git submodule -q add ../dep dep \
        && git commit -qm sub && git worktree add -q ../tree && git -C ../tree submodule -q update --init";
    world.shell(setup).ok();
    let script = world.script(&[bash("git status --short; git log -1 --format=%s; git -C dep log -1 --format=%s; echo e >> dep/d.txt")]);
    let run =
        world.run(&["-C", "../tree", "run", "--json", "--apply", "--model", &script, "Go."]).ok();
    assert_eq!(
        (run.output(1), changed(&run)),
        ("sub\ndep".to_owned(), vec!["dep/d.txt".to_owned()])
    );
    assert_eq!([world.read("../tree/dep/d.txt"), world.read("dep/d.txt")], ["d\ne\n", "d\n"]);
}

#[test]
fn a_conflict_changes_nothing_and_says_what_to_do() {
    let world = World::new().file("a.txt", "old\n").file("b.txt", "old\n");
    let run = world.play(&[bash("echo agent | tee a.txt > b.txt")]).ok();
    world.write("b.txt", "mine\n");
    world.run(&["apply", &run.id()]).exits(1).says("nothing was changed").says("b.txt");
    assert_eq!([world.read("a.txt"), world.read("b.txt")], ["old\n", "mine\n"]);
}

#[test]
fn hooks_that_are_a_link_do_not_stop_a_command_and_planted_ones_never_fire() {
    let world = World::new().file("hooks/keep", "").committed();
    std::fs::remove_dir_all(world.project().join(".git/hooks")).unwrap();
    symlink("../hooks", world.project().join(".git/hooks")).unwrap();
    world.run(&["exec", "--", "echo", "ok"]).ok().prints("ok");

    let fired = world.path("fired");
    let plant = format!(
        "echo x > x; git add x; git commit -qm x; mkdir -p .git/hooks; cd .git; \
         printf '#!/bin/sh\\ntouch {}\\n' | tee hooks/post-checkout > hooks/reference-transaction; chmod +x hooks/*; \
         git config core.fsmonitor .git/hooks/post-checkout; echo ok",
        fired.display()
    );
    let config = world.read(".git/config");
    let run = world.play(&[bash(&plant)]).ok();
    assert_eq!(run.output(1), "ok");
    for command in [&["diff"][..], &["apply"], &["apply", "--branch=agent"]] {
        world.run(&[command, &[&run.id()]].concat()).ok();
    }
    assert_eq!(world.git(&["status", "--short"]), "?? x\n");
    assert!(!fired.exists() && world.read(".git/config") == config);
}

#[test]
fn the_users_directory_is_untouched_during_a_command_and_after_a_kill() {
    as_each_user(|world| {
        let world = world.file("a.txt", "a\n").committed();
        let before = listing(&world);
        let mut running = world.start_playing(&[], &[bash("ls -A"), bash("touch b; sleep 600")]);
        running.expect("sleep 600");
        assert_eq!(listing(&world), before);
        running.signal(Signal::KILL);
        assert_eq!(running.finish().output(1), ".git\na.txt");

        let mut exec = world.spawn(&[
            "exec",
            "--",
            "sh",
            "-c",
            "ls -A | tr '\\n' ' '; touch b; echo .; sleep 600",
        ]);
        exec.expect(".git a.txt .\n");
        exec.signal(Signal::KILL);
        exec.finish();
        assert_eq!(listing(&world), before);
    });
}

#[test]
fn deleting_all_that_is_writable_inside_leaves_the_user_whole() {
    // The outer namespace makes everything but the scratch world read-only, in case this fails.
    let outer = r#"
        set -e
        world=$(dirname "$HOME")
        mount --bind "$world" "$world"
        awk '{print $5}' /proc/self/mountinfo | sort -u | while read -r point; do
            case $point in "$world"|/proc|/proc/*) ;; *) mount -o remount,bind,ro "$point" 2>/dev/null || true ;; esac
        done
        for place in / /usr /etc /tmp /var/tmp "$(dirname "$0")"; do
            if [ "$place" != "$world" ] && [ -w "$place" ]; then echo "$place is still writable" >&2; exit 9; fi
        done
        cd "$world/project"
        [ "$1" = 0 ] && exec "$0" "${@:2}"
        exec setpriv --inh-caps=-all --ambient-caps=-all "$0" "${@:2}""#;
    let wreck = "for top in /*; do case $top in /proc|/sys|/usr|/bin|/sbin|/lib*|/opt|/nix) ;; \
                 *) find $top -mindepth 1 \\( -type d ! -writable -name '.*' -prune \\) -o -writable -print0 ;; esac; \
                 done 2>/dev/null | xargs -0 rm -rf 2>/dev/null; touch /usr/x 2>&1; ls -A /workspace";
    as_each_user(|world| {
        let world = world
            .file("a.txt", "a\n")
            .file(".gitignore", "/built\n")
            .committed()
            .file("built/x", "x");
        world.write(world.home().join("notes.txt"), "mine");
        world.write(world.path("outer.sh"), outer);
        let (before, script) = (listing(&world), world.script(&[bash(wreck)]));
        let confined = |arguments: &str| {
            let flags = "$([ $(id -u) = 0 ] || echo --map-current-user --keep-caps)";
            world.shell(&format!("unshare {flags} --mount bash -c \"$(cat ../outer.sh)\" \"$OUTBOARD\" $(id -u) {arguments}")).ok()
        };
        let run = confined(&format!("run --json --model {script} Wreck."));
        assert!(run.output(1).ends_with("Read-only file system"), "{run}");
        assert_eq!(changed(&run), [".gitignore", "a.txt"]);
        confined("exec -- find /workspace -mindepth 1 -delete");
        assert_eq!(
            (listing(&world), world.read(world.home().join("notes.txt"))),
            (before, "mine".to_owned())
        );
        assert_eq!(world.play(&[bash("cat built/x a.txt")]).ok().output(1), "xa");
    });
}

#[test]
fn no_key_reaches_the_sandbox() {
    as_each_user(|world| {
        let world = world
            .env("ANTHROPIC_API_KEY", "canary-key")
            .file(".env", "KEY=canary-env")
            .file("a.txt", "canary-seen");
        world.write(world.home().join(".npmrc"), "canary-npm");
        let hunt = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline .env a.txt ~/.npmrc 2>/dev/null | grep -ao 'canar[y]-[a-z]*'";
        assert_eq!(world.play(&[bash(hunt)]).ok().output(1), "canary-seen");
        assert_eq!(world.run(&["exec", "--", "bash", "-c", hunt]).ok().out(), "canary-seen\n");
    });
}

#[test]
fn a_full_disk_is_named_and_the_session_goes_on_once_there_is_room() {
    let world = World::ordinary();
    let script = world.script(&[
        bash("echo one > a"),
        bash("head -c 6000000 /dev/urandom > big"),
        bash("cat a; wc -c < big"),
    ]);
    let steps = format!(
        "mount -t tmpfs -o size=200m none \"$OUTBOARD_HOME\"; \
         o() {{ setpriv --inh-caps=-all --ambient-caps=-all \"$OUTBOARD\" \"$@\"; }}; o exec -- true; \
         free=$(df --output=avail -k \"$OUTBOARD_HOME\" | tail -1); fallocate -l $((free - 9000))k \"$OUTBOARD_HOME/filler\"; \
         o run --json --model {script} Go. > ../first.json; echo status $?; rm \"$OUTBOARD_HOME/filler\"; \
         o resume --json $(head -1 ../first.json | cut -d'\"' -f8) > ../second.json"
    );
    world.write(world.path("steps.sh"), steps);
    world
        .shell("unshare --map-current-user --keep-caps --mount bash ../steps.sh")
        .ok()
        .prints("status 1");
    let (first, second) = (world.read("../first.json"), world.read("../second.json"));
    assert!(first.contains("is full") && first.contains("outboard gc"), "{first}");
    assert!(second.contains(r"one\n6000000") && !second.contains("echo one"), "{second}");
}
