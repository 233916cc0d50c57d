//! Which paths belong in a tree: git's ignore rules, its index, and the `hide` list.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bstr::ByteSlice;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};

use super::manifest::Dir;
use super::path::{self, GIT, SESSION, WORKSPACE};
use crate::Result;
use crate::repo::index::Tracked;

/// A longer `.gitignore` or exclude file is not obeyed.
pub const MAX_RULES_BYTES: u64 = 4 << 20;

/// The lines of one file in `.gitignore` syntax.
#[derive(Debug, Default)]
pub struct Patterns(Vec<Pattern>);

impl Patterns {
    pub fn parse(text: &[u8]) -> Patterns {
        Patterns(gix_ignore::parse(text, false).map(|(pattern, ..)| pattern).collect())
    }

    /// What the last matching line says, for a path relative to the file's directory.
    pub fn decide(&self, path: &[u8], is_dir: bool) -> Option<bool> {
        let name_at = path.rfind_byte(b'/').map(|slash| slash + 1);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let (path, is_dir) = (path.as_bstr(), Some(is_dir));
        let mut lines = self.0.iter().rev();
        lines
            .find(|it| it.matches_repo_relative_path(path, name_at, is_dir, Case::Sensitive, mode))
            .map(|pattern| !pattern.is_negative())
    }

    pub fn matches(&self, path: &[u8], is_dir: bool) -> bool {
        self.decide(path, is_dir) == Some(true)
    }

    /// Virtualenvs and caches ignore themselves this way, with a `.gitignore` of their own.
    pub fn ignore_everything(&self) -> bool {
        self.0.iter().any(|pattern| pattern.text == "*" && self.matches(b"any", false))
            && !self.0.iter().any(Pattern::is_negative)
    }
}

/// The rules that hold in every directory of the workspace.
#[derive(Debug, Default)]
pub struct Rules {
    pub hide: Patterns,
    /// The user's global excludes.
    pub global: Patterns,
    /// Outboard's own directories, where they lie in the project.
    pub exclude: Vec<Vec<u8>>,
}

/// The rules that a repository keeps in its git directory.
#[derive(Debug, Default)]
pub struct RepoRules {
    pub tracked: Tracked,
    pub exclude: Patterns,
}

/// Reads the rules of the repository whose top is at a path. `None` if there is none after all.
pub type OpenRepo<'a> = &'a mut dyn FnMut(&[u8]) -> Result<Option<Arc<RepoRules>>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Include,
    /// It matches `hide`, but git tracks it.
    Exposed,
    Ignored,
    Hidden,
    Skip,
}

/// The rules in force in one directory.
#[derive(Default)]
pub struct Scope {
    /// The directory's `.gitignore`, and where paths relative to it begin.
    own: (usize, Patterns),
    /// Up to the top of the repository.
    parent: Option<Rc<Scope>>,
    repo: Option<(usize, Arc<RepoRules>)>,
    /// Which of the repository's tracked paths are below this directory.
    tracked: Range<usize>,
    ignored: bool,
    hidden: bool,
    place: Place,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Place {
    #[default]
    Project,
    GitDir,
    Session,
}

impl Scope {
    pub fn verdict(&self, rules: &Rules, path: &[u8], is_dir: bool) -> Verdict {
        match self.place {
            // A lock that came back with a checkpoint would never be released.
            Place::GitDir if !is_dir && path.ends_with(b".lock") => return Verdict::Skip,
            Place::GitDir | Place::Session => return Verdict::Include,
            Place::Project => {}
        }
        if rules.exclude.iter().any(|excluded| excluded == path) {
            return Verdict::Skip;
        }
        let name = path::split(path).1;
        match (self.tracks(path, is_dir), self.hides(rules, path, is_dir)) {
            (true, true) if !is_dir => Verdict::Exposed,
            (true, _) => Verdict::Include,
            (false, true) => Verdict::Hidden,
            // These two decide what is ignored, so a tree must hold them to be restored faithfully.
            _ if name == GIT || name == path::GITIGNORE => Verdict::Include,
            _ if self.ignores(rules, path, is_dir) => Verdict::Ignored,
            _ => Verdict::Include,
        }
    }

    /// Whether this scope's directory, at `path`, is one whose own `.gitignore` covers it all.
    pub fn ignores_itself(&self, path: &[u8]) -> bool {
        let parent = self.parent.as_ref();
        parent.is_some_and(|parent| self.own.1.ignore_everything() && !parent.tracks(path, true))
    }

    fn tracks(&self, path: &[u8], is_dir: bool) -> bool {
        self.repo.as_ref().is_some_and(|(at, repo)| {
            repo.tracked.covers_among(self.tracked.clone(), &path[*at..], is_dir)
        })
    }

    fn hides(&self, rules: &Rules, path: &[u8], is_dir: bool) -> bool {
        self.hidden || rules.hide.matches(path::in_area(path), is_dir)
    }

    fn ignores(&self, rules: &Rules, path: &[u8], is_dir: bool) -> bool {
        let in_repo = self.repo.as_ref().map_or(path::in_area(path), |(at, _)| &path[*at..]);
        self.ignored
            || std::iter::successors(Some(self), |scope| scope.parent.as_deref())
                .find_map(|scope| scope.own.1.decide(&path[scope.own.0..], is_dir))
                .or_else(|| self.repo.as_ref()?.1.exclude.decide(in_repo, is_dir))
                .or_else(|| rules.global.decide(in_repo, is_dir))
                .unwrap_or(false)
    }
}

/// Works out scopes from the top down, each one once.
pub struct Scopes<'a> {
    pub rules: &'a Rules,
    open_repo: OpenRepo<'a>,
    known: HashMap<Vec<u8>, Rc<Scope>>,
}

impl<'a> Scopes<'a> {
    pub fn new(rules: &'a Rules, open_repo: OpenRepo<'a>) -> Scopes<'a> {
        Scopes { rules, open_repo, known: HashMap::new() }
    }

    /// The scope of a directory that `dirs` knows, as it knows all above it.
    pub fn of<'d>(
        &mut self,
        path: &[u8],
        dirs: &dyn Fn(&[u8]) -> Option<&'d Dir>,
    ) -> Result<Rc<Scope>> {
        if let Some(scope) = self.known.get(path) {
            return Ok(scope.clone());
        }
        let gitignore = dirs(path).map_or(b"".as_slice(), |dir| &dir.gitignore);
        self.enter(path, gitignore, dirs(path).is_some_and(|dir| dir.get(GIT).is_some()), dirs)
    }

    /// The scope of a directory that has just been listed.
    pub fn enter<'d>(
        &mut self,
        path: &[u8],
        gitignore: &[u8],
        has_git: bool,
        dirs: &dyn Fn(&[u8]) -> Option<&'d Dir>,
    ) -> Result<Rc<Scope>> {
        let scope = if path.starts_with(SESSION) {
            Scope { place: Place::Session, ..Scope::default() }
        } else if path.split_str("/").any(|name| name == GIT) {
            Scope { place: Place::GitDir, ..Scope::default() }
        } else {
            let at = path.len() + 1;
            let mut scope = Scope { own: (at, Patterns::parse(gitignore)), ..Scope::default() };
            if has_git {
                scope.repo = (self.open_repo)(path)?.map(|repo| (at, repo));
                scope.tracked = scope.repo.as_ref().map_or(0..0, |(_, repo)| repo.tracked.all());
            }
            if path != WORKSPACE {
                let parent = self.of(path::split(path).0, dirs)?;
                scope.hidden = parent.hides(self.rules, path, true);
                if scope.repo.is_none() {
                    scope.ignored = parent.ignores(self.rules, path, true);
                    scope.repo = parent.repo.clone();
                    if let Some((top, repo)) = &scope.repo {
                        scope.tracked = repo.tracked.below(parent.tracked.clone(), &path[*top..]);
                    }
                    scope.parent = Some(parent);
                }
            }
            scope
        };
        let scope = Rc::new(scope);
        self.known.insert(path.to_vec(), scope.clone());
        Ok(scope)
    }
}
