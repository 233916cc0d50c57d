//! What every backend with a guest must do, through the real binary.
//!
//! A test target includes `support` and this module, implements [`Fixture`], and names it in
//! `conformance!(docker, Docker::new())`. Commands here need only POSIX `sh` and either busybox, or
//! bash with coreutils. A case for what a backend does not declare checks that it is refused.

pub mod attach;
pub mod environments;
pub mod grants;
pub mod isolation;
pub mod life;
pub mod limits;
pub mod network;
pub mod tools;

use outboard_config::Backend;
use outboard_config::backend::Feature;
use rustix::process::{Pid, kill_process};

use crate::support::*;

pub trait Fixture {
    fn backend(&self) -> Backend;

    /// A new world, with the variables that lead to the backend.
    fn world(&self) -> World {
        World::new()
    }

    /// What it needs under `sandbox` beside `type`, such as `image: busybox`.
    fn keys(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether this installation lacks a feature that the backend declares, and so must refuse it.
    fn lacks(&self, _: Feature) -> bool {
        false
    }

    /// Whether its sandboxes have an interface, which a packet filter outside them cuts off.
    fn is_filtered(&self) -> bool {
        false
    }

    /// Whether `setup` runs as root, and can change the root file system.
    fn builds_roots(&self) -> bool {
        self.keys().iter().any(|key| key.starts_with("image:"))
    }

    /// Ends the sandbox of a running Outboard from outside, with no warning.
    fn kill_sandbox(&self, _: &World, outboard: &Running) {
        for pid in descendants(outboard.pid()) {
            let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL);
        }
    }

    /// What runs for this world, other than descendants of its Outboard: containers, pods.
    fn running(&self, _: &World) -> Vec<String> {
        Vec::new()
    }

    /// Whatever else is kept for its sandboxes, which after a kill may stay until `gc`.
    fn kept(&self, _: &World) -> Vec<String> {
        Vec::new()
    }
}

/// `keys` go under `sandbox`, and `rest` is more of the file.
pub fn configure(fixture: &dyn Fixture, world: World, keys: &str, rest: &str) -> World {
    let mut all = vec![format!("type: {}", fixture.backend().name())];
    all.extend(fixture.keys().into_iter().chain([keys.to_owned()]).filter(|key| !key.is_empty()));
    world.config(&format!("sandbox: {{ {} }}\n{rest}", all.join(", ")))
}

pub fn plain(fixture: &dyn Fixture) -> World {
    configure(fixture, fixture.world(), "", "")
}

/// The world, if the backend has the feature that its config asks for. If not, nothing may run.
#[track_caller]
pub fn unless_refused(fixture: &dyn Fixture, feature: Feature, world: World) -> Option<World> {
    if fixture.backend().supports(feature) && !fixture.lacks(feature) {
        return Some(world);
    }
    world.run(&["exec", "--", "echo", "it ran"]).exits(125).says(feature.name).lacks("it ran");
    assert_eq!([fixture.running(&world), fixture.kept(&world)].concat(), [""; 0]);
    None
}

/// A script that stops between its parts, for a `resume` to go on with.
pub fn in_parts(world: &World, parts: &[&[Call]]) -> String {
    let turns =
        parts.iter().flat_map(|calls| calls.chunks(1).map(turn).chain([json!({ "text": ANSWER })]));
    world.script_of(turns.collect())
}

#[track_caller]
pub fn has(run: &Ran, step: u64, parts: &[&str]) {
    let output = run.output(step);
    parts.iter().for_each(|part| assert!(output.contains(part), "no {part:?} in step {step}{run}"));
}

#[track_caller]
pub fn is(run: &Ran, step: u64, expected: &str) {
    assert!(run.output(step) == expected, "step {step} is not {expected:?}{run}");
}

/// A module of tests that run every case, or the listed ones, on a fixture.
macro_rules! conformance {
    ($name:ident, $fixture:expr) => {
        conformance!($name, $fixture, [
            tools::files_are_read_searched_changed_and_applied,
            tools::commands_end_time_out_and_run_in_the_background,
            tools::exec_passes_every_byte_and_keeps_writes_only_with_apply,
            tools::memory_is_real_files,
            isolation::nothing_of_the_host_is_reached_or_changed,
            isolation::doctor_verifies_it,
            network::only_listed_hosts_are_reached_and_secrets_stay_outside,
            grants::volumes_are_read_only_or_writable,
            grants::a_read_only_project_holds,
            grants::a_profile_shares_files_and_nothing_else,
            grants::caches_outlive_sandboxes,
            environments::setup_runs_once_with_its_own_network,
            environments::setup_changes_an_images_root,
            environments::setup_fills_a_cache,
            environments::a_failed_or_killed_setup_leaves_nothing,
            attach::a_shell_passes_bytes_and_its_work_is_kept,
            attach::a_terminal_has_a_size_signals_and_jobs,
            attach::a_live_sandbox_is_joined_and_stays_while_somebody_is_there,
            attach::a_forward_carries_many_connections_and_outlives_a_sandbox,
            limits::memory,
            limits::processes,
            limits::cpu,
            limits::disk,
            limits::disk_throughput,
            limits::system_calls,
            life::an_idle_sandbox_is_released_and_comes_back,
            life::a_dead_sandbox_is_replaced_and_its_call_runs_once,
            life::a_killed_outboard_leaves_nothing_and_resumes,
            life::a_session_moves_to_the_native_backend_and_back
        ]);
    };
    ($name:ident, $fixture:expr, [$($module:ident::$case:ident),*]) => {
        mod $name {
            use super::*;
            $(
                #[test]
                fn $case() {
                    crate::suite::$module::$case(&$fixture);
                }
            )*
        }
    };
}
