//! Which version brought each line of a file.

use super::{File, Version, align};

/// Fed a path's versions, oldest first. It keeps only the newest text, so a long history can be
/// read in pages.
#[derive(Debug, Default)]
pub struct Blame {
    file: File,
    origins: Vec<u64>,
}

impl Blame {
    /// Conflicts and proposals change nothing.
    pub fn advance(&mut self, version: &Version) {
        if !version.kind.is_visible() {
            return;
        }
        let (old, new) = (bare_lines(&self.file.content), bare_lines(version.content()));
        let (mut origins, mut from) = (Vec::with_capacity(new.len()), 0);
        for hunk in align::hunks(&old, &new) {
            origins.extend(&self.origins[from..hunk.old.start]);
            origins.resize(hunk.new.end, version.number);
            from = hunk.old.end;
        }
        origins.extend(&self.origins[from..]);
        *self = Blame { file: version.file.clone().unwrap_or_default(), origins };
    }

    /// Each line without its ending, after the number of the version that wrote it.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.origins.iter().copied().zip(bare_lines(&self.file.content))
    }
}

/// Ending a line, or changing how it ends, does not make it one's own.
fn bare_lines(text: &[u8]) -> Vec<&[u8]> {
    fn bare(line: &[u8]) -> &[u8] {
        match line {
            [line @ .., b'\r', b'\n'] | [line @ .., b'\n'] => line,
            line => line,
        }
    }
    align::lines(text).into_iter().map(bare).collect()
}
