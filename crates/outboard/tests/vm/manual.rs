//! A reader who follows `docs/vm.md`.

use outboard_testkit::oci::root_file_system;

use crate::page::Page;
use crate::prepared;
use crate::support::World;

#[test]
fn the_pages_commands_start_a_machine() {
    let (page, world) = (Page::read("docs/vm.md"), prepared::fill(World::new()));
    let config =
        page.blocks_in("yaml").next().unwrap().text.replace("accel: kvm", "accel: emulated");
    world.write("outboard.yaml", config);
    // No registry is in reach.
    let image = root_file_system("busybox");
    world.run(&["image", "import", image.to_str().unwrap(), "debian:stable-slim"]).ok();
    world.shell(&page.commands()).ok().prints("-cloud-amd64\n");
}
