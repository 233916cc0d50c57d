//! One bounded page of a search's results.

use outboard_wire::file::{Audience, MAX_SCRIPT_BYTES};

use crate::{Error, Result};

/// The most text in the reply to a search, notes included.
pub const MAX_REPLY_BYTES: usize = 30_000;
/// Entries shown when the call sets no limit.
pub const DEFAULT_ENTRIES: u64 = 250;
/// The part of a reply kept free for the notes at its end.
const NOTES_BYTES: usize = 3_000;

/// Takes entries in order, and keeps those from `offset` on that fit.
#[derive(Debug)]
pub struct Page {
    audience: Audience,
    text: String,
    offset: u64,
    limit: u64,
    skipped: u64,
    shown: u64,
    more: bool,
}

impl Page {
    /// A `limit` of 0 means as many as fit.
    pub fn new(offset: Option<u64>, limit: Option<u64>, audience: Audience) -> Page {
        let limit = match (limit, audience) {
            (Some(0), _) | (None, Audience::Script) => u64::MAX,
            (limit, _) => limit.unwrap_or(DEFAULT_ENTRIES),
        };
        let offset = offset.unwrap_or(0);
        Page { audience, text: String::new(), offset, limit, skipped: 0, shown: 0, more: false }
    }

    /// Returns whether further entries are wanted.
    pub fn push(&mut self, entry: &str) -> bool {
        let room = match self.audience {
            Audience::Model => MAX_REPLY_BYTES - NOTES_BYTES,
            Audience::Script => MAX_SCRIPT_BYTES,
        };
        let fits = self.text.len() + entry.len() < room;
        if self.skipped < self.offset {
            self.skipped += 1;
        } else if fits && self.shown < self.limit && !self.more {
            self.text += entry;
            self.text.push('\n');
            self.shown += 1;
        } else {
            self.more = true;
        }
        !self.more
    }

    pub fn is_full(&self) -> bool {
        self.more
    }

    pub fn is_untouched(&self) -> bool {
        self.skipped + self.shown == 0
    }

    /// The entries alone, if all that were asked for have fitted.
    pub fn bare(mut self) -> Result<String> {
        self.text.pop();
        if self.more && self.shown < self.limit {
            Err(Error::TooLargeForScript)
        } else {
            Ok(self.text)
        }
    }

    /// The entries and how to get the next ones, or `nothing` if there were none at all.
    pub fn finish(mut self, nothing: &str) -> String {
        if self.is_untouched() {
            return nothing.into();
        }
        if self.shown == 0 {
            return format!("No entries at this offset: there are {} in all.", self.skipped);
        }
        if self.more {
            let (first, last) = (self.offset + 1, self.offset + self.shown);
            return format!(
                "{}[Showing entries {first}-{last}. Continue with offset {last}, or narrow the search.]",
                self.text
            );
        }
        self.text.pop();
        self.text
    }
}
