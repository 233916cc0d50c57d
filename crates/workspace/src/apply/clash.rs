//! Why a path cannot be merged, in words that say what to do.

use bstr::ByteSlice;

use crate::diff::text::{MAX_MERGE_LINES, MAX_TEXT_BYTES};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Apply,
    Undo,
}

pub enum Clash {
    Overlap,
    Binary,
    TooManyLines,
    DeletedHere,
    EditedHere,
    Unseen,
    Replaced,
    /// A directory is to become a file, but holds this name.
    NotEmpty(Vec<u8>),
    Blocked,
    Special,
    GitDirectory,
}

impl Clash {
    pub fn explain(&self, direction: Direction) -> String {
        let (other, again) = match direction {
            Direction::Apply => ("the session", "then apply again"),
            Direction::Undo => ("the undo", "then undo again"),
        };
        let set_aside = format!("set your edit aside, {again}");
        match self {
            Clash::Overlap => format!("you and {other} change the same lines; {set_aside}"),
            Clash::Binary => format!(
                "you and {other} both change it, and a file that is binary or over {} MiB cannot \
                 be merged; {set_aside}",
                MAX_TEXT_BYTES >> 20
            ),
            Clash::TooManyLines => format!(
                "you and {other} both change it, one by more than the {MAX_MERGE_LINES} lines \
                 that can be merged; {set_aside}"
            ),
            Clash::DeletedHere => {
                format!("you deleted it, and {other} changes it; bring it back, {again}")
            }
            Clash::EditedHere => {
                format!("you changed it, and {other} deletes it; move or delete it, {again}")
            }
            Clash::Unseen => format!(
                "{other} creates it, but you have a different one (new, ignored or hidden); \
                 move yours away, {again}"
            ),
            Clash::Replaced => format!(
                "you and {other} both change it, and one makes it a different symlink or another \
                 type of file; put back what was there, {again}"
            ),
            Clash::NotEmpty(name) => format!(
                "{other} replaces this directory with a file, but it holds your {:?}; move that \
                 away, {again}",
                name.as_bstr()
            ),
            Clash::Blocked => format!(
                "a directory above it is now a file or a symlink, which is never followed; make \
                 it a directory, {again}"
            ),
            Clash::Special => format!("it is a socket, pipe or device here; move it away, {again}"),
            Clash::GitDirectory => format!(
                "it is in the repository's git directory, which is never written; have {other} \
                 take that change back, {again}"
            ),
        }
    }
}
