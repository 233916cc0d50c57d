//! Comparing and merging lines. They are bytes: no encoding or line ending is assumed.

use std::io::{self, Write};
use std::ops::Range;

use imara_diff::{Algorithm, Diff, Hunk, InternedInput, Token};
use outboard_core::blob::BlobRead;

use crate::Result;
use crate::content::Content;

/// A larger file is treated as binary, as is one with a NUL byte.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// The most lines that one side of a merge may add and remove. The cost grows with its square.
pub const MAX_MERGE_LINES: u64 = 50_000;

const CONTEXT_LINES: u32 = 3;

/// `None` if the file is binary.
pub fn load(blobs: &dyn BlobRead, content: &Content) -> Result<Option<Vec<u8>>> {
    if content.size > MAX_TEXT_BYTES {
        return Ok(None);
    }
    Ok(Some(content.read(blobs)?).filter(|bytes| !bytes.contains(&0)))
}

/// Lines added and removed.
pub fn count(old: &[u8], new: &[u8]) -> (u64, u64) {
    let diff = Diff::compute(Algorithm::Myers, &InternedInput::new(old, new));
    (diff.count_additions().into(), diff.count_removals().into())
}

pub enum Unmergeable {
    Overlap,
    TooManyLines,
}

pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<Vec<u8>, Unmergeable> {
    for side in [ours, theirs] {
        let (added, removed) = count(base, side);
        if added + removed > MAX_MERGE_LINES {
            return Err(Unmergeable::TooManyLines);
        }
    }
    diffy::merge_bytes(base, ours, theirs).map_err(|_| Unmergeable::Overlap)
}

/// The `@@` sections of a unified diff.
pub fn write_hunks(old: &[u8], new: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let input = InternedInput::new(old, new);
    let hunks: Vec<Hunk> = Diff::compute(Algorithm::Myers, &input).hunks().collect();
    let write_lines = |out: &mut dyn Write, sign: u8, side: &[Token], lines: Range<u32>| {
        side[lines.start as usize..lines.end as usize].iter().try_for_each(|&token| {
            let line = input.interner[token];
            out.write_all(&[sign])?;
            out.write_all(line)?;
            match line.last() {
                Some(b'\n') => Ok(()),
                _ => out.write_all(b"\n\\ No newline at end of file\n"),
            }
        })
    };
    for near in hunks.chunk_by(|a, b| b.before.start - a.before.end <= 2 * CONTEXT_LINES) {
        let (first, last) = (&near[0], &near[near.len() - 1]);
        let lead = first.before.start.min(CONTEXT_LINES);
        let trail = (input.before.len() as u32 - last.before.end).min(CONTEXT_LINES);
        let before = first.before.start - lead..last.before.end + trail;
        let after = first.after.start - lead..last.after.end + trail;
        writeln!(out, "@@ -{} +{} @@", span(&before), span(&after))?;
        let mut line = before.start;
        for hunk in near {
            write_lines(out, b' ', &input.before, line..hunk.before.start)?;
            write_lines(out, b'-', &input.before, hunk.before.clone())?;
            write_lines(out, b'+', &input.after, hunk.after.clone())?;
            line = hunk.before.end;
        }
        write_lines(out, b' ', &input.before, line..before.end)?;
    }
    Ok(())
}

fn span(lines: &Range<u32>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}
