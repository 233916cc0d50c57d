//! A line of styled text. It escapes whatever it is given, so nothing else has to remember to.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::escape::escape;

pub const TAB: &str = "    ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Dim,
    Bold,
    Red,
    Green,
    Yellow,
    Cyan,
}

impl Style {
    fn code(self) -> Option<&'static str> {
        match self {
            Style::Plain => None,
            Style::Dim => Some("\x1b[2m"),
            Style::Bold => Some("\x1b[1m"),
            Style::Red => Some("\x1b[31m"),
            Style::Green => Some("\x1b[32m"),
            Style::Yellow => Some("\x1b[33m"),
            Style::Cyan => Some("\x1b[36m"),
        }
    }

    /// By the first character of a line in a unified diff.
    pub fn of_diff(line: &str) -> Style {
        match line.as_bytes().first() {
            Some(b'+') => Style::Green,
            Some(b'-') => Style::Red,
            Some(b'@') => Style::Cyan,
            _ => Style::Plain,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Line {
    spans: Vec<(Style, String)>,
    clipped: bool,
}

impl Line {
    pub fn of(style: Style, text: impl AsRef<str>) -> Line {
        Line::default().and(style, text)
    }

    pub fn plain(text: impl AsRef<str>) -> Line {
        Line::of(Style::Plain, text)
    }

    /// A text of any number of lines, with a label before the first.
    pub fn labelled(style: Style, label: &str, text: &str) -> Vec<Line> {
        let mut lines = text.lines();
        let first = Line::of(style, label).and(Style::Plain, lines.next().unwrap_or_default());
        std::iter::once(first).chain(lines.map(Line::plain)).collect()
    }

    pub fn and(mut self, style: Style, text: impl AsRef<str>) -> Line {
        self.spans.push((style, escape(text.as_ref()).into_owned()));
        self
    }

    pub fn after(mut self, prefix: &Line) -> Line {
        self.spans.splice(..0, prefix.spans.iter().cloned());
        self
    }

    /// Whether to cut it at the edge of the screen.
    pub fn clip(self, clipped: bool) -> Line {
        Line { clipped, ..self }
    }

    pub fn width(&self) -> usize {
        self.spans.iter().map(|(_, text)| text.width()).sum()
    }

    pub(super) fn render(&self, colour: bool, columns: usize, out: &mut String) {
        let mut paint = |style: Style, text: &str| match style.code().filter(|_| colour) {
            Some(code) if !text.is_empty() => out.extend([code, text, "\x1b[0m"]),
            _ => out.push_str(text),
        };
        if !self.clipped {
            return self.spans.iter().for_each(|(style, text)| paint(*style, text));
        }
        // The last column is for the ellipsis.
        let mut room = columns.saturating_sub(1);
        for (style, text) in &self.spans {
            let text = text.replace('\t', TAB);
            let shown = &text[..fitting(&text, room)];
            paint(*style, shown);
            if shown.len() < text.len() {
                return paint(Style::Dim, "…");
            }
            room = room.saturating_sub(shown.width());
        }
    }
}

/// How many bytes of `text` fit into `columns`.
fn fitting(text: &str, columns: usize) -> usize {
    let mut used = 0;
    let over = text.char_indices().find(|(_, c)| {
        // This selector turns the character before it into a wide emoji.
        used += if *c == '\u{fe0f}' { 1 } else { c.width().unwrap_or(0) };
        used > columns
    });
    over.map_or(text.len(), |(at, _)| at)
}

/// Breaks one line of text into escaped rows, between words where it can. There is always one.
pub fn wrap(text: &str, columns: usize) -> Vec<String> {
    let text = escape(text).replace('\t', TAB);
    let (mut rest, mut rows) = (text.as_str(), Vec::new());
    loop {
        let end = fitting(rest, columns.max(2));
        if end == rest.len() {
            rows.push(rest.to_owned());
            return rows;
        }
        let space = if rest[end..].starts_with(' ') { Some(end) } else { rest[..end].rfind(' ') };
        let space = space.filter(|&at| !rest[..at].trim().is_empty());
        rows.push(rest[..space.unwrap_or(end)].to_owned());
        rest = &rest[space.map_or(end, |at| at + 1)..];
    }
}

/// Pads cells into columns two spaces apart.
pub fn table(rows: Vec<Vec<Line>>) -> Vec<Line> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
    }
    let join = |row: Vec<Line>| {
        let (mut line, mut padding) = (Line::default(), 0);
        for (cell, width) in row.into_iter().zip(&widths) {
            line = line.and(Style::Plain, " ".repeat(padding));
            padding = width - cell.width() + 2;
            line.spans.extend(cell.spans);
        }
        line
    };
    rows.into_iter().map(join).collect()
}

/// The first row of a table.
pub fn titles(titles: &[&str]) -> Vec<Line> {
    titles.iter().map(|title| Line::of(Style::Dim, title)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_and_clipped_text_fits_any_width() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let pieces = ["a", "word", " ", "日本", "\t", "\x1b", "é", "👍"];
            let text: String = (0..40).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let columns = random.usize(2..30);

            let rows = wrap(&text, columns);
            assert!(rows.iter().all(|row| row.width() <= columns), "{rows:?}");
            assert_eq!(rows.concat().replace(' ', ""), escape(&text).replace([' ', '\t'], ""));

            let mut clipped = String::new();
            Line::plain(&text).and(Style::Dim, &text).clip(true).render(
                false,
                columns,
                &mut clipped,
            );
            assert!(clipped.width() <= columns, "{clipped:?}");
        }
    }
}
