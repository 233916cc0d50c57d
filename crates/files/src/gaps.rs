//! What a search could not look at. Without it, "no matches" would claim too much.

use std::sync::{Arc, Mutex};

use outboard_wire::file::Audience;

use crate::excerpt::{counted, excerpt};
use crate::{Error, Result, Stop};

pub type SharedGaps = Arc<Mutex<Gaps>>;

#[derive(Default)]
pub struct Gaps {
    count: u64,
    /// The least in sort order, so that the reply does not depend on the order of the walk.
    example: Option<String>,
    pub timed_out: bool,
    /// How many paths a rule kept out.
    pub guarded: u64,
}

impl Gaps {
    pub fn add(&mut self, what: String) {
        self.count += 1;
        self.example = self.example.take().into_iter().chain([what]).min();
    }

    /// A script gets no note. What it may not read is left out, as by `find` or `rg`.
    pub fn append_to(&self, mut reply: String, audience: Audience, stop: Stop) -> Result<String> {
        if audience == Audience::Script {
            return if self.timed_out { Err(Error::Incomplete(stop.reason())) } else { Ok(reply) };
        }
        if let Some(example) = &self.example {
            let paths = counted(self.count, "path");
            reply += &format!("\n[Could not search {paths}, such as {}]", excerpt(example, 0));
        }
        if self.guarded > 0 {
            let paths = counted(self.guarded, "path");
            reply += &format!("\n[A permission rule left out {paths}.]");
        }
        if self.timed_out {
            let reason = stop.reason();
            reply += &format!("\n[{reason}, so this is incomplete. Search a narrower path.]");
        }
        Ok(reply)
    }
}
