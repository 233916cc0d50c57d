//! Takes ordinary here-documents out of a script before it is parsed.
//!
//! The grammar cannot read `<<E 2>&1 | tail` or `<<E; next`, and it ends a document at any line
//! that starts like the delimiter. Here a `<<` is found by its text alone, so the result holds only
//! if the parser then finds a redirect in each such place.

use tree_sitter::Tree;

use super::parser::parse;

/// A redirect of the input that names no file.
const STAND_IN: &str = "<&0 ";
/// A script with more is left to the grammar.
const MAX_DOCUMENTS: usize = 64;

pub struct Lifted {
    pub source: String,
    pub tree: Tree,
    /// The documents in which Bash expands substitutions.
    pub expanded: Vec<String>,
}

/// `None` unless there are documents, and it is certain where each begins and ends.
pub fn lift(source: &str) -> Option<Lifted> {
    let (mut kept, mut places, mut expanded) = (String::new(), Vec::new(), Vec::new());
    let mut lines = source.split_inclusive('\n');
    while let Some(mut line) = lines.next() {
        while let Some(at) = find_operator(line) {
            kept.push_str(&line[..at]);
            let (opening, rest) = Opening::read(&line[at + 2..])?;
            // A backtick would end its substitution even inside the document.
            if !ends_plainly(rest) || kept.contains('`') || places.len() == MAX_DOCUMENTS {
                return None;
            }
            let body = opening.take_body(&mut lines, kept.contains('('))?;
            expanded.extend((!opening.is_quoted).then_some(body));
            places.push(kept.len());
            kept.push_str(STAND_IN);
            line = rest;
        }
        kept.push_str(line);
    }
    places.first()?;
    let tree = parse(&kept).filter(|tree| !tree.root_node().has_error())?;
    let is_redirect = |at: usize| {
        let node = tree.root_node().descendant_for_byte_range(at, at + 2);
        node.is_some_and(|node| node.kind() == "<&" && node.start_byte() == at)
    };
    places.into_iter().all(is_redirect).then_some(Lifted { source: kept, tree, expanded })
}

fn find_operator(line: &str) -> Option<usize> {
    line.match_indices("<<").map(|(at, _)| at).find(|at| !line[at + 2..].starts_with('<'))
}

struct Opening<'a> {
    delimiter: &'a str,
    is_quoted: bool,
    strips_tabs: bool,
}

impl<'a> Opening<'a> {
    /// Reads what follows `<<`, and returns the rest of the line.
    fn read(text: &'a str) -> Option<(Opening<'a>, &'a str)> {
        let (strips_tabs, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let text = text.trim_start_matches([' ', '\t']);
        let (word, rest) = text.split_at(text.find([' ', '\t', '\n', ';', '&', '|', '<', '>'])?);
        let within = |quote: char| word.strip_prefix(quote)?.strip_suffix(quote);
        let quoted = within('\'').or(within('"')).or(word.strip_prefix('\\'));
        let delimiter = quoted.unwrap_or(word);
        let is_plain = !delimiter.is_empty() && delimiter.chars().all(is_name_part);
        is_plain.then_some((Opening { delimiter, is_quoted: quoted.is_some(), strips_tabs }, rest))
    }

    fn take_body(
        &self,
        lines: &mut impl Iterator<Item = &'a str>,
        may_be_substituted: bool,
    ) -> Option<String> {
        let mut body = String::new();
        loop {
            let line = lines.next()?;
            let text = line.strip_suffix('\n').unwrap_or(line);
            let text = if self.strips_tabs { text.trim_start_matches('\t') } else { text };
            if text == self.delimiter {
                return Some(body);
            }
            // Inside `$(…)`, Bash also ends a document at a line such as `E)`.
            let may_end = may_be_substituted && text.starts_with(self.delimiter);
            if may_end && text.contains(')') || !self.is_quoted && text.ends_with('\\') {
                return None;
            }
            body.push_str(line);
        }
    }
}

fn is_name_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether nothing in `rest` can go on past the line, so that the document starts on the next.
fn ends_plainly(rest: &str) -> bool {
    let mut quote = None;
    for (at, c) in rest.char_indices() {
        let after = &rest[at + c.len_utf8()..];
        let is_variable = || match after.strip_prefix('{') {
            Some(name) => name.trim_start_matches(is_name_part).starts_with('}'),
            None => after.starts_with(|c| is_name_part(c) || c == '?' || c == '!'),
        };
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => {}
            (_, '$') if !is_variable() => return false,
            (_, '\\' | '`') | (None, '(' | ')' | '[' | '#') => return false,
            (None, '\'' | '"') => quote = Some(c),
            _ => {}
        }
    }
    quote.is_none()
}
