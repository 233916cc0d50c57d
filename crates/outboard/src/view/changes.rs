//! Changed files, applied files and patches.

use std::io::{self, Write};

use outboard_runtime::service::{Applied, ChangeKind, FileChange};

use crate::term::units::counted;
use crate::term::{self, Line, Style, decode};

/// A patch's line is shown in pieces of this size, so that an endless one takes no more memory.
const MAX_PATCH_LINE_BYTES: usize = 1 << 20;

fn file(kind: ChangeKind, path: &[u8]) -> Line {
    let (style, letter) = match kind {
        ChangeKind::Added => (Style::Green, "  A "),
        ChangeKind::Modified => (Style::Yellow, "  M "),
        ChangeKind::Deleted => (Style::Red, "  D "),
    };
    Line::of(style, letter).and(Style::Plain, decode(path))
}

fn counts(added: u64, removed: u64) -> Line {
    Line::of(Style::Green, format!("+{added}")).and(Style::Red, format!(" -{removed}"))
}

/// A total, and then at most `most` files.
pub fn stat(changes: &[FileChange], most: usize) -> Vec<Line> {
    if changes.is_empty() {
        return vec![Line::of(Style::Dim, "No files changed.")];
    }
    let sum = |count: fn(&FileChange) -> u64| changes.iter().map(count).sum();
    let total = Line::plain(format!("{} changed, ", counted(changes.len(), "file")));
    let mut lines = vec![counts(sum(|it| it.added), sum(|it| it.removed)).after(&total)];
    let row = |change: &FileChange| match change.binary {
        true => vec![file(change.kind, &change.path), Line::of(Style::Dim, "binary")],
        false => vec![file(change.kind, &change.path), counts(change.added, change.removed)],
    };
    lines.extend(term::table(changes.iter().take(most).map(row).collect()));
    if changes.len() > most {
        lines.push(Line::of(Style::Dim, format!("  … and {} more", changes.len() - most)));
    }
    lines
}

pub fn written(applied: &Applied) -> Vec<Line> {
    applied.written.iter().map(|(path, kind)| file(*kind, path)).collect()
}

/// The files that deserve a look after an apply.
pub fn cautions(applied: &Applied) -> Vec<Line> {
    let groups = [
        (&applied.merged, "Merged with your own edits:"),
        (&applied.self_running, "Other tools run these by themselves, so read them first:"),
    ];
    let mut lines = Vec::new();
    for (paths, title) in groups.into_iter().filter(|(paths, _)| !paths.is_empty()) {
        lines.push(Line::of(Style::Yellow, title));
        lines.extend(paths.iter().map(|path| Line::plain(format!("  {}", decode(path)))));
    }
    lines
}

/// Writes a patch to stdout, escaped and in colour.
#[derive(Default)]
pub struct PatchPainter {
    line: Vec<u8>,
    in_hunk: bool,
}

impl PatchPainter {
    fn paint(&mut self) -> Line {
        let bytes = std::mem::take(&mut self.line);
        let text = decode(bytes.strip_suffix(b"\n").unwrap_or(&bytes));
        self.in_hunk = text.starts_with("@@") || (self.in_hunk && !text.starts_with("diff "));
        Line::of(if self.in_hunk { Style::of_diff(&text) } else { Style::Bold }, text)
    }
}

impl Write for PatchPainter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") || self.line.len() >= MAX_PATCH_LINE_BYTES {
                lines.push(self.paint());
            }
        }
        term::out(lines).map_err(|failure| io::Error::other(failure.message))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
