//! Sessions whose server or database fails under them.

use std::time::Duration;

use outboard_testkit::provider::{Api, Provider};

use crate::puppet::puppet;
use crate::stage::*;
use crate::support::*;

fn serve(provider: &Provider, world: World) -> Server {
    let variables = provider.env(Api::Messages);
    Server::start(variables.iter().fold(world, |world, (name, to)| world.env(name, to)), &[])
}

fn on_sqlite(provider: &Provider) -> (Server, rusqlite::Connection) {
    let server = serve(provider, World::new().env("OUTBOARD_DATABASE_URL", ""));
    let database = rusqlite::Connection::open(server.world.state().join("store/outboard.db"));
    (server, database.unwrap())
}

#[test]
fn kills_at_any_moment_lose_no_message_and_repeat_no_step() {
    let (mut stage, mut chance) = (Stage::new(&["--capacity", "2"]), fastrand::Rng::with_seed(7));
    let client = stage.server.user("ada", "member");
    let sessions = [(); 3].map(|()| client.session());
    let said = Vec::from_iter((0..10).map(|round| play(&[append(&round.to_string())])));
    for text in &said {
        sessions.iter().for_each(|session| drop(client.say(session, text).ok()));
        std::thread::sleep(Duration::from_millis(chance.u64(0..300)));
        stage.server.kill();
        stage.server.start_again();
    }
    for session in &sessions {
        let events = client.settled(session);
        assert_eq!(texts(&events, "user.message"), said);
        assert!(of(&events, "session.error").is_empty());
        // Messages that waited together get one answer, so not each has its call.
        let results = texts(&events, "agent.tool_result");
        assert_eq!(results.len(), of(&events, "agent.tool_use").len());
        for (step, lines) in results.iter().enumerate() {
            assert_eq!(lines.split('\t').count(), step + 1, "{results:?}");
        }
        assert!(results.last().unwrap().ends_with('9'), "{results:?}");
    }
}

#[test]
fn a_server_that_is_up_already_goes_on_with_the_work_of_one_that_dies() {
    let mut stage = Stage::new(&[]);
    let old = &stage.server.world;
    let database = old.shell("echo \"$OUTBOARD_DATABASE_URL\"").ok().out();
    let world = World::new().env("OUTBOARD_HOME", old.state().to_str().unwrap());
    let new = serve(&stage.provider, world.env("OUTBOARD_DATABASE_URL", database.trim()));

    let (session, mut stream) =
        stage.server.admin.occupied(&[append("a"), wait_for("go"), append("b")]);
    stream.until("agent.tool_use");
    stage.server.kill();
    stage.cue("go");
    assert_eq!(texts(&new.admin.settled(&session), "agent.tool_result"), ["a", "go", "a\tb"]);
}

#[test]
fn input_that_cannot_take_effect_is_not_passed_over_in_silence() {
    let provider = puppet();
    let (server, database) = on_sqlite(&provider);
    let (client, session) = (&server.admin, server.admin.session());
    let file = client.upload("/v1/files", &[("file", Some("a.txt"), b"added")]).id();
    let mut stream = client.follow(&session);
    database.execute_batch("ALTER TABLE blobs RENAME TO away").unwrap();
    let resource = json!({ "type": "file", "file_id": file });
    client.post(&format!("/v1/sessions/{session}/resources"), resource).ok();
    assert_eq!(stop_reason(&stream.until(IDLE))["type"], "retries_exhausted");
}

#[test]
fn a_read_that_fails_in_a_turn_is_tried_again_and_its_cause_is_the_operators() {
    let provider = puppet();
    let (server, database) = on_sqlite(&provider);
    let (client, session) = (&server.admin, server.admin.session());
    database.execute_batch("ALTER TABLE blobs RENAME TO away").unwrap();
    let events = client.turn(&session, &play(&[append("a")]));
    assert!(of(&events, "session.error")[0].to_string().contains("operator finds the cause"));
    assert!(of(&events, "session.status_rescheduled").len() > 1);
    assert!(server.log().contains("no such table"));

    database.execute_batch("ALTER TABLE away RENAME TO blobs").unwrap();
    assert_eq!(stop_reason(&client.turn(&session, "Hello."))["type"], "end_turn");
}

#[cfg(feature = "postgres-tests")]
#[test]
fn turns_and_streams_outlast_crashes_of_postgresql() {
    let (provider, postgres) = (puppet(), outboard_testkit::postgres::Postgres::start());
    let url = postgres.url(&postgres.database());
    let server = serve(&provider, World::new().env("OUTBOARD_DATABASE_URL", &url));
    let calls = Vec::from_iter((0..12).map(|_| bash("echo >> lines; sleep 0.05; wc -l < lines")));
    let (session, mut stream) = server.admin.occupied(&calls);
    let mut events = Vec::new();
    for _ in 0..3 {
        events.extend(stream.until("agent.tool_result"));
        postgres.crash();
        postgres.start_again();
    }
    events.extend(stream.until(IDLE));
    let counts = Vec::from_iter((1..=calls.len()).map(|count| count.to_string()));
    assert_eq!(texts(&events, "agent.tool_result"), counts);
    assert!(server.admin.history(&session).ends_with(&events));
}

#[cfg(feature = "postgres-tests")]
#[test]
fn what_a_colleague_says_while_a_session_opens_is_not_heard_with_the_owners_memory() {
    let (provider, postgres) = (puppet(), outboard_testkit::postgres::Postgres::shared());
    let database = postgres.database();
    let url = postgres.url(&database);
    let server = serve(&provider, World::new().env("OUTBOARD_DATABASE_URL", &url));
    let [ada, bob] = ["ada", "bob"].map(|name| server.user(name, "member"));
    let session = ada.session();
    let route = |rest| format!("/v1/outboard/sessions/{session}/{rest}");

    // The worker reads the session's terms, and then waits for its log.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let connecting = tokio_postgres::connect(&url, tokio_postgres::NoTls);
    let (holder, connection) = runtime.block_on(connecting).unwrap();
    runtime.spawn(connection);
    runtime.block_on(holder.batch_execute("BEGIN; LOCK outboard.events")).unwrap();
    ada.say(&session, "From ada.").ok();
    let waiting = "SELECT count(*) FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event = 'relation'";
    eventually("a worker that waits", || (postgres.sql(&database, waiting) != "0").then_some(()));
    ada.post(&route("sharing"), json!({ "shared": true })).ok();
    bob.say(&session, "From bob.").ok();
    runtime.block_on(holder.batch_execute("COMMIT")).unwrap();

    ada.settled(&session);
    let log = ada.get(&route("log?limit=1000")).ok();
    let (mut has_memory, mut heard) = (false, Vec::new());
    for body in log["data"].as_array().unwrap().iter().map(|it| &it["event"]["body"]) {
        match body["type"].as_str() {
            Some("terms") => has_memory = body["mounts"].to_string().contains("/mnt/memory/user"),
            Some("message") => heard.push(json!([body["text"], has_memory])),
            _ => {}
        }
    }
    assert_eq!(heard, [json!(["From ada.", true]), json!(["From bob.", false])]);
}
