//! The body of a `GIT binary patch`: zlib, then lines of base 85.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line's first letter says how many bytes it holds.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub type Literal<'a> = ZlibEncoder<Base85Lines<'a>>;

/// Takes exactly `size` bytes, and then [`end`].
pub fn begin(out: &mut dyn Write, size: u64) -> io::Result<Literal<'_>> {
    writeln!(out, "literal {size}")?;
    Ok(ZlibEncoder::new(Base85Lines { out, pending: Vec::new() }, Compression::fast()))
}

pub fn end(literal: Literal<'_>) -> io::Result<()> {
    let mut lines = literal.finish()?;
    if !lines.pending.is_empty() {
        lines.write_line()?;
    }
    lines.out.write_all(b"\n")
}

pub struct Base85Lines<'a> {
    out: &'a mut dyn Write,
    pending: Vec<u8>,
}

impl Base85Lines<'_> {
    fn write_line(&mut self) -> io::Result<()> {
        self.out.write_all(&[LENGTHS[self.pending.len() - 1]])?;
        for group in self.pending.chunks(4) {
            let mut word = [0; 4];
            word[..group.len()].copy_from_slice(group);
            let word = u32::from_be_bytes(word);
            let digit = |place| DIGITS[(word / 85u32.pow(place) % 85) as usize];
            self.out.write_all(&[4, 3, 2, 1, 0].map(digit))?;
        }
        self.pending.clear();
        self.out.write_all(b"\n")
    }
}

impl Write for Base85Lines<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() == LENGTHS.len() && !bytes.is_empty() {
            self.write_line()?;
        }
        let taken = bytes.len().min(LENGTHS.len() - self.pending.len());
        self.pending.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
