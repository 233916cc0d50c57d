//! HTML to Markdown, for pages that may be built to hurt a parser.

use std::io;
use std::time::{Duration, Instant};

use htmd::element_handler::{HandlerResult, Handlers};
use htmd::node::Node;
use htmd::options::{BulletListMarker, Options};
use htmd::{Element, HtmlToMarkdown};
use html5ever::tendril::TendrilSink;
use markup5ever_rcdom::{Handle, NodeData, RcDom};

use crate::limits::MAX_HTML_DEPTH;

/// The converter recurses, several frames for each level of nesting.
const STACK_BYTES: usize = 32 * 1024 * 1024;
const PARSE_STEP: usize = 4096;
const FIRST_CHECK: Duration = Duration::from_millis(20);
/// Misnested formatting tags are copied into every later paragraph, so a small page can be large.
const MAX_NODES: usize = 1_000_000;
/// Lines and nodes, each times its depth: every list or quote around a line indents it again.
const MAX_WEIGHT: usize = 20_000_000;
const PARSE_TIMEOUT: Duration = Duration::from_secs(10);

const NOT_CONTENT: [&str; 7] =
    ["script", "style", "noscript", "template", "svg", "iframe", "canvas"];

pub async fn to_markdown(html: String) -> io::Result<String> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _ = sender.send(if is_tame(&html) { convert(&html) } else { Ok(html) });
    })?;
    receiver.await.map_err(|_| io::Error::other("its HTML could not be converted"))?
}

fn convert(html: &str) -> io::Result<String> {
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..Options::default()
    };
    HtmlToMarkdown::builder()
        .options(options)
        .skip_tags(NOT_CONTENT.into())
        .add_handler(vec!["table"], table)
        .build()
        .convert(html)
}

/// The library's tables pad each cell to the widest of its column, which costs a model tokens and
/// can take memory without bound.
fn table(handlers: &dyn Handlers, table: &Element) -> Option<HandlerResult> {
    let content = |node: &Node| handlers.walk_children_content(node, table.context);
    let sections: Vec<Node> = elements(table.node).collect();
    let (captions, sections): (Vec<_>, Vec<_>) =
        sections.iter().partition(|section| section.tag_name() == Some("caption"));
    let rows = sections.into_iter().flat_map(elements).filter(|row| row.tag_name() == Some("tr"));
    let rows: Vec<Vec<String>> =
        rows.map(|row| elements(&row).map(|cell| content(&cell)).collect()).collect();

    let mut blocks: Vec<String> = captions.into_iter().map(content).collect();
    // One that holds tables or code is there for layout, and its cells do not fit on a line.
    let mut cells = rows.iter().flatten();
    if cells.any(|cell| cell.contains("\n|---|") || cell.contains("```")) {
        blocks.extend(rows.into_iter().flatten());
    } else if let Some(columns @ 1..) = rows.iter().map(Vec::len).max() {
        let on_a_line = |cell: &String| Vec::from_iter(cell.split_whitespace()).join(" ");
        let line = |row: &Vec<String>| {
            let cells: Vec<_> =
                row.iter().map(|cell| on_a_line(cell).replace('|', "&#124;")).collect();
            format!("| {} |", cells.join(" | "))
        };
        let mut lines: Vec<String> = rows.iter().map(line).collect();
        lines[0] += &" |".repeat(columns - rows[0].len().max(1));
        lines.insert(1, format!("|{}", "---|".repeat(columns)));
        blocks.push(lines.join("\n"));
    }
    let blocks: Vec<&str> = blocks.iter().map(|block| block.trim()).collect();
    Some(format!("\n\n{}\n\n", blocks.join("\n\n")).into())
}

fn elements<'a>(parent: &Node<'a>) -> impl Iterator<Item = Node<'a>> + use<'a> {
    let children = std::iter::successors(parent.first_child(), Node::next_sibling);
    children.filter(|child| child.tag_name().is_some())
}

/// Parsing is quadratic in the depth of nesting, and the converter cannot be interrupted. So the
/// page is first parsed in steps, by a parser that can be left as soon as its tree gets out of hand.
fn is_tame(html: &str) -> bool {
    let started = Instant::now();
    let dom = RcDom::default();
    let document = dom.document.clone();
    let mut parser = html5ever::parse_document(dom, Default::default()).from_utf8();
    let mut next_check = FIRST_CHECK;
    for step in html.as_bytes().chunks(PARSE_STEP) {
        parser.process(step.into());
        // At doubling intervals, so that checking costs no more than parsing.
        if started.elapsed() > next_check {
            if next_check > PARSE_TIMEOUT || !is_modest(&document) {
                return false;
            }
            next_check = started.elapsed() * 2;
        }
    }
    is_modest(&parser.finish().document)
}

fn is_modest(document: &Handle) -> bool {
    let lines = |node: &Handle| match &node.data {
        NodeData::Text { contents } => contents.borrow().lines().count(),
        _ => 1,
    };
    let (mut level, mut nodes, mut weight) = (vec![document.clone()], 0, 0);
    for depth in 0..MAX_HTML_DEPTH {
        level = level.iter().flat_map(|node| node.children.borrow().clone()).collect();
        nodes += level.len();
        weight += depth * level.iter().map(lines).sum::<usize>();
    }
    level.is_empty() && nodes <= MAX_NODES && weight <= MAX_WEIGHT
}
