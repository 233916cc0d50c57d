//! The repository that the benchmarks work in.

use std::path::Path;

use crate::measure::{settle, time_command};
use crate::support::World;

/// Text that compresses about as source code does.
pub fn source_text(dice: &mut fastrand::Rng, bytes: usize) -> String {
    const WORDS: [&str; 12] =
        ["let", "return", "self.", "(", ");\n", " = ", "if ", "    ", "value", "}\n", "for ", ", "];
    let mut text = String::new();
    while text.len() < bytes {
        text.push_str(WORDS[dice.usize(..WORDS.len())]);
        if dice.bool() {
            text.push_str(&format!("name_{}", dice.u32(..500)));
        }
    }
    text + "\n"
}

/// `count` files of about 4 kB, ten to a directory. One in a thousand holds the word `needle`.
pub fn write_sources(root: &Path, count: usize, extension: &str) {
    let mut dice = fastrand::Rng::with_seed(1);
    for index in 0..count {
        let dir = root.join(format!("part{}/module{}", index / 1000, index / 10));
        let size = dice.usize(500..8000);
        let text = source_text(&mut dice, size) + if index % 1000 == 7 { "needle\n" } else { "" };
        std::fs::create_dir_all(&dir)
            .and_then(|()| std::fs::write(dir.join(format!("file{index}.{extension}")), text))
            .expect("there is room");
    }
}

pub fn large() -> World {
    of(50_000)
}

/// Committed and packed.
pub fn of(files: usize) -> World {
    let world = World::new().file(".gitignore", "/target\n").committed();
    write_sources(&world.project(), files, "rs");
    // Files as new as the index would be read again by every `git status`.
    std::thread::sleep(std::time::Duration::from_secs(1));
    world.git(&["config", "--global", "gc.auto", "0"]);
    // Straight into packs. The time for one grows with the square of its files, so there are many.
    let parts = Vec::from_iter((0..files.div_ceil(1000)).map(|part| format!("part{part}")));
    for some in parts.chunks(25) {
        time_command(
            world.program("git").args(["-c", "core.bigFileThreshold=1", "add"]).args(some),
        );
    }
    time_command(world.program("git").args(["commit", "-qm", "Sources"]));
    settle();
    world
}

/// 3 GB in 10,000 files, like a build directory.
pub fn add_ignored_files(world: &World) {
    let mut block = vec![0; 5_000_000];
    fastrand::Rng::with_seed(2).fill(&mut block);
    for index in 0..10_000 {
        let size = if index % 20 == 0 { block.len() } else { 53_000 };
        world.write(format!("target/unit{}/object{index}", index / 20), &block[..size]);
    }
    settle();
}
