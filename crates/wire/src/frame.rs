//! Framing: many channels over one byte stream.
//!
//! A frame is a little-endian `u32` length and that many bytes of postcard. The host opens
//! channels and the guest closes them. A message of any size travels as bounded pieces, and each
//! direction of each channel has its own credit, so a slow reader holds up nobody else.

use std::io::{self, Read};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Raised whenever a frame or a message changes shape.
pub const VERSION: u32 = 3;
/// The most bytes in one piece of a message.
pub const MAX_PIECE: usize = 64 << 10;
/// The longest frame: a piece and its header.
pub const MAX_FRAME: usize = MAX_PIECE + 32;
/// The credit with which each direction of a channel starts.
pub const WINDOW: u32 = 512 << 10;
/// The largest message. It has room for the largest Write and the largest image.
pub const MAX_MESSAGE: usize = 80 << 20;

// A sender that waits for credit must have used enough of it for the receiver to give some back.
const _: () = assert!(cost(MAX_PIECE) <= WINDOW / 2);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub channel: u64,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// The guest's first frame. It stays the first variant, so that every version can read it.
    Hello { version: u32 },
    /// From the host: a new channel, whose first message is a request.
    Open,
    Piece {
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
        /// Whether this piece ends its message.
        last: bool,
    },
    /// The other side may send this much more.
    Credit(u32),
    /// From the host: the process's stdin ends. Like `Kill`, it needs no credit.
    EndInput,
    /// From the host: end the process, and still report its exit.
    Kill,
    /// From the host, a cancellation. From the guest, the channel's last frame.
    Close,
    /// From the host: a cancellation, except that a command whose output is captured runs on.
    Leave,
    /// From the host: SIGTERM for the process's group.
    Terminate,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{size} bytes where at most {limit} are allowed")]
    TooLarge { size: usize, limit: usize },
    #[error("bytes that do not decode ({0})")]
    Malformed(#[from] postcard::Error),
    #[error("bytes left over after a message")]
    Trailing,
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::new(io::ErrorKind::InvalidData, error)
    }
}

/// The credit that a piece uses. Empty pieces cost something too, or a flood of them would be free.
pub const fn cost(len: usize) -> u32 {
    len as u32 + 64
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the protocol's types always serialize")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    match postcard::take_from_bytes(bytes)? {
        (value, []) => Ok(value),
        _ => Err(Error::Trailing),
    }
}

/// Encodes `value` behind its length.
pub fn prefixed(value: &impl Serialize) -> Vec<u8> {
    prefixed_in(64, value)
}

/// The frame of a [`Body::Piece`]. Bulk data goes this way, which copies it just once.
pub fn piece(channel: u64, bytes: &[u8], last: bool) -> Vec<u8> {
    const VARIANT: u32 = 2;
    let room = bytes.len() + MAX_FRAME - MAX_PIECE;
    prefixed_in(room, &(channel, VARIANT, serde_bytes::Bytes::new(bytes), last))
}

fn prefixed_in(room: usize, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(room);
    bytes.extend([0; 4]);
    let mut bytes = postcard::to_extend(value, bytes).expect("the protocol's types serialize");
    let length = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// Reads a length prefix, refusing a large one before anything is allocated for it.
pub fn length(prefix: [u8; 4], limit: usize) -> Result<usize, Error> {
    let size = u32::from_le_bytes(prefix) as usize;
    if size > limit { Err(Error::TooLarge { size, limit }) } else { Ok(size) }
}

/// Reads what [`prefixed`] wrote.
pub fn read<T: DeserializeOwned>(reader: &mut impl Read, limit: usize) -> io::Result<T> {
    let mut prefix = [0; 4];
    reader.read_exact(&mut prefix)?;
    let mut bytes = vec![0; length(prefix, limit)?];
    reader.read_exact(&mut bytes)?;
    Ok(decode(&bytes)?)
}

/// Cuts a message into pieces, and says which is the last.
pub fn pieces(message: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    let count = message.len().div_ceil(MAX_PIECE);
    message.chunks(MAX_PIECE).enumerate().map(move |(index, piece)| (piece, index + 1 == count))
}

/// Credit that a receiver has yet to give back. Short exchanges never send any.
#[derive(Debug, Default)]
pub struct Owed(u32);

impl Owed {
    /// Notes that a piece was consumed, and returns the credit to send now, if any.
    pub fn consumed(&mut self, len: usize) -> Option<u32> {
        self.0 += cost(len);
        (self.0 >= WINDOW / 2).then(|| std::mem::take(&mut self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_piece_fits_a_frame() {
        let body = Body::Piece { bytes: vec![0xff; MAX_PIECE], last: true };
        let frame = Frame { channel: u64::MAX, body };
        assert_eq!(read::<Frame>(&mut &prefixed(&frame)[..], MAX_FRAME).unwrap(), frame);
        assert_eq!(piece(u64::MAX, &[0xff; MAX_PIECE], true), prefixed(&frame));
    }

    #[test]
    fn pieces_rebuild_their_message_and_only_one_is_last() {
        for len in [1, MAX_PIECE - 1, MAX_PIECE, MAX_PIECE + 1, 3 * MAX_PIECE] {
            let message: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
            let (parts, lasts): (Vec<_>, Vec<_>) = pieces(&message).unzip();
            assert_eq!(parts.concat(), message);
            assert_eq!(lasts.iter().position(|last| *last), Some(parts.len() - 1));
        }
    }

    #[test]
    fn long_lengths_and_trailing_bytes_are_refused() {
        assert!(matches!(length([0xff; 4], MAX_FRAME), Err(Error::TooLarge { .. })));
        assert!(matches!(decode::<bool>(&[1, 0]), Err(Error::Trailing)));
    }
}
