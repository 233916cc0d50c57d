use outboard_files::edit::{MAX_FILE_BYTES, apply};
use outboard_wire::file::{EditInput, FileCall};

use crate::{Dir, utf16};

fn input(old: &str, new: &str) -> EditInput {
    let (old_string, new_string) = (old.into(), new.into());
    EditInput { file_path: "f".into(), old_string, new_string, replace_all: false }
}

pub fn call(old: &str, new: &str) -> FileCall {
    FileCall::Edit(input(old, new))
}

fn all(old: &str, new: &str) -> FileCall {
    FileCall::Edit(EditInput { replace_all: true, ..input(old, new) })
}

#[test]
fn changes_the_match_and_no_other_byte() {
    let le = |text| utf16(text, u16::to_le_bytes);
    let be = |text| utf16(text, u16::to_be_bytes);
    let cases: &[(&[u8], FileCall, &[u8])] = &[
        (b"a\r\nb\nc\rd\n", call("b", "B"), b"a\r\nB\nc\rd\n"),
        (b"a\r\nb\r\nc\r\n", call("a\nb", "A\nx\nB"), b"A\r\nx\r\nB\r\nc\r\n"),
        (b"a\r\nb\nc\r\nd\n", call("a\nb\nc\nd", "A\nb\nc\nD"), b"A\r\nb\nc\r\nD\n"),
        (b"a\r\nb\nc\r\n", call("a\nb\nc", "A\nB\nC"), b"A\r\nB\nC\r\n"),
        (b"a\r\nb", call("a", "1\n2"), b"1\r\n2\r\nb"),
        (b"a\r\nb\r\n", call("\nb", ""), b"a\r\n"),
        (b"a\r\nb\r\n", call("a\r\nb", "A\r\nB"), b"A\r\nB\r\n"),
        (b"a\nb\n", call("a\r\nb", "A\r\nB"), b"A\nB\n"),
        (b"a\r\nb\r\n", all("\r\n", "\n"), b"a\nb\n"),
        (b"a\nb\n", all("\n", "\r\n"), b"a\r\nb\r\n"),
        (b"n=1\ncaf\xE9\n", call("n=1", "n=2"), b"n=2\ncaf\xE9\n"),
        (b"caf\xE9\n", call("café", "thé €"), b"th\xE9 \x80\n"),
        (b"\xC3\xA9\xC3\xA9 \xFF a", call("a", "é"), b"\xC3\xA9\xC3\xA9 \xFF \xC3\xA9"),
        (b"\xEF\xBB\xBFa\n", call("a", "b"), b"\xEF\xBB\xBFb\n"),
        (&le("\u{FEFF}😀\r\nb\r\n"), call("b", "é\nc"), &le("\u{FEFF}😀\r\né\r\nc\r\n")),
        (&be("\u{FEFF}a b"), call("b", "😀"), &be("\u{FEFF}a 😀")),
        (b"all:\n\techo hi\n", call("\techo hi", "\techo ho"), b"all:\n\techo ho\n"),
        (b"a.* a", call(".*", "$0 $& \\1"), b"a$0 $& \\1 a"),
        (b"a a a", all("a", "aa"), b"aa aa aa"),
        (b"", call("", "new"), b"new"),
    ];
    for (before, call, after) in cases {
        let dir = Dir::holding(before);
        dir.ok(call.clone());
        assert_eq!(dir.get("f").escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[test]
fn a_refused_edit_says_why_and_changes_nothing() {
    let cases: &[(&[u8], FileCall, &str)] = &[
        (b"a", call("b", "c"), "not found. Read the file"),
        (b"a", call("a", "a"), "are the same"),
        (b"a", call("", "b"), "has content"),
        (b"a\nb\na\n", call("a", "c"), "occurs 2 times (lines 1, 3)"),
        (b"}\n}\n}\n", call("}\n}", "c"), "occurs 2 times (lines 1, 2)"),
        (b"all:\n\techo hi\n", call("    echo hi", "x"), "at line 2 only whitespace differs"),
        (b"all:\n\techo hi\n", call("all:\n  echo hi", "x"), "file:\nall:\n\techo hi"),
        (b"caf\xE9", call("caf", "→"), "Windows-1252, which has no '→'"),
        (b"a\0\0\0", call("a", "b"), "binary"),
    ];
    for (before, call, wanted) in cases {
        let dir = Dir::holding(before);
        dir.refuses(call.clone(), wanted);
        assert_eq!(dir.get("f"), *before);
    }
    let dir = Dir::new(&[]);
    dir.refuses(call("a", "b"), "No such file");
    std::fs::File::create(dir.path("f")).unwrap().set_len(MAX_FILE_BYTES as u64 + 1).unwrap();
    dir.refuses(call("a", "b"), "up to 128 MiB");
}

#[test]
fn an_empty_old_string_creates_the_file() {
    let dir = Dir::new(&[]);
    assert_eq!(dir.ok(call("", "a\n")), "Created f (1 line).");
    assert_eq!(dir.get("f"), b"a\n");
}

#[test]
fn the_reply_shows_the_lines_that_really_changed() {
    for (before, call, diff) in [
        (
            "1\n2\n3\n4\n5\n6\n7\n",
            call("3\n4\n5", "3\nx\n5"),
            "@@ -2,5 +2,5 @@\n 2\n 3\n-4\n+x\n 5\n 6",
        ),
        ("a\r\nb\r\n", call("b", "B"), "@@ -1,2 +1,2 @@\n a\n-b\n+B"),
        ("a\r\n", call("\r", ""), "@@ -1,1 +1,1 @@\n-a␍\n+a"),
        ("a\n", call("\n", ""), "@@ -1,1 +1,1 @@\n-a\n+a\n\\ No newline at end of file"),
        ("a\n", call("a\n", ""), "@@ -1,1 +0,0 @@\n-a"),
    ] {
        assert_eq!(Dir::holding(before).ok(call), format!("Edited f (1 replacement).\n{diff}"));
    }
}

#[test]
fn the_diff_stays_short() {
    let reply = Dir::holding("a\n".repeat(500)).ok(all("a", "b"));
    assert!(reply.contains("(500 replacements)") && reply.contains("not shown: 941."), "{reply}");
    let reply = Dir::holding(format!("{0}old{0}", "x".repeat(100_000))).ok(call("old", "new"));
    assert!(reply.len() < 1_500 && reply.contains("xoldx") && reply.contains("xnewx"), "{reply}");
}

#[test]
fn edits_at_the_same_time_all_land() {
    let lines = |mark: &str| (0..16).map(|n| format!("<{mark}{n}>\n")).collect::<String>();
    let dir = &Dir::holding(lines("old"));
    std::thread::scope(|scope| {
        for n in 0..16 {
            scope.spawn(move || dir.ok(call(&format!("<old{n}>"), &format!("<new{n}>"))));
        }
    });
    assert_eq!(dir.get("f"), lines("new").as_bytes());
}

#[test]
fn any_edit_changes_only_the_matched_range() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..3000 {
        let wide = rng.bool();
        let encode = |text: &str| if wide { utf16(text, u16::to_le_bytes) } else { text.into() };
        let mut text = |pieces: &[&str]| -> String {
            (0..rng.usize(0..8)).map(|_| *rng.choice(pieces).unwrap()).collect()
        };
        let pieces = ["a", "\t", "\n", "\r\n", "\rb", "é", "😀"];
        let (lead, trail) = (text(&pieces), text(&pieces));
        let matched = format!("<{}>", text(&["a", "b", "\n", "\r\n", "é"]));
        let new = text(&["a", "b", "\n", "é"]);
        // A lone surrogate in UTF-16 and stray bytes in UTF-8: neither survives being encoded again.
        let invalid: &[u8] = if wide { b"\x00\xD8" } else { b"\xE9\xFF" };
        let prefix = [&encode("\u{FEFF}"), invalid, &encode(&lead)].concat();
        let suffix = [&encode(&trail), invalid].concat();
        let before = [&prefix[..], &encode(&matched), &suffix].concat();

        let after = apply(&before, &input(&matched.replace("\r\n", "\n"), &new)).unwrap().bytes;

        let middle =
            after.strip_prefix(&prefix[..]).and_then(|rest| rest.strip_suffix(&suffix[..]));
        let middle = middle.unwrap_or_else(|| panic!("{before:?} became {after:?}"));
        let cr = encode("\r");
        let without_cr: Vec<_> = middle.chunks(cr.len()).filter(|unit| *unit != cr).collect();
        assert_eq!(without_cr.concat(), encode(&new), "{before:?} became {after:?}");
    }
}
