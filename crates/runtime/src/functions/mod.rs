//! Functions in a session: their stubs, and the sources that answer them.

pub(crate) mod stubs;
