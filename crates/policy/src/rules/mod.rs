//! Permission rules in Claude Code's syntax, and the verdict that they give on a call.

mod path;
mod rule;

pub use rule::{BadRule, Default, MAX_RULE_BYTES, Permissions, Rule};
