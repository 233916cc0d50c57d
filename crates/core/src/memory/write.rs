//! What a write becomes, given what was committed since its base, and what its writer is told.

use std::collections::HashSet;
use std::fmt::Write as _;

use super::{File, Version, align, merge};
use crate::text::abridge;

/// About the most that a writer is shown of the other side's change.
const MAX_SHOWN_BYTES: usize = 2000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// There is nothing to store.
    Unchanged,
    /// Store it as written.
    Write,
    /// Store `file` instead. `told` follows the file's name in the writer's result.
    Merge { file: File, told: String },
    /// Leave the file as it is, and keep the write beside it.
    Conflict { told: String, theirs: String },
}

/// `ours` is what the writer made of `base`, and `head` is the path's newest visible version.
/// `None` stands for no file.
pub fn decide(base: Option<&File>, ours: Option<&File>, head: Option<&Version>) -> Decision {
    let theirs = head.and_then(|head| head.file.as_ref());
    if ours == base || (ours.is_none() && theirs.is_none()) {
        return Decision::Unchanged;
    }
    let Some(head) = head.filter(|_| theirs != base) else { return Decision::Write };
    let (is_unread, base) = (base.is_none(), base.cloned().unwrap_or_default());
    let latest = format!("version {}, by {}", head.number, head.author);
    let change = |lines: &[usize]| show(&base.content, head.content(), lines);
    let conflict = |what: &str, theirs: String, next: &str| Decision::Conflict {
        told: format!(
            "was NOT changed: {what} since you read it ({latest}). Your version is kept as a \
             conflict. {next}\n{theirs}"
        )
        .trim_end()
        .to_owned(),
        theirs,
    };
    let (theirs, ours) = match (theirs, ours) {
        (Some(theirs), Some(ours)) => (theirs, ours),
        (None, _) => {
            let next = "If it is still needed, create it again.";
            return conflict("it has been deleted or renamed", String::new(), next);
        }
        (_, None) => {
            let next = "Read it again, and delete it again if it should still go. They wrote:";
            return conflict("someone has edited it", change(&[]), next);
        }
    };
    match merge(&base.content, &theirs.content, &ours.content) {
        Ok(content) => {
            let mode = if ours.executable == base.executable { theirs } else { ours };
            let how = match is_unread {
                true => format!(
                    "text that you had not read ({latest}), which now comes before yours. To \
                     replace that or to remove repeats, read the file and write it again."
                ),
                false => format!(
                    "what others wrote since you read it (up to {latest}). Nothing needs redoing."
                ),
            };
            let told = format!("was saved, merged with {how} They wrote:\n{}", change(&[]));
            let file = File { content: content.into(), executable: mode.executable };
            Decision::Merge { file, told: told.trim_end().to_owned() }
        }
        Err(clash) => conflict(
            "someone has changed the same lines",
            change(&clash.lines),
            "Read it again, and make your change to the new text. They wrote:",
        ),
    }
}

/// Whether a writer who failed to make `base` into `lost` has dealt with that by making `before`
/// into `after`: by changing a contested line, or by adding one of the lines that were lost.
pub fn settles(
    base: Option<&File>,
    lost: Option<&File>,
    before: Option<&File>,
    after: Option<&File>,
) -> bool {
    let (Some(before), Some(after)) = (before, after) else { return true };
    let Some(lost) = lost else { return false };
    let base = base.map_or(&[][..], |base| &base.content);
    let clash = match merge(base, &before.content, &lost.content) {
        // Such a file is not merged by lines.
        Err(clash) if clash.lines.is_empty() => return true,
        merged => merged.err().unwrap_or_default(),
    };
    let [base, lost, before, after] =
        [base, &lost.content, &before.content, &after.content].map(align::lines);
    let contested: HashSet<usize> = align::hunks(&base, &before)
        .into_iter()
        .filter(|hunk| has_any(hunk, &clash.lines))
        .flat_map(|hunk| hunk.new)
        .collect();
    let missed = align::hunks(&base, &lost).into_iter().flat_map(|hunk| &lost[hunk.new]);
    let missed: HashSet<_> =
        missed.map(|line| line.trim_ascii()).filter(|line| !line.is_empty()).collect();
    align::hunks(&before, &after).into_iter().any(|mut hunk| {
        hunk.old.any(|line| contested.contains(&line))
            || after[hunk.new].iter().any(|line| missed.contains(line.trim_ascii()))
    })
}

/// Whether it changes one of these old lines, which are sorted.
fn has_any(hunk: &align::Hunk, lines: &[usize]) -> bool {
    let next = lines.get(lines.partition_point(|line| *line < hunk.old.start));
    next.is_some_and(|line| hunk.old.contains(line))
}

/// The lines that differ, marked `-` and `+`, and abridged if they are many.
pub fn describe_change(old: &[u8], new: &[u8]) -> String {
    show(old, new, &[])
}

/// With `only`, which is sorted, just the changes to those lines of `old`.
fn show(old: &[u8], new: &[u8], only: &[usize]) -> String {
    let (old, new) = (align::lines(old), align::lines(new));
    let mut text = String::new();
    for hunk in align::hunks(&old, &new) {
        if only.is_empty() || has_any(&hunk, only) {
            let _ = writeln!(text, "@ line {}", hunk.new.start + 1);
            for (mark, lines) in [('-', &old[hunk.old]), ('+', &new[hunk.new])] {
                for line in lines {
                    let line = String::from_utf8_lossy(line);
                    let _ = writeln!(text, "{mark}{}", line.trim_end_matches(['\r', '\n']));
                }
            }
        }
    }
    abridge(&text, MAX_SHOWN_BYTES).into_owned()
}
