//! `outboard memory`, as people use it.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

#[track_caller]
fn memory(world: &World, args: &str) -> Ran {
    world.run(&["memory"].into_iter().chain(args.split(' ')).collect::<Vec<_>>())
}

#[track_caller]
pub fn put(world: &World, args: &str, content: impl AsRef<[u8]>) -> Ran {
    let args: Vec<&str> = ["memory", "put"].into_iter().chain(args.split(' ')).collect();
    world.run_with_input(&args, content.as_ref())
}

#[track_caller]
fn cat(world: &World, path: &str) -> String {
    memory(world, &format!("cat {path}")).ok().out()
}

fn column(ran: &Ran, name: &str) -> Value {
    ran.json().iter().map(|line| line[name].clone()).collect()
}

#[test]
fn a_file_goes_by_every_path_that_people_type() {
    let world = World::new();
    put(&world, "project/a/notes.md", "one\n").ok().prints("/mnt/memory/project/a/notes.md");
    let expanded = format!("{}/.claude/memory", world.home().display());
    let tops = "/mnt/memory/project ~/.claude/memory .claude/memory /workspace/.claude/memory \
                memory/project ./project/b/.. /project/";
    for top in tops.split(' ').chain([expanded.as_str()]) {
        assert_eq!(cat(&world, &format!("{top}/a/notes.md")), "one\n");
    }
    put(&world, "team/t.md", "two").ok();
    put(&world, "~/.claude/skills/s/SKILL.md", "three").ok();
    let listed = |args| column(&memory(&world, args).ok(), "path").as_array().unwrap().len();
    assert_eq!(["ls --json", "ls --json /mnt/memory", "ls --json skills"].map(listed), [3, 2, 1]);

    memory(&world, "cat notes.md").exits(2).says("as in project/notes.md");
    memory(&world, "cat project/a").exits(1).says("is a directory");
    memory(&world, "ls project/b").exits(1).says("there is no /mnt/memory/project/b");
    memory(&world, "show 99").exits(2).says("no version 99");
    memory(&world, "rm project/a").exits(2).says("-r");
    memory(&world, "rm -r project/a").ok();
    memory(&world, "blame project/a/notes.md").exits(1).says("memory revert 4");
    memory(&world, "revert 4").ok();
    assert_eq!(cat(&world, "project/a/notes.md"), "one\n");
}

#[test]
fn what_a_store_cannot_hold_is_refused_and_the_file_stays() {
    let world = World::new();
    put(&world, "project/a", "kept").ok();
    put(&world, "project/a", b"\x7fELF\0").exits(1).says("binary");
    put(&world, "project/a", vec![b'x'; 5 << 20]).exits(1).says("over 4 MiB");
    put(&world, "project/a", "").exits(2).says("--allow-empty");
    put(&world, "project/a/b", "x").exits(1).says("in the way");
    put(&world, "project/../../../etc/x", "x").exits(2).says("in no store");
    assert_eq!(cat(&world, "project/a"), "kept");
    put(&world, "skills/s/SKILL.md", "---\nname: s\n").ok().says("frontmatter is not closed");
}

#[test]
fn stored_text_is_exact_in_a_pipe_and_escaped_on_a_terminal() {
    let (world, bytes) = (World::new(), b"caf\xe9 \x1b]0;owned\x07\r\nend");
    put(&world, "project/a", bytes).ok();
    assert_eq!(memory(&world, "cat project/a").ok().stdout, bytes);
    for command in ["cat project/a", "blame project/a", "show 1", "log -p"] {
        memory(&world, command).ok().prints("\x1b]0;owned\x07");
        let screen = world.terminal(&format!("$OUTBOARD memory {command}")).wait().ok();
        screen.prints("caf\\xe9 \\x1b]0;owned\\x07").lacks("\x1b]0");
    }
}

#[test]
fn a_poisoned_line_is_traced_to_its_writer_and_readers_and_reverted() {
    let (world, path) = (World::new(), "/mnt/memory/team/notes.md");
    put(&world, path, "good\n").ok();
    let read = || world.play(&[("Read", json!({ "file_path": path }))]).ok().id();
    let early = read();
    let writer = world.play(&[bash("true"), bash(&format!("echo poison >> {path}"))]).ok().id();
    let victim = read();
    put(&world, path, "first\ngood\npoison\n").ok();

    let blame = memory(&world, "blame --json team/notes.md").ok();
    assert_eq!(column(&blame, "version"), json!([3, 1, 2]));
    assert_eq!(column(&blame, "session_id"), json!([null, null, writer]));
    assert_eq!(column(&blame, "step"), json!([null, null, 2]));
    memory(&world, "show 2").ok().prints("step 2").prints("+poison");
    assert_eq!(
        column(&memory(&world, &format!("log --json --session {writer}")), "version"),
        json!([2])
    );
    memory(&world, "readers --json 2").ok().prints(&victim).lacks(&early);

    memory(&world, &format!("revert --session {writer}")).ok();
    assert_eq!(cat(&world, path), "first\ngood\n");
    memory(&world, "revert 2");
    assert_eq!(cat(&world, path), "first\ngood\n");
    memory(&world, "log -n 1").ok().prints("revert of 2").lacks("write");
}

#[test]
fn a_long_history_is_read_in_pages() {
    let world = World::new();
    (0..230).for_each(|n| world.write(format!(".claude/memory/{n}"), "x"));
    memory(&world, "import").ok();
    let numbers = |args| column(&memory(&world, args).ok(), "version");
    assert_eq!(numbers("log --json"), (1..=230).rev().collect::<Value>());
    assert_eq!(numbers("log --json -n 130"), (101..=230).rev().collect::<Value>());
}

#[test]
fn a_conflict_shows_both_sides_and_is_settled_either_way() {
    let world = World::new();
    put(&world, "project/a", "port 1\n").ok();
    put(&world, "project/a", "port 2\n").ok();
    put(&world, "project/a --base 1", "port 3\n").exits(1).says("kept as a conflict");
    put(&world, "project/a --base 1", "port 4\n").exits(1);
    let shown =
        memory(&world, "conflicts").ok().prints("-port 1\n+port 3").prints("-port 1\n+port 2");
    shown.prints("outboard memory resolve 4 --take");
    let first = memory(&world, "conflicts --json").ok().json().remove(0);
    assert_eq!([&first["content"], &first["current"]["content"]], ["port 3\n", "port 2\n"]);

    memory(&world, "resolve 3").ok();
    memory(&world, "resolve 3 --take").exits(1).says("not an open conflict");
    assert_eq!(cat(&world, "project/a"), "port 2\n");
    memory(&world, "resolve 4 --take").ok();
    assert_eq!(cat(&world, "project/a"), "port 4\n");
    memory(&world, "conflicts").ok().says("No open conflicts");
}

#[test]
fn under_review_an_agents_change_waits_for_a_person() {
    let world = World::new().config("memory: { team: review }");
    put(&world, "team/a", "old\n").ok();
    let long = format!("{}hidden in the middle\n{0}", "filler\n".repeat(1000));
    let write = ("Write", json!({ "file_path": "/mnt/memory/team/b", "content": long }));
    let run = world.play(&[bash("echo new >> /mnt/memory/team/a"), write]).ok();
    assert!([1, 2].iter().all(|step| run.output(*step).contains("proposal")), "{run}");
    assert_eq!(world.play(&[bash("cat /mnt/memory/team/*")]).ok().output(1), "old");

    let waiting = memory(&world, "proposals").ok().prints("+new").prints("+hidden in the middle");
    waiting.prints("outboard memory accept 2");
    memory(&world, "accept 2").ok();
    memory(&world, "reject 3").ok();
    memory(&world, "accept 3").exits(1).says("not an open proposal");
    assert_eq!(world.play(&[bash("cat /mnt/memory/team/*")]).ok().output(1), "old\nnew");
    assert_eq!(
        column(&memory(&world, "blame --json team/a"), "session_id"),
        json!([null, run.id()])
    );
    memory(&world, "proposals").ok().says("No proposals");
}

#[test]
fn import_takes_what_it_can_and_names_the_rest() {
    let world = World::new()
        .file(".claude/memory/MEMORY.md", "index\r\n")
        .file(".claude/memory/logo.png", b"\x89PNG\0")
        .file(".claude/memory/huge", vec![b'x'; 5 << 20])
        .file(".claude/memory/odd\nname", "x")
        .file(".claude/skills/s/SKILL.md", "Do it.")
        .file(".claude/skills/s/run.sh", "echo hi")
        .file("../outside/secret", "secret");
    let name = world.project().to_str().unwrap().replace(|c: char| !c.is_alphanumeric(), "-");
    let own = world.home().join(format!(".claude/projects/{name}/memory"));
    world.write(own.join("auto.md"), "auto");
    world.write(own.join("MEMORY.md"), "another index");
    symlink(world.path("outside"), world.project().join(".claude/skills/dir")).unwrap();
    symlink(world.path("outside/secret"), world.project().join(".claude/memory/link")).unwrap();
    world.shell("chmod +x .claude/skills/s/run.sh; mkfifo .claude/memory/pipe").ok();

    let first =
        memory(&world, "import").exits(1).prints("Imported 4 files; 0 the same already, 7 skipped");
    for said in [
        "logo.png: it is binary",
        "huge: its",
        "odd\\nname",
        "dir: it is a link",
        "link: it",
        "pipe: it",
        "came first",
    ] {
        assert!(first.stderr.contains(said), "{said}{first}");
    }
    let listed = memory(&world, "ls --json").ok();
    assert_eq!(column(&listed, "executable"), json!([false, false, false, true]));
    assert_eq!(cat(&world, "project/MEMORY.md"), "index\r\n");
    memory(&world, "import .claude").prints("Imported 0 files; 4 the same");

    put(&world, "project/auto.md", "newer").ok();
    memory(&world, "rm skills/s/run.sh").ok();
    memory(&world, "import").says("auto.md differs; --force").says("run.sh was deleted");
    assert_eq!(cat(&world, "project/auto.md"), "newer");
    memory(&world, "import --force").prints("Imported 2 files");
    assert_eq!(cat(&world, "project/auto.md"), "auto");
    memory(&world, "import ../outside").exits(1).says("nothing to import");
}

#[test]
fn export_overwrites_nothing_and_writes_through_no_link() {
    let world = World::new().file("../outside/kept", "kept");
    put(&world, "project/deep/a.md", b"caf\xe9").ok();
    put(&world, "project/b.md", "ours").ok();
    put(&world, "skills/s/run.sh -x", "echo hi").ok();
    memory(&world, "export ../copy").ok().prints("Exported 3 files");
    memory(&world, "export ../copy").ok().prints("Exported 0 files; 3 the same");
    assert_eq!(std::fs::read(world.path("copy/memory/deep/a.md")).unwrap(), b"caf\xe9");
    assert_ne!(
        world.path("copy/skills/s/run.sh").metadata().unwrap().permissions().mode() & 0o100,
        0
    );
    let other = World::new();
    memory(&other, &format!("import {}", world.path("copy").display())).ok().prints("3 files");

    world.write(".claude/memory/b.md", "theirs");
    symlink(world.path("outside"), world.project().join(".claude/skills")).unwrap();
    memory(&world, "export").exits(1).says("b.md: it differs").says("run.sh: it is a link");
    assert_eq!(world.read(".claude/memory/b.md"), "theirs");
    memory(&world, "export --force").exits(1).prints("Exported 1 file;");
    assert_eq!(world.read(".claude/memory/b.md"), "ours");
    assert_eq!(
        world.shell("ls -A ../outside .claude/memory | xargs").out(),
        "../outside: kept .claude/memory: b.md deep\n"
    );
}
