//! What clients do in a round. A client stops at its first error, with a panic.
//!
//! Each effect carries a word that is used once, so that a loss or a repeat can be counted.

use std::sync::{Mutex, MutexGuard};

use crate::handle::Sandbox;
use crate::rig::{MEMORY_FILE, Rig};
use crate::stage::{IDLE, play, stop_reason};
use crate::support::*;

/// Each must have succeeded by the end.
pub const KINDS: [&str; 9] =
    ["file", "memory", "script", "request", "approval", "fork", "rewind", "command", "pause"];

/// What the server has acknowledged.
#[derive(Default)]
pub struct Acknowledged {
    pub sessions: Vec<String>,
    /// With the session that took it.
    pub messages: Vec<(String, String)>,
    /// With the words that were appended there.
    pub sandboxes: Vec<(String, Vec<String>)>,
    pub done: Vec<&'static str>,
}

pub type Journal = Mutex<Acknowledged>;

pub struct Job<'a> {
    client: Client,
    session: Value,
    journal: &'a Journal,
    web_port: u16,
    dice: fastrand::Rng,
    number: usize,
    words: usize,
}

impl<'a> Job<'a> {
    pub fn new(rig: &Rig, journal: &'a Journal, dice: fastrand::Rng, number: usize) -> Job<'a> {
        let (client, session, web_port) = (rig.member.clone(), rig.session.clone(), rig.web.port());
        Job { client, session, journal, web_port, dice, number, words: 0 }
    }

    fn journal(&self) -> MutexGuard<'a, Acknowledged> {
        self.journal.lock().unwrap()
    }

    fn word(&mut self) -> String {
        self.words += 1;
        format!("w{}x{}x", self.number, self.words)
    }

    /// Each prints its kind and its word if it succeeds.
    fn calls(&mut self) -> Vec<Call> {
        let [file, memory, script, request, note] = [(); 5].map(|()| self.word());
        let port = self.web_port;
        let nested = format!("echo {script} >> lines && echo script {script}");
        let mut calls = vec![
            bash(&format!("echo {file} >> lines && sleep 0.05 && echo file {file}")),
            bash(&format!("echo {memory} >> {MEMORY_FILE} && echo memory {memory}")),
            ("code_execution", json!({ "code": format!("await Bash(command={nested:?})") })),
            bash(&format!(
                "curl -sS -H \"X-Token: $TOKEN\" http://localhost:{port}/{request} | \
                 grep -q {request} && echo request {request}"
            )),
            ("Write", json!({ "file_path": format!("notes/{note}.md"), "content": note })),
            ("Grep", json!({ "pattern": "w[0-9]+x" })),
            bash(
                "mkdir -p deps; echo deps > .gitignore; head -c 300000 /dev/urandom | tee deps/lib > bulk",
            ),
        ];
        self.dice.shuffle(&mut calls);
        calls
    }

    /// Returns the events up to the next idle.
    fn turn(&mut self, session: &str, calls: &[Call]) -> Vec<Value> {
        let (text, mut stream) = (play(calls), self.client.follow(session));
        self.client.say(session, &text).ok();
        self.journal().messages.push((session.to_owned(), text));
        stream.until(IDLE)
    }

    fn finish_turn(&mut self, session: &str, count: usize) {
        let calls = self.calls();
        let events = self.turn(session, &calls[..count.min(calls.len())]);
        assert!(stop_reason(&events)["type"] == "end_turn", "{}", json!(events));
    }
}

pub fn agent(job: &mut Job) {
    let session = job.client.post("/v1/sessions", job.session.clone()).id();
    job.journal().sessions.push(session.clone());
    job.finish_turn(&session, usize::MAX);

    let word = job.word();
    let asking = bash(&format!("true asked && echo {word} >> lines && echo approval {word}"));
    let events = job.turn(&session, &[asking]);
    let call = &stop_reason(&events)["event_ids"][0];
    let mut stream = job.client.follow(&session);
    let answer =
        json!({ "type": "user.tool_confirmation", "tool_use_id": call, "result": "allow" });
    job.client.send(&session, answer).ok();
    stream.until(IDLE);

    let (route, step) = (format!("/v1/outboard/sessions/{session}"), job.dice.u64(0..8));
    if job.number.is_multiple_of(3) {
        let fork = job.client.post(&format!("{route}/fork"), json!({ "step": step })).id();
        job.journal().sessions.push(fork.clone());
        job.finish_turn(&fork, 3);
        job.journal().done.push("fork");
    } else {
        job.client.post(&format!("{route}/rewind"), json!({ "step": step })).ok();
        job.finish_turn(&session, 3);
        job.journal().done.push("rewind");
    }
}

pub fn sandbox(job: &mut Job) {
    let mut sandbox = job.client.sandbox(json!({ "timeout": 3600 }));
    job.journal().sandboxes.push((sandbox.id.clone(), Vec::new()));
    for _ in 0..2 {
        append(job, &sandbox);
        let mut content = vec![0; 200_000];
        job.dice.fill(&mut content);
        sandbox.upload("bulk").body(content.clone()).send().ok();
        assert!(sandbox.read("bulk").body == content, "{} changed a file", sandbox.id);
        append(job, &sandbox);
        sandbox.post("pause", json!({ "memory": job.dice.bool() })).done();
        sandbox = job.client.connect(&sandbox.id);
        job.journal().done.push("pause");
    }
}

fn append(job: &mut Job, sandbox: &Sandbox) {
    let word = job.word();
    sandbox.run(&format!("echo {word} >> lines && sleep 0.1"));
    let mut journal = job.journal();
    journal.sandboxes.iter_mut().find(|(id, _)| *id == sandbox.id).unwrap().1.push(word);
    journal.done.push("command");
}
