//! `outboard ui`, beside the commands whose sessions it shows.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::terminal::terminal;
use super::*;

const ASK: &str = "permissions: { ask: ['Bash(touch:*)'] }";

/// It ends when the first is dropped.
fn ui(world: &World, flags: &[&str]) -> (Running, Client) {
    let pages = built_pages(world);
    let mut running = world.spawn(&[&["ui", "--json", "--console", &pages], flags].concat());
    let first = running.first_line();
    let url = first["url"].as_str().unwrap_or_else(|| panic!("{first}"));
    let port = url.strip_prefix("http://127.0.0.1:").unwrap().parse().unwrap();
    (running, Client::new(port, first["key"].as_str().unwrap()))
}

fn waiting(browser: &Client) -> (String, Value) {
    let first =
        eventually("an approval", || browser.all("/v1/outboard/approvals?").get(0).cloned());
    let answer = json!({ "type": "answer", "approval": first["approval"]["id"], "approved": true });
    (first["session_id"].as_str().unwrap().to_owned(), answer)
}

#[test]
fn it_shows_continues_and_begins_sessions_that_commands_share() {
    let world = World::new().file("a", "old\n");
    let model = world.script_of(json!([
        turn(&[bash("echo new > a; echo learnt > /mnt/memory/project/a.md")]),
        { "text": "1" },
        turn(&[bash("echo newer > a")]),
        { "text": "2" },
    ]));
    let own = world.run(&["run", "--json", "--model", &model, "From a terminal"]).ok().id();
    let (running, browser) = ui(&world, &["--no-open"]);
    let about = browser.get("/v1/outboard/about").ok();
    assert_eq!((&about["mode"], &about["directory"]), (&json!("laptop"), &json!(world.project())));
    let id = format!("sesn_{own}");
    assert_eq!(column(&browser.all("/v1/outboard/sessions?search=terminal"), "/id"), json!([id]));
    assert!(browser.get(&route(&id, "patch")).text().contains("-old\n+new\n"));
    let versions = browser.all("/v1/outboard/memory/versions?");
    assert_eq!(column(&versions, "/author/session"), json!([own]));
    assert_eq!(browser.get("/v1/outboard/usage").ok()["data"][0]["person"], about["user"]);

    assert_eq!(browser.go_on(&id, "From a browser")["steps"], 2);
    world.run(&["diff", &own]).ok().prints("+newer");
    let fork = browser.fork(&id, 1);
    world.run(&["resume", log_id(&fork)]).ok();
    let begun = browser.post(TASKS, json!({ "text": "Go.", "model": model })).id();
    browser.at_rest(&begun);
    terminal(&browser, &fork).enter("cat a").expect("new");
    browser.delete(&format!("/v1/sessions/{id}")).ok();
    running.signal(Signal::INT);
    running.finish().ok();

    assert_eq!(world.read("a"), "old\n");
    world.run(&["apply", log_id(&begun)]).ok();
    assert_eq!(world.read("a"), "new\n");
    world.run(&["sessions", "--json"]).ok().prints(log_id(&fork)).lacks(&own);
    world.run(&["audit", "verify"]).ok();
}

#[test]
fn a_session_keeps_the_rules_that_it_began_with() {
    let world = World::new().file("../ask.yaml", ASK);
    let calls = [bash("touch a"), bash("touch b")];
    let stopped = world.play_with(&["--config", "../ask.yaml"], &calls);
    assert_eq!(stopped.result()["status"], "waiting", "{stopped}");
    let (_running, browser) = ui(&world, &["--no-open"]);
    let (id, answer) = waiting(&browser);
    browser.post(&route(&id, "input"), answer.clone()).ok();
    let asked = browser.at_rest(&id)["outcome"]["approval"].take();
    assert_eq!(asked["call"]["input"]["command"], "touch b");
    assert_eq!(browser.post(&route(&id, "input"), answer).status, 409);

    let between = browser.fork(&id, 1);
    let last = browser.post(&route(&between, "fork"), json!({})).id();
    world.run(&["rm", log_id(&between)]).ok();
    assert_eq!(browser.go_on(&last, "Go on.")["outcome"]["outcome"], "waiting");
}

#[test]
fn it_answers_joins_and_interrupts_a_command_that_has_the_session() {
    let world = World::new().config(ASK);
    let model = world.script(&[bash("touch /tmp/approved"), bash("sleep 600")]);
    let mut command = world.terminal(&format!("$OUTBOARD run --model {model} Go."));
    let (_running, browser) = ui(&world, &["--no-open"]);
    let (id, answer) = waiting(&browser);
    let mut entries = browser.events(&route(&id, "log/stream")).map(|sse| sse.data);
    browser.post(&route(&id, "input"), answer.clone()).ok();
    command.expect("Answered in the console");
    entries.find(|entry| entry["call"]["input"]["command"] == "sleep 600").unwrap();
    assert_eq!(browser.get(&route(&id, "head")).ok()["session"]["is_running"], true);
    browser.post(&route(&id, "input"), answer).refused(409, "does not wait");
    browser.post(&route(&id, "rewind"), json!({ "step": 0 })).refused(409, "end that command");
    assert_eq!(browser.delete(&format!("/v1/sessions/{id}")).status, 409);

    let mut shell = terminal(&browser, &id);
    shell.enter("ls /tmp; exit").expect("approved");
    shell.ended();
    browser.post(&route(&id, "input"), json!({ "type": "interrupt" })).ok();
    command.wait().exits(130);
    assert_eq!(browser.at_rest(&id)["outcome"]["outcome"], "interrupted");
}

#[test]
fn only_its_own_key_opens_it_and_a_browser_gets_that_once() {
    let mut server = Server::new();
    server.stop();
    let world = std::mem::take(&mut server.world);
    let opener = world.path("browser");
    world.shell(r#"printf '#!/bin/sh\necho "$1" > $0.new; mv $0.new $0.link\n' > ../browser; chmod +x ../browser"#).ok();
    let world = world.env("BROWSER", opener.to_str().unwrap());
    let (_running, browser) = ui(&world, &[]);
    let link = eventually("a browser", || std::fs::read_to_string(world.path("browser.link")).ok());
    let target = &link.trim()[link.find("/console/").unwrap()..];
    assert!(!target.contains(&browser.key));
    let page = browser.with_key("");
    assert_eq!(page.get("/console/?ticket=other").header("location"), None);
    if rustix::process::geteuid().is_root() {
        let ask = r#"exec 3<> /dev/tcp/127.0.0.1/$0
        printf 'GET %s HTTP/1.0\r\nHost: 127.0.0.1:%s\r\n\r\n' "$1" $0 >&3; cat <&3"#;
        let mut neighbour = Command::new("bash");
        neighbour.args(["-c", ask, &browser.port.to_string(), target]).uid(65534).current_dir("/");
        let told = String::from_utf8(neighbour.output().unwrap().stdout).unwrap();
        assert!(told.contains("<title>The console") && !told.contains(&browser.key), "{told}");
    } else {
        assert!(std::env::var_os("CI").is_none(), "it needs root, to ask as another user");
        eprintln!("not checked: only root can ask as another user");
    }
    let signed_in = format!("/console/#key={}", browser.key);
    assert_eq!(page.get(target).header("location"), Some(signed_in.as_str()));
    assert_eq!(page.get(target).header("location"), None);

    for key in ["", ADMIN_KEY] {
        assert_eq!(browser.with_key(key).get("/v1/outboard/sessions").status, 401);
    }
    for path in ["/v1/outboard/keys", "/v1/outboard/secrets", "/v1/agents", "/v2/sandboxes"] {
        let refused = browser.post(path, json!({}));
        assert!(refused.status == 400 && refused.text().contains("outboard serve"), "{refused}");
    }
    world.run(&["ui", "--listen", "0.0.0.0:0"]).exits(2).says("only on loopback");
}

#[test]
fn a_session_takes_the_consoles_config_by_running_under_it_and_not_by_being_looked_at() {
    let world = World::new().file("../ask.yaml", ASK);
    let model =
        world.script_of(json!([{ "text": "1" }, turn(&[bash("touch a")]), { "text": "2" }]));
    let begin = || world.run(&["run", "--json", "--model", &model, "Go."]).ok().id();
    let [seen, continued] = [begin(), begin()].map(|id| format!("sesn_{id}"));
    let (_running, browser) = ui(&world, &["--no-open", "--config", "../ask.yaml"]);
    let fork = browser.post(&route(&seen, "fork"), json!({})).id();
    for id in [&seen, &fork] {
        browser.get(&route(id, "desktop")).refused(400, "sandbox.desktop");
        browser.get(&route(id, "terminal")).ok();
        world.run(&["resume", log_id(id), "Go on."]).ok();
    }

    browser.go_on(&continued, "Go on.");
    let begun = browser.post(TASKS, json!({ "text": "Go.", "model": model })).id();
    for id in [&continued, &begun] {
        let kept = std::fs::read_to_string(world.state().join("configs").join(log_id(id)));
        assert!(kept.unwrap().ends_with("ask.yaml"));
    }
}
