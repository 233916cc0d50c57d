//! `outboard mcp`, spoken to by hand. The official client has a suite of its own.

use crate::support::*;

struct Client {
    running: Running,
    sent: u64,
}

impl Client {
    fn start(world: &World, flags: &[&str]) -> Client {
        let mut client = Client { running: world.spawn(&[&["mcp"], flags].concat()), sent: 0 };
        let who = json!({ "name": "test", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": who });
        client.ask("initialize", hello).expect("private copy");
        client.notify("notifications/initialized", json!({}));
        client
    }

    fn notify(&mut self, method: &str, params: Value) {
        let message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        self.running.send(&format!("{message}\n"));
    }

    fn ask(&mut self, method: &str, params: Value) -> &mut Running {
        self.sent += 1;
        let message =
            json!({ "jsonrpc": "2.0", "id": self.sent, "method": method, "params": params });
        self.running.send(&format!("{message}\n"))
    }

    fn call(&mut self, (name, arguments): Call) -> &mut Running {
        self.ask("tools/call", json!({ "name": name, "arguments": arguments }))
    }
}

fn sessions(world: &World) -> Vec<String> {
    let listed = world.run(&["sessions", "--json"]).ok().json();
    listed.iter().filter_map(|row| row["session_id"].as_str().map(str::to_owned)).collect()
}

#[test]
fn its_calls_make_a_session_that_can_be_reviewed_applied_and_resumed() {
    let world =
        World::new().file("a.txt", "old\n").config("permissions: { deny: [\"Bash(rm:*)\"] }");
    let mut client = Client::start(&world, &[]);
    client.ask("tools/list", json!({})).expect("\"name\":\"Bash\"");
    client.call(bash("echo new > a.txt; echo $((6 * 7))x")).expect("42x");
    client.call(bash("rm a.txt")).expect("denied_by_rule");
    client.call(("Nothing", json!({}))).expect("unknown_tool");
    let note = json!({ "file_path": "/mnt/memory/project/note.md", "content": "kept\n" });
    client.call(("Write", note)).expect("note.md");
    let id = sessions(&world).remove(0);
    world.run(&["diff", &id]).ok().prints("+new");
    // Nothing but the protocol is on stdout.
    client.running.finish().ok().json();

    assert_eq!(world.read("a.txt"), "old\n");
    world.run(&["memory", "cat", "/mnt/memory/project/note.md"]).ok().prints("kept");
    world.run(&["audit", &id, "--denied"]).ok().prints("rm a.txt");
    world.run(&["replay", &id]).ok();
    let mut client = Client::start(&world, &["--resume", &id]);
    client.call(bash("cat a.txt a.txt")).expect("new\\nnew");
    client.running.finish().ok();
    world.run(&["apply", &id]).ok();
    assert_eq!(world.read("a.txt"), "new\n");
}

#[test]
fn a_call_waits_for_a_person_and_runs_once_when_it_is_repeated() {
    let world = World::new().config("permissions: { ask: [\"Bash(tee:*)\"] }");
    let mut client = Client::start(&world, &[]);
    client.call(bash("echo withdrawn | tee -a log")).expect("outboard approve");
    let asked = || bash("echo $((6 * 7))x | tee -a log");
    client.call(asked()).expect("outboard approve").expect("denied_by_user");
    client.call(asked()).expect("outboard approve");
    world.run(&["approve", &sessions(&world)[0]]).ok();
    client.call(asked()).expect("42x");
    client.call(bash("echo \"[$(cat log)]\"")).expect("[42x]");
    client.running.finish().ok();
}

#[test]
fn an_approval_outlasts_the_client() {
    let world = World::new().config("permissions: { ask: [\"Bash(tee:*)\"] }");
    let script = || {
        (
            "code_execution",
            json!({ "code": "await Bash(command='echo a >> log')\nawait Bash(command='echo b | tee -a log')\n6 * 7 * 1001" }),
        )
    };
    let mut client = Client::start(&world, &[]);
    client.call(script()).expect("outboard approve");
    client.running.finish().ok();
    let id = sessions(&world).remove(0);
    world.run(&["approve", &id]).ok();
    let mut client = Client::start(&world, &["--resume", &id]);
    client.call(script()).expect("42042");
    client.call(bash("echo \"[$(echo $(cat log))]\"")).expect("[a b]");
    client.running.finish().ok();
}

#[test]
fn a_cancelled_script_does_not_go_on() {
    let world = World::new();
    let code = "try:\n    await Bash(command='sleep ' + '600')\n\
                finally:\n    await Write(file_path='late.txt', content='')";
    let mut client = Client::start(&world, &[]);
    client.call(("code_execution", json!({ "code": code })));
    let is_running = || world.run(&["audit", "--tool", "Bash"]).out().contains("sleep 600");
    eventually("the call to start", || is_running().then_some(()));
    client.notify("notifications/cancelled", json!({ "requestId": 2 }));
    client.call(bash("echo \"[$(ls)]\"")).expect("\"text\":\"[]");
    client.running.finish().ok();
}

#[test]
fn code_mode_can_be_turned_off() {
    let world = World::new().config("code_mode: false");
    let mut client = Client::start(&world, &[]);
    client.ask("tools/list", json!({})).expect("\"name\":\"Bash\"");
    client.call(("code_execution", json!({ "code": "1" }))).expect("Code mode is off");
    client.running.finish().ok().lacks("code_execution");
}

#[test]
fn a_cancelled_call_ends_and_an_unused_session_is_not_kept() {
    let world = World::new();
    Client::start(&world, &[]).running.finish().ok();
    assert_eq!(sessions(&world), [""; 0]);

    let mut client = Client::start(&world, &[]);
    client.call(bash("sleep 600"));
    let is_running = || world.run(&["audit", "--tool", "Bash"]).out().contains("sleep 600");
    eventually("the call to start", || is_running().then_some(()));
    client.notify("notifications/cancelled", json!({ "requestId": 2 }));
    client.call(bash("echo $((6 * 7))x")).expect("42x");
    client.running.finish().ok();
}
