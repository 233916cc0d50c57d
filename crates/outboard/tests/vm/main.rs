//! The vm backend on a real QEMU, under emulation. `.ci/suites/vm` runs it.

#[path = "../it/support.rs"]
pub mod support;

#[macro_use]
#[path = "../conformance/suite/mod.rs"]
pub mod suite;

#[path = "../docs/page.rs"]
pub mod page;

mod faults;
mod machines;
mod manual;
mod prepared;
mod saving;

use outboard_config::Backend;
use support::World;

struct Emulated;

impl suite::Fixture for Emulated {
    fn backend(&self) -> Backend {
        Backend::Vm
    }

    fn world(&self) -> World {
        prepared::fill(World::new())
    }

    fn keys(&self) -> Vec<String> {
        vec![prepared::KEYS.to_owned()]
    }

    fn kept(&self, world: &World) -> Vec<String> {
        let kept = ["runs", "saved"].into_iter().flat_map(|part| prepared::files(world, part));
        kept.map(|path| path.display().to_string()).collect()
    }
}

/// `keys` go under `sandbox`.
fn world(keys: &str) -> World {
    suite::configure(&Emulated, prepared::fill(World::new()), keys, "")
}

/// The QEMU of a running Outboard.
fn qemu(outboard: &support::Running) -> u32 {
    let name = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    let mut all = support::descendants(outboard.pid()).into_iter();
    all.find(|pid| name(pid).starts_with("qemu")).expect("QEMU runs")
}

conformance!(emulated, Emulated);
