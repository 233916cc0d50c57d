//! Grep within one file: counting matches, and formatting them as ripgrep does.

use std::io::{self, Read};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use outboard_wire::file::{GrepInput, GrepMode};

use crate::excerpt::excerpt;
use crate::text::{Endings, TextReader, read_head};
use crate::{Error, Result, Stop};

/// The longest line that can be searched; with `multiline`, the largest file.
pub const MAX_BUFFER_BYTES: usize = 128 << 20;
/// More context than this cannot fit in a reply.
const MAX_CONTEXT_LINES: u64 = 10_000;
/// Stands between groups of lines that are not adjacent, when context is shown.
pub const SEPARATOR: &str = "--";

/// A compiled search with its buffers. Clone it for each thread.
#[derive(Debug, Clone)]
pub struct Search {
    matcher: RegexMatcher,
    searcher: Searcher,
    endings: Endings,
    only_matching: bool,
}

impl Search {
    pub fn new(input: &GrepInput) -> Result<Search> {
        let matcher = RegexMatcherBuilder::new()
            .case_insensitive(input.ignore_case)
            .multi_line(true)
            .dot_matches_new_line(input.multiline)
            .line_terminator((!input.multiline).then_some(b'\n'))
            .build(&input.pattern)?;
        let content = input.output_mode == Some(GrepMode::Content);
        let context = |side: Option<u64>| match side.or(input.around).or(input.context) {
            Some(lines) if content && !input.only_matching => lines.min(MAX_CONTEXT_LINES) as usize,
            _ => 0,
        };
        let searcher = SearcherBuilder::new()
            .bom_sniffing(false)
            .heap_limit(Some(MAX_BUFFER_BYTES))
            .multi_line(input.multiline)
            .line_number(content && input.line_numbers.unwrap_or(true))
            .before_context(context(input.before))
            .after_context(context(input.after))
            .build();
        // `$` and `\n` must work in CRLF files, yet a search for carriage returns must find them.
        let about_cr = ["\r", r"\r", r"\x0d", r"\x0D"].iter().any(|cr| input.pattern.contains(cr));
        let endings = if about_cr { Endings::Exact } else { Endings::Folded };
        Ok(Search { matcher, searcher, endings, only_matching: input.only_matching })
    }

    pub fn shows_context(&self) -> bool {
        self.searcher.before_context() + self.searcher.after_context() > 0
    }

    /// Counts matching lines (with `multiline`, matches), and stops once there are `enough`.
    pub fn count(&mut self, file: impl Read, enough: u64, stop: Stop) -> Result<u64> {
        let text = self.open(file, stop)?;
        let spans_lines = self.searcher.multi_line_with_matcher(&self.matcher);
        let mut count = 0;
        let sink = Counter(|lines: &[u8]| {
            let mut matches = 0;
            if spans_lines {
                for_each_match(&self.matcher, lines, |_| {
                    matches += 1;
                    true
                });
            }
            count += matches.max(1);
            count < enough
        });
        self.searcher.search_reader(&self.matcher, text, sink)?;
        Ok(count)
    }

    /// Gives `emit` each line of `content` output, for as long as it returns true.
    pub fn content(
        &mut self,
        name: &str,
        file: impl Read,
        stop: Stop,
        emit: impl FnMut(String) -> bool,
    ) -> Result<()> {
        let text = self.open(file, stop)?;
        let sink =
            Printer { name, matcher: &self.matcher, only_matching: self.only_matching, emit };
        Ok(self.searcher.search_reader(&self.matcher, text, sink)?)
    }

    fn open<'a, R: Read>(&self, mut file: R, stop: Stop<'a>) -> Result<TextReader<'a, R>> {
        TextReader::new(read_head(&mut file)?, file, self.endings, stop).ok_or(Error::Binary)
    }
}

/// Visits the matches in `lines` until `visit` returns false.
fn for_each_match(
    matcher: &RegexMatcher,
    lines: &[u8],
    visit: impl FnMut(grep_matcher::Match) -> bool,
) {
    // This matcher's error type is never constructed.
    let _ = matcher.find_iter(lines, visit);
}

struct Counter<F>(F);

impl<F: FnMut(&[u8]) -> bool> Sink for Counter<F> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        Ok(self.0(found.bytes()))
    }
}

struct Printer<'a, F> {
    name: &'a str,
    matcher: &'a RegexMatcher,
    only_matching: bool,
    emit: F,
}

impl<F: FnMut(String) -> bool> Printer<'_, F> {
    /// Prints each line of `lines`. `focus` is the offset in them that must not be cut away.
    fn print(&mut self, mark: char, first: Option<u64>, lines: &[u8], mut focus: usize) -> bool {
        let name = self.name;
        String::from_utf8_lossy(lines).split_terminator('\n').zip(0..).all(|(line, index)| {
            let line = excerpt(line, std::mem::take(&mut focus));
            (self.emit)(match first {
                Some(first) => format!("{name}{mark}{}{mark}{line}", first + index),
                None => format!("{name}{mark}{line}"),
            })
        })
    }
}

impl<F: FnMut(String) -> bool> Sink for Printer<'_, F> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        let (lines, mut number) = (found.bytes(), found.line_number());
        if !self.only_matching {
            let focus = self.matcher.find(lines).ok().flatten().map_or(0, |part| part.start());
            return Ok(self.print(':', number, lines, focus));
        }
        let (mut wanted, mut numbered_to) = (true, 0);
        for_each_match(self.matcher, lines, |part| {
            let passed = memchr::memchr_iter(b'\n', &lines[numbered_to..part.start()]).count();
            number = number.map(|number| number + passed as u64);
            numbered_to = part.start();
            wanted = self.print(':', number, &lines[part], 0);
            wanted
        });
        Ok(wanted)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext) -> io::Result<bool> {
        Ok(self.print('-', context.line_number(), context.bytes(), 0))
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        Ok((self.emit)(SEPARATOR.into()))
    }
}
