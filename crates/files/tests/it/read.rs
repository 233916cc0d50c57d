use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outboard_files::Stop;
use outboard_files::read::{MAX_IMAGE_BYTES, MAX_PAGE_BYTES, show};
use outboard_wire::file::{FileCall, FileReply, ReadInput};

use crate::{Dir, utf16};

pub fn call(path: &str) -> FileCall {
    FileCall::Read(ReadInput { file_path: path.into(), ..Default::default() })
}

fn part(offset: u64, limit: u64) -> FileCall {
    FileCall::Read(ReadInput { file_path: "f".into(), offset: Some(offset), limit: Some(limit) })
}

#[test]
fn shows_text_however_it_was_saved() {
    let cases: &[(&[u8], &str)] = &[
        (b"", "[The file is empty.]"),
        (b"\n", "1\t"),
        (b"all:\n\techo hi\n", "1\tall:\n2\t\techo hi"),
        (b"a\r\nb\nc\rd", "1\ta\n2\tb\n3\tc\rd"),
        (b"\xEF\xBB\xBFa\n", "1\ta"),
        (b"caf\xE9 \x80 caf\xC3\xA9\xE9", "1\tcafé € caféé"),
        (&utf16("\u{FEFF}é😀\r\nb", u16::to_le_bytes), "1\té😀\n2\tb"),
        (&utf16("\u{FEFF}é😀\nb", u16::to_be_bytes), "1\té😀\n2\tb"),
        (&utf16("no mark\n", u16::to_le_bytes), "1\tno mark"),
        (b"GIF89a is a format", "1\tGIF89a is a format"),
    ];
    for (content, reply) in cases {
        assert_eq!(Dir::holding(content).ok(call("f")), *reply);
    }
}

#[test]
fn pages_say_how_to_go_on() {
    let dir = Dir::holding("a\nb\nc\n");
    for (offset, limit, reply) in [
        (0, 0, "1\ta\n2\tb\n3\tc"),
        (2, 1, "2\tb\n[Showing lines 2-2. Continue with offset 3.]"),
        (2, u64::MAX, "2\tb\n3\tc"),
        (3, 1, "3\tc"),
        (4, 1, "[Offset 4 is past the end: the file has 3 lines.]"),
    ] {
        assert_eq!(dir.ok(part(offset, limit)), reply);
    }
    assert!(dir.ok(part(u64::MAX, u64::MAX)).contains("has 3 lines"));
    assert!(Dir::holding("a\n".repeat(2001)).ok(call("f")).ends_with("with offset 2001.]"));
}

#[test]
fn following_the_pages_yields_every_line_once() {
    // Lines of odd lengths put characters and CRLFs across the ends of buffers.
    let lines: Vec<_> = (0..9000).map(|n| format!("{n}{}", "é😀".repeat(n % 7))).collect();
    let text = format!("\u{FEFF}{}", lines.join("\r\n"));
    for content in [text.clone().into_bytes(), utf16(&text, u16::to_le_bytes)] {
        let dir = Dir::holding(content);
        let mut seen = Vec::new();
        while seen.len() < lines.len() {
            let page = dir.ok(part(seen.len() as u64 + 1, 1_000_000));
            assert!(page.len() < MAX_PAGE_BYTES + 300);
            let rows = page.split('\n').filter_map(|row| row.split_once('\t'));
            seen.extend(rows.map(|(_, line)| line.to_owned()));
        }
        assert_eq!(seen, lines);
    }
}

#[test]
fn a_character_or_crlf_may_straddle_a_buffer() {
    for padding in 8184..8194 {
        let dir = Dir::holding(format!("{}\n😀\r\nb", "x".repeat(padding)));
        assert_eq!(dir.ok(part(2, 2)), "2\t😀\n3\tb");
    }
}

#[test]
fn a_long_line_is_cut_and_the_next_is_shown() {
    let dir = Dir::holding(format!("{}\nshort\n", "€".repeat(70_000)));
    let reply = dir.ok(call("f"));
    assert!(reply.len() < 5_000 && reply.contains("€ [line cut]\n2\tshort\n[Lines over"));
    assert!((70_000..76_000).contains(&dir.ok(part(1, 1)).len()));
}

#[test]
fn an_endless_file_costs_only_its_page() {
    let cancelled = AtomicBool::new(false);
    let stop = Stop::new(&cancelled, Duration::MAX);
    for (byte, offset) in [(b'\n', 50_000), (b'x', 1)] {
        let input = ReadInput { offset: Some(offset), limit: Some(2), ..Default::default() };
        let reply = show(io::repeat(byte), &input, stop).unwrap();
        assert!(matches!(reply, FileReply::Text(text) if text.contains("Continue with offset")));
    }
}

#[test]
fn cancelling_ends_a_read_that_is_under_way() {
    struct Cancelling<'a>(&'a AtomicBool);
    impl Read for Cancelling<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.store(true, Ordering::Relaxed);
            io::repeat(b'\n').read(buffer)
        }
    }
    let cancelled = AtomicBool::new(false);
    let input = ReadInput { offset: Some(u64::MAX), ..Default::default() };
    assert!(show(Cancelling(&cancelled), &input, Stop::new(&cancelled, Duration::MAX)).is_err());
}

#[test]
fn images_are_known_by_content_not_by_name() {
    assert_eq!(Dir::new(&[("pic.png", "text")]).ok(call("pic.png")), "1\ttext");
    let starts: [&[u8]; 4] =
        [b"\x89PNG\r\n\x1a\n", b"\xFF\xD8\xFF\xE0", b"GIF89a\x01\0", b"RIFF\0\0\0\0WEBP"];
    for start in starts {
        let image = [start, &[7; 20_000]].concat();
        assert_eq!(Dir::holding(&image).call(call("f")), FileReply::Image(image));
    }
    Dir::holding([starts[0], &vec![0; MAX_IMAGE_BYTES]].concat()).refuses(call("f"), "over 20 MB");
}

#[test]
fn what_cannot_be_read_says_what_to_try() {
    let dir =
        Dir::new(&[("a.out", "\x7fELF\x02\x01\0\0"), ("a", "%PDF-1.7"), ("src/main.tsx", "")]);
    dir.link("dangling", "gone");
    for (path, wanted) in [
        ("a.out", "binary file. Use Bash"),
        ("a", "pdftotext"),
        ("src", "List it with Glob"),
        ("", "path is empty"),
        ("src/mian.tsx", "Did you mean src/main.tsx?"),
        ("SRC/main.py", "Did you mean src/main.tsx?"),
        ("nothing-alike", "The working directory is /"),
        ("dangling", "symlink to gone"),
        ("a/b", "A file is where the path needs a directory"),
    ] {
        dir.refuses(call(path), wanted);
    }
}
