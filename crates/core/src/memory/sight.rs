//! What a session has seen of shared memory, as its log tells it.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

/// The file of each memory store that is in the prompt.
pub const INDEX: &str = "MEMORY.md";

/// A store's name and a path in it.
pub type Key = (String, String);

/// What a step did with memory, or how memory moved on between steps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    /// From here on the session sees memory as it was at this clock.
    pub clock: u64,
    /// The clock stays there, as a fork's does. It is how a fork's sub-agent learns that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Touch>,
    /// Stores of which any file may have been read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub searched: Vec<String>,
    /// What the model reads with its next message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub told: Option<String>,
    /// What became of writes in the background. It waits for the next `told`, since a request to
    /// the model may be under way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub untold: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Touch {
    pub store: String,
    pub path: String,
    pub version: u64,
    #[serde(flatten)]
    pub how: How,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum How {
    /// The model was shown the file.
    Read,
    /// A command read it, and may or may not have printed it.
    Opened,
    /// It is an index, and the model was shown all of it, or else its start or what is new in it.
    Index { whole: bool },
    /// The session made this version out of `previous`. With `whole`, the model knows all of it.
    Wrote { previous: Option<u64>, whole: bool },
    /// A conflict or a proposal of the session's, which readers do not get.
    Kept,
    /// A session whose clock is held sees this version of the file all the same.
    Joined,
}

/// The versions that a Write may have been made from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Seen {
    pub surely: Option<u64>,
    /// A later one, which the model may know too.
    pub maybe: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sight {
    pub clock: u64,
    /// The clock does not follow the present.
    pub held: bool,
    /// The versions that it sees in place of those at a held clock.
    pub own: BTreeMap<Key, u64>,
    pub seen: BTreeMap<Key, Seen>,
    /// By store, the version of the index that the present context knows.
    pub indexes: BTreeMap<String, u64>,
    pub untold: Vec<String>,
}

impl Sight {
    pub fn apply(&mut self, trace: &Trace) {
        (self.clock, self.held) = (trace.clock, self.held || trace.held);
        if trace.told.is_some() {
            self.untold.clear();
        }
        self.untold.extend_from_slice(&trace.untold);
        for Touch { store, path, version, how } in &trace.files {
            let (key, version) = ((store.clone(), path.clone()), *version);
            if self.held && matches!(how, How::Wrote { .. } | How::Joined) {
                self.own.insert(key.clone(), version);
            }
            let seen = self.seen.entry(key).or_default();
            let index = self.indexes.get(store).copied();
            let (is_sure, knows_index) = match *how {
                How::Read => (true, true),
                How::Opened => (seen.surely.is_none(), false),
                How::Index { whole } => (whole, true),
                How::Wrote { previous, whole } => {
                    (whole || previous == seen.surely, whole || previous == index)
                }
                How::Kept | How::Joined => continue,
            };
            match is_sure {
                true => *seen = Seen { surely: Some(version), maybe: None },
                false => seen.maybe = Some(version).filter(|it| Some(*it) != seen.surely),
            }
            if knows_index && path == INDEX {
                self.indexes.insert(store.clone(), version);
            }
        }
    }
}

/// Whether `written` shows every change from `earlier` to `later`, and so was made from `later`.
/// In doubt it was not: merging from too old a base repeats lines, but from too new a one loses them.
pub fn builds_on(written: &[u8], earlier: &[u8], later: &[u8]) -> bool {
    let lines = |text| <[u8]>::split(text, |byte| *byte == b'\n').collect::<HashSet<_>>();
    let (written, earlier, later) = (lines(written), lines(earlier), lines(later));
    later.difference(&earlier).all(|line| written.contains(line))
        && !earlier.difference(&later).any(|line| written.contains(line))
}
