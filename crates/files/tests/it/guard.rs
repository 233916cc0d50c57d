use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicBool;

use outboard_wire::file::{
    Audience, EditInput, FileCall, FileReply, GlobInput, GrepInput, ReadInput, WriteInput,
};

use crate::Dir;

fn project() -> Dir {
    let dir =
        Dir::new(&[("secrets/key", "needle"), ("src/open", "needle"), ("tab\t.pem", "needle")]);
    dir.put(OsStr::from_bytes(b"secrets/caf\xe9"), "needle");
    dir.link("dir", "secrets");
    dir.link("file", "dir/key");
    dir.link("dangling", "secrets/new");
    dir.link("loop", "loop");
    dir
}

/// The reply's text, with `secrets` and one odd name guarded.
fn guarded(dir: &Dir, call: FileCall) -> String {
    let root = dir.path("").canonicalize().unwrap();
    let globs = ["secrets/**", "tab\t.pem"].map(|glob| format!("{}/{glob}", root.display()));
    match outboard_files::perform(&call, &root, &globs, Audience::Model, &AtomicBool::new(false)) {
        FileReply::Text(text) | FileReply::Error(text) => text,
        FileReply::Image(_) => panic!("an image"),
    }
}

fn read(path: &str) -> FileCall {
    FileCall::Read(ReadInput { file_path: path.into(), ..Default::default() })
}

#[test]
fn no_spelling_or_link_reaches_a_guarded_file() {
    let dir = project();
    for path in ["dir/key", "file", "src/../dir/./key", "dir/caf\\xE9", "tab\\x09.pem"] {
        assert!(dir.ok(read(path)).contains("needle"), "{path}");
        let (old_string, new_string) = ("needle".into(), "pin".into());
        for call in [
            read(path),
            FileCall::Write(WriteInput { file_path: path.into(), content: String::new() }),
            FileCall::Edit(EditInput {
                file_path: path.into(),
                old_string,
                new_string,
                replace_all: false,
            }),
            FileCall::Grep(GrepInput {
                pattern: ".".into(),
                path: Some(path.into()),
                ..Default::default()
            }),
        ] {
            assert!(guarded(&dir, call).contains("permission rule"), "{path}");
        }
    }
    assert!(guarded(&dir, read("dir/../src/open")).contains("needle"));
    assert!(guarded(&dir, read("loop")).contains("symbolic links"));
}

#[test]
fn no_guarded_file_is_created_or_suggested() {
    let dir = project();
    for path in ["dangling", "dir/deep/new", "absent/../dir/new"] {
        let write = FileCall::Write(WriteInput { file_path: path.into(), content: String::new() });
        assert!(guarded(&dir, write).contains("permission rule"), "{path}");
    }
    dir.refuses(read("secret/kez"), "Did you mean");
    assert!(!guarded(&dir, read("secret/kez")).contains("Did you mean"));
}

#[test]
fn searches_leave_guarded_files_out_and_say_so() {
    let dir = project();
    let grep = |path: &str| {
        let input =
            GrepInput { pattern: "needle".into(), path: Some(path.into()), ..Default::default() };
        guarded(&dir, FileCall::Grep(input))
    };
    let glob = |pattern: &str| {
        guarded(&dir, FileCall::Glob(GlobInput { pattern: pattern.into(), path: None }))
    };
    assert_eq!(grep("."), "src/open\n[A permission rule left out 3 paths.]");
    assert_eq!(grep("dir"), "No files found\n[A permission rule left out 2 paths.]");
    assert_eq!(grep("src"), "src/open");
    assert_eq!(glob("{dir,src}/*"), "src/open\n[A permission rule left out 2 paths.]");
}
