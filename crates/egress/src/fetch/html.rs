//! HTML to Markdown, for pages that may be built to hurt a parser.

use std::io;
use std::time::{Duration, Instant};

use htmd::HtmlToMarkdown;
use htmd::options::{BulletListMarker, Options};
use html5ever::tendril::TendrilSink;
use markup5ever_rcdom::{Handle, RcDom};

use crate::limits::MAX_HTML_DEPTH;

/// The converter recurses, several frames for each level of nesting.
const STACK_BYTES: usize = 32 * 1024 * 1024;
const PARSE_STEP: usize = 4096;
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
    HtmlToMarkdown::builder().options(options).skip_tags(NOT_CONTENT.into()).build().convert(html)
}

/// Parsing is quadratic in the depth of nesting, and the converter cannot be interrupted. So the
/// page is first parsed in steps, by a parser that can be left as soon as it goes too deep.
fn is_tame(html: &str) -> bool {
    let started = Instant::now();
    let dom = RcDom::default();
    let document = dom.document.clone();
    let mut parser = html5ever::parse_document(dom, Default::default()).from_utf8();
    for step in html.as_bytes().chunks(PARSE_STEP) {
        parser.process(step.into());
        let last_child = |node: &Handle| node.children.borrow().last().cloned();
        let open = std::iter::successors(Some(document.clone()), last_child).count();
        if open > MAX_HTML_DEPTH || started.elapsed() > PARSE_TIMEOUT {
            return false;
        }
    }
    let mut level = vec![parser.finish().document];
    for _ in 0..MAX_HTML_DEPTH {
        level = level.iter().flat_map(|node| node.children.borrow().clone()).collect();
    }
    level.is_empty()
}
