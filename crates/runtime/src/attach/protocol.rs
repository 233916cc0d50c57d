//! What is said at a session's door. Each message is a length and that many bytes of postcard.

use std::io;

use outboard_core::EventId;
use outboard_wire::frame;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Purpose, Size, Word};

/// The first message of every connection, by itself. Raised whenever another changes shape.
pub const VERSION: u32 = 1;
/// More than the kernel takes as a command's arguments by default.
const MAX_MESSAGE: usize = 4 << 20;

/// The second message.
#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// Answered by an [`Answer`] with the attachment's id, and at its end by a `Left`. The person
    /// leaves by ending their half of the connection.
    Enter { by: String, purpose: Purpose },
    /// Answered by an empty [`Answer`], which the stream follows. Only a forward reads `port`.
    Open { attachment: EventId, port: u16 },
    /// Answered by an empty [`Answer`].
    Tell(Word),
}

/// An error is the same bytes for every `T`, and in every version.
pub type Answer<T> = Result<T, String>;

/// A shell's stream, towards the sandbox.
#[derive(Serialize, Deserialize)]
pub enum Input {
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    Resize(Size),
    End,
}

/// A shell's stream, towards the person.
#[derive(Serialize, Deserialize)]
pub enum Output {
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&frame::prefixed(message)).await
}

pub async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut prefix = [0; 4];
    from.read_exact(&mut prefix).await?;
    let mut bytes = vec![0; frame::length(prefix, MAX_MESSAGE)?];
    from.read_exact(&mut bytes).await?;
    Ok(frame::decode(&bytes)?)
}
