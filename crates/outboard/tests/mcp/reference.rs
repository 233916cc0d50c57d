//! The reference servers, and the official client.

use std::net::{TcpListener, TcpStream};

use crate::support::*;
use crate::{own, peer, python};

const EVERYTHING: &str = "node_modules/.bin/mcp-server-everything";

fn calls() -> [Call; 4] {
    [
        ("mcp__all__get-sum", json!({ "a": 40, "b": 2 })),
        ("mcp__all__get-structured-content", json!({ "location": "Chicago" })),
        ("mcp__all__get-tiny-image", json!({})),
        ("mcp__all__get-sum", json!({ "a": "40" })),
    ]
}

fn check(run: &Ran) {
    assert!(run.output(1).contains("42"), "{run}");
    let weather: Value = serde_json::from_str(&run.output(2)).unwrap();
    assert!(weather["temperature"].is_number(), "{run}");
    assert!(run.output(3).contains("[image]"), "{run}");
    assert_eq!(run.step(4)["denial"]["code"], "invalid_input");
}

#[test]
fn servers_from_npm_and_pypi_run_in_sandboxes_and_have_valid_stubs() {
    let servers = json!({ "mcp": {
        "all": { "command": [peer(EVERYTHING)], "env": { "GIVEN": "${A_TOKEN}" }, "start_timeout": 100 },
        "time": { "command": [peer("venv/bin/mcp-server-time")], "start_timeout": 100 },
        "files": { "command": [peer("node_modules/.bin/mcp-server-filesystem"), "."], "start_timeout": 100 },
    }});
    let world = World::new().file("a.txt", "the user's\n").config(&servers.to_string());
    let world =
        world.env("A_TOKEN", "given-0123456789").env("ANTHROPIC_API_KEY", "never-passed-on");
    let zones =
        json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" });
    let more = [
        ("mcp__time__convert_time", zones),
        ("mcp__files__read_text_file", json!({ "path": "/workspace/a.txt" })),
        (
            "mcp__files__write_file",
            json!({ "path": "/workspace/a.txt", "content": "the server's" }),
        ),
        ("mcp__all__get-env", json!({})),
    ];
    let run = world.play(&[&calls()[..], &more].concat()).ok();
    let run = run.lacks("given-0123456789").lacks("never-passed-on").lacks("left out");
    check(&run);
    assert!(run.output(5).contains("21:00"), "{run}");
    assert!(run.output(6).contains("the user's"), "{run}");
    assert_eq!(
        (run.step(7)["is_error"].clone(), world.read("a.txt")),
        (json!(false), "the user's\n".into())
    );
    assert!(run.output(8).contains("\"GIVEN\": \"[redacted]\""), "{run}");
    world.run(&["replay", &run.id()]).ok();

    let checked = world.program(python()).args([&own("client.py"), "stubs"]).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    let mut mypy = world.program(peer("venv/bin/mypy"));
    Running::start(mypy.args(["--strict", "stubs"])).finish().ok();
}

#[test]
fn a_server_on_streamable_http_may_go_and_come_back() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let yaml = format!(
        "mcp: {{ all: {{ url: \"http://127.0.0.1:{port}/mcp\" }} }}\npermissions: {{ ask: [Bash] }}"
    );
    let world = World::new().config(&yaml);
    let start = || {
        let mut command = world.program(peer(EVERYTHING));
        command.env("NODE_OPTIONS", format!("--require {:?}", own("loopback.cjs")));
        let server = Running::start(command.arg("streamableHttp").env("PORT", port.to_string()));
        eventually("the server to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
        server
    };
    let (server, [sum, ..]) = (start(), calls());
    let later = [bash("true"), sum.clone(), bash("true"), sum];
    let run = world.play(&[&calls()[..], &later].concat()).exits(3);
    check(&run);
    let go_on = || {
        world.run(&["approve", &run.id()]).ok();
        world.run(&["resume", "--json", &run.id()])
    };
    drop(server);
    assert!(go_on().exits(3).output(6).contains("did not run"));
    let _server = start();
    assert!(go_on().ok().output(8).contains("42"));
}

#[test]
fn a_projects_mcp_json_counts_once_it_is_trusted() {
    let listed =
        json!({ "mcpServers": { "all": { "command": "node", "args": [peer(EVERYTHING)] } } });
    let (world, [sum, ..]) = (World::new().file(".mcp.json", listed.to_string()), calls());
    let run = world.play(std::slice::from_ref(&sum)).ok().prints(".mcp.json is not trusted");
    assert_eq!(run.step(1)["denial"]["code"], "unknown_tool");
    world.run(&["trust"]).ok().prints("all runs");
    assert!(world.play(&[sum]).ok().output(1).contains("42"));
}

#[test]
fn the_official_client_gets_the_sandbox_the_rules_and_the_log() {
    for mode in ["legacy", "auto"] {
        let world = World::new().file("a.txt", "old\n");
        let world = world.config("permissions: { deny: [\"Bash(rm:*)\"] }");
        Running::start(world.program(python()).args([&own("client.py"), mode])).finish().ok();
        let id = world.run(&["sessions", "--json"]).ok().id();
        world.run(&["audit", &id, "--denied"]).ok().prints("rm a.txt");
        assert_eq!(world.read("a.txt"), "old\n");
        world.run(&["apply", &id]).ok();
        assert_eq!(world.read("a.txt"), "new\n");
    }
}
