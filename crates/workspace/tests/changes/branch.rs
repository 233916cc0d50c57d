use std::fs;
use std::path::PathBuf;

use outboard_workspace::{Branched, Error, Result};

use crate::support::*;

/// The agent's repository borrows the user's objects, as a working copy does.
struct Repositories {
    scene: Scene,
    agent: PathBuf,
}

impl Repositories {
    fn new() -> Repositories {
        Repositories::with(&[], true)
    }

    fn with(init_flags: &[&str], first_commit: bool) -> Repositories {
        let mut scene = Scene::new(&Files::new());
        git(&scene.root, &[&["init", "--template=", "-b", "main"], init_flags].concat());
        if first_commit {
            scene.edit(&[("f", "0\n"), ("other", "0\n")]);
            git(&scene.root, &["add", "."]);
            git(&scene.root, &["commit", "-m", "start"]);
        }
        git(scene.home.path(), &["clone", "--template=", "--shared", "project", "agent"]);
        let agent = scene.home.path().join("agent");
        scene.start = scene.checkpoint(&read(&agent));
        Repositories { scene, agent }
    }

    fn commit(&self, text: &str) -> String {
        write(&self.agent, &texts(&[("f", text)]));
        git(&self.agent, &["add", "f"]);
        git(&self.agent, &["commit", "-m", text]);
        git(&self.agent, &["rev-parse", "HEAD"])
    }

    fn branch(&self, name: &str) -> Result<Branched> {
        let Scene { blobs, start, .. } = &self.scene;
        self.scene.applier().branch(blobs, start, &self.scene.checkpoint(&read(&self.agent)), name)
    }

    fn refused(&self, name: &str) -> Error {
        let before = self.scene.files();
        let error = self.branch(name).unwrap_err();
        assert!(self.scene.files() == before, "{error} changed the repository");
        error
    }

    fn loose(&self, id: &str) -> PathBuf {
        self.agent.join(".git/objects").join(&id[..2]).join(&id[2..])
    }
}

#[test]
fn commits_arrive_on_a_new_branch_however_they_are_stored() {
    let storages: [&[&str]; 4] =
        [&["status"], &["gc"], &["repack", "-ad"], &["checkout", "--detach"]];
    for storage in storages {
        let repos = Repositories::new();
        repos.commit("1\n");
        let tip = repos.commit("2\n");
        git(&repos.agent, storage);
        let expected = Branched {
            name: "agent/x".into(),
            commit: tip.clone(),
            commits: 2,
            uncommitted: false,
        };
        assert_eq!(repos.branch("agent/x").unwrap(), expected);
        let after = repos.scene.files();
        assert_eq!(repos.branch("agent/x").unwrap(), expected);
        assert!(repos.scene.files() == after);

        let root = &repos.scene.root;
        assert_eq!(git(root, &["rev-parse", "agent/x"]), tip);
        assert_eq!(git(root, &["show", "agent/x:f"]), "2");
        assert_eq!(git(root, &["fsck", "--strict", "--unreachable"]), "");
        assert_eq!(git(root, &["status", "--short", "--branch"]), "## main");
    }
}

#[test]
fn a_first_commit_and_sha256_repositories_work() {
    for repos in
        [Repositories::with(&[], false), Repositories::with(&["--object-format=sha256"], true)]
    {
        let tip = repos.commit("1\n");
        assert_eq!(repos.branch("x").unwrap().commits, 1);
        assert_eq!(git(&repos.scene.root, &["rev-parse", "x"]), tip);
    }
}

#[test]
fn a_linked_worktree_gets_the_branch_too() {
    let mut repos = Repositories::new();
    git(&repos.scene.root, &["worktree", "add", "../linked"]);
    let main = std::mem::replace(&mut repos.scene.root, repos.scene.home.path().join("linked"));
    let tip = repos.commit("1\n");
    repos.branch("x").unwrap();
    assert_eq!(git(&main, &["rev-parse", "x^{commit}"]), tip);
}

#[test]
fn only_what_the_tip_reaches_is_imported() {
    let repos = Repositories::new();
    repos.commit("abandoned\n");
    git(&repos.agent, &["reset", "--hard", "HEAD~"]);
    repos.commit("kept\n");
    repos.branch("x").unwrap();
    assert_eq!(git(&repos.scene.root, &["fsck", "--unreachable"]), "");
}

#[test]
fn uncommitted_changes_of_the_session_are_noticed_but_not_the_users() {
    let mut repos = Repositories::new();
    write(&repos.agent, &texts(&[("other", "the user's edit")]));
    repos.scene.start = repos.scene.checkpoint(&read(&repos.agent));
    repos.commit("1\n");
    assert!(!repos.branch("x").unwrap().uncommitted);
    for text in ["2\n", "0\n"] {
        write(&repos.agent, &texts(&[("f", text)]));
        assert!(repos.branch("x").unwrap().uncommitted);
    }
    write(&repos.agent, &texts(&[("f", "1\n"), ("untracked", "x")]));
    assert!(repos.branch("x").unwrap().uncommitted);
}

#[test]
fn each_refusal_says_which_it_is() {
    let repos = Repositories::new();
    assert!(matches!(repos.refused("x"), Error::NoCommits));
    repos.commit("1\n");
    for name in ["", "-f", "a..b", "a b", "HEAD", "x.lock", "../x", "a\0b"] {
        assert!(matches!(repos.refused(name), Error::BadBranchName(_)), "{name}");
    }
    repos.branch("a/b").unwrap();
    repos.commit("2\n");
    for name in ["main", "a/b", "a", "main/x"] {
        assert!(matches!(repos.refused(name), Error::BranchTaken(_)), "{name}");
    }
    write(&repos.agent, &texts(&[(".git/HEAD", "ref: HEAD\n")]));
    assert!(matches!(repos.refused("x"), Error::BadCommits(_)));
    fs::remove_dir_all(repos.scene.root.join(".git")).unwrap();
    assert!(matches!(repos.refused("x"), Error::NoRepository(_)));
}

#[test]
fn a_forged_or_missing_object_is_refused() {
    let repos = Repositories::new();
    repos.commit("1\n");
    repos.commit("2\n");
    let [first, second] =
        ["HEAD~:f", "HEAD:f"].map(|it| repos.loose(&git(&repos.agent, &["rev-parse", it])));
    let honest = fs::read(&second).unwrap();
    fs::remove_file(&second).unwrap();
    assert!(matches!(repos.refused("x"), Error::BadCommits(_)));
    fs::write(&second, fs::read(first).unwrap()).unwrap();
    assert!(matches!(repos.refused("x"), Error::BadCommits(_)));
    fs::write(&second, honest).unwrap();
    repos.branch("x").unwrap();
}

#[test]
fn a_commit_that_would_check_out_into_the_git_directory_is_refused() {
    for (name, allowed) in [(".git", false), ("..", false), ("git", true)] {
        let repos = Repositories::new();
        let id = git(&repos.agent, &["rev-parse", "HEAD^{tree}"]);
        let raw_id = (0..40).step_by(2).map(|at| u8::from_str_radix(&id[at..at + 2], 16).unwrap());
        let entry: Vec<u8> = format!("40000 {name}\0").bytes().chain(raw_id).collect();
        fs::write(repos.scene.home.path().join("tree"), entry).unwrap();
        let tree =
            git(&repos.agent, &["hash-object", "-w", "--literally", "-t", "tree", "../tree"]);
        let commit = git(&repos.agent, &["commit-tree", "-p", "HEAD", "-m", "x", &tree]);
        git(&repos.agent, &["update-ref", "HEAD", &commit]);
        if allowed {
            repos.branch("x").unwrap();
        } else {
            assert!(matches!(repos.refused("x"), Error::BadCommits(_)), "{name}");
        }
    }
}

#[test]
fn no_hook_or_monitor_fires_though_git_itself_would_run_them() {
    let repos = Repositories::new();
    repos.commit("1\n");
    let fired = repos.scene.home.path().join("fired");
    let script = with_mode(format!("#!/bin/sh\ntouch '{}'\n", fired.display()), 0o755);
    let planted = files([(".git/hooks/reference-transaction", script.clone())]);
    write(&repos.scene.root, &planted);
    write(&repos.agent, &planted);
    write(&repos.agent, &files([(".git/monitor", script)]));
    git(
        &repos.agent,
        &["config", "core.fsmonitor", repos.agent.join(".git/monitor").to_str().unwrap()],
    );

    let end = read(&repos.agent);
    repos.scene.patch(&end);
    repos.scene.apply(&end).unwrap();
    repos.branch("x").unwrap();
    git(&repos.scene.root, &["status"]);
    assert!(!fired.exists());

    for (dir, args) in [(&repos.agent, &["status"][..]), (&repos.scene.root, &["branch", "y"])] {
        git(dir, args);
        fs::remove_file(&fired).expect("git runs what was planted");
    }
}
