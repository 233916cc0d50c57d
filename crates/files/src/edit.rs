//! Edit: replacing text in a file's bytes, and touching no others.
//!
//! `old_string` is looked for in the text as Read shows it. Each match is then traced back to its
//! bytes, so the rest of the file is copied and never encoded again.

use encoding_rs::WINDOWS_1252;
use outboard_wire::file::EditInput;
use similar::DiffTag;

use crate::excerpt::{counted, excerpt};
use crate::text::{Encoding, Endings};
use crate::{Error, Result, diff};

/// The largest file that can be edited, before and after. An edit holds a few copies in memory.
pub const MAX_FILE_BYTES: usize = 128 << 20;
/// How many lines an error lists or quotes.
const MAX_LINES_IN_ERROR: usize = 20;

#[derive(Debug)]
pub struct Edited {
    pub bytes: Vec<u8>,
    pub replacements: u64,
    /// The hunks of a unified diff, taken from the bytes before and after.
    pub diff: String,
}

impl Edited {
    /// The reply for the model.
    pub fn report(&self, name: &str) -> String {
        format!("Edited {name} ({}).\n{}", counted(self.replacements, "replacement"), self.diff)
    }
}

/// Applies an edit to a file's content. An empty `old_string` fills an empty file.
pub fn apply(before: &[u8], input: &EditInput) -> Result<Edited> {
    if input.old_string == input.new_string {
        return Err(Error::NoChange);
    }
    check_size(before.len())?;
    let (encoding, bom) = Encoding::detect(before).ok_or(Error::Binary)?;
    let body = &before[bom..];
    let exact = encoding.decode(body, Endings::Exact);
    let (mut old, mut new) = (input.old_string.clone(), input.new_string.clone());

    // Whoever spells out a CR that is really there means the line endings too.
    let endings =
        if old.contains('\r') && exact.contains(&old) { Endings::Exact } else { Endings::Folded };
    if endings == Endings::Folded && old.contains("\r\n") {
        (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    }
    let text = encoding.decode(body, endings);
    check_matches(&text, &old, input.replace_all)?;

    let mut splicer = Splicer {
        rest: body,
        position: 0,
        encoding,
        endings,
        legacy: encoding == Encoding::Bytes && bom == 0 && is_windows_1252(body),
        crlf: exact.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r')),
        out: before[..bom].to_vec(),
    };
    let steps = plan(&old, &new);
    let mut replacements = 0;
    for (start, _) in text.match_indices(&old) {
        splicer.keep(start - splicer.position);
        for step in &steps {
            match *step {
                Step::Keep(len) => splicer.keep(len),
                Step::Replace(len, new) => splicer.replace(len, new)?,
            }
        }
        replacements += 1;
        check_size(splicer.out.len() + splicer.rest.len())?;
    }
    let mut bytes = splicer.out;
    bytes.extend_from_slice(splicer.rest);
    if bytes == before {
        return Err(Error::NoChange);
    }
    let after = encoding.decode(&bytes[bom..], Endings::Exact);
    let show_cr = old.contains('\r') || new.contains('\r');
    Ok(Edited { diff: diff::unified(&exact, &after, show_cr), bytes, replacements })
}

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_FILE_BYTES {
        return Err(Error::TooLargeToEdit(MAX_FILE_BYTES >> 20));
    }
    Ok(())
}

/// Does the file have more bytes that are not UTF-8 than non-ASCII characters that are?
fn is_windows_1252(bytes: &[u8]) -> bool {
    let (mut stray, mut valid) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        stray += chunk.invalid().len();
        valid += chunk.valid().bytes().filter(|&byte| byte >= 0xC0).count();
    }
    stray > valid
}

fn check_matches(text: &str, old: &str, replace_all: bool) -> Result<()> {
    if old.is_empty() {
        return if text.is_empty() { Ok(()) } else { Err(Error::AlreadyExists) };
    }
    let first = text.find(old).ok_or_else(|| near_miss(text, old).unwrap_or(Error::NoMatch))?;
    if replace_all {
        return Ok(());
    }
    // A second match that overlaps the first is just as ambiguous.
    let next = text.ceil_char_boundary(first + 1);
    let Some(second) = text[next..].find(old) else { return Ok(()) };
    let mut starts: Vec<_> =
        text.match_indices(old).take(MAX_LINES_IN_ERROR).map(|(start, _)| start).collect();
    if starts.len() == 1 {
        starts.push(next + second);
    }
    let count = text.matches(old).count().max(2);
    let mut lines: Vec<_> = starts.iter().map(|&start| line_at(text, start).to_string()).collect();
    if count > lines.len() {
        lines.push("...".into());
    }
    Err(Error::Ambiguous { count, lines: lines.join(", ") })
}

/// Looks for `old` with all whitespace disregarded, to say what the file really has.
fn near_miss(text: &str, old: &str) -> Option<Error> {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let wanted = squeeze(old);
    let mut to_pass = squeeze(text).find(&wanted).filter(|_| !wanted.is_empty())?;
    let (start, _) = text.char_indices().filter(|(_, c)| !c.is_whitespace()).find(|(_, c)| {
        let arrived = to_pass == 0;
        to_pass = to_pass.saturating_sub(c.len_utf8());
        arrived
    })?;
    let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
    let mut focus = start - line_start;
    let actual: Vec<_> = (text[line_start..].lines())
        .take(old.trim().lines().count().min(MAX_LINES_IN_ERROR))
        .map(|line| excerpt(line, std::mem::take(&mut focus)))
        .collect();
    Some(Error::WhitespaceDiffers { line: line_at(text, start), actual: actual.join("\n") })
}

fn line_at(text: &str, offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text.as_bytes()[..offset]).count() + 1
}

/// What to do with the next so many bytes of a match.
enum Step<'a> {
    Keep(usize),
    Replace(usize, &'a str),
}

/// Pairs old lines with new. Those quoted only as context are kept, with their own endings.
fn plan<'a>(old: &'a str, new: &'a str) -> Vec<Step<'a>> {
    let (old, new) = (diff::lines(old), diff::lines(new));
    let mut steps = Vec::new();
    for op in diff::compare(&old, &new) {
        let (old, new) = (&old[op.old_range()], &new[op.new_range()]);
        steps.extend((0..old.len().max(new.len())).map(|index| {
            let len = old.get(index).map_or(0, |line| line.len());
            match op.tag() {
                DiffTag::Equal => Step::Keep(len),
                _ => Step::Replace(len, new.get(index).copied().unwrap_or("")),
            }
        }));
    }
    steps
}

/// Walks a file's bytes in step with its decoded text, and writes the edited file.
struct Splicer<'a> {
    rest: &'a [u8],
    /// Where `rest` begins in the decoded text.
    position: usize,
    encoding: Encoding,
    endings: Endings,
    /// New text is written as Windows-1252.
    legacy: bool,
    /// The line ending passed last (at first, the file's first) is CRLF. New lines follow it.
    crlf: bool,
    out: Vec<u8>,
}

impl<'a> Splicer<'a> {
    /// Passes `len` bytes of decoded text and returns the file's bytes for them.
    fn advance(&mut self, len: usize) -> &'a [u8] {
        let (start, end) = (self.rest, self.position + len);
        while self.position < end
            && let Some((c, mut width)) = self.encoding.first_char(self.rest)
        {
            if c == '\n' {
                self.crlf = false;
            } else if c == '\r'
                && self.endings == Endings::Folded
                && let Some(('\n', more)) = self.encoding.first_char(&self.rest[width..])
            {
                self.crlf = true;
                width += more;
            }
            self.rest = &self.rest[width..];
            self.position += c.len_utf8();
        }
        &start[..start.len() - self.rest.len()]
    }

    fn keep(&mut self, len: usize) {
        let bytes = self.advance(len);
        self.out.extend_from_slice(bytes);
    }

    /// `line` has a newline at its end, or none.
    fn replace(&mut self, len: usize, line: &str) -> Result<()> {
        self.advance(len);
        match line.strip_suffix('\n') {
            Some(line) if self.crlf && self.endings == Endings::Folded && !line.ends_with('\r') => {
                self.write(line)?;
                self.write("\r\n")
            }
            _ => self.write(line),
        }
    }

    fn write(&mut self, text: &str) -> Result<()> {
        match self.encoding {
            Encoding::Utf16Le => self.out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Encoding::Utf16Be => self.out.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Encoding::Bytes if self.legacy => {
                for c in text.chars() {
                    match WINDOWS_1252.encode(c.encode_utf8(&mut [0; 4])) {
                        (bytes, _, false) => self.out.extend_from_slice(&bytes),
                        (_, _, true) => return Err(Error::Unencodable(c)),
                    }
                }
            }
            Encoding::Bytes => self.out.extend_from_slice(text.as_bytes()),
        }
        Ok(())
    }
}
