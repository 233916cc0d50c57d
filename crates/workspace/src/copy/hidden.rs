//! Finds what `hide` matches in a live directory. It reads names only, since a command waits.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::Result;
use crate::repo::{self, index::Tracked};
use crate::scan::path::{self, GIT, GITIGNORE, as_path};
use crate::scan::rules::{MAX_RULES_BYTES, Patterns};

/// The search goes level by level, and ends after this many names.
pub const MAX_SEARCHED_NAMES: usize = 1_000_000;

pub struct Hidden {
    /// Relative to the project. None is tracked.
    pub paths: Vec<Vec<u8>>,
    pub is_complete: bool,
}

/// A directory to list, with what holds in the one above it.
#[derive(Default, Clone)]
struct Visit {
    path: Vec<u8>,
    repo: Option<Rc<Repo>>,
    /// Each `.gitignore` above, and where paths relative to it begin.
    ignores: Vec<Rc<(usize, Patterns)>>,
    is_ignored: bool,
    /// It matches, but holds tracked files, so its other files are hidden one by one.
    is_hidden: bool,
}

struct Repo {
    git_dir: PathBuf,
    /// Where paths relative to its top begin.
    at: usize,
    tracked: OnceCell<Tracked>,
}

impl Repo {
    fn tracks(&self, path: &[u8], is_dir: bool) -> Result<bool> {
        if self.tracked.get().is_none() {
            let limit = repo::index::MAX_INDEX_BYTES;
            let read = Tracked::load(|name| Ok(repo::read_file(&self.git_dir.join(name), limit)))?;
            self.tracked.get_or_init(|| read);
        }
        Ok(self.tracked.get().is_some_and(|tracked| tracked.covers(&path[self.at..], is_dir)))
    }
}

/// Of an ignored directory, such as `node_modules`, only the top is searched, unless a pattern
/// names a path further in. `skipped` directories are not entered.
pub fn find(root: &Path, patterns: &[String], skipped: &[&[u8]]) -> Result<Hidden> {
    let hide = Patterns::parse(patterns.join("\n").as_bytes());
    let is_named = |dir: &[u8]| {
        let mut spelled = patterns.iter().map(|it| it.trim_start_matches('/').as_bytes());
        spelled.any(|it| it.strip_prefix(dir).is_some_and(|rest| rest.starts_with(b"/")))
    };
    let mut queue = VecDeque::from_iter((!patterns.is_empty()).then(Visit::default));
    let (mut paths, mut searched) = (Vec::new(), 0);
    while searched < MAX_SEARCHED_NAMES
        && let Some(mut visit) = queue.pop_front()
    {
        let dir = root.join(as_path(&visit.path));
        let listed = std::fs::read_dir(&dir).into_iter().flatten().flatten();
        let entries: Vec<_> = listed
            .map(|it| {
                (it.file_name().into_encoded_bytes(), it.file_type().is_ok_and(|it| it.is_dir()))
            })
            .collect();
        searched += entries.len();
        visit.read_rules(&dir, &entries);
        for (name, is_dir) in entries.into_iter().filter(|(name, _)| name != GIT) {
            let path = path::join(&visit.path, &name);
            let is_hidden = visit.is_hidden || hide.matches(&path, is_dir);
            if is_hidden && !visit.repo.as_ref().map_or(Ok(false), |it| it.tracks(&path, is_dir))? {
                paths.push(path);
            } else if is_dir
                && !skipped.contains(&path.as_slice())
                && (!visit.is_ignored || is_hidden || is_named(&path))
            {
                let is_ignored = visit.is_ignored || visit.ignores_dir(&path);
                queue.push_back(Visit { path, is_ignored, is_hidden, ..visit.clone() });
            }
        }
    }
    Ok(Hidden { paths, is_complete: queue.is_empty() })
}

impl Visit {
    fn read_rules(&mut self, dir: &Path, entries: &[(Vec<u8>, bool)]) {
        let has = |wanted: &[u8]| entries.iter().any(|(name, _)| name == wanted);
        let at = self.path.len() + usize::from(!self.path.is_empty());
        if has(GIT)
            && let Some(git_dir) = repo::git_dir(dir)
        {
            self.repo = Some(Rc::new(Repo { git_dir, at, tracked: OnceCell::new() }));
            self.ignores.clear();
        }
        if has(GITIGNORE)
            && let Some(text) = repo::read_file(&dir.join(as_path(GITIGNORE)), MAX_RULES_BYTES)
        {
            self.ignores.push(Rc::new((at, Patterns::parse(&text))));
        }
    }

    fn ignores_dir(&self, path: &[u8]) -> bool {
        self.ignores.iter().rev().find_map(|it| it.1.decide(&path[it.0..], true)) == Some(true)
    }
}
