//! Glob: the newest files whose paths match a pattern.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ffi::OsString;
use std::fs::{self, FileType};
use std::io;
use std::path::{Path, PathBuf};

use super::{Gaps, Guard, paths};
use crate::listing::MAX_REPLY_BYTES;
use crate::pattern::{Pattern, States};
use crate::{Error, Result, Stop};

/// The most paths in a reply.
const MAX_PATHS: usize = 100;
/// The most bytes of paths in a reply, which leaves room for the notes after them.
const MAX_PATH_BYTES: usize = MAX_REPLY_BYTES - 2_000;

pub fn run(glob: &str, root: &Path, cwd: &Path, guard: &Guard, stop: Stop) -> Result<String> {
    let (glob, root) = match glob.strip_prefix("~/") {
        Some(rest) => (rest, paths::resolve("~", cwd)?),
        None => (glob, root.to_owned()),
    };
    let pattern = Pattern::new(glob)?;
    if !fs::metadata(&root)?.is_dir() {
        return Err(Error::NotDirectory);
    }
    let (relative, absolute) = pattern.start();
    let mut pending = vec![(root, relative), (PathBuf::from("/"), absolute)];
    let mut newest = BinaryHeap::new();
    let (mut total, mut gaps) = (0, Gaps::default());
    'walk: while let Some((dir, states)) = pending.pop() {
        let entries = candidates(&pattern, &states, &dir).unwrap_or_else(|error| {
            gaps.add(format!("{}: {error}", dir.display()));
            BTreeMap::new()
        });
        for (name, kind) in entries {
            if stop.is_due() {
                gaps.timed_out = true;
                break 'walk;
            }
            let next = pattern.step(&states, &name, kind.is_dir());
            let path = dir.join(name);
            let is_dir = kind.is_dir() || kind.is_symlink() && path.is_dir();
            if !(if is_dir { pattern.can_continue(&next) } else { pattern.is_match(&next) }) {
                continue;
            }
            if guard.forbids(&path) {
                gaps.guarded += 1;
            } else if is_dir {
                pending.push((path, next));
            } else {
                let modified = fs::symlink_metadata(&path).and_then(|file| file.modified());
                total += 1;
                newest.push((Reverse(modified.ok()), path));
                if newest.len() > MAX_PATHS {
                    newest.pop();
                }
            }
        }
    }
    let names = newest.into_sorted_vec().into_iter().map(|(_, path)| paths::display(&path, cwd));
    let mut reply = report(glob, names, total);
    gaps.append_to(&mut reply, stop);
    Ok(reply)
}

/// The entries of `dir` that may match. It is not listed if the pattern names them all.
fn candidates(
    pattern: &Pattern,
    states: &States,
    dir: &Path,
) -> io::Result<BTreeMap<OsString, FileType>> {
    let mut entries = BTreeMap::new();
    if pattern.needs_listing(states) {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            entries.insert(entry.file_name(), entry.file_type()?);
        }
    }
    for name in pattern.literals(states) {
        if let Ok(entry) = fs::symlink_metadata(dir.join(name)) {
            entries.insert(name.into(), entry.file_type());
        }
    }
    Ok(entries)
}

fn report(glob: &str, names: impl Iterator<Item = String>, total: usize) -> String {
    if total == 0 && glob.contains("**") {
        return "No files found".into();
    }
    if total == 0 {
        return "No files found. Glob lists files only, and only `**/` looks in subdirectories."
            .into();
    }
    let mut bytes = 0;
    let fits = |name: &String| {
        bytes += name.len() + 1;
        bytes <= MAX_PATH_BYTES
    };
    let mut rows: Vec<_> = names.take_while(fits).collect();
    if rows.len() < total {
        let shown = rows.len();
        rows.push(format!(
            "[Showing the newest {shown} of {total} files. Narrow the pattern or the path, or use `find` in Bash.]"
        ));
    }
    rows.join("\n")
}
