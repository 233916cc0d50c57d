//! A reader who follows `docs/desktop.md`.

use crate::page::Page;
use crate::{screenshot, world};

#[test]
fn the_pages_commands_leave_the_models_screenshots() {
    let (page, world) = (Page::read("docs/desktop.md"), world("false", ""));
    let (config, model) =
        (&page.blocks_in("yaml").next().unwrap().text, world.script(&[screenshot()]));
    world.write("outboard.yaml", format!("{config}model: {model}"));
    // The suite has built the image, from this machine's package source.
    let commands = page.commands().replace("outboard image build desktop", "");
    let id = r#" $(outboard sessions --json | grep -o '"session_id":"[^"]*' | cut -d '"' -f 4)"#;
    world.shell(&commands.replace(" ID", id)).ok();
    world.shell("ls shots").ok().prints(".png");
}
