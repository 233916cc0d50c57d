//! The part of the [`Service`](crate::Service) that lets a person into a session's sandbox.
//!
//! Whoever owns a session keeps a [`Door`]: a socket in the state directory. An attachment is one
//! connection to it, which lasts as long as the person stays, and one more for each stream. A
//! process that had to take the session itself goes through its own door like any other.

mod client;
mod door;
mod ear;
mod password;
mod ports;
mod protocol;
mod rfb;
mod screen;
mod shell;
pub(crate) mod socket;

use async_trait::async_trait;
pub(crate) use client::{Visit, tell};
pub(crate) use door::Door;
pub use ear::{Ear, Word};
use outboard_core::SessionId;
pub use outboard_core::attachment::Way;
pub use outboard_wire::terminal::Size;
pub use password::Password;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::service::{Options, Stdio};

/// The cause that people are given when the session's owner closes it.
pub const SENT_OUT: &str = "the process that ran the session was stopped";

#[async_trait]
pub trait Attach: Send + Sync {
    /// Returns once the attachment is in the log and a sandbox runs. A session that nobody owns is
    /// taken until [`Attachment::close`].
    async fn attach(
        &self,
        id: SessionId,
        purpose: Purpose,
        options: Options,
    ) -> Result<Box<dyn Attachment>>;
}

#[async_trait]
pub trait Attachment: Send + Sync {
    /// Lasts until `leave` fires or the other side ends it. A shell needs a console, and starts now.
    async fn stay(&self, console: Option<Console>, leave: &CancellationToken) -> Result<Left>;

    /// Connects to one of a forward's ports.
    async fn connect(&self, port: u16) -> Result<Box<dyn Stream>>;

    /// Connects to a desktop. The stream is RFB, from the end of its security handshake on.
    async fn screen(&self) -> Result<Box<dyn Stream>>;

    /// If the session was taken for this, waits until everybody else has left too or `interrupt`
    /// fires, and gives it up.
    async fn close(self: Box<Self>, interrupt: &CancellationToken) -> Result<()>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Purpose {
    /// With no `argv`, the sandbox's own shell. `terminal` is a value of `TERM`, and a size.
    Shell {
        argv: Vec<Vec<u8>>,
        terminal: Option<(String, Size)>,
    },
    Forward {
        ports: Vec<u16>,
    },
    Desktop {
        view_only: bool,
    },
}

impl Purpose {
    fn way(&self) -> Way {
        match self {
            Purpose::Shell { argv, .. } => {
                let text = |word: &Vec<u8>| String::from_utf8_lossy(word).into_owned();
                Way::Shell { argv: argv.iter().map(text).collect() }
            }
            Purpose::Forward { ports } => Way::Forward { ports: ports.clone() },
            Purpose::Desktop { view_only } => Way::Desktop { view_only: *view_only },
        }
    }
}

pub struct Console {
    pub stdio: Stdio,
    /// The terminal's size, as it changes.
    pub sizes: Option<watch::Receiver<Size>>,
}

/// How an attachment ended. Its texts may come from a sandbox.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Left {
    /// A shell's own, or 126 or 127 if it could not be run.
    pub exit_code: Option<i32>,
    /// What ended it, if that was neither the person nor their command.
    pub cause: Option<String>,
    pub remarks: Vec<String>,
}

impl Left {
    fn because(cause: impl Into<String>) -> Left {
        Left { cause: Some(cause.into()), ..Left::default() }
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
