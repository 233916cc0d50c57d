//! The file tools on a real directory: files before, a call, its reply, files after.

mod edit;
mod glob;
mod grep;
mod guard;
mod read;
mod write;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;

use outboard_wire::file::{Audience, FileCall, FileReply};
use rustix::fs::{CWD, FileType, Mode};

struct Dir(tempfile::TempDir);

impl Dir {
    fn new(files: &[(&str, &str)]) -> Dir {
        let dir = Dir(tempfile::tempdir().unwrap());
        for (name, content) in files {
            dir.put(name, content);
        }
        dir
    }

    fn holding(content: impl AsRef<[u8]>) -> Dir {
        let dir = Dir::new(&[]);
        dir.put("f", content);
        dir
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn fifo(&self, name: &str) {
        rustix::fs::mknodat(CWD, self.path(name), FileType::Fifo, Mode::RWXU, 0).unwrap();
    }

    fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    fn get(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn call(&self, call: FileCall) -> FileReply {
        outboard_files::perform(&call, self.0.path(), &[], Audience::Model, &AtomicBool::new(false))
    }

    #[track_caller]
    fn ok(&self, call: FileCall) -> String {
        match self.call(call) {
            FileReply::Text(text) => text,
            other => panic!("expected text, got {other:?}"),
        }
    }

    #[track_caller]
    fn refuses(&self, call: FileCall, wanted: &str) {
        match self.call(call) {
            FileReply::Error(text) => assert!(text.contains(wanted), "{wanted:?} not in {text:?}"),
            other => panic!("expected an error with {wanted:?}, got {other:?}"),
        }
    }
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// For tests that need a process of their own. Runs the current test again after the shell
/// commands `setup`, and returns true only in that second run.
fn is_rerun_after(setup: &str) -> bool {
    if std::env::var_os("RERUN").is_some() {
        return true;
    }
    let output = Command::new("sh")
        .args(["-c", &format!("{setup}; exec \"$0\" --exact \"$1\"")])
        .arg(std::env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap())
        .env("RERUN", "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    false
}

#[test]
fn a_cancelled_call_does_nothing() {
    let dir = Dir::holding("a");
    for call in [write::call("f", "b"), read::call("f"), glob::call("*"), grep::call("a", |_| {})] {
        let reply = outboard_files::perform(
            &call,
            dir.0.path(),
            &[],
            Audience::Model,
            &AtomicBool::new(true),
        );
        assert_eq!(reply, FileReply::Error("The call was cancelled.".into()));
    }
    assert_eq!(dir.get("f"), b"a");
}

#[test]
fn no_tool_opens_a_pipe_or_a_device() {
    let dir = Dir::new(&[]);
    dir.fifo("f");
    let grep = grep::call("a", |input| input.path = Some("f".into()));
    for call in [read::call("f"), write::call("f", "a"), edit::call("a", "b"), grep] {
        dir.refuses(call, "named pipe");
    }
    dir.refuses(read::call("/dev/zero"), "device");
    assert_eq!(dir.ok(grep::call("a", |_| {})), "No files found");
}

#[test]
fn a_tilde_is_the_home_directory() {
    let home = Dir::holding("at home");
    if is_rerun_after(&format!("export HOME='{}'", home.0.path().display())) {
        let dir = Dir::new(&[("~f", "here")]);
        assert_eq!(dir.ok(read::call("~/f")), "1\tat home");
        assert_eq!(dir.ok(read::call("~f")), "1\there");
        assert_eq!(dir.ok(glob::call("~/*")), format!("{}/f", std::env::var("HOME").unwrap()));
    }
}
