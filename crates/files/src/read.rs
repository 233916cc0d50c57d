//! Read: a page of numbered lines, or an image.

use std::io::{self, BufRead, Read};

use outboard_wire::file::{FileReply, MAX_SCRIPT_BYTES, ReadInput};

use crate::excerpt::counted;
use crate::text::{Endings, TextReader, read_head};
use crate::{Error, Result, Stop};

/// The most text in one reply: about 25,000 tokens of dense code, or of Chinese.
pub const MAX_PAGE_BYTES: usize = 75_000;
/// Lines shown when the call sets no limit.
pub const DEFAULT_LINES: u64 = 2_000;
/// A longer line is cut, unless it is the only one asked for.
pub const MAX_LINE_BYTES: usize = 4_000;
pub const MAX_IMAGE_BYTES: usize = 20_000_000;
/// The page ends at a longer line, so that showing the start of a huge one stays cheap.
const MAX_SKIPPED_BYTES: u64 = 16 << 20;

/// Shows the part of a file that `input` asks for, and reads little more than up to its end.
pub fn show(mut file: impl Read, input: &ReadInput, stop: Stop) -> Result<FileReply> {
    let mut head = read_head(&mut file)?;
    if is_image(&head) {
        file.take(MAX_IMAGE_BYTES as u64).read_to_end(&mut head)?;
        if head.len() > MAX_IMAGE_BYTES {
            return Err(Error::ImageTooLarge(MAX_IMAGE_BYTES / 1_000_000));
        }
        return Ok(FileReply::Image(head));
    }
    if head.starts_with(b"%PDF-") {
        return Err(Error::Pdf);
    }
    let mut text = TextReader::new(head, file, Endings::Folded, stop).ok_or(Error::Binary)?;
    let first = input.offset.unwrap_or(1).max(1);
    let limit = input.limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_LINES);
    let skipped = skip_lines(&mut text, first - 1)?;
    Ok(FileReply::Text(match (text.fill_buf()?.is_empty(), skipped) {
        (true, 0) => "[The file is empty.]".into(),
        (true, lines) => {
            format!("[Offset {first} is past the end: the file has {}.]", counted(lines, "line"))
        }
        (false, _) => page(&mut text, first, limit)?,
    }))
}

/// The text alone, for a script: all of it, unless `input` asks for some lines.
pub fn bare(mut file: impl Read, input: &ReadInput, stop: Stop) -> Result<String> {
    let head = read_head(&mut file)?;
    if head.starts_with(b"%PDF-") {
        return Err(Error::Pdf);
    }
    let text = TextReader::new(head, file, Endings::Folded, stop);
    let mut text = text.ok_or(Error::Binary)?;
    skip_lines(&mut text, input.offset.unwrap_or(1).saturating_sub(1))?;
    let (mut text, mut bytes) = (text.take(MAX_SCRIPT_BYTES as u64 + 1), Vec::new());
    for _ in 0..input.limit.filter(|&limit| limit > 0).unwrap_or(u64::MAX) {
        if text.read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
    }
    match bytes.len() > MAX_SCRIPT_BYTES {
        true => Err(Error::TooLargeForScript),
        false => Ok(String::from_utf8_lossy(&bytes).into_owned()),
    }
}

fn is_image(head: &[u8]) -> bool {
    // The marks of GIF and WebP are plain letters, which a text file could start with.
    let lettered = head.starts_with(b"GIF87a")
        || head.starts_with(b"GIF89a")
        || head.starts_with(b"RIFF") && head.get(8..12) == Some(b"WEBP");
    head.starts_with(b"\x89PNG\r\n\x1a\n")
        || head.starts_with(b"\xFF\xD8\xFF")
        || lettered && head.contains(&0)
}

/// Returns how many lines there were to skip.
fn skip_lines(text: &mut impl BufRead, lines: u64) -> io::Result<u64> {
    let mut skipped = 0;
    while skipped < lines && text.skip_until(b'\n')? > 0 {
        skipped += 1;
    }
    Ok(skipped)
}

fn page(text: &mut impl BufRead, first: u64, limit: u64) -> io::Result<String> {
    let width = if limit == 1 { MAX_PAGE_BYTES } else { MAX_LINE_BYTES };
    let mut page = String::new();
    let mut next = first;
    let mut any_cut = false;
    let more = loop {
        if text.fill_buf()?.is_empty() {
            break false;
        }
        if next - first == limit {
            break true;
        }
        let (line, cut) = read_line(text, width)?;
        let row = format!("{next}\t{line}{}\n", if cut { " [line cut]" } else { "" });
        if next > first && page.len() + row.len() > MAX_PAGE_BYTES {
            break true;
        }
        page += &row;
        next += 1;
        any_cut |= cut;
        if cut && text.take(MAX_SKIPPED_BYTES).skip_until(b'\n')? as u64 == MAX_SKIPPED_BYTES {
            break true;
        }
    };
    if any_cut {
        page += &format!("[Lines over {width} bytes are cut. ");
        if limit > 1 {
            page += "Read one with limit 1 to see more of it. ";
        }
        page += "Grep shows any part of one, as does `cut -b` in Bash.]\n";
    }
    if more {
        page += &format!("[Showing lines {first}-{}. Continue with offset {next}.]\n", next - 1);
    }
    page.pop();
    Ok(page)
}

/// At most `width` bytes of a line, and whether the rest of it is still unread.
fn read_line(text: &mut impl BufRead, width: usize) -> io::Result<(String, bool)> {
    let mut line = Vec::new();
    text.take(width as u64 + 1).read_until(b'\n', &mut line)?;
    line.pop_if(|byte| *byte == b'\n');
    let cut = line.len() > width;
    line.truncate(width);
    let whole_chars = line.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    Ok((whole_chars.to_owned(), cut))
}
