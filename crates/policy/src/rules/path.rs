//! Path patterns in gitignore syntax, matched against paths that are normalised lexically.
//!
//! The project has two names inside a sandbox: `/workspace` and its host path. Paths and patterns
//! are both brought to the first, so that a rule holds under either.

use std::collections::HashMap;

use super::Places;
use super::segment::{self, Segment};

const WORKSPACE: &str = "workspace";

/// What a tool does to a file, and so which rules bind it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Edit,
}

impl Access {
    pub fn of_tool(tool: &str) -> Option<Access> {
        match tool {
            "Read" | "Grep" | "Glob" => Some(Access::Read),
            "Edit" | "Write" | "MultiEdit" | "NotebookEdit" => Some(Access::Edit),
            _ => None,
        }
    }
}

/// Refuses a pattern that could not mean what its author hoped.
pub fn check(pattern: &str) -> Result<(), String> {
    if pattern.starts_with('!') {
        return Err("`!` makes no exception, since deny beats allow; narrow the other rule".into());
    }
    segment::expand_braces(pattern).map(drop)
}

fn names(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !name.is_empty() && *name != ".")
}

impl Places {
    /// The names along `path` from the root, with the project called `workspace`.
    pub(super) fn resolve<'a>(&'a self, cwd: &[&'a str], path: &'a str) -> Vec<&'a str> {
        let (mut resolved, rest) = match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                (names(&self.home).collect(), rest)
            }
            _ if path.starts_with('/') => (Vec::new(), path),
            _ => (cwd.to_vec(), path),
        };
        for name in names(rest) {
            match name {
                ".." => drop(resolved.pop()),
                _ => resolved.push(name),
            }
        }
        resolved
    }

    pub(super) fn canonical<'a>(&'a self, cwd: &[&'a str], path: &'a str) -> Vec<&'a str> {
        let mut resolved = self.resolve(cwd, path);
        let project: Vec<&str> = names(&self.project).collect();
        if self.has_second_name() && resolved.starts_with(&project) {
            resolved.splice(..project.len(), [WORKSPACE]);
        }
        resolved
    }

    /// A host path in or around `/workspace` cannot also be mounted under its own name.
    fn has_second_name(&self) -> bool {
        names(&self.project).next().is_some_and(|first| first != WORKSPACE)
    }
}

#[derive(Debug)]
struct Pattern {
    /// Starts at the project or the working directory, not at the root.
    relative: bool,
    segments: Vec<Segment>,
    rule: usize,
}

/// Patterns, each filed under a name or an extension that its matches must hold.
#[derive(Debug, Default)]
pub struct PathIndex {
    patterns: Vec<Pattern>,
    by_key: HashMap<String, Vec<usize>>,
}

impl PathIndex {
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn first_rule(&self) -> Option<usize> {
        self.patterns.first().map(|pattern| pattern.rule)
    }

    pub fn add(&mut self, pattern: &str, rule: usize, restricts: bool, places: &Places) {
        let first = self.patterns.len();
        for pattern in segment::expand_braces(pattern).unwrap_or_default() {
            let below = |base: &str, rest: &str| segment::parse(names(base), rest);
            if let Some(rest) = pattern.strip_prefix("//") {
                self.add_absolute(below("", rest), rule, places);
            } else if pattern == "~" || pattern.starts_with("~/") {
                self.add_absolute(below(&places.home, &pattern[1..]), rule, places);
            } else if pattern.starts_with('/') {
                // One slash means the project, though it is often typed for the root.
                let in_workspace = names(&pattern).next() == Some(WORKSPACE);
                if restricts || in_workspace {
                    self.add_absolute(below("", &pattern), rule, places);
                }
                self.insert(false, below(WORKSPACE, &pattern), rule);
            } else if names(&pattern).next() == Some("..") {
                self.add_absolute(below(&places.project, &pattern), rule, places);
            } else if pattern == "." || pattern.trim_end_matches('/').contains('/') {
                self.insert(true, below("", &pattern), rule);
            } else {
                self.insert(true, below("", &format!("**/{pattern}")), rule);
            }
        }
        self.add_twins(first, places);
    }

    /// Makes the patterns from `first` on hold under every name of a directory that has several.
    fn add_twins(&mut self, first: usize, places: &Places) {
        let mut added = Vec::new();
        for Pattern { relative, segments, rule } in &self.patterns[first..] {
            let mut whole = segment::parse(relative.then_some(WORKSPACE).into_iter(), "");
            whole.extend_from_slice(segments);
            for twins in &places.twins {
                let dirs: Vec<Vec<&str>> = twins.iter().map(|dir| names(dir).collect()).collect();
                for rest in dirs.iter().flat_map(|dir| segment::remainders(&whole, dir)) {
                    for dir in &dirs {
                        let twin = [&segment::parse(dir.iter().copied(), ""), rest].concat();
                        let twin = (twin, *rule);
                        if !added.contains(&twin) {
                            added.push(twin);
                        }
                    }
                }
            }
        }
        added.into_iter().for_each(|(segments, rule)| self.insert(false, segments, rule));
    }

    fn add_absolute(&mut self, segments: Vec<Segment>, rule: usize, places: &Places) {
        if places.has_second_name() {
            let project: Vec<&str> = names(&places.project).collect();
            for rest in segment::remainders(&segments, &project) {
                let inside = [&[Segment::Name(WORKSPACE.to_owned())], rest].concat();
                self.insert(false, inside, rule);
            }
        }
        self.insert(false, segments, rule);
    }

    fn insert(&mut self, relative: bool, segments: Vec<Segment>, rule: usize) {
        let crowd = |key: &&str| self.by_key.get(*key).map_or(0, Vec::len);
        let key = segments.iter().rev().filter_map(Segment::key).min_by_key(crowd).unwrap_or("");
        self.by_key.entry(key.to_owned()).or_default().push(self.patterns.len());
        self.patterns.push(Pattern { relative, segments, rule });
    }

    /// The first rule that matches `path` or a directory above it. Relative patterns start at the
    /// project, so that `cd` does not escape them, and also at `cwd` if one is given.
    pub fn find(&self, path: &[&str], cwd: Option<&[&str]>) -> Option<usize> {
        let extensions = path.iter().filter_map(|name| segment::extension(name));
        let mut keys: Vec<&str> = path.iter().copied().chain(extensions).chain([""]).collect();
        keys.sort_unstable();
        keys.dedup();
        let matches = |pattern: &&Pattern| match pattern.relative {
            false => segment::covers(&pattern.segments, path),
            true => [Some(&[WORKSPACE][..]), cwd]
                .into_iter()
                .filter_map(|base| path.strip_prefix(base?))
                .any(|rest| segment::covers(&pattern.segments, rest)),
        };
        let filed = keys.into_iter().filter_map(|key| self.by_key.get(key)).flatten();
        filed.map(|index| &self.patterns[*index]).filter(matches).map(|found| found.rule).min()
    }

    /// Absolute globs that match what [`Self::find`] does, under both names of the project.
    pub fn globs(&self, cwd: &[&str], places: &Places) -> Vec<String> {
        let mut globs = Vec::new();
        for pattern in &self.patterns {
            let bases: &[&[&str]] = if pattern.relative { &[&[WORKSPACE], cwd] } else { &[&[]] };
            for base in bases {
                let mut whole = segment::parse(base.iter().copied(), "");
                whole.extend_from_slice(&pattern.segments);
                globs.extend(segment::globs(&whole));
                if places.has_second_name() && whole.first().is_some_and(|s| s.is(WORKSPACE)) {
                    whole.splice(..1, segment::parse(names(&places.project), ""));
                    globs.extend(segment::globs(&whole));
                }
            }
        }
        globs
    }
}
