//! One failure at a time.

use std::time::Duration;

use outboard_testkit::postgres::Postgres;

use crate::handle::*;
use crate::rig::*;
use crate::stage::*;
use crate::support::*;

const LOST: &str = "outboard_leases_lost_total";

#[test]
fn a_killed_nodes_sessions_and_sandboxes_go_on_long_before_its_lease_would_end() {
    let rig = Rig::new();
    let (mut doomed, heir) = (rig.node(&["--lease", "1h"]), rig.node(&[]));
    let [used, mortal] = [(); 2].map(|()| doomed.admin.sandbox(json!({})));
    assert_eq!(used.upload("a.txt").body("kept").send().status, 200);
    let (session, mut stream) = doomed.admin.occupied(&[append("a"), wait_for("go"), append("b")]);
    stream.until("agent.tool_use");
    let forwarded = heir.admin.follow(&session);
    mortal.post("timeout", json!({ "timeout": 2 })).done();
    doomed.kill();
    rig.cue("go");

    assert_eq!(heir.admin.reaching(used.access).run("cat a.txt"), "kept");
    forwarded.for_each(drop);
    assert_eq!(texts(&heir.admin.settled(&session), "agent.tool_result"), ["a", "go", "a\tb"]);
    let path = format!("/v1/sessions/{}", mortal.session());
    eventually("its end", || heir.admin.get(&path).ok()["archived_at"].as_str().map(drop));
    assert_eq!(heir.metric("outboard_nodes_expired_total"), 1);
    assert!(heir.metric("outboard_takeovers_total") >= 1);
}

#[test]
fn a_node_that_is_told_to_stop_hands_over_between_two_steps_and_counts_as_no_failure() {
    let rig = Rig::new();
    let (mut leaving, heir) = (rig.node(&["--drain", "100s", "--lease", "1h"]), rig.node(&[]));
    let step = format!(
        "{} > /dev/null; {}",
        rig.effect("once"),
        wait_for("go").1["command"].as_str().unwrap()
    );
    let (session, stream) = leaving.admin.occupied(&[bash(&step), append("a")]);
    leaving.signal(Signal::TERM);
    stream.for_each(drop);
    eventually("a refusal", || std::net::TcpStream::connect(("127.0.0.1", leaving.port)).err());
    rig.cue("go");
    assert_eq!(leaving.wait(), 0);
    assert_eq!(texts(&heir.admin.settled(&session), "agent.tool_result"), ["go", "a"]);
    assert_eq!(rig.effects(), ["once"]);
    assert_eq!(heir.metric("outboard_nodes_expired_total"), 0);
}

/// The stale command calls a host that it has reached before, for which no commit is needed.
fn a_late_node_does_nothing_and_rejoins(fail: fn(&Node), recover: fn(&Node)) {
    let rig = Rig::new();
    let (late, heir) = (rig.node(&SHORT_LEASE), rig.node(&[]));
    let wait = "until [ -e /cues/again ]; do sleep 0.02; done";
    let command = format!("{}; {wait}; {}; sleep 600", rig.effect("first"), rig.effect("stale"));
    let (session, _stream) = late.admin.occupied(&[bash(&command), append("a")]);
    let is_closed = |event: &Value| event["body"]["type"] == "disconnected";
    eventually("its first call", || heir.admin.log_of(&session).into_iter().find(is_closed));
    let (processes, forwarded) = (descendants(late.pid()), heir.admin.follow(&session));
    late.wait_until_it_sees(2);

    fail(&late);
    forwarded.for_each(drop);
    let events = heir.admin.settled(&session);
    let results = texts(&events, "agent.tool_result");
    assert!(results[0].contains("outcome_unknown") && results[1] == "a", "{results:?}");
    let (log, requests) = (heir.admin.log_of(&session), rig.provider.request_count());
    rig.cue("again");
    // Time for the stale command to ask for its connection.
    std::thread::sleep(Duration::from_secs(1));
    recover(&late);

    eventually("no process", || {
        processes.iter().all(|it| process_state(*it).is_none()).then_some(())
    });
    eventually("a new lease", || rig.lease_of(&late));
    assert_eq!(late.metric(LOST), 1);
    assert_eq!(rig.effects(), ["first"]);
    assert_eq!(rig.provider.request_count(), requests);
    assert_eq!(late.admin.log_of(&session), log);
    let events = late.admin.turn(&late.admin.session(), &play(&[append("b")]));
    assert_eq!(texts(&events, "agent.tool_result"), ["b"]);
    assert_eq!(heir.metric(LOST), 0);
}

#[test]
fn a_node_that_was_stopped_past_its_lease_does_nothing_and_rejoins() {
    a_late_node_does_nothing_and_rejoins(
        |it| it.signal(Signal::STOP),
        |it| it.signal(Signal::CONT),
    );
}

#[test]
fn a_node_that_was_cut_off_does_nothing_is_not_ready_and_rejoins() {
    let mend = |node: &Node| {
        assert_eq!(["/healthz", "/readyz"].map(|path| node.admin.get(path).status), [200, 503]);
        node.admin.get("/v1/sessions").refused(503, "cannot reach the database");
        node.cable.mend();
    };
    a_late_node_does_nothing_and_rejoins(|node| node.cable.cut(), mend);
}

#[test]
fn a_node_that_stops_inside_a_transaction_loses_its_locks_and_its_write() {
    let rig = Rig::new();
    let (late, heir) = (rig.node(&SHORT_LEASE), rig.node(&[]));
    rig.sql(
        "CREATE SEQUENCE tries; GRANT ALL ON tries TO PUBLIC;
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN IF nextval(''tries'') = 1 THEN PERFORM pg_sleep(1000); END IF; RETURN NEW; END';
         CREATE TRIGGER stall AFTER INSERT ON memory_versions FOR EACH ROW EXECUTE FUNCTION stall()",
    );
    let note = bash("echo once >> /mnt/memory/team/notes.md");
    let (session, _stream) = late.admin.occupied(&[note, bash("cat /mnt/memory/team/notes.md")]);
    eventually("the stall", || (rig.sql("SELECT is_called FROM tries") == "t").then_some(()));
    late.signal(Signal::STOP);
    assert_eq!(texts(&heir.admin.settled(&session), "agent.tool_result")[1], "once");
    late.signal(Signal::CONT);
    eventually("a new lease", || rig.lease_of(&late));
    assert_eq!(rig.sql("SELECT count(*) FROM memory_versions"), "1");
}

#[test]
fn a_database_that_is_away_for_longer_than_the_lease_costs_no_node_its_sandboxes() {
    let postgres = Postgres::start();
    let rig = Rig::on(&postgres);
    let nodes = [(); 2].map(|()| rig.node(&SHORT_LEASE));
    let sandboxes = nodes.each_ref().map(|node| node.admin.sandbox(json!({})));
    sandboxes.iter().for_each(|sandbox| drop(sandbox.run(COUNTER)));
    postgres.crash();
    std::thread::sleep(Duration::from_secs(4));
    postgres.start_again();
    for (node, sandbox) in nodes.iter().zip(sandboxes.iter().rev()) {
        assert_eq!(node.metric(LOST), 0);
        assert_counts(&node.admin.reaching(sandbox.access.clone()));
    }
}

#[test]
fn a_request_to_the_only_node_waits_for_the_database() {
    let rig = Rig::new();
    let node = rig.node(&SHORT_LEASE);
    node.wait_until_it_sees(1);
    node.cable.cut();
    // Each takes three seconds, so these outlast the lease.
    (0..2).for_each(|_| assert_eq!(node.admin.get("/readyz").status, 503));
    let waiting = node.admin.request("GET", "/v1/sessions").connect().unwrap();
    (0..2).for_each(|_| assert_eq!(node.admin.get("/readyz").status, 503));
    node.cable.mend();
    assert_eq!(Response::begin(waiting).unwrap().0.status, 200);
    assert_eq!(node.metric(LOST), 0);
}
