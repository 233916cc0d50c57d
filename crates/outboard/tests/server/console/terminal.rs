//! A shell in a session's sandbox, and who may have one.

use super::socket::Socket;
use super::*;
use crate::stage::{Stage, wait_for};

impl Socket {
    pub(super) fn enter(&mut self, line: &str) -> &mut Socket {
        self.send(format!("{line}\n").into_bytes());
        self
    }
}

/// With its shell running.
#[track_caller]
pub fn terminal(client: &Client, id: &str) -> Socket {
    let mut socket = Socket::open(client, &route(id, "terminal?columns=91&rows=17")).unwrap();
    socket.enter("stty size").expect("17 91");
    socket
}

#[test]
fn a_person_works_in_an_idle_sessions_sandbox_and_the_log_says_so() {
    let stage = Stage::new(&["--linger", "0"]);
    let ada = stage.server.user("ada", "member");
    let id = ada.played(&[bash("echo from the agent > a")]);
    let mut shell = terminal(&ada, &id);
    shell.enter("cat a; echo by hand > b").expect("from the agent");
    for order in ["no JSON", r#"{"type":"resize","columns":-1}"#] {
        shell.send(order);
    }
    shell.send(json!({ "type": "resize", "columns": 120, "rows": 50 }).to_string());
    shell.enter("until stty size | grep 120; do sleep 0.05; done").expect("50 ");
    shell.enter("head -c 1000000 /dev/zero | tr '\\0' x; echo $((6 * 7)); exit 3");
    assert!(shell.expect("x42").len() > 1_000_000);
    let said = json!([{ "type": "ready" }, { "type": "exit", "code": 3 }]);
    assert_eq!(shell.ended(), (said, String::new()));

    assert_eq!(ada.get(&route(&id, "files/content?path=b")).text(), "by hand\n");
    let trail = ada.all(&format!("/v1/outboard/audit?session={id}&kind=attachment"));
    assert_eq!(column(&trail, "/action"), json!(["attached", "detached"]));
    assert_eq!(column(&trail, "/who"), json!(["ada", "ada"]));
    assert!(!stage.server.log().contains(&ada.key));
}

#[test]
fn a_terminal_shares_the_sandbox_with_a_call_under_way_and_outlasts_the_turn() {
    let stage = Stage::new(&["--linger", "0"]);
    let admin = &stage.server.admin;
    let (id, _events) = admin.occupied(&[wait_for("typed"), bash("cat /tmp/note")]);
    let mut shell = terminal(admin, &id);
    shell.enter("echo left $((1 + 1)) | tee /tmp/note").expect("left 2");
    stage.cue("typed");
    admin.at_rest(&id);
    assert!(admin.get(&route(&id, "timeline")).text().contains("left 2"));
    shell.enter("cat /tmp/note").expect("left 2");
}

#[test]
fn only_those_who_may_direct_a_session_get_a_terminal() {
    let stage = Stage::new(&[]);
    let server = &stage.server;
    let [ada, bob] = ["ada", "bob"].map(|name| server.user(name, "member"));
    let (vera, stranger) = (server.user("vera", "viewer"), server.organization("rival"));
    let reader = ada.post("/v1/outboard/keys", json!({ "scopes": ["*:read"] })).ok();
    let reader = ada.with_key(reader["key"].as_str().unwrap());
    let id = ada.played(&[bash("true")]);
    let refusals = |id: &str, rest: &str, clients: &[&Client]| {
        json!(Vec::from_iter(clients.iter().map(|it| Socket::open(it, &route(id, rest)).err())))
    };
    let nobody = ada.with_key("obk_of-nobody");
    for rest in ["terminal", "desktop", "desktop?control=true"] {
        let refused = refusals(&id, rest, &[&nobody, &bob, &vera, &stranger]);
        assert_eq!(refused, json!([401, 404, 404, 404]));
    }
    ada.share(&id, true);
    for rest in ["terminal", "desktop?control=true"] {
        assert_eq!(refusals(&id, rest, &[&vera, &reader, &stranger]), json!([403, 403, 404]));
    }
    assert_eq!(ada.all("/v1/outboard/audit?kind=attachment"), json!([]));
    let error = ada.get(&route(&id, "desktop")).refused(400, "sandbox.desktop");
    assert_eq!(error["details"]["error_code"], "no_desktop");
    terminal(&bob, &id);

    let vault = ada.post("/v1/vaults", json!({ "display_name": "mine" })).id();
    let with_vault = ada.begin(json!({}), json!({}), json!({ "vault_ids": [vault] })).id();
    ada.share(&with_vault, true);
    bob.get(&route(&with_vault, "terminal")).refused(403, "vaults");
    ada.get(&route(&with_vault, "terminal")).ok();

    stage.policy("permissions: { deny: [Bash] }");
    ada.get(&route(&id, "terminal")).refused(403, "the policy denies");
}

#[track_caller]
fn assert_ends(shell: Socket, words: &str) {
    let (said, reason) = shell.ended();
    assert!(reason.contains(words) && said[1]["type"] == "error", "{said} {reason}");
}

#[test]
fn a_terminal_ends_with_the_right_to_it() {
    let mut stage = Stage::new(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| stage.server.user(name, "member"));
    let [first, id] = [(); 2].map(|()| ada.played(&[bash("true")]));
    let is_ended_by = |client: &Client, id: &str, change: &mut dyn FnMut(), words: &str| {
        let shell = terminal(client, id);
        change();
        assert_ends(shell, words);
    };
    is_ended_by(&ada, &first, &mut || ada.share(&first, true), "sharing or settings have changed");
    is_ended_by(&bob, &first, &mut || ada.share(&first, false), "no session");
    ada.share(&id, true);
    let admin = stage.server.admin.clone();
    let mut demote = || _ = admin.post("/v1/outboard/users/bob", json!({ "role": "viewer" })).ok();
    is_ended_by(&bob, &id, &mut demote, "member");
    let key = ada.post("/v1/outboard/keys", json!({})).ok();
    let second = ada.with_key(key["key"].as_str().unwrap());
    let mut log_out = || _ = second.post("/v1/outboard/logout", json!({})).ok();
    is_ended_by(&second, &id, &mut log_out, "key");
    is_ended_by(&ada, &id, &mut || stage.server.signal(Signal::TERM), "the server stops");
    assert_eq!(stage.server.wait(), 0);
}

#[test]
fn a_lost_right_is_the_reason_even_if_the_session_is_closed_first() {
    let stage = Stage::new(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| stage.server.user(name, "member"));
    let id = ada.played(&[bash("true")]);
    ada.share(&id, true);
    let shell = terminal(&bob, &id);
    // As by another node, whose notice is still on its way.
    let unshare = format!("UPDATE records SET private = 1 WHERE id = '{id}'");
    super::timeline::sql(&stage.server.world, &unshare);
    ada.post(&route(&id, "rewind"), json!({ "step": 1 })).ok();
    assert_ends(shell, "no session");
}

#[test]
fn a_colleague_waits_for_the_end_of_a_step_that_has_the_owners_memory() {
    let stage = Stage::new(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| stage.server.user(name, "member"));
    let put = ["memory", "put", "user/diary.md"];
    stage.server.laptop(&ada).run_with_input(&put, "private words").ok();
    let (id, _events) = ada.occupied(&[wait_for("asked")]);
    let read = "cat /mnt/memory/user/diary.md; echo $((6 * 7))x";
    let mut own = terminal(&ada, &id);
    ada.share(&id, true);
    let mut shell = Socket::open(&bob, &route(&id, "terminal")).unwrap();
    shell.enter(read);
    terminal(&ada, &id);
    own.enter(read).expect("private words");

    stage.cue("asked");
    let shown = String::from_utf8(shell.expect("42x")).unwrap();
    assert!(shown.contains("No such file") && !shown.contains("private words"), "{shown}");
}

#[test]
fn a_colleague_waits_for_the_end_of_a_step_that_has_the_owners_vault() {
    let stage = Stage::new(&[]);
    stage.policy("sandbox: { network: { allowed_hosts: [api.example.test] } }");
    let [ada, bob] = ["ada", "bob"].map(|name| stage.server.user(name, "member"));
    let vault = ada.post("/v1/vaults", json!({ "display_name": "mine" })).id();
    let auth = json!({
        "type": "environment_variable",
        "secret_name": "TOKEN",
        "secret_value": "a-long-token",
        "networking": { "type": "limited", "allowed_hosts": ["api.example.test"] },
    });
    ada.post(&format!("/v1/vaults/{vault}/credentials"), json!({ "auth": auth })).ok();
    let id = ada.begin(json!({}), json!({}), json!({ "vault_ids": [vault] })).id();
    ada.share(&id, true);
    let mut events = ada.follow(&id);
    ada.say(&id, &play(&[wait_for("asked")])).ok();
    events.until("agent.tool_use");
    ada.post(&format!("/v1/sessions/{id}"), json!({ "vault_ids": [] })).ok();
    let look = "echo $((6 * 7))${TOKEN:+lent}x";
    let mut shell = Socket::open(&bob, &route(&id, "terminal")).unwrap();
    shell.enter(look);
    terminal(&ada, &id).enter(look).expect("42lentx");

    stage.cue("asked");
    shell.expect("42");
    assert_eq!(shell.expect("x"), b"x");
}

#[test]
fn an_open_terminal_does_not_hold_up_a_rewind_or_a_deletion() {
    let stage = Stage::new(&[]);
    let admin = &stage.server.admin;
    let id = admin.played(&[bash("echo first > a"), bash("echo second > a")]);
    let shell = terminal(admin, &id);
    admin.post(&route(&id, "rewind"), json!({ "step": 1 })).ok();
    shell.ended();
    let mut shell = terminal(admin, &id);
    shell.enter("cat a").expect("first");
    admin.delete(&format!("/v1/sessions/{id}")).ok();
    shell.ended();
    admin.get(&route(&id, "terminal")).refused(404, "no session");
}

#[test]
fn other_members_cannot_take_all_the_places_in_a_sandbox() {
    let stage = Stage::new(&[]);
    let ada = stage.server.user("ada", "member");
    let id = ada.played(&[bash("true")]);
    ada.share(&id, true);
    let mut shells = Vec::new();
    for name in ["bob", "cy", "di"] {
        let guest = stage.server.user(name, "member");
        shells.extend((0..8).map(|_| terminal(&guest, &id)));
        guest.get(&route(&id, "terminal")).refused(429, "you have 8");
    }
    let late = stage.server.user("ed", "member");
    late.get(&route(&id, "terminal")).refused(429, "too many others");
    let _own = terminal(&ada, &id);

    let mut last = shells.pop().unwrap();
    last.enter("exit");
    last.ended();
    terminal(&late, &id);
}

#[test]
fn a_terminal_outlasts_a_query_that_fails() {
    let stage = Stage::new(&[]);
    let (server, admin) = (&stage.server, &stage.server.admin);
    let id = admin.played(&[bash("true")]);
    let mut shell = terminal(admin, &id);
    super::timeline::sql(&server.world, "ALTER TABLE records RENAME TO away");
    eventually("a check that fails", || server.log().contains("a visitor's rights").then_some(()));
    super::timeline::sql(&server.world, "ALTER TABLE away RENAME TO records");
    shell.enter("echo $((6 * 7))x; exit").expect("42x");
    assert_eq!(shell.ended().1, "");
}
