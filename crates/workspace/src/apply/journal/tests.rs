//! A crash is a journal dropped without being settled.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use tempfile::TempDir;

use super::*;
use crate::apply::clash::Direction;
use crate::apply::plan;
use crate::content::Content;
use crate::diff::delta::{Delta, Item};
use crate::{Applier, MemoryBlobs};

/// An apply with every kind of step, planned but not begun.
struct Scene {
    home: TempDir,
    blobs: MemoryBlobs,
    journal: Journal,
    record: Record,
}

fn scene() -> Scene {
    let home = TempDir::new().unwrap();
    let root = home.path().join("root");
    fs::create_dir_all(root.join("to-file")).unwrap();
    for name in ["chmod", "deleted", "edited", "to-dir", "to-file/inner"] {
        fs::write(root.join(name), "old").unwrap();
        fs::set_permissions(root.join(name), fs::Permissions::from_mode(0o644)).unwrap();
    }
    symlink("old", root.join("link")).unwrap();

    let blobs = MemoryBlobs::default();
    let file = |text: &str, mode| {
        Some(Item::File { content: Content::store(&blobs, text.as_bytes()).unwrap(), mode })
    };
    let (old, new, dir) = (file("old", 0o644), file("new", 0o644), Some(Item::Dir { mode: 0o755 }));
    let link = |target: &str| Some(Item::Symlink { target: target.into() });
    let wishes = [
        ("added", &None, &new),
        ("chmod", &old, &file("old", 0o755)),
        ("deleted", &old, &None),
        ("edited", &old, &new),
        ("link", &link("old"), &link("new")),
        ("to-dir", &old, &dir),
        ("to-dir/inner", &None, &new),
        ("to-file", &dir, &new),
        ("to-file/inner", &old, &None),
    ]
    .map(|(path, old, new)| Wish {
        delta: Delta { path: path.into(), old: old.clone(), new: new.clone() },
        owner: None,
    });
    let journal = Journal::open(&root, &home.path().join("journal")).unwrap();
    let plan = plan::plan(&journal.root, &blobs, &wishes, Direction::Apply).unwrap();
    let record = Record { steps: steps::steps(&plan), state: State::default() };
    Scene { home, blobs, journal, record }
}

impl Scene {
    fn take(&self, count: usize) {
        self.journal.prepare(&self.blobs, &self.record).unwrap();
        self.record.steps[..count].iter().for_each(|step| step.take(&self.journal.root).unwrap());
    }

    fn crash(self) -> (TempDir, PathBuf, Applier) {
        let root = self.journal.root.path().to_owned();
        let applier = Applier::new(&root, self.home.path().join("journal"));
        (self.home, root, applier)
    }
}

fn listing(dir: &Path) -> BTreeMap<PathBuf, String> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let (path, about) = (entry.path(), entry.metadata().unwrap());
        if about.is_dir() {
            all.extend(listing(&path));
        }
        let (text, target) = (fs::read_to_string(&path).ok(), fs::read_link(&path).ok());
        all.insert(path, format!("{:o} {text:?} {target:?}", about.mode()));
    }
    all
}

#[test]
fn a_crash_after_any_step_is_rolled_back_even_if_the_rollback_crashes_too() {
    for taken in 0..=scene().record.steps.len() {
        for taken_back in [0, taken / 2, taken] {
            let scene = scene();
            let before = listing(scene.journal.root.path());
            scene.take(taken);
            for step in scene.record.steps[..taken].iter().rev().take(taken_back) {
                step.take_back(&scene.journal.root).unwrap();
            }
            let (_home, root, applier) = scene.crash();
            assert_ne!(listing(&root), before);
            applier.recover().unwrap();
            assert_eq!(listing(&root), before, "{taken} taken, {taken_back} taken back");
        }
    }
}

#[test]
fn a_crash_while_staging_leaves_nothing_behind() {
    let scene = scene();
    let before = listing(scene.journal.root.path());
    assert!(scene.journal.prepare(&MemoryBlobs::default(), &scene.record).is_err());
    let (_home, root, applier) = scene.crash();
    assert_ne!(listing(&root), before);
    applier.recover().unwrap();
    assert_eq!(listing(&root), before);
}

#[test]
fn a_crash_after_the_last_swap_keeps_the_apply_and_tidies_up() {
    let scene = scene();
    scene.journal.execute(&scene.blobs, &scene.record).unwrap();
    let (_home, root, applier) = scene.crash();
    let mut after = listing(&root);
    after.retain(|path, _| path.extension().is_none());
    assert_ne!(listing(&root), after);
    applier.recover().unwrap();
    assert_eq!(listing(&root), after);
    assert_eq!(fs::read(root.join("edited")).unwrap(), b"new");
}

#[test]
fn an_edit_made_after_a_crash_is_not_lost_to_the_rollback() {
    let scene = scene();
    let before = listing(scene.journal.root.path());
    scene.take(scene.record.steps.len());
    let (home, root, applier) = scene.crash();
    fs::write(root.join("edited"), "mine").unwrap();
    assert!(matches!(applier.recover(), Err(Error::InTheWay(path)) if path == root.join("edited")));
    assert_eq!(fs::read(root.join("edited")).unwrap(), b"mine");

    fs::rename(root.join("edited"), home.path().join("kept")).unwrap();
    applier.recover().unwrap();
    assert_eq!(listing(&root), before);
}
