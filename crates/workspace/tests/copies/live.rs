use outboard_workspace::{Applier, CopyOptions, Error, LiveOverlay};

use crate::sandbox::Sandbox;
use crate::support::{COMMIT, World};

const LISTING: &str =
    "find . -name .git -prune -o -printf '%p %y %m %l\n' | sort; grep -rs . * | sort";

fn start(world: &World) -> (LiveOverlay, Sandbox) {
    let overlay = world.copies.overlay(&world.root).unwrap();
    let sandbox = Sandbox::start(overlay.layout(), &[]);
    (overlay, sandbox)
}

fn apply(world: &World, overlay: &LiveOverlay) -> Result<(), Error> {
    let (from, to) = overlay.changes(&*world.blobs)?;
    let applier = Applier::new(&world.root, world.dir.path().join("journal"));
    applier.apply(&*world.blobs, &from, &to).map(drop)
}

#[test]
fn applying_the_changes_gives_what_the_command_saw() {
    let world = World::new(&format!(
        "mkdir -p gone/sub redone/sub to-file kept; ln -s edit link
         for f in edit remove run to-dir gone/sub/f redone/sub/f redone/g to-file/f kept/f; do
             echo $f > $f; done; {COMMIT}"
    ));
    let before = world.sh(LISTING);
    let (overlay, sandbox) = start(&world);
    sandbox.sh(
        "echo more >> edit; chmod +x run; rm -r remove gone redone to-file to-dir; ln -sf run link
         mkdir -p redone/sub to-dir empty; echo 1 > redone/sub/new; echo 2 > to-file; echo 3 > to-dir/f
         git commit -qam inside",
    );
    let seen = sandbox.sh(LISTING);
    drop(sandbox);
    assert_eq!(world.sh(LISTING), before);
    assert!(!world.paths(overlay.changes(&*world.blobs).unwrap().0).contains("kept"));
    apply(&world, &overlay).unwrap();
    assert_eq!(world.sh(LISTING), seen);
    assert_eq!(world.sh("git log --format=%s"), "first");
}

#[test]
fn an_edit_that_the_user_made_meanwhile_is_a_conflict() {
    for command in ["echo command >> d/f", "rm d/f", "rm -r d"] {
        let world = World::new("mkdir d; echo old > d/f");
        let (overlay, sandbox) = start(&world);
        sandbox.sh(command);
        drop(sandbox);
        crate::support::tick();
        world.sh("echo user > d/f");
        assert!(matches!(apply(&world, &overlay), Err(Error::Conflicts(_))), "{command}");
        assert_eq!(world.sh("cat d/f"), "user");
    }
}

#[test]
fn secrets_are_covered_and_never_taken_for_deletions() {
    let mut options = CopyOptions::default();
    options.hide.push("conf/keys".into());
    let world = World::with(
        options,
        &format!(
            "mkdir ../lib conf; (cd ../lib; touch f; {COMMIT}); echo public > .env.local; touch conf/f
             {COMMIT}; git -c protocol.file.allow=always submodule -q add ../lib vendor/lib
             git commit -qm sub; echo canary | tee .env conf/keys
             for repo in . vendor/lib; do git -C $repo config http.extraheader canary; done"
        ),
    );
    let (overlay, sandbox) = start(&world);
    assert_eq!(sandbox.sh("grep -rls canary . || true; cat .env.local"), "public");
    assert_eq!(sandbox.sh("git status -s; git -C vendor/lib log --format=%s"), "first");
    sandbox.sh("rm -r conf");
    drop(sandbox);
    apply(&world, &overlay).unwrap();
    assert_eq!(world.sh("cat .env conf/*"), "canary\ncanary");
}

#[test]
fn secrets_are_covered_at_any_depth_and_tracked_files_are_not() {
    let mut options = CopyOptions::default();
    options.hide.extend(["out/a/b/*.key".into(), "private".into()]);
    let world = World::with(
        options,
        &format!(
            "mkdir -p apps/web/src apps/private out/a/b lib; echo /out > .gitignore
             echo public | tee apps/.env apps/private/readme; {COMMIT}
             (cd lib; echo public > .env; {COMMIT})
             echo canary | tee apps/web/.env apps/web/src/.env.test.local apps/private/note \\
                 lib/.env.local out/.env out/a/b/c.key"
        ),
    );
    let (overlay, sandbox) = start(&world);
    assert_eq!(sandbox.sh("grep -rls canary . || true"), "");
    assert_eq!(sandbox.sh("cat apps/.env apps/private/readme lib/.env"), "public\npublic\npublic");
    sandbox.sh("rm -r apps/web");
    drop(sandbox);
    apply(&world, &overlay).unwrap();
    assert_eq!(world.sh("grep -rls canary . | wc -l"), "6");
}

#[test]
fn a_linked_worktree_and_a_borrowing_clone_find_their_history() {
    for make in ["git worktree add -q ../project", "git clone -q --shared . ../project"] {
        let world = World::new(&format!("mkdir ../main; cd ../main; touch f; {COMMIT}; {make}"));
        let (overlay, sandbox) = start(&world);
        let seen =
            sandbox.sh("echo x > f; git commit -qam second; git log --format=%s; git status -s");
        assert_eq!(seen, "second\nfirst");
        drop(sandbox);
        assert_eq!(world.paths(overlay.changes(&*world.blobs).unwrap().1), "f");
        assert_eq!(world.sh("git log --format=%s"), "first");
    }
}

#[test]
fn nothing_stays_behind_not_even_from_a_killed_owner() {
    let world =
        World::new("mkdir -p ../state/live/7/workspace/d; touch ../state/live/7/workspace/d/f");
    let (overlay, sandbox) = start(&world);
    let (other, _) = start(&world);
    drop(other);
    assert_eq!(sandbox.sh("echo still > f; cat f; mkdir -m 0 locked"), "still");
    drop(sandbox);
    drop(overlay);
    assert_eq!(world.sh("ls -A; find ../state/live -mindepth 3"), "");
}
