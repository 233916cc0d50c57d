//! Ignored files: found by a walk that reads nothing, and carried beside the tree.

use outboard_files::scan::Root;
use outboard_wire::scan::{Kind, Listing};

use crate::scan::manifest::{Dir, Entry, Item, Manifest};
use crate::scan::path::{self, GITIGNORE, WORKSPACE};
use crate::scan::read_whole;
use crate::scan::rules::{MAX_RULES_BYTES, Patterns};
use crate::tree::{MAX_DEPTH, MAX_PATHS};

/// An outermost ignored file or directory, with all that is below it.
pub struct Ignored {
    pub path: Vec<u8>,
    entry: Entry,
    dirs: Vec<(Vec<u8>, Dir)>,
    bytes: u64,
    paths: u64,
}

impl Ignored {
    pub fn new(path: Vec<u8>, entry: Entry) -> Ignored {
        let bytes = if entry.is_dir() { 0 } else { entry.stat.size };
        Ignored { path, entry, dirs: Vec::new(), bytes, paths: 1 }
    }

    pub fn is_dir(&self) -> bool {
        self.entry.is_dir()
    }

    /// Only these can lie below the copy. A deeper one would make the directory above it a merged
    /// one, which a rootless overlay cannot rename.
    pub fn fits_a_layer(&self) -> bool {
        self.is_dir() && path::split(&self.path).0 == WORKSPACE
    }

    /// Adds it to a manifest that has the directory above it.
    pub fn graft(self, manifest: &mut Manifest) {
        if let Some(parent) = manifest.dirs.get_mut(path::split(&self.path).0) {
            parent.insert(self.entry);
            manifest.dirs.extend(self.dirs);
        }
    }
}

/// Lists all below each of `found`, except what `skip` names. One that passes `limit` by itself is
/// not followed further.
pub fn explore(
    root: &Root,
    found: &mut [Ignored],
    limit: u64,
    mut skip: impl FnMut(&[u8], bool) -> bool,
) {
    let dirs = found.iter().enumerate().filter(|(_, it)| it.is_dir());
    let mut level: Vec<_> = dirs.map(|(owner, it)| (owner, it.path.clone())).collect();
    while !level.is_empty() {
        let listings =
            root.list_many(&level.iter().map(|it| path::in_area(&it.1)).collect::<Vec<_>>());
        let mut next = Vec::new();
        for ((owner, path), listing) in level.into_iter().zip(listings) {
            let mut dir = Dir { ignored: true, ..Dir::default() };
            if let Listing::Entries { listed_at, entries } = listing
                && path::depth(&path) < MAX_DEPTH
            {
                for entry in entries.into_iter().filter(|entry| entry.stat.kind != Kind::Other) {
                    let entry = Entry::listed(entry.name, entry.stat, Item::Ignored, listed_at);
                    let child = path::join(&path, &entry.name);
                    if skip(&child, entry.is_dir()) {
                        continue;
                    } else if entry.is_dir() {
                        next.push((owner, child));
                    } else {
                        found[owner].bytes += entry.stat.size;
                    }
                    dir.entries.push(entry);
                }
            }
            found[owner].paths += dir.entries.len() as u64;
            found[owner].dirs.push((path, dir));
        }
        next.retain(|(owner, _)| found[*owner].bytes <= limit && found[*owner].paths <= MAX_PATHS);
        level = next;
    }
}

/// Takes out the largest until the rest fit, and returns a note about them.
pub fn trim(found: &mut Vec<Ignored>, limit: u64) -> Option<String> {
    found.sort_by_key(|it| (it.paths > MAX_PATHS, it.bytes));
    let (mut bytes, mut paths) = (0, 0);
    let fits = |it: &&Ignored| {
        (bytes, paths) = (bytes + it.bytes, paths + it.paths);
        limit > 0 && bytes <= limit && paths <= MAX_PATHS
    };
    let left_out = found.split_off(found.iter().take_while(fits).count());
    let left_out: Vec<_> = left_out.into_iter().rev().map(|it| it.path).collect();
    (!left_out.is_empty()).then(|| {
        if limit == 0 {
            return format!(
                "Git-ignored files are left out unless sandbox.ignored_limit in a trusted config \
                 allows them, so these are not in the sandbox and may have to be built or \
                 installed again: {}.",
                name_some(&left_out)
            );
        }
        let limit = match limit >> 20 {
            0 => format!("{limit} bytes"),
            mib @ ..1024 => format!("{mib} MiB"),
            mib => format!("{} GiB", mib >> 10),
        };
        format!(
            "Ignored files are over the limit of {limit} or {MAX_PATHS} paths, so these are not in \
             the sandbox and may have to be built or installed again: {}.",
            name_some(&left_out)
        )
    })
}

/// Whether the directory at `path` has a `.gitignore` that covers all of it.
pub fn ignores_itself(root: &Root, path: &[u8]) -> bool {
    let text = read_whole(root, &path::join(path, GITIGNORE), MAX_RULES_BYTES).ok().flatten();
    text.is_some_and(|text| Patterns::parse(&text).ignore_everything())
}

/// The first few, and how many more there are.
pub fn name_some(paths: &[Vec<u8>]) -> String {
    const NAMED: usize = 8;
    let mut names: Vec<_> = paths.iter().take(NAMED).map(|path| path::show(path)).collect();
    names.extend((paths.len() > NAMED).then(|| format!("and {} more", paths.len() - NAMED)));
    names.join(", ")
}
