//! The patterns of `Bash(…)` rules, filed under their first words.

use std::collections::{HashMap, HashSet};

use super::shell::{Command, Sighting};
use super::wildcard::Wildcard;

/// How many leading words a pattern is filed under.
const KEY_WORDS: usize = 3;

const OPERATORS: [char; 5] = ['|', '&', ';', '<', '>'];

#[derive(Debug, Default)]
pub struct CommandIndex {
    first_rule: Option<usize>,
    by_key: HashMap<String, Vec<(Wildcard, usize)>>,
    /// Patterns such as `curl * | sh`, which are looked for in a script's text.
    compound: Vec<(Wildcard, usize)>,
    /// Rules with no star, which also match a whole script that is spelled just so.
    verbatim: HashSet<String>,
    /// `git ` for `git push *`: what comes before each subcommand that a pattern names.
    before_subcommand: HashMap<String, Vec<(String, usize)>>,
}

impl CommandIndex {
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn first_rule(&self) -> Option<usize> {
        self.first_rule
    }

    pub fn add(&mut self, specifier: &str, rule: usize, restricts: bool) {
        self.first_rule.get_or_insert(rule);
        if !specifier.contains('*') {
            self.verbatim.insert(specifier.to_owned());
        }
        let spaced = specifier.strip_suffix(":*").map(|head| format!("{head} *"));
        let spaced = spaced.as_deref().unwrap_or(specifier);
        self.insert(&unquote(spaced), rule);
        if !restricts {
            return;
        }
        // `npm run deploy:*` is also typed for `npm run deploy:prod`.
        if specifier.ends_with(":*") {
            self.insert(&unquote(specifier), rule);
        }
        // `./deploy.sh` is the same script from any directory.
        let name = spaced.split(' ').next().unwrap_or_default();
        if name.strip_prefix("./").is_some_and(|name| name.contains(['.', '/'])) {
            self.insert(&unquote(&spaced[2..]), rule);
        }
        if spaced.contains(OPERATORS) {
            let pattern = space_operators(spaced);
            let pattern = pattern.strip_suffix("* ").unwrap_or(&pattern);
            self.compound.push((Wildcard::new(&format!("*{pattern}*")), rule));
        }
    }

    fn insert(&mut self, pattern: &str, rule: usize) {
        // `ls *` also matches a bare `ls`.
        for pattern in [Some(pattern), pattern.strip_suffix(" *")].into_iter().flatten() {
            let pattern = Wildcard::new(pattern);
            let prefix = pattern.prefix();
            let whole_words = match pattern.is_literal() {
                true => prefix,
                false => prefix.rsplit_once(' ').map_or("", |(words, _)| words),
            };
            for (space, _) in prefix.match_indices(' ').take(KEY_WORDS) {
                let (before, rest) = prefix.split_at(space + 1);
                let word = rest.split(' ').next().unwrap_or_default();
                if word.starts_with(char::is_alphabetic) && !word.contains(['/', '.']) {
                    let words = self.before_subcommand.entry(before.to_owned()).or_default();
                    words.push((word.to_owned(), rule));
                }
            }
            let key = keys(whole_words).last().unwrap_or_default().to_owned();
            self.by_key.entry(key).or_default().push((pattern, rule));
        }
    }

    fn matching(&self, text: &str) -> impl Iterator<Item = &(Wildcard, usize)> {
        let filed = keys(text).filter_map(|key| self.by_key.get(key)).flatten();
        filed.filter(move |(pattern, _)| pattern.matches(text))
    }

    /// The first rule that names this command.
    pub fn find(&self, sighting: &Sighting) -> Option<usize> {
        self.matching(&sighting.text).map(|(_, rule)| *rule).min()
    }

    /// The first rule with an operator that matches a stretch of this script.
    pub fn find_compound(&self, source: &str) -> Option<usize> {
        if self.compound.is_empty() {
            return None;
        }
        let text = space_operators(source);
        self.compound.iter().find(|(pattern, _)| pattern.matches(&text)).map(|(_, rule)| *rule)
    }

    /// A rule that would name this command if its computed part were the right subcommand.
    pub fn find_possible(&self, sighting: &Sighting) -> Option<usize> {
        let known = sighting.known.as_deref()?;
        let (before, start) = known.split_at(known.rfind(' ')? + 1);
        let words = self.before_subcommand.get(before)?;
        words.iter().find(|(word, _)| word.starts_with(start)).map(|(_, rule)| *rule)
    }

    /// Whether a rule matches this command, and spells out the part that no star may stand for.
    pub fn grants(&self, command: &Command) -> bool {
        self.matching(&command.text).any(|(pattern, _)| pattern.prefix().len() >= command.spelled)
    }

    pub fn has_verbatim(&self, source: &str) -> bool {
        self.verbatim.contains(source.trim())
    }
}

/// No word, the first word, the first two, and so on.
fn keys(text: &str) -> impl Iterator<Item = &str> {
    let ends = text.match_indices(' ').map(|(at, _)| at).chain([text.len()]);
    [0].into_iter().chain(ends.take(KEY_WORDS)).map(|end| &text[..end])
}

/// A pattern in the form that commands are compared in: no quotes, one space between words.
fn unquote(pattern: &str) -> String {
    let mut text = String::new();
    let mut quote = None;
    let mut chars = pattern.trim().chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, '\\') if !chars.as_str().starts_with('*') => text.extend(chars.next()),
            (None, ' ' | '\t') if text.ends_with(' ') => {}
            (None, '\t') => text.push(' '),
            _ => text.push(c),
        }
    }
    text
}

/// Text with no quotes, and one space around each word and each operator character.
fn space_operators(source: &str) -> String {
    let mut text = " ".to_owned();
    for c in source.chars().chain([' ']) {
        let separates = c.is_whitespace() || c == '(' || c == ')' || c == '`';
        if (separates || OPERATORS.contains(&c)) && !text.ends_with(' ') {
            text.push(' ');
        }
        if OPERATORS.contains(&c) {
            text.extend([c, ' ']);
        } else if !separates && !"'\"\\".contains(c) {
            text.push(c);
        }
    }
    text
}
