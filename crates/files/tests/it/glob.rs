use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, UNIX_EPOCH};

use outboard_files::pattern::Pattern;
use outboard_wire::file::{FileCall, GlobInput};

use crate::{Dir, read};

pub fn call(pattern: &str) -> FileCall {
    FileCall::Glob(GlobInput { pattern: pattern.into(), path: None })
}

fn within(path: &str, pattern: &str) -> FileCall {
    FileCall::Glob(GlobInput { pattern: pattern.into(), path: Some(path.into()) })
}

#[test]
fn matches_as_a_shell_does_with_hidden_and_ignored_files() {
    let dir = Dir::new(&[(".gitignore", "*.log")]);
    for name in
        [".git/HEAD", ".hid/b.txt", "a.rs", "c.log", "src/[id]/p.ts", "src/m.rs", "t/it/x.rs"]
    {
        dir.put(name, "");
    }
    dir.link("alias", "src");
    dir.link("src/up", "..");
    for (call, wanted) in [
        (call("**/*"), ".gitignore .hid/b.txt a.rs c.log src/[id]/p.ts src/m.rs t/it/x.rs"),
        (call("*.rs"), "a.rs"),
        (call("./?.{rs,log}"), "a.rs c.log"),
        (call("**/**/*.rs"), "a.rs src/m.rs t/it/x.rs"),
        (call("{src,t/{it,no}}/*.rs"), "src/m.rs t/it/x.rs"),
        (call("src/**"), "src/[id]/p.ts src/m.rs"),
        (call("src/[id]/*"), "src/[id]/p.ts"),
        (call("[a-b].rs"), "a.rs"),
        (call("alias/*.rs"), "alias/m.rs"),
        (call(".git/*"), ".git/HEAD"),
        (within("src", "*.rs"), "src/m.rs"),
        (within("src", "../*.rs"), "src/../a.rs"),
        (within("t", dir.path("src/*.rs").to_str().unwrap()), "src/m.rs"),
    ] {
        let reply = dir.ok(call);
        let mut found: Vec<_> = reply.lines().collect();
        found.sort();
        assert_eq!(found.join(" "), wanted);
    }
    assert_eq!(dir.ok(call("**/*.go")), "No files found");
    assert!(dir.ok(call("*.ts")).contains("only `**/` looks in subdirectories"));
    assert!(dir.ok(call("")).starts_with("No files found"));
    dir.refuses(call("[a"), "Invalid glob");
    dir.refuses(call(&"{a,b}".repeat(40)), "1024 alternatives");
    dir.refuses(within("a.rs", "*"), "not a directory");
    dir.refuses(within("scr", "*"), "Did you mean src?");
}

#[test]
fn lists_the_newest_hundred_first() {
    let dir = Dir::new(&[]);
    for n in 0..130 {
        let file = File::create(dir.path(n.to_string())).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(n)).unwrap();
    }
    let newest: String = (30..130).rev().map(|n| format!("{n}\n")).collect();
    assert!(
        dir.ok(call("*")).starts_with(&format!("{newest}[Showing the newest 100 of 130 files."))
    );
}

#[test]
fn does_not_enter_or_list_what_cannot_match() {
    let pattern = Pattern::new("src/*/x.rs").unwrap();
    let after = |names: &[&str]| {
        names.iter().fold(pattern.start().0, |at, name| pattern.step(&at, name.as_ref(), true))
    };
    assert!(!pattern.needs_listing(&after(&[])));
    assert!(!pattern.can_continue(&after(&["target"])));
    assert!(pattern.can_continue(&after(&["src", "a"])));
    assert!(!pattern.can_continue(&after(&["src", "a", "b"])));
}

#[test]
fn any_name_it_lists_can_be_read() {
    for (name, shown) in
        [(&b"caf\xE9"[..], r"caf\xE9"), (b"a\nb", r"a\x0Ab"), (br"\xE9", r"\xE9"), (b"~", "./~")]
    {
        let dir = Dir::new(&[]);
        dir.put(OsStr::from_bytes(name), "found");
        assert_eq!(dir.ok(call("*")), shown);
        assert_eq!(dir.ok(read::call(shown)), "1\tfound");
    }
}
