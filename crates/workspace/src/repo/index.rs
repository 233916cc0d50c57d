//! Git's index file (gitformat-index(5), versions 2 to 4): which paths it tracks, and its cached
//! `stat` data, which is patched in place so that everything else stays as git wrote it.

use std::ops::Range;

use outboard_wire::scan::Stat;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::Result;

/// A larger index counts as tracking nothing. It would hold about eight million files.
pub const MAX_INDEX_BYTES: u64 = 1 << 30;

const SECOND: i64 = 1_000_000_000;
const HEADER_BYTES: usize = 12;
/// Each entry starts with ten 32-bit fields. These are their offsets.
const CTIME: usize = 0;
const MTIME: usize = 8;
const INODE: usize = 20;
const UID: usize = 28;
const GID: usize = 32;
const SIZE: usize = 36;
const STAT_BYTES: usize = 40;
const EXTENDED_FLAG: u16 = 0x4000;
/// The other extensions are caches that describe the user's own directory, or this very file.
const KEPT_EXTENSIONS: [&[u8]; 4] = [b"TREE", b"REUC", b"link", b"sdir"];

pub struct Index {
    bytes: Vec<u8>,
    hash_bytes: usize,
    paths: Tracked,
    /// Where each entry starts, in the order of `paths`.
    starts: Vec<usize>,
    entries_end: usize,
    /// Each with its signature and length.
    extensions: Vec<Range<usize>>,
}

/// Sorted paths, all in one buffer.
#[derive(Debug, Default, Clone)]
pub struct Tracked {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Tracked {
    /// `read` gives a file of the git directory by name. A damaged index tracks nothing.
    pub fn load(read: impl Fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Tracked> {
        match read("index")?.and_then(Index::parse) {
            Some(index) => index.tracked(read),
            None => Ok(Tracked::default()),
        }
    }

    /// Whether git tracks this path or, for a directory, anything below it.
    pub fn covers(&self, path: &[u8], is_dir: bool) -> bool {
        self.covers_among(self.all(), path, is_dir)
    }

    /// The same for a path in the directory that `among` is [`below`](Self::below), and quicker.
    pub fn covers_among(&self, among: Range<usize>, path: &[u8], is_dir: bool) -> bool {
        let at = self.position(among.clone(), path);
        self.spans.get(at).is_some_and(|span| self.bytes[span.clone()] == *path)
            || is_dir && !self.below(among, path).is_empty()
    }

    /// Where the paths below `dir` are, among those of its parent.
    pub fn below(&self, among: Range<usize>, dir: &[u8]) -> Range<usize> {
        let start = self.position(among.clone(), &[dir, b"/"].concat());
        // '0' is the byte after '/'.
        start..self.position(start..among.end, &[dir, b"0"].concat())
    }

    pub fn all(&self) -> Range<usize> {
        0..self.spans.len()
    }

    fn position(&self, among: Range<usize>, path: &[u8]) -> usize {
        among.start + self.spans[among].partition_point(|span| &self.bytes[span.clone()] < path)
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.spans.iter().map(|span| &self.bytes[span.clone()])
    }

    fn push(&mut self, path: &[u8]) {
        self.spans.push(self.bytes.len()..self.bytes.len() + path.len());
        self.bytes.extend_from_slice(path);
    }
}

impl Index {
    /// The file does not say which hash function it uses, but only one of them makes it add up.
    pub fn parse(bytes: Vec<u8>) -> Option<Index> {
        let index = Index::layout(&bytes, 20).or_else(|| Index::layout(&bytes, 32))?;
        Some(Index { bytes, ..index })
    }

    fn layout(bytes: &[u8], hash_bytes: usize) -> Option<Index> {
        let body = bytes.get(..bytes.len().checked_sub(hash_bytes)?)?;
        let version =
            number(body, 4).filter(|it| body.starts_with(b"DIRC") && (2..=4).contains(it))?;
        let (mut paths, mut starts, mut path) = (Tracked::default(), Vec::new(), Vec::new());
        let mut at = HEADER_BYTES;
        for _ in 0..number(body, 8)? {
            let start = at;
            at += STAT_BYTES + hash_bytes;
            let flags = u16::from_be_bytes(*body.get(at..)?.first_chunk()?);
            at += if flags & EXTENDED_FLAG == 0 { 2 } else { 4 };
            // Version 4 says how much of the previous path to drop; the others start afresh.
            let dropped = if version == 4 { varint(body, &mut at)? } else { path.len() };
            path.truncate(path.len().checked_sub(dropped)?);
            let length = body.get(at..)?.iter().position(|&byte| byte == 0)?;
            path.extend_from_slice(&body[at..at + length]);
            at += length + 1;
            if version != 4 {
                at = start + (at - start).next_multiple_of(8);
            }
            let stated_length = usize::from(flags & 0xfff);
            if stated_length != path.len().min(0xfff) || paths.bytes.len() as u64 > MAX_INDEX_BYTES
            {
                return None;
            }
            paths.push(&path);
            starts.push(start);
        }
        let (entries_end, mut extensions) = (at, Vec::new());
        while at < body.len() {
            let end = at + 8 + number(body, at + 4)? as usize;
            extensions.push(at..end);
            at = end;
        }
        let bytes = Vec::new();
        (at == body.len()).then_some(Index {
            bytes,
            hash_bytes,
            paths,
            starts,
            entries_end,
            extensions,
        })
    }

    /// The name of the file that holds most entries, if this is a split index.
    pub fn shared_file(&self) -> Option<String> {
        let mut extensions = self.extensions.iter().map(|range| &self.bytes[range.clone()]);
        let hash = extensions.find(|it| it.starts_with(b"link"))?.get(8..8 + self.hash_bytes)?;
        let hex: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(format!("sharedindex.{hex}"))
    }

    pub fn tracked(&self, read: impl Fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Tracked> {
        let mut tracked = self.paths.clone();
        if let Some(name) = self.shared_file()
            && let Some(shared) = read(&name)?.and_then(Index::parse)
        {
            shared.paths.iter().for_each(|path| tracked.push(path));
            let Tracked { bytes, spans } = &mut tracked;
            spans.sort_by_key(|span| &bytes[span.clone()]);
        }
        Ok(tracked)
    }

    /// This index, for a copy of its work tree. `copy_of` gives a file's `stat` as it was copied,
    /// and its copy's. Where git would take the original for clean it will take the copy for
    /// clean, and it will read all others. `written_at` is the index's own modification time.
    pub fn for_copy(
        &self,
        written_at: i64,
        mut copy_of: impl FnMut(&[u8]) -> Option<(Stat, Stat)>,
    ) -> Vec<u8> {
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let mut out = Vec::with_capacity(self.bytes.len());
        out.extend_from_slice(&self.bytes[..self.entries_end]);
        for (path, start) in self.paths.iter().zip(&self.starts) {
            let entry = &mut out[*start..start + STAT_BYTES];
            let clean = copy_of(path).filter(|(original, _)| {
                // A file as new as the index may have changed again after git read it.
                original.mtime < written_at
                    && fields(original).iter().all(|(at, value)| number(entry, *at) == Some(*value))
            });
            let mut set = |(at, value): (usize, u32)| {
                entry[at..at + 4].copy_from_slice(&value.to_be_bytes());
            };
            match clean {
                Some((_, copy)) => {
                    fields(&copy).into_iter().chain([(UID, uid), (GID, gid)]).for_each(set)
                }
                None => [CTIME, MTIME].into_iter().for_each(|at| set((at, 0))),
            }
        }
        for extension in self.extensions.iter().map(|range| &self.bytes[range.clone()]) {
            if KEPT_EXTENSIONS.contains(&&extension[..4]) {
                out.extend_from_slice(extension);
            }
        }
        match self.hash_bytes {
            20 => out.extend(Sha1::digest(&out)),
            _ => out.extend(Sha256::digest(&out)),
        }
        out
    }
}

/// Git keeps the low 32 bits of each.
fn fields(stat: &Stat) -> [(usize, u32); 6] {
    [
        (CTIME, stat.ctime.div_euclid(SECOND) as u32),
        (CTIME + 4, stat.ctime.rem_euclid(SECOND) as u32),
        (MTIME, stat.mtime.div_euclid(SECOND) as u32),
        (MTIME + 4, stat.mtime.rem_euclid(SECOND) as u32),
        (INODE, stat.inode as u32),
        (SIZE, stat.size as u32),
    ]
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Git's offset encoding, in which each continuation also adds one.
fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::Tracked;

    #[test]
    fn narrowing_by_directory_finds_what_a_plain_search_finds() {
        let mut dice = fastrand::Rng::with_seed(1);
        // These sort on both sides of "a/".
        let names = ["a", "a.b", "a-", "a0", "b"];
        let mut parts =
            || (0..dice.usize(1..4)).map(|_| names[dice.usize(..5)]).collect::<Vec<_>>();
        for _ in 0..2000 {
            let paths: BTreeSet<_> = (0..12).map(|_| parts().join("/")).collect();
            let mut tracked = Tracked::default();
            paths.iter().for_each(|path| tracked.push(path.as_bytes()));
            let parts = parts();
            let among = (1..parts.len()).fold(tracked.all(), |among, depth| {
                tracked.below(among, parts[..depth].join("/").as_bytes())
            });
            let path = parts.join("/");
            let has_below = paths.iter().any(|it| it.starts_with(&format!("{path}/")));
            for is_dir in [false, true] {
                let expected = paths.contains(&path) || is_dir && has_below;
                let found = tracked.covers_among(among.clone(), path.as_bytes(), is_dir);
                assert_eq!(found, expected, "{path} in {paths:?}");
            }
        }
    }
}
