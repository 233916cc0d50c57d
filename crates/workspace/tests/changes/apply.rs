use std::fs;
use std::os::unix::fs::{MetadataExt, lchown};

use bstr::ByteSlice;
use outboard_workspace::tree::{Node, Tree};
use outboard_workspace::{Applier, ChangeKind, Error};

use crate::support::*;

fn one(text: &str) -> Files {
    texts(&[("f", text)])
}

#[test]
fn edits_to_different_lines_merge_and_are_reported() {
    let scene = Scene::new(&texts(&[("f", "1\n2\n3"), ("gone", "x"), ("same", "x")]));
    scene.edit(&[("f", "one\n2\n3"), ("same", "y")]);
    let applied =
        scene.apply(&texts(&[("f", "1\n2\nthree"), ("new", "x"), ("same", "y")])).unwrap();
    assert_eq!(scene.files(), texts(&[("f", "one\n2\nthree"), ("new", "x"), ("same", "y")]));
    let written =
        [("f", ChangeKind::Modified), ("gone", ChangeKind::Deleted), ("new", ChangeKind::Added)];
    assert_eq!(applied.written, written.map(|(path, kind)| (path.into(), kind)));
    assert_eq!((applied.merged, applied.already), (vec![b"f".to_vec()], 1));
}

#[test]
fn conflicts_change_nothing_and_each_says_why() {
    let names = ["binary", "deleted", "edited", "fine", "lines", "typed", "full/seen"];
    let scene = Scene::new(&files(names.map(|name| (name, file("old\n")))));
    scene.edit(&[("binary", "\0mine"), ("edited", "mine"), ("lines", "mine\n"), ("typed", "mine")]);
    scene.edit(&[(".env", "secret"), ("full/unseen", "mine")]);
    fs::remove_file(scene.root.join("deleted")).unwrap();
    let before = scene.files();

    let names = [".env", "binary", "deleted", "fine", "full", "lines"];
    let end =
        files(names.map(|name| (name, file("new\n"))).into_iter().chain([("typed", link("x"))]));
    let expected = [
        ".env: the session creates it, but you have a different one",
        "binary: you and the session both change it, and a file that is binary",
        "deleted: you deleted it",
        "edited: you changed it, and the session deletes it",
        "full: the session replaces this directory with a file, but it holds your \"unseen\"",
        "lines: you and the session change the same lines",
        "typed: you and the session both change it, and one makes it",
    ];
    let found = conflicts(scene.apply(&end));
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected) && found.ends_with("then apply again"), "{found}");
    }
    assert_eq!(scene.files(), before);
    assert!(matches!(scene.applier().undo(), Err(Error::NothingToUndo)));
}

#[test]
fn a_rewrite_too_large_to_merge_is_a_conflict() {
    let lines = |tag: &str| (0..26_000).map(|n| format!("{tag}{n}\n")).collect::<String>();
    let scene = Scene::new(&one(&format!("top\n\n{}", lines("a"))));
    scene.edit(&[("f", &format!("mine\n\n{}", lines("a")))]);
    let found = conflicts(scene.apply(&one(&format!("top\n\n{}", lines("b")))));
    assert!(found[0].contains("50000 lines"), "{found:?}");
}

#[test]
fn repeating_keeps_the_users_edits_to_the_result_and_the_undo() {
    let scene = Scene::new(&one("old\n"));
    scene.apply(&one("new\n")).unwrap();
    scene.edit(&[("f", "mine\n")]);
    let again = scene.apply(&one("new\n")).unwrap();
    assert_eq!((again.written.len(), again.already), (0, 1));
    assert_eq!(scene.files(), one("mine\n"));

    scene.edit(&[("f", "new\n")]);
    scene.applier().undo().unwrap();
    assert_eq!(scene.files(), one("old\n"));
}

#[test]
fn a_session_that_goes_on_or_is_rewound_merges_from_the_last_apply() {
    let scene = Scene::new(&one("0\n-\n-\n"));
    scene.apply(&one("1\n-\n-\n")).unwrap();
    scene.edit(&[("f", "1\n-\nmine\n")]);
    scene.apply(&texts(&[("f", "2\n-\n-\n"), ("extra", "x")])).unwrap();
    assert_eq!(scene.files(), texts(&[("f", "2\n-\nmine\n"), ("extra", "x")]));
    scene.apply(&one("1\n-\n-\n")).unwrap();
    assert_eq!(scene.files(), one("1\n-\nmine\n"));
}

#[test]
fn each_checkout_of_a_project_gets_the_whole_session() {
    let scene = Scene::new(&one("old"));
    let other = scene.home.path().join("other");
    write(&other, &one("old"));
    scene.apply(&one("new")).unwrap();
    let applier = Applier::new(&other, scene.home.path().join("journal"));
    applier.apply(&scene.blobs, &scene.start, &scene.checkpoint(&one("new"))).unwrap();
    assert_eq!(read(&other), one("new"));
}

#[test]
fn undo_keeps_later_edits_that_merge_and_refuses_the_rest() {
    let scene = Scene::new(&one("1\n2\n3\n"));
    scene.apply(&texts(&[("f", "one\n2\n3\n"), ("d/new", "x")])).unwrap();
    scene.edit(&[("f", "one\n2\nmine\n"), ("d/new", "mine"), ("d/own", "mine")]);
    let before = scene.files();
    let found = conflicts(scene.applier().undo());
    assert!(matches!(&found[..], [it] if it.starts_with("d/new: you changed it")), "{found:?}");
    assert_eq!(scene.files(), before);

    fs::remove_file(scene.root.join("d/new")).unwrap();
    assert_eq!(scene.applier().undo().unwrap().merged, [b"f"]);
    assert_eq!(scene.files(), texts(&[("f", "1\n2\nmine\n"), ("d/own", "mine")]));
    assert!(matches!(scene.applier().undo(), Err(Error::NothingToUndo)));
}

#[test]
fn deleting_a_directory_leaves_what_the_session_never_saw() {
    let scene = Scene::new(&texts(&[("d/a/seen", "x"), ("d/b/seen", "x")]));
    scene.edit(&[("d/a/.env", "secret")]);
    scene.apply(&Files::new()).unwrap();
    assert_eq!(scene.files(), texts(&[("d/a/.env", "secret")]));
}

#[test]
fn a_new_file_brings_back_a_directory_that_the_user_deleted() {
    let scene = Scene::new(&texts(&[("a/b/old", "x")]));
    fs::remove_dir_all(scene.root.join("a")).unwrap();
    scene.apply(&texts(&[("a/b/old", "x"), ("a/b/new", "y")])).unwrap();
    assert_eq!(scene.files(), texts(&[("a/b/new", "y")]));
    scene.applier().undo().unwrap();
    assert_eq!(scene.files(), Files::new());
}

#[test]
fn modes_merge_and_setuid_is_never_set() {
    let scene = Scene::new(&texts(&[("private", "a"), ("script", "a"), ("setuid", "a")]));
    chmod(&scene.root.join("private"), 0o600);
    chmod(&scene.root.join("setuid"), 0o4755);
    write(&scene.root, &files([("script", with_mode("mine", 0o640))]));
    let end = [("private", file("b")), ("script", with_mode("a", 0o755)), ("setuid", file("b"))];
    scene.apply(&files(end.into_iter().chain([("wide", with_mode("b", 0o777))]))).unwrap();
    let expected = [
        ("private", with_mode("b", 0o600)),
        ("script", with_mode("mine", 0o750)),
        ("setuid", with_mode("b", 0o755)),
        ("wide", with_mode("b", 0o755)),
    ];
    assert_eq!(scene.files(), files(expected));

    let node = Node::Dir { tree: scene.start, mode: 0o4755 };
    let setuid = Tree { entries: [("d".into(), node)].into() };
    assert!(matches!(setuid.store(&scene.blobs), Err(Error::BadName { .. })));
}

#[test]
fn a_directorys_mode_is_applied_and_undone() {
    let scene = Scene::new(&texts(&[("d/f", "x")]));
    let node = Node::Dir { tree: store(&scene.blobs, &one("x")), mode: 0o700 };
    let end = Tree { entries: [("d".into(), node)].into() }.store(&scene.blobs).unwrap();
    let mode = || scene.root.join("d").metadata().unwrap().mode() & 0o777;
    scene.applier().apply(&scene.blobs, &scene.start, &checkpoint_of(&scene.blobs, end)).unwrap();
    assert_eq!(mode(), 0o700);
    scene.applier().undo().unwrap();
    assert_eq!(mode(), 0o755);
}

#[test]
fn files_keep_their_owner_and_new_ones_get_their_directorys() {
    let scene = Scene::new(&texts(&[("f", "a"), ("gone/f", "a")]));
    let owner = |path: &str| {
        let about = scene.root.join(path).symlink_metadata().unwrap();
        (about.uid(), about.gid())
    };
    if rustix::process::geteuid().is_root() {
        for (path, id) in [("", 1001), ("f", 1002), ("gone", 1003), ("gone/f", 1004)] {
            lchown(scene.root.join(path), Some(id), Some(id)).unwrap();
        }
    }
    let before = ["f", "gone", "gone/f"].map(owner);
    scene.apply(&files([("f", file("b")), ("d/new", file("b")), ("link", link("f"))])).unwrap();
    assert_eq!(
        ["f", "d", "d/new", "link"].map(owner),
        [before[0], owner(""), owner(""), owner("")]
    );
    scene.applier().undo().unwrap();
    assert_eq!(["f", "gone", "gone/f"].map(owner), before);
}

#[test]
fn files_that_run_by_themselves_are_named() {
    let named = [
        ".github/workflows/ci.yml",
        ".husky/pre-commit",
        ".mcp.json",
        "app/.Envrc",
        "outboard.yaml",
    ];
    let quiet = [".github/README.md", "my.vscode/tasks.json", "src/envrc"];
    let scene = Scene::new(&texts(&[(".vscode/tasks.json", "deleted")]));
    let end = files(named.iter().chain(&quiet).map(|path| (*path, file("x"))));
    let applied = scene.apply(&end).unwrap();
    assert_eq!(applied.self_running.iter().map(|it| it.as_bstr()).collect::<Vec<_>>(), named);
}

#[test]
fn sessions_applied_at_once_take_turns() {
    let text = |mine: Option<usize>| -> String {
        (0..8)
            .map(|n| format!("{n}{}\n-\n", if mine.is_none_or(|it| it == n) { "!" } else { "" }))
            .collect()
    };
    let scene = Scene::new(&one(&text(Some(99))));
    std::thread::scope(|scope| {
        for n in 0..8 {
            let (scene, end) = (&scene, scene.checkpoint(&one(&text(Some(n)))));
            let applier = Applier::new(&scene.root, scene.home.path().join(n.to_string()));
            scope.spawn(move || applier.apply(&scene.blobs, &scene.start, &end).unwrap());
        }
    });
    assert_eq!(scene.files(), one(&text(None)));
}
