//! Seeded sequences of file operations.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use fastrand::Rng;
use outboard_wire::scan::Area;

use crate::support::{ONE, World};

const NAMES: [&str; 5] = ["a", "b", "a.b", "x.o", "out"];
const RULES: [&str; 6] = ["", "*.o", "out/", "/a", "*.o\n!b/x.o", "*"];

/// Most of these fail, as their paths are random too.
fn disturb(rng: &mut Rng, root: &Path, with_rules: bool) -> std::io::Result<()> {
    let mut path =
        || (0..rng.usize(1..4)).fold(root.to_owned(), |it, _| it.join(NAMES[rng.usize(..5)]));
    let (path, other) = (path(), path());
    match rng.u8(..13) {
        0..3 => fs::write(path, rng.u8(..).to_string()),
        3..6 => fs::create_dir_all(path),
        6 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
        7 | 8 => fs::rename(path, other),
        9 => symlink("nowhere/at/all", path),
        10 => fs::set_permissions(path, fs::Permissions::from_mode(0o700 | rng.u32(..0o100))),
        11 if with_rules => fs::write(path.with_file_name(".gitignore"), RULES[rng.usize(..6)]),
        // Both links stay, as a write through one that is gone again leaves no trace to follow.
        11 if path.is_file() => fs::hard_link(path, root.join(format!("link{}", rng.u8(..)))),
        _ => Ok(()),
    }
}

fn on_disk(dir: &Path, prefix: &str, files: &mut BTreeMap<String, String>) {
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let path = format!("{prefix}{}", entry.file_name().to_str().unwrap());
        if let Ok(target) = fs::read_link(entry.path()) {
            files.insert(path + "@", target.to_str().unwrap().to_owned());
        } else if entry.path().is_dir() {
            on_disk(&entry.path(), &format!("{path}/"), files);
            files.insert(path + "/", String::new());
        } else {
            files.insert(path, fs::read_to_string(entry.path()).unwrap().trim_end().to_owned());
        }
    }
}

fn all_files(dir: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    on_disk(dir, "", &mut files);
    files
}

#[test]
fn incremental_checkpoints_equal_full_ones_and_restore_exactly() {
    for seed in 0..8 {
        let (mut rng, with_rules) = (Rng::with_seed(seed), seed % 2 == 1);
        let world = World::new("");
        (0..40).for_each(|_| drop(disturb(&mut rng, &world.root, with_rules)));
        let mut session = world.begin();
        let mut history = Vec::new();
        for step in 0..30 {
            let root = session.sandbox.path(Area::Workspace);
            (0..rng.u8(1..12)).for_each(|_| drop(disturb(&mut rng, &root, with_rules)));
            let tree = session.checkpoint(false).tree;
            let (stored, found) = (world.files(tree), all_files(&root));
            assert!(stored.iter().all(|(path, it)| found.get(path) == Some(it)), "{seed} {step}");
            assert!(with_rules || stored == found, "seed {seed}, step {step}");
            if step % 3 == 0 {
                assert_eq!(world.files(session.checkpoint(true).tree), stored, "{seed} {step}");
                assert_eq!(session.copy.tree(), tree, "seed {seed}, step {step}");
            }
            history.push(tree);
            if step % 10 == 9 {
                let tree = if rng.bool() { session.release(ONE) } else { (drop(session), tree).1 };
                let tree = if rng.bool() { tree } else { history[rng.usize(..history.len())] };
                session = world.restore(tree, &[ONE]);
                assert_eq!(
                    world.files(session.checkpoint(true).tree),
                    world.files(tree),
                    "{seed} {step}"
                );
                assert_eq!(session.copy.tree(), tree, "seed {seed}, step {step}");
            }
        }
        session.release(ONE);
        (0..20).for_each(|_| drop(disturb(&mut rng, &world.root, with_rules)));
        let session = world.begin();
        assert_eq!(
            all_files(&session.sandbox.path(Area::Workspace)),
            all_files(&world.root),
            "{seed}"
        );
    }
}
