use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use outboard_core::SessionId;
use outboard_workspace::{CopyOptions, SAVED_SESSIONS};

use crate::support::{COMMIT, ONE, TWO, World, identity};

const PROJECT: &str = r"printf 'deps\nbuild\n*.log\n' > .gitignore; mkdir -p deps/a deps/b app/deps
    echo a > deps/a/f; echo b > deps/b/f; echo nested > app/deps/f; echo src > app/main; echo log > x.log";
const IGNORED: &str = "find . -name .git -prune -o -type f ! -name .gitignore ! -name main -print \
                       | LC_ALL=C sort | xargs -r grep -H .";

fn worlds() -> [World; 2] {
    let mut flat = World::new(PROJECT);
    flat.copies = flat.copies.clone().without_layers();
    [World::new(PROJECT), flat]
}

#[test]
fn a_directory_with_ignored_files_in_it_can_be_moved() {
    let world = World::new(&format!("{PROJECT}; {COMMIT}"));
    let session = world.begin();
    assert!(session.copy.layout().lower.unwrap().join("deps/a/f").exists());
    assert!(!session.in_slot("deps").exists());
    assert_eq!(
        session.sh("git mv app moved; cat moved/deps/f; rm -r deps; ls"),
        "nested\nmoved\nx.log"
    );
}

#[test]
fn a_snapshot_is_refreshed_by_what_changed_and_never_under_a_session() {
    let world = World::new(PROJECT);
    let first = world.begin();
    let lower = first.copy.layout().lower.unwrap();
    assert_eq!(world.copy().layout().lower.unwrap(), lower);

    world.sh("cp -p deps/a/f was; echo A > deps/a/f; touch -r was deps/a/f; rm was");
    let second = world.begin();
    assert_eq!([first.sh("cat deps/a/f"), second.sh("cat deps/a/f")], ["a", "A"]);
    let inode = |layer: &std::path::Path| fs::metadata(layer.join("deps/b/f")).unwrap().ino();
    assert_eq!(inode(&lower), inode(&second.copy.layout().lower.unwrap()));

    drop(first);
    world.copy();
    assert!(!lower.exists(), "a snapshot that nothing needs is removed");
}

#[test]
fn the_agents_ignored_files_come_back_for_its_session_and_forks_only() {
    for world in worlds() {
        let users = world.sh(IGNORED);
        let session = world.begin();
        session.sh(
            "rm -r deps/a x.log; mkdir deps/a build; echo new > deps/a/g; echo more >> deps/b/f
             echo out > build/o; echo mine > app/deps/f; echo l > app/y.log; chmod 500 build",
        );
        let agents = session.sh(IGNORED);
        let tree = session.release(ONE);
        assert_eq!(world.begin().sh(IGNORED), users);

        let dying = world.restore(tree, &[ONE]);
        assert_eq!(dying.sh(IGNORED), agents);
        dying.sh("echo lost | tee app/deps/f deps/b/f build/o; rm app/y.log");
        drop(dying);

        let fork = world.restore(tree, &[TWO, ONE]);
        assert_eq!(fork.sh(IGNORED), agents);
        fork.sh("echo fork > deps/b/f; chmod 700 build; rm -r build");
        let forks = fork.sh(IGNORED);
        fork.release(TWO);
        world.restore(tree, &[ONE]).release(ONE);
        assert_eq!(world.restore(tree, &[ONE]).sh(IGNORED), agents);
        world.copies.forget(ONE).unwrap();
        assert_eq!(world.restore(tree, &[TWO, ONE]).sh(IGNORED), forks);
        assert_eq!(world.restore(tree, &[ONE]).sh(IGNORED), users);
    }
}

#[test]
fn a_session_keeps_the_snapshot_that_it_lay_on() {
    let world = World::new(PROJECT);
    let tree = world.begin().release(ONE);
    world.sh("echo rebuilt > deps/a/f");
    world.begin().release(TWO);
    assert_eq!(world.restore(tree, &[ONE]).sh("cat deps/a/f"), "a");
}

#[test]
fn ignored_files_in_the_slot_are_refreshed_one_by_one() {
    let world = World::new(&format!("{PROJECT}; echo 1 > app/deps/g; echo 1 > app/deps/h"));
    let session = world.begin();
    let untouched = identity(session.in_slot("app/deps/f"));
    session.release(ONE);
    world.sh("echo 2 > app/deps/g; rm app/deps/h");
    let session = world.begin();
    assert_eq!(session.sh("cat app/deps/*"), "nested\n2");
    assert_eq!(identity(session.in_slot("app/deps/f")), untouched);
}

#[test]
fn a_rewind_brings_back_only_what_was_ignored_then() {
    for world in worlds() {
        let mut session = world.begin();
        let start = session.copy.tree();
        session.step("echo venv >> .gitignore; mkdir venv app/venv; touch venv/f app/venv/f");
        session.release(ONE);
        let mut session = world.restore(start, &[ONE]);
        assert_eq!(session.checkpoint(true).tree, start);
        assert_eq!(session.sh("cat deps/a/f"), "a");
    }
}

#[test]
fn a_source_that_differs_from_what_was_built_is_newer_than_the_build() {
    let world = World::new(&format!("{PROJECT}; touch -d 2001-02-03 app/main .gitignore"));
    let session = world.begin();
    let start = session.copy.tree();
    session.sh("echo edited > app/main; mkdir build; touch -d 2010-01-01 build/o");
    session.release(ONE);
    world.begin().release(TWO);
    let newer = world.restore(start, &[ONE]).sh("find app/main .gitignore -newer build/o");
    assert_eq!(newer, "app/main");
}

#[test]
fn a_hard_link_cannot_carry_a_later_edit_into_what_was_saved() {
    let world = World::new(PROJECT);
    let session = world.begin();
    session.sh("ln app/main app/deps/link");
    let tree = session.release(ONE);
    world.restore(tree, &[]).sh("echo changed > app/main");
    assert_eq!(world.restore(tree, &[ONE]).sh("cat app/deps/link"), "src");
}

#[test]
fn the_largest_are_left_out_past_the_limit() {
    let options = CopyOptions { ignored_limit: 1000, ..CopyOptions::default() };
    let world = World::with(options, &format!("{PROJECT}; mkdir build; truncate -s 999 build/big"));
    let session = world.begin();
    assert_eq!(session.sh("ls"), "app\ndeps\nx.log");
    let notes = session.notes();
    assert!(notes.contains("limit of 1000 bytes") && notes.ends_with(r#": "build"."#), "{notes}");
}

#[test]
fn only_the_latest_sessions_keep_their_files_and_the_others_are_told() {
    let world = World::new(PROJECT);
    let session = world.begin();
    session.sh("echo mine > deps/a/f");
    let tree = session.release(ONE);
    for later in 0..SAVED_SESSIONS as u64 {
        world.copy().release(SessionId(100 + later)).unwrap();
    }
    let session = world.restore(tree, &[ONE]);
    assert_eq!(session.sh("cat deps/a/f"), "a");
    assert!(session.notes().contains("no longer kept"));
}

#[test]
fn gc_frees_only_what_nobody_needs() {
    let world = World::new(PROJECT);
    let (first, second, running) = (world.begin(), world.begin(), world.begin());
    first.sh("echo first-canary > deps/a/f");
    second.sh("echo second-canary > deps/a/f");
    let tree = first.release(ONE);
    second.release(TWO);
    assert!(world.copies.gc(&HashSet::from([ONE])).unwrap() > 0);
    assert!(!world.state_holds("second-canary"));
    assert_eq!(world.restore(tree, &[ONE]).sh("cat deps/a/f"), "first-canary");

    world.copies.gc(&HashSet::new()).unwrap();
    assert_eq!(running.sh("cat deps/a/f app/main"), "a\nsrc");
    // As a sandbox does for a moment after its owner was killed.
    let dying = running.copy.layout().lock;
    drop(running);
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(50));
        drop(dying);
    });
    world.copies.gc(&HashSet::new()).unwrap();
    assert_eq!(world.sh("find ../state -type f -size +0 ! -name current"), "");
    assert_eq!(world.begin().sh("cat deps/a/f"), "a");
}
