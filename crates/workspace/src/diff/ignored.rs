//! New paths that are in a checkpoint although its own rules ignore them.
//!
//! A checkpoint keeps what an earlier one had, so that a new ignore rule is never a deletion. It may
//! thus hold a `node_modules` that was installed before its rule was written, or the user's own,
//! after a `git stash` took the rule away for one step. Neither is a change to the project.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use outboard_core::Hash;
use outboard_core::blob::BlobRead;

use super::delta::{self, Delta, Item};
use crate::Result;
use crate::repo::index::{MAX_INDEX_BYTES, Tracked};
use crate::scan::path::{self, GIT, GITIGNORE, WORKSPACE};
use crate::scan::rules::{MAX_RULES_BYTES, Patterns, RepoRules, Rules, Scope, Scopes, Verdict};
use crate::tree::{self, Node, Tree};

/// The differences between two checkpoints, sorted into changes and ignored additions.
pub struct Sifted {
    pub changes: Vec<Delta>,
    pub ignored: HashSet<Vec<u8>>,
}

pub fn sift(blobs: &dyn BlobRead, from: &Hash, to: &Hash) -> Result<Sifted> {
    let rules = Rules::default();
    let mut open_repo = |top: &[u8]| repo_rules(blobs, to, top).map(Some);
    let scopes = Scopes::new(&rules, &mut open_repo);
    let mut judge = Judge { blobs, checkpoint: to, scopes, dirs: HashMap::new() };
    let mut sifted = Sifted { changes: Vec::new(), ignored: HashSet::new() };
    for delta in delta::between(blobs, from, to)? {
        let is_dir = delta.new.as_ref().is_some_and(Item::is_dir);
        if delta.old.is_none()
            && (sifted.ignored.contains(path::split(&delta.path).0)
                || judge.ignores(&path::join(WORKSPACE, &delta.path), is_dir)?)
        {
            sifted.ignored.insert(delta.path);
        } else {
            sifted.changes.push(delta);
        }
    }
    Ok(sifted)
}

impl Sifted {
    /// What these changes, from `from` to `to`, add to those from `from` to `earlier`. A path that
    /// is ignored now is left as it is, and one that was ignored then is new.
    pub fn since(
        &self,
        blobs: &dyn BlobRead,
        [from, earlier, to]: [&Hash; 3],
    ) -> Result<Vec<Delta>> {
        let skipped = sift(blobs, from, earlier)?.ignored;
        let mut news = delta::between(blobs, earlier, to)?;
        news.retain(|it| !skipped.contains(&it.path) && !self.ignored.contains(&it.path));
        news.extend(self.changes.iter().filter(|it| skipped.contains(&it.path)).cloned());
        let is_slash = |byte: &u8| *byte == b'/';
        news.sort_by(|a, b| a.path.split(is_slash).cmp(b.path.split(is_slash)));
        Ok(news)
    }
}

struct Judge<'a> {
    blobs: &'a dyn BlobRead,
    checkpoint: &'a Hash,
    scopes: Scopes<'a>,
    dirs: HashMap<Vec<u8>, (Rc<Scope>, Rc<Tree>)>,
}

impl Judge<'_> {
    fn ignores(&mut self, path: &[u8], is_dir: bool) -> Result<bool> {
        let (scope, _) = self.dir(path::split(path).0)?;
        Ok(scope.verdict(self.scopes.rules, path, is_dir) == Verdict::Ignored
            || is_dir && self.dir(path)?.0.ignores_itself(path))
    }

    fn dir(&mut self, path: &[u8]) -> Result<(Rc<Scope>, Rc<Tree>)> {
        if let Some(known) = self.dirs.get(path) {
            return Ok(known.clone());
        }
        let node = match path::split(path) {
            (b"", area) => tree::lookup(self.blobs, self.checkpoint, area)?,
            (parent, name) => self.dir(parent)?.1.entries.get(name).cloned(),
        };
        let tree = match node {
            Some(Node::Dir { tree, .. }) => Tree::load(self.blobs, &tree)?,
            _ => Tree::default(),
        };
        let gitignore = read(self.blobs, tree.entries.get(GITIGNORE), MAX_RULES_BYTES)?;
        let has_git = tree.entries.contains_key(GIT);
        let scope = self.scopes.enter(path, &gitignore.unwrap_or_default(), has_git, &|_| None)?;
        Ok(self.dirs.entry(path.to_vec()).or_insert((scope, Rc::new(tree))).clone())
    }
}

fn repo_rules(blobs: &dyn BlobRead, checkpoint: &Hash, top: &[u8]) -> Result<Arc<RepoRules>> {
    let file = |name: &str, limit| {
        let path = [top, b"/.git/", name.as_bytes()].concat();
        read(blobs, tree::lookup(blobs, checkpoint, &path)?.as_ref(), limit)
    };
    Ok(Arc::new(RepoRules {
        tracked: Tracked::load(|name| file(name, MAX_INDEX_BYTES))?,
        exclude: Patterns::parse(&file("info/exclude", MAX_RULES_BYTES)?.unwrap_or_default()),
    }))
}

fn read(blobs: &dyn BlobRead, node: Option<&Node>, limit: u64) -> Result<Option<Vec<u8>>> {
    match node {
        Some(Node::File { content, .. }) if content.size <= limit => content.read(blobs).map(Some),
        _ => Ok(None),
    }
}
