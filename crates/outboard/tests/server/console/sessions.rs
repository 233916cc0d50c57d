//! Beginning, finding and comparing sessions.

use super::*;
use crate::stage::{Stage, wait_for};

#[test]
fn a_task_begins_a_session_within_the_policy() {
    let stage = Stage::new(&[]);
    let ada = stage.server.user("ada", "member");
    stage.policy("{ model: anthropic/claude-sonnet-5-6, models: ['anthropic/claude-haiku-*'] }");
    let about = json!({
        "mode": "server",
        "version": env!("CARGO_PKG_VERSION"),
        "organization": "local",
        "user": "ada",
        "role": "member",
        "directory": null,
        "model": "anthropic/claude-sonnet-5-6",
        "models": ["anthropic/claude-haiku-*"],
    });
    assert_eq!(ada.get("/v1/outboard/about").ok(), about);

    let begin = |task| ada.post(TASKS, task);
    begin(json!({ "text": " \n" })).refused(400, "some text");
    begin(json!({ "text": "Go.", "check": " " })).refused(400, "always pass");
    begin(json!({ "text": "Go.", "model": "openai/other" })).refused(403, "openai/other");
    let repository = json!({ "url": "https://git.example.test/a/b" });
    begin(json!({ "text": "Go.", "repository": repository })).refused(403, "git.example.test");
    assert_eq!(ada.all("/v1/outboard/sessions?limit=9"), json!([]));

    let id = begin(json!({ "text": play(&[bash("touch made")]), "check": "ls made" })).id();
    let summary = ada.at_rest(&id);
    assert_eq!((&summary["outcome"]["outcome"], &summary["steps"]), (&json!("done"), &json!(1)));
    let entries = ada.get(&route(&id, "timeline")).ok()["data"].take();
    let is_check = |it: &Value| it["call"]["input"]["command"] == "ls made" && it["step"].is_null();
    assert!(entries.as_array().unwrap().iter().any(is_check), "{entries:#}");
}

#[test]
fn a_search_finds_by_words_state_and_owner_among_what_one_may_see() {
    let stage = Stage::new(&[]);
    stage.policy("permissions: { ask: ['Bash(rm:*)'] }");
    let [ada, bob] = ["ada", "bob"].map(|name| stage.server.user(name, "member"));
    let [parser, lexer] = ["Mend the Parser, 100% Größe", "Mend the lexer"].map(|it| ada.task(it));
    let (others, waiting) = (bob.task("Mend the parser too"), ada.played(&[bash("rm x")]));
    let (running, _events) = ada.occupied(&[wait_for("searched")]);
    let found = |client: &Client, query: &str| {
        column(&client.all(&format!("/v1/outboard/sessions?limit=1&{query}")), "/id")
    };
    for (query, expected) in [
        ("search=parser+MEND", json!([parser])),
        ("search=GR%C3%96%C3%9F", json!([parser])),
        ("search=%25", json!([parser])),
        ("search=mend", json!([lexer, parser])),
        (&format!("search={}", &log_id(&lexer)[..8]), json!([lexer])),
        ("search=nowhere", json!([])),
        ("state=running", json!([running])),
        ("state=waiting&state=running", json!([running, waiting])),
        ("state=idle&search=lexer", json!([lexer])),
        ("state=failed", json!([])),
        ("owner=bob", json!([])),
    ] {
        assert_eq!(found(&ada, query), expected, "{query}");
    }
    assert_eq!(found(&stage.server.admin, "search=parser"), json!([others, parser]));
    assert_eq!(found(&stage.server.organization("rival"), "search=parser"), json!([]));
    bob.share(&others, true);
    assert_eq!(found(&ada, "owner=bob"), json!([others]));
    ada.get("/v1/outboard/sessions?state=asleep").refused(400, "one of running");

    let inbox = ada.all("/v1/outboard/approvals?limit=50");
    assert_eq!(
        (&inbox[0]["owner"], &inbox[0]["title"]),
        (&json!("ada"), &json!(play(&[bash("rm x")])))
    );
    assert_eq!(bob.all("/v1/outboard/approvals?limit=50"), json!([]));
}

#[test]
fn forks_are_listed_and_compared_as_far_as_one_may_see_them() {
    let stage = Stage::new(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| stage.server.user(name, "member"));
    let first = ada.played(&[bash("echo one > a"), bash("echo two > a")]);
    ada.share(&first, true);
    let second = ada.fork(&first, 1);
    ada.go_on(&second, &play(&[bash("echo three > a; touch b")]));
    let (third, private) = (ada.fork(&second, 2), bob.fork(&first, 0));
    bob.go_on(&private, &play(&[bash("echo canary > a")]));
    ada.played(&[]);

    let family = |client: &Client, id: &str| client.get(&route(id, "forks")).ok()["data"].take();
    for id in [&first, &second, &third] {
        let family = family(&ada, id);
        assert_eq!(column(&family, "/session/id"), json!([first, second, third]));
        assert_eq!(column(&family, "/from"), json!([null, log_id(&first), log_id(&second)]));
        assert_eq!(column(&family, "/step"), json!([null, 1, 2]));
    }
    assert_eq!(column(&family(&bob, &first), "/session/id"), json!([first, private]));

    let compare =
        |rest: &str, other: &str| ada.get(&route(&second, &format!("{rest}against={other}")));
    assert!(compare("patch?", &first).text().contains("-two\n+three\n"));
    assert_eq!(column(&compare("changes?", &first).ok()["files"], "/path"), json!(["a", "b"]));
    assert_eq!(compare("changes?from=1&to=1&", &first).ok()["files"], json!([]));
    let foreign = stage.server.organization("rival").played(&[]);
    for (rest, other) in [("patch?", &private), ("changes?", &private), ("patch?", &foreign)] {
        compare(rest, other).refused(404, "no session");
    }

    ada.delete(&format!("/v1/sessions/{second}")).ok();
    assert_eq!(column(&family(&ada, &first), "/session/id"), json!([first, third]));
    assert_eq!(column(&family(&ada, &third), "/session/id"), json!([first, third]));
}

#[test]
fn a_stream_tells_when_the_sandbox_is_frozen_and_thawed() {
    let stage = Stage::new(&[]);
    let admin = &stage.server.admin;
    let id = admin.session();
    let events = admin.events(&route(&id, "log/stream"));
    let mut states = events.filter(|sse| sse.event == "sandbox").map(|sse| sse.data);
    admin.go_on(&id, &play(&[bash("true")]));
    assert_eq!(states.next(), Some(json!({ "state": "frozen" })));
    admin.go_on(&id, &play(&[bash("true")]));
    assert_eq!(states.next(), Some(json!({ "state": "thawed" })));
}

#[test]
fn a_patch_of_more_than_max_bytes_is_refused() {
    let stage = Stage::new(&[]);
    let admin = &stage.server.admin;
    let id = admin.played(&[bash("seq 10000 > a")]);
    for span in [String::new(), format!("since={}-0&", log_id(&id))] {
        let up_to = |most: usize| admin.get(&route(&id, &format!("patch?{span}max_bytes={most}")));
        let whole = admin.get(&route(&id, "patch")).text();
        assert_eq!(up_to(whole.len()).text(), whole);
        up_to(whole.len() - 1).refused(413, "max_bytes");
        up_to(0).refused(413, "max_bytes");
    }
}

#[test]
fn listings_do_not_read_a_history_again_for_a_sub_agent_that_a_rewind_left_waiting() {
    let stage = Stage::new(&[]);
    let admin = &stage.server.admin;
    stage.policy("permissions: { ask: ['Bash(touch:*)'] }");
    let help = ("Agent", json!({ "description": "help", "prompt": play(&[bash("touch a")]) }));
    let id = admin.played(&[bash("true"), help]);
    let waiting = || admin.all("/v1/outboard/approvals?").as_array().unwrap().len();
    assert_eq!(waiting(), 1);
    admin.post(&route(&id, "rewind"), json!({ "step": 0 })).ok();
    assert_eq!(waiting(), 0);
    super::timeline::sql(&stage.server.world, "ALTER TABLE events RENAME TO away");
    assert_eq!(waiting(), 0);
}
