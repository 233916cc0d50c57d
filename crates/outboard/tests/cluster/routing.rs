//! Any node answers any request.

use std::io::{BufRead, BufReader, Write};

use outboard_testkit::web::Ca;

use crate::cable::Cable;
use crate::handle::*;
use crate::rig::*;
use crate::socket::Socket;
use crate::stage::*;
use crate::support::*;

#[test]
fn streams_on_every_node_have_the_deltas_of_a_turn_that_came_through_another() {
    let rig = Rig::new();
    let nodes = [(); 3].map(|()| rig.node(&[]));
    let session = nodes[0].admin.session();
    let target = format!("/v1/sessions/{session}/events/stream?event_deltas%5B%5D=agent.message");
    let streams = nodes.each_ref().map(|node| node.admin.events(&target));
    nodes[2].admin.say(&session, &play(&[append("a")])).ok();
    for mut stream in streams {
        let events = stream.until(IDLE);
        let deltas = of(&events, "event_delta").into_iter().map(|it| &it["delta"]["content"]);
        assert_eq!(String::from_iter(deltas.map(|it| it["text"].as_str().unwrap())), ANSWER);
        assert_eq!(texts(&events, "agent.tool_result"), ["a"]);
    }
    assert_eq!(nodes.each_ref().map(Node::forwarded), [0, 1, 1]);
}

/// Returns how many notifications the session's home got.
fn direct_a_session_from_another_node(rig: &Rig) -> u64 {
    let (home, other) = (rig.node(&[]), rig.node(&[]));
    let (session, mut stream) = home.admin.occupied(&[wait_for("never")]);
    other.admin.send(&session, json!({ "type": "user.interrupt" })).ok();
    assert_eq!(stop_reason(&stream.until(IDLE))["type"], "end_turn");

    let steps = Vec::from_iter((0..300).map(|_| bash("sleep 0.2")));
    other.admin.say(&session, &play(&steps)).ok();
    stream.until("agent.tool_result");
    other.admin.post("/v1/outboard/policy", json!({ "yaml": "permissions: {ask: [Bash]}" })).ok();
    let asked = stop_reason(&stream.until(IDLE))["event_ids"][0].clone();
    let allow =
        json!({ "type": "user.tool_confirmation", "tool_use_id": asked, "result": "allow" });
    other.admin.send(&session, allow).ok();
    assert_eq!(of(&stream.until(IDLE), "agent.tool_result").len(), 1);

    let key = other.admin.post("/v1/outboard/keys", json!({})).ok();
    let doomed = home.admin.with_key(key["key"].as_str().unwrap()).follow(&session);
    other.admin.delete(&format!("/v1/outboard/keys/{}", key["id"].as_str().unwrap())).ok();
    assert_eq!(doomed.count(), 0);
    home.metric("outboard_notices_total")
}

#[test]
fn messages_interrupts_answers_and_rights_reach_the_home_by_notification() {
    assert!(direct_a_session_from_another_node(&Rig::new()) >= 5);
}

#[test]
fn with_every_notification_lost_they_still_arrive() {
    let rig = Rig::new();
    rig.sql("REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC");
    assert_eq!(direct_a_session_from_another_node(&rig), 0);
}

#[test]
fn a_session_that_lingers_on_one_node_is_rewound_and_deleted_through_another() {
    let rig = Rig::new();
    let [home, other] = [(); 2].map(|()| rig.node(&["--linger", "10m"]));
    let session = home.admin.session();
    let mut stream = home.admin.follow(&session);
    home.admin.say(&session, &play(&[append("a"), append("b")])).ok();
    stream.until(IDLE);
    other.admin.post(&format!("/v1/outboard/sessions/{session}/rewind"), json!({ "step": 1 })).ok();
    let events = other.admin.turn(&session, &play(&[append("c")]));
    assert_eq!(texts(&events, "agent.tool_result"), ["a\tc"]);

    let path = format!("/v1/sessions/{session}");
    let delete = || other.admin.request("DELETE", &path).header("idempotency-key", "once").send();
    assert_eq!(delete().ok(), delete().ok());
    stream.until("session.deleted");
    eventually("the sandbox's end", || descendants(home.pid()).is_empty().then_some(()));
    eventually("no claim", || (rig.sql("SELECT count(*) FROM claims") == "0").then_some(()));
}

#[test]
fn a_session_goes_back_to_its_ignored_files_and_is_told_when_their_node_has_gone() {
    let rig = Rig::new();
    let [mut home, other] = [(); 2].map(|()| rig.node(&["--linger", "0"]));
    let session = home.admin.session();
    let look = |node: &Node| {
        let events = node.admin.turn(&session, &play(&[bash("cat built || true")]));
        let is_told = json!(node.admin.log_of(&session)).to_string().contains("another machine");
        (texts(&events, "agent.tool_result") == ["kept"], is_told)
    };
    home.admin.turn(&session, &play(&[bash("echo built > .gitignore; echo kept > built")]));
    let is_released = |event: &Value| event["body"].to_string().contains(r#""released""#);
    eventually("the release", || other.admin.log_of(&session).into_iter().find(is_released));
    let paused = home.admin.sandbox(json!({}));
    paused.run("cd /workspace; echo built > .gitignore; echo kept > built");
    paused.post("pause", json!({ "memory": false })).done();

    assert_eq!(other.admin.connect(&paused.id).run("cat /workspace/built"), "kept");
    assert_eq!(look(&other), (true, false));
    home.stop();
    assert_eq!(look(&other), (false, true));
}

#[test]
fn a_session_that_returns_to_older_ignored_files_is_told() {
    let rig = Rig::new();
    let [mut first, mut second] = [(); 2].map(|()| rig.node(&["--linger", "0"]));
    let session = first.admin.session();
    let run = |node: &Node, command: &str| {
        let events = node.admin.turn(&session, &play(&[bash(command)]));
        let log = eventually("the release", || {
            let log = node.admin.log_of(&session);
            let last = log.iter().rfind(|event| event["body"]["type"] == "sandbox")?;
            last.to_string().contains(r#""released""#).then(|| json!(log).to_string())
        });
        (texts(&events, "agent.tool_result").concat(), log.matches("from an earlier turn").count())
    };
    run(&first, "echo built > .gitignore; echo old > built");
    first.stop();
    run(&second, "echo new > built");
    assert_eq!(run(&second, "cat built"), ("new".to_owned(), 0));
    second.stop();
    first.start_again();
    assert_eq!(run(&first, "cat built"), ("old".to_owned(), 1));
    assert_eq!(run(&first, "cat built"), ("old".to_owned(), 1));
}

const SHOUTER: &str = r#"
import socket
server = socket.create_server(("127.0.0.1", 8000))
print("listening", flush=True)
peer = server.accept()[0].makefile("rwb", 0)
while peer.readline().strip():
    pass
peer.write(b"HTTP/1.1 101 \r\nUpgrade: echo\r\nConnection: Upgrade\r\n\r\n")
for line in peer:
    peer.write(line.upper())
"#;

#[test]
fn a_sandboxs_commands_files_and_ports_are_reached_through_any_node() {
    let rig = Rig::new();
    let [home, second, third] = [(); 3].map(|()| rig.node(&[]));
    let made = home.admin.sandbox(json!({}));
    let [near, far] = [&second, &third].map(|node| node.admin.connect(&made.id));
    near.run("echo unsaved > /tmp/note");
    assert_eq!(far.run("cat /tmp/note"), "unsaved");
    let large = "x".repeat(3 << 20);
    assert_eq!(near.upload("large.txt").body(large.clone()).send().status, 200);
    assert!(far.read("large.txt").text() == large);
    assert_eq!(far.inside("GET", "/files?path=a").header("x-access-token", "x").send().status, 401);

    let token = made.access["envdAccessToken"].as_str().unwrap();
    let sign = format!("printf %s '/tmp/note:read::{token}' | sha256sum | cut -c-64");
    let digest = made.run(&sign);
    let bytes = (0..64).step_by(2).map(|at| u8::from_str_radix(&digest[at..at + 2], 16).unwrap());
    let signature =
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD_NO_PAD, Vec::from_iter(bytes));
    let signature = signature.replace('+', "%2B");
    let signed = |path| format!("/files?path={path}&signature=v1_{signature}");
    let anyone = third.admin.with_key("");
    third.wait_until_it_sees(3);
    assert_eq!(anyone.get(&signed("/tmp/note")).text(), "unsaved\n");
    assert_eq!(anyone.get(&signed("large.txt")).status, 401);

    let mut shouter = near.launch(&["python3", "-c", SHOUTER]).ok().unwrap();
    shouter.output().unwrap();
    let upgrade = far.inside("GET", "/").header("e2b-sandbox-port", "8000");
    let upgrade = upgrade.header("connection", "upgrade").header("upgrade", "echo");
    let mut socket = upgrade.connect().unwrap();
    let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains(" 101 "));
    lines.by_ref().take_while(|line| !line.is_empty()).for_each(drop);
    socket.write_all(b"ping\n").unwrap();
    assert_eq!(lines.next().unwrap(), "PING");

    near.post("pause", json!({})).done();
    assert_eq!(far.info().ok()["pauseMode"], "full");
    assert_eq!(third.admin.connect(&made.id).run("cat /tmp/note"), "unsaved");
    assert!(sandboxes_of(&second).is_empty() && sandboxes_of(&third).is_empty());
    far.kill().done();
    assert!(!near.is_running() && !made.is_running());
    eventually("the sandbox's end", || sandboxes_of(&home).is_empty().then_some(()));
}

#[test]
fn terminals_on_all_nodes_are_in_one_sandbox_and_can_be_opened_again_after_a_takeover() {
    let rig = Rig::new();
    let [mut home, second, third] = [(); 3].map(|()| rig.node(&["--linger", "10m"]));
    let session = home.admin.session();
    home.admin.turn(&session, &play(&[bash("echo saved > note; echo unsaved > /tmp/note")]));
    let target = format!("/v1/outboard/sessions/{session}/terminal");
    let type_until = |node: &Node, line: &str, awaited: &str| {
        let mut terminal = Socket::open(&node.admin, &target).unwrap();
        terminal.send(format!("{line}\n").into_bytes());
        terminal.expect(awaited);
        terminal
    };
    let near = type_until(&second, "echo typed >> /tmp/note; echo $((6 * 7))!", "42!");
    let far = type_until(&third, "paste -sd+ /tmp/note", "unsaved+typed");
    assert_eq!([&second, &third].map(Node::forwarded), [1, 1]);

    home.kill();
    [near, far].into_iter().for_each(|terminal| drop(terminal.ended()));
    type_until(&third, "tr a-z A-Z < note", "SAVED");
}

#[test]
fn a_command_behind_a_load_balancer_outlasts_the_node_that_runs_its_session() {
    let rig = Rig::new();
    let mut nodes = [(); 3].map(|()| rig.node(&[]));
    let balancer = Cable::to(&nodes.each_ref().map(|node| node.port));
    let url = format!("http://127.0.0.1:{}", balancer.port);
    let laptop = nodes[0].laptop(&nodes[0].admin).env("OUTBOARD_URL", &url).file("lines", "a\n");
    let task = play(&[append("b"), wait_for("go"), append("c")]);
    let mut running = laptop.spawn(&["run", "--json", "--apply", &task]);
    running.expect(r#"echo go"}"#);
    nodes.iter_mut().find(|node| !sandboxes_of(node).is_empty()).unwrap().kill();
    rig.cue("go");
    assert_eq!(running.finish().ok().all("tool_result").len(), 3);
    assert_eq!(laptop.read("lines"), "a\nb\nc\n");
}

#[test]
fn nodes_that_serve_https_forward_to_each_other() {
    let (rig, authority) = (Rig::new(), Ca::default());
    let [home, other] = [(); 2].map(|()| {
        let (chain, key) = authority.issue(&["127.0.0.1"]);
        let furnish = |world: World| world.file("chain.pem", chain).file("key.pem", key);
        rig.node_in(furnish, &["--tls-cert", "chain.pem", "--tls-key", "key.pem"])
    });
    let curl = |node: &Node, path: &str, more: &str| {
        let (ca, port) = (authority.path().display(), node.port);
        let usual = format!("curl -fsS --cacert {ca} -H 'x-api-key: {ADMIN_KEY}'");
        node.world.shell(&format!("{usual} {more} https://127.0.0.1:{port}{path}")).ok().out()
    };
    let made: Value = serde_json::from_str(&curl(&home, "/v2/sandboxes", "-d {}")).unwrap();
    curl(&other, &format!("/sandboxes/{}", made["sandboxID"].as_str().unwrap()), "-X DELETE");
    assert!(curl(&other, "/metrics", "").contains(r#"forwarded_total{outcome="answered"} 1"#));
    eventually("the sandbox's end", || sandboxes_of(&home).is_empty().then_some(()));
}

#[test]
fn a_node_whose_address_leads_to_another_causes_no_loop() {
    let rig = Rig::new();
    let other = rig.node(&[]);
    let wrong = format!("localhost:{}", other.port);
    let home = Server::start(rig.world(rig.postgres.port()), &["--node-address", &wrong]);
    let sandbox = other.admin.reaching(home.admin.sandbox(json!({})).access);
    assert_eq!(sandbox.info().status, 503);
    assert_eq!(sandbox.read("a.txt").status, 503);
    assert_eq!(other.forwarded(), 2);
}
