//! How many files this process may have open. Sandboxes inherit the limit, and some programs close
//! each number below it, so it is no higher than need be.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Each of the 512 connections that a session may have takes two.
pub const FOR_A_SESSION: u64 = 4096;
pub const FOR_A_SERVER: u64 = 65_536;
/// With one listed port on loopback. Each other one takes two more.
const OF_A_SANDBOX: u64 = 13;

/// As far as the hard limit lets it.
pub fn allow(wanted: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|now| now.max(wanted).min(maximum.unwrap_or(u64::MAX)));
    _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// A quarter of the descriptors stays for connections and sessions.
pub fn room_for_sandboxes() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / 4 * 3 / OF_A_SANDBOX) as usize
}
