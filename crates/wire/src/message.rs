//! Requests and replies. Each channel carries one request and the replies to it.

use std::io;

use serde::{Deserialize, Serialize};

use crate::disk::{DiskCall, Entry, Event};
use crate::file::{Audience, FileCall, FileReply};
use crate::memory::{Found, Put, Setup, Skipped};
use crate::process::{Command, Exit, SpawnError};
use crate::scan::{AreaPath, DirEntry, Listing};
use crate::screen::{Input, Screen};

/// The most directories and entries in the answer to one `List` or `Changes`.
pub const MAX_LISTED: usize = 5_000_000;
/// The most bytes in that answer.
pub const MAX_LISTED_BYTES: usize = 1 << 30;
/// The largest single `Listed` message.
pub const MAX_LISTED_MESSAGE: usize = 1 << 20;
/// The most files that are sent `Ahead` of one answer to `Changes`.
pub const MAX_AHEAD: usize = 4;
/// The largest of them.
pub const MAX_AHEAD_BYTES: usize = 48 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Answered by `File`. The call must not reach what matches a `guarded` glob.
    File { call: FileCall, cwd: String, guarded: Vec<String>, audience: Audience },
    /// Answered by `Spawned`, any `Stdout` and `Stderr`, then `Exit`. Later pieces from the host
    /// are the bytes of stdin. The command gets `env` on top of the sandbox's variables.
    Spawn { command: Command, env: Vec<(String, String)> },
    /// Answered by `Busy`.
    Busy,
    /// Answered by `Done`.
    Watch(Vec<AreaPath>),
    /// Answered by `MemoryTouched` if there is something to `Collect`, and then by `Anywhere`, or
    /// like `List`, with any `Ahead` before the first `Listed`.
    Changes,
    /// Answered by any `Listed`, then `Done`.
    List(Vec<AreaPath>),
    /// Answered by `Opened`, any `Bytes`, then `Done`; or at any point by `Failed`.
    Fetch(AreaPath),
    /// Answered by `Bytes` or `Failed`.
    ReadLink(AreaPath),
    /// Opens these loopback ports. Answered by `Done` or `Failed`.
    Listen(Vec<u16>),
    /// Answered, once a client connects, by `Accepted`, any `Bytes`, and `Done` at their end. Later
    /// pieces from the host go to the client until `EndInput`. After a `Kill`, the guest delivers
    /// those and closes without waiting for the client.
    Accept,
    /// Answered by `Done` or `Failed`.
    Mirror(Setup),
    /// Answered by `Skipped`.
    Refresh(Vec<Put>),
    /// Answered by any `Found`, then `Done`.
    Collect { last: bool },
    /// For the desktop. Answered by `Screen` or `Failed`.
    Input(Vec<Input>),
    /// Answered by `Screen`, its pixels as `Bytes`, then `Done`; or by `Failed`.
    Picture,
    /// Connects to this loopback port. Answered by `Failed`, or like `Accept`.
    Dial(u16),
    /// Answered as its action says.
    Disk(DiskCall),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    File(FileReply),
    /// With its process id inside.
    Spawned(Result<u32, SpawnError>),
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
    Exit(Exit),
    Busy(bool),
    Anywhere,
    Listed(Vec<Listed>),
    /// No more than `size` bytes follow.
    Opened {
        size: u64,
    },
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    Failed(OsError),
    Done,
    Accepted {
        port: u16,
    },
    MemoryTouched,
    Skipped(Vec<Skipped>),
    Found(Vec<Found>),
    Screen(Screen),
    Entries(Vec<Entry>),
    Events(Vec<Event>),
    /// A small file that was just written, read after the listings: it need not be fetched.
    Ahead(AreaPath, #[serde(with = "serde_bytes")] Vec<u8>),
}

/// Listings travel flat, so that the host can count entries as they arrive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listed {
    /// A directory, without its entries.
    Dir(AreaPath, Listing),
    /// An entry of the directory before it.
    Entry(DirEntry),
}

/// An `io::Error` in transit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OsError {
    pub errno: Option<i32>,
    pub message: String,
}

impl From<io::Error> for OsError {
    fn from(error: io::Error) -> Self {
        OsError { errno: error.raw_os_error(), message: error.to_string() }
    }
}

impl From<OsError> for io::Error {
    fn from(error: OsError) -> Self {
        match error.errno.map(io::Error::from_raw_os_error) {
            // A broken pipe is how callers learn that the sandbox is lost: not the guest's to say.
            Some(os) if os.kind() != io::ErrorKind::BrokenPipe => os,
            _ => io::Error::other(error.message),
        }
    }
}
