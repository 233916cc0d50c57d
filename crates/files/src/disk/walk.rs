//! Walking a directory on several threads, past what git ignores.

use std::fs::{self, File};
use std::path::Path;

use ignore::gitignore::Gitignore;
use ignore::{WalkBuilder, WalkState};
use rustix::fs::OFlags;

use super::open_without_blocking;
use crate::gaps::SharedGaps;
use crate::source::{Step, Visit, Visitor};
use crate::{Result, lock};

pub fn walk<'v>(
    root: &Path,
    gaps: &SharedGaps,
    visitor: &dyn Fn() -> Visitor<'v, File>,
) -> Result<()> {
    // The walk follows no symlink below its root.
    let real_root = &root.canonicalize()?;
    walker(root, gaps.clone()).build_parallel().run(|| {
        let mut visitor = visitor();
        Box::new(move |entry| {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    // The others are about odd lines in ignore files, which git passes over too.
                    if error.is_io() {
                        lock(gaps).add(error.to_string());
                    }
                    return WalkState::Continue;
                }
            };
            let (path, Some(kind), 1..) = (entry.path(), entry.file_type(), entry.depth()) else {
                return WalkState::Continue;
            };
            let real = &real_root.join(path.strip_prefix(root).unwrap_or(path));
            let open: &dyn Fn() -> Result<File> =
                &|| Ok(open_without_blocking(path, OFlags::RDONLY | OFlags::NOFOLLOW)?);
            let open = kind.is_file().then_some(open);
            match visitor(Visit { path, real, is_dir: kind.is_dir(), open }) {
                Step::Continue => WalkState::Continue,
                Step::Skip => WalkState::Skip,
                Step::Quit => WalkState::Quit,
            }
        })
    });
    Ok(())
}

fn walker(root: &Path, gaps: SharedGaps) -> WalkBuilder {
    let real = root.canonicalize().unwrap_or_else(|_| root.to_owned());
    let repository = real.ancestors().find(|dir| dir.join(".git").exists());
    let obey_rules = !is_ignored(&real, repository) && !real.ancestors().any(has_special_rules);
    let mut walker = WalkBuilder::new(root);
    walker
        .standard_filters(obey_rules)
        .hidden(false)
        .git_global(obey_rules && repository.is_some())
        .current_dir(repository.unwrap_or(root))
        // Inside a repository this keeps out the ignore files of the directories above it.
        .require_git(repository.is_some());
    if obey_rules {
        walker.filter_entry(move |entry| {
            let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
            let blocked = is_dir && has_special_rules(entry.path());
            if blocked {
                let dir = entry.path().display();
                lock(&gaps).add(format!("{dir}: its ignore file is special. Name it in `path`."));
            }
            !blocked
        });
    }
    walker
}

/// The walker opens ignore files itself, and would wait for ever on a pipe.
fn has_special_rules(dir: &Path) -> bool {
    let is_special = |file: fs::Metadata| !file.is_file() && !file.is_dir();
    [".gitignore", ".ignore"].iter().any(|name| fs::metadata(dir.join(name)).is_ok_and(is_special))
}

/// Is all of `dir` ignored? Then whoever names it wants what is there, `node_modules/x/dist` too.
fn is_ignored(dir: &Path, repository: Option<&Path>) -> bool {
    if repository == Some(dir) {
        return false;
    }
    // Asking about a file in it also catches `build/*`, and the `*` in a virtualenv's own file.
    let any_file = dir.join("\u{1}");
    (dir.ancestors())
        .take_while(|above| repository.is_none_or(|top| above.starts_with(top)))
        .map(|above| above.join(".gitignore"))
        .filter(|file| file.is_file())
        .find_map(|file| {
            let (rules, _) = Gitignore::new(file);
            let verdict = rules.matched_path_or_any_parents(&any_file, false);
            (!verdict.is_none()).then_some(verdict.is_ignore())
        })
        .unwrap_or(false)
}
