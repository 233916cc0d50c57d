//! A server's pods that wait for sessions.

use std::collections::BTreeSet;

use crate::cluster::*;
use crate::support::*;

/// Runs a new agent's session, and returns the address of the pod that it ran in.
fn address_of_a_session(server: &Server) -> String {
    let events = Value::from(server.admin.turn(&server.admin.session(), "Go.")).to_string();
    let found = events.rsplit_once("pod=").and_then(|(_, rest)| rest.split_once(" new"));
    found.unwrap_or_else(|| panic!("it did not run in a new pod: {events}")).0.to_owned()
}

#[test]
fn an_agents_session_takes_a_waiting_pod_which_never_goes_back() {
    let site = Installation::shared();
    let world = site.configured("idle: 1s", "pool: 1");
    let model = world.script(&[bash("mkdir /tmp/used && echo pod=$(hostname -i) new")]);
    let mut server = Server::start(world, &["--model", &model]);
    let mut used = BTreeSet::from([address_of_a_session(&server)]);
    // Those that were used go when their sessions are idle.
    let waiting = |used: &BTreeSet<String>| {
        in_time("a new pod to wait alone", || site.settled(1).pop().filter(|it| !used.contains(it)))
    };
    for _ in 0..2 {
        let address = waiting(&used);
        assert_eq!(address_of_a_session(&server), address);
        used.insert(address);
    }

    // One that has gone from the pool is passed over.
    used.insert(waiting(&used));
    site.delete_pods();
    in_time("the deleted pods to go", || {
        let is_going = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
        Some(()).filter(|()| !site.pods().iter().any(is_going))
    });
    assert!(used.insert(address_of_a_session(&server)));

    waiting(&used);
    server.kill();
    in_time("its pod to end", || site.pods_in(&["Succeeded"]).pop());
    server.world.run(&["gc"]).ok();
    assert_eq!(site.pods(), [Value::Null; 0]);
}

#[test]
fn only_the_operator_says_what_a_pod_is() {
    let site = Installation::shared();
    let server = Server::start(site.configured("", ""), &[]);
    let tenant = server.organization("acme");
    let keys = "context: a|namespace: a|installation: a|helper_image: a|pull_secrets: [a]|\
                node_selector: { a: b }|tolerations: [{ key: a }]|labels: { a: b }|\
                annotations: { a: b }|user: 7|storage: 1t|pool: 9|schedule_timeout: 1h|\
                start_timeout: 1h|probe: '10.88.0.1:9'|accept: [unenforced-network-policy]";
    for key in keys.split('|') {
        let policy = json!({ "yaml": format!("sandbox: {{ kubernetes: {{ {key} }} }}") });
        tenant.post("/v1/outboard/policy", policy.clone()).refused(400, "may only narrow");
        server.admin.post("/v1/outboard/policy", policy).ok();
        server.admin.post("/v1/outboard/policy", json!({ "yaml": "{}" })).ok();
    }
}
