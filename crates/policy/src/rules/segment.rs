//! The parts of a path pattern between its slashes.
//!
//! These are matched directly. Compiling each rule to a regular expression, as glob libraries do,
//! would cost a short command more time than its sandbox does.

/// The most patterns that the `{a,b}` groups of one rule may stand for.
const MAX_ALTERNATIVES: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Segment {
    Name(String),
    /// Holds `*`, `?`, `[a-z]` or `\`.
    Glob(String),
    /// `**`: any number of names, or none.
    Any,
}

impl Segment {
    pub fn is(&self, name: &str) -> bool {
        matches!(self, Segment::Name(own) if own == name)
    }

    /// The name or [`extension`] that every match has.
    pub fn key(&self) -> Option<&str> {
        match self {
            Segment::Name(name) => Some(name),
            Segment::Glob(glob) => extension(glob).filter(|end| !end.contains(is_special)),
            Segment::Any => None,
        }
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Segment::Name(own) => own == name,
            Segment::Glob(glob) => glob_matches(glob, name),
            Segment::Any => true,
        }
    }
}

fn is_special(c: char) -> bool {
    matches!(c, '*' | '?' | '[' | ']' | '\\')
}

pub fn extension(name: &str) -> Option<&str> {
    name.rfind('.').map(|dot| &name[dot..])
}

/// The literal names of `base`, then `pattern`.
pub fn parse<'a>(base: impl Iterator<Item = &'a str>, pattern: &str) -> Vec<Segment> {
    let mut segments: Vec<Segment> = base.map(|name| Segment::Name(name.to_owned())).collect();
    for part in pattern.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(segments.pop()),
            "**" if segments.last() == Some(&Segment::Any) => {}
            "**" => segments.push(Segment::Any),
            _ if part.contains(is_special) => segments.push(Segment::Glob(part.to_owned())),
            _ => segments.push(Segment::Name(part.to_owned())),
        }
    }
    // A match covers everything below it anyway.
    segments.pop_if(|last| *last == Segment::Any);
    segments
}

/// Each way in which `pattern` can go on after `path`. An empty one means that it has matched.
pub fn remainders<'a>(pattern: &'a [Segment], path: &[&str]) -> Vec<&'a [Segment]> {
    let mut states = vec![0];
    for name in path {
        let mut next = Vec::new();
        for mut at in states {
            if pattern.get(at) == Some(&Segment::Any) {
                next.push(at);
                at += 1;
            }
            match pattern.get(at) {
                None => return vec![&[]],
                Some(segment) if segment.matches(name) => next.push(at + 1),
                Some(_) => {}
            }
        }
        next.sort_unstable();
        next.dedup();
        states = next;
    }
    states.into_iter().map(|at| &pattern[at..]).collect()
}

/// Whether `pattern` matches `path` or a directory above it.
pub fn covers(pattern: &[Segment], mut path: &[&str]) -> bool {
    let fits = |run: &[Segment], names: &[&str]| {
        run.len() <= names.len() && run.iter().zip(names).all(|(own, name)| own.matches(name))
    };
    // The first run starts the path. Each later one follows a `**`, so its earliest place will do.
    for (index, run) in pattern.split(|segment| *segment == Segment::Any).enumerate() {
        let last_start = if index == 0 { 0 } else { path.len() };
        match (0..=last_start).find(|start| fits(run, &path[*start..])) {
            Some(start) => path = &path[start + run.len()..],
            None => return false,
        }
    }
    true
}

fn glob_matches(mut glob: &str, mut name: &str) -> bool {
    // On a mismatch, the latest star takes one more character.
    let mut star = None;
    loop {
        if let Some(rest) = glob.strip_prefix('*') {
            glob = rest;
            star = Some((glob, name));
            continue;
        }
        let Some(c) = name.chars().next() else { return glob.is_empty() };
        if let Some(rest) = take(glob, c) {
            (glob, name) = (rest, &name[c.len_utf8()..]);
            continue;
        }
        let Some((after_star, taken_up_to)) = star else { return false };
        let mut chars = taken_up_to.chars();
        chars.next();
        (glob, name) = (after_star, chars.as_str());
        star = Some((glob, name));
    }
}

/// The rest of `glob`, if its first item matches `c`.
fn take(glob: &str, c: char) -> Option<&str> {
    if let Some((class, rest)) = split_class(glob) {
        let members = class.strip_prefix(['!', '^']);
        let mut chars = members.unwrap_or(class).chars();
        let mut found = false;
        while let Some(low) = chars.next() {
            let is_range = chars.as_str().len() > 1 && chars.as_str().starts_with('-');
            let high = if is_range { chars.nth(1)? } else { low };
            found |= (low..=high).contains(&c);
        }
        return (found != members.is_some()).then_some(rest);
    }
    let mut chars = glob.chars();
    let matched = match chars.next()? {
        '?' => true,
        '\\' => chars.next().unwrap_or('\\') == c,
        own => own == c,
    };
    matched.then_some(chars.as_str())
}

/// What is inside a leading `[…]`, and what follows it. A `]` that comes first is a member.
fn split_class(glob: &str) -> Option<(&str, &str)> {
    let inside = glob.strip_prefix('[')?;
    let skipped = 1 + usize::from(inside.starts_with(['!', '^']));
    let (end, _) = inside.char_indices().skip(skipped).find(|(_, c)| *c == ']')?;
    Some((&inside[..end], &inside[end + 1..]))
}

/// The pattern, and all below it, in the syntax of `globset` with a literal separator.
pub fn globs(pattern: &[Segment]) -> [String; 2] {
    let mut glob = String::new();
    for segment in pattern {
        glob.push('/');
        match segment {
            Segment::Any => glob.push_str("**"),
            Segment::Name(name) => name.chars().for_each(|c| push_literal(&mut glob, c)),
            Segment::Glob(text) => push_glob(&mut glob, text),
        }
    }
    let below = format!("{glob}/**");
    [if glob.is_empty() { "/".to_owned() } else { glob }, below]
}

fn push_literal(glob: &mut String, c: char) {
    if is_special(c) || c == '{' || c == '}' {
        glob.push('\\');
    }
    glob.push(c);
}

fn push_glob(glob: &mut String, text: &str) {
    let mut chars = text.chars();
    loop {
        if let Some((class, rest)) = split_class(chars.as_str()) {
            glob.extend(["[", class, "]"]);
            chars = rest.chars();
            continue;
        }
        match chars.next() {
            None => return,
            Some(c @ ('*' | '?')) => glob.push(c),
            Some('\\') => push_literal(glob, chars.next().unwrap_or('\\')),
            Some(c) => push_literal(glob, c),
        }
    }
}

/// `*.{pem,key}` as `*.pem` and `*.key`. Gitignore has no such groups, but people write them.
pub fn expand_braces(pattern: &str) -> Result<Vec<String>, String> {
    let mut expanded = vec![String::new()];
    for piece in pattern.split_inclusive('}') {
        let group = piece.strip_suffix('}').and_then(|piece| piece.rsplit_once('{'));
        let group = group.filter(|(head, list)| list.contains(',') && !head.ends_with('\\'));
        let (head, list) = group.unwrap_or((piece, ""));
        if group.is_some() && head.contains('{') {
            return Err("one `{…}` stands inside another; write a rule for each".to_owned());
        }
        let choices = |start: &String| {
            list.split(',').map(|choice| format!("{start}{head}{choice}")).collect::<Vec<_>>()
        };
        expanded = expanded.iter().flat_map(choices).collect();
        if expanded.len() > MAX_ALTERNATIVES {
            return Err(format!("it has over {MAX_ALTERNATIVES} alternatives; split it up"));
        }
    }
    Ok(expanded)
}
