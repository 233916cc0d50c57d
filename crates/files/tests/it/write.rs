use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use outboard_wire::file::{FileCall, FileReply, WriteInput};

use crate::{Dir, edit, is_rerun_after, utf16};

pub fn call(path: &str, content: &str) -> FileCall {
    FileCall::Write(WriteInput { file_path: path.into(), content: content.into() })
}

#[test]
fn writes_exactly_the_content_and_makes_parents() {
    let dir = Dir::new(&[]);
    assert_eq!(dir.ok(call("a/b/$c d", "1\r\n2")), "Created a/b/$c d (2 lines).");
    assert_eq!(dir.get("a/b/$c d"), b"1\r\n2");
    assert_eq!(dir.ok(call("a/b/$c d", "3\r\n")), "Replaced a/b/$c d (1 line).");
    assert_eq!(dir.get("a/b/$c d"), b"3\r\n");
    dir.refuses(call("a", ""), "directory");
    dir.refuses(call("new/", ""), "directory");
    assert_eq!(dir.names(), ["a"]);
}

#[test]
fn says_when_it_drops_what_read_does_not_show() {
    let cases: &[(&[u8], &str)] = &[
        (b"a\r\n", "had CRLF"),
        (b"\xEF\xBB\xBFa", "had a byte order mark"),
        (b"caf\xE9\n", "now UTF-8"),
        (&utf16("\u{FEFF}a", u16::to_le_bytes), "now UTF-8"),
    ];
    for (before, note) in cases {
        assert!(Dir::holding(before).ok(call("f", "b\n")).contains(note), "{note}");
    }
}

#[test]
fn modes_are_kept() {
    for mode in [0o755, 0o600, 0o666] {
        let dir = Dir::holding("a");
        fs::set_permissions(dir.path("f"), Permissions::from_mode(mode)).unwrap();
        for call in [edit::call("a", "b"), call("f", "c")] {
            dir.ok(call);
            assert_eq!(fs::metadata(dir.path("f")).unwrap().mode() & 0o7777, mode);
        }
    }
}

#[test]
fn permissions_count_as_they_do_for_a_shell() {
    let dir = Dir::new(&[("read-only", "a"), ("closed/f", "a")]);
    let chmod = |name, mode| fs::set_permissions(dir.path(name), Permissions::from_mode(mode));
    chmod("read-only", 0o444).unwrap();
    chmod("closed", 0o555).unwrap();
    let may_write = fs::File::options().write(true).open(dir.path("read-only")).is_ok();
    assert_eq!(matches!(dir.call(call("read-only", "b")), FileReply::Text(_)), may_write);
    assert_eq!(dir.get("read-only") == b"b", may_write);
    dir.ok(call("closed/f", "longer"));
    assert_eq!(dir.get("closed/f"), b"longer");
    chmod("closed", 0o755).unwrap();
}

#[test]
fn links_stay_links() {
    let dir = Dir::new(&[("sub/real", "a")]);
    dir.link("sub/hop", "real");
    dir.link("f", "sub/hop");
    dir.ok(edit::call("a", "b"));
    assert_eq!(dir.get("sub/real"), b"b");

    dir.link("dangling", "sub/new");
    dir.ok(call("dangling", "c"));
    assert_eq!(dir.get("sub/new"), b"c");
    assert!(dir.path("f").is_symlink() && dir.path("dangling").is_symlink());

    fs::hard_link(dir.path("sub/real"), dir.path("twin")).unwrap();
    for content in ["grown", "cut"] {
        dir.ok(call("f", content));
        assert_eq!(dir.get("twin"), content.as_bytes());
    }
    dir.link("loop", "loop");
    dir.refuses(call("loop", ""), "symbolic links");
}

#[test]
fn running_out_of_space_changes_nothing() {
    // A file size limit fails a write part of the way through, as a full disk does.
    if is_rerun_after("trap '' XFSZ; ulimit -f 8") {
        let dir = Dir::new(&[("f", "old"), ("linked", "old")]);
        fs::hard_link(dir.path("linked"), dir.path("twin")).unwrap();
        let big = "x".repeat(100_000);
        for call in
            [call("f", &big), edit::call("old", &big), call("linked", &big), call("a/b/c", &big)]
        {
            dir.refuses(call, "too large");
        }
        assert_eq!([dir.get("f"), dir.get("linked")], [b"old"; 2]);
        assert_eq!(dir.names(), ["f", "linked", "twin"]);
    }
}
