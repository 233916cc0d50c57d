//! `audit`, `audit verify` and `audit redact`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::*;

const SECRET: &str = "ghp_Zq9x7Lm2Vb4Nc8Kd1";

/// Answers every request with "hello", until it is dropped.
pub struct Site(pub String);

impl Site {
    pub fn start() -> Site {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                if lines.take_while(|line| !line.is_empty()).eq(["stop"]) {
                    return;
                }
                let reply = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 5\r\n\
                             Connection: close\r\n\r\nhello";
                _ = stream.write_all(reply.as_bytes());
            }
        });
        Site(address)
    }

    pub fn fetch(&self) -> Call {
        ("WebFetch", json!({ "url": format!("http://{}/", self.0) }))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        _ = TcpStream::connect(&self.0).and_then(|mut stream| stream.write_all(b"stop\n\n"));
    }
}

#[track_caller]
fn trail(world: &World, args: &[&str]) -> Vec<String> {
    let lines = world.run(&[&["audit", "--json"], args].concat()).ok().json();
    let words = |line: &Value| {
        ["kind", "action", "tool"].map(|key| line[key].as_str().unwrap_or("-").to_owned())
    };
    lines.iter().map(|line| words(line).join(" ")).collect()
}

fn head(world: &World, args: &[&str]) -> String {
    let ran = world.run(&[&["audit", "verify"], args].concat()).ok();
    ran.out().lines().last().unwrap().to_owned()
}

#[test]
fn the_trail_has_every_decision_and_filters_narrow_it() {
    let (listed, unlisted) = (Site::start(), Site::start());
    let world = World::new().env("USER", "ada").config(&format!(
        "permissions: {{ deny: ['Bash(rm:*)'], ask: ['Bash(touch:*)'] }}\n\
         sandbox: {{ network: {{ allowed_hosts: ['{}'] }} }}",
        listed.0
    ));
    let calls = [bash("rm '\x1b[2J'"), listed.fetch(), unlisted.fetch(), bash("touch made")];
    let id = world.play(&calls).exits(3).id();
    world.run(&["approve", &id]).ok();
    world.run(&["resume", &id]).ok();
    world.run(&["exec", "--", "true"]).ok();

    let approvals = ["approval asked Bash", "approval approved Bash"];
    assert_eq!(trail(&world, &["--kind", "approval"]), approvals);
    assert_eq!(trail(&world, &["--who", "ada"]), ["approval approved Bash", "session resumed -"]);
    let denied = trail(&world, &["--denied", "--kind", "call"]);
    assert_eq!(denied, ["call denied Bash", "call denied WebFetch"]);
    for (site, line) in [(&listed, "allowed"), (&unlisted, "denied")] {
        let lines = trail(&world, &["--host", &site.0, "--kind", "connection"]);
        assert_eq!(lines, [format!("connection {line} WebFetch")]);
    }
    assert_eq!(trail(&world, &["--tool", "exec"]), ["call allowed Exec", "result ok Exec"]);
    assert_eq!(trail(&world, &[&id, "--tool", "exec"]), [""; 0]);

    // Reading from the middle still names a call that was made before.
    let answer = world.run(&["audit", "--json", "--kind", "approval"]).ok().last("audit");
    let time = answer["time"].as_str().unwrap();
    assert_eq!(trail(&world, &["--kind", "approval", "--since", time]), approvals[1..]);
    assert_eq!(trail(&world, &["--kind", "approval", "--until", time]), approvals[..1]);

    world.run(&["audit", &id]).ok().prints("rm '\\x1b[2J'").prints("[Bash(rm:*)]").lacks("\x1b");
    world.run(&["audit", "--kind", "calls"]).exits(2).says("`connection`");
    world.run(&["audit", "ffff"]).exits(2);
}

#[test]
fn a_kept_head_outlives_growth_and_removal_but_not_a_rollback() {
    let world = World::new().env("USER", "ada");
    let id = world.play(&[]).ok().id();
    world.shell("cp -a \"$OUTBOARD_HOME/store\" ../backup").ok();
    let early = head(&world, &[&id]);
    world.run(&["fork", &id]).ok();
    let other = world.play(&[]).ok().id();
    let whole = head(&world, &[]);

    world.run(&["rewind", &id, "--to", "0"]).ok();
    world.run(&["rm", &other]).ok();
    world.run(&["gc"]).ok();
    let late = head(&world, &[&id, "--head", &early]);
    world.run(&["audit", "verify", "--head", &whole]).ok().prints("removed by ada@");
    assert_eq!(trail(&world, &[&other]), ["tombstone removed -"]);

    world.shell("rm -r \"$OUTBOARD_HOME/store\" && mv ../backup \"$OUTBOARD_HOME/store\"").ok();
    world.run(&["audit", "verify"]).ok();
    world.run(&["audit", "verify", "--head", &whole]).exits(1).prints("cut short or rewritten");
    world.run(&["audit", "verify", &id, "--head", &late]).exits(1).prints(&id);
    world.run(&["audit", "verify", &other, "--head", &late]).exits(1).prints("deleted outright");
    world.run(&["audit", "verify", "--head", "abc"]).exits(2).says("64 hexadecimal");
}

#[test]
fn retention_leaves_a_tombstone() {
    let world = World::new().config("retention: 1ms");
    world.play(&[]).ok();
    eventually("the session to expire", || {
        world.run(&["gc"]).ok();
        world.run(&["audit", "verify"]).ok().out().contains("retention").then_some(())
    });
}

#[test]
fn a_redacted_session_goes_on_and_the_store_keeps_no_copy() {
    let world = World::new();
    let first = turn(&[bash(&format!("echo {SECRET}"))]);
    let model = world.script_of(json!([first, { "text": "One." }, { "text": "Two." }]));
    let id = world.run(&["run", "--json", "--model", &model, &format!("Use {SECRET}")]).ok().id();
    let kept = head(&world, &[]);
    let search = format!("grep -rq {SECRET} \"$OUTBOARD_HOME\"");
    world.shell(&search).ok();

    world.run_with_input(&["audit", "redact", &id], "short\n").exits(2);
    let ran = world
        .run_with_input(&["audit", "redact", &id, "--reason", "leak"], format!("{SECRET}\r\n"));
    ran.ok().prints("3 events").lacks(SECRET).lacks("checkpoints");
    world.shell(&search).exits(1);
    world.run(&["sessions"]).ok().prints("Use [redacted]");
    world.run(&["show", &id]).ok().prints("echo [redacted]");
    world.run(&["resume", &id, "Go on."]).ok().prints("Two.");
    world.run(&["replay", &id]).ok();
    world.run(&["audit", "verify", "--head", &kept]).ok().prints("redacted by").prints("leak");
}

#[test]
fn redaction_names_the_files_and_sessions_that_it_left() {
    let world = World::new();
    let calls = [bash(&format!("echo {SECRET} > token.txt"))];
    let (id, other) = (world.play(&calls).ok().id(), world.play(&calls).ok().id());
    let ran = world.run_with_input(&["audit", "redact", &id], SECRET).ok();
    ran.says("/workspace/token.txt").says(&other[..8]);
}
