//! A server that misbehaves, changes, or reaches for what it was not given.

use outboard_testkit::web::{Server, echo};

use crate::support::*;
use crate::{own, python};

fn config(settings: Value) -> Value {
    let mut server = json!({ "command": [python(), own("unruly.py")], "start_timeout": 100 });
    server.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    json!({ "mcp": { "u": server } })
}

fn act(how: &str) -> Call {
    ("mcp__u__act", json!({ "how": how }))
}

fn look(at: &str) -> Call {
    ("mcp__u__look", json!({ "at": at }))
}

#[test]
fn a_server_that_hangs_dies_or_talks_nonsense_fails_that_call_only() {
    let silent =
        [("hang", "outcome_unknown", "no answer"), ("garbage", "outcome_unknown", "no answer")];
    let loud = [
        ("die", "outcome_unknown", "last words"),
        ("shapeless", "outcome_unknown", "cut short"),
        ("huge", "outcome_unknown", "over 16 MiB"),
        ("mistyped", "invalid_result", "/calls"),
    ];
    for sandbox in [true, false] {
        for (faults, timeout) in [(&silent[..], 5), (&loud, 100)] {
            let settings = json!({ "timeout": timeout, "sandbox": sandbox });
            let world = World::new().config(&config(settings).to_string());
            let calls = faults.iter().flat_map(|(how, ..)| [act(how), act("well")]);
            let run = world.play(&calls.chain([act("refuse")]).collect::<Vec<_>>()).ok();
            for ((how, code, words), step) in faults.iter().zip((1..).step_by(2)) {
                assert_eq!(run.step(step)["denial"]["code"], *code, "{how}{run}");
                assert!(run.output(step).contains(words), "{how}{run}");
                assert_eq!(run.step(step + 1)["is_error"], false, "after {how}{run}");
            }
            assert_eq!(run.output(2), r#"{"calls":1}"#, "a stuck or dead server is started anew");
            assert_eq!(run.output(2 * faults.len() as u64 + 1), "It will not.");
        }
    }
}

#[test]
fn a_server_that_cannot_start_costs_only_its_own_functions() {
    let mut servers = config(json!({}));
    for (name, server) in [
        ("absent", json!({ "command": ["no-such-program"] })),
        ("dies", json!({ "command": ["sh", "-c", "echo no licence >&2; exit 7"] })),
        ("mute", json!({ "command": ["sleep", "600"], "start_timeout": 1 })),
        ("unset", json!({ "command": ["true"], "env": { "A": "${NOT_SET}" } })),
    ] {
        servers["mcp"][name] = server;
    }
    let run = World::new().config(&servers.to_string()).play(&[act("well")]).ok();
    assert_eq!(run.output(1), r#"{"calls":1}"#);
    run.prints("command not found").prints("no licence").prints("start_timeout").prints("NOT_SET");
}

#[test]
fn a_server_has_only_its_sandboxs_files_hosts_and_placeholders() {
    let (allowed, other) = (Server::plain(echo), Server::plain(echo));
    let mut yaml = config(json!({ "profile": "p", "env": { "GIVEN": "${REAL}" } }));
    let host = allowed.at("localhost");
    yaml["profiles"] =
        json!({ "p": { "network": { "allowed_hosts": [host] }, "secrets": ["REAL"] } });
    yaml["secrets"] = json!({ "REAL": { "from_env": "REAL", "hosts": [host] } });
    let world = World::new().env("REAL", "real-0123456789").config(&yaml.to_string());
    world.write(world.home().join("diary"), "private");
    let diary = world.home().join("diary").display().to_string();
    let calls =
        [look(&diary), look(&allowed.url("localhost", "/")), look(&other.url("localhost", "/"))];
    let run = world.play(&calls).ok().lacks("real-0123456789");
    assert!(run.output(1).contains("No such file"), "{run}");
    assert_eq!(allowed.requests()[0].header("x-given"), Some("real-0123456789"));
    assert_eq!(other.connections(), 0);
    world.run(&["audit", &run.id(), "--host", &host]).ok().prints("for u");
    world.run(&["policy", "suggest", &run.id()]).ok().prints(&format!("Also allow \"{host}\""));

    let world = world.config(&config(json!({ "sandbox": false })).to_string());
    assert_eq!(world.play(&[look(&diary)]).ok().output(1), "private");
}

#[test]
fn a_program_is_lent_with_its_package_and_a_data_file_alone() {
    let world = World::new();
    let at = |path: &str| world.home().join(path).display().to_string();
    world.write(at("server/src/main.py"), std::fs::read(own("unruly.py")).unwrap());
    for name in ["server/pyproject.toml", "server/.env", "data/package.json", "data/a.json"] {
        world.write(at(name), "content");
    }
    let command = json!({ "command": [python(), at("server/src/main.py"), at("data/a.json")] });
    let paths = ["server/pyproject.toml", "server/.env", "data/a.json", "data/package.json"];
    let calls = paths.map(|path| look(&at(path)));
    let run = world.config(&config(command).to_string()).play(&calls).ok();
    assert_eq!([1, 2, 3].map(|step| run.output(step) == "content"), [true, false, true], "{run}");
    assert!(run.output(4).contains("No such file"), "{run}");
}

#[test]
fn no_server_outlives_its_session() {
    for (sandbox, signal) in [(true, Signal::KILL), (true, Signal::TERM), (false, Signal::TERM)] {
        let world = World::new().config(&config(json!({ "sandbox": sandbox })).to_string());
        let mut running = world.start_playing(&[], &[act("hang")]);
        running.expect("tool_call");
        let started = descendants(running.pid());
        assert!(!started.is_empty());
        running.signal(signal);
        running.wait();
        let are_gone = || started.iter().all(|pid| process_state(*pid).is_none());
        eventually("the server to end", || are_gone().then_some(()));
    }
}

#[test]
fn a_tool_that_has_changed_is_named_until_it_is_trusted_again() {
    let world = World::new().config(&config(json!({})).to_string());
    let id =
        world.play(&[act("well")]).ok().lacks("has changed").prints("free text out: look.").id();
    let world = world.config(&config(json!({ "env": { "STRICTER": "1" } })).to_string());
    for _ in 0..2 {
        world.play(&[]).ok().prints("has changed since it was trusted: act (schema)");
    }
    world.run(&["replay", &id]).exits(1).prints("Bad input for mcp__u__act");
    world.run(&["trust"]).ok().prints("act (schema)");
    world.play(&[]).ok().lacks("has changed");
}
