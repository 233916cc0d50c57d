//! From the digits that a person typed to a session.

use std::ops::RangeInclusive;

use outboard_core::SessionId;

use crate::{Error, Result};

/// How many sessions [`Error::Ambiguous`] names at most.
pub const MAX_MATCHES: usize = 10;

/// Every id that begins with `prefix`.
pub(crate) fn range(prefix: &str) -> Result<RangeInclusive<SessionId>> {
    match (format!("{prefix:0<16}").parse(), format!("{prefix:f<16}").parse()) {
        (Ok(first), Ok(last)) if !prefix.is_empty() => Ok(first..=last),
        _ => Err(Error::NotFound(prefix.to_owned())),
    }
}

pub(crate) fn only(prefix: &str, matches: Vec<SessionId>) -> Result<SessionId> {
    match matches[..] {
        [] => Err(Error::NotFound(prefix.to_owned())),
        [session] => Ok(session),
        _ => Err(Error::Ambiguous { matches }),
    }
}
