//! Applies that go wrong halfway.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::{fs, io};

use bstr::ByteSlice;
use outboard_core::Hash;
use outboard_core::blob::BlobError;
use outboard_workspace::{Applier, Error};

use crate::support::*;

fn start() -> Files {
    texts(&[("a", "old"), ("gone/f", "old"), ("y", "old")])
}

/// `z` is staged last.
fn end() -> Files {
    texts(&[("a", "new"), ("new/f", "new"), ("y", "new"), ("z", "last")])
}

#[test]
fn a_failure_while_staging_leaves_no_trace() {
    let scene = Scene::new(&start());
    let failing = Watched(&scene.blobs, |hash: &Hash| match *hash == Hash::of(b"last") {
        true => Err(BlobError::Damaged(*hash)),
        false => Ok(()),
    });
    let result = scene.applier().apply(&failing, &scene.start, &scene.checkpoint(&end()));
    assert!(matches!(result, Err(Error::Blob(BlobError::Damaged(_)))));
    assert_eq!(scene.files(), start());
    scene.apply(&end()).unwrap();
    assert_eq!(scene.files(), end());
}

#[test]
fn the_next_apply_cleans_up_after_a_crash() {
    let scene = Scene::new(&start());
    let crashing = Watched(&scene.blobs, |hash: &Hash| {
        assert_ne!(*hash, Hash::of(b"last"), "the crash");
        Ok(())
    });
    let apply = || scene.applier().apply(&crashing, &scene.start, &scene.checkpoint(&end()));
    assert!(catch_unwind(AssertUnwindSafe(apply)).is_err());
    assert!(scene.files().keys().any(|name| name.starts_with(b".outboard-")));
    scene.apply(&end()).unwrap();
    assert_eq!(scene.files(), end());
}

#[test]
fn a_file_saved_during_the_apply_rolls_it_back() {
    for path in ["y", "z", "gone/unseen"] {
        let scene = Scene::new(&start());
        let saving = Watched(&scene.blobs, |hash: &Hash| {
            if *hash == Hash::of(b"last") {
                scene.edit(&[(path, "just saved")]);
            }
            Ok(())
        });
        let result = scene.applier().apply(&saving, &scene.start, &scene.checkpoint(&end()));
        assert!(result.unwrap_err().to_string().contains(path.split('/').next().unwrap()));
        let expected = [("a", "old"), ("gone/f", "old"), ("y", "old"), (path, "just saved")];
        assert_eq!(scene.files(), texts(&expected));
    }
}

#[test]
fn a_path_too_long_for_the_kernel_is_refused_first() {
    let scene = Scene::new(&start());
    let path = vec!["n".repeat(255); 17].join("/");
    assert!(matches!(scene.apply(&texts(&[(&path, "x")])), Err(Error::Limit { .. })));
    assert_eq!(scene.files(), start());
}

#[test]
fn a_damaged_journal_stops_the_apply_until_it_is_deleted() {
    let scene = Scene::new(&start());
    scene.apply(&end()).unwrap();
    let dir = fs::read_dir(scene.home.path().join("journal")).unwrap().next().unwrap().unwrap();
    let record = dir.path().join("last");
    fs::write(&record, &fs::read(&record).unwrap()[..50]).unwrap();
    assert!(matches!(scene.apply(&end()), Err(Error::DamagedJournal(_))));
    fs::remove_file(record).unwrap();
    assert_eq!(scene.apply(&end()).unwrap().written, []);
}

/// Runs itself again in a mount namespace, where it can have a small file system.
#[test]
fn a_full_disk_is_rolled_back() {
    const SMALL_DISK: &str = "OUTBOARD_TEST_SMALL_DISK";
    let scene = Scene::new(&Files::new());
    let Some(disk) = std::env::var_os(SMALL_DISK).map(std::path::PathBuf::from) else {
        let output = Command::new("unshare")
            .args(["--map-root-user", "--mount"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", "failure::a_full_disk_is_rolled_back"])
            .env(SMALL_DISK, &scene.root)
            .output()
            .unwrap();
        let said = [output.stdout, output.stderr].concat();
        return assert!(said.contains_str("ok. 1 passed"), "{}", said.as_bstr());
    };
    let flags = rustix::mount::MountFlags::empty();
    rustix::mount::mount("tmpfs", &disk, "tmpfs", flags, c"size=256k").unwrap();
    write(&disk, &start());
    let applier = Applier::new(&disk, scene.home.path().join("journal"));
    let apply = |end: &Files| {
        applier.apply(&scene.blobs, &scene.checkpoint(&start()), &scene.checkpoint(end))
    };

    let mut too_large = end();
    too_large.insert("z".into(), file(noise(512 << 10, 7)));
    let error = apply(&too_large).unwrap_err();
    assert!(
        matches!(&error, Error::Io { cause, .. } if cause.kind() == io::ErrorKind::StorageFull)
    );
    assert!(error.to_string().contains("/z\""), "{error}");
    assert_eq!(read(&disk), start());
    apply(&end()).unwrap();
    assert_eq!(read(&disk), end());
}
