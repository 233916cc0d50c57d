//! Nothing in a session reaches outside the directory, or into git's.

use std::fs;

use bstr::ByteSlice;
use outboard_core::Hash;
use outboard_core::blob::{BlobRead, BlobWrite};
use outboard_wire::scan::Area;
use outboard_workspace::{Error, changes, extract};

use crate::support::*;

fn canary(scene: &Scene) -> (std::path::PathBuf, Files) {
    let (outside, files) = (scene.home.path().join("outside"), texts(&[("f", "old")]));
    write(&outside, &files);
    (outside, files)
}

#[test]
fn a_directory_that_the_user_replaced_by_a_link_is_not_followed() {
    let ends = [texts(&[("d/f", "new")]), texts(&[("d/f", "old"), ("d/g", "new")]), Files::new()];
    for end in ends {
        let scene = Scene::new(&texts(&[("d/f", "old")]));
        let (outside, untouched) = canary(&scene);
        fs::remove_dir_all(scene.root.join("d")).unwrap();
        write(&scene.root, &files([("d", link(&outside))]));
        assert_eq!(conflicts(scene.apply(&end)).len(), 1);
        assert_eq!(read(&outside), untouched);

        fs::remove_file(scene.root.join("d")).unwrap();
        scene.edit(&[("d/f", "old")]);
        scene.apply(&end).unwrap();
        assert_eq!(scene.files(), end);
    }
}

#[test]
fn a_link_swapped_in_during_the_apply_is_not_followed() {
    let scene = Scene::new(&texts(&[("d/old", "x")]));
    let (outside, untouched) = canary(&scene);
    let swapping = Watched(&scene.blobs, |hash: &Hash| {
        if *hash == Hash::of(b"first") {
            fs::remove_dir_all(scene.root.join("d")).unwrap();
            write(&scene.root, &files([("d", link(&outside))]));
        }
        Ok(())
    });
    let end = scene.checkpoint(&texts(&[("a", "first"), ("d/f", "new"), ("d/old", "x")]));
    assert!(scene.applier().apply(&swapping, &scene.start, &end).is_err());
    assert_eq!(read(&outside), untouched);
    assert_eq!(scene.files(), files([("d", link(&outside))]));
}

#[test]
fn a_link_and_then_a_file_through_it_replaces_the_link() {
    let scene = Scene::new(&Files::new());
    let (outside, untouched) = canary(&scene);
    let links = files([("d", link(&outside)), ("f", link(outside.join("f")))]);
    let real = texts(&[("d/f", "new"), ("f", "new")]);
    for end in [&links, &real] {
        scene.apply(end).unwrap();
        assert_eq!(&scene.files(), end);
    }
    scene.applier().undo().unwrap();
    assert_eq!(scene.files(), links);
    assert_eq!(read(&outside), untouched);
}

#[test]
fn names_that_climb_out_or_repeat_are_refused() {
    let scene = Scene::new(&Files::new());
    let honest = store(&scene.blobs, &files([("aaaa", link("..")), ("name/f", file("x"))]));
    let renamed = |name: &[u8]| {
        let with_length = [&[name.len() as u8], name].concat();
        let bytes = scene.blobs.get(&honest).unwrap().replace(b"\x04aaaa", with_length);
        checkpoint_of(&scene.blobs, scene.blobs.put(&bytes).unwrap())
    };
    for name in [&b".."[..], b"../x", b"/x", b".", b"", b"a\0b", b"a/b", b"name"] {
        let end = renamed(name);
        let errors = [
            changes(&scene.blobs, &scene.start, &end).err(),
            scene.applier().apply(&scene.blobs, &scene.start, &end).err(),
            extract(&scene.blobs, &end, Area::Workspace, b"", &scene.root).err(),
        ];
        let refused =
            |error| matches!(error, Some(Error::BadName { .. } | Error::Malformed { .. }));
        assert!(errors.into_iter().all(refused), "{}", name.as_bstr());
    }
    assert_eq!(scene.files(), Files::new());
    scene.applier().apply(&scene.blobs, &scene.start, &renamed(b"..x")).unwrap();
    assert_eq!(scene.files(), files([("..x", link("..")), ("name/f", file("x"))]));
}

#[test]
fn git_directories_are_in_no_diff_and_no_apply() {
    let scene = Scene::new(&texts(&[(".git/config", "mine"), ("sub/.git", "gitdir: x")]));
    let mut expected = scene.files();
    let hostile =
        [".git/hooks/pre-commit", ".GIT/config", ".git. /config", "GIT~1/config", "sub/.gIt/x"];
    let allowed = [".gitignore", ".github/x", "x.git/y"];
    let end = files(hostile.iter().chain(&allowed).map(|path| (*path, file("z"))));

    let changed = changes(&scene.blobs, &scene.start, &scene.checkpoint(&end)).unwrap();
    assert_eq!(changed.len(), allowed.len());
    assert_eq!(scene.patch(&end).find_iter("diff --git").count(), allowed.len());
    scene.apply(&end).unwrap();
    expected.extend(files(allowed.map(|path| (path, file("z")))));
    assert_eq!(scene.files(), expected);
}

#[test]
fn a_git_directory_under_another_name_is_not_written() {
    for pointer in [file("gitdir: store\n"), link("store")] {
        let scene = Scene::new(&files([(".git", pointer), ("store/config", file("mine"))]));
        let found = conflicts(scene.apply(&texts(&[("store/config", "theirs")])));
        assert!(found[0].contains("git directory"), "{found:?}");
        scene.apply(&texts(&[("store/config", "mine"), ("store2/config", "theirs")])).unwrap();
    }
}

#[test]
fn extract_copies_outputs_but_no_link_that_leads_out() {
    let scene = Scene::new(&Files::new());
    let (outside, untouched) = canary(&scene);
    let safe = [("d/run", with_mode("x", 0o755)), ("d/up", link("../f")), ("f", file("new"))];
    let hostile = [
        (".git/config", file("x")),
        ("absolute", link(&outside)),
        ("d/climbs", link("../../outside")),
        ("sneaks", link("d/up/../..")),
    ];
    let outputs = Entry::Dir(files(safe.clone().into_iter().chain(hostile)));
    let session = store(&scene.blobs, &files([("notes", file("x")), ("outputs", outputs)]));
    let end = dirs(&scene.blobs, &[("session", session)]);
    let run = |path: &[u8]| extract(&scene.blobs, &end, Area::Session, path, &scene.root);

    assert!(run(b"missing").unwrap().is_empty());
    write(&scene.root, &files([("d", link(&outside)), ("f", link(outside.join("f")))]));
    assert!(run(b"outputs").unwrap_err().to_string().contains("in the way"));
    fs::remove_file(scene.root.join("d")).unwrap();
    assert_eq!(run(b"outputs").unwrap(), safe.each_ref().map(|(path, _)| path.as_bytes()));
    assert_eq!(scene.files(), files(safe));
    assert_eq!(read(&outside), untouched);
}
