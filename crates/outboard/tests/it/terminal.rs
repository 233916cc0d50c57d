//! Conversations and questions, on a real terminal.

use crate::approval_commands::ASK;
use crate::support::*;

/// The editor turns bracketed paste on as it begins to read.
const READY: &str = "\x1b[?2004h";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";

#[test]
fn ctrl_c_stops_a_turn_and_ctrl_d_leaves() {
    let world = World::new();
    let model = world.script_of(json!([turn(&[bash("sleep 100")]), { "text": "Second answer." }, { "text": "Third answer." }]));
    let mut screen = world.terminal(&format!("exec $OUTBOARD run --model {model}"));
    screen.expect(READY).send("never sent").send(CTRL_C);
    screen
        .expect(READY)
        .send("helo\x1b[Dl\r")
        .expect("sleep 100")
        .send(CTRL_C)
        .expect("Interrupted");
    screen.expect(READY).send("again\r").expect("Second answer.");
    screen.expect(READY).send(CTRL_D);
    screen.wait().ok().prints("outboard resume");

    let id = world.run(&["sessions", "--json"]).ok().id();
    let mut screen = world.terminal(&format!("exec $OUTBOARD resume {id}"));
    screen.expect(READY).send(UP).send("\r").expect("Third answer.").expect(READY).send(CTRL_D);
    screen.wait().ok();
    let messages = world.run(&["show", &id, "--json"]).ok().all("message");
    assert_eq!(
        messages.iter().map(|message| &message["text"]).collect::<Vec<_>>(),
        ["hello", "again", "again"]
    );
}

#[test]
fn a_conversation_that_never_began_leaves_nothing_and_restores_the_terminal() {
    let world = World::new();
    let run = format!("sh -c 'echo $$ > ../pid; exec $OUTBOARD run --model {}'", world.script(&[]));
    let mut screen =
        world.terminal(&format!("stty -g > ../before; {run}; echo status $?; stty -g > ../after"));
    screen.expect(READY);
    world.shell("kill -TERM $(cat ../pid)").ok();
    screen.wait().ok().prints("status 143");
    assert_eq!(world.read("../before"), world.read("../after"));
    assert_eq!(world.run(&["sessions"]).ok().out(), "");
}

#[test]
fn an_approval_shows_the_whole_call_and_takes_only_a_clear_answer() {
    let world = World::new().config(ASK);
    let long = format!("touch yes # {}\necho '\x1b[2K\r' tail-end", "x".repeat(500));
    let model = world.script(&[bash(&long), bash("touch no")]);
    let mut screen = world.terminal(&format!("exec $OUTBOARD run --apply --model {model} Go."));
    screen.expect(&"x".repeat(500)).expect(r"echo '\x1b[2K\r' tail-end");
    screen
        .expect("Run it?")
        .send("\r")
        .expect("Run it?")
        .send("yes but\r")
        .expect("Run it?")
        .send("y\r");
    screen.expect("Run it?").send("n use another name\r");
    screen.wait().ok().prints("use another name");
    assert!(world.exists("yes") && !world.exists("no"));
}

#[test]
fn ctrl_c_at_an_approval_runs_nothing() {
    let world = World::new().config(ASK);
    let model = world.script(&[bash("touch made")]);
    let mut screen = world.terminal(&format!("exec $OUTBOARD run --model {model} Go."));
    screen.expect("Run it?").send(CTRL_C);
    screen.wait().exits(130).prints("outboard approve");

    let mut screen = world.terminal(&format!("exec $OUTBOARD run --apply --model {model}"));
    screen.expect(READY).send("Go.\r").expect("Run it?").send(CTRL_C);
    screen.expect(READY).send("Never mind.\r").expect(ANSWER).expect(READY).send(CTRL_D);
    screen.wait().ok();
    assert!(!world.exists("made"));
}

#[test]
fn an_unlisted_host_is_asked_about_and_ctrl_c_is_a_no() {
    let world = World::new();
    let fetch = ("WebFetch", json!({ "url": "http://page.test/" }));
    let model = world.script(&[fetch, bash("curl -s http://other.test/")]);
    let mut screen = world.terminal(&format!("exec $OUTBOARD run --model {model} Go."));
    screen.expect("page.test:").expect("[n]o?").send(CTRL_C).expect("denied");
    screen
        .expect("[n]o?")
        .send("maybe\r")
        .expect("[n]o?")
        .send("n\r")
        .expect("other.test:80: not allowed");
    screen.wait().ok().prints(ANSWER);

    let mut screen = world.terminal(
        "$OUTBOARD exec -- sh -c 'curl -s http://page.test/; read -r x; echo \"got $x\"'",
    );
    screen.expect("[n]o?").send("n\r").expect("refused").send("keys\r").expect("got keys");
    screen.wait().ok();
}

#[test]
fn the_answer_appears_once_and_colour_can_be_turned_off() {
    let world = World::new();
    let model = world.script(&[bash("true")]);
    let run = |prefix: &str| {
        world.terminal(&format!("{prefix} $OUTBOARD run --model {model} Go.")).wait().ok()
    };
    let once = |ran: Ran| {
        assert_eq!(ran.out().matches(&format!("{ANSWER}\r\n")).count(), 1, "{ran}");
        ran
    };
    once(run("")).prints("\x1b[1m");
    once(run("NO_COLOR=1")).lacks("\x1b[0m");
    once(run("TERM=dumb")).lacks("\x1b");
    once(run("stty cols 12;"));
    run("> ../answer");
    assert_eq!(world.read("../answer"), format!("{ANSWER}\n"));
}
