//! Computer use on the real desktop. `.ci/suites/desktop` builds its image first.

#[path = "../server/support.rs"]
pub mod support;

#[path = "../server/console/socket.rs"]
pub mod socket;

#[path = "../vm/prepared.rs"]
pub mod prepared;

#[path = "../docs/page.rs"]
pub mod page;

mod actions;
mod backends;
mod console;
mod life;
mod manual;
#[cfg(feature = "postgres-tests")]
mod nodes;
mod programs;
mod viewer;

use outboard_testkit::provider::{Answer, Api, Provider};
use support::{Call, Value, World, json};

/// An ordinary user's, whose images are the suite's. `config` goes on under `sandbox`.
fn world(desktop: &str, config: &str) -> World {
    let images = std::env::var_os("OUTBOARD_TEST_IMAGES");
    let images = images.expect("OUTBOARD_TEST_IMAGES is not set; .ci/suites/desktop sees to that");
    let world = World::ordinary().config(&format!("sandbox:\n  desktop: {desktop}\n{config}"));
    std::os::unix::fs::symlink(images, world.state().join("images")).unwrap();
    world
}

fn using(provider: &Provider, api: Api, world: World) -> World {
    provider.env(api).iter().fold(world, |world, (name, value)| world.env(name, value))
}

fn act(action: &str, mut input: Value) -> Call {
    input["action"] = action.into();
    ("computer", input)
}

fn screenshot() -> Call {
    act("screenshot", json!({}))
}

fn key(keys: &str) -> Call {
    act("key", json!({ "text": keys }))
}

fn write(text: &str) -> Call {
    act("type", json!({ "text": text }))
}

fn click(x: u32, y: u32) -> Call {
    act("left_click", json!({ "coordinate": [x, y] }))
}

/// A model would look at the screen instead.
fn until(condition: &str) -> Call {
    let command = format!("until {condition}; do sleep 0.1; done");
    ("Bash", json!({ "command": command, "timeout": 120_000 }))
}

fn focus_on(title: &str) -> Call {
    until(&format!("xdotool getactivewindow getwindowname 2> /dev/null | grep -q '{title}'"))
}

/// One turn that makes these calls.
fn answer(calls: impl IntoIterator<Item = Call>) -> Answer {
    calls.into_iter().fold(Answer::thinking("Hm."), |it, (name, input)| it.and_call(name, input))
}
