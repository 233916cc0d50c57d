//! The calls of the current turn, until each has its one result.

use std::collections::{BTreeSet, VecDeque};

use crate::SessionId;
use crate::conversation::{Answer, Call, CallResult};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Model,
    /// `exec`, `--check` or a replay.
    Outboard,
}

#[derive(Debug, Clone, PartialEq)]
pub struct OpenCall {
    pub call: Call,
    pub caller: Caller,
    /// How often it has been started.
    pub attempts: u32,
    /// How often its sandbox has died under it. Outboard's own deaths do not count.
    pub deaths: u32,
    /// Hosts to which a connection was open while it ran.
    pub hosts: BTreeSet<String>,
    pub child: Option<SessionId>,
    running: bool,
    position: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Calls {
    open: VecDeque<OpenCall>,
    answered: Vec<(usize, Answer)>,
}

impl Calls {
    pub fn iter(&self) -> impl Iterator<Item = &OpenCall> {
        self.open.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn add(&mut self, call: Call, caller: Caller) {
        self.open.push_back(OpenCall {
            call,
            caller,
            attempts: 0,
            deaths: 0,
            hosts: BTreeSet::new(),
            child: None,
            running: false,
            position: self.open.len() + self.answered.len(),
        });
    }

    pub fn start<'a>(
        &mut self,
        id: &str,
        child: Option<SessionId>,
        connected: impl Iterator<Item = &'a String>,
    ) {
        if let Some(open) = self.open.iter_mut().find(|open| open.call.id == id) {
            open.attempts += 1;
            open.running = true;
            open.child = child;
            open.hosts.extend(connected.cloned());
        }
    }

    pub fn note_connection(&mut self, host: &str) {
        for open in self.running() {
            open.hosts.insert(host.to_owned());
        }
    }

    pub fn cut_short(&mut self, by_sandbox_death: bool) {
        for open in self.running() {
            open.deaths += u32::from(by_sandbox_death);
            open.running = false;
        }
    }

    pub fn finish(&mut self, id: &str, result: &CallResult) -> Option<OpenCall> {
        let open = self.open.remove(self.open.iter().position(|open| open.call.id == id)?)?;
        if open.caller == Caller::Model {
            let (content, is_error) = (result.content.clone(), result.is_error);
            self.answered.push((open.position, Answer { call: id.to_owned(), content, is_error }));
        }
        Some(open)
    }

    /// The results in the order of their calls, once all are there.
    pub fn take_answers(&mut self) -> Option<Vec<Answer>> {
        if !self.open.is_empty() || self.answered.is_empty() {
            return None;
        }
        self.answered.sort_by_key(|(position, _)| *position);
        Some(self.answered.drain(..).map(|(_, answer)| answer).collect())
    }

    fn running(&mut self) -> impl Iterator<Item = &mut OpenCall> {
        self.open.iter_mut().filter(|open| open.running)
    }
}
