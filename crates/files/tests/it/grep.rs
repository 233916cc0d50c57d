use outboard_files::listing::MAX_REPLY_BYTES;
use outboard_wire::file::{FileCall, GrepInput, GrepMode};

use crate::{Dir, utf16};

pub fn call(pattern: &str, adjust: impl FnOnce(&mut GrepInput)) -> FileCall {
    let mut input = GrepInput { pattern: pattern.into(), ..Default::default() };
    adjust(&mut input);
    FileCall::Grep(input)
}

fn content(pattern: &str, adjust: impl FnOnce(&mut GrepInput)) -> FileCall {
    call(pattern, |input| {
        input.output_mode = Some(GrepMode::Content);
        adjust(input);
    })
}

fn count(pattern: &str, adjust: impl FnOnce(&mut GrepInput)) -> FileCall {
    call(pattern, |input| {
        input.output_mode = Some(GrepMode::Count);
        adjust(input);
    })
}

#[test]
fn output_follows_ripgrep() {
    let dir = Dir::new(&[("a", "one\ntwo two\nthree\nfour\nfive\nTwo\n"), ("b", "two")]);
    for (call, reply) in [
        (call("two", |_| {}), "a\nb"),
        (call("six", |_| {}), "No files found"),
        (content("six", |_| {}), "No matches found"),
        (content("two", |_| {}), "a:2:two two\nb:1:two"),
        (content("two", |i| i.line_numbers = Some(false)), "a:two two\nb:two"),
        (content("^two$", |i| i.ignore_case = true), "a:6:Two\nb:1:two"),
        (content("tw", |i| i.only_matching = true), "a:2:tw\na:2:tw\nb:1:tw"),
        (content("four", |i| i.context = Some(1)), "a-3-three\na:4:four\na-5-five"),
        (content("four", |i| (i.around, i.after) = (Some(1), Some(0))), "a-3-three\na:4:four"),
        (content("one", |i| i.before = Some(u64::MAX)), "a:1:one"),
        (
            content("[tT]wo", |i| i.after = Some(1)),
            "a:2:two two\na-3-three\n--\na:6:Two\n--\nb:1:two",
        ),
        (content("ee.fo", |i| i.multiline = true), "a:3:three\na:4:four"),
        (content(r"ee\nfo", |i| (i.multiline, i.only_matching) = (true, true)), "a:3:ee\na:4:fo"),
        (count(r"e\nf|r\nf", |i| i.multiline = true), "a:2\nTotal: 2 in 1 file."),
        (count("wo", |_| {}), "a:2\nb:1\nTotal: 3 in 2 files."),
        (count("wo", |i| i.offset = Some(1)), "b:1\nTotal: 3 in 2 files."),
        (call("two", |i| i.offset = Some(2)), "No entries at this offset: there are 2 in all."),
        (
            call("two", |i| i.head_limit = Some(1)),
            "a\n[Showing entries 1-1. Continue with offset 1, or narrow the search.]",
        ),
    ] {
        assert_eq!(dir.ok(call), reply);
    }
}

#[test]
fn bad_input_says_what_is_wrong() {
    let dir = Dir::holding("a\0\0\0");
    dir.refuses(call("f(", |_| {}), "unclosed group");
    dir.refuses(call(r"a\nb", |_| {}), "set multiline");
    dir.refuses(call("a", |i| i.glob = Some("[".into())), "Invalid glob");
    dir.refuses(call("a", |i| i.file_type = Some("nope".into())), "Unknown file type `nope`");
    dir.refuses(call("a", |i| i.path = Some("gone".into())), "gone: No such file");
    dir.refuses(call("a", |i| i.path = Some("f".into())), "grep -a");
    assert_eq!(dir.ok(call("a", |_| {})), "No files found");
}

#[test]
fn ignored_files_are_searched_only_when_named_and_filters_only_narrow() {
    for git in [".git/config", "sub/.git/config"] {
        let dir = Dir::new(&[(".gitignore", "*.log\ndeps/\ndist/\nout/*\n")]);
        for name in [
            git,
            "a.txt",
            ".hid/b.txt",
            "c.log",
            "deps/x/dist/d.js",
            "out/e",
            "src/f.rs",
            "src/g.log",
        ] {
            dir.put(name, "mark");
        }
        dir.link("alias", "src");
        for (path, glob, file_type, wanted) in [
            ("", "", "", ".hid/b.txt a.txt src/f.rs"),
            ("", "*", "", ".hid/b.txt a.txt src/f.rs"),
            ("", "*.log", "", "No files found"),
            ("", "", "log", "No files found"),
            ("", "*.{rs,md},a.* none", "", "a.txt src/f.rs"),
            ("", "!*.txt", "", "src/f.rs"),
            ("", "!src/", "", ".hid/b.txt a.txt"),
            ("", "*.txt", "rust", "No files found"),
            ("", "", "rust", "src/f.rs"),
            ("", "src/**", "", "src/f.rs"),
            ("src", "src/*", "", "src/f.rs"),
            ("src", "", "", "src/f.rs"),
            ("./src/", "", "", "src/f.rs"),
            ("alias", "", "", "alias/f.rs"),
            ("c.log", "", "", "c.log"),
            ("deps", "", "", "deps/x/dist/d.js"),
            ("out", "", "", "out/e"),
            (git.trim_end_matches("/config"), "", "", git),
        ] {
            let reply = dir.ok(call("mark", |i| {
                (i.path, i.glob) = (Some(path.into()), Some(glob.into()));
                i.file_type = Some(file_type.into());
            }));
            assert_eq!(reply.replace('\n', " "), wanted, "{git} {path:?} {glob:?} {file_type:?}");
        }
    }
}

#[test]
fn ignore_files_above_a_repository_do_not_count() {
    let dir = Dir::new(&[(".gitignore", "*"), ("repo/.git/HEAD", ""), ("repo/a", "mark")]);
    assert_eq!(dir.ok(call("mark", |i| i.path = Some("repo".into()))), "repo/a");
}

#[test]
fn a_pipe_in_place_of_an_ignore_file_does_not_block() {
    let dir = Dir::new(&[("a", "mark"), ("sub/deep/b", "mark")]);
    dir.fifo("sub/.gitignore");
    let reply = dir.ok(call("mark", |_| {}));
    assert!(reply.starts_with("a\n[Could not search 1 path") && reply.contains("sub"), "{reply}");
    assert_eq!(dir.ok(call("mark", |i| i.path = Some("sub/deep".into()))), "sub/deep/b");
}

#[test]
fn searches_text_however_it_was_saved() {
    let dir = Dir::new(&[("bom", "\u{FEFF}café\nx"), ("crlf", "café\r\nx")]);
    dir.put("latin", b"caf\xE9\nx");
    dir.put("wide", utf16("\u{FEFF}café\r\nx", u16::to_le_bytes));
    let reply = dir.ok(content("^café$", |_| {}));
    assert_eq!(reply, "bom:1:café\ncrlf:1:café\nlatin:1:café\nwide:1:café");
    assert_eq!(dir.ok(call(r"é\nx", |i| i.multiline = true)), "bom\ncrlf\nlatin\nwide");
    assert_eq!(dir.ok(call(r"\r$", |_| {})), "crlf\nwide");
}

#[test]
fn a_long_line_is_shown_around_its_match() {
    let long = format!("{0}needle{0}\n", "é".repeat(50_000));
    let reply = Dir::new(&[("long", &long), ("short", "a needle\n")]).ok(content("needle", |_| {}));
    assert!(
        reply.starts_with("long:1:[99834 bytes cut] é") && reply.contains("éneedleé"),
        "{reply}"
    );
    assert!(reply.ends_with(" bytes cut]\nshort:1:a needle") && reply.len() < 700, "{reply}");
}

#[test]
fn following_the_pages_yields_every_match_once_in_order() {
    let dir = Dir::new(&[]);
    let mut wanted = Vec::new();
    for file in 10..50 {
        let lines = if file % 10 == 3 { 1500 } else { 3 };
        dir.put(format!("{file}/f"), "a match\n".repeat(lines));
        wanted.extend((1..=lines).map(|line| format!("{file}/f:{line}:a match")));
    }
    assert_eq!(dir.ok(content("match", |_| {})).lines().count(), 250 + 1);
    let mut seen = Vec::new();
    loop {
        let offset = Some(seen.len() as u64);
        let page = dir.ok(content("match", |i| (i.offset, i.head_limit) = (offset, Some(0))));
        assert!(page.len() <= MAX_REPLY_BYTES);
        seen.extend(page.lines().filter(|row| !row.starts_with('[')).map(str::to_owned));
        if !page.contains(&format!("Continue with offset {},", seen.len())) {
            break;
        }
    }
    assert_eq!(seen, wanted);
}
