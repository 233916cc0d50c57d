use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use bstr::ByteSlice;
use outboard_workspace::{ChangeKind, Error, changes, write_patch};

use crate::support::*;

#[test]
fn the_patch_is_what_git_itself_prints() {
    let lines = |changed: &[u32]| -> String {
        (1..=30).map(|n| format!("{n}{}\n", if changed.contains(&n) { "!" } else { "" })).collect()
    };
    let start = files([
        ("empty-gone", file("")),
        ("hunks", file(lines(&[]))),
        ("mode", file("1\n")),
        ("no newline", file("1\r\n2")),
        ("type", file("1\n")),
    ]);
    let end = files([
        ("café\t\"", file("1\n")),
        ("empty-new", file("")),
        ("hunks", file(lines(&[2, 9, 17, 30]))),
        ("mode", with_mode("1\n", 0o755)),
        ("no newline", file("1\r\n3")),
        ("type", link("hunks")),
    ]);
    let scene = Scene::new(&start);
    git(&scene.root, &["init"]);
    git(&scene.root, &["add", "."]);
    let before = git(&scene.root, &["write-tree"]);
    scene.apply(&end).unwrap();
    git(&scene.root, &["add", "."]);
    let theirs = git(&scene.root, &["diff", "--cached", "--full-index", "--no-renames", &before]);
    assert_eq!(scene.patch(&end).trim().as_bstr(), theirs);
}

#[test]
fn changes_count_lines_and_tell_binary_files() {
    let scene = Scene::new(&texts(&[("d/edited", "1\n2\n"), ("gone", "1\n"), ("same", "1\n")]));
    let end = texts(&[("bin", "\0"), ("d/edited", "1\n3\n4"), ("same", "1\n")]);
    let all = changes(&scene.blobs, &scene.start, &scene.checkpoint(&end)).unwrap();
    let all: Vec<_> = all
        .iter()
        .map(|it| (it.path.to_str().unwrap(), it.kind, it.added, it.removed, it.binary))
        .collect();
    let expected = [
        ("bin", ChangeKind::Added, 0, 0, true),
        ("d/edited", ChangeKind::Modified, 2, 1, false),
        ("gone", ChangeKind::Deleted, 0, 1, false),
    ];
    assert_eq!(all, expected);
}

#[test]
fn text_past_the_size_limit_counts_as_binary() {
    let scene = Scene::new(&Files::new());
    let end = scene.checkpoint(&files([("log", file(vec![b'x'; (16 << 20) + 1]))]));
    assert!(changes(&scene.blobs, &scene.start, &end).unwrap()[0].binary);
}

#[test]
fn git_applies_a_chunked_binary_file() {
    let scene = Scene::new(&texts(&[("data", "was text\n")]));
    let end = files([("data", file([vec![0; 1 << 20], noise(70_000, 5)].concat()))]);
    scene.git_apply(&end);
    assert!(scene.files() == end);
}

#[test]
fn equal_subtrees_are_not_read() {
    let reads = |untouched: usize| {
        let paths: Vec<String> = (0..untouched).map(|n| format!("{n}/file{n}")).collect();
        let with = |text| {
            files(paths.iter().map(|it| (it.as_str(), file(""))).chain([("d/f", file(text))]))
        };
        let scene = Scene::new(&Files::new());
        let count = AtomicUsize::new(0);
        let counting = Watched(&scene.blobs, |_: &_| {
            count.fetch_add(1, Ordering::Relaxed);
            Ok(())
        });
        changes(&counting, &scene.checkpoint(&with("a")), &scene.checkpoint(&with("b"))).unwrap();
        count.into_inner()
    };
    assert_eq!(reads(200), reads(0));
}

#[test]
fn a_closed_pipe_can_be_told_from_other_errors() {
    struct Closed;
    impl Write for Closed {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::BrokenPipe.into())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let scene = Scene::new(&Files::new());
    for content in [b"text".to_vec(), noise(100_000, 6)] {
        let end = scene.checkpoint(&files([("a", file(content))]));
        let error = write_patch(&scene.blobs, &scene.start, &end, &mut Closed).unwrap_err();
        assert!(
            matches!(error, Error::Io { cause, .. } if cause.kind() == io::ErrorKind::BrokenPipe)
        );
    }
}
