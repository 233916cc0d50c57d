//! Walks the tree that tree-sitter makes of a script.
//!
//! The grammar is made for editors, and in places it differs from Bash. Wherever it could hide a
//! command (backticks, here-documents, continued lines, words after a redirect), the text is read
//! again here, and whatever still does not add up is reported as a doubt.

use std::collections::HashMap;
use std::ops::Range;

use tree_sitter::{Node, Tree};

use super::heredoc::{Lifted, lift};
use super::parser::parse;
use super::word::Word;
use super::{Access, Script};

const UNPARSABLE: &str = "the command cannot be parsed";

/// The grammar takes time and memory in the square of a pipeline's length.
const MAX_PIPES: usize = 4096;

/// Each is tried in every directory that the script may be in.
const MAX_REDIRECTED_FILES: usize = 512;

pub fn read(script: &mut Script, source: &str, depth: usize) {
    if source.split("||").map(|part| part.matches('|').count()).sum::<usize>() > MAX_PIPES {
        return script.give_up(format!("the command has over {MAX_PIPES} pipes"));
    }
    if let Some(Lifted { source, tree, expanded }) = lift(source) {
        return read_tree(script, &source, &tree, &expanded, depth);
    }
    match parse(source) {
        Some(tree) => read_tree(script, source, &tree, &[], depth),
        None => script.give_up(UNPARSABLE),
    }
}

/// `documents` are the here-documents that were taken out of `source` and that Bash expands.
fn read_tree(script: &mut Script, source: &str, tree: &Tree, documents: &[String], depth: usize) {
    if tree.root_node().has_error() || source.contains("$\\\n") {
        script.give_up(UNPARSABLE);
    }
    let mut walk = Walk { script, source, late_words: HashMap::new() };
    documents.iter().for_each(|document| walk.scan(document, depth));
    // Lists nest once for each `&&`, which is too deep for recursion.
    let mut stack = vec![(tree.root_node(), depth)];
    let mut cursor = tree.walk();
    while let Some((node, depth)) = stack.pop() {
        let children: Vec<Node> = node.children(&mut cursor).collect();
        if let Some(depth) = walk.visit(node, &children, depth) {
            stack.extend(children.into_iter().rev().filter(Node::is_named).map(|c| (c, depth)));
        }
    }
}

struct Walk<'a> {
    script: &'a mut Script,
    source: &'a str,
    /// By command: its arguments that stand after a redirect, as in `git 2>/dev/null push`.
    late_words: HashMap<usize, Vec<Word>>,
}

impl<'a> Walk<'a> {
    fn text(&self, range: Range<usize>) -> &'a str {
        self.source.get(range).unwrap_or_default()
    }

    /// Returns the depth at which to visit the node's children, if they need it.
    fn visit(&mut self, node: Node, children: &[Node], depth: usize) -> Option<usize> {
        let text = self.text(node.byte_range());
        match node.kind() {
            "comment" => {
                // A `#` inside a word, as in `a\ #b`, starts no comment.
                let before = self.text(0..node.start_byte());
                let joined = before.strip_suffix("\\\n").unwrap_or(before);
                if !before.is_empty() && !joined.ends_with([' ', '\t', '\n', ';', '(', '&', '|'])
                    || before.ends_with("\\ ")
                    || before.ends_with("\\\t")
                {
                    self.script.give_up(UNPARSABLE);
                }
                return None;
            }
            "heredoc_body" | "heredoc_start" | "heredoc_end" => return None,
            "raw_string" => return None,
            "ansi_c_string" => {
                let quoted = text.split_once('\'').map_or("", |(_, quoted)| quoted);
                if closing(quoted, None, b'\'') != quoted.len().checked_sub(1) {
                    self.script.give_up(UNPARSABLE);
                }
                return None;
            }
            "command" | "declaration_command" | "unset_command" => {
                self.command(node, children, depth);
            }
            "redirected_statement" => self.redirected(node, children),
            "file_redirect" => self.redirect(children),
            "heredoc_redirect" => self.heredoc(children, depth),
            "command_substitution" if !text.trim_start().starts_with("$(") => {
                self.scan(text, depth);
                return None;
            }
            "command_substitution" | "process_substitution" => {
                self.script.elaborate = true;
                return (!self.script.is_too_deep(depth + 1)).then_some(depth + 1);
            }
            // Quotes mean different things in these, depending on what is around them.
            "expansion" | "arithmetic_expansion" => {
                if text.contains("<(") || text.contains(">(") {
                    self.script.give_up(UNPARSABLE);
                }
                self.scan(text, depth);
                return None;
            }
            // To Bash, `[` is a command like any other, which ends at `||`.
            "test_command" if !text.starts_with("[[") => {
                self.substitute(&format!("\\{text}"), depth);
                return None;
            }
            "test_command" => self.opaque(text),
            "compound_statement" if text.starts_with("((") => self.opaque(text),
            "for_statement" => {
                self.script.elaborate = true;
                let variable = node.child_by_field_name("variable")?;
                let name = self.text(variable.byte_range());
                if name.contains(char::is_uppercase) {
                    self.script.require(&[Word::literal(&format!("{name}="))], &[]);
                }
            }
            "word" | "string_content" | "regex" | "extglob_pattern" => self.scan(text, depth),
            "program"
            | "list"
            | "pipeline"
            | "subshell"
            | "command_name"
            | "concatenation"
            | "string"
            | "number"
            | "simple_expansion"
            | "variable_name"
            | "file_descriptor"
            | "special_variable_name"
            | "herestring_redirect"
            | "variable_assignment"
            | "variable_assignments" => {}
            _ => self.script.elaborate = true,
        }
        if !matches!(node.kind(), "command" | "declaration_command") {
            for child in children.iter().filter(|child| child.kind() == "variable_assignment") {
                let assignment = Word::unquote(self.text(child.byte_range()));
                self.script.require(&[assignment], &[]);
            }
        }
        Some(depth)
    }

    /// A test or a sum, which needs a rule that starts as it does.
    fn opaque(&mut self, text: &str) {
        self.script.elaborate = true;
        let text = text.lines().next().unwrap_or_default();
        self.script.require(&[], &text.split_whitespace().map(Word::unquote).collect::<Vec<_>>());
    }

    /// The words of these nodes. Nodes with only a continued line between them are one word.
    fn words(&mut self, nodes: &[Node]) -> Vec<Word> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        let mut end = nodes.first().map_or(0, Node::start_byte);
        for node in nodes {
            let text = self.text(node.byte_range());
            let start = node.end_byte() - text.trim_start_matches([' ', '\t', '\n']).len();
            let gap = self.text(end..start).replace("\\\n", "");
            if gap.replace("\\ ", "").contains(|c| c != ' ' && c != '\t') {
                self.script.give_up(UNPARSABLE);
            }
            match ranges.last_mut() {
                _ if node.kind().ends_with("_redirect") || self.is_descriptor(node) => {}
                Some(last) if last.end == end && gap.replace("\\ ", "").is_empty() => {
                    last.end = node.end_byte();
                }
                _ => ranges.push(start..node.end_byte()),
            }
            end = node.end_byte();
        }
        ranges.into_iter().map(|range| Word::unquote(self.text(range))).collect()
    }

    /// The parser takes the start of `0<file` and of `{name}>file` for an argument.
    fn is_descriptor(&self, node: &Node) -> bool {
        let text = self.text(node.byte_range());
        self.text(node.end_byte()..self.source.len()).starts_with(['<', '>'])
            && (text == "0" || text.starts_with('{') && text.ends_with('}'))
    }

    fn command(&mut self, node: Node, children: &[Node], depth: usize) {
        // After `==`, the parser reads a pattern even where Bash sees operators.
        if children.iter().any(|child| child.kind() == "regex") {
            let text = self.text(node.byte_range()).replace("==", "'=='").replace("=~", "'=~'");
            self.substitute(&text, depth);
        }
        // In `time (…)`, the parser takes the subshell for an argument.
        if let [name, body] = children
            && self.text(name.byte_range()) == "time"
            && body.kind() == "subshell"
        {
            return;
        }
        let mut words = self.words(children);
        words.extend(self.late_words.remove(&node.id()).unwrap_or_default());
        let prefix = children.iter().filter(|child| !child.kind().ends_with("_redirect"));
        let assigned = prefix.take_while(|child| child.kind() == "variable_assignment").count();
        let (assignments, words) = words.split_at(assigned.min(words.len()));
        self.script.read_command(assignments, words, depth);
    }

    /// Hands the words after a statement's redirects to its last command.
    fn redirected(&mut self, node: Node, children: &[Node]) {
        let mut late = Vec::new();
        children.iter().for_each(|child| self.collect_late(*child, &mut late));
        late.extend(self.late_words.remove(&node.id()).unwrap_or_default());
        if late.is_empty() {
            return;
        }
        let mut last = node.child_by_field_name("body");
        while let Some(list) =
            last.filter(|n| matches!(n.kind(), "list" | "pipeline" | "negated_command"))
        {
            last = list.child(list.child_count().saturating_sub(1));
        }
        match last {
            Some(last) if matches!(last.kind(), "command" | "redirected_statement") => {
                self.late_words.insert(last.id(), late);
            }
            _ => self.script.give_up(UNPARSABLE),
        }
    }

    fn collect_late(&mut self, redirect: Node, late: &mut Vec<Word>) {
        let field = |name| -> Vec<Node> {
            redirect.children_by_field_name(name, &mut redirect.walk()).collect()
        };
        match redirect.kind() {
            "file_redirect" => {
                let closes =
                    redirect.children(&mut redirect.walk()).any(|c| c.kind().ends_with("&-"));
                late.extend(
                    self.words(&field("destination")).into_iter().skip(usize::from(!closes)),
                );
            }
            "heredoc_redirect" => {
                late.extend(self.words(&field("argument")));
                field("redirect").into_iter().for_each(|inner| self.collect_late(inner, late));
            }
            _ => {}
        }
    }

    fn redirect(&mut self, children: &[Node]) {
        let Some(at) = children.iter().position(|child| !child.is_named()) else { return };
        let (operator, targets) = (children[at].kind(), &children[at + 1..]);
        let Some(target) = self.words(targets).into_iter().next() else { return };
        let is_descriptor = target.text.chars().all(|c| c.is_ascii_digit() || c == '-');
        if operator.ends_with("&-")
            || operator.ends_with('&') && is_descriptor
            || targets[0].kind() == "process_substitution"
        {
            return;
        }
        let access = if operator.contains('>') { Access::Edit } else { Access::Read };
        let redirects = &mut self.script.redirects;
        if redirects.iter().any(|(known, file)| *known == access && *file == target) {
            return;
        }
        match redirects.len() < MAX_REDIRECTED_FILES {
            true => redirects.push((access, target)),
            false => {
                self.script.give_up(format!("it redirects to over {MAX_REDIRECTED_FILES} files"))
            }
        }
    }

    fn heredoc(&mut self, children: &[Node], depth: usize) {
        let find = |kind| children.iter().find(|child| child.kind() == kind);
        let (Some(start), Some(end)) = (find("heredoc_start"), find("heredoc_end")) else {
            return self.script.give_up(UNPARSABLE);
        };
        let raw = self.text(start.byte_range());
        let delimiter = Word::unquote(raw).text;
        // From the line after the delimiter: the parser can take a body's first line for words.
        let rest = self.text(start.end_byte()..end.start_byte());
        let body = rest.split_once('\n').map_or("", |(_, body)| body);
        // Bash ends the document at the first line that is the delimiter, and nowhere else.
        let indent: &[char] = if find("<<-").is_some() { &['\t'] } else { &[] };
        let after = self.text(end.end_byte()..self.source.len());
        let quoted = raw.contains(['\'', '"', '\\']);
        let joined = if quoted { body.to_owned() } else { body.replace("\\\n", "") };
        if joined.split('\n').any(|line| line.trim_start_matches(indent) == delimiter)
            || !joined.rsplit('\n').next().unwrap_or_default().trim_start_matches(indent).is_empty()
            || !(after.is_empty() || after.starts_with(['\n', ')']))
            || self.text(end.byte_range()) != delimiter
        {
            self.script.give_up(UNPARSABLE);
        }
        if !quoted {
            self.scan(&joined, depth);
        }
    }

    /// Reads the substitutions in text where quotes mean nothing.
    fn scan(&mut self, mut text: &str, depth: usize) {
        while let Some(at) = text.find(['\\', '`', '$']) {
            let (mark, rest) = (text.as_bytes()[at], &text[at + 1..]);
            text = match mark {
                b'\\' => rest.strip_prefix(['\\', '`', '$']).unwrap_or(rest),
                b'`' => {
                    let Some(end) = closing(rest, None, b'`') else {
                        return self.script.give_up(UNPARSABLE);
                    };
                    self.substitute(&unescape_backticked(&rest[..end]), depth);
                    &rest[end + 1..]
                }
                _ if rest.starts_with('(') => {
                    let Some(end) = closing(&rest[1..], Some(b'('), b')') else {
                        return self.script.give_up(UNPARSABLE);
                    };
                    self.parenthesised(&rest[1..=end], depth);
                    &rest[end + 2..]
                }
                _ if let Some(inside) = rest.strip_prefix('{') => {
                    let operator =
                        inside.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
                    self.script.elaborate |= !operator.starts_with('}');
                    if operator.starts_with("@P") {
                        self.script.suspect("a variable is expanded as a prompt");
                    }
                    operator
                }
                _ => {
                    self.script.elaborate |= rest.starts_with('[');
                    rest
                }
            };
        }
    }

    /// What stands inside a `$(…)` whose end was found by counting parentheses.
    fn parenthesised(&mut self, inside: &str, depth: usize) {
        let sum = inside.strip_prefix('(');
        match sum.filter(|sum| closing(sum, Some(b'('), b')') == sum.len().checked_sub(1)) {
            Some(sum) => {
                self.script.elaborate = true;
                if !self.script.is_too_deep(depth + 1) {
                    self.scan(sum, depth + 1);
                }
            }
            // The parser reports a miscount that leaves a quote open, but not these two.
            None if inside.rsplit('\n').next().is_some_and(|line| line.contains('#'))
                || inside.split(|c: char| !c.is_alphabetic()).any(|word| word == "case") =>
            {
                self.script.give_up(UNPARSABLE);
            }
            None => self.substitute(inside, depth),
        }
    }

    fn substitute(&mut self, source: &str, depth: usize) {
        self.script.elaborate = true;
        self.script.read_source(source, depth + 1);
    }
}

/// Where the first `close` is that is neither escaped nor paired with an `open`.
fn closing(text: &str, open: Option<u8>, close: u8) -> Option<usize> {
    let mut unclosed = 0usize;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            _ if byte == close && unclosed == 0 => return Some(at),
            _ if byte == close => unclosed -= 1,
            _ if Some(byte) == open => unclosed += 1,
            _ => {}
        }
    }
    None
}

fn unescape_backticked(text: &str) -> String {
    let parts = text.split("\\\\").map(|part| part.replace("\\`", "`").replace("\\$", "$"));
    parts.collect::<Vec<_>>().join("\\")
}
