//! The official `anthropic` packages, unchanged, against the real server. `.ci/suites/sdks` installs
//! them in `SDK_PEERS`.

#[path = "../server/puppet.rs"]
mod puppet;
#[path = "../server/support.rs"]
pub mod support;

use std::path::{Path, PathBuf};

use outboard_testkit::web::{self, GitHost};
use support::*;

const TOKEN: &str = "git-token-0123456789";

fn peer(path: &str) -> PathBuf {
    let peers = std::env::var_os("SDK_PEERS").expect("SDK_PEERS is not set; run .ci/suites/sdks");
    Path::new(&peers).join(path)
}

fn run_flow(program: &Path, script: &Path) {
    let (provider, git) = (puppet::puppet(), GitHost::default());
    let host = web::Server::plain(git.handler(TOKEN));
    let config = format!(
        "sandbox:\n  network:\n    allowed_hosts: ['{}', service.test]\n",
        host.at("localhost")
    );
    let server = puppet::serve(&provider, &config, &[]);
    let mut command = World::new().program(program);
    command.current_dir(server.world.project()).arg(script).envs([
        ("ANTHROPIC_BASE_URL", server.url()),
        ("ANTHROPIC_API_KEY", server.user("ada", "member").key),
        ("REPOSITORY_URL", host.url("localhost", "/org/repo.git")),
        ("REPOSITORY_TOKEN", TOKEN.to_owned()),
    ]);
    Running::start(&mut command).finish().ok().prints("the flow has ended");

    assert_eq!(git.git(&["log", "-1", "--format=%s", "main"]).trim(), "Greet");
    provider.assert_all_valid();
    let requests = provider.requests();
    assert!(requests.iter().all(|it| !it.body.to_string().contains(TOKEN)));
    assert!(
        requests.iter().all(|it| it.mentions("Be brief.") && it.tools.contains(&"Bash".to_owned()))
    );
}

fn python(environment: &str) {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sdks/flows/flow.py");
    run_flow(&peer(environment).join("bin/python"), &script);
}

#[test]
fn python_2() {
    python("v2");
}

#[test]
fn python_0() {
    python("v0");
}

#[test]
fn typescript() {
    run_flow(Path::new("node"), &peer("flow.mjs"));
}

#[test]
fn the_manuals_sample() {
    let server = Server::playing(&[bash("seq 2 3 > /mnt/session/outputs/primes.txt")]);
    let (_, rest) = include_str!("../../../../docs/api.md").split_once("```python\n").unwrap();
    let (sample, _) = rest.split_once("```").unwrap();
    let sample = sample.replace("http://127.0.0.1:7420", &server.url());
    let sample = sample.replace("YOUR_KEY", ADMIN_KEY);
    assert!(sample.contains(&server.url()), "it would ask another server");
    let mut python = server.world.program(peer("v2/bin/python"));
    Running::start(python.args(["-c", &sample])).finish().ok().prints(r"primes.txt b'2\n3\n'");
}
