use std::sync::Arc;

use outboard_core::blob::BlobRead;
use outboard_wire::scan::Area;
use outboard_workspace::{MemoryBlobs, tree};

use crate::support::{COMMIT, ONE, World, tick};

#[test]
fn a_tree_holds_modes_links_empty_directories_and_any_name() {
    let world = World::new(
        r#"mkdir -p empty ro; echo x > ro/f; chmod 555 ro; echo y > "$(printf 'caf\351')"
           echo z > run; chmod 750 run; ln -s /nowhere link; mkfifo pipe; touch -d 2001-02-03 run"#,
    );
    let session = world.begin();
    assert_eq!(world.paths(session.copy.tree()), r"caf\xe9 empty/ link@ ro/ ro/f run");
    let listing = "stat -c '%n %a %y' run ro ro/f empty; readlink link";
    assert_eq!(session.sh(listing), world.sh(listing));
}

#[test]
fn a_step_reads_only_what_changed() {
    let world = World::new(&format!(
        "for d in a b c; do mkdir -p $d/sub; echo $d > $d/sub/f; echo $d > $d/g; done; {COMMIT}"
    ));
    let mut session = world.begin();
    let start = session.copy.tree();
    assert_eq!(session.checkpoint(true).tree, start);
    let mut asked = std::mem::take(&mut *session.sandbox.asked.lock().unwrap());
    asked.retain(|it| it.starts_with("read"));
    assert!(asked.is_empty(), "a full scan of a fresh copy read {asked:?}");

    session.step("echo first > b/g");
    let asked = std::mem::take(&mut *session.sandbox.asked.lock().unwrap());
    assert_eq!(asked, ["read .git/index", "read .git/info/exclude", "read b/g"]);
    let tree = session.step("echo new > b/g");
    assert_eq!(*session.sandbox.asked.lock().unwrap(), ["read b/g"]);
    assert_eq!(world.files(tree)["b/g"], "new");
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen() {
    let world = World::new("echo aaa > f; touch -d 2001-02-03 f");
    let mut session = world.begin();
    let tree = session.step("echo bbb > f; touch -d 2001-02-03 f");
    assert_eq!(world.files(tree)["f"], "bbb");
}

#[test]
fn a_write_through_one_hard_link_changes_the_other() {
    let world = World::new("mkdir a b; echo old > a/f");
    let mut session = world.begin();
    session.step("ln a/f b/f");
    let files = world.files(session.step("echo new > b/f"));
    assert_eq!([&files["a/f"], &files["b/f"]], ["new", "new"]);
}

#[test]
fn the_session_area_is_kept_whole() {
    let world = World::new("echo '*' > .gitignore");
    let mut session = world.begin();
    let tree = session.step("cd ../session; mkdir out; echo '*' > .gitignore; echo hi > out/.env");
    drop(session);
    let area = tree::area(&*world.blobs, &tree, Area::Session).unwrap();
    assert!(tree::lookup(&*world.blobs, &area, b"out/.env").unwrap().is_some());
    assert_eq!(world.restore(tree, &[]).sh("cat ../session/out/.env"), "hi");
    assert_eq!(world.begin().sh("ls -A ../session"), "");
}

#[test]
fn what_is_ignored_is_what_git_ignores() {
    let world = World::new(&format!(
        r#"mkdir -p src/gen docs/build build ~/.config/git
           printf '\357\273\277*.log\r\n!keep.log\r\n/build/\r\n**/gen/*.c\r\n' > .gitignore
           printf '!own.log\nlocal\n' > src/.gitignore; echo '*.swp' > ~/.config/git/ignore
           for f in a.log keep.log src/own.log src/b.log src/local local src/gen/x.c src/gen/x.h \
               docs/build/page build/out build/forced x.swp note.txt; do echo . > $f; done
           {COMMIT}; git add -f build/forced; echo scratch > .git/info/exclude
           echo . > scratch; echo . > untracked"#
    ));
    let session = world.begin();
    let mut files: Vec<_> = world.files(session.copy.tree()).into_keys().collect();
    files.retain(|path| !path.ends_with('/'));
    let by_git = "git ls-files -co --exclude-standard | LC_ALL=C sort";
    assert_eq!(files.join("\n"), world.sh(by_git));
    assert_eq!(session.sh(by_git), world.sh(by_git));
    assert_eq!(session.sh("cat a.log build/out src/gen/x.c x.swp scratch"), ".\n.\n.\n.\n.");
}

#[test]
fn ignoring_a_file_is_no_deletion_and_unignoring_one_brings_it_in() {
    let world = World::new("mkdir -p a/b; echo '*.o' > .gitignore; touch a/b/x.o a/b/x.c");
    let mut session = world.begin();
    assert_eq!(world.paths(session.copy.tree()), ".gitignore a/ a/b/ a/b/x.c");
    let tree = session.step("echo '*.c' > .gitignore; touch a/b/new.c");
    assert_eq!(world.paths(tree), ".gitignore a/ a/b/ a/b/x.c a/b/x.o");
    let tree = session.step("echo a > .gitignore; touch a/b/new.h");
    assert_eq!(world.paths(tree), ".gitignore a/ a/b/ a/b/x.c a/b/x.o");
}

#[test]
fn the_sandboxes_own_index_and_excludes_count() {
    let world =
        World::new(&format!("mkdir -p a/b; echo '*.o' > .gitignore; touch a/b/x.o; {COMMIT}"));
    let mut session = world.begin();
    assert_eq!(world.paths(session.step("git add -f a/b/x.o")), ".gitignore a/ a/b/ a/b/x.o");
    let tree = session.step("echo mine >> .git/info/exclude; touch a/mine");
    assert!(!world.paths(tree).contains("mine"));
    assert!(world.paths(session.step(": > .git/info/exclude")).contains("a/mine"));
}

#[test]
fn a_directory_that_ignores_itself_is_in_no_tree() {
    let world = World::new("mkdir -p .venv/lib; echo '*' > .venv/.gitignore; echo x > .venv/lib/m");
    let mut session = world.begin();
    assert_eq!(session.sh("cat .venv/lib/m"), "x");
    assert_eq!(world.paths(session.step("mkdir .cache; echo '*' > .cache/.gitignore")), "");
    let tree = session.release(ONE);
    assert_eq!(world.restore(tree, &[ONE]).sh("cat .venv/lib/m .cache/.gitignore"), "x\n*");
}

#[test]
fn untracked_secrets_are_never_copied_or_stored() {
    let world = World::new(&format!(
        "mkdir -p app deps/pkg; echo deps > .gitignore; echo public > .env.local; {COMMIT}
         for f in .env app/.env.test.local deps/pkg/.env; do echo canary-$$ > $f; done"
    ));
    let mut session = world.begin();
    assert!(world.state_holds("public") && !world.state_holds("canary"));
    assert_eq!(world.paths(session.copy.tree()), ".env.local .gitignore app/");
    let notes = session.notes();
    assert!(notes.contains(r#"".env", "app/.env.test.local", "deps/pkg/.env"."#), "{notes}");
    assert!(notes.contains(r#"git tracks them: ".env.local""#), "{notes}");

    session.sh("echo mine > .env");
    let checkpoint = session.checkpoint(false);
    assert_eq!(world.paths(checkpoint.tree), ".env.local .gitignore app/");
    assert_eq!(
        checkpoint.warnings,
        [r#"".env" matches `hide`, so it is in no checkpoint or diff"#]
    );
}

#[test]
fn a_huge_file_is_left_out_with_one_warning() {
    let world = World::new("touch f");
    let mut session = world.begin();
    session.sh("truncate -s 17G huge");
    let checkpoint = session.checkpoint(false);
    assert_eq!(world.paths(checkpoint.tree), "f");
    assert_eq!(checkpoint.warnings, [r#""huge" is left out: the limit is 16 GiB for a file"#]);
    assert_eq!(session.checkpoint(true).warnings, [""; 0]);
}

#[test]
fn a_checkpoint_is_whole_even_if_the_one_before_was_never_committed() {
    let world = World::new("mkdir a b; echo a > a/f; echo b > b/f");
    let mut session = world.begin();
    session.sh("echo lost > a/f");
    tick();
    session.copy.checkpoint(&session.sandbox, false, &MemoryBlobs::default()).unwrap();
    assert_eq!(world.files(session.step("echo new > b/f"))["a/f"], "lost");
}

#[test]
fn a_copy_stores_its_files_again_after_their_blobs_are_collected() {
    let mut world = World::new("mkdir a; echo a > a/f");
    let tree = world.begin().release(ONE);
    world.blobs = Arc::default();
    assert_eq!(world.copy().tree(), tree);
    assert!(world.blobs.contains(&tree).unwrap());
    assert_eq!(world.files(tree)["a/f"], "a");
}
