//! Globs: Glob's pattern, matched one name at a time, and Grep's filters.

use std::ffi::OsStr;
use std::path::Path;

use globset::{Glob, GlobBuilder, GlobMatcher, GlobSet, GlobSetBuilder};
use ignore::types::{Types, TypesBuilder};
use outboard_wire::file::GrepInput;

use crate::{Error, Result};

/// The longest glob.
pub const MAX_GLOB_BYTES: usize = 4096;
/// The most patterns that a glob's braces may stand for.
pub const MAX_ALTERNATIVES: usize = 1024;
const TOO_LARGE: Error =
    Error::GlobTooLarge { bytes: MAX_GLOB_BYTES, alternatives: MAX_ALTERNATIVES };

/// A glob as a small automaton over path components, so that a walk enters only the directories
/// in which something can still match.
#[derive(Debug)]
pub struct Pattern {
    /// Each alternative's parts in turn, closed by `Part::End`.
    parts: Vec<Part>,
    relative: States,
    absolute: States,
}

#[derive(Debug)]
enum Part {
    Literal(String),
    Wildcard(GlobMatcher),
    AnyDepth,
    End,
}

/// How far each alternative has got: indexes of the parts that may match next.
#[derive(Debug, Clone, Default)]
pub struct States(Vec<usize>);

impl Pattern {
    pub fn new(glob: &str) -> Result<Pattern> {
        let (relative, absolute) = Default::default();
        let mut pattern = Pattern { parts: Vec::new(), relative, absolute };
        for alternative in expand_braces(glob)? {
            let start = pattern.parts.len();
            for name in alternative.split('/').filter(|name| !matches!(*name, "" | ".")) {
                pattern.parts.push(match name {
                    "**" => Part::AnyDepth,
                    _ if name.contains(['*', '?', '[', '\\']) => {
                        Part::Wildcard(compile(name)?.compile_matcher())
                    }
                    _ => Part::Literal(name.into()),
                });
            }
            if let Some(Part::AnyDepth) = pattern.parts.last() {
                pattern.parts.push(Part::Wildcard(compile("*")?.compile_matcher()));
            }
            pattern.parts.push(Part::End);
            let is_absolute = alternative.starts_with('/');
            let states = if is_absolute { &mut pattern.absolute } else { &mut pattern.relative };
            states.enter(&pattern.parts, start);
        }
        Ok(pattern)
    }

    /// The states in the searched directory, and those in `/`.
    pub fn start(&self) -> (States, States) {
        (self.relative.clone(), self.absolute.clone())
    }

    /// The states after `name`. `**` passes through it only if it `is_real_dir`, not a symlink.
    pub fn step(&self, states: &States, name: &OsStr, is_real_dir: bool) -> States {
        let by_name_only = name == ".git" || name == "..";
        let mut next = States::default();
        for &at in &states.0 {
            match &self.parts[at] {
                Part::Literal(literal) if name == literal.as_str() => {
                    next.enter(&self.parts, at + 1)
                }
                _ if by_name_only => {}
                // A directory can really be called `[id]`.
                Part::Wildcard(glob) if glob.is_match(name) || name == glob.glob().glob() => {
                    next.enter(&self.parts, at + 1);
                }
                Part::AnyDepth if is_real_dir => next.enter(&self.parts, at),
                _ => {}
            }
        }
        next.0.sort_unstable();
        next.0.dedup();
        next
    }

    pub fn is_match(&self, states: &States) -> bool {
        self.next_parts(states).any(|part| matches!(part, Part::End))
    }

    pub fn can_continue(&self, states: &States) -> bool {
        self.next_parts(states).any(|part| !matches!(part, Part::End))
    }

    /// Can names other than [`Pattern::literals`] match next?
    pub fn needs_listing(&self, states: &States) -> bool {
        self.next_parts(states).any(|part| matches!(part, Part::Wildcard(_) | Part::AnyDepth))
    }

    pub fn literals(&self, states: &States) -> impl Iterator<Item = &str> {
        self.next_parts(states).filter_map(|part| match part {
            Part::Literal(name) => Some(name.as_str()),
            _ => None,
        })
    }

    fn next_parts(&self, states: &States) -> impl Iterator<Item = &Part> {
        states.0.iter().map(|&at| &self.parts[at])
    }
}

impl States {
    fn enter(&mut self, parts: &[Part], mut at: usize) {
        self.0.push(at);
        // `**` may stand for no directory at all.
        while let Part::AnyDepth = parts[at] {
            at += 1;
            self.0.push(at);
        }
    }
}

fn compile(glob: &str) -> Result<Glob> {
    Ok(GlobBuilder::new(glob).literal_separator(true).build()?)
}

/// Braces are expanded first because an alternative may hold a slash: `{src,tests/it}/*.rs`.
fn expand_braces(glob: &str) -> Result<Vec<String>> {
    if glob.len() > MAX_GLOB_BYTES {
        return Err(TOO_LARGE);
    }
    let (mut done, mut pending) = (Vec::new(), vec![glob.to_owned()]);
    while let Some(glob) = pending.pop() {
        match first_group(&glob) {
            None => done.push(glob),
            Some(marks) => {
                let (before, after) = (&glob[..marks[0]], &glob[marks[marks.len() - 1] + 1..]);
                let choices = marks.windows(2).map(|pair| &glob[pair[0] + 1..pair[1]]);
                pending.extend(choices.map(|choice| format!("{before}{choice}{after}")));
            }
        }
        if done.len() + pending.len() > MAX_ALTERNATIVES {
            return Err(TOO_LARGE);
        }
    }
    Ok(done)
}

/// The offsets of the first outermost `{`, of its own commas and of its `}`.
fn first_group(glob: &str) -> Option<Vec<usize>> {
    let (mut marks, mut depth) = (Vec::new(), 0);
    let mut bytes = glob.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, depth) {
            (b'\\', _) => _ = bytes.next(),
            (b'{', 0) => (marks, depth) = (vec![at], 1),
            (b'{', _) => depth += 1,
            (b',', 1) => marks.push(at),
            (b'}', 1) => return Some([marks, vec![at]].concat()),
            (b'}', 2..) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Grep's `glob` and `type`. They only ever take files away from a search.
#[derive(Debug)]
pub struct Filter {
    include: GlobSet,
    exclude: GlobSet,
    types: Types,
}

impl Filter {
    pub fn new(input: &GrepInput) -> Result<Filter> {
        let globs = input.glob.as_deref().unwrap_or("");
        if globs.len() > MAX_GLOB_BYTES {
            return Err(TOO_LARGE);
        }
        let (mut include, mut exclude) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        let mut depth = 0;
        let separates = |c: char| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth <= 0 && (c == ',' || c.is_whitespace())
        };
        for glob in globs.split(separates).filter(|glob| !glob.is_empty()) {
            let (set, glob) = match glob.strip_prefix('!') {
                Some(glob) => (&mut exclude, glob.trim_end_matches('/')),
                None => (&mut include, glob),
            };
            for glob in expand_braces(glob)? {
                let anywhere = if glob.contains('/') { "" } else { "**/" };
                let below = if glob.ends_with('/') { "**" } else { "" };
                set.add(compile(&format!("{anywhere}{}{below}", glob.trim_start_matches("./")))?);
            }
        }
        let types = match input.file_type.as_deref() {
            None | Some("") => Types::empty(),
            Some(name) => (TypesBuilder::new().add_defaults().select(name).build())
                .map_err(|_| Error::UnknownType(name.into()))?,
        };
        Ok(Filter { include: include.build()?, exclude: exclude.build()?, types })
    }

    /// Globs are tried on the whole path, and on its part below each of `bases`.
    pub fn admits(&self, path: &Path, is_dir: bool, bases: &[&Path]) -> bool {
        let matches = |set: &GlobSet| {
            let relative = bases.iter().filter_map(|base| path.strip_prefix(base).ok());
            !set.is_empty() && relative.chain([path]).any(|path| set.is_match(path))
        };
        let included = is_dir || self.include.is_empty() || matches(&self.include);
        included && !matches(&self.exclude) && !self.types.matched(path, is_dir).is_ignore()
    }
}
