//! What is read across sessions: usage, the dry run of a policy, the newest of the trail, stores.

use super::*;
use crate::stage::Stage;

const REHEARSAL: &str = "/v1/outboard/policy/rehearsal";

fn sum(list: &Value, pointer: &str) -> u64 {
    column(list, pointer).as_array().unwrap().iter().map(|it| it.as_u64().unwrap()).sum()
}

#[test]
fn usage_counts_each_turn_once_for_its_person() {
    let stage = Stage::new(&["--linger", "0"]);
    stage.policy("prices: { anthropic/claude-sonnet-5-6: { input: $3, output: $15 } }");
    let (admin, rival) = (&stage.server.admin, stage.server.organization("rival"));
    let [ada, bob] = ["ada", "bob"].map(|name| stage.server.user(name, "member"));
    let help = ("Agent", json!({ "description": "help", "prompt": play(&[bash("true")]) }));
    let id = ada.played(&[bash("sleep 0.3"), help]);
    let usage = |client: &Client, query: &str| {
        let mut report = client.get(&format!("/v1/outboard/usage?{query}")).ok();
        assert_eq!(report["complete"], true);
        report["data"].take()
    };
    let spent = |list: Value| ["/usage/input", "/usage/output", "/cost"].map(|it| sum(&list, it));
    let first = spent(json!([ada.at_rest(&id)]));
    assert!(!first.contains(&0), "{first:?}");
    assert_eq!(spent(usage(&ada, "")), first);
    assert!(sum(&usage(&ada, ""), "/sandbox_ms") >= 300);

    // A fork's summary has what it inherited too, and a rewind gives nothing back.
    ada.share(&id, true);
    let fork = bob.post(&route(&id, "fork"), json!({})).id();
    assert_eq!(usage(&bob, ""), json!([]));
    let both = spent(json!([bob.go_on(&fork, "Again.")]));
    ada.post(&route(&id, "rewind"), json!({ "step": 0 })).ok();
    assert_eq!(spent(usage(&ada, "")), first);
    assert_eq!(spent(usage(&bob, "")), [0, 1, 2].map(|at| both[at] - first[at]));
    assert_eq!(spent(usage(admin, "")), both);
    assert_eq!(usage(admin, "")[0]["person"], "ada");
    assert_eq!(usage(&rival, ""), json!([]));

    let day = |offset: i32| usage(&ada, &format!("utc_offset={offset}"))[0]["day"].to_string();
    assert!(day(-1440) < day(0) && day(0) < day(1440));
    assert_eq!(usage(admin, "until=1000"), json!([]));
    admin.get("/v1/outboard/usage?since=0").refused(400, "400 days");
    admin.get("/v1/outboard/usage?utc_offset=2000").refused(400, "minutes east");
}

#[test]
fn a_dry_run_says_what_would_go_otherwise_either_way_and_stores_nothing() {
    let stage = Stage::new(&[]);
    let stored = "permissions: { deny: ['Bash(touch:*)'] }";
    stage.policy(stored);
    let (admin, ada) = (&stage.server.admin, stage.server.user("ada", "member"));
    let id = ada.played(&["touch a", "ls", "pwd", "true"].map(bash));
    ada.fork(&id, 4);
    let rehearse = |client: &Client, yaml: &str| client.post(REHEARSAL, json!({ "yaml": yaml }));
    let same = json!({ "warnings": [], "sessions": 2, "complete": true, "changes": [] });
    assert_eq!(rehearse(admin, stored).ok(), same);

    let other = "permissions: { deny: ['Bash(ls:*)'], ask: ['Bash(pwd:*)'] }";
    let changes = rehearse(admin, other).ok()["changes"].take();
    assert_eq!(column(&changes, "/session_id"), json!([id, id, id]));
    assert_eq!(column(&changes, "/step"), json!([1, 2, 3]));
    assert_eq!(column(&changes, "/call/input/command"), json!(["touch a", "ls", "pwd"]));
    assert_eq!(column(&changes, "/was"), json!(["denied", "allowed", "allowed"]));
    assert_eq!(column(&changes, "/would"), json!(["allowed", "denied", "asked"]));
    assert_eq!(column(&changes, "/rule"), json!(["Bash(touch:*)", "Bash(ls:*)", "Bash(pwd:*)"]));
    let newest = admin.post(REHEARSAL, json!({ "yaml": other, "sessions": 1 })).ok();
    assert_eq!((&newest["sessions"], &newest["changes"]), (&json!(1), &json!([])));
    assert_eq!(admin.get("/v1/outboard/policy").ok()["yaml"], stored);

    assert_eq!(rehearse(&stage.server.organization("rival"), "{}").ok()["sessions"], 0);
    let key = admin.post("/v1/outboard/keys", json!({ "scopes": ["team:write"] })).ok();
    rehearse(&admin.with_key(key["key"].as_str().unwrap()), other).refused(403, "sessions");
    rehearse(admin, "permisions: {}").refused(400, "permisions");
    rehearse(admin, " ").refused(400, "empty");
    admin.post(REHEARSAL, json!({ "yaml": other, "sessions": 0 })).refused(400, "from 1 to");
}

#[test]
fn a_policy_replaces_only_the_text_that_its_author_read() {
    let server = Server::new();
    let save = |yaml: &str, replaces: &Value| {
        server.admin.post("/v1/outboard/policy", json!({ "yaml": yaml, "replaces": replaces }))
    };
    let read = server.admin.get("/v1/outboard/policy").ok()["yaml"].take();
    let first = save("limits: { turns: 5 }", &read).ok()["yaml"].take();
    save("limits: { turns: 6 }", &read).refused(409, "since you read it");
    save("limits: { turns: 6 }", &first).ok();
}

#[test]
fn the_trail_reads_backwards_as_it_does_forwards() {
    let stage = Stage::new(&[]);
    let (admin, ada) = (&stage.server.admin, stage.server.user("ada", "member"));
    let id = ada.played(&[bash("true"), bash("false")]);
    admin.played(&[bash("echo canary")]);
    for (client, filter) in
        [(admin, ""), (admin, "kind=call"), (&ada, ""), (&ada, &format!("session={id}"))]
    {
        let mut forwards = client.all(&format!("/v1/outboard/audit?{filter}"));
        forwards.as_array_mut().unwrap().reverse();
        assert_eq!(forwards.to_string().contains("canary"), client.key == admin.key);
        assert!(forwards.as_array().unwrap().len() >= 3);
        for limit in [1, 2, 100] {
            let target = format!("/v1/outboard/audit?{filter}&order=desc&limit={limit}");
            assert_eq!(client.all(&target), forwards, "{target}");
        }
    }
    let page = "Wy05MjIzMzcyMDM2ODU0Nzc1ODA4LDBd"; // [-9223372036854775808,0]
    assert_eq!(
        admin.get(&format!("/v1/outboard/audit?order=desc&page={page}")).ok()["data"],
        json!([])
    );
}

#[test]
fn stores_are_listed_with_the_callers_own_access() {
    let server = Server::new();
    let (ada, vera) = (server.user("ada", "member"), server.user("vera", "viewer"));
    let write = |store: &str| json!({ "type": "write", "store": store, "path": "a.md", "file": { "content": "text" } });
    let changes = json!({ "changes": [write("user:ada"), write("project:shop")] });
    ada.post("/v1/outboard/memory/changes", changes).ok();
    let store = |client: &Client, name: &str| {
        let stores = client.all("/v1/outboard/memory/stores?limit=1");
        let found = stores.as_array().unwrap().iter().find(|it| it["store"] == name);
        found.map(|it| json!([it["access"], it["files"], it["bytes"]]))
    };
    assert_eq!(store(&ada, "user:ada"), Some(json!(["read_write", 1, 4])));
    assert_eq!(store(&vera, "project:shop"), Some(json!(["read_only", 1, 4])));
    assert_eq!(store(&vera, "user:vera"), Some(json!(["read_only", 0, 0])));
    assert_eq!(store(&vera, "user:ada"), None);
    assert_eq!(store(&server.organization("rival"), "project:shop"), None);

    let listed = vera.all("/v1/outboard/memory/files?store=project:shop&contents=false");
    assert_eq!((&listed[0]["bytes"], &listed[0]["file"]["content"]), (&json!(4), &json!("")));
}
