//! A reader who follows `docs/kubernetes.md`, as the cluster's admin.

use crate::cluster::{IMAGE, dir, samples, unique};
use crate::page::Page;
use crate::support::*;

#[test]
fn the_pages_commands_run_a_task_in_a_pod() {
    let [config, objects] = samples(&unique());
    // No registry is in reach, and the cluster has only runc.
    let config = config.replace("node:20-alpine", IMAGE).replace("runtime: gvisor", "");
    let world = World::new()
        .file("outboard.yaml", format!("{config}    helper_image: {IMAGE}\n"))
        .file("sandboxes.yaml", objects)
        .env("KUBECONFIG", dir().join("kubeconfig").to_str().unwrap());
    let model = format!("model: {}", world.script(&[bash("echo $IMAGE $((6 * 7))")]));
    let commands = Page::read("docs/kubernetes.md").commands();
    world.config(&model).shell(&commands).ok().prints("it does not reach").says("busybox:test 42");
}
