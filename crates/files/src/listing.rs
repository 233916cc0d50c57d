//! One bounded page of a search's results.

/// The most text in the reply to a search, notes included.
pub const MAX_REPLY_BYTES: usize = 30_000;
/// Entries shown when the call sets no limit.
pub const DEFAULT_ENTRIES: u64 = 250;
/// The part of a reply kept free for the notes at its end.
const NOTES_BYTES: usize = 3_000;

/// Takes entries in order, and keeps those from `offset` on that fit.
#[derive(Debug)]
pub struct Page {
    text: String,
    offset: u64,
    limit: u64,
    skipped: u64,
    shown: u64,
    more: bool,
}

impl Page {
    /// A `limit` of 0 means as many as fit.
    pub fn new(offset: Option<u64>, limit: Option<u64>) -> Page {
        let limit = match limit.unwrap_or(DEFAULT_ENTRIES) {
            0 => u64::MAX,
            limit => limit,
        };
        let offset = offset.unwrap_or(0);
        Page { text: String::new(), offset, limit, skipped: 0, shown: 0, more: false }
    }

    /// Returns whether further entries are wanted.
    pub fn push(&mut self, entry: &str) -> bool {
        let fits = self.text.len() + entry.len() < MAX_REPLY_BYTES - NOTES_BYTES;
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
