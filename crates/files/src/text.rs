//! How a file's bytes become the text that the model sees.
//!
//! Read, Grep and Edit share this one view, so whatever one shows, the others can match.

use std::io::{self, BufRead, Read};

use encoding_rs::WINDOWS_1252;

use crate::Stop;

/// How much of a file decides its encoding, and whether it is text at all.
const HEAD_BYTES: usize = 8 * 1024;
const CHUNK_BYTES: usize = 64 * 1024;
/// The most bytes that one character takes in any encoding here.
const MAX_CHAR_BYTES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// UTF-8, with each byte that is not valid in it taken as Windows-1252. Unlike a guess for the
    /// whole file, this needs no look ahead and suits files that mix the two.
    Bytes,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// The encoding and the length of the byte order mark, or `None` for a binary file.
    pub fn detect(bytes: &[u8]) -> Option<(Encoding, usize)> {
        let head = &bytes[..bytes.len().min(HEAD_BYTES)];
        match head {
            [0xFF, 0xFE, 0, 0, ..] => None, // UTF-32
            [0xFF, 0xFE, ..] => Some((Encoding::Utf16Le, 2)),
            [0xFE, 0xFF, ..] => Some((Encoding::Utf16Be, 2)),
            _ if memchr::memchr(0, head).is_some() => [Encoding::Utf16Le, Encoding::Utf16Be]
                .into_iter()
                .find(|encoding| encoding.is_mostly_ascii(head))
                .map(|encoding| (encoding, 0)),
            [0xEF, 0xBB, 0xBF, ..] => Some((Encoding::Bytes, 3)),
            _ => Some((Encoding::Bytes, 0)),
        }
    }

    /// Tells UTF-16 without a byte order mark from binary data.
    fn is_mostly_ascii(self, head: &[u8]) -> bool {
        let mut ascii = 0;
        for unit in self.units(head) {
            match unit {
                0x09..=0x0D | 0x20..=0x7E => ascii += 1,
                0..0x20 => return false,
                _ => {}
            }
        }
        head.len().is_multiple_of(2) && ascii >= 2 && ascii * 4 >= head.len() / 2 * 3
    }

    fn units(self, bytes: &[u8]) -> impl Iterator<Item = u16> {
        bytes.as_chunks().0.iter().map(move |&pair| match self {
            Encoding::Utf16Be => u16::from_be_bytes(pair),
            _ => u16::from_le_bytes(pair),
        })
    }

    /// The first character and how many bytes it takes.
    pub fn first_char(self, bytes: &[u8]) -> Option<(char, usize)> {
        let &first = bytes.first()?;
        if self != Encoding::Bytes {
            return Some(match char::decode_utf16(self.units(bytes)).next() {
                Some(Ok(c)) => (c, c.len_utf16() * 2),
                _ => (char::REPLACEMENT_CHARACTER, bytes.len().min(2)),
            });
        }
        if first.is_ascii() {
            return Some((first.into(), 1));
        }
        let start = bytes[..bytes.len().min(MAX_CHAR_BYTES)].utf8_chunks().next()?;
        match start.valid().chars().next() {
            Some(c) => Some((c, c.len_utf8())),
            None => {
                let (text, _) = WINDOWS_1252.decode_without_bom_handling(&bytes[..1]);
                Some((text.chars().next()?, 1))
            }
        }
    }

    /// Appends `bytes` to `out` as UTF-8. Unless they are the `last`, returns how many at the end
    /// were left because they may be half a character.
    fn decode_into(self, mut bytes: &[u8], last: bool, out: &mut Vec<u8>) -> usize {
        loop {
            if self == Encoding::Bytes {
                let (valid, rest) = bytes.split_at(encoding_rs::Encoding::utf8_valid_up_to(bytes));
                out.extend_from_slice(valid);
                bytes = rest;
            }
            match self.first_char(bytes) {
                Some((c, len)) if last || bytes.len() >= MAX_CHAR_BYTES => {
                    out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
                    bytes = &bytes[len..];
                }
                _ => return bytes.len(),
            }
        }
    }

    pub fn decode(self, bytes: &[u8], endings: Endings) -> String {
        let mut out = Vec::with_capacity(bytes.len());
        self.decode_into(bytes, true, &mut out);
        endings.apply(&mut out);
        String::from_utf8(out).expect("decoding yields UTF-8")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Endings {
    /// CRLF is seen as LF. A lone CR is data.
    Folded,
    Exact,
}

impl Endings {
    fn apply(self, text: &mut Vec<u8>) {
        if self == Endings::Exact {
            return;
        }
        let (mut kept, mut from, mut at) = (0, 0, 0);
        while let Some(found) = memchr::memchr(b'\r', &text[at..]) {
            let cr = at + found;
            at = cr + 1;
            if text.get(at) == Some(&b'\n') {
                text.copy_within(from..cr, kept);
                kept += cr - from;
                from = at;
            }
        }
        text.drain(kept..from);
    }
}

/// The start of a file, read to learn what it is.
pub fn read_head(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_BYTES);
    reader.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// Streams a file as UTF-8 without a byte order mark, in constant memory.
pub struct TextReader<'a, R> {
    inner: R,
    encoding: Encoding,
    endings: Endings,
    stop: Stop<'a>,
    undecoded: Vec<u8>,
    /// `inner` has no more.
    ended: bool,
    /// A chunk ended in CR, and only the next can tell whether it is half of a CRLF.
    held_cr: bool,
    text: Vec<u8>,
    consumed: usize,
}

impl<'a, R: Read> TextReader<'a, R> {
    /// Continues after [`read_head`]. `None` for a binary file.
    pub fn new(mut head: Vec<u8>, inner: R, endings: Endings, stop: Stop<'a>) -> Option<Self> {
        let (encoding, bom) = Encoding::detect(&head)?;
        let ended = head.len() < HEAD_BYTES;
        head.drain(..bom);
        let mut reader = TextReader {
            inner,
            encoding,
            endings,
            stop,
            undecoded: head,
            ended,
            held_cr: false,
            text: Vec::new(),
            consumed: 0,
        };
        reader.decode_chunk();
        Some(reader)
    }

    fn decode_chunk(&mut self) {
        self.text.clear();
        self.consumed = 0;
        if self.held_cr {
            self.text.push(b'\r');
        }
        let left = self.encoding.decode_into(&self.undecoded, self.ended, &mut self.text);
        self.undecoded.drain(..self.undecoded.len() - left);
        self.held_cr = !self.ended && self.text.pop_if(|byte| *byte == b'\r').is_some();
        self.endings.apply(&mut self.text);
    }
}

impl<R: Read> BufRead for TextReader<'_, R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.text.len() && !self.ended {
            self.stop.check()?;
            self.undecoded.reserve(CHUNK_BYTES);
            let mut chunk = self.inner.by_ref().take(CHUNK_BYTES as u64);
            self.ended = chunk.read_to_end(&mut self.undecoded)? < CHUNK_BYTES;
            self.decode_chunk();
        }
        Ok(&self.text[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl<R: Read> Read for TextReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}
