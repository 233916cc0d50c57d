//! The kubernetes backend on a real cluster, behind a real packet filter. See `.ci/suites/kubernetes`.

#[path = "../server/support.rs"]
pub mod support;

#[path = "../sandboxes/handle.rs"]
pub mod handle;

#[macro_use]
#[path = "../conformance/suite/mod.rs"]
pub mod suite;

#[path = "../docs/page.rs"]
pub mod page;

pub mod cluster;
mod manual;
mod network;
mod orphans;
mod pods;
mod pool;
mod refusals;
mod sandboxes;

use cluster::{IMAGE, Installation};
use outboard_config::Backend;
use support::{Running, World};

impl suite::Fixture for Installation {
    fn backend(&self) -> Backend {
        Backend::Kubernetes
    }

    fn world(&self) -> World {
        self.new_world()
    }

    fn keys(&self) -> Vec<String> {
        vec![format!("image: {IMAGE}"), self.section("")]
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn builds_roots(&self) -> bool {
        false
    }

    fn kill_sandbox(&self, _: &World, _: &Running) {
        self.delete_pods();
    }

    fn running(&self, _: &World) -> Vec<String> {
        let running = self.pods_in(&["Pending", "Running"]);
        if !running.is_empty() {
            // The suite asks again at once.
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        running
    }

    fn kept(&self, _: &World) -> Vec<String> {
        self.pods_in(&["Succeeded", "Failed"])
    }
}

conformance!(kubernetes, Installation::shared());
