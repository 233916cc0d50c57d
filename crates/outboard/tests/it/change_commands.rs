//! `diff`, `apply`, `fork`, `rewind`, `show`, `rm` and `gc`.

use crate::support::*;

fn two_steps(world: &World) -> String {
    world.play(&[bash("echo one > one.txt"), bash("echo two > two.txt")]).ok().id()
}

#[test]
fn git_takes_the_diff() {
    let world = World::new().file("a.txt", b"caf\xe9\r\nold\r\n").committed();
    let id = world.play(&[bash(r"sed -i s/old/new/ a.txt; printf '\0\1' > b.bin")]).ok().id();
    world.shell(&format!("$OUTBOARD diff {id} | git apply")).ok();
    assert_eq!(std::fs::read(world.project().join("a.txt")).unwrap(), b"caf\xe9\r\nnew\r\n");
    assert_eq!(world.read("b.bin"), "\0\x01");
    world
        .run(&["diff", &id, "--stat"])
        .ok()
        .prints("2 files changed, +1 -1")
        .prints("A b.bin  binary");
}

#[test]
fn any_two_steps_can_be_compared() {
    let world = World::new();
    let id = two_steps(&world);
    world.run(&["diff", &id, "--to", "1"]).ok().prints("+one").lacks("two");
    let diff =
        world.run(&["diff", &id, "--from", "1", "--json"]).ok().lacks("one.txt").last("diff");
    assert_eq!(diff["files"][0]["path"], "two.txt");
    assert!(diff["patch"].as_str().unwrap().contains("+two\n"));
    world.run(&["diff", &id, "--to", "3"]).exits(2).says("0 to 2");
}

#[test]
fn apply_names_what_deserves_a_look_and_can_be_undone() {
    let world = World::new().file("a.txt", "1\n2\n3\n4\n5\n");
    let id = world.play(&[bash("sed -i s/1/one/ a.txt; echo x > .envrc")]).ok().id();
    world.write("a.txt", "uno\n2\n3\n4\n5\n");
    world.run(&["apply", &id]).exits(1).says("a.txt");
    assert!(!world.exists(".envrc"));

    world.write("a.txt", "1\n2\n3\n4\nfive\n");
    world
        .run(&["apply", &id])
        .ok()
        .prints("your own edits:\n  a.txt")
        .prints("read them first:\n  .envrc");
    assert_eq!(world.read("a.txt"), "one\n2\n3\n4\nfive\n");
    world.run(&["apply", &id]).ok().prints("already");
    assert_eq!(
        world.run(&["apply", &id, "--undo", "--json"]).ok().last("undone")["files"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(world.read("a.txt"), "1\n2\n3\n4\nfive\n");
}

#[test]
fn apply_goes_to_the_sessions_directory_unless_told_otherwise() {
    let world = World::new();
    let id = two_steps(&world);
    world.write(world.path("other/keep"), "");
    world.run(&["apply", &id, "-C", "../other"]).ok();
    assert!(world.exists("../other/one.txt") && !world.exists("one.txt"));
    world.shell(&format!("cd / && $OUTBOARD apply {id}")).ok();
    assert!(world.exists("one.txt"));
}

#[test]
fn the_agents_commits_become_a_branch() {
    let world = World::new().committed();
    let commit = "echo 1 > a; git add a; git -c user.name=A -c user.email=a@a.test commit -qm Add; echo 2 > b";
    let id = world.play(&[bash(commit)]).ok().id();
    world.run(&["apply", &id, "--branch"]).ok().prints("1 commit").prints("in no commit");
    assert_eq!(world.git(&["show", &format!("outboard/{}:a", &id[..8])]), "1\n");
    assert_eq!(
        world.run(&["apply", &id, "--branch", "mine", "--json"]).ok().last("branch")["branch"],
        "mine"
    );
    assert!(!world.exists("a"));
}

#[test]
fn fork_prints_the_new_id_last() {
    let world = World::new();
    let id = two_steps(&world);
    let both = world.shell(&format!("$OUTBOARD fork {id} --at 1 2>&1")).ok().out();
    let fork = both.lines().last().unwrap();
    world.run(&["diff", fork]).ok().prints("+one").lacks("two");
    world.run(&["show", fork]).ok().prints(&format!("Forked from {} at step 1", &id[..8]));
    assert_eq!(world.run(&["fork", &id, "--json"]).ok().last("forked")["step"], 2);
    world.run(&["fork", &id, "--at", "9"]).exits(2);
}

#[test]
fn show_hides_abandoned_steps_and_folds_unless_asked() {
    let world = World::new();
    let id = world.play(&[bash("seq 100"), bash("echo abandon$((1+1))")]).ok().id();
    world.run(&["rewind", &id, "--to", "1"]).ok();
    world
        .run(&["show", &id])
        .ok()
        .prints("> Do it.")
        .prints("  1 Bash seq 100")
        .prints("scripted")
        .lacks("│ 50\n")
        .lacks("abandon2");
    world.run(&["show", &id, "--full"]).ok().prints("│ 50\n");
    world.run(&["show", &id, "--all"]).ok().prints("abandon2").prints("Rewound to step 1");
    assert!(world.run(&["show", &id, "--json"]).ok().output(1).contains("\n50\n"));
    world.run(&["rewind", &id]).exits(2).says("--to");
}

#[test]
fn rm_removes_what_it_can_and_gc_reclaims_it() {
    let world = World::new();
    let big = world.play(&[bash("head -c 3000000 /dev/urandom > big")]).ok().id();
    let kept = two_steps(&world);
    world.run(&["rm", "ffffffffffffffff", &big]).exits(2).says("no session").prints("Removed");
    assert!(world.run(&["gc", "--json"]).ok().last("gc")["bytes"].as_u64().unwrap() > 2_000_000);
    world.run(&["sessions"]).ok().prints(&kept[..8]).prints("Do it.").lacks(&big[..8]);
    world.run(&["diff", &kept]).ok().prints("+two");
}
