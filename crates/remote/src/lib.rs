//! A native sandbox on another machine, real or virtual.
//!
//! At the far end of one stream the guest executable runs as a steward, which takes a copy of the
//! local working copy and starts the sandbox over it.

mod connection;
mod files;
mod instance;
mod kept;
mod request;
mod twins;

use std::pin::Pin;
use std::sync::Arc;

use outboard_sandbox::{Cause, LaunchError};
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::instance::Remote;
pub use self::kept::has_root;
pub use self::request::{of as request, shared};

/// The least that may come back when a sandbox is released.
const MIN_RETURNED: u64 = 1 << 30;
/// The most characters that are repeated of what the other machine says.
const MAX_QUOTED: usize = 1000;

pub enum News<'a> {
    /// Parts of files that the host lacked, and their bytes: so far, and in all.
    Sending {
        parts: [u64; 2],
        bytes: [u64; 2],
    },
    Warning(&'a str),
}

pub type Observer = Arc<dyn Fn(News) + Send + Sync>;

/// The way to a steward.
pub struct Stream {
    /// What messages call the machine.
    pub name: String,
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    /// Awaited once both are closed. It ends what carried them, and gives that one's last words.
    pub end: Pin<Box<dyn Future<Output = String> + Send>>,
    /// Whether the steward needs telling that we are still here.
    pub beats: bool,
}

/// Why a launch failed.
pub enum Failure {
    /// The link could not be made, or broke.
    Link(String),
    Launch(LaunchError),
}

/// `detail` gives both the cause and the fix.
pub fn lasting(detail: String) -> Failure {
    Failure::Launch(LaunchError::new(Cause::Remote, detail))
}

impl From<Failure> for LaunchError {
    fn from(failure: Failure) -> LaunchError {
        match failure {
            Failure::Link(why) => LaunchError::other(why),
            Failure::Launch(error) => error,
        }
    }
}

/// The other machine's words, on one line of bounded length.
pub fn quote(text: &str) -> String {
    let words = text.split(|c: char| c.is_control() || c == ' ').filter(|word| !word.is_empty());
    words.flat_map(|word| [" ", word]).skip(1).flat_map(str::chars).take(MAX_QUOTED).collect()
}
