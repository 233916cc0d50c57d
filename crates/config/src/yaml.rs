//! YAML as a tree that knows its lines. A scalar stays text until its key says what it is, so
//! `1.10`, `no` and `010` mean what was typed.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput};
use serde_json::Value as Json;

use crate::error::{Problem, shown};
use crate::text::{MAX_FILE_BYTES, Text};

/// Only a function's JSON Schema nests deeply.
const MAX_DEPTH: usize = 64;
/// The most memory that aliases may copy, so that a small file cannot grow without end.
const MAX_COPIED_BYTES: usize = 4 * MAX_FILE_BYTES as usize;

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub line: usize,
    /// Where it starts in the text, in bytes.
    pub offset: usize,
    pub value: Value,
    /// A scalar without quotes, which another format may take for a number or a switch.
    pub is_plain: bool,
}

#[derive(Debug, Clone, Default)]
pub enum Value {
    #[default]
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub name: String,
    pub line: usize,
    /// Where the name starts in the text, in bytes.
    pub offset: usize,
    pub node: Node,
}

impl Entry {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { line: self.line, message: message.into() }
    }
}

impl Node {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { line: self.line, message: message.into() }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Result<&str, Problem> {
        match &self.value {
            Value::Text(text) => Ok(text),
            Value::Null => Err(self.problem("a value is missing")),
            Value::List(_) => Err(self.problem("this takes one value, not a list")),
            Value::Map(_) => {
                Err(self.problem("this takes a value; put quotes around one with `: `"))
            }
        }
    }

    /// Reads a scalar, and places a complaint about it at its line.
    pub fn parse<T, E: ToString>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Problem> {
        parse(self.text()?.trim()).map_err(|complaint| self.problem(complaint.to_string()))
    }

    /// A single value counts as a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn parse_each<T, E: ToString, All: FromIterator<T>>(
        &self,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<All, Problem> {
        self.items().iter().map(|item| item.parse(&parse)).collect()
    }

    pub fn entries(&self) -> Result<&[Entry], Problem> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            Value::List(_) => {
                Err(self.problem("expected `key: value` lines, with no `-` in front"))
            }
            Value::Text(_) => {
                Err(self.problem("expected `key: value` lines, with a space after each colon"))
            }
        }
    }

    /// For a value in someone else's format, with the types that YAML gives it.
    pub fn json(&self) -> Json {
        match &self.value {
            Value::Null => Json::Null,
            Value::Text(text) if self.is_plain => match text.as_str() {
                "true" | "True" | "TRUE" => true.into(),
                "false" | "False" | "FALSE" => false.into(),
                _ => text.parse().map_or_else(|_| text.as_str().into(), Json::Number),
            },
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Node::json).collect(),
            Value::Map(entries) => {
                entries.iter().map(|entry| (entry.name.clone(), entry.node.json())).collect()
            }
        }
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries().ok()?.iter().find(|entry| entry.name == name)
    }

    /// A key with no value counts as left out.
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.entry(name).map(|entry| &entry.node).filter(|node| !node.is_null())
    }
}

pub fn parse(text: &Text) -> Result<Node, Problem> {
    let parser = Parser::new_from_str(&text.content);
    let mut builder = Builder { text, parser, anchors: HashMap::new(), bytes: 0, copied: 0 };
    let mut root = Node::default();
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(root),
            (Event::DocumentStart { .. }, _) => {
                let first = builder.next()?;
                match builder.node(first, 0)? {
                    node if root.is_null() => root = node,
                    node if node.is_null() => {}
                    node => return Err(node.problem("a second document starts; remove the `---`")),
                }
            }
            _ => {}
        }
    }
}

struct Builder<'a> {
    text: &'a Text,
    parser: Parser<'a, StrInput<'a>>,
    /// Each anchored node with its size.
    anchors: HashMap<usize, (Node, usize)>,
    bytes: usize,
    copied: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Problem> {
        loop {
            match self.parser.next() {
                Some(Ok((event, span))) if is_structure(&event) => return Ok((event, span)),
                Some(Ok(_)) => {}
                Some(Err(error)) => return Err(self.explain(&error)),
                None => return Err(Problem { line: 1, message: "the file ends early".into() }),
            }
        }
    }

    fn explain(&self, error: &ScanError) -> Problem {
        let line = error.marker().line().max(1);
        let text = self.text.content.lines().nth(line - 1).unwrap_or_default();
        let at = text.chars().nth(error.marker().col());
        let indent = &text[..text.len() - text.trim_start().len()];
        let mut so_far = self.text.content.lines().take(line);
        let fix = match at {
            _ if text.starts_with("```") => "remove the Markdown fence",
            _ if so_far.any(|line| line.contains('\u{a0}')) => {
                "replace the no-break spaces here or above with plain ones"
            }
            _ if indent.contains(|c| c != ' ') => "indent with plain spaces, not tabs",
            Some('*' | '@' | '`' | '%' | '&') => "put quotes around the value",
            _ => "check the indentation, quotes and brackets here and just above",
        };
        Problem { line, message: format!("this is not valid YAML ({}); {fix}", error.info()) }
    }

    fn node(&mut self, (event, span): (Event<'a>, Span), depth: usize) -> Result<Node, Problem> {
        let offset = span.start.byte_offset().unwrap_or_default();
        let mut node = Node { line: span.start.line(), offset, ..Node::default() };
        if depth > MAX_DEPTH {
            return Err(node.problem(format!("this nests over {MAX_DEPTH} levels deep")));
        }
        let before = self.bytes;
        self.bytes += size_of::<Entry>();
        let anchor = match event {
            Event::Alias { anchor_id, .. } => {
                let known = self.anchors.get(&anchor_id).map(|(_, bytes)| *bytes);
                let bytes = known.ok_or_else(|| node.problem("an alias refers to itself"))?;
                self.count_copy(bytes, &node)?;
                self.bytes += bytes;
                return Ok(self.anchors[&anchor_id].0.clone());
            }
            Event::Scalar { tag: Some(tag), .. } if !tag.is_yaml_core_schema() => {
                return Err(node.problem("put quotes around a value that starts with `!`"));
            }
            Event::Scalar { value, style, anchor_id, .. } => {
                if self.text.is_guessed() && !value.is_ascii() || value.contains('\0') {
                    return Err(node.problem("this value cannot be read; save the file as UTF-8"));
                }
                self.bytes += value.len();
                let is_null = matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                node.is_plain = matches!(style, ScalarStyle::Plain { .. });
                if !(is_null && node.is_plain) {
                    node.value = Value::Text(value.into_owned());
                }
                anchor_id
            }
            Event::SequenceStart { anchor_id, .. } => {
                node.value = Value::List(self.children(depth)?);
                anchor_id
            }
            Event::MappingStart { anchor_id, .. } => {
                node.value = Value::Map(pair_up(self.children(depth)?)?);
                anchor_id
            }
            _ => return Err(node.problem("this is not valid YAML; put quotes around the value")),
        };
        if anchor != 0 {
            self.count_copy(self.bytes - before, &node)?;
            self.anchors.insert(anchor, (node.clone(), self.bytes - before));
        }
        Ok(node)
    }

    fn count_copy(&mut self, bytes: usize, at: &Node) -> Result<(), Problem> {
        self.copied += bytes;
        match self.copied > MAX_COPIED_BYTES {
            true => Err(at.problem("aliases repeat too much; write the values out")),
            false => Ok(()),
        }
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => return Ok(children),
                first => children.push(self.node(first, depth + 1)?),
            }
        }
    }
}

/// Not a comment or an anchor's name, which the parser may also report.
fn is_structure(event: &Event) -> bool {
    matches!(
        event,
        Event::StreamEnd { .. }
            | Event::DocumentStart { .. }
            | Event::Alias { .. }
            | Event::UnresolvedAlias { .. }
            | Event::Scalar { .. }
            | Event::SequenceStart { .. }
            | Event::SequenceEnd { .. }
            | Event::MappingStart { .. }
            | Event::MappingEnd { .. }
    )
}

/// Keys and values in turn as entries, with `<<` merged in.
fn pair_up(nodes: Vec<Node>) -> Result<Vec<Entry>, Problem> {
    let (mut entries, mut merged, mut names) = (Vec::new(), Vec::new(), HashSet::new());
    let mut nodes = nodes.into_iter();
    while let (Some(key), Some(node)) = (nodes.next(), nodes.next()) {
        let name = key.text()?.to_owned();
        if name == "<<" {
            for source in node.items() {
                merged.extend_from_slice(source.entries()?);
            }
        } else if names.insert(name.clone()) {
            entries.push(Entry { name, line: key.line, offset: key.offset, node });
        } else {
            return Err(key.problem(format!("{} is given twice; join the two", shown(&name))));
        }
    }
    entries.extend(merged.into_iter().filter(|entry| names.insert(entry.name.clone())));
    Ok(entries)
}
