//! The three-way merge. Only changes to the same line of the base conflict.

use std::borrow::Cow;

use super::align::{self, Hunk};
use super::limits::is_utf16;

/// Both sides changed these lines of the base, counted from 0.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Clash {
    pub lines: Vec<usize>,
}

/// Applies the changes from `base` to `ours` on top of `theirs`, which was committed first.
/// Where both insert at one place, their lines come before ours.
pub fn merge(base: &[u8], theirs: &[u8], ours: &[u8]) -> Result<Vec<u8>, Clash> {
    if theirs == base || ours == base {
        return Ok(if theirs == base { ours } else { theirs }.to_vec());
    }
    let texts = [base, theirs, ours];
    if texts.into_iter().any(is_utf16) {
        return Err(Clash::default());
    }
    // With every last line ended, adding a line after it does not change it.
    let newline = newline_of(texts);
    let ended = texts.map(|text| match is_unended(text) {
        true => Cow::Owned([text, newline].concat()),
        false => Cow::Borrowed(text),
    });
    let lines = align::lines(&ended[0]);
    let unended_line =
        lines.last().filter(|_| is_unended(base)).map(|l| &l[..l.len() - newline.len()]);
    let sides = [1, 2].map(|side| {
        Side::new(&lines, &ended[side], unended_line.filter(|_| !is_unended(texts[side])))
    });

    let (mut merged, mut clash) = (Vec::with_capacity(theirs.len()), Clash::default());
    let mut ends_with_base = false;
    for (index, line) in lines.iter().enumerate() {
        sides.iter().flat_map(|side| &side.inserted[index]).for_each(|new| merged.extend(*new));
        let fates = (sides[0].fates[index], sides[1].fates[index]);
        ends_with_base = fates == (Fate::Kept, Fate::Kept);
        match fates {
            (Fate::Kept, Fate::Kept) => merged.extend(*line),
            (Fate::Kept, Fate::Replaced(new)) | (Fate::Replaced(new), Fate::Kept) => {
                merged.extend(new);
            }
            (Fate::Kept, _) | (_, Fate::Kept) | (Fate::Deleted, Fate::Deleted) => {}
            _ => clash.lines.push(index),
        }
    }
    if !clash.lines.is_empty() {
        return Err(clash);
    }

    let changed_ending = if is_unended(ours) == is_unended(base) { theirs } else { ours };
    let mut unended = is_unended(changed_ending);
    for (side, text) in sides.iter().zip([theirs, ours]) {
        let appended = &side.inserted[lines.len()];
        if !appended.is_empty() {
            if std::mem::take(&mut ends_with_base) && side.continues_last_line {
                merged.truncate(merged.len() - newline.len());
            }
            appended.iter().for_each(|new| merged.extend(*new));
            unended = is_unended(text);
        }
    }
    if unended && merged.ends_with(newline) {
        merged.truncate(merged.len() - newline.len());
    }
    Ok(merged)
}

fn is_unended(text: &[u8]) -> bool {
    text.last().is_some_and(|byte| *byte != b'\n')
}

/// As the base ends its first line, or failing that, as the sides agree to.
fn newline_of(texts: [&[u8]; 3]) -> &'static [u8] {
    let is_crlf = |text: &[u8]| {
        text.iter().position(|byte| *byte == b'\n').map(|end| text[..end].ends_with(b"\r"))
    };
    match texts.map(is_crlf) {
        [Some(true), _, _] | [None, Some(true), Some(true) | None] | [None, None, Some(true)] => {
            b"\r\n"
        }
        _ => b"\n",
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate<'a> {
    Kept,
    Replaced(&'a [u8]),
    /// Certainly this line, and with nothing in its place: doing so twice loses nothing.
    Deleted,
    /// Gone, but it may have been rewritten, or its twin may be the one that went.
    Dropped,
}

/// What one side did to each line of the base, and before each line and the end.
struct Side<'a> {
    fates: Vec<Fate<'a>>,
    inserted: Vec<Vec<&'a [u8]>>,
    /// It appended as `echo >>` does to a file with no final newline.
    continues_last_line: bool,
}

impl<'a> Side<'a> {
    fn new(base: &[&[u8]], text: &'a [u8], unended_line: Option<&[u8]>) -> Side<'a> {
        let lines = align::lines(text);
        let mut side = Side {
            fates: vec![Fate::Kept; base.len()],
            inserted: vec![Vec::new(); base.len() + 1],
            continues_last_line: false,
        };
        for Hunk { mut old, new } in align::hunks(base, &lines) {
            let mut new = &lines[new];
            if let Some(start) = unended_line.filter(|_| old.end == base.len() && !old.is_empty())
                && let Some(at) = new.iter().position(|line| line.starts_with(start))
            {
                side.continues_last_line = true;
                side.inserted[old.end] = [&[&new[at][start.len()..]], &new[at + 1..]].concat();
                (old.end, new) = (old.end - 1, &new[..at]);
            }
            // Hunks come as late as they can, so only an earlier place could do as well.
            let is_certain =
                new.is_empty() && (old.start == 0 || base[old.start - 1] != base[old.end - 1]);
            let gone = if is_certain { Fate::Deleted } else { Fate::Dropped };
            let mut new = new.iter().copied();
            for fate in &mut side.fates[old.clone()] {
                *fate = new.next().map_or(gone, Fate::Replaced);
            }
            side.inserted[old.end].extend(new);
        }
        side
    }
}
