//! The first process of every sandbox.
//!
//! With no argument it serves the protocol on stdin and stdout, in a sandbox that something else
//! has made. As `launch`, it first makes a native sandbox around itself. As `warden`, it stays
//! outside sandboxes and keeps them within their limits. As `steward`, it starts those two on
//! a remote host. As `inside`, it first settles into a container, and as `reaper` it stays
//! outside one to remove it. As `machine`, it boots a virtual machine and is its steward. As
//! `pod`, it is the steward and the guest of a pod, and as `bridge` the way to that one.

mod areas;
mod bounds;
mod container;
mod dial;
mod disk;
mod launch;
mod link;
mod machine;
mod memory_link;
mod mirror;
mod process;
mod relay;
mod screen;
mod serve;
mod steward;
mod sys;
mod warden;
mod watch;
mod workers;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use outboard_wire::container::{INSIDE, KEEP_HOME, REAPER};
use outboard_wire::launch::LAUNCH;
use outboard_wire::limits::WARDEN;
use outboard_wire::machine::MACHINE;
use outboard_wire::pod::{BRIDGE, POD};
use outboard_wire::remote::{STEWARD, VERIFY};

pub fn main() -> ExitCode {
    match std::env::args_os().nth(1) {
        Some(mode) if mode == LAUNCH => launch::run(),
        Some(mode) if mode == WARDEN => warden::run(),
        Some(mode) if mode == STEWARD => steward::run(),
        Some(mode) if mode == MACHINE => machine::run(),
        Some(mode) if mode == POD => steward::pod::run(),
        Some(mode) if mode == BRIDGE => steward::pod::bridge::run(),
        Some(mode) if mode == VERIFY => steward::verify(),
        Some(mode) if mode == INSIDE => container::run(),
        Some(mode) if mode == KEEP_HOME => container::keep_home(),
        Some(mode) if mode == REAPER => container::reaper::run(),
        _ => serve::run(std::env::vars_os().collect(), None, Default::default(), Vec::new()),
    }
}

/// The guest aborts on a panic, so no lock is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
