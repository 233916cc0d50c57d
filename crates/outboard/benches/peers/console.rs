//! The console in Chromium: a long session beside a short one.

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::measure::*;
use crate::support::{ADMIN_KEY, Server, bash};

const PAGES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../console");
const ROUNDS: usize = 9;

/// A server with one finished session, each of whose steps printed a line and changed a file.
struct Played {
    server: Server,
    session: String,
    steps: usize,
}

impl Played {
    fn new(steps: usize) -> Played {
        let step = bash("echo one line of output; echo $RANDOM $RANDOM > n.txt");
        let server = Server::playing(&vec![step; steps]);
        let session = server.admin.session();
        server.admin.turn(&session, "Go.");
        Played { server, session, steps }
    }

    /// At a link to a step, or else at its end.
    fn open(&self, link: Option<usize>) -> Duration {
        let query = link.map(|step| format!("?step={step}")).unwrap_or_default();
        let address = format!("{}/console/sessions/{}{query}", self.server.url(), self.session);
        let step = link.unwrap_or(self.steps).to_string();
        let printed = run("node", &["bench/open.js", &address, ADMIN_KEY, &step]);
        Duration::from_secs_f64(printed.trim().parse::<f64>().expect("milliseconds") / 1e3)
    }
}

fn run(program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    let output = command.args(arguments).current_dir(PAGES).stderr(Stdio::inherit()).output();
    let output = output.unwrap_or_else(|error| panic!("this benchmark needs {program}: {error}"));
    assert!(output.status.success(), "{command:?} ended with {}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn open() {
    if !std::path::Path::new(PAGES).join("node_modules/@playwright/test").exists() {
        run("npm", &["ci", "--ignore-scripts"]);
    }
    let (long, short) = (Played::new(10_000), Played::new(100));
    settle();
    let (ours, theirs) = alternate(ROUNDS, || long.open(None), || short.open(None));
    row("opening a session of 10,000 steps", ours, "one of 100", theirs, Some(2.0));
    let (ours, theirs) = alternate(ROUNDS, || long.open(Some(5_000)), || short.open(Some(50)));
    row("opening a link to its middle step", ours, "the same", theirs, Some(2.0));
}
