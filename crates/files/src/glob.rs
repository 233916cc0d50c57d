//! Glob: the newest files whose paths match a pattern.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::path::{Path, PathBuf};

use outboard_wire::file::{Audience, MAX_SCRIPT_BYTES};

use crate::gaps::Gaps;
use crate::guard::Guard;
use crate::listing::MAX_REPLY_BYTES;
use crate::pattern::Pattern;
use crate::source::{Kind, Source};
use crate::{Error, Result, Stop, paths};

/// The most paths in a reply.
const MAX_PATHS: usize = 100;
/// The most bytes of paths in a reply, which leaves room for the notes after them.
const MAX_PATH_BYTES: usize = MAX_REPLY_BYTES - 2_000;

pub fn run(
    source: &impl Source,
    glob: &str,
    root: &Path,
    cwd: &Path,
    guard: &Guard,
    audience: Audience,
    stop: Stop,
) -> Result<String> {
    let (glob, root) = match glob.strip_prefix("~/") {
        Some(rest) => (rest, source.resolve("~", cwd)?),
        None => (glob, root.to_owned()),
    };
    let pattern = Pattern::new(glob)?;
    if !source.is_dir(&root)? {
        return Err(Error::NotDirectory);
    }
    let (relative, absolute) = pattern.start();
    let mut pending = vec![(root, relative), (PathBuf::from("/"), absolute)];
    let mut newest = BinaryHeap::new();
    let (mut total, mut bytes, mut gaps) = (0, 0, Gaps::default());
    'walk: while let Some((dir, states)) = pending.pop() {
        let entries = source.candidates(&pattern, &states, &dir).unwrap_or_else(|error| {
            gaps.add(format!("{}: {error}", dir.display()));
            BTreeMap::new()
        });
        for (name, kind) in entries {
            if stop.is_due() {
                gaps.timed_out = true;
                break 'walk;
            }
            let next = pattern.step(&states, &name, kind == Kind::Dir);
            let path = dir.join(name);
            let is_dir = kind != Kind::Other;
            if !(if is_dir { pattern.can_continue(&next) } else { pattern.is_match(&next) }) {
                continue;
            }
            if source.is_guarded(&path, guard) {
                gaps.guarded += 1;
            } else if is_dir {
                pending.push((path, next));
            } else {
                (total, bytes) = (total + 1, bytes + path.as_os_str().len() + 1);
                newest.push((Reverse(source.modified(&path)), path));
                match audience {
                    Audience::Model if newest.len() > MAX_PATHS => _ = newest.pop(),
                    Audience::Script if bytes > MAX_SCRIPT_BYTES => {
                        return Err(Error::TooLargeForScript);
                    }
                    _ => {}
                }
            }
        }
    }
    let names = newest.into_sorted_vec().into_iter().map(|(_, path)| paths::display(&path, cwd));
    let reply = match audience {
        Audience::Model => report(glob, names, total),
        Audience::Script => names.collect::<Vec<_>>().join("\n"),
    };
    gaps.append_to(reply, audience, stop)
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
