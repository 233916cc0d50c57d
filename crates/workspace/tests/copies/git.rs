use std::path::Path;
use std::process::Command;

use outboard_workspace::{Error, Project};

use crate::support::{COMMIT, ONE, World, run};

const DIRTY: &str = "echo edit > edited; echo stage > staged; git add staged; rm deleted
                     echo new > untracked; echo later > intended; git add -N intended";
const STATE: &str =
    "git status --porcelain -b; git log --format='%H %D' --all; git fsck --no-dangling";

fn files() -> &'static str {
    "mkdir -p src/deep; for f in edited staged deleted src/a src/deep/b; do echo 1234 > $f; done
     ln -s src/a link; touch -h -d 2001-02-03 * src/* src/deep/*"
}

#[test]
fn git_sees_the_same_repository_inside_in_every_format() {
    for (init, then) in [
        ("", "git gc -q"),
        ("", "git update-index --index-version 4"),
        ("", "git update-index --split-index"),
        ("", "git checkout -q --detach; git config core.untrackedCache true; git status"),
        ("--object-format=sha256", ""),
        ("--ref-format=reftable", ""),
    ] {
        let world = World::new(files());
        if world.sh(&format!("git init -q -b main {init} || echo unknown")).ends_with("unknown") {
            assert!(init.contains("reftable"), "only reftables are new enough to be missing");
            continue;
        }
        world.sh(&format!(
            "git add -A; git commit -qm first; git tag -am v1 v1; git branch topic/x; {then}
             git commit -q --allow-empty -m second; {DIRTY}"
        ));
        let session = world.begin();
        assert_eq!(session.sh(STATE), world.sh(STATE), "{init} {then}");
        assert_eq!(session.sh("git describe --abbrev=0; git commit -qam inside"), "v1");
        assert_eq!(world.sh("git log -1 --format=%s"), "second");
    }
}

#[test]
fn the_index_vouches_for_exactly_the_clean_files() {
    for version in [2, 4] {
        let world = World::new(files());
        world.sh(&format!("{COMMIT}; git update-index --index-version {version}"));
        world.sh("echo 4321 > edited; touch -d 2001-02-03 edited");
        let copy = world.copy();
        let layout = copy.layout();
        // `diff-files` goes by `stat` alone. Here the owner is the one that the index names.
        let objects = layout.shared[0].0.display();
        let script =
            format!("GIT_ALTERNATE_OBJECT_DIRECTORIES={objects} git diff-files --name-only");
        let mut sh = Command::new("sh");
        let dirty =
            run(sh.current_dir(layout.dir.join("workspace")), &format!("{script} 2>/dev/null"));
        assert_eq!(dirty, "edited");
    }
}

#[test]
fn no_credential_hook_or_command_is_copied() {
    let world = World::new(&format!(
        r#"touch f; {COMMIT}; mkdir hooks; rm -r .git/hooks; ln -s ../hooks .git/hooks
           git config --global user.name 'Ann "A" O\B'; git config --global github.token canary
           git remote add origin https://ann:canary@example.com/a.git?token=canary
           git remote add other git@example.com:b.git; git remote add run 'ext::canary %S'
           git config branch.main.remote https://canary@example.com/a.git
           for key in http.extraheader credential.helper core.fsmonitor core.hooksPath alias.x \
               core.sshCommand filter.x.clean remote.origin.pushurl remote.origin.proxy; do
               git config $key canary; done
           git config url.https://canary@example.com/.insteadOf https://example.com/
           printf '[core]\r\n eol = "cr"\\\r\nlf ; note\r\n[http]\n extraheader=canary' > ~/more
           git config include.path '~/more'
           echo deps > .git/info/exclude; git init -q deps/clone
           git -C deps/clone remote add origin https://canary@example.com/c.git"#
    ));
    let session = world.begin();
    assert!(!world.state_holds("canary"));
    let seen = session.sh(
        "for key in remote.origin.url remote.other.url user.name core.eol; do git config $key; done
         git -C deps/clone config remote.origin.url; ls -A .git/hooks",
    );
    let expected = "https://example.com/a.git\ngit@example.com:b.git\nAnn \"A\" O\\B\ncrlf\n";
    assert_eq!(seen, format!("{expected}https://example.com/c.git"));
}

#[test]
fn conditional_includes_give_the_email_that_git_gives() {
    let world = World::new(&format!(
        "touch f; {COMMIT}; git checkout -qb topic/one; git remote add origin git@work.test:acme/a
         git config --unset user.email || true; git config --global user.email home@t.test
         printf '[user]\\nemail = work@t.test\\n[http]\\nextraheader = canary' > ~/work"
    ));
    for (condition, email) in [
        ("gitdir:$(pwd -P)/", "work"),
        ("gitdir:project/.git", "work"),
        ("gitdir:~/", "home"),
        ("gitdir:PROJECT/", "home"),
        ("gitdir/i:PROJECT/", "work"),
        ("onbranch:topic/", "work"),
        ("onbranch:topic", "home"),
        ("hasconfig:remote.*.url:git@work.test:acme/**", "work"),
        ("hasconfig:remote.*.url:git@work.test:other/**", "home"),
    ] {
        let key = format!("\"includeIf.{condition}.path\"");
        world.sh(&format!("git config --global {key} work"));
        let inside = world.begin().sh("git config --local user.email");
        assert_eq!(inside, format!("{email}@t.test"), "{condition}");
        world.sh(&format!("git config --global --unset {key}"));
    }
    assert!(!world.state_holds("canary"));
}

#[test]
fn a_linked_worktree_of_a_borrowing_shallow_clone_works() {
    let world = World::new(&format!(
        "mkdir ../origin; cd ../origin; echo 1 > f; {COMMIT}; echo 2 > f; git commit -qam second
         git clone -q --depth 1 file://$PWD ../shallow; git clone -q ../shallow ../clone 2>/dev/null
         cd ../clone; rm -r .git/objects/pack; echo ../../../shallow/.git/objects > .git/objects/info/alternates
         git worktree add -q -b side ../project"
    ));
    let mut session = world.begin();
    assert_eq!(session.sh(STATE), world.sh(STATE));
    let tree = session.step("echo 3 > f; git commit -qam third");
    drop(session);
    assert_eq!(world.restore(tree, &[]).sh("git log --format=%s"), "third\nsecond");
}

#[test]
fn submodules_and_nested_repositories_keep_their_own_rules_and_history() {
    let world = World::new(&format!(
        "mkdir ../lib; (cd ../lib; echo lib > kept.o; {COMMIT}); echo '*.o' > .gitignore; {COMMIT}
         git -c protocol.file.allow=always submodule -q add ../lib vendor/lib; git commit -qm sub
         mkdir nested; cd nested; echo n > n.o; {COMMIT}; echo dirt > ../vendor/lib/new.o"
    ));
    let session = world.begin();
    let paths = world.paths(session.copy.tree());
    assert!(paths.ends_with("nested/n.o vendor/ vendor/lib/ vendor/lib/kept.o vendor/lib/new.o"));
    let state =
        format!("{STATE}; git submodule status; cd nested; {STATE}; cd ../vendor/lib; {STATE}");
    assert_eq!(session.sh(&state), world.sh(&state));
}

#[test]
fn a_stopped_merge_can_be_finished_inside() {
    let world = World::new(&format!(
        "echo 0 > f; {COMMIT}; git checkout -qb side; echo 1 > f; git commit -qam side
         git checkout -q main; echo 2 > f; git commit -qam main; git merge side || true"
    ));
    let script =
        "git status -s; echo 3 > f; git commit -qa --no-edit; git log -1 --format=%p | wc -w";
    assert_eq!(world.begin().sh(script), "UU f\n2");
}

#[test]
fn a_lock_left_by_git_does_not_come_back() {
    let world = World::new(&format!("touch f; {COMMIT}"));
    let session = world.begin();
    session.sh("touch .git/index.lock");
    let tree = session.release(ONE);
    world.restore(tree, &[ONE]).sh("git rm -q f");
}

#[test]
fn the_project_is_the_repository_but_never_the_home() {
    let world = World::new(&format!(
        "mkdir -p a/b ~/plain/sub; touch f; {COMMIT}; ln -s project/a ../link; git init -q ~
         git worktree add -q ../linked; mkdir ../linked/sub"
    ));
    let top = world.root.parent().unwrap();
    let discover = |dir: &str| Project::discover_with_home(&top.join(dir), Some(&top.join("home")));
    for (dir, root, subdir) in [
        ("project", "project", ""),
        ("project/a/b", "project", "a/b"),
        ("link/b", "project", "a/b"),
        ("linked/sub", "linked", "sub"),
        ("home/plain/sub", "home/plain/sub", ""),
    ] {
        let expected = Project { root: top.join(root), subdir: Path::new(subdir).into() };
        assert_eq!(discover(dir).unwrap(), expected);
    }
    for dir in ["home", ".", "/"] {
        assert!(matches!(discover(dir), Err(Error::NotAProject { .. })), "{dir}");
    }
    assert!(matches!(discover("project/f"), Err(Error::Io { .. })));
}
