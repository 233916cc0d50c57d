//! The routes that the web console needs, its own files, and `outboard ui`.

mod laptop;
mod pages;
mod reports;
mod sessions;
mod socket;
mod terminal;
mod timeline;

use crate::stage::play;
use crate::support::*;

const TASKS: &str = "/v1/outboard/tasks";

/// One of a session's own routes.
fn route(id: &str, rest: &str) -> String {
    format!("/v1/outboard/sessions/{id}/{rest}")
}

/// As a session's events name it.
fn log_id(id: &str) -> &str {
    &id["sesn_".len()..]
}

/// The values at one place in each item of a list.
fn column(list: &Value, pointer: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// A directory of pages, in place of those that npm builds.
fn built_pages(world: &World) -> String {
    world.write(world.path("pages/index.html"), "<title>The console</title>");
    world.write(world.path("pages/assets/app-1a2b.js"), "start()");
    world.path("pages").to_str().unwrap().to_owned()
}

impl Client {
    /// A new session, once it has stopped.
    #[track_caller]
    fn task(&self, text: &str) -> String {
        let task = json!({ "text": text, "model": "anthropic/claude-sonnet-5-6" });
        let id = self.post(TASKS, task).id();
        self.at_rest(&id);
        id
    }

    /// The same, in which a puppet has made these calls.
    #[track_caller]
    fn played(&self, calls: &[Call]) -> String {
        self.task(&play(calls))
    }

    /// Its summary, once it has stopped.
    #[track_caller]
    fn at_rest(&self, id: &str) -> Value {
        eventually("a session at rest", || {
            let mut session = self.get(&route(id, "head")).ok()["session"].take();
            std::thread::sleep(std::time::Duration::from_millis(20));
            let has_stopped = !session["summary"]["outcome"].is_null();
            (has_stopped && session["is_running"] == false).then(|| session["summary"].take())
        })
    }

    #[track_caller]
    fn go_on(&self, id: &str, text: &str) -> Value {
        self.post(&route(id, "input"), json!({ "type": "message", "text": text })).ok();
        self.at_rest(id)
    }

    #[track_caller]
    fn fork(&self, id: &str, step: u64) -> String {
        self.post(&route(id, "fork"), json!({ "step": step })).id()
    }

    #[track_caller]
    fn share(&self, id: &str, shared: bool) {
        self.post(&route(id, "sharing"), json!({ "shared": shared })).ok();
    }

    /// The items of every page of a list whose target has a query.
    #[track_caller]
    fn all(&self, target: &str) -> Value {
        crate::remote::all(self, target).into()
    }
}
