//! Limits that hold for all nodes together.

use crate::rig::*;
use crate::stage::*;
use crate::support::*;

#[test]
fn a_users_session_waits_and_holds_no_place_while_their_quota_is_used_on_another_node() {
    let rig = Rig::new();
    let [first, second] = [(); 2].map(|()| rig.node(&["--capacity", "1"]));
    let ada = first.user("ada", "member");
    first.admin.post("/v1/outboard/users/ada", json!({ "quota": { "running": 1 } })).ok();
    ada.occupied(&[wait_for("go")]);
    let abroad = second.admin.with_key(&ada.key);
    let waiting = abroad.session();
    abroad.say(&waiting, "Hello.").ok();
    second.admin.turn(&second.admin.session(), &play(&[bash("sleep 1")]));
    assert_eq!(abroad.history(&waiting).last().unwrap()["processed_at"], Value::Null);
    rig.cue("go");
    assert_eq!(texts(&abroad.settled(&waiting), "agent.message"), [ANSWER]);
}

#[test]
fn a_users_tokens_are_one_budget() {
    let rig = Rig::new();
    let [first, second] = [(); 2].map(|()| rig.node(&[]));
    let ada = first.user("ada", "member");
    first.admin.post("/v1/outboard/users/ada", json!({ "quota": { "tokens": 1 } })).ok();
    let abroad = second.admin.with_key(&ada.key);
    let sessions = [&ada, &abroad].map(Client::session);
    ada.turn(&sessions[0], "Hello.");
    abroad.say(&sessions[1], "Hello.").refused(402, "tokens");
}

#[test]
fn a_sessions_rate_limit_goes_with_it_to_the_next_node() {
    let rig = Rig::new();
    let [mut first, second] = [(); 2].map(|()| rig.node(&[]));
    first.admin.post("/v1/outboard/policy", json!({ "yaml": "limits: {rate: {Bash: 1/h}}" })).ok();
    let session = first.admin.session();
    let events = first.admin.turn(&session, &play(&[append("a")]));
    assert_eq!(texts(&events, "agent.tool_result"), ["a"]);
    first.kill();
    let events = second.admin.turn(&session, &play(&[append("b")]));
    assert!(texts(&events, "agent.tool_result")[0].contains("rate"), "{events:?}");
}

#[test]
fn of_sandboxes_asked_for_on_all_nodes_at_once_only_the_users_share_is_made() {
    let rig = Rig::new();
    let nodes = [(); 3].map(|()| rig.node(&["--sandboxes-per-user", "2"]));
    let answers = at_once(&nodes, |admin| admin.post("/v2/sandboxes", json!({})));
    let (made, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|it| it.status == 201);
    assert_eq!(made.len(), 2);
    refused.iter().for_each(|answer| drop(answer.refused(429, "2 running sandboxes")));

    nodes[0].admin.reaching(made[0].made()).kill().done();
    let is_made = || nodes[1].admin.post("/v2/sandboxes", json!({})).status == 201;
    eventually("the freed place", || is_made().then_some(()));
}

#[test]
fn a_paused_sandbox_leaves_its_share_to_other_nodes_and_needs_it_again_to_resume() {
    let rig = Rig::new();
    let [first, second] = [(); 2].map(|()| rig.node(&["--sandboxes-per-user", "1"]));
    let seats = "SELECT count(*) FROM claims WHERE kind LIKE 'sandboxes/%'";
    let wait_for_the_seat = || eventually("a free seat", || (rig.sql(seats) == "0").then_some(()));
    let paused = first.admin.sandbox(json!({}));
    paused.run("echo unsaved > /tmp/note");
    paused.post("pause", json!({})).done();
    wait_for_the_seat();
    let other = second.admin.sandbox(json!({}));
    paused.post("connect", json!({ "timeout": 300 })).refused(429, "1 running sandboxes");
    first.admin.post("/v2/sandboxes", json!({})).refused(429, "1 running sandboxes");

    other.kill().done();
    wait_for_the_seat();
    assert_eq!(first.admin.connect(&paused.id).run("cat /tmp/note"), "unsaved");
    second.admin.post("/v2/sandboxes", json!({})).refused(429, "1 running sandboxes");
}

#[test]
fn a_write_that_is_repeated_on_all_nodes_at_once_runs_once() {
    let rig = Rig::new();
    let nodes = [(); 3].map(|()| rig.node(&[]));
    let answers = at_once(&nodes, |admin| {
        let request = admin.request("POST", "/v1/environments").header("idempotency-key", "once");
        request.json(&json!({ "name": "e" })).send()
    });
    assert!(answers.iter().all(|answer| answer.id() == answers[0].id()));
    assert_eq!(nodes[0].admin.get("/v1/environments").ok()["data"].as_array().unwrap().len(), 1);
}

/// Twice on each node.
fn at_once(nodes: &[Node], ask: impl Fn(&Client) -> Response + Sync) -> Vec<Response> {
    std::thread::scope(|scope| {
        let (clients, ask) = (nodes.iter().flat_map(|node| [&node.admin; 2]), &ask);
        let asking = Vec::from_iter(clients.map(|client| scope.spawn(move || ask(client))));
        asking.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
