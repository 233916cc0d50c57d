//! The command line against a server, and the routes that only Outboard has.

mod cable;
mod commands;
mod laptops;
mod log;
mod memory;
mod outages;
mod privacy;
mod uploads;

use crate::stage::play;
use crate::support::*;

const SESSIONS: &str = "/v1/outboard/sessions";

/// Has the server's model make these calls.
fn start(laptop: &World, flags: &[&str], calls: &[Call]) -> Running {
    laptop.spawn(&[&["run", "--json", &play(calls)], flags].concat())
}

#[track_caller]
fn run(laptop: &World, flags: &[&str], calls: &[Call]) -> Ran {
    start(laptop, flags, calls).finish()
}

/// Until the call that waits for this cue has started.
#[track_caller]
fn reach(running: &mut Running, cue: &str) {
    // The message has these words too, but with its quotes escaped.
    running.expect(&format!(r#"echo {cue}"}}"#));
}

/// One of a session's own routes.
fn route(id: &str, rest: &str) -> String {
    format!("{SESSIONS}/sesn_{id}/{rest}")
}

fn share(owner: &Client, id: &str) {
    owner.post(&route(id, "sharing"), json!({ "shared": true })).ok();
}

fn agent(calls: &[Call]) -> Call {
    ("Agent", json!({ "description": "help", "prompt": play(calls) }))
}

/// Every page of a list whose target has a query.
#[track_caller]
pub fn all(client: &Client, target: &str) -> Vec<Value> {
    let (mut items, mut page) = (Vec::new(), String::new());
    loop {
        let answer = client.get(&format!("{target}&page={page}")).ok();
        items.extend(answer["data"].as_array().unwrap().iter().cloned());
        let Some(next) = answer["next_page"].as_str() else { return items };
        page = next.to_owned();
    }
}
