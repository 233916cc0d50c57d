//! Clients that keep every session at work, through whichever nodes are well.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{Scope, ScopedJoinHandle, sleep};
use std::time::Duration;

use crate::rig::*;
use crate::stage::{append, play};
use crate::support::*;

pub const LEDGERS: usize = 4;
pub const NOBODY: usize = usize::MAX;
const DRIVERS: usize = 4;
/// One session in so many is followed by a stream, and one writes a file that goes to S3.
const SOME: usize = 4;
const LARGE: usize = 300_000;
const PAUSE: Duration = Duration::from_millis(100);

pub struct Load {
    pub sessions: Vec<String>,
    /// Each event that a stream has shown, with its session.
    pub seen: Arc<Mutex<Vec<(String, Value)>>>,
    pub is_over: Arc<AtomicBool>,
    /// The node that a load balancer would leave out.
    pub unwell: Arc<AtomicUsize>,
    clients: Vec<Client>,
}

/// A message. Its calls write its tag to the workspace, to shared memory and to the outside.
#[derive(Clone)]
pub struct Sent {
    pub tag: String,
    pub text: String,
    /// Otherwise the server said that its outcome is unknown.
    pub is_accepted: bool,
}

pub fn ledger(number: usize) -> String {
    format!("/mnt/memory/team/ledger-{}.md", number % LEDGERS)
}

fn any<'a>(clients: &'a [Client], unwell: &AtomicUsize) -> &'a Client {
    let (first, unwell) = (fastrand::usize(..clients.len()), unwell.load(Ordering::SeqCst));
    &clients[(first + usize::from(first == unwell)) % clients.len()]
}

impl Load {
    pub fn new(nodes: &[Node], sessions: usize) -> Load {
        let clients = Vec::from_iter(nodes.iter().map(|node| node.admin.clone()));
        let sessions = (0..sessions).map(|number| clients[number % nodes.len()].session());
        let sessions = sessions.collect();
        let (seen, is_over, unwell) = (Arc::default(), Arc::default(), Arc::new(NOBODY.into()));
        Load { sessions, seen, is_over, unwell, clients }
    }

    /// So that a panic does not wait for the drivers for ever.
    pub fn finish_on_drop(&self) -> impl Drop {
        struct Finish(Arc<AtomicBool>);
        impl Drop for Finish {
            fn drop(&mut self) {
                self.0.store(true, Ordering::SeqCst);
            }
        }
        Finish(Arc::clone(&self.is_over))
    }

    pub fn start<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        rig: &Rig,
    ) -> Vec<ScopedJoinHandle<'s, BTreeMap<String, Vec<Sent>>>> {
        self.sessions.iter().step_by(SOME).for_each(|session| self.witness(session));
        let start = |first| {
            let effect = rig.effect("");
            scope.spawn(move || self.drive(first, &effect))
        };
        (0..DRIVERS).map(start).collect()
    }

    /// Reads the large file of each call that has left its tag in memory. Returns how many.
    pub fn read_large_files(&self, reader: &Client, memory: &str) -> usize {
        let mut count = 0;
        for (number, session) in self.sessions.iter().enumerate().skip(1).step_by(SOME) {
            for tag in memory.lines().filter(|tag| tag.starts_with(&format!("s{number}m"))) {
                let route = format!("/v1/outboard/sessions/{session}/files/content");
                let file = reader.get(&format!("{route}?path=large-{tag}"));
                assert_eq!((file.status, file.body.len()), (200, LARGE), "large-{tag}");
                count += 1;
            }
        }
        count
    }

    fn client(&self) -> &Client {
        any(&self.clients, &self.unwell)
    }

    /// Gives each of its sessions a new message whenever that is idle.
    fn drive(&self, first: usize, effect: &str) -> BTreeMap<String, Vec<Sent>> {
        let mut sent = BTreeMap::<String, Vec<Sent>>::new();
        while !self.is_over.load(Ordering::SeqCst) {
            for (number, session) in self.sessions.iter().enumerate().skip(first).step_by(DRIVERS) {
                let answer = self.client().request("GET", &format!("/v1/sessions/{session}"));
                if answer.try_send().is_ok_and(|it| it.json()["status"] == "idle") {
                    let earlier = sent.entry(session.clone()).or_default();
                    let tag = format!("s{number}m{}", earlier.len());
                    earlier.push(self.send(session, text(number, &tag, effect), tag));
                }
            }
            sleep(PAUSE * self.sessions.len().div_ceil(20) as u32);
        }
        sent
    }

    fn send(&self, session: &str, text: String, tag: String) -> Sent {
        let content = json!([{ "type": "text", "text": text }]);
        let body = json!({ "events": [{ "type": "user.message", "content": content }] });
        let is_accepted = eventually("an answer to a message", || {
            let request = self.client().request("POST", &format!("/v1/sessions/{session}/events"));
            match request.header("idempotency-key", &tag).json(&body).try_send() {
                Ok(answer) if answer.status == 200 => return Some(true),
                Ok(answer) if answer.text().contains("outcome_unknown") => return Some(false),
                Ok(answer) => assert!(answer.status >= 429, "{answer}"),
                Err(_) => {}
            }
            sleep(PAUSE);
            None
        });
        Sent { tag, text, is_accepted }
    }

    /// Its thread ends with the nodes.
    fn witness(&self, session: &str) {
        let (clients, unwell) = (self.clients.clone(), Arc::clone(&self.unwell));
        let (seen, is_over) = (Arc::clone(&self.seen), Arc::clone(&self.is_over));
        let (session, mut last) = (session.to_owned(), String::new());
        std::thread::spawn(move || {
            while !is_over.load(Ordering::SeqCst) {
                let target = format!("/v1/outboard/sessions/{session}/log/stream?after={last}");
                let opened = any(&clients, &unwell).request("GET", &target).begin();
                let lines = opened.into_iter().flat_map(|(_, body)| BufReader::new(body).lines());
                for line in lines.map_while(Result::ok) {
                    let data = line.strip_prefix("data: ").map(serde_json::from_str::<Value>);
                    let Some(Ok(Value::Object(mut entry))) = data else { continue };
                    let Some(event) = entry.remove("event") else { continue };
                    last = event["id"]["seq"].to_string();
                    seen.lock().unwrap().push((session.clone(), event));
                }
                sleep(PAUSE);
            }
        });
    }
}

/// The pause after the effect is where a fault could cause a second one.
fn text(number: usize, tag: &str, effect: &str) -> String {
    let large = match number % SOME {
        1 => format!("head -c {LARGE} /dev/urandom > large-{tag};"),
        _ => String::new(),
    };
    let note = bash(&format!("{large} echo {tag} >> {}", ledger(number)));
    play(&[note, bash(&format!("{effect}{tag} && sleep 1")), append(tag)])
}
