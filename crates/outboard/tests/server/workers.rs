//! Sessions across restarts, in line, and under limits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};

use outboard_testkit::provider::{Answer, Api, Provider};

use crate::stage::*;
use crate::support::*;

fn tokens_used(client: &Client) -> u64 {
    client.get("/v1/outboard/me").ok()["usage"]["tokens"].as_u64().unwrap()
}

fn tokens_spent(events: &[Value]) -> u64 {
    let usages = of(events, "span.model_request_end")
        .into_iter()
        .flat_map(|it| it["model_usage"].as_object().unwrap().values());
    usages.map(|count| count.as_u64().unwrap()).sum()
}

#[test]
fn a_restart_goes_on_with_turns_and_queues_and_repeats_nothing() {
    let mut stage = Stage::new(&["--capacity", "1"]);
    let (ada, other) = (stage.server.user("ada", "member"), stage.server.organization("acme"));
    let cut_short =
        bash("echo b >> lines; until [ -e /cues/go ]; do sleep 0.02; done; paste -s lines");
    let (session, mut stream) = ada.occupied(&[append("a"), cut_short]);
    stream.until("agent.tool_use");
    ada.say(&session, &play(&[append("c")])).ok();
    let waiting = other.session();
    other.say(&waiting, &play(&[append("x")])).ok();
    for _ in 0..2 {
        stage.server.kill();
        stage.server.start_again();
    }
    stage.cue("go");

    let events = ada.settled(&session);
    assert_eq!(texts(&events, "agent.tool_result"), ["a", "a\tb", "a\tb\tc"]);
    assert_eq!(
        [IDLE, "user.message", "agent.tool_use"].map(|kind| of(&events, kind).len()),
        [1, 2, 3]
    );
    assert!(!of(&events, "session.status_rescheduled").is_empty());
    assert_eq!(tokens_used(&ada), tokens_spent(&events));
    assert_eq!(texts(&other.settled(&waiting), "agent.tool_result"), ["x"]);
}

#[test]
fn a_drain_lets_the_step_end_and_leaves_the_rest_to_the_next_start() {
    let mut stage = Stage::new(&["--drain", "100s"]);
    let client = stage.server.user("ada", "member");
    let (session, stream) = client.occupied(&[wait_for("go"), bash("echo rest")]);
    stage.server.signal(Signal::TERM);
    stream.for_each(drop);
    stage.cue("go");
    assert_eq!(stage.server.wait(), 0);
    assert_eq!(stage.provider.requests().len(), 1);

    // Run again, the first step would never end.
    stage.take_back("go");
    stage.server.start_again();
    let events = client.settled(&session);
    assert_eq!(texts(&events, "agent.tool_result"), ["go", "rest"]);
    assert_eq!(of(&events, IDLE).len(), 1);
}

#[test]
fn a_drain_stops_a_sub_agent_between_two_of_its_steps() {
    let mut stage = Stage::new(&["--drain", "100s"]);
    let client = stage.server.user("ada", "member");
    let steps = play(&[append("a"), wait_for("go"), append("b")]);
    let task = ("Agent", json!({ "description": "helper", "prompt": steps }));
    let (session, stream) = client.occupied(&[task, append("c")]);
    eventually("its second step", || (stage.provider.requests().len() == 3).then_some(()));
    stage.server.signal(Signal::TERM);
    stream.for_each(drop);
    stage.cue("go");
    assert_eq!(stage.server.wait(), 0);
    assert_eq!(stage.provider.requests().len(), 3);

    stage.server.start_again();
    assert_eq!(texts(&client.settled(&session), "agent.tool_result"), [ANSWER, "a\tb\tc"]);
}

#[test]
fn past_capacity_users_take_turns_and_then_get_429() {
    let stage = Stage::new(&["--capacity", "1", "--queue", "2"]);
    let (ada, bob) = (stage.server.user("ada", "member"), stage.server.user("bob", "member"));
    ada.occupied(&[wait_for("go")]);
    let [second, third, refused] = [(); 3].map(|()| ada.session());
    ada.say(&second, "From ada.").ok();
    ada.say(&third, "From ada.").ok();
    let answer = ada.say(&refused, "From ada.");
    answer.refused(429, "capacity");
    assert!(answer.header("retry-after").is_some() && ada.history(&refused).is_empty());
    let late = bob.session();
    bob.say(&late, "From bob.").ok();

    let running = |client: &Client| {
        let page = client.get("/v1/sessions?statuses%5B%5D=running").ok();
        page["data"].as_array().unwrap().len()
    };
    assert_eq!([&ada, &bob, &stage.server.admin].map(running), [3, 1, 4]);

    // An interrupt needs no place.
    ada.send(&third, json!({ "type": "user.interrupt" })).ok();
    assert_eq!(stop_reason(&ada.settled(&third))["type"], "end_turn");
    stage.cue("go");
    bob.settled(&late);
    ada.settled(&second);
    let requests = stage.provider.requests();
    let order = requests
        .iter()
        .filter_map(|it| ["From ada.", "From bob."].into_iter().find(|text| it.mentions(text)));
    assert_eq!(Vec::from_iter(order), ["From bob.", "From ada."]);
}

#[test]
fn an_answer_is_not_kept_back_while_the_next_message_waits_in_line() {
    let stage = Stage::new(&["--capacity", "1"]);
    let (ada, bob) = (stage.server.user("ada", "member"), stage.server.user("bob", "member"));
    let (session, mut stream) = ada.occupied(&[wait_for("go")]);
    ada.say(&session, &play(&[bash("echo next")])).ok();
    bob.say(&bob.session(), &play(&[wait_for("later")])).ok();
    stage.cue("go");
    stream.until("agent.message");
    stage.cue("later");
    assert_eq!(texts(&stream.until(IDLE), "agent.tool_result"), ["next"]);
}

#[test]
fn setup_needs_a_place_and_ends_on_an_interrupt() {
    let stage = Stage::new(&["--capacity", "1", "--linger", "0"]);
    let (client, pid) = (&stage.server.admin, stage.server.pid());
    stage.policy("sandbox:\n  setup: ['sleep 1000']\n");
    let sessions = [(); 2].map(|()| client.session());
    client.say(&sessions[0], "Hello.").ok();
    eventually("the sandbox of setup", || descendants(pid).pop());
    client.say(&sessions[1], "Hello.").ok();
    for session in sessions.iter().rev() {
        client.send(session, json!({ "type": "user.interrupt" })).ok();
        assert_eq!(stop_reason(&client.settled(session))["type"], "end_turn");
    }
    eventually("the sandbox's end", || descendants(pid).is_empty().then_some(()));
    assert!(stage.provider.requests().is_empty());

    stage.policy("sandbox:\n  setup: ['exit 3']\n");
    let events = client.turn(&sessions[0], "Hello.");
    assert!(of(&events, "session.error")[0].to_string().contains("`exit 3` failed"));
    stage.policy("sandbox:\n  setup: ['true']\n");
    let events = client.turn(&sessions[0], &play(&[bash("echo ran")]));
    assert_eq!(texts(&events, "agent.tool_result"), ["ran"]);
}

#[test]
fn a_users_sessions_wait_at_their_quota_while_others_run() {
    let stage = Stage::new(&[]);
    let (admin, ada) = (&stage.server.admin, stage.server.user("ada", "member"));
    admin.post("/v1/outboard/users/ada", json!({ "quota": { "running": 1 } })).ok();
    ada.occupied(&[wait_for("go")]);
    let second = ada.session();
    ada.say(&second, "Hello.").ok();
    admin.turn(&admin.session(), &play(&[bash("true")]));
    assert_eq!(ada.history(&second).last().unwrap()["processed_at"], Value::Null);
    stage.cue("go");
    assert_eq!(texts(&ada.settled(&second), "agent.message"), [ANSWER]);
}

#[test]
fn a_users_tokens_stop_all_their_sessions_until_an_admin_gives_more() {
    let stage = Stage::new(&[]);
    let (admin, ada) = (&stage.server.admin, stage.server.user("ada", "member"));
    let one_request = tokens_spent(&ada.turn(&ada.session(), "Hello."));
    let allow = |requests: u64| {
        admin
            .post(
                "/v1/outboard/users/ada",
                json!({ "quota": { "tokens": requests * one_request } }),
            )
            .ok()
    };
    allow(30);
    let calls = Vec::from_iter([wait_for("go")].into_iter().chain((0..40).map(|_| bash("true"))));
    let sessions = [(); 3].map(|()| ada.occupied(&calls).0);
    stage.cue("go");
    for session in &sessions {
        assert_eq!(stop_reason(&ada.settled(session))["type"], "budget_reached");
    }
    // Left to itself, each would have spent the whole quota.
    let used = tokens_used(&ada);
    assert!((30 * one_request..60 * one_request).contains(&used), "{used} of 30 × {one_request}");
    ada.say(&sessions[0], "More.").refused(402, "tokens");
    allow(1000);
    assert_eq!(stop_reason(&ada.turn(&sessions[0], "More."))["type"], "end_turn");
}

#[test]
fn a_sessions_budget_stops_it_and_cannot_pass_the_policys() {
    let stage = Stage::new(&[]);
    let client = &stage.server.admin;
    let budget = |cents: &str| json!({ "budget": { "type": "limit", "max_list_cost": { "amount": cents, "currency": "USD" } } });
    client.begin(Value::Null, Value::Null, budget("1")).refused(400, "price");
    let prices = "prices:\n  claude-sonnet-5-6: { input: $1000, output: $1000 }\n";
    stage.policy(prices);
    let session = client.begin(Value::Null, Value::Null, budget("1")).id();
    let end = || stop_reason(&client.turn(&session, &play(&[bash("true")])))["type"].clone();
    assert_eq!(end(), "budget_reached");
    client.post(&format!("/v1/sessions/{session}"), budget("100000")).ok();
    assert_eq!(end(), "end_turn");
    stage.policy(&format!("{prices}limits:\n  cost: $0.01\n"));
    assert_eq!(end(), "budget_reached");
}

#[test]
fn a_tighter_policy_reaches_a_turn_that_is_under_way() {
    let stage = Stage::new(&[]);
    let calls = Vec::from_iter((0..200).map(|_| bash("sleep 0.1")));
    let (_, mut stream) = stage.server.admin.occupied(&calls);
    stage.policy("permissions:\n  ask: [Bash]\n");
    assert_eq!(stop_reason(&stream.until(IDLE))["type"], "requires_action");
}

#[test]
fn a_sandbox_does_not_linger_under_terms_that_changed_during_the_last_answer() {
    let meeting = Arc::new(Barrier::new(2));
    let (inside, is_first) = (Arc::clone(&meeting), AtomicBool::new(true));
    let provider = Provider::answering(move |_| {
        if is_first.swap(false, Ordering::SeqCst) {
            return Answer::call("Bash", json!({ "command": "true" }));
        }
        inside.wait();
        inside.wait();
        Answer::text(ANSWER)
    });
    let server = crate::puppet::serve(&provider, "", &["--linger", "1h"]);
    let (session, mut stream) = server.admin.occupied(&[]);
    meeting.wait();
    let sharing = format!("/v1/outboard/sessions/{session}/sharing");
    server.admin.post(&sharing, json!({ "shared": true })).ok();
    meeting.wait();
    stream.until(IDLE);
    eventually("the sandbox's end", || descendants(server.pid()).is_empty().then_some(()));
}

#[test]
fn offboarding_ends_a_users_turn_and_its_command() {
    let stage = Stage::new(&[]);
    let (session, _) = stage.server.user("ada", "member").occupied(&[wait_for("never")]);
    stage.server.admin.post("/v1/outboard/users/ada/offboard", json!({})).ok();
    let events = stage.server.admin.settled(&session);
    assert!(of(&events, "session.error")[0].to_string().contains("ada may no longer"));
    eventually("the sandbox's end", || descendants(stage.server.pid()).is_empty().then_some(()));
}

#[test]
fn an_idle_session_gives_up_its_sandbox_and_its_lease() {
    let stage = Stage::new(&["--linger", "10ms"]);
    let (client, session) = (&stage.server.admin, stage.server.admin.session());
    client.turn(&session, &play(&[append("a")]));
    eventually("the sandbox's end", || descendants(stage.server.pid()).is_empty().then_some(()));
    let rewind = ["rewind", session.trim_start_matches("sesn_"), "--to", "1"];
    eventually("a free lease", || (stage.server.world.run(&rewind).code == 0).then_some(()));
    assert_eq!(texts(&client.turn(&session, &play(&[append("b")])), "agent.tool_result"), ["a\tb"]);
}

#[test]
fn a_prompt_answer_finds_the_sandbox_as_it_was() {
    let stage = Stage::new(&["--linger", "10m"]);
    let (client, session) = (&stage.server.admin, stage.server.admin.session());
    client.turn(&session, &play(&[bash("echo kept > /tmp/note")]));
    assert_eq!(
        texts(&client.turn(&session, &play(&[bash("cat /tmp/note")])), "agent.tool_result"),
        ["kept"]
    );
    client.delete(&format!("/v1/sessions/{session}")).ok();
    eventually("the sandbox's end", || descendants(stage.server.pid()).is_empty().then_some(()));
}

#[test]
fn a_turn_that_the_database_keeps_refusing_is_given_up() {
    let provider = Provider::answering(|request| match request.mentions("Stop that.") {
        true => Answer::text(ANSWER),
        false => Answer::text("poison"),
    });
    let variables = provider.env(Api::Messages);
    let world = variables.iter().fold(World::new(), |world, (name, to)| world.env(name, to));
    let server = Server::start(world.env("OUTBOARD_DATABASE_URL", ""), &[]);
    let trigger = "CREATE TRIGGER refusal BEFORE INSERT ON events WHEN instr(NEW.body, 'poison')
                   BEGIN SELECT raise(ABORT, 'refused'); END";
    let database = rusqlite::Connection::open(server.world.state().join("store/outboard.db"));
    database.unwrap().execute_batch(trigger).unwrap();

    let (client, session) = (&server.admin, server.admin.session());
    assert_eq!(stop_reason(&client.turn(&session, "Hello."))["type"], "retries_exhausted");
    assert_eq!(provider.requests().len(), 5);
    assert_eq!(texts(&client.turn(&session, "Stop that."), "agent.message"), [ANSWER]);
}
