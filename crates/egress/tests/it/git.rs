use outboard_testkit::web::GitHost;
use serde_json::json;

use crate::assert_has;
use crate::rig::{Internet, TOKEN};

#[test]
fn an_ssh_remote_clones_and_pushes_with_the_token_nowhere_inside() {
    let net = Internet::new();
    let host = GitHost::default();
    let _server = net.https("git.test", host.handler(TOKEN));
    let rig = net.proxy(json!(["git.test"]), &["git.test"]);
    // Should the remote not be rewritten, no real ssh runs.
    let git = |args: &[&str]| {
        let settings = ["core.sshCommand=false", "user.name=Test", "user.email=test@host.test"];
        rig.succeed("git", &[&settings.map(|setting| ["-c", setting]).concat(), args].concat())
    };
    git(&["clone", "git@git.test:org/repo.git", "work"]);

    // Past git's buffer, so that the push is chunked.
    let mut noise = vec![0; 1_500_000];
    fastrand::Rng::with_seed(3).fill(&mut noise);
    std::fs::write(rig.home.path().join("work/noise"), noise).unwrap();
    git(&["-C", "work", "add", "noise"]);
    git(&["-C", "work", "commit", "-m", "Add noise"]);
    git(&["-C", "work", "push"]);
    assert_eq!(host.git(&["log", "--format=%s", "main"]), "Add noise\nFirst\n");

    for remote in ["ssh://git@git.test/org/repo.git", "https://me@git.test/org/repo.git"] {
        assert_has(&git(&["ls-remote", remote]), "refs/heads/main");
    }
    assert_eq!(rig.run("grep", &["-rF", TOKEN, "."]), (false, String::new()));
}

#[test]
fn a_second_allowed_host_never_gets_the_token() {
    let net = Internet::new();
    let host = GitHost::default();
    let _first = net.https("git.test", host.handler(TOKEN));
    let second = net.https("other.test", host.handler(TOKEN));
    let rig = net
        .proxy(json!(["git.test", { "host": "other.test", "paths": ["/org/**"] }]), &["git.test"]);
    let url = |host| format!("https://me:{}@{host}/org/repo.git", rig.env["TOKEN"]);

    assert_has(&rig.succeed("git", &["ls-remote", &url("git.test")]), "refs/heads/main");
    assert!(!rig.run("git", &["ls-remote", &url("other.test")]).0);
    let passwords: Vec<_> = second.requests().iter().filter_map(|sent| sent.password()).collect();
    assert_eq!(passwords, [rig.env["TOKEN"].clone()]);
}
