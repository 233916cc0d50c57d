//! The short unified diff in Edit's reply.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag};

use crate::excerpt::excerpt;

const CONTEXT_LINES: usize = 2;
const MAX_ROWS: usize = 60;
/// After this long the diff is still right, but may not be the shortest.
const EFFORT: Duration = Duration::from_secs(1);

pub fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

pub fn compare(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + EFFORT))
}

/// With `show_cr`, carriage returns are made visible, for edits that are about them.
pub fn unified(before: &str, after: &str, show_cr: bool) -> String {
    let (old, new) = (lines(before), lines(after));
    let mut rows = Rows { shown: Vec::new(), left_out: 0, show_cr };
    for hunk in similar::group_diff_ops(compare(&old, &new), CONTEXT_LINES) {
        let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
        let from = span(first.old_range().start..last.old_range().end);
        let to = span(first.new_range().start..last.new_range().end);
        if rows.has_room() {
            rows.shown.push(format!("@@ -{from} +{to} @@"));
        }
        for op in &hunk {
            if op.tag() == DiffTag::Equal {
                rows.add(' ', &old[op.old_range()], &[]);
            } else {
                rows.add('-', &old[op.old_range()], &new[op.new_range()]);
                rows.add('+', &new[op.new_range()], &old[op.old_range()]);
            }
        }
    }
    if rows.left_out > 0 {
        rows.shown.push(format!("[Changed lines not shown: {}. Read the file.]", rows.left_out));
    }
    rows.shown.join("\n")
}

fn span(lines: Range<usize>) -> String {
    format!("{},{}", lines.start + usize::from(!lines.is_empty()), lines.len())
}

struct Rows {
    shown: Vec<String>,
    left_out: usize,
    show_cr: bool,
}

impl Rows {
    fn has_room(&self) -> bool {
        self.shown.len() < MAX_ROWS
    }

    /// A long line is shown around the place where it first differs from its counterpart.
    fn add(&mut self, sign: char, lines: &[&str], counterparts: &[&str]) {
        for (index, line) in lines.iter().enumerate() {
            if !self.has_room() {
                self.left_out += usize::from(sign != ' ');
                continue;
            }
            let other = counterparts.get(index).unwrap_or(&"");
            let focus = line.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
            let shown = if self.show_cr {
                excerpt(line.trim_end_matches('\n'), focus).replace('\r', "␍")
            } else {
                excerpt(line.lines().next().unwrap_or(""), focus)
            };
            self.shown.push(format!("{sign}{shown}"));
            if sign != ' ' && !line.ends_with('\n') {
                self.shown.push("\\ No newline at end of file".into());
            }
        }
    }
}
