//! An export's outer layer: a byte stream as compressed blocks, each verified before it is used.
//!
//! Lengths and versions carry a check of their own. That is what tells a changed byte from a file
//! that was cut short, or from one of a newer release.

use std::io::{self, ErrorKind, Read, Write};

use outboard_core::event::EVENT_VERSION;

use super::{ExportError, VERSION};

const MAGIC: &[u8; 16] = b"outboard export\n";
const BLOCK_BYTES: usize = 1 << 20;
/// Above what zstd makes of a block that does not compress.
const MAX_FRAME_BYTES: usize = BLOCK_BYTES + BLOCK_BYTES / 64;
const LEVEL: i32 = 3;

type Result<T> = std::result::Result<T, ExportError>;

/// A number and its complement.
fn checked(number: u32) -> [u8; 8] {
    (u64::from(!number) << 32 | u64::from(number)).to_le_bytes()
}

pub(super) struct BlockWriter<W> {
    out: W,
    /// Of all the bytes so far, so that blocks cannot be dropped or swapped either.
    hasher: blake3::Hasher,
    block: Vec<u8>,
}

impl<W: Write> BlockWriter<W> {
    pub fn begin(out: W) -> io::Result<Self> {
        let mut writer = BlockWriter { out, hasher: blake3::Hasher::new(), block: Vec::new() };
        writer.emit(&[&MAGIC[..], &checked(VERSION), &checked(EVENT_VERSION)].concat())?;
        Ok(writer)
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(BLOCK_BYTES - self.block.len()));
            self.block.extend_from_slice(now);
            if self.block.len() == BLOCK_BYTES {
                self.end_block()?;
            }
            bytes = later;
        }
        Ok(())
    }

    /// An empty frame marks the end.
    pub fn finish(mut self) -> io::Result<()> {
        if !self.block.is_empty() {
            self.end_block()?;
        }
        self.emit_frame(&[])?;
        self.out.flush()
    }

    fn end_block(&mut self) -> io::Result<()> {
        let frame = zstd::bulk::compress(&self.block, LEVEL)?;
        self.block.clear();
        self.emit_frame(&frame)
    }

    fn emit_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        self.emit(&checked(frame.len() as u32))?;
        self.emit(frame)?;
        self.emit(self.hasher.finalize().as_bytes())
    }

    fn emit(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.out.write_all(bytes)
    }
}

pub(super) struct BlockReader<R> {
    input: R,
    hasher: blake3::Hasher,
    block: Vec<u8>,
    consumed: usize,
}

impl<R: Read> BlockReader<R> {
    pub fn begin(mut input: R) -> Result<Self> {
        let mut magic = Vec::new();
        (&mut input).take(MAGIC.len() as u64).read_to_end(&mut magic).map_err(ExportError::Read)?;
        let wrong = magic.iter().zip(MAGIC).filter(|(found, expected)| found != expected).count();
        match (wrong, magic.len()) {
            (0, 16) => {}
            (0, 1..) => return Err(ExportError::Truncated),
            (1, 16) => return Err(ExportError::Altered),
            _ => return Err(ExportError::NotAnExport),
        }
        let mut reader =
            BlockReader { input, hasher: blake3::Hasher::new(), block: Vec::new(), consumed: 0 };
        reader.hasher.update(MAGIC);
        for (what, known) in [("format", VERSION), ("event", EVENT_VERSION)] {
            let found = reader.number()?;
            if found > known {
                return Err(ExportError::Newer { what, found, known });
            }
        }
        Ok(reader)
    }

    /// The next `length` bytes. Memory grows only as they really arrive.
    pub fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            if self.is_at_end()? {
                return Err(ExportError::Malformed("its last record is incomplete".into()));
            }
            let rest = &self.block[self.consumed..];
            let taken = rest.len().min(length - bytes.len());
            bytes.extend_from_slice(&rest[..taken]);
            self.consumed += taken;
        }
        Ok(bytes)
    }

    /// True once the end mark was read, with nothing after it.
    pub fn is_at_end(&mut self) -> Result<bool> {
        while self.consumed == self.block.len() {
            let frame = self.frame()?;
            if frame.is_empty() {
                return match self.fill(&mut [0]) {
                    Ok(()) => Err(ExportError::TrailingBytes),
                    Err(ExportError::Truncated) => Ok(true),
                    Err(error) => Err(error),
                };
            }
            let block = zstd::bulk::decompress(&frame, BLOCK_BYTES);
            self.block = block.map_err(|error| ExportError::Malformed(error.to_string()))?;
            self.consumed = 0;
        }
        Ok(false)
    }

    fn frame(&mut self) -> Result<Vec<u8>> {
        let length = self.number()? as usize;
        if length > MAX_FRAME_BYTES {
            return Err(ExportError::Malformed(format!("it has a block of {length} bytes")));
        }
        let mut frame = vec![0; length];
        self.fill(&mut frame)?;
        let (expected, mut found) = (self.hasher.finalize(), [0; 32]);
        self.fill(&mut found)?;
        if expected == found { Ok(frame) } else { Err(ExportError::Altered) }
    }

    fn number(&mut self) -> Result<u32> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes)?;
        let number = u64::from_le_bytes(bytes) as u32;
        if checked(number) == bytes { Ok(number) } else { Err(ExportError::Altered) }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.input.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => ExportError::Truncated,
            _ => ExportError::Read(error),
        })?;
        self.hasher.update(bytes);
        Ok(())
    }
}
