//! Pods, on the cluster of `.ci/kubernetes`.

use std::time::Duration;

use crate::cluster::Installation;
use crate::measure::*;
use crate::support::{Server, bash};

const ROUNDS: usize = 9;

/// From a message to the result of the first command, which needs a sandbox.
fn first_step(server: &Server) -> Duration {
    let session = server.admin.session();
    let mut events = server.admin.events(&format!("/v1/sessions/{session}/events/stream"));
    let say = || server.admin.say(&session, "Go.").ok();
    let took = time(|| (say(), events.until("agent.tool_result")));
    events.until("session.status_idle");
    took
}

pub fn pool() {
    if std::env::var_os("K8S_TEST_CLUSTER").is_none() {
        return eprintln!("skipped: `pods` must run under `.ci/kubernetes run DIR`");
    }
    let [warm, cold] = ["pool: 1", "pool: 0"].map(|pool| {
        let site = Installation::shared();
        let world = site.configured("idle: 1s", pool);
        let model = world.script(&[bash("echo hi")]);
        (Server::start(world, &["--model", &model]), site)
    });
    first_step(&warm.0);
    let at_rest = |server: &Server| {
        cold.1.settled(0);
        warm.1.settled(1);
        first_step(server)
    };
    let (ours, theirs) = alternate(ROUNDS, || at_rest(&warm.0), || at_rest(&cold.0));
    let what = "a session's message to its first command's result, in a pod from the pool";
    row(what, ours, "in a new pod", theirs, Some(0.05));
}
