//! A person at a real terminal answers about hosts that are not listed.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use outboard_testkit::web::{Server, echo};

use crate::island::{PUBLIC, on_island};
use crate::support::{Call, Ran, Value, World, bash, json};

const FETCH: &str = "curl -fsS http://far.test/";
const PROMPT: &str = "[n]o?";

/// Serves `far.test`, and counts its requests.
fn far_server() -> impl Fn() -> usize {
    let (listener, count) =
        (TcpListener::bind((PUBLIC, 80)).unwrap(), Arc::new(AtomicUsize::new(0)));
    let served = Arc::clone(&count);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            served.fetch_add(1, Ordering::SeqCst);
            _ = client
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    move || count.load(Ordering::SeqCst)
}

/// A question past these answers would never end, and so fail the test.
fn answering(world: &World, calls: &[Call], answers: &[&str]) -> Ran {
    let model = world.script(calls);
    let mut screen = world.terminal(&format!("exec $OUTBOARD run --model {model} Go."));
    for answer in answers {
        screen.expect(PROMPT).send(answer).send("\r");
    }
    screen.wait().ok()
}

/// Who answered what, for which profile.
fn audited(world: &World) -> Vec<Value> {
    let lines = world.run(&["audit", "--json", "--kind", "approval", "--who", "ada"]).ok().json();
    assert!(lines.iter().all(|line| line["host"] == "far.test:80" && line["time"].is_string()));
    lines.iter().map(|line| json!([line["action"], line["detail"], line["profile"]])).collect()
}

fn adas_world() -> World {
    World::new().env("OUTBOARD_USER", "ada")
}

#[test]
fn once_is_for_one_call_and_a_session_grant_outlives_a_resume_but_not_the_session() {
    on_island(|_| {
        let (world, served) = (adas_world(), far_server());
        let calls = [&format!("{FETCH}; {FETCH}"), FETCH, FETCH, FETCH].map(bash);
        answering(&world, &calls, &["o", "n", "s"]).prints("the user did not allow it");
        assert_eq!(served(), 4);
        let expected = json!([
            ["approved", "once", null],
            ["denied", null, null],
            ["approved", "session", null]
        ]);
        assert_eq!(json!(audited(&world)), expected);

        let id = world.run(&["sessions", "--json"]).ok().id();
        world.run(&["replay", &id]).ok();
        let shown = world.run(&["show", "--json", &id]).ok().last("host_answer");
        assert!(shown["grant"] == "session" && shown["by"].as_str().unwrap().starts_with("ada@"));
        let model = world.script(&vec![bash(FETCH); 6]);
        world.run(&["resume", "--model", &model, &id, "Again."]).ok();
        assert_eq!(served(), 5);
        assert!(world.play(&[bash(FETCH)]).output(1).contains("network_denied"));
        assert_eq!(served(), 5);
    });
}

#[test]
fn a_saved_host_serves_later_sessions_with_nobody_there() {
    on_island(|_| {
        let (world, served) = (adas_world(), far_server());
        answering(&world, &[bash(FETCH), bash(FETCH)], &["a"]);
        assert_eq!(audited(&world), [json!(["approved", "saved", null])]);
        assert!(world.read("outboard.yaml").contains("far.test"));
        world.run(&["exec", "--", "sh", "-c", FETCH]).ok().lacks("trust");
        assert_eq!(served(), 3);
    });
}

#[test]
fn no_answer_opens_a_private_address_now_or_later() {
    on_island(|_| {
        let (world, server) = (adas_world(), Server::plain(echo));
        let fetch = [bash(&format!("curl -fsS {}", server.url("one.test", "/")))];
        answering(&world, &fetch, &["a"]);
        assert!(world.read("outboard.yaml").contains("one.test"));
        assert!(world.play(&fetch).output(1).contains("private address"));
        assert_eq!(server.connections(), 0);
    });
}

#[test]
fn a_grant_holds_only_for_the_sandbox_that_asked() {
    on_island(|_| {
        let config = "profiles: { deploy: { env: { STAGE: live } } }
permissions: { profile: { 'Bash(curl -q:*)': deploy } }";
        let served = far_server();
        let (plain, deploy) = (bash(FETCH), bash("curl -q -fsS http://far.test/"));

        let world = adas_world().config(config);
        answering(&world, &[plain.clone(), deploy.clone(), plain.clone()], &["s", "n"])
            .prints("The profile deploy wants to reach");
        assert_eq!(audited(&world)[1], json!(["denied", null, "deploy"]));
        assert_eq!(served(), 2);

        // "Save" is no answer under a profile, so it is asked again.
        let world = adas_world().config(config);
        answering(&world, &[deploy.clone(), plain, deploy], &["a", "s", "n"]);
        let expected = json!([["approved", "session", "deploy"], ["denied", null, null]]);
        assert_eq!(json!(audited(&world)), expected);
        assert!(served() == 4 && !world.exists("outboard.yaml"));
    });
}
